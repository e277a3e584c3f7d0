//! Connectors to the external systems that operations act on. Only this module holds their
//! credentials, and a connector writes only when it is given a [`Command`].

mod binding_cache;
mod client;
mod decode;
mod endpoint;
mod facts_key;
pub(crate) mod failure_log;
mod gate;
pub(crate) mod http;
mod mapping;
pub(crate) mod mcp;
pub(crate) mod net;
mod oauth;
mod redaction;
mod resend;
mod rewrite;
pub(crate) mod sample;
pub(crate) mod secret;
mod settings;
mod status;
mod template;
mod text_reader;
pub(crate) mod transport;
pub(crate) mod webhook;

use std::{collections::BTreeMap, sync::Arc};

pub use futures_util::future::BoxFuture;

pub(crate) use self::binding_cache::BindingCache;
pub(crate) use self::facts_key::{compute_facts_key, fingerprint_arguments};
pub(crate) use self::settings::{Kind, Settings};

use crate::kernel::{
    Command, Declaration, ExecutionId, ExecutionResult, Guarantees, Intent, Lookup,
};

/// The reason code of a read operation that returned no result. A read has no effect, so its
/// outcome is never `unknown`.
const READ_FAILED: &str = "READ_FAILED";

/// Why a connector cannot run an operation or use its system. The message is for the administrator.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConnectorError {
    /// The operation's declaration is not valid for this connector.
    #[error("{0}")]
    InvalidOperation(String),
    /// The system cannot be reached, or its reply cannot be used.
    #[error("{0}")]
    Unavailable(String),
}

impl From<std::io::Error> for ConnectorError {
    fn from(error: std::io::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

/// How an operation's calls behave, which sets the defaults for `on_change` and
/// `repeat_window_seconds`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Behavior {
    /// A call can replace or delete what someone else wrote.
    pub overwrites: bool,
    /// Each call adds a new item, so a retry after a lost result would add a duplicate.
    pub appends: bool,
    /// Each gateway process has its own instance of the system, with its own memory.
    pub is_per_process: bool,
}

/// A tool's metadata from its upstream server, which the gateway passes on to MCP hosts.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct ToolMetadata {
    /// The tool's display name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// The tool's MCP annotations, such as `destructiveHint`.
    #[serde(skip_serializing_if = "serde_json::Map::is_empty")]
    pub annotations: serde_json::Map<String, serde_json::Value>,
}

/// Connectors, keyed by the name in an operation's `connector` field.
pub(crate) type Connectors = BTreeMap<String, Arc<dyn Connector>>;

/// One external system. The gateway runs each call as an async task, several at once. A call must not
/// block its thread, and must complete within a timeout that the connector enforces.
pub trait Connector: Send + Sync {
    /// Validates `operation` for this connector, when the configuration is loaded.
    fn check(&self, operation: &Declaration) -> Result<(), ConnectorError>;

    /// What the system guarantees for `operation`. It is called for each proposal.
    fn guarantees(&self, operation: &Declaration) -> Guarantees;

    /// How the calls of `operation` behave. It is called for each proposal.
    fn behavior(&self, _operation: &Declaration) -> Behavior {
        Behavior::default()
    }

    /// The pinned title and annotations of an operation's tool.
    fn tool_metadata(&self, _operation: &Declaration) -> ToolMetadata {
        ToolMetadata::default()
    }

    /// The system's pinned instructions for models.
    fn instructions(&self) -> Option<&str> {
        None
    }

    /// A hint that the system runs in this process, so it may be polled often and accepts many
    /// concurrent calls.
    fn is_in_process(&self) -> bool {
        false
    }

    /// Reads the version and the facts of the resource that `intent` names. If `with_context` is
    /// true, it also reads the background that reviewers see. If the operation
    /// [reads text](Declaration::reads_text), every record must have it.
    fn read_facts<'a>(&'a self, intent: &'a Intent, with_context: bool) -> BoxFuture<'a, Lookup>;

    /// Like [`Self::read_facts`], but returns the cause in place of [`Lookup::Unavailable`].
    fn try_read_facts<'a>(
        &'a self,
        intent: &'a Intent,
        with_context: bool,
    ) -> BoxFuture<'a, Result<Lookup, ConnectorError>> {
        Box::pin(async move { Ok(self.read_facts(intent, with_context).await) })
    }

    /// Executes `command`, with its execution id as the idempotency key. The result must be
    /// `Completed` or `Unknown` unless it is certain that nothing was written.
    fn apply(&self, command: Command) -> BoxFuture<'_, ExecutionResult>;

    /// Asks the system for the result of `execution`. `NotWritten` requires a fence, so that a
    /// delayed `apply` cannot take effect afterwards. `intent` is `None` if the operation has since
    /// been changed or removed.
    fn settle<'a>(
        &'a self,
        execution: ExecutionId,
        intent: Option<&'a Intent>,
    ) -> BoxFuture<'a, ExecutionResult>;

    /// Checks that the system can be used, without changing anything in it.
    fn check_connectivity(&self) -> BoxFuture<'_, Result<(), ConnectorError>> {
        Box::pin(async { Ok(()) })
    }

    /// Closes sessions and stops child processes, when the gateway stops. It may block for about a
    /// second, so it must not be called from an async task.
    fn close(&self) {}
}
