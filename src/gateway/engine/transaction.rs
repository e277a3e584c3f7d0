//! Runs one batch: load, compute, commit, and only then respond and send commands.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::batch::{Batch, BatchOutput, ConcurrentRead, PostCommitActions};
use super::inputs::{build_read_set, list_tools, may_decide};
use super::state::WorkerState;
use crate::gateway::call::{Call, Task};
use crate::gateway::config::ConfigSnapshot;
use crate::gateway::context::Context;
use crate::gateway::error::{BatchError, Error};
use crate::gateway::messages::{Input, Job, Tracking};
use crate::kernel::Digest;
use crate::store::{Backend, Head, Rows, StoreError, UnitOfWork};

/// After waiting this long for the write lock, a batch checks that the configuration is unchanged.
const MAX_CONFIG_AGE: Duration = Duration::from_millis(2);
/// After another process commits, the engine expects further such commits for this many batches.
const FOREIGN_COMMIT_BATCH_COUNT: u8 = 16;
/// A health check writes nothing if a write has succeeded within this time.
const MAX_HEALTH_AGE: Duration = Duration::from_secs(1);

pub(in crate::gateway) struct Engine {
    context: Arc<Context>,
    backend: Box<dyn Backend>,
    state: WorkerState,
    /// The store's data version when this engine last checked for other processes' commits.
    data_version: i64,
    /// Counts down from [`FOREIGN_COMMIT_BATCH_COUNT`].
    foreign_commit_countdown: u8,
    /// The head in the last batch.
    last_head: Option<Head>,
    /// The hash and the error of the configuration in the last batch.
    last_config_status: (Digest, Option<String>),
    /// When a commit last wrote something. `None` after a failed batch.
    last_write: Option<Instant>,
    /// How long the last batch held the write lock.
    pub last_lock_duration: Duration,
}

impl Engine {
    pub fn new(context: Arc<Context>, backend: Box<dyn Backend>) -> Result<Self, Error> {
        Ok(Self {
            data_version: backend.read_data_version()?,
            context,
            backend,
            state: WorkerState::default(),
            foreign_commit_countdown: 0,
            last_head: None,
            last_config_status: Default::default(),
            last_write: None,
            last_lock_duration: Duration::ZERO,
        })
    }

    /// Lets callers read facts before they send an input. Without that, each step has its own batch.
    pub fn enable_early_reads(&mut self, required_credit: u8) {
        self.context.early_read_gate.set_required_credit(required_credit);
        self.state.uses_early_reads = true;
    }

    /// Whether it has a call in flight that a stopping gateway must wait for.
    pub fn has_foreground_calls(&self) -> bool {
        self.state.foreground_call_count > 0
    }

    /// Whether a client or a resource queue here may be waiting for another process.
    pub fn is_waiting(&self) -> bool {
        !self.state.waiters.is_empty() || !self.state.queues.is_empty()
    }

    /// Whether every waiter depends on one of this worker's calls in flight, whose result starts a
    /// batch.
    pub fn is_waiting_only_for_calls(&self) -> bool {
        let state = &self.state;
        state.queues.is_empty() && state.waiters.request_count() <= state.foreground_call_count
    }

    /// Whether it needs an [`Input::Timer`]: to renew its lease, to write throttle receipts, to use a
    /// free connector permit, or to record the results that a failed batch left.
    pub fn has_timed_work(&self) -> bool {
        let (state, now) = (&self.state, self.context.now());
        state.is_busy() && state.lease.needs_renewal(now)
            || state.throttle.has_due(now)
            || state.capacity.has_ready()
            || !state.unrecorded.is_empty()
    }

    /// Whether another process has committed something that this worker may be waiting for.
    pub fn has_foreign_commits(&self) -> bool {
        (self.is_waiting() || self.state.is_origin) && self.read_data_version() != self.data_version
    }

    /// Returns whether `loaded` has another hash or another error than at the last call.
    fn record_config_status(&mut self, loaded: &ConfigSnapshot) -> bool {
        let status = (loaded.config.hash, loaded.error.clone());
        std::mem::replace(&mut self.last_config_status, status) != self.last_config_status
    }

    fn read_data_version(&self) -> i64 {
        self.backend.read_data_version().unwrap_or(self.data_version)
    }

    /// Processes `inputs` in one transaction. With no inputs, it takes the lock only to catch up.
    ///
    /// `start_read` is called before the commit, so that those reads run during its sync.
    pub fn process_batch(
        &mut self,
        mut inputs: Vec<Input>,
        start_read: &mut dyn FnMut(ConcurrentRead),
    ) -> BatchOutput {
        let previous_version = self.data_version;
        if inputs.is_empty() && !self.has_foreign_commits() {
            if !(self.is_waiting() || self.state.is_origin) {
                self.data_version = self.read_data_version();
            }
            let is_reconfigured = self.record_config_status(&self.context.config.get_last());
            let has_changes = is_reconfigured || self.data_version != previous_version;
            return BatchOutput { has_changes, ..BatchOutput::default() };
        }
        let results = self.state.collect_completions(&mut inputs);
        let (mut effects, mut inputs) = (PostCommitActions::default(), inputs.into_iter());
        let result = self.run_transaction(&mut inputs, &mut effects, start_read);
        let has_foreign_changes = self.data_version != previous_version;
        match result {
            Ok(has_changes) => {
                let output = self.run_post_commit_actions(effects);
                BatchOutput { has_changes: has_changes || has_foreign_changes, ..output }
            }
            Err(cause) => {
                tracing::error!(event = "batch-failed", error = %cause);
                self.context.metrics.failed_commits.inc();
                let error = Error::from(&cause);
                self.last_write = None;
                self.state.reset_worker(&error, results);
                self.context.replace_worker();
                self.context.early_read_gate.disable_all();
                inputs.for_each(|input| input.fail(&error));
                effects.fail(&error);
                BatchOutput { has_changes: has_foreign_changes, ..BatchOutput::default() }
            }
        }
    }

    /// Loads the configuration outside the lock, and then takes the lock and prefetches rows.
    fn begin(&mut self, inputs: &mut [Input]) -> Result<(ConfigSnapshot, Head, Rows), BatchError> {
        let mut may_decide = self.state.may_decide() || inputs.iter().any(may_decide);
        loop {
            let (config, may_hold_any_tool) = (&self.context.config, self.state.may_decide());
            let load_config = |inputs: &[Input]| {
                config.load_for_tools(list_tools(inputs).filter(|_| !may_hold_any_tool).as_ref())
            };
            let loaded = if may_decide { load_config(inputs) } else { config.get_last() };
            for input in &mut *inputs {
                if let Input::Job(_, Job::Submit(submission, _), _) = input {
                    submission.revalidate(&loaded.config);
                }
            }
            let mut keys = build_read_set(inputs, &loaded.config, &self.state.queues);
            let start = Instant::now();
            if self.foreign_commit_countdown > 0 || inputs.is_empty() {
                self.state.add_foreign_commit_keys(&mut keys);
            }
            let (head, rows) = self.backend.begin(&keys)?;
            let last_head = self.last_head.replace(head);
            let has_work_in_progress = self.state.is_busy()
                || self.is_waiting()
                || inputs.iter().any(|input| matches!(input, Input::CallResult(_)));
            if has_work_in_progress && last_head.is_some_and(|last| last.epoch != head.epoch) {
                self.backend.rollback();
                return Err(StoreError::Restored.into());
            }
            // Another host may have published a configuration since this one was loaded.
            let is_republished =
                last_head.map_or(0, |last| last.documents_version) != head.documents_version;
            may_decide |= is_republished;
            let is_recent = !is_republished && start.elapsed() < MAX_CONFIG_AGE;
            if !may_decide || is_recent || load_config(inputs).is_same(&loaded) {
                return Ok((loaded, head, rows));
            }
            self.backend.rollback();
        }
    }

    /// Returns whether anything that a screen shows has changed. After an error, `inputs` has those
    /// that were not processed.
    fn run_transaction(
        &mut self,
        inputs: &mut std::vec::IntoIter<Input>,
        effects: &mut PostCommitActions,
        start_read: &mut dyn FnMut(ConcurrentRead),
    ) -> Result<bool, BatchError> {
        let (loaded, head, rows) = self.begin(inputs.as_mut_slice())?;
        let is_reconfigured = self.record_config_status(&loaded);
        // The time is read under the lock, since waiting for that may have taken seconds.
        let (lock_time, metrics) = (Instant::now(), &self.context.metrics);
        let now = head.time.unwrap_or_else(|| self.context.now());
        let has_foreign_commits =
            std::mem::replace(&mut self.data_version, head.data_version) != head.data_version;
        self.foreign_commit_countdown = match has_foreign_commits {
            true => FOREIGN_COMMIT_BATCH_COUNT,
            false => self.foreign_commit_countdown.saturating_sub(1),
        };
        let has_recent_write = self.last_write.is_some_and(|time| time.elapsed() < MAX_HEALTH_AGE);
        let computed = {
            let mut ids = self.context.ids.lock();
            ids.skip_past(head.last_request);
            let store = UnitOfWork::new(&*self.backend, head, rows);
            let mut batch = Batch::new(
                &self.context,
                &loaded,
                store,
                (&mut self.state, &mut ids),
                now,
                effects,
            );
            let result = batch.process_inputs(inputs, has_foreign_commits, has_recent_write);
            metrics.prefetch_misses.inc_by(batch.store.miss_count());
            result.and_then(|()| Ok((batch.store.release_position(), batch.store.into_writes()?)))
        };
        let (release_position, writes) = computed.inspect_err(|_| self.backend.rollback())?;
        for call in effects.output.calls.extract_if(.., |call| call.is_decision_read()) {
            self.state.count_call(call.tracking);
            start_read(ConcurrentRead::Facts(call));
        }
        if !effects.reviews.is_empty() {
            let receipts = writes.copy_receipts();
            for review in effects.reviews.drain(..) {
                start_read(ConcurrentRead::Review(review, receipts.clone()));
            }
        }
        let (has_changes, has_writes, commit_time) =
            (writes.has_visible_changes(), !writes.is_empty(), Instant::now());
        let committed = self.backend.commit(writes);
        self.last_lock_duration = lock_time.elapsed();
        metrics.lock_duration.observe(self.last_lock_duration.as_secs_f64());
        committed?;
        if has_writes {
            metrics.commit_duration.observe(commit_time.elapsed().as_secs_f64());
            self.last_write = Some(Instant::now());
        }
        self.state.lease.confirm(now);
        if let Some(position) = release_position {
            self.context.early_read_gate.set_position(position);
        }
        Ok(has_changes || is_reconfigured)
    }

    /// Sends the responses of a committed batch, and gives each command its send guard.
    fn run_post_commit_actions(
        &mut self,
        PostCommitActions { responses, mut output, .. }: PostCommitActions,
    ) -> BatchOutput {
        responses.into_iter().for_each(|respond| respond(None));
        let retries = output.retries.iter().map(|input| match input {
            Input::CallResult(result) => result.tracking,
            _ => Tracking::Untracked,
        });
        for tracking in output.calls.iter().map(|call| call.tracking).chain(retries) {
            self.state.count_call(tracking);
        }
        let add_guard = |call: Call| match call.task {
            Task::Apply(attempt, command) => {
                let guard = self.state.lease.create_guard(&self.context.clock, command.expires());
                Call { task: Task::Apply(attempt, command.with_send_guard(guard)), ..call }
            }
            _ => call,
        };
        output.calls = output.calls.into_iter().map(add_guard).collect();
        output
    }
}
