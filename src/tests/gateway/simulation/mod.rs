//! The production gateway and store under a seeded scheduler and fault plan. Each gateway has its
//! own clock and its own view of the configuration.
//!
//! `SEEDS=0..100000 cargo test --release --lib _under_races` runs more seeds, and
//! `SEEDS=17..18` replays one.

mod actors;
mod checkers;
mod coverage;
pub mod documents;
mod faults;
mod host;
mod receipts;
mod seeds;
mod settings;
mod totals;

use std::collections::{BTreeMap, BTreeSet};

use countersign::gateway::{Answered, Call, CallResult, CommitFault, Detail, Pending, Stepper};
use countersign::kernel::{AcknowledgmentId, Digest, Outcome, Receipt, RequestId, Timestamp};
use countersign::store::Location;
use countersign::store::testing::create_postgres_location;
use countersign::workspace::Sandbox;
use fastrand::Rng;
use serde_json::Value;

use self::host::{Host, SkewedClock, advance_clocks};
use self::receipts::ReceiptReader;
use self::settings::Settings;
use crate::fixture::SandboxFixture;
use crate::spy::Spy;

const STEP_COUNT: usize = 275;
/// Two clocks differ by at most twice this, which is within the five minutes that budgets tolerate.
const MAX_CLOCK_OFFSET_SECONDS: i64 = 120;

/// The state of the hosts when a receipt was written.
#[derive(Clone)]
struct ReceiptOrigin {
    /// The index of the host that wrote it.
    host_index: usize,
    /// The time and the settings of each host.
    host_states: Vec<(Timestamp, Settings)>,
}

impl ReceiptOrigin {
    fn time(&self) -> Timestamp {
        self.host_states[self.host_index].0
    }

    fn settings(&self) -> Settings {
        self.host_states[self.host_index].1
    }
}

/// What a person was shown together with a challenge.
struct DisplayedReview {
    person: &'static str,
    version: String,
    digest: Digest,
}

enum PendingResponse {
    Outcome(Pending<Outcome>),
    Review(&'static str, Pending<Detail>),
    Answer(Pending<Answered>),
}

/// A command that is still in the network after its sender has crashed or timed out.
struct DelayedCommand {
    call: Call,
    /// The index of the host that sent it.
    host_index: usize,
    has_sender_crashed: bool,
}

struct Simulation {
    random: Rng,
    fixture: SandboxFixture,
    hosts: Vec<Host<Settings>>,
    /// The clock of each host. It outlives a crash of the host's gateway.
    clocks: Vec<SkewedClock>,
    /// The settings that were saved last. Each host loads them at some later step.
    latest_settings: Settings,
    delayed_commands: Vec<DelayedCommand>,
    /// Connector results that have not been delivered yet, each with the index of its host.
    delayed_replies: Vec<(usize, CallResult)>,
    pending_responses: Vec<PendingResponse>,
    proposals: Vec<(&'static str, Value)>,
    request_ids: Vec<RequestId>,
    reviews: Vec<(&'static str, Detail)>,
    /// Every outcome that a caller received.
    announced: Vec<Outcome>,
    displayed_reviews: BTreeMap<AcknowledgmentId, DisplayedReview>,
    /// The challenges that their reviewer answered with the correct code and digest.
    answered: BTreeSet<AcknowledgmentId>,
    receipt_reader: ReceiptReader,
    receipts: Vec<Receipt>,
    /// The origin of the element of `receipts` with the same index.
    origins: Vec<ReceiptOrigin>,
    /// For each command in the spy's log, the time on its sender's clock when it was sent.
    send_times: Vec<Timestamp>,
}

impl Simulation {
    fn run(seed: u64) -> Self {
        Self::run_on_store(create_postgres_location(), seed)
    }

    /// Runs on the empty store at `location`, or on SQLite without one.
    fn run_on_store(location: Option<Location>, seed: u64) -> Self {
        let mut simulation = Self::start(location, seed, Settings::default());
        for _ in 0..STEP_COUNT {
            simulation.step();
            simulation.collect_responses();
        }
        simulation.quiesce();
        simulation
    }

    /// Creates the sandbox, and starts its hosts with `settings`.
    fn start(location: Option<Location>, seed: u64, settings: Settings) -> Self {
        let (mut random, spy) = (Rng::with_seed(seed), Spy::default());
        let files = settings.create_files();
        let sandbox =
            Sandbox::with_store(location, seed, files, |connectors| spy.wrap(connectors)).unwrap();
        let clocks = (0..random.usize(1..=3))
            .map(|_| SkewedClock::new(&mut random, &sandbox, MAX_CLOCK_OFFSET_SECONDS))
            .collect();
        let mut fixture = SandboxFixture { sandbox, spy };
        let mut simulation = Self {
            random,
            receipt_reader: ReceiptReader::new(&mut fixture),
            fixture,
            hosts: Vec::new(),
            clocks,
            latest_settings: settings,
            delayed_commands: Vec::new(),
            delayed_replies: Vec::new(),
            pending_responses: Vec::new(),
            proposals: Vec::new(),
            request_ids: Vec::new(),
            reviews: Vec::new(),
            announced: Vec::new(),
            displayed_reviews: BTreeMap::new(),
            answered: BTreeSet::new(),
            receipts: Vec::new(),
            origins: Vec::new(),
            send_times: Vec::new(),
        };
        simulation.hosts =
            (0..simulation.clocks.len()).map(|index| simulation.start_host(index)).collect();
        simulation
    }

    fn step(&mut self) {
        let index = self.random.usize(..self.hosts.len());
        match self.random.u8(0..110) {
            0..10 => self.propose(index),
            10..18 => self.open_review(index),
            18..28 => self.answer_review(index),
            28..30 => self.close_request(index),
            30..57 => self.process_batch(index, CommitFault::None),
            57..75 => self.make_call(index),
            75..84 => self.deliver_reply(),
            84..88 => self.hosts[index].gateway.sweep_routinely(),
            88..91 => self.apply_delayed_command(),
            91..93 => self.change_facts(),
            93..95 => self.advance_time(),
            95..97 => self.change_settings(),
            97..99 => {
                let fault = self.pick(&[CommitFault::Fail, CommitFault::LoseAcknowledgment]);
                self.process_batch(index, fault);
            }
            99 => self.crash_gateway(index),
            100..107 => self.reload_config(index),
            _ => self.clocks[index].step(&mut self.random, &self.fixture.sandbox),
        }
    }

    fn process_batch(&mut self, index: usize, fault: CommitFault) {
        self.run_gateway(index, |gateway| gateway.process_batch(fault));
    }

    /// Calls `action` on the gateway of host `index`, and attributes the new receipts and commands
    /// to that host. Returns the result of `action`.
    fn run_gateway(&mut self, index: usize, action: impl FnOnce(&mut Stepper) -> bool) -> bool {
        let has_worked = action(&mut self.hosts[index].gateway);
        let host_states = self.hosts.iter().map(|host| (host.clock.now(), host.settings)).collect();
        self.receipts.extend(self.receipt_reader.read_new_receipts());
        self.origins.resize(self.receipts.len(), ReceiptOrigin { host_index: index, host_states });
        self.record_send_times(index);
        has_worked
    }

    fn record_send_times(&mut self, index: usize) {
        self.send_times.resize(self.fixture.count_applied_commands(), self.clocks[index].now());
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    /// Records each response that has arrived.
    fn collect_responses(&mut self) {
        for mut response in std::mem::take(&mut self.pending_responses) {
            let result = match &mut response {
                PendingResponse::Outcome(pending) => pending.take(),
                PendingResponse::Answer(pending) => {
                    pending.take().map(|result| result.map(|answered| answered.outcome))
                }
                PendingResponse::Review(person, pending) => pending
                    .take()
                    .map(|result| result.map(|review| self.record_review(person, review))),
            };
            match result {
                Some(Ok(outcome)) => {
                    self.request_ids.push(outcome.request_id);
                    self.announced.push(outcome);
                }
                Some(Err(_)) => {}
                None => self.pending_responses.push(response),
            }
        }
    }

    /// Ends the faults, and runs the gateways until they are idle. Their clocks stay skewed.
    fn quiesce(&mut self) {
        let indices = 0..self.hosts.len();
        self.latest_settings.broken_file = None;
        indices.clone().for_each(|index| self.reload_config(index));
        while !self.delayed_replies.is_empty() {
            self.deliver_reply();
        }
        for _ in 0..3 {
            advance_clocks(&self.fixture.sandbox, &self.clocks, 61);
            self.hosts.iter().for_each(|host| host.gateway.sweep_routinely());
            let mut count_busy_gateways =
                || indices.clone().filter(|index| self.run_gateway(*index, Stepper::step)).count();
            assert!(
                (0..2000).any(|_| count_busy_gateways() == 0),
                "the gateways never become idle"
            );
        }
        while !self.delayed_commands.is_empty() {
            self.apply_delayed_command();
        }
        self.collect_responses();
    }
}

#[test]
fn every_promise_holds_under_races_crashes_and_lost_replies() {
    seeds::run_seeds(&coverage::COVERAGE_POINTS, |seed, coverage| {
        Simulation::run(seed).check(coverage);
    });
}

#[test]
fn a_seed_replays_to_the_byte() {
    let [first, again, other] =
        [7, 7, 8].map(|seed| Simulation::run(seed).fixture.list_encoded_receipts());
    assert_eq!(first, again);
    assert_ne!(first, other);
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn both_backends_write_the_same_receipts() {
    seeds::run_seeds(&[], |seed, _| {
        let [on_sqlite, on_postgres] =
            [None, Some(create_postgres_location().unwrap())].map(|location| {
                Simulation::run_on_store(location, seed).fixture.list_encoded_receipts()
            });
        assert!(!on_sqlite.is_empty() && on_sqlite == on_postgres);
    });
}
