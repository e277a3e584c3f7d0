//! Generates the operation file and the policy for one imported tool.

use std::collections::BTreeMap;

use serde_json::Value;

use super::presets::{PresetStatus, ServerPreset, ToolPreset};
use super::to_toml_string;
use crate::connector::mcp::schema::{self, ClosedSchema};
use crate::connector::mcp::{Pin, SchemaReport, Tool, sort_schema_sets};
use crate::kernel::{Declaration, Digest, get_argument_aliases};
use crate::workspace::config::{self, Files};
use crate::workspace::policies::{self, SharedPolicy};

/// The prefix of the TypeScript SDK's validation errors, which occur before the tool runs.
const INVALID_INPUT_PREFIX: &str = "MCP error -32602: Input validation error";

/// The server that tools come from.
#[derive(Clone, Copy)]
pub(super) struct ToolOrigin<'a> {
    pub connector: &'a str,
    /// All the tools that the server lists.
    pub tools: &'a [Tool],
    pub preset: &'a ServerPreset,
}

/// One tool, as the source of an import describes it.
pub(super) struct OperationSource {
    /// The digest of the tool's definition, for its pin.
    pub definition: Digest,
    pub description: String,
    pub consequence: String,
    pub reads: bool,
    /// Further top-level keys, as lines of TOML.
    pub top_level_keys: String,
    pub resource: Option<String>,
    pub schema: ClosedSchema,
    /// The tables after `[arguments]`, as TOML.
    pub tables: String,
}

/// Where a tool's policy is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PolicyLayout {
    /// In the file that the connector's reads, or its writes, share.
    Shared,
    /// In a file that is named after the operation, and so replaces the shared one.
    Overridden,
    /// In that same file, which the operation names as `policy.file`.
    Named,
}

impl PolicyLayout {
    /// The layout that `files` have for the tool with `names`.
    pub fn detect(files: &Files, names: &ToolNames) -> Self {
        let [operation_path, policy_path] = names.paths();
        let is_named = config::parse(files, &operation_path).is_ok_and(|existing: Declaration| {
            policies::format_path(&existing.policy.file) == policy_path
        });
        match (is_named, files.contains_key(&policy_path)) {
            (true, _) => Self::Named,
            (false, true) => Self::Overridden,
            (false, false) => Self::Shared,
        }
    }
}

/// A tool's name in the workspace, and the stem of its file names.
pub(super) struct ToolNames {
    pub tool: String,
    pub file: String,
}

pub(super) struct GeneratedFiles {
    /// The operation's text, and the policy's.
    pub texts: [String; 2],
    /// The paths of `texts`.
    pub paths: [String; 2],
    pub layout: PolicyLayout,
    pub pin: Pin,
    pub schema_report: SchemaReport,
    pub argument_aliases: BTreeMap<String, String>,
    /// `None` if there is no preset for the tool.
    pub preset_status: Option<PresetStatus>,
}

impl GeneratedFiles {
    /// Takes `existing` as the operation's text if the two differ only in the order of sets, so that
    /// a server's arbitrary order rewrites no file and invalidates no answer.
    pub fn reuse_equivalent_operation(&mut self, existing: &str) {
        let normalize = |text: &str| {
            let mut declaration: Declaration = toml::from_str(text).ok()?;
            declaration.apply_defaults();
            sort_schema_sets(&mut declaration.arguments.schema);
            serde_json::to_value(declaration).ok()
        };
        if normalize(existing).is_some_and(|existing| Some(existing) == normalize(&self.texts[0])) {
            self.texts[0] = existing.to_owned();
            self.pin.written[0] = hash_text(existing);
        }
    }
}

impl From<&Pin> for ToolNames {
    fn from(pin: &Pin) -> Self {
        Self { tool: pin.tool.clone(), file: pin.file.clone() }
    }
}

impl ToolNames {
    /// The operation's path, and that of a policy of its own.
    pub fn paths(&self) -> [String; 2] {
        [format!("operations/{}.toml", self.file), format!("policy/{}.cedar", self.file)]
    }
}

/// Hashes `text`, ignoring the difference between CRLF and LF.
pub(super) fn hash_text(text: &str) -> Digest {
    Digest::from_parts(&[text.replace("\r\n", "\n").as_bytes()])
}

/// Generates the files for `tool`, with its preset if the server's tools have the expected shape.
pub(super) fn generate_files(
    tool: &Tool,
    names: &ToolNames,
    origin: ToolOrigin<'_>,
    layout: PolicyLayout,
) -> Result<GeneratedFiles, String> {
    let Some(preset) = origin.preset.tools.get(&tool.name) else {
        return render_tool_files(tool, names, origin, layout, None);
    };
    let render_with_preset = || {
        let status = preset.check_shape(tool, origin.tools)?;
        let files = render_tool_files(tool, names, origin, layout, Some(preset))?;
        let mut declaration: Declaration =
            toml::from_str(&files.texts[0]).map_err(|error| error.message().to_owned())?;
        declaration.apply_defaults();
        declaration.check().map(|()| (files, status))
    };
    let (files, status) = match render_with_preset() {
        Ok(rendered) => rendered,
        Err(reason) => {
            (render_tool_files(tool, names, origin, layout, None)?, PresetStatus::Mismatch(reason))
        }
    };
    Ok(GeneratedFiles { preset_status: Some(status), ..files })
}

fn render_tool_files(
    tool: &Tool,
    names: &ToolNames,
    origin: ToolOrigin<'_>,
    layout: PolicyLayout,
    preset: Option<&ToolPreset>,
) -> Result<GeneratedFiles, String> {
    let connector = origin.connector;
    let reads = tool.is_read_only();
    let advice =
        if reads { String::new() } else { build_write_settings(origin.preset, preset.is_some()) };
    let source = OperationSource {
        definition: tool.digest(),
        description: tool.description().to_owned(),
        consequence: (preset.and_then(|preset| preset.consequence.clone()))
            .unwrap_or_else(|| describe_consequence(tool, connector)),
        reads,
        top_level_keys: String::new(),
        resource: None,
        schema: schema::close_schema(tool.schema())?,
        tables: format!(
            "{}\n[mcp]\ntool = {}\n{advice}",
            preset.map_or_default(format_preset_table),
            to_toml_string(&tool.name)
        ),
    };
    let mut files = render_files(source, names, connector, layout);
    files.pin.additive = !reads && tool.is_additive();
    files.pin.title = tool.title().map(str::to_owned);
    files.pin.annotations = tool.annotations();
    Ok(files)
}

/// Text from the source is always escaped as a TOML string, and never written into a comment.
pub(super) fn render_files(
    source: OperationSource,
    names: &ToolNames,
    connector: &str,
    layout: PolicyLayout,
) -> GeneratedFiles {
    let OperationSource { reads, top_level_keys, schema: closed, tables, .. } = source;
    let name = to_toml_string(&format!("{connector}.{}", names.file));
    let shared = SharedPolicy::new(connector, !reads);
    let [operation_path, own_policy_path] = names.paths();
    let (policy_path, policy) = match layout {
        PolicyLayout::Shared => (shared.path(), shared.generate_text()),
        _ => (own_policy_path, policies::get_default_text(!reads).to_owned()),
    };
    let policy_key = match layout {
        PolicyLayout::Named => {
            let file = to_toml_string(&format!("{}.cedar", names.file));
            format!("policy = {{ file = {file}, id = {name} }}")
        }
        _ => shared.format_key(),
    };
    let operation = format!(
        r#"# Written by `operations import`. Once you edit this file, importing again leaves it alone.
tool = {own_name}
name = {name}
description = {description}
consequence = {consequence}
writes = {writes}
connector = {connector_name}
{policy_key}
{top_level_keys}
[arguments]
{resource_key}schema = {schema}
{tables}"#,
        own_name = to_toml_string(&names.tool),
        description = to_toml_string(&source.description),
        consequence = to_toml_string(&source.consequence),
        resource_key = (source.resource)
            .map_or_default(|template| format!("resource = {}\n", to_toml_string(&template))),
        writes = !reads,
        connector_name = to_toml_string(connector),
        schema = to_toml_string(&format!("{}\n", format_json(&closed.schema, 0))),
    );
    let pin = Pin {
        definition: source.definition,
        reads,
        additive: false,
        tool: names.tool.clone(),
        file: names.file.clone(),
        written: [hash_text(&operation), hash_text(&policy)],
        dropped: false,
        title: None,
        annotations: Default::default(),
    };
    GeneratedFiles {
        texts: [operation, policy],
        paths: [operation_path, policy_path],
        layout,
        pin,
        schema_report: closed.report,
        argument_aliases: get_argument_aliases(&closed.schema),
        preset_status: None,
    }
}

fn describe_consequence(tool: &Tool, connector: &str) -> String {
    let call = format!("Calls {} on the MCP server {connector}", tool.name);
    if tool.is_read_only() {
        format!("{call}, which says that it only reads.")
    } else if tool.is_additive() {
        format!("{call}, which says that it is not destructive.")
    } else {
        format!("{call}. It may change or delete data.")
    }
}

fn format_preset_table(preset: &ToolPreset) -> String {
    let comment = "# Defaults for `arguments.resource`, `mcp.facts` and `review`. Your own keys override them.";
    format!("\n{comment}\n[preset]\n{}\n", preset.defaults.trim_end())
}

/// The rest of a write's `[mcp]` table.
fn build_write_settings(server: &ServerPreset, has_preset: bool) -> String {
    let refusals: String = (server.refusals.iter().map(String::as_str))
        .chain([INVALID_INPUT_PREFIX])
        .map(|text| format!("  {},\n", to_toml_string(text)))
        .collect();
    format!(
        "# How the tool's errors begin when it has certainly written nothing, and so has `failed`.\n\
         refusals = [\n{refusals}]\n{}",
        if has_preset { "" } else { include_str!("templates/mcp-advice.toml") }
    )
}

/// Formats `value` as indented JSON, with short nested values on one line.
fn format_json(value: &Value, depth: usize) -> String {
    let compact = value.to_string();
    let (parts, [open, close]): (Vec<_>, _) = match value {
        Value::Object(fields) if compact.len() > 60 || depth == 0 => {
            let field = |(name, field): (&String, _)| {
                format!("{}: {}", Value::from(name.as_str()), format_json(field, depth + 1))
            };
            (fields.iter().map(field).collect(), ['{', '}'])
        }
        Value::Array(items) if compact.len() > 60 => {
            (items.iter().map(|item| format_json(item, depth + 1)).collect(), ['[', ']'])
        }
        _ => return compact,
    };
    let indent = "  ".repeat(depth);
    format!("{open}\n{indent}  {}\n{indent}{close}", parts.join(&format!(",\n{indent}  ")))
}
