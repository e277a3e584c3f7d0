//! Administrative commands that add, check and dry-run a workspace's operations and policies.

mod check;
mod dry_run;
mod examples;
mod generated;
mod hook;
mod import;
mod importer;
mod openapi;
mod presets;
mod replay;
mod server;
mod team_checks;
mod template;
mod totals;
mod webhooks;

use std::fs::File;

pub use self::check::check;
pub use self::dry_run::{DryRun, Explanation};
pub use self::hook::{HookImport, import_hook};
pub use self::import::{ImportOptions, ImportReport, import};
pub use self::importer::{ImportAction, ImportedTool};
pub use self::openapi::{OpenApiOptions, OpenApiReport, Selection, import_openapi};
pub use self::presets::PresetStatus;
pub use self::server::Server;
pub use self::template::create_operation;
pub use replay::{ChangedOutcome, Replay};

use super::config::{self, ConfigError, Files};
use super::connectors::ConnectorFactory;
use super::history::{History, HistoryKind};
use super::operation_cache::OperationCache;
use super::snapshot::Snapshot;
use super::{Workspace, WorkspaceError, keys};
use crate::gateway::Config;
use crate::kernel::Declaration;

/// Why an operation was not added. No file was changed, unless one could not be written.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    /// The workspace cannot be used.
    #[error(transparent)]
    Workspace(#[from] WorkspaceError),
    /// The command's arguments are invalid, or conflict with the existing configuration.
    #[error("Nothing was written: {}.", crate::text::show(.0))]
    Refused(String),
    /// The change would make a configuration file invalid.
    #[error("Nothing was written, because of {0}")]
    InvalidConfig(#[from] ConfigError),
    /// The server did not list its tools.
    #[error("Nothing was written, because the MCP server cannot be used: {}.", crate::text::show(.0))]
    Unreachable(String),
}

fn read_config_files(workspace: &Workspace) -> Result<Files, ConfigError> {
    let previous = History::load(&workspace.dir, HistoryKind::Configuration).files;
    Ok(Snapshot::read_configuration(&workspace.dir, &previous, |_| true)?.files)
}

/// The path and the declaration of each operation file that parses.
fn parse_declarations(files: &Files) -> impl Iterator<Item = (&String, Declaration)> {
    config::list_operation_files(files).filter_map(|file| {
        let mut declaration: Declaration = config::parse(files, file).ok()?;
        declaration.apply_defaults();
        Some((file, declaration))
    })
}

/// Compiles the valid part of `files`. Also returns the first error of each invalid file.
fn compile_config(
    workspace: &Workspace,
    files: &Files,
    operation_cache: &OperationCache,
) -> Result<(Config, Vec<ConfigError>), WorkspaceError> {
    let built_in = workspace.create_sample_connectors()?;
    let (connectors, connector_errors) =
        ConnectorFactory::new(&workspace.dir, built_in, true).build_connectors(files);
    let inputs = config::CompileInputs { files, previous: files, connector_errors };
    let compilation =
        config::compile(inputs, keys::parse(files)?.keyring, connectors, operation_cache);
    Ok((compilation.config, compilation.errors))
}

/// Uncommitted changes to a workspace's files. It holds a lock that excludes other drafts.
struct ConfigDraft<'a> {
    workspace: &'a Workspace,
    before: Files,
    files: Files,
    operation_cache: OperationCache,
    /// A path that is written after all others.
    last_path: Option<String>,
    _lock: File,
}

impl<'a> ConfigDraft<'a> {
    fn begin(workspace: &'a Workspace) -> Result<Self, SetupError> {
        workspace.prepare_for_writing()?;
        // Lock `operations/` and not the workspace, so that a slow MCP server cannot delay a token
        // revocation.
        let operations = workspace.dir.join("operations");
        let lock = File::open(&operations).and_then(|file| file.lock().map(|()| file));
        let _lock = lock.map_err(|error| WorkspaceError::Write(operations, error))?;
        let files = read_config_files(workspace)?;
        Ok(Self {
            workspace,
            before: files.clone(),
            files,
            operation_cache: OperationCache::load(&workspace.dir),
            last_path: None,
            _lock,
        })
    }

    /// Writes the changed files and returns their paths. It fails if a valid file would become
    /// invalid.
    fn commit(mut self) -> Result<Vec<String>, SetupError> {
        let (_, mut errors) = compile_config(self.workspace, &self.files, &self.operation_cache)?;
        if !errors.is_empty() {
            let (_, old_errors) =
                compile_config(self.workspace, &self.before, &self.operation_cache)?;
            errors.retain(|error| old_errors.iter().all(|old| old.file != error.file));
        }
        errors.into_iter().next().map_or(Ok(()), Err)?;
        let mut changed: Vec<_> =
            self.files.iter().filter(|(file, text)| self.before.get(*file) != Some(text)).collect();
        // A running gateway must never see an operation before its connector and its policy.
        let get_phase = |file: &String| {
            (self.last_path.as_ref() == Some(file), file.starts_with("operations/"))
        };
        changed.sort_by_key(|(file, _)| get_phase(file));
        for files in changed.chunk_by(|left, right| get_phase(left.0) == get_phase(right.0)) {
            self.write_files(files)?;
        }
        self.operation_cache.save(&self.workspace.dir);
        Ok(changed.into_iter().map(|(file, _)| file.clone()).collect())
    }

    /// Writes `files` on several threads, so that the file system can combine their syncs.
    fn write_files(&self, files: &[(&String, &String)]) -> Result<(), WorkspaceError> {
        const MAX_THREAD_COUNT: usize = 16;
        let (workspace, before) = (self.workspace, &self.before);
        let write_chunk = |chunk: &[(&String, &String)]| {
            chunk.iter().try_for_each(|(file, text)| {
                workspace.write_file(
                    file,
                    text,
                    before.contains_key(*file) || file.ends_with(".new"),
                )
            })
        };
        std::thread::scope(|scope| {
            let spawn = |chunk| {
                let builder = std::thread::Builder::new();
                (chunk, builder.spawn_scoped(scope, move || write_chunk(chunk)))
            };
            let chunks = files.chunks(files.len().div_ceil(MAX_THREAD_COUNT).max(1));
            let threads: Vec<_> = chunks.map(spawn).collect();
            threads.into_iter().try_for_each(|(chunk, thread)| {
                thread.ok().and_then(|it| it.join().ok()).unwrap_or_else(|| write_chunk(chunk))
            })
        })
    }
}

/// Fails unless `name` is safe to use as a file name.
fn check_name(name: &str) -> Result<(), SetupError> {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    if name.len() <= 64 && name.starts_with(char::is_alphanumeric) && name.chars().all(is_plain) {
        return Ok(());
    }
    Err(SetupError::Refused(format!(
        "`{name}` is not a valid name; use up to 64 letters, digits, dots, dashes and underscores"
    )))
}

/// A value whose `Display` is `text` as an escaped TOML string.
fn to_toml_string(text: &str) -> toml::Value {
    text.into()
}
