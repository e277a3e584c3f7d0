//! The HTTP server. A request passes through `connection` (timeouts), `middleware` (token, limits,
//! body) and one handler, which calls the caller's [`Client`](crate::gateway::Client).

mod access;
mod access_log;
mod claims;
mod connection;
mod credentials;
mod error;
mod events;
mod extract;
mod limits;
mod mcp;
mod mcp_calls;
mod metrics;
mod middleware;
mod openapi;
mod operations;
mod problem;
mod report;
mod request_metrics;
mod requests;
mod reviews;
mod routing;
mod state;
mod tls;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::routing::{any, get, post};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Handle;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::access::Authenticator;
use self::access_log::AccessLog;
pub use self::error::ServeError;
use self::request_metrics::Metrics;
use self::state::ServerState;
use self::tls::CertificateWatcher;
use crate::gateway::{Gateway, Notifier};
use crate::workspace::{Workspace, WorkspaceError};

/// The interval at which open long polls and streams are revalidated against the tokens and the
/// principals.
const REVALIDATION_INTERVAL: Duration = Duration::from_millis(100);

/// How bearer tokens are protected in transit.
#[derive(Clone, Debug)]
pub enum TransportSecurity {
    /// No encryption. Only a loopback address is allowed.
    Loopback,
    /// TLS, with this PEM certificate chain and key. They are loaded again when they change.
    Tls {
        /// The server's certificate, then any intermediate ones.
        certificate: PathBuf,
        /// The certificate's private key.
        key: PathBuf,
    },
    /// A proxy in front provides TLS.
    Proxy,
}

/// A server with a bound socket. [`Server::run`] accepts connections.
pub struct Server {
    listener: TcpListener,
    tls: Option<CertificateWatcher>,
    signals: [Signal; 2],
    shared: Arc<ServerState>,
    runtime: &'static Handle,
    workspace_directory: PathBuf,
    /// The server's base URL, with the port that was bound.
    pub url: String,
}

impl Server {
    /// Starts a gateway on the workspace, and listens.
    pub fn bind(
        workspace: &Workspace,
        address: SocketAddr,
        protection: &TransportSecurity,
    ) -> Result<Self, ServeError> {
        let tls = match protection {
            TransportSecurity::Loopback if !address.ip().is_loopback() => {
                return Err(ServeError::Unprotected(address));
            }
            TransportSecurity::Tls { certificate, key } => {
                Some(CertificateWatcher::new(certificate, key)?)
            }
            _ => None,
        };
        let runtime = crate::runtime::get_handle()?;
        let entered = runtime.enter();
        let listener =
            bind_listener(address).map_err(|error| ServeError::Listen(address, error))?;
        let signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        drop(entered);
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr()?);
        let access_log = AccessLog::new();
        let (host, mut tokens) = (workspace.build_gateway_dependencies()?, workspace.tokens());
        // A host with other keys than its shared store's starts, and reports that in its health check.
        if host.location.as_shared().is_none() {
            tokens.get_current().map_err(WorkspaceError::from)?;
        }
        let gateway = Gateway::start(host).map_err(WorkspaceError::from)?;
        let shared = Arc::new(ServerState {
            notifier: OnceLock::new(),
            authenticator: Authenticator::new(gateway, workspace, tokens),
            metrics: Metrics::new().into(),
            access_log: access_log.into(),
            is_local: matches!(protection, TransportSecurity::Loopback),
            is_proxied: matches!(protection, TransportSecurity::Proxy),
            shutdown: CancellationToken::new(),
        });
        let workspace_directory = workspace.directory_path().to_owned();
        Ok(Self { listener, tls, signals, shared, runtime, workspace_directory, url })
    }

    /// Serves until SIGTERM or SIGINT. It then responds to waiting requests and finishes claimed
    /// executions.
    pub fn run(self) {
        let Self {
            listener,
            mut tls,
            signals: [mut terminate, mut interrupt],
            shared,
            runtime,
            workspace_directory,
            ..
        } = self;
        let acceptor = tls.as_ref().map(CertificateWatcher::subscribe);
        let serving = runtime.spawn(connection::serve(
            listener,
            acceptor,
            build_router(&shared),
            shared.clone(),
        ));
        runtime.block_on(async {
            let mut logged = Vec::new();
            loop {
                let config = shared.authenticator.config();
                // If the notifier's thread does not start, the next iteration tries again.
                if !config.webhooks.is_empty()
                    && shared.notifier.get().is_none()
                    && let Ok(notifier) = Notifier::start(&shared.authenticator.gateway, &workspace_directory)
                {
                    drop(shared.notifier.set(notifier));
                }
                let disabled = &config.disabled;
                if *disabled != logged {
                    let added = disabled.iter().filter(|operation| !logged.contains(*operation));
                    added.for_each(|operation| shared.access_log.log_disabled_operation(operation));
                    logged.clone_from(disabled);
                }
                if let Some(result) = tls.as_mut().and_then(CertificateWatcher::poll) {
                    shared.access_log.log_certificate_reload(result);
                }
                tokio::select! {
                    _ = terminate.recv() => break,
                    _ = interrupt.recv() => break,
                    () = tokio::time::sleep(REVALIDATION_INTERVAL) => shared.authenticator.revalidate_sessions(),
                }
            }
            shared.shutdown.cancel();
            drop(serving.await);
        });
        // Every connection task has ended, so this drops the gateway, which finishes claimed work.
        drop(shared);
        crate::logging::flush();
    }
}

fn bind_listener(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

fn build_router(shared: &Arc<ServerState>) -> Router {
    Router::new()
        .route("/proposals", post(requests::propose))
        .route(requests::BATCH_ROUTE, post(requests::propose_batch))
        .route("/requests", get(reviews::list_requests))
        .route("/requests/report", get(report::get_report_page))
        .route("/requests/{id}", get(requests::get_status).delete(requests::withdraw))
        .route("/requests/{id}/claim", post(claims::claim))
        .route("/requests/{id}/certificate", get(report::get_certificate))
        .route("/requests/{id}/report", post(claims::report))
        .route("/requests/{id}/delivered", post(requests::confirm_delivery))
        .route("/me", get(requests::get_identity))
        .route(
            credentials::LOGIN_ROUTE,
            get(credentials::get_login_parameters).post(credentials::complete_login),
        )
        .route("/me/tokens", get(credentials::list_tokens).post(credentials::create_token))
        .route("/me/tokens/revoke", post(credentials::revoke_tokens))
        .route("/reviews", get(reviews::list_reviews))
        .route("/reviews/{requestId}", get(reviews::get_detail))
        .route("/reviews/{requestId}/resource", get(reviews::get_resource))
        .route("/reviews/{requestId}/open", post(reviews::open))
        .route("/reviews/{requestId}/acknowledge", post(reviews::acknowledge))
        .route("/reviews/{requestId}/decline", post(reviews::decline))
        .route("/reviews/{requestId}/edit", post(reviews::edit))
        .route("/reviews/{requestId}/withdraw", post(reviews::withdraw))
        .route("/reviews/{requestId}/settle", post(reviews::settle))
        .route("/events", get(events::stream_events))
        .route("/mcp", any(mcp::serve))
        .route("/openapi.json", get(openapi::get_document))
        .route("/healthz", get(metrics::check_health))
        .route("/metrics", get(metrics::export_metrics))
        .fallback(operations::call_operation)
        .method_not_allowed_fallback(async || problem::Problem::wrong_method())
        .layer(axum::middleware::from_fn_with_state(
            shared.clone(),
            middleware::authenticate_request,
        ))
        .with_state(shared.clone())
}
