//! The HTTP client of the HTTP and MCP connectors. Reads use pooled connections and are retried.
//! Each write uses a new connection: if the server is closing a pooled one, the request fails with
//! no indication of whether it was processed. A fenced write may use the pool, because
//! `http.settle` can determine its outcome.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use http::header::{CONNECTION, HeaderValue};
use parking_lot::{Mutex, MutexGuard};

use super::gate::{AUTHORITY_ENDED, SendGate};
use super::resend::{MAX_RESEND_DELAY, MAX_RESENDS};
use super::status::{StatusClass, classify_status, parse_retry_after};
use super::transport::{Connection, Request, Response, SAFE_IDLE_TIME, SendError, Transport};

/// Why a request has no response. No variant contains the URL, which may hold arguments.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum TransportError {
    #[error("{0}")]
    NotSent(String),
    /// The request may have been processed.
    #[error("{0}")]
    Lost(String),
    /// The read was not sent. The value is the remaining time of the server's `Retry-After`.
    #[error("the read was not sent, because the server's `Retry-After` has not elapsed")]
    Throttled(Duration),
}

impl From<SendError> for TransportError {
    fn from(error: SendError) -> Self {
        match error {
            SendError::NotSent(cause) => Self::NotSent(cause),
            SendError::Lost(cause) => Self::Lost(cause),
        }
    }
}

/// Identifies the reads to which one `Retry-After` applies.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ThrottleKey(u64);

impl ThrottleKey {
    pub fn new(value: impl Hash) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(HASHER.hash_one(value))
    }
}

pub(super) struct HttpClient {
    transport: Transport,
    /// With a shared pool, every attempt would follow its fact read on that read's connection, and
    /// all would fail on a server that drops reused connections.
    fenced_writes: Transport,
    max_read_delay: Duration,
    /// The earliest retry time for each throttled read.
    retry_times: Mutex<HashMap<ThrottleKey, Instant>>,
}

impl HttpClient {
    pub fn new(transport: Transport, timeout: Duration) -> Self {
        let max_read_delay = MAX_RESEND_DELAY.min(timeout / 2);
        let fenced_writes = transport.with_own_pool();
        Self { transport, fenced_writes, max_read_delay, retry_times: Mutex::default() }
    }

    /// Sends `request` on a new connection, if `gate` allows it after the TCP and TLS handshakes.
    pub async fn send_once(
        &self,
        mut request: Request,
        gate: &SendGate,
    ) -> Result<Response, TransportError> {
        request.headers.insert(CONNECTION, HeaderValue::from_static("close"));
        send_through_gate(self.transport.connect().await, request, gate).await
    }

    /// Like [`Self::send_once`], but on a recently used connection if there is one.
    pub async fn send_fenced(
        &self,
        request: Request,
        gate: &SendGate,
    ) -> Result<Response, TransportError> {
        send_through_gate(self.fenced_writes.get_connection(SAFE_IDLE_TIME).await, request, gate)
            .await
    }

    /// Sends an idempotent request. If the reply has a `Retry-After` up to `max_read_delay`, it
    /// sleeps and resends. After a longer one, reads with the same `key` fail with `Throttled`
    /// until the delay has elapsed.
    pub async fn send_read(
        &self,
        request: Request,
        key: ThrottleKey,
    ) -> Result<Response, TransportError> {
        let retry_time = self.lock_retry_times().get(&key).copied();
        if let Some(delay) = retry_time.and_then(|time| time.checked_duration_since(Instant::now()))
        {
            return Err(TransportError::Throttled(delay));
        }
        // Boxed, because it is rare and would enlarge the future of every read.
        let resend =
            || Box::pin(async { self.send_once(request.clone(), &SendGate::unguarded()).await });
        let mut response = match self.transport.send(request.clone(), Duration::MAX).await {
            // The server may have been closing the pooled connection.
            Err(SendError::Lost(_)) => resend().await?,
            result => result?,
        };
        let (mut remaining_delay, mut resend_count) = (self.max_read_delay, 0);
        loop {
            let retry_after = parse_retry_after(response.status, &response.headers);
            let is_resendable = classify_status(response.status) == StatusClass::Resendable;
            let Some(delay) = retry_after.or(is_resendable.then_some(Duration::ZERO)) else {
                return Ok(response);
            };
            if resend_count == MAX_RESENDS || delay > remaining_delay {
                let (mut retry_times, now) = (self.lock_retry_times(), Instant::now());
                retry_times.retain(|_, time| *time > now);
                retry_times.insert(key, now + delay);
                return Ok(response);
            }
            (remaining_delay, resend_count) = (remaining_delay - delay, resend_count + 1);
            tokio::time::sleep(delay).await;
            response = resend().await?;
        }
    }

    fn lock_retry_times(&self) -> MutexGuard<'_, HashMap<ThrottleKey, Instant>> {
        self.retry_times.lock()
    }
}

/// If an earlier attempt has passed `gate`, the error is `Lost`, since that one may have been processed.
async fn send_through_gate(
    connection: Result<Connection, SendError>,
    request: Request,
    gate: &SendGate,
) -> Result<Response, TransportError> {
    let cause = match connection {
        Ok(connection) if gate.try_pass() => match connection.send(request).await {
            Err(SendError::NotSent(cause)) => {
                gate.mark_undelivered();
                cause
            }
            result => return Ok(result?),
        },
        Ok(_) => AUTHORITY_ENDED.into(),
        Err(error) => error.to_string(),
    };
    Err(if gate.try_withdraw() {
        TransportError::NotSent(cause)
    } else {
        TransportError::Lost(cause)
    })
}
