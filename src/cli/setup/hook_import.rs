//! `operations import --hook`.

use std::io::{self, Write};
use std::path::PathBuf;

use crate::cli::failure::print_message;
use crate::cli::{ExitStatus, Failure, Options};
use crate::hook::{self, Host};
use crate::kernel::{Limits, quote_shell_word};
use crate::text;
use crate::workspace::setup::{self, HookImport};

/// Writes the operations of `host`. Only the JSON for its settings goes to stdout.
pub(super) fn run(options: &Options, host: Host) -> Result<ExitStatus, Failure> {
    let workspace = options.open_workspace()?;
    // A host runs its hooks in the agent's directory, and may have another PATH.
    let program = convert_path(std::env::current_exe())?;
    let directory = convert_path(std::path::absolute(workspace.directory_path()))?;
    let files = hook::generate_files(host);
    let HookImport { added_files, agent, person } =
        setup::import_hook(&workspace, host.name(), &files, options.caller.as_deref())?;
    for (path, _) in &files {
        let action = if added_files.contains(path) { "added" } else { "kept" };
        print_message(&format!("{action:5}  {path}"));
    }
    let (settings_path, settings) =
        hook::build_settings(host, &[&program, "--dir", &directory, "--as", &agent]);
    print_message(&format!("\nMerge this into {settings_path}:"));
    writeln!(io::stdout(), "{settings:#}")?;
    if host == Host::Codex {
        print_message("Codex skips a new hook until you trust it with /hooks.");
    }
    if host != Host::ClaudeCode {
        print_message(
            "This host runs tools without its hooks if the session's directory has been deleted or moved. Keep its own approvals or sandbox on.",
        );
    }
    print_message(&format!(
        "Each call that runs counts against `ai_mutations_per_hour` in countersign.toml, {} by default. Raise it for a busy agent.",
        Limits::default().ai_mutations_per_hour,
    ));
    print_message(&format!(
        "Calls are proposed as {}. Review them with `countersign console --as {}`.",
        text::show(&agent),
        text::show(&quote_shell_word(&person)),
    ));
    Ok(ExitStatus::Done)
}

fn convert_path(path: io::Result<PathBuf>) -> Result<String, Failure> {
    let path = path.map_err(|error| error.to_string()).and_then(|path| {
        path.into_os_string().into_string().map_err(|_| "it is not UTF-8".to_owned())
    });
    path.map_err(|cause| {
        Failure::cannot_run(format!(
            "The path of this program or of the workspace cannot be used: {cause}. Nothing was written."
        ))
    })
}
