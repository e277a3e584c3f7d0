//! The presets for known MCP servers, and the check that a server's tools have the expected shape.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use crate::connector::mcp::{Tool, schema};
use crate::kernel::Preset;

const PRESET_FILES: [&str; 2] =
    [include_str!("presets/filesystem.toml"), include_str!("presets/git.toml")];

/// One file in `presets/`.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ServerPreset {
    /// The name that the server reports.
    server: String,
    /// The prefixes of the errors that the server raises before it writes.
    #[serde(default)]
    pub refusals: Vec<String>,
    pub tools: BTreeMap<String, ToolPreset>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ToolPreset {
    /// The names of all its arguments. Any other argument could change what a diff means.
    arguments: BTreeSet<String>,
    pub consequence: Option<String>,
    /// The body of the operation's `[preset]` table.
    pub defaults: String,
}

/// What an import did with the preset for one tool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PresetStatus {
    /// The operation has the preset. `has_diff` is false if that names only the resource.
    Applied {
        /// Whether the preset has facts and a diff.
        has_diff: bool,
    },
    /// The operation's file has edits and no `[preset]` table, and was kept.
    NotInEditedFile,
    /// The server's tools do not have the expected shape, for this reason.
    Mismatch(String),
}

impl ServerPreset {
    /// Returns the preset for the server that reports `name`. It is empty for an unknown server.
    pub fn find(name: Option<&str>) -> Self {
        let mut presets = PRESET_FILES.iter().filter_map(|text| toml::from_str::<Self>(text).ok());
        presets.find(|preset| Some(&*preset.server) == name).unwrap_or_default()
    }
}

impl ToolPreset {
    /// Checks that `tool`, and the facts tool among `server_tools`, have the expected shape.
    pub fn check_shape(&self, tool: &Tool, server_tools: &[Tool]) -> Result<PresetStatus, String> {
        if tool.is_read_only() || list_arguments(tool) != self.arguments {
            let names: Vec<&str> = self.arguments.iter().map(String::as_str).collect();
            return Err(format!("expected a write with the arguments {}", names.join(", ")));
        }
        let preset: Preset = toml::from_str(&self.defaults).map_err(|error| error.to_string())?;
        let Some(facts) = preset.facts else {
            return Ok(PresetStatus::Applied { has_diff: false });
        };
        let name = facts.get("tool").and_then(Value::as_str).unwrap_or_default();
        let sent = list_keys(facts.get("arguments"));
        let candidates: Vec<&Tool> = server_tools.iter().filter(|tool| tool.name == name).collect();
        let accepts_call = |facts_tool: &Tool| {
            let mut required = facts_tool.schema()["required"].as_array().into_iter().flatten();
            required.all(|name| name.as_str().is_some_and(|name| sent.contains(name)))
                && sent.is_subset(&list_arguments(facts_tool))
                && schema::close_schema(facts_tool.schema()).is_ok()
        };
        match candidates[..] {
            [facts_tool] if facts_tool.is_read_only() && accepts_call(facts_tool) => {
                Ok(PresetStatus::Applied { has_diff: true })
            }
            _ => Err(format!(
                "expected a read-only tool {name} that takes {}",
                Vec::from_iter(sent).join(", ")
            )),
        }
    }
}

fn list_arguments(tool: &Tool) -> BTreeSet<String> {
    list_keys(tool.schema().get("properties"))
}

fn list_keys(object: Option<&Value>) -> BTreeSet<String> {
    object.and_then(Value::as_object).into_iter().flatten().map(|(key, _)| key.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_preset_file_parses() {
        for text in PRESET_FILES {
            for tool in toml::from_str::<ServerPreset>(text).unwrap().tools.values() {
                let preset: Preset = toml::from_str(&tool.defaults).unwrap();
                assert!(tool.arguments.contains(&preset.resource.unwrap()));
            }
        }
    }
}
