//! The assignment of escalated requests to review queues, as answers arrive and facts change.

use countersign::gateway::{Client, Error};
use countersign::kernel::{RequestId, Status};

use crate::fixture::{NOTE_POLICY, PRINCIPALS, SandboxFixture, build_reply};
use crate::support::{ANALYST, ASSISTANT, build_note};

const FIRST_SUPERVISOR: &str = "supervisor-3";
const SECOND_SUPERVISOR: &str = "supervisor-4";

/// Creates a fixture with a second supervisor.
fn create_fixture() -> SandboxFixture {
    let mut fixture = SandboxFixture::new();
    let second =
        format!("[people.{SECOND_SUPERVISOR}]\ntenant = \"tenant-a\"\nroles = [\"supervisor\"]");
    fixture.append_to_file(PRINCIPALS, &second);
    fixture
}

fn submit_escalation(fixture: &mut SandboxFixture) -> RequestId {
    fixture.submit(ASSISTANT, &build_note("p-1", "case-612", "Hello.")).request_id
}

fn count_queued_reviews(fixture: &mut SandboxFixture) -> [usize; 2] {
    [FIRST_SUPERVISOR, SECOND_SUPERVISOR]
        .map(|id| fixture.call(id, |client| client.list_reviews(None, 10)).unwrap().0.len())
}

#[test]
fn a_reviewer_is_asked_until_they_answer_and_again_if_that_goes_stale() {
    let mut fixture = create_fixture();
    fixture.replace_in_file(
        NOTE_POLICY,
        "unless { context.approvers > 0 }",
        "unless { context.approvers > 1 }",
    );
    let id = submit_escalation(&mut fixture);
    assert_eq!(count_queued_reviews(&mut fixture), [1, 1]);
    assert_eq!(fixture.approve(FIRST_SUPERVISOR, id).status, Status::Pending);
    assert_eq!(count_queued_reviews(&mut fixture), [0, 1]);
    fixture.set_fact("case-612", "state", "Open");
    fixture.open(SECOND_SUPERVISOR, id);
    assert_eq!(count_queued_reviews(&mut fixture), [1, 1]);
}

#[test]
fn a_request_is_reassigned_when_new_facts_require_another_reviewer() {
    let mut fixture = create_fixture();
    let condition = format!(
        r#"principal.roles.contains("supervisor") && resource.facts has requiresAcknowledgment &&
           resource.facts.requiresAcknowledgment == (principal.id == "{SECOND_SUPERVISOR}")"#
    );
    fixture.replace_in_file(NOTE_POLICY, r#"principal.roles.contains("supervisor")"#, &condition);
    let id = submit_escalation(&mut fixture);
    assert_eq!(count_queued_reviews(&mut fixture), [1, 0]);
    fixture.set_fact("case-612", "requiresAcknowledgment", true);
    assert_eq!(
        fixture.call(FIRST_SUPERVISOR, |client| client.open(id)).err(),
        Some(Error::NotFound)
    );
    assert_eq!(count_queued_reviews(&mut fixture), [0, 1]);
}

#[test]
fn an_agent_whose_id_was_reassigned_to_a_person_cannot_see_or_answer_as_them() {
    let mut fixture = SandboxFixture::new();
    let agent = fixture.client(ASSISTANT);
    fixture.replace_in_file(PRINCIPALS, "[agents.case-assistant]", "[agents.renamed]");
    let person = format!("[people.{ASSISTANT}]\ntenant = \"tenant-a\"\nroles = [\"supervisor\"]");
    fixture.append_to_file(PRINCIPALS, &person);
    let id = fixture.submit(ANALYST, &build_note("p-1", "case-612", "Hello.")).request_id;
    let review = fixture.open(ASSISTANT, id);
    let unknown = Some(Error::UnknownCaller);
    assert_eq!(fixture.finish(agent.acknowledge(id, build_reply(&review))).err(), unknown);
    assert_eq!(fixture.finish(agent.detail(id)).err(), unknown);
    assert_eq!(fixture.finish(agent.withdraw(id)).err(), unknown);
    fixture.assert_nothing_ran();
}

#[test]
fn an_answer_that_went_stale_is_not_credited_when_another_person_approves() {
    let mut fixture = create_fixture();
    let id = submit_escalation(&mut fixture);
    let review = fixture.open(FIRST_SUPERVISOR, id);
    fixture.set_fact("case-612", "state", "Open");
    fixture.call(FIRST_SUPERVISOR, |client| client.acknowledge(id, build_reply(&review))).unwrap();
    assert_eq!(fixture.approve(SECOND_SUPERVISOR, id).status, Status::Executed);
    assert_eq!(
        fixture.call(FIRST_SUPERVISOR, |client| client.detail(id)).unwrap().row.answered_by,
        [SECOND_SUPERVISOR]
    );
}

#[test]
fn a_review_counts_what_else_waits_for_that_person_on_its_resource() {
    let mut fixture = create_fixture();
    let [first, second, _] = [("a", "case-612"), ("b", "case-612"), ("c", "case-509")]
        .map(|(key, case)| fixture.submit(ASSISTANT, &build_note(key, case, key)).request_id);
    assert_eq!(fixture.open(FIRST_SUPERVISOR, first).same_resource_count, 1);
    fixture.call(SECOND_SUPERVISOR, |client| client.decline(second, String::new())).unwrap();
    assert_eq!(fixture.open(FIRST_SUPERVISOR, first).same_resource_count, 0);
}
