//! HTTP/1.1 requests to one server. Nothing is retried, and no redirect is followed.
//!
//! The caller chooses between a new and an idle connection, and its own task drives that connection.
//! So it knows whether a failed request can have been sent.

mod connection;
mod dialer;
mod message;
mod pool;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tokio_rustls::rustls::RootCertStore;
use url::Url;

pub(crate) use self::connection::Connection;
use self::dialer::Dialer;
pub(crate) use self::dialer::read_certificates;
pub(crate) use self::message::{REPLY_TOO_LARGE, Request, Response};
use self::pool::Pool;

/// The maximum idle time of a connection for a request that must not be lost. It is below the
/// keep-alive timeout of common servers, which is at least one second.
pub(crate) const SAFE_IDLE_TIME: Duration = Duration::from_millis(500);

/// Why a request has no response. No variant contains the URL, which may hold arguments.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum SendError {
    #[error("{0}")]
    NotSent(String),
    /// The request may have been processed.
    #[error("{0}")]
    Lost(String),
}

/// The connections to one server.
pub(crate) struct Transport {
    dialer: Dialer,
    pool: Arc<Pool>,
}

impl Transport {
    /// Prepares connections to the server of `url`, through the environment's proxy unless that
    /// server is on loopback. Without `root_certificates`, TLS reads the system's certificates from disk.
    pub fn new(
        url: &Url,
        root_certificates: Option<RootCertStore>,
        connect_timeout: Duration,
    ) -> Result<Self, String> {
        Ok(Self {
            dialer: Dialer::new(url, root_certificates, connect_timeout)?,
            pool: Arc::default(),
        })
    }

    /// Returns a transport to the same server that shares no connection with this one.
    pub fn with_own_pool(&self) -> Self {
        Self { dialer: self.dialer.clone(), pool: Arc::default() }
    }

    /// Opens a connection, and completes its TCP and TLS handshakes.
    pub async fn connect(&self) -> Result<Connection, SendError> {
        // Boxed, so that the large TLS state does not enlarge the future of every request.
        let socket = Box::pin(self.dialer.dial()).await.map_err(SendError::NotSent)?;
        Ok(Connection::new(socket, self.pool.clone()))
    }

    /// Takes a connection that has been idle for less than `max_idle_time`, or opens one.
    pub async fn get_connection(&self, max_idle_time: Duration) -> Result<Connection, SendError> {
        match self.pool.take(max_idle_time) {
            Some(socket) => Ok(Connection::new(socket, self.pool.clone())),
            None => self.connect().await,
        }
    }

    /// Sends `request` once, on a connection from [`Self::get_connection`].
    pub async fn send(
        &self,
        request: Request,
        max_idle_time: Duration,
    ) -> Result<Response, SendError> {
        self.get_connection(max_idle_time).await?.send(request).await
    }

    /// Like [`Self::send`], and then reads a body of at most `max_bytes`.
    pub async fn fetch(
        &self,
        request: Request,
        max_idle_time: Duration,
        max_bytes: usize,
    ) -> Result<(StatusCode, Vec<u8>), SendError> {
        let mut response = self.send(request, max_idle_time).await?;
        Ok((response.status, response.read_body(max_bytes).await.map_err(SendError::Lost)?))
    }
}

/// Awaits `exchange` for up to `timeout`. A request that times out counts as lost.
pub(crate) async fn await_exchange<T>(
    timeout: Duration,
    exchange: impl Future<Output = Result<T, SendError>>,
) -> Result<T, SendError> {
    let result = tokio::time::timeout(timeout, exchange).await;
    result.unwrap_or_else(|_| Err(SendError::Lost("the request timed out".into())))
}
