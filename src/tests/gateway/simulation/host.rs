//! A simulated host: one gateway with its own clock and its own view of the configuration.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use countersign::gateway::{Config, ConfigLoadError, ConfigSource, Stepper};
use countersign::kernel::{Registry, Timestamp};
use countersign::workspace::{Files, Sandbox, sample};
use fastrand::Rng;

pub type LoadResult = Result<Arc<Config>, ConfigLoadError>;

/// The duration of a worker's lease.
pub const LEASE_SECONDS: i64 = 4;

/// A host's clock. It differs from the sandbox's time by an offset that drifts and steps.
#[derive(Clone)]
pub struct SkewedClock {
    milliseconds: Arc<AtomicI64>,
    /// The milliseconds that it gains in each second.
    drift: i64,
    /// The largest offset in either direction, in milliseconds.
    max_offset: i64,
}

impl SkewedClock {
    /// Creates a clock that is always within `max_offset_seconds` of the sandbox's time.
    pub fn new(random: &mut Rng, sandbox: &Sandbox, max_offset_seconds: i64) -> Self {
        let clock = Self {
            milliseconds: Arc::new(sandbox.now().0.into()),
            drift: random.i64(-20..=20),
            max_offset: max_offset_seconds * 1000,
        };
        clock.step(random, sandbox);
        clock
    }

    pub fn now(&self) -> Timestamp {
        Timestamp(self.milliseconds.load(Ordering::Relaxed))
    }

    /// Sets the clock forwards or backwards, by up to a random one of three magnitudes.
    pub fn step(&self, random: &mut Rng, sandbox: &Sandbox) {
        let magnitude = random.choice([1000, 10_000, self.max_offset]).unwrap();
        self.add_milliseconds(random.i64(-magnitude..=magnitude), sandbox);
    }

    fn add_milliseconds(&self, milliseconds: i64, sandbox: &Sandbox) {
        let offset = self.now().0 + milliseconds - sandbox.now().0;
        let offset = offset.clamp(-self.max_offset, self.max_offset);
        self.milliseconds.store(sandbox.now().0 + offset, Ordering::Relaxed);
    }
}

/// Advances the sandbox's time by `seconds`, and each of `clocks` at its own rate.
pub fn advance_clocks(sandbox: &Sandbox, clocks: &[SkewedClock], seconds: i64) {
    sandbox.advance_clock(seconds);
    clocks.iter().for_each(|clock| clock.add_milliseconds(seconds * (1000 + clock.drift), sandbox));
}

#[derive(Clone)]
struct ConfigView(Arc<Mutex<LoadResult>>);

impl ConfigSource for ConfigView {
    fn load_current(&mut self) -> LoadResult {
        self.0.lock().unwrap().clone()
    }
}

/// A gateway process. `S` holds the settings from which a simulation builds a configuration.
pub struct Host<S> {
    pub gateway: Stepper,
    pub clock: SkewedClock,
    /// The settings of the configuration that `gateway` loads.
    pub settings: S,
    config_view: ConfigView,
}

impl<S> Host<S> {
    pub fn start(
        sandbox: &mut Sandbox,
        clock: SkewedClock,
        settings: S,
        config: LoadResult,
    ) -> Self {
        let (config_view, gateway_clock) = (ConfigView(Arc::new(config.into())), clock.clone());
        let mut gateway = sandbox
            .start_gateway_with(
                Arc::new(move || gateway_clock.now()),
                Box::new(config_view.clone()),
            )
            .unwrap();
        gateway.enable_early_reads();
        Self { gateway, clock, settings, config_view }
    }

    /// Makes `config` the result of the gateway's next load.
    pub fn set_config(&mut self, settings: S, config: LoadResult) {
        self.settings = settings;
        *self.config_view.0.lock().unwrap() = config;
    }
}

/// Returns the configuration in `create_files()`, with the keys and the connectors of `sandbox`.
/// The files are compiled once for each `cache_key`, and the result is shared by all seeds.
pub fn build_config(
    sandbox: &Sandbox,
    cache_key: String,
    create_files: impl FnOnce() -> Files,
) -> LoadResult {
    static CACHE: Mutex<BTreeMap<String, LoadResult>> = Mutex::new(BTreeMap::new());
    let compile = || {
        let mut compiler =
            Sandbox::with_files(0, sample::files(), |connectors| connectors).unwrap();
        // A broken operation is only disabled, so `config` tells whether the files load.
        drop(compiler.configure(|files| *files = create_files()));
        compiler.config().map_err(ConfigLoadError::new)
    };
    let compiled = CACHE.lock().unwrap().entry(cache_key).or_insert_with(compile).clone()?;
    let (base, mut registry) = (sandbox.config().unwrap(), Registry::default());
    compiled.registry.iter().for_each(|operation| assert!(registry.add(operation.clone()).is_ok()));
    Ok(Arc::new(Config {
        registry,
        directory: compiled.directory.clone(),
        disabled: compiled.disabled.clone(),
        keys: base.keys.clone(),
        connectors: base.connectors.clone(),
        webhooks: compiled.webhooks.clone(),
        ..*compiled
    }))
}
