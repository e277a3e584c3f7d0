//! Applies the sweeper's work. It was found in a snapshot, so each item is checked again here.

use super::batch::{Batch, Result};
use super::waiters::Waiter;
use crate::gateway::evaluation::is_same_deferral;
use crate::gateway::messages::{Maintenance, MaintenanceSlice, Prefetched, SweepToken};
use crate::gateway::sweep::CALL_RETENTION_SECONDS;
use crate::kernel::State;
use crate::store::StoredRequest;

impl Batch<'_> {
    pub(super) fn apply_maintenance(
        &mut self,
        MaintenanceSlice { items, token, on_commit }: MaintenanceSlice,
    ) -> Result<()> {
        self.defer_sweep_completion(token.clone());
        self.post_commit.responses.push(Box::new(move |failure| {
            _ = on_commit.filter(|_| failure.is_none()).map(|sender| sender.send(()));
        }));
        if self.loaded.mismatch.is_some() {
            return Ok(());
        }
        items.into_iter().try_for_each(|item| self.apply_maintenance_item(item, &token))
    }

    fn apply_maintenance_item(&mut self, item: Maintenance, token: &SweepToken) -> Result<()> {
        let keys = &self.config.keys;
        match item {
            Maintenance::Expire(mut request) => {
                if self.store.is_current(&request)? {
                    self.expire_if_due(&mut request)?;
                }
            }
            Maintenance::ReleaseLease(worker, end) => {
                if self.store.get_lease(worker)? == Some(end) {
                    self.store.set_lease(worker, None);
                }
            }
            Maintenance::TakeOver(Prefetched { request, intent }) => {
                self.cache_intent(request.id, intent);
                self.take_over(request, token)?;
            }
            Maintenance::CheckConfiguration(Prefetched { request, intent }) => {
                self.cache_intent(request.id, intent);
                if self.loaded.error.is_none() && self.store.is_current(&request)? {
                    let intent = self.get_intent(&request)?;
                    self.require_configuration(request, intent)?;
                }
            }
            Maintenance::Resume(Prefetched { request, intent }) => {
                self.cache_intent(request.id, intent);
                if self.loaded.error.is_none()
                    && is_same_deferral(&*self.store.require_request(request.id)?, &request)
                {
                    self.resume_in_order(request, Some(token.clone()))?;
                }
            }
            Maintenance::Reevaluate(mut flow) => {
                if self.loaded.error.is_none()
                    && self.config.has_operation_of(&flow.intent)
                    && self.store.is_current(&flow.request)?
                    && let Some(evaluation) = self.evaluator().reevaluate_pending(&flow)?
                {
                    self.cache_intent(flow.request.id, Some(flow.intent));
                    flow.request.apply_review_evaluation(evaluation, self.now)?;
                    // The sweeper's next scan computes the reviewers, outside the lock.
                    self.save(&mut flow.request)?;
                }
            }
            Maintenance::AssignReviewers(id, reviewers) => {
                let request = self.store.require_request(id)?;
                // If the facts have changed, the decision that read them has assigned the reviewers.
                if self.are_reviewers_current(&reviewers, request.fact_snapshot()) {
                    self.assign_reviewers(&request, Some(reviewers))?;
                }
            }
            Maintenance::FinishAssignment(hash) => self.store.set_reviewers_as_of(hash),
            Maintenance::WriteHistoryBlock(write) => self.store.write_history_block(write),
            Maintenance::DeleteKeylessCall(key) => {
                self.store
                    .delete_keyless_call(key, self.now.plus_seconds(-CALL_RETENTION_SECONDS))?;
            }
            Maintenance::EraseOutput(ended, id, None) => {
                self.store.unschedule_output_erasure(ended, id)
            }
            Maintenance::EraseOutput(ended, id, Some(mut request)) => {
                if self.store.is_current(&request)? {
                    self.store.save(&mut request, keys, self.now)?;
                    self.store.unschedule_output_erasure(ended, id);
                }
            }
            Maintenance::EraseContent(mut request) => {
                if self.store.is_current(&request)? {
                    self.store.erase_content(&mut request, keys, self.now)?;
                }
            }
        }
        Ok(())
    }

    /// Makes this worker the owner of `request`, if that is unchanged and its owner has no valid lease.
    fn take_over(&mut self, mut request: StoredRequest, token: &SweepToken) -> Result<()> {
        let Some(owner) = request.owner().filter(|owner| *owner != self.worker) else {
            return Ok(());
        };
        if self.store.get_lease(owner)?.is_some_and(|end| end > self.now)
            || !self.store.is_current(&request)?
        {
            return Ok(());
        }
        tracing::warn!(event = "request-taken-over", request_id = %request.id, worker = %owner);
        self.context.metrics.takeovers.inc();
        request.take_over(self.worker, self.now);
        self.state.background_requests.insert(request.id);
        self.wait_until_unowned(&request, Waiter::Sweep(token.clone()))?;
        if *request.state() == State::Accepted
            && self.context.find_live_origin(&request) == Some(owner)
        {
            self.defer_for_origin(request)
        } else {
            self.save_and_advance(request)
        }
    }
}
