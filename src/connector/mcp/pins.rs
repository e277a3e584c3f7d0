//! `connectors/NAME.lock`: a server's tool definitions and instructions, as pinned at import.

use std::collections::BTreeMap;
use std::ops::Deref;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::connector::ToolMetadata;
use crate::kernel::Digest;

/// The content of a lock file. It dereferences to the tools' pins, by the server's name for each.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pins {
    /// The server's instructions. Agents get this text, whatever the server sends later.
    #[serde(rename = "$instructions", default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// Each tool's pin.
    #[serde(flatten)]
    pub tools: BTreeMap<String, Pin>,
}

impl Pins {
    /// The lock file's key for the instructions, which no tool can therefore have as its name.
    pub const INSTRUCTIONS_KEY: &str = "$instructions";

    /// The pins of a connector that has no lock file.
    pub fn new() -> Self {
        Self::default()
    }

    /// Fails if instructions are pinned, and the server's `current` ones differ from them.
    pub(super) fn check_instructions(&self, current: Option<String>) -> Result<(), String> {
        if self.instructions.is_none() || self.instructions == current {
            return Ok(());
        }
        Err("it has changed its instructions, and agents still get the pinned ones; import it again".into())
    }
}

impl FromIterator<(String, Pin)> for Pins {
    fn from_iter<I: IntoIterator<Item = (String, Pin)>>(tools: I) -> Self {
        Self { instructions: None, tools: tools.into_iter().collect() }
    }
}

impl Deref for Pins {
    type Target = BTreeMap<String, Pin>;

    fn deref(&self) -> &Self::Target {
        &self.tools
    }
}

/// The pinned state of one tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    /// The digest of the tool's definition.
    pub definition: Digest,
    /// Whether the definition declares the tool read-only.
    pub reads: bool,
    /// Whether that definition has `destructiveHint: false`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub additive: bool,
    /// The tool name that callers use. It is the server's name for the tool, unless that was
    /// already in use.
    pub tool: String,
    /// The stem of the generated operation and policy files.
    pub file: String,
    /// The digests of the generated operation and policy files, for detecting later edits.
    pub written: [Digest; 2],
    /// Whether the latest import found that the server no longer lists it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dropped: bool,
    /// The tool's display name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// The tool's MCP annotations.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub annotations: Map<String, Value>,
}

impl Pin {
    pub(super) fn to_metadata(&self) -> ToolMetadata {
        ToolMetadata { title: self.title.clone(), annotations: self.annotations.clone() }
    }
}
