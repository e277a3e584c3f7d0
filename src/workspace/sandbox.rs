//! An in-memory workspace with a manual clock. Ids and keys derive from a seed, so runs are
//! deterministic. It accesses no file, so those keys cannot reach a real workspace. Every connector
//! other than the samples is a `StubConnector`.

mod record_text;
mod stub_connector;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use secrecy::SecretBox;

use self::stub_connector::StubConnector;
use super::config::{self, ConfigError, Files};
use super::operation_cache::OperationCache;
use super::{GOVERNANCE, RECORDS, WorkspaceError, sample};
use crate::connector::Connectors;
use crate::connector::sample::{self as systems, Records, RecordsError};
use crate::gateway::{
    Config, ConfigLoadError, ConfigSource, Error, GatewayDependencies, Liveness, Local, Stepper,
};
use crate::kernel::{Channel, Declaration, Digest, Keyring, Timestamp, WorkerId};
use crate::store::{Location, Store};

/// 2030-01-15T12:00:00Z.
const START_TIME_MILLISECONDS: i64 = 1_894_708_800_000;

/// Shared by all sandboxes, because compiling a policy takes longer than a typical run.
static OPERATION_CACHE: LazyLock<OperationCache> = LazyLock::new(OperationCache::default);
static NEXT_SANDBOX_ID: AtomicU64 = AtomicU64::new(0);

/// The real gateway, store, policies and sample systems, driven one step at a time.
pub struct Sandbox {
    state: SandboxState,
    /// The gateway that [`Sandbox::client`] and [`Sandbox::step`] use.
    pub gateway: Stepper,
}

struct SandboxState {
    rng: fastrand::Rng,
    now: Arc<AtomicI64>,
    files: Files,
    /// The last valid text of each file.
    valid_files: Files,
    keys: Keyring,
    connectors: Connectors,
    stub_connector: Arc<StubConnector>,
    config: SharedConfigSource,
    live_workers: Arc<Mutex<BTreeSet<WorkerId>>>,
    location: Location,
    /// Keeps the database in memory while no gateway has it open.
    store: Store,
    records: Arc<Records>,
}

impl Sandbox {
    /// Creates a sandbox with the sample configuration.
    pub fn new(seed: u64) -> Result<Self, WorkspaceError> {
        Self::with_files(seed, sample::files(), |connectors| connectors)
    }

    /// Creates a sandbox with the configuration `files` and the sample records. `connect` receives
    /// the sample connectors, and may wrap them or add others.
    pub fn with_files(
        seed: u64,
        files: Files,
        connect: impl FnOnce(Connectors) -> Connectors,
    ) -> Result<Self, WorkspaceError> {
        Self::with_store(None, seed, files, connect)
    }

    /// Like [`Sandbox::with_files`], on the empty store at `location` if there is one.
    pub fn with_store(
        location: Option<Location>,
        seed: u64,
        files: Files,
        connect: impl FnOnce(Connectors) -> Connectors,
    ) -> Result<Self, WorkspaceError> {
        let sandbox_id = NEXT_SANDBOX_ID.fetch_add(1, Ordering::Relaxed);
        let locate_in_memory = |name| Location::Memory(format!("{sandbox_id}-{name}"));
        let location = location.unwrap_or_else(|| locate_in_memory(GOVERNANCE));
        let records = locate_in_memory(RECORDS);
        let records = Arc::new(
            Records::open(&records).map_err(|error| WorkspaceError::Database(RECORDS, error))?,
        );
        sample::import_records(&records)?;
        let derive_key = |purpose| {
            SecretBox::new(Box::new(Digest::from_fields(purpose, &[&seed.to_be_bytes()]).0))
        };
        let keys = Keyring::new(
            &derive_key("sandbox fingerprint"),
            &BTreeMap::from([(1, derive_key("sandbox signing"))]),
        );
        let mut state = SandboxState {
            rng: fastrand::Rng::with_seed(seed),
            now: Arc::new(AtomicI64::new(START_TIME_MILLISECONDS)),
            files,
            valid_files: Files::new(),
            keys: keys
                .ok_or_else(|| ConfigError::new(super::keys::FILE, "there is no signing key"))?,
            connectors: connect(systems::create_connectors(&records)),
            stub_connector: Arc::new(StubConnector::new(records.clone())),
            config: SharedConfigSource(Arc::new(Mutex::new(Err(ConfigLoadError::new(
                std::io::Error::other("not compiled yet"),
            ))))),
            live_workers: Arc::default(),
            store: Store::open(&location)
                .map_err(|error| WorkspaceError::Database(GOVERNANCE, error))?,
            location,
            records,
        };
        state.compile()?;
        Ok(Self { gateway: Stepper::new(state.create_dependencies()?)?, state })
    }

    /// Creates a client of [`Sandbox::gateway`] for the principal `id`. Its calls complete as the
    /// sandbox is stepped.
    pub fn client(&self, id: &str) -> Result<Local, Error> {
        self.gateway.client(id, Channel::Library)
    }

    /// Advances every request by one stage. Returns whether any work was done.
    #[cfg(test)]
    pub fn step(&mut self) -> bool {
        self.gateway.step()
    }

    /// Runs a sweep, and steps until no work is left.
    #[cfg(test)]
    pub fn run(&mut self) {
        self.gateway.run();
        drop(self.gateway.sweep());
        self.gateway.run();
    }

    /// The sandbox's current time.
    pub fn now(&self) -> Timestamp {
        Timestamp(self.state.now.load(Ordering::Relaxed))
    }

    /// Advances the clock by `seconds`.
    #[cfg(test)]
    pub fn advance_clock(&self, seconds: i64) {
        self.advance_to(self.now().plus_seconds(seconds));
    }

    /// Sets the clock.
    pub fn advance_to(&self, time: Timestamp) {
        self.state.now.store(time.0, Ordering::Relaxed);
    }

    /// The sample systems' records, for direct access.
    pub fn records(&self) -> &Arc<Records> {
        &self.state.records
    }

    /// Reads the text of record `id`, which operations on a stub connector show as `{$current}`.
    pub fn get_text(&self, id: &str) -> Result<String, RecordsError> {
        Ok(record_text::get_text(&self.records().get_record(id)?).to_owned())
    }

    /// Sets the text of record `id` and increments its version. A missing record is created.
    pub fn set_text(&self, id: &str, text: &str) -> Result<(), RecordsError> {
        record_text::set_text(self.records(), id, text)
    }

    /// Counts the writes to `resource`, or to all resources if it is `None`.
    pub fn count_effects(&self, resource: Option<&str>) -> Result<usize, RecordsError> {
        let mut count = self.state.stub_connector.count_effects(resource);
        self.records().for_each_record(|record| {
            count +=
                if resource.is_none_or(|id| id == record.id) { record.effects.len() } else { 0 };
            Ok::<_, RecordsError>(())
        })?;
        Ok(count)
    }

    /// The configuration, if its files load.
    pub fn config(&self) -> Result<Arc<Config>, Error> {
        self.state.config.0.lock().clone().map_err(|error| Error::Configuration(error.to_string()))
    }

    /// The governance store and its keys, for [`crate::gateway::audit`].
    pub fn store_and_keys(&mut self) -> (&mut Store, &Keyring) {
        (&mut self.state.store, &self.state.keys)
    }

    /// The configuration files.
    pub fn files(&self) -> &Files {
        &self.state.files
    }

    /// Applies `change` to the configuration files and recompiles them. It returns the first error,
    /// and operations that depend on an invalid file are disabled.
    pub fn configure(&mut self, change: impl FnOnce(&mut Files)) -> Result<(), ConfigError> {
        change(&mut self.state.files);
        self.state.compile()
    }

    /// Starts another gateway on the same workspace, as a second process would. Drop or replace a
    /// gateway to simulate a crash; its clients then stop working.
    pub fn start_gateway(&mut self) -> Result<Stepper, Error> {
        Stepper::new(self.state.create_dependencies()?)
    }

    /// Like [`Sandbox::start_gateway`], but the gateway reads `clock` and `config_source` instead of
    /// the sandbox's time and files, as a process on another host would.
    #[cfg(test)]
    pub fn start_gateway_with(
        &mut self,
        clock: crate::gateway::Clock,
        config_source: Box<dyn ConfigSource>,
    ) -> Result<Stepper, Error> {
        let defaults = self.state.create_dependencies()?;
        Stepper::new(GatewayDependencies { clock, config_source, ..defaults })
    }
}

impl SandboxState {
    fn compile(&mut self) -> Result<(), ConfigError> {
        let mut connectors = self.connectors.clone();
        let operations = self.files.keys().filter(|file| file.starts_with("operations/"));
        // `config::compile` reports the files that do not parse.
        for declaration in operations
            .flat_map(|file| config::parse::<Declaration>(&self.files, file))
            .filter(|declaration| !declaration.is_caller_executed())
        {
            connectors.entry(declaration.connector).or_insert_with(|| self.stub_connector.clone());
        }
        let (files, previous) = (&self.files, &self.valid_files);
        let inputs = config::CompileInputs { files, previous, connector_errors: BTreeMap::new() };
        let compilation = config::compile(inputs, self.keys.clone(), connectors, &OPERATION_CACHE);
        let errors = compilation.errors.clone();
        self.valid_files = config::select_valid_files(files, previous, &errors);
        *self.config.0.lock() =
            compilation.into_config().map(Arc::new).map_err(ConfigLoadError::new);
        errors.into_iter().next().map_or(Ok(()), Err)
    }

    fn create_dependencies(&mut self) -> Result<GatewayDependencies, Error> {
        let (now, seed) = (self.now.clone(), self.rng.u64(..));
        Ok(GatewayDependencies {
            backend: Box::new(Store::open(&self.location)?),
            location: self.location.clone(),
            config_source: Box::new(self.config.clone()),
            clock: Arc::new(move || Timestamp(now.load(Ordering::Relaxed))),
            liveness: Box::new(InMemoryLiveness {
                live_workers: self.live_workers.clone(),
                own_worker: None,
            }),
            seed,
            salt_secret: u128::from(seed).to_be_bytes().into(),
        })
    }
}

#[derive(Clone)]
struct SharedConfigSource(Arc<Mutex<Result<Arc<Config>, ConfigLoadError>>>);

impl ConfigSource for SharedConfigSource {
    fn load_current(&mut self) -> Result<Arc<Config>, ConfigLoadError> {
        self.0.lock().clone()
    }
}

struct InMemoryLiveness {
    live_workers: Arc<Mutex<BTreeSet<WorkerId>>>,
    own_worker: Option<WorkerId>,
}

impl Liveness for InMemoryLiveness {
    fn register(&mut self, worker: WorkerId) {
        self.deregister();
        self.own_worker = Some(worker);
        self.live_workers.lock().insert(worker);
    }

    fn deregister(&mut self) {
        self.own_worker.take().map(|worker| self.live_workers.lock().remove(&worker));
    }

    fn is_dead(&mut self, worker: WorkerId) -> bool {
        !self.live_workers.lock().contains(&worker)
    }
}

impl Drop for InMemoryLiveness {
    fn drop(&mut self) {
        self.deregister();
    }
}
