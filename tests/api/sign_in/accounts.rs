//! How sign-ins are stored, and enter the directory.

use serde_json::json;

use super::mock_provider::read_seconds;
use super::{FIRST_PERSON, GROUP_SETTINGS, SignInFixture, send_request};
use crate::fixture::{ServerFixture, get_request_id};
use crate::support::files::copy_tree;
use crate::support::{ANALYST, ASSISTANT, EMAIL_FILES, TestWorkspace, build_email, wait_until};

const SECOND_PERSON_POLICY: &str = r#"permit (principal, action == Action::"propose", resource);
permit (principal, action == Action::"review", resource) when { principal.roles.contains("supervisor") };
@outcome("EscalationRecommended")
@reason("SUPERVISOR_REQUIRED")
@says("A supervisor must approve.")
forbid (principal, action == Action::"propose", resource) unless { context.approvers >= 1 };
"#;

#[test]
fn a_first_sign_in_sees_and_answers_a_request_that_already_waits_for_its_role() {
    let fixture = SignInFixture::new();
    let [(operation_path, operation), (policy_path, _)] = EMAIL_FILES;
    fixture.host.workspace.write_file(policy_path, SECOND_PERSON_POLICY);
    fixture.host.workspace.write_file(operation_path, operation);
    let id = get_request_id(
        &fixture.host.post(ASSISTANT, "/proposals", &build_email("a", "a@example.com")).body,
    );
    assert_eq!(
        fixture.get(&fixture.sign_analyst_token("first"), "/reviews").body["items"],
        json!([])
    );
    let token = fixture.sign_token("second", &["supervisors"], json!({}));
    assert_eq!(fixture.get(&token, "/reviews").body["items"][0]["requestId"], id);
    let review = fixture.post(&token, &format!("/reviews/{id}/open"), &json!({})).body;
    let reply = json!({"acknowledgmentId": review["acknowledgmentId"], "digest": review["digest"], "code": review["code"]});
    assert_eq!(
        fixture.post(&token, &format!("/reviews/{id}/acknowledge"), &reply).body["status"],
        "granted"
    );
}

#[test]
fn a_claim_takes_no_id_of_another_principal_or_subject() {
    let fixture = SignInFixture::with_settings(&format!("id_claim = 'name'\n{GROUP_SETTINGS}"));
    let workspace = &fixture.host.workspace;
    let principals =
        workspace.read_file("principals.toml") + "\n[teams.support]\ntenant = 'tenant-a'\n";
    workspace.write_file("principals.toml", &principals);
    let sign = |subject, id: &str| fixture.sign_token(subject, &["analysts"], json!({"name": id}));
    let first_token = sign("first", "first");
    assert_eq!(fixture.get(&first_token, "/me").body["id"], "first");
    for id in [
        ANALYST,
        "ANALYST-17",
        ASSISTANT,
        "support",
        "team:support",
        "team:other",
        "first",
        "First",
    ] {
        fixture.assert_refused(&sign("second", id), "belongs to another principal");
    }
    assert_eq!(fixture.get(&sign("first", "renamed"), "/me").body["id"], "first");

    // An entry that is added later is not given to the account with its id.
    let agent_token = fixture.create_agent_token(&first_token, "helper");
    workspace.write_file(
        "principals.toml",
        principals.clone() + "[people.first]\ntenant = 'tenant-a'\n",
    );
    assert_eq!(
        [&first_token, &agent_token].map(|token| fixture.get(token, "/me").status),
        [401, 401]
    );
    workspace.write_file("principals.toml", &principals);
    fixture.assert_refused(&sign("second", "first"), "belongs to another principal");

    workspace.replace_in_file(
        "countersign.toml",
        "id_claim",
        "subjects.analyst-42 = 'sub-second'\nid_claim",
    );
    let identity = fixture.get(&fixture.sign_token("second", &[], json!({})), "/me").body;
    assert_eq!([&identity["id"], &identity["tenant"]], ["analyst-42", "tenant-b"]);
}

#[test]
fn claims_are_written_only_when_they_change_and_an_older_token_restores_no_role() {
    let (mut fixture, now) = (SignInFixture::new(), read_seconds());
    let [oldest, unchanged, demoted, simultaneous, removed] = [
        ("analysts", 40),
        ("analysts", 30),
        ("supervisors", 20),
        ("analysts", 20),
        ("visitors", 10),
    ]
    .map(|(group, age)| fixture.sign_token("first", &[group], json!({"iat": now - age})));
    assert_eq!(fixture.propose_note(&oldest, "a")["status"], "pending");
    let stored = fixture.host.workspace.run_successfully(&["token", "list"]).stdout;
    assert_eq!(fixture.propose_note(&unchanged, "b")["status"], "pending");
    assert_eq!(fixture.host.workspace.run_successfully(&["token", "list"]).stdout, stored);

    let agent_token = fixture.create_agent_token(&oldest, "helper");
    assert_eq!(fixture.get(&demoted, "/me").status, 200);
    for round in 0..2 {
        for (index, token) in
            [&agent_token, &oldest, &unchanged, &simultaneous].into_iter().enumerate()
        {
            assert_eq!(
                fixture.propose_note(token, &format!("{round}-{index}"))["requestStatus"],
                "denied"
            );
        }
        fixture.host.restart();
    }
    fixture.assert_refused(&removed, "no role and no team");
    assert_eq!(
        [&oldest, &demoted, &agent_token].map(|token| fixture.get(token, "/me").status),
        [401; 3]
    );
    assert_eq!(fixture.get(&fixture.sign_analyst_token("first"), "/me").status, 200);
    assert_eq!(fixture.get(&agent_token, "/me").status, 401);
}

#[test]
fn a_changed_mapping_applies_without_a_new_sign_in() {
    let fixture = SignInFixture::new();
    let agent_token = fixture.create_agent_token(&fixture.sign_analyst_token("first"), "helper");
    assert_eq!(fixture.propose_note(&agent_token, "a")["status"], "pending");
    fixture.host.workspace.replace_in_file("countersign.toml", "[\"analyst\"]", "[\"visitor\"]");
    assert_eq!(fixture.propose_note(&agent_token, "b")["requestStatus"], "denied");
}

#[test]
fn a_revoked_account_ends_its_tokens_and_returns_only_through_login() {
    let fixture = SignInFixture::new();
    let token = fixture.sign_analyst_token("first");
    let agent_token = fixture.create_agent_token(&token, "helper");
    let workspace = &fixture.host.workspace;
    let static_token = workspace.run_successfully(&["token", "create", FIRST_PERSON]).stdout;
    assert_eq!(fixture.get(static_token.trim(), "/me").body["id"], FIRST_PERSON);
    workspace.run_successfully(&["token", "revoke", FIRST_PERSON]);
    let newer_token =
        fixture.sign_token("first", &["analysts"], json!({"iat": read_seconds() + 2}));
    let tokens = [&token, &agent_token, static_token.trim(), &newer_token];
    assert_eq!(tokens.map(|token| fixture.get(token, "/me").status), [401; 4]);
    fixture.post(&token, "/me/login", &json!({})).assert_problem(401);
    assert_eq!(fixture.post(&newer_token, "/me/login", &json!({})).body["id"], FIRST_PERSON);
    assert_eq!(tokens.map(|token| fixture.get(token, "/me").status), [401, 401, 401, 200]);
}

#[test]
fn a_restore_keeps_accounts_and_revives_no_revoked_one() {
    let mut fixture = SignInFixture::new();
    let tokens = ["first", "second"].map(|name| fixture.sign_analyst_token(name));
    let agent_tokens = tokens.each_ref().map(|token| fixture.create_agent_token(token, "helper"));
    let backup_path = fixture.host.workspace.scratch_directory().join("backup");
    fixture.host.workspace.run_successfully(&["backup", backup_path.to_str().unwrap()]);
    fixture.host.workspace.run_successfully(&["token", "revoke", FIRST_PERSON]);
    fixture.host.server.kill();
    wait_until("the restore", || {
        let output = fixture.host.workspace.run(&["restore", backup_path.to_str().unwrap()], "");
        (output.exit_code == 0).then_some(())
    });
    fixture.host.restart();
    for tokens in [agent_tokens, tokens] {
        assert_eq!(tokens.map(|token| fixture.get(&token, "/me").status), [401, 200]);
    }
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn a_sign_in_on_one_host_holds_on_every_host() {
    let (fixture, workspace) = (SignInFixture::new(), TestWorkspace::empty());
    assert!(fixture.host.workspace.database.is_some());
    copy_tree(&fixture.host.workspace.directory(), &workspace.directory());
    let other_host = ServerFixture::start(workspace, &[]);
    let token = fixture.sign_token("first", &["analysts"], json!({"iat": read_seconds() - 10}));
    let agent_token = fixture.create_agent_token(&token, "helper");
    assert_eq!(
        send_request(&other_host, &agent_token, "GET /me", "").body["actsFor"],
        FIRST_PERSON
    );
    let demoted_token = fixture.sign_token("first", &["supervisors"], json!({}));
    assert_eq!(send_request(&other_host, &demoted_token, "GET /me", "").status, 200);
    assert_eq!(fixture.propose_note(&token, "a")["requestStatus"], "denied");
    other_host.workspace.run_successfully(&["config", "publish"]);
    assert_eq!(fixture.get(&agent_token, "/me").status, 200);
    other_host.workspace.run_successfully(&["token", "revoke", FIRST_PERSON]);
    assert_eq!([&token, &agent_token].map(|token| fixture.get(token, "/me").status), [401, 401]);
}
