//! The decision record that receipts store, and the built-in reason and continuation codes.

use serde::{Deserialize, Serialize};

use super::NeededApprovals;
use crate::kernel::baseline::ReviewCause;
use crate::kernel::{
    AcknowledgmentId, ApprovalKind, DecisionId, Digest, ExternalReason, Fingerprint,
};

/// The outcome of a decision. Only `Allowed` leads to a grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// The request may execute now.
    Allowed,
    /// The request may not execute.
    Denied,
    /// The request's own person must acknowledge it first.
    AcknowledgmentRequired,
    /// A second person must approve the request first.
    EscalationRecommended,
    /// The request must wait for a condition, and is then decided again.
    Deferred,
}

impl Verdict {
    /// The kind of approval that this verdict waits for, if any.
    pub(crate) fn approval_kind(self) -> Option<ApprovalKind> {
        match self {
            Self::AcknowledgmentRequired => Some(ApprovalKind::Acknowledgment),
            Self::EscalationRecommended => Some(ApprovalKind::SecondPerson),
            Self::Allowed | Self::Denied | Self::Deferred => None,
        }
    }
}

/// The stored record of a decision. Unlike a `Permit`, it authorizes nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    /// The id of the decision.
    #[serde(rename = "decisionId")]
    pub id: DecisionId,
    /// The outcome of the decision.
    #[serde(rename = "outcome")]
    pub verdict: Verdict,
    /// The internal reason code, for audit only.
    #[serde(rename = "reasonCode")]
    pub reason: String,
    /// The reason code that callers and the console get.
    pub(crate) external: ExternalReason,
    /// The code of the condition that a deferred request waits for.
    pub continuation: Option<String>,
    /// Whether the request's person and reviewers may see the resource's version and facts.
    pub shows_facts: bool,
    /// For an escalation under a policy that tests approvers' roles, the alternative ways to
    /// complete the approvals. It is empty if they could not be determined.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needed: Vec<NeededApprovals>,
}

/// The inputs of a decision, as its receipt records them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DecisionBasis {
    /// The policy's declared id.
    pub policy_id: String,
    /// The policy's declared version.
    pub policy_version: String,
    /// The hash of the policy's text.
    pub policy_hash: Digest,
    /// The digest of the request's content.
    pub digest: Digest,
    /// The resource's version, if it was found.
    pub version: Option<String>,
    /// A fingerprint of the resource's facts.
    pub facts: Option<Fingerprint>,
    /// The ids of the person and of each agent in the delegation chain.
    pub chain: Vec<String>,
    /// For a sub-agent, the decision for each of its parent agents on the same inputs.
    pub parents: Vec<Decision>,
    /// The ids of the valid answers.
    pub answers: Vec<AcknowledgmentId>,
}

impl Decision {
    /// The internal reason for an AI proposal whose person has no mutation budget left.
    pub(crate) const NO_BUDGET: &str = "AI_MUTATION_BUDGET_EXHAUSTED";

    /// The reason for denying a number that a rule or a total reads, and that has no exact value.
    pub(crate) const ARGUMENT_NOT_EXACT: &str = "ARGUMENT_NOT_EXACT";

    /// The reason for denying a write whose resource has changed since it was proposed.
    pub(crate) const RESOURCE_CHANGED: &str = "RESOURCE_CHANGED";
    /// The reason for deferring a write behind an earlier one.
    pub(crate) const BLOCKED: &str = "EARLIER_WRITE_DEFERRED";
    /// The reason for the unknown outcome, and for the new review, of a write in a restored backup.
    pub(crate) const RESTORED: &str = "RESTORED_FROM_BACKUP";
    /// The continuation of a request whose facts cannot be read.
    pub(crate) const AWAIT_CONNECTOR: &str = "await.connector";
    /// The continuation of a write behind an unknown outcome.
    pub(crate) const AWAIT_SETTLEMENT: &str = "await.settlement";
    /// The continuation of a request whose operation or principal is missing or does not load.
    pub(crate) const AWAIT_CONFIGURATION: &str = "await.configuration";
    /// The continuation of a write that waits behind one that the gateway has deferred.
    pub(crate) const AWAIT_EARLIER_WRITE: &str = "await.earlier-write";

    /// Whether the gateway, and not policy, deferred the request.
    pub(crate) fn is_host_deferral(&self) -> bool {
        matches!(
            self.continuation.as_deref(),
            Some(
                Self::AWAIT_CONNECTOR
                    | Self::AWAIT_SETTLEMENT
                    | Self::AWAIT_CONFIGURATION
                    | Self::AWAIT_EARLIER_WRITE
            )
        )
    }

    /// Whether a built-in rule on write order, resource changes or availability made the decision,
    /// instead of policy.
    pub(crate) fn is_built_in(&self) -> bool {
        let causes = [ReviewCause::NoBaseline, ReviewCause::Changed, ReviewCause::Restored];
        self.is_host_deferral()
            || self.reason == Self::RESOURCE_CHANGED
            || causes.iter().any(|cause| cause.reason_and_explanation().0 == self.reason)
    }

    /// Whether `other` has the same verdict, reason code, continuation and needed approvals.
    pub(crate) fn has_same_outcome(&self, other: &Self) -> bool {
        (self.verdict, &self.reason, &self.continuation, &self.needed)
            == (other.verdict, &other.reason, &other.continuation, &other.needed)
    }
}
