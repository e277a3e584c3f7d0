//! The idle connections to one server.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::connection::Socket;
use crate::runtime;

/// How long an idle connection stays open.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// How often idle connections are checked for a timeout, or a close by the server.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Pool(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each socket with the end of its last exchange, oldest first.
    sockets: Vec<(Box<Socket>, Instant)>,
    has_cleanup_task: bool,
}

impl Pool {
    /// Takes the open socket that was used last, if it has been idle for less than `max_idle_time`.
    pub fn take(&self, max_idle_time: Duration) -> Option<Box<Socket>> {
        loop {
            let is_recent =
                |(_, idle_since): &mut (_, Instant)| idle_since.elapsed() < max_idle_time;
            let (mut socket, _) = self.0.lock().sockets.pop_if(is_recent)?;
            if socket.check_reusable() {
                return Some(socket);
            }
        }
    }

    pub fn insert(self: &Arc<Self>, socket: Box<Socket>) {
        let Ok(runtime) = runtime::get_handle() else { return };
        let mut state = self.0.lock();
        state.sockets.push((socket, Instant::now()));
        if !std::mem::replace(&mut state.has_cleanup_task, true) {
            runtime.spawn(close_stale_sockets(Arc::downgrade(self)));
        }
    }
}

/// Runs until `pool` is empty or has been dropped.
async fn close_stale_sockets(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let Some(pool) = pool.upgrade() else { return };
        let mut state = pool.0.lock();
        state.sockets.retain_mut(|(socket, idle_since)| {
            idle_since.elapsed() < IDLE_TIMEOUT && socket.check_reusable()
        });
        state.has_cleanup_task = !state.sockets.is_empty();
        if !state.has_cleanup_task {
            return;
        }
    }
}
