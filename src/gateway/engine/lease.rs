//! A worker's lease, and the guard that keeps a command from being sent after the lease has ended.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use crate::gateway::dependencies::Clock;
use crate::kernel::{SendGuard, Timestamp};

/// How long after its last renewal other gateways may take over a worker's requests.
pub(super) const LEASE_SECONDS: i64 = 4;

/// A worker's lease.
#[derive(Default)]
pub(super) struct Lease {
    /// Its end as last written, which may not have been committed yet.
    written_end: Option<Timestamp>,
    /// Its committed end in milliseconds, shared with the guards of the current period.
    committed_end: Arc<AtomicI64>,
}

impl Lease {
    /// Whether it has never been written, or more than a second of it has passed.
    pub fn needs_renewal(&self, now: Timestamp) -> bool {
        self.written_end.is_none_or(|end| end.seconds_since(now) < LEASE_SECONDS - 1)
    }

    /// Extends it from `now`. Returns the new end for the store, and whether this is its first period.
    pub fn renew(&mut self, now: Timestamp) -> (Timestamp, bool) {
        let end = now.plus_seconds(LEASE_SECONDS);
        (end, self.written_end.replace(end).is_none())
    }

    /// Call this after each commit, with the time of its batch. If the lease had ended by then,
    /// another gateway may have taken the work over, so earlier guards stay invalid.
    pub fn confirm(&mut self, batch_time: Timestamp) {
        let Some(end) = self.written_end else { return };
        if batch_time.0 >= self.committed_end.load(SeqCst) {
            self.committed_end = Arc::default();
        }
        self.committed_end.store(end.0, SeqCst);
    }

    /// Invalidates every guard, since other gateways are about to take this worker's requests.
    pub fn revoke(&mut self) {
        std::mem::take(self).committed_end.store(i64::MIN, SeqCst);
    }

    /// Creates a guard that is valid until this lease ends or `grant_end`, whichever is first.
    pub fn create_guard(&self, clock: &Clock, grant_end: Timestamp) -> SendGuard {
        let (lease_end, clock) = (self.committed_end.clone(), clock.clone());
        Arc::new(move || clock() < grant_end.min(Timestamp(lease_end.load(SeqCst))))
    }
}
