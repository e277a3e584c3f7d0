//! The extractors through which a handler gets an authenticated request: [`Call`], [`Person`] and
//! [`Agent`].

use std::future::ready;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::access::Session;
use super::connection::ConnectionState;
use super::limits::{self, LARGE_BODY_BYTES, Permit, READ_TIMEOUT};
use super::problem::Problem;
use super::state::ServerState;
use crate::gateway::Error;
use crate::kernel::{Rejection, RequestId, Stage, json};
use crate::text;

/// An authenticated request whose body has been read.
#[derive(Clone)]
pub(super) struct Call(Arc<CallData>);

pub(super) struct CallData {
    pub shared: Arc<ServerState>,
    pub session: Arc<Session>,
    /// The body, or a rejection if it exceeds the size limit.
    pub body: Result<Bytes, Rejection>,
    connection: Arc<ConnectionState>,
    _permits: (Permit, Option<OwnedSemaphorePermit>),
}

/// A call with a person's token.
pub(super) struct Person(pub Call);
/// A call with an agent's token.
pub(super) struct Agent(pub Call);
/// The request id in the path. A malformed id gets the same 404 as an unknown one.
pub(super) struct RequestIdPath(pub RequestId);

impl Call {
    pub async fn admit(
        shared: Arc<ServerState>,
        session: Arc<Session>,
        state: Arc<ConnectionState>,
        body: Body,
    ) -> Result<Self, Problem> {
        let (permit, mut large_body_permit) = (session.quota.requests.try_acquire()?, None);
        let started = Instant::now();
        let body = tokio::select! {
            biased;
            body = read_body(body, &session, &mut large_body_permit) => body?,
            () = state.disconnected.cancelled() => return Err(build_truncated_error()),
            () = shared.shutdown.cancelled() => return Err(limits::build_shutdown_error()),
            () = tokio::time::sleep(READ_TIMEOUT) => return Err(match large_body_permit {
                Some(None) => limits::build_quota_error("large requests"),
                _ => build_timeout_error(),
            }),
        };
        // Revalidate, since a client could delay the body until after its token is revoked.
        if started.elapsed().as_millis() > 0 && !shared.authenticator.is_valid(&session) {
            return Err(Error::UnknownCaller.into());
        }
        Ok(Self(Arc::new(CallData {
            shared,
            session,
            body,
            connection: state,
            _permits: (permit, large_body_permit.flatten()),
        })))
    }

    /// Parses the body with the strict parser for proposals. An empty body counts as `{}`. `fields`
    /// describes the expected fields in the error message.
    pub fn parse_json<T: DeserializeOwned>(&self, fields: &str) -> Result<T, Problem> {
        let body = self.body.clone().map_err(Error::Rejected)?;
        let value =
            json::parse(if body.is_empty() { b"{}" } else { &body }).map_err(Error::Rejected)?;
        let read = if value.is_object() {
            serde_json::from_value(value).map_err(|error| escape_message(&error.to_string()))
        } else {
            Err("it must be a JSON object".into())
        };
        read.map_err(|cause| {
            let message =
                format!("The request body is invalid for this route: {cause}. Send {fields}.");
            Error::Rejected(Rejection::new(Stage::ArgumentShape, "request.body.invalid", message))
                .into()
        })
    }

    /// Awaits `wait`, which must complete soon after `cancel_token` is cancelled. That token is
    /// cancelled if the client disconnects. Fails with 401 if the session becomes invalid
    /// meanwhile.
    pub async fn await_while_authorized<T>(
        &self,
        cancel_token: &CancellationToken,
        wait: impl Future<Output = T>,
    ) -> Result<T, Problem> {
        let watch = async {
            self.session
                .invalidated
                .run_until_cancelled(self.connection.disconnected.cancelled())
                .await;
            cancel_token.cancel();
            self.session.invalidated.cancelled().await;
        };
        let result = tokio::select! {
            biased;
            result = wait => Some(result),
            () = watch => None,
        };
        result.filter(|_| self.is_session_valid()).ok_or_else(|| Error::UnknownCaller.into())
    }

    /// Wraps `body` so that it ends when the session becomes invalid. `held` is dropped with the
    /// stream.
    pub fn stream_while_authorized(self, body: Body, held: impl Send + 'static) -> Body {
        let ended = self.session.invalidated.clone().cancelled_owned();
        Body::from_stream(body.into_data_stream().take_until(ended).take_while(move |_| {
            let _ = &held;
            ready(self.is_session_valid())
        }))
    }

    fn is_session_valid(&self) -> bool {
        self.shared.authenticator.is_valid(&self.session)
    }
}

/// Reads a body up to the size limit. A large body needs `large_body_permit`, which is `Some(None)`
/// while it is being waited for.
async fn read_body(
    body: Body,
    session: &Session,
    large_body_permit: &mut Option<Option<OwnedSemaphorePermit>>,
) -> Result<Result<Bytes, Rejection>, Problem> {
    // Without `Content-Length`, assume the maximum size.
    let max_bytes = body.size_hint().upper().unwrap_or(json::MAX_BYTES as u64);
    let Some(max_bytes) =
        u32::try_from(max_bytes).ok().filter(|max_bytes| *max_bytes as usize <= json::MAX_BYTES)
    else {
        return Ok(Err(json::create_too_large_rejection()));
    };
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        bytes.extend_from_slice(&chunk.map_err(|_| build_truncated_error())?);
        if bytes.len() > json::MAX_BYTES {
            return Ok(Err(json::create_too_large_rejection()));
        }
        if bytes.len() > LARGE_BODY_BYTES && large_body_permit.is_none() {
            *large_body_permit = Some(None);
            *large_body_permit =
                Some(session.quota.large_bodies.clone().acquire_many_owned(max_bytes).await.ok());
        }
    }
    Ok(Ok(bytes.into()))
}

fn build_truncated_error() -> Problem {
    Problem::bad_request("The request body is truncated, or its framing is invalid. Send it again.")
}

fn build_timeout_error() -> Problem {
    let detail = format!(
        "The body did not arrive within {} seconds. Nothing ran. Send it again.",
        READ_TIMEOUT.as_secs()
    );
    Problem::new(StatusCode::REQUEST_TIMEOUT, "too-slow", detail)
}

/// Truncates and escapes a parser's error message, which may quote the caller's input.
fn escape_message(message: &str) -> String {
    text::show(&message.chars().take(200).collect::<String>())
}

/// Parses the query string of `uri`. `rule` is the error message if it is invalid.
pub(super) fn parse_query<T: DeserializeOwned>(uri: &Uri, rule: &str) -> Result<T, Problem> {
    Query::try_from_uri(uri).map(|Query(query)| query).map_err(|_| Problem::bad_request(rule))
}

impl Deref for Call {
    type Target = CallData;

    fn deref(&self) -> &CallData {
        &self.0
    }
}

impl<S: Sync> FromRequestParts<S> for Call {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        parts.extensions.remove().ok_or_else(|| Error::UnknownCaller.into())
    }
}

impl<S: Sync> FromRequestParts<S> for Person {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let call = Call::from_request_parts(parts, state).await?;
        if call.session.token.agent { Err(Error::NotAPerson.into()) } else { Ok(Self(call)) }
    }
}

impl<S: Sync> FromRequestParts<S> for Agent {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let call = Call::from_request_parts(parts, state).await?;
        if call.session.token.agent { Ok(Self(call)) } else { Err(Problem::not_an_agent()) }
    }
}

impl<S: Sync> FromRequestParts<S> for RequestIdPath {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let id = parts.uri.path().split('/').nth(2).and_then(|id| id.parse().ok());
        id.map(Self).ok_or_else(|| Error::NotFound.into())
    }
}
