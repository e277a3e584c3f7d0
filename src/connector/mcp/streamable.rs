//! The HTTP requests of the streamable HTTP transport. rmcp manages the session and resumes
//! streams. Its own HTTP client discards the status codes that prove that no tool ran.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, ErrorCode};
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
};
use serde_json::Value;
use url::Url;

use super::message::{is_response, parse_messages};
use super::sse::{EventStream, read_events};
use super::stdio::get_send_gate;
use crate::connector::client::{HttpClient, ThrottleKey, TransportError};
use crate::connector::decode::{decode_text, parse_content_type};
use crate::connector::gate::SendGate;
use crate::connector::oauth::{self, TokenSource};
use crate::connector::status::parse_retry_after;
use crate::connector::transport::{Request, Response};

const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
const MAX_MESSAGE_CHARS: usize = 4096;
/// With status 400, these codes reject the request's envelope. The SDKs also send 400 or 404 with
/// other codes that a running tool has raised.
const ENVELOPE_ERRORS: [ErrorCode; 3] =
    [ErrorCode::PARSE_ERROR, ErrorCode::HEADER_MISMATCH, ErrorCode::UNSUPPORTED_PROTOCOL_VERSION];

type Headers = HashMap<HeaderName, HeaderValue>;
type HttpResult<T> = Result<T, StreamableHttpError<HttpError>>;

#[derive(Clone)]
pub(super) struct StreamableClient {
    pub client: Arc<HttpClient>,
    pub url: Url,
    /// Each request gets the current token, so that a renewal does not end the session.
    pub token_source: Option<Arc<TokenSource>>,
    pub max_reply_bytes: usize,
}

/// Why a POST has no JSON-RPC response.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum HttpError {
    #[error("{0}")]
    Transport(TransportError),
    #[error("the server answered {}", .0.status.as_u16())]
    Status(ErrorReply),
}

/// An HTTP error that did not come from the tool.
#[derive(Clone, Debug)]
pub(super) struct ErrorReply {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    /// The server's text, which may repeat an argument.
    pub message: String,
    /// Whether `message` comes from a JSON-RPC error, and is not just the body.
    pub is_json_rpc: bool,
    /// Whether the request had a session id.
    pub has_session: bool,
    /// Whether the server refused an OAuth access token, which the next request replaces.
    pub is_token_refused: bool,
}

impl ErrorReply {
    /// Whether the server says that it does not know the session. The official SDKs check that
    /// before they dispatch a request.
    pub fn is_session_expired(&self) -> bool {
        let message = self.message.to_lowercase();
        self.has_session
            && self.status == StatusCode::NOT_FOUND
            && ["session not found", "session has been terminated", "expired session id"]
                .iter()
                .any(|text| message.contains(text))
    }

    /// Whether the status takes precedence over a JSON-RPC error with the request's id.
    fn overrides_error(&self, code: Option<i64>) -> bool {
        match self.status.as_u16() {
            400 => ENVELOPE_ERRORS.iter().any(|envelope| code == Some(envelope.0.into())),
            401 | 403 | 407 | 429 | 502 | 504 => true,
            _ => self.is_session_expired(),
        }
    }
}

impl From<TransportError> for StreamableHttpError<HttpError> {
    fn from(error: TransportError) -> Self {
        Self::Client(HttpError::Transport(error))
    }
}

impl StreamableClient {
    fn build_request(&self, method: Method, session: Option<&str>, headers: Headers) -> Request {
        let mut request = Request::new(method, self.url.clone());
        let session = session.and_then(|id| HeaderValue::from_str(id).ok());
        let accept = HeaderValue::from_static("application/json, text/event-stream");
        request.headers.extend(headers);
        request.headers.extend(session.map(|id| (SESSION_ID, id)));
        request.headers.insert(ACCEPT, accept);
        request
    }

    /// Sends a write once.
    async fn send_write(
        &self,
        request: Request,
        gate: &SendGate,
    ) -> Result<Response, TransportError> {
        let send = |request| self.client.send_once(request, gate);
        oauth::send_once(self.token_source.as_deref(), request, send).await
    }

    async fn send_read(
        &self,
        request: Request,
        key: ThrottleKey,
    ) -> Result<Response, TransportError> {
        let send = |request| self.client.send_read(request, key);
        oauth::send_read(self.token_source.as_deref(), request, send).await
    }

    /// Reads the reply to a POST that is not an event stream. `id` is null for a notification.
    async fn read_response(
        &self,
        mut response: Response,
        id: Value,
        has_session: bool,
    ) -> HttpResult<Option<Value>> {
        let status = response.status;
        let bytes = match response.read_body(self.max_reply_bytes).await {
            Err(cause) if status.is_success() => return Err(TransportError::Lost(cause).into()),
            bytes => bytes.unwrap_or_default(),
        };
        let (text, _) = decode_text(&bytes, parse_content_type(&response.headers).as_ref());
        let get_id = |message: &Value| message.get("id").cloned().unwrap_or_default();
        let message = parse_messages(&text, false).into_iter().find(|message| {
            is_response(message) && [&id, &Value::Null].contains(&&get_id(message))
        });
        if status.is_success() {
            return match message {
                Some(Value::Object(mut fields)) => {
                    fields.insert("id".into(), id);
                    Ok(Some(fields.into()))
                }
                // The response may follow on the session's GET stream.
                _ if matches!(status, StatusCode::ACCEPTED | StatusCode::NO_CONTENT) => Ok(None),
                _ => {
                    Err(TransportError::Lost("the reply is not a JSON-RPC response".into()).into())
                }
            };
        }
        let get_error_field = |name| message.as_ref()?.get("error")?.get(name);
        let error_text = get_error_field("message").and_then(Value::as_str).unwrap_or(&text);
        let reply = ErrorReply {
            status,
            retry_after: parse_retry_after(status, &response.headers),
            message: error_text.chars().take(MAX_MESSAGE_CHARS).collect(),
            is_json_rpc: message.is_some(),
            has_session,
            is_token_refused: status == StatusCode::UNAUTHORIZED && self.token_source.is_some(),
        };
        let code = get_error_field("code").and_then(Value::as_i64);
        let is_overridden = code.is_some() && reply.overrides_error(code);
        match message {
            Some(message) if !id.is_null() && get_id(&message) == id && !is_overridden => {
                Ok(Some(message))
            }
            _ => Err(StreamableHttpError::Client(HttpError::Status(reply))),
        }
    }
}

impl StreamableHttpClient for StreamableClient {
    type Error = HttpError;

    async fn post_message(
        &self,
        _: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> HttpResult<StreamableHttpPostResponse> {
        let mut request = self.build_request(Method::POST, session.as_deref(), headers);
        request.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        request.body = serde_json::to_vec(&message)?.into();
        let response = match get_send_gate(&message) {
            Some(gate) => self.send_write(request, gate).await?,
            None => self.send_read(request, ThrottleKey::new(build_throttle_key(&message))).await?,
        };
        let id = match &message {
            ClientJsonRpcMessage::Request(request) => serde_json::to_value(&request.id)?,
            _ if response.status.is_success() => return Ok(StreamableHttpPostResponse::Accepted),
            _ => Value::Null,
        };
        let new_session = response.headers.get(SESSION_ID).and_then(|id| id.to_str().ok());
        let new_session = new_session.map(str::to_owned);
        if response.status == StatusCode::OK && is_event_stream(&response) {
            let events = read_events(response, self.max_reply_bytes);
            return Ok(StreamableHttpPostResponse::Sse(events, new_session));
        }
        Ok(match self.read_response(response, id, session.is_some()).await? {
            Some(reply) => {
                StreamableHttpPostResponse::Json(serde_json::from_value(reply)?, new_session)
            }
            None => StreamableHttpPostResponse::Accepted,
        })
    }

    async fn delete_session(
        &self,
        _: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> HttpResult<()> {
        let request = self.build_request(Method::DELETE, Some(&session), headers);
        self.send_read(request, ThrottleKey::new(Method::DELETE)).await?;
        Ok(())
    }

    async fn get_stream(
        &self,
        _: Arc<str>,
        session: Option<Arc<str>>,
        last_event_id: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> HttpResult<EventStream> {
        let mut request = self.build_request(Method::GET, session.as_deref(), headers);
        let last_event_id = last_event_id.and_then(|id| HeaderValue::try_from(id).ok());
        request.headers.extend(last_event_id.map(|id| (LAST_EVENT_ID, id)));
        let response = self.send_read(request, ThrottleKey::new(Method::GET)).await?;
        match response.status {
            StatusCode::OK if is_event_stream(&response) => {
                Ok(read_events(response, self.max_reply_bytes))
            }
            StatusCode::NOT_FOUND if session.is_some() => Err(StreamableHttpError::SessionExpired),
            // rmcp reconnects after this error.
            status if status.is_server_error() || matches!(status.as_u16(), 409 | 429) => {
                Err(TransportError::Lost(format!("the server answered {status}")).into())
            }
            _ => Err(StreamableHttpError::ServerDoesNotSupportSse),
        }
    }
}

fn is_event_stream(response: &Response) -> bool {
    parse_content_type(&response.headers)
        .is_some_and(|media_type| media_type.essence_str() == mime::TEXT_EVENT_STREAM)
}

/// A `Retry-After` on a tool call applies to that call's arguments, so that it does not delay other
/// tenants. One on the handshake or the tool list applies to all such requests.
fn build_throttle_key(message: &ClientJsonRpcMessage) -> Option<String> {
    let ClientJsonRpcMessage::Request(request) = message else { return None };
    Some(match &request.request {
        ClientRequest::CallToolRequest(call) => {
            serde_json::to_string(&(&call.params.name, &call.params.arguments)).ok()?
        }
        _ => String::new(),
    })
}
