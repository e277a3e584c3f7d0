//! Conflicts, lost replies, crashes, failed commits, and deferred requests that resume automatically.

use std::assert_matches;

use countersign::gateway::{Client, CommitFault, Error};
use countersign::kernel::{Channel, ExecutionResult, ManualResolution, Observed, Status};

use crate::fixture::{NOTE_POLICY, SandboxFixture, assert_outcome, build_reply};
use crate::support::{ANALYST, ASSISTANT, build_note};

fn build_proposal() -> serde_json::Value {
    build_note("p-1", "case-204", "Hello.")
}

#[test]
fn a_conflict_is_never_retried_blindly_but_decided_again() {
    let mut fixture = SandboxFixture::new();
    let pending = fixture.start(ASSISTANT, &build_proposal());
    let command = fixture.intercept_command();
    fixture.set_fact("case-204", "state", "Closed");
    fixture.sandbox.gateway.deliver(command.run(fixture.sandbox.now()));
    assert_outcome(&fixture.finish(pending).unwrap(), Status::Denied, "CASE_CLOSED");
    assert_eq!(fixture.spy.log().applied[0].execution_result, ExecutionResult::Conflict);
    assert_eq!((fixture.count_applied_commands(), fixture.list_effects("case-204").len()), (1, 0));
}

#[test]
fn after_a_conflict_the_answer_is_consumed_and_the_person_is_asked_again() {
    let mut fixture = SandboxFixture::new();
    let id = fixture.submit(ASSISTANT, &build_note("p-1", "case-509", "Hello.")).request_id;
    let review = fixture.open(ANALYST, id);
    let pending = fixture.client(ANALYST).acknowledge(id, build_reply(&review));
    let command = fixture.intercept_command();
    // It is settled as not written, so the case is still at the version that was reviewed.
    drop(fixture.time_out(command));
    assert_eq!(fixture.finish(pending).unwrap().outcome.status, Status::Pending);
    fixture.assert_chain_verifies();
    assert_eq!(fixture.count_applied_commands(), 0);
}

#[test]
fn three_attempts_without_a_write_fail_the_request() {
    let mut fixture = SandboxFixture::new();
    let pending = fixture.start(ANALYST, &build_proposal());
    for _ in 0..3 {
        let command = fixture.intercept_command();
        fixture.set_fact("case-204", "state", "Open");
        fixture.sandbox.gateway.deliver(command.run(fixture.sandbox.now()));
    }
    assert_outcome(&fixture.finish(pending).unwrap(), Status::Failed, "ATTEMPTS_EXHAUSTED");
    assert_eq!((fixture.count_applied_commands(), fixture.list_effects("case-204").len()), (3, 0));
}

#[test]
fn a_crash_at_any_step_loses_nothing_and_repeats_nothing() {
    for steps in 0..6 {
        let mut fixture = SandboxFixture::new();
        drop(fixture.start(ASSISTANT, &build_proposal()));
        (0..steps).for_each(|_| _ = fixture.sandbox.step());
        fixture.crash();
        fixture.sandbox.run();
        assert_eq!(
            fixture.submit(ASSISTANT, &build_proposal()).status,
            Status::Executed,
            "after {steps} steps"
        );
        assert_eq!(fixture.list_effects("case-204").len(), 1);
        fixture.assert_chain_verifies();
    }
}

#[test]
fn a_crash_after_the_effect_does_not_repeat_it() {
    let mut fixture = SandboxFixture::new();
    drop(fixture.start(ASSISTANT, &build_proposal()));
    let command = fixture.intercept_command();
    let id = command.request_id();
    drop(command.run(fixture.sandbox.now()));
    fixture.crash();
    assert_eq!(fixture.get_status(ASSISTANT, id).status, Status::Executed);
    assert_eq!(fixture.event_names(), "proposed decided granted claimed ambiguous completed");
    assert_eq!(fixture.count_applied_commands(), 1);
}

#[test]
fn the_fence_rejects_a_delayed_write_that_was_settled_as_not_written() {
    let mut fixture = SandboxFixture::new();
    let pending = fixture.start(ANALYST, &build_proposal());
    let command = fixture.intercept_command();
    let delayed = fixture.time_out(command);
    // The second attempt is in flight, so the version alone would not stop the first.
    let second = fixture.intercept_command();
    for command in [delayed, second] {
        fixture.sandbox.gateway.deliver(command.run(fixture.sandbox.now()));
    }
    assert_eq!(fixture.finish(pending).unwrap().status, Status::Executed);
    assert_eq!(fixture.spy.log().applied[0].execution_result, ExecutionResult::NotWritten);
    assert_eq!(fixture.list_effects("case-204").len(), 1);
}

#[test]
fn an_unresponsive_gateways_work_is_taken_over_only_when_its_lease_ends() {
    let mut fixture = SandboxFixture::new();
    drop(fixture.start(ANALYST, &build_proposal()));
    let delayed = fixture.intercept_command();
    let mut other = fixture.sandbox.start_gateway().unwrap();
    for (seconds, effect_count) in [(3, 0), (1, 1)] {
        fixture.sandbox.advance_clock(seconds);
        other.sweep_routinely();
        other.run();
        assert_eq!(fixture.list_effects("case-204").len(), effect_count);
    }
    fixture.sandbox.gateway.deliver(delayed.run(fixture.sandbox.now()));
    fixture.sandbox.run();
    assert_eq!(fixture.list_effects("case-204").len(), 1);
}

#[test]
fn if_the_decisions_evidence_cannot_be_written_nothing_executes() {
    for fault in [CommitFault::Fail, CommitFault::LoseAcknowledgment] {
        let mut fixture = SandboxFixture::new();
        let pending = fixture.start(ASSISTANT, &build_proposal());
        fixture.sandbox.gateway.process_batch(fault);
        assert_matches!(fixture.finish(pending), Err(Error::Store(_)));
        assert_eq!(fixture.count_applied_commands(), 0);
        fixture.sandbox.run();
        assert_eq!(fixture.submit(ASSISTANT, &build_proposal()).status, Status::Executed);
        assert_eq!(fixture.list_effects("case-204").len(), 1);
    }
}

#[test]
fn if_the_effects_receipt_cannot_be_written_it_is_recovered_and_the_effect_is_not_repeated() {
    let mut fixture = SandboxFixture::new();
    drop(fixture.start(ASSISTANT, &build_proposal()));
    let command = fixture.intercept_command();
    let id = command.request_id();
    fixture.sandbox.gateway.deliver(command.run(fixture.sandbox.now()));
    fixture.sandbox.gateway.process_batch(CommitFault::Fail);
    assert!(!fixture.event_names().contains("completed"));
    assert_eq!(fixture.get_status(ASSISTANT, id).status, Status::Executed);
    assert!(fixture.event_names().ends_with("completed"));
    assert_eq!(fixture.count_applied_commands(), 1);
}

#[test]
fn without_a_fence_absence_stays_unknown_for_ever_and_defers_other_work() {
    let mut fixture = SandboxFixture::new();
    fixture.spy.log().has_no_guarantees = true;
    let pending = fixture.start(ASSISTANT, &build_proposal());
    let command = fixture.intercept_command();
    drop(fixture.time_out(command));
    let id = fixture.finish(pending).unwrap().request_id;
    fixture.sandbox.advance_clock(365 * 86_400);
    assert_outcome(&fixture.get_status(ASSISTANT, id), Status::Unknown, "OUTCOME_UNKNOWN");
    assert_eq!(
        fixture.call(ASSISTANT, |client| client.withdraw(id)).unwrap().status,
        Status::Unknown
    );
    let next = fixture.submit(ANALYST, &build_note("p-2", "case-204", "Next."));
    assert_eq!(
        (next.status, next.continuation.as_deref()),
        (Status::Deferred, Some("await.settlement"))
    );
    assert_eq!(fixture.count_applied_commands(), 0);

    let found = fixture
        .call(ANALYST, |client| client.settle(id, Some(ManualResolution::NotWritten)))
        .unwrap();
    assert_outcome(&found, Status::Failed, "FOUND_NOT_WRITTEN");
    assert_eq!(fixture.get_status(ANALYST, next.request_id).status, Status::Executed);
    assert_eq!(fixture.count_applied_commands(), 1);
}

#[test]
fn a_late_result_overrides_a_persons_finding() {
    for finding in [ManualResolution::Written, ManualResolution::NotWritten] {
        let mut fixture = SandboxFixture::new();
        fixture.spy.log().has_no_guarantees = true;
        let pending = fixture.start(ASSISTANT, &build_proposal());
        let command = fixture.intercept_command();
        let delayed = fixture.time_out(command);
        let id = fixture.finish(pending).unwrap().request_id;
        assert_eq!(
            fixture.call(ASSISTANT, |client| client.settle(id, Some(finding))).err(),
            Some(Error::NotAPerson)
        );
        fixture.call(ANALYST, |client| client.settle(id, Some(finding))).unwrap();
        fixture.sandbox.gateway.deliver(delayed.run(fixture.sandbox.now()));
        assert_eq!(fixture.get_status(ASSISTANT, id).effect.unwrap().observed, Observed::Applied);
    }
}

#[test]
fn a_system_that_checks_no_versions_is_read_again_just_before_the_write() {
    let mut fixture = SandboxFixture::new();
    fixture.spy.log().has_no_guarantees = true;
    let pending = fixture.start(ASSISTANT, &build_proposal());
    let command = fixture.intercept_command();
    fixture.set_fact("case-204", "state", "Closed");
    fixture.sandbox.gateway.deliver(command.run(fixture.sandbox.now()));
    assert_outcome(&fixture.finish(pending).unwrap(), Status::Denied, "CASE_CLOSED");
    assert_eq!(fixture.count_applied_commands(), 0);
}

#[test]
fn deferred_requests_resume_automatically_in_order() {
    let mut fixture = SandboxFixture::new();
    for key in ["one", "two", "three"] {
        assert_eq!(
            fixture.submit(ASSISTANT, &build_note(key, "case-730", key)).status,
            Status::Deferred
        );
    }
    let events_before = fixture.event_names();
    fixture.sandbox.run();
    assert_eq!(
        fixture.event_names(),
        events_before,
        "a probe with unchanged facts wrote a receipt"
    );
    fixture.set_fact("case-730", "sensitivity", "Standard");
    fixture.sandbox.gateway.sweep_routinely();
    fixture.sandbox.gateway.run();
    let texts: Vec<_> =
        fixture.list_effects("case-730").iter().map(|effect| effect["noteText"].clone()).collect();
    assert_eq!(texts, ["one", "two", "three"]);
}

#[test]
fn a_system_that_is_down_defers_and_a_fact_of_the_wrong_type_is_absent() {
    let mut fixture = SandboxFixture::new();
    fixture.spy.log().is_down = true;
    let id = fixture.submit(ASSISTANT, &build_proposal()).request_id;
    fixture.spy.log().is_down = false;
    for invalid_value in
        [serde_json::json!(null), 7.into(), "standard".into(), serde_json::json!({"__entity": {}})]
    {
        fixture.set_fact("case-204", "sensitivity", invalid_value);
        assert_outcome(
            &fixture.get_status(ASSISTANT, id),
            Status::Deferred,
            "CASE_CONTEXT_UNAVAILABLE",
        );
    }
    fixture.assert_nothing_ran();
    fixture.set_fact("case-204", "sensitivity", "Standard");
    assert_eq!(fixture.get_status(ASSISTANT, id).status, Status::Executed);
}

#[test]
fn withdrawal_succeeds_only_before_the_claim() {
    let mut fixture = SandboxFixture::new();
    let waiting = fixture.submit(ASSISTANT, &build_note("p-0", "case-730", "Hello.")).request_id;
    assert_eq!(
        fixture.call(ASSISTANT, |client| client.withdraw(waiting)).unwrap().status,
        Status::Withdrawn
    );
    fixture.set_fact("case-730", "sensitivity", "Standard");
    fixture.sandbox.run();
    fixture.assert_nothing_ran();

    drop(fixture.start(ASSISTANT, &build_proposal()));
    let command = fixture.intercept_command();
    let withdrawal = fixture
        .sandbox
        .gateway
        .client(ASSISTANT, Channel::Library)
        .unwrap()
        .withdraw(command.request_id());
    fixture.sandbox.gateway.serve();
    fixture.sandbox.gateway.deliver(command.run(fixture.sandbox.now()));
    assert_eq!(fixture.finish(withdrawal).unwrap().status, Status::Executed);
}

#[test]
fn a_policy_that_fails_to_evaluate_denies() {
    let mut fixture = SandboxFixture::new();
    let overflow = r#"@outcome("Denied") @reason("NEVER") @says("Never.")
        forbid (principal, action == Action::"propose", resource)
        when { context.warnings + 9223372036854775807 + 1 < 0 };"#;
    fixture.append_to_file(NOTE_POLICY, overflow);
    assert_outcome(
        &fixture.submit(ANALYST, &build_proposal()),
        Status::Denied,
        "CASE_OPERATION_NOT_PERMITTED",
    );
    assert_eq!(fixture.list_decision_reasons(), ["POLICY_EVALUATION_ERROR"]);
    fixture.assert_nothing_ran();
}

#[test]
fn an_external_system_that_is_down_is_probed_with_backoff() {
    let mut fixture = SandboxFixture::new();
    fixture.spy.log().is_external = true;
    fixture.spy.log().is_down = true;
    fixture.submit(ASSISTANT, &build_proposal());
    let sweep_for = |fixture: &mut SandboxFixture, seconds| {
        for _ in 0..seconds {
            fixture.sandbox.gateway.sweep_routinely();
            fixture.sandbox.gateway.run();
            fixture.sandbox.advance_clock(1);
        }
    };
    sweep_for(&mut fixture, 60);
    assert_eq!(fixture.spy.log().fact_read_count, 1 + 6);
    fixture.spy.log().is_down = false;
    sweep_for(&mut fixture, 30);
    assert_eq!(fixture.list_effects("case-204").len(), 1);
}

#[test]
fn output_of_any_depth_leaves_its_request_readable() {
    let mut fixture = SandboxFixture::new();
    let deep = format!("{}{}", "[".repeat(127), "]".repeat(127));
    fixture.spy.log().output = serde_json::from_str(&deep).unwrap();
    let id = fixture.submit(ASSISTANT, &build_proposal()).request_id;
    assert_eq!(fixture.get_status(ASSISTANT, id).effect.unwrap().output.to_string(), deep);
}
