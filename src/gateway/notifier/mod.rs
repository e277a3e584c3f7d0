//! Delivers the outbox to the webhooks, on a thread of its own. No request ever waits for it.
//!
//! Of the servers on one store, the holder of the outbox's lease delivers. The lease is taken when
//! there is work, and ends a few seconds after the last, so an idle server takes no lock. Attempts
//! are counted only in memory: after a takeover or a restart, every notification is due at once.

mod dispatcher;
mod metrics;
mod queue;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use prometheus_client::registry::Registry;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::dispatcher::Dispatcher;
use self::metrics::WebhookMetrics;
use super::handle::GatewayHandle;
use super::running::Gateway;
use super::supervision::run_supervised;

/// The minimum time between the starts of two passes, which bounds their cost under load.
const MIN_PASS_INTERVAL: Duration = Duration::from_millis(10);
/// How often the clock and the configuration are checked while nothing is committed.
const TIMER_INTERVAL: Duration = Duration::from_millis(250);
/// The delay of the next pass after an error of the store.
const ERROR_DELAY: Duration = Duration::from_millis(500);
/// How long a stopping server waits for the attempts in flight.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

/// Delivers until it is dropped, which must happen before its gateway is.
pub struct Notifier {
    metrics: WebhookMetrics,
    stop: CancellationToken,
    thread: Option<JoinHandle<()>>,
}

/// What the attempts of every webhook share.
#[derive(Clone)]
struct Environment {
    runtime: &'static Handle,
    /// The directory against which the credentials' paths are resolved.
    workspace: Arc<Path>,
    /// Notified when an attempt ends.
    completions: Arc<Notify>,
    metrics: WebhookMetrics,
}

impl Notifier {
    pub fn start(gateway: &Gateway, workspace: &Path) -> io::Result<Self> {
        let (metrics, stop) = (WebhookMetrics::default(), CancellationToken::new());
        let environment = Environment {
            runtime: crate::runtime::get_handle()?,
            workspace: workspace.into(),
            completions: Arc::default(),
            metrics: metrics.clone(),
        };
        let (handle, thread_stop) = (gateway.handle.clone(), stop.clone());
        let run = move || {
            run_supervised("notifier", &handle.inbox, || {
                run_passes(&handle, &environment, &thread_stop)
            });
        };
        let thread = thread::Builder::new().name("notifier".into()).spawn(run)?;
        Ok(Self { metrics, stop, thread: Some(thread) })
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.metrics.register(registry);
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        self.stop.cancel();
        drop(self.thread.take().map(JoinHandle::join));
    }
}

fn run_passes(handle: &GatewayHandle, environment: &Environment, stop: &CancellationToken) {
    let (context, mut changes) = (&handle.context, handle.changes.subscribe());
    let mut dispatcher = Dispatcher::new(context.clone(), environment.clone());
    let mut last_error = None;
    while !stop.is_cancelled() {
        changes.mark_unchanged();
        let started = Instant::now();
        let result = handle.readers.with_store(|store| dispatcher.run_pass(store?));
        let message = result.as_ref().err().map(ToString::to_string);
        if let Some(error) = message.as_ref().filter(|_| message != last_error) {
            tracing::error!(event = "outbox-failed", error = %error);
        }
        last_error = message;
        let interval = if result.is_ok() { MIN_PASS_INTERVAL } else { ERROR_DELAY };
        let next_pass_time = result.unwrap_or_else(|_| Some(context.now()));
        environment.runtime.block_on(stop.run_until_cancelled(async {
            tokio::time::sleep_until((started + interval).into()).await;
            while !dispatcher.has_outdated_config() {
                let delay = next_pass_time.map_or(TIMER_INTERVAL, |time| {
                    Duration::from_millis(
                        time.0.saturating_sub(context.now().0).max(0).cast_unsigned(),
                    )
                });
                if delay.is_zero() {
                    break;
                }
                tokio::select! {
                    _ = changes.changed(), if dispatcher.is_enabled() => break,
                    () = environment.completions.notified() => break,
                    () = tokio::time::sleep(delay.min(TIMER_INTERVAL)) => {}
                }
            }
        }));
    }
    let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
    while dispatcher.collect_results() && Instant::now() < deadline {
        thread::sleep(MIN_PASS_INTERVAL);
    }
    // After an error the lease ends by itself, and the last deliveries are repeated.
    drop(handle.readers.with_store(|store| dispatcher.release_lease(store?)));
}
