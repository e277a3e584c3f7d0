//! Many requests on one persistent connection.

use std::io::Write;

use serde_json::{Value, json};

use crate::fixture::{HttpResponse, RawConnection, ServerFixture, get_request_id};
use crate::support::{ANALYST, ASSISTANT, TestWorkspace, build_note, wait_until};

struct ConnectionFixture {
    fixture: ServerFixture,
    connection: RawConnection,
    note_count: usize,
}

impl ConnectionFixture {
    fn new() -> Self {
        let workspace = TestWorkspace::new();
        workspace.raise_limits();
        let fixture = ServerFixture::with_workspace(workspace, &[]);
        fixture.get_token(ANALYST);
        let mut client = Self { connection: fixture.send_raw(""), fixture, note_count: 0 };
        assert_eq!(client.propose_note("case-204").body["status"], "executed");
        client
    }

    fn send(&mut self, principal: &str, path: &str, body: &Value) {
        let length = format!("Content-Length: {}", body.to_string().len());
        let request = self.fixture.format_head(principal, &format!("POST {path}"), &[&length])
            + &body.to_string();
        self.connection.0.get_mut().write_all(request.as_bytes()).unwrap();
    }

    fn post(&mut self, principal: &str, path: &str, body: &Value) -> HttpResponse {
        self.send(principal, path, body);
        self.connection.read_response()
    }

    fn propose_note(&mut self, case: &str) -> HttpResponse {
        self.note_count += 1;
        self.post(
            ASSISTANT,
            "/proposals",
            &build_note(&self.note_count.to_string(), case, "Called."),
        )
    }
}

#[test]
fn an_acknowledgment_is_checked_against_changes_by_other_processes() {
    let mut client = ConnectionFixture::new();
    let review = format!("/reviews/{}", get_request_id(&client.propose_note("case-509").body));
    let open = |client: &mut ConnectionFixture| {
        let body = client.post(ANALYST, &format!("{review}/open"), &json!({})).body;
        json!({"acknowledgmentId": body["acknowledgmentId"], "digest": body["digest"], "code": body["code"]})
    };
    let reply = open(&mut client);
    client.fixture.workspace.run_successfully(&["records", "set", "case-509", "owner=other"]);
    let stale = client.post(ANALYST, &format!("{review}/acknowledge"), &reply);
    assert_eq!(stale.assert_problem(409)["requestStatus"], "pending");

    let reply = open(&mut client);
    let other =
        crate::fixture::Server::start(&client.fixture.workspace, &["--listen", "127.0.0.1:0"]);
    let _first = std::mem::replace(&mut client.fixture.server, other);
    let declined = client.fixture.post(ANALYST, &format!("{review}/decline"), &json!({}));
    assert_eq!(declined.body["status"], "declined");
    let late = client.post(ANALYST, &format!("{review}/acknowledge"), &reply);
    assert_eq!(late.body["status"], "declined");
    assert_eq!(client.fixture.workspace.list_effects("case-509").len(), 0);
}

#[test]
fn a_lock_on_either_database_blocks_one_request_and_not_the_server() {
    crate::support::pin_to_sqlite();
    let mut client = ConnectionFixture::new();
    for file in ["governance.db", "records.db"] {
        let lock_holder =
            rusqlite::Connection::open(client.fixture.workspace.directory().join(file)).unwrap();
        lock_holder.execute_batch("BEGIN IMMEDIATE").unwrap();
        client.send(ASSISTANT, "/proposals", &build_note(file, "case-204", file));
        if file == "records.db" {
            let store = rusqlite::Connection::open(
                client.fixture.workspace.directory().join("governance.db"),
            )
            .unwrap();
            let claimed = "SELECT 1 FROM requests WHERE owner IS NOT NULL";
            wait_until("the claim", || store.query_row(claimed, [], |_| Ok(())).ok());
        }
        // A server that waited for the lock would have given up on the proposal by then.
        assert_eq!(client.fixture.get(ANALYST, "/me").status, 200);
        let expected_health = if file == "records.db" { 200 } else { 503 };
        assert_eq!(client.fixture.get("", "/healthz").status, expected_health);
        drop(lock_holder);
        assert_eq!(client.connection.read_response().body["status"], "executed");
    }
    assert_eq!(client.fixture.workspace.list_effects("case-204").len(), client.note_count + 2);
    client.fixture.workspace.run_successfully(&["audit", "verify"]);
}

#[test]
fn a_policy_change_applies_to_the_next_request() {
    crate::support::pin_to_sqlite();
    let mut client = ConnectionFixture::new();
    let file = "policy/case.add-note.cedar";
    let policy = client.fixture.workspace.read_file(file);
    for _ in 0..3 {
        client.fixture.workspace.write_file(file, "permit (");
        client.propose_note("case-204").assert_problem(503);
        client.fixture.workspace.write_file(file, &policy);
        let replay = build_note("1", "case-204", "Called.");
        assert_eq!(client.post(ASSISTANT, "/proposals", &replay).body["replayed"], true);
    }
}
