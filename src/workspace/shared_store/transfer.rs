//! Moves a shared store's rows for `backup` and `restore`, which work on SQLite files.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use super::publication::write_documents;
use super::settings::{SharedStore, copy_store_table};
use super::tokens;
use crate::store::transfer::ImportTarget;
use crate::store::{Location, Store, StoreError};
use crate::workspace::config::SETTINGS;
use crate::workspace::{GOVERNANCE, Token, Workspace, WorkspaceError, directory, keys};

/// The rows that a restore replaces. Their file is deleted with this value, unless the database may
/// have lost them.
pub(in crate::workspace) struct ExportedStore {
    /// The SQLite file that has them, unless the database had no store.
    pub path: Option<PathBuf>,
    /// Whether `tokens.toml` has the store's current tokens. A host's own copy may lack revocations.
    pub has_current_tokens: bool,
    target: ImportTarget,
    is_replaced: Cell<bool>,
}

impl Drop for ExportedStore {
    fn drop(&mut self) {
        if let Some(path) = self.path.as_ref().filter(|_| !self.is_replaced.get()) {
            drop(directory::remove_if_exists(path));
        }
    }
}

impl Workspace {
    /// Writes the shared store, as it is at one moment, to the new SQLite file `path`. Returns its
    /// version, and its tokens if they can be read.
    pub(in crate::workspace) fn export_shared_store(
        &self,
        shared: &SharedStore,
        path: &Path,
    ) -> Result<(i64, Result<Vec<Token>, WorkspaceError>), WorkspaceError> {
        let mut store = shared.open()?;
        let snapshot = store.read()?;
        let (version, documents) = (snapshot.get_shared_version()?, snapshot.read_documents()?);
        snapshot.export_to_file(path)?;
        let read_tokens = || {
            Ok(tokens::read_document(&documents, &self.load_keys()?, self.read_known_tokens()?)?)
        };
        Ok((version, read_tokens()))
    }

    /// Saves what a restore is about to replace: the rows to a file in the workspace, and the tokens to
    /// this host's copy. The caller must hold the directory's lock.
    pub(in crate::workspace) fn export_for_restore(
        &self,
        shared: &SharedStore,
    ) -> Result<ExportedStore, WorkspaceError> {
        if shared.database.count_hosts()? > 0 {
            return Err(StoreError::InUse.into());
        }
        let name = jiff::Timestamp::now().strftime("replaced-%Y%m%dT%H%M%S%.fZ.db");
        let path = self.dir.join(name.to_string());
        // A database that has lost commits may have lost revocations too, so its tokens are not taken.
        let is_current = shared.database.refresh().is_ok();
        let mut exported = ExportedStore {
            path: Some(path.clone()),
            has_current_tokens: false,
            target: ImportTarget::Empty,
            is_replaced: false.into(),
        };
        match self.export_shared_store(shared, &path) {
            Err(WorkspaceError::SharedStore(StoreError::NoStore)) => exported.path = None,
            result => {
                let (version, tokens) = result?;
                exported.target = ImportTarget::Store(version);
                if let Some(tokens) = tokens.ok().filter(|_| is_current) {
                    self.write_tokens(tokens)?;
                    exported.has_current_tokens = true;
                }
            }
        }
        Ok(exported)
    }

    /// Replaces the shared store with the SQLite store of `staged`, which then becomes a host of it.
    pub(in crate::workspace) fn import_restored(
        &self,
        shared: &SharedStore,
        exported: &ExportedStore,
        staged: &Self,
    ) -> Result<(), WorkspaceError> {
        let (files, path) = (staged.read_all_files()?, staged.dir.join(GOVERNANCE));
        if let Some(settings) = copy_store_table(&files, Some(&self.read_settings_file()))? {
            staged.write_file(SETTINGS, &settings, true)?;
        }
        let (keys, tokens) = (keys::parse(&files)?, staged.read_known_tokens()?);
        let mut source = Store::open(&Location::File(path.clone()))?;
        let mut target = Store::open_unmigrated(&shared.location())?;
        let transaction = target.begin_import(&source.read()?, exported.target)?;
        drop(source);
        transaction.start_epoch()?;
        write_documents(&transaction, (&files, &keys), &tokens)?;
        directory::remove_if_exists(&path).map_err(|error| WorkspaceError::Write(path, error))?;
        exported.is_replaced.set(true);
        transaction.commit().map_err(|error| {
            WorkspaceError::RestoreFailed(self.dir.clone(), std::io::Error::other(error))
        })
    }
}
