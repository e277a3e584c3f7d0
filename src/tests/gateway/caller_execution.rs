//! Operations with `executor = "caller"`: claims, reports and their timeouts.

use std::assert_matches;

use countersign::gateway::{Client, CommitFault, Error, Listing};
use countersign::kernel::{
    Claim, ClaimResult, ExecutionId, ManualResolution, Observed, Outcome, Report, ReportedOutcome,
    RequestId, StaleCause, Status, lazy_json,
};
use serde_json::json;

use crate::fixture::{PRINCIPALS, SandboxFixture, assert_outcome, parse_proposal};
use crate::support::{ANALYST, ASSISTANT, EMAIL_FILES, SUPERVISOR, build_email, build_note};

const OPERATION: &str = EMAIL_FILES[0].0;
const POLICY: &str = EMAIL_FILES[1].0;
/// A recipient that policy allows without a review.
const INTERNAL: &str = "team@example.com";
/// A recipient that needs an acknowledgment.
const EXTERNAL: &str = "sales@example.org";
const FORBID_ALL: &str =
    r#"@says("A test rule.") forbid (principal, action == Action::"propose", resource)"#;

fn create_fixture() -> SandboxFixture {
    let mut fixture = SandboxFixture::new();
    let email_files = EMAIL_FILES.map(|(path, text)| (path.into(), text.into()));
    fixture.sandbox.configure(|files| files.extend(email_files)).unwrap();
    fixture
}

impl SandboxFixture {
    fn propose_email(&mut self, key: &str, recipient: &str) -> Outcome {
        self.submit(ASSISTANT, &build_email(key, recipient))
    }

    /// Proposes an email to `EXTERNAL`, and acknowledges it.
    fn grant_after_review(&mut self, key: &str) -> RequestId {
        let id = self.propose_email(key, EXTERNAL).request_id;
        assert_outcome(&self.approve(ANALYST, id), Status::Granted, "CLAIM_REQUIRED");
        id
    }

    #[track_caller]
    fn expect_claim(&mut self, id: RequestId) -> Claim {
        match self.call(ASSISTANT, |client| client.claim(id)).unwrap() {
            ClaimResult::Claimed(claim) => claim,
            ClaimResult::Refused(outcome) => panic!("the claim was refused: {outcome:?}"),
        }
    }

    #[track_caller]
    fn assert_claim_refused(&mut self, id: RequestId, status: Status, reason: &str) {
        match self.call(ASSISTANT, |client| client.claim(id)).unwrap() {
            ClaimResult::Claimed(claim) => panic!("the claim succeeded: {claim:?}"),
            ClaimResult::Refused(outcome) => assert_outcome(&outcome, status, reason),
        }
    }

    fn claim_new_email(&mut self, key: &str) -> Claim {
        let id = self.propose_email(key, INTERNAL).request_id;
        self.expect_claim(id)
    }

    fn send_report(&mut self, claim: &Claim, outcome: ReportedOutcome) -> Result<Outcome, Error> {
        let report = Report::new(claim.execution_id, outcome);
        self.call(ASSISTANT, |client| client.report(claim.request_id, report))
    }

    /// Advances the clock, and runs a sweep.
    fn sweep_after(&mut self, seconds: i64) {
        self.sandbox.advance_clock(seconds);
        self.sandbox.run();
    }
}

#[test]
fn a_grant_is_claimed_once_whatever_is_replayed() {
    let mut fixture = create_fixture();
    let id = fixture.propose_email("k", INTERNAL).request_id;
    assert_outcome(&fixture.propose_email("k", INTERNAL), Status::Granted, "CLAIM_REQUIRED");
    fixture.assert_nothing_ran();

    let concurrent = [(); 4].map(|()| fixture.client(ASSISTANT).claim(id));
    let claims = concurrent.into_iter().filter_map(|pending| match fixture.finish(pending) {
        Ok(ClaimResult::Claimed(claim)) => Some(claim),
        _ => None,
    });
    let [claim] = claims.collect::<Vec<_>>().try_into().unwrap();
    assert_eq!(json!(claim.arguments), build_email("k", INTERNAL)["arguments"]);
    assert_outcome(&fixture.propose_email("k", INTERNAL), Status::Running, "ALREADY_CLAIMED");

    fixture.send_report(&claim, ReportedOutcome::Executed).unwrap();
    let replay = fixture.propose_email("k", INTERNAL);
    assert_eq!(replay.message, "The caller reports that the tool was called.");
    assert!(replay.replayed && replay.effect.unwrap().observed == Observed::Reported);
    fixture.assert_claim_refused(id, Status::Executed, "ALLOWED");
    let expected = "proposed decided decided granted claimed caller-reported completed";
    assert_eq!(fixture.event_names(), expected);
    fixture.assert_chain_verifies();
}

#[test]
fn a_report_is_idempotent_and_cannot_be_contradicted() {
    let cases = [
        (ReportedOutcome::Executed, Status::Executed, "ALLOWED"),
        (ReportedOutcome::Errored, Status::Errored, "CALLER_REPORTED_ERROR"),
        (ReportedOutcome::Failed, Status::Failed, "CALLER_REPORTED_FAILURE"),
    ];
    let mut fixture = create_fixture();
    for (outcome, status, reason) in cases {
        let claim = fixture.claim_new_email(reason);
        // This output has the shape of an unparsed node, and must not be expanded.
        let output = json!({lazy_json::NODE_KEY: "[1]"});
        let report = Report { output: output.clone(), ..Report::new(claim.execution_id, outcome) };
        let first = fixture.call(ASSISTANT, |client| client.report(claim.request_id, report));
        assert_outcome(&first.unwrap(), status, reason);
        let receipt_count = fixture.list_receipts().len();
        for (other, ..) in cases {
            match fixture.send_report(&claim, other) {
                Ok(repeat) => assert!(other == outcome && repeat.replayed),
                Err(error) => assert!(other != outcome && error == Error::ReportConflict),
            }
        }
        let replay = fixture.propose_email(reason, INTERNAL);
        assert_eq!(lazy_json::to_plain_text(replay.output().unwrap()), output.to_string());
        fixture.assert_claim_refused(claim.request_id, status, reason);
        assert_eq!(fixture.list_receipts().len(), receipt_count);
    }
}

#[test]
fn only_its_own_caller_can_claim_or_report() {
    let mut fixture = create_fixture();
    let id = fixture.propose_email("k", INTERNAL).request_id;
    let unclaimed = Report::new(ExecutionId(1), ReportedOutcome::Executed);
    let result = fixture.call(ASSISTANT, |client| client.report(id, unclaimed.clone()));
    assert_eq!(result, Err(Error::ReportConflict));
    let others = [ANALYST, SUPERVISOR, "analyst-42"];
    for other in others {
        assert_eq!(fixture.call(other, |client| client.claim(id)), Err(Error::NotFound));
    }
    let report = Report::new(fixture.expect_claim(id).execution_id, ReportedOutcome::Executed);
    for other in others {
        let result = fixture.call(other, |client| client.report(id, report.clone()));
        assert_eq!(result, Err(Error::NotFound));
    }
    let result = fixture.call(ASSISTANT, |client| client.report(id, unclaimed));
    assert_eq!(result, Err(Error::ReportConflict));
}

#[test]
fn a_connectors_request_can_be_neither_claimed_nor_reported() {
    let mut fixture = create_fixture();
    let pending = fixture.submit(ASSISTANT, &build_note("k1", "case-509", "One"));
    fixture.assert_claim_refused(pending.request_id, Status::Pending, &pending.reason_code);
    let executed = fixture.submit(ASSISTANT, &build_note("k2", "case-204", "Two"));
    let report = Report::new(executed.effect.unwrap().execution_id, ReportedOutcome::Executed);
    let result = fixture.call(ASSISTANT, |client| client.report(executed.request_id, report));
    assert_eq!(result, Err(Error::ReportConflict));
}

#[test]
fn a_claim_is_decided_on_the_current_configuration() {
    type Change = fn(&mut SandboxFixture);
    let cases: [(Change, Status, &str); 4] = [
        (
            |fixture| {
                let rule = format!(r#"@outcome("Denied") @reason("BLOCKED") {FORBID_ALL};"#);
                fixture.change_file(POLICY, |text| format!("{rule}\n{text}"));
            },
            Status::Denied,
            "OPERATION_NOT_PERMITTED",
        ),
        (
            |fixture| fixture.replace_in_file(POLICY, "is outside", "is not in"),
            Status::Pending,
            "ACKNOWLEDGMENT_REQUIRED",
        ),
        (
            |fixture| fixture.replace_in_file(OPERATION, "writes = true", "writes = false"),
            Status::Denied,
            "OPERATION_CHANGED",
        ),
        (
            |fixture| {
                let result = fixture.sandbox.configure(|files| {
                    files.insert(POLICY.into(), "permit (".into());
                });
                assert!(result.is_err());
            },
            Status::Deferred,
            "CONTEXT_UNAVAILABLE",
        ),
    ];
    for (change, status, reason) in cases {
        let mut fixture = create_fixture();
        let id = fixture.grant_after_review("k");
        change(&mut fixture);
        fixture.assert_claim_refused(id, status, reason);
        fixture.assert_nothing_ran();
    }
}

#[test]
fn an_agent_that_has_changed_tenant_cannot_claim() {
    let mut fixture = create_fixture();
    let id = fixture.grant_after_review("k");
    fixture.replace_in_file(PRINCIPALS, "tenant-a", "tenant-b");
    assert_eq!(fixture.call(ASSISTANT, |client| client.claim(id)), Err(Error::NotFound));
}

#[test]
fn a_deferred_request_is_granted_when_its_policy_changes() {
    let mut fixture = create_fixture();
    let rule = format!(
        r#"@outcome("Deferred") @reason("FROZEN") @continuation("await.release") {FORBID_ALL};"#
    );
    fixture.append_to_file(POLICY, &rule);
    let ids = ["k1", "k2"].map(|key| fixture.propose_email(key, INTERNAL).request_id);
    fixture.sweep_after(1);
    assert_eq!(fixture.event_names(), "proposed decided proposed decided");
    fixture.replace_in_file(POLICY, &rule, "");
    assert_eq!(ids.map(|id| fixture.get_status(ASSISTANT, id).status), [Status::Granted; 2]);
}

#[test]
fn an_escalated_request_is_granted_by_a_second_person() {
    let mut fixture = create_fixture();
    let rules = format!(
        r#"permit (principal, action == Action::"review", resource) when {{ principal.roles.contains("supervisor") }};
        @outcome("EscalationRecommended") @reason("SECOND_APPROVER_REQUIRED")
        {FORBID_ALL} unless {{ context.approvers > 0 }};"#
    );
    fixture.append_to_file(POLICY, &rules);
    let id = fixture.propose_email("k", INTERNAL).request_id;
    fixture.assert_claim_refused(id, Status::Pending, "SECOND_APPROVER_REQUIRED");
    let queue = fixture.call(SUPERVISOR, |client| client.list(Listing::default())).unwrap();
    assert_eq!(queue.answerable, 1);
    assert_eq!(fixture.approve(SUPERVISOR, id).status, Status::Granted);
    assert_eq!(fixture.expect_claim(id).request_id, id);
}

#[test]
fn the_claim_of_an_edited_request_has_the_reviewed_arguments() {
    let mut fixture = create_fixture();
    let id = fixture.propose_email("k", EXTERNAL).request_id;
    let edit = fixture.call(ANALYST, |client| client.edit(id, "Edited.".into())).unwrap();
    fixture.assert_claim_refused(id, Status::Pending, "ACKNOWLEDGMENT_REQUIRED");
    fixture.approve(ANALYST, edit.request_id);
    let claim = fixture.expect_claim(id);
    assert_eq!((claim.request_id, Some(claim.digest)), (edit.request_id, edit.digest));
    assert_eq!(claim.arguments["body"], "Edited.");
    fixture.assert_claim_refused(edit.request_id, Status::Running, "ALREADY_CLAIMED");
}

#[test]
fn an_unclaimed_acknowledgment_lapses_with_or_without_a_sweep() {
    for has_sweep in [true, false] {
        let mut fixture = create_fixture();
        let id = fixture.grant_after_review("k");
        fixture.sweep_after(299);
        assert_eq!(fixture.get_status(ASSISTANT, id).status, Status::Granted);
        fixture.sandbox.advance_clock(1);
        if has_sweep {
            fixture.sandbox.run();
            assert!(fixture.event_names().ends_with("stale decided"));
        }
        fixture.assert_claim_refused(id, Status::Pending, "ACKNOWLEDGMENT_REQUIRED");
        fixture.assert_nothing_ran();
        let review = fixture.open(ANALYST, id);
        assert_eq!(review.stale.as_ref().unwrap().cause, StaleCause::Expired);
        fixture.answer(ANALYST, &review);
        assert_eq!(fixture.expect_claim(id).request_id, id);
    }
}

#[test]
fn the_time_for_a_claim_starts_at_the_answer() {
    for (delay_seconds, is_claimed) in [(299, true), (300, false)] {
        let mut fixture = create_fixture();
        let id = fixture.propose_email("k", EXTERNAL).request_id;
        let review = fixture.open(ANALYST, id);
        fixture.sweep_after(299);
        assert_eq!(fixture.answer(ANALYST, &review).outcome.status, Status::Granted);
        fixture.crash();
        fixture.sweep_after(delay_seconds);
        match is_claimed {
            true => assert_eq!(fixture.expect_claim(id).request_id, id),
            false => fixture.assert_claim_refused(id, Status::Pending, "ACKNOWLEDGMENT_REQUIRED"),
        }
    }
}

#[test]
fn a_random_schedule_gives_each_key_one_claim_with_a_valid_answer() {
    let mut claim_count = 0;
    for seed in 0..8 {
        let (mut fixture, mut rng) = (create_fixture(), fastrand::Rng::with_seed(seed));
        let mut answer_times = [None; 6];
        let mut claims: [Option<Claim>; 6] = Default::default();
        for _ in 0..120 {
            let index = rng.usize(..claims.len());
            let recipient = format!("user{index}@example.org");
            let Outcome { request_id: id, status, .. } =
                fixture.propose_email(&recipient, &recipient);
            match (rng.u8(..10), &claims[index]) {
                (0..3, _) if status == Status::Pending => {
                    fixture.approve(ANALYST, id);
                    answer_times[index] = Some(fixture.sandbox.now());
                }
                (3..6, earlier_claim) => {
                    let pending = fixture.client(ASSISTANT).claim(id);
                    let fault = match rng.u8(..6) {
                        0 => CommitFault::Fail,
                        1 => CommitFault::LoseAcknowledgment,
                        _ => CommitFault::None,
                    };
                    fixture.sandbox.gateway.process_batch(fault);
                    if let Ok(ClaimResult::Claimed(claim)) = fixture.finish(pending) {
                        assert!(earlier_claim.is_none(), "seed {seed}");
                        let answer_time = answer_times[index].unwrap();
                        assert!(fixture.sandbox.now().seconds_since(answer_time) < 300);
                        assert_eq!(claim.arguments["recipient"], recipient);
                        claims[index] = Some(claim);
                    }
                }
                (6, Some(claim)) => {
                    let outcome = fixture.send_report(claim, ReportedOutcome::Executed).unwrap();
                    assert_eq!(outcome.status, Status::Executed, "seed {seed}");
                }
                (7, _) => fixture.crash(),
                (8, _) => fixture.sweep_after(rng.i64(0..200)),
                (9, _) => fixture.sandbox.advance_clock(rng.i64(0..200)),
                _ => {}
            }
        }
        claim_count += claims.iter().flatten().count();
        fixture.assert_chain_verifies();
    }
    assert!(claim_count >= 16, "{claim_count}");
}

#[test]
fn a_granted_request_expires_at_its_deadline() {
    let mut fixture = create_fixture();
    fixture.set_limit("request_seconds", 60);
    let ids = [fixture.propose_email("k1", INTERNAL).request_id, fixture.grant_after_review("k2")];
    fixture.sweep_after(60);
    assert!(fixture.event_names().ends_with("expired expired"));
    for id in ids {
        fixture.assert_claim_refused(id, Status::Expired, "NOT_CLAIMED");
    }
}

#[test]
fn a_claim_without_a_report_is_unknown_after_two_minutes_even_across_a_crash() {
    let mut fixture = create_fixture();
    let id = fixture.grant_after_review("k");
    fixture.crash();
    fixture.sweep_after(200);
    let claim = fixture.expect_claim(id);
    assert_eq!(claim.expires.seconds_since(fixture.sandbox.now()), 120);
    fixture.crash();
    fixture.sweep_after(119);
    fixture.assert_claim_refused(id, Status::Running, "ALREADY_CLAIMED");
    fixture.sweep_after(1);
    assert!(fixture.event_names().ends_with("claimed ambiguous"));
    fixture.sweep_after(1_000_000);
    fixture.assert_claim_refused(id, Status::Unknown, "NOT_REPORTED");

    let get_queue = |fixture: &mut SandboxFixture| {
        fixture.call(ANALYST, |client| client.list(Listing::default())).unwrap()
    };
    assert_eq!(get_queue(&mut fixture).unsettled, 1);
    let late = fixture.send_report(&claim, ReportedOutcome::Executed).unwrap();
    assert_eq!((late.status, get_queue(&mut fixture).queued), (Status::Executed, 0));
}

#[test]
fn a_claim_whose_commit_fails_is_not_handed_out() {
    for (fault, status) in
        [(CommitFault::Fail, Status::Granted), (CommitFault::LoseAcknowledgment, Status::Running)]
    {
        let mut fixture = create_fixture();
        let id = fixture.propose_email("k", INTERNAL).request_id;
        let pending = fixture.client(ASSISTANT).claim(id);
        fixture.sandbox.gateway.process_batch(fault);
        assert_matches!(fixture.finish(pending), Err(Error::Store(_)));
        assert_eq!(fixture.get_status(ASSISTANT, id).status, status);
    }
}

#[test]
fn a_restore_keeps_a_late_report_that_overrode_a_failure_in_the_backup() {
    let mut fixture = create_fixture();
    let claim = fixture.claim_new_email("k");
    let (id, finding) = (claim.request_id, Some(ManualResolution::NotWritten));
    fixture.sweep_after(120);
    fixture.call(ANALYST, |client| client.settle(id, finding)).unwrap();
    let backup = fixture.create_backup();
    fixture.send_report(&claim, ReportedOutcome::Executed).unwrap();
    assert_eq!(fixture.restore(&backup, true).ended, [(id, Status::Executed)]);
    let repeat = fixture.propose_email("k", INTERNAL);
    assert_eq!((repeat.request_id, repeat.status), (id, Status::Executed));
}

#[test]
fn a_restore_ignores_a_final_state_that_lacks_a_claim_in_the_backup() {
    let mut fixture = create_fixture();
    let id = fixture.propose_email("k", INTERNAL).request_id;
    let granted_backup = fixture.create_backup();
    fixture.expect_claim(id);
    let claimed_backup = fixture.create_backup();
    fixture.copy_into_place(&granted_backup);
    fixture.call(ASSISTANT, |client| client.withdraw(id)).unwrap();
    assert_eq!(fixture.restore(&claimed_backup, true).unknown, [(id, Some(Status::Withdrawn))]);
}

#[test]
fn a_late_report_overrides_only_a_finding_of_not_written() {
    use {ManualResolution::*, ReportedOutcome::*};
    let mut fixture = create_fixture();
    let cases = [
        (NotWritten, Executed, Ok(Status::Executed)),
        (NotWritten, Failed, Ok(Status::Failed)),
        (Written, Executed, Ok(Status::Executed)),
        (Written, Failed, Err(Error::ReportConflict)),
    ];
    for (index, (finding, outcome, expected)) in cases.into_iter().enumerate() {
        let claim = fixture.claim_new_email(&index.to_string());
        fixture.sweep_after(120);
        let settled =
            fixture.call(ANALYST, |client| client.settle(claim.request_id, Some(finding)));
        assert!(!settled.unwrap().status.is_open());
        assert_eq!(fixture.send_report(&claim, outcome).map(|outcome| outcome.status), expected);
    }
}

#[test]
fn requests_on_one_resource_do_not_block_each_other() {
    let mut fixture = create_fixture();
    let unknown_id = fixture.grant_after_review("unknown");
    // Until the claim, a duplicate under a new key joins the request.
    assert_eq!(fixture.propose_email("duplicate", EXTERNAL).request_id, unknown_id);
    fixture.expect_claim(unknown_id);
    fixture.sweep_after(120);
    let running_id = fixture.grant_after_review("running");
    fixture.expect_claim(running_id);
    let last_id = fixture.grant_after_review("last");
    let claim = fixture.expect_claim(last_id);
    fixture.send_report(&claim, ReportedOutcome::Executed).unwrap();
    assert_eq!(
        [unknown_id, running_id, last_id].map(|id| fixture.get_status(ASSISTANT, id).status),
        [Status::Unknown, Status::Running, Status::Executed]
    );
}

#[test]
fn a_request_can_be_withdrawn_only_before_its_claim() {
    let mut fixture = create_fixture();
    for withdrawer in [ANALYST, ASSISTANT] {
        let id = fixture.propose_email(withdrawer, INTERNAL).request_id;
        assert!(fixture.open(ANALYST, id).row.permissions.withdraw);
        fixture.call(withdrawer, |client| client.withdraw(id)).unwrap();
        fixture.assert_claim_refused(id, Status::Withdrawn, "REQUEST_WITHDRAWN");
    }
    let id = fixture.claim_new_email("claimed").request_id;
    let outcome = fixture.call(ANALYST, |client| client.withdraw(id)).unwrap();
    assert_outcome(&outcome, Status::Running, "ALREADY_CLAIMED");
}

#[test]
fn the_claim_of_a_write_spends_the_budget() {
    let mut fixture = create_fixture();
    fixture.set_limit("ai_mutations_per_hour", 1);
    let [first, second] = ["k1", "k2"].map(|key| fixture.propose_email(key, INTERNAL).request_id);
    fixture.expect_claim(first);
    fixture.assert_claim_refused(second, Status::Denied, "AI_MUTATION_BUDGET_EXHAUSTED");

    fixture.replace_in_file(OPERATION, "writes = true", "writes = false");
    let read = fixture.claim_new_email("read");
    let outcome = fixture.send_report(&read, ReportedOutcome::Executed).unwrap();
    assert_eq!(outcome.status, Status::Executed);
    assert_eq!(fixture.event_names().matches("granted").count(), 1);
}

#[test]
fn a_proposal_that_was_validated_before_a_policy_change_gets_the_new_policy() {
    let mut fixture = create_fixture();
    let pending = fixture.client(ASSISTANT).submit(parse_proposal(&build_email("k", INTERNAL)));
    fixture.replace_in_file(POLICY, "*@example.com", "*@example.net");
    assert_eq!(fixture.finish(pending).unwrap().status, Status::Pending);
}

#[test]
fn the_decision_the_claim_and_the_report_each_take_one_batch() {
    fn run_one_batch<T>(
        fixture: &mut SandboxFixture,
        mut pending: countersign::gateway::Pending<T>,
    ) -> T {
        fixture.sandbox.gateway.process_batch(CommitFault::None);
        pending.take().unwrap().unwrap()
    }
    let mut fixture = create_fixture();
    let client = fixture.client(ASSISTANT);
    let proposal = parse_proposal(&build_email("k", INTERNAL));
    let id = run_one_batch(&mut fixture, client.submit(proposal)).request_id;
    let ClaimResult::Claimed(claim) = run_one_batch(&mut fixture, client.claim(id)) else {
        panic!("the claim was refused");
    };
    let report = Report::new(claim.execution_id, ReportedOutcome::Executed);
    assert_eq!(run_one_batch(&mut fixture, client.report(id, report)).status, Status::Executed);
}

#[test]
fn an_operation_has_a_connector_or_an_executor_and_not_both() {
    let executor = r#"executor = "caller""#;
    for (replacement, expected) in [
        (String::new(), "missing field `connector`"),
        (r#"executor = "model""#.into(), "caller"),
        (format!("{executor}\nconnector = \"sample-cases\""), "`connector` cannot be used"),
        (format!("{executor}\nfacts.state.type = \"string\""), "`facts` cannot be used"),
        (format!("{executor}\nhttp.apply.path = \"/\""), "`http` cannot be used"),
    ] {
        let text = EMAIL_FILES[0].1.replace(executor, &replacement);
        let result =
            create_fixture().sandbox.configure(|files| drop(files.insert(OPERATION.into(), text)));
        let message = result.unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
