//! Drives the engine and the sweeper, each on its own thread.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Registry, Unit};

use super::config::Config;
use super::context::Context;
use super::dependencies::GatewayDependencies;
use super::dispatch::{dispatch_call, dispatch_probe};
use super::early_read::REQUIRED_CREDIT;
use super::engine::{BatchOutput, Engine};
use super::error::Error;
use super::handle::{Executor, GatewayHandle};
use super::local::Local;
use super::messages::{Input, SweepToken};
use super::pending::Pending;
use super::supervision::run_supervised;
use super::sweep::{SweepRequest, SweepScope, Sweeper};
use crate::kernel::{
    Channel, Fingerprint, ManualResolution, Outcome, Proposal, Request, RequestId, Timestamp,
};
use crate::runtime;

/// The interval of routine sweeps, and of the engine's check for timed work.
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// How often the engine checks for other processes' commits, if nothing here waits for one.
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(25);
/// The same interval on a shared store, where a check reads only what its monitor has received.
const SHARED_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The same interval while a client or a resource queue waits for another process.
const ACTIVE_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// A batch of this many inputs is a burst.
const MIN_BURST_SIZE: usize = 4;
/// After a burst on a shared store, the engine lets the next batch fill up for as long as the last
/// one held the lock, but no longer than this. A batch there costs two round trips, and meanwhile the
/// lock is free for another host.
const MAX_BURST_WAIT: Duration = Duration::from_millis(10);

type ThreadBody = Box<dyn FnOnce(&Arc<GatewayHandle>) + Send>;

/// A running gateway. It sweeps continually. Dropping it waits for the executions in progress.
pub struct Gateway {
    pub(super) handle: Arc<GatewayHandle>,
    threads: Vec<JoinHandle<()>>,
}

impl Gateway {
    /// Starts a gateway.
    pub(crate) fn start(dependencies: GatewayDependencies) -> Result<Self, Error> {
        Self::start_with(dependencies, false)
    }

    /// Starts a gateway for a short-lived command. Its routine sweeps probe external systems only
    /// for requests that arrive after it has started.
    pub(crate) fn start_for_command(dependencies: GatewayDependencies) -> Result<Self, Error> {
        Self::start_with(dependencies, true)
    }

    fn start_with(dependencies: GatewayDependencies, is_for_command: bool) -> Result<Self, Error> {
        let to_error = |error| Error::Store(format!("a thread could not be started: {error}"));
        let runtime = runtime::get_handle().map_err(to_error)?;
        let (context, backend) = Context::new(dependencies)?;
        let (handle, sweep_requests) = GatewayHandle::new(context, Executor::Runtime(runtime));
        let engine = Engine::new(handle.context.clone(), backend)?;
        let sweeper = Sweeper::new(handle.context.clone(), is_for_command);
        let mut gateway = Self { handle, threads: Vec::new() };
        let mut spawn = |name: &'static str, run: ThreadBody| {
            let handle = gateway.handle.clone();
            let run = move || run_supervised(name, &handle.inbox, || run(&handle));
            thread::Builder::new()
                .name(name.into())
                .spawn(run)
                .map(|thread| gateway.threads.push(thread))
        };
        spawn("engine", Box::new(|handle| run_engine(engine, handle))).map_err(to_error)?;
        let run = move |handle: &Arc<_>| run_sweeper(sweeper, handle, &sweep_requests);
        spawn("sweeper", Box::new(run)).map_err(to_error)?;
        Ok(gateway)
    }

    /// Returns a client for a principal whose identity the host has established.
    pub fn client(&self, id: &str, channel: Channel) -> Result<Local, Error> {
        Local::new(&self.handle, id, channel)
    }

    /// Returns the latest configuration that loaded.
    pub(crate) fn config(&self) -> Arc<Config> {
        self.handle.context.config.load().config
    }

    /// Fails if this host's files or keys are not those in force. Only a failure checks the files again.
    pub(crate) fn require_in_force(&self) -> Result<(), Error> {
        let config = &self.handle.context.config;
        config.get_last().require_in_force().or_else(|_| config.load().require_in_force())
    }

    /// The gateway's time: that of its store, if that is shared.
    pub(crate) fn now(&self) -> Timestamp {
        self.handle.context.now()
    }

    /// Checks that a proposal could be committed now: the engine is running, the configuration
    /// loads, and the store accepts writes.
    pub(crate) fn check_health(&self) -> Pending<()> {
        let (responder, pending) = Pending::new();
        self.handle.send_input(Input::HealthCheck(responder));
        pending
    }

    /// Adds the engine's metrics to `registry`, with the current depth and age of its queue.
    pub(crate) fn register_metrics(&self, registry: &mut Registry) {
        self.handle.context.metrics.register(registry);
        let (count, age) = self.handle.inbox.measure_backlog();
        let (depth_gauge, age_gauge) =
            (Gauge::<i64>::default(), Gauge::<f64, AtomicU64>::default());
        depth_gauge.set(count.try_into().unwrap_or(i64::MAX));
        age_gauge.set(age.as_secs_f64());
        registry.register("queue_depth", "Inputs that wait for the engine", depth_gauge);
        registry.register_with_unit(
            "queue_age",
            "Age of the oldest input that waits for the engine",
            Unit::Seconds,
            age_gauge,
        );
    }

    /// [`Client::settle`](super::Client::settle) for the workspace's administrator, on any request.
    /// A finding is recorded under `name`.
    pub(crate) fn settle_as_administrator(
        &self,
        name: &str,
        id: RequestId,
        finding: Option<ManualResolution>,
    ) -> Pending<Outcome> {
        let (responder, pending) = Pending::new();
        self.handle.send_input(Input::AdministratorSettle(name.into(), id, finding, responder));
        pending
    }

    /// Sweeps every request. The result arrives when all the work that this starts has finished.
    pub(crate) fn sweep(&self) -> Pending<()> {
        self.handle.request_sweep(SweepScope::Full)
    }

    /// Does a bounded amount of the sweep's work that calls no external system, and then sweeps the
    /// resource of request `id`, if one is given.
    pub(crate) fn sweep_for_command(&self, id: Option<RequestId>) -> Result<(), Error> {
        // An error in other requests' work is logged, and must not fail this command.
        drop(self.handle.request_sweep(SweepScope::Startup).wait());
        id.map_or(Ok(()), |id| self.handle.request_sweep(SweepScope::Request(id)).wait())
    }

    /// Returns a [`ProposalSweeper`] for the proposals of `client`.
    pub(crate) fn create_proposal_sweeper(&self, client: &Local) -> Result<ProposalSweeper, Error> {
        let resources = self.handle.readers.with_store(|store| {
            let snapshot = store?.read()?;
            let owned = snapshot.list_owned()?.into_iter().map(|(resource, id, _)| (resource, id));
            let unfinished =
                owned.chain(snapshot.list_unsettled()?).chain(snapshot.list_deferred()?);
            Ok::<_, Error>(unfinished.map(|(resource, _)| resource).collect())
        })?;
        Ok(ProposalSweeper { client: client.clone(), resources })
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.handle.is_stopping.store(true, SeqCst);
        drop(self.handle.sweeps.send(SweepRequest::Stop));
        self.handle.send_input(Input::Stop);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
        self.handle
            .context
            .config
            .get_last()
            .config
            .connectors
            .values()
            .for_each(|connector| connector.close());
        self.handle.shut_down();
    }
}

/// Sweeps a resource before a command's first proposal to it, so that the command waits for
/// unfinished work on its own resources and for no other.
pub struct ProposalSweeper {
    client: Local,
    /// The resources that had unfinished work when the command started, and have not been swept.
    resources: BTreeSet<Fingerprint>,
}

impl ProposalSweeper {
    /// Blocks until the resource of `proposal` has been swept, if it needs that.
    pub fn sweep_resource(&mut self, proposal: &Proposal) -> Result<(), Error> {
        match self.compute_resource(proposal).filter(|resource| self.resources.remove(resource)) {
            Some(resource) => {
                self.client.handle.request_sweep(SweepScope::Resource(resource)).wait()
            }
            None => Ok(()),
        }
    }

    fn compute_resource(&self, proposal: &Proposal) -> Option<Fingerprint> {
        self.resources.first()?;
        let (config, caller) =
            (self.client.handle.context.config.get_last().config, &self.client.caller);
        let (actor, tenant) =
            (caller.resolve_actor(&config).ok()?, caller.resolve_tenant(&config).ok()?);
        let intent = config.registry.validate(proposal).ok()?;
        Some(Request::compute_resource_keys(&intent, (tenant, &actor.person), &config.keys).0)
    }
}

fn run_engine(mut engine: Engine, handle: &Arc<GatewayHandle>) {
    let (mut next_timer, mut is_stopping) = (Instant::now() + SWEEP_INTERVAL, false);
    let database = handle.context.location.as_shared();
    let (is_shared, mut was_out_of_contact) = (database.is_some(), false);
    let idle_interval = if is_shared { SHARED_POLL_INTERVAL } else { IDLE_POLL_INTERVAL };
    engine.enable_early_reads(REQUIRED_CREDIT);
    while !handle.inbox.is_closed() {
        // Taking the lock only to catch up would delay the other processes' batches.
        let needs_polling = !engine.is_waiting_only_for_calls();
        let poll_interval = if needs_polling { ACTIVE_POLL_INTERVAL } else { idle_interval };
        let mut inputs = handle.inbox.take_batch(poll_interval);
        inputs.retain(|input| {
            is_stopping |= matches!(input, Input::Stop);
            !(is_stopping && matches!(input, Input::Maintenance(_)))
        });
        if Instant::now() >= next_timer {
            next_timer = Instant::now() + SWEEP_INTERVAL;
            inputs.extend(engine.has_timed_work().then_some(Input::Timer));
            // An idle console then reads its list again, and so shows the outage or its end.
            let is_out_of_contact = database.is_some_and(|database| database.is_out_of_contact());
            if std::mem::replace(&mut was_out_of_contact, is_out_of_contact) != is_out_of_contact {
                handle.handle_output(BatchOutput { has_changes: true, ..BatchOutput::default() });
            }
        }
        handle.context.advance_ids();
        let is_burst = inputs.len() >= MIN_BURST_SIZE;
        let dispatch = |call| dispatch_call(handle, call);
        let output = engine.process_batch(inputs, &mut |read| {
            handle.start_concurrent_read(read).into_iter().for_each(dispatch)
        });
        handle.handle_output(output).into_iter().for_each(dispatch);
        if is_stopping && !engine.has_foreground_calls() && handle.inbox.measure_backlog().0 == 0 {
            handle.inbox.close();
        } else if is_burst && is_shared {
            handle.inbox.wait_for_burst_end(engine.last_lock_duration.min(MAX_BURST_WAIT));
        }
    }
}

fn run_sweeper(
    mut sweeper: Sweeper,
    handle: &Arc<GatewayHandle>,
    requests: &mpsc::Receiver<SweepRequest>,
) {
    let mut next_routine = Instant::now() + IDLE_POLL_INTERVAL;
    while !handle.inbox.is_closed() {
        let request = match next_routine.checked_duration_since(Instant::now()) {
            Some(timeout) => requests.recv_timeout(timeout).ok(),
            None => None,
        };
        let (scope, token) = match request {
            Some(SweepRequest::Stop) => break,
            Some(SweepRequest::Run(scope, token)) => (scope, token),
            None => (SweepScope::Routine, SweepToken::default()),
        };
        if scope == SweepScope::Routine && sweeper.is_quiet() {
            next_routine = Instant::now() + SWEEP_INTERVAL;
            continue;
        }
        let plan = handle.readers.with_store(|store| sweeper.plan(store, scope, &token));
        plan.calls.into_iter().for_each(|call| dispatch_probe(handle, call));
        let ((on_commit, commits), slice_count) = (mpsc::channel(), plan.slices.len());
        for mut slice in plan.slices {
            slice.on_commit = Some(on_commit.clone());
            handle.send_input(Input::Maintenance(slice));
        }
        drop(on_commit);
        // This blocks until the engine has committed or dropped every slice.
        let has_failed = commits.iter().count() < slice_count;
        sweeper.truncate_wal(&handle.readers);
        if scope == SweepScope::Routine {
            next_routine = Instant::now()
                + if plan.has_more && !has_failed { ACTIVE_POLL_INTERVAL } else { SWEEP_INTERVAL };
        }
    }
    for request in requests.try_iter() {
        if let SweepRequest::Run(_, token) = request {
            token.fail(&Error::Stopped);
        }
    }
}
