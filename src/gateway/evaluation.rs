//! Gathers the inputs of a decision from the store, and asks the kernel for it. It writes nothing.

use super::config::Config;
use super::messages::{Reviewers, ValidatedRequest};
use crate::kernel::{
    self, Blocker, DecisionContext, Evaluation, FactSnapshot, IdGenerator, Intent, Lookup, Request,
    Timestamp, WriteContext,
};
use crate::store::{Backlog, StoreError, UnitOfWork};

/// The configuration, the store and the time that a decision is made with.
pub(super) struct Evaluator<'a, 'store> {
    pub config: &'a Config,
    pub store: &'a mut UnitOfWork<'store>,
    pub ids: &'a mut IdGenerator,
    pub now: Timestamp,
}

impl Evaluator<'_, '_> {
    /// Evaluates `flow` on the facts in `lookup`, without applying the result.
    pub fn evaluate(
        &mut self,
        flow: &ValidatedRequest,
        lookup: &Lookup,
        backlog: Backlog,
    ) -> Result<Evaluation, StoreError> {
        let (Self { config, now, .. }, request) = (&*self, &flow.request);
        let (config, now) = (*config, *now);
        let budget = self
            .store
            .get_usage_counters(&request.actor.person, now)?
            .remaining_budget(&config.limits, now);
        let mut totals = request.list_totals(&flow.intent, &config.keys);
        self.store.read_totals(&mut totals, now)?;
        // A first decision has no baseline to compare, so it need not know about overwriting.
        let has_history = request.decision().is_some() || request.replaces.is_some();
        let blocker = backlog.blocker.map(|id| self.store.require_request(id)).transpose()?;
        let write = WriteContext {
            overwrites: has_history && config.get_behavior(flow.intent.declaration()).overwrites,
            blocker: blocker.map(|blocker| Blocker {
                own_request: (blocker.actor.caller() == request.actor.caller())
                    .then_some(blocker.id),
            }),
        };
        let context = DecisionContext {
            directory: &config.directory,
            keys: &config.keys,
            lookup,
            budget,
            totals: &totals,
            has_unsettled_execution: backlog.has_unsettled,
            write,
            now,
        };
        Ok(kernel::decide(request, &flow.intent, &context, self.ids))
    }

    /// Evaluates the pending request of `flow` on its stored facts. Returns the result if it would
    /// still wait, but for other people, with fewer answers or on other totals.
    pub fn reevaluate_pending(
        &mut self,
        flow: &ValidatedRequest,
    ) -> Result<Option<Evaluation>, StoreError> {
        let request = &flow.request;
        let evaluation = self.evaluate(flow, &request.rebuild_lookup(), Backlog::default())?;
        let decision = evaluation.decision();
        let is_outdated = evaluation.has_stale_answers()
            || !request.decision().is_some_and(|last| last.has_same_outcome(decision))
            || flow.intent.operation().selects_reviewers_by_time()
                && request.totals() != evaluation.totals();
        Ok((is_outdated && decision.verdict.approval_kind().is_some()).then_some(evaluation))
    }

    /// Whether the deferred request of `flow` would get a different decision on the facts in `lookup`.
    pub fn has_decision_changed(
        &mut self,
        flow: &ValidatedRequest,
        lookup: &Lookup,
    ) -> Result<bool, StoreError> {
        let stored = self.store.require_request(flow.request.id)?;
        if !self.config.has_operation_of(&flow.intent) || !is_same_deferral(&stored, &flow.request)
        {
            return Ok(false);
        }
        let backlog = self.store.get_backlog(&flow.request)?;
        let evaluation = self.evaluate(flow, lookup, backlog)?;
        Ok(!flow
            .request
            .decision()
            .is_some_and(|last| evaluation.decision().has_same_outcome(last)))
    }
}

/// Computes who may review `request` on `facts`.
pub(super) fn compute_reviewers(
    config: &Config,
    (request, intent): (&Request, &Intent),
    facts: Option<FactSnapshot>,
    now: Timestamp,
) -> Reviewers {
    let people = kernel::list_reviewers(request, intent, facts.as_ref(), &config.directory, now);
    Reviewers { facts, config_hash: Some(config.hash), people }
}

/// Whether `request` is deferred behind an earlier write. It can be probed without reading facts.
pub(super) fn is_behind_earlier_write(request: &Request) -> bool {
    request.decision().is_some_and(|decision| decision.reason == kernel::Decision::BLOCKED)
}

/// Whether `current` is still deferred by the decision that deferred `earlier`, an older revision.
pub(super) fn is_same_deferral(current: &Request, earlier: &Request) -> bool {
    let [current_id, earlier_id] =
        [current, earlier].map(|request| request.decision().map(|decision| decision.id));
    *current.state() == kernel::State::Deferred && current_id == earlier_id
}
