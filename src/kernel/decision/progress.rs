//! Counts the approvals that a pending request has, and those that its policy requires.

use serde::{Deserialize, Serialize};

use super::{ApprovalState, DecisionContext, NeededApprovals, Verdict, evaluate_policy};
use crate::kernel::{Directory, Intent, Keyring, Lookup, Request, Status, Timestamp};

/// The maximum number of further approvals for which policy is evaluated.
pub(super) const MAX_SIMULATED_APPROVALS: usize = 16;

/// The progress of a request that needs more than one approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApprovalProgress {
    /// The number of valid answers, including that of the request's own person.
    pub recorded: usize,
    /// The total with which policy would allow the request on the facts of its latest decision.
    /// `None` if further approvals alone would not allow it.
    pub required: Option<usize>,
}

/// Returns the progress of `request` and the approvals that it still needs from second people, or
/// `None` unless it is pending.
/// `budget` is the remaining hourly budget of the person's agents.
///
/// A policy declares no total, so it is evaluated with one more approval at a time.
pub fn count_approvals(
    request: &Request,
    intent: &Intent,
    directory: &Directory,
    keys: &Keyring,
    budget: i64,
    now: Timestamp,
) -> Option<(ApprovalProgress, Vec<NeededApprovals>)> {
    let answers: Vec<_> = request.answers().iter().collect();
    if request.status() != Status::Pending {
        return None;
    }
    let context = DecisionContext {
        directory,
        keys,
        // Policy reads the request's stored facts. `lookup` is a placeholder: any value but a
        // failed read works.
        lookup: &Lookup::NotFound,
        budget,
        totals: request.totals(),
        has_unsettled_execution: false,
        write: Default::default(),
        now,
    };
    let mut needed = request.needed_approvals().to_vec();
    // Each simulated approver has one of the needed roles, or all of them if they are not known.
    let tested_roles = intent.operation().policy.tested_approver_roles();
    let count_required = || {
        let chain = directory.resolve_request_chain(request)?;
        let mut approvals = ApprovalState::from_answers(request, &answers, directory);
        let mut added_approver_count = 0;
        for added_count in 0..=MAX_SIMULATED_APPROVALS {
            let (rule, _) =
                evaluate_policy(intent, &chain, request.fact_snapshot(), &approvals, &context);
            match rule.verdict {
                Verdict::Allowed if added_count > 0 => {
                    return Some((answers.len() + added_count, added_approver_count));
                }
                Verdict::AcknowledgmentRequired if !approvals.acknowledged => {
                    approvals.acknowledged = true;
                }
                Verdict::EscalationRecommended => {
                    match needed.first() {
                        Some(first) => approvals
                            .approver_roles
                            .extend(first.roles.get(added_approver_count).cloned()),
                        None => approvals
                            .approver_roles
                            .extend(tested_roles.into_iter().flatten().cloned()),
                    }
                    approvals.approver_count += 1;
                    added_approver_count += 1;
                }
                _ => break,
            }
        }
        None
    };
    let (required, added_approver_count) = count_required().unzip();
    if let (None, Some(count @ 1..)) = (tested_roles, added_approver_count) {
        needed.push(NeededApprovals { count, roles: Vec::new() });
    }
    Some((ApprovalProgress { recorded: answers.len(), required }, needed))
}
