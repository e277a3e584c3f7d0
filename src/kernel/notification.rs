//! The notifications that webhooks receive about a request. A notification has generated ids,
//! principals and the operation's name, and never content, a resource id or a digest.

use serde::{Deserialize, Serialize};

use super::{
    AcknowledgmentId, ApprovalKind, CorrelationId, Directory, Request, RequestId, State, Status,
    Timestamp,
};

/// The maximum number of reviewers that a notification names.
const MAX_LISTED_REVIEWERS: usize = 100;

/// The `type` of a notification.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventType {
    #[serde(rename = "request.pending")]
    Pending,
    #[serde(rename = "request.reminder")]
    Reminder,
    #[serde(rename = "request.expiring")]
    Expiring,
    #[serde(rename = "request.unknown")]
    Unknown,
    #[serde(rename = "request.ended")]
    Ended,
    #[serde(rename = "outbox.dropped")]
    Dropped,
}

impl EventType {
    /// Whether a timer causes it, so that it is obsolete once its request is no longer pending.
    pub fn is_reminder(self) -> bool {
        matches!(self, Self::Reminder | Self::Expiring)
    }
}

/// The part of a request's state whose changes cause notifications.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It is open, and needs no person.
    Unattended,
    /// It waits for this kind of approval, after this answer.
    Pending(ApprovalKind, Option<AcknowledgmentId>),
    /// Its outcome is unknown, and the first attempt to settle it is over.
    Unknown,
    Ended,
}

impl Phase {
    pub fn from_request(request: &Request) -> Self {
        let approval_kind = match request.state() {
            State::Pending(approval_kind) => Some(*approval_kind),
            // A review that reads the facts again does not interrupt the wait.
            State::Accepted if request.is_refreshing() => {
                request.decision().and_then(|decision| decision.verdict.approval_kind())
            }
            State::Ambiguous if request.owner().is_none() => return Self::Unknown,
            _ if !request.status().is_open() => return Self::Ended,
            _ => None,
        };
        let last_answer = request.answers().last().map(|answer| answer.challenge.id);
        approval_kind.map_or(Self::Unattended, |kind| Self::Pending(kind, last_answer))
    }

    pub fn is_pending(self) -> bool {
        matches!(self, Self::Pending(..))
    }

    /// Returns the event for the transition of `request` from `previous` to this different phase.
    pub fn select_event(self, previous: Self, request: &Request) -> Option<EventType> {
        match self {
            Self::Unattended => None,
            Self::Pending(..) => Some(EventType::Pending),
            Self::Unknown => Some(EventType::Unknown),
            Self::Ended => (previous != Self::Unattended || request.has_needed_person())
                .then_some(EventType::Ended),
        }
    }
}

/// The body of a Standard Webhooks message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notification {
    #[serde(rename = "type")]
    pub event: EventType,
    /// The time of the event.
    pub timestamp: Timestamp,
    pub data: NotificationData,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum NotificationData {
    Request(RequestData),
    Dropped(DroppedRange),
}

/// The `data` of every `request.*` event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestData {
    pub request_id: RequestId,
    pub correlation_id: CorrelationId,
    pub tenant: Option<String>,
    pub operation: Option<String>,
    pub status: Status,
    /// The person or team whose request it is.
    pub person: String,
    pub agent: Option<String>,
    /// The kind of approval that a pending request waits for.
    pub need: Option<ApprovalKind>,
    /// The first `MAX_LISTED_REVIEWERS` of those who can answer or settle it.
    pub reviewers: Vec<String>,
    pub reviewer_count: usize,
    /// The deadline of a pending request.
    pub expires_at: Option<Timestamp>,
    /// The request that an edit created in its place.
    pub replaced_by: Option<RequestId>,
}

/// The notifications of one webhook that were dropped undelivered.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DroppedRange {
    pub count: i64,
    /// The time of the earliest one.
    pub from: Timestamp,
    /// The time of the latest one.
    pub until: Timestamp,
}

impl Notification {
    /// `assigned` are the people who have `request` as answerable in their review queue.
    pub fn for_request(
        event: EventType,
        request: &Request,
        assigned: Vec<String>,
        directory: &Directory,
        timestamp: Timestamp,
    ) -> Self {
        let list_responsible = || directory.list_responsible_people(request, timestamp);
        let (need, status, mut reviewers) = match Phase::from_request(request) {
            Phase::Pending(need @ ApprovalKind::Acknowledgment, _) => {
                (Some(need), Status::Pending, list_responsible())
            }
            Phase::Pending(need, _) => (Some(need), Status::Pending, assigned),
            Phase::Unknown => (None, Status::Unknown, list_responsible()),
            Phase::Unattended | Phase::Ended => (None, request.status(), Vec::new()),
        };
        let reviewer_count = reviewers.len();
        reviewers.truncate(MAX_LISTED_REVIEWERS);
        let data = RequestData {
            request_id: request.id,
            correlation_id: request.correlation,
            tenant: request.tenant().map(str::to_owned),
            operation: request.action().map(|action| action.tool.clone()),
            status,
            person: request.actor.person.clone(),
            agent: request.actor.agent.clone(),
            need,
            reviewers,
            reviewer_count,
            expires_at: need.map(|_| request.deadline),
            replaced_by: match request.state() {
                State::Replaced(id) | State::Joined(id) => Some(*id),
                _ => None,
            },
        };
        Self { event, timestamp, data: NotificationData::Request(data) }
    }

    /// `None` unless it is about a request.
    pub fn request(&self) -> Option<&RequestData> {
        match &self.data {
            NotificationData::Request(request) => Some(request),
            NotificationData::Dropped(_) => None,
        }
    }
}
