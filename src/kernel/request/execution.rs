//! The execution transitions of a request: `Accepted → Claimed → Executed | Failed | Ambiguous`,
//! and back to `Accepted` for a retry.

use super::{Request, State};
use crate::kernel::{
    Command, Declaration, Effect, Event, ExecutionId, ExecutionResult, ExternalReason, Grant,
    GrantError, GrantId, IdGenerator, InvalidTransition, Keyring, ManualResolution, Observed,
    Permit, Refusal, Timestamp, WorkerId,
};

impl Request {
    /// Issues a grant for `permit` and claims it. A read is claimed without a grant.
    pub fn authorize(
        &mut self,
        permit: Permit,
        ids: &mut IdGenerator,
        keys: &Keyring,
        now: Timestamp,
    ) -> Result<Command, GrantError> {
        if permit.intent.declaration().writes {
            return self.claim(Grant::issue(permit, ids, keys), keys, now);
        }
        if self.state != State::Accepted || permit.request != self.id {
            return Err(GrantError::AlreadyClaimed);
        }
        let command = Command::for_read(permit, ids.next_read_execution_id());
        self.begin_execution(&command, None);
        Ok(command)
    }

    /// Verifies and consumes `grant`, clears the answers, and moves to `Claimed`. The command must
    /// not reach a connector before this transition is durable.
    pub fn claim(
        &mut self,
        grant: Grant,
        keys: &Keyring,
        now: Timestamp,
    ) -> Result<Command, GrantError> {
        if self.state != State::Accepted {
            return Err(GrantError::AlreadyClaimed);
        }
        let id = grant.id;
        let granted = Event::Granted {
            grant_id: id,
            decision_id: grant.decision,
            audience: grant.audience().to_owned(),
            not_before: grant.not_before,
            expires: grant.expires,
            max_uses: 1,
            key_id: grant.mac_tag.key,
            budget_claimed: self.actor.agent.is_some(),
        };
        let execution = self.derive_execution_id(self.attempts.next_number, keys);
        let command = grant.into_command(self, execution, keys, now)?;
        self.attempts.next_number = self.attempts.next_number.saturating_add(1);
        self.events.push(granted);
        self.claim_totals(now);
        self.begin_execution(&command, Some(id));
        Ok(command)
    }

    fn begin_execution(&mut self, command: &Command, grant_id: Option<GrantId>) {
        let connector = command.declaration().executor_label().to_owned();
        self.events.push(Event::Claimed {
            execution_id: command.execution_id(),
            grant_id,
            connector,
        });
        self.executions.push(command.execution_id());
        self.attempts.retry_delay = None;
        self.answers.clear();
        self.challenges.clear();
        self.state = State::Claimed;
    }

    /// Applies a connector's `result` for `execution`, even if it arrives late. If the request must
    /// be decided again or settled, `worker` becomes its owner. Returns whether the request
    /// changed.
    pub fn apply_execution_result(
        &mut self,
        execution: ExecutionId,
        result: ExecutionResult,
        declared: Option<&Declaration>,
        (worker, keys): (WorkerId, &Keyring),
        now: Timestamp,
    ) -> bool {
        if self.execution_id() != Some(execution) {
            return false;
        }
        let is_in_flight = matches!(self.state, State::Claimed | State::Ambiguous);
        let is_attested =
            matches!(&self.state, State::Executed(effect) if effect.observed == Observed::Attested);
        if is_in_flight && result.is_certainly_unwritten() {
            self.refund_totals();
        }
        match result {
            // A confirmation from the external system overrides a manual resolution or a failure.
            ExecutionResult::Completed(effect)
                if is_in_flight || is_attested || matches!(self.state, State::Failed(_)) =>
            {
                self.complete(effect, keys, now)
            }
            _ if !is_in_flight => return false,
            ExecutionResult::NotWritten if self.is_restored() => {
                self.skip_fenced_attempts();
                self.release_restored(execution, worker)
            }
            ExecutionResult::Refused(Refusal { reason, output }) => {
                self.refusal = Some(output).filter(|output| !output.is_null());
                self.fail(execution, &reason, ExternalReason::for_failure(declared, &reason), now)
            }
            ExecutionResult::Conflict => self.retry(execution, "VERSION_CONFLICT", worker, now),
            ExecutionResult::NotWritten => self.retry(execution, "NOT_WRITTEN", worker, now),
            ExecutionResult::RetryAfter(seconds) => {
                self.attempts.retry_delay = Some((seconds, now.plus_seconds(seconds.into())));
                self.retry(execution, "SYSTEM_BUSY", worker, now)
            }
            _ if self.state == State::Claimed => {
                self.handle_lost_result(execution, "REPLY_LOST", worker, now)
            }
            // Settling was inconclusive, so the request stays `Ambiguous` and becomes unowned.
            _ => return self.owner.take_if(|owner| *owner == worker).is_some(),
        }
        true
    }

    /// Makes `worker` the owner in place of a gateway that has stopped. A claimed write may have
    /// been applied, so it becomes `Ambiguous`.
    pub fn take_over(&mut self, worker: WorkerId, now: Timestamp) {
        match (&self.state, self.execution_id()) {
            (State::Claimed, Some(execution)) => {
                self.handle_lost_result(execution, "GATEWAY_STOPPED", worker, now)
            }
            (State::Accepted | State::Ambiguous, _) => self.owner = Some(worker),
            _ => {}
        }
    }

    /// Makes `worker` the owner of an `Accepted` request, so that it makes the decision.
    pub fn transfer(&mut self, worker: WorkerId) {
        if self.state == State::Accepted {
            self.owner = Some(worker);
        }
    }

    /// Transfers a pending request to `origin`, which reads its facts again for a review.
    pub fn begin_refresh(&mut self, origin: WorkerId) {
        if matches!(self.state, State::Pending(_)) {
            (self.state, self.owner, self.is_refreshing) = (State::Accepted, Some(origin), true);
        }
    }

    /// Whether the request is between [`Self::begin_refresh`] and [`Self::end_refresh`].
    pub fn is_refreshing(&self) -> bool {
        self.is_refreshing
    }

    /// Restores [`State::Pending`] after [`Self::begin_refresh`]. Returns whether the request was
    /// being refreshed.
    pub fn end_refresh(&mut self) -> bool {
        let approval_kind = self.decision().and_then(|decision| decision.verdict.approval_kind());
        let (true, Some(approval_kind)) = (std::mem::take(&mut self.is_refreshing), approval_kind)
        else {
            return false;
        };
        (self.state, self.owner) = (State::Pending(approval_kind), None);
        true
    }

    /// Moves a deferred request to `Accepted`, for `worker` to read its facts and decide it again.
    pub fn resume(&mut self, worker: WorkerId) {
        if self.state == State::Deferred {
            self.events.push(Event::Resumed);
            (self.state, self.owner) = (State::Accepted, Some(worker));
        }
    }

    /// Records the manual resolution of an unknown outcome by the person `by`. An unwritten request
    /// fails without a retry, unless it was restored from a backup: then `worker` decides it again,
    /// and it needs a new answer.
    pub fn record_manual_resolution(
        &mut self,
        by: &str,
        finding: ManualResolution,
        (worker, keys): (WorkerId, &Keyring),
        now: Timestamp,
    ) -> Result<(), InvalidTransition> {
        let (State::Ambiguous, Some(execution_id)) = (&self.state, self.execution_id()) else {
            return Err(InvalidTransition);
        };
        self.events.push(Event::ManuallyResolved { execution_id, by: by.to_owned(), finding });
        self.record_answer_by(by);
        match finding {
            ManualResolution::Written => {
                self.complete(Effect::new(execution_id, Observed::Attested).into(), keys, now)
            }
            ManualResolution::NotWritten if self.is_restored() => {
                self.invalidated_reviewers.push(by.to_owned());
                self.release_restored(execution_id, worker)
            }
            ManualResolution::NotWritten => self.fail(
                execution_id,
                ExternalReason::FOUND_NOT_WRITTEN,
                ExternalReason::from_code(ExternalReason::FOUND_NOT_WRITTEN),
                now,
            ),
        }
        Ok(())
    }

    /// Ends the request as `Executed`.
    pub(super) fn complete(&mut self, effect: Box<Effect>, keys: &Keyring, now: Timestamp) {
        let event = Event::Completed {
            execution_id: effect.execution_id,
            observed: effect.observed,
            version: effect.version.clone(),
            effect: keys.fingerprint("effect", &[&serde_json::to_vec(&effect).unwrap_or_default()]),
        };
        self.attempts.restored = None;
        self.claim_totals_if_uncounted(now);
        self.end(State::Executed(*effect), event, now);
    }

    pub(super) fn fail(
        &mut self,
        execution_id: ExecutionId,
        reason: &str,
        external: ExternalReason,
        now: Timestamp,
    ) {
        self.end(
            State::Failed(external),
            Event::FailedNoWrite { execution_id, reason_code: reason.to_owned(), retried: false },
            now,
        );
    }

    /// Returns the request to `Accepted` for a new decision, or fails it if it has no attempts
    /// left.
    fn retry(&mut self, execution_id: ExecutionId, reason: &str, worker: WorkerId, now: Timestamp) {
        if !self.has_attempts_left() {
            return self.fail(
                execution_id,
                reason,
                ExternalReason::from_code("ATTEMPTS_EXHAUSTED"),
                now,
            );
        }
        self.events.push(Event::FailedNoWrite {
            execution_id,
            reason_code: reason.to_owned(),
            retried: true,
        });
        (self.state, self.owner) = (State::Accepted, Some(worker));
    }

    /// Handles an execution whose result was lost: a write becomes `Ambiguous`, and a read is
    /// retried.
    fn handle_lost_result(
        &mut self,
        execution_id: ExecutionId,
        reason: &str,
        worker: WorkerId,
        now: Timestamp,
    ) {
        // A read changes nothing, so there is nothing to settle.
        if self.action().is_some_and(|action| !action.writes) {
            return self.retry(execution_id, reason, worker, now);
        }
        self.events.push(Event::Ambiguous { execution_id, reason_code: reason.to_owned() });
        (self.state, self.owner, self.order.has_waited) = (State::Ambiguous, Some(worker), true);
    }
}
