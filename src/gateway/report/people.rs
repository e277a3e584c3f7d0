//! Derives from a request's receipts who was asked about it, and what they did.

use std::fmt;

use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::kernel::{AcknowledgmentId, ApprovalKind, Event, Receipt, Status, Timestamp, codec};
use crate::store::{ReportEntry, Snapshot, StoreError};

/// Something that a person, or a request's own agent, did to a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PersonAction {
    /// What they did.
    pub action: PersonActionKind,
    /// Their id.
    pub by: String,
    /// When they did it.
    pub at: Timestamp,
    /// The time since they first opened the request, or first did so after their previous answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub review_seconds: Option<f64>,
    /// Whether it is an answer that a later decision invalidated.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stale: bool,
}

/// The kind of a [`PersonAction`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PersonActionKind {
    /// They confirmed it on the requester's side.
    Acknowledged,
    /// They confirmed it as a second person.
    Approved,
    /// They declined it.
    Declined,
    /// They replaced it by an edit.
    Edited,
    /// They withdrew it.
    Withdrew,
    /// They recorded a finding for its unknown outcome.
    Settled,
}

impl PersonAction {
    /// Whether it is an acknowledgment or an approval.
    pub(crate) fn is_confirmation(&self) -> bool {
        matches!(self.action, PersonActionKind::Acknowledged | PersonActionKind::Approved)
    }
}

/// The result of applying one request's receipts in order.
#[derive(Default)]
pub(super) struct ReviewHistory {
    /// The time and the reason code of the first decision that asked a person.
    pub first_ask: Option<(Timestamp, String)>,
    pub actions: Vec<PersonAction>,
    /// Each reviewer who has opened the request since their last answer, and when they first did.
    open_times: Vec<(String, Timestamp)>,
    /// Each answer's id, and its index in `actions`.
    answer_indexes: Vec<(AcknowledgmentId, usize)>,
}

impl ReviewHistory {
    /// Returns how long a request with this `status` waited for people, once that wait is over.
    pub fn compute_wait_seconds(&self, status: Status, ended_at: Option<Timestamp>) -> Option<f64> {
        let (asked_at, _) = self.first_ask.as_ref()?;
        let last_answer = self.actions.iter().rfind(|action| action.is_confirmation());
        let end = match status {
            Status::Pending => None,
            Status::Declined | Status::Expired | Status::Withdrawn | Status::Replaced => ended_at,
            _ => last_answer.map(|answer| answer.at).or(ended_at),
        };
        Some(measure_seconds(*asked_at, end?))
    }

    fn apply_receipt(&mut self, body: &[u8]) -> Result<(), codec::CodecError> {
        let ReceiptClass(_, _, _, EventClass(class), _) = codec::decode(body)?;
        if class == Relevance::None || class == Relevance::UntilAsked && self.first_ask.is_some() {
            return Ok(());
        }
        let Receipt { at, event, .. } = codec::decode(body)?;
        let (action, by) = match event {
            Event::Answered { acknowledgment_id, reviewer, need, .. } => {
                self.answer_indexes.push((acknowledgment_id, self.actions.len()));
                match need {
                    ApprovalKind::Acknowledgment => (PersonActionKind::Acknowledged, reviewer),
                    ApprovalKind::SecondPerson => (PersonActionKind::Approved, reviewer),
                }
            }
            Event::Declined { by, .. } => (PersonActionKind::Declined, by),
            Event::Replaced { by, .. } => (PersonActionKind::Edited, by),
            Event::Withdrawn { by, .. } => (PersonActionKind::Withdrew, by),
            Event::ManuallyResolved { by, .. } => (PersonActionKind::Settled, by),
            event => {
                self.apply_review_event(event, at);
                return Ok(());
            }
        };
        let opened = self.open_times.extract_if(.., |(reviewer, _)| *reviewer == by).next();
        let review_seconds = opened.map(|(_, opened_at)| measure_seconds(opened_at, at));
        self.actions.push(PersonAction { action, by, at, review_seconds, stale: false });
        Ok(())
    }

    /// Applies an event that is not a [`PersonAction`].
    fn apply_review_event(&mut self, event: Event, at: Timestamp) {
        match event {
            Event::Decided { decision, .. } if decision.verdict.approval_kind().is_some() => {
                self.first_ask = Some((at, decision.reason));
            }
            Event::Challenged { reviewer, .. }
                if self.open_times.iter().all(|(other, _)| *other != reviewer) =>
            {
                self.open_times.push((reviewer, at));
            }
            Event::Stale { acknowledgment_id, .. } => {
                let answer = self.answer_indexes.iter().find(|(id, _)| *id == acknowledgment_id);
                if let Some(action) = answer.and_then(|(_, index)| self.actions.get_mut(*index)) {
                    action.stale = true;
                }
            }
            _ => {}
        }
    }
}

fn measure_seconds(start: Timestamp, end: Timestamp) -> f64 {
    end.0.saturating_sub(start.0).max(0) as f64 / 1000.0
}

/// When a receipt must be decoded.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Relevance {
    None,
    UntilAsked,
    Always,
}

/// A stored [`Receipt`], of which only the event's relevance is read.
#[derive(Deserialize)]
struct ReceiptClass(IgnoredAny, IgnoredAny, IgnoredAny, EventClass, #[serde(default)] IgnoredAny);

/// The relevance of a stored [`Event`]. It is read from the event's tag alone, which is several times
/// faster than decoding the fields.
struct EventClass(Relevance);

impl<'de> Deserialize<'de> for EventClass {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Relevance::None))
    }
}

impl<'de> Visitor<'de> for EventClass {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an event's tag and fields")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut fields: A) -> Result<Self, A::Error> {
        let relevance = match fields.next_element::<String>()?.as_deref() {
            Some("decided") => Relevance::UntilAsked,
            Some(
                "challenged" | "answered" | "stale" | "declined" | "replaced" | "withdrawn"
                | "found",
            ) => Relevance::Always,
            _ => Relevance::None,
        };
        while fields.next_element::<IgnoredAny>()?.is_some() {}
        Ok(Self(relevance))
    }
}

/// Returns the history of each of `entries`. It reads no receipt of a request that no person can
/// have acted on.
pub(super) fn read_review_histories(
    snapshot: &Snapshot<'_>,
    entries: &[ReportEntry],
) -> Result<Vec<ReviewHistory>, StoreError> {
    let mut sequences = Vec::new();
    for (index, ReportEntry { request, .. }) in entries.iter().enumerate() {
        if request.has_waited()
            || !request.answered_by().is_empty()
            || matches!(
                request.status(),
                Status::Pending | Status::Withdrawn | Status::Replaced | Status::Expired
            )
        {
            let receipts = request.list_timeline_receipts().into_iter();
            sequences.extend(receipts.map(|sequence| (sequence, index)));
        }
    }
    sequences.sort_unstable();
    let mut histories: Vec<_> = entries.iter().map(|_| ReviewHistory::default()).collect();
    snapshot.visit_receipt_bodies(&sequences, |index, body| {
        let result =
            histories.get_mut(*index).map_or(Ok(()), |history| history.apply_receipt(body));
        result.map_err(|_| StoreError::CorruptRow { table: "receipts" })
    })?;
    Ok(histories)
}
