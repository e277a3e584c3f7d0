//! The members and cover who have acted on a request for its requester.

use serde::{Deserialize, Serialize};

use super::{Request, State};
use crate::kernel::{AcknowledgmentId, ApprovalKind, Directory, Intent, Timestamp};

/// The representatives who have acted on a request, or on one that it is an edit of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Representatives {
    pub person_ids: Vec<String>,
    /// The representative whose edit created the request.
    pub editor_id: Option<String>,
}

impl Request {
    /// Whether `person_id` is the requester, or has acted for them. That excludes the person as a
    /// second person permanently, even if their acknowledgment goes stale.
    pub fn is_first_party(&self, person_id: &str) -> bool {
        let mut representatives = self.representatives.iter().flat_map(|all| &all.person_ids);
        self.actor.person == person_id || representatives.any(|id| id == person_id)
    }

    /// Whether `person_id` is excluded as a second person, whatever policy permits.
    pub(in crate::kernel) fn excludes_reviewer(&self, person_id: &str) -> bool {
        #[cfg(test)]
        if crate::kernel::PlantedBug::RepresentativeMayApprove.is_enabled() {
            return self.actor.person == person_id;
        }
        self.is_first_party(person_id)
    }

    /// Whether an acknowledgment by `person_id` counts at `now`.
    pub(in crate::kernel) fn accepts_acknowledgment_from(
        &self,
        person_id: &str,
        intent: &Intent,
        directory: &Directory,
        now: Timestamp,
    ) -> bool {
        #[cfg(test)]
        if crate::kernel::PlantedBug::AcknowledgmentNotRechecked.is_enabled() {
            return true;
        }
        self.actor.person == person_id
            || directory.is_representative(person_id, self, Some(intent), now)
    }

    /// The person whose edit created the request, if it is an edit.
    pub fn editor(&self) -> Option<&str> {
        let representative = self.representatives.as_ref().and_then(|all| all.editor_id.as_deref());
        self.replaces.map(|_| representative.unwrap_or(&self.actor.person))
    }

    /// Records that an edit by `editor_id` created this request from `original`.
    pub fn record_editor(&mut self, editor_id: &str, original: &Self) {
        self.representatives = original.representatives.clone();
        let is_representative = self.record_representative(editor_id).is_some();
        if let Some(representatives) = &mut self.representatives {
            representatives.editor_id = is_representative.then(|| editor_id.to_owned());
        }
    }

    /// Records that `person_id` acts for the requester, and returns the requester's id for the
    /// receipt. Returns `None` if `person_id` is the requester or the calling agent.
    pub(super) fn record_representative(&mut self, person_id: &str) -> Option<String> {
        if [self.actor.caller(), &self.actor.person].contains(&person_id) {
            return None;
        }
        if !self.is_first_party(person_id) {
            self.representatives.get_or_insert_default().person_ids.push(person_id.to_owned());
        }
        Some(self.actor.person.clone())
    }

    /// Iterates over the people who have a valid answer as a second person.
    pub fn iter_approvers(&self) -> impl Iterator<Item = &str> {
        let challenges = self.answers.iter().map(|answer| &answer.challenge);
        challenges
            .filter(|challenge| challenge.approval_kind == ApprovalKind::SecondPerson)
            .map(|challenge| challenge.reviewer.as_str())
    }

    /// Whether `id` is a challenge to `person_id` for a kind of approval that another person has
    /// since given, and that the request no longer waits for.
    pub fn is_challenge_superseded(&self, id: AcknowledgmentId, person_id: &str) -> bool {
        self.challenges.iter().any(|challenge| {
            let kind = challenge.approval_kind;
            (challenge.id, challenge.reviewer.as_str()) == (id, person_id)
                && self.state != State::Pending(kind)
                && self.answers.iter().any(|answer| answer.challenge.approval_kind == kind)
        })
    }

    /// Iterates over the reviewer and the expiry of each challenge that can be answered at `now`.
    pub fn iter_open_challenges(&self, now: Timestamp) -> impl Iterator<Item = (&str, Timestamp)> {
        (self.challenges.iter())
            .filter(move |challenge| {
                now < challenge.expires && self.state == State::Pending(challenge.approval_kind)
            })
            .map(|challenge| (challenge.reviewer.as_str(), challenge.expires))
    }
}
