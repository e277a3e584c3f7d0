//! The middleware that precedes every handler. It checks the origin, the token and the caller's limits,
//! and reads the body. Afterwards it logs the response and records its metrics.

use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, HttpBody};
use axum::extract::{MatchedPath, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::connection::ConnectionState;
use super::credentials::LOGIN_ROUTE;
use super::extract::Call;
use super::problem::{LogFields, Problem};
use super::state::ServerState;
use super::{limits, routing};
use crate::connector::net::is_loopback;
use crate::gateway::Error;

pub(super) async fn authenticate_request(
    State(shared): State<Arc<ServerState>>,
    request: Request,
    next: Next,
) -> Response {
    let started = Instant::now();
    let (mut parts, body) = request.into_parts();
    let route = match parts.extensions.get::<MatchedPath>() {
        Some(path) => Some(path.as_str().to_owned()),
        None => routing::match_operation_route(&shared, &mut parts),
    };
    let (method, mut session) = (parts.method.clone(), None);
    // An unread body closes the connection, so the response needs `Connection: close`.
    let mut closes = !body.is_end_stream();
    let admitted = async {
        let state =
            parts.extensions.get::<Arc<ConnectionState>>().cloned().ok_or(Error::Stopped)?;
        if state.is_over_limit {
            closes = true;
            return Err(limits::build_overloaded_error());
        }
        check_origin(&parts.headers)?;
        match route.as_deref().ok_or_else(Problem::no_route)? {
            "/healthz" | "/openapi.json" => return Ok(()),
            LOGIN_ROUTE if method == Method::GET => return Ok(()),
            "/metrics" if is_direct_loopback(&shared, &state, &parts.headers) => return Ok(()),
            _ => {}
        }
        let is_login = method == Method::POST && route.as_deref() == Some(LOGIN_ROUTE);
        let authenticated = shared.authenticator.authenticate(&parts.headers, is_login).await?;
        let session = session.insert(authenticated).clone();
        let call = Call::admit(shared.clone(), session, state, body).await?;
        closes = call.body.is_err();
        parts.extensions.insert(call);
        Ok(())
    };
    let mut response = match admitted.await {
        Ok(()) => next.run(Request::from_parts(parts, Body::empty())).await,
        Err(problem) => problem.into_response(),
    };
    // A response to POST is cacheable only with explicit headers (RFC 9110, 9.3.3).
    if method != Method::POST {
        let no_store = HeaderValue::from_static("no-store");
        response.headers_mut().entry(header::CACHE_CONTROL).or_insert(no_store);
    }
    if closes {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    let (route, status) = (route.unwrap_or_else(|| "other".into()), response.status());
    let (log_fields, duration) =
        (response.extensions_mut().remove::<LogFields>(), started.elapsed());
    shared.access_log.log_request(
        (&method, &route, status),
        session.as_deref(),
        log_fields.as_ref(),
        duration,
    );
    shared.metrics.record_request(
        session.as_deref(),
        route,
        status,
        log_fields.and_then(|log_fields| log_fields.status),
        duration,
    );
    response
}

/// Allows an `Origin` only if it is loopback, or is this server's own host over https. DNS
/// rebinding can point another site's name at this server, but cannot pass its TLS check.
fn check_origin(headers: &HeaderMap) -> Result<(), Problem> {
    let is_allowed = |origin: &HeaderValue| {
        let Ok(origin) = Uri::try_from(origin.as_bytes()) else { return false };
        let is_own = origin.scheme_str() == Some("https")
            && origin.authority() == parse_host(headers).as_ref();
        is_own || origin.scheme().is_some() && origin.host().is_some_and(is_loopback)
    };
    if headers.get_all(header::ORIGIN).iter().all(is_allowed) {
        return Ok(());
    }
    let detail = "Requests from that `Origin` are not accepted. Nothing ran.";
    Err(Problem::new(StatusCode::FORBIDDEN, "origin", detail))
}

fn parse_host(headers: &HeaderMap) -> Option<Authority> {
    Authority::try_from(headers.get(header::HOST)?.as_bytes()).ok()
}

pub(super) fn has_loopback_host(headers: &HeaderMap) -> bool {
    parse_host(headers).is_some_and(|host| is_loopback(host.host()))
}

/// Whether a request has no token and comes directly from loopback, without a proxy.
fn is_direct_loopback(shared: &ServerState, state: &ConnectionState, headers: &HeaderMap) -> bool {
    let has_more =
        ["authorization", "forwarded", "x-forwarded-for"].map(|name| headers.contains_key(name));
    state.is_loopback
        && !shared.is_proxied
        && !has_more.contains(&true)
        && (!shared.is_local || has_loopback_host(headers))
}
