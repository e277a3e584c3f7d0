//! Converts a request's receipts into the timeline that a person may see. It has external reasons
//! only, and omits the resource's version for a decision whose `shows_facts` is false.

use super::views::{Step, StepKind};
use crate::kernel::{Declaration, Event, ExternalReason, Receipt, Request};
use crate::store::{Snapshot, StoreError};

pub(super) fn build_timeline(
    snapshot: &Snapshot<'_>,
    request: &Request,
    declaration: Option<&Declaration>,
) -> Result<Vec<Step>, StoreError> {
    let mut steps = Vec::new();
    for sequence in request.list_timeline_receipts() {
        snapshot.visit_receipt(sequence, |signed| {
            let receipt =
                signed.decode().map_err(|_| StoreError::CorruptRow { table: "receipts" })?;
            let (at, seal) = (receipt.at, signed.mac_tag.mac);
            let on_behalf_of = receipt.event.representative().map(|_| request.actor.person.clone());
            let kind = to_step_kind(receipt, request, declaration);
            steps.extend(kind.map(|kind| Step { at, seal, kind, on_behalf_of }));
            Ok(())
        })?;
    }
    Ok(steps)
}

fn to_step_kind(
    Receipt { event, is_salted, .. }: Receipt,
    request: &Request,
    declaration: Option<&Declaration>,
) -> Option<StepKind> {
    let format_version = |version| {
        let prefix = declaration.map_or("", |declaration| &declaration.version_prefix);
        Some(format!("{prefix}{}", request.blinding().reveal_version(version, is_salted)?))
    };
    let digest = request.digest();
    Some(match event {
        Event::Proposed { actor, operation, canonicalization, .. } => {
            StepKind::Proposed { actor, operation, digest, canonicalization }
        }
        Event::Rejected { stage, reason_code, .. } => StepKind::Rejected { stage, reason_code },
        Event::Copied { .. } => StepKind::Copied,
        Event::Decided { decision, basis } => StepKind::Decided {
            decision_id: decision.id,
            verdict: decision.verdict,
            reason_code: decision.external.code().to_owned(),
            continuation: decision.continuation,
            version: basis
                .as_ref()
                .filter(|_| decision.shows_facts)
                .and_then(|basis| basis.version.clone())
                .and_then(format_version),
            policy: basis
                .as_ref()
                .map(|basis| format!("{} {}", basis.policy_id, basis.policy_version)),
            policy_hash: basis.as_ref().map(|basis| basis.policy_hash),
            answers: basis.as_ref().map_or(0, |basis| basis.answers.len()),
            chain: basis.map_or_default(|basis| basis.chain),
        },
        Event::Challenged { acknowledgment_id, reviewer, expires, .. } => {
            StepKind::Challenged { acknowledgment_id, reviewer, expires }
        }
        Event::Answered { acknowledgment_id, reviewer, need, confirm, signature, .. } => {
            let confirm = confirm.unwrap_or_default();
            StepKind::Answered {
                acknowledgment_id,
                reviewer,
                need,
                digest,
                confirm,
                signed: signature.is_some(),
            }
        }
        Event::AnswerRefused { reviewer, cause } => StepKind::AnswerRefused { reviewer, cause },
        Event::Stale { cause, .. } => StepKind::Stale { cause },
        Event::Granted { grant_id, audience, expires, budget_claimed, .. } => {
            StepKind::Granted { grant_id, audience, expires, budget_claimed }
        }
        Event::Claimed { execution_id, connector, .. } => {
            StepKind::Claimed { execution_id, connector }
        }
        Event::CallerReported { by, outcome, .. } => StepKind::CallerReported { by, outcome },
        Event::Completed { execution_id, observed, version, .. } => StepKind::Completed {
            execution_id,
            observed,
            version: version.and_then(format_version),
        },
        Event::FailedNoWrite { execution_id, reason_code, retried } => {
            // The reason of a retried attempt is the gateway's own, so it is safe to show.
            let reason_code = if retried {
                reason_code
            } else {
                ExternalReason::for_failure(declaration, &reason_code).code().to_owned()
            };
            StepKind::FailedNoWrite { execution_id, reason_code, retried }
        }
        Event::Ambiguous { execution_id, reason_code } => {
            StepKind::Ambiguous { execution_id, reason_code }
        }
        Event::ManuallyResolved { by, finding, .. } => StepKind::Found { by, finding },
        Event::Declined { by, .. } => StepKind::Declined { by },
        Event::Withdrawn { by, .. } => StepKind::Withdrawn { by },
        Event::Expired => StepKind::Expired,
        Event::Replaced { by, replacement, .. } => StepKind::Replaced { by: Some(by), replacement },
        Event::Joined { into } => StepKind::Replaced { by: None, replacement: into },
        Event::Erased => StepKind::Erased,
        Event::OutputErased => StepKind::OutputErased,
        Event::CarriedOver { status, .. } => StepKind::CarriedOver { status },
        Event::Resumed | Event::Limited { .. } | Event::AuditorRead { .. } => return None,
    })
}
