//! Queries that select rows by something other than their primary key.
//!
//! A backend answers each query from the stored rows. The methods here apply the same query to rows
//! that are changed in memory, so that a unit of work sees its own writes.

use super::rows::{BacklogState, CallKey, KeylessCall, QueueState, RequestWrite};
use crate::kernel::{Fingerprint, RequestId, WorkerId};

/// An ordered selection of requests.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IndexQuery {
    /// The writes in a resource's queue: the one that holds it, then the others in arrival order.
    ResourceQueue(Fingerprint),
    /// The writes of `caller` in the queue of `resource` with an id above `after`, oldest first.
    QueuedByCaller { resource: Fingerprint, caller: String, after: RequestId },
    /// A worker's undecided writes and its reads, in arrival order.
    Undecided(WorkerId),
    /// The requests with a dedup key, newest first.
    Duplicates(Fingerprint),
    /// The backlog of an order key, in no particular order.
    Backlog(Fingerprint),
    /// The deferred and unsettled writes of an order key, in no particular order.
    BlockingWrites(Fingerprint),
    /// The unsettled writes of an order key in any tenant, in no particular order.
    UnsettledWrites(Fingerprint),
    /// A tenant's writes of an order key in `state` with an id above `after`, oldest first.
    DeferredWrites {
        order_key: Fingerprint,
        state: BacklogState,
        tenant: Option<String>,
        after: RequestId,
    },
    /// The backlog writes of `caller` with an id below `before`, newest first.
    EarlierWrites { order_key: Fingerprint, caller: String, before: RequestId },
    /// The backlog writes of `caller` with an id above `after`, oldest first.
    LaterWrites { order_key: Fingerprint, caller: String, after: RequestId },
}

/// One result of an [`IndexQuery`]. Results are ordered by `rank`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct IndexHit {
    pub rank: (i64, i64),
    pub id: RequestId,
}

/// The first results of an [`IndexQuery`] on the stored rows.
#[derive(Clone, Debug)]
pub struct IndexWindow {
    pub hits: Vec<IndexHit>,
    /// Whether `hits` has every result.
    pub is_complete: bool,
}

impl IndexQuery {
    /// The resource, order key or dedup key that every result has, if there is one.
    pub fn partition(&self) -> Option<Fingerprint> {
        match self {
            Self::Undecided(_) => None,
            Self::ResourceQueue(key)
            | Self::QueuedByCaller { resource: key, .. }
            | Self::Duplicates(key)
            | Self::Backlog(key)
            | Self::BlockingWrites(key)
            | Self::UnsettledWrites(key)
            | Self::DeferredWrites { order_key: key, .. }
            | Self::EarlierWrites { order_key: key, .. }
            | Self::LaterWrites { order_key: key, .. } => Some(*key),
        }
    }

    /// Whether callers go on to decode the requests that it finds, and do not only count them.
    pub fn needs_requests(&self) -> bool {
        !matches!(self, Self::Backlog(_) | Self::BlockingWrites(_) | Self::UnsettledWrites(_))
    }

    /// Returns the rank of the unwritten request `id`, or `None` if the query does not select it.
    pub fn compute_rank(&self, id: RequestId, write: &RequestWrite) -> Option<(i64, i64)> {
        let columns = &write.columns;
        let sequence = columns.queue_sequence.unwrap_or_default();
        let get_queue_state = |resource: &Fingerprint| {
            columns.queue_state.filter(|state| {
                write.resource == Some(*resource)
                    && matches!(state, QueueState::Holding | QueueState::Waiting)
            })
        };
        let get_backlog_state =
            |key: &Fingerprint| columns.backlog_state.filter(|_| write.order_key == Some(*key));
        let (unordered, oldest_first, newest_first) = ((0, 0), (0, id.0), (0, -id.0));
        match self {
            Self::ResourceQueue(resource) => Some((get_queue_state(resource)? as i64, sequence)),
            Self::QueuedByCaller { resource, caller, after } => get_queue_state(resource)
                .and((write.caller == *caller && id > *after).then_some(oldest_first)),
            Self::Undecided(worker) => (columns.owner == Some(*worker)
                && matches!(columns.queue_state?, QueueState::Waiting | QueueState::Reading))
            .then_some((0, sequence)),
            Self::Duplicates(key) => (columns.dedup_key == Some(*key)).then_some(newest_first),
            Self::Backlog(key) => get_backlog_state(key).and(Some(unordered)),
            Self::BlockingWrites(key) => {
                (get_backlog_state(key)? != BacklogState::Open).then_some(unordered)
            }
            Self::UnsettledWrites(key) => {
                (get_backlog_state(key)? == BacklogState::Unsettled).then_some(unordered)
            }
            Self::DeferredWrites { order_key, state, tenant, after } => {
                (get_backlog_state(order_key)? == *state && write.tenant == *tenant && id > *after)
                    .then_some(oldest_first)
            }
            Self::EarlierWrites { order_key, caller, before } => get_backlog_state(order_key)
                .and((write.caller == *caller && id < *before).then_some(newest_first)),
            Self::LaterWrites { order_key, caller, after } => get_backlog_state(order_key)
                .and((write.caller == *caller && id > *after).then_some(oldest_first)),
        }
    }
}

/// A selection of keyless calls.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CallQuery {
    /// The call with this primary key.
    Key(CallKey),
    /// The calls that created or joined a request.
    Request(RequestId),
    /// A caller's calls whose request has not ended.
    Open(String),
    /// A caller's calls whose result is undelivered.
    Undelivered(String),
    /// A caller's calls on a resource that have a repeat window.
    InRepeatWindow(String, Fingerprint),
}

impl CallQuery {
    /// Whether it selects `call`, which has the primary key `key`.
    pub fn matches(&self, key: &CallKey, call: &KeylessCall) -> bool {
        match self {
            Self::Key(expected) => key == expected,
            Self::Request(id) => call.request == *id,
            Self::Open(caller) => call.ended.is_none() && key.0 == *caller,
            Self::Undelivered(caller) => call.is_undelivered && key.0 == *caller,
            Self::InRepeatWindow(caller, resource) => {
                call.window_start.is_some() && call.resource == *resource && key.0 == *caller
            }
        }
    }
}
