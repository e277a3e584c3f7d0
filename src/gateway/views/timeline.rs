//! A request's receipts, without their internal fields.

use serde::{Deserialize, Serialize};

use crate::kernel::{
    AcknowledgmentError, AcknowledgmentId, Actor, ApprovalKind, ConfirmationMethod, DecisionId,
    Digest, ExecutionId, GrantId, ManualResolution, Observed, ReportedOutcome, RequestId, Stage,
    StaleCause, Status, Timestamp, Verdict,
};

/// One receipt, as a person may see it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// The time of the event.
    pub at: Timestamp,
    /// The receipt's MAC in the chain.
    pub seal: Digest,
    /// The event.
    pub kind: StepKind,
    /// The requester, if the person in `kind` acted for them as a member or as cover.
    #[serde(default, rename = "onBehalfOf", skip_serializing_if = "Option::is_none")]
    pub on_behalf_of: Option<String>,
}

/// The event of a receipt, without its internal fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "kebab-case", rename_all_fields = "camelCase")]
#[expect(missing_docs, reason = "the fields are those of the receipts, without the internal ones")]
pub enum StepKind {
    /// The proposal passed validation.
    Proposed { actor: Actor, operation: String, digest: Option<Digest>, canonicalization: String },
    /// The proposal was rejected before policy was evaluated.
    Rejected { stage: Stage, reason_code: String },
    /// The agent sent a duplicate with a new idempotency key.
    Copied,
    /// Facts were read and policy was evaluated. `policy` is its name and declared version.
    Decided {
        decision_id: DecisionId,
        verdict: Verdict,
        reason_code: String,
        continuation: Option<String>,
        version: Option<String>,
        policy: Option<String>,
        policy_hash: Option<Digest>,
        chain: Vec<String>,
        answers: usize,
    },
    /// A reviewer opened the request, and a challenge was issued.
    Challenged { acknowledgment_id: AcknowledgmentId, reviewer: String, expires: Timestamp },
    /// A reviewer answered a challenge.
    Answered {
        acknowledgment_id: AcknowledgmentId,
        reviewer: String,
        need: ApprovalKind,
        digest: Option<Digest>,
        #[serde(default)]
        confirm: ConfirmationMethod,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        signed: bool,
    },
    /// A reply to a challenge was refused.
    AnswerRefused { reviewer: String, cause: AcknowledgmentError },
    /// An earlier answer was no longer valid.
    Stale { cause: StaleCause },
    /// A grant for one execution was issued.
    Granted { grant_id: GrantId, audience: String, expires: Timestamp, budget_claimed: bool },
    /// An execution began.
    Claimed { execution_id: ExecutionId, connector: String },
    /// The caller reported the outcome of its own execution.
    CallerReported { by: String, outcome: ReportedOutcome },
    /// The effect happened.
    Completed { execution_id: ExecutionId, observed: Observed, version: Option<String> },
    /// The effect certainly did not happen. If `retried`, the request was decided again.
    FailedNoWrite { execution_id: ExecutionId, reason_code: String, retried: bool },
    /// The effect may have happened.
    Ambiguous { execution_id: ExecutionId, reason_code: String },
    /// A person resolved an unknown outcome manually.
    Found { by: String, finding: ManualResolution },
    /// A person declined the request.
    Declined { by: String },
    /// The request was withdrawn.
    Withdrawn { by: String },
    /// The request passed its deadline.
    Expired,
    /// It was edited into, or merged with, another request.
    Replaced { by: Option<String>, replacement: RequestId },
    /// Its content was erased.
    Erased,
    /// The output of the read was erased.
    OutputErased,
    /// A restore copied it, with this status, from the workspace that was replaced.
    CarriedOver { status: Status },
}
