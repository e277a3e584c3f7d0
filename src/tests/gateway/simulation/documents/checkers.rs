//! The checkers. The ground truth is the documents' histories, and the receipts of every store that has
//! been in use, including those that a restore has since replaced.

use std::collections::{BTreeMap, BTreeSet};

use countersign::kernel::*;

use super::TENANTS;
use super::system::{Revision, SystemState};
use crate::simulation::seeds::Coverage;
use crate::support::ANALYST;

/// The situations that a run must reach for the checkers to be meaningful.
pub const COVERAGE_POINTS: [&str; 11] = [
    "EARLIER_WRITE_DEFERRED",
    "RESOURCE_CHANGED",
    "BASELINE_UNKNOWN",
    "RESTORED_FROM_BACKUP",
    "effect after a deferral",
    "overwrite after the caller's own write",
    "effect in tenant-b",
    "effect on a system with no fence",
    "claim while clocks differ by more than the lease",
    "claim while the other host has the analyst in another tenant",
    "claim while the other host has a broken file",
];

/// The state of the host that wrote some receipts.
#[derive(Clone, Copy)]
pub struct HostState {
    /// The tenant of `ANALYST` in its configuration.
    pub analyst_tenant: &'static str,
    /// Whether the other host's clock differs by more than the lease.
    pub is_skewed: bool,
    /// Whether the other host has `ANALYST` in another tenant.
    pub has_tenant_mismatch: bool,
    /// Whether the other host's configuration does not load.
    pub has_broken_peer: bool,
}

/// The state of one request, derived from its receipts.
#[derive(Debug)]
pub struct RequestTrace {
    caller: String,
    tenant: &'static str,
    /// How many restores preceded it.
    epoch: usize,
    reasons: BTreeSet<String>,
    was_deferred: bool,
    /// It has waited for a person, so later writes may overtake it.
    may_be_overtaken: bool,
    /// The version at its first decision, which is `None` if that had no facts.
    first_decision: Option<Option<usize>>,
    /// The version at its first decision that had facts.
    baseline: Option<usize>,
    has_answer: bool,
    executions: BTreeSet<ExecutionId>,
}

#[derive(Default)]
pub struct Trace {
    pub requests: BTreeMap<RequestId, RequestTrace>,
    /// Each request that a caller was shown, with the caller's tenant at that time.
    pub disclosures: Vec<(&'static str, RequestId)>,
    pub announced: Vec<Outcome>,
    /// For each restore, whether the replaced store was readable.
    restores: Vec<bool>,
    /// The state of the host that first claimed each execution.
    claims: BTreeMap<ExecutionId, HostState>,
}

impl Trace {
    /// Adds `receipts`, which a host in the state `host` has written. A repeated one changes nothing.
    pub fn record(&mut self, receipts: &[Receipt], host: HostState) {
        for Receipt { request_id, event, .. } in receipts {
            let Some(id) = *request_id else { continue };
            if let Event::Proposed { actor, .. } = event {
                self.requests.entry(id).or_insert_with(|| RequestTrace {
                    caller: actor.caller().into(),
                    tenant: if actor.person == ANALYST { host.analyst_tenant } else { TENANTS[0] },
                    epoch: self.restores.len(),
                    reasons: BTreeSet::new(),
                    was_deferred: false,
                    may_be_overtaken: false,
                    first_decision: None,
                    baseline: None,
                    has_answer: false,
                    executions: BTreeSet::new(),
                });
            }
            let Some(request) = self.requests.get_mut(&id) else { continue };
            request.reasons.insert(event.reason().into());
            match event {
                Event::Decided { decision, basis } => {
                    let version = basis.as_ref().and_then(|basis| basis.version.as_ref());
                    let version = version.map(|version| version.parse().unwrap());
                    request.first_decision.get_or_insert(version);
                    request.baseline = request.baseline.or(version);
                    request.was_deferred |= decision.verdict == Verdict::Deferred;
                    request.may_be_overtaken |= decision.verdict.approval_kind().is_some();
                }
                Event::Answered { .. } => request.has_answer = true,
                Event::Claimed { execution_id, .. } => {
                    request.executions.insert(*execution_id);
                    self.claims.entry(*execution_id).or_insert(host);
                }
                _ => {}
            }
        }
    }

    pub fn record_restore(&mut self, carries_over: bool) {
        self.restores.push(carries_over);
    }

    pub fn count_effects(&self, id: RequestId, system: &SystemState) -> usize {
        let executions = &self.requests[&id].executions;
        executions.iter().filter(|execution| system.has_applied(**execution)).count()
    }

    /// The requests that claimed a revision's execution. There are several if a restore lost one.
    fn find_authors(&self, revision: &Revision) -> Vec<(RequestId, &RequestTrace)> {
        let has_claimed = |request: &RequestTrace| {
            revision.execution.is_some_and(|execution| request.executions.contains(&execution))
        };
        let authors = self.requests.iter().filter(|(_, request)| has_claimed(request));
        authors.map(|(id, request)| (*id, request)).collect()
    }

    pub fn check(&self, system: &SystemState, coverage: &Coverage) {
        self.check_tenants();
        for history in system.histories.values() {
            self.check_single_effects(history);
            self.check_order(history);
            self.check_overwrites(history, coverage);
        }
        self.check_statuses(system);
        for host in self.claims.values() {
            coverage.record_point_if(
                host.is_skewed,
                "claim while clocks differ by more than the lease",
            );
            coverage.record_point_if(
                host.has_tenant_mismatch,
                "claim while the other host has the analyst in another tenant",
            );
            coverage.record_point_if(
                host.has_broken_peer,
                "claim while the other host has a broken file",
            );
        }
        for (id, request) in &self.requests {
            let has_effect = self.count_effects(*id, system) > 0;
            let reached = COVERAGE_POINTS.into_iter().filter(|point| match *point {
                "effect after a deferral" => has_effect && request.was_deferred,
                "effect in tenant-b" => has_effect && request.tenant == "tenant-b",
                "effect on a system with no fence" => has_effect && system.is_weak,
                reason => request.reasons.contains(reason),
            });
            reached.for_each(|point| coverage.record_point(point));
        }
    }

    /// No content crosses tenants.
    fn check_tenants(&self) {
        for (tenant, id) in &self.disclosures {
            let owner = self.requests[id].tenant;
            assert!(owner == *tenant, "{id} of {owner} was shown to another tenant");
        }
    }

    /// No key has two effects in a tenant, also across a restore. The one exception is a key that
    /// neither store has any more, and whose first execution did not apply.
    fn check_single_effects(&self, history: &[Revision]) {
        let mut earlier: BTreeMap<(&str, &str), &RequestTrace> = BTreeMap::new();
        for revision in history {
            let Some(&(id, request)) = self.find_authors(revision).first() else { continue };
            if let Some(first) = earlier.insert((&revision.text, request.tenant), request) {
                let epochs = first.epoch.min(request.epoch)..;
                let was_lost = self.restores[epochs].contains(&false);
                let is_permitted =
                    was_lost && first.executions.len() + request.executions.len() > 2;
                assert!(is_permitted, "{id} ran twice: {first:?} {request:?}");
            }
        }
    }

    /// Writes to a resource apply in the order of their proposals, unless the earlier one has waited
    /// for a person.
    fn check_order(&self, history: &[Revision]) {
        let mut latest_by_tenant = BTreeMap::new();
        for revision in history {
            let [(id, request)] = self.find_authors(revision)[..] else { continue };
            let latest: &mut Option<RequestId> =
                latest_by_tenant.entry(request.tenant).or_default();
            let spans_restore = latest.is_some_and(|id| self.requests[&id].epoch != request.epoch)
                || request.reasons.contains(Decision::RESTORED);
            let is_in_order = *latest < Some(id) || request.may_be_overtaken || spans_restore;
            assert!(is_in_order, "{id} ran out of order, after {latest:?}: {request:?}");
            *latest = Some(id).max(*latest);
        }
    }

    /// An overwrite replaces only what its proposal was based on and its caller's earlier writes.
    /// One that had no facts when it was proposed needs a person's answer.
    fn check_overwrites(&self, history: &[Revision], coverage: &Coverage) {
        for (index, revision) in history.iter().enumerate().filter(|(_, each)| each.overwrites) {
            let [(id, request)] = self.find_authors(revision)[..] else { continue };
            let is_unreviewed = request.first_decision == Some(None) && !request.has_answer;
            assert!(!is_unreviewed, "{id} may have replaced an unreviewed change: {request:?}");
            // A restore can reset a request to before its first facts, and then asks a person.
            if request.reasons.contains(Decision::RESTORED) && request.has_answer {
                continue;
            }
            for replaced in &history[request.baseline.unwrap()..index] {
                let is_own = self
                    .find_authors(replaced)
                    .iter()
                    .any(|(author_id, author)| *author_id < id && author.caller == request.caller);
                assert!(is_own, "{id} replaced an unreviewed change: {replaced:?}");
                coverage.record_point("overwrite after the caller's own write");
            }
        }
    }

    /// `executed` was announced only with an effect, and `failed` or `denied` only without one.
    fn check_statuses(&self, system: &SystemState) {
        for outcome in &self.announced {
            let request = &self.requests[&outcome.request_id];
            let has_effect = self.count_effects(outcome.request_id, system) > 0;
            // A restore reopens a request, and may give its execution ids to another.
            let is_reopened = request.reasons.contains(Decision::RESTORED)
                || self.restores[request.epoch..].contains(&false);
            match outcome.status {
                Status::Executed => {
                    // After a restore, it can be the effect of a lost request with the same key.
                    let execution = outcome.effect.as_ref().unwrap().execution_id;
                    let is_correct = has_effect || is_reopened && system.has_applied(execution);
                    assert!(is_correct, "no effect: {outcome:?} {request:?}");
                    assert!(!outcome.message.contains("not run"), "{outcome:?}");
                }
                Status::Failed | Status::Denied if !is_reopened => {
                    assert!(!has_effect, "an effect: {outcome:?} {request:?}");
                }
                _ => {}
            }
        }
    }
}
