//! What a gateway needs from its environment.

use std::sync::Arc;

use super::config::ConfigSource;
use crate::kernel::{Salt, Timestamp, WorkerId};
use crate::store::{Backend, Location};

/// Returns the current time.
pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

/// Distinguishes a dead worker from a live one, so that its requests are taken over without waiting
/// for its lease to end. A wrong result costs time or an attempt, never safety.
pub trait Liveness: Send {
    /// Marks `worker` as alive, until this is dropped or registers another worker.
    fn register(&mut self, worker: WorkerId);

    /// Marks the registered worker as dead.
    fn deregister(&mut self);

    /// Whether `worker`, which was once registered, has stopped.
    fn is_dead(&mut self, worker: WorkerId) -> bool;

    /// Whether the lease of `worker` can be deleted: the worker can send no further command.
    fn may_release_lease(&mut self, worker: WorkerId, _has_lease_ended: bool) -> bool {
        self.is_dead(worker)
    }
}

/// The parts that a gateway is built from.
pub struct GatewayDependencies {
    /// The engine's connection to the governance store.
    pub backend: Box<dyn Backend>,
    /// Where readers open their own connections to the same store.
    pub location: Location,
    /// The configuration.
    pub config_source: Box<dyn ConfigSource>,
    /// The clock.
    pub clock: Clock,
    /// Which workers are alive.
    pub liveness: Box<dyn Liveness>,
    /// Seeds the ids. No secret depends on it.
    pub seed: u64,
    /// Seeds the requests' salts. It must be unpredictable.
    pub salt_secret: Salt,
}
