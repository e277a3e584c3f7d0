//! Opens a workspace's databases: read-only for a backup, and otherwise only after they and the keys
//! have been checked.

use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::keys::{self, Keys};
use super::session::Session;
use super::shared_store::SharedStore;
use super::{
    ConfigError, Files, GOVERNANCE, RECORDS, Workspace, WorkspaceError, integrity, restore, sample,
    snapshot,
};
use crate::connector::Connectors;
use crate::connector::sample::{Records, create_connectors};
use crate::store::file::{self, Header};
use crate::store::{KeyCheckValues, Location, Store, StoreError, StoreIdentity};

/// What the clones of a [`Workspace`] share.
#[derive(Debug, Default)]
pub(super) struct SharedState {
    session: Mutex<Option<Arc<Session>>>,
    /// The check values of the keys that last matched the store.
    verified_keys: Arc<Mutex<Option<KeyCheckValues>>>,
    /// The session of any handle that this one was derived from, or that was derived from it.
    related_session: Arc<Mutex<Weak<Session>>>,
    /// See [`Workspace::find_shared_store`].
    pub shared_store: Arc<OnceLock<Option<SharedStore>>>,
}

/// Where a workspace's governance store is, and whether it may be written.
enum StoreKind<'a> {
    /// A PostgreSQL database that several hosts share.
    Shared(&'a SharedStore),
    /// The SQLite file of a backup, or of a copy of one that has not been restored yet.
    Backup,
    /// The SQLite file of a workspace that is in use.
    Local,
}

pub(super) fn to_governance_error(error: StoreError) -> WorkspaceError {
    WorkspaceError::Database(GOVERNANCE, error)
}

impl Workspace {
    /// A handle that does not keep this one's session alive.
    pub(crate) fn clone_without_session(&self) -> Self {
        let shared = Arc::new(SharedState {
            session: Mutex::default(),
            verified_keys: self.shared.verified_keys.clone(),
            related_session: self.shared.related_session.clone(),
            shared_store: self.shared.shared_store.clone(),
        });
        Self { dir: self.dir.clone(), shared }
    }

    fn detect_store_kind(&self) -> Result<StoreKind<'_>, WorkspaceError> {
        if let Some(shared) = self.find_shared_store()? {
            return Ok(StoreKind::Shared(shared));
        }
        // A backup never has a session, and a session excludes `restore`.
        if self.shared.related_session.lock().strong_count() > 0 {
            return Ok(StoreKind::Local);
        }
        let header = Header::read(&Location::Immutable(self.dir.join(GOVERNANCE)));
        Ok(if header.map_err(to_governance_error)?.is_backup {
            StoreKind::Backup
        } else {
            StoreKind::Local
        })
    }

    /// Whether this is a backup, or a copy of one that has not been restored yet.
    pub(crate) fn is_backup(&self) -> Result<bool, WorkspaceError> {
        Ok(matches!(self.detect_store_kind()?, StoreKind::Backup))
    }

    /// Call this before modifying the workspace. It fails for a backup in its original directory. A
    /// copy of a backup is restored in place, with a report on stderr.
    pub(crate) fn prepare_for_writing(&self) -> Result<(), WorkspaceError> {
        self.restore_if_backup()?;
        // Loading the tokens sets any missing `tenant`. Only `serve` fails on an error in them.
        drop(self.tokens().get_current());
        Ok(())
    }

    /// Restores a copy of a backup in place, or recovers a shared store that has lost commits.
    pub(super) fn restore_if_backup(&self) -> Result<(), WorkspaceError> {
        match self.detect_store_kind()? {
            StoreKind::Shared(shared) => {
                let report = self.recover_shared_store(shared)?;
                report.inspect(|report| drop(writeln!(io::stderr(), "{report}")));
                Ok(())
            }
            StoreKind::Backup if self.is_original_backup()? => {
                Err(WorkspaceError::ReadOnlyBackup(self.dir.clone()))
            }
            StoreKind::Backup => restore::restore_in_place(self),
            StoreKind::Local => Ok(()),
        }
    }

    /// Whether this is a backup at the path where it was written.
    pub(super) fn is_original_backup(&self) -> Result<bool, WorkspaceError> {
        if !self.is_backup()? {
            return Ok(false);
        }
        match file::read_backup_origin(&self.dir.join(GOVERNANCE)) {
            Ok(origin) => Ok(is_same_directory(&origin, &self.dir)),
            // Another process has restored it meanwhile.
            Err(_) if !self.is_backup()? => Ok(false),
            Err(error) => Err(to_governance_error(error)),
        }
    }

    /// Checks the write-ahead logs, every page of both databases, and that the keys are the store's.
    pub(crate) fn verify_integrity(&self) -> Result<(), WorkspaceError> {
        match self.detect_store_kind()? {
            StoreKind::Shared(shared) => drop(shared.open()?),
            StoreKind::Backup => {
                integrity::check_wal_files(&self.dir, None)?;
                integrity::check_pages(&self.dir, Location::Immutable)?;
            }
            StoreKind::Local => {
                if let (session, false) = self.get_session()? {
                    session.check_pages()?;
                }
            }
        }
        self.load_verified_keys().map(drop).map_err(|error| match self.load_keys() {
            Ok(_) => WorkspaceError::Integrity(error),
            Err(error) => error.into(),
        })
    }

    /// Opens the sample systems' database for direct access. It is read-only in a backup.
    pub(crate) fn open_records(&self) -> Result<Records, WorkspaceError> {
        if !self.has_records()? {
            return Err(WorkspaceError::NoSampleSystems);
        }
        Records::open(&self.locate(RECORDS)?)
            .map_err(|error| WorkspaceError::Database(RECORDS, error))
    }

    /// Whether [`Self::open_records`] has a database. A host of a shared store has one in memory.
    pub(super) fn has_records(&self) -> Result<bool, WorkspaceError> {
        Ok(sample::has_records(&self.dir) || self.find_shared_store()?.is_some())
    }

    /// Creates the sample systems' connectors. The result is empty if the workspace has none.
    pub(super) fn create_sample_connectors(&self) -> Result<Connectors, WorkspaceError> {
        match self.has_records()? {
            true => Ok(create_connectors(&Arc::new(self.open_records()?))),
            // This starts the session, as opening the records does.
            false => self.locate(GOVERNANCE).map(|_| Connectors::new()),
        }
    }

    /// Opens the governance store, for [`crate::gateway::audit`]. It is read-only if this is a
    /// backup, or if `keys.toml` does not match the store.
    pub(crate) fn open_store(&self) -> Result<Store, WorkspaceError> {
        // Loading the tokens sets any missing `tenant`, and revokes those of removed principals.
        self.open_store_with(|| drop(self.tokens().get_current()))
    }

    /// Like [`Self::open_store`], but a trial edit of `principals.toml` revokes no token.
    pub(super) fn open_store_for_dry_run(&self) -> Result<Store, WorkspaceError> {
        self.open_store_with(|| ())
    }

    /// Calls `on_writable` if the store is a local file that is open for writing.
    fn open_store_with(&self, on_writable: impl FnOnce()) -> Result<Store, WorkspaceError> {
        let location = match self.detect_store_kind()? {
            StoreKind::Shared(shared) => return shared.open(),
            StoreKind::Backup => self.locate(GOVERNANCE)?,
            StoreKind::Local => match self.get_session().map(|_| self.load_verified_keys())? {
                Ok(keys) => {
                    let mut store = self.open_writable_store(&keys)?;
                    on_writable();
                    return self.assign_tenants(&mut store).map(|()| store);
                }
                Err(_) => Location::ReadOnly(self.dir.join(GOVERNANCE)),
            },
        };
        let mut store = Store::open(&location).map_err(to_governance_error)?;
        // This succeeds on the temporary copy of an older schema. Any other store needs no change.
        drop(self.assign_tenants(&mut store));
        Ok(store)
    }

    /// Opens and migrates the store of a workspace that is not a backup.
    pub(super) fn open_writable_store(&self, keys: &Keys) -> Result<Store, WorkspaceError> {
        let mut store = Store::open(&self.locate(GOVERNANCE)?).map_err(to_governance_error)?;
        store.record_key_check_values(&keys.check_values).map_err(to_governance_error)?;
        Ok(store)
    }

    /// Assigns tenants to requests from an earlier schema version. It does nothing if
    /// `principals.toml` is invalid: evidence must stay readable then, and no gateway can start.
    pub(super) fn assign_tenants(&self, store: &mut Store) -> Result<(), WorkspaceError> {
        if !store.has_requests_without_tenant().map_err(to_governance_error)? {
            return Ok(());
        }
        let Ok(directory) = self.load_directory() else { return Ok(()) };
        store.assign_tenants(&directory).map_err(to_governance_error)
    }

    /// The location of the database `name`. For a workspace that is not a backup, it starts the
    /// session, which checks both databases.
    pub(super) fn locate(&self, name: &str) -> Result<Location, WorkspaceError> {
        let path = self.dir.join(name);
        Ok(match self.detect_store_kind()? {
            StoreKind::Shared(shared) if name == GOVERNANCE => shared.location(),
            StoreKind::Shared(_) if path.exists() => Location::File(path),
            // A host needs only its configuration files.
            StoreKind::Shared(_) => Location::Memory(format!("{}-{name}", super::generate_seed())),
            StoreKind::Backup => {
                integrity::check_wal_files(&self.dir, None)?;
                Location::Immutable(path)
            }
            StoreKind::Local => self.get_session()?.0.locate_for_writing(name),
        })
    }

    /// The session, started if necessary, and whether this call has checked every page.
    pub(super) fn get_session(&self) -> Result<(Arc<Session>, bool), WorkspaceError> {
        let mut slot = self.shared.session.lock();
        if let Some(session) = &*slot {
            return Ok((session.clone(), false));
        }
        let (session, is_checked) = Session::start(&self.dir)?;
        let session = slot.insert(Arc::new(session));
        *self.shared.related_session.lock() = Arc::downgrade(session);
        Ok((session.clone(), is_checked))
    }

    pub(super) fn load_keys(&self) -> Result<Keys, ConfigError> {
        snapshot::load_file(&self.dir, keys::FILE, &Files::new(), keys::parse).1
    }

    pub(super) fn load_verified_keys(&self) -> Result<Keys, ConfigError> {
        let parse = |files: &Files| {
            let keys = keys::parse(files)?;
            self.verify_keys(&keys).map(|()| keys)
        };
        snapshot::load_file(&self.dir, keys::FILE, &Files::new(), parse).1
    }

    /// Fails unless `keys` match the store's check values. If the store is unreadable, the error's
    /// `file` is the database.
    pub(super) fn verify_keys(&self, keys: &Keys) -> Result<(), ConfigError> {
        if self.shared.verified_keys.lock().as_ref() == Some(&keys.check_values) {
            return Ok(());
        }
        let path = self.dir.join(GOVERNANCE);
        let (name, location) = match (self.find_shared_store()?, self.is_backup()) {
            (Some(shared), _) => ("the shared store", shared.location()),
            (None, Ok(true)) => (GOVERNANCE, Location::Immutable(path)),
            _ => (GOVERNANCE, Location::ReadOnly(path)),
        };
        let mismatch = StoreIdentity::open(&location)
            .and_then(|identity| identity.find_mismatch(&keys.keyring, &keys.check_values))
            .map_err(|error| {
                ConfigError::new(name, format!("the database cannot be used: {error}"))
            })?;
        if let Some(mismatch) = mismatch {
            let message = format!(
                "this file does not belong to {name}: {mismatch}; restore the workspace's own keys.toml from its latest backup, or run `countersign restore BACKUP`"
            );
            return Err(ConfigError::new(keys::FILE, message));
        }
        *self.shared.verified_keys.lock() = Some(keys.check_values.clone());
        Ok(())
    }
}

/// Whether both paths lead to one directory.
pub(super) fn is_same_directory(first: &Path, second: &Path) -> bool {
    first
        .canonicalize()
        .is_ok_and(|first| second.canonicalize().is_ok_and(|second| first == second))
}
