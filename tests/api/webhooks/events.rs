//! Which transitions notify whom, and what a body contains.

use serde_json::json;

use super::{list_types, start_server};
use crate::fixture::{OUTSIDER, ServerFixture, get_request_id};
use crate::mock_receiver::{Receiver, append_webhook, wait_for_empty_outbox};
use crate::mock_tickets::{TicketSystem, create_comment};
use crate::support::{
    ANALYST, ASSISTANT, SUPERVISOR, TestWorkspace, build_case, build_note, wait_until,
};

#[test]
fn only_a_request_that_needs_a_person_notifies_and_no_body_has_content() {
    let (fixture, receiver) = start_server(TestWorkspace::new(), Receiver::ACCEPTED, "");
    for case in ["case-204", "case-311", "case-730"] {
        fixture.post(ASSISTANT, "/proposals", &build_note(case, case, "Unattended."));
    }
    fixture.workspace.run_successfully(&["records", "set", "case-730", "sensitivity=Standard"]);
    wait_until("the deferred note", || {
        (fixture.workspace.list_effects("case-730").len() == 1).then_some(())
    });
    let id = fixture.create_pending("case-509", "Private.");
    // A copy joins the pending request, and opening it changes nothing.
    fixture.post(ASSISTANT, "/proposals", &build_note("copy", "case-509", "Private."));
    fixture.open_review(ANALYST, &id);
    fixture.approve(ANALYST, &id);
    wait_for_empty_outbox(&fixture.workspace);

    let attempts = receiver.list_attempts();
    assert_eq!(
        (attempts.len(), list_types(&attempts, &id)),
        (2, vec!["request.pending", "request.ended"])
    );
    let data = &attempts[0].body["data"];
    let mut expected = json!({
        "requestId": id, "correlationId": data["correlationId"], "tenant": "tenant-a",
        "operation": "case.add-note", "status": "pending", "person": ANALYST, "agent": ASSISTANT,
        "need": "acknowledgment", "reviewers": [ANALYST], "reviewerCount": 1,
        "expiresAt": data["expiresAt"].as_str().unwrap(), "replacedBy": null,
    });
    assert_eq!(*data, expected);
    let changes = json!({"status": "executed", "need": null, "reviewers": [], "reviewerCount": 0, "expiresAt": null});
    expected.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    assert_eq!(attempts[1].body["data"], expected);
    assert_ne!(attempts[0].id(), attempts[1].id());
    assert_eq!(fixture.workspace.query_number("SELECT count(*) FROM reminders"), 0);
}

#[test]
fn a_request_is_pending_again_after_a_stale_answer() {
    let (fixture, receiver) = start_server(TestWorkspace::new(), Receiver::ACCEPTED, "");
    let id = fixture.create_pending("case-509", "Reviewed before a change.");
    let review = fixture.post(ANALYST, &format!("/reviews/{id}/open"), &json!({})).body;
    fixture.workspace.run_successfully(&["records", "set", "case-509", "state=Open"]);
    let [acknowledgment_id, digest, code] =
        ["acknowledgmentId", "digest", "code"].map(|key| &review[key]);
    let reply = json!({"acknowledgmentId": acknowledgment_id, "digest": digest, "code": code});
    assert_eq!(fixture.post(ANALYST, &format!("/reviews/{id}/acknowledge"), &reply).status, 409);
    wait_for_empty_outbox(&fixture.workspace);
    assert_eq!(list_types(&receiver.wait_for_deliveries(2), &id), ["request.pending"; 2]);
}

#[test]
fn a_request_is_pending_again_when_another_person_is_needed() {
    let workspace = TestWorkspace::new();
    workspace.replace_in_file(
        "policy/case.add-note.cedar",
        "unless { context.approvers > 0 }",
        "unless { context.approvers > 1 }",
    );
    let second =
        "\n[people.supervisor-4]\ntenant = 'tenant-a'\nroles = ['analyst', 'supervisor']\n";
    workspace.write_file("principals.toml", workspace.read_file("principals.toml") + second);
    let (fixture, receiver) = start_server(workspace, Receiver::ACCEPTED, "");
    let id = fixture.create_pending("case-612", "Restricted.");
    fixture.approve_as(SUPERVISOR, &id, "pending");
    fixture.approve("supervisor-4", &id);
    wait_for_empty_outbox(&fixture.workspace);
    let needs: Vec<_> = (receiver.list_attempts().iter())
        .map(|attempt| json!([attempt.body["data"]["need"], attempt.body["data"]["reviewers"]]))
        .collect();
    let expected = json!([
        ["second-person", [SUPERVISOR, "supervisor-4"]],
        ["second-person", ["supervisor-4"]],
        [null, []],
    ]);
    assert_eq!(json!(needs), expected);
}

#[test]
fn an_unanswered_request_has_a_reminder_and_a_warning_before_it_expires() {
    let workspace = TestWorkspace::new();
    workspace.set_limit("request_seconds", 8);
    let (fixture, receiver) = start_server(
        workspace,
        Receiver::ACCEPTED,
        "reminder_seconds = 1\nexpiry_warning_seconds = 5",
    );
    let id = fixture.create_pending("case-612", "Ignored.");
    let attempts = receiver.wait_for_deliveries(4);
    let expected = ["request.pending", "request.reminder", "request.expiring", "request.ended"];
    assert_eq!(list_types(&attempts, &id), expected);
    assert_eq!(attempts[1].body["data"], attempts[0].body["data"]);
    assert_eq!(attempts[3].body["data"]["status"], "expired");
}

#[test]
fn a_queued_reminder_is_discarded_when_its_request_ends() {
    let (fixture, receiver) = start_server(TestWorkspace::new(), "500 X", "reminder_seconds = 1");
    let id = fixture.create_pending("case-509", "Answered late.");
    wait_until("a reminder", || {
        list_types(&receiver.list_attempts(), &id).contains(&"request.reminder").then_some(())
    });
    fixture.approve(ANALYST, &id);
    // An attempt for the end starts only after any earlier one for the request is over.
    wait_until("the end", || {
        list_types(&receiver.list_attempts(), &id).contains(&"request.ended").then_some(())
    });
    receiver.set_response(Receiver::ACCEPTED);
    wait_for_empty_outbox(&fixture.workspace);
    let deliveries = receiver.wait_for_deliveries(2);
    let mut types = list_types(&deliveries, &id);
    types.sort_unstable();
    assert_eq!(types, ["request.ended", "request.pending"]);
}

#[test]
fn an_unknown_outcome_notifies_once_and_so_does_its_settlement() {
    let ((_, workspace), system) = (TicketSystem::start(true), Receiver::start("502 X"));
    workspace
        .write_file("connectors/ticket.toml", format!("kind = 'http'\nurl = '{}'", system.url));
    let (fixture, receiver) = start_server(workspace, Receiver::ACCEPTED, "");
    let id = get_request_id(&fixture.post(ASSISTANT, "/proposals", &create_comment("Lost.")).body);
    assert_eq!(receiver.wait_for_deliveries(1)[0].body["data"]["reviewers"], json!([ANALYST]));
    fixture.workspace.run(&["settle", &id], "");
    fixture.workspace.run(&["settle", &id, "--as", ANALYST, "--found", "written"], "");
    wait_for_empty_outbox(&fixture.workspace);
    assert_eq!(list_types(&receiver.list_attempts(), &id), ["request.unknown", "request.ended"]);
}

#[test]
fn a_webhook_gets_only_its_tenant_and_its_events_and_no_history() {
    let fixture = ServerFixture::new();
    let mut case = build_case("case-other", true);
    case["facts"]["tenant"] = "tenant-b".into();
    fixture.workspace.import_records([&case]);
    let earlier_id = fixture.create_pending("case-509", "Before the webhooks.");
    let [first, second] = [(); 2].map(|()| Receiver::start(Receiver::ACCEPTED));
    first.add_to(&fixture.workspace, "tenant = 'tenant-a'\nevents = ['request.ended']");
    second.add_to(&fixture.workspace, "tenant = 'tenant-b'");
    let other_id =
        get_request_id(&fixture.workspace.submit(OUTSIDER, &build_note("b", "case-other", "x")));
    fixture.create_pending("case-612", "After the webhooks.");
    fixture.approve(ANALYST, &earlier_id);
    wait_for_empty_outbox(&fixture.workspace);
    for (receiver, id, event) in
        [(first, earlier_id, "request.ended"), (second, other_id, "request.pending")]
    {
        let attempts = receiver.list_attempts();
        assert_eq!((attempts.len(), list_types(&attempts, &id)), (1, vec![event]));
    }
}

#[test]
fn a_slack_message_keeps_names_as_text_and_its_url_is_never_logged() {
    let (workspace, receiver) = (TestWorkspace::new(), Receiver::start("404 X"));
    let person =
        "\n[people.'<!channel> & `*x*']\ntenant = 'tenant-a'\nroles = ['analyst', 'supervisor']\n";
    workspace.write_file("principals.toml", workspace.read_file("principals.toml") + person);
    workspace.write_file("slack.url", &receiver.url);
    append_webhook(&workspace, "url.file = 'slack.url'\nformat = 'slack'\ntenant = 'tenant-a'");
    let fixture = ServerFixture::with_workspace(workspace, &[]);
    let id = fixture.create_pending("case-612", "Private.");
    let attempt = &receiver.wait_for_attempts(1)[0];
    let expected = format!(
        "`case.add-note` ({id}, for `analyst-17`) needs a second person's approval. Who can answer in the console: \
         `&lt;!channel&gt; &amp; ⟦U+0060⟧*x*`, `supervisor-3`. It expires at "
    );
    assert!(attempt.body["text"].as_str().unwrap().starts_with(&expected), "{attempt:?}");
    wait_until("the failure", || fixture.read_log().contains("status 404").then_some(()));
    assert!(!(fixture.read_log() + &fixture.get("", "/metrics").text).contains("confidential"));
}

#[test]
fn a_restore_notifies_of_the_requests_that_it_makes_unknown() {
    let ((_, workspace), other_tenant) =
        (TicketSystem::start(false), Receiver::start(Receiver::ACCEPTED));
    other_tenant.add_to(&workspace, "tenant = 'tenant-b'");
    let (mut fixture, receiver) = start_server(workspace, Receiver::ACCEPTED, "");
    let id = get_request_id(&fixture.workspace.submit(ASSISTANT, &create_comment("First.")));
    fixture.workspace.submit(OUTSIDER, &create_comment("Second."));
    wait_for_empty_outbox(&fixture.workspace);
    let backup = fixture.workspace.scratch_directory().join("backup");
    fixture.workspace.run_successfully(&["backup", backup.to_str().unwrap()]);
    fixture.server.kill();
    fixture.workspace.run_successfully(&["restore", backup.to_str().unwrap()]);
    fixture.restart();
    wait_for_empty_outbox(&fixture.workspace);
    assert_eq!(list_types(&receiver.list_attempts(), &id), ["request.pending", "request.unknown"]);
    let attempts = other_tenant.list_attempts();
    assert_eq!((attempts.len(), list_types(&attempts, &id).len()), (2, 0));
}

#[test]
fn a_restore_notifies_again_of_a_request_that_ended_after_the_backup() {
    let (_system, workspace) = TicketSystem::start(false);
    let (mut fixture, receiver) = start_server(workspace, Receiver::ACCEPTED, "");
    let id = get_request_id(&fixture.workspace.submit(ASSISTANT, &create_comment("First.")));
    wait_for_empty_outbox(&fixture.workspace);
    let backup = fixture.workspace.scratch_directory().join("backup");
    fixture.workspace.run_successfully(&["backup", backup.to_str().unwrap()]);
    fixture.approve(ANALYST, &id);
    wait_for_empty_outbox(&fixture.workspace);
    fixture.server.kill();
    fixture.workspace.run_successfully(&["restore", backup.to_str().unwrap()]);
    fixture.restart();
    wait_for_empty_outbox(&fixture.workspace);
    assert_eq!(
        list_types(&receiver.list_attempts(), &id),
        ["request.pending", "request.ended", "request.ended"]
    );
}
