//! Takes an accepted request to a decision: it waits in its resource queue and for connector capacity,
//! its facts are read, and policy is evaluated on them.

use super::batch::{Batch, Result};
use crate::connector::compute_facts_key;
use crate::gateway::call::{Task, get_call_capacity};
use crate::gateway::messages::{
    CallOutput, CallResult, FactsPurpose, Input, Job, PendingDecision, Reviewers, Tracking,
    ValidatedRequest,
};
use crate::kernel::{ApprovalKind, Lookup, Request, State};
use crate::store::{Backlog, ResourceQueueHead, StoredRequest};

impl Batch<'_> {
    /// Saves `request` after a transition, and starts its next step if this worker owns it.
    pub(super) fn save_and_advance(&mut self, mut request: StoredRequest) -> Result<()> {
        match request.state() {
            State::Accepted if self.owns(&request) => match self.get_intent(&request)? {
                Some(intent) => self.advance(ValidatedRequest { request, intent }),
                None => self.require_configuration(request, None).map(drop),
            },
            State::Ambiguous if self.owns(&request) => {
                self.save(&mut request)?;
                self.request_settlement(request, None)
            }
            _ => self.save(&mut request),
        }
    }

    /// Starts the fact read for an accepted request, unless it must wait for an earlier write.
    pub(super) fn advance(&mut self, mut flow: ValidatedRequest) -> Result<()> {
        if self.expire_if_due(&mut flow.request)? {
            return Ok(());
        }
        let Some(mut flow) = self.require_configuration(flow.request, Some(flow.intent))? else {
            return Ok(());
        };
        if flow.request.is_caller_executed() {
            return self.decide_without_facts(flow);
        }
        if let Some(origin) = self.context.find_live_origin(&flow.request) {
            return self.transfer_to_origin(flow.request, origin);
        }
        let (id, resource) =
            (flow.request.id, flow.request.action().map_or_default(|action| action.resource));
        if self.get_queue_head(&flow.request)?.is_some_and(|head| head.id != id) {
            self.state.queues.watch(resource, Some((id, flow.intent)));
            // If the request held the queue for an earlier attempt, the queue now has a new head.
            if flow.request.execution_id().is_some() {
                self.state.queues.unblock(resource);
            }
            return self.save(&mut flow.request);
        }
        let backlog = self.store.get_backlog(&flow.request)?;
        if let Some(deferred) = backlog.oldest_deferred
            && !self.state.queues.is_probed(id)
            && !self.state.queues.is_in_progress(id)
        {
            return self.probe_before_write(flow, deferred);
        }
        let connector = self
            .config
            .get_connector(&flow.request)
            .filter(|_| !flow.request.is_retry_delayed(self.now));
        let Some(connector) = connector else {
            return self.decide(flow, Lookup::Unavailable, backlog, PendingDecision::default());
        };
        self.save(&mut flow.request)?;
        // Allow one fact read in flight for each request. A pending read will fail its revision
        // check and be retried; two concurrent reads would invalidate each other (livelock).
        if !self.state.queues.start_progress(id) {
            return Ok(());
        }
        let (tenant, capacity) =
            (flow.request.tenant().unwrap_or_default(), get_call_capacity(&**connector));
        if let permit @ Some(_) =
            self.state.capacity.acquire_or_wait((id, tenant), &flow.intent, capacity)
        {
            let decision = PendingDecision {
                had_unsettled: backlog.has_unsettled,
                has_other_writes: backlog.has_other_writes,
                permit,
                reviewers: None,
            };
            self.start_call(
                connector,
                Task::ReadFacts(flow, FactsPurpose::Decide(decision)),
                self.get_tracking(id),
            );
        }
        Ok(())
    }

    /// Returns the head of the resource queue of `request`, or `None` if it has no queue.
    pub(super) fn get_queue_head(
        &mut self,
        request: &Request,
    ) -> Result<Option<ResourceQueueHead>> {
        let Some(write) = request.action().filter(|_| request.is_ordered_write()) else {
            return Ok(None);
        };
        Ok(self.store.get_queue_head(write.resource)?)
    }

    /// Advances this worker's requests that have got a connector permit or reached the head of a queue.
    pub(super) fn advance_queues(&mut self) -> Result<()> {
        loop {
            let id = if let Some((id, intent)) = self.state.capacity.pop_ready() {
                self.state.queues.end_progress(id);
                self.cache_intent(id, Some(intent));
                id
            } else if let Some(resource) = self.state.queues.pop_unblocked() {
                self.continue_resumptions(resource)?;
                match self.store.get_queue_head(resource)? {
                    Some(head)
                        if head.is_undecided && !self.state.queues.is_in_progress(head.id) =>
                    {
                        head.id
                    }
                    Some(_) => continue,
                    None => {
                        self.state.queues.unwatch(resource);
                        continue;
                    }
                }
            } else {
                return Ok(());
            };
            let request = self.store.require_request(id)?;
            self.advance_if_undecided(request)?;
        }
    }

    fn advance_if_undecided(&mut self, request: StoredRequest) -> Result<()> {
        match *request.state() == State::Accepted && self.owns(&request) {
            true => self.save_and_advance(request),
            false => Ok(()),
        }
    }

    /// Reads the facts of `flow` after the commit, and then runs [`Self::handle_facts`].
    pub(super) fn request_facts(
        &mut self,
        flow: ValidatedRequest,
        purpose: FactsPurpose,
        tracking: Tracking,
    ) -> Result<()> {
        match self.config.get_connector(&flow.request) {
            Some(connector) => {
                self.start_call(connector, Task::ReadFacts(flow, purpose), tracking);
                Ok(())
            }
            None if flow.request.is_caller_executed() => {
                self.handle_facts(flow, purpose, Lookup::without_facts())
            }
            None => self.handle_facts(flow, purpose, Lookup::Unavailable),
        }
    }

    pub(super) fn handle_facts(
        &mut self,
        flow: ValidatedRequest,
        purpose: FactsPurpose,
        lookup: Lookup,
    ) -> Result<()> {
        // Discard a read that was started under a previous worker id, before `reset_worker`. Its
        // request may never have been committed.
        if matches!(purpose, FactsPurpose::Decide(_)) && !self.owns(&flow.request) {
            return Ok(());
        }
        self.cache_intent(flow.request.id, Some(flow.intent.clone()));
        match purpose {
            FactsPurpose::Decide(decision) => self.handle_decision_facts(flow, decision, lookup),
            // The facts were read for an operation that has since changed.
            FactsPurpose::Open(caller, responder)
                if !self.config.has_operation_of(&flow.intent) =>
            {
                self.run_job(&caller, Job::Open(flow.request.id, responder))
            }
            FactsPurpose::Open(caller, responder) => {
                self.handle_open_facts(&caller, &flow.request, &lookup, responder)
            }
            FactsPurpose::ReadResource(caller, responder) => {
                let resource = self.build_resource(&caller, flow.request.id, &lookup);
                self.respond(responder, resource)
            }
            FactsPurpose::ProbeBeforeWrite(write) => {
                self.finish_probe(write);
                self.handle_probe_facts(flow, &lookup, None)
            }
            FactsPurpose::Sweep(token, _) => self.handle_probe_facts(flow, &lookup, Some(token)),
        }
    }

    fn handle_decision_facts(
        &mut self,
        mut flow: ValidatedRequest,
        decision: PendingDecision,
        lookup: Lookup,
    ) -> Result<()> {
        let id = flow.request.id;
        self.state.queues.end_progress(id);
        let is_current = self.store.is_current(&flow.request)?;
        let (head, backlog) =
            (self.get_queue_head(&flow.request)?, self.store.get_backlog(&flow.request)?);
        let is_order_unchanged = backlog.has_unsettled == decision.had_unsettled
            && head.is_none_or(|head| head.id == id);
        let is_decidable = self.loaded.error.is_none()
            && self.config.has_operation_of(&flow.intent)
            && self.config.directory.contains_request_actor(&flow.request);
        if !(is_current && is_order_unchanged && is_decidable) {
            // Something changed during the read, so the facts may be out of date. Read them again.
            drop(decision);
            let request = self.store.require_request(id)?;
            return self.advance_if_undecided(request);
        }
        match self.expire_if_due(&mut flow.request)? {
            true => Ok(()),
            false => self.decide(flow, lookup, backlog, decision),
        }
    }

    /// Evaluates `flow` on `lookup`, and applies the result. The decision, the grant, the budget and
    /// the claim are in one commit, so two requests cannot both take the last unit of a budget, and
    /// no command is sent without its receipts.
    pub(super) fn decide(
        &mut self,
        mut flow: ValidatedRequest,
        lookup: Lookup,
        backlog: Backlog,
        mut pending: PendingDecision,
    ) -> Result<()> {
        if flow.request.end_refresh() {
            let evaluation = self.evaluator().evaluate(&flow, &lookup, Backlog::default())?;
            flow.request.apply_review_evaluation(evaluation, self.now)?;
            return self.save(&mut flow.request);
        }
        let ids_before = self.ids.clone();
        let evaluation = self.evaluator().evaluate(&flow, &lookup, backlog)?;
        let is_escalated =
            evaluation.decision().verdict.approval_kind() == Some(ApprovalKind::SecondPerson);
        let is_caller_executed = flow.request.is_caller_executed();
        if is_escalated
            && (pending.permit.is_some() || is_caller_executed)
            && pending.reviewers.is_none()
        {
            // Finding the reviewers can take a policy evaluation for each person. So this evaluation
            // is discarded, they are computed outside the lock, and the request is evaluated again.
            *self.ids = ids_before;
            if is_caller_executed || flow.request.has_unsaved_events() {
                self.save(&mut flow.request)?;
            }
            flow.request.record_totals(&evaluation);
            pending.reviewers = Some(Reviewers {
                facts: evaluation.fact_snapshot().cloned(),
                config_hash: None,
                people: Vec::new(),
            });
            self.state.queues.start_progress(flow.request.id);
            let tracking = self.get_tracking(flow.request.id);
            let output = CallOutput::Facts(flow, FactsPurpose::Decide(pending), lookup);
            self.post_commit
                .output
                .retries
                .push(Input::CallResult(CallResult { output, tracking }));
            return Ok(());
        }
        let is_first = flow.request.decision().is_none() && flow.request.replaces.is_none();
        let permit = flow.request.apply_evaluation(evaluation, self.now)?;
        if permit.is_none() {
            self.apply_agent_limits(&mut flow, is_first)?;
        }
        let is_agent_write = flow.request.actor.agent.is_some() && backlog.has_other_writes;
        if is_first && is_agent_write && flow.request.status().is_open() {
            self.supersede_earlier_writes(&flow.request)?;
        }
        let Some(permit) = permit else {
            if flow.request.has_baseline() {
                flow.request.facts_key = Some(compute_facts_key(&flow.intent, &self.config.keys));
            }
            return self.save_with_reviewers(&mut flow.request, pending.reviewers);
        };
        if is_caller_executed {
            flow.request.await_claim(permit)?;
            return self.save(&mut flow.request);
        }
        let baseline_reads = match backlog.has_other_writes {
            true => self.plan_baseline_reads(&flow, &lookup)?,
            false => Vec::new(),
        };
        self.claim(flow, permit, baseline_reads, pending.permit)
    }
}
