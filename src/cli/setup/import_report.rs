//! What `operations import` prints: its decision for each tool, and everything that it left out.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use super::{format_column, format_count};
use crate::cli::failure::print_message;
use crate::cli::{ExitStatus, Failure};
use crate::connector::mcp::SchemaReport;
use crate::kernel::Declaration;
use crate::text;
use crate::workspace::setup::{ImportAction, ImportReport, ImportedTool, PresetStatus};

const MAX_LISTED_PATH_COUNT: usize = 16;

pub(super) fn print_report(report: &ImportReport) -> Result<ExitStatus, Failure> {
    let ImportReport { connector, tools, has_instructions, omitted_features } = report;
    print_tools(tools, "the server no longer has it; calls are refused")?;
    if *has_instructions {
        print_message(&format!(
            "The server's instructions are passed on to agents as pinned in connectors/{connector}.lock. Read them there."
        ));
    }
    if !omitted_features.is_empty() {
        let features = omitted_features.join(", ");
        print_message(&format!(
            "Left out: the server's {features}. The gateway serves only tools."
        ));
    }
    let refused_count =
        tools.iter().filter(|tool| matches!(tool.action, ImportAction::Refused(_))).count();
    print_message(&format!(
        "{}, {refused_count} left out. Arguments that a schema does not name, or that violate its `format`, are refused. The server's settings are in connectors/{connector}.toml, which importing again never changes.",
        format_count(tools.len(), "tool"),
    ));
    Ok(if refused_count == 0 { ExitStatus::Done } else { ExitStatus::Refused })
}

/// Prints one line for each of `tools`. `dropped_text` describes one that its source no longer has.
pub(super) fn print_tools(tools: &[ImportedTool], dropped_text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    for (tool, name) in
        tools.iter().zip(format_column(tools.iter().map(|tool| &tool.upstream_name)))
    {
        let kind = if tool.reads { "read" } else { "write" };
        let decision = text::show(&describe_decision(tool, dropped_text));
        writeln!(stdout, "{name}  {kind:5}  {decision}")?;
    }
    Ok(())
}

fn describe_decision(tool: &ImportedTool, dropped_text: &str) -> String {
    let rule = if tool.reads { "passes" } else { "waits for a person" };
    let decision = match &tool.action {
        ImportAction::Added => format!("added: {rule}"),
        ImportAction::Unchanged => format!("unchanged: {rule}"),
        ImportAction::Updated => format!("updated to its new definition: {rule}"),
        ImportAction::Merged => "updated to its new definition; your policy is kept".into(),
        ImportAction::Kept => "your edits are kept".into(),
        ImportAction::Repinned(new) => {
            format!("its new definition is accepted, and your edits are kept; compare {new}")
        }
        ImportAction::Removed => return "its operation was removed; --reset brings it back".into(),
        ImportAction::Dropped => return dropped_text.into(),
        ImportAction::Refused(reason) => return format!("left out: {reason}"),
    };
    let mut clauses = vec![decision];
    if tool.tool != tool.upstream_name {
        clauses.push(format!("called {}, since its own name is taken", tool.tool));
    }
    let provider_name = Declaration::to_provider_name(&tool.tool);
    if provider_name != tool.tool.replace(['.', '-'], "_") {
        clauses.push(format!("models see it as {provider_name}"));
    }
    for (name, alias) in &tool.argument_aliases {
        clauses.push(format!("Anthropic and MCP see `{name}` as `{alias}`"));
    }
    clauses.extend(tool.notes.iter().cloned());
    clauses.extend(describe_schema(&tool.schema_report, &tool.operation_path));
    if !tool.omitted_fields.is_empty() {
        clauses.push(format!("not served: {}", tool.omitted_fields.join(", ")));
    }
    clauses.extend(tool.preset_status.iter().map(|status| match status {
        PresetStatus::Applied { has_diff: true } => "preset: resource, facts and diff".into(),
        PresetStatus::Applied { has_diff: false } => "preset: resource".into(),
        PresetStatus::NotInEditedFile => {
            format!("no preset; --reset {} adds it, and discards your edits", tool.upstream_name)
        }
        PresetStatus::Mismatch(reason) => format!("no preset: {reason}"),
    }));
    clauses.join("; ")
}

fn describe_schema(report: &SchemaReport, operation_path: &str) -> Vec<String> {
    let mut clauses = Vec::new();
    if !report.untyped.is_empty() {
        clauses.push(format!("takes any JSON in {}", join_paths(&report.untyped)));
    }
    if !report.closed_objects.is_empty() {
        clauses.push(format!(
            "closed to undeclared properties, which the server accepts, in {} (to open, set \"additionalProperties\": true there in {operation_path})",
            join_paths(&report.closed_objects)
        ));
    }
    if !report.closed_tuples.is_empty() {
        clauses.push(format!(
            "closed to further items in {} (to open, give \"items\" a type there in {operation_path})",
            join_paths(&report.closed_tuples)
        ));
    }
    let mut paths_by_keyword: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
    for (keyword, path) in &report.dropped_keywords {
        paths_by_keyword.entry(keyword).or_default().insert(path.clone());
    }
    let dropped: Vec<_> = (paths_by_keyword.iter())
        .map(|(keyword, paths)| format!("{keyword} (in {})", join_paths(paths)))
        .collect();
    if !dropped.is_empty() {
        clauses.push(format!("left to the server: {}", dropped.join(", ")));
    }
    clauses
}

fn join_paths(paths: &BTreeSet<String>) -> String {
    let names = paths.iter().map(|path| if path.is_empty() { "the arguments" } else { path });
    let listed = names.take(MAX_LISTED_PATH_COUNT).collect::<Vec<_>>().join(", ");
    match paths.len().saturating_sub(MAX_LISTED_PATH_COUNT) {
        0 => listed,
        omitted_count => format!("{listed} and {omitted_count} more"),
    }
}
