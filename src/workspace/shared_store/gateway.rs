//! Builds a gateway's dependencies on a shared store.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::publication::Manifest;
use super::settings::SharedStore;
use crate::gateway::{Config, ConfigLoadError, ConfigSource, GatewayDependencies, Liveness};
use crate::kernel::WorkerId;
use crate::logging::GATEWAY_TARGET;
use crate::store::StoreError;
use crate::store::postgres::{Documents, Monitor, SharedDatabase};
use crate::workspace::loader::ReloadingConfig;
use crate::workspace::{Workspace, WorkspaceError, generate_salt_secret, generate_seed};

/// How long the result of a query about a worker is reused.
const LIVENESS_CACHE_DURATION: Duration = Duration::from_millis(500);

impl Workspace {
    pub(in crate::workspace) fn build_shared_dependencies(
        &self,
        shared: &SharedStore,
    ) -> Result<GatewayDependencies, WorkspaceError> {
        let (database, mut files) = (shared.database.clone(), ReloadingConfig::new(self)?);
        files.set_published_keys(&Manifest::read(&*database.get_documents()?)?.keys);
        files.load()?;
        let (workspace, store) = (self.clone(), shared.clone());
        let recover = move || {
            workspace.recover_shared_store(&store).map(drop).map_err(|error| error.to_string())
        };
        // This keeps the host's copy of the tokens current, and shares the revocations in it.
        let workspace = self.clone();
        let load_tokens = move || drop(workspace.tokens().get_current());
        let monitor = Monitor::start(&database, recover, load_tokens).map_err(StoreError::from)?;
        Ok(GatewayDependencies {
            backend: Box::new(shared.open()?),
            location: shared.location(),
            config_source: Box::new(PublishedConfig {
                files,
                database: database.clone(),
                published: None,
                comparison: None,
            }),
            liveness: Box::new(LeaseLiveness {
                monitor,
                database: database.clone(),
                own_workers: BTreeSet::new(),
                cache: HashMap::new(),
            }),
            clock: Arc::new(move || database.now()),
            seed: generate_seed(),
            salt_secret: generate_salt_secret()?,
        })
    }
}

/// This host's files, compared with the configuration in force.
struct PublishedConfig {
    files: ReloadingConfig,
    database: Arc<SharedDatabase>,
    /// The documents that were seen last, and their manifest.
    published: Option<(Arc<Documents>, Manifest)>,
    /// The [`ReloadingConfig::read_count`] at the last comparison, and the files that differed.
    comparison: Option<(u64, Vec<String>)>,
}

impl PublishedConfig {
    fn load_with(
        &mut self,
        load: impl FnOnce(&mut ReloadingConfig) -> Result<Arc<Config>, ConfigLoadError>,
    ) -> Result<Arc<Config>, ConfigLoadError> {
        let documents = self.database.get_documents().map_err(ConfigLoadError::new)?;
        let is_republished =
            self.published.as_ref().is_none_or(|(old, _)| !Arc::ptr_eq(old, &documents));
        let (_, manifest) = match &mut self.published {
            Some(published) if !is_republished => published,
            published => {
                let manifest = Manifest::read(&documents).map_err(ConfigLoadError::new)?;
                published.insert((documents, manifest))
            }
        };
        self.files.set_published_keys(&manifest.keys);
        // After a publication, a file of any operation may have changed since it was last checked.
        let result = if is_republished { self.files.load_current() } else { load(&mut self.files) };
        let read_count = self.files.read_count();
        if is_republished || self.comparison.as_ref().is_none_or(|(old, _)| *old != read_count) {
            let names =
                manifest.list_differences(self.files.files().unwrap_or(&Default::default()));
            if !names.is_empty() && self.comparison.as_ref().is_none_or(|(_, old)| *old != names) {
                let error = format!("these files differ from those in force: {}", names.join(", "));
                tracing::error!(target: GATEWAY_TARGET, event = "configuration-not-in-force", error = %error);
            }
            self.comparison = Some((read_count, names));
        }
        result
    }
}

impl ConfigSource for PublishedConfig {
    fn load_current(&mut self) -> Result<Arc<Config>, ConfigLoadError> {
        self.load_with(ReloadingConfig::load_current)
    }

    fn load_for_tools(&mut self, tools: &BTreeSet<&str>) -> Result<Arc<Config>, ConfigLoadError> {
        self.load_with(|files| files.load_for_tools(tools))
    }

    /// It names a directory in place of its files, whose names would disclose the operations.
    fn describe_mismatch(&self) -> Option<String> {
        let (_, names) = self.comparison.as_ref().filter(|(_, names)| !names.is_empty())?;
        let mut parts: Vec<&str> =
            names.iter().filter_map(|name| name.split_inclusive('/').next()).collect();
        parts.dedup();
        Some(format!("it differs in {}", parts.join(", ")))
    }
}

/// Another host's worker can send commands until its lease ends, whether or not it is connected.
struct LeaseLiveness {
    monitor: Monitor,
    database: Arc<SharedDatabase>,
    /// Every worker id that this gateway has used. It revokes a worker's send guards before it
    /// switches to a new id.
    own_workers: BTreeSet<WorkerId>,
    cache: HashMap<WorkerId, (Instant, bool)>,
}

impl Liveness for LeaseLiveness {
    fn register(&mut self, worker: WorkerId) {
        self.own_workers.insert(worker);
        self.monitor.set_worker(worker);
    }

    fn deregister(&mut self) {
        self.monitor.set_worker(WorkerId(0));
    }

    fn is_dead(&mut self, worker: WorkerId) -> bool {
        self.cache.retain(|_, (time, _)| time.elapsed() < LIVENESS_CACHE_DURATION);
        let query =
            || (Instant::now(), matches!(self.database.is_worker_running(worker), Ok(false)));
        self.own_workers.contains(&worker) || self.cache.entry(worker).or_insert_with(query).1
    }

    fn may_release_lease(&mut self, worker: WorkerId, has_lease_ended: bool) -> bool {
        self.own_workers.contains(&worker) || has_lease_ended && self.is_dead(worker)
    }
}
