//! Retries, restarts, takeovers and the outbox's bounds.

use rustix::process::Signal;
use serde_json::json;

use super::{list_types, start_server};
use crate::fixture::{Server, ServerFixture, get_request_id};
use crate::mock_receiver::{Receiver, wait_for_empty_outbox};
use crate::support::{ANALYST, ASSISTANT, TestWorkspace, build_note, wait_until};

#[test]
fn a_failed_attempt_is_repeated_with_its_id_also_after_a_kill() {
    let (mut fixture, receiver) =
        start_server(TestWorkspace::new(), "302 X\r\nlocation: /moved", "name = 'pager'");
    fixture.create_pending("case-509", "Retried.");
    receiver.wait_for_attempts(2);
    fixture.server.kill();
    receiver.set_response(Receiver::ACCEPTED);
    fixture.restart();
    wait_for_empty_outbox(&fixture.workspace);
    let attempts = receiver.list_attempts();
    // A followed redirect would be an attempt without a body.
    assert!(attempts.iter().all(|it| (it.id(), &it.body) == (attempts[0].id(), &attempts[0].body)));
    assert_eq!(receiver.wait_for_deliveries(1).len(), 1);
    let metrics = fixture.get("", "/metrics").text;
    assert!(
        metrics.contains("countersign_webhook_deliveries_total{webhook=\"pager\"} 1\n"),
        "{metrics}"
    );
}

#[test]
fn a_receiver_that_hangs_or_asks_for_a_pause_delays_no_request_and_no_other_receiver() {
    let (workspace, hanging) = (TestWorkspace::new(), Receiver::start(""));
    let limited = Receiver::start("429 X\r\nretry-after: 600");
    hanging.add_to(&workspace, "");
    limited.add_to(&workspace, "name = 'limited'");
    let (fixture, receiver) = start_server(workspace, Receiver::ACCEPTED, "");
    fixture.create_pending("case-509", "First.");
    wait_until("the pause", || fixture.read_log().contains("status 429").then_some(()));
    for number in 0..40 {
        fixture.approve(ANALYST, &fixture.create_pending("case-509", &format!("Note {number}.")));
    }
    assert_eq!(receiver.wait_for_deliveries(81).len(), 81);
    assert_eq!(limited.list_attempts().len(), 1);
    assert!(!hanging.list_attempts().is_empty());
}

#[test]
fn one_of_two_servers_delivers_and_the_other_takes_over_from_a_frozen_one() {
    let (fixture, receiver) = start_server(TestWorkspace::new(), "503 X", "");
    let first_id = fixture.create_pending("case-509", "Before the takeover.");
    receiver.wait_for_attempts(1);
    let _second = Server::start(&fixture.workspace, &["--listen", "127.0.0.1:0"]);
    // On SQLite, a process that is stopped within a commit would keep the write lock.
    fixture.server.signal(Signal::TSTP);
    receiver.set_response(Receiver::ACCEPTED);
    wait_for_empty_outbox(&fixture.workspace);
    fixture.server.signal(Signal::CONT);
    // On PostgreSQL, it refuses callers until it has read the current tokens again.
    wait_until("the resumed server", || (fixture.get(ANALYST, "/me").status == 200).then_some(()));
    let ids: Vec<String> = (0..20)
        .map(|number| fixture.create_pending("case-509", &format!("Note {number}.")))
        .collect();
    wait_for_empty_outbox(&fixture.workspace);
    let deliveries = receiver.wait_for_deliveries(21);
    assert!(!list_types(&deliveries, &first_id).is_empty());
    assert!(ids.iter().all(|id| list_types(&deliveries, id) == ["request.pending"]));
}

/// Makes a workspace with a webhook and no server.
fn create_unserved_workspace() -> (TestWorkspace, Receiver) {
    let (workspace, receiver) =
        (TestWorkspace::new().into_backend_under_test(), Receiver::start(Receiver::ACCEPTED));
    receiver.add_to(&workspace, "name = 'pager'");
    (workspace, receiver)
}

fn submit_pending(workspace: &TestWorkspace, text: &str) -> String {
    get_request_id(&workspace.submit(ASSISTANT, &build_note(text, "case-509", text)))
}

#[test]
fn a_full_outbox_drops_its_oldest_notifications_and_reports_them() {
    let (workspace, receiver) = create_unserved_workspace();
    let ids = ["a", "b", "c"].map(|text| submit_pending(&workspace, text));
    // The next notification is then the 10,002nd.
    workspace.execute_sql("UPDATE outbox_heads SET last_number = 10001");
    let last_id = submit_pending(&workspace, "d");
    assert_eq!(workspace.query_number("SELECT count(*) FROM outbox"), 2);
    assert!(
        workspace.run_successfully(&["check"]).stderr.contains("pager: 2 of its notifications")
    );

    let fixture = ServerFixture::start(workspace, &[]);
    let deliveries = receiver.wait_for_deliveries(3);
    let counts = [&ids[0], &ids[1], &ids[2], &last_id].map(|id| list_types(&deliveries, id).len());
    assert_eq!(counts, [0, 0, 1, 1]);
    let report =
        &deliveries.iter().find(|it| it.body["type"] == "outbox.dropped").unwrap().body["data"];
    assert!(report["count"] == 2 && report["from"].as_str() < report["until"].as_str(), "{report}");
    wait_until("the log", || {
        fixture
            .read_log()
            .contains(r#""notifications-dropped","webhook":"pager","count":2"#)
            .then_some(())
    });
}

#[test]
fn an_old_notification_is_dropped_and_a_corrupt_one_blocks_no_other() {
    let (workspace, receiver) = create_unserved_workspace();
    let ids = ["a", "b", "c"].map(|text| submit_pending(&workspace, text));
    workspace.execute_sql(
        "UPDATE outbox SET created = 1000 WHERE number = 1; UPDATE outbox SET body = 'x' WHERE number = 2",
    );
    let fixture = ServerFixture::start(workspace, &[]);
    let deliveries = receiver.wait_for_deliveries(2);
    assert_eq!(ids.map(|id| list_types(&deliveries, &id).len()), [0, 0, 1]);
    let time = "1970-01-01T00:00:01.000Z";
    assert!(
        deliveries
            .iter()
            .any(|it| it.body["data"] == json!({"count": 1, "from": time, "until": time}))
    );
    wait_until("the log", || fixture.read_log().contains("notification-corrupt").then_some(()));
}
