//! A worker's in-memory state between batches. Every request can be recovered from the store
//! without it.

use std::collections::BTreeSet;

use super::capacity::ConnectorCapacity;
use super::lease::Lease;
use super::queues::ResourceQueues;
use super::throttle::ThrottleCounters;
use super::waiters::Waiters;
use crate::gateway::error::Error;
use crate::gateway::messages::{Attempt, CallOutput, CallResult, Input, Tracking};
use crate::kernel::{ExecutionId, ExecutionResult, RequestId};
use crate::store::ReadSet;

/// The result of an execution, kept until a batch has committed it.
pub(super) type ExecutionRecord = (RequestId, ExecutionId, ExecutionResult);

#[derive(Default)]
pub(super) struct WorkerState {
    pub lease: Lease,
    pub waiters: Waiters,
    pub queues: ResourceQueues,
    pub capacity: ConnectorCapacity,
    pub throttle: ThrottleCounters,
    /// Whether it is the origin of any request, which other gateways may transfer back to it.
    pub is_origin: bool,
    /// Whether callers may read facts before they send an input.
    pub uses_early_reads: bool,
    /// The requests that it owns because a sweep took them over or resumed them.
    pub background_requests: BTreeSet<RequestId>,
    pub foreground_call_count: usize,
    background_call_count: usize,
    /// The results that a failed batch could not record. Some systems cannot be asked for them again.
    pub unrecorded: Vec<ExecutionRecord>,
}

impl WorkerState {
    /// Whether it owns unfinished requests, and therefore needs a lease.
    pub fn is_busy(&self) -> bool {
        self.foreground_call_count + self.background_call_count > 0
            || !self.queues.is_empty()
            || self.capacity.has_waiting()
    }

    /// Whether any batch may decide a request that it holds, which needs the current configuration.
    pub fn may_decide(&self) -> bool {
        !self.queues.is_empty()
            || self.is_origin
            || self.capacity.has_waiting()
            || self.waiters.may_decide()
    }

    /// Adds the keys of the rows that are read after another process has committed.
    pub fn add_foreign_commit_keys(&self, keys: &mut ReadSet) {
        self.waiters.list_requests().into_iter().for_each(|id| keys.add_request(id));
        self.queues.list_watched().for_each(|resource| keys.add_resource_queue(resource));
    }

    /// Records that a call has started.
    pub fn count_call(&mut self, tracking: Tracking) {
        self.get_call_count(tracking).into_iter().for_each(|count| *count += 1);
    }

    fn get_call_count(&mut self, tracking: Tracking) -> Option<&mut usize> {
        match tracking {
            Tracking::Foreground => Some(&mut self.foreground_call_count),
            Tracking::Background => Some(&mut self.background_call_count),
            Tracking::Untracked => None,
        }
    }

    /// Prepends the results left by a failed batch to `inputs`, decrements the call count for each
    /// tracked result, and returns a copy of each execution's result in case this batch fails too.
    pub fn collect_completions(&mut self, inputs: &mut Vec<Input>) -> Vec<ExecutionRecord> {
        let retries = self.unrecorded.drain(..).map(|(id, execution, execution_result)| {
            let output = CallOutput::Execution(Attempt::new(id, execution), execution_result);
            Input::CallResult(CallResult { output, tracking: Tracking::Untracked })
        });
        inputs.splice(..0, retries);
        let mut records = Vec::new();
        for input in inputs {
            let Input::CallResult(result) = input else { continue };
            if let CallOutput::Execution(attempt, execution_result) = &result.output {
                records.push((attempt.request_id, attempt.execution, execution_result.clone()));
            }
            self.get_call_count(result.tracking)
                .into_iter()
                .for_each(|count| *count = count.saturating_sub(1));
        }
        records
    }

    /// Discards the in-memory state of this worker's requests and fails their waiters. The engine
    /// then takes a new worker id, so that the next sweep takes those requests over from the store.
    pub fn reset_worker(&mut self, error: &Error, unrecorded: Vec<ExecutionRecord>) {
        self.lease.revoke();
        self.waiters.fail_all(error);
        std::mem::take(&mut self.queues).fail(error);
        self.capacity.clear_waiting();
        self.background_requests.clear();
        self.unrecorded = unrecorded;
    }
}
