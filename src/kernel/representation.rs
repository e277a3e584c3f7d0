//! Representatives: the people who may act on a request that is not their own. They are the members
//! of its team, or the cover of its person.
//!
//! Policy decides a request on its requester alone, so a representative adds no role or entitlement
//! to it, and gains none from it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::OnceLock;

use super::principal::TEAM_PREFIX;
use super::{Cover, Directory, Intent, Person, Request, Status, Timestamp};

/// For each person's id, the ids of the teams and people that name them as a member or as cover.
#[derive(Debug, Default)]
pub(super) struct RequesterIndex(OnceLock<BTreeMap<String, Vec<String>>>);

/// A clone is empty, so that a cloned [`Directory`] can be modified.
impl Clone for RequesterIndex {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// Whom one person represents at one time.
#[derive(Debug, Default)]
pub struct Representation<'a> {
    /// The `team:NAME` id of each of their teams.
    pub teams: Vec<&'a str>,
    /// The ids of the people whom they cover.
    pub covered_people: Vec<&'a str>,
    /// The next time at which one of their periods of cover begins or ends.
    pub next_change: Option<Timestamp>,
}

impl Directory {
    /// Returns the period in which `cover` is in force.
    pub fn resolve_cover_period(&self, cover: &Cover) -> Range<Timestamp> {
        cover.resolve_period(self.time_zone.rules())
    }

    /// Whether `person_id` may act for the requester of `request` at `now`. If their scope limits
    /// content, it must cover `intent`, and they may not without one.
    pub fn is_representative(
        &self,
        person_id: &str,
        request: &Request,
        intent: Option<&Intent>,
        now: Timestamp,
    ) -> bool {
        self.find_representative(person_id, &request.actor.person, now).is_some_and(|person| {
            request.belongs_to(&person.tenant)
                && (!person.scope.limits_content()
                    || intent.is_some_and(|intent| person.scope.covers_intent(intent)))
        })
    }

    /// Whether the requester of `request` is a person of its tenant, or a team there with a member who
    /// can act at `now`.
    pub fn has_responsible_person(&self, request: &Request, now: Timestamp) -> bool {
        let requester_id = &request.actor.person;
        self.find_tenant(requester_id).is_some_and(|tenant| request.belongs_to(tenant))
            && self.find_team(requester_id).is_none_or(|team| {
                team.members
                    .iter()
                    .any(|id| self.find_eligible_person(id, requester_id, now).is_some())
            })
    }

    /// Lists the sorted ids of the requester and of their representatives at `now`, without those who
    /// have approved `request`. A team is not listed, since only its members can act.
    pub fn list_responsible_people(&self, request: &Request, now: Timestamp) -> Vec<String> {
        let requester_id = &request.actor.person;
        let team = self.find_team(requester_id);
        let members = team.into_iter().flat_map(|team| &team.members);
        let covers =
            self.people.get(requester_id).into_iter().flat_map(|person| &person.covered_by);
        let is_pending = request.status() == Status::Pending;
        let mut ids: BTreeSet<_> = (members.chain(covers.map(|cover| &cover.person)))
            .filter(|id| {
                let person = match team {
                    Some(_) => self.find_eligible_person(id, requester_id, now),
                    None => self.find_representative(id, requester_id, now),
                };
                person.is_some_and(|person| request.belongs_to(&person.tenant))
                    && !(is_pending && request.iter_approvers().any(|approver| approver == *id))
            })
            .collect();
        if team.is_none() {
            ids.insert(requester_id);
        }
        ids.into_iter().cloned().collect()
    }

    /// Lists whom `person_id` represents at `now`.
    pub fn list_represented(&self, person_id: &str, now: Timestamp) -> Representation<'_> {
        let index = self.requester_index.0.get_or_init(|| self.build_requester_index());
        let mut representation = Representation::default();
        for requester_id in index.get(person_id).into_iter().flatten() {
            if self.find_representative(person_id, requester_id, now).is_some() {
                match self.find_team(requester_id) {
                    Some(_) => representation.teams.push(requester_id),
                    None => representation.covered_people.push(requester_id),
                }
            }
            let periods = self.iter_cover_periods(person_id, requester_id);
            let bounds = periods.flat_map(|period| [period.start, period.end]);
            representation.next_change =
                bounds.filter(|bound| *bound > now).chain(representation.next_change).min();
        }
        representation
    }

    /// Returns the person `person_id` if they represent `requester_id` at `now`.
    fn find_representative(
        &self,
        person_id: &str,
        requester_id: &str,
        now: Timestamp,
    ) -> Option<&Person> {
        let is_named = match self.find_team(requester_id) {
            Some(team) => team.members.iter().any(|member| member == person_id),
            None => self.iter_cover_periods(person_id, requester_id).any(|period| {
                #[cfg(test)]
                let period = planted_bugs::extend_cover(period);
                period.contains(&now)
            }),
        };
        is_named.then(|| self.find_eligible_person(person_id, requester_id, now))?
    }

    /// Returns the person `person_id` if they are another one of the tenant of `requester_id`, they
    /// are no auditor, and their scope is valid at `now`.
    fn find_eligible_person(
        &self,
        person_id: &str,
        requester_id: &str,
        now: Timestamp,
    ) -> Option<&Person> {
        self.people.get(person_id).filter(|person| {
            person_id != requester_id
                && !person.is_auditor()
                && self.find_tenant(requester_id) == Some(&person.tenant)
                && person.scope.is_valid_at(now)
        })
    }

    fn iter_cover_periods(
        &self,
        person_id: &str,
        covered_id: &str,
    ) -> impl Iterator<Item = Range<Timestamp>> {
        let covers = self.people.get(covered_id).into_iter().flat_map(|person| &person.covered_by);
        covers
            .filter(move |cover| cover.person == person_id)
            .map(|cover| self.resolve_cover_period(cover))
    }

    fn build_requester_index(&self) -> BTreeMap<String, Vec<String>> {
        let memberships = self.teams.iter().flat_map(|(name, team)| {
            team.members.iter().map(move |member| (member, format!("{TEAM_PREFIX}{name}")))
        });
        let covers = self.people.iter().flat_map(|(id, person)| {
            person.covered_by.iter().map(move |cover| (&cover.person, id.clone()))
        });
        let mut index = BTreeMap::<String, Vec<String>>::new();
        for (person_id, requester_id) in memberships.chain(covers) {
            let requester_ids = index.entry(person_id.clone()).or_default();
            // The entries of one requester are adjacent.
            if requester_ids.last() != Some(&requester_id) {
                requester_ids.push(requester_id);
            }
        }
        index
    }
}

/// Bugs that a test enables on its own thread, to show that the simulation's checker detects them.
#[cfg(test)]
pub mod planted_bugs {
    use std::cell::Cell;
    use std::ops::Range;

    use crate::kernel::Timestamp;

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum PlantedBug {
        /// The `until` of a cover is ignored.
        CoverNeverEnds,
        /// A decision does not check that whoever acknowledged is still eligible.
        AcknowledgmentNotRechecked,
        /// Whoever has acknowledged or edited may also be the second person.
        RepresentativeMayApprove,
    }

    thread_local! {
        pub static PLANTED_BUG: Cell<Option<PlantedBug>> = const { Cell::new(None) };
    }

    impl PlantedBug {
        pub fn is_enabled(self) -> bool {
            PLANTED_BUG.get() == Some(self)
        }
    }

    pub(super) fn extend_cover(period: Range<Timestamp>) -> Range<Timestamp> {
        let is_endless = PlantedBug::CoverNeverEnds.is_enabled();
        period.start..if is_endless { Timestamp(i64::MAX) } else { period.end }
    }
}
