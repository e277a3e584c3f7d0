//! Finds which of a request's answers are still valid, and counts them for policy.

use std::collections::BTreeSet;

use super::eligibility::may_review_on;
use super::{DecisionContext, quorum};
use crate::kernel::{
    Answer, ApprovalKind, Change, Digest, Directory, FactSnapshot, Intent, Lookup, Request,
    StaleAnswer, StaleCause,
};

/// The approvals that a request has, as inputs to policy.
#[derive(Clone, Debug, Default)]
pub struct ApprovalState {
    /// The request's own person has acknowledged it.
    pub acknowledged: bool,
    /// The number of other people who have approved the request.
    pub approver_count: usize,
    /// The union of those people's roles.
    pub approver_roles: BTreeSet<String>,
    /// The request is a person's edit of another request.
    pub edited: bool,
}

impl ApprovalState {
    /// The state that an example or a dry run assumes. `approver_count` defaults to one person for
    /// each of `approver_roles`. Returns `None` if there are roles and the count is 0.
    pub fn from_assumptions(
        acknowledged: bool,
        approver_count: Option<usize>,
        approver_roles: &[String],
    ) -> Option<Self> {
        let approver_count = approver_count.unwrap_or(approver_roles.len());
        (approver_count > 0 || approver_roles.is_empty()).then(|| Self {
            acknowledged,
            approver_count,
            approver_roles: approver_roles.iter().cloned().collect(),
            edited: false,
        })
    }

    pub(super) fn from_answers(
        request: &Request,
        valid_answers: &[&Answer],
        directory: &Directory,
    ) -> Self {
        let mut state = Self { edited: request.replaces.is_some(), ..Self::default() };
        for Answer { challenge, .. } in valid_answers {
            state.add_answer(challenge.approval_kind, &challenge.reviewer, directory);
        }
        state
    }

    /// Counts a valid answer by `reviewer`.
    pub fn add_answer(&mut self, kind: ApprovalKind, reviewer: &str, directory: &Directory) {
        match kind {
            ApprovalKind::Acknowledgment => self.acknowledged = true,
            ApprovalKind::SecondPerson => {
                self.approver_count += 1;
                self.approver_roles.extend(quorum::get_roles(directory, reviewer).iter().cloned());
            }
        }
    }
}

type PartitionedAnswers<'a> = (Vec<&'a Answer>, Vec<(&'a Answer, StaleCause)>);

/// Partitions the answers of `request` into valid and stale ones. An answer goes stale if its
/// subject digest has changed, its MAC is invalid, or its reviewer is no longer eligible.
pub(super) fn partition_answers<'a>(
    request: &'a Request,
    intent: &Intent,
    fact_snapshot: Option<&FactSnapshot>,
    context: &DecisionContext<'_>,
) -> PartitionedAnswers<'a> {
    let (mut valid_answers, mut stale) = PartitionedAnswers::default();
    // Without facts nothing can be allowed, and no change can be detected, so no answer is used or
    // invalidated.
    if *context.lookup == Lookup::Unavailable {
        return (valid_answers, stale);
    }
    for answer in request.answers() {
        let challenge = &answer.challenge;
        let is_eligible = || match challenge.approval_kind {
            ApprovalKind::Acknowledgment => request.accepts_acknowledgment_from(
                &challenge.reviewer,
                intent,
                context.directory,
                context.now,
            ),
            ApprovalKind::SecondPerson => may_review_on(
                request,
                intent,
                (fact_snapshot, context.totals),
                context.directory,
                &challenge.reviewer,
                context.now,
                answer.answered_at.unwrap_or(context.now),
            ),
        };
        if !challenge.has_subject(intent, fact_snapshot) {
            stale.push((answer, StaleCause::Changed));
        } else if !answer.has_valid_mac(request.id, context.keys) || !is_eligible() {
            stale.push((answer, StaleCause::Ineligible));
        } else {
            valid_answers.push(answer);
        }
    }
    (valid_answers, stale)
}

/// Builds the record of a stale `answer`, with the facts and the policy hash that have changed.
pub(super) fn describe_stale_answer(
    answer: &Answer,
    cause: StaleCause,
    intent: &Intent,
    fact_snapshot: Option<&FactSnapshot>,
) -> StaleAnswer {
    let challenge = &answer.challenge;
    let mut changes = match challenge.fact_snapshot.as_ref().zip(fact_snapshot) {
        Some((old, new)) => old.list_changes_to(new, &intent.declaration().version_prefix),
        None => Vec::new(),
    };
    let policy = intent.operation().policy.hash;
    // The subject still matches on the challenge's own facts if only comments or whitespace differ.
    if challenge.policy != policy
        && !challenge.has_subject(intent, challenge.fact_snapshot.as_ref())
    {
        let abbreviate = |hash: Digest| Some(format!("{hash:.8}"));
        changes.push(Change {
            name: "policy".into(),
            old: abbreviate(challenge.policy),
            new: abbreviate(policy),
        });
    }
    StaleAnswer { acknowledgment_id: challenge.id, cause, changes }
}
