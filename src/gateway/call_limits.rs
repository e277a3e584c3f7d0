//! Limits the concurrent reads at each connector. The engine limits decisions and executions itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::call::{Call, get_call_capacity};

pub(super) struct CallLimits {
    /// By connector name, and by whether it is for the sweeper. A sweep's probes therefore never
    /// delay a person's read.
    semaphores: Mutex<BTreeMap<(String, bool), Arc<Semaphore>>>,
    /// Has one permit, so that the results of probes occupy only one reader at a time.
    pub probe_reader: Semaphore,
}

impl Default for CallLimits {
    fn default() -> Self {
        Self { semaphores: Mutex::default(), probe_reader: Semaphore::new(1) }
    }
}

impl CallLimits {
    /// Returns the semaphore that limits `call`. `is_probe` is true if the sweeper created it.
    pub fn get_semaphore(&self, call: &Call, is_probe: bool) -> Arc<Semaphore> {
        // An in-process probe uses this process's own CPU time, so concurrency would gain nothing.
        let capacity = if is_probe && call.connector.is_in_process() {
            1
        } else {
            get_call_capacity(&*call.connector)
        };
        let mut semaphores = self.semaphores.lock();
        let entry = semaphores.entry((call.connector_name().to_owned(), is_probe));
        entry.or_insert_with(|| Semaphore::new(capacity).into()).clone()
    }
}
