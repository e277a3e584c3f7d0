//! A workspace: configuration, principals, keys and databases in one private directory. Whoever can
//! write that directory is its administrator.

mod accounts;
mod backup;
mod config;
mod connectors;
mod databases;
mod directory;
mod error;
mod history;
mod integrity;
mod keys;
mod liveness;
mod loader;
mod operation_cache;
mod policies;
mod public_log;
mod restore;
mod routes;
pub(crate) mod sample;
mod sandbox;
mod session;
pub(crate) mod setup;
mod shared_store;
mod snapshot;
mod tokens;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, de::DeserializeOwned};

pub use self::error::ConfigError;
pub use crate::connector::sample::RecordsError;
pub use crate::store::StoreError;

pub(crate) use accounts::{AccountUpdate, SignIn, SignInAttempt};
pub(crate) use config::Files;
pub(crate) use directory::{create_private_directory, write_private};
pub(crate) use public_log::Verification;
pub(crate) use sandbox::Sandbox;
pub(crate) use shared_store::UrlSource;
pub(crate) use tokens::{Token, Tokens};

use self::history::{History, HistoryKind};
use self::snapshot::Snapshot;
use crate::gateway::{self, Gateway, GatewayDependencies};
use crate::kernel::{Keyring, Salt};
use crate::store::sqlite;
use crate::text;

const GOVERNANCE: &str = "governance.db";
const RECORDS: &str = "records.db";
const DATABASES: [&str; 2] = [GOVERNANCE, RECORDS];
/// The subdirectory for locks and caches that processes share. It can be deleted while none is
/// running.
const RUN_DIRECTORY: &str = "run";

/// An error in creating, opening, backing up or restoring a workspace.
#[derive(Debug, thiserror::Error)]
pub enum WorkspaceError {
    /// The directory contains no workspace.
    #[error("There is no workspace in {dir}. Create one with `countersign init`, or name yours with --dir or COUNTERSIGN_DIR.", dir = display_path(.0))]
    Missing(PathBuf),
    /// The directory has a file that a new workspace would replace.
    #[error("{path} already exists, and nothing is ever overwritten. Use that workspace, or name an empty directory.", path = display_path(.0))]
    Exists(PathBuf),
    /// A configuration file is missing or invalid.
    #[error("The configuration does not load, so nothing ran. Fix {0}")]
    Config(#[from] ConfigError),
    /// The named database cannot be opened or read.
    #[error("The database {0} cannot be used, so nothing ran: {1}{remedy}.", remedy = suggest_remedy(.1))]
    Database(&'static str, StoreError),
    /// The PostgreSQL database cannot be used.
    #[error("The shared store cannot be used, so nothing ran: {}.", text::show(&.0.to_string()))]
    SharedStore(#[from] StoreError),
    /// `store migrate` found no SQLite store to move.
    #[error(
        "The store is already in PostgreSQL, so nothing was moved. `url` under `[store]` in countersign.toml must name that database. To move it again, restore a backup into a new directory, and migrate that."
    )]
    AlreadyMoved,
    /// `store migrate` failed after it had made the SQLite file unusable.
    #[error(
        "The move has not finished: {0}. Nothing is lost, and nothing runs until it has. Run `countersign store migrate` again."
    )]
    IncompleteMove(StoreError),
    /// A database is corrupt, has a stale write-ahead log, or does not match `keys.toml`.
    #[error(
        "The workspace fails its integrity check, so nothing ran and nothing was written. {0}."
    )]
    Integrity(ConfigError),
    /// A command tried to modify a backup in its original directory.
    #[error("{path} is a backup, which is read-only, so nothing ran. To use it, run `countersign --dir WORKSPACE restore {path}` with another directory as WORKSPACE.", path = display_path(.0))]
    ReadOnlyBackup(PathBuf),
    /// A directory cannot be restored from.
    #[error("{path} cannot be restored, so the workspace was not changed: {cause}. Fix that, or name another backup.", path = display_path(.0), cause = text::show(.1))]
    InvalidBackup(PathBuf, String),
    /// A restore or a move found another process in the workspace.
    #[error("A process is using the workspace {path}, so nothing was restored or moved. Stop every server, console and command that uses it, and try again.", path = display_path(.0))]
    InUse(PathBuf),
    /// A restore is in progress, or was interrupted while moving files.
    #[error("A restore of {path} has not finished, so nothing ran. If it was interrupted, run `countersign restore BACKUP` again.", path = display_path(.0))]
    IncompleteRestore(PathBuf),
    /// A restore could not move a file.
    #[error("The restore of {path} has not finished, because a file cannot be moved: {1}. Nothing is lost. Fix that, and run `countersign restore BACKUP` again.", path = display_path(.0))]
    RestoreFailed(PathBuf, io::Error),
    /// The sample records could not be written.
    #[error("Nothing ran: {0}.")]
    Records(#[from] RecordsError),
    /// `records` was run in a workspace without the sample systems.
    #[error(
        "This workspace has no sample systems, since it has no records.db, so nothing ran. `countersign init` writes a workspace that has them."
    )]
    NoSampleSystems,
    /// A file could not be written.
    #[error("{path} cannot be written: {1}. Check the path, its permissions and the free space.", path = display_path(.0))]
    Write(PathBuf, io::Error),
    /// The operating system gave no random bytes.
    #[error("The system's random number generator failed, so nothing ran: {0}.")]
    Random(io::Error),
    /// The gateway did not start.
    #[error(transparent)]
    Gateway(#[from] gateway::Error),
}

fn suggest_remedy(error: &StoreError) -> &'static str {
    let is_lost = match error {
        StoreError::File(error) => error.kind() == io::ErrorKind::NotFound,
        error => error.is_corruption(),
    };
    if is_lost { "; run `countersign restore BACKUP` with an intact backup" } else { "" }
}

fn generate_seed() -> u64 {
    getrandom::u64().unwrap_or_else(|_| fastrand::u64(..))
}

fn generate_salt_secret() -> Result<Salt, WorkspaceError> {
    let mut secret = Salt::default();
    getrandom::fill(&mut secret.0)
        .map_err(|error| WorkspaceError::Random(io::Error::other(error.to_string())))?;
    Ok(secret)
}

fn display_path(path: &Path) -> String {
    text::show(&path.to_string_lossy())
}

/// A handle to a workspace directory. Clones share one database session.
#[derive(Clone, Debug)]
pub struct Workspace {
    dir: PathBuf,
    shared: Arc<databases::SharedState>,
}

impl Workspace {
    fn new(directory: &Path) -> Self {
        Self { dir: directory.to_owned(), shared: Arc::default() }
    }

    /// Writes the sample workspace, with new keys. It never overwrites a file.
    pub fn init(dir: &Path) -> Result<Self, WorkspaceError> {
        Self::create(dir, true)
    }

    /// Like [`Self::init`], but with no operations, principals or sample systems.
    pub fn init_empty(dir: &Path) -> Result<Self, WorkspaceError> {
        Self::create(dir, false)
    }

    fn create(dir: &Path, has_samples: bool) -> Result<Self, WorkspaceError> {
        let mut files = if has_samples { sample::files() } else { sample::build_empty_files() };
        let workspace = Self::new_on_sqlite(dir);
        let key_text =
            keys::generate().map_err(|error| WorkspaceError::Write(dir.join(keys::FILE), error))?;
        restore::require_complete(dir)?;
        let database_files = directory::list_database_files();
        let names = files.keys().chain(&database_files).map(String::as_str);
        backup::require_absent(dir, names.chain([keys::FILE]))?;
        directory::create_workspace_directory(dir)
            .and_then(|()| directory::create_required_directories(dir))
            .map_err(|error| WorkspaceError::Write(dir.to_owned(), error))?;
        History::load(dir, HistoryKind::Configuration).save(files.clone());
        // The settings file marks a directory as a workspace, so it is written last.
        let settings = files.remove(config::SETTINGS).unwrap_or_default();
        files.insert(keys::FILE.into(), key_text);
        files.iter().try_for_each(|(name, text)| workspace.write_file(name, text, false))?;
        for name in DATABASES.into_iter().filter(|name| has_samples || *name != RECORDS) {
            sqlite::create(&dir.join(name))
                .map_err(|error| WorkspaceError::Database(name, error))?;
        }
        workspace.open_writable_store(&keys::parse(&files)?)?;
        if has_samples {
            sample::import_records(&workspace.open_records()?)?;
        }
        workspace.write_file(config::SETTINGS, &settings, false)?;
        // Return a new handle without a session, so that holding it does not block `restore`.
        Ok(Self::new(dir))
    }

    /// Opens the workspace in `dir`. Its files are read on first use.
    pub fn open(dir: &Path) -> Result<Self, WorkspaceError> {
        restore::require_complete(dir)?;
        let is_missing = || matches!(dir.join(config::SETTINGS).try_exists(), Ok(false));
        if is_missing() && dir.join(GOVERNANCE).exists() {
            // An editor may be replacing the file. `read_one` waits for a missing file that is
            // listed in `expected`.
            let expected = Files::from([(config::SETTINGS.into(), String::new())]);
            if !Snapshot::read_one(dir, config::SETTINGS, &expected).files.is_empty() {
                return Ok(Self::new(dir));
            }
        }
        if is_missing() { Err(WorkspaceError::Missing(dir.to_owned())) } else { Ok(Self::new(dir)) }
    }

    /// The workspace's directory.
    pub(crate) fn directory_path(&self) -> &Path {
        &self.dir
    }

    /// Starts a gateway on this workspace.
    pub fn gateway(&self) -> Result<Gateway, WorkspaceError> {
        Ok(Gateway::start(self.build_gateway_dependencies()?)?)
    }

    /// Starts a gateway that calls external systems only for one command's own requests.
    pub(crate) fn start_command_gateway(&self) -> Result<Gateway, WorkspaceError> {
        Ok(Gateway::start_for_command(self.build_gateway_dependencies()?)?)
    }

    /// Loads the configuration and opens the store for a gateway. This modifies the workspace: see
    /// [`Self::prepare_for_writing`].
    pub(crate) fn build_gateway_dependencies(&self) -> Result<GatewayDependencies, WorkspaceError> {
        self.restore_if_backup()?;
        if let Some(shared) = self.find_shared_store()? {
            return self.build_shared_dependencies(shared);
        }
        // Only `LockFileLiveness` holds the session. The engine drops it before `Gateway::drop`
        // returns, whereas other threads may keep the configuration source for longer.
        let (session, _) = self.get_session()?;
        let keys = self.load_verified_keys()?;
        let mut config_source = loader::ReloadingConfig::new(self)?;
        let config = config_source.load()?;
        let mut store = self.open_writable_store(&keys)?;
        store.assign_tenants(&config.directory).map_err(databases::to_governance_error)?;
        Ok(GatewayDependencies {
            location: store.location().clone(),
            backend: Box::new(store),
            config_source: Box::new(config_source),
            clock: Arc::new(|| jiff::Timestamp::now().into()),
            liveness: Box::new(liveness::LockFileLiveness::new(
                self.dir.join(RUN_DIRECTORY),
                session,
            )),
            seed: generate_seed(),
            salt_secret: generate_salt_secret()?,
        })
    }

    /// Loads only `keys.toml`, so that evidence can be verified while a policy is invalid.
    pub(crate) fn load_keyring(&self) -> Result<Keyring, WorkspaceError> {
        Ok(self.load_keys()?.keyring)
    }

    /// The `[console]` table of `countersign.toml`.
    pub(crate) fn load_console_settings<T: DeserializeOwned + Default>(
        &self,
    ) -> Result<T, WorkspaceError> {
        #[derive(Deserialize)]
        struct ConsoleSettingsFile<T> {
            console: Option<T>,
        }
        let previous = History::load(&self.dir, HistoryKind::Configuration).files;
        let parse =
            |files: &Files| config::parse::<ConsoleSettingsFile<T>>(files, config::SETTINGS);
        let (_, settings) = snapshot::load_file(&self.dir, config::SETTINGS, &previous, parse);
        Ok(settings?.console.unwrap_or_default())
    }

    /// Adds a signing key and returns its id. Running gateways use it from their next batch, or on a
    /// shared store once it is published. Older keys are kept to verify existing receipts.
    pub(crate) fn rotate_keys(&self) -> Result<u32, WorkspaceError> {
        let to_write_error = |error| WorkspaceError::Write(self.dir.join(keys::FILE), error);
        self.prepare_for_writing()?;
        self.locate(GOVERNANCE)?;
        // Without the lock, concurrent rotations could overwrite a key that has already signed a
        // receipt.
        let _lock = directory::lock_directory(&self.dir).map_err(to_write_error)?;
        let keys = self.load_verified_keys()?;
        let id = keys.newest_id().saturating_add(1);
        let keys = keys.append(&keys::generate_signing_line(id).map_err(to_write_error)?)?;
        self.write_file(keys::FILE, keys.text(), true)?;
        Ok(id)
    }

    /// Reads `countersign.toml` alone.
    fn read_settings_file(&self) -> Files {
        Snapshot::read_one(&self.dir, config::SETTINGS, &Files::new()).files
    }

    fn write_file(&self, name: &str, text: &str, replace: bool) -> Result<(), WorkspaceError> {
        let path = self.dir.join(name);
        directory::write_private(&path, text.as_bytes(), replace)
            .map_err(|error| WorkspaceError::Write(path, error))
    }
}
