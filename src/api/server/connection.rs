//! Accepts connections, and enforces the connection limit, idle timeouts and graceful shutdown.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use axum::body::HttpBody;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use parking_lot::{Mutex, MutexGuard};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::limits::{
    IDLE_TIMEOUT, MAX_CONNECTIONS, MAX_HEAD_BYTES, READ_TIMEOUT, SHUTDOWN_TIMEOUT,
};
use super::state::ServerState;
use super::tls::CurrentAcceptor;

/// How many connections over the limit are accepted only to respond with 503.
const OVERFLOW_CONNECTIONS: usize = 64;
/// File descriptors reserved for the databases and the connectors.
const RESERVED_DESCRIPTORS: usize = 128;
const TICK: Duration = Duration::from_secs(1);
/// The idle timeout while the server is near its connection limit or shutting down.
const SHORT_IDLE_TIMEOUT: Duration = Duration::from_secs(2);

/// The state of a connection, which is attached to each of its requests.
pub(super) struct ConnectionState {
    pub is_loopback: bool,
    /// The connection exceeds the limit, so its requests get 503.
    pub is_over_limit: bool,
    /// Cancelled when the client disconnects while a handler is running.
    pub disconnected: CancellationToken,
    phase: Mutex<(Phase, Duration)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The server is waiting for a request's headers.
    ReadingHeaders,
    Handling,
    Streaming,
    Idle,
}

impl ConnectionState {
    /// Locks the phase, and the time since the connection last made progress.
    fn lock_phase(&self) -> MutexGuard<'_, (Phase, Duration)> {
        self.phase.lock()
    }

    fn set_phase(&self, phase: Phase) {
        *self.lock_phase() = (phase, Duration::ZERO);
    }

    /// Adds one `TICK` to the idle time, and returns whether the current phase has timed out.
    fn tick_and_check_timeout(&self, is_near_capacity: bool, stopping: bool) -> bool {
        let (phase, age) = &mut *self.lock_phase();
        *age += TICK;
        match phase {
            Phase::Handling => false,
            _ if stopping => *age > SHORT_IDLE_TIMEOUT,
            Phase::ReadingHeaders | Phase::Idle if is_near_capacity => *age > SHORT_IDLE_TIMEOUT,
            Phase::ReadingHeaders => *age > READ_TIMEOUT,
            Phase::Streaming | Phase::Idle => *age > IDLE_TIMEOUT,
        }
    }
}

#[derive(Clone)]
struct ConnectionHandler {
    router: TowerToHyperService<Router>,
    tls: Option<CurrentAcceptor>,
    connection_slots: Arc<Semaphore>,
    shared: Arc<ServerState>,
}

/// Accepts connections until shutdown begins, and then waits up to `SHUTDOWN_TIMEOUT` for them to
/// finish.
pub(super) async fn serve(
    listener: TcpListener,
    tls: Option<CurrentAcceptor>,
    router: Router,
    shared: Arc<ServerState>,
) {
    let connection_slots = Arc::new(Semaphore::new(compute_capacity()));
    let host = ConnectionHandler {
        router: TowerToHyperService::new(router),
        tls,
        connection_slots,
        shared,
    };
    let (tasks, abort) = (TaskTracker::new(), CancellationToken::new());
    let accept = async {
        loop {
            let Ok(permit) = host.connection_slots.clone().acquire_owned().await else { break };
            let Ok((stream, peer)) = listener.accept().await else {
                // Back off, since the usual cause is a temporary lack of file descriptors or
                // memory.
                sleep(Duration::from_millis(10)).await;
                continue;
            };
            let state = ConnectionState {
                is_loopback: peer.ip().to_canonical().is_loopback(),
                is_over_limit: host.connection_slots.available_permits() < OVERFLOW_CONNECTIONS,
                disconnected: CancellationToken::new(),
                phase: Mutex::new((Phase::ReadingHeaders, Duration::ZERO)),
            };
            let (host, abort) = (host.clone(), abort.child_token());
            tasks.spawn(async move {
                host.shared.metrics.connections.inc();
                abort.run_until_cancelled(host.accept_tls(stream, Arc::new(state))).await;
                host.shared.metrics.connections.dec();
                drop(permit);
            });
        }
    };
    host.shared.shutdown.run_until_cancelled(accept).await;
    drop(listener);
    tasks.close();
    drop(timeout(SHUTDOWN_TIMEOUT, tasks.wait()).await);
    abort.cancel();
    tasks.wait().await;
}

/// Raises `RLIMIT_NOFILE` if needed, and returns how many connections fit within it.
fn compute_capacity() -> usize {
    let expected = 2 * MAX_CONNECTIONS as u64;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = current.map(|current| current.max(expected.min(maximum.unwrap_or(expected))));
    let files = setrlimit(Resource::Nofile, Rlimit { current: raised, maximum });
    let files = files.map_or(current, |()| raised).and_then(|files| usize::try_from(files).ok());
    files
        .unwrap_or(usize::MAX)
        .saturating_sub(RESERVED_DESCRIPTORS)
        .clamp(OVERFLOW_CONNECTIONS + 8, MAX_CONNECTIONS + OVERFLOW_CONNECTIONS)
}

impl ConnectionHandler {
    async fn accept_tls(&self, stream: TcpStream, state: Arc<ConnectionState>) {
        drop(stream.set_nodelay(true));
        let Some(tls) = &self.tls else { return self.serve_and_drain(stream, state).await };
        // Boxed, so that the large TLS state does not enlarge the future of a plaintext connection.
        Box::pin(async {
            let acceptor = tls.borrow().clone();
            let handshake = timeout(READ_TIMEOUT, acceptor.accept(stream));
            if let Some(Ok(Ok(stream))) = self.shared.shutdown.run_until_cancelled(handshake).await
            {
                self.serve_and_drain(stream, state).await;
            }
        })
        .await;
    }

    async fn serve_and_drain(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        state: Arc<ConnectionState>,
    ) {
        let mut stream = TrackedStream { stream, connection: state.clone() };
        if self.serve_http(&mut stream, &state).await {
            // Drain unread input first. Closing with unread bytes sends a TCP reset, and the client
            // would lose the error response.
            let drain = async {
                stream.stream.shutdown().await?;
                tokio::io::copy(&mut stream.stream, &mut tokio::io::sink()).await
            };
            self.shared.shutdown.run_until_cancelled(timeout(READ_TIMEOUT, drain)).await;
        }
    }

    /// Serves requests until the connection ends. Returns false if it timed out.
    async fn serve_http(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        state: &Arc<ConnectionState>,
    ) -> bool {
        let service = service_fn(|mut request: hyper::Request<_>| {
            state.set_phase(Phase::Handling);
            request.extensions_mut().insert(state.clone());
            let response = self.router.call(request);
            async move {
                response.await.inspect(|response| {
                    let is_whole = response.body().size_hint().exact().is_some();
                    state.set_phase(if is_whole { Phase::Idle } else { Phase::Streaming });
                })
            }
        });
        let mut builder = http1::Builder::new();
        builder.max_buf_size(MAX_HEAD_BYTES).header_read_timeout(None);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        let (mut ticks, mut stop) = (interval(TICK), pin!(self.shared.shutdown.cancelled()));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks.reset();
        let mut stopping = false;
        loop {
            tokio::select! {
                biased;
                _ = connection.as_mut() => return true,
                () = &mut stop, if !stopping => {
                    stopping = true;
                    connection.as_mut().graceful_shutdown();
                }
                _ = ticks.tick() => {
                    let is_near_capacity = self.connection_slots.available_permits() < 2 * OVERFLOW_CONNECTIONS;
                    if state.tick_and_check_timeout(is_near_capacity, stopping) {
                        return false;
                    }
                }
            }
        }
    }
}

/// A stream that updates its [`ConnectionState`]. While a handler runs, end of input cancels
/// `disconnected` and is hidden from hyper, which would otherwise drop the handler and release its
/// permits early.
struct TrackedStream<S> {
    stream: S,
    connection: Arc<ConnectionState>,
}

impl<S> TrackedStream<S> {
    fn record_write(&self, result: io::Result<usize>) -> Poll<io::Result<usize>> {
        self.connection.lock_phase().1 = Duration::ZERO;
        Poll::Ready(result)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for TrackedStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let result = ready!(Pin::new(&mut self.stream).poll_read(context, buffer));
        let (has_ended, phase) = (buffer.filled().len() == before, self.connection.lock_phase().0);
        match phase {
            Phase::Handling if has_ended => {
                self.connection.disconnected.cancel();
                // No waker is registered; the next tick polls the stream again.
                return Poll::Pending;
            }
            Phase::Idle | Phase::Streaming if !has_ended => {
                self.connection.set_phase(Phase::ReadingHeaders)
            }
            _ => {}
        }
        Poll::Ready(result)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for TrackedStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let result = ready!(Pin::new(&mut self.stream).poll_write(context, bytes));
        self.record_write(result)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = ready!(Pin::new(&mut self.stream).poll_write_vectored(context, parts));
        self.record_write(result)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
