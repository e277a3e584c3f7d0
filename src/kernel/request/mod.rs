//! The request state machine. The state is private, and every transition queues an [`Event`], which
//! the store appends to the receipt chain in the same transaction.

mod accessors;
#[cfg(test)]
mod answer_tests;
mod attempts;
mod caller_execution;
mod creation;
mod erasure;
mod execution;
#[cfg(test)]
mod format_tests;
mod order;
mod receipts;
mod representatives;
mod resource;
mod restore;
mod review;
mod signing;
#[cfg(test)]
mod size_tests;
mod texts;
mod totals;
mod upgrade;

use serde::{Deserialize, Serialize};

use self::attempts::Attempts;
pub use self::attempts::{ExecutionProbe, ProbeCoverage};
pub use self::caller_execution::ReportStatus;
pub use self::creation::NewRequest;
use self::order::Order;
use self::representatives::Representatives;
pub use self::signing::SignaturePolicy;
pub(super) use self::texts::EvaluatedTexts;
use self::texts::ReviewTexts;
use super::baseline::{Baseline, ReviewCause};
use super::{
    Actor, Answer, ApprovalKind, Blinding, Canonicalization, Challenge, Change, Channel,
    CorrelationId, Decision, DecisionId, Digest, Effect, Evaluation, Event, ExecutionId,
    ExternalReason, FactSnapshot, FactsKey, Fingerprint, Normalized, Permit, Receipt, Rejection,
    RequestId, StaleAnswer, TextState, Timestamp, Verdict, WorkerId,
};

/// The lifecycle state of a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[expect(clippy::large_enum_variant, reason = "most requests end with an effect")]
pub enum State {
    /// Owned by a worker, and waiting for its resource queue, a fact read and a decision.
    Accepted,
    /// Waits for this kind of approval.
    Pending(ApprovalKind),
    /// Waits for the condition in its decision's `continuation`.
    Deferred,
    /// The command has been, or is about to be, passed to a connector.
    Claimed,
    /// The command may or may not have been applied.
    Ambiguous,
    /// The effect happened.
    Executed(#[serde(with = "super::effect::StoredEffect")] Effect),
    /// The command was definitely not applied, and will not be retried.
    Failed(ExternalReason),
    /// Stopped by validation or a limit.
    Rejected(Rejection),
    /// Refused by policy.
    Denied,
    /// A reviewer declined the request.
    Declined {
        /// The reviewer's reason, if they gave one.
        reason: Option<String>,
    },
    /// The request reached its deadline while it was waiting.
    Expired,
    /// Cancelled by its caller or its person.
    Withdrawn,
    /// Replaced by an edit, which is the request with this id.
    Replaced(RequestId),
    /// Merged as a duplicate into the request with this id.
    Joined(RequestId),
    /// Allowed, and waits for its caller's claim, which decides again.
    Granted {
        /// The expiry of its latest answer, or else its deadline.
        expires: Timestamp,
    },
    /// Its caller has the grant, and has not reported the outcome.
    CallerClaimed {
        /// The expiry of the grant.
        expires: Timestamp,
    },
}

/// The metadata of a validated request. The content itself is stored separately.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Action {
    /// The tool's name.
    pub tool: String,
    /// The name of the connector that executes the request.
    pub connector: String,
    /// False for a read-only operation.
    pub writes: bool,
    /// The canonicalization rule that defines `digest`.
    pub canonicalization: Canonicalization,
    /// The digest of the content.
    pub digest: Digest,
    /// The fingerprint of the connector and the resource id. Writes with the same one are
    /// serialized.
    pub resource: Fingerprint,
    /// The number of text warnings in the content.
    pub warning_count: usize,
    /// Which normalizations changed the text argument.
    pub normalized: Normalized,
    /// Whether the caller executes the request. If so, `connector` is empty.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_caller_executed: bool,
}

/// Why a request is ended before it executes. See [`Request::close`].
#[derive(Clone, Debug)]
pub enum CloseReason<'a> {
    /// A reviewer declines the request.
    Decline { by: &'a str, channel: Channel, reason: Option<String> },
    /// The request's caller or its person withdraws it.
    Withdraw { by: &'a str, channel: Channel },
    /// The person `by` edits it, which creates the request `replacement`.
    Replace { by: &'a str, replacement: RequestId },
    /// The request is a duplicate of the pending request with this id.
    Join(RequestId),
    /// The request would have to wait, and its agent has reached `ai_pending_requests`.
    Reject(Rejection),
    /// The request's deadline has passed.
    Expire,
}

/// The request's state does not allow the transition, usually because it is executing or has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the request has begun to execute, or has ended")]
pub struct InvalidTransition;

/// The stored state of one request. Fields are encoded by position, so they must not be reordered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// The id of the request.
    pub id: RequestId,
    /// The id that the request shares with the request that it replaces.
    pub correlation: CorrelationId,
    /// The principal that made the request.
    pub actor: Actor,
    /// The arrival time.
    pub created_at: Timestamp,
    /// When the request expires if it is still waiting.
    pub deadline: Timestamp,
    /// The request that a person edited to make this one.
    pub replaces: Option<RequestId>,
    /// The fingerprint of the agent and its `goalId`.
    pub goal: Option<Fingerprint>,
    /// Equal for duplicates from the same agent. Set once the request has been pending.
    pub dedup_key: Option<Fingerprint>,
    /// The sequence numbers of the request's receipts in the chain.
    pub receipt_sequences: Vec<i64>,
    action: Option<Action>,
    state: State,
    /// The worker that is processing the request. `None` if the request is unowned.
    owner: Option<WorkerId>,
    ended_at: Option<Timestamp>,
    decision: Option<Decision>,
    /// The `@says` text of the rule behind `decision`.
    explanation: Option<String>,
    /// The facts that `decision` used, unless policy hides them.
    fact_snapshot: Option<FactSnapshot>,
    /// For a pending request, the result of `compute_subject_digest` at its latest decision.
    subject: Option<Digest>,
    /// The unanswered challenges, oldest first.
    challenges: Vec<Challenge>,
    /// The answers that are neither stale nor consumed, at most one for each reviewer.
    answers: Vec<Answer>,
    /// The latest answer that went stale.
    stale: Option<StaleAnswer>,
    /// Everyone who has acknowledged, declined or settled the request, the latest last.
    answered_by: Vec<String>,
    /// The ids of all executions, the current one last.
    executions: Vec<ExecutionId>,
    /// The external system's response body, if it refused the command.
    refusal: Option<serde_json::Value>,
    /// The people in `answered_by` whose latest answer went stale.
    #[serde(default)]
    invalidated_reviewers: Vec<String>,
    /// `None` only if the request's person had been removed before schema version 3.
    #[serde(default)]
    tenant: Option<String>,
    #[serde(default)]
    order: Order,
    #[serde(default)]
    attempts: Attempts,
    #[serde(default)]
    baseline: Baseline,
    /// The differences between `baseline` and the facts of the latest decision.
    #[serde(default)]
    changes_since_proposal: Vec<Change>,
    #[serde(default)]
    review_cause: Option<ReviewCause>,
    /// Identifies the request's fact read. Set while the request is a write that has had to wait.
    #[serde(default)]
    pub facts_key: Option<FactsKey>,
    /// When the operation or the principal was first found to be missing from the configuration.
    #[serde(default)]
    missing_since: Option<Timestamp>,
    /// The worker that received the request, if each worker runs its own instance of the external
    /// system, as with a stdio MCP server.
    #[serde(default)]
    pub origin_worker: Option<WorkerId>,
    /// An identical keyless call of the same agent that had already run.
    #[serde(default)]
    pub repeat_of: Option<RequestId>,
    #[serde(default)]
    is_output_erased: bool,
    /// The request is `Accepted` only so that `origin_worker` reads facts for a review. It must not
    /// execute.
    #[serde(default)]
    is_refreshing: bool,
    /// The receipts of repeated challenges and refused answers that are not in `receipts`.
    #[serde(default)]
    overflow_receipts: Vec<i64>,
    /// `None` unless the operation reads the resource's text, and the request has been pending.
    #[serde(default)]
    texts: Option<Box<ReviewTexts>>,
    #[serde(default)]
    blinding: Blinding,
    /// `None` unless a member of the requester's team, or their cover, has acted on it.
    #[serde(default)]
    representatives: Option<Box<Representatives>>,
    #[serde(skip)]
    events: Vec<Event>,
}

/// How long an operation or a principal must be missing before that ends a waiting request.
const REMOVAL_GRACE_SECONDS: i64 = 60;

impl Request {
    /// Applies the result of `decide` to a request that has not begun to execute, and removes the
    /// answers that went stale. If the request is allowed, returns the permit for
    /// [`Request::authorize`].
    pub fn apply_evaluation(
        &mut self,
        evaluation: Evaluation,
        now: Timestamp,
    ) -> Result<Option<Permit>, InvalidTransition> {
        self.ensure_not_started()?;
        self.set_totals(evaluation.totals);
        let Evaluation {
            decision,
            basis,
            explanation,
            fact_snapshot,
            subject,
            mut stale,
            permit,
            ..
        } = evaluation;
        (self.baseline, self.review_cause) = (evaluation.baseline, evaluation.review_cause);
        (self.changes_since_proposal, self.missing_since) =
            (evaluation.changes_since_proposal, None);
        self.order.waits_for = evaluation.waits_for;
        self.record_texts(evaluation.texts, decision.verdict.approval_kind().is_some());
        for StaleAnswer { acknowledgment_id, cause, .. } in &stale {
            let removed =
                self.answers.extract_if(.., |answer| answer.challenge.id == *acknowledgment_id);
            for Answer { challenge, .. } in removed {
                if let Some(texts) = &mut self.texts {
                    texts.when_answered =
                        TextState::from_snapshot(challenge.fact_snapshot.as_ref());
                }
                self.invalidated_reviewers.push(challenge.reviewer);
            }
            self.events.push(Event::Stale { acknowledgment_id: *acknowledgment_id, cause: *cause });
        }
        self.stale = stale.pop().or(self.stale.take());
        (self.explanation, self.fact_snapshot, self.subject) =
            (explanation, fact_snapshot, subject);
        self.record_decision(decision, Some(basis), now);
        Ok(permit)
    }

    /// Denies a request whose operation was removed, or no longer accepts its content.
    pub fn deny_operation_changed(
        &mut self,
        id: DecisionId,
        now: Timestamp,
    ) -> Result<(), InvalidTransition> {
        self.ensure_not_started()?;
        let reason = "OPERATION_CHANGED";
        let external = ExternalReason::from_code(reason);
        (self.explanation, self.fact_snapshot) = (None, None);
        self.record_decision(
            Decision {
                id,
                verdict: Verdict::Denied,
                reason: reason.into(),
                external,
                continuation: None,
                shows_facts: false,
                needed: Vec::new(),
            },
            None,
            now,
        );
        Ok(())
    }

    /// Defers a request because the configuration does not load, so that nothing can be decided.
    pub fn defer_for_configuration(
        &mut self,
        id: DecisionId,
        now: Timestamp,
    ) -> Result<(), InvalidTransition> {
        self.ensure_not_started()?;
        let (reason, external) =
            ("CONFIGURATION_INVALID".into(), ExternalReason::from_code("CONTEXT_UNAVAILABLE"));
        let continuation = Some(Decision::AWAIT_CONFIGURATION.into());
        (self.explanation, self.fact_snapshot, self.order.waits_for) = (None, None, None);
        self.changes_since_proposal.clear();
        if self.baseline == Baseline::Unset {
            self.baseline = Baseline::Unavailable;
        }
        self.record_decision(
            Decision {
                id,
                verdict: Verdict::Deferred,
                reason,
                external,
                continuation,
                shows_facts: false,
                needed: Vec::new(),
            },
            None,
            now,
        );
        Ok(())
    }

    /// Records whether the operation or the principal is missing from the configuration at `now`.
    /// Returns whether the request changed.
    pub fn set_missing(&mut self, is_missing: bool, now: Timestamp) -> bool {
        let since = is_missing.then(|| self.missing_since.unwrap_or(now));
        std::mem::replace(&mut self.missing_since, since) != since
    }

    /// Whether the operation or the principal has been missing for `REMOVAL_GRACE_SECONDS`.
    pub fn is_removal_final(&self, now: Timestamp) -> bool {
        self.missing_since.is_some_and(|since| now >= since.plus_seconds(REMOVAL_GRACE_SECONDS))
    }

    /// Stores `decision`, and moves to the state that its verdict requires.
    fn record_decision(
        &mut self,
        decision: Decision,
        basis: Option<super::decision::DecisionBasis>,
        now: Timestamp,
    ) {
        let verdict = decision.verdict;
        self.decision = Some(decision.clone());
        let event = Event::Decided { decision, basis };
        match (verdict, verdict.approval_kind()) {
            (_, Some(approval_kind)) => {
                self.release_with_state(State::Pending(approval_kind), event)
            }
            (Verdict::Deferred, _) => self.release_with_state(State::Deferred, event),
            (Verdict::Allowed, _) => self.events.push(event),
            _ => self.end(State::Denied, event, now),
        }
    }

    /// Ends a request, unless an execution has been claimed for it.
    pub fn close(
        &mut self,
        close_reason: CloseReason<'_>,
        now: Timestamp,
    ) -> Result<(), InvalidTransition> {
        self.ensure_not_started()?;
        if matches!(close_reason, CloseReason::Join(_) | CloseReason::Reject(_)) {
            self.texts = None;
        }
        let (state, event) = match close_reason {
            CloseReason::Decline { by, channel, reason } => {
                self.record_answer_by(by);
                // A second person declines in their own name.
                let on_behalf_of = match self.state {
                    State::Pending(ApprovalKind::SecondPerson) => None,
                    _ => self.record_representative(by),
                };
                (
                    State::Declined { reason },
                    Event::Declined { by: by.into(), channel, on_behalf_of },
                )
            }
            CloseReason::Withdraw { by, channel } => {
                let on_behalf_of = self.record_representative(by);
                (State::Withdrawn, Event::Withdrawn { by: by.into(), channel, on_behalf_of })
            }
            CloseReason::Replace { by, replacement } => {
                let on_behalf_of = self.record_representative(by);
                (
                    State::Replaced(replacement),
                    Event::Replaced { by: by.into(), replacement, on_behalf_of },
                )
            }
            CloseReason::Join(into) => (State::Joined(into), Event::Joined { into }),
            CloseReason::Reject(rejection) => {
                let event = self.create_rejected_event(&rejection, Vec::new());
                (State::Rejected(rejection), event)
            }
            CloseReason::Expire => (State::Expired, Event::Expired),
        };
        self.end(state, event, now);
        Ok(())
    }

    /// Expires the request if it is still waiting and its deadline has passed, or makes it
    /// `Ambiguous` if its caller's report is overdue. Returns whether it did either.
    pub fn expire_if_due(&mut self, now: Timestamp) -> bool {
        self.time_out_report(now)
            || now >= self.deadline && self.close(CloseReason::Expire, now).is_ok()
    }

    /// Creates the receipt for an `event` of this request at the time `at`.
    pub fn create_receipt(&mut self, mut event: Event, at: Timestamp) -> Receipt {
        self.blinding.blind(&mut event);
        let (request_id, correlation_id) = (Some(self.id), Some(self.correlation));
        Receipt {
            at,
            request_id,
            correlation_id,
            event,
            is_salted: self.blinding != Blinding::None,
        }
    }

    /// Whether it has events that have not been appended to the receipt chain yet.
    pub fn has_unsaved_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// Removes and returns the events that have not been appended to the receipt chain yet.
    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    fn create_rejected_event(&self, rejection: &Rejection, keys: Vec<Fingerprint>) -> Event {
        Event::Rejected {
            actor: self.actor.clone(),
            stage: rejection.stage,
            reason_code: rejection.reason.clone(),
            keys,
        }
    }

    /// Returns an error unless the request is `Accepted`, `Pending`, `Deferred` or `Granted`.
    fn ensure_not_started(&self) -> Result<(), InvalidTransition> {
        if matches!(
            self.state,
            State::Accepted | State::Pending(_) | State::Deferred | State::Granted { .. }
        ) {
            Ok(())
        } else {
            Err(InvalidTransition)
        }
    }

    fn record_answer_by(&mut self, person: &str) {
        self.invalidated_reviewers.retain(|listed| listed != person);
        self.answered_by.retain(|listed| listed != person);
        self.answered_by.push(person.to_owned());
    }

    /// Moves to `state`, makes the request unowned, and queues `event`.
    fn release_with_state(&mut self, state: State, event: Event) {
        self.order.has_waited |= matches!(state, State::Pending(_) | State::Deferred);
        (self.state, self.owner, self.is_refreshing) = (state, None, false);
        self.events.push(event);
    }

    /// Moves to the final `state`, and drops the data that only an open request needs.
    fn end(&mut self, state: State, event: Event, now: Timestamp) {
        self.release_with_state(state, event);
        (self.ended_at, self.subject) = (Some(now), None);
        (self.baseline, self.facts_key) = (Baseline::Unset, None);
        self.challenges.clear();
        self.answers.clear();
    }
}
