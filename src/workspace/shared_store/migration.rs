//! `store migrate`: moves a workspace's store from SQLite into an empty PostgreSQL database.
//!
//! The file is made unusable before the database commits, and the settings name the database only
//! after that. So at no moment can both be used, and an interrupted move continues when it is run again.

use std::path::{Path, PathBuf};

use secrecy::{ExposeSecret, SecretString};
use toml_edit::{InlineTable, Item, Value};

use super::publication::write_documents;
use super::settings::{SharedStore, parse_settings};
use crate::connector::secret::Setting;
use crate::store::postgres::has_password;
use crate::store::transfer::ImportTarget;
use crate::store::{Location, Store, StoreError, file};
use crate::workspace::config::SETTINGS;
use crate::workspace::databases::to_governance_error;
use crate::workspace::session::SessionLock;
use crate::workspace::{
    Files, GOVERNANCE, RUN_DIRECTORY, Workspace, WorkspaceError, directory, keys,
};

/// The file for a URL with a password, which then stays out of `countersign.toml`.
const URL_FILE: &str = "store.url";
/// Under `run/`: a readable copy of a file whose move was interrupted.
const COPY_FILE: &str = "moved-copy";

/// Where hosts read the database's URL.
pub(crate) enum UrlSource {
    Literal(SecretString),
    Variable(String),
    File(PathBuf),
}

impl UrlSource {
    fn to_setting(&self) -> Setting {
        match self {
            Self::Literal(url) => Setting::Plain(url.expose_secret().into()),
            Self::Variable(name) => Setting::Env { env: name.clone(), prefix: String::new() },
            Self::File(path) => Setting::File { file: path.clone(), prefix: String::new() },
        }
    }
}

impl Workspace {
    /// Moves the store to the database at `url`, and publishes this directory's configuration.
    pub(crate) fn migrate_store(&self, url: &UrlSource) -> Result<(), WorkspaceError> {
        let (path, shared) =
            (self.dir.join(GOVERNANCE), SharedStore::new(&self.dir, url.to_setting(), false));
        if self.is_shared() && (!path.exists() || file::is_moved(&path)) {
            return Err(WorkspaceError::AlreadyMoved);
        }
        if !file::is_moved(&path) {
            Self::new_on_sqlite(&self.dir).prepare_for_move()?;
        }
        let workspace = Self::new_on_sqlite(&self.dir);
        let session_lock = SessionLock::lock(&self.dir)?;
        session_lock.require_no_sessions()?;
        // Blocks revocations and rotations, which would otherwise be lost.
        let _lock = directory::lock_directory(&self.dir)
            .map_err(|error| WorkspaceError::Write(self.dir.clone(), error))?;
        let files = workspace.read_all_files()?;
        let epoch = match file::read_moved_mark(&path).map_err(to_governance_error)? {
            None => workspace.copy_to_database(&path, &files, &shared)?,
            Some((epoch, is_final)) => match shared.database.refresh() {
                Ok(found) if found == epoch => epoch,
                Err(error @ StoreError::Unreachable(_)) => return Err(error.into()),
                _ if is_final => return Err(WorkspaceError::AlreadyMoved),
                _ => workspace.repeat_copy(&files, &shared)?,
            },
        };
        file::set_moved_mark(&path, epoch, true).map_err(to_governance_error)?;
        workspace.write_store_setting(&files, url)
    }

    /// Checks the workspace, and upgrades its store and its tokens.
    fn prepare_for_move(self) -> Result<(), WorkspaceError> {
        self.prepare_for_writing()?;
        self.verify_integrity()?;
        self.compile_all_files()?.1.errors.into_iter().next().map_or(Ok(()), Err)?;
        self.open_store().map(drop)
    }

    /// Copies the store in the file `source`, and returns the database's epoch.
    fn copy_to_database(
        &self,
        source: &Path,
        files: &Files,
        shared: &SharedStore,
    ) -> Result<i64, WorkspaceError> {
        let (keys, tokens) = (keys::parse(files)?, self.read_known_tokens()?);
        let mut source =
            Store::open(&Location::File(source.to_owned())).map_err(to_governance_error)?;
        let mut target = Store::open_unmigrated(&shared.location())?;
        let transaction = target.begin_import(&source.read()?, ImportTarget::Empty)?;
        drop(source);
        let epoch = transaction.start_epoch()?;
        write_documents(&transaction, (files, &keys), &tokens)?;
        file::set_moved_mark(&self.dir.join(GOVERNANCE), epoch, false)
            .map_err(to_governance_error)?;
        transaction.commit().map_err(WorkspaceError::IncompleteMove)?;
        Ok(epoch)
    }

    /// Copies a store that was marked for a commit that did not happen.
    fn repeat_copy(&self, files: &Files, shared: &SharedStore) -> Result<i64, WorkspaceError> {
        let scratch_directory = self.dir.join(RUN_DIRECTORY).join(COPY_FILE);
        let copy = scratch_directory.join(GOVERNANCE);
        let to_write_error = |error| WorkspaceError::Write(scratch_directory.clone(), error);
        directory::remove_if_exists(&scratch_directory).map_err(to_write_error)?;
        file::require_empty_wal(&self.dir.join(GOVERNANCE)).map_err(to_governance_error)?;
        directory::copy_file(&self.dir.join(GOVERNANCE), &copy).map_err(to_write_error)?;
        let result = (file::reopen_moved_copy(&copy).map_err(to_governance_error))
            .and_then(|()| self.copy_to_database(&copy, files, shared));
        drop(directory::remove_if_exists(&scratch_directory));
        result
    }

    fn write_store_setting(&self, files: &Files, url: &UrlSource) -> Result<(), WorkspaceError> {
        let to_table = |key: &str, value: &str| Value::from(InlineTable::from_iter([(key, value)]));
        let value = match url {
            UrlSource::Literal(url) if has_password(url.expose_secret()) => {
                self.write_file(URL_FILE, &format!("{}\n", url.expose_secret()), true)?;
                to_table("file", URL_FILE)
            }
            UrlSource::Literal(url) => url.expose_secret().into(),
            UrlSource::Variable(name) => to_table("env", name),
            UrlSource::File(path) => to_table("file", &path.to_string_lossy()),
        };
        let mut settings = parse_settings(files)?;
        if let Some(table) =
            settings.entry("store").or_insert(toml_edit::table()).as_table_like_mut()
        {
            table.insert("url", Item::Value(value));
        }
        self.write_file(SETTINGS, &settings.to_string(), true)
    }
}
