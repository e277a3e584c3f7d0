//! Running totals: claims, refunds, scopes, reviews, restores and the cost of a decision.

use countersign::gateway::{Client, CommitFault};
use countersign::kernel::{
    ClaimResult, Decimal, ManualResolution, Outcome, Proposal, Report, ReportedOutcome, Status,
    TotalChange, TotalHistory, TotalUsage, codec,
};
use serde_json::Value;

use crate::fixture::{SandboxFixture, assert_outcome};
use crate::payouts::{ACCOUNTS, OPERATION, POLICY, WINDOW_SECONDS, add_payout_files, build_payout};
use crate::support::{ANALYST, ASSISTANT, MANAGER, SUPERVISOR};

const OTHER_TENANT_ANALYST: &str = "analyst-42";

fn create_fixture() -> SandboxFixture {
    let mut fixture = SandboxFixture::new();
    fixture.sandbox.configure(add_payout_files).unwrap();
    fixture.import_payout_accounts();
    fixture
}

fn build_transfer(key: &str, amount: f64) -> Value {
    let mut proposal = build_payout(key, ACCOUNTS[0], amount, 0);
    proposal["toolName"] = "transfer".into();
    proposal
}

impl SandboxFixture {
    /// Proposes fee `index` of `amount` on the first account.
    fn pay(&mut self, caller: &str, amount: f64, index: usize) -> Outcome {
        let key = format!("key-{}", self.list_encoded_receipts().len());
        self.submit(caller, &build_payout(&key, ACCOUNTS[0], amount, index))
    }

    /// The total `paid` of `person` for a request on the first account.
    fn list_totals(&self, person: &str) -> Vec<TotalUsage> {
        let config = self.sandbox.config().unwrap();
        let arguments = build_payout("", ACCOUNTS[0], 0.0, 0)["arguments"].take();
        let intent = config.registry.validate(&Proposal::new("payout", arguments)).unwrap();
        let tenant = config.directory.find_tenant(person).unwrap();
        TotalUsage::list(&intent, (tenant, person), &config.keys)
    }

    fn read_total(&mut self, person: &str) -> String {
        let (mut totals, now) = (self.list_totals(person), self.sandbox.now());
        self.connect_to_store().read().unwrap().rows().read_totals(&mut totals, now).unwrap();
        totals[0].value.unwrap().to_string()
    }

    /// Replaces the stored history of the analyst's total with `body`.
    fn write_total(&mut self, body: &[u8]) {
        let is_postgres = countersign::store::testing::create_postgres_location().is_some();
        let [key, body] = [&self.list_totals(ANALYST)[0].key.0[..], body].map(|bytes| {
            format!("{}{}'", if is_postgres { "'\\x" } else { "x'" }, hex::encode(bytes))
        });
        let mut store = self.connect_to_store();
        store.execute_sql("DELETE FROM totals");
        store
            .execute_sql(&format!("INSERT INTO totals (fingerprint, body) VALUES ({key}, {body})"));
    }
}

#[test]
fn concurrent_payouts_on_two_gateways_do_not_exceed_the_cap() {
    let mut fixture = create_fixture();
    let mut other = fixture.sandbox.start_gateway().unwrap();
    for (index, account) in ACCOUNTS.iter().enumerate() {
        drop(fixture.start(ASSISTANT, &build_payout(account, account, 333.33, 0)));
        fixture.sandbox.gateway.process_batch(CommitFault::None);
        if index == 1 {
            std::mem::swap(&mut fixture.sandbox.gateway, &mut other);
        }
    }
    while fixture.sandbox.gateway.step() | other.step() {}
    assert_eq!(fixture.count_applied_commands(), 3);
    assert_eq!(fixture.read_total(ANALYST), "999.99");
    assert_eq!(fixture.pay(ANALYST, 0.01, 0).status, Status::Executed);
    assert_outcome(&fixture.pay(ANALYST, 0.01, 1), Status::Denied, "CAP_REACHED");
}

#[test]
fn an_amount_counts_for_exactly_its_window_and_a_changed_window_keeps_it() {
    let mut fixture = create_fixture();
    fixture.pay(ANALYST, 0.1, 0);
    fixture.pay(ANALYST, 0.2, 0);
    fixture.sandbox.advance_clock(WINDOW_SECONDS - 1);
    assert_eq!(fixture.read_total(ANALYST), "0.30");
    fixture.sandbox.advance_clock(1);
    assert_eq!(fixture.pay(ANALYST, 999.99, 0).status, Status::Executed);
    fixture.replace_in_file(OPERATION, &WINDOW_SECONDS.to_string(), "86400");
    assert_eq!(fixture.read_total(ANALYST), "1000.29");
}

#[test]
fn a_negative_amount_lowers_nothing_and_an_inexact_one_is_denied() {
    let mut fixture = create_fixture();
    fixture.change_file(POLICY, |_| "permit (principal, action, resource);".into());
    fixture.pay(ANALYST, 600.0, 0);
    assert_eq!(fixture.pay(ANALYST, -500.0, 0).status, Status::Executed);
    assert_outcome(&fixture.pay(ANALYST, 0.00001, 0), Status::Denied, "ARGUMENT_NOT_EXACT");
    assert_eq!(fixture.pay(ANALYST, 922_337_203_685_000.0, 0).status, Status::Denied);
    assert_eq!(fixture.list_decision_reasons().pop().unwrap(), "TOTAL_OUT_OF_RANGE");
    assert_eq!(fixture.read_total(ANALYST), "600");
}

#[test]
fn each_scope_sums_its_own_requests_within_one_tenant() {
    for (scope, expected) in [
        ("'person'", ["0.30", "600", "0.01"]),
        ("'tenant' ", ["600.30", "600.30", "0.01"]),
        ("'resource'", ["600.10", "600.10", "0.01"]),
    ] {
        let mut fixture = create_fixture();
        fixture.replace_in_file(OPERATION, "per = 'person'", &format!("per={scope}"));
        fixture.pay(ASSISTANT, 0.1, 0);
        fixture.submit(ANALYST, &build_payout("other", ACCOUNTS[1], 0.2, 0));
        fixture.pay(SUPERVISOR, 600.0, 0);
        fixture.pay(OTHER_TENANT_ANALYST, 0.01, 0);
        let totals = [ANALYST, SUPERVISOR, OTHER_TENANT_ANALYST].map(|id| fixture.read_total(id));
        assert_eq!(totals, expected, "{scope}");
    }
}

#[test]
fn a_connectors_refusal_refunds_the_total_but_not_the_budget() {
    let mut fixture = create_fixture();
    fixture.set_limit("ai_mutations_per_hour", 1);
    assert_eq!(fixture.pay(ASSISTANT, 12.5, 0).status, Status::Failed);
    assert_eq!(fixture.read_total(ANALYST), "0");
    assert_outcome(&fixture.pay(ASSISTANT, 0.1, 0), Status::Denied, "AI_MUTATION_BUDGET_EXHAUSTED");
}

#[test]
fn a_retry_after_a_fenced_attempt_counts_once() {
    let mut fixture = create_fixture();
    let pending = fixture.start(ASSISTANT, &build_payout("k", ACCOUNTS[0], 600.0, 0));
    let command = fixture.intercept_command();
    assert_eq!(fixture.read_total(ANALYST), "600");
    let delayed = fixture.time_out(command);
    assert_eq!(fixture.finish(pending).unwrap().status, Status::Executed);
    fixture.sandbox.gateway.deliver(delayed.run(fixture.sandbox.now()));
    fixture.sandbox.run();
    assert_eq!(fixture.event_names().matches("granted").count(), 2);
    assert_eq!(fixture.read_total(ANALYST), "600");
    assert_eq!(fixture.sandbox.gateway.backend_calls().load_count, 0);
}

#[test]
fn an_unknown_outcome_and_a_persons_finding_refund_nothing() {
    let mut fixture = create_fixture();
    fixture.spy.log().has_no_guarantees = true;
    let pending = fixture.start(ASSISTANT, &build_payout("k", ACCOUNTS[0], 600.0, 0));
    let command = fixture.intercept_command();
    drop(fixture.time_out(command));
    let outcome = fixture.finish(pending).unwrap();
    assert_eq!((outcome.status, &*fixture.read_total(ANALYST)), (Status::Unknown, "600"));
    let finding = Some(ManualResolution::NotWritten);
    let settled = fixture.call(ANALYST, |client| client.settle(outcome.request_id, finding));
    assert_eq!((settled.unwrap().status, &*fixture.read_total(ANALYST)), (Status::Failed, "600"));
}

#[test]
fn a_callers_request_counts_from_its_claim_whatever_it_reports() {
    let mut fixture = create_fixture();
    let ids =
        ["a", "b", "c"].map(|key| fixture.submit(ANALYST, &build_transfer(key, 600.0)).request_id);
    assert_eq!(fixture.read_total(ANALYST), "0");
    let results =
        [ids[0], ids[1]].map(|id| fixture.call(ANALYST, |client| client.claim(id)).unwrap());
    let [ClaimResult::Claimed(claim), ClaimResult::Refused(refused)] = results else {
        panic!("{results:?}")
    };
    assert_outcome(&refused, Status::Denied, "CAP_REACHED");
    let report = Report::new(claim.execution_id, ReportedOutcome::Failed);
    let reported = fixture.call(ANALYST, |client| client.report(ids[0], report)).unwrap();
    assert_eq!((reported.status, &*fixture.read_total(ANALYST)), (Status::Failed, "600"));
    // The two operations share the total.
    assert_outcome(&fixture.pay(ANALYST, 600.0, 0), Status::Denied, "CAP_REACHED");
    assert_eq!(fixture.sandbox.gateway.backend_calls().load_count, 0);
    let withdrawn = fixture.call(ANALYST, |client| client.withdraw(ids[2])).unwrap();
    assert_eq!((withdrawn.status, &*fixture.read_total(ANALYST)), (Status::Withdrawn, "600"));
}

#[test]
fn a_review_shows_the_current_total_and_its_answer_is_decided_on_a_later_one() {
    let mut fixture = create_fixture();
    let ids = [0, 1].map(|index| {
        let proposal = build_payout(ACCOUNTS[index + 1], ACCOUNTS[index + 1], 400.0, 0);
        fixture.submit(ASSISTANT, &proposal).request_id
    });
    fixture.pay(ANALYST, 0.1, 0);
    let reviews = ids.map(|id| fixture.open(ANALYST, id));
    assert!(reviews.iter().all(|review| review.totals[0].value == "400.10"));
    fixture.pay(ANALYST, 333.33, 0);
    assert_eq!(fixture.answer(ANALYST, &reviews[0]).outcome.status, Status::Executed);
    assert_outcome(&fixture.answer(ANALYST, &reviews[1]).outcome, Status::Denied, "CAP_REACHED");
    assert_eq!(fixture.open(ANALYST, ids[1]).totals[0].value, "1133.43");

    fixture.replace_in_file(POLICY, "@shows_facts", "");
    let denied = fixture.pay(ANALYST, 600.0, 0);
    assert_eq!(fixture.open(ANALYST, denied.request_id).totals, []);
}

#[test]
fn a_review_rule_reads_the_total() {
    let mut fixture = create_fixture();
    fixture.change_file(POLICY, |_| {
        r#"permit (principal, action == Action::"propose", resource);
        permit (principal, action == Action::"review", resource)
        when { context.totals.paid.lessThan(decimal("700.0")) || principal.roles.contains("supervisor") };
        @outcome("EscalationRecommended") @reason("REVIEW") @says("It needs a second person.")
        forbid (principal, action == Action::"propose", resource)
        when { context.arguments.parameters.amount_gbp == decimal("400.0") && context.approvers == 0 };"#
            .into()
    });
    let id = fixture.pay(ASSISTANT, 400.0, 0).request_id;
    let listed = fixture.call(MANAGER, |client| client.list_reviews(None, 10)).unwrap();
    assert_eq!(listed.0.len(), 1);
    let review = fixture.open(MANAGER, id);
    fixture.submit(ANALYST, &build_payout("other", ACCOUNTS[1], 600.0, 0));
    assert_eq!(fixture.answer(MANAGER, &review).outcome.status, Status::Pending);
    assert_eq!(fixture.approve(SUPERVISOR, id).status, Status::Executed);
}

#[test]
fn a_request_that_a_total_defers_runs_when_the_window_has_passed() {
    let mut fixture = create_fixture();
    fixture.replace_in_file(POLICY, r#""Denied")"#, r#""Deferred") @continuation("await.cap")"#);
    fixture.pay(ANALYST, 600.0, 0);
    let id = fixture.pay(ANALYST, 600.0, 1).request_id;
    assert_eq!(fixture.get_status(ANALYST, id).status, Status::Deferred);
    fixture.sandbox.advance_clock(WINDOW_SECONDS);
    fixture.sandbox.gateway.sweep_routinely();
    fixture.sandbox.gateway.run();
    assert_eq!(fixture.count_applied_commands(), 2);
}

#[test]
fn a_restore_keeps_the_totals_of_the_replaced_store_and_counts_each_request_once() {
    for (carries_over, expected) in [(true, "400.30"), (false, "400.10")] {
        let mut fixture = create_fixture();
        fixture.pay(ANALYST, 0.1, 0);
        let id = fixture.pay(ASSISTANT, 400.0, 0).request_id;
        let backup = fixture.create_backup();
        assert_eq!(fixture.approve(ANALYST, id).status, Status::Executed);
        fixture.pay(ANALYST, 0.2, 0);
        assert!(!fixture.restore(&backup, carries_over).is_incomplete);
        assert_eq!(fixture.get_status(ASSISTANT, id).status, Status::Executed);
        assert_eq!(fixture.read_total(ANALYST), expected);
    }
}

#[test]
fn an_erasure_removes_the_requests_amounts_and_keeps_the_total() {
    let mut fixture = create_fixture();
    fixture.replace_in_file("countersign.toml", "[retention]", "[retention]\ncontent_seconds = 1");
    let id = fixture.pay(ANALYST, 600.0, 0).request_id;
    assert_eq!(fixture.open(ANALYST, id).totals.len(), 1);
    fixture.sandbox.advance_clock(120);
    fixture.sandbox.run();
    let detail = fixture.open(ANALYST, id);
    assert_eq!((detail.content, detail.totals), (None, Vec::new()));
    assert_eq!(fixture.read_total(ANALYST), "600");
}

#[test]
fn a_corrupt_total_denies_for_one_window_and_affects_no_other() {
    let mut fixture = create_fixture();
    fixture.write_total(b"corrupt");
    assert_eq!(fixture.pay(ANALYST, 0.1, 0).status, Status::Denied);
    assert_eq!(fixture.pay(SUPERVISOR, 0.1, 0).status, Status::Executed);
    fixture.sandbox.advance_clock(WINDOW_SECONDS);
    assert_eq!(fixture.pay(ANALYST, 0.1, 1).status, Status::Executed);
}

#[test]
fn a_decision_makes_the_same_backend_calls_after_a_million_claims_in_the_window() {
    let calls = [(0, "400"), (1_000_000, "500")].map(|(claim_count, expected)| {
        let mut fixture = create_fixture();
        let (mut history, mut body) = (TotalHistory::default(), Vec::new());
        let amount = Decimal::parse("0.0001").unwrap();
        for age in (0..claim_count).rev() {
            let at = countersign::kernel::Timestamp(fixture.sandbox.now().0 - age);
            let window_seconds = WINDOW_SECONDS as u32;
            history.apply_change(TotalChange::Claim { amount, at, window_seconds });
        }
        codec::encode(&history, &mut body).unwrap();
        assert!(body.len() < 3000, "{}", body.len());
        fixture.write_total(&body);
        let id = fixture.pay(ASSISTANT, 400.0, 0).request_id;
        assert_eq!(fixture.approve(ANALYST, id).status, Status::Executed);
        assert_eq!(fixture.read_total(ANALYST), expected);
        fixture.sandbox.gateway.backend_calls()
    });
    assert_eq!((calls[0], calls[0].load_count), (calls[1], 0));
}
