//! What an external system reports about an execution, and the guarantees that it provides.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ExecutionId;

/// A connector's report of a completed execution.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Effect {
    /// The id of the execution.
    pub execution_id: ExecutionId,
    /// How far the system is known to have processed the call.
    pub observed: Observed,
    /// The resource's version after the execution.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The affected part of the resource, before the execution.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub before: Value,
    /// The affected part of the resource, after the execution.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub after: Value,
    /// The system's response body. Untrusted.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[serde(serialize_with = "super::lazy_json::serialize")]
    pub output: Value,
}

impl Effect {
    /// Creates an effect with no version, state or output.
    pub(crate) fn new(execution_id: ExecutionId, observed: Observed) -> Self {
        let (before, after, output) = Default::default();
        Self { execution_id, observed, version: None, before, after, output }
    }
}

/// The stored form of [`Effect`]. It is positional, so unlike the JSON form it skips no field.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Effect")]
pub(super) struct StoredEffect {
    execution_id: ExecutionId,
    observed: Observed,
    version: Option<String>,
    before: Value,
    after: Value,
    output: Value,
}

/// The furthest stage of processing that was confirmed for an execution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Observed {
    /// The system accepted the call.
    Accepted,
    /// The system queued the call for later processing.
    Queued,
    /// The system changed the resource.
    Applied,
    /// The change is final everywhere.
    Settled,
    /// The system ran the call and reported an error. It may have done part of the work.
    Errored,
    /// The outcome was unknown, and a person confirmed manually that the write happened.
    Attested,
    /// The caller reported that it executed the operation. The gateway has not verified that.
    Reported,
}

/// The result of a connector's `apply` or `settle`.
#[derive(Clone, Debug, PartialEq)]
pub enum ExecutionResult {
    /// The system executed the command.
    Completed(Box<Effect>),
    /// Not executed: the resource no longer has the version that the decision used.
    Conflict,
    /// Not executed: the system's own checks refused the command.
    Refused(Refusal),
    /// Not executed, and this execution id can no longer take effect.
    NotWritten,
    /// Not executed: the system asks for a delay of this many seconds before the next attempt.
    RetryAfter(u32),
    /// The command may or may not have been executed.
    Unknown,
}

impl ExecutionResult {
    /// Whether the command did not take effect, and no longer can.
    pub(super) fn is_certainly_unwritten(&self) -> bool {
        match self {
            Self::Conflict | Self::Refused(_) | Self::NotWritten | Self::RetryAfter(_) => true,
            Self::Completed(_) | Self::Unknown => false,
        }
    }
}

/// An external system's refusal of a command.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    /// The internal reason code.
    pub reason: String,
    /// The system's response body. Untrusted.
    pub output: Value,
}

impl From<&str> for Refusal {
    fn from(reason: &str) -> Self {
        Self { reason: reason.to_owned(), output: Value::Null }
    }
}

/// A person's resolution of an unknown outcome, after checking the external system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ManualResolution {
    /// The write happened.
    Written,
    /// The write did not happen.
    NotWritten,
}

/// The execution guarantees of a connector's external system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Guarantees {
    /// The system compares the expected version and writes in one atomic step.
    pub checks_versions: bool,
    /// The system applies each execution id at most once.
    pub deduplicates: bool,
    /// After the system reports an execution as absent, it never applies that execution.
    pub fences: bool,
}

impl Guarantees {
    /// Whether the effect runs exactly once, on the state that was reviewed. Otherwise it runs
    /// at most once, and an unknown outcome is shown as such.
    pub(crate) fn is_exactly_once(self) -> bool {
        self.checks_versions && self.deduplicates && self.fences
    }
}
