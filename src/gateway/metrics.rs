//! The engine's metrics. None of them names a tenant.

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use prometheus_client::registry::{Registry, Unit};

pub(super) struct EngineMetrics {
    pub commit_duration: Histogram,
    pub lock_duration: Histogram,
    pub failed_commits: Counter,
    pub takeovers: Counter,
    pub prefetch_misses: Counter,
    pub corrupt_requests: Gauge,
}

impl Default for EngineMetrics {
    fn default() -> Self {
        let create_histogram = || Histogram::new(exponential_buckets(0.000_25, 4.0, 9));
        Self {
            commit_duration: create_histogram(),
            lock_duration: create_histogram(),
            failed_commits: Counter::default(),
            takeovers: Counter::default(),
            prefetch_misses: Counter::default(),
            corrupt_requests: Gauge::default(),
        }
    }
}

impl EngineMetrics {
    pub fn register(&self, registry: &mut Registry) {
        for (name, help, histogram) in [
            ("commit_duration", "Time to write and sync a batch", &self.commit_duration),
            ("lock_duration", "Time that a batch held the write lock", &self.lock_duration),
        ] {
            registry.register_with_unit(name, help, Unit::Seconds, histogram.clone());
        }
        for (name, help, counter) in [
            ("failed_commits", "Batches that could not be committed", &self.failed_commits),
            ("takeovers", "Requests taken over from a stopped gateway", &self.takeovers),
            ("prefetch_misses", "Extra reads of the store within a batch", &self.prefetch_misses),
        ] {
            registry.register(name, help, counter.clone());
        }
        let help = "Requests that the sweep skips because their rows are corrupt";
        registry.register("corrupt_requests", help, self.corrupt_requests.clone());
    }
}
