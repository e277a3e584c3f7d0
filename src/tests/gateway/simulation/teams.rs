//! The simulation with a team whose members change, and with cover that begins and ends.

use countersign::gateway::Client;
use countersign::kernel::{PLANTED_BUG, PlantedBug, Status, Timestamp};
use countersign::store::testing::create_postgres_location;
use countersign::workspace::Files;

use super::host::advance_clocks;
use super::seeds::{Coverage, run_seeds};
use super::settings::Settings;
use super::{PendingResponse, Simulation, eligibility};
use crate::fixture::{NOTE_POLICY, PRINCIPALS, parse_proposal};
use crate::support::{ANALYST, ASSISTANT, MANAGER, SUPERVISOR, build_note};

const TEAM: &str = "team:support";
const TEAM_AGENT: &str = "team-agent";
/// Is named as a member and as cover, but is in another tenant.
const OUTSIDER: &str = "analyst-42";
/// The members, of whom `TeamSettings::removed_member` is left out.
const MEMBERS: [&str; 2] = [SUPERVISOR, MANAGER];
/// `MEMBERS` cover `ANALYST` alternately, each for this long, from the Unix epoch.
const COVER_SECONDS: i64 = 150;
/// The number of periods of cover in `principals.toml`. They start shortly before a run does.
const COVER_PERIOD_COUNT: i64 = 24;
const FIRST_COVER_PERIOD: i64 = 1_894_708_800 / COVER_SECONDS - 2;
const STEP_COUNT: usize = 250;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TeamSettings {
    removed_member: Option<&'static str>,
    /// Whether policy asks for the acknowledgment before the second person.
    is_acknowledgment_first: bool,
}

/// Lists each covering person of `ANALYST`, with the start and the end of their period.
fn list_cover_periods() -> impl Iterator<Item = (&'static str, Timestamp, Timestamp)> {
    (FIRST_COVER_PERIOD..FIRST_COVER_PERIOD + COVER_PERIOD_COUNT).map(|period| {
        let start = Timestamp(period * COVER_SECONDS * 1000);
        (MEMBERS[period as usize % 2], start, start.plus_seconds(COVER_SECONDS))
    })
}

impl TeamSettings {
    pub fn apply(self, files: &mut Files) {
        let covers: String = list_cover_periods()
            .map(|(id, from, until)| {
                format!("{{ person = {id:?}, from = {from}, until = {until} }},")
            })
            .collect();
        let members: Vec<_> = (MEMBERS.into_iter().chain([OUTSIDER]))
            .filter(|id| Some(*id) != self.removed_member)
            .collect();
        let header = format!("[people.{ANALYST}]");
        let principals = files.get_mut(PRINCIPALS).unwrap();
        *principals = principals.replace(
            &header,
            &format!(
                "{header}\ncovered_by = [{covers} {{ person = {OUTSIDER:?}, until = 2099-01-01 }}]"
            ),
        );
        *principals += &format!(
            "\n[teams.support]\ntenant = 'tenant-a'\nroles = ['analyst']\nmembers = {members:?}\n\
             [agents.{TEAM_AGENT}]\nacts_for = {TEAM:?}\n"
        );
        if self.is_acknowledgment_first {
            let policy = files.get_mut(NOTE_POLICY).unwrap();
            *policy = policy.replace(
                "unless { context.approvers > 0 }",
                "unless { context.approvers > 0 || !context.acknowledged &&
                 resource.facts has requiresAcknowledgment && resource.facts.requiresAcknowledgment }",
            );
        }
    }

    /// Whether `person` represents `requester` at `time`. It does not use the kernel.
    pub fn is_representative(self, person: &str, requester: &str, time: Timestamp) -> bool {
        match requester {
            TEAM => MEMBERS.contains(&person) && self.removed_member != Some(person),
            ANALYST => list_cover_periods()
                .any(|(id, from, until)| id == person && (from..until).contains(&time)),
            _ => false,
        }
    }
}

impl Simulation {
    fn run_with_team(seed: u64) -> Self {
        let team =
            TeamSettings { removed_member: None, is_acknowledgment_first: !seed.is_multiple_of(3) };
        let settings = Settings { team: Some(team), ..Settings::default() };
        let mut simulation = Self::start(create_postgres_location(), seed, settings);
        simulation.fixture.set_fact("case-612", "requiresAcknowledgment", true);
        for _ in 0..STEP_COUNT {
            simulation.step_with_team();
            simulation.collect_responses();
        }
        simulation.quiesce();
        simulation
    }

    fn step_with_team(&mut self) {
        let index = self.random.usize(..self.hosts.len());
        match self.random.u8(0..100) {
            0..4 => self.propose_shared_request(index),
            4..24 => self.act_on_pending_request(index),
            24..38 => self.answer_review(index),
            38..62 => _ = (0..8).all(|_| self.run_gateway(index, |gateway| gateway.step())),
            62..68 => {
                let removed_member = self.pick(&[None, None, Some(MEMBERS[0]), Some(MEMBERS[1])]);
                let team = self.latest_settings.team.as_mut().unwrap();
                team.removed_member = removed_member;
            }
            68..78 => self.reload_config(index),
            78..82 => advance_clocks(&self.fixture.sandbox, &self.clocks, 70),
            // Each combination of settings is compiled, so the other ones stay fixed.
            _ => {
                let settings = self.latest_settings;
                self.step();
                self.latest_settings = settings;
            }
        }
    }

    fn propose_shared_request(&mut self, host_index: usize) {
        let key = format!("key-{:04}", self.proposals.len());
        let caller = self.pick(&[TEAM_AGENT, ASSISTANT]);
        let proposal = build_note(&key, self.pick(&["case-509", "case-612", "case-612"]), &key);
        let pending = self.create_client(host_index, caller).submit(parse_proposal(&proposal));
        self.pending_responses.push(PendingResponse::Outcome(pending));
        self.proposals.push((caller, proposal));
    }

    /// A random person, eligible or not, opens or closes a request that was recently pending.
    fn act_on_pending_request(&mut self, host_index: usize) {
        let pending = self.announced.iter().rev().filter(|it| it.status == Status::Pending);
        let ids: Vec<_> = pending.take(5).map(|outcome| outcome.request_id).collect();
        let Some(id) = self.random.choice(ids) else { return };
        let person =
            self.pick(&[SUPERVISOR, SUPERVISOR, MANAGER, MANAGER, MANAGER, ANALYST, OUTSIDER]);
        let client = self.create_client(host_index, person);
        self.pending_responses.push(match self.random.u8(0..30) {
            0 => PendingResponse::Outcome(client.decline(id, String::new())),
            1 => PendingResponse::Outcome(client.withdraw(id)),
            2..5 => PendingResponse::Outcome(client.edit(id, format!("Edit of {id}"))),
            _ => PendingResponse::Review(person, client.open(id)),
        });
    }
}

#[test]
fn only_eligible_answers_count_under_races_with_teams_and_cover() {
    run_seeds(&eligibility::COVERAGE_POINTS, |seed, coverage| {
        Simulation::run_with_team(seed).check(coverage);
    });
}

#[test]
fn the_eligibility_checker_detects_each_planted_bug() {
    for (bug, expected) in [
        (PlantedBug::CoverNeverEnds, eligibility::NOT_A_REPRESENTATIVE),
        (PlantedBug::AcknowledgmentNotRechecked, eligibility::INELIGIBLE_ACKNOWLEDGMENT),
        (PlantedBug::RepresentativeMayApprove, eligibility::OWN_SECOND_PERSON),
    ] {
        PLANTED_BUG.set(Some(bug));
        let is_detected = (0..300).any(|seed| {
            let simulation = Simulation::run_with_team(seed);
            simulation.check_eligibility(&simulation.receipts, &Coverage::default())
                == Err(expected)
        });
        PLANTED_BUG.set(None);
        assert!(is_detected, "no seed detects {bug:?}");
    }
}
