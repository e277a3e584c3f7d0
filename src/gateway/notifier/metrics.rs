//! The metrics of deliveries, by webhook name.

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;

pub(super) type Labels = [(&'static str, String); 1];

#[derive(Clone, Default)]
pub(super) struct WebhookMetrics {
    pub deliveries: Family<Labels, Counter>,
    pub failures: Family<Labels, Counter>,
    pub dropped: Family<Labels, Counter>,
    pub backlog: Family<Labels, Gauge>,
}

pub(super) fn build_labels(webhook: &str) -> Labels {
    [("webhook", webhook.to_owned())]
}

impl WebhookMetrics {
    pub fn register(&self, registry: &mut Registry) {
        for (name, help, counters) in [
            ("webhook_deliveries", "Notifications that a receiver accepted", &self.deliveries),
            ("webhook_failures", "Attempts that failed", &self.failures),
            ("webhook_dropped", "Notifications that were dropped undelivered", &self.dropped),
        ] {
            registry.register(name, help, counters.clone());
        }
        let help = "Undelivered notifications, on the server that delivers";
        registry.register("webhook_backlog", help, self.backlog.clone());
    }
}
