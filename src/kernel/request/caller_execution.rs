//! The transitions of a request that its caller executes:
//! `Accepted → Granted → CallerClaimed → Executed | Failed | Ambiguous`. No worker owns the request
//! after `Accepted`, so a crash of the gateway changes none of these states.

use super::{Request, State};
use crate::kernel::{
    Claim, Effect, Event, ExternalReason, GrantError, IdGenerator, InvalidTransition, Keyring,
    Observed, Permit, Report, ReportedOutcome, Status, Timestamp, lazy_json,
};

/// The result of a valid [`Report`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReportStatus {
    /// The request has changed.
    Recorded,
    /// The request already had the reported outcome.
    Duplicate,
}

impl Request {
    /// Whether its operation had `executor = "caller"` when it was proposed.
    pub fn is_caller_executed(&self) -> bool {
        self.action().is_some_and(|action| action.is_caller_executed)
    }

    /// Whether it is a write that waits for earlier writes to its resource, and blocks later ones.
    pub fn is_ordered_write(&self) -> bool {
        self.action().is_some_and(|action| action.writes && !action.is_caller_executed)
    }

    /// When the current state times out. `None` if it never does.
    pub fn timeout_at(&self) -> Option<Timestamp> {
        match self.state {
            State::Pending(_) | State::Deferred => Some(self.deadline),
            State::Granted { expires } | State::CallerClaimed { expires } => Some(expires),
            _ => None,
        }
    }

    /// Whether [`Self::timeout_at`] is `now` or earlier.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.timeout_at().is_some_and(|timeout| now >= timeout)
    }

    /// Moves an allowed request to `Granted`, until its deadline or the expiry of its latest answer.
    /// The `permit` is discarded, because the claim makes a new decision.
    pub fn await_claim(&mut self, permit: Permit) -> Result<(), InvalidTransition> {
        self.ensure_not_started()?;
        if permit.request != self.id || !self.is_caller_executed() {
            return Err(InvalidTransition);
        }
        let answer_expiry = self.answers.last().map(|answer| answer.challenge.expires);
        let expires = answer_expiry.map_or(self.deadline, |expiry| expiry.min(self.deadline));
        (self.state, self.owner) = (State::Granted { expires }, None);
        Ok(())
    }

    /// Issues and claims the grant of a `Granted` request. The result must not reach the caller
    /// before this transition is durable.
    pub fn claim_for_caller(
        &mut self,
        permit: Permit,
        ids: &mut IdGenerator,
        keys: &Keyring,
        now: Timestamp,
    ) -> Result<Claim, GrantError> {
        if !matches!(self.state, State::Granted { .. }) {
            return Err(GrantError::AlreadyClaimed);
        }
        let digest = permit.intent.digest();
        let previous_state = std::mem::replace(&mut self.state, State::Accepted);
        let command =
            self.authorize(permit, ids, keys, now).inspect_err(|_| self.state = previous_state)?;
        self.state = State::CallerClaimed { expires: command.expires() };
        // A duplicate under a new key is now a new action. If it joined this request, a missing
        // report would block that action indefinitely.
        self.dedup_key = None;
        Ok(Claim {
            request_id: self.id,
            execution_id: command.execution_id(),
            tool: command.content().tool.clone(),
            arguments: command.content().arguments.clone(),
            digest,
            expires: command.expires(),
        })
    }

    /// Moves a claimed request to `Ambiguous` if its grant has expired without a report. Returns
    /// whether it did.
    pub(super) fn time_out_report(&mut self, now: Timestamp) -> bool {
        match (&self.state, self.execution_id()) {
            (State::CallerClaimed { expires }, Some(execution_id)) if now >= *expires => {
                let event = Event::Ambiguous {
                    execution_id,
                    reason_code: ExternalReason::NOT_REPORTED.into(),
                };
                self.release_with_state(State::Ambiguous, event);
                true
            }
            _ => false,
        }
    }

    /// Records the caller's `report`, however late it is. It fails if the request was not claimed
    /// under the report's execution id, or has ended with another status.
    pub fn record_report(
        &mut self,
        Report { execution_id, outcome, output }: Report,
        keys: &Keyring,
        now: Timestamp,
    ) -> Result<ReportStatus, InvalidTransition> {
        if !self.is_caller_executed() || !self.execution_probe().executions.contains(&execution_id)
        {
            return Err(InvalidTransition);
        }
        let (status, observed) = match outcome {
            ReportedOutcome::Executed => (Status::Executed, Some(Observed::Reported)),
            ReportedOutcome::Errored => (Status::Errored, Some(Observed::Errored)),
            ReportedOutcome::Failed => (Status::Failed, None),
        };
        let output = match &self.state {
            State::CallerClaimed { .. } | State::Ambiguous => lazy_json::escape(output),
            _ if self.status() == status => return Ok(ReportStatus::Duplicate),
            // `failed` means that nothing ran, so the report overrides a person's finding. It stores
            // no output, because the content of an ended request may already have been erased.
            State::Failed(reason) if reason.code() == ExternalReason::FOUND_NOT_WRITTEN => {
                serde_json::Value::Null
            }
            _ => return Err(InvalidTransition),
        };
        let by = self.actor.caller().to_owned();
        self.events.push(Event::CallerReported { execution_id, by, outcome });
        // After a restore, the id may be one that only the probe has.
        if self.attempts.restored.take().is_some() {
            self.executions.push(execution_id);
        }
        match observed {
            Some(observed) => {
                let effect = Effect { output, ..Effect::new(execution_id, observed) };
                self.complete(effect.into(), keys, now)
            }
            None => {
                let reason = ExternalReason::CALLER_FAILURE;
                self.refusal = Some(output).filter(|output| !output.is_null());
                self.fail(execution_id, reason, ExternalReason::from_code(reason), now)
            }
        }
        Ok(ReportStatus::Recorded)
    }
}
