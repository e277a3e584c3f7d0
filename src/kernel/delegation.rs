//! Delegation checks. In the chain from a person through its agents, each principal's scope must be
//! a subset of every scope before it.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::principal::DelegationChain;
use super::{ExactNumber, Intent, Timestamp};

/// The upper bound on what a principal may do. An omitted field is inherited from the delegating
/// principal.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scope {
    /// Resource ids. A trailing `*` makes an entry a prefix match.
    pub resources: Option<Vec<String>>,
    /// Tool names.
    pub actions: Option<Vec<String>>,
    /// Bounds on numeric arguments, by tool and then by the argument's dotted path.
    pub parameters: BTreeMap<String, BTreeMap<String, Range>>,
    /// The purposes allowed for this principal, if it is an agent, and for the agents below it.
    pub purposes: Option<Vec<String>>,
    /// Execution audiences.
    pub audiences: Option<Vec<String>>,
    /// The start of the validity period, inclusive.
    pub not_before: Option<Timestamp>,
    /// The end of the validity period, exclusive.
    pub not_after: Option<Timestamp>,
}

/// Inclusive bounds on a number.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Range {
    /// The lower bound.
    pub min: Option<ExactNumber>,
    /// The upper bound.
    pub max: Option<ExactNumber>,
}

/// The earliest `not_after` in a delegation chain, if any. A grant must expire by then.
pub(super) struct DelegationExpiry(pub Option<Timestamp>);

/// Checks that each scope in `chain` narrows those before it, is valid at `now` and covers
/// `intent`. The error is the internal reason code for the denial.
///
/// No facts are used, so the result reveals nothing about the resource.
pub(super) fn check_chain(
    chain: &DelegationChain<'_>,
    intent: &Intent,
    now: Timestamp,
) -> Result<DelegationExpiry, &'static str> {
    let scopes = || {
        [&chain.person.1.scope]
            .into_iter()
            .chain(chain.agents.iter().map(|(_, agent)| &agent.scope))
    };
    for (depth, scope) in scopes().enumerate() {
        if !scopes().take(depth).all(|parent| scope.is_within(parent)) {
            return Err("DELEGATION_WIDENS");
        }
    }
    for (depth, scope) in scopes().enumerate() {
        let mut agents_in_scope = chain.agents.iter().skip(depth.saturating_sub(1));
        if !agents_in_scope.all(|(_, agent)| is_allowed_by(&scope.purposes, &agent.purpose)) {
            return Err("DELEGATION_PURPOSE_DENIED");
        }
        if !scope.is_valid_at(now) {
            return Err("DELEGATION_NOT_IN_FORCE");
        }
        if !scope.covers_intent(intent) {
            return Err("OUTSIDE_DELEGATION");
        }
    }
    Ok(DelegationExpiry(scopes().filter_map(|scope| scope.not_after).min()))
}

impl Scope {
    pub(super) fn is_valid_at(&self, now: Timestamp) -> bool {
        self.not_before.is_none_or(|start| now >= start)
            && self.not_after.is_none_or(|end| now < end)
    }

    /// Whether the scope excludes some tools, resources, audiences or arguments.
    pub fn limits_content(&self) -> bool {
        [&self.resources, &self.actions, &self.audiences].into_iter().any(Option::is_some)
            || !self.parameters.is_empty()
    }

    pub(super) fn covers_intent(&self, intent: &Intent) -> bool {
        let content = intent.content();
        let get_number = |path: &str| {
            let mut names = path.split('.');
            let first = content.arguments.get(names.next()?)?;
            ExactNumber::deserialize(names.try_fold(first, |value, name| value.get(name))?).ok()
        };
        // A bounded argument that is absent or not a number fails the check.
        let mut ranges = self.parameters.get(&content.tool).into_iter().flatten();
        self.resources.as_ref().is_none_or(|patterns| {
            patterns.iter().any(|pattern| matches_pattern(pattern, &content.resource))
        }) && is_allowed_by(&self.actions, &content.tool)
            && is_allowed_by(&self.audiences, &intent.declaration().execution_audience)
            && ranges.all(|(path, range)| {
                get_number(path)
                    .is_some_and(|n| Range { min: Some(n), max: Some(n) }.is_within(*range))
            })
    }

    fn is_within(&self, parent: &Self) -> bool {
        let is_subset = |child: &Vec<String>, parent: &Vec<String>| {
            child.iter().all(|item| parent.contains(item))
        };
        let are_ranges_narrower = self.parameters.iter().all(|(tool, ranges)| {
            let get_parent_range = |path| parent.parameters.get(tool)?.get(path);
            ranges.iter().all(|(path, range)| {
                get_parent_range(path).is_none_or(|parent| range.is_within(*parent))
            })
        });
        are_ranges_narrower
            && narrows_if_set(&self.resources, &parent.resources, |child, parent| {
                child.iter().all(|child| parent.iter().any(|parent| matches_pattern(parent, child)))
            })
            && narrows_if_set(&self.actions, &parent.actions, is_subset)
            && narrows_if_set(&self.purposes, &parent.purposes, is_subset)
            && narrows_if_set(&self.audiences, &parent.audiences, is_subset)
            && narrows_if_set(&self.not_before, &parent.not_before, PartialOrd::ge)
            && narrows_if_set(&self.not_after, &parent.not_after, PartialOrd::le)
    }
}

impl Range {
    fn is_within(self, parent: Self) -> bool {
        narrows_if_set(&self.min, &parent.min, PartialOrd::ge)
            && narrows_if_set(&self.max, &parent.max, PartialOrd::le)
    }
}

/// Returns `is_narrower(child, parent)`, or true if either scope omits the field.
fn narrows_if_set<T>(
    child: &Option<T>,
    parent: &Option<T>,
    is_narrower: impl Fn(&T, &T) -> bool,
) -> bool {
    child.as_ref().zip(parent.as_ref()).is_none_or(|(child, parent)| is_narrower(child, parent))
}

/// Whether `list` is unrestricted (`None`) or contains `item`.
fn is_allowed_by(list: &Option<Vec<String>>, item: &String) -> bool {
    list.as_ref().is_none_or(|list| list.contains(item))
}

fn matches_pattern(pattern: &str, id: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == id, |prefix| id.starts_with(prefix))
}
