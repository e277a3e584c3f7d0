//! Writes a backup: a consistent copy of a workspace that is marked as one.

use std::fs;
use std::path::Path;

use super::config::{self, SETTINGS};
use super::databases::to_governance_error;
use super::history::{History, HistoryKind};
use super::shared_store::copy_store_table;
use super::snapshot::{self, Snapshot};
use super::{
    DATABASES, Files, GOVERNANCE, RECORDS, Workspace, WorkspaceError, directory, sample, tokens,
};
use crate::connector::sample::Records;
use crate::store::backup::DatabaseSnapshot;
use crate::store::{Location, Store, file};

/// The subdirectory of the destination in which a backup is assembled. One left by a killed process
/// is replaced.
const STAGING_DIRECTORY: &str = ".incomplete-backup";

impl Workspace {
    /// Copies the workspace, as it is at one moment, to the directory `destination`. Gateways may go
    /// on running. It migrates nothing, and leaves nothing at `destination` if it fails.
    pub(crate) fn backup(&self, destination: &Path) -> Result<Self, WorkspaceError> {
        let to_write_error = |error| WorkspaceError::Write(destination.to_owned(), error);
        require_absent(destination, directory::list_database_files().iter().map(String::as_str))?;
        self.verify_integrity()?;
        let is_missing = |path: &&Path| !path.as_os_str().is_empty() && !path.exists();
        let created: Vec<&Path> = destination.ancestors().take_while(is_missing).collect();
        let result = directory::create_private_directory(destination)
            .and_then(|()| directory::lock_directory(destination))
            .map_err(to_write_error)
            .and_then(|_lock| {
                let staging = destination.join(STAGING_DIRECTORY);
                directory::remove_if_exists(&staging).map_err(to_write_error)?;
                let result = self.write_backup(&staging, destination);
                drop(directory::remove_if_exists(&staging));
                result
            });
        if result.is_err() {
            created.into_iter().for_each(|path| drop(fs::remove_dir(path)));
        }
        result.map(|()| Self::new(destination))
    }

    fn write_backup(&self, staging: &Path, destination: &Path) -> Result<(), WorkspaceError> {
        let to_write_error = |error| WorkspaceError::Write(destination.to_owned(), error);
        directory::create_workspace_directory(destination).map_err(to_write_error)?;
        directory::create_private_directory(staging).map_err(to_write_error)?;
        let copy_snapshot = |name: &str, snapshot: DatabaseSnapshot| {
            let copied = snapshot.copy_to(&staging.join(name));
            copied.map_err(|error| to_write_error(std::io::Error::other(error)))
        };
        // Keys are only ever added, so those that are read after the snapshot verify all of it.
        let files = if let Some(shared) = self.find_shared_store()? {
            let (_, shared_tokens) = self.export_shared_store(shared, &staging.join(GOVERNANCE))?;
            self.open_records_snapshot()?
                .map(|records| copy_snapshot(RECORDS, records))
                .transpose()?;
            // The backup is a workspace on SQLite, and cannot become a host by mistake.
            let mut files = self.read_all_files()?;
            files.insert(tokens::FILE.into(), self.format_tokens(shared_tokens?)?);
            files.extend(copy_store_table(&files, None)?.map(|text| (SETTINGS.into(), text)));
            files
        } else {
            let ((governance, records), files) = (self.open_snapshots()?, self.read_all_files()?);
            require_absent(destination, files.keys().map(String::as_str))?;
            copy_snapshot(GOVERNANCE, governance)?;
            records.map(|records| copy_snapshot(RECORDS, records)).transpose()?;
            files
        };
        let databases = DATABASES.into_iter().filter(|name| staging.join(name).exists());
        let mut names: Vec<&str> = databases.chain(files.keys().map(|name| &**name)).collect();
        require_absent(destination, names.iter().copied())?;
        let origin = destination.canonicalize().map_err(to_write_error)?;
        file::set_backup_mark(&staging.join(GOVERNANCE), &origin)
            .map_err(|error| to_write_error(std::io::Error::other(error)))?;
        for name in files.keys() {
            let bytes = self.read_exact_bytes(&files, name)?;
            directory::write_private(&staging.join(name), &bytes, false).map_err(to_write_error)?;
        }
        // The settings file marks a directory as a workspace, so it is moved last.
        names.sort_by_key(|name| *name == SETTINGS);
        let moved = directory::create_required_directories(destination).and_then(|()| {
            names.iter().try_for_each(|name| directory::move_file(name, staging, destination))
        });
        if moved.is_err() {
            names.iter().for_each(|name| drop(fs::remove_file(destination.join(name))));
            directory::CONFIG_DIRECTORIES
                .iter()
                .for_each(|(name, ..)| drop(fs::remove_dir(destination.join(name))));
        }
        moved.map_err(to_write_error)
    }

    /// Snapshots of the governance store and of the records at one moment.
    fn open_snapshots(
        &self,
    ) -> Result<(DatabaseSnapshot, Option<DatabaseSnapshot>), WorkspaceError> {
        let location = self.locate(GOVERNANCE)?;
        // Holding the governance write lock blocks claims and receipts. So each effect in the copy
        // has its claim, and each recorded outcome has its effect.
        let is_writable = matches!(location, Location::File(_));
        let lock = is_writable.then(|| Store::lock_writes(&location)).transpose();
        let _lock = lock.map_err(to_governance_error)?;
        let governance = Store::open_backup_snapshot(&location).map_err(to_governance_error)?;
        Ok((governance, self.open_records_snapshot()?))
    }

    /// Returns `None` if the workspace has no sample systems.
    fn open_records_snapshot(&self) -> Result<Option<DatabaseSnapshot>, WorkspaceError> {
        if !sample::has_records(&self.dir) {
            return Ok(None);
        }
        let records = Records::open_snapshot(&self.locate(RECORDS)?);
        records.map(Some).map_err(|error| WorkspaceError::Database(RECORDS, error))
    }

    pub(super) fn read_all_files(&self) -> Result<Files, WorkspaceError> {
        let load_history = |kind| History::load(&self.dir, kind).files;
        let previous = load_history(HistoryKind::Configuration);
        let mut files = Snapshot::read_configuration(&self.dir, &previous, |_| true)?.files;
        let previous = load_history(HistoryKind::Tokens);
        files.extend(Snapshot::read_one(&self.dir, tokens::FILE, &previous).files);
        for name in [SETTINGS, config::PRINCIPALS] {
            if !files.contains_key(name) {
                config::get_text(&files, name)?;
            }
        }
        Ok(files)
    }

    /// The bytes of the file `name`, in its own encoding, even if it is not text. If it has changed
    /// since `files` was read, it may be half-saved, and its text in `files` is used.
    fn read_exact_bytes(&self, files: &Files, name: &str) -> Result<Vec<u8>, WorkspaceError> {
        let (text, path) = (config::get_text(files, name), self.dir.join(name));
        let bytes = path.is_file().then(|| fs::read(&path).ok()).flatten();
        match bytes.filter(|bytes| snapshot::decode_text(bytes).as_deref() == text.as_deref().ok())
        {
            Some(bytes) => Ok(bytes),
            None => Ok(text?.into()),
        }
    }
}

/// Fails if `directory` has any of `names`.
pub(super) fn require_absent<'a>(
    directory: &Path,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<(), WorkspaceError> {
    let mut paths = names.into_iter().map(|name| directory.join(name));
    paths
        .find(|path| path.symlink_metadata().is_ok())
        .map_or(Ok(()), |path| Err(WorkspaceError::Exists(path)))
}
