//! `login`, `logout`, and the commands that use their session.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use portable_pty::CommandBuilder;
use serde_json::{Value, json};

use super::mock_provider::generate_key;
use super::{FIRST_PERSON, SignInFixture, build_claims};
use crate::support::pty::Pty;
use crate::support::{BINARY, CommandOutput, build_note, wait_until};

fn list_session_files(fixture: &SignInFixture) -> Vec<PathBuf> {
    let directory = fixture.host.workspace.scratch_directory().join("countersign/sessions");
    let paths = fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "json")).collect()
}

/// Sets the time `field` of the session's ID token to the past.
fn backdate_session(fixture: &SignInFixture, field: &str) {
    let path = &list_session_files(fixture)[0];
    let mut session: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    session["id_token"][field] = json!("2020-01-01T00:00:00Z");
    fs::write(path, session.to_string()).unwrap();
}

#[test]
fn login_keeps_a_private_session_for_one_server_until_logout() {
    let fixture = SignInFixture::new();
    fixture.run(&["token", "list"], "").assert_failure(2, "countersign login");
    fixture.provider.lock_state().token_errors = vec!["authorization_pending"];
    let output = fixture.run_successfully(&["login"]).stdout;
    assert!(
        ["/activate", "ABCD-EFGH", FIRST_PERSON].iter().all(|text| output.contains(text)),
        "{output}"
    );
    let path = &list_session_files(&fixture)[0];
    let modes = [path, path.parent().unwrap()]
        .map(|path| path.metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes, [0o600, 0o700]);

    let agent_token =
        fixture.run_successfully(&["token", "create", "helper", "--expires-in", "1h"]).stdout;
    assert_eq!(fixture.get(agent_token.trim(), "/me").body["actsFor"], FIRST_PERSON);
    fixture.run_successfully(&["token", "revoke", "helper"]);
    assert_eq!(fixture.run_successfully(&["token", "list"]).parse_json()["state"], "revoked");

    let other_url = format!("{}/other", fixture.host.server.url);
    let mut command =
        fixture.host.workspace.build_command(&["token", "list", "--server", &other_url]);
    command.env("XDG_STATE_HOME", fixture.host.workspace.scratch_directory());
    CommandOutput::capture(&mut command, "").assert_failure(2, "needs a token");

    fixture.run_successfully(&["logout"]);
    assert_eq!(fixture.provider.lock_state().revoked_tokens, ["refresh-1"]);
    assert!(list_session_files(&fixture).is_empty());
    fixture.run(&["token", "list"], "").assert_failure(2, "countersign login");
}

#[test]
fn a_failed_login_says_why_and_stores_nothing() {
    let fixture = SignInFixture::new();
    fixture.provider.lock_state().token_errors = vec!["expired_token", "access_denied"];
    fixture.provider.lock_state().person = build_claims("first", &["visitors"]);
    for expected_message in ["access_denied", "the code expired", "no role and no team"] {
        fixture.run(&["login"], "").assert_failure(1, expected_message);
    }
    assert!(list_session_files(&fixture).is_empty());
}

#[test]
fn an_agents_command_never_uses_the_persons_session() {
    let fixture = SignInFixture::new();
    fixture.run_successfully(&["login"]);
    let proposal = build_note("a", "case-509", "A note.").to_string();
    fixture
        .run(&["mcp", "--as", FIRST_PERSON], "")
        .assert_failure(2, "never uses a person's sign-in");
    let event = json!({
        "hook_event_name": "PreToolUse", "session_id": "1", "tool_use_id": "1", "cwd": "/",
        "tool_name": "Bash", "tool_input": {"command": "true"},
    });
    let output = fixture.run(&["hook", "claude-code"], &event.to_string());
    assert!(format!("{output:?}").contains("never uses a person"), "{output:?}");
    fixture.run(&["submit"], &proposal).assert_failure(2, "give --as");
    fixture.run(&["claim", "req-0000000000000001"], "").assert_failure(2, "give --as");
    fixture
        .run(&["submit", "--as", "helper"], &proposal)
        .assert_failure(2, "--as cannot change that");
    let mut command = fixture.build_command(&["token", "list"]);
    CommandOutput::capture(command.env("COUNTERSIGN_TOKEN", ""), "")
        .assert_failure(2, "it is empty");
    assert_eq!(fixture.host.workspace.query_number("SELECT count(*) FROM requests"), 0);
    assert_eq!(
        fixture.run(&["submit", "--as", FIRST_PERSON], &proposal).parse_json()["status"],
        "pending"
    );
}

#[test]
fn concurrent_commands_use_a_rotating_refresh_token_once() {
    let fixture = SignInFixture::new();
    fixture.run_successfully(&["login"]);
    backdate_session(&fixture, "renews");
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| fixture.run_successfully(&["token", "list"]));
        }
    });
    let state = fixture.provider.lock_state();
    assert_eq!((state.refresh_token_number, state.rejected_refresh_count), (2, 0));
}

#[test]
fn a_failed_renewal_leaves_the_id_token_in_use_until_it_expires() {
    let fixture = SignInFixture::new();
    fixture.run_successfully(&["login"]);
    backdate_session(&fixture, "renews");
    fixture.provider.lock_state().omits_id_token = true;
    fixture.run_successfully(&["token", "list"]);
    backdate_session(&fixture, "expires");
    fixture.run(&["token", "list"], "").assert_failure(2, "returned no ID token");
    fixture.provider.lock_state().token_errors = vec!["invalid_grant"];
    fixture.run(&["token", "list"], "").assert_failure(2, "the sign-in has ended");
    fixture.provider.lock_state().is_unavailable = true;
    fixture.run(&["token", "list"], "").assert_failure(2, "cannot be renewed now");
    let mut state = fixture.provider.lock_state();
    (state.is_unavailable, state.omits_id_token, state.token_errors) =
        (false, false, vec!["invalid_scope"]);
    drop(state);
    fixture.run_successfully(&["token", "list"]);
    assert_eq!(fixture.provider.lock_state().rejected_refresh_count, 0);
}

#[test]
fn a_token_whose_key_was_withdrawn_is_replaced() {
    let mut fixture = SignInFixture::new();
    fixture.run_successfully(&["login"]);
    fixture.provider.lock_state().keys = vec![generate_key("second")];
    let address = fixture.host.server.address().to_owned();
    fixture.host.server.kill();
    fixture.host.server =
        crate::fixture::Server::start(&fixture.host.workspace, &["--listen", &address]);
    fixture.run_successfully(&["token", "list"]);
    assert_eq!(fixture.provider.lock_state().refresh_token_number, 2);
}

#[test]
fn an_open_console_renews_its_token_and_loses_access_when_the_provider_refuses() {
    let fixture = SignInFixture::new();
    fixture.provider.lock_state().token_seconds = 4;
    fixture.run_successfully(&["login"]);
    let agent_token = fixture.run_successfully(&["token", "create", "helper"]).stdout;
    let mut command = CommandBuilder::new(BINARY);
    command.args(["console", "--server", &fixture.host.server.url]);
    command.env_remove("COUNTERSIGN_TOKEN");
    for name in ["XDG_STATE_HOME", "COUNTERSIGN_DIR"] {
        command.env(name, fixture.host.workspace.scratch_directory());
    }
    let mut console = Pty::start_and_wait_for_queue(command, (80, 24));
    wait_until("three renewals", || {
        assert!(!console.text().contains("Disconnected"));
        (fixture.provider.lock_state().refresh_token_number > 3).then_some(())
    });
    assert_eq!(fixture.propose_note(agent_token.trim(), "a")["status"], "pending");
    console.wait_for_text("Queue (1)");
    let code = console.open_review_prompt();
    console.enter_code(&code);
    console.wait_for_text("Executed");
    fixture.provider.lock_state().token_errors = vec!["invalid_grant"; 100];
    console.wait_for_text("No access");
}
