//! Why the remote client cannot connect, or a call has no result.

use crate::connector::transport::SendError;
use crate::gateway::Error;
use crate::text;

/// Why [`Remote::connect`](super::Remote::connect) failed. At most `GET /me` was sent.
#[derive(Debug, thiserror::Error)]
pub enum RemoteError {
    /// The URL is invalid, or would expose the token.
    #[error(
        "--server must be an https:// URL with no name, password or query in it. http:// is for loopback only, since the token would be sent unencrypted. Nothing was sent."
    )]
    Address,
    /// The token is not a valid header value.
    #[error("COUNTERSIGN_TOKEN is not a token. Set it to what `countersign token create` printed.")]
    Token,
    /// The CA file cannot be read, or the HTTP client or the runtime cannot be created.
    #[error("The connection cannot be set up: {0}.")]
    Setup(String),
    /// The server cannot be reached, or its certificate is not trusted.
    #[error(
        "The server cannot be used: {0}. Nothing ran. --server takes the address as `serve` prints it: https:// only with TLS, and no /mcp. A certificate of your own needs --server-ca."
    )]
    Unreachable(String),
    /// The server refuses a sign-in, or the session of `login` cannot supply a token.
    #[error("{0}")]
    SignIn(String),
    /// The server does not accept the token.
    #[error(transparent)]
    Refused(Error),
}

impl From<CallError> for RemoteError {
    fn from(error: CallError) -> Self {
        match error.into() {
            Error::Disconnected(cause) => Self::Unreachable(cause),
            error => Self::Refused(error),
        }
    }
}

/// Why a call has no result.
pub(super) enum CallError {
    /// The server returned an error, or was not reached. The call had no effect.
    Refused(Error),
    /// The response was lost, so the call may have taken effect.
    Lost(String),
}

impl From<Error> for CallError {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Refused(error) => error,
            CallError::Lost(cause) => Self::Disconnected(cause),
        }
    }
}

impl From<SendError> for CallError {
    fn from(error: SendError) -> Self {
        match error {
            SendError::NotSent(cause) => Error::Disconnected(text::show(&cause)).into(),
            SendError::Lost(cause) => Self::Lost(text::show(&cause)),
        }
    }
}
