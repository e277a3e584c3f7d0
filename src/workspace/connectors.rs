//! Builds the connectors to external systems from a workspace's `connectors/` directory. A sandbox
//! has no directory, so it cannot use this module.

mod log;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::config::{self, ConfigError, Files};
use crate::connector::failure_log::FailureLog;
use crate::connector::http::Http;
use crate::connector::mcp::{Mcp, Pins};
use crate::connector::sample::CONNECTOR_NAMES;
use crate::connector::{Connector, Connectors, Kind, Settings};
use crate::logging::Logger;

/// Builds a workspace's connectors. A connector and its connections are reused until its files
/// change.
pub(super) struct ConnectorFactory {
    directory: PathBuf,
    built_in: Connectors,
    /// Writes `connectors.log`, unless the workspace must not be modified.
    logger: Option<Logger>,
    cache: BTreeMap<String, (ConnectorFiles, Arc<dyn Connector>)>,
}

/// The parsed `.toml` and `.lock` files of a connector.
type ConnectorFiles = (Settings, Pins);

pub(super) fn format_settings_path(name: &str) -> String {
    format!("connectors/{name}.toml")
}

pub(super) fn format_pins_path(name: &str) -> String {
    format!("connectors/{name}.lock")
}

/// The names of the connectors that have a file.
pub(super) fn list_names(files: &Files) -> impl Iterator<Item = &str> {
    files.keys().filter_map(|file| file.strip_circumfix("connectors/", ".toml"))
}

pub(super) fn load_pins(files: &Files, name: &str) -> Result<Pins, ConfigError> {
    let file = format_pins_path(name);
    if files.contains_key(&file) { config::parse(files, &file) } else { Ok(Pins::new()) }
}

impl ConnectorFactory {
    pub fn new(directory: &Path, built_in: Connectors, is_logged: bool) -> Self {
        let logger = is_logged.then(|| log::create_logger(directory));
        Self { directory: directory.to_owned(), built_in, logger, cache: BTreeMap::new() }
    }

    /// Returns the connectors that load, and the error of each other one, by name. It opens no
    /// connection.
    pub fn build_connectors(
        &mut self,
        files: &Files,
    ) -> (Connectors, BTreeMap<String, ConfigError>) {
        self.cache.retain(|name, _| files.contains_key(&format_settings_path(name)));
        let (mut connectors, mut errors) = (self.built_in.clone(), BTreeMap::new());
        for name in list_names(files) {
            match self.build_connector(files, name) {
                Ok(connector) => drop(connectors.insert(name.to_owned(), connector)),
                Err(error) => drop(errors.insert(name.to_owned(), error)),
            }
        }
        (connectors, errors)
    }

    pub fn build_connector(
        &mut self,
        files: &Files,
        name: &str,
    ) -> Result<Arc<dyn Connector>, ConfigError> {
        let file = format_settings_path(name);
        if CONNECTOR_NAMES.contains(&name) {
            return Err(ConfigError::new(&file, "a sample system has this name; rename the file"));
        }
        let settings: Settings = config::parse(files, &file)?;
        // Only an import reads the pins of an HTTP connector.
        let pins = if settings.kind == Kind::Mcp { load_pins(files, name)? } else { Pins::new() };
        let source: ConnectorFiles = (settings, pins);
        if let Some((_, connector)) = self.cache.get(name).filter(|(old, _)| *old == source) {
            return Ok(connector.clone());
        }
        let (settings, pins) = &source;
        let log: FailureLog = match &self.logger {
            Some(logger) => log::create_failure_log(logger.clone(), name.to_owned()),
            None => Box::new(|_| ()),
        };
        let connector = match settings.kind {
            Kind::Http => Http::new(settings, &self.directory, log).map(|http| Arc::new(http) as _),
            Kind::Mcp => {
                Mcp::new(settings, pins.clone(), &self.directory, log).map(|mcp| Arc::new(mcp) as _)
            }
        };
        let connector: Arc<dyn Connector> =
            connector.map_err(|message| config::create_config_error(files, &file, &message))?;
        self.cache.insert(name.to_owned(), (source, connector.clone()));
        Ok(connector)
    }
}
