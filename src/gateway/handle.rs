//! Routes inputs to the engine, reads to the reader pool, and sweep requests to the sweeper.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::auditor::RecentReads;
use super::call::Call;
use super::call_limits::CallLimits;
use super::context::Context;
use super::engine::{BatchOutput, ConcurrentRead};
use super::error::Error;
use super::feed::Feed;
use super::inbox::{Inbox, SYSTEM_LANE};
use super::messages::{CallOutput, Input, Job, SweepToken};
use super::pending::Pending;
use super::prepare::{Prepared, needs_preparation, prepare_input};
use super::readers::{ReadKind, ReaderPool};
use super::supervision::run_supervised;
use super::sweep::{SweepRequest, SweepScope};
use crate::runtime::block_on;
use crate::store::Store;

/// Work for a reader.
pub(super) type ReadTask = Box<dyn FnOnce(&GatewayHandle) + Send>;

/// Where read tasks run.
pub(super) enum Executor {
    /// On the runtime's threads for blocking work, concurrently.
    Runtime(&'static Handle),
    /// When a [`Stepper`](super::Stepper) takes them. `None` once it has been dropped.
    Manual(Mutex<Option<ManualTasks>>),
}

#[derive(Default)]
pub(super) struct ManualTasks {
    /// Inputs for the next batch, in the order in which they were sent.
    pub inputs: Vec<Input>,
    /// Tasks to run after that batch.
    pub reads: Vec<ReadTask>,
}

/// What clients and drivers share to reach one gateway.
pub(super) struct GatewayHandle {
    /// Set when the gateway starts to stop. Later jobs are refused.
    pub is_stopping: AtomicBool,
    pub context: Arc<Context>,
    pub inbox: Inbox,
    pub readers: ReaderPool,
    pub executor: Executor,
    pub call_limits: CallLimits,
    pub feed: Feed,
    pub recent_reads: Arc<RecentReads>,
    /// Incremented whenever something that a screen shows may have changed.
    pub changes: watch::Sender<u64>,
    pub sweeps: mpsc::Sender<SweepRequest>,
}

impl GatewayHandle {
    pub fn new(context: Context, executor: Executor) -> (Arc<Self>, mpsc::Receiver<SweepRequest>) {
        let (sweeps, sweep_requests) = mpsc::channel();
        let handle = Self {
            is_stopping: false.into(),
            call_limits: CallLimits::default(),
            readers: ReaderPool::new(context.location.clone()),
            context: context.into(),
            inbox: Inbox::default(),
            executor,
            feed: Feed::default(),
            recent_reads: Arc::default(),
            changes: watch::Sender::new(0),
            sweeps,
        };
        (handle.into(), sweep_requests)
    }

    /// Prepares `job` on the calling thread and sends it to the engine, so that a client's jobs keep
    /// their order. If the job starts with a fact read, that call is returned instead.
    pub fn send_job(self: &Arc<Self>, job: Input) -> Option<Call> {
        if self.is_stopping.load(SeqCst) {
            return None;
        }
        // A status changes nothing, and may have a large output to decode.
        if matches!(self.executor, Executor::Manual(_))
            || matches!(job, Input::Job(_, Job::Status(..), _))
        {
            self.send_input(job);
            return None;
        }
        self.prepare_and_enqueue(job)
    }

    /// Sends `input` to the engine, through a reader if it needs preparation.
    pub fn send_input(self: &Arc<Self>, input: Input) {
        match &self.executor {
            Executor::Manual(tasks) => {
                if let Some(tasks) = &mut *tasks.lock() {
                    tasks.inputs.push(input);
                }
            }
            Executor::Runtime(_) if !needs_preparation(&input) => self.enqueue_input(input),
            Executor::Runtime(_) => self.spawn_read(ReadKind::Lookup, move |handle| {
                run_supervised("reader", &handle.inbox, || drop(handle.prepare_and_enqueue(input)));
            }),
        }
    }

    /// Prepares `input` and adds it to the inbox, or returns the connector call that it needs first.
    pub fn prepare_and_enqueue(&self, input: Input) -> Option<Call> {
        let prepare = |input| {
            self.readers.with_store(|store| match store.and_then(Store::read) {
                Ok(snapshot) => prepare_input(&self.context, &mut snapshot.rows(), input),
                // The engine can do without the preparation, and reports the error if it has one too.
                Err(_) => Prepared::Input(input),
            })
        };
        match if needs_preparation(&input) { prepare(input) } else { Prepared::Input(input) } {
            Prepared::Input(input) => self.enqueue_input(input),
            Prepared::Call(call) => return Some(call),
            Prepared::Done => {}
        }
        None
    }

    /// Adds `input` to the inbox, in the lane of its tenant.
    fn enqueue_input(&self, input: Input) {
        let config = self.context.config.get_last().config;
        let lane = match &input {
            Input::Job(caller, ..) => caller.resolve_tenant(&config).ok(),
            Input::CallResult(result) => match &result.output {
                CallOutput::Facts(flow, ..) => flow.request.tenant(),
                CallOutput::Execution(attempt, _) => {
                    attempt.request.as_ref().and_then(|request| request.tenant())
                }
            },
            _ => None,
        };
        let lane = lane.unwrap_or(SYSTEM_LANE).to_owned();
        self.inbox.push(&lane, input);
    }

    pub fn spawn_read(self: &Arc<Self>, kind: ReadKind, task: impl FnOnce(&Self) + Send + 'static) {
        match &self.executor {
            Executor::Runtime(runtime) => {
                let (handle, runtime) = (self.clone(), *runtime);
                let start = move |permit| {
                    runtime.spawn_blocking(move || {
                        task(&handle);
                        drop(permit);
                    });
                };
                // A read that must wait for its permit does so without occupying a thread.
                let semaphore = self.readers.get_semaphore(kind);
                match semaphore.clone().try_acquire_owned() {
                    Ok(permit) => start(Some(permit)),
                    Err(_) => drop(
                        runtime.spawn(async move { start(semaphore.acquire_owned().await.ok()) }),
                    ),
                }
            }
            Executor::Manual(tasks) => {
                if let Some(tasks) = &mut *tasks.lock() {
                    tasks.reads.push(Box::new(task));
                }
            }
        }
    }

    /// Runs `read` on a reader's connection, unless its result has been dropped by then.
    pub fn query<T: Send + 'static>(
        self: &Arc<Self>,
        kind: ReadKind,
        read: impl FnOnce(&Self, &mut Store) -> Result<T, Error> + Send + 'static,
    ) -> Pending<T> {
        let (responder, pending) = Pending::new();
        self.spawn_read(kind, move |handle| {
            if !responder.is_closed() {
                drop(responder.send(handle.readers.with_store(|store| read(handle, store?))));
            }
        });
        pending
    }

    /// Asks for a sweep. The result arrives when every request that it picked up is unowned again.
    pub fn request_sweep(&self, scope: SweepScope) -> Pending<()> {
        let (responder, pending) = Pending::new();
        let token = SweepToken::new(responder);
        if self.sweeps.send(SweepRequest::Run(scope, token.clone())).is_err() {
            token.fail(&Error::Stopped);
        }
        pending
    }

    /// Starts the reads that follow a batch, and returns its connector calls.
    pub fn handle_output(self: &Arc<Self>, output: BatchOutput) -> Vec<Call> {
        output.retries.into_iter().for_each(|input| self.send_input(input));
        if output.has_changes {
            self.changes.send_modify(|count| *count = count.wrapping_add(1));
            if self.feed.try_schedule_poll() {
                self.spawn_read(ReadKind::Lookup, |handle| {
                    handle.readers.with_store(|store| handle.feed.poll(store.ok()))
                });
            }
        }
        output.calls
    }

    /// Starts to build the response to an open, or returns the fact read for the driver to make.
    pub fn start_concurrent_read(self: &Arc<Self>, read: ConcurrentRead) -> Option<Call> {
        let (review, receipts) = match read {
            ConcurrentRead::Facts(call) => return Some(call),
            ConcurrentRead::Review(review, receipts) => (review, receipts),
        };
        let handle = self.clone();
        let respond = async move { review.respond(&handle.readers, receipts).await };
        match self.executor {
            Executor::Runtime(runtime) => drop(runtime.spawn(respond)),
            Executor::Manual(_) => self.spawn_read(ReadKind::Lookup, |_| block_on(respond)),
        }
        None
    }

    /// Makes every later call fail, and releases the connections and the liveness registration.
    pub fn shut_down(&self) {
        self.inbox.close();
        if let Executor::Manual(tasks) = &self.executor {
            let dropped_tasks = tasks.lock().take();
            drop(dropped_tasks);
        }
        self.readers.close();
        self.context.shut_down();
    }
}
