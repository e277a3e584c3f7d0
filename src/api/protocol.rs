//! Constants and types shared by the server, the remote client and MCP.

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::gateway::Error;
use crate::kernel::{AcknowledgmentId, Digest, Outcome, Reply, Timestamp, lazy_json};
use crate::runtime::run_cpu_bound;
use crate::workspace::Token;

/// The header with which `countersign mcp --server` says that a call came over MCP.
pub(super) const CHANNEL_HEADER: &str = "countersign-channel";
pub(super) const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// Replaces error details that could name the server's files or another tenant's principals.
pub(super) const REDACTED_CAUSE: &str = "the server's administrator can see why";

/// The maximum number of proposals in one batch.
pub(super) const MAX_BATCH_SIZE: usize = 128;

/// The result of one proposal in a batch.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum BatchItem {
    Result(Box<Outcome>),
    Error(Error),
}

/// The body of `POST /me/tokens`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct TokenRequest {
    pub agent: String,
    pub expires_in_seconds: Option<i64>,
}

/// A new token, with its secret in `token`.
#[derive(Serialize, Deserialize)]
pub(crate) struct IssuedToken {
    pub id: String,
    pub principal: String,
    pub expires: Option<Timestamp>,
    pub token: String,
}

impl From<(SecretString, Token)> for IssuedToken {
    fn from((secret, token): (SecretString, Token)) -> Self {
        let (id, Token { principal, expires, .. }) = (token.id(), token);
        Self { id, principal, expires, token: secret.expose_secret().into() }
    }
}

/// Tokens, as `token list` prints them.
#[derive(Serialize, Deserialize)]
pub(crate) struct TokenList {
    pub items: Vec<Value>,
}

/// Removes the details of `error` that only the administrator may read.
pub(super) fn redact_error(error: Error) -> Error {
    match error {
        Error::Configuration(_) => Error::Configuration(format!("{REDACTED_CAUSE}.")),
        Error::Store(_) => Error::Store(REDACTED_CAUSE.into()),
        error => error,
    }
}

/// Calls `encode`, which serializes `outcome`. For a large output, the other tasks of this runtime
/// worker first move to another thread.
pub(super) fn encode_outcome<T>(outcome: &Outcome, encode: impl FnOnce() -> T) -> T {
    match outcome.latest().output().is_some_and(lazy_json::contains_node) {
        true => run_cpu_bound(encode),
        false => encode(),
    }
}

/// The body of `POST /requests/{id}/acknowledge`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct ReplyBody {
    pub acknowledgment_id: AcknowledgmentId,
    pub digest: Digest,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub code: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
}

impl ReplyBody {
    pub fn new(
        Reply { acknowledgment_id, digest, code }: Reply,
        signature: Option<String>,
    ) -> Self {
        Self { acknowledgment_id, digest, code, signature }
    }
}
