//! The commands for writing and checking operations and policies.

mod check;
mod dry_run;
mod history;
mod hook_import;
mod import_report;
mod openapi_import;
mod operations;

use super::{ExitStatus, Failure, Options};
use crate::text;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Validate the workspace, run its policy examples, and say what each operation guarantees
    Check(check::Arguments),
    /// Explain which rule would decide a proposal; nothing is stored or executed
    DryRun(dry_run::Arguments),
    /// Add operations: from an MCP server's tools, or from a template
    #[command(subcommand)]
    Operations(operations::Command),
}

pub(super) fn run(options: &Options, command: Command) -> Result<ExitStatus, Failure> {
    match command {
        Command::Check(arguments) => check::run(options, &arguments),
        Command::DryRun(arguments) => dry_run::run(options, &arguments),
        Command::Operations(command) => operations::run(options, command),
    }
}

/// Escapes the untrusted `names`, and pads them to a common width.
fn format_column<'a>(names: impl Iterator<Item = &'a String>) -> Vec<String> {
    let escaped: Vec<String> = names.map(|name| text::show(name)).collect();
    let width = escaped.iter().map(|name| name.chars().count()).max().unwrap_or_default().min(40);
    escaped.iter().map(|name| format!("{name:width$}")).collect()
}

fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
