//! Counts requests and results, for each tenant and in total.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::{Registry, Unit};

use super::access::Session;
use crate::kernel::Status;

pub(super) struct Metrics {
    pub connections: Gauge,
    pub total: MetricSet,
    tenants: Mutex<HashMap<String, Arc<MetricSet>>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, prometheus_client::encoding::EncodeLabelSet)]
struct RequestLabels {
    route: String,
    code: u16,
}

pub(super) struct MetricSet {
    requests: Family<RequestLabels, Counter>,
    durations: Family<RequestLabels, Histogram>,
    results: Family<[(&'static str, &'static str); 1], Counter>,
}

impl MetricSet {
    fn new() -> Self {
        let histogram = || Histogram::new(exponential_buckets(0.000_25, 4.0, 10));
        let (requests, results) = Default::default();
        Self { requests, durations: Family::new_with_constructor(histogram), results }
    }

    pub fn build_registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("countersign");
        let version = Family::<_, Gauge>::default();
        version.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
        registry.register("build", "The server's version", version);
        registry.register("http_requests", "Requests answered", self.requests.clone());
        let (help, durations) = ("Time until a response began", self.durations.clone());
        registry.register_with_unit("http_request_duration", help, Unit::Seconds, durations);
        registry.register("results", "Results given to callers", self.results.clone());
        registry
    }
}

impl Metrics {
    pub fn new() -> Self {
        Self { connections: Gauge::default(), total: MetricSet::new(), tenants: Mutex::default() }
    }

    pub fn record_request(
        &self,
        session: Option<&Session>,
        route: String,
        status: StatusCode,
        result: Option<Status>,
        duration: Duration,
    ) {
        let (labels, tenant) = (
            RequestLabels { route, code: status.as_u16() },
            session.map(|session| self.get_tenant_metrics(session)),
        );
        for metric_set in tenant.as_deref().into_iter().chain([&self.total]) {
            metric_set.requests.get_or_create(&labels).inc();
            metric_set.durations.get_or_create(&labels).observe(duration.as_secs_f64());
        }
        session
            .zip(result)
            .into_iter()
            .for_each(|(session, result)| self.record_result(session, result));
    }

    pub fn record_result(&self, session: &Session, status: Status) {
        for metric_set in [&self.get_tenant_metrics(session), &self.total] {
            metric_set.results.get_or_create(&[("status", status.name())]).inc();
        }
    }

    pub fn get_tenant_metrics(&self, session: &Session) -> Arc<MetricSet> {
        let mut tenants = self.tenants.lock();
        match tenants.get(&session.tenant) {
            Some(metric_set) => metric_set.clone(),
            None => {
                tenants.entry(session.tenant.clone()).or_insert(Arc::new(MetricSet::new())).clone()
            }
        }
    }
}
