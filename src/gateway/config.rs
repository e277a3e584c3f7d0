//! The configuration that a gateway decides on, and how it is reloaded.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::error::Error;
use crate::connector::webhook::Webhook;
use crate::connector::{Behavior, Connector, Connectors};
use crate::kernel::oidc::OidcSettings;
use crate::kernel::{Declaration, Digest, Directory, Intent, Keyring, Limits, Registry, Request};
use crate::store::{StoreError, UnitOfWork};

/// Everything that decisions depend on, besides the facts.
pub struct Config {
    /// The operations and their policies.
    pub registry: Registry,
    /// The principals.
    pub directory: Directory,
    /// How people sign in, if they can. `directory` includes those who have.
    pub(crate) oidc: Option<Arc<OidcSettings>>,
    /// The limits on agents, and the lifetimes.
    pub limits: Limits,
    /// How long content is kept after its request ends; indefinitely if `None`.
    pub retention_seconds: Option<i64>,
    /// How long the output of a read is kept after its request ends.
    pub read_output_seconds: i64,
    /// The operations that are not in `registry` because their files do not load.
    pub disabled: Vec<DisabledOperation>,
    /// The secret keys.
    pub keys: Keyring,
    /// The systems that operations act upon.
    pub connectors: Connectors,
    /// The receivers of notifications.
    pub webhooks: Vec<Arc<Webhook>>,
    /// Changes whenever an operation, a policy, a principal or the time zone does.
    pub hash: Digest,
}

/// An operation whose file, policy or connector does not load.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DisabledOperation {
    /// Its tool name, or `None` if that cannot be read from its file.
    pub tool: Option<String>,
    /// Its `route`, if it has one that can be read.
    pub route: Option<String>,
    /// The error, with the file and the line. Only the administrator may see it.
    pub cause: String,
}

impl Config {
    pub(super) fn get_declaration(&self, request: &Request) -> Option<&Declaration> {
        Some(self.registry.get(&request.action()?.tool)?.declaration())
    }

    /// Why the operation for `tool` is disabled, if it is or may be.
    pub(super) fn get_load_error(&self, tool: &str) -> Option<&str> {
        if self.disabled.is_empty() || self.registry.get(tool).is_some() {
            return None;
        }
        let name = Declaration::to_provider_name(tool);
        let find = |expected: Option<&String>| {
            self.disabled.iter().find(|disabled| {
                disabled.tool.as_deref().map(Declaration::to_provider_name).as_ref() == expected
            })
        };
        find(Some(&name)).or_else(|| find(None)).map(|disabled| disabled.cause.as_str())
    }

    pub(super) fn get_behavior(&self, declared: &Declaration) -> Behavior {
        let connector = self.connectors.get(&declared.connector);
        connector.map_or_default(|connector| connector.behavior(declared))
    }

    pub(super) fn get_connector(&self, request: &Request) -> Option<&Arc<dyn Connector>> {
        self.connectors.get(&request.action()?.connector)
    }

    /// Whether `intent` was validated by the operation that this configuration has.
    pub(super) fn has_operation_of(&self, intent: &Intent) -> bool {
        let operation = self.registry.get(&intent.content().tool);
        operation.is_some_and(|operation| Arc::ptr_eq(operation, intent.operation()))
    }

    /// Validates the stored content of `request` again. Returns `None` if the content is erased, or
    /// if the operation was removed or would now do something else with that content.
    pub(super) fn validate_stored(
        &self,
        store: &mut UnitOfWork<'_>,
        request: &Request,
    ) -> Result<Option<Arc<Intent>>, StoreError> {
        let (Some(action), Some(content)) = (request.action(), store.get_content(request)?) else {
            return Ok(None);
        };
        let intent = self.registry.restore_intent(&content, action.digest);
        Ok(intent.inspect(|intent| intent.bind_actor(&request.actor)).map(Arc::new).filter(
            |intent| {
                let declared = intent.declaration();
                (&declared.connector, declared.writes) == (&action.connector, action.writes)
            },
        ))
    }
}

/// Why a [`ConfigSource`] has no valid configuration. The message may name files.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct ConfigLoadError(Arc<dyn std::error::Error + Send + Sync>);

impl ConfigLoadError {
    /// Wraps the source's own error.
    pub fn new(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self(Arc::new(error))
    }
}

/// Where a gateway reads its configuration. It is called before every batch and every query.
pub trait ConfigSource: Send {
    /// Returns the current configuration, or why it does not load.
    fn load_current(&mut self) -> Result<Arc<Config>, ConfigLoadError>;

    /// Like [`Self::load_current`], but the operations other than `tools` may be out of date.
    fn load_for_tools(&mut self, _tools: &BTreeSet<&str>) -> Result<Arc<Config>, ConfigLoadError> {
        self.load_current()
    }

    /// How the files or keys of the last load differ from those in force on a shared store. Any
    /// caller may read the result.
    fn describe_mismatch(&self) -> Option<String> {
        None
    }
}

/// The configuration for one batch or one query.
#[derive(Clone)]
pub(super) struct ConfigSnapshot {
    /// The latest configuration that loaded. While there is an `error`, it is used to seal receipts
    /// and to show requests, but never to decide them.
    pub config: Arc<Config>,
    pub error: Option<String>,
    /// See [`ConfigSource::describe_mismatch`]. With one there is an `error` too, and this gateway
    /// only finishes the executions that it has claimed.
    pub mismatch: Option<String>,
}

/// Whether the configuration has what is needed to decide a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Availability {
    Available,
    /// A file that the request depends on does not load.
    Broken,
    /// The request's operation or principal has been removed.
    Missing,
}

impl ConfigSnapshot {
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.config, &other.config) && self.error == other.error
    }

    pub fn require_in_force(&self) -> Result<(), Error> {
        self.mismatch.clone().map_or(Ok(()), |cause| Err(Error::NotInForce(cause)))
    }

    pub fn get_availability(&self, request: &Request) -> Availability {
        let tool = request.action().map_or("", |action| &action.tool);
        if self.error.is_some() || self.config.get_load_error(tool).is_some() {
            Availability::Broken
        } else if self.config.registry.get(tool).is_none()
            || !self.config.directory.contains_request_actor(request)
        {
            Availability::Missing
        } else {
            Availability::Available
        }
    }
}

/// Shares one source between the engine, the readers and the clients.
pub(super) struct ConfigCache {
    source: Mutex<Box<dyn ConfigSource>>,
    last: Mutex<ConfigSnapshot>,
}

impl ConfigCache {
    pub fn new(mut source: Box<dyn ConfigSource>) -> Result<Self, ConfigLoadError> {
        // A source that has just loaded every operation need not check their files again.
        let config = source.load_for_tools(&BTreeSet::new())?;
        let mismatch = source.describe_mismatch();
        let last = Mutex::new(ConfigSnapshot { config, error: mismatch.clone(), mismatch });
        Ok(Self { source: Mutex::new(source), last })
    }

    /// Checks the source for changes, and returns the current configuration.
    pub fn load(&self) -> ConfigSnapshot {
        self.load_for_tools(None)
    }

    /// Like [`Self::load`]. If `tools` is given, other operations may be out of date.
    pub fn load_for_tools(&self, tools: Option<&BTreeSet<&str>>) -> ConfigSnapshot {
        let mut source = self.source.lock();
        let result = match tools {
            Some(tools) => source.load_for_tools(tools),
            None => source.load_current(),
        };
        let mut last = self.last.lock();
        last.mismatch = source.describe_mismatch();
        let error = result.map(|config| last.config = config).err().map(|error| error.to_string());
        last.error = error.or_else(|| last.mismatch.clone());
        last.clone()
    }

    /// Returns the result of the last [`Self::load`], without checking for changes.
    pub fn get_last(&self) -> ConfigSnapshot {
        self.last.lock().clone()
    }
}
