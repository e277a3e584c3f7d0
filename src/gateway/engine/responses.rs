//! Responds to callers: always after the commit, and for a request in progress, once it is unowned.

use super::batch::{Batch, Result};
use super::waiters::Waiter;
use crate::gateway::error::{Error, JobError};
use crate::gateway::messages::{Job, SweepToken, send_error};
use crate::gateway::outcome::build_outcome;
use crate::gateway::pending::Responder;
use crate::gateway::views::{AcknowledgmentStatus, Answered};
use crate::kernel::{Outcome, RequestId, State};
use crate::store::StoredRequest;

const ERASED_REPLAY_NOTICE: &str = " That is the result of the earlier request with this key. Its content has been erased, so this proposal was not compared with it, and nothing ran now. Use a new key for a new action.";

impl Batch<'_> {
    /// Sends `result` after the commit. A [`JobError::Fatal`] is sent at once, and fails the batch.
    pub(super) fn respond<T: Send + 'static>(
        &mut self,
        responder: Responder<T>,
        result: Result<T, JobError>,
    ) -> Result<()> {
        let result = match result {
            Ok(value) => Ok(value),
            Err(JobError::Refused(error)) => Err(error),
            Err(JobError::Fatal(error)) => {
                send_error(responder, &Error::from(&error));
                return Err(error);
            }
        };
        let send = move |failure: Option<&Error>| {
            drop(responder.send(failure.cloned().map_or(result, Err)))
        };
        self.post_commit.responses.push(Box::new(send));
        Ok(())
    }

    /// Sends the result of `request` once it is unowned, or else sends the error.
    pub(super) fn respond_with_outcome(
        &mut self,
        request: Result<StoredRequest, JobError>,
        responder: Responder<Outcome>,
    ) -> Result<()> {
        match request {
            Ok(request) => self.wait_until_unowned(&request, Waiter::Outcome(responder)),
            Err(error) => self.respond(responder, Err(error)),
        }
    }

    /// Handles `waiter` now if `request` is unowned, and otherwise when it becomes so.
    pub(super) fn wait_until_unowned(
        &mut self,
        request: &StoredRequest,
        waiter: Waiter,
    ) -> Result<()> {
        if request.owner().is_some() {
            self.state.waiters.insert(request.id, waiter);
            return Ok(());
        }
        match (request.state(), waiter) {
            (State::Joined(next), Waiter::Outcome(responder))
            | (State::Joined(next) | State::Replaced(next), Waiter::Replay(responder)) => {
                self.wait_for_replacement(*next, Waiter::Replay(responder))
            }
            (State::Replaced(next), waiter @ Waiter::Replaced(..)) => {
                self.wait_for_replacement(*next, waiter)
            }
            (State::Replaced(next), Waiter::Outcome(responder)) => {
                match build_outcome(&mut self.store, self.config, request) {
                    Ok(original) => self
                        .wait_for_replacement(*next, Waiter::Replaced(original.into(), responder)),
                    Err(error) => self.respond(responder, Err(error.into())),
                }
            }
            (_, waiter) => self.complete_waiter(request, waiter),
        }
    }

    fn wait_for_replacement(&mut self, id: RequestId, waiter: Waiter) -> Result<()> {
        match self.resolve_replacement(id) {
            Ok(request) => self.wait_until_unowned(&request, waiter),
            Err(JobError::Refused(error)) => {
                waiter.fail(&error);
                Ok(())
            }
            Err(JobError::Fatal(error)) => {
                waiter.fail(&Error::from(&error));
                Err(error)
            }
        }
    }

    /// Follows request `id` through every edit and join, and returns the request at the end.
    pub(super) fn resolve_replacement(
        &mut self,
        mut id: RequestId,
    ) -> Result<StoredRequest, JobError> {
        loop {
            let mut request = self.store.require_request(id)?;
            self.expire_if_due(&mut request)?;
            match request.state() {
                State::Replaced(next) | State::Joined(next) => id = *next,
                _ => return Ok(request),
            }
        }
    }

    fn complete_waiter(&mut self, request: &StoredRequest, waiter: Waiter) -> Result<()> {
        let mut get_outcome = |replayed| {
            Ok::<_, JobError>(Outcome {
                replayed,
                ..build_outcome(&mut self.store, self.config, request)?
            })
        };
        match waiter {
            Waiter::Outcome(responder) => {
                let outcome = get_outcome(false);
                self.respond(responder, outcome)
            }
            Waiter::Replay(responder) => {
                let outcome = get_outcome(true).map(|mut outcome| {
                    if request.is_erased() {
                        outcome.message.push_str(ERASED_REPLAY_NOTICE);
                    }
                    outcome
                });
                self.respond(responder, outcome)
            }
            Waiter::Replaced(original, responder) => {
                let outcome = get_outcome(false)
                    .map(|outcome| Outcome { replacement: Some(outcome.into()), ..*original });
                self.respond(responder, outcome)
            }
            Waiter::Answer(id, responder) => {
                let stale = request.stale_answer().filter(|stale| stale.acknowledgment_id == id);
                let reception = stale
                    .cloned()
                    .map_or(AcknowledgmentStatus::Accepted, AcknowledgmentStatus::Stale);
                let answered = get_outcome(false).map(|outcome| Answered { reception, outcome });
                self.respond(responder, answered)
            }
            Waiter::AlreadyResolved(responder) => {
                let answered = get_outcome(true).map(|outcome| Answered {
                    reception: AcknowledgmentStatus::AlreadyResolved,
                    outcome,
                });
                self.respond(responder, answered)
            }
            Waiter::Job(caller, job) => self.run_job(&caller, job),
            Waiter::Challenge(caller, lookup, responder) => {
                match self.authorize(&caller, request.id) {
                    Ok(authorized)
                        if !authorized.request.is_refreshing()
                            && self.context.find_live_origin(request).is_some() =>
                    {
                        self.respond_with_challenge(&caller, authorized, &lookup, responder)
                    }
                    // Without a live origin, `lookup` would replace the newer facts of the refresh.
                    Ok(_) => self.run_job(&caller, Job::Open(request.id, responder)),
                    Err(error) => self.respond(responder, Err(error)),
                }
            }
            Waiter::Sweep(token) => {
                self.defer_sweep_completion(token);
                Ok(())
            }
        }
    }

    /// Handles the waiters of `request`, if it is unowned.
    pub(super) fn notify_waiters(&mut self, request: &StoredRequest) -> Result<()> {
        if request.owner().is_some() {
            return Ok(());
        }
        // Every waiter is handled, even after an error, so that each gets a response.
        let waiters = self.state.waiters.take(request.id);
        waiters
            .into_iter()
            .map(|waiter| self.wait_until_unowned(request, waiter))
            .fold(Ok(()), Result::and)
    }

    /// Keeps the sweep of `token` from finishing until this batch has committed.
    pub(super) fn defer_sweep_completion(&mut self, token: SweepToken) {
        let release =
            move |failure: Option<&Error>| failure.into_iter().for_each(|error| token.fail(error));
        self.post_commit.responses.push(Box::new(release));
    }
}
