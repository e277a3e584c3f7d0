//! The result of a request, as its caller receives it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Declaration, Digest, Effect, ExternalReason, Limit, Observed, Rejection, Request, RequestId,
    Stage, State, Timestamp, Verdict,
};

/// The status of a request, as reported to callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Stopped by validation or a limit, before policy was evaluated.
    Rejected,
    /// Refused by policy.
    Denied,
    /// Waits for a condition, and resumes automatically.
    Deferred,
    /// Waits for a person.
    Pending,
    /// A reviewer declined the request.
    Declined,
    /// The request reached its deadline while it was waiting.
    Expired,
    /// Cancelled by its caller or its person.
    Withdrawn,
    /// Edited into a new request.
    Replaced,
    /// The effect happened.
    Executed,
    /// The call was made and is over, and the system reported an error. It may have done part of
    /// its work.
    Errored,
    /// The effect certainly did not happen.
    Failed,
    /// Whether the effect happened is not yet known.
    Unknown,
    /// Being decided or executed. A caller gets this status only between its own claim and report.
    Running,
    /// Allowed, and waits for its caller to claim and execute it.
    Granted,
}

impl Status {
    /// All variants, in declaration order.
    pub(crate) const ALL: [Self; 14] = [
        Self::Rejected,
        Self::Denied,
        Self::Deferred,
        Self::Pending,
        Self::Declined,
        Self::Expired,
        Self::Withdrawn,
        Self::Replaced,
        Self::Executed,
        Self::Errored,
        Self::Failed,
        Self::Unknown,
        Self::Running,
        Self::Granted,
    ];

    /// The serialized name of the status.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Denied => "denied",
            Self::Deferred => "deferred",
            Self::Pending => "pending",
            Self::Declined => "declined",
            Self::Expired => "expired",
            Self::Withdrawn => "withdrawn",
            Self::Replaced => "replaced",
            Self::Executed => "executed",
            Self::Errored => "errored",
            Self::Failed => "failed",
            Self::Unknown => "unknown",
            Self::Running => "running",
            Self::Granted => "granted",
        }
    }

    /// Whether the system has run the call, with or without an error.
    pub(crate) fn has_run(self) -> bool {
        matches!(self, Self::Executed | Self::Errored)
    }

    /// Whether the status is not final.
    pub(crate) fn is_open(self) -> bool {
        matches!(
            self,
            Self::Deferred | Self::Pending | Self::Unknown | Self::Running | Self::Granted
        )
    }
}

/// The result of a request, as returned to its caller.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Outcome {
    /// The id of the request.
    pub request_id: RequestId,
    /// The current status of the request.
    pub status: Status,
    /// The validation stage that rejected the proposal, if one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    /// The external reason code.
    pub reason_code: String,
    /// The code of the condition that a deferred request waits for, such as `await.connector`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub continuation: Option<String>,
    /// The caller's own deferred request that this one waits behind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<RequestId>,
    /// The digest of the canonical content. `None` for a proposal that failed validation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    /// Whether this is an earlier request's result, and nothing new was started.
    pub replayed: bool,
    /// Whether this call was not run because an identical one is within its repeat window. The
    /// rest of the result is that earlier call's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suppressed: bool,
    /// A description of the result, and of what the caller should do next.
    pub message: String,
    /// Seconds to wait: after a limit, until a repeat window ends, or as the system asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<u32>,
    /// The connector's receipt and output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effect: Option<Effect>,
    /// The system's response body, if the system refused the call. Untrusted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(serialize_with = "super::lazy_json::serialize_option")]
    pub output: Option<Value>,
    /// Whether the output of this read has been erased.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub output_erased: bool,
    /// The reason that the reviewer gave for declining.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decline_reason: Option<String>,
    /// The request that a person edited to make this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<RequestId>,
    /// After an edit, the arguments that replace the proposed ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edited_arguments: Option<Map<String, Value>>,
    /// The result of the request that replaced this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replacement: Option<Box<Outcome>>,
    /// When the request reached a final state. Not serialized.
    #[serde(skip)]
    pub ended_at: Option<Timestamp>,
}

impl Outcome {
    /// Builds the result for the current state of `request`. `declared` is its operation's
    /// declaration, if that is still configured.
    pub(crate) fn from_request(request: &Request, declared: Option<&Declaration>) -> Self {
        if let State::Rejected(rejection) = request.state() {
            return Self::rejected(request.id, rejection);
        }
        let decision_reason = request.decision().map(|decision| &decision.external);
        let verdict = request.decision().map(|decision| decision.verdict);
        let reason = match (request.state(), decision_reason) {
            (State::Executed(effect), _) if effect.observed == Observed::Errored => {
                ExternalReason::from_code(match request.is_caller_executed() {
                    true => ExternalReason::CALLER_ERROR,
                    false => ExternalReason::SYSTEM_ERROR,
                })
            }
            (State::Granted { .. }, _) => ExternalReason::from_code("CLAIM_REQUIRED"),
            (State::CallerClaimed { .. }, _) => {
                ExternalReason::from_code(ExternalReason::ALREADY_CLAIMED)
            }
            (State::Ambiguous, _) if request.is_caller_executed() => {
                ExternalReason::from_code(ExternalReason::NOT_REPORTED)
            }
            (State::Expired, _)
                if request.is_caller_executed() && verdict == Some(Verdict::Allowed) =>
            {
                ExternalReason::from_code(ExternalReason::NOT_CLAIMED)
            }
            (State::Executed(_), _) if verdict != Some(Verdict::Allowed) => {
                ExternalReason::from_code(ExternalReason::RAN_AFTER_BACKUP)
            }
            (
                State::Pending(_) | State::Deferred | State::Denied | State::Executed(_),
                Some(reason),
            ) => reason.clone(),
            (State::Failed(reason), _) => reason.clone(),
            (State::Declined { .. }, _) => ExternalReason::from_code("REQUEST_DECLINED"),
            (State::Expired, _) => ExternalReason::from_code("REQUEST_EXPIRED"),
            (State::Withdrawn, _) => ExternalReason::from_code("REQUEST_WITHDRAWN"),
            (State::Replaced(_) | State::Joined(_), _) => {
                ExternalReason::from_code("REQUEST_REPLACED")
            }
            _ => ExternalReason::from_code("OUTCOME_UNKNOWN"),
        };
        let mut outcome =
            Self::new(request.id, request.status(), reason.code(), reason.message(declared));
        outcome.digest = request.digest();
        outcome.replaces = request.replaces;
        outcome.ended_at = request.ended_at();
        match request.state() {
            State::Deferred => {
                outcome.continuation =
                    request.decision().and_then(|decision| decision.continuation.clone());
                outcome.waits_for = request.waits_for();
                outcome.retry_after = request.retry_delay().map(|(seconds, _)| seconds);
                if let Some(seconds) = outcome.retry_after {
                    outcome.message = format!(
                        "The system asked for a delay of {seconds} seconds. It has not run, and is decided again after that."
                    );
                }
            }
            State::Declined { reason, .. } => outcome.decline_reason.clone_from(reason),
            State::Executed(effect) => outcome.effect = Some(effect.clone()),
            State::Failed(_) => outcome.output = request.refusal().cloned(),
            _ => {}
        }
        if request.is_output_erased() {
            outcome.output_erased = true;
            outcome.message.push_str(" Its output has been erased; make a new call to read again.");
        }
        outcome
    }

    /// Marks this result as the response to a suppressed identical call, which may be repeated
    /// after `seconds`.
    pub(crate) fn into_suppressed(self, seconds: u32) -> Self {
        Self { replayed: true, suppressed: true, retry_after: Some(seconds), ..self }
    }

    /// The system's response body, whether it executed or refused the call. Untrusted.
    pub fn output(&self) -> Option<&Value> {
        let effect_output = self.effect.as_ref().map(|effect| &effect.output);
        effect_output.filter(|output| !output.is_null()).or(self.output.as_ref())
    }

    /// The result of the replacement if the request was edited, and otherwise this result.
    pub fn latest(&self) -> &Self {
        self.replacement.as_deref().unwrap_or(self)
    }

    /// Builds the result of a proposal that was rejected before policy was evaluated.
    pub(crate) fn rejected(id: RequestId, rejection: &Rejection) -> Self {
        let message = format!("{} Nothing ran.", rejection.message);
        let retry_after = (rejection.reason == Limit::Rate.to_rejection().reason).then_some(60);
        Self {
            stage: Some(rejection.stage),
            retry_after,
            ..Self::new(id, Status::Rejected, &rejection.reason, message)
        }
    }

    fn new(request_id: RequestId, status: Status, reason: &str, message: String) -> Self {
        Self {
            request_id,
            status,
            stage: None,
            reason_code: reason.to_owned(),
            continuation: None,
            waits_for: None,
            digest: None,
            replayed: false,
            suppressed: false,
            output_erased: false,
            message,
            retry_after: None,
            effect: None,
            output: None,
            decline_reason: None,
            replaces: None,
            edited_arguments: None,
            replacement: None,
            ended_at: None,
        }
    }
}
