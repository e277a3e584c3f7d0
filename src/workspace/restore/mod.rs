//! Restores a workspace from a backup, such that no request in it runs twice and no revoked token
//! becomes valid.
//!
//! All the work is done on copies in a staging directory. So the backup and the replaced files are
//! never written to, and an interrupted restore can be run again.

mod install;
mod replaced;
mod summary;

use std::collections::HashMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

pub(super) use self::install::require_complete;
pub use self::summary::{RestoreSummary, TokenSource};

use self::install::Installation;
use self::replaced::ReplacedWorkspace;
use super::databases::{is_same_directory, to_governance_error};
use super::directory::copy_file;
use super::history::History;
use super::keys::{self, Keys};
use super::session::{self, SessionLock};
use super::shared_store::copy_store_table;
use super::{
    ConfigError, GOVERNANCE, RECORDS, RUN_DIRECTORY, Token, Workspace, WorkspaceError, config,
    directory, integrity, tokens,
};
use crate::gateway::audit::{self, AuditError};
use crate::gateway::restore::{RestoreReport, quarantine_requests};
use crate::kernel::Timestamp;
use crate::store::file::{self, Header};
use crate::store::{Location, Store, StoreError};

impl Workspace {
    /// Replaces the workspace in `directory`, which may be missing or damaged, with `backup`. The
    /// replaced files are moved to a subdirectory, and other files stay where they are.
    pub(crate) fn restore(
        directory: &Path,
        backup: &Path,
    ) -> Result<RestoreSummary, WorkspaceError> {
        let to_invalid_backup_error =
            |cause: String| WorkspaceError::InvalidBackup(backup.to_owned(), cause);
        if !backup.join(config::SETTINGS).is_file() {
            return Err(to_invalid_backup_error(format!("it has no {}", config::SETTINGS)));
        }
        if is_same_directory(directory, backup) {
            return Err(to_invalid_backup_error(
                "it is also the workspace that --dir names".into(),
            ));
        }
        if session::is_open_elsewhere(backup) {
            return Err(to_invalid_backup_error("a process is using it as a workspace".into()));
        }
        let target = Self::new(directory);
        if target.is_original_backup().unwrap_or(false) {
            return Err(WorkspaceError::ReadOnlyBackup(directory.to_owned()));
        }
        let is_new = !directory.exists();
        let result = target.replace_with(backup);
        if is_new && matches!(result, Err(WorkspaceError::InvalidBackup(..))) {
            drop(fs::remove_dir_all(directory.join(RUN_DIRECTORY)));
            drop(fs::remove_dir(directory));
        }
        result
    }

    fn replace_with(&self, backup: &Path) -> Result<RestoreSummary, WorkspaceError> {
        let directory = self.dir.as_path();
        let to_invalid_backup_error =
            |cause: String| WorkspaceError::InvalidBackup(backup.to_owned(), cause);
        let to_write_error = |error| WorkspaceError::Write(directory.to_owned(), error);
        directory::create_workspace_directory(directory).map_err(to_write_error)?;
        let session_lock = SessionLock::lock(directory)?;
        session_lock.require_no_sessions()?;
        // Blocks revocations, which would otherwise be lost after the tokens have been read.
        let _lock = directory::lock_directory(directory).map_err(to_write_error)?;
        let installation = Installation::begin(directory).map_err(to_write_error)?;

        // An interrupted restore has been rolled back, so the settings are the workspace's own.
        let target = Self::new(directory);
        let shared = target.find_shared_store()?;
        if shared.is_none() && file::is_moved(&directory.join(GOVERNANCE)) {
            return Err(to_governance_error(StoreError::Moved));
        }
        let staged = Self::new_on_sqlite(&installation.staged_directory());
        copy_workspace(backup, &staged.dir)
            .map_err(|error| to_invalid_backup_error(error.to_string()))?;
        let keys =
            verify_backup(&staged).map_err(|error| to_invalid_backup_error(error.to_string()))?;
        let exported = shared.map(|shared| target.export_for_restore(shared)).transpose()?;
        let scratch_directory = installation.scratch_directory();
        let replaced = ReplacedWorkspace::read(
            &target,
            exported.as_ref(),
            &session_lock,
            &keys,
            &scratch_directory,
        );
        let mut summary = apply_restore(&staged, keys, replaced)?;
        if let Some((shared, exported)) = shared.zip(exported.as_ref()) {
            target.import_restored(shared, exported, &staged)?;
            summary.is_shared = true;
        } else if let Ok(Some(settings)) = copy_store_table(&staged.read_settings_file(), None) {
            staged.write_file(config::SETTINGS, &settings, true)?;
        }
        summary.replaced_directory = installation
            .commit(&session_lock)
            .map_err(|error| WorkspaceError::RestoreFailed(directory.to_owned(), error))?;
        let exported_path = exported.as_ref().and_then(|exported| exported.path.as_ref());
        if let Some((path, replaced_directory)) =
            exported_path.zip(summary.replaced_directory.as_ref())
        {
            // After an error the file stays in the workspace, and nothing is lost.
            drop(fs::rename(path, replaced_directory.join(GOVERNANCE)));
        }
        Ok(summary)
    }
}

/// Restores a backup that was copied to the workspace's path without `restore`.
pub(super) fn restore_in_place(workspace: &Workspace) -> Result<(), WorkspaceError> {
    let directory = &workspace.dir;
    let to_write_error = |error| WorkspaceError::Write(directory.clone(), error);
    let session_lock = SessionLock::lock(directory)?;
    // Another process may have restored it while this one waited for the lock.
    if !workspace.is_backup()? {
        return Ok(());
    }
    integrity::check_wal_files(directory, None)?;
    session_lock.require_no_sessions()?;
    workspace.verify_integrity()?;
    workspace.load_directory()?;
    let _lock = directory::lock_directory(directory).map_err(to_write_error)?;
    let installation = Installation::begin(directory).map_err(to_write_error)?;
    let (keys, now) = (workspace.load_verified_keys()?, jiff::Timestamp::now().into());
    let staged_path = installation.staged_directory().join(GOVERNANCE);
    copy_file(&directory.join(GOVERNANCE), &staged_path).map_err(to_write_error)?;
    let schema_version = read_schema_version(&staged_path)?;
    let report = quarantine_store(workspace, &staged_path, schema_version, None, &keys)?;
    file::clear_backup_mark(&staged_path).map_err(to_governance_error)?;
    // Revoke the tokens before the unmarked store is installed, so that an interruption cannot
    // leave them valid.
    let (_, stored_tokens) = workspace.tokens().read_file()?;
    let (tokens, void_token_count) = merge_tokens(Vec::new(), stored_tokens, now);
    if void_token_count > 0 {
        workspace.write_tokens(tokens)?;
    }
    History::delete_all(directory)
        .and_then(|()| session_lock.delete_records())
        .map_err(to_write_error)?;
    installation.replace_store().map_err(to_write_error)?;
    let summary = RestoreSummary { void_token_count, ..RestoreSummary::new(report) };
    drop(writeln!(
        io::stderr(),
        "This workspace was a copy of a backup, and is now restored.\n{summary}"
    ));
    Ok(())
}

/// Checks the staged copy of a backup, and returns its keys.
fn verify_backup(staged: &Workspace) -> Result<Keys, ConfigError> {
    let to_config_error = |error| match error {
        WorkspaceError::Integrity(error) | WorkspaceError::Config(error) => error,
        WorkspaceError::Database(name, error) => ConfigError::new(name, error),
        error => ConfigError::new(GOVERNANCE, error),
    };
    integrity::check_wal_files(&staged.dir, None)
        .and_then(|()| integrity::check_pages(&staged.dir, Location::ReadOnly))
        .and_then(|()| staged.load_directory())
        .map_err(to_config_error)?;
    let keys = staged.load_verified_keys()?;
    Store::open_unmigrated(&Location::ReadOnly(staged.dir.join(GOVERNANCE)))
        .map_err(AuditError::from)
        .and_then(|mut store| audit::verify(&mut store, &keys.keyring, None))
        .map_err(|error| ConfigError::new(GOVERNANCE, error))?;
    Ok(keys)
}

/// Turns the staged copy of a backup into a workspace, with what `replaced` has to carry over.
fn apply_restore(
    staged: &Workspace,
    mut keys: Keys,
    replaced: ReplacedWorkspace,
) -> Result<RestoreSummary, WorkspaceError> {
    let ReplacedWorkspace { key_lines, tokens: carried_tokens, token_source, store } = replaced;
    let now = jiff::Timestamp::now().into();
    if !key_lines.is_empty() {
        keys = keys.append(&key_lines.concat())?;
        staged.write_file(keys::FILE, keys.text(), true)?;
    }
    let path = staged.dir.join(GOVERNANCE);
    let schema_version = read_schema_version(&path)?;
    let quarantine = |replaced| quarantine_store(staged, &path, schema_version, replaced, &keys);
    // The replaced store may turn out to be corrupt here. A failed attempt commits nothing, so
    // retry without it.
    let carried_report = store.and_then(|store| quarantine(Some(store)).ok());
    let is_store_carried = carried_report.is_some();
    let report = carried_report.map_or_else(|| quarantine(None), Ok)?;
    file::clear_backup_mark(&path).map_err(to_governance_error)?;
    file::require_empty_wal(&staged.dir.join(RECORDS))
        .map_err(|error| WorkspaceError::Database(RECORDS, error))?;

    // The backup's tokens are only valid if `replaced` has them too, so an invalid file counts as
    // empty.
    let stored_tokens = staged.tokens().read_file().map_or_default(|(_, tokens)| tokens);
    let (mut tokens, mut void_token_count) = merge_tokens(carried_tokens, stored_tokens, now);
    let count_valid =
        |tokens: &[Token]| tokens.iter().filter(|token| token.is_valid_at(now)).count();
    void_token_count += count_valid(&tokens);
    staged.reconcile_tokens(&mut tokens);
    let valid_token_count = count_valid(&tokens);
    void_token_count -= valid_token_count;
    if !tokens.is_empty() || staged.dir.join(tokens::FILE).exists() {
        staged.write_tokens(tokens)?;
    }
    Ok(RestoreSummary {
        is_store_carried,
        token_source,
        valid_token_count,
        void_token_count,
        carried_key_count: key_lines.len(),
        ..RestoreSummary::new(report)
    })
}

/// Migrates and quarantines the store at `path`. `workspace` has its principals.
fn quarantine_store(
    workspace: &Workspace,
    path: &Path,
    schema_version: i64,
    mut replaced: Option<Store>,
    keys: &Keys,
) -> Result<RestoreReport, WorkspaceError> {
    let mut store = Store::open(&Location::File(path.to_owned())).map_err(to_governance_error)?;
    workspace.assign_tenants(&mut store)?;
    store.record_key_check_values(&keys.check_values).map_err(to_governance_error)?;
    let now = jiff::Timestamp::now().into();
    let report =
        quarantine_requests(&mut store, replaced.as_mut(), &keys.keyring, schema_version, now);
    report.map_err(to_governance_error)
}

fn read_schema_version(path: &Path) -> Result<i64, WorkspaceError> {
    let header = Header::read(&Location::ReadOnly(path.to_owned()));
    Ok(header.map_err(to_governance_error)?.schema_version)
}

/// Merges the backup's `stored` tokens into `carried`. One that `carried` lacks is revoked, and one
/// that either has revoked stays so. Also returns how many tokens it revoked.
pub(super) fn merge_tokens(
    carried: Vec<Token>,
    stored: Vec<Token>,
    now: Timestamp,
) -> (Vec<Token>, usize) {
    let mut merged: HashMap<_, _> = carried.into_iter().map(|token| (token.hash, token)).collect();
    let mut void_count = 0;
    for token in stored {
        if let Some(carried) = merged.get_mut(&token.hash) {
            carried.revoked = carried.revoked.or(token.revoked);
        } else {
            void_count += usize::from(token.revoked.is_none());
            merged.insert(token.hash, Token { revoked: token.revoked.or(Some(now)), ..token });
        }
    }
    let mut tokens: Vec<Token> = merged.into_values().collect();
    tokens.sort_by_key(|token| (token.created, token.hash));
    (tokens, void_count)
}

/// Copies the files that make up the workspace in `source`.
fn copy_workspace(source: &Path, destination: &Path) -> io::Result<()> {
    let names = directory::list_workspace_files(source)?;
    names.iter().filter(|name| !name.ends_with("-shm")).try_for_each(|name| {
        copy_file(&source.join(name), &destination.join(name))
            .map_err(|error| io::Error::other(format!("{name} cannot be copied: {error}")))
    })
}
