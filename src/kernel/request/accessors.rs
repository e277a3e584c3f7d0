//! The read-only accessors of [`Request`].

use super::{Action, Request, State};
use crate::kernel::baseline::{Baseline, ReviewCause};
use crate::kernel::{
    Answer, Change, Decision, Digest, ExecutionId, FactSnapshot, Observed, StaleAnswer, Status,
    Timestamp, WorkerId,
};

impl Request {
    /// The current lifecycle state.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// The status that callers see for the current state.
    pub fn status(&self) -> Status {
        match &self.state {
            State::Accepted | State::Claimed | State::CallerClaimed { .. } => Status::Running,
            State::Granted { .. } => Status::Granted,
            State::Pending(_) => Status::Pending,
            State::Deferred => Status::Deferred,
            State::Ambiguous => Status::Unknown,
            State::Executed(effect) if effect.observed == Observed::Errored => Status::Errored,
            State::Executed(_) => Status::Executed,
            State::Failed(_) => Status::Failed,
            State::Rejected(_) => Status::Rejected,
            State::Denied => Status::Denied,
            State::Declined { .. } => Status::Declined,
            State::Expired => Status::Expired,
            State::Withdrawn => Status::Withdrawn,
            State::Replaced(_) | State::Joined(_) => Status::Replaced,
        }
    }

    /// The metadata of the validated content. `None` if validation failed.
    pub fn action(&self) -> Option<&Action> {
        self.action.as_ref()
    }

    /// The digest of the content. `None` if validation failed, or the content has been erased.
    pub fn digest(&self) -> Option<Digest> {
        self.action().filter(|_| !self.is_erased()).map(|action| action.digest)
    }

    /// The worker that is processing the request. `None` if the request is unowned.
    pub fn owner(&self) -> Option<WorkerId> {
        self.owner
    }

    /// When the request reached a final state.
    pub fn ended_at(&self) -> Option<Timestamp> {
        self.ended_at
    }

    /// The latest decision.
    pub fn decision(&self) -> Option<&Decision> {
        self.decision.as_ref()
    }

    /// The `@says` text of the deciding rule, unless it must be hidden from the request's
    /// reviewers.
    pub fn explanation(&self) -> Option<&str> {
        self.explanation.as_deref()
    }

    /// The facts that the latest decision used, unless policy hides them.
    pub fn fact_snapshot(&self) -> Option<&FactSnapshot> {
        self.fact_snapshot.as_ref()
    }

    /// The latest answer that went stale. Cleared by the next valid answer.
    pub fn stale_answer(&self) -> Option<&StaleAnswer> {
        self.stale.as_ref()
    }

    /// Everyone who has acknowledged, declined or settled the request.
    pub fn answered_by(&self) -> &[String] {
        &self.answered_by
    }

    /// The people in [`Self::answered_by`] whose answer has not gone stale, the latest last.
    pub fn valid_reviewers(&self) -> impl Iterator<Item = &String> {
        self.answered_by.iter().filter(|person| !self.invalidated_reviewers.contains(person))
    }

    /// Whether an ended request was once pending or unknown, or has expired. A request that was
    /// only deferred, and then ran or was denied, has needed no person's action.
    pub(in crate::kernel) fn has_needed_person(&self) -> bool {
        let is_execution_final = matches!(self.state, State::Executed(_) | State::Failed(_));
        let was_retried = self.executions.len() > usize::from(is_execution_final);
        match self.state {
            // These requests end in the same batch that would otherwise make them pending.
            State::Joined(_) | State::Rejected(_) => false,
            State::Expired => self.has_waited(),
            _ => {
                self.has_waited()
                    && (self.dedup_key.is_some() || !self.answered_by.is_empty() || was_retried)
            }
        }
    }

    /// The id of the latest execution, or for a restored request the most likely one.
    pub fn execution_id(&self) -> Option<ExecutionId> {
        match &self.attempts.restored {
            Some(restored) => restored.probe.executions.first().copied(),
            None => self.executions.last().copied(),
        }
    }

    /// The tenant that the request belongs to.
    pub fn tenant(&self) -> Option<&str> {
        self.tenant.as_deref()
    }

    /// Whether the request belongs to `tenant`.
    pub fn belongs_to(&self, tenant: &str) -> bool {
        self.tenant() == Some(tenant)
    }

    /// How the resource had changed since the proposal at the latest decision.
    pub fn changes_since_proposal(&self) -> &[Change] {
        &self.changes_since_proposal
    }

    /// Whether the request is a read that still stores the external system's response.
    pub fn has_read_output(&self) -> bool {
        let has_output = match &self.state {
            State::Executed(effect) => !effect.output.is_null(),
            _ => self.refusal.is_some(),
        };
        has_output && self.action().is_some_and(|action| !action.writes)
    }

    pub(in crate::kernel) fn is_output_erased(&self) -> bool {
        self.is_output_erased
    }

    pub(in crate::kernel) fn baseline(&self) -> &Baseline {
        &self.baseline
    }

    pub(in crate::kernel) fn review_cause(&self) -> Option<ReviewCause> {
        self.review_cause
    }

    /// Whether `person` has an answer that is neither stale nor consumed by a claim.
    pub fn has_valid_answer_from(&self, person: &str) -> bool {
        self.answers.iter().any(|answer| answer.challenge.reviewer == person)
    }

    pub(in crate::kernel) fn refusal(&self) -> Option<&serde_json::Value> {
        self.refusal.as_ref()
    }

    pub(in crate::kernel) fn answers(&self) -> &[Answer] {
        &self.answers
    }
}
