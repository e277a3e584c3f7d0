//! The state of one batch, and the operations on requests that every part of the engine uses.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::state::WorkerState;
use crate::connector::Connector;
use crate::gateway::call::{Call, Task};
use crate::gateway::config::{Config, ConfigSnapshot};
use crate::gateway::context::Context;
use crate::gateway::error::{BatchError, Error};
use crate::gateway::evaluation::{Evaluator, compute_reviewers};
use crate::gateway::messages::{Input, Reviewers, Tracking, send_error};
use crate::gateway::opened_review::OpenedReview;
use crate::kernel::{
    self, ApprovalKind, IdGenerator, Intent, Request, RequestId, State, Timestamp, WorkerId,
};
use crate::store::{StoreError, StoredRequest, UncommittedReceipts, UnitOfWork};

pub(super) type Result<T, E = BatchError> = std::result::Result<T, E>;

/// Sends one response after the batch. Its argument is the error, if the batch failed.
pub(super) type Response = Box<dyn FnOnce(Option<&Error>) + Send>;

/// What a committed batch leaves for the driver to do.
#[derive(Default)]
pub(in crate::gateway) struct BatchOutput {
    pub calls: Vec<Call>,
    /// Inputs to prepare outside the lock and to process again.
    pub retries: Vec<Input>,
    /// Whether anything that a screen shows may have changed.
    pub has_changes: bool,
}

/// Work that runs during a batch's commit. It changes nothing, and is discarded if the commit fails.
pub(in crate::gateway) enum ConcurrentRead {
    /// The fact read for a decision.
    Facts(Call),
    /// The response to an open, with the result of [`WriteSet::copy_receipts`].
    ///
    /// [`WriteSet::copy_receipts`]: crate::store::WriteSet::copy_receipts
    Review(OpenedReview, Option<UncommittedReceipts>),
}

/// Everything that must not happen before the batch has committed.
#[derive(Default)]
pub(super) struct PostCommitActions {
    pub responses: Vec<Response>,
    pub reviews: Vec<OpenedReview>,
    pub output: BatchOutput,
}

impl PostCommitActions {
    /// Sends `error` to every caller, and makes no call.
    pub fn fail(self, error: &Error) {
        self.responses.into_iter().for_each(|respond| respond(Some(error)));
        let call_results =
            self.output.calls.into_iter().map(|call| Input::CallResult(call.time_out().0));
        call_results.chain(self.output.retries).for_each(|input| input.fail(error));
        self.reviews.into_iter().for_each(|review| send_error(review.responder, error));
    }
}

/// The computation between a batch's load and its commit. The engine's other files extend it.
pub(super) struct Batch<'a> {
    pub context: &'a Context,
    pub loaded: &'a ConfigSnapshot,
    /// The configuration in `loaded`.
    pub config: &'a Config,
    pub store: UnitOfWork<'a>,
    pub state: &'a mut WorkerState,
    pub ids: &'a mut IdGenerator,
    pub worker: WorkerId,
    pub now: Timestamp,
    pub post_commit: &'a mut PostCommitActions,
    /// The validated content that came with the inputs.
    intents: BTreeMap<RequestId, Arc<Intent>>,
}

impl<'a> Batch<'a> {
    pub fn new(
        context: &'a Context,
        loaded: &'a ConfigSnapshot,
        store: UnitOfWork<'a>,
        (state, ids): (&'a mut WorkerState, &'a mut IdGenerator),
        now: Timestamp,
        effects: &'a mut PostCommitActions,
    ) -> Self {
        let (config, worker, intents) = (&*loaded.config, context.worker(), BTreeMap::new());
        Self {
            context,
            loaded,
            config,
            store,
            state,
            ids,
            worker,
            now,
            post_commit: effects,
            intents,
        }
    }

    pub fn evaluator(&mut self) -> Evaluator<'_, 'a> {
        Evaluator { config: self.config, store: &mut self.store, ids: self.ids, now: self.now }
    }

    pub fn owns(&self, request: &Request) -> bool {
        request.owner() == Some(self.worker)
    }

    /// Makes `intent` available to [`Self::get_intent`] for the rest of the batch.
    pub fn cache_intent(&mut self, id: RequestId, intent: Option<Arc<Intent>>) {
        self.intents.extend(intent.map(|intent| (id, intent)));
    }

    /// Returns the validated content of `request`. It validates under the lock only if no input
    /// carries an intent for the current operation.
    pub fn get_intent(&mut self, request: &Request) -> Result<Option<Arc<Intent>>, StoreError> {
        let queued = request
            .action()
            .and_then(|action| self.state.queues.take_intent(action.resource, request.id));
        let known = queued.or_else(|| self.intents.get(&request.id).cloned());
        let intent = match known.filter(|intent| self.config.has_operation_of(intent)) {
            Some(intent) => Some(intent),
            None => match self.config.validate_stored(&mut self.store, request) {
                // Without an intent the request is denied, so that it blocks no later write.
                Err(error @ StoreError::CorruptRequest { .. }) => {
                    tracing::error!(event = "content-corrupt", request_id = %request.id, error = %error);
                    None
                }
                result => result?,
            },
        };
        self.cache_intent(request.id, intent.clone());
        Ok(intent)
    }

    /// Loads a request that must exist, and expires it if it is overdue.
    pub fn load_and_expire(&mut self, id: RequestId) -> Result<StoredRequest> {
        let mut request = self.store.require_request(id)?;
        self.expire_if_due(&mut request)?;
        Ok(request)
    }

    /// Expires and saves `request` if it is overdue. Returns whether it was. If only the answer of
    /// a granted request has expired, it is decided again, and the result is false.
    pub fn expire_if_due(&mut self, request: &mut StoredRequest) -> Result<bool> {
        if self.loaded.mismatch.is_some() {
            return Ok(false);
        }
        let has_expired = request.expire_if_due(self.now);
        if has_expired {
            self.save(request)?;
        } else if matches!(request.state(), State::Granted { .. }) && request.is_overdue(self.now) {
            self.expire_answer(request)?;
        }
        Ok(has_expired)
    }

    /// Saves `request`. If it is now unowned, this notifies its waiters and unblocks its resource.
    pub fn save(&mut self, request: &mut StoredRequest) -> Result<()> {
        self.save_with_reviewers(request, None)
    }

    /// Like [`Self::save`]. If `request` is escalated, it is assigned to `reviewers`.
    pub fn save_with_reviewers(
        &mut self,
        request: &mut StoredRequest,
        reviewers: Option<Reviewers>,
    ) -> Result<()> {
        let needs_assignment = request.has_unsaved_status() || reviewers.is_some();
        let previous_phase = request.saved_phase();
        self.store.save(request, &self.config.keys, self.now)?;
        if !self.owns(request) {
            self.state.queues.set_probed(request.id, false);
            self.state.background_requests.remove(&request.id);
        }
        if needs_assignment {
            self.assign_reviewers(request, reviewers)?;
        }
        self.add_notifications(request, previous_phase)?;
        if let Some(action) = request.action().filter(|_| request.owner().is_none()) {
            let intent = self.state.queues.take_intent(action.resource, request.id);
            self.cache_intent(request.id, intent);
            self.state.queues.unblock(action.resource);
        }
        self.notify_waiters(request)
    }

    /// Whether `reviewers` were computed on `facts` and under this batch's configuration.
    pub fn are_reviewers_current(
        &self,
        reviewers: &Reviewers,
        facts: Option<&kernel::FactSnapshot>,
    ) -> bool {
        reviewers.config_hash == Some(self.config.hash) && reviewers.facts.as_ref() == facts
    }

    /// Puts `request`, if it is escalated, in the review queue of everyone who may still answer it.
    /// They are computed here only if `precomputed` is missing or out of date.
    pub fn assign_reviewers(
        &mut self,
        request: &Request,
        precomputed: Option<Reviewers>,
    ) -> Result<()> {
        if *request.state() == State::Pending(ApprovalKind::Acknowledgment) {
            for approver in request.iter_approvers() {
                let intent = self.get_intent(request)?;
                let directory = &self.config.directory;
                if directory.is_representative(approver, request, intent.as_deref(), self.now) {
                    self.store.enqueue_approved(request, approver);
                }
            }
        }
        if *request.state() != State::Pending(ApprovalKind::SecondPerson) {
            return Ok(());
        }
        let reviewers = match precomputed
            .filter(|reviewers| self.are_reviewers_current(reviewers, request.fact_snapshot()))
        {
            Some(reviewers) => reviewers,
            None => {
                let Some(intent) = self.get_intent(request)? else { return Ok(()) };
                compute_reviewers(
                    self.config,
                    (request, &intent),
                    request.fact_snapshot().cloned(),
                    self.now,
                )
            }
        };
        let should_offer =
            kernel::should_offer_review(request, &reviewers.people, &self.config.directory);
        self.store.set_reviewers(
            request,
            reviewers.people.iter().filter(should_offer),
            self.config.hash,
        );
        Ok(())
    }

    /// Returns how to count a read that is made for request `id`.
    pub fn get_tracking(&self, id: RequestId) -> Tracking {
        if self.state.background_requests.contains(&id) {
            Tracking::Background
        } else {
            Tracking::Foreground
        }
    }

    /// Makes a connector call after the commit, or for a decision's facts, during it.
    pub fn start_call(&mut self, connector: &Arc<dyn Connector>, task: Task, tracking: Tracking) {
        self.post_commit.output.calls.push(Call { connector: connector.clone(), task, tracking });
    }
}
