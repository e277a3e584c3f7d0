//! Generates a host's operations and their shared policy.

use super::host::{Host, ToolKind};

/// Returns the path in the workspace and the text of each file.
pub fn generate_files(host: Host) -> Vec<(String, String)> {
    let generate_operation = |kind: ToolKind| {
        let (description, consequence, tables) = match kind {
            ToolKind::Shell => (
                "Run a shell command.",
                "Runs this command in this directory, with the agent's permissions.",
                include_str!("templates/shell.toml"),
            ),
            ToolKind::Write => (
                "Write a file.",
                "Creates this file, or replaces its whole content.",
                include_str!("templates/write.toml"),
            ),
            ToolKind::Edit => (
                "Replace text in a file.",
                "Replaces the old text with the new text in this file.",
                include_str!("templates/edit.toml"),
            ),
            ToolKind::Patch => (
                "Apply a patch.",
                "Adds, changes, moves or deletes the files that this patch names.",
                include_str!("templates/patch.toml"),
            ),
            ToolKind::Other => (
                "Call any other tool.",
                "Calls this tool of the agent. It may change or delete data.",
                include_str!("templates/tool.toml"),
            ),
        };
        let text = include_str!("templates/operation.toml")
            .replace("@KIND@", kind.name())
            .replace("@DESCRIPTION@", description)
            .replace("@CONSEQUENCE@", consequence);
        (format!("operations/@HOST@.{}.toml", kind.name()), format!("{text}\n{tables}"))
    };
    let policy = ("policy/@HOST@.cedar".into(), include_str!("templates/policy.cedar").into());
    (host.list_tool_kinds().map(generate_operation).chain([policy]))
        .map(|(path, text)| [path, text].map(|text| text.replace("@HOST@", host.name())).into())
        .collect()
}
