//! The audit log: one receipt for each state transition, in a [`Chain`](super::Chain).
//!
//! A receipt holds generated ids, principals, reason codes and salted commitments. The fields of an
//! [`Event`] have plain values until [`Request::create_receipt`](super::Request::create_receipt)
//! replaces them. Content, hints, rationale and secrets never appear.

use serde::{Deserialize, Serialize};

use super::decision::DecisionBasis;
use super::{
    AcknowledgmentError, AcknowledgmentId, Actor, ApprovalKind, Channel, ConfirmationMethod,
    CorrelationId, Decision, DecisionId, Digest, ExecutionId, Fingerprint, GrantId, Ingress, Limit,
    ManualResolution, Observed, ReportedOutcome, RequestId, Stage, StaleCause, Status, Timestamp,
};

/// One entry of the audit log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    /// The time of the event.
    pub at: Timestamp,
    /// The id of the request. `None` if the receipt summarizes several proposals.
    pub request_id: Option<RequestId>,
    /// The id that a request shares with the edits that replaced it.
    pub correlation_id: Option<CorrelationId>,
    /// The transition.
    pub event: Event,
    /// Whether `event` has commitments in place of digests, fingerprints and hashed versions.
    #[serde(default, rename = "salted", skip_serializing_if = "std::ops::Not::not")]
    pub is_salted: bool,
}

impl Receipt {
    /// Creates the receipt of an `event` that belongs to no request.
    pub fn without_request(event: Event, at: Timestamp) -> Self {
        Self { at, request_id: None, correlation_id: None, event, is_salted: false }
    }
}

/// A state transition of a request, as recorded in a [`Receipt`].
///
/// `on_behalf_of` is the requester, if the person who acted did so as their representative.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum Event {
    /// A proposal passed validation.
    Proposed {
        actor: Actor,
        ingress: Ingress,
        operation: String,
        resource: Fingerprint,
        digest: Digest,
        canonicalization: String,
        warnings: usize,
        keys: Vec<Fingerprint>,
        model: Option<Fingerprint>,
        replaces: Option<RequestId>,
    },
    /// A proposal was rejected before policy was evaluated.
    Rejected { actor: Actor, stage: Stage, reason_code: String, keys: Vec<Fingerprint> },
    /// A limit rejected `count` proposals of `agent`.
    Limited { agent: String, limit: Limit, reason_code: String, count: u64 },
    /// A duplicate of the request arrived. Its idempotency `keys` now also refer to the request.
    Copied { keys: Vec<Fingerprint> },
    /// The request was a duplicate of the pending request `into`, and was merged into it.
    Joined { into: RequestId },
    /// Facts were read and policy was evaluated.
    Decided { decision: Decision, basis: Option<DecisionBasis> },
    /// The condition that a deferred request waited for has changed, so it will be decided again.
    Resumed,
    /// A reviewer opened the request, and a challenge was issued.
    Challenged {
        acknowledgment_id: AcknowledgmentId,
        decision_id: DecisionId,
        reviewer: String,
        need: ApprovalKind,
        audience: String,
        subject: Digest,
        expires: Timestamp,
    },
    /// A reviewer answered a challenge correctly.
    Answered {
        acknowledgment_id: AcknowledgmentId,
        reviewer: String,
        need: ApprovalKind,
        channel: Channel,
        digest: Digest,
        /// The method that the reviewer used. A receipt without one was confirmed with the code.
        #[serde(default)]
        confirm: Option<ConfirmationMethod>,
        #[serde(default)]
        on_behalf_of: Option<String>,
        /// The reviewer's armored SSHSIG of the [`AnswerStatement`](super::AnswerStatement).
        #[serde(default)]
        signature: Option<String>,
    },
    /// A reviewer's reply was rejected.
    AnswerRefused { reviewer: String, cause: AcknowledgmentError },
    /// A new decision invalidated an answer.
    Stale { acknowledgment_id: AcknowledgmentId, cause: StaleCause },
    /// A grant was issued. If `budget_claimed`, it used one unit of the person's budget for agents.
    Granted {
        grant_id: GrantId,
        decision_id: DecisionId,
        audience: String,
        not_before: Timestamp,
        expires: Timestamp,
        max_uses: u8,
        key_id: u32,
        budget_claimed: bool,
    },
    /// An execution began. A read has no grant.
    Claimed { execution_id: ExecutionId, grant_id: Option<GrantId>, connector: String },
    /// The caller `by` reported the outcome of its own execution. The next receipt rests on this report alone.
    CallerReported { execution_id: ExecutionId, by: String, outcome: ReportedOutcome },
    /// The effect happened.
    Completed {
        execution_id: ExecutionId,
        observed: Observed,
        version: Option<String>,
        effect: Fingerprint,
    },
    /// The execution definitely did not write, and its grant can no longer be used.
    FailedNoWrite { execution_id: ExecutionId, reason_code: String, retried: bool },
    /// The outcome of the execution is unknown.
    Ambiguous { execution_id: ExecutionId, reason_code: String },
    /// The person `by` resolved an unknown outcome manually.
    #[serde(rename = "found")]
    ManuallyResolved {
        execution_id: ExecutionId,
        by: String,
        finding: ManualResolution,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        on_behalf_of: Option<String>,
    },
    /// A reviewer declined the request.
    Declined {
        by: String,
        channel: Channel,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        on_behalf_of: Option<String>,
    },
    /// The request's caller, its person or their representative withdrew it.
    Withdrawn {
        by: String,
        channel: Channel,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        on_behalf_of: Option<String>,
    },
    /// The request reached its deadline while it was waiting.
    Expired,
    /// The person `by` edited the request, which created the request `replacement`.
    Replaced {
        by: String,
        replacement: RequestId,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        on_behalf_of: Option<String>,
    },
    /// The request's content was erased at the end of the retention period.
    Erased,
    /// The output of a read was erased at the end of its retention period.
    OutputErased,
    /// `restore` copied the request, with this status, from the workspace that it replaced.
    CarriedOver { actor: Actor, digest: Option<Digest>, status: Status },
    /// The auditor `by` read `view` of `tenant`: of `request`, or of the period from `since` to the
    /// exclusive `until`. The receipt belongs to no request, so no request's row lists it.
    AuditorRead {
        by: String,
        tenant: String,
        channel: Channel,
        view: super::AuditView,
        request: Option<RequestId>,
        since: Option<Timestamp>,
        until: Option<Timestamp>,
    },
}

impl Event {
    /// The person who caused the event, if they acted for the requester.
    pub fn representative(&self) -> Option<&str> {
        match self {
            Self::Answered { reviewer: by, on_behalf_of, .. }
            | Self::ManuallyResolved { by, on_behalf_of, .. }
            | Self::Declined { by, on_behalf_of, .. }
            | Self::Withdrawn { by, on_behalf_of, .. }
            | Self::Replaced { by, on_behalf_of, .. } => on_behalf_of.as_ref().map(|_| by.as_str()),
            _ => None,
        }
    }

    /// The internal reason code of the event, or `""` if it has none.
    pub fn reason(&self) -> &str {
        match self {
            Self::Decided { decision, .. } => &decision.reason,
            Self::Rejected { reason_code, .. }
            | Self::Limited { reason_code, .. }
            | Self::FailedNoWrite { reason_code, .. }
            | Self::Ambiguous { reason_code, .. } => reason_code,
            _ => "",
        }
    }
}
