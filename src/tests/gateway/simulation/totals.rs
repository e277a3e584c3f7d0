//! The simulation with payouts under a cap. The ground truth is what the ledger has paid.

use std::collections::BTreeMap;

use countersign::gateway::Client;
use countersign::kernel::{Event, Timestamp};
use countersign::store::testing::create_postgres_location;

use super::seeds::{Coverage, run_seeds_with_default};
use super::settings::Settings;
use super::{PendingResponse, STEP_COUNT, Simulation};
use crate::fixture::parse_proposal;
use crate::payouts::{ACCOUNTS, AMOUNTS, CAP_CENTS, FEES_PER_AMOUNT, WINDOW_SECONDS, build_payout};
use crate::support::{ANALYST, ASSISTANT, SUPERVISOR};

const SEED_COUNT: u64 = 60;
const COVERAGE_POINTS: [&str; 4] = [
    "denied by the cap",
    "payout that needed a refund",
    "payout that needed the window to pass",
    "payout with an unknown outcome",
];

/// A granted payout.
struct Payout {
    granted_at: Timestamp,
    cents: i64,
    is_paid: bool,
}

impl Simulation {
    /// Calls `after_step` after each step.
    fn run_payouts(seed: u64, after_step: impl Fn(&mut Self)) -> Self {
        let settings = Settings { has_payouts: true, ..Settings::default() };
        let mut simulation = Self::start(create_postgres_location(), seed, settings);
        simulation.fixture.import_payout_accounts();
        for _ in 0..STEP_COUNT {
            match simulation.random.u8(0..12) {
                0 => simulation.propose_payout(),
                _ => simulation.step(),
            }
            simulation.collect_responses();
            after_step(&mut simulation);
        }
        simulation.quiesce();
        simulation
    }

    fn propose_payout(&mut self) {
        let key = format!("payout-{}", self.random.u64(..));
        // The ledger refuses the index `FEES_PER_AMOUNT`.
        let (amount, index) = (self.pick(&AMOUNTS[2..]), self.random.usize(..=FEES_PER_AMOUNT));
        let proposal = parse_proposal(&build_payout(&key, self.pick(&ACCOUNTS), amount, index));
        let caller = self.pick(&[ANALYST, ANALYST, ASSISTANT, "rival", SUPERVISOR]);
        let host_index = self.random.usize(..self.hosts.len());
        let pending = self.create_client(host_index, caller).submit(proposal);
        self.pending_responses.push(PendingResponse::Outcome(pending));
    }

    /// Returns the greatest sum in cents that the ledger paid for one person within one window. A
    /// window ends at a grant, on the clock of the host that issued it.
    fn compute_peak_total(&self, coverage: &Coverage) -> i64 {
        let effects = ACCOUNTS.iter().flat_map(|account| {
            self.fixture.sandbox.records().get_record(account).unwrap().effects
        });
        let paid_cents: BTreeMap<String, i64> = effects
            .map(|effect| {
                let amount = effect.arguments["parameters"]["amount_gbp"].as_f64().unwrap();
                (effect.execution_id, (amount * 100.0).round().max(0.0) as i64)
            })
            .collect();
        let (mut people, mut request_cents) = (BTreeMap::new(), BTreeMap::new());
        for receipt in &self.receipts {
            match &receipt.event {
                Event::Proposed { actor, operation, .. } if operation == "payout" => {
                    people.insert(receipt.request_id, &actor.person);
                }
                Event::Claimed { execution_id, .. } => {
                    let cents = paid_cents.get(&execution_id.to_string());
                    request_cents.extend(cents.map(|cents| (receipt.request_id, *cents)));
                }
                _ => {}
            }
        }
        let (mut payouts, mut peak) = (BTreeMap::<_, Vec<Payout>>::new(), 0);
        for receipt in &self.receipts {
            let Some(person) = people.get(&receipt.request_id) else { continue };
            match &receipt.event {
                Event::Claimed { execution_id, .. } => {
                    let is_paid = paid_cents.contains_key(&execution_id.to_string());
                    let cents = request_cents.get(&receipt.request_id).copied().unwrap_or(0);
                    let payouts = payouts.entry(person).or_default();
                    payouts.push(Payout { granted_at: receipt.at, cents, is_paid });
                    let is_recent =
                        |it: &Payout| it.granted_at.plus_seconds(WINDOW_SECONDS) > receipt.at;
                    let sum_cents = |filter: &dyn Fn(&Payout) -> bool| -> i64 {
                        payouts.iter().filter(|it| filter(it)).map(|it| it.cents).sum()
                    };
                    if is_paid {
                        peak = peak.max(sum_cents(&|it| it.is_paid && is_recent(it)));
                        let needs_refund = sum_cents(&is_recent) > CAP_CENTS;
                        coverage.record_point_if(needs_refund, COVERAGE_POINTS[1]);
                        let needs_window = sum_cents(&|it| it.is_paid) > CAP_CENTS;
                        coverage.record_point_if(needs_window, COVERAGE_POINTS[2]);
                    }
                }
                Event::Decided { decision, .. } => {
                    coverage.record_point_if(decision.reason == "CAP_REACHED", COVERAGE_POINTS[0]);
                }
                Event::Ambiguous { .. } => coverage.record_point(COVERAGE_POINTS[3]),
                _ => {}
            }
        }
        let traced_count = payouts.values().flatten().filter(|payout| payout.is_paid).count();
        assert_eq!(traced_count, paid_cents.len(), "a payment has no claim");
        peak
    }
}

#[test]
fn no_total_is_exceeded_under_races() {
    run_seeds_with_default(SEED_COUNT, &COVERAGE_POINTS, |seed, coverage| {
        let peak = Simulation::run_payouts(seed, |_| {}).compute_peak_total(coverage);
        assert!(peak <= CAP_CENTS, "{peak} cents were paid within one window");
    });
}

#[test]
fn the_checker_finds_a_store_that_loses_claims() {
    let lose_claims = |simulation: &mut Simulation| {
        if simulation.random.u8(0..20) == 0 {
            simulation.fixture.connect_to_store().execute_sql("DELETE FROM totals");
        }
    };
    let compute_peak =
        |seed| Simulation::run_payouts(seed, lose_claims).compute_peak_total(&Coverage::default());
    assert!((0..20).any(|seed| compute_peak(seed) > CAP_CENTS));
}
