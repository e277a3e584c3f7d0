//! The production gateway and store against a document system that others write to, with outages,
//! restores and a person who changes tenant. Each gateway has its own clock and its own view of the
//! principals.

pub mod backup;
mod checkers;
pub mod system;

use std::panic::{AssertUnwindSafe, catch_unwind};

use countersign::gateway::{
    Call, CallKind, Client, CommitFault, Detail, List, Listing, Local, Pending, Sort, Stepper,
};
use countersign::kernel::{Channel, ManualResolution, Outcome, RequestId, Status};
use fastrand::Rng;
use serde_json::Value;

use self::backup::Backup;
use self::checkers::{COVERAGE_POINTS, HostState, Trace};
use self::system::{DocumentSystem, GUARDED, UNGUARDED, create_files, create_proposal};
use super::host::{Host, LEASE_SECONDS, LoadResult, SkewedClock, advance_clocks, build_config};
use super::receipts::ReceiptReader;
use super::seeds::{Coverage, run_seeds};
use crate::fixture::{PRINCIPALS, SandboxFixture, build_reply, parse_proposal};
use crate::support::{ANALYST, ASSISTANT, SUPERVISOR};

const STEP_COUNT: usize = 320;
const HOST_COUNT: usize = 2;
const MAX_CLOCK_OFFSET_SECONDS: i64 = 10;
const TENANTS: [&str; 2] = ["tenant-a", "tenant-b"];

/// A defect that is planted outside the gateway's code, to show that a checker can fail.
#[derive(Clone, Copy, Debug, PartialEq)]
enum PlantedBug {
    /// The store forgets that the host, and not policy, deferred a write.
    LostBacklog,
    /// The connector does not report that `put` overwrites.
    HiddenOverwrite,
    /// A restore only copies the pages.
    NoQuarantine,
    /// The gateway does not learn that a person has changed tenant.
    StaleTenant,
}

/// The state of `principals.toml`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Principals {
    /// The tenant of `ANALYST`, and so of `ASSISTANT`, in the last version that loaded.
    analyst_tenant: &'static str,
    is_broken: bool,
}

struct Simulation {
    random: Rng,
    fixture: SandboxFixture,
    system: DocumentSystem,
    planted_bug: Option<PlantedBug>,
    hosts: Vec<Host<Principals>>,
    /// The clock of each host. It outlives a crash of the host's gateway.
    clocks: Vec<SkewedClock>,
    has_clock_skew: bool,
    /// Commands that are in the network after a timeout, each with the index of its host.
    delayed_commands: Vec<(usize, Call)>,
    proposals: Vec<(&'static str, Value)>,
    /// Results that are awaited, each with its caller's tenant.
    submissions: Vec<(&'static str, Pending<Outcome>)>,
    reviews: Vec<(&'static str, Pending<Detail>)>,
    backup: Option<Backup>,
    /// The version that was saved last. Each host loads it at some later step.
    latest_principals: Principals,
    receipt_reader: ReceiptReader,
    trace: Trace,
}

impl Simulation {
    fn run(seed: u64, planted_bug: Option<PlantedBug>) -> Self {
        let (mut random, system) = (Rng::with_seed(seed), DocumentSystem::default());
        // A system that deduplicates would hide the missing quarantine.
        system.state().is_weak = random.bool() || planted_bug == Some(PlantedBug::NoQuarantine);
        system.state().hides_overwrites = planted_bug == Some(PlantedBug::HiddenOverwrite);
        let (mut fixture, has_clock_skew) =
            (system.create_fixture(seed), random.bool() && planted_bug.is_none());
        let max_offset = if has_clock_skew { MAX_CLOCK_OFFSET_SECONDS } else { 0 };
        let clocks = (0..HOST_COUNT)
            .map(|_| SkewedClock::new(&mut random, &fixture.sandbox, max_offset))
            .collect();
        let mut simulation = Self {
            random,
            receipt_reader: ReceiptReader::new(&mut fixture),
            fixture,
            system,
            planted_bug,
            hosts: Vec::new(),
            clocks,
            has_clock_skew,
            delayed_commands: Vec::new(),
            proposals: Vec::new(),
            submissions: Vec::new(),
            reviews: Vec::new(),
            backup: None,
            latest_principals: Principals { analyst_tenant: TENANTS[0], is_broken: false },
            trace: Trace::default(),
        };
        simulation.restart_gateways();
        for _ in 0..STEP_COUNT {
            simulation.step();
            simulation.collect_responses();
        }
        simulation.quiesce();
        simulation
    }

    fn step(&mut self) {
        let index = self.random.usize(..HOST_COUNT);
        match self.random.u8(0..215) {
            0..20 => self.propose(index),
            20..34 => self.open_review(index),
            34..38 => self.record_finding(index),
            38..41 => self.read_as_analyst(index),
            41..100 => self.process_batch(index, CommitFault::None),
            100..165 => self.make_call(index),
            165..177 => self.hosts[index].gateway.sweep_routinely(),
            177..179 => self.apply_delayed_command(),
            179..182 => {
                let id = self.pick(&[GUARDED, UNGUARDED]);
                self.system.change_as_colleague(id);
            }
            182..189 => {
                let is_down = !self.system.state().is_down && self.random.bool();
                self.system.state().is_down = is_down;
            }
            189..193 => {
                let seconds = self.pick(&[1, 1, 2, 5, 40]);
                advance_clocks(&self.fixture.sandbox, &self.clocks, seconds);
            }
            193 => self.system.state().retry_after = Some(2),
            194 => {
                let fault = self.pick(&[CommitFault::Fail, CommitFault::LoseAcknowledgment]);
                self.process_batch(index, fault);
            }
            195 => self.hosts[index] = self.start_host(index),
            196 => self.change_tenant(),
            197..200 => self.back_up_or_restore(),
            200 => self.latest_principals.is_broken = self.random.bool(),
            201..211 => self.reload_config(index),
            _ => self.clocks[index].step(&mut self.random, &self.fixture.sandbox),
        }
        if self.planted_bug == Some(PlantedBug::LostBacklog) {
            let sql = "UPDATE backlog SET state = 1 WHERE state = 2";
            self.fixture.connect_to_store().execute_sql(sql);
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn create_client(&self, index: usize, caller: &str) -> Local {
        self.hosts[index].gateway.client(caller, Channel::Library).unwrap()
    }

    /// The tenant of `caller` in the configuration of host `index`.
    fn get_tenant(&self, index: usize, caller: &str) -> &'static str {
        if caller == SUPERVISOR { TENANTS[0] } else { self.hosts[index].settings.analyst_tenant }
    }

    fn build_config(&self, mut principals: Principals) -> LoadResult {
        if self.planted_bug == Some(PlantedBug::StaleTenant) {
            principals.analyst_tenant = TENANTS[0];
        }
        build_config(&self.fixture.sandbox, format!("{principals:?}"), || {
            let [old, new] = [TENANTS[0], principals.analyst_tenant]
                .map(|name| format!("{ANALYST}]\ntenant = \"{name}\""));
            let mut files = create_files();
            let text = files.get_mut(PRINCIPALS).unwrap();
            *text = text.replace(&old, &new) + if principals.is_broken { "[" } else { "" };
            files
        })
    }

    fn start_host(&mut self, index: usize) -> Host<Principals> {
        // A gateway does not start on files that do not load.
        self.latest_principals.is_broken = false;
        let (config, clock) =
            (self.build_config(self.latest_principals), self.clocks[index].clone());
        Host::start(&mut self.fixture.sandbox, clock, self.latest_principals, config)
    }

    fn restart_gateways(&mut self) {
        self.hosts = (0..HOST_COUNT).map(|index| self.start_host(index)).collect();
    }

    fn process_batch(&mut self, index: usize, fault: CommitFault) {
        self.run_gateway(index, |gateway| gateway.process_batch(fault));
    }

    /// Calls `action` on the gateway of host `index`, and attributes the new receipts to that host.
    fn run_gateway<T>(&mut self, index: usize, action: impl FnOnce(&mut Stepper) -> T) -> T {
        let result = action(&mut self.hosts[index].gateway);
        let (host, other) = (&self.hosts[index], &self.hosts[(index + 1) % HOST_COUNT]);
        let (analyst_tenant, skew) =
            (host.settings.analyst_tenant, host.clock.now().seconds_since(other.clock.now()));
        let host_state = HostState {
            analyst_tenant,
            is_skewed: skew.abs() > LEASE_SECONDS,
            has_tenant_mismatch: analyst_tenant != other.settings.analyst_tenant,
            has_broken_peer: other.settings.is_broken,
        };
        self.trace.record(&self.receipt_reader.read_new_receipts(), host_state);
        result
    }

    fn propose(&mut self, index: usize) {
        let earlier = self.random.choice(&self.proposals).cloned();
        let (caller, value) = earlier.filter(|_| self.random.u8(..3) == 0).unwrap_or_else(|| {
            let caller = self.pick(&[ASSISTANT, ASSISTANT, SUPERVISOR]);
            let tool = self.pick(&["put", "append"]);
            let id = self.pick(&[GUARDED, UNGUARDED]);
            (caller, create_proposal(tool, id, &format!("text-{}", self.proposals.len())))
        });
        let pending = self.create_client(index, caller).submit(parse_proposal(&value));
        self.submissions.push((self.get_tenant(index, caller), pending));
        self.proposals.push((caller, value));
    }

    /// The requests in a person's list. Reads are answered within the batch that this runs.
    fn list_rows(&mut self, index: usize, person: &str, list: List) -> Vec<(RequestId, Status)> {
        let listing = Listing { list, radius: 100, ..Listing::default() };
        let mut pending = self.create_client(index, person).list(listing);
        self.process_batch(index, CommitFault::None);
        let rows = pending.take().unwrap().unwrap().rows;
        let tenant = self.get_tenant(index, person);
        self.trace.disclosures.extend(rows.iter().map(|row| (tenant, row.request_id)));
        rows.into_iter().map(|row| (row.request_id, row.status)).collect()
    }

    fn pick_queued(&mut self, index: usize, status: Status) -> Option<(&'static str, RequestId)> {
        let person = self.pick(&[ANALYST, ANALYST, SUPERVISOR]);
        let mut rows = self.list_rows(index, person, List::Queue(Sort::Oldest));
        rows.retain(|row| row.1 == status);
        let chosen = if self.random.u8(..4) == 0 { rows.last() } else { rows.first() };
        chosen.map(|(id, _)| (person, *id))
    }

    fn open_review(&mut self, index: usize) {
        if let Some((person, id)) = self.pick_queued(index, Status::Pending) {
            self.reviews.push((person, self.create_client(index, person).open(id)));
        }
    }

    /// A person inspects the system, and records a correct finding for an unknown request.
    fn record_finding(&mut self, index: usize) {
        let Some((person, id)) = self.pick_queued(index, Status::Unknown) else { return };
        if !self.system.state().is_weak {
            return;
        }
        // A lease stops a command by its sender's clock. With skew and no fence, the person must
        // therefore wait until no gateway can still send it.
        let mut calls = self.hosts.iter().flat_map(|host| &host.gateway.calls);
        if self.has_clock_skew
            && calls.any(|call| call.kind() == CallKind::Apply && call.request_id() == id)
        {
            return;
        }
        let is_written = self.trace.count_effects(id, &self.system.state()) > 0;
        let finding =
            if is_written { ManualResolution::Written } else { ManualResolution::NotWritten };
        drop(self.create_client(index, person).settle(id, Some(finding)));
        self.run_gateway(index, Stepper::run);
    }

    fn read_as_analyst(&mut self, index: usize) {
        self.list_rows(index, ANALYST, List::History);
        let Some(&id) = self.random.choice(self.trace.requests.keys()) else { return };
        let mut detail = self.create_client(index, ANALYST).detail(id);
        let status = self.create_client(index, ASSISTANT).status(id);
        self.submissions.push((self.get_tenant(index, ANALYST), status));
        self.process_batch(index, CommitFault::None);
        if detail.take().unwrap().is_ok() {
            self.trace.disclosures.push((self.get_tenant(index, ANALYST), id));
        }
    }

    fn make_call(&mut self, index: usize) {
        let calls = &mut self.hosts[index].gateway.calls;
        let Some(call) = calls.remove(self.random.usize(..calls.len().max(1))) else { return };
        let now = self.clocks[index].now();
        match self.random.u8(0..12) {
            // The system applies it, and the reply is lost.
            0 if call.kind() == CallKind::Apply => {
                let (timeout_result, command) = call.time_out();
                self.hosts[index].gateway.deliver(timeout_result);
                self.delayed_commands.extend(command.map(|command| (index, command)));
                // Nothing can stop a delayed command on a system with no fence.
                if self.system.state().is_weak || self.random.bool() {
                    self.apply_delayed_command();
                }
            }
            _ => self.hosts[index].gateway.deliver(call.run(now)),
        }
    }

    fn apply_delayed_command(&mut self) {
        if let Some((index, command)) = self.delayed_commands.pop() {
            drop(command.run(self.clocks[index].now()));
        }
    }

    fn change_tenant(&mut self) {
        let is_first = self.latest_principals.analyst_tenant == TENANTS[0];
        self.latest_principals =
            Principals { analyst_tenant: TENANTS[usize::from(is_first)], is_broken: false };
    }

    /// Makes host `index` load the latest principals. It first processes its waiting inputs, since
    /// they were recorded with their callers' old tenants.
    fn reload_config(&mut self, index: usize) {
        let mut principals = self.latest_principals;
        if principals.is_broken {
            principals.analyst_tenant = self.hosts[index].settings.analyst_tenant;
        }
        if principals != self.hosts[index].settings {
            self.process_batch(index, CommitFault::None);
            let config = self.build_config(principals);
            self.hosts[index].set_config(principals, config);
            self.list_rows(index, ANALYST, List::History);
        }
    }

    fn back_up_or_restore(&mut self) {
        let Some(backup) = self.backup.take() else {
            self.backup = Some(self.fixture.create_backup());
            return;
        };
        self.hosts.clear();
        // Without the replaced store, only a system that deduplicates knows of the later keys.
        let carries_over = self.system.state().is_weak || self.random.bool();
        match self.planted_bug {
            Some(PlantedBug::NoQuarantine) => self.fixture.copy_into_place(&backup),
            _ => drop(self.fixture.restore(&backup, carries_over)),
        }
        self.trace.record_restore(carries_over);
        // Request ids contain the time, so every clock must pass the ids that the restore has lost.
        advance_clocks(&self.fixture.sandbox, &self.clocks, 1 + 2 * MAX_CLOCK_OFFSET_SECONDS);
        self.restart_gateways();
        self.receipt_reader = ReceiptReader::new(&mut self.fixture);
        self.run_gateway(0, |_| ());
    }

    fn collect_responses(&mut self) {
        for (tenant, mut pending) in std::mem::take(&mut self.submissions) {
            match pending.take() {
                None => self.submissions.push((tenant, pending)),
                Some(Ok(outcome)) if outcome.status != Status::Rejected => {
                    self.trace.disclosures.push((tenant, outcome.request_id));
                    self.trace.announced.push(outcome);
                }
                Some(_) => {}
            }
        }
        for (person, mut pending) in std::mem::take(&mut self.reviews) {
            match pending.take() {
                None => self.reviews.push((person, pending)),
                Some(Ok(review)) if review.challenge.is_some() => {
                    let index = self.random.usize(..HOST_COUNT);
                    let client = self.create_client(index, person);
                    drop(client.acknowledge(review.row.request_id, build_reply(&review)));
                }
                Some(_) => {}
            }
        }
    }

    /// Ends the faults, and lets the gateways finish whatever needs no person.
    fn quiesce(&mut self) {
        self.system.state().is_down = false;
        self.latest_principals.is_broken = false;
        (0..HOST_COUNT).for_each(|index| self.reload_config(index));
        for _ in 0..4 {
            advance_clocks(&self.fixture.sandbox, &self.clocks, 61);
            self.hosts.iter().for_each(|host| host.gateway.sweep_routinely());
            let mut count_busy_gateways =
                || (0..HOST_COUNT).filter(|index| self.run_gateway(*index, Stepper::step)).count();
            assert!(
                (0..5000).any(|_| count_busy_gateways() == 0),
                "the gateways never become idle"
            );
        }
        while !self.delayed_commands.is_empty() {
            self.apply_delayed_command();
        }
        self.collect_responses();
    }

    fn check(mut self, coverage: &Coverage) {
        self.trace.check(&self.system.state(), coverage);
        assert!(self.submissions.is_empty(), "a caller is never answered");
        self.fixture.assert_chain_verifies();
    }
}

#[test]
fn order_baselines_restores_and_tenants_hold_under_races_and_outages() {
    run_seeds(&COVERAGE_POINTS, |seed, coverage| Simulation::run(seed, None).check(coverage));
}

#[test]
fn a_planted_bug_trips_each_checker() {
    for (bug, expected) in [
        (PlantedBug::LostBacklog, "out of order"),
        (PlantedBug::HiddenOverwrite, "unreviewed change"),
        (PlantedBug::NoQuarantine, "ran twice"),
        (PlantedBug::StaleTenant, "another tenant"),
    ] {
        let trips_checker = |seed| {
            let run = || Simulation::run(seed, Some(bug)).check(&Coverage::default());
            let failure = catch_unwind(AssertUnwindSafe(run)).err();
            let message = failure.and_then(|failure| failure.downcast::<String>().ok());
            message.is_some_and(|message| message.contains(expected))
        };
        assert!((0..300).any(trips_checker), "{bug:?} was not detected");
    }
}
