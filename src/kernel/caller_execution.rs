//! The messages of an operation with `executor = "caller"`. The gateway hands out one grant for one
//! digest, and records the outcome that the caller reports. It cannot verify that outcome.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Declaration, Digest, ExecutionId, Outcome, RequestId, Timestamp};

/// The value of an operation's `executor` key. Without the key, a connector executes the operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Executor {
    /// The principal that proposed the request claims its grant, executes it and reports.
    Caller,
}

impl Executor {
    /// What receipts and `check` show in place of a connector's name.
    pub(crate) const CALLER_LABEL: &str = "(caller)";
}

/// A claimed grant: the permission to execute `arguments` once. It is issued only once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Claim {
    /// The claimed request. After an edit, it is the replacement.
    pub request_id: RequestId,
    /// The id that the [`Report`] must name.
    pub execution_id: ExecutionId,
    /// The operation's tool name.
    pub tool: String,
    /// The arguments that were decided on. After an edit, they differ from the proposed ones.
    pub arguments: Map<String, Value>,
    /// The digest of the content.
    pub digest: Digest,
    /// The execution must start before this time. Without a report by then, the status is `unknown`.
    pub expires: Timestamp,
}

/// The result of [`Client::claim`](crate::gateway::Client::claim).
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
#[must_use]
pub enum ClaimResult {
    /// The caller must now execute the claim's arguments, and report.
    Claimed(Claim),
    /// The caller must not execute. The request has this outcome.
    Refused(Box<Outcome>),
}

/// The outcome of a [`Claim`], according to its caller.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Report {
    /// The [`Claim::execution_id`].
    pub execution_id: ExecutionId,
    /// How the execution ended.
    pub outcome: ReportedOutcome,
    /// The execution's result, which a replay of the proposal returns. Untrusted. Null if absent.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub output: Value,
}

impl Report {
    /// Creates a report without an `output`.
    pub fn new(execution_id: ExecutionId, outcome: ReportedOutcome) -> Self {
        Self { execution_id, outcome, output: Value::Null }
    }
}

/// How a caller's execution ended. Each variant gives the request the status of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReportedOutcome {
    /// The execution succeeded.
    Executed,
    /// The execution started and ended with an error. It may have had a partial effect.
    Errored,
    /// The execution certainly had no effect.
    Failed,
}

impl Declaration {
    /// Whether the operation has `executor = "caller"`.
    pub fn is_caller_executed(&self) -> bool {
        self.executor == Some(Executor::Caller)
    }

    /// The name of the connector, or a label for the caller.
    pub(crate) fn executor_label(&self) -> &str {
        if self.is_caller_executed() { Executor::CALLER_LABEL } else { &self.connector }
    }

    /// Checks that exactly one of `connector` and `executor` is set, and that no other key needs a
    /// connector that the operation lacks.
    pub(super) fn check_executor(&self) -> Result<(), String> {
        if !self.is_caller_executed() {
            return match self.connector.is_empty() {
                true => Err("missing field `connector`; set it, or `executor = \"caller\"`".into()),
                false => Ok(()),
            };
        }
        let connector_keys = [
            ("`connector`", !self.connector.is_empty()),
            ("`http`", self.http.is_some()),
            ("`mcp`", self.mcp.is_some()),
            ("`facts`", !self.facts.is_empty()),
            ("`{$current}` in `review`", self.review.uses_current_text()),
        ];
        match connector_keys.into_iter().find(|(_, is_set)| *is_set) {
            Some((key, _)) => Err(format!(
                "{key} cannot be used with `executor = \"caller\"`, which has no connector and reads no facts; remove one of them"
            )),
            None => Ok(()),
        }
    }
}
