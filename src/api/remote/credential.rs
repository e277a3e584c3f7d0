//! The bearer token of a remote client.

use std::sync::Arc;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};

use crate::api::oidc::{LoginSession, SessionError};
use crate::gateway::Error;

const RENEWAL_POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) enum Credential {
    Static(SecretString),
    Session(Arc<LoginSession>),
}

impl Credential {
    pub(super) async fn get_token(&self) -> Result<String, SessionError> {
        match self {
            Self::Static(token) => Ok(token.expose_secret().trim().to_owned()),
            Self::Session(session) => session.get_token().await,
        }
    }

    /// Returns another token, if there is one, after the server has answered 401 to `refused_token`.
    pub(super) async fn replace_refused_token(&self, refused_token: &str) -> Option<String> {
        match self {
            Self::Static(_) => None,
            Self::Session(session) => session.replace_refused_token(refused_token).await,
        }
    }

    /// Completes when `token` is no longer the current one.
    pub(super) async fn wait_for_replacement(&self, token: &str) {
        let Self::Session(session) = self else { return std::future::pending().await };
        while session.get_token().await.is_ok_and(|current| current == token) {
            tokio::time::sleep(RENEWAL_POLL_INTERVAL).await;
        }
    }
}

impl From<SessionError> for Error {
    fn from(error: SessionError) -> Self {
        match error {
            SessionError::Ended(_) => Self::UnknownCaller,
            SessionError::Unavailable(_) => Self::Disconnected(error.to_string()),
        }
    }
}
