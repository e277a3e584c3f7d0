//! Errors at the start of the server.

use std::io;
use std::net::SocketAddr;

use crate::workspace::WorkspaceError;

/// Why the server did not start.
#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    /// The address is not loopback, and tokens would be sent unencrypted.
    #[error(
        "{0} is not a loopback address, and tokens must not be sent unencrypted. Give --tls-cert and --tls-key, or --behind-proxy if a proxy provides TLS."
    )]
    Unprotected(SocketAddr),
    /// The certificate or its key cannot be used.
    #[error("TLS cannot be set up, so the server did not start: {0}.")]
    Tls(String),
    /// The address is in use, or is not local.
    #[error("Cannot listen on {0}: {1}. Choose another address with --listen.")]
    Listen(SocketAddr, io::Error),
    /// The runtime or a signal handler could not be set up.
    #[error("The server did not start: {0}.")]
    System(#[from] io::Error),
    /// The workspace does not open.
    #[error(transparent)]
    Workspace(#[from] WorkspaceError),
}
