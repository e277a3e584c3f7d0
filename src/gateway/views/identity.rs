//! The caller, and the operations that it can propose.

use serde::{Deserialize, Serialize};

use crate::kernel::{Executor, Guarantees, Presentation};

/// The caller, and the operations that it can propose.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    /// The caller's id.
    pub id: String,
    /// The tenant of the caller's person.
    pub tenant: String,
    /// For an agent, the person whom it acts for, or `team:NAME`.
    pub acts_for: Option<String>,
    /// Whether the caller is a person with the role `auditor`.
    #[serde(default, rename = "auditor", skip_serializing_if = "std::ops::Not::not")]
    pub is_auditor: bool,
    /// Every operation.
    pub operations: Vec<OperationView>,
    /// How long an MCP call waits for a person.
    pub mcp_wait_seconds: i64,
    /// The pinned instructions of the MCP servers behind the operations, by connector.
    #[serde(default, skip_serializing_if = "std::collections::BTreeMap::is_empty")]
    pub instructions: std::collections::BTreeMap<String, String>,
}

/// An operation's description, for display and for building a form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OperationView {
    /// The tool's name.
    pub tool: String,
    /// The operation's description.
    pub description: String,
    /// The consequence of an execution, in one sentence.
    pub consequence: String,
    /// Whether the operation is a write.
    pub writes: bool,
    /// The guarantees that its connector declares.
    pub guarantees: Guarantees,
    /// Who executes it in place of a connector.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub executor: Option<Executor>,
    /// The argument that names the resource. `None` if the resource is made of several.
    pub resource_argument: Option<String>,
    /// The argument that a person may edit.
    pub text_argument: Option<String>,
    /// The JSON Schema of its arguments.
    pub schema: serde_json::Value,
    /// How its arguments are presented to a reviewer.
    #[serde(default, skip_serializing_if = "Presentation::is_empty")]
    pub review: Presentation,
    /// Its server's title and annotations.
    #[serde(flatten)]
    pub metadata: crate::connector::ToolMetadata,
}
