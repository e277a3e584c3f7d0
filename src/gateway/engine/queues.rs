//! This worker's view of the resource queues. The queues themselves are in the store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::gateway::error::Error;
use crate::gateway::messages::SweepToken;
use crate::kernel::{Fingerprint, Intent, Request, RequestId};
use crate::store::{ResourceQueueHead, StoredRequest};

/// Deferred writes that are being resumed, one slice at a time.
pub(super) struct Resumption {
    /// One of them, which gives their order key and tenant.
    pub request: StoredRequest,
    /// The last one that has been resumed.
    pub after: RequestId,
    /// The sweeps that wait for it.
    pub tokens: Vec<SweepToken>,
}

#[derive(Default)]
pub(super) struct ResourceQueues {
    /// The resources in whose queue this worker has waiting writes, with their validated content.
    watched: BTreeMap<Fingerprint, BTreeMap<RequestId, Arc<Intent>>>,
    /// The watched resources whose head may have changed in this batch.
    unblocked: Vec<Fingerprint>,
    /// The requests that wait for a fact read, for a probe or for connector capacity.
    in_progress: BTreeSet<RequestId>,
    /// The queued writes for which the oldest deferred write of the resource has been probed.
    probed: BTreeSet<RequestId>,
    resumptions: BTreeMap<Fingerprint, Vec<Resumption>>,
}

impl ResourceQueues {
    pub fn is_empty(&self) -> bool {
        self.watched.is_empty()
    }

    /// Starts following the queue of `resource`. `waiting` is a write in it, with its intent.
    pub fn watch(&mut self, resource: Fingerprint, waiting: Option<(RequestId, Arc<Intent>)>) {
        self.watched.entry(resource).or_default().extend(waiting);
    }

    pub fn is_watched(&self, resource: Fingerprint) -> bool {
        self.watched.contains_key(&resource)
    }

    pub fn unwatch(&mut self, resource: Fingerprint) {
        self.watched.remove(&resource);
    }

    /// Removes and returns the intent that [`Self::watch`] kept for request `id`.
    pub fn take_intent(&mut self, resource: Fingerprint, id: RequestId) -> Option<Arc<Intent>> {
        self.watched.get_mut(&resource)?.remove(&id)
    }

    /// Records that the head of `resource` may have changed, if its queue is watched.
    pub fn unblock(&mut self, resource: Fingerprint) {
        if self.is_watched(resource) {
            self.unblocked.push(resource);
        }
    }

    pub fn list_watched(&self) -> impl Iterator<Item = Fingerprint> {
        self.watched.keys().copied()
    }

    pub fn unblock_all(&mut self) {
        self.unblocked.extend(self.watched.keys());
    }

    pub fn pop_unblocked(&mut self) -> Option<Fingerprint> {
        self.unblocked.pop()
    }

    /// Marks request `id` as in progress. Returns false if it already was.
    pub fn start_progress(&mut self, id: RequestId) -> bool {
        self.in_progress.insert(id)
    }

    pub fn end_progress(&mut self, id: RequestId) {
        self.in_progress.remove(&id);
    }

    pub fn is_in_progress(&self, id: RequestId) -> bool {
        self.in_progress.contains(&id)
    }

    pub fn set_probed(&mut self, id: RequestId, is_probed: bool) {
        _ = if is_probed { self.probed.insert(id) } else { self.probed.remove(&id) };
    }

    pub fn is_probed(&self, id: RequestId) -> bool {
        self.probed.contains(&id)
    }

    /// Finds the resumption on `resource` that has yet to reach the deferred write `request`.
    pub fn find_resumption(
        &mut self,
        resource: Fingerprint,
        request: &Request,
    ) -> Option<&mut Resumption> {
        self.resumptions.get_mut(&resource)?.iter_mut().find(|resumption| {
            let other = &resumption.request;
            request.id > resumption.after
                && (request.order_key(), request.tenant()) == (other.order_key(), other.tenant())
        })
    }

    pub fn push_resumption(&mut self, resource: Fingerprint, resumption: Resumption) {
        self.resumptions.entry(resource).or_default().push(resumption);
    }

    /// Removes and returns the resumptions on `resource` whose last slice has left the queue, given
    /// the queue's `head`. None is due while a write is executing.
    pub fn take_due_resumptions(
        &mut self,
        resource: Fingerprint,
        head: Option<ResourceQueueHead>,
    ) -> Vec<Resumption> {
        let (due, waiting): (Vec<_>, Vec<_>) =
            (self.resumptions.remove(&resource).into_iter().flatten()).partition(|resumption| {
                head.is_none_or(|head| head.is_undecided && head.id > resumption.after)
            });
        self.resumptions.extend((!waiting.is_empty()).then_some((resource, waiting)));
        due
    }

    /// Sends `error` to each sweep that waits for a resumption.
    pub fn fail(self, error: &Error) {
        let tokens =
            self.resumptions.into_values().flatten().flat_map(|resumption| resumption.tokens);
        tokens.for_each(|token| token.fail(error));
    }
}
