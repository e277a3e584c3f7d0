//! Loads a workspace's configuration, and loads it again whenever a file changes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::accounts::AccountSource;
use super::config::{self, Compilation, ConfigError, Files, OperationFiles, PRINCIPALS, SETTINGS};
use super::connectors::ConnectorFactory;
use super::directory::{CONFIG_DIRECTORIES, EXAMPLES_SUFFIX};
use super::history::{History, HistoryKind};
use super::operation_cache::OperationCache;
use super::snapshot::Snapshot;
use super::{GOVERNANCE, RECORDS, Tokens, Workspace, WorkspaceError, keys};
use crate::connector::sample;
use crate::gateway::{Config, ConfigLoadError, ConfigSource};
use crate::kernel::Keyring;
use crate::store::KeyCheckValues;

/// Compiles the files of one workspace. Unchanged operations and connectors are reused.
struct ConfigLoader {
    workspace: Workspace,
    connectors: ConnectorFactory,
    operation_cache: OperationCache,
    history: History,
    accounts: AccountSource,
    /// If true, neither the history nor the operation cache is saved.
    is_backup: bool,
    /// Whether operations on the sample systems are enabled.
    has_sample_systems: bool,
    /// Whether the workspace has their database.
    has_records: bool,
    /// The keys in force, on a shared store.
    published_keys: Option<KeyCheckValues>,
    /// The latest keyring that had the keys in force.
    published_keyring: Option<Keyring>,
}

impl ConfigLoader {
    fn new(workspace: &Workspace) -> Result<Self, WorkspaceError> {
        let is_backup = workspace.is_backup()?;
        let built_in = workspace.create_sample_connectors()?;
        let has_records = !built_in.is_empty();
        Ok(Self {
            workspace: workspace.clone_without_session(),
            connectors: ConnectorFactory::new(&workspace.dir, built_in, !is_backup),
            operation_cache: OperationCache::load(&workspace.dir),
            history: History::load(&workspace.dir, HistoryKind::Configuration),
            accounts: AccountSource::default(),
            is_backup,
            has_sample_systems: (workspace.find_shared_store()?)
                .is_none_or(|store| store.has_sample_systems),
            has_records,
            published_keys: None,
            published_keyring: None,
        })
    }

    /// Reads the configuration files, and the policies' examples if `with_examples` is true.
    fn read_snapshot(&self, with_examples: bool) -> Result<Snapshot, ConfigError> {
        let is_included = |name: &str| with_examples || !is_examples_file(name);
        Snapshot::read_configuration(&self.workspace.dir, &self.history.files, is_included)
    }

    /// Compiles `snapshot`, or a later one if a file that does not load is still being saved.
    fn compile(
        &mut self,
        mut snapshot: Snapshot,
        with_examples: bool,
    ) -> Result<(Snapshot, Result<Compilation, ConfigError>), ConfigError> {
        let started = Instant::now();
        loop {
            let result = self.compile_files(&snapshot.files);
            let errors = result.as_ref().map_or_else(std::slice::from_ref, |found| &found.errors);
            let mut names: Vec<&str> = errors.iter().map(|error| error.file.as_str()).collect();
            if !names.is_empty() && self.history.files.is_empty() {
                // Without a history, a just-removed file shows only as a change of its directory.
                names.extend(CONFIG_DIRECTORIES.map(|(name, ..)| name));
            }
            if !snapshot.wait_for_change(names, started) {
                self.operation_cache.evict_unused();
                if result.is_ok() && !self.is_backup {
                    self.operation_cache.save(&self.workspace.dir);
                    self.update_history(&snapshot.files, errors);
                }
                return Ok((snapshot, result));
            }
            snapshot = self.read_snapshot(with_examples)?;
        }
    }

    fn compile_files(&mut self, files: &Files) -> Result<Compilation, ConfigError> {
        let mut keys = keys::parse(files)?;
        // A shared store's keys are compared with the published ones.
        if !self.workspace.is_shared() {
            self.workspace.verify_keys(&keys)?;
        }
        if let Some(published) = &self.published_keys {
            // Executions that are in flight must not be recorded with a key that no other host has.
            let keyring = keys.select_keyring(published).or(self.published_keyring.take());
            self.published_keyring.clone_from(&keyring);
            keys.keyring = keyring.unwrap_or(keys.keyring);
        }
        let (connectors, mut connector_errors) = self.connectors.build_connectors(files);
        let unavailable = match self.has_records {
            true => {
                ConfigError::new(RECORDS, "the sample systems are unavailable on a shared store")
            }
            false => super::sample::create_missing_records_error(),
        };
        if !self.has_sample_systems || !self.has_records {
            connector_errors
                .extend(sample::CONNECTOR_NAMES.map(|name| (name.into(), unavailable.clone())));
        }
        let inputs =
            config::CompileInputs { files, previous: &self.history.files, connector_errors };
        let mut compilation =
            config::compile(inputs, keys.keyring, connectors, &self.operation_cache);
        // A missing database is an error only if an operation needs it.
        let is_reported = !self.has_records
            && (compilation.config.disabled.iter())
                .any(|operation| operation.cause == unavailable.to_string());
        compilation.errors.retain(|error| *error != unavailable);
        compilation.errors.extend(is_reported.then_some(unavailable));
        self.accounts.extend_config(&self.workspace, &mut compilation.config)?;
        Ok(compilation)
    }

    fn update_history(&mut self, files: &Files, errors: &[ConfigError]) {
        let mut valid_files = config::select_valid_files(files, &self.history.files, errors);
        valid_files.retain(|name, _| name != keys::FILE && !is_examples_file(name));
        self.history.save(valid_files);
    }
}

impl Workspace {
    /// Loads the current configuration without starting a gateway, so it also works on a backup.
    pub(crate) fn load_config(&self) -> Result<Arc<Config>, WorkspaceError> {
        Ok(ReloadingConfig::new(self)?.load()?)
    }

    /// Like [`Self::try_all_files`], and then revokes the tokens of removed principals.
    pub(super) fn compile_all_files(&self) -> Result<(Files, Compilation), WorkspaceError> {
        let result = self.try_all_files();
        // An error in the tokens is ignored here, because `check` reports it.
        drop(self.tokens().get_current());
        result
    }

    /// Reads and compiles every configuration file, the policies' examples included.
    pub(super) fn try_all_files(&self) -> Result<(Files, Compilation), WorkspaceError> {
        let mut loader = ConfigLoader::new(self)?;
        (loader.operation_cache, loader.has_sample_systems) = (OperationCache::default(), true);
        let (snapshot, result) = loader.compile(loader.read_snapshot(true)?, true)?;
        Ok((snapshot.files, result?))
    }
}

fn is_examples_file(name: &str) -> bool {
    name.starts_with("policy/") && name.ends_with(EXAMPLES_SUFFIX)
}

/// A configuration source that reloads whenever a file changes.
pub(super) struct ReloadingConfig {
    loader: ConfigLoader,
    tokens: Tokens,
    loaded: Option<(Snapshot, Result<Arc<Config>, ConfigError>)>,
    /// The files of the operations in `loaded`.
    operation_files: OperationFiles,
    read_count: u64,
}

impl ReloadingConfig {
    pub fn new(workspace: &Workspace) -> Result<Self, WorkspaceError> {
        let loader = ConfigLoader::new(workspace)?;
        Ok(Self {
            loader,
            tokens: workspace.tokens(),
            loaded: None,
            operation_files: Default::default(),
            read_count: 0,
        })
    }

    /// How many times it has read the files.
    pub fn read_count(&self) -> u64 {
        self.read_count
    }

    /// The files of the last load, unless they could not be listed.
    pub fn files(&self) -> Option<&Files> {
        self.loaded.as_ref().map(|(snapshot, _)| &snapshot.files)
    }

    /// Makes later loads sign with the newest key in `published`, and with no key that differs from it.
    pub fn set_published_keys(&mut self, published: &KeyCheckValues) {
        if self.loader.published_keys.as_ref() != Some(published) {
            (self.loader.published_keys, self.loaded) = (Some(published.clone()), None);
        }
    }

    /// While no file has changed, it costs one `stat` for each file.
    pub fn load(&mut self) -> Result<Arc<Config>, ConfigError> {
        self.discard_if_accounts_changed();
        if let Some((snapshot, config)) = &self.loaded
            && !snapshot.is_outdated()
        {
            return config.clone();
        }
        self.read_count += 1;
        let (previous, snapshot) = (self.loaded.take(), self.loader.read_snapshot(false)?);
        let loaded = match previous {
            Some((old, config)) if old.files == snapshot.files => (snapshot, config),
            _ => {
                let (snapshot, mut result) = self.loader.compile(snapshot, false)?;
                self.operation_files = result
                    .as_mut()
                    .map_or_default(|found| std::mem::take(&mut found.operation_files));
                // Loading the tokens revokes those of removed principals. Only `serve` fails on an
                // error in them. On a shared store, `config publish` revokes them.
                if !self.loader.workspace.is_shared() {
                    drop(self.tokens.get_current());
                }
                (snapshot, result.and_then(Compilation::into_config).map(Arc::new))
            }
        };
        let config = loaded.1.clone();
        // A database error can clear without any configuration file changing, so it is not cached.
        if !config.as_ref().is_err_and(|error| error.file == GOVERNANCE) {
            self.loaded = Some(loaded);
        }
        config
    }

    fn discard_if_accounts_changed(&mut self) {
        if self.loader.accounts.poll_changes(&self.loader.workspace) {
            self.loaded = None;
        }
    }

    /// Returns the loaded configuration, if it has an operation for each of `tools` and no file that
    /// those depend on has changed. The cost is independent of the number of other operations.
    fn find_unchanged(&self, tools: &BTreeSet<&str>) -> Option<Arc<Config>> {
        let (snapshot, Ok(config)) = self.loaded.as_ref()? else { return None };
        let mut names = vec![SETTINGS, PRINCIPALS, keys::FILE];
        names.extend(CONFIG_DIRECTORIES.map(|(name, ..)| name));
        for tool in tools {
            let paths = self.operation_files.get(&config.registry.get(tool)?.declaration().tool)?;
            names.extend(paths.iter().map(String::as_str));
        }
        (!snapshot.is_any_outdated(names.into_iter())).then(|| config.clone())
    }
}

impl ConfigSource for ReloadingConfig {
    fn load_current(&mut self) -> Result<Arc<Config>, ConfigLoadError> {
        self.load().map_err(ConfigLoadError::new)
    }

    fn load_for_tools(&mut self, tools: &BTreeSet<&str>) -> Result<Arc<Config>, ConfigLoadError> {
        self.discard_if_accounts_changed();
        self.find_unchanged(tools).map_or_else(|| self.load_current(), Ok)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_load_for_one_tool_checks_that_tools_files_and_no_other_operations() {
        let directory = tempfile::tempdir().unwrap();
        let workspace = Workspace::init(directory.path()).unwrap();
        let mut source = ReloadingConfig::new(&workspace).unwrap();
        let tools = BTreeSet::from(["case.add-note"]);
        for (name, is_dependency) in [
            ("countersign.toml", true),
            ("principals.toml", true),
            ("operations/case.add-note.toml", true),
            ("policy/case.add-note.cedar", true),
            ("operations/reverse_fee.toml", false),
            ("policy/reverse_fee.cedar", false),
        ] {
            // A snapshot of files that have just changed is always outdated.
            let before = loop {
                source.load().unwrap();
                if let Some(config) = source.find_unchanged(&tools) {
                    break config;
                }
            };
            assert!(source.find_unchanged(&BTreeSet::from(["unknown"])).is_none());
            let path = directory.path().join(name);
            fs::write(&path, fs::read_to_string(&path).unwrap() + "\n").unwrap();
            let after = source.load_for_tools(&tools).unwrap();
            assert_eq!(!Arc::ptr_eq(&before, &after), is_dependency, "{name}");
            assert!(!Arc::ptr_eq(&before, &source.load_current().unwrap()), "{name}");
        }
    }
}
