//! Sends one request on a session, and handles its timeout.

use std::sync::atomic::Ordering;
use std::time::Duration;

use rmcp::ServiceError;
use rmcp::model::{ClientRequest, ErrorData, GetExtensions, ListToolsRequest, ServerResult};
use rmcp::service::PeerRequestOptions;
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::{McpError, Session, find_http_error};
use crate::connector::client::TransportError;
use crate::connector::gate::SendGate;
use crate::connector::mcp::message::UNREADABLE_KEY;
use crate::connector::mcp::streamable::HttpError;
use crate::connector::net::{self, await_until, describe_timeout};

/// The timeout for sending a cancellation, and for the liveness probe that follows it.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

impl Session {
    /// Sends `request`, which is a write if it has a `gate`. rmcp's typed helpers are not used,
    /// because they cache lists and retry calls.
    pub(super) async fn send_request(
        &self,
        mut request: ClientRequest,
        gate: Option<SendGate>,
    ) -> Result<Value, McpError> {
        if let Some(gate) = &gate {
            request.extensions_mut().insert(gate.clone());
        }
        // The count is incremented before `is_retired` is read, so a request is either refused here
        // or delays the close below.
        self.in_flight_count.fetch_add(1, Ordering::SeqCst);
        let result = if self.is_retired.load(Ordering::SeqCst) {
            Err(McpError::NotSent("the call was not sent, because its session had ended".into()))
        } else {
            Box::pin(self.exchange(request, gate.as_ref())).await
        };
        if self.in_flight_count.fetch_sub(1, Ordering::SeqCst) == 1
            && self.is_retired.load(Ordering::SeqCst)
        {
            self.close_async().await;
        }
        match result {
            Err(McpError::Lost(cause)) if gate.as_ref().is_some_and(SendGate::try_withdraw) => {
                Err(McpError::NotSent(cause))
            }
            result => result,
        }
    }

    /// Stops new requests. The session closes when those in flight have ended.
    fn retire(&self) {
        self.is_retired.store(true, Ordering::SeqCst);
    }

    async fn exchange(
        &self,
        request: ClientRequest,
        gate: Option<&SendGate>,
    ) -> Result<Value, McpError> {
        let deadline = Instant::now() + self.timeout;
        let queued =
            self.service.send_cancellable_request(request, PeerRequestOptions::no_options());
        let Some(handle) = await_until(deadline, queued).await else {
            self.retire();
            return Err(McpError::Lost(describe_timeout(self.timeout)));
        };
        let mut handle = handle.map_err(|error| self.convert_error(error, gate.is_some()))?;
        if let Some(response) = await_until(deadline, &mut handle.rx).await {
            let response = response.unwrap_or(Err(ServiceError::TransportClosed));
            return self.convert_result(
                response.map_err(|error| self.convert_error(error, gate.is_some()))?,
            );
        }
        let is_sent_write = gate.is_some_and(|gate| !gate.try_withdraw());
        drop(timeout(PROBE_TIMEOUT, handle.cancel(Some(describe_timeout(self.timeout)))).await);
        // Cancellation is advisory and has no reply. Only killing the child ensures that the write
        // cannot apply after a person has settled it as not written.
        if self.child.is_some() && (is_sent_write || !self.is_responsive().await) {
            self.retire();
        }
        Err(McpError::Lost(describe_timeout(self.timeout)))
    }

    /// Probes with `tools/list`, since not every revision has `ping`.
    async fn is_responsive(&self) -> bool {
        let probe = self.service.send_request(ListToolsRequest::default().into());
        matches!(timeout(PROBE_TIMEOUT, probe).await, Ok(Ok(_)))
    }

    fn convert_result(&self, result: ServerResult) -> Result<Value, McpError> {
        let result = self.secrets.sanitize(serde_json::to_value(result).unwrap_or_default());
        match result.get(UNREADABLE_KEY).and_then(Value::as_str) {
            Some(cause) => Err(McpError::Lost(cause.to_owned())),
            None => Ok(result),
        }
    }

    /// Also retires the session, if `error` shows that it is no longer usable.
    fn convert_error(&self, error: ServiceError, is_write: bool) -> McpError {
        let cause = match error {
            ServiceError::McpError(ErrorData { code, message, .. }) => {
                let message = self.secrets.redact(message.into_owned());
                return McpError::JsonRpc(ErrorData::new(code, message, None));
            }
            ServiceError::TransportSend(error) => match find_http_error(&*error.error).cloned() {
                Some(HttpError::Status(mut reply)) => {
                    // A new session reads the credentials again, and gets a new session id. A write
                    // whose token was refused is sent again on this session, with a new token.
                    if matches!(reply.status.as_u16(), 400 | 401 | 403 | 404)
                        && !(is_write && reply.is_token_refused)
                    {
                        self.retire();
                    }
                    reply.message = self.secrets.redact(reply.message);
                    return McpError::HttpStatus(reply);
                }
                Some(HttpError::Transport(TransportError::Throttled(delay))) => {
                    return McpError::Throttled(delay);
                }
                Some(HttpError::Transport(error)) => error.to_string(),
                None => net::describe_root_cause(&*error.error),
            },
            ServiceError::TransportClosed => {
                self.retire();
                "it ended, or closed the connection".into()
            }
            error => net::describe_root_cause(&error),
        };
        McpError::Lost(self.secrets.redact(cause))
    }
}
