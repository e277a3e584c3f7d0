//! Imports an MCP server's tools.

use super::generated::{ToolOrigin, generate_files};
use super::importer::{ImportedTool, Importer, UpstreamTool, choose_connector_name};
use super::presets::ServerPreset;
use super::{ConfigDraft, Server, SetupError, check_name};
use crate::connector::{Kind, Settings, mcp};
use crate::workspace::config::{self, Files};
use crate::workspace::{Workspace, connectors};

/// The options of [`import`].
pub struct ImportOptions {
    /// The server. Without it, `name` must be a connector that exists.
    pub server: Option<Server>,
    /// The connector's name. The default is that of an existing connector for `server`, or else the
    /// name that the server reports.
    pub name: Option<String>,
    /// The `timeout_seconds` of a new connector.
    pub timeout_seconds: u32,
    /// The tools whose files are regenerated, even if they were edited.
    pub reset: Vec<String>,
}

/// The result of [`import`].
#[derive(Debug)]
pub struct ImportReport {
    /// The connector's name.
    pub connector: String,
    /// The result for each tool.
    pub tools: Vec<ImportedTool>,
    /// Whether the server has instructions, which are now pinned.
    pub has_instructions: bool,
    /// The server's capabilities that the gateway does not serve.
    pub omitted_features: Vec<&'static str>,
}

/// Imports a server's tools.
pub fn import(workspace: &Workspace, options: &ImportOptions) -> Result<ImportReport, SetupError> {
    let mut draft = ConfigDraft::begin(workspace)?;
    let (known, text) = build_settings_text(&draft.files, options)?;
    let file = connectors::format_settings_path(known.as_deref().unwrap_or("NEW"));
    let settings: Settings = config::parse(&[(file.clone(), text.clone())].into(), &file)?;
    if settings.kind != Kind::Mcp
        || options.server.as_ref().is_some_and(|server| !server.matches_settings(&settings))
    {
        return Err(SetupError::Refused(format!(
            "{file} is for another server; choose another --name, or edit that file and import with --name alone"
        )));
    }
    let discovered = mcp::discover(&settings, &workspace.dir).map_err(SetupError::Unreachable)?;
    if let Some(name) =
        options.reset.iter().find(|name| discovered.tools.iter().all(|tool| tool.name != **name))
    {
        return Err(SetupError::Refused(format!("the server has no tool `{name}` to reset")));
    }
    let connector = known
        .unwrap_or_else(|| choose_connector_name(&draft.files, discovered.name.as_deref(), "mcp"));
    draft.files.entry(connectors::format_settings_path(&connector)).or_insert(text);

    let preset = ServerPreset::find(discovered.name.as_deref());
    let origin = ToolOrigin { connector: &connector, tools: &discovered.tools, preset: &preset };
    let mut importer = Importer::new(&mut draft, &connector)?;
    let mut imported: Vec<_> = discovered
        .tools
        .iter()
        .map(|tool| {
            let is_duplicate =
                discovered.tools.iter().filter(|other| other.name == tool.name).count() > 1;
            let upstream = UpstreamTool {
                name: &tool.name,
                reads: tool.is_read_only(),
                matches_digest: &|digest| tool.matches_digest(digest),
            };
            let reset = options.reset.contains(&tool.name);
            let imported =
                importer.import_tool(upstream, reset, |names, layout| match is_duplicate {
                    true => Err("the server lists it twice".into()),
                    false => generate_files(tool, names, origin, layout),
                });
            ImportedTool { omitted_fields: tool.omitted_fields.clone(), ..imported }
        })
        .collect();
    let is_listed = |name: &str| discovered.tools.iter().any(|tool| tool.name == name);
    imported.extend(importer.mark_dropped_tools(is_listed));
    let has_instructions = discovered.instructions.is_some();
    importer.pins.instructions = discovered.instructions;
    importer.stage_pins()?;
    draft.commit()?;
    Ok(ImportReport {
        connector,
        tools: imported,
        has_instructions,
        omitted_features: discovered.other_features,
    })
}

/// Returns the connector's name if it is already known, and the existing or generated text of its
/// file.
fn build_settings_text(
    files: &Files,
    options: &ImportOptions,
) -> Result<(Option<String>, String), SetupError> {
    options.name.iter().try_for_each(|name| check_name(name))?;
    let name = options.name.as_deref().or_else(|| options.server.as_ref()?.find_connector(files));
    let text = match (
        name.and_then(|name| files.get(&connectors::format_settings_path(name))),
        &options.server,
    ) {
        (Some(text), _) => text.clone(),
        (None, Some(server)) => server.build_settings_text(options.timeout_seconds)?,
        (None, None) => {
            let advice =
                "there is no such connector; give the server's command after --, or its --url";
            return Err(SetupError::Refused(advice.into()));
        }
    };
    Ok((name.map(str::to_owned), text))
}
