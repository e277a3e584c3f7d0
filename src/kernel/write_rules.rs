//! Built-in rules that apply to writes after policy: writes to a resource keep their order, and a
//! change of the resource since the proposal denies the write or requires a review.

use super::baseline::{Comparison, OnChange, ReviewCause};
use super::policy::Rule;
use super::{Decision, Declaration, Lookup, RequestId, Verdict};

/// The inputs of the write rules that come from the gateway and not from the fact read.
#[derive(Clone, Copy, Debug, Default)]
pub struct WriteContext {
    /// Whether the operation can replace or delete what someone else wrote.
    pub overwrites: bool,
    /// The tenant's oldest earlier write to the resource that the gateway, not policy, has
    /// deferred.
    pub blocker: Option<Blocker>,
}

/// An earlier write that the gateway has deferred, and that later writes wait behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocker {
    /// The id of the deferred write, if it has the same caller as the request that waits.
    pub own_request: Option<RequestId>,
}

/// The inputs of the rules for one decision.
pub(super) struct WriteRules<'a> {
    pub declared: &'a Declaration,
    pub context: WriteContext,
    pub lookup: &'a Lookup,
    pub comparison: Comparison,
    /// The review cause that an earlier transition stored in the request.
    pub recorded_cause: Option<ReviewCause>,
}

impl WriteRules<'_> {
    fn on_change(&self) -> OnChange {
        let default = if self.context.overwrites { OnChange::Deny } else { OnChange::Review };
        self.declared.on_change.unwrap_or(default)
    }

    /// Why the write needs a person's approval even if policy allows it.
    pub fn review_cause(&self) -> Option<ReviewCause> {
        let needs_baseline = self.context.overwrites || self.on_change() == OnChange::Deny;
        self.recorded_cause.or(match self.comparison {
            Comparison::NoBaseline if needs_baseline => Some(ReviewCause::NoBaseline),
            Comparison::Changed if needs_baseline => Some(ReviewCause::Changed),
            _ => None,
        })
    }

    /// Returns the rule that decides the write, given the `rule` that policy selected. `has_answer`
    /// is whether the request has a valid answer.
    pub fn apply(&self, rule: Rule, has_answer: bool) -> Rule {
        if rule.verdict == Verdict::Deferred || matches!(self.lookup, Lookup::Refused(_)) {
            return rule;
        }
        // This precedes a denial, because the earlier write may change the facts behind it.
        if self.context.blocker.is_some() {
            let deferred = Rule::deferred(Decision::BLOCKED, Decision::AWAIT_EARLIER_WRITE);
            return Rule { shows_facts: rule.shows_facts, ..deferred };
        }
        if rule.verdict == Verdict::Denied {
            return rule;
        }
        if self.comparison == Comparison::Changed && self.on_change() == OnChange::Deny {
            let denied = Rule::from_host(Verdict::Denied, Decision::RESOURCE_CHANGED);
            return Rule { shows_facts: true, ..denied };
        }
        // `@confirm("key")` does not apply to a review cause that policy could not observe.
        let rule = rule.require_code_if(
            self.review_cause().is_some() || self.comparison == Comparison::Changed,
        );
        match self.review_cause().map(ReviewCause::reason_and_explanation) {
            Some((reason, explanation)) if rule.verdict == Verdict::Allowed && !has_answer => {
                Rule {
                    explanation: Some(explanation.into()),
                    ..Rule::from_host(Verdict::AcknowledgmentRequired, reason)
                }
            }
            Some((_, explanation)) if rule.verdict.approval_kind().is_some() => {
                let sentences: Vec<_> =
                    rule.explanation.as_deref().into_iter().chain([explanation]).collect();
                Rule { explanation: Some(sentences.join(" ")), ..rule }
            }
            _ => rule,
        }
    }
}
