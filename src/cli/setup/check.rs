//! `check`.

use std::io::{self, Write};

use super::{format_column, format_count};
use crate::cli::failure::print_message;
use crate::cli::{ExitStatus, Failure, Options};
use crate::console;
use crate::kernel::Guarantees;
use crate::workspace::{WorkspaceError, setup};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// Also try each outside system: its address, its credentials and its tools' definitions
    #[arg(long)]
    connect: bool,
}

pub(super) fn run(options: &Options, arguments: &Arguments) -> Result<ExitStatus, Failure> {
    let workspace = options.open_workspace()?;
    let mut report = setup::check(&workspace, arguments.connect)?;
    if let Err(WorkspaceError::Config(error)) =
        workspace.load_console_settings::<console::Settings>()
        && !report.errors.contains(&error)
    {
        report.errors.push(error);
    }
    let (operations, mut stdout) = (&report.operations, io::stdout().lock());
    let tools = format_column(operations.iter().map(|operation| &operation.tool));
    let connectors = format_column(operations.iter().map(|operation| &operation.connector));
    for ((operation, tool), connector) in operations.iter().zip(tools).zip(connectors) {
        let guarantee = match operation.is_caller_executed {
            true => "one permission for one digest; the outcome is the caller's word".into(),
            false => operation.guarantees.map_or("only reads".into(), describe_guarantees),
        };
        writeln!(stdout, "{tool}  {connector}  {guarantee}")?;
    }
    report.warnings.iter().for_each(|warning| print_message(&format!("warning: {warning}")));
    report.errors.iter().for_each(|error| print_message(&format!("error: {error}")));
    print_message(&format!(
        "{} loaded, {} passed, {}.",
        format_count(operations.len(), "operation"),
        format_count(report.examples_passed, "example"),
        format_count(report.errors.len(), "error")
    ));
    Ok(if report.errors.is_empty() { ExitStatus::Done } else { ExitStatus::Refused })
}

fn describe_guarantees(guarantees: Guarantees) -> String {
    if guarantees.is_exactly_once() {
        return "exactly once, on the reviewed state".into();
    }
    let Guarantees { checks_versions, deduplicates, fences } = guarantees;
    let parts =
        [(checks_versions, "version check"), (deduplicates, "deduplication"), (fences, "fence")];
    let missing: Vec<_> = parts.into_iter().filter(|(has, _)| !has).map(|(_, part)| part).collect();
    format!("at most once (no {})", missing.join(", no "))
}
