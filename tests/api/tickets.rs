//! Order, changes, leases and configuration, through the binary to an HTTP system whose effects
//! are counted.

use countersign::gateway::{Client, ResourceText};
use rustix::process::Signal;
use serde_json::json;

use crate::clients::connect;
use crate::fixture::{ServerFixture, get_request_id};
use crate::mock_tickets::{TicketSystem, create_comment};
use crate::support::{ANALYST, ASSISTANT, build_note, wait_until};

#[test]
fn writes_to_a_resource_keep_their_order_after_failed_facts_reads() {
    for failing_read_count in [1, 2, 3] {
        let (system, workspace) = TicketSystem::start(true);
        system.state().failing_read_count = failing_read_count;
        let server = ServerFixture::with_workspace(workspace, &[]);
        for step in ["1", "2", "3"] {
            server.post(ASSISTANT, "/proposals", &create_comment(step));
        }
        wait_until("three comments", || (system.state().comments.len() == 3).then_some(()));
        assert_eq!(system.state().comments, ["1", "2", "3"]);
    }
}

#[test]
fn a_review_lists_the_changes_since_the_proposal_but_not_the_callers_own() {
    let (system, workspace) = TicketSystem::start(false);
    let server = ServerFixture::with_workspace(workspace, &[]);
    let [first, second] = ["1", "2"].map(|text| {
        get_request_id(&server.post(ASSISTANT, "/proposals", &create_comment(text)).body)
    });
    let list_changes = || {
        server.post_review_action(ANALYST, &second, "open", &json!({})).body["changedSinceProposed"]
            .take()
    };
    server.approve(ANALYST, &first);
    assert_eq!(list_changes(), json!([]));
    system.state().version = 7;
    assert_eq!(list_changes(), json!([{"name": "version", "old": "1", "new": "7"}]));
    server.approve(ANALYST, &second);
    assert_eq!(system.state().comments, ["1", "2"]);
}

#[test]
fn open_returns_the_text_to_a_person_and_both_texts_after_a_change() {
    let (system, workspace) = TicketSystem::start(false);
    let file = "operations/ticket.comment.toml";
    workspace.replace_in_file(file, "reply = { ", "reply = { text = '/description', ");
    workspace.write_file(file, format!("on_change = 'deny'\n{}", workspace.read_file(file)));
    let text = "123456\r\n".repeat(1 << 19);
    system.state().description = text.clone();
    let server = ServerFixture::with_workspace(workspace, &[]);
    let id = get_request_id(&server.post(ASSISTANT, "/proposals", &create_comment("1")).body);
    let remote = connect(&server, &server.server.url, ANALYST);
    let opened = remote.open(id.parse().unwrap()).wait().unwrap();
    assert!(opened.texts.current == Some(ResourceText::Present { text: text.clone() }));

    system.state().description = "Theirs".into();
    let response = server.post_review_action(ANALYST, &id, "open", &json!({}));
    let texts = &response.assert_problem(409)["texts"];
    assert_eq!(texts["current"], json!({"state": "present", "text": "Theirs"}));
    assert!(texts["whenProposed"]["text"] == text);
    server.get(ASSISTANT, &format!("/reviews/{id}")).assert_problem(403);
}

#[test]
fn a_gateway_that_was_suspended_after_its_claim_sends_nothing() {
    let (system, workspace) = TicketSystem::start(true);
    let server = ServerFixture::with_workspace(workspace, &[]);
    // The second read is the one between the claim and the call.
    system.state().held_read = Some(2);
    let mut connection =
        server.send_request(ASSISTANT, "POST /proposals", &[], &create_comment("1").to_string());
    wait_until("the last read", || (system.state().read_count == 2).then_some(()));
    let request = json!({"requestId": server.workspace.run_successfully(&["audit", "export"]).parse_json_lines()[0]["requestId"]});
    // A process that is stopped while it holds the write lock would block the commands below.
    let lock =
        rusqlite::Connection::open(server.workspace.directory().join("governance.db")).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    server.server.signal(Signal::STOP);
    let process = rustix::process::Pid::from_child(&server.server.child);
    rustix::process::waitpid(Some(process), rustix::process::WaitOptions::UNTRACED).unwrap();
    drop(lock);
    system.state().held_read = None;
    wait_until("the takeover", || {
        (server.workspace.get_status(&request)["status"] == "unknown").then_some(())
    });
    server.workspace.run_successfully(&[
        "settle",
        &get_request_id(&request),
        "--found",
        "not-written",
        "--as",
        ANALYST,
    ]);
    server.server.signal(Signal::CONT);
    assert_eq!(connection.read_response().body["requestStatus"], "failed");
    // The server finishes its calls before it exits.
    let mut server = server;
    server.server.signal(Signal::TERM);
    server.server.child.wait().unwrap();
    assert!(system.state().comments.is_empty());
}

#[test]
fn a_broken_operation_is_disabled_alone_and_its_requests_outlast_that() {
    crate::support::pin_to_sqlite();
    let (system, workspace) = TicketSystem::start(false);
    let server = ServerFixture::with_workspace(workspace, &[]);
    let pending = server.post(ASSISTANT, "/proposals", &create_comment("1")).body;
    for file in
        ["policy/ticket.comment.cedar", "operations/ticket.comment.toml", "connectors/ticket.toml"]
    {
        let original = server.workspace.read_file(file);
        server.workspace.write_file(file, "not valid [");
        let refused = server.post(ASSISTANT, "/proposals", &create_comment("2"));
        assert_eq!(refused.assert_problem(503)["reasonCode"], "gateway.configuration.invalid");
        assert_eq!(
            server.post(ASSISTANT, "/proposals", &build_note(file, "case-204", file)).status,
            200
        );
        let opened =
            server.post_review_action(ANALYST, &get_request_id(&pending), "open", &json!({}));
        assert_eq!(opened.assert_problem(409)["continuation"], "await.configuration");
        let repeated = server.post(ASSISTANT, "/proposals", &create_comment("1"));
        assert_eq!(
            (repeated.status, get_request_id(&repeated.body)),
            (202, get_request_id(&pending))
        );
        server.workspace.write_file(file, original);
        wait_until("the review", || server.list_reviews(ANALYST).pop());
    }
    server.approve(ANALYST, &get_request_id(&pending));
    assert_eq!(system.state().comments, ["1"]);
}

#[test]
fn only_a_long_run_of_new_proposals_costs_a_discarded_read() {
    let (system, workspace) = TicketSystem::start(true);
    let server = ServerFixture::with_workspace(workspace, &[]);
    let count_reads = |proposal: &serde_json::Value| {
        system.state().read_count = 0;
        assert_eq!(server.post(ASSISTANT, "/proposals", proposal).body["status"], "executed");
        system.state().read_count
    };
    let proposals: Vec<_> = (0..12).map(|number| create_comment(&number.to_string())).collect();
    let reads_per_flow = count_reads(&proposals[0]);
    assert_eq!(count_reads(&proposals[0]), 0);
    assert!(proposals[1..].iter().all(|proposal| count_reads(proposal) == reads_per_flow));
    system.state().read_count = 0;
    for _ in 0..3 {
        assert_eq!(server.post(ASSISTANT, "/proposals", &proposals[0]).body["replayed"], true);
    }
    wait_until("the discarded read", || (system.state().read_count > 0).then_some(()));
    let state = system.state();
    assert_eq!((state.read_count, state.comments.len()), (1, 12));
}
