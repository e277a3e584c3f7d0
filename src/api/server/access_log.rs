//! The access log: one JSON line on stderr for each request. It contains only ids and codes.

use std::time::Duration;

use axum::http::{Method, StatusCode};
use tracing::field::display;

use super::access::Session;
use super::problem::LogFields;
use crate::gateway::DisabledOperation;
use crate::logging::Logger;
use crate::text;

/// Any other method is logged as `other`, since a client can put arbitrary text there.
const KNOWN_METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

pub(super) struct AccessLog(Logger);

impl AccessLog {
    /// Also makes stderr the destination of the engine's events.
    pub fn new() -> Self {
        let logger = Logger::to_stderr();
        logger.set_default();
        Self(logger)
    }

    /// `route` is the route's template, never the path, which may name a resource.
    pub fn log_request(
        &self,
        (method, route, status): (&Method, &str, StatusCode),
        session: Option<&Session>,
        fields: Option<&LogFields>,
        duration: Duration,
    ) {
        let method = KNOWN_METHODS.into_iter().find(|cached| method == *cached).unwrap_or("other");
        self.write_line((method, route, Some(status.as_u16())), session, fields, duration);
    }

    /// Logs the result of an MCP tool call, which may arrive after the HTTP response has started.
    pub fn log_tool_call(&self, session: &Session, fields: &LogFields, duration: Duration) {
        self.write_line(("tools/call", "/mcp", None), Some(session), Some(fields), duration);
    }

    fn write_line(
        &self,
        (method, route, status): (&str, &str, Option<u16>),
        session: Option<&Session>,
        fields: Option<&LogFields>,
        duration: Duration,
    ) {
        let caller = session.map(|session| &*session.token.principal);
        let token_id = session.map(|session| &*session.token_id);
        let request_id = fields.and_then(|fields| fields.request_id).map(display);
        let request_status = fields.and_then(|fields| fields.status).map(|status| status.name());
        let (code, micros) = (fields.map(|fields| &*fields.code), duration.as_micros());
        self.0.in_scope(|| {
            tracing::info!(
                method,
                route,
                status,
                micros,
                caller,
                token_id,
                request_id,
                request_status,
                code
            );
        });
    }

    /// Logs the result of loading a changed TLS certificate or key.
    pub fn log_certificate_reload(&self, result: Result<(), String>) {
        self.0.in_scope(|| match result {
            Ok(()) => tracing::info!(event = "certificate-reloaded"),
            Err(cause) => tracing::warn!(event = "certificate-rejected", cause),
        });
    }

    /// Logs that an operation has been disabled, with the error in its files.
    pub fn log_disabled_operation(&self, operation: &DisabledOperation) {
        let (tool, cause) = (operation.tool.as_deref().map(text::show), &operation.cause);
        self.0.in_scope(|| tracing::warn!(event = "operation-disabled", tool, cause));
    }
}
