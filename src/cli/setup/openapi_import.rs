//! `operations import --openapi`.

use std::path::PathBuf;

use super::format_count;
use super::import_report::print_tools;
use crate::cli::failure::print_message;
use crate::cli::{ExitStatus, Failure, Options, input};
use crate::text;
use crate::workspace::setup::{
    self, ImportAction, ImportOptions, OpenApiOptions, OpenApiReport, Selection,
};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Arguments {
    /// Import an HTTP API from its Swagger 2.0 or OpenAPI 3 document, in JSON or YAML
    #[arg(long, value_name = "FILE", conflicts_with_all = ["mcp", "command", "env"])]
    pub openapi: Option<PathBuf>,
    /// Import the operation with this id [default: every operation]
    #[arg(long, value_name = "OPERATION_ID", conflicts_with = "mcp")]
    only: Vec<String>,
    /// Import the operations with this tag
    #[arg(long, conflicts_with = "mcp")]
    tag: Vec<String>,
    /// Import the operations on this path and below it
    #[arg(long, conflicts_with = "mcp")]
    path: Vec<String>,
    /// Use the document's OAuth client credentials flow, with this client id
    #[arg(long, value_name = "ID", conflicts_with_all = ["mcp", "token_env"])]
    client_id: Option<String>,
}

pub(super) fn run(
    options: &Options,
    arguments: Arguments,
    import: ImportOptions,
) -> Result<ExitStatus, Failure> {
    let Arguments { openapi, only, tag, path, client_id } = arguments;
    let selection = Selection { operation_ids: only, tags: tag, paths: path };
    let (workspace, document) = (options.open_workspace()?, input::open(openapi.as_deref())?);
    let OpenApiReport { connector, tools, notes, is_complete } = setup::import_openapi(
        &workspace,
        document,
        &OpenApiOptions { import, selection, client_id },
    )?;
    print_tools(
        &tools,
        "the document no longer has it; remove its file if the API has dropped it",
    )?;
    let skipped_count =
        tools.iter().filter(|tool| matches!(tool.action, ImportAction::Refused(_))).count();
    print_message(&format!(
        "{}, {skipped_count} left out. The API's settings are in connectors/{connector}.toml, which importing again never changes.",
        format_count(tools.len(), "operation"),
    ));
    notes.iter().for_each(|note| print_message(&text::show(note)));
    Ok(if is_complete { ExitStatus::Done } else { ExitStatus::Refused })
}
