//! `/mcp`: stateless streamable HTTP. Each message carries a bearer token and all state is in the
//! store, so there are no MCP sessions to hijack, exhaust or lose in a restart.

use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use rmcp::model::ServerJsonRpcMessage;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio_util::sync::CancellationToken;

use super::extract::{self, Call};
use super::middleware;
use super::problem::{HandlerResult, Problem, build_ok_response};
use crate::api::mcp::{AgentHandler, GatewayClient, Message};
use crate::gateway::Error;
use crate::kernel::lazy_json;

pub(super) async fn serve(extract::Agent(call): extract::Agent, request: Request) -> HandlerResult {
    let parts = request.into_parts().0;
    if call.shared.is_local && !middleware::has_loopback_host(&parts.headers) {
        let detail =
            "`Host` does not name this machine. Behind a proxy, serve with --behind-proxy.";
        return Err(Problem::new(StatusCode::FORBIDDEN, "host", detail));
    }
    if parts.method != "POST" {
        return Ok(([(header::ALLOW, "POST")], Problem::wrong_method()).into_response());
    }
    let message = match Message::parse(&call.body.clone().map_err(Error::Rejected)?) {
        Ok(message) => message,
        Err(refusal) => return Ok(build_bad_request(&refusal)),
    };
    let permit = message.id.as_ref().map(|_| call.session.quota.waits.try_acquire());
    let cancel_token = call.shared.shutdown.child_token();
    let guards = (permit.transpose()?, cancel_token.clone().drop_guard());
    call.session.mcp_calls.track_message(&message, &cancel_token);
    let agent = create_handler(&call, cancel_token.clone());
    // The middleware has already checked `Origin` and the body's size.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(message.bytes.len())
        .disable_allowed_hosts();
    let sessions = Arc::new(NeverSessionManager::default());
    let service = StreamableHttpService::new(move || Ok(agent.clone()), sessions, config);
    let request = Request::from_parts(parts, Body::from(message.bytes));
    let response =
        call.await_while_authorized(&cancel_token, service.handle(request)).await?.map(Body::new);
    if response.body().size_hint().exact().is_none() {
        return Ok(response.map(|body| {
            // Each body chunk is one complete server-sent event.
            let events = body.into_data_stream().map_ok(expand_unparsed_nodes);
            call.stream_while_authorized(Body::from_stream(events), guards)
        }));
    }
    let is_json =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if is_json || response.status().is_success() {
        let (parts, body) = response.into_parts();
        let bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
        return Ok(Response::from_parts(parts, expand_unparsed_nodes(bytes).into()));
    }
    // rmcp's own errors are plain text. Convert them to problem responses.
    let status = response.status();
    let text = axum::body::to_bytes(response.into_body(), 4096).await.unwrap_or_default();
    Err(Problem::new(status, "mcp", String::from_utf8_lossy(&text)))
}

/// rmcp serializes results itself, so a large output's nodes are expanded in the serialized bytes.
fn expand_unparsed_nodes(bytes: Bytes) -> Bytes {
    lazy_json::expand(&bytes).map_or(bytes, Bytes::from)
}

fn create_handler(call: &Call, cancel_token: CancellationToken) -> AgentHandler {
    // The observer runs in rmcp's task, which may outlive the connection. Holding `ServerState` there
    // would keep the gateway from being dropped when the server stops.
    let (metrics, access_log) = (call.shared.metrics.clone(), call.shared.access_log.clone());
    let (session, started) = (call.session.clone(), Instant::now());
    AgentHandler::for_http(
        GatewayClient::Local(call.session.mcp.clone()),
        cancel_token,
        move |outcome| {
            access_log.log_tool_call(&session, &outcome.into(), started.elapsed());
            metrics.record_result(&session, outcome.status);
        },
    )
}

fn build_bad_request(refusal: &ServerJsonRpcMessage) -> Response {
    (StatusCode::BAD_REQUEST, build_ok_response(refusal)).into_response()
}
