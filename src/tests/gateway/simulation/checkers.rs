//! One checker for each guarantee. The ground truth is the sample systems' records, the actors' own
//! log, and the clock and settings of the host that wrote each receipt.

use std::collections::{BTreeMap, BTreeSet};

use countersign::gateway::Client;
use countersign::kernel::*;
use serde_json::Value;

use super::actors::{ACCOUNT, CASES};
use super::seeds::Coverage;
use super::settings::{BUDGET, Settings};
use super::{MAX_CLOCK_OFFSET_SECONDS, Simulation};
use crate::fixture::PRINCIPALS;
use crate::support::SUPERVISOR;

/// An effect in a sample system, with the evidence that leads to it.
pub struct TracedEffect {
    arguments: Value,
    /// The record as it was just before the write.
    before: Record,
    request: RequestId,
    pub actor: Actor,
    is_edit: bool,
    granted_at: Timestamp,
    /// The index of the decision's receipt.
    pub decision_index: usize,
    decision: Decision,
    pub basis: DecisionBasis,
}

/// Returns the result of `select` for the only receipt for which it is `Some`.
fn find_unique<T>(
    receipts: &[Receipt],
    description: &str,
    mut select: impl FnMut(usize, &Receipt) -> Option<T>,
) -> T {
    let mut found: Vec<T> =
        receipts.iter().enumerate().filter_map(|(index, receipt)| select(index, receipt)).collect();
    assert_eq!(found.len(), 1, "an effect needs exactly one {description}");
    found.remove(0)
}

impl Simulation {
    pub fn check(mut self, coverage: &Coverage) {
        assert!(self.receipt_reader.read_new_receipts().is_empty(), "a receipt has no origin");
        let receipts = std::mem::take(&mut self.receipts);
        let mut effects = self.trace_effects(&receipts);
        for TracedEffect { request, basis, .. } in &mut effects {
            basis.digest = self.fixture.open_commitment(*request, basis.digest);
        }
        let results = self.fetch_outcomes(&receipts);
        check_effect_counts(&effects, &results);
        check_ids_are_unique(&receipts);
        assert_eq!(self.check_eligibility(&receipts, coverage), Ok(()));
        check_grants_are_single_use(&receipts);
        self.check_receipts_match_their_host(&receipts);
        self.check_send_times(&receipts);
        for effect in &effects {
            self.check_decision_basis(effect);
            self.check_required_answers(effect, &receipts);
        }
        check_budgets(&receipts);
        self.check_announced_outcomes(&results);
        self.check_idempotency_keys(&effects);
        self.record_coverage(&effects, &receipts, coverage);
        self.check_every_request_ends(&receipts, &results);
        self.fixture.assert_chain_verifies();
    }

    fn trace_effects(&self, receipts: &[Receipt]) -> Vec<TracedEffect> {
        let records = self.fixture.sandbox.records();
        let effects =
            CASES.iter().chain([&ACCOUNT]).flat_map(|id| records.get_record(id).unwrap().effects);
        let trace = |effect: countersign::connector::sample::SampleEffect| {
            let execution: ExecutionId = effect.execution_id.parse().unwrap();
            let applied = self
                .fixture
                .spy
                .log()
                .applied
                .iter()
                .find(|call| call.execution == execution)
                .cloned();
            let (request, grant) =
                find_unique(receipts, "claim", |_, receipt| match receipt.event {
                    Event::Claimed { execution_id, grant_id, .. } if execution_id == execution => {
                        receipt.request_id.zip(grant_id)
                    }
                    _ => None,
                });
            let (expected_decision_id, granted_at) =
                find_unique(receipts, "grant", |_, receipt| match receipt.event {
                    Event::Granted { grant_id, decision_id, .. } if grant_id == grant => {
                        Some((decision_id, receipt.at))
                    }
                    _ => None,
                });
            let is_of_request = |receipt: &Receipt| receipt.request_id == Some(request);
            let (decision_index, decision, basis) =
                find_unique(receipts, "decision", |index, receipt| match &receipt.event {
                    Event::Decided { decision, basis }
                        if decision.id == expected_decision_id && is_of_request(receipt) =>
                    {
                        Some((index, decision.clone(), basis.clone()?))
                    }
                    _ => None,
                });
            let (actor, is_edit) =
                find_unique(receipts, "proposal", |_, receipt| match &receipt.event {
                    Event::Proposed { actor, replaces, .. } if is_of_request(receipt) => {
                        Some((actor.clone(), replaces.is_some()))
                    }
                    _ => None,
                });
            let (arguments, before) = (effect.arguments, applied.unwrap().before.unwrap());
            TracedEffect {
                arguments,
                before,
                request,
                actor,
                is_edit,
                granted_at,
                decision_index,
                decision,
                basis,
            }
        };
        effects.map(trace).collect()
    }

    /// Returns the outcome of every stored request. `status` does not advance a request, so this
    /// panics if one is still owned.
    fn fetch_outcomes(&mut self, receipts: &[Receipt]) -> BTreeMap<RequestId, Outcome> {
        let mut results = BTreeMap::new();
        for receipt in receipts {
            if let Event::Proposed { actor, .. } | Event::Rejected { actor, .. } = &receipt.event {
                let id = receipt.request_id.unwrap();
                let mut pending = self.fixture.client(actor.caller()).status(id);
                self.fixture.sandbox.gateway.run();
                let list_receipts = || {
                    receipts.iter().filter(|other| other.request_id == Some(id)).collect::<Vec<_>>()
                };
                let result = pending
                    .take()
                    .unwrap_or_else(|| panic!("the request is still owned: {:?}", list_receipts()));
                results.insert(id, result.unwrap());
            }
        }
        results
    }

    /// The settings of the host that wrote the receipt at `receipt_index`, at that time.
    fn get_settings(&self, receipt_index: usize) -> Settings {
        self.origins[receipt_index].settings()
    }

    /// Each receipt has the time of its host. Each decision used the policy of its host, and no
    /// host evaluated a policy while a file that the decision needs was broken.
    fn check_receipts_match_their_host(&self, receipts: &[Receipt]) {
        let (mut note_ids, mut policy_hashes) = (BTreeSet::new(), BTreeMap::new());
        for (receipt, origin) in receipts.iter().zip(&self.origins) {
            assert_eq!(receipt.at, origin.time(), "not the time of its host: {receipt:?}");
            let settings = origin.settings();
            match &receipt.event {
                Event::Proposed { canonicalization, .. } if canonicalization == "case-note-v1" => {
                    note_ids.insert(receipt.request_id);
                }
                Event::Decided { basis: Some(basis), .. }
                    if note_ids.contains(&receipt.request_id) =>
                {
                    assert_eq!(settings.broken_file, None, "decided nevertheless: {receipt:?}");
                    let expected = policy_hashes
                        .entry(settings.policy_revision)
                        .or_insert_with(|| settings.compute_policy_hash());
                    assert_eq!(basis.policy_hash, *expected, "not its host's policy: {receipt:?}");
                }
                Event::Decided { basis: Some(_), .. } => {
                    assert_ne!(settings.broken_file, Some(PRINCIPALS), "decided: {receipt:?}");
                }
                _ => {}
            }
        }
    }

    /// No command is sent after its grant has expired on the sender's clock.
    fn check_send_times(&self, receipts: &[Receipt]) {
        let (mut grant_ends, mut execution_ends) = (BTreeMap::new(), BTreeMap::new());
        for receipt in receipts {
            match receipt.event {
                Event::Granted { grant_id, expires, .. } => {
                    _ = grant_ends.insert(grant_id, expires)
                }
                Event::Claimed { execution_id, grant_id: Some(grant_id), .. } => {
                    execution_ends.insert(execution_id, grant_ends[&grant_id]);
                }
                _ => {}
            }
        }
        for (command, time) in self.fixture.spy.log().applied.iter().zip(&self.send_times) {
            assert!(*time < execution_ends[&command.execution], "sent too late: {command:?}");
        }
    }

    /// `effect` was allowed on the facts and the content that it was executed with.
    fn check_decision_basis(&self, effect: &TracedEffect) {
        let facts = &effect.before.facts;
        assert_eq!(effect.decision.verdict, Verdict::Allowed);
        assert_eq!(
            effect.basis.version.as_ref(),
            Some(&effect.before.version),
            "the effect was applied to another version than the decision read"
        );
        assert_eq!(
            effect.basis.digest,
            compute_digest(&effect.arguments),
            "the effect has other content than the decision"
        );
        if effect.is_note() {
            assert!(
                facts["tenant"] == "tenant-a"
                    && facts["state"] == "Open"
                    && facts["sensitivity"].is_string()
            );
        } else {
            assert!(facts["restricted"] == false && facts["feeReversed"] == false);
        }
    }

    /// Each answer that `effect` needed was valid, and came from an eligible person.
    fn check_required_answers(&self, effect: &TracedEffect, receipts: &[Receipt]) {
        let (settings, mut people) = (self.get_settings(effect.decision_index), Vec::new());
        for id in &effect.basis.answers {
            assert!(self.answered.contains(id), "nobody gave this answer");
            let displayed = &self.displayed_reviews[id];
            assert_eq!(
                (&displayed.version, displayed.digest),
                (&effect.before.version, effect.basis.digest),
                "the reviewer was shown another version or other content"
            );
            let (challenge_index, expires, need) =
                find_unique(receipts, "challenge", |index, receipt| match receipt.event {
                    Event::Challenged { acknowledgment_id, expires, need, .. }
                        if acknowledgment_id == *id =>
                    {
                        (receipt.request_id == Some(effect.request))
                            .then_some((index, expires, need))
                    }
                    _ => None,
                });
            assert!(
                !effect.is_note()
                    || self.get_settings(challenge_index).policy_revision
                        == settings.policy_revision,
                "the challenge was issued under another policy"
            );
            assert!(
                Some(id) != effect.basis.answers.last() || effect.granted_at < expires,
                "the last answer had expired"
            );
            people.push((displayed.person, need));
        }
        let has_own_answer = people.iter().any(|(person, need)| {
            *need == ApprovalKind::Acknowledgment
                && self.may_act_for(person, &effect.actor.person, effect.decision_index)
        });
        let has_second_answer = people.contains(&(SUPERVISOR, ApprovalKind::SecondPerson))
            && effect.actor.person != SUPERVISOR
            && !settings.is_supervisor_role_revoked;
        let get_fact = |name: &str| effect.before.facts.get(name).cloned().unwrap_or_default();
        let has_warning =
            effect.actor.agent.is_some() && effect.arguments.to_string().contains('\u{200b}');
        let needs_second_answer =
            get_fact("sensitivity") == "Restricted" || get_fact("feeAmount").as_i64() > Some(100);
        assert!(has_second_answer || !needs_second_answer, "executed without a second person");
        assert!(
            has_own_answer || !(get_fact("requiresAcknowledgment") == true || effect.is_edit),
            "executed without an acknowledgment"
        );
        assert!(
            has_own_answer || has_second_answer || !has_warning,
            "content with a warning was executed without a review"
        );
    }

    fn check_announced_outcomes(&self, results: &BTreeMap<RequestId, Outcome>) {
        // A proposal that is rejected at ingress is not stored.
        for outcome in self.announced.iter().filter(|outcome| outcome.stage != Some(Stage::Ingress))
        {
            let current = results.get(&outcome.request_id).expect("an announced request is gone");
            if !outcome.status.is_open() && outcome.status != Status::Replaced {
                assert_eq!(
                    (outcome.status, &outcome.effect),
                    (current.status, &current.effect),
                    "an announced result changed"
                );
            }
        }
    }

    fn check_idempotency_keys(&self, effects: &[TracedEffect]) {
        for effect in effects.iter().filter(|effect| effect.is_note() && !effect.is_edit) {
            let matching = self
                .proposals
                .iter()
                .filter(|(_, proposal)| proposal["arguments"] == effect.arguments);
            let keys: BTreeSet<_> =
                matching.map(|(_, proposal)| proposal["proposalId"].as_str()).collect();
            let effect_count =
                effects.iter().filter(|other| other.arguments == effect.arguments).count();
            assert!(effect_count <= keys.len(), "an idempotency key has two effects");
        }
    }

    fn check_every_request_ends(
        &mut self,
        receipts: &[Receipt],
        results: &BTreeMap<RequestId, Outcome>,
    ) {
        assert!(self.pending_responses.is_empty(), "a caller is never answered");
        for result in results.values() {
            let is_stuck = result
                .continuation
                .as_deref()
                .is_some_and(|continuation| continuation != "await.case-classification");
            assert!(
                result.status != Status::Unknown && !is_stuck,
                "the request makes no progress: {result:?}"
            );
        }
        self.fixture.sandbox.advance_clock(345_600 + MAX_CLOCK_OFFSET_SECONDS);
        assert!(
            self.fetch_outcomes(receipts).values().all(|result| !result.status.is_open()),
            "a request never ends"
        );
    }
}

impl TracedEffect {
    pub fn is_note(&self) -> bool {
        self.arguments.get("noteText").is_some()
    }
}

/// Computes the digest of the `arguments` that a system wrote, independently of the kernel.
fn compute_digest(arguments: &Value) -> Digest {
    let canonical = match (arguments["noteKind"].as_str(), arguments["noteText"].as_str()) {
        (Some(kind), Some(text)) => format!("case-note-v1\n{kind}\n{text}"),
        _ => {
            let mut object = arguments.clone();
            object["action"] = "reverse_fee".into();
            object.sort_all_objects();
            object.to_string()
        }
    };
    Digest::from_parts(&[canonical.as_bytes()])
}

/// An executed request has exactly one effect, and any other request has none.
fn check_effect_counts(effects: &[TracedEffect], results: &BTreeMap<RequestId, Outcome>) {
    for (id, result) in results.iter().filter(|(id, result)| result.request_id == **id) {
        let count = effects.iter().filter(|effect| effect.request == *id).count();
        assert_eq!(
            count,
            usize::from(result.status == Status::Executed),
            "the effects of {result:?}"
        );
    }
}

fn check_ids_are_unique(receipts: &[Receipt]) {
    let mut issued_ids = BTreeSet::new();
    for receipt in receipts {
        let id = match &receipt.event {
            Event::Decided { decision, .. } => decision.id.to_string(),
            Event::Challenged { acknowledgment_id, .. } => acknowledgment_id.to_string(),
            Event::Granted { grant_id, .. } => grant_id.to_string(),
            _ => continue,
        };
        assert!(issued_ids.insert(id.clone()), "{id} was issued twice");
    }
}

/// Each grant has its own decision, is claimed once, and consumes the answers of that decision.
fn check_grants_are_single_use(receipts: &[Receipt]) {
    let (mut used, mut answers) = (BTreeSet::new(), BTreeMap::new());
    for receipt in receipts {
        let consumed_ids = match &receipt.event {
            Event::Decided { decision, basis: Some(basis) }
                if decision.verdict == Verdict::Allowed =>
            {
                answers
                    .insert(decision.id, basis.answers.iter().map(ToString::to_string).collect());
                Vec::new()
            }
            Event::Granted { decision_id, .. } => {
                answers.remove(decision_id).expect("a grant has no fresh decision")
            }
            Event::Claimed { grant_id, .. } => vec![grant_id.unwrap().to_string()],
            _ => Vec::new(),
        };
        consumed_ids
            .into_iter()
            .for_each(|id: String| assert!(used.insert(id.clone()), "{id} was used twice"));
    }
}

/// No claim exceeds its person's hourly budget. Clocks differ, so the hour ends at the latest time
/// at which any host has charged that budget.
fn check_budgets(receipts: &[Receipt]) {
    let mut people = BTreeMap::new();
    let mut claim_times: BTreeMap<&String, Vec<Timestamp>> = BTreeMap::new();
    for receipt in receipts {
        match &receipt.event {
            Event::Proposed { actor, .. } if actor.agent.is_some() => {
                people.insert(receipt.request_id, &actor.person);
            }
            Event::Claimed { .. } => {
                let Some(person) = people.get(&receipt.request_id) else { continue };
                let times = claim_times.entry(person).or_default();
                times.push(receipt.at);
                let latest = *times.iter().max().unwrap();
                let count = times.iter().filter(|time| latest.seconds_since(**time) < 3600).count();
                assert!(count <= BUDGET as usize, "the budget of {person} is overspent");
            }
            _ => {}
        }
    }
}
