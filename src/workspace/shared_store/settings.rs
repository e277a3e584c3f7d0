//! The `[store]` table of `countersign.toml`, which selects the backend.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use toml_edit::DocumentMut;

use crate::connector::secret::Setting;
use crate::kernel::Timestamp;
use crate::store::postgres::{HostEnvironment, SharedDatabase};
use crate::store::{Location, Store, file};
use crate::workspace::config::{self, SETTINGS};
use crate::workspace::{
    ConfigError, Files, GOVERNANCE, RUN_DIRECTORY, Workspace, WorkspaceError, directory, snapshot,
};

/// Under `run/`: the latest state of the store that this host has seen.
const WITNESS_FILE: &str = "store.witness";

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::workspace) struct StoreSettings {
    url: Option<Setting>,
    /// For tests: keeps the sample systems available, although each host has its own records.
    #[serde(default)]
    sample_systems: bool,
}

#[derive(Clone, Debug)]
pub(in crate::workspace) struct SharedStore {
    pub database: Arc<SharedDatabase>,
    pub has_sample_systems: bool,
}

struct Environment {
    directory: PathBuf,
    url: Setting,
}

impl HostEnvironment for Environment {
    fn read_url(&self) -> Result<SecretString, String> {
        let value = (self.url.read_secret(&self.directory)).map_err(|cause| {
            match cause.contains("://") {
                true => "a URL was given in place of the name of a variable or a file".into(),
                false => format!("the database URL is missing: {cause}"),
            }
        })?;
        Ok([self.url.prefix(), value.expose_secret()].concat().into())
    }

    fn directory(&self) -> &Path {
        &self.directory
    }

    fn load_witness(&self) -> Option<Vec<u8>> {
        std::fs::read(self.directory.join(RUN_DIRECTORY).join(WITNESS_FILE)).ok()
    }

    fn save_witness(&self, bytes: &[u8]) {
        // A write error is ignored: the file keeps an older witness, which is still valid.
        let path = self.directory.join(RUN_DIRECTORY).join(WITNESS_FILE);
        drop(directory::write_cache_file(&path, bytes));
    }
}

impl SharedStore {
    pub(super) fn new(directory: &Path, url: Setting, has_sample_systems: bool) -> Self {
        let database = SharedDatabase::new(Environment { directory: directory.to_owned(), url });
        Self { database, has_sample_systems }
    }

    pub fn location(&self) -> Location {
        Location::Postgres(self.database.clone())
    }

    pub fn open(&self) -> Result<Store, WorkspaceError> {
        Store::open(&self.location()).map_err(WorkspaceError::SharedStore)
    }
}

impl Workspace {
    /// A handle that uses the SQLite store in `directory`, whatever its settings say.
    pub(in crate::workspace) fn new_on_sqlite(directory: &Path) -> Self {
        let workspace = Self::new(directory);
        workspace.shared.shared_store.get_or_init(|| None);
        workspace
    }

    /// The shared store, or `None` if the store is in SQLite. The setting is read once.
    pub(in crate::workspace) fn find_shared_store(
        &self,
    ) -> Result<Option<&SharedStore>, ConfigError> {
        #[derive(Deserialize)]
        struct SettingsFile {
            #[serde(default)]
            store: StoreSettings,
        }
        if let Some(found) = self.shared.shared_store.get() {
            return Ok(found.as_ref());
        }
        let parse = |files: &Files| match files.contains_key(SETTINGS) {
            true => config::parse::<SettingsFile>(files, SETTINGS).map(|file| file.store),
            false => Ok(StoreSettings::default()),
        };
        let settings = match snapshot::load_file(&self.dir, SETTINGS, &Files::new(), parse).1 {
            // Evidence and tokens in SQLite stay usable while the settings do not load.
            Err(_) if self.has_unmoved_file() => StoreSettings::default(),
            result => result?,
        };
        let found =
            settings.url.map(|url| SharedStore::new(&self.dir, url, settings.sample_systems));
        Ok(self.shared.shared_store.get_or_init(|| found).as_ref())
    }

    fn has_unmoved_file(&self) -> bool {
        let path = self.dir.join(GOVERNANCE);
        path.exists() && !file::is_moved(&path)
    }

    /// Whether the store is in PostgreSQL.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.find_shared_store(), Ok(Some(_)))
    }

    /// Reads the time: that of the shared store, if there is one that can be reached.
    pub(crate) fn read_time(&self) -> Timestamp {
        let Ok(Some(store)) = self.find_shared_store() else {
            return jiff::Timestamp::now().into();
        };
        drop(store.database.refresh());
        store.database.now()
    }
}

pub(super) fn parse_settings(files: &Files) -> Result<DocumentMut, ConfigError> {
    // The parser's full message quotes a line, which may have a password.
    let to_error = |error: toml_edit::TomlError| ConfigError::new(SETTINGS, error.message());
    config::get_text(files, SETTINGS)?.parse().map_err(to_error)
}

/// Returns the settings in `files` with the `[store]` table of those in `source`, or with none. It is
/// `None` if neither has such a table.
pub(in crate::workspace) fn copy_store_table(
    files: &Files,
    source: Option<&Files>,
) -> Result<Option<String>, ConfigError> {
    let table =
        source.map(parse_settings).transpose()?.and_then(|mut source| source.remove("store"));
    let mut settings = parse_settings(files)?;
    let is_changed = settings.remove("store").is_some() || table.is_some();
    settings.extend(table.map(|table| ("store", table)));
    Ok(is_changed.then(|| settings.to_string()))
}
