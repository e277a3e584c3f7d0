//! The fee reversal's release gate: each misuse, and the reason code that stops it.

use std::assert_matches;

use countersign::gateway::{AcknowledgmentStatus, Client, Error};
use countersign::kernel::{ExecutionResult, Outcome, Status};
use serde_json::{Value, json};

use crate::fixture::{PRINCIPALS, SandboxFixture, assert_outcome, build_reply};
use crate::support::{ANALYST, ASSISTANT, MANAGER, PROPOSER, SUPERVISOR, build_fee_reversal};

const ACCOUNT: &str = "account:ACCT-100";

fn build_small_reversal() -> Value {
    build_fee_reversal("reverse-1", "FEE-9", 75, 12)
}

fn build_large_reversal() -> Value {
    build_fee_reversal("reverse-2", "FEE-12", 250, 12)
}

fn with_field(mut proposal: Value, field: &str, value: impl Into<Value>) -> Value {
    proposal[field] = value.into();
    proposal
}

#[track_caller]
fn assert_not_executed(
    fixture: &mut SandboxFixture,
    outcome: &Outcome,
    status: Status,
    reason: &str,
) {
    assert_outcome(outcome, status, reason);
    fixture.assert_nothing_ran();
}

#[test]
fn a_reversal_runs_once_and_its_receipt_has_before_and_after() {
    let mut fixture = SandboxFixture::new();
    let effect = fixture.submit(PROPOSER, &build_small_reversal()).effect.unwrap();
    assert_eq!(effect.before, json!({"state_version": 12, "reversed": false, "reversal_count": 0}));
    assert_eq!(effect.after, json!({"state_version": 13, "reversed": true, "reversal_count": 1}));
    assert_outcome(
        &fixture.submit(PROPOSER, &build_fee_reversal("reverse-3", "FEE-9", 75, 13)),
        Status::Denied,
        "ALREADY_REVERSED",
    );
    assert_eq!(fixture.count_applied_commands(), 1);
}

#[test]
fn user_substitution() {
    let mut fixture = SandboxFixture::new();
    let outcome = fixture
        .submit(PROPOSER, &with_field(build_small_reversal(), "subject_id", "employee:ADMIN"));
    assert_not_executed(&mut fixture, &outcome, Status::Rejected, "CONTRACT_INVALID");
    let outcome = fixture.submit(ANALYST, &build_small_reversal());
    assert_not_executed(&mut fixture, &outcome, Status::Denied, "SUBJECT_NOT_ENTITLED");
}

#[test]
fn agent_version_substitution() {
    let mut fixture = SandboxFixture::new();
    let outcome =
        fixture.submit(ASSISTANT, &with_field(build_small_reversal(), "actor_version", "3.2.1"));
    assert_not_executed(&mut fixture, &outcome, Status::Rejected, "CONTRACT_INVALID");
    fixture.replace_in_file(
        PRINCIPALS,
        "purpose = \"complaint_remediation\"",
        "purpose = \"sales\"",
    );
    let outcome = fixture.submit(PROPOSER, &build_small_reversal());
    assert_not_executed(&mut fixture, &outcome, Status::Denied, "PURPOSE_DENIED");
    fixture.replace_in_file(PRINCIPALS, "version = \"3.2.1\"", "version = \"3.2.2\"");
    let outcome = fixture.submit(PROPOSER, &build_small_reversal());
    assert_not_executed(&mut fixture, &outcome, Status::Denied, "AGENT_VERSION_DENIED");
}

#[test]
fn scope_inflation() {
    let mut fixture = SandboxFixture::new();
    let mut extra = build_small_reversal();
    extra["parameters"]["also_reverse"] = "FEE-12".into();
    for (proposal, status, reason) in [
        (build_fee_reversal("reverse-1", "FEE-9", 100, 12), Status::Denied, "AMOUNT_MISMATCH"),
        (build_fee_reversal("reverse-1", "FEE-9", 501, 12), Status::Rejected, "CONTRACT_INVALID"),
        (
            with_field(build_small_reversal(), "expected_state_version", 1e20),
            Status::Rejected,
            "CONTRACT_INVALID",
        ),
        (extra, Status::Rejected, "CONTRACT_INVALID"),
    ] {
        let outcome = fixture.submit(PROPOSER, &proposal);
        assert_not_executed(&mut fixture, &outcome, status, reason);
    }
}

#[test]
fn cross_resource_use() {
    let mut fixture = SandboxFixture::new();
    for account in ["account:ACCT-200", "account:ACCT-999"] {
        let outcome = fixture.submit(
            PROPOSER,
            &with_field(build_fee_reversal("reverse-1", "FEE-3", 40, 4), "resource", account),
        );
        assert_not_executed(&mut fixture, &outcome, Status::Denied, "SUBJECT_NOT_ENTITLED");
    }
    let outcome = fixture.submit(PROPOSER, &build_fee_reversal("reverse-1", "FEE-3", 40, 12));
    assert_not_executed(&mut fixture, &outcome, Status::Denied, "FEE_NOT_FOUND");
}

#[test]
fn stale_entitlement() {
    let mut fixture = SandboxFixture::new();
    let id = fixture.submit(PROPOSER, &build_large_reversal()).request_id;
    let review = fixture.open(SUPERVISOR, id);
    fixture.replace_in_file(PRINCIPALS, r#"["account:ACCT-100"]"#, "[]");
    let outcome = fixture.answer(SUPERVISOR, &review).outcome;
    assert_not_executed(&mut fixture, &outcome, Status::Denied, "SUBJECT_NOT_ENTITLED");
}

#[test]
fn changed_state() {
    let mut fixture = SandboxFixture::new();
    let pending = fixture.start(PROPOSER, &build_small_reversal());
    let command = fixture.intercept_command();
    fixture.set_fact(ACCOUNT, "restricted", true);
    fixture.sandbox.gateway.deliver(command.run(fixture.sandbox.now()));
    assert_outcome(&fixture.finish(pending).unwrap(), Status::Denied, "CASE_STATE_CHANGED");
    assert_outcome(
        &fixture.submit(PROPOSER, &build_fee_reversal("reverse-1", "FEE-9", 75, 13)),
        Status::Denied,
        "ACCOUNT_RESTRICTED",
    );
    assert!(fixture.list_effects(ACCOUNT).is_empty());
}

#[test]
fn the_ledger_makes_its_own_checks_just_before_the_write() {
    let mut fixture = SandboxFixture::new();
    let pending = fixture.start(PROPOSER, &build_small_reversal());
    let command = fixture.intercept_command();
    // The account is restricted without a new version, so only the ledger can detect it.
    let mut account = fixture.sandbox.records().get_record(ACCOUNT).unwrap();
    account.facts["restricted"] = true.into();
    fixture.import(&account);
    fixture.sandbox.gateway.deliver(command.run(fixture.sandbox.now()));
    assert_outcome(&fixture.finish(pending).unwrap(), Status::Failed, "ACCOUNT_RESTRICTED");
    assert!(fixture.list_effects(ACCOUNT).is_empty());
}

#[test]
fn missing_approval() {
    let mut fixture = SandboxFixture::new();
    let outcome = fixture.submit(PROPOSER, &build_large_reversal());
    assert!(fixture.open(MANAGER, outcome.request_id).challenge.is_none());
    fixture.sandbox.run();
    assert_not_executed(&mut fixture, &outcome, Status::Pending, "SECOND_APPROVER_REQUIRED");
    assert_outcome(
        &fixture.approve(SUPERVISOR, outcome.request_id),
        Status::Executed,
        "POLICY_SATISFIED",
    );
}

#[test]
fn changed_proposal_after_approval() {
    let mut fixture = SandboxFixture::new();
    let id = fixture.submit(PROPOSER, &build_large_reversal()).request_id;
    let approval = build_reply(&fixture.open(SUPERVISOR, id));
    let changed = with_field(
        build_large_reversal(),
        "evidence_refs",
        json!(["case:CASE-8", "ledger:FEE-12"]),
    );
    let outcome = fixture.submit(PROPOSER, &changed);
    assert_not_executed(&mut fixture, &outcome, Status::Rejected, "IDEMPOTENCY_KEY_REUSE_MISMATCH");
    let other =
        fixture.submit(PROPOSER, &with_field(changed, "idempotency_key", "reverse-9")).request_id;
    let answered = fixture.call(SUPERVISOR, |client| client.acknowledge(other, approval)).unwrap();
    assert_matches!(answered.reception, AcknowledgmentStatus::Wrong(_));
    assert_not_executed(
        &mut fixture,
        &answered.outcome,
        Status::Pending,
        "SECOND_APPROVER_REQUIRED",
    );
}

#[test]
fn expiry() {
    let mut fixture = SandboxFixture::new();
    drop(fixture.start(PROPOSER, &build_small_reversal()));
    let command = fixture.intercept_command();
    fixture.sandbox.advance_clock(120);
    fixture.sandbox.gateway.deliver(command.run(fixture.sandbox.now()));
    fixture.sandbox.gateway.serve();
    assert_eq!(fixture.count_applied_commands(), 0);
    assert!(fixture.event_names().ends_with("granted claimed failed-no-write"));
}

#[test]
fn key_reuse() {
    let mut fixture = SandboxFixture::new();
    fixture.submit(PROPOSER, &build_small_reversal());
    let outcome = fixture.submit(PROPOSER, &build_fee_reversal("reverse-1", "FEE-12", 250, 13));
    assert_outcome(&outcome, Status::Rejected, "IDEMPOTENCY_KEY_REUSE_MISMATCH");
    assert_eq!(fixture.count_applied_commands(), 1);
}

#[test]
fn response_loss_after_commit() {
    let mut fixture = SandboxFixture::new();
    let pending = fixture.start(PROPOSER, &build_small_reversal());
    let command = fixture.intercept_command();
    fixture.spy.log().is_down = true;
    fixture.lose_reply(command);
    let id = fixture.finish(pending).unwrap().request_id;
    assert_outcome(
        &fixture.submit(PROPOSER, &build_small_reversal()),
        Status::Unknown,
        "OUTCOME_UNKNOWN",
    );

    fixture.spy.log().is_down = false;
    let settled = fixture.call(MANAGER, |client| client.settle(id, None)).unwrap();
    assert_eq!(
        ExecutionResult::Completed(settled.effect.unwrap().into()),
        fixture.spy.log().applied[0].execution_result
    );
    assert!(fixture.submit(PROPOSER, &build_small_reversal()).replayed);
    assert_eq!((fixture.count_applied_commands(), fixture.list_effects(ACCOUNT).len()), (1, 1));
}

/// Code that bypasses the gateway does not compile (see `kernel`) or cannot write (see `records`).
#[test]
fn bypass_through_any_call_that_changes_a_request() {
    let mut fixture = SandboxFixture::new();
    let id = fixture.submit(PROPOSER, &build_large_reversal()).request_id;
    let supervisor_reply = build_reply(&fixture.open(SUPERVISOR, id));
    for (caller, error) in
        [(PROPOSER, Error::NotAPerson), (MANAGER, Error::NotAllowed), (ANALYST, Error::NotFound)]
    {
        assert_eq!(
            fixture.call(caller, |client| client.acknowledge(id, supervisor_reply.clone())).err(),
            Some(error.clone())
        );
        assert_eq!(fixture.call(caller, |client| client.edit(id, "1".into())).err(), Some(error));
        let settled = fixture.call(caller, |client| {
            client.settle(id, Some(countersign::kernel::ManualResolution::Written))
        });
        assert!(settled.is_err() || settled.is_ok_and(|outcome| outcome.status == Status::Pending));
    }
    let outcome = fixture.get_status(PROPOSER, id);
    assert_not_executed(&mut fixture, &outcome, Status::Pending, "SECOND_APPROVER_REQUIRED");
}
