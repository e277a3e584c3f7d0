//! Keeps the writes to one resource in the order of their proposals, when some of them are deferred.

use super::batch::{Batch, Result};
use super::queues::Resumption;
use super::waiters::Waiter;
use crate::gateway::evaluation::is_behind_earlier_write;
use crate::gateway::messages::{FactsPurpose, QueuedWrite, SweepToken, ValidatedRequest};
use crate::kernel::{Fingerprint, Lookup, Request, RequestId, State};
use crate::store::StoredRequest;

/// The maximum number of deferred writes that one batch resumes on one resource.
const RESUMPTION_SLICE_SIZE: usize = 64;

impl Batch<'_> {
    /// Checks whether the deferred write `deferred_id` can resume, before the later write of `flow`
    /// is decided. That happens once for each time that the later write enters its resource queue.
    pub(super) fn probe_before_write(
        &mut self,
        mut flow: ValidatedRequest,
        deferred_id: RequestId,
    ) -> Result<()> {
        let (id, resource) =
            (flow.request.id, flow.request.action().map_or_default(|action| action.resource));
        self.save(&mut flow.request)?;
        self.state.queues.set_probed(id, true);
        self.state.queues.start_progress(id);
        self.state.queues.watch(resource, Some((id, flow.intent)));
        let write = QueuedWrite { id, resource, worker: self.worker };
        let deferred = self.load_and_expire(deferred_id)?;
        let intent = self.get_intent(&deferred)?;
        if *deferred.state() == State::Deferred {
            match self.require_configuration(deferred, intent)? {
                Some(ValidatedRequest { request, .. }) if is_behind_earlier_write(&request) => {
                    if self.store.get_backlog(&request)?.blocker.is_none() {
                        self.resume_in_order(request, None)?;
                    }
                }
                Some(flow)
                    if !flow.request.is_retry_delayed(self.now)
                        && self.context.find_live_origin(&flow.request).is_none() =>
                {
                    return self.request_facts(
                        flow,
                        FactsPurpose::ProbeBeforeWrite(write),
                        self.get_tracking(id),
                    );
                }
                _ => {}
            }
        }
        self.finish_probe(write);
        Ok(())
    }

    /// Lets the queued `write` continue after its probe.
    pub(super) fn finish_probe(&mut self, write: QueuedWrite) {
        if write.worker == self.worker {
            self.state.queues.end_progress(write.id);
            self.state.queues.unblock(write.resource);
        }
    }

    /// Resumes the deferred request of `flow` if the facts in `lookup` change its decision.
    pub(super) fn handle_probe_facts(
        &mut self,
        flow: ValidatedRequest,
        lookup: &Lookup,
        token: Option<SweepToken>,
    ) -> Result<()> {
        token.clone().into_iter().for_each(|token| self.defer_sweep_completion(token));
        if self.loaded.error.is_none() && self.evaluator().has_decision_changed(&flow, lookup)? {
            self.resume_in_order(flow.request, token)?;
        }
        Ok(())
    }

    /// Queues the deferred `request` for a new decision. For a write, that includes every deferred
    /// write with its order key and tenant, each at the position of its proposal.
    pub(super) fn resume_in_order(
        &mut self,
        request: StoredRequest,
        token: Option<SweepToken>,
    ) -> Result<()> {
        let resource = request.action().map_or_default(|action| action.resource);
        let tokens = Vec::from_iter(token);
        if request.is_ordered_write() {
            // A resumption that is in progress will include this request.
            if let Some(resumption) = self.state.queues.find_resumption(resource, &request) {
                resumption.tokens.extend(tokens);
                resumption.tokens.dedup();
                return Ok(());
            }
            return self
                .resume_slice(resource, Resumption { request, after: RequestId(0), tokens });
        }
        let read = self.resume(request.id, &tokens)?;
        self.save_and_advance(read)
    }

    /// Resumes the next slice of each resumption on `resource` whose last slice has been decided.
    pub(super) fn continue_resumptions(&mut self, resource: Fingerprint) -> Result<()> {
        let head = self.store.get_queue_head(resource)?;
        let resumptions = self.state.queues.take_due_resumptions(resource, head);
        resumptions.into_iter().try_for_each(|resumption| self.resume_slice(resource, resumption))
    }

    fn resume_slice(&mut self, resource: Fingerprint, resumption: Resumption) -> Result<()> {
        self.invalidate_fact_read(resource)?;
        self.state.queues.watch(resource, None);
        self.state.queues.unblock(resource);
        let ids = self.store.list_deferred_writes(
            &resumption.request,
            resumption.after,
            RESUMPTION_SLICE_SIZE,
        )?;
        for id in &ids {
            let mut write = self.resume(*id, &resumption.tokens)?;
            self.save(&mut write)?;
            self.state.queues.set_probed(*id, true);
        }
        match ids.get(RESUMPTION_SLICE_SIZE - 1) {
            Some(last) => self
                .state
                .queues
                .push_resumption(resource, Resumption { after: *last, ..resumption }),
            None => {
                resumption.tokens.into_iter().for_each(|token| self.defer_sweep_completion(token))
            }
        }
        Ok(())
    }

    /// Loads the deferred request `id` and makes this worker its owner, without saving it.
    fn resume(&mut self, id: RequestId, tokens: &[SweepToken]) -> Result<StoredRequest> {
        let mut request = self.store.require_request(id)?;
        request.resume(self.worker);
        for token in tokens {
            self.state.background_requests.insert(id);
            self.wait_until_unowned(&request, Waiter::Sweep(token.clone()))?;
        }
        Ok(request)
    }

    /// Increments the revision of the undecided head of a queue, so that a fact read that it has in
    /// flight is repeated. A resumed write may run before that read returns.
    fn invalidate_fact_read(&mut self, resource: Fingerprint) -> Result<()> {
        if let Some(head) = self.store.get_queue_head(resource)?.filter(|head| head.is_undecided) {
            let mut request = self.store.require_request(head.id)?;
            self.store.save(&mut request, &self.config.keys, self.now)?;
        }
        Ok(())
    }

    /// Records that `write` is now its agent's latest to the resource, so that a copy of an earlier
    /// one is a new action. It stops at the first superseded write, since all before that are too.
    pub(super) fn supersede_earlier_writes(&mut self, write: &Request) -> Result<()> {
        let mut previous_id = self.store.find_previous_write(write)?;
        while let Some(id) = previous_id {
            let mut previous = self.store.require_request(id)?;
            if previous.is_superseded() {
                break;
            }
            previous.supersede();
            self.store.save(&mut previous, &self.config.keys, self.now)?;
            previous_id = self.store.find_previous_write(&previous)?;
        }
        Ok(())
    }
}
