//! Imports the operations of an OpenAPI document.

mod body;
mod connector;
mod document;
mod endpoint;
mod facts;
mod operation;
mod parameter;
mod request;
mod schema;

use std::collections::HashSet;
use std::io::Read;

pub use self::endpoint::Selection;

use self::connector::ConnectorOptions;
use self::document::Document;
use self::endpoint::{Endpoint, list_endpoints};
use self::operation::{MappedOperation, OperationMapper};
use super::generated::{ToolNames, render_files};
use super::importer::{Importer, UpstreamTool, choose_connector_name};
use super::{
    ConfigDraft, ImportAction, ImportOptions, ImportedTool, Server, SetupError, check_name,
};
use crate::connector::{Kind, Settings};
use crate::workspace::config::{self, Files};
use crate::workspace::connectors::ConnectorFactory;
use crate::workspace::policies::SharedPolicy;
use crate::workspace::{Workspace, connectors};

/// The maximum number of operations that one import writes.
const MAX_SELECTED_COUNT: usize = 10_000;

/// The options of [`import_openapi`].
pub struct OpenApiOptions {
    /// The options that every import has. A `server` must be a [`Server::Url`].
    pub import: ImportOptions,
    /// The operations to import.
    pub selection: Selection,
    /// The OAuth client id of a new connector.
    pub client_id: Option<String>,
}

/// The result of [`import_openapi`].
#[derive(Debug)]
pub struct OpenApiReport {
    /// The connector's name.
    pub connector: String,
    /// The result for each selected operation, and each one that the document no longer has.
    pub tools: Vec<ImportedTool>,
    /// Sentences about a new connector's URL, credentials and policy. They contain text of the document.
    pub notes: Vec<String>,
    /// False if an operation that was selected by its id, or every operation, was left out.
    pub is_complete: bool,
}

/// Imports the selected operations of the document in `source`, which yields UTF-8. It sends no
/// request.
pub fn import_openapi(
    workspace: &Workspace,
    source: impl Read,
    options: &OpenApiOptions,
) -> Result<OpenApiReport, SetupError> {
    let document = Document::read(source).map_err(SetupError::Refused)?;
    let (endpoints, unresolved_paths) = list_endpoints(&document).map_err(SetupError::Refused)?;
    let selected = select_endpoints(&endpoints, options).map_err(SetupError::Refused)?;
    if selected.is_empty() {
        let reason = unresolved_paths.into_iter().next().map(|(_, reason)| reason);
        return Err(SetupError::Refused(reason.unwrap_or("the document has no operations".into())));
    }
    let mut draft = ConfigDraft::begin(workspace)?;
    let (connector, mut notes) = stage_connector(&mut draft.files, &document, &selected, options)?;
    // If the import is interrupted, an operation with a pin and no file would count as removed.
    draft.last_path = Some(connectors::format_pins_path(&connector));

    let mut mapper = OperationMapper::new(&document, &endpoints);
    let mut factory = ConnectorFactory::new(&workspace.dir, Default::default(), false);
    let validator = factory.build_connector(&draft.files, &connector)?;
    let mut importer = Importer::new(&mut draft, &connector)?;
    importer.validator = Some(validator);
    let mut tools = Vec::new();
    for endpoint in &selected {
        let mapped = mapper.map_endpoint(endpoint);
        mapper.check_total_size().map_err(SetupError::Refused)?;
        let (name, reads) = (endpoint.name.as_str(), endpoint.method == "get");
        tools.push(match mapped {
            Ok(MappedOperation { source, notes }) => {
                let definition = source.definition;
                let tool = UpstreamTool { name, reads, matches_digest: &|it| it == definition };
                let reset = options.import.reset.contains(&endpoint.name);
                let imported = importer.import_tool(tool, reset, |names, layout| {
                    Ok(render_files(source, names, &connector, layout))
                });
                let has_edits = matches!(imported.action, ImportAction::Kept);
                ImportedTool { notes: if has_edits { Vec::new() } else { notes }, ..imported }
            }
            Err(reason) => create_skipped_tool(name, reads, reason),
        });
    }
    let is_skipped = |tool: &ImportedTool| matches!(tool.action, ImportAction::Refused(_));
    let has_operations = !tools.iter().all(is_skipped);
    let is_complete = has_operations
        && (selected.iter().zip(&tools))
            .all(|(endpoint, tool)| !is_skipped(tool) || !options.selection.includes_id(endpoint));
    let unresolved = unresolved_paths.into_iter();
    tools.extend(
        unresolved
            .filter(|(path, _)| options.selection.includes_path(path))
            .map(|(path, reason)| create_skipped_tool(path, false, reason)),
    );
    let names: HashSet<_> = endpoints.iter().map(|endpoint| endpoint.name.as_str()).collect();
    tools.extend(importer.mark_dropped_tools(|name| names.contains(name)));
    importer.stage_pins()?;
    if !has_operations {
        let notes = vec!["No operation could be imported, so nothing was written.".into()];
        return Ok(OpenApiReport { connector, tools, notes, is_complete });
    }
    let read_policy = SharedPolicy::new(&connector, false).path();
    if draft.commit()?.contains(&read_policy) {
        notes.push(format!(
            "Every person and agent, in every tenant, may call the reads with this connector's credentials. Narrow that in {read_policy}."
        ));
    }
    Ok(OpenApiReport { connector, tools, notes, is_complete })
}

fn select_endpoints<'e, 'a>(
    endpoints: &'e [Endpoint<'a>],
    options: &OpenApiOptions,
) -> Result<Vec<&'e Endpoint<'a>>, String> {
    options.selection.check(endpoints)?;
    let selected: Vec<_> = endpoints.iter().filter(|it| options.selection.includes(it)).collect();
    if selected.len() > MAX_SELECTED_COUNT {
        return Err(format!(
            "{} operations are selected, and the limit is {MAX_SELECTED_COUNT}; select fewer with --only, --tag or --path",
            selected.len()
        ));
    }
    let is_unselected = |name: &&String| selected.iter().all(|endpoint| endpoint.name != **name);
    match options.import.reset.iter().find(is_unselected) {
        Some(name) => Err(format!("--reset names `{name}`, which is not a selected operation")),
        None => Ok(selected),
    }
}

fn create_skipped_tool(name: &str, reads: bool, reason: String) -> ImportedTool {
    let names = ToolNames { tool: name.to_owned(), file: String::new() };
    ImportedTool::new(name, &names, reads, ImportAction::Refused(reason))
}

/// Finds the API's connector in `files`, or adds one. Returns its name, and the notes for the report.
fn stage_connector(
    files: &mut Files,
    document: &Document,
    endpoints: &[&Endpoint<'_>],
    options: &OpenApiOptions,
) -> Result<(String, Vec<String>), SetupError> {
    let ImportOptions { server, name, timeout_seconds, .. } = &options.import;
    name.iter().try_for_each(|name| check_name(name))?;
    let (given_url, token_variable) = match server {
        Some(Server::Url { url, token }) => (Some(url.trim_end_matches('/')), token.as_deref()),
        _ => (None, None),
    };
    let url = given_url.map(|url| document.complete_url(url));
    let is_same_api = |name: &&str| {
        config::parse(files, &connectors::format_settings_path(name)).is_ok_and(
            |settings: Settings| {
                let own_url = settings.url.as_deref().map(|url| url.trim_end_matches('/'));
                settings.kind == Kind::Http
                    && (url.is_none() || [url.as_deref(), given_url].contains(&own_url))
            },
        )
    };
    let name = (name.clone())
        .or_else(|| connectors::list_names(files).find(is_same_api).map(str::to_owned))
        .unwrap_or_else(|| choose_connector_name(files, document.short_title().as_deref(), "api"));
    let path = connectors::format_settings_path(&name);
    if files.contains_key(&path) {
        config::parse::<Settings>(files, &path)?;
        if !is_same_api(&name.as_str()) {
            return Err(SetupError::Refused(format!(
                "{path} is for another server; choose another --name, or edit that file and import without --url"
            )));
        }
        let text = config::get_text(files, &path)?;
        let ignored =
            token_variable.or(options.client_id.as_deref()).filter(|it| !text.contains(it));
        let note =
            ignored.map(|value| format!("`{value}` is not used; put it in {path} yourself."));
        return Ok((name, note.into_iter().collect()));
    }
    let url = url.ok_or_else(|| {
        SetupError::Refused(format!("there is no connector `{name}`; give the API's --url"))
    })?;
    let connector_options = ConnectorOptions {
        name: &name,
        url: &url,
        timeout_seconds: *timeout_seconds,
        token_variable,
        client_id: options.client_id.as_deref(),
        files,
    };
    let (text, notes) = connector::build_settings_text(document, endpoints, &connector_options)
        .map_err(SetupError::Refused)?;
    files.insert(path, text);
    Ok((name, notes))
}
