//! Finds which approvals an escalated request still needs, and whose approval would be one of them.
//!
//! A policy declares no quorum, so it is evaluated on hypothetical approvals. The result only
//! selects who is asked and what is displayed. It is never an input of a decision.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::ApprovalState;
use super::progress::MAX_SIMULATED_APPROVALS;
use crate::kernel::{ApprovalKind, Directory, Intent, Request};

/// The maximum number of subproblems in one search, which bounds its time under the write lock.
const MAX_SEARCH_STEPS: usize = 64;

/// One way to complete a request's approvals: `count` more people, who together have `roles`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NeededApprovals {
    /// The number of further approvers.
    pub count: usize,
    /// The roles that no approver so far has, sorted. If it is empty, any reviewer's approval
    /// counts.
    pub roles: Vec<String>,
}

/// A second person whose approval of an open request is still valid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approver {
    /// The person's id.
    pub person: String,
    /// Those of the person's roles that the policy looks for in `context.approver_roles`.
    pub roles: Vec<String>,
}

impl NeededApprovals {
    /// The number of approvers if each supplies at most one of `roles`.
    pub(crate) fn person_count(&self) -> usize {
        self.count.max(self.roles.len())
    }

    /// Describes `alternatives`, such as `finance and lead, or director`.
    pub(crate) fn describe_alternatives(alternatives: &[Self]) -> String {
        alternatives.iter().map(Self::describe).collect::<Vec<_>>().join(", or ")
    }

    fn describe(&self) -> String {
        let mut items: Vec<_> = self.roles.iter().map(|role| format!("one {role}")).collect();
        match self.count.saturating_sub(self.roles.len()) {
            0 => {}
            1 => items.push("1 more reviewer".into()),
            count => items.push(format!("{count} more reviewers")),
        }
        items.join(" and ")
    }

    fn is_within(&self, bound: &Self) -> bool {
        self.count <= bound.count && self.roles.iter().all(|role| bound.roles.contains(role))
    }

    fn without_role(&self, excluded: &str) -> Self {
        let roles = self.roles.iter().filter(|role| *role != excluded);
        Self { count: self.count, roles: roles.cloned().collect() }
    }
}

/// Lists every minimal addition to `approvals` for which `is_sufficient` returns true, the smallest
/// first. The result is empty if the policy of `intent` tests no roles, or if the search fails.
///
/// It minimizes an upper bound, and then searches each bound that excludes the result. That takes
/// about two evaluations for each role of a conjunction.
pub(super) fn find_needed_approvals(
    intent: &Intent,
    approvals: &ApprovalState,
    is_sufficient: impl Fn(&ApprovalState) -> bool,
) -> Vec<NeededApprovals> {
    let Some(tested_roles) = intent.operation().policy.tested_approver_roles() else {
        return Vec::new();
    };
    let suffices = |addition: &NeededApprovals| {
        let mut state = ApprovalState { acknowledged: true, ..approvals.clone() };
        state.approver_count = state.approver_count.saturating_add(addition.count);
        state.approver_roles.extend(addition.roles.iter().cloned());
        addition.count > 0 && is_sufficient(&state)
    };
    let roles = tested_roles.difference(&approvals.approver_roles).cloned().collect();
    let mut bounds = vec![NeededApprovals { count: MAX_SIMULATED_APPROVALS, roles }];
    let (mut visited, mut alternatives) = (BTreeSet::new(), Vec::<NeededApprovals>::new());
    while let Some(bound) = bounds.pop() {
        if !visited.insert(bound.clone()) {
            continue;
        }
        if visited.len() > MAX_SEARCH_STEPS {
            return Vec::new();
        }
        let minimal = match alternatives.iter().find(|known| known.is_within(&bound)) {
            Some(known) => known.clone(),
            None if suffices(&bound) => alternatives.push_mut(minimize(&bound, suffices)).clone(),
            None => continue,
        };
        bounds.extend(minimal.roles.iter().map(|role| bound.without_role(role)));
        bounds.push(NeededApprovals { count: minimal.count.saturating_sub(1), ..bound });
    }
    alternatives.sort_by_cached_key(|needed| (needed.person_count(), needed.clone()));
    alternatives
}

/// Removes roles from `bound`, and then lowers its count, as far as `suffices` allows.
fn minimize(
    bound: &NeededApprovals,
    suffices: impl Fn(&NeededApprovals) -> bool,
) -> NeededApprovals {
    let minimal = bound.roles.iter().fold(bound.clone(), |current, role| {
        Some(current.without_role(role)).filter(&suffices).unwrap_or(current)
    });
    let mut candidates =
        (1..minimal.count).map(|count| NeededApprovals { count, roles: minimal.roles.clone() });
    candidates.find(&suffices).unwrap_or(minimal)
}

impl Request {
    /// The alternative ways to complete its approvals, as of its latest decision. It is empty
    /// unless the request waits for a second person under a policy that tests approvers' roles.
    pub fn needed_approvals(&self) -> &[NeededApprovals] {
        match (self.state(), self.decision()) {
            (crate::kernel::State::Pending(_), Some(decision)) => &decision.needed,
            _ => &[],
        }
    }
}

/// Returns a predicate for the members of `reviewers` whose queue should have `request`: those who
/// have not answered, and whose approval is needed. If no member's approval is needed, it accepts
/// all who have not answered, so that someone can still decline the request.
pub fn should_offer_review<'a>(
    request: &'a Request,
    reviewers: &[String],
    directory: &'a Directory,
) -> impl Fn(&&String) -> bool + use<'a> {
    let is_needed = |id: &String| {
        let roles = get_roles(directory, id);
        request.needed_approvals().iter().any(|needed| {
            needed.count > needed.roles.len() || roles.iter().any(|r| needed.roles.contains(r))
        })
    };
    let has_needed_reviewer =
        reviewers.iter().any(|id| is_needed(id) && !request.has_valid_answer_from(id));
    move |id| !request.has_valid_answer_from(id) && (!has_needed_reviewer || is_needed(id))
}

/// Lists the second people whose approvals were valid at the latest decision of `request`.
pub fn list_approvers(request: &Request, intent: &Intent, directory: &Directory) -> Vec<Approver> {
    let tested_roles = intent.operation().policy.tested_approver_roles();
    let challenges = request.answers().iter().map(|answer| &answer.challenge);
    let approvals = challenges.filter(|each| each.approval_kind == ApprovalKind::SecondPerson);
    approvals
        .map(|challenge| {
            let own_roles = get_roles(directory, &challenge.reviewer);
            let roles = tested_roles.into_iter().flatten().filter(|role| own_roles.contains(role));
            Approver { person: challenge.reviewer.clone(), roles: roles.cloned().collect() }
        })
        .collect()
}

/// The roles that an approval by `person` adds to `context.approver_roles`.
pub(super) fn get_roles<'a>(directory: &'a Directory, person: &str) -> &'a [String] {
    directory.people.get(person).map_or(&[], |person| &person.roles)
}
