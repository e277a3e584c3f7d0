//! Evaluates a proposal as a decision would, with no request and no permit.

use super::{
    ApprovalState, DecisionContext, NeededApprovals, Verdict, check_delegation, evaluate_policy,
    list_needed_approvals,
};
use crate::kernel::policy::Rule;
use crate::kernel::{Actor, ConfirmationMethod, ExternalReason, FactSnapshot, Intent};

/// The result of a dry run, for the workspace's administrator. It authorizes nothing.
#[derive(Clone, Debug)]
pub struct DryRunResult {
    /// The verdict that a real decision would have.
    pub verdict: Verdict,
    /// The internal reason code.
    pub reason: String,
    /// The reason code that the caller would get.
    pub external: ExternalReason,
    /// The line number of the deciding `forbid` rule, if there is one.
    pub line: Option<usize>,
    /// The `@says` text of the deciding rule.
    pub explanation: Option<String>,
    /// How a reviewer would confirm, if `verdict` requires an approval.
    pub confirmation: Option<ConfirmationMethod>,
    /// Whether the answer that `verdict` asks for needs a signature.
    pub requires_signature: bool,
    /// The alternative ways to complete the approvals, as in [`Decision::needed`](super::Decision::needed).
    pub needed: Vec<NeededApprovals>,
    /// The facts that policy evaluated.
    pub fact_snapshot: Option<FactSnapshot>,
}

/// Evaluates delegation and policy as [`decide`](super::decide) does, without a request and without a permit.
pub fn decide_dry_run(
    actor: &Actor,
    intent: &Intent,
    approvals: &ApprovalState,
    context: &DecisionContext<'_>,
) -> DryRunResult {
    let declared = intent.declaration();
    let fact_snapshot =
        context.found_record().map(|record| FactSnapshot::from_record(record, &declared.facts));
    let chain = context.directory.resolve_chain(actor);
    let Rule { verdict, reason, explanation, line, confirmation, signatures, .. } =
        match check_delegation(chain.as_ref(), intent, context) {
            Ok((chain, _)) => {
                evaluate_policy(intent, chain, fact_snapshot.as_ref(), approvals, context).0
            }
            Err(reason) => Rule::from_host(Verdict::Denied, reason),
        };
    let external = ExternalReason::for_decision(declared, verdict, &reason);
    let confirmation = verdict.approval_kind().map(|_| confirmation);
    let needed =
        chain.filter(|_| verdict == Verdict::EscalationRecommended).map_or_default(|chain| {
            list_needed_approvals(intent, &chain, fact_snapshot.as_ref(), approvals, context)
        });
    DryRunResult {
        verdict,
        reason,
        external,
        line,
        explanation,
        confirmation,
        requires_signature: signatures.applies_to(verdict),
        needed,
        fact_snapshot,
    }
}
