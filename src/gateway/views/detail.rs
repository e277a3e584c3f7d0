//! One request as its review shows it, and the result of an answer.

use serde::{Deserialize, Serialize};

use super::{OperationView, Row, Step};
use crate::kernel::{
    AcknowledgmentError, AcknowledgmentId, ApprovalProgress, Change, Claims, ConfirmationMethod,
    Content, CorrelationId, Normalized, Outcome, RequestId, ResourceContext, StaleAnswer,
    Timestamp, TotalScope,
};

/// Everything that a person may see of one request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Detail {
    /// The request's row in a list.
    pub row: Row,
    /// Its current outcome, with the digest, the message and any effect.
    pub outcome: Outcome,
    /// Shared with the requests that it replaces or that replace it.
    pub correlation_id: CorrelationId,
    /// Its operation, unless it was rejected or the operation was removed.
    pub operation: Option<OperationView>,
    /// The canonical content to execute, unless the request was rejected or erased.
    pub content: Option<Content>,
    /// How canonicalization changed the proposed text.
    pub normalized: Normalized,
    /// The content of the request that this one is an edit of.
    pub replaced_content: Option<Content>,
    /// The model's claims about its proposal. They are not trusted.
    pub claims: Claims,
    /// The model's hints, each compared with the host's fact; those that differ come first.
    pub hints: Vec<Hint>,
    /// The facts of the latest decision, if this person may see them.
    pub facts: Option<Facts>,
    /// The running totals of the latest decision, unless policy hides its facts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub totals: Vec<Total>,
    /// The resource's title and notes, if it was just opened for a challenge.
    pub context: Option<ResourceContext>,
    /// The text that the facts call returned, if the operation's review uses `{$current}`.
    #[serde(default, skip_serializing_if = "ResourceTexts::is_empty")]
    pub texts: ResourceTexts,
    /// Why it waits or was denied: the `@says` annotation of the deciding rule.
    #[serde(rename = "says")]
    pub explanation: Option<String>,
    /// How many approvals it has and needs, if it is pending and has at least one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approvals: Option<ApprovalProgress>,
    /// The second people whose approvals are still valid, while the request is open.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvers: Vec<crate::kernel::Approver>,
    /// The alternative ways to complete its approvals, if it is pending and they are known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needed: Vec<crate::kernel::NeededApprovals>,
    /// The answer that last went stale, until someone answers again.
    pub stale: Option<StaleAnswer>,
    /// How the resource had changed since the proposal, at the latest decision.
    #[serde(default)]
    pub changed_since_proposed: Vec<Change>,
    /// An identical call of the same agent that has already run.
    #[serde(default)]
    pub ran_before: Option<RanBefore>,
    /// How many other requests for the same resource are in this person's queue.
    #[serde(rename = "othersHere")]
    pub same_resource_count: usize,
    /// Its receipts, oldest first.
    pub timeline: Vec<Step>,
    /// The challenge, if a person who may answer it has just opened the request.
    pub challenge: Option<Prompt>,
}

/// A running total, as policy saw it for one request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Total {
    /// Its name in `context.totals`.
    pub name: String,
    /// The exact decimal, including this request.
    pub value: String,
    /// The dotted path of the argument that it sums.
    pub argument: String,
    /// Whose requests it sums.
    pub per: TotalScope,
    /// The length of its window.
    pub window_seconds: u32,
}

/// The text that an operation's facts call returned for a request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceTexts {
    /// The text at the latest decision, to which a challenge is bound. For a request that was
    /// executed, it is the text that the execution replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current: Option<ResourceText>,
    /// The text when the request was proposed, if it differs from `current`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when_proposed: Option<ResourceText>,
    /// The text to which the stale answer was bound, if it differs from `current`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when_answered: Option<ResourceText>,
}

impl ResourceTexts {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A resource's text at one time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "kebab-case")]
pub enum ResourceText {
    /// The resource had this text. It is untrusted.
    Present {
        /// The whole text.
        text: String,
    },
    /// The resource did not exist.
    Absent,
    /// The text cannot be shown.
    Unavailable {
        /// Why, as a clause such as `it is larger than 4 MiB`.
        reason: String,
    },
}

/// An earlier request with the same content, which has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RanBefore {
    /// The request's id.
    pub request_id: RequestId,
    /// When it ran.
    pub ended: Timestamp,
}

/// A resource's version and facts, from the host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Facts {
    /// The version as it is shown, such as `cv-12`.
    pub version: String,
    /// Every declared fact by name, with its value if it has one.
    pub values: Vec<(String, Option<String>)>,
}

/// A model's claim about a fact.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hint {
    /// The fact that it claims, or the hint's own name if it claims none.
    pub name: String,
    /// The value that the model claims.
    pub claimed: String,
    /// Whether `claimed` equals the host's fact. `None` if the hint claims no fact, or the facts are not shown.
    pub agrees: Option<bool>,
}

/// The current state of a resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    /// The resource's id.
    pub id: String,
    /// Its version and facts.
    pub facts: Facts,
    /// Its title and recent notes.
    pub context: ResourceContext,
}

/// A challenge, as it is sent to its reviewer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Prompt {
    /// The challenge's id, which the reply must contain.
    pub acknowledgment_id: AcknowledgmentId,
    /// The four digits to type.
    pub code: String,
    /// If this is `Key`, the reply may omit the code.
    #[serde(default, rename = "confirm")]
    pub confirmation: ConfirmationMethod,
    /// When the challenge expires.
    pub expires: Timestamp,
    /// What to sign, if the reviewer can or must sign.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signing: Option<Box<crate::gateway::Signing>>,
}

/// The result of [`Client::acknowledge`](crate::gateway::Client::acknowledge).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answered {
    /// Whether the reply was accepted.
    pub reception: AcknowledgmentStatus,
    /// The request's outcome after the reply.
    pub outcome: Outcome,
}

/// Whether a reply to a challenge was accepted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AcknowledgmentStatus {
    /// The answer was used in the new decision.
    Accepted,
    /// The reply was correct, but was no longer valid at the new decision.
    Stale(StaleAnswer),
    /// The reply was refused, and the request is still pending.
    Wrong(AcknowledgmentError),
    /// The request had already been answered or ended.
    #[serde(rename = "overtaken")]
    AlreadyResolved,
}
