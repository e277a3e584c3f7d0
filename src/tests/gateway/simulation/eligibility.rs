//! Checks that no answer counts from someone who is not eligible, and that each receipt names who
//! acted and for whom.

use std::collections::{BTreeMap, BTreeSet};

use countersign::kernel::{ApprovalKind, Event, Receipt, StaleCause, Verdict};

use super::Simulation;
use super::seeds::Coverage;
use crate::support::SUPERVISOR;

pub const NOT_A_REPRESENTATIVE: &str = "a person acted for a requester whom they do not represent";
pub const INELIGIBLE_ACKNOWLEDGMENT: &str = "a decision counted an ineligible acknowledgment";
pub const OWN_SECOND_PERSON: &str = "a decision counted a person as their own second person";

pub const COVERAGE_POINTS: [&str; 8] = [
    "allowed after a member's acknowledgment",
    "allowed after a cover's acknowledgment",
    "allowed after a representative and a second person",
    "edited by a representative",
    "declined or withdrawn by a representative",
    "acknowledgment stale after a member's removal",
    "acknowledgment stale after the end of cover",
    "allowed while another host has other members",
];

fn require(condition: bool, violation: &'static str) -> Result<(), &'static str> {
    if condition { Ok(()) } else { Err(violation) }
}

impl Simulation {
    /// Whether `person` may act for `requester`, by the clock and the settings of the host that wrote
    /// the receipt at `receipt_index`.
    pub fn may_act_for(&self, person: &str, requester: &str, receipt_index: usize) -> bool {
        let origin = &self.origins[receipt_index];
        let team = origin.settings().team;
        person == requester
            || team.is_some_and(|team| team.is_representative(person, requester, origin.time()))
    }

    /// Returns the first violation in `receipts`.
    pub fn check_eligibility(
        &self,
        receipts: &[Receipt],
        coverage: &Coverage,
    ) -> Result<(), &'static str> {
        let (mut actors, mut answers) = (BTreeMap::new(), BTreeMap::new());
        // The correlation id and the person of each acknowledgment and edit.
        let mut first_parties = BTreeSet::new();
        for (index, receipt) in receipts.iter().enumerate() {
            if let Event::Proposed { actor, .. } = &receipt.event {
                actors.insert(receipt.request_id, actor);
            }
            let Some(actor) = actors.get(&receipt.request_id) else { continue };
            let (requester, origin) = (&actor.person, &self.origins[index]);
            let is_team = requester.starts_with("team:");
            let check_action = |by: &String, on_behalf_of: &Option<String>| {
                require(self.may_act_for(by, requester, index), NOT_A_REPRESENTATIVE)?;
                let expected = (by != requester).then_some(requester);
                require(on_behalf_of.as_ref() == expected, "a receipt has a wrong `on_behalf_of`")
            };
            match &receipt.event {
                Event::Answered { acknowledgment_id, reviewer, need, on_behalf_of, .. } => {
                    let person = self.displayed_reviews[acknowledgment_id].person;
                    require(reviewer == person, "a receipt names another than who answered")?;
                    answers.insert(acknowledgment_id, (person, *need));
                    if *need == ApprovalKind::Acknowledgment {
                        check_action(reviewer, on_behalf_of)?;
                        first_parties.insert((receipt.correlation_id, person));
                    }
                }
                Event::Replaced { by, on_behalf_of, .. } => {
                    check_action(by, on_behalf_of)?;
                    first_parties.insert((receipt.correlation_id, by));
                    coverage.record_point_if(by != requester, "edited by a representative");
                }
                Event::Withdrawn { by, on_behalf_of, .. }
                | Event::Declined { by, on_behalf_of: on_behalf_of @ Some(_), .. } => {
                    check_action(by, on_behalf_of)?;
                    let point = "declined or withdrawn by a representative";
                    coverage.record_point_if(by != requester, point);
                }
                Event::Stale { acknowledgment_id, cause: StaleCause::Ineligible }
                    if answers[acknowledgment_id].1 == ApprovalKind::Acknowledgment =>
                {
                    coverage.record_point(match is_team {
                        true => "acknowledgment stale after a member's removal",
                        false => "acknowledgment stale after the end of cover",
                    });
                }
                Event::Decided { decision, basis: Some(basis) } => {
                    let counted: Vec<_> = basis.answers.iter().map(|id| answers[id]).collect();
                    let people: BTreeSet<_> = counted.iter().map(|(person, _)| person).collect();
                    require(people.len() == counted.len(), "a decision counted a person twice")?;
                    for &(person, need) in &counted {
                        if need == ApprovalKind::SecondPerson {
                            let is_first_party = person == requester
                                || first_parties.contains(&(receipt.correlation_id, person));
                            require(!is_first_party, OWN_SECOND_PERSON)?;
                            let is_revoked = origin.settings().is_supervisor_role_revoked;
                            let is_permitted = person == SUPERVISOR && !is_revoked;
                            require(is_permitted, "a decision counted an ineligible approval")?;
                            continue;
                        }
                        let is_eligible = self.may_act_for(person, requester, index);
                        require(is_eligible, INELIGIBLE_ACKNOWLEDGMENT)?;
                        if decision.verdict == Verdict::Allowed && person != requester {
                            self.record_representative_coverage(
                                index,
                                is_team,
                                counted.len(),
                                coverage,
                            );
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn record_representative_coverage(
        &self,
        decision_index: usize,
        is_team: bool,
        answer_count: usize,
        coverage: &Coverage,
    ) {
        coverage.record_point(match is_team {
            true => "allowed after a member's acknowledgment",
            false => "allowed after a cover's acknowledgment",
        });
        let point = "allowed after a representative and a second person";
        coverage.record_point_if(answer_count > 1, point);
        let origin = &self.origins[decision_index];
        let has_other_members =
            origin.host_states.iter().any(|(_, other)| other.team != origin.settings().team);
        coverage.record_point_if(has_other_members, "allowed while another host has other members");
    }
}
