//! The state that the engine, the sweeper and the readers of one gateway share.

use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::Mutex;

use super::config::ConfigCache;
use super::dependencies::{Clock, GatewayDependencies, Liveness};
use super::early_read::EarlyReadGate;
use super::error::Error;
use super::metrics::EngineMetrics;
use crate::kernel::{IdGenerator, Request, Timestamp, WorkerId};
use crate::store::{Backend, Location};

pub(super) struct Context {
    pub config: ConfigCache,
    pub clock: Clock,
    pub ids: Mutex<IdGenerator>,
    pub metrics: EngineMetrics,
    pub location: Location,
    pub early_read_gate: EarlyReadGate,
    /// `None` once the gateway has stopped.
    liveness: Mutex<Option<Box<dyn Liveness>>>,
    /// The id under which this gateway owns requests. It changes after a failed batch.
    worker: AtomicI64,
}

impl Context {
    /// Splits `dependencies` into the shared context and the engine's backend.
    pub fn new(dependencies: GatewayDependencies) -> Result<(Self, Box<dyn Backend>), Error> {
        let mut ids = IdGenerator::new(dependencies.seed);
        let context = Self {
            config: ConfigCache::new(dependencies.config_source)
                .map_err(|error| Error::Configuration(error.to_string()))?,
            clock: dependencies.clock,
            worker: ids.random_id(WorkerId).0.into(),
            ids: ids.into(),
            metrics: EngineMetrics::default(),
            location: dependencies.location,
            early_read_gate: EarlyReadGate::default(),
            liveness: Some(dependencies.liveness).into(),
        };
        Ok((context, dependencies.backend))
    }

    pub fn now(&self) -> Timestamp {
        (self.clock)()
    }

    pub fn worker(&self) -> WorkerId {
        WorkerId(self.worker.load(Ordering::SeqCst))
    }

    /// Moves the request id generator to the current time. Drivers call it before each batch.
    pub fn advance_ids(&self) {
        self.ids.lock().advance(self.now(), None);
    }

    /// Marks the current worker as alive.
    pub fn register_worker(&self) {
        self.liveness.lock().iter_mut().for_each(|liveness| liveness.register(self.worker()));
    }

    /// Marks the current worker as dead, and switches to a new worker id.
    pub fn replace_worker(&self) {
        self.liveness.lock().iter_mut().for_each(|liveness| liveness.deregister());
        self.worker.store(self.ids.lock().random_id(WorkerId).0, Ordering::SeqCst);
    }

    /// Marks the current worker as dead, and releases what the liveness check holds.
    pub fn shut_down(&self) {
        drop(self.liveness.lock().take());
    }

    /// Whether `worker` belongs to another gateway that has stopped, or to an earlier batch failure.
    pub fn is_dead(&self, worker: WorkerId) -> bool {
        worker != self.worker()
            && self.liveness.lock().as_mut().is_some_and(|liveness| liveness.is_dead(worker))
    }

    /// Whether the lease of `worker`, which ends at `lease_end`, can be deleted.
    pub fn may_release_lease(&self, worker: WorkerId, lease_end: Timestamp) -> bool {
        let mut liveness = self.liveness.lock();
        worker != self.worker()
            && (liveness.as_mut())
                .is_some_and(|liveness| liveness.may_release_lease(worker, lease_end <= self.now()))
    }

    /// Returns the other gateway that must read the facts of `request` and execute it, if it is alive.
    pub fn find_live_origin(&self, request: &Request) -> Option<WorkerId> {
        request.origin_worker.filter(|origin| *origin != self.worker() && !self.is_dead(*origin))
    }
}
