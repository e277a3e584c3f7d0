//! The reason codes that callers receive. A result's message depends only on its external reason code,
//! so callers cannot distinguish two internal reasons that map to the same external one.

use serde::{Deserialize, Serialize};

use super::{Decision, Declaration, Verdict};

/// The built-in external reason codes, which apply to every operation, with their messages.
const BUILT_IN_REASONS: [(&str, &str); 31] = [
    (
        "ACKNOWLEDGMENT_REQUIRED",
        "A person must acknowledge this first. It has not run. Do not propose it again.",
    ),
    ("CONFIRMATION_REQUIRED", "The person who edited this must confirm it first. It has not run."),
    (
        "SECOND_APPROVER_REQUIRED",
        "A second person must approve this first. It has not run. Do not propose it again.",
    ),
    (
        "CONTEXT_UNAVAILABLE",
        "It is deferred, because facts are missing or policy does not allow it yet. It has not run, and goes on by itself when that changes.",
    ),
    (
        "EARLIER_OUTCOME_UNKNOWN",
        "An earlier action on this resource is not yet settled. This one has not run, and goes on by itself afterwards.",
    ),
    (
        Decision::BLOCKED,
        "An earlier write is deferred, and writes keep their order. This one has not run, and goes on by itself after that one resumes or is withdrawn.",
    ),
    (
        Decision::RESOURCE_CHANGED,
        "The resource has changed since this was proposed, and this write could erase that change. Nothing ran. Read the resource again, and propose a write that is based on it, with a new key if it has one.",
    ),
    (
        Decision::ARGUMENT_NOT_EXACT,
        "A number in the arguments is too large or too precise for policy to check exactly. Nothing ran. Send at most 4 decimal places and 15 digits.",
    ),
    (
        Decision::NO_BUDGET,
        "The budget for AI actions is used up. Nothing ran. Try later, or ask the person to do it.",
    ),
    (
        "OPERATION_CHANGED",
        "The operation was removed or changed while this request waited. Nothing ran. Propose it afresh.",
    ),
    (
        "REQUEST_DECLINED",
        "A person declined this. Nothing ran. This is final: do not propose it again.",
    ),
    (
        "REQUEST_EXPIRED",
        "Nobody answered in time. Nothing ran, and nobody declined it. Propose it with a new key if it is still needed.",
    ),
    ("REQUEST_WITHDRAWN", "The request was withdrawn. Nothing ran."),
    (
        "REQUEST_REPLACED",
        "A person edited this request, so it will not run as proposed. See `replacement`. Do not propose the original again.",
    ),
    (
        "OUTCOME_UNKNOWN",
        "It is not yet known whether this ran. Do not propose it again: ask for its status, or have a person settle it.",
    ),
    (
        "ATTEMPTS_EXHAUSTED",
        "Three attempts ended without a write, so the gateway stopped. Nothing ran. Propose it with a new key if it is still needed.",
    ),
    (
        ExternalReason::FOUND_NOT_WRITTEN,
        "A person checked, and found that this did not run. Propose it with a new key if it is still needed.",
    ),
    (
        ExternalReason::RAN_AFTER_BACKUP,
        "This ran, once, after the backup from which the workspace was restored. Do not propose it again.",
    ),
    ("EXECUTION_REFUSED", "The system refused this action. Nothing ran."),
    (
        ExternalReason::SYSTEM_ERROR,
        "The call was made, once, and the system answered with an error; see its output. It may have done part of the work, so look before you try again.",
    ),
    (
        "CLAIM_REQUIRED",
        "This is allowed, and has not run. Claim it, execute the claim's arguments once, and report the outcome.",
    ),
    (
        ExternalReason::ALREADY_CLAIMED,
        "The grant has been claimed, and the outcome has not been reported yet. Do not execute it again.",
    ),
    (
        ExternalReason::NOT_CLAIMED,
        "This was allowed, but was not claimed before its deadline. Nothing ran. Propose it with a new key if it is still needed.",
    ),
    (
        ExternalReason::NOT_REPORTED,
        "The caller has not reported whether this ran. Do not execute it again: report its outcome, or have a person settle it.",
    ),
    (
        ExternalReason::CALLER_ERROR,
        "The caller reported that this ran, once, and ended with an error. It may have done part of the work, so look before you try again.",
    ),
    (
        ExternalReason::CALLER_FAILURE,
        "The caller reported that this did not run. Propose it with a new key if it is still needed.",
    ),
    ("READ_FAILED", "The read did not succeed; see any output. Nothing was changed."),
    (
        "TOOL_DEFINITION_CHANGED",
        "The server has changed or dropped this tool since it was imported. Nothing ran. An administrator must import it again.",
    ),
    (
        "FACTS_REFUSED",
        "The system refuses to read this resource, as it does for a path that is not allowed or has no parent. Nothing ran. Read the resource to see the system's error, and correct the cause.",
    ),
    (
        "REPLACEMENT_NOT_EXACT",
        "Each old text must occur exactly once, with its exact white space, in a text of up to 4 MiB that has no carriage return; a call may have 256 of them. Nothing ran. Read the resource and add context to the old text, or write the whole text.",
    ),
    (
        "ARGUMENT_NOT_SENDABLE",
        "An argument cannot be sent as plain data: a path takes no empty value, slash, dots or control character, and a header only trimmed ASCII. Nothing ran.",
    ),
];

/// A reason code that may be disclosed to the caller: one from the operation's `[external]` table,
/// or a built-in one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExternalReason(String);

impl ExternalReason {
    /// The code of a call that ran, and that its system answered with an error.
    pub(super) const SYSTEM_ERROR: &str = "SYSTEM_REPORTED_ERROR";

    /// The code of a restored request that ran under a decision which its backup does not have.
    pub(super) const RAN_AFTER_BACKUP: &str = "RAN_AFTER_BACKUP";

    /// The code of an unknown execution that a person resolved as not written.
    pub(super) const FOUND_NOT_WRITTEN: &str = "FOUND_NOT_WRITTEN";

    /// The code of a request between its caller's claim and report.
    pub(crate) const ALREADY_CLAIMED: &str = "ALREADY_CLAIMED";

    /// The code of a granted request that reached its deadline.
    pub(crate) const NOT_CLAIMED: &str = "NOT_CLAIMED";

    /// The code of an execution that its caller reported as `errored`.
    pub(crate) const CALLER_ERROR: &str = "CALLER_REPORTED_ERROR";

    /// The code of a claimed request whose caller has not reported in time.
    pub(crate) const NOT_REPORTED: &str = "NOT_REPORTED";

    /// The code of an execution that its caller reported as `failed`.
    pub(crate) const CALLER_FAILURE: &str = "CALLER_REPORTED_FAILURE";

    /// Maps the reason code `internal` to an external one. An unmapped code becomes the generic
    /// code for `verdict`, so a missing mapping never discloses an internal reason.
    pub(super) fn for_decision(declared: &Declaration, verdict: Verdict, internal: &str) -> Self {
        Self::find_mapping(Some(declared), internal).unwrap_or_else(|| {
            Self::from_code(match verdict {
                Verdict::Allowed => &declared.reasons.allowed,
                Verdict::Denied => &declared.reasons.not_permitted,
                Verdict::AcknowledgmentRequired => "ACKNOWLEDGMENT_REQUIRED",
                Verdict::EscalationRecommended => "SECOND_APPROVER_REQUIRED",
                Verdict::Deferred => "CONTEXT_UNAVAILABLE",
            })
        })
    }

    /// Maps the `internal` reason code of an execution that did not write to an external one.
    pub fn for_failure(declared: Option<&Declaration>, internal: &str) -> Self {
        Self::find_mapping(declared, internal)
            .unwrap_or_else(|| Self::from_code("EXECUTION_REFUSED"))
    }

    fn find_mapping(declared: Option<&Declaration>, internal: &str) -> Option<Self> {
        let mut reasons = declared.into_iter().flat_map(|declared| &declared.external);
        let declared_reason = reasons.find(|(code, reason)| {
            *code == internal || reason.covers.iter().any(|covered| covered == internal)
        });
        let code = declared_reason.map(|(code, _)| code.as_str());
        code.or_else(|| {
            BUILT_IN_REASONS.iter().map(|(code, _)| *code).find(|code| *code == internal)
        })
        .map(Self::from_code)
    }

    pub(super) fn from_code(code: &str) -> Self {
        Self(code.to_owned())
    }

    /// The reason code as callers receive it.
    pub fn code(&self) -> &str {
        &self.0
    }

    /// Returns the operation's message for this code, or else the built-in message.
    pub fn message(&self, declared: Option<&Declaration>) -> String {
        let declared_reason = declared
            .and_then(|declared| declared.external.get(&self.0))
            .map(|reason| reason.message.as_str());
        let find_built_in = || {
            BUILT_IN_REASONS.iter().find(|(code, _)| *code == self.0).map(|(_, message)| *message)
        };
        declared_reason
            .or_else(find_built_in)
            .unwrap_or("See `status` and `reasonCode`.")
            .to_owned()
    }
}
