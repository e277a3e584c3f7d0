//! The rows that a backend loads and writes, and how their indexed columns derive from a request.

use crate::kernel::{
    Digest, Fingerprint, MacTag, Request, RequestId, State, Status, Timestamp, WorkerId,
};

/// A loaded row of `requests`.
#[derive(Clone, Debug)]
pub struct RequestRow {
    pub revision: i64,
    pub queue_sequence: Option<i64>,
    pub owner: Option<WorkerId>,
    /// The encoded [`Request`].
    pub body: Vec<u8>,
}

/// An insert or an update of `requests`, with the request's row in `backlog`.
#[derive(Debug)]
pub struct RequestWrite {
    /// The revision and columns in the database. `None` for an insert.
    pub previous: Option<(i64, Columns)>,
    pub revision: i64,
    pub columns: Columns,
    pub body: Vec<u8>,
    pub caller: String,
    pub tenant: Option<String>,
    pub resource: Option<Fingerprint>,
    pub order_key: Option<Fingerprint>,
}

/// The indexed values of a request that can change. Except for `queue_sequence`, each is derived
/// from the request's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Columns {
    pub status: Status,
    /// The column `place`.
    pub queue_state: Option<QueueState>,
    /// The column `turn`: the sequence number of the receipt with which it joined its resource queue.
    pub queue_sequence: Option<i64>,
    pub owner: Option<WorkerId>,
    /// [`Request::timeout_at`].
    pub waits_until: Option<Timestamp>,
    /// The column `likeness`. It is set while an agent's copy would join the request.
    pub dedup_key: Option<Fingerprint>,
    pub ended: Option<Timestamp>,
    /// The column `state` of `backlog`. `None` if the request has no row there.
    pub backlog_state: Option<BacklogState>,
}

impl Columns {
    pub fn from_request(request: &Request, queue_sequence: Option<i64>) -> Self {
        let (status, queue_state) = (request.status(), QueueState::from_request(request));
        let accepts_copies = status.is_open() || status == Status::Declined;
        Self {
            status,
            queue_state,
            queue_sequence: queue_state.and(queue_sequence),
            owner: request.owner(),
            waits_until: request.timeout_at(),
            dedup_key: request.dedup_key.filter(|_| accepts_copies),
            ended: request.ended_at(),
            backlog_state: BacklogState::from_request(request),
        }
    }
}

/// A request's state in the queue of its resource. The discriminants are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueState {
    /// Its outcome is unknown, and no worker is settling it. It does not hold the queue.
    Unsettled = 0,
    /// It is executing or being settled, and holds the queue.
    Holding = 1,
    /// It is a write that waits to be decided.
    Waiting = 2,
    /// It is a read, or is being decided for its caller to execute. It neither waits in the queue nor holds it.
    Reading = 3,
}

impl QueueState {
    fn from_request(request: &Request) -> Option<Self> {
        match request.state() {
            State::Accepted | State::Claimed if !request.is_ordered_write() => Some(Self::Reading),
            _ if request.is_caller_executed() => None,
            State::Accepted => Some(Self::Waiting),
            State::Ambiguous if request.owner().is_none() => Some(Self::Unsettled),
            State::Claimed | State::Ambiguous => Some(Self::Holding),
            _ => None,
        }
    }
}

/// How a write in the backlog affects later writes. The backlog has the open writes that have been
/// pending, deferred or unknown. The discriminants are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BacklogState {
    /// It waits for a person, or is being decided or executed.
    Open = 0,
    /// Policy has deferred it. It is decided again before a later write.
    DeferredByPolicy = 1,
    /// The host has deferred it. Later writes of its tenant wait behind it.
    DeferredByHost = 2,
    /// Its outcome is unknown. Later writes wait until it is settled.
    Unsettled = 3,
}

impl BacklogState {
    /// Returns `None` for a request that is not in the backlog.
    pub fn from_request(request: &Request) -> Option<Self> {
        if !(request.is_ordered_write() && request.has_waited() && request.status().is_open()) {
            return None;
        }
        Some(match (request.state(), request.decision()) {
            (State::Deferred, Some(decision)) if decision.is_host_deferral() => {
                Self::DeferredByHost
            }
            (State::Deferred, _) => Self::DeferredByPolicy,
            (State::Ambiguous, _) => Self::Unsettled,
            _ => Self::Open,
        })
    }
}

/// A row of `contents`: what was proposed. It is separate from its request so that it can be erased.
#[derive(Clone, Debug)]
pub struct ContentRow {
    pub(super) resource: String,
    /// The start of the content, for lists.
    pub(super) preview: String,
    /// JSON.
    pub(super) arguments: String,
    /// JSON.
    pub(super) claims: String,
}

/// A new row of `receipts`.
#[derive(Clone, Debug)]
pub struct ReceiptRow {
    pub sequence: i64,
    pub seal: MacTag,
    pub reason: String,
    pub body: Vec<u8>,
}

/// The stored name of an idempotency key: a hash of its caller and its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyHash(pub [u8; 16]);

impl KeyHash {
    pub fn new(caller: &[u8], key: &[u8]) -> Self {
        Self(
            Digest::from_fields("key", &[caller, key]).0.first_chunk().copied().unwrap_or_default(),
        )
    }
}

/// The request that an idempotency key names, and the fingerprint of that request's payload.
pub type KeyBinding = (RequestId, Fingerprint);

/// The primary key of `keyless_calls`: the caller and the payload's fingerprint.
pub type CallKey = (String, Fingerprint);

/// A row of `keyless_calls`: an agent's latest keyless MCP write with one payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeylessCall {
    pub resource: Fingerprint,
    /// The request that the call created or joined.
    pub request: RequestId,
    /// Whether the request was ever pending, deferred or unknown.
    pub has_waited: bool,
    pub ended: Option<Timestamp>,
    /// The request has ended, and the agent has neither received its result nor proposed a
    /// different write since.
    pub is_undelivered: bool,
    /// When the result was delivered, or else when the request ended. `None` while the request is
    /// open, and after a different write of the agent to the resource.
    pub window_start: Option<Timestamp>,
}

/// A person within a tenant. Review queues and histories are keyed by both, so a person who changes
/// tenant, or whose id is reused in another, starts with empty ones.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ListOwner(pub(super) String);

impl ListOwner {
    /// With no `tenant`, the result matches no person's lists.
    pub fn new(tenant: Option<&str>, person: &str) -> Self {
        Self(match tenant {
            Some(tenant) => format!("{}:{tenant}/{person}", tenant.len()),
            None => format!("/{person}"),
        })
    }

    /// The person's id, if they are in `tenant`.
    pub(super) fn find_person(&self, tenant: Option<&str>) -> Option<String> {
        self.0.strip_prefix(&Self::new(tenant, "").0).map(str::to_owned)
    }

    /// The person who made `request`, or for whom an agent made it.
    pub(super) fn from_request(request: &Request) -> Self {
        Self::new(request.tenant(), &request.actor.person)
    }
}

/// The columns of `queue` that are equal for every person who has a request in their review queue.
#[derive(Clone, Copy, Debug)]
pub struct ReviewQueueRow {
    pub request: RequestId,
    /// The sequence number of the request's latest receipt.
    pub last_receipt_sequence: Option<i64>,
    pub deadline: Timestamp,
    pub warning_count: i64,
}

impl ReviewQueueRow {
    pub fn from_request(request: &Request) -> Self {
        let warning_count = request.action().map_or(0, |action| action.warning_count);
        Self {
            request: request.id,
            last_receipt_sequence: request.receipt_sequences.last().copied(),
            // An unknown outcome never expires.
            deadline: match request.status() {
                Status::Unknown => Timestamp(i64::MAX),
                _ => request.deadline,
            },
            warning_count: warning_count.try_into().unwrap_or(i64::MAX),
        }
    }
}

/// A change to people's lists: the tables `queue` and `history`.
#[derive(Debug)]
pub enum ListWrite {
    InsertHistory(ListOwner, RequestId),
    DeleteHistory(ListOwner, RequestId),
    /// Adds a request to the review queue of its own person.
    Enqueue {
        person: ListOwner,
        row: ReviewQueueRow,
        is_answerable: bool,
    },
    /// Removes a request from every review queue.
    Dequeue(RequestId),
    /// Makes a request answerable by exactly these people, and adds it to their histories.
    SetReviewers(ReviewQueueRow, std::collections::BTreeSet<ListOwner>),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_hash_of_a_key_is_fixed() {
        let hash = KeyHash::new(b"agent", b"1");
        assert_eq!(hex::encode(hash.0), "6ab72bc3f575bba84e05af656ae348b3");
    }

    #[test]
    fn a_key_hash_separates_the_caller_from_the_key() {
        assert_ne!(KeyHash::new(b"a", b"bc"), KeyHash::new(b"ab", b"c"));
    }
}
