//! Rolling changes of the configuration and the keys.

use serde_json::json;

use super::*;
use crate::support::{ANALYST, wait_until};

const POLICY: &str = "policy/ticket.comment.cedar";
const ALLOW_ALL: &str = r#"permit (principal, action == Action::"propose", resource);"#;

#[track_caller]
fn assert_not_in_force(host: &ServerFixture, cause: &str) {
    for response in
        [host.get("", "/healthz"), host.post(ASSISTANT, "/proposals", &create_comment("x"))]
    {
        assert!(
            response.assert_problem(503)["detail"].as_str().unwrap().contains(cause),
            "{response:?}"
        );
    }
}

fn list_signing_keys(workspace: &TestWorkspace) -> Vec<String> {
    query_store(workspace, "SELECT DISTINCT key FROM receipts ORDER BY 1")
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn only_hosts_with_the_published_files_decide_or_end_a_request() {
    let (system, workspace) = create_shared_workspace(false);
    let [old, new] = start_hosts(&workspace);
    let id = create_pending(&old, "one");
    write_unpublished(&new.workspace, POLICY, ALLOW_ALL);
    assert_not_in_force(&new, "policy/");
    new.get(ANALYST, "/reviews").assert_problem(503);
    new.post_review_action(ANALYST, &id, "decline", &json!({"reason": "No."})).assert_problem(503);
    assert!(new.workspace.run(&["check"], "").stderr.contains(&format!("{POLICY}: this differs")));
    old.approve(ANALYST, &id);

    let report = new.workspace.run_successfully(&["config", "publish"]).stderr;
    assert!(report.contains(POLICY), "{report}");
    assert_not_in_force(&old, "policy/");
    assert_eq!(propose(&new, "two")["status"], "executed");
    write_unpublished(&old.workspace, POLICY, ALLOW_ALL);
    assert_eq!(propose(&old, "three")["status"], "executed");
    assert_eq!(system.state().comments, ["one", "two", "three"]);
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn line_endings_and_a_hosts_own_settings_are_not_a_difference() {
    let (_system, workspace) = create_shared_workspace(true);
    let settings = workspace.read_file("countersign.toml") + "\n[console]\nbell = false # Quiet.\n";
    write_unpublished(&workspace, "countersign.toml", &settings);
    write_unpublished(
        &workspace,
        "principals.toml",
        &workspace.read_file("principals.toml").replace('\n', "\r\n"),
    );
    let [host] = start_hosts(&workspace);
    assert_eq!(propose(&host, "one")["status"], "executed");
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn an_unpublished_removal_revokes_nothing_and_a_published_one_does() {
    let (_system, workspace) = create_shared_workspace(false);
    let [old, new] = start_hosts(&workspace);
    let (token, principals) = (old.get_token(ANALYST), workspace.read_file("principals.toml"));
    write_unpublished(
        &new.workspace,
        "principals.toml",
        &principals.replace(ANALYST, "analyst-99"),
    );
    new.workspace.run(&["token", "create", "analyst-99"], "").assert_failure(2, "config publish");
    assert_eq!([&old, &new].map(|host| check_token(host, &token)), [200, 503]);
    new.workspace.run_successfully(&["config", "publish"]);
    old.workspace.run_successfully(&["config", "publish"]);
    assert_eq!(check_token(&old, &token), 401);
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn files_that_do_not_load_are_not_published() {
    let (_system, workspace) = create_shared_workspace(true);
    let [host] = start_hosts(&workspace);
    write_unpublished(&workspace, POLICY, "permit (");
    workspace.run(&["config", "publish"], "").assert_failure(2, POLICY);
    assert_eq!(propose(&host, "one")["status"], "executed");
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn a_new_key_signs_only_after_it_is_published() {
    let (_system, workspace) = create_shared_workspace(true);
    let [first, second] = start_hosts(&workspace);
    first.workspace.run_successfully(&["keys", "rotate"]);
    assert_eq!(
        [propose(&first, "one"), propose(&second, "two")]
            .map(|result| result["status"] == "executed"),
        [true; 2]
    );
    assert_eq!(list_signing_keys(&workspace), ["1"]);

    first.workspace.run_successfully(&["config", "publish"]);
    assert_not_in_force(&second, "keys.toml");
    second
        .workspace
        .run(&["config", "publish"], "")
        .assert_failure(2, "lacks a key that is in force");
    write_unpublished(&second.workspace, "keys.toml", &first.workspace.read_file("keys.toml"));
    assert_eq!(propose(&second, "three")["status"], "executed");
    assert_eq!(list_signing_keys(&workspace), ["1", "2"]);
    second.workspace.run_successfully(&["audit", "verify"]);
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn a_host_with_foreign_keys_starts_expires_nothing_and_cannot_publish() {
    let (_system, workspace) = create_shared_workspace(false);
    workspace.set_limit("request_seconds", 1);
    let id = get_request_id(&workspace.submit(ASSISTANT, &create_comment("one")));
    let foreign = copy_workspace(&workspace);
    write_unpublished(&foreign, "keys.toml", &TestWorkspace::new().read_file("keys.toml"));
    foreign.run(&["config", "publish"], "").assert_failure(2, "keys.toml");
    let host = ServerFixture::start(foreign, &[]);
    let sql =
        "SELECT status FROM requests WHERE waits_until + 1000 < extract(epoch FROM now()) * 1000";
    assert_eq!(wait_until("the deadline", || query_store(&workspace, sql).pop()), "pending");
    assert!(host.get("", "/healthz").text.contains("keys.toml"));
    assert_eq!(workspace.run(&["status", &id], "").parse_json()["status"], "expired");
    workspace.run_successfully(&["audit", "verify"]);
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn a_key_that_conflicts_with_a_published_one_seals_nothing() {
    let (system, workspace) = create_shared_workspace(true);
    let hosts @ [first, second] = &start_hosts(&workspace);
    hosts.iter().for_each(|host| drop(host.workspace.run_successfully(&["keys", "rotate"])));
    system.state().held_read = Some(1);
    let mut call =
        second.send_request(ASSISTANT, "POST /proposals", &[], &create_comment("one").to_string());
    wait_until("the read", || (system.state().read_count == 1).then_some(()));
    first.workspace.run_successfully(&["config", "publish"]);
    system.state().held_read = None;
    assert_eq!(call.read_response().body["status"], "deferred");
    first.workspace.run_successfully(&["audit", "verify"]);
}
