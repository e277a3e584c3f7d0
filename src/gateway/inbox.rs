//! The inputs that wait for the engine, and how they are cut into batches.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::fair_queue::FairQueue;
use super::messages::{CallOutput, FactsPurpose, Input, Job};

/// The maximum weight of a batch. One small request weighs 1.
const MAX_BATCH_WEIGHT: usize = 256;
/// The same limit while several tenants are active, which bounds how long one waits for another.
const MAX_SHARED_BATCH_WEIGHT: usize = 32;
/// How long after the last input from another tenant the smaller limit applies.
const SHARED_PERIOD: Duration = Duration::from_secs(1);
/// The content size that adds 1 to an input's weight.
const BYTES_PER_WEIGHT: usize = 8192;
/// The number of reviewers that adds 1 to an input's weight.
const REVIEWERS_PER_WEIGHT: usize = 8;
/// Ending a request can delete a row for each of its reviewers, so the sweeper's work weighs more.
const WEIGHT_PER_MAINTENANCE_ITEM: usize = 8;
/// Into how many intervals the wait for the end of a burst is divided.
const BURST_CHECK_COUNT: u32 = 4;
/// The lane of the inputs that belong to no tenant.
pub(super) const SYSTEM_LANE: &str = "";

#[derive(Default)]
pub(super) struct Inbox {
    state: Mutex<State>,
    has_input: Condvar,
}

#[derive(Default)]
struct State {
    queue: FairQueue<QueuedInput>,
    next_sequence: u64,
    last_lane: String,
    last_lane_switch: Option<Instant>,
    is_closed: bool,
}

struct QueuedInput {
    sequence: u64,
    arrival: Instant,
    input: Input,
}

impl Inbox {
    /// Adds `input` to the lane of a tenant. After [`Self::close`] it drops the input, so that its
    /// caller gets [`Error::Stopped`](super::Error::Stopped).
    pub fn push(&self, lane: &str, input: Input) {
        let (mut state, arrival) = (self.state.lock(), Instant::now());
        if state.is_closed {
            return;
        }
        if lane != SYSTEM_LANE && state.last_lane != lane {
            state.last_lane_switch = (!state.last_lane.is_empty()).then_some(arrival);
            lane.clone_into(&mut state.last_lane);
        }
        state.next_sequence += 1;
        let sequence = state.next_sequence;
        state.queue.push(lane, QueuedInput { sequence, arrival, input });
        drop(state);
        self.has_input.notify_one();
    }

    /// Sleeps for up to `max_duration`, while inputs keep arriving.
    pub fn wait_for_burst_end(&self, max_duration: Duration) {
        let mut last_sequence = None;
        for _ in 0..BURST_CHECK_COUNT {
            let state = self.state.lock();
            let has_ended = last_sequence.replace(state.next_sequence) == Some(state.next_sequence);
            if has_ended && !state.queue.is_empty() || state.queue.len() >= MAX_BATCH_WEIGHT {
                return;
            }
            drop(state);
            std::thread::sleep(max_duration / BURST_CHECK_COUNT);
        }
    }

    /// Waits up to `timeout` for an input, and then takes one batch, in arrival order.
    pub fn take_batch(&self, timeout: Duration) -> Vec<Input> {
        let mut state = self.state.lock();
        if state.queue.is_empty() {
            self.has_input.wait_for(&mut state, timeout);
        }
        let is_shared = state.last_lane_switch.is_some_and(|time| time.elapsed() < SHARED_PERIOD);
        state.take(if is_shared { MAX_SHARED_BATCH_WEIGHT } else { MAX_BATCH_WEIGHT })
    }

    /// Takes every input, in arrival order.
    pub fn take_all(&self) -> Vec<Input> {
        self.state.lock().take(usize::MAX)
    }

    /// Returns the number of waiting inputs, and how long the oldest has waited.
    pub fn measure_backlog(&self) -> (usize, Duration) {
        let state = self.state.lock();
        let oldest = state.queue.iter_heads().map(|queued| queued.arrival).min();
        (state.queue.len(), oldest.map_or_default(|arrival| arrival.elapsed()))
    }

    /// Drops every waiting input, and every later one.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        drop(self.take_all());
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }
}

impl State {
    fn take(&mut self, max_weight: usize) -> Vec<Input> {
        let (mut batch, mut weight) = (Vec::new(), 0);
        while weight < max_weight
            && let Some(queued) = self.queue.pop()
        {
            weight += estimate_weight(&queued.input);
            batch.push(queued);
        }
        batch.sort_by_cached_key(|queued| queued.sequence);
        batch.into_iter().map(|queued| queued.input).collect()
    }
}

/// Estimates the time that `input` takes under the write lock, relative to one small request.
fn estimate_weight(input: &Input) -> usize {
    1 + match input {
        Input::Job(_, Job::Submit(submission, _), _) => submission
            .validated
            .as_ref()
            .map_or(0, |valid| valid.content.byte_count() / BYTES_PER_WEIGHT),
        Input::CallResult(result) => match &result.output {
            CallOutput::Facts(_, FactsPurpose::Decide(decision), _) => decision
                .reviewers
                .as_ref()
                .map_or(0, |reviewers| reviewers.people.len() / REVIEWERS_PER_WEIGHT),
            _ => 0,
        },
        Input::Job(_, Job::Edit(_, edit, _), _) => edit.text.len() / BYTES_PER_WEIGHT,
        Input::Maintenance(slice) => WEIGHT_PER_MAINTENANCE_ITEM * slice.items.len(),
        _ => 0,
    }
}
