//! Drives the engine and the sweeper manually: with no threads and no timers, and with every
//! connector call left to the test. A run is therefore deterministic, and a fault can be injected
//! between any two steps.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;

use super::call::Call;
#[cfg(test)]
use super::call::CallKind;
use super::context::Context;
use super::dependencies::GatewayDependencies;
use super::engine::Engine;
use super::error::Error;
use super::handle::{Executor, GatewayHandle, ManualTasks};
use super::local::Local;
use super::messages::{CallResult, Input, SweepToken};
#[cfg(test)]
use super::pending::Pending;
use super::sweep::{SweepRequest, SweepScope, Sweeper};
use crate::kernel::Channel;
use crate::store::{Backend, CommitError, Head, ReadSet, RowSource, Rows, StoreError, WriteSet};

/// The fault to inject into a commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CommitFault {
    /// No fault.
    #[default]
    None,
    /// Nothing is written, and the commit fails.
    Fail,
    /// Everything is written, but the commit is reported as failed.
    LoseAcknowledgment,
}

/// How many times the engine has called each method of its backend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BackendCalls {
    /// Each takes the write lock.
    pub begin_count: usize,
    /// Each is a prefetch miss.
    pub load_count: usize,
    /// Each is a commit or a rollback.
    pub end_count: usize,
}

/// A gateway that does work only when a method is called. Dropping it simulates a crash.
pub struct Stepper {
    engine: Engine,
    sweeper: Sweeper,
    handle: Arc<GatewayHandle>,
    sweep_requests: mpsc::Receiver<SweepRequest>,
    probe: Arc<Mutex<BackendProbe>>,
    /// The connector calls that have not been made yet, oldest first.
    pub calls: VecDeque<Call>,
}

impl Stepper {
    /// Creates a gateway that has no work yet.
    pub fn new(dependencies: GatewayDependencies) -> Result<Self, Error> {
        let (context, inner) = Context::new(dependencies)?;
        let executor = Executor::Manual(Some(ManualTasks::default()).into());
        let (handle, sweep_requests) = GatewayHandle::new(context, executor);
        let probe = Arc::<Mutex<BackendProbe>>::default();
        let backend = Box::new(InstrumentedBackend { inner, probe: probe.clone() });
        Ok(Self {
            engine: Engine::new(handle.context.clone(), backend)?,
            sweeper: Sweeper::new(handle.context.clone(), false),
            handle,
            sweep_requests,
            probe,
            calls: VecDeque::new(),
        })
    }

    /// Returns a client whose calls go into the next batch.
    pub fn client(&self, id: &str, channel: Channel) -> Result<Local, Error> {
        Local::new(&self.handle, id, channel)
    }

    /// Lets facts be read as soon as a proposal or an answer is sent. Unlike in a running gateway,
    /// one earlier proposal is enough for that.
    #[cfg(test)]
    pub fn enable_early_reads(&mut self) {
        self.engine.enable_early_reads(1);
    }

    /// Makes the next step sweep every request.
    #[cfg(test)]
    pub fn sweep(&self) -> Pending<()> {
        self.handle.request_sweep(SweepScope::Full)
    }

    /// Makes the next step run the bounded sweep that a running gateway runs four times a second.
    pub fn sweep_routinely(&self) {
        drop(
            self.handle.sweeps.send(SweepRequest::Run(SweepScope::Routine, SweepToken::default())),
        );
    }

    /// Plans a full sweep without applying it, and returns the number of items in each slice.
    #[cfg(test)]
    pub fn plan_slice_sizes(&mut self) -> Vec<usize> {
        let token = SweepToken::default();
        let plan = (self.handle.readers)
            .with_store(|store| self.sweeper.plan(store, SweepScope::Full, &token));
        plan.slices.iter().map(|slice| slice.items.len()).collect()
    }

    /// Adds the result of a connector call to the next batch.
    pub fn deliver(&self, result: CallResult) {
        self.handle.send_input(Input::CallResult(result));
    }

    /// The calls that the engine has made to its backend so far.
    #[cfg(test)]
    pub fn backend_calls(&self) -> BackendCalls {
        self.probe.lock().calls
    }

    /// Processes every waiting input, runs the requested sweeps, and answers the waiting reads. Each
    /// commit gets `fault`. Returns whether there was any work or any change.
    pub fn process_batch(&mut self, fault: CommitFault) -> bool {
        self.probe.lock().fault = fault;
        let sweeps: Vec<SweepRequest> = self.sweep_requests.try_iter().collect();
        let inputs = self.take_tasks(|tasks| &mut tasks.inputs);
        let mut has_worked = !inputs.is_empty() || !sweeps.is_empty();
        if has_worked || self.engine.has_foreign_commits() {
            self.handle.context.advance_ids();
        }
        has_worked |= self.process_inputs(inputs);
        for request in sweeps {
            let SweepRequest::Run(scope, token) = request else { continue };
            let plan =
                self.handle.readers.with_store(|store| self.sweeper.plan(store, scope, &token));
            self.calls.extend(plan.calls);
            let timer = self.engine.has_timed_work().then_some(Input::Timer);
            self.process_inputs(
                plan.slices.into_iter().map(Input::Maintenance).chain(timer).collect(),
            );
            self.sweeper.truncate_wal(&self.handle.readers);
        }
        for read in self.take_tasks(|tasks| &mut tasks.reads) {
            read(&self.handle);
            has_worked = true;
        }
        has_worked
    }

    /// Processes `inputs` as one batch, and then the inputs that this sends back for preparation.
    /// Returns whether anything changed.
    fn process_inputs(&mut self, mut inputs: Vec<Input>) -> bool {
        let mut has_changes = false;
        loop {
            self.calls.extend(
                inputs.into_iter().filter_map(|input| self.handle.prepare_and_enqueue(input)),
            );
            let output = self.engine.process_batch(self.handle.inbox.take_all(), &mut |read| {
                self.calls.extend(self.handle.start_concurrent_read(read))
            });
            has_changes |= output.has_changes;
            self.calls.extend(self.handle.handle_output(output));
            inputs = self.take_tasks(|tasks| &mut tasks.inputs);
            if inputs.is_empty() {
                return has_changes;
            }
        }
    }

    fn take_tasks<T>(&self, select: impl FnOnce(&mut ManualTasks) -> &mut Vec<T>) -> Vec<T> {
        let Executor::Manual(tasks) = &self.handle.executor else { return Vec::new() };
        tasks.lock().as_mut().map_or_default(|tasks| std::mem::take(select(tasks)))
    }

    /// Answers reads, opens reviews, and takes new jobs up to their first fact read for a decision.
    /// Returns whether anything happened.
    #[cfg(test)]
    pub fn serve(&mut self) -> bool {
        let mut has_worked = false;
        while self.process_batch(CommitFault::None)
            | self.run_calls(|kind| kind == CallKind::Inspect)
        {
            has_worked = true;
        }
        has_worked
    }

    /// Advances every request by one connector call. Returns whether anything happened.
    #[cfg(test)]
    pub fn step(&mut self) -> bool {
        self.serve() || self.run_calls(|_| true) | self.serve()
    }

    /// Steps until nothing more happens.
    #[cfg(test)]
    pub fn run(&mut self) {
        while self.step() {}
    }

    #[cfg(test)]
    fn run_calls(&mut self, predicate: impl Fn(CallKind) -> bool) -> bool {
        let (selected, remaining): (VecDeque<Call>, _) =
            self.calls.drain(..).partition(|call| predicate(call.kind()));
        self.calls = remaining;
        selected.into_iter().map(|call| self.deliver(call.run(self.handle.context.now()))).count()
            > 0
    }
}

impl Drop for Stepper {
    fn drop(&mut self) {
        self.handle.shut_down();
    }
}

#[derive(Default)]
struct BackendProbe {
    fault: CommitFault,
    calls: BackendCalls,
}

/// Counts the calls to a backend, and injects commit faults.
struct InstrumentedBackend {
    inner: Box<dyn Backend>,
    probe: Arc<Mutex<BackendProbe>>,
}

impl RowSource for InstrumentedBackend {
    fn load(&self, keys: &ReadSet, rows: &mut Rows) -> Result<(), StoreError> {
        self.probe.lock().calls.load_count += 1;
        self.inner.load(keys, rows)
    }
}

impl Backend for InstrumentedBackend {
    fn begin(&mut self, keys: &ReadSet) -> Result<(Head, Rows), StoreError> {
        self.probe.lock().calls.begin_count += 1;
        // A stepped gateway has only the clock that it was given.
        self.inner.begin(keys).map(|(head, rows)| (Head { time: None, ..head }, rows))
    }

    fn commit(&mut self, writes: WriteSet) -> Result<(), CommitError> {
        let create_error = || std::io::Error::other("an injected fault").into();
        let fault = self.probe.lock().fault;
        if fault == CommitFault::Fail {
            self.rollback();
            return Err(CommitError::NotCommitted(create_error()));
        }
        self.probe.lock().calls.end_count += 1;
        self.inner.commit(writes)?;
        if fault == CommitFault::LoseAcknowledgment {
            Err(CommitError::Unknown(create_error()))
        } else {
            Ok(())
        }
    }

    fn rollback(&mut self) {
        self.probe.lock().calls.end_count += 1;
        self.inner.rollback();
    }

    fn read_data_version(&self) -> Result<i64, StoreError> {
        self.inner.read_data_version()
    }
}
