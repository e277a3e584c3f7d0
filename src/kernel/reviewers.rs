//! Lists the reviewers of a request, with one policy evaluation for each class of people that the
//! `review` rules cannot distinguish.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::policy::{PersonAttribute, PolicyRequest, PolicyTime, PrincipalUsage};
use super::{Directory, FactSnapshot, Intent, Request, Timestamp};

/// People of one tenant whom the rules can distinguish only by comparing them with the request.
#[derive(Debug, Default)]
struct PersonClass {
    member_ids: Vec<String>,
    /// For each attribute that is compared with the request: indices into `member_ids`, by value.
    value_index: BTreeMap<PersonAttribute, BTreeMap<String, Vec<usize>>>,
}

/// A tenant's classes, by the attribute values that the rules can observe for every request.
type TenantClasses = BTreeMap<Vec<(PersonAttribute, String)>, PersonClass>;
type ClassesByTenant = BTreeMap<String, TenantClasses>;

/// The classes of a [`Directory`]'s people, for each [`PrincipalUsage`] that has been needed.
#[derive(Debug, Default)]
pub(super) struct ClassCache(Mutex<BTreeMap<PrincipalUsage, Arc<ClassesByTenant>>>);

/// A clone is empty, so that the people of a cloned [`Directory`] can be modified.
impl Clone for ClassCache {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// The sorted ids of the people for whom [`super::may_review`] is true at `now`, or at the start of
/// their scope if that is later.
pub fn list_reviewers(
    request: &Request,
    intent: &Intent,
    fact_snapshot: Option<&FactSnapshot>,
    directory: &Directory,
    now: Timestamp,
) -> Vec<String> {
    let Some(chain) = directory.resolve_request_chain(request) else { return Vec::new() };
    let (policy, (_, requester)) = (&intent.operation().policy, chain.person);
    let Some(usage) = policy.reviewer_usage() else { return Vec::new() };
    let policy_request = PolicyRequest {
        principal: chain.person,
        requester: chain.person,
        agent: chain.agents.last().copied(),
        intent,
        fact_snapshot,
        budget: None,
        totals: request.totals(),
        acknowledged: false,
        approver_count: 0,
        approver_roles: &Default::default(),
        time: PolicyTime::new(now, directory),
    };
    let compared_values = usage.list_compared_values(&policy_request);
    let mut reviewer_ids = Vec::new();
    // The policy's result for the first candidate in `ids` applies to all of them.
    let mut add_if_permitted = |ids: &mut dyn Iterator<Item = &String>| {
        let mut candidates = ids
            .filter(|id| !request.excludes_reviewer(id))
            .filter_map(|id| Some((id.as_str(), directory.people.get(id)?)))
            .peekable();
        let Some(&principal) = candidates.peek() else { return };
        if policy.permits_review(&PolicyRequest { principal, ..policy_request }) {
            let in_scope = candidates.filter(|(_, person)| {
                let time = person.scope.not_before.map_or(now, |start| start.max(now));
                person.scope.is_valid_at(time) && person.scope.covers_intent(intent)
            });
            reviewer_ids.extend(in_scope.map(|(id, _)| id.to_owned()));
        }
    };
    let classes = get_or_build_classes(directory, usage);
    for class in classes.get(&requester.tenant).into_iter().flat_map(BTreeMap::values) {
        let matches = class.find_matches(&compared_values);
        let mut subclasses = BTreeMap::<&[usize], Vec<&String>>::new();
        for (member_index, value_indices) in &matches {
            subclasses
                .entry(value_indices)
                .or_default()
                .extend(class.member_ids.get(*member_index));
        }
        subclasses.into_values().for_each(|ids| add_if_permitted(&mut ids.into_iter()));
        let members = class.member_ids.iter().enumerate();
        let unmatched = members.filter(|(index, _)| !matches.contains_key(index));
        add_if_permitted(&mut unmatched.map(|(_, id)| id));
    }
    reviewer_ids.sort_unstable();
    reviewer_ids
}

impl PersonClass {
    /// Maps the index of each member who has any of `values` to the indices of those values.
    fn find_matches(&self, values: &[(PersonAttribute, &str)]) -> BTreeMap<usize, Vec<usize>> {
        let mut matches = BTreeMap::<usize, Vec<usize>>::new();
        for (value_index, (attribute, value)) in values.iter().enumerate() {
            let members = self.value_index.get(attribute).and_then(|index| index.get(*value));
            for member_index in members.into_iter().flatten() {
                matches.entry(*member_index).or_default().push(value_index);
            }
        }
        matches
    }
}

fn get_or_build_classes(directory: &Directory, usage: &PrincipalUsage) -> Arc<ClassesByTenant> {
    let mut cache = directory.reviewer_classes.0.lock();
    if let Some(classes) = cache.get(usage) {
        return classes.clone();
    }
    let classes = Arc::new(build_classes(directory, usage));
    cache.insert(usage.clone(), classes.clone());
    classes
}

fn build_classes(directory: &Directory, usage: &PrincipalUsage) -> ClassesByTenant {
    let mut classes = ClassesByTenant::new();
    for (id, person) in directory.people.iter().filter(|(_, person)| !person.is_auditor()) {
        let mut values = Vec::new();
        for attribute in PersonAttribute::ALL {
            values.extend(attribute.select_values(id, person).iter().map(|v| (attribute, v)));
        }
        values.sort_unstable();
        values.dedup();
        let key = (values.iter())
            .filter(|(attribute, value)| usage.is_always_observable(*attribute, value))
            .map(|(attribute, value)| (*attribute, (*value).clone()));
        let tenant_classes = classes.entry(person.tenant.clone()).or_default();
        let class = tenant_classes.entry(key.collect()).or_default();
        for (attribute, value) in values {
            if usage.is_compared_with_request(attribute) {
                let index = class.value_index.entry(attribute).or_default();
                index.entry(value.clone()).or_default().push(class.member_ids.len());
            }
        }
        class.member_ids.push(id.clone());
    }
    classes
}

#[cfg(test)]
mod tests;
