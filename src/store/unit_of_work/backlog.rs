//! The order of writes to one resource: its queue, and its backlog.
//!
//! The queue has the writes that are being decided or executed. The backlog has the open writes that
//! have been pending, deferred or unknown; a write that is allowed at once is never in it.

use super::state::UnitOfWork;
use crate::kernel::{Fingerprint, Request, RequestId, WorkerId};
use crate::store::error::Result;
use crate::store::index::IndexQuery;
use crate::store::rows::{BacklogState, QueueState};

/// The first write in a resource's queue. Writes run in FIFO order, so no other write completes
/// between the head's fact read and its claim. The exceptions are an execution with an unknown
/// outcome and a resumed write, and both invalidate that read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResourceQueueHead {
    /// The write's id.
    pub id: RequestId,
    /// Whether it waits to be decided. Otherwise it is executing or being settled.
    pub is_undecided: bool,
}

/// What the backlog of its resource means for one write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    /// Whether the backlog has any write but this one.
    pub has_other_writes: bool,
    /// Whether another write's outcome is unknown.
    pub has_unsettled: bool,
    /// The oldest earlier write of its tenant that is deferred.
    pub oldest_deferred: Option<RequestId>,
    /// The oldest earlier write of its tenant that the host has deferred.
    pub blocker: Option<RequestId>,
}

impl UnitOfWork<'_> {
    /// Returns the first write in the queue of `resource`.
    pub fn get_queue_head(&mut self, resource: Fingerprint) -> Result<Option<ResourceQueueHead>> {
        let hit = self.query_index(IndexQuery::ResourceQueue(resource), 1)?.pop();
        let waiting = QueueState::Waiting as i64;
        Ok(hit.map(|hit| ResourceQueueHead { id: hit.id, is_undecided: hit.rank.0 == waiting }))
    }

    /// Lists the undecided writes and the reads that `worker` owns, in arrival order.
    pub fn list_undecided(&mut self, worker: WorkerId) -> Result<Vec<RequestId>> {
        self.query_ids(IndexQuery::Undecided(worker), usize::MAX)
    }

    /// Whether `request`'s caller has a later write to its resource that is undecided or executing.
    pub fn has_later_write_in_progress(&mut self, request: &Request) -> Result<bool> {
        let Some(action) = request.action() else { return Ok(false) };
        let (caller, after) = (request.actor.caller().to_owned(), request.id);
        let query = IndexQuery::QueuedByCaller { resource: action.resource, caller, after };
        Ok(!self.query_ids(query, 1)?.is_empty())
    }

    /// Returns the backlog as it affects `request`. It is empty for a read.
    pub fn get_backlog(&mut self, request: &Request) -> Result<Backlog> {
        let Some(key) = request.order_key() else { return Ok(Backlog::default()) };
        if self.query_ids(IndexQuery::Backlog(key), 2)?.iter().all(|id| *id == request.id) {
            return Ok(Backlog::default());
        }
        if self.query_ids(IndexQuery::BlockingWrites(key), 1)?.is_empty() {
            return Ok(Backlog { has_other_writes: true, ..Backlog::default() });
        }
        let mut find_earlier = |state| -> Result<Option<RequestId>> {
            let oldest = self.list_deferred_in_state(request, state, RequestId(0), 1)?.pop();
            Ok(oldest.filter(|id| *id < request.id))
        };
        let blocker = find_earlier(BacklogState::DeferredByHost)?;
        let deferred_by_policy = find_earlier(BacklogState::DeferredByPolicy)?;
        Ok(Backlog {
            has_other_writes: true,
            has_unsettled: !self.query_ids(IndexQuery::UnsettledWrites(key), 1)?.is_empty(),
            oldest_deferred: blocker.into_iter().chain(deferred_by_policy).min(),
            blocker,
        })
    }

    /// Lists the first `limit` deferred writes with `request`'s order key and tenant and an id above
    /// `after`, oldest first.
    pub fn list_deferred_writes(
        &mut self,
        request: &Request,
        after: RequestId,
        limit: usize,
    ) -> Result<Vec<RequestId>> {
        let mut ids = Vec::new();
        for state in [BacklogState::DeferredByHost, BacklogState::DeferredByPolicy] {
            ids.extend(self.list_deferred_in_state(request, state, after, limit)?);
        }
        ids.sort_unstable();
        ids.truncate(limit);
        Ok(ids)
    }

    /// Returns the latest write in the backlog that `request`'s caller proposed before `request`.
    pub fn find_previous_write(&mut self, request: &Request) -> Result<Option<RequestId>> {
        let Some(order_key) = request.order_key() else { return Ok(None) };
        let (caller, before) = (request.actor.caller().to_owned(), request.id);
        Ok(self.query_ids(IndexQuery::EarlierWrites { order_key, caller, before }, 1)?.pop())
    }

    /// Lists up to `limit` other writes in the backlog that `request`'s caller made after it first
    /// proposed `request`, or the original that `request` is an edit of.
    pub fn list_later_writes(&mut self, request: &Request, limit: usize) -> Result<Vec<RequestId>> {
        let Some(order_key) = request.order_key() else { return Ok(Vec::new()) };
        let (caller, after) = (request.actor.caller().to_owned(), RequestId(request.correlation.0));
        let mut ids =
            self.query_ids(IndexQuery::LaterWrites { order_key, caller, after }, limit)?;
        ids.retain(|id| *id != request.id);
        Ok(ids)
    }

    fn list_deferred_in_state(
        &mut self,
        request: &Request,
        state: BacklogState,
        after: RequestId,
        limit: usize,
    ) -> Result<Vec<RequestId>> {
        let Some(order_key) = request.order_key() else { return Ok(Vec::new()) };
        let tenant = request.tenant().map(str::to_owned);
        self.query_ids(IndexQuery::DeferredWrites { order_key, state, tenant, after }, limit)
    }

    fn query_ids(&mut self, query: IndexQuery, limit: usize) -> Result<Vec<RequestId>> {
        Ok(self.query_index(query, limit)?.into_iter().map(|hit| hit.id).collect())
    }
}
