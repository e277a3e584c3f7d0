//! The limits on agents: each is independent, is shared between processes, and never blocks a person.

use countersign::gateway::Client;
use countersign::kernel::{Channel, Event, Stage, Status};

use crate::fixture::{SandboxFixture, assert_outcome, parse_proposal};
use crate::support::{ANALYST, ASSISTANT, build_note};

const LIMITED: &str = "ai.ingress.rate-limited";

fn assert_a_person_is_not_blocked(fixture: &mut SandboxFixture) {
    assert_eq!(
        fixture.submit(ANALYST, &build_note("mine", "case-204", "By hand.")).status,
        Status::Executed
    );
}

#[test]
fn the_rate_limit_outlives_the_process_exempts_replays_and_resets() {
    let mut fixture = SandboxFixture::new();
    fixture.set_limit("ai_proposals_per_minute", 2);
    for key in ["p-1", "p-2"] {
        assert_eq!(
            fixture.submit(ASSISTANT, &build_note(key, "case-204", key)).status,
            Status::Executed
        );
    }
    fixture.crash();
    let rejected = fixture.submit(ASSISTANT, &build_note("p-3", "case-204", "p-3"));
    assert_outcome(&rejected, Status::Rejected, LIMITED);
    assert_eq!((rejected.stage, rejected.retry_after), (Some(Stage::Ingress), Some(60)));
    assert!(fixture.submit(ASSISTANT, &build_note("p-1", "case-204", "p-1")).replayed);
    assert_eq!(fixture.count_applied_commands(), 2);
    assert_a_person_is_not_blocked(&mut fixture);
    fixture.sandbox.advance_clock(61);
    assert_eq!(
        fixture.submit(ASSISTANT, &build_note("p-3", "case-204", "p-3")).status,
        Status::Executed
    );
}

#[test]
fn a_flood_leaves_two_receipts_that_count_all_of_it() {
    let mut fixture = SandboxFixture::new();
    fixture.set_limit("ai_proposals_per_minute", 1);
    for number in 0..=500 {
        drop(fixture.start(ASSISTANT, &build_note(&format!("p-{number}"), "case-311", "Hello.")));
    }
    fixture.sandbox.run();
    fixture.sandbox.advance_clock(60);
    fixture.sandbox.run();
    let get_count =
        |event| if let Event::Limited { count, .. } = event { Some(count) } else { None };
    let counts: Vec<_> = fixture
        .list_receipts()
        .into_iter()
        .filter_map(|receipt| get_count(receipt.event))
        .collect();
    assert_eq!(counts, [1, 499]);
}

#[test]
fn too_many_refusals_block_even_a_valid_proposal() {
    let mut fixture = SandboxFixture::new();
    fixture.set_limit("ai_refusals_per_minute", 2);
    fixture.submit(ASSISTANT, &build_note("p-1", "case-311", "Denied."));
    fixture.submit(ASSISTANT, &build_note("p-2", "case-204", ""));
    assert_outcome(
        &fixture.submit(ASSISTANT, &build_note("p-3", "case-204", "Good.")),
        Status::Rejected,
        LIMITED,
    );
    fixture.assert_nothing_ran();
    assert_a_person_is_not_blocked(&mut fixture);
}

#[test]
fn pending_and_deferred_requests_are_limited_also_within_one_batch() {
    let mut fixture = SandboxFixture::new();
    fixture.set_limit("ai_pending_requests", 2);
    let batch = [("p-1", "case-509"), ("p-2", "case-730"), ("p-3", "case-612")];
    let started = batch.map(|(key, case)| fixture.start(ASSISTANT, &build_note(key, case, key)));
    let [first, second, third] = started.map(|pending| fixture.finish(pending).unwrap());
    assert_eq!((first.status, second.status), (Status::Pending, Status::Deferred));
    assert_outcome(&third, Status::Rejected, LIMITED);
    assert_eq!(
        fixture.submit(ANALYST, &build_note("mine", "case-509", "By hand.")).status,
        Status::Pending
    );
    fixture.call(ANALYST, |client| client.decline(first.request_id, String::new())).unwrap();
    assert_eq!(
        fixture.submit(ASSISTANT, &build_note("p-3", "case-612", "p-3")).status,
        Status::Pending
    );
}

#[test]
fn a_goal_has_a_budget_of_replans_that_blocks_even_a_valid_proposal() {
    let mut fixture = SandboxFixture::new();
    let mut attempt = |key: &str, goal: &str, case: &str| {
        let mut proposal = build_note(key, case, "Hello.");
        proposal["goalId"] = goal.into();
        fixture.submit(ASSISTANT, &proposal)
    };
    for key in ["first", "replan-1", "replan-2"] {
        assert_eq!(attempt(key, "goal-1", "case-311").status, Status::Denied);
    }
    assert_outcome(
        &attempt("replan-3", "goal-1", "case-204"),
        Status::Rejected,
        "ai.replan.budget-exhausted",
    );
    assert_eq!(attempt("other", "goal-2", "case-204").status, Status::Executed);
    assert_eq!(fixture.count_applied_commands(), 1);
}

#[test]
fn two_gateways_cannot_both_claim_the_last_unit_of_budget() {
    let mut fixture = SandboxFixture::new();
    fixture.set_limit("ai_mutations_per_hour", 1);
    fixture.set_fact("case-509", "requiresAcknowledgment", false);
    let mut other_gateway = fixture.sandbox.start_gateway().unwrap();
    let mut first = fixture.start(ASSISTANT, &build_note("p-1", "case-204", "One."));
    let mut second = other_gateway
        .client(ASSISTANT, Channel::Library)
        .unwrap()
        .submit(parse_proposal(&build_note("p-2", "case-509", "Two.")));
    while fixture.sandbox.step() | other_gateway.step() {}
    let mut reasons =
        [first.take(), second.take()].map(|result| result.unwrap().unwrap().reason_code);
    reasons.sort();
    assert_eq!(reasons, ["CASE_NOTE_ALLOWED", "CASE_RATE_OR_BUDGET_LIMITED"]);
    assert_eq!(fixture.count_applied_commands(), 1);
    assert_a_person_is_not_blocked(&mut fixture);
    fixture.sandbox.advance_clock(3660);
    assert_eq!(
        fixture.submit(ASSISTANT, &build_note("p-3", "case-509", "Three.")).status,
        Status::Executed
    );
}

#[test]
fn an_attempt_that_did_not_write_keeps_its_unit_of_budget() {
    let mut fixture = SandboxFixture::new();
    fixture.set_limit("ai_mutations_per_hour", 1);
    let pending = fixture.start(ASSISTANT, &build_note("p-1", "case-204", "Hello."));
    let command = fixture.intercept_command();
    fixture.set_fact("case-204", "state", "Open");
    fixture.sandbox.gateway.deliver(command.run(fixture.sandbox.now()));
    assert_outcome(
        &fixture.finish(pending).unwrap(),
        Status::Denied,
        "CASE_RATE_OR_BUDGET_LIMITED",
    );
    assert_eq!(fixture.event_names(), "proposed decided granted claimed failed-no-write decided");
    assert!(fixture.list_effects("case-204").is_empty());
}
