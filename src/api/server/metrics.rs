//! `/metrics` and `/healthz`. Counts would leak one tenant's activity to another, so a token gets
//! only its own tenant's metrics. Totals are served only to loopback, and have no tenant label.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::{family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;
use serde_json::json;

use super::extract::Call;
use super::problem::{HandlerResult, Problem, build_ok_response, build_response};
use super::state::ServerState;
use crate::gateway::Error;

/// How long `/healthz` waits for the engine.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(2);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The middleware lets a request without a token reach this handler only from loopback.
pub(super) async fn export_metrics(
    State(shared): State<Arc<ServerState>>,
    call: Result<Call, Problem>,
) -> HandlerResult {
    let registry = match call {
        Ok(call) => shared.metrics.get_tenant_metrics(&call.session).build_registry(),
        Err(_) => build_total_registry(&shared),
    };
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = encode(&mut text, &registry);
    Ok(build_response(StatusCode::OK, OPEN_METRICS, text.into()))
}

fn build_total_registry(shared: &ServerState) -> Registry {
    let mut registry = shared.metrics.total.build_registry();
    shared.authenticator.gateway.register_metrics(&mut registry);
    shared.notifier.get().inspect(|notifier| notifier.register_metrics(&mut registry));
    registry.register("open_connections", "Connections", shared.metrics.connections.clone());
    let open = Family::<_, Gauge>::default();
    for (callers, pool) in
        [("agents", &shared.authenticator.agents), ("people", &shared.authenticator.people)]
    {
        for (kind, count) in ["requests", "waits", "streams"].into_iter().zip(pool.count_in_use()) {
            let count = i64::try_from(count).unwrap_or(i64::MAX);
            open.get_or_create(&[("callers", callers), ("kind", kind)]).set(count);
        }
    }
    registry.register("open", "Open items that count against the server's limits", open);
    let disabled: Gauge = Gauge::default();
    disabled.set(
        i64::try_from(shared.authenticator.gateway.config().disabled.len()).unwrap_or(i64::MAX),
    );
    registry.register("disabled_operations", "Operations whose files do not load", disabled);
    registry
}

/// Healthy while the configuration loads and the engine can commit. A disabled operation is only
/// counted, since restarting the server would stop the others and not fix it.
pub(super) async fn check_health(State(shared): State<Arc<ServerState>>) -> HandlerResult {
    let timed_out = |_| Error::Store(format!("no write was committed within {HEALTH_TIMEOUT:?}"));
    let health = tokio::time::timeout(HEALTH_TIMEOUT, shared.authenticator.gateway.check_health());
    health.await.map_err(timed_out).flatten().map_err(|error| match error {
        Error::NotInForce(_) => Problem::from(error),
        _ => Problem::from(error).with_detail(
            "The gateway cannot accept proposals now. The server's log has the cause.",
        ),
    })?;
    Ok(build_ok_response(&match shared.authenticator.gateway.config().disabled.len() {
        0 => json!({"status": "ok"}),
        count => json!({"status": "ok", "disabledOperations": count}),
    }))
}
