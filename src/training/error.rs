//! The error type of [`Driver`](super::Driver).

use crate::connector::sample::RecordsError;
use crate::gateway;
use crate::text::show;
use crate::workspace::{ConfigError, WorkspaceError};

/// The reason that a driver step failed. Untrusted parts of the message are escaped with [`show`].
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The sandbox could not be set up.
    #[error(transparent)]
    Workspace(#[from] WorkspaceError),
    /// The gateway refused a call.
    #[error(transparent)]
    Gateway(#[from] gateway::Error),
    /// The configuration does not load.
    #[error("The configuration does not load: {0}.")]
    Config(#[from] ConfigError),
    /// A record could not be read or changed.
    #[error("The records were not changed: {0}.")]
    Records(#[from] RecordsError),
    /// No person, agent, record or file has the given name.
    #[error("There is no {kind} `{}`.", show(.name))]
    Unknown {
        /// The kind of item, such as `person`.
        kind: &'static str,
        /// The name that was not found.
        name: String,
    },
    /// A key name could not be parsed.
    #[error("{0}")]
    Key(String),
    /// The screen or the gateway is not in the state that the step requires.
    #[error("Expected {expected}, but {found}.")]
    Unexpected {
        /// A description of the required state.
        expected: String,
        /// A description of the actual state.
        found: String,
    },
}

impl Error {
    pub(super) fn unknown(kind: &'static str, name: &str) -> Self {
        Self::Unknown { kind, name: name.into() }
    }

    pub(super) fn expected(expected: impl Into<String>, found: impl Into<String>) -> Self {
        Self::Unexpected { expected: expected.into(), found: found.into() }
    }
}
