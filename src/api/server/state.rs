//! The state that all connections and handlers share.

use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

use super::access::Authenticator;
use super::access_log::AccessLog;
use super::request_metrics::Metrics;
use crate::gateway::Notifier;

pub(super) struct ServerState {
    /// Started when the settings first have a webhook. It is declared first, so that it stops before
    /// the gateway does.
    pub notifier: OnceLock<Notifier>,
    pub authenticator: Authenticator,
    pub metrics: Arc<Metrics>,
    pub access_log: Arc<AccessLog>,
    /// Whether the server listens on loopback with neither TLS nor a proxy.
    pub is_local: bool,
    pub is_proxied: bool,
    /// Cancelled when graceful shutdown begins.
    pub shutdown: CancellationToken,
}
