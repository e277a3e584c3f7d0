//! Limits how many requests are being decided or executed at each connector.
//!
//! A request takes a permit before its facts are read, and holds it until its execution has a result.
//! So a claimed command is sent at once, and a crash leaves no claim that was only waiting to be sent.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

use crate::gateway::connector_permits::ConnectorPermits;
use crate::gateway::fair_queue::FairQueue;
use crate::kernel::{Intent, RequestId};

#[derive(Default)]
pub(super) struct ConnectorCapacity {
    connectors: BTreeMap<String, ConnectorQueue>,
    /// The permit of the request that [`Self::pop_ready`] returned last, until it is used.
    reserved: Option<(RequestId, OwnedSemaphorePermit)>,
}

struct ConnectorQueue {
    permits: Arc<ConnectorPermits>,
    /// The requests that wait for a permit, in a lane for each tenant.
    waiting: FairQueue<(RequestId, Arc<Intent>)>,
}

impl ConnectorCapacity {
    /// Takes one of the `capacity` permits of the connector of `intent`. If there is none, or other
    /// requests wait for one, request `id` of `tenant` waits until [`Self::pop_ready`] returns it.
    pub fn acquire_or_wait(
        &mut self,
        (id, tenant): (RequestId, &str),
        intent: &Arc<Intent>,
        capacity: usize,
    ) -> Option<OwnedSemaphorePermit> {
        if let Some((_, permit)) = self.reserved.take_if(|(reserved_id, _)| *reserved_id == id) {
            return Some(permit);
        }
        let queue = self.get_queue(&intent.declaration().connector, capacity);
        let permit = queue.permits.try_acquire_uncontended();
        if permit.is_none() {
            queue.waiting.push(tenant, (id, intent.clone()));
            queue.permits.set_has_waiters(true);
        }
        permit
    }

    /// Returns the `capacity` permits of connector `name`.
    pub fn get_permits(&mut self, name: &str, capacity: usize) -> &Arc<ConnectorPermits> {
        &self.get_queue(name, capacity).permits
    }

    fn get_queue(&mut self, name: &str, capacity: usize) -> &mut ConnectorQueue {
        self.connectors.entry(name.to_owned()).or_insert_with(|| ConnectorQueue {
            permits: ConnectorPermits::new(capacity).into(),
            waiting: FairQueue::default(),
        })
    }

    /// Whether [`Self::pop_ready`] has a request. Permits become available between batches too.
    pub fn has_ready(&self) -> bool {
        let mut queues = self.connectors.values();
        queues.any(|queue| !queue.waiting.is_empty() && queue.permits.has_available_permit())
    }

    /// Removes and returns a waiting request, and reserves a permit for it until the next call.
    pub fn pop_ready(&mut self) -> Option<(RequestId, Arc<Intent>)> {
        self.reserved = None;
        let mut queues = self.connectors.values_mut().filter(|queue| !queue.waiting.is_empty());
        let (permit, queue) =
            queues.find_map(|queue| Some((queue.permits.try_acquire()?, queue)))?;
        let (id, intent) = queue.waiting.pop()?;
        queue.permits.set_has_waiters(!queue.waiting.is_empty());
        self.reserved = Some((id, permit));
        Some((id, intent))
    }

    pub fn has_waiting(&self) -> bool {
        self.connectors.values().any(|queue| !queue.waiting.is_empty())
    }

    pub fn clear_waiting(&mut self) {
        self.reserved = None;
        for queue in self.connectors.values_mut() {
            queue.waiting = FairQueue::default();
            queue.permits.set_has_waiters(false);
        }
    }
}
