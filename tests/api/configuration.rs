//! A running server while its files are broken or being saved.

use std::fs;
use std::time::Duration;

use serde_json::json;

use crate::fixture::ServerFixture;
use crate::support::{ANALYST, ASSISTANT, build_note, wait_until};

#[test]
fn a_disabled_operation_is_counted_and_logged_while_the_server_stays_healthy() {
    crate::support::pin_to_sqlite();
    let fixture = ServerFixture::new();
    fixture.workspace.write_file("policy/reverse_fee.cedar", "permit (");
    let health = fixture.get("", "/healthz");
    assert_eq!(
        (health.status, health.body),
        (200, json!({"status": "ok", "disabledOperations": 1}))
    );
    assert!(fixture.get("", "/metrics").text.contains("countersign_disabled_operations 1\n"));
    wait_until("the log line", || {
        fixture.read_log().contains("policy/reverse_fee.cedar").then_some(())
    });
    assert_eq!(
        fixture.post(ASSISTANT, "/proposals", &build_note("k", "case-204", "x")).status,
        200
    );
    assert_eq!(fixture.workspace.list_all_effects().len(), 1);
}

#[test]
fn a_disabled_operation_is_unavailable_on_every_route_and_its_cause_stays_on_the_server() {
    crate::support::pin_to_sqlite();
    let fixture = ServerFixture::new();
    fixture.workspace.write_file("operations/case.add-note.toml", "[");
    let arguments = json!({"noteKind": "status-update", "noteText": "x"});
    for answer in [
        fixture.post(ASSISTANT, "/proposals", &build_note("k", "case-204", "x")),
        fixture.post(ANALYST, "/cases/case-204/notes", &arguments),
    ] {
        assert!(!answer.assert_problem(503).to_string().contains(".toml"), "{answer:?}");
    }
    fixture.post(ANALYST, "/other", &arguments).assert_problem(404);
    assert!(fixture.workspace.list_all_effects().is_empty());
}

#[test]
fn half_saved_principals_or_tokens_end_no_token_and_revive_none() {
    crate::support::pin_to_sqlite();
    let fixture = ServerFixture::new();
    fixture.get_token(ASSISTANT);
    let revoked = format!("Authorization: Bearer {}", fixture.get_token("supervisor-3"));
    fixture.workspace.run_successfully(&["token", "revoke", "supervisor-3"]);
    assert_eq!(fixture.get(ASSISTANT, "/me").status, 200);
    let cases = [
        ("principals.toml", "[agents"),
        ("principals.toml", "# Who"),
        ("tokens.toml", "[[token]]"),
        ("tokens.toml", "revoked ="),
    ];
    for (index, (name, cut_before)) in cases.into_iter().enumerate() {
        let (path, text) =
            (fixture.workspace.directory().join(name), fixture.workspace.read_file(name));
        fs::write(&path, text.split(cut_before).next().unwrap()).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(200));
                fs::write(&path, &text).unwrap();
            });
            scope.spawn(|| fixture.workspace.run_successfully(&["token", "list"]));
            scope.spawn(|| {
                fixture
                    .send_request("", "GET /me", &[&revoked], "")
                    .read_response()
                    .assert_problem(401)
                    .clone()
            });
            let proposal = build_note(&index.to_string(), "case-204", "x");
            assert_eq!(fixture.post(ASSISTANT, "/proposals", &proposal).status, 200, "{name}");
        });
    }
    assert_eq!(fixture.workspace.list_all_effects().len(), cases.len());
}
