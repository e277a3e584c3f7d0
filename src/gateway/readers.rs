//! A pool of connections for reads. Each concurrent read has its own, so a slow one delays no other.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use tokio::sync::Semaphore;

use crate::runtime::run_cpu_bound;
use crate::store::{Location, Store, StoreError};

/// The maximum number of concurrent queries. Each has a thread, and a connection with two file descriptors.
const MAX_QUERIES: usize = 16;
/// The same limit for lookups.
const MAX_LOOKUPS: usize = 8;
/// The maximum number of connections that stay open between reads.
const MAX_IDLE_CONNECTIONS: usize = 8;
/// The maximum number of readers' connections to a shared store, whose server limits their total.
/// Queries get half of them.
const MAX_SHARED_CONNECTIONS: usize = MAX_IDLE_CONNECTIONS;

/// Each kind of read has its own limit, so that a lookup never waits behind a slow scan.
#[derive(Clone, Copy)]
pub(super) enum ReadKind {
    /// May scan a whole list.
    Query,
    /// Reads a bounded number of rows.
    Lookup,
}

pub(super) struct ReaderPool {
    location: Location,
    query_permits: Arc<Semaphore>,
    lookup_permits: Arc<Semaphore>,
    /// `None` after [`Self::close`].
    idle: Mutex<Option<Vec<Store>>>,
    /// How many more reads may have a connection.
    free_slots: Mutex<usize>,
    has_free_slot: Condvar,
}

impl ReaderPool {
    pub fn new(location: Location) -> Self {
        let (connection_count, query_count) = match location.as_shared() {
            Some(_) => (MAX_SHARED_CONNECTIONS, MAX_SHARED_CONNECTIONS / 2),
            None => (usize::MAX, MAX_QUERIES),
        };
        Self {
            location,
            free_slots: connection_count.into(),
            has_free_slot: Condvar::new(),
            query_permits: Semaphore::new(query_count).into(),
            lookup_permits: Semaphore::new(MAX_LOOKUPS).into(),
            idle: Some(Vec::new()).into(),
        }
    }

    /// Returns the semaphore that limits concurrent reads of this `kind`.
    pub fn get_semaphore(&self, kind: ReadKind) -> Arc<Semaphore> {
        match kind {
            ReadKind::Query => self.query_permits.clone(),
            ReadKind::Lookup => self.lookup_permits.clone(),
        }
    }

    /// Calls `read` with an idle connection, or with the result of opening a new one.
    pub fn with_store<T>(&self, read: impl FnOnce(Result<&mut Store, StoreError>) -> T) -> T {
        let _slot = self.take_slot();
        let idle = self.idle.lock().as_mut().and_then(Vec::pop);
        let mut store = match idle.map_or_else(|| Store::open(&self.location), Ok) {
            Ok(store) => store,
            Err(error) => return read(Err(error)),
        };
        let result = read(Ok(&mut store));
        if let Some(idle) =
            self.idle.lock().as_mut().filter(|idle| idle.len() < MAX_IDLE_CONNECTIONS)
        {
            idle.push(store);
        }
        result
    }

    fn take_slot(&self) -> Slot<'_> {
        let mut free_slots = self.free_slots.lock();
        if *free_slots == 0 {
            run_cpu_bound(|| self.has_free_slot.wait_while(&mut free_slots, |count| *count == 0));
        }
        *free_slots -= 1;
        Slot(self)
    }

    /// Closes the idle connections, and keeps none from now on.
    pub fn close(&self) {
        drop(self.idle.lock().take());
    }
}

/// A permit for one connection.
struct Slot<'a>(&'a ReaderPool);

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        *self.0.free_slots.lock() += 1;
        self.0.has_free_slot.notify_one();
    }
}
