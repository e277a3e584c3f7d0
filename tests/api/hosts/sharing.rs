//! The hosts act as one gateway, also while connections fail.

use std::collections::BTreeSet;

use serde_json::json;

use super::*;
use crate::support::{ANALYST, wait_until};

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn a_request_is_proposed_opened_and_answered_on_three_hosts() {
    let (system, workspace) = create_shared_workspace(false);
    let [first, second, third] = start_hosts(&workspace);
    let id = create_pending(&first, "one");
    let mut wait = first.send_request(ASSISTANT, &format!("GET /requests/{id}?wait=30"), &[], "");
    first.wait_for_open_waits(1);
    let reply = second.open_review(ANALYST, &id);
    let answer = third.post_review_action(ANALYST, &id, "acknowledge", &reply);
    assert_eq!(answer.body["status"], "executed", "{answer:?}");
    assert_ne!(wait.read_response().body["status"], "pending");
    assert_eq!(propose(&second, "one")["requestId"], json!(id));
    assert_eq!(system.state().comments, ["one"]);
    workspace.run_successfully(&["audit", "verify"]);
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn keys_and_the_budget_hold_across_hosts() {
    let (system, workspace) = create_shared_workspace(true);
    workspace.set_limit("ai_mutations_per_hour", 10);
    let hosts: [_; 3] = start_hosts(&workspace);
    std::thread::scope(|scope| {
        for host in &hosts {
            scope.spawn(|| (0..14).for_each(|number| drop(propose(host, &number.to_string()))));
        }
    });
    let comments = system.state().comments.clone();
    assert_eq!((comments.len(), BTreeSet::from_iter(comments).len()), (10, 10));
    workspace.run_successfully(&["audit", "verify"]);
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn a_token_and_its_revocation_hold_on_every_host_when_the_command_returns() {
    let (_system, workspace) = create_shared_workspace(false);
    let hosts: [_; 2] = start_hosts(&workspace);
    let token = workspace.run_successfully(&["token", "create", ANALYST]).stdout;
    assert_eq!(hosts.each_ref().map(|host| check_token(host, &token)), [200, 200]);
    hosts[1].workspace.run_successfully(&["token", "revoke", ANALYST]);
    assert!(hosts[0].workspace.read_file("tokens.toml").contains("revoked"));
    assert_eq!(hosts.each_ref().map(|host| check_token(host, &token)), [401, 401]);
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn the_database_administrator_cannot_change_the_tokens() {
    let (_system, workspace) = create_shared_workspace(false);
    let token = workspace.run_successfully(&["token", "create", ANALYST]).stdout;
    query_store(&workspace, "UPDATE documents SET body = body || ' ' WHERE name = 'tokens'");
    let [host] = start_hosts(&workspace);
    assert_eq!(check_token(&host, &token), 503);
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn dropped_connections_are_replaced_without_an_error() {
    let (system, workspace) = create_shared_workspace(false);
    let [host] = start_hosts(&workspace);
    let id = create_pending(&host, "one");
    assert_eq!(host.list_reviews(ANALYST), [id.as_str()]);
    let sql = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
               WHERE datname = current_database() AND pid <> pg_backend_pid()";
    assert!(query_store(&workspace, sql).len() >= 3);
    host.approve(ANALYST, &id);
    assert_eq!(system.state().comments, ["one"]);
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn an_outage_is_a_503_with_retry_after() {
    let (system, workspace) = create_shared_workspace(true);
    let [host] = start_hosts(&workspace);
    assert_eq!(propose(&host, "one")["status"], "executed");
    let (server, name) = workspace.database.as_ref().unwrap().url.rsplit_once('/').unwrap();
    let administer = |sql: String| run_sql(&format!("{server}/postgres"), &sql).unwrap();
    administer(format!("ALTER DATABASE {name} ALLOW_CONNECTIONS false"));
    administer(format!(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"
    ));
    let refusal = host.post(ASSISTANT, "/proposals", &create_comment("two"));
    refusal.assert_problem(503);
    assert_eq!((&*refusal.headers["retry-after"], host.get("", "/healthz").status), ("1", 503));
    administer(format!("ALTER DATABASE {name} ALLOW_CONNECTIONS true"));
    wait_until("the execution", || (propose(&host, "two")["status"] == "executed").then_some(()));
    assert_eq!(system.state().comments, ["one", "two"]);
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn a_newer_schema_is_refused_by_a_command_and_by_a_running_host() {
    let (system, workspace) = create_shared_workspace(true);
    let [host] = start_hosts(&workspace);
    host.get_token(ASSISTANT);
    query_store(&workspace, "UPDATE head SET schema_version = 99");
    for arguments in [&["audit", "verify"][..], &["serve"], &["token", "create", ANALYST]] {
        workspace.run(arguments, "").assert_failure(2, "schema version 99");
    }
    host.post(ASSISTANT, "/proposals", &create_comment("one")).assert_problem(503);
    assert!(system.state().comments.is_empty());
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn the_sample_operations_are_unavailable_and_check_passes() {
    let (_system, workspace) = create_shared_workspace(false);
    let output = workspace.run_successfully(&["check"]);
    assert!(
        (output.stdout + &output.stderr)
            .contains("`case.add-note` is unavailable on a shared store")
    );
    let result =
        workspace.submit(ANALYST, &crate::support::build_note("key", "case-204", "Hello."));
    assert_ne!(result["status"], "executed");
    assert!(workspace.list_all_effects().is_empty());
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn a_member_sees_who_has_a_request_open_on_another_host() {
    use crate::support::SUPERVISOR;
    use crate::teams::{TEAM_AGENT, add_team};

    let (system, workspace) = create_shared_workspace(false);
    add_team(&workspace, &[ANALYST, SUPERVISOR]);
    let [first, second] = start_hosts(&workspace);
    let id = get_request_id(&first.post(TEAM_AGENT, "/proposals", &create_comment("one")).body);
    first.open_review(ANALYST, &id);
    let queue = second.get(SUPERVISOR, "/requests").body;
    assert_eq!(queue["rows"][0]["openedBy"][0]["person"], ANALYST, "{queue}");
    second.approve(SUPERVISOR, &id);
    let history = first.get(ANALYST, "/requests?list=history").body;
    assert_eq!(history["rows"][0]["answeredBy"], json!([SUPERVISOR]));
    assert_eq!(system.state().comments, ["one"]);
}
