//! Connector calls as values. The engine returns them after its commit, and its driver runs them.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;

use super::early_read::EarlyRead;
use super::messages::{
    Attempt, BaselineRead, CallOutput, CallResult, FactsPurpose, PendingDecision, Prefetched,
    Tracking, ValidatedRequest,
};
use crate::connector::Connector;
use crate::kernel::{
    Command, Effect, ExecutionProbe, ExecutionResult, FactsText, Intent, Lookup, Observed,
    ProbeCoverage, Record, RequestId, Timestamp,
};
use crate::runtime::{block_on, run_cpu_bound};

const REPLACEMENT_NOT_EXACT: &str = "REPLACEMENT_NOT_EXACT";

/// The maximum number of concurrent calls of one kind to an external system.
const MAX_EXTERNAL_CALLS: usize = 64;
/// The same limit for a connector that runs in this process.
const MAX_IN_PROCESS_CALLS: usize = 512;

pub(super) fn get_call_capacity(connector: &dyn Connector) -> usize {
    if connector.is_in_process() { MAX_IN_PROCESS_CALLS } else { MAX_EXTERNAL_CALLS }
}

/// One connector call that has not been made yet.
#[must_use]
pub struct Call {
    pub(super) connector: Arc<dyn Connector>,
    pub(super) task: Task,
    pub(super) tracking: Tracking,
}

pub(super) enum Task {
    ReadFacts(ValidatedRequest, FactsPurpose),
    /// Waits for a read that is already in flight, in place of the first one for a decision.
    AwaitEarlyRead(ValidatedRequest, EarlyRead),
    Apply(Attempt, Command),
    Settle(Attempt, ExecutionProbe),
}

/// What a call is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    /// Reads facts for a decision that may lead to an execution.
    Facts,
    /// Reads facts for a screen, or to check whether a deferred request can resume.
    Inspect,
    /// Executes a command.
    Apply,
    /// Asks for the result of an execution whose outcome is unknown.
    Settle,
}

impl Call {
    /// What it is for.
    pub fn kind(&self) -> CallKind {
        match &self.task {
            Task::ReadFacts(_, FactsPurpose::Decide(_)) | Task::AwaitEarlyRead(..) => {
                CallKind::Facts
            }
            Task::ReadFacts(..) => CallKind::Inspect,
            Task::Apply(..) => CallKind::Apply,
            Task::Settle(..) => CallKind::Settle,
        }
    }

    /// Whether it reads the facts for a decision, and has no other effect and no waiting caller.
    pub(super) fn is_decision_read(&self) -> bool {
        self.kind() == CallKind::Facts
    }

    /// Copies the request whose facts it reads, with its validated content.
    pub(super) fn copy_request(&self) -> Option<Prefetched> {
        let Task::ReadFacts(flow, _) = &self.task else { return None };
        Some(Prefetched { request: flow.request.clone(), intent: Some(flow.intent.clone()) })
    }

    /// The request that it is for.
    pub fn request_id(&self) -> RequestId {
        match &self.task {
            Task::ReadFacts(flow, _) | Task::AwaitEarlyRead(flow, _) => flow.request.id,
            Task::Apply(attempt, _) | Task::Settle(attempt, _) => attempt.request_id,
        }
    }

    pub(super) fn connector_name(&self) -> &str {
        let request = match &self.task {
            Task::ReadFacts(flow, _) | Task::AwaitEarlyRead(flow, _) => Some(&flow.request),
            Task::Apply(attempt, _) | Task::Settle(attempt, _) => attempt.request.as_ref(),
        };
        request.map_or("", |request| request.connector_name())
    }

    /// Makes the call on the calling thread.
    pub fn run(self, now: Timestamp) -> CallResult {
        block_on(self.execute(now))
    }

    /// Makes the call. If the connector panics, facts are unavailable and an execution is unknown.
    pub(super) async fn execute(self, now: Timestamp) -> CallResult {
        let (connector, id) = (&*self.connector, self.request_id());
        let output = match self.task {
            Task::ReadFacts(flow, purpose) => {
                let with_context =
                    matches!(purpose, FactsPurpose::Open(..) | FactsPurpose::ReadResource(..));
                // An earlier write may still create the old text. Then only the last read checks it.
                let is_first = flow.request.decision().is_none()
                    && matches!(&purpose, FactsPurpose::Decide(decision) if !decision.has_other_writes);
                let read = async {
                    match is_first {
                        true => read_first_facts(connector, &flow.intent).await,
                        false => connector.read_facts(&flow.intent, with_context).await,
                    }
                };
                let lookup = catch_panic(id, read).await.unwrap_or(Lookup::Unavailable);
                CallOutput::Facts(flow, purpose, lookup)
            }
            Task::AwaitEarlyRead(flow, read) => {
                let (lookup, permit) = read.receive().await.unzip();
                let purpose =
                    FactsPurpose::Decide(PendingDecision { permit, ..Default::default() });
                CallOutput::Facts(flow, purpose, lookup.unwrap_or(Lookup::Unavailable))
            }
            Task::Apply(mut attempt, command) => {
                let reads = &mut attempt.baseline_reads;
                let execution_result =
                    catch_panic(id, apply_command(connector, command, reads, now)).await;
                // After an error, a change of the resource is not known to be this write's.
                if let Some(ExecutionResult::Completed(effect)) = &execution_result
                    && effect.observed != Observed::Errored
                {
                    catch_panic(id, read_baselines_after(connector, reads, effect)).await;
                }
                attempt.permit = None;
                CallOutput::Execution(attempt, execution_result.unwrap_or(ExecutionResult::Unknown))
            }
            Task::Settle(mut attempt, probe) => {
                let execution_result =
                    catch_panic(id, settle_executions(connector, &mut attempt, &probe)).await;
                CallOutput::Execution(attempt, execution_result.unwrap_or(ExecutionResult::Unknown))
            }
        };
        CallResult { output, tracking: self.tracking }
    }

    /// Returns the result that a timeout gives. For a command it also returns the delayed call, which
    /// may be run later or never, and whose result may then be delivered too.
    pub fn time_out(self) -> (CallResult, Option<Self>) {
        let (output, delayed_task) = match self.task {
            Task::ReadFacts(flow, purpose) => {
                (CallOutput::Facts(flow, purpose, Lookup::Unavailable), None)
            }
            Task::AwaitEarlyRead(flow, _) => {
                let purpose = FactsPurpose::Decide(PendingDecision::default());
                (CallOutput::Facts(flow, purpose, Lookup::Unavailable), None)
            }
            Task::Settle(attempt, _) => {
                (CallOutput::Execution(attempt, ExecutionResult::Unknown), None)
            }
            Task::Apply(attempt, command) => {
                // It represents bytes that have left the gateway, which no guard can stop.
                let command = command.with_send_guard(Arc::new(|| true));
                let task =
                    Task::Apply(Attempt::new(attempt.request_id, attempt.execution), command);
                (CallOutput::Execution(attempt, ExecutionResult::Unknown), Some(task))
            }
        };
        let delayed = delayed_task.map(|task| Self {
            connector: self.connector,
            task,
            tracking: Tracking::Untracked,
        });
        (CallResult { output, tracking: self.tracking }, delayed)
    }
}

/// Awaits `call`. If it panics, logs that for request `id` and returns `None`.
async fn catch_panic<T>(id: RequestId, call: impl Future<Output = T>) -> Option<T> {
    let result = AssertUnwindSafe(call).catch_unwind().await;
    result.inspect_err(|_| tracing::error!(event = "connector-panicked", request_id = %id)).ok()
}

/// Reads the facts for a first decision on a resource that has no other open write.
pub(super) async fn read_first_facts(connector: &dyn Connector, intent: &Intent) -> Lookup {
    match connector.read_facts(intent, false).await {
        Lookup::Found(record) if is_inexact(intent, &record) => {
            Lookup::Refused(REPLACEMENT_NOT_EXACT)
        }
        lookup => lookup,
    }
}

async fn apply_command(
    connector: &dyn Connector,
    command: Command,
    baseline_reads: &mut [BaselineRead],
    now: Timestamp,
) -> ExecutionResult {
    for read in baseline_reads.iter_mut().filter(|read| !read.is_own) {
        read.before = Some(connector.read_facts(&read.intent, false).await);
    }
    match check_preconditions(connector, &command, now).await {
        Some(execution_result) => execution_result,
        None if !command.may_send() => ExecutionResult::NotWritten,
        None => connector.apply(command).await,
    }
}

/// Returns the result to report without sending `command`, if it must not be sent.
async fn check_preconditions(
    connector: &dyn Connector,
    command: &Command,
    now: Timestamp,
) -> Option<ExecutionResult> {
    if now >= command.expires() {
        return Some(ExecutionResult::NotWritten);
    }
    let declared = command.declaration();
    if !declared.writes
        || connector.guarantees(declared).checks_versions && !declared.review.has_replacements()
    {
        return None;
    }
    // The system cannot check the version atomically with the write, so read it once more.
    match connector.read_facts(command.intent(), false).await {
        Lookup::Found(record) if command.matches_expected_state(Some(&record)) => {
            is_inexact(command.intent(), &record)
                .then(|| ExecutionResult::Refused(REPLACEMENT_NOT_EXACT.into()))
        }
        Lookup::NotFound if command.matches_expected_state(None) => None,
        Lookup::Unavailable => Some(ExecutionResult::NotWritten),
        Lookup::Refused(reason) => Some(ExecutionResult::Refused(reason.into())),
        _ => Some(ExecutionResult::Conflict),
    }
}

/// Whether `intent` replaces parts of the text of `record`, and could change more than its diffs show.
fn is_inexact(intent: &Intent, record: &Record) -> bool {
    let (review, arguments) = (&intent.declaration().review, &intent.content().arguments);
    review.has_replacements()
        && (record.text.as_ref().and_then(FactsText::body))
            .is_none_or(|text| !run_cpu_bound(|| review.are_replacements_exact(arguments, text)))
}

async fn read_baselines_after(
    connector: &dyn Connector,
    reads: &mut [BaselineRead],
    effect: &Effect,
) {
    for read in reads {
        let mut after = connector.read_facts(&read.intent, false).await;
        // If the reply named the new version, any other version is someone else's change.
        if let Some(version) = effect.version.as_ref().filter(|_| read.is_own)
            && !matches!(&after, Lookup::Found(record) if record.version == *version)
        {
            let facts = match &read.before {
                Some(Lookup::Found(record)) => record.facts.clone(),
                _ => Default::default(),
            };
            after = Lookup::Found(Record { version: version.clone(), facts, ..Record::default() });
        }
        read.after = Some(after);
    }
}

/// Asks the system about each execution of `probe`, and sets `attempt.is_fenced`.
async fn settle_executions(
    connector: &dyn Connector,
    attempt: &mut Attempt,
    probe: &ExecutionProbe,
) -> ExecutionResult {
    let intent = attempt.intent.as_deref();
    let guarantees = intent.map(|intent| connector.guarantees(intent.declaration()));
    // Without a fence, a missing write proves nothing: it may still arrive.
    let mut is_fenced = guarantees.is_none_or(|guarantees| guarantees.fences);
    for execution in &probe.executions {
        match connector.settle(*execution, intent).await {
            ExecutionResult::NotWritten => {}
            ExecutionResult::Unknown => is_fenced = false,
            execution_result => return execution_result,
        }
    }
    attempt.is_fenced = is_fenced;
    let is_conclusive = match probe.coverage {
        ProbeCoverage::Complete => true,
        ProbeCoverage::ExceptNextAttempt => guarantees.is_some_and(|system| system.deduplicates),
        ProbeCoverage::Partial => false,
    };
    if is_fenced && is_conclusive { ExecutionResult::NotWritten } else { ExecutionResult::Unknown }
}
