//! `operations import` and `operations new`.

use std::io::{self, Write};

use super::import_report::print_report;
use crate::cli::failure::print_message;
use crate::cli::{ExitStatus, Failure, Options};
use crate::workspace::setup::{self, ImportOptions, Server, SetupError};

#[derive(clap::Subcommand)]
pub(in crate::cli) enum Command {
    /// Write an operation for each tool of an MCP server or an OpenAPI document, and two shared policies; edited files are kept
    Import(ImportArguments),
    /// Start an operation for an HTTP system, with its policy and examples, from commented files
    New(NewArguments),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true).multiple(true).args(["command", "url", "name", "hook"]))]
pub(in crate::cli) struct ImportArguments {
    /// The server speaks the Model Context Protocol
    #[arg(long, required_unless_present_any = ["openapi", "hook"])]
    mcp: bool,
    /// Govern this coding agent's own tools, and print the lines for its settings
    #[arg(long, value_name = "HOST", conflicts_with_all = ["mcp", "openapi", "only", "tag", "path", "client_id", "command", "url", "name", "reset", "timeout"])]
    hook: Option<crate::hook::Host>,
    /// The connector's name; alone, it imports that connector's server again [default: the server's own]
    #[arg(long)]
    name: Option<String>,
    /// The API's address, or a streamable HTTP server's in place of a command
    #[arg(long, conflicts_with = "command")]
    url: Option<String>,
    /// The environment variable that holds that server's bearer token
    #[arg(long, value_name = "NAME", requires = "url")]
    token_env: Option<String>,
    /// Give the command a credential from the gateway's environment (NAME), or a plain value (NAME=VALUE)
    #[arg(long, value_name = "NAME[=VALUE]", requires = "command")]
    env: Vec<String>,
    /// How long the server may take to start, and to answer a call
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Write this tool's files afresh, and lose their edits
    #[arg(long, value_name = "TOOL")]
    reset: Vec<String>,
    #[command(flatten)]
    openapi: super::openapi_import::Arguments,
    /// The server's program and arguments
    #[arg(last = true)]
    command: Vec<String>,
}

#[derive(clap::Args)]
pub(in crate::cli) struct NewArguments {
    /// The name that models will call, such as ticket.comment
    tool: String,
    /// The connector to use, or to make [default: the name up to its first dot]
    #[arg(long, value_name = "NAME")]
    connector: Option<String>,
    /// The system's address, for a new connector
    #[arg(long)]
    url: Option<String>,
}

impl From<SetupError> for Failure {
    fn from(error: SetupError) -> Self {
        match error {
            SetupError::Workspace(error) => error.into(),
            SetupError::Unreachable(_) => Self::cannot_run(error),
            SetupError::Refused(_) | SetupError::InvalidConfig(_) => Self::refused(error),
        }
    }
}

pub(super) fn run(options: &Options, command: Command) -> Result<ExitStatus, Failure> {
    match command {
        Command::Import(ImportArguments { hook: Some(host), .. }) => {
            super::hook_import::run(options, host)
        }
        Command::Import(arguments) => import_tools(options, arguments),
        Command::New(NewArguments { tool, connector, url }) => {
            let connector = connector.as_deref().or(tool.split('.').next()).unwrap_or_default();
            for file in setup::create_operation(
                &options.open_workspace()?,
                &tool,
                connector,
                url.as_deref(),
            )? {
                writeln!(io::stdout(), "{file}")?;
            }
            print_message(
                "Change these files to fit your system, then run `countersign check --connect`.",
            );
            Ok(ExitStatus::Done)
        }
    }
}

fn import_tools(options: &Options, arguments: ImportArguments) -> Result<ExitStatus, Failure> {
    let ImportArguments { name, url, token_env, env, timeout, reset, command, .. } = arguments;
    let server = match url {
        Some(url) => Some(Server::Url { url, token: token_env }),
        None if command.is_empty() => None,
        None => {
            let directory = std::env::current_dir().map_err(|error| {
                Failure::cannot_run(format!("This directory cannot be used: {error}."))
            })?;
            Some(Server::Command { arguments: command, directory, environment: env })
        }
    };
    let import_options = ImportOptions { server, name, timeout_seconds: timeout, reset };
    if arguments.openapi.openapi.is_some() {
        return super::openapi_import::run(options, arguments.openapi, import_options);
    }
    print_report(&setup::import(&options.open_workspace()?, &import_options)?)
}
