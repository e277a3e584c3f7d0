//! Decides whether a person may be a request's second person.

use std::collections::BTreeSet;

use crate::kernel::policy::{PolicyRequest, PolicyTime};
use crate::kernel::{Directory, FactSnapshot, Intent, Request, Timestamp, TotalUsage};

/// Whether `reviewer` may be the second person for a request, on the facts in `fact_snapshot`.
pub fn may_review(
    request: &Request,
    intent: &Intent,
    fact_snapshot: Option<&FactSnapshot>,
    directory: &Directory,
    reviewer: &str,
    now: Timestamp,
) -> bool {
    may_review_on(request, intent, (fact_snapshot, request.totals()), directory, reviewer, now, now)
}

/// Like [`may_review`], on `totals` in place of those of the request's latest decision. The
/// `review` rules see `answered_at` as the time, so an approval outlasts its reviewer's hours.
pub(super) fn may_review_on(
    request: &Request,
    intent: &Intent,
    (fact_snapshot, totals): (Option<&FactSnapshot>, &[TotalUsage]),
    directory: &Directory,
    reviewer: &str,
    now: Timestamp,
    answered_at: Timestamp,
) -> bool {
    let (Some(chain), Some((id, person))) =
        (directory.resolve_request_chain(request), directory.people.get_key_value(reviewer))
    else {
        return false;
    };
    let policy_request = PolicyRequest {
        principal: (id, person),
        requester: chain.person,
        agent: chain.agents.last().copied(),
        intent,
        fact_snapshot,
        budget: None,
        totals,
        acknowledged: false,
        approver_count: 0,
        approver_roles: &BTreeSet::new(),
        time: PolicyTime::new(answered_at, directory),
    };
    !request.excludes_reviewer(id)
        && request.belongs_to(&person.tenant)
        && !person.is_auditor()
        && person.scope.is_valid_at(now)
        && person.scope.covers_intent(intent)
        && intent.operation().policy.permits_review(&policy_request)
}
