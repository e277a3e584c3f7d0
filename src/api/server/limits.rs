//! Limits on connections and concurrent requests. Agents and people have separate pools, and one
//! caller's quota is smaller than its pool, so a flood cannot lock out a reviewer.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::problem::Problem;

pub(super) const MAX_CONNECTIONS: usize = 4096;
/// The maximum size of a request line and its headers.
pub(super) const MAX_HEAD_BYTES: usize = 64 * 1024;
/// The timeout for each of the TLS handshake, the headers and the body.
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout for an idle connection, and for a client that does not read its response.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
pub(super) const MAX_WAIT: Duration = Duration::from_mins(5);
/// How long shutdown waits for responses in progress.
pub(super) const SHUTDOWN_TIMEOUT: Duration = Duration::from_mins(1);
/// Bodies above this size count against `MAX_LARGE_BODY_BYTES`, because parsed JSON takes many
/// times its size.
pub(super) const LARGE_BODY_BYTES: usize = 32 * 1024;
/// The total size of large bodies that one caller may have in flight.
const MAX_LARGE_BODY_BYTES: usize = 4 << 20;

/// Each limit is a pair: for one caller, and for a whole pool.
const REQUESTS: (usize, usize) = (1280, 1792);
const WAITS: (usize, usize) = (1024, 1280);
const STREAMS: (usize, usize) = (64, 512);

/// The permits shared by all agents, or by all people: requests, waits and streams.
pub(super) struct Pool([Arc<Semaphore>; 3]);

impl Pool {
    pub fn new() -> Self {
        Self([REQUESTS, WAITS, STREAMS].map(|(_, all)| Arc::new(Semaphore::new(all))))
    }

    /// Creates the quota of a new caller in this pool.
    pub fn create_quota(&self) -> CallerQuota {
        let [requests, waits, streams] = self.0.clone();
        let quota = |name, (caller, _), pool| Quota {
            name,
            caller: Arc::new(Semaphore::new(caller)),
            pool,
        };
        CallerQuota {
            requests: quota("requests", REQUESTS, requests),
            waits: quota("waits and MCP calls", WAITS, waits),
            streams: quota("event streams", STREAMS, streams),
            large_bodies: Arc::new(Semaphore::new(MAX_LARGE_BODY_BYTES)),
        }
    }

    /// How many requests, waits and streams are open.
    pub fn count_in_use(&self) -> [usize; 3] {
        let [requests, waits, streams] = self.0.each_ref().map(|pool| pool.available_permits());
        [REQUESTS.1 - requests, WAITS.1 - waits, STREAMS.1 - streams]
    }
}

/// One caller's limits, shared by all of its tokens.
pub(super) struct CallerQuota {
    pub requests: Quota,
    pub waits: Quota,
    pub streams: Quota,
    pub large_bodies: Arc<Semaphore>,
}

pub(super) struct Quota {
    name: &'static str,
    caller: Arc<Semaphore>,
    pool: Arc<Semaphore>,
}

/// A permit from the caller's quota and one from the pool. Both are released on drop.
pub(super) type Permit = [OwnedSemaphorePermit; 2];

impl Quota {
    pub fn try_acquire(&self) -> Result<Permit, Problem> {
        let caller =
            self.caller.clone().try_acquire_owned().map_err(|_| build_quota_error(self.name))?;
        let pool = self.pool.clone().try_acquire_owned().map_err(|_| build_overloaded_error())?;
        Ok([caller, pool])
    }
}

pub(super) fn build_quota_error(name: &str) -> Problem {
    let detail = format!("This caller has too many {name} open. Nothing ran. Try again shortly.");
    Problem::new(StatusCode::TOO_MANY_REQUESTS, "too-many", detail)
}

pub(super) fn build_overloaded_error() -> Problem {
    let detail = "The server is at capacity. Nothing ran. Try again shortly.";
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", detail)
}

pub(super) fn build_shutdown_error() -> Problem {
    build_overloaded_error()
        .with_detail("The server is stopping. Nothing ran. Try again when it is back.")
}
