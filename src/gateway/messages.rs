//! The engine's inputs: callers' jobs, the results of connector calls, and the sweeper's work.

use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use super::caller::Caller;
use super::early_read::EarlyRead;
use super::error::Error;
use super::pending::Responder;
use super::submission::Submission;
use super::views::{Answered, Detail, Resource};
use crate::kernel::{
    ClaimResult, Digest, ExecutionId, ExecutionResult, FactSnapshot, Fingerprint, Intent, Lookup,
    ManualResolution, Outcome, Report, RequestId, SignedReply, Timestamp, WorkerId,
};
use crate::store::{CallKey, StoredRequest};

/// One item of a batch.
#[expect(clippy::large_enum_variant, reason = "most inputs are of the largest variant")]
pub(super) enum Input {
    /// A caller's job, with the request that it names if that has been loaded outside the lock.
    Job(Caller, Job, Option<Prefetched>),
    CallResult(CallResult),
    Maintenance(MaintenanceSlice),
    /// The workspace's administrator, who has this name, settles a request.
    AdministratorSettle(Arc<str>, RequestId, Option<ManualResolution>, Responder<Outcome>),
    /// Tests that the store accepts writes.
    HealthCheck(Responder<()>),
    /// Runs a batch for the engine's own timed work, such as renewing its lease.
    Timer,
    /// No more jobs will come.
    Stop,
}

/// Something that a caller asks the engine to do.
pub(super) enum Job {
    Submit(Box<Submission>, Responder<Outcome>),
    Status(RequestId, Responder<Outcome>),
    Withdraw(RequestId, Responder<Outcome>),
    Claim(RequestId, Responder<ClaimResult>),
    Report(RequestId, Report, Responder<Outcome>),
    Open(RequestId, Responder<Detail>),
    ReadResource(RequestId, Responder<Resource>),
    Acknowledge(RequestId, SignedReply, Option<Box<EarlyRead>>, Responder<Answered>),
    Decline(RequestId, String, Responder<Outcome>),
    Edit(RequestId, Edit, Responder<Outcome>),
    Settle(RequestId, Option<ManualResolution>, Responder<Outcome>),
    ConfirmDelivery(RequestId, Responder<()>),
    /// Appends the receipt of an auditor's read.
    RecordRead(Box<crate::kernel::Event>, CommitCallback),
}

/// Gets the error of a job's batch, or `None` once that has committed.
pub(super) type CommitCallback = Box<dyn FnOnce(Option<&Error>) + Send>;

/// A person's new text for a request.
pub(super) struct Edit {
    pub text: String,
    /// The edited proposal, if it has been validated outside the write lock.
    pub submission: Option<Box<Submission>>,
}

/// A request that was loaded and validated outside the write lock. It may be out of date.
pub(super) struct Prefetched {
    pub request: StoredRequest,
    pub intent: Option<Arc<Intent>>,
}

/// A request with the validated form of its content.
pub(super) struct ValidatedRequest {
    pub request: StoredRequest,
    pub intent: Arc<Intent>,
}

/// The people who may review an escalated request, computed outside the write lock.
pub(super) struct Reviewers {
    /// The facts that they were computed on.
    pub facts: Option<FactSnapshot>,
    /// The hash of the configuration that they were computed under. `None` until they are computed.
    pub config_hash: Option<Digest>,
    pub people: Vec<String>,
}

/// The result of a connector call, to be passed to the engine.
#[must_use]
pub struct CallResult {
    pub(super) output: CallOutput,
    pub(super) tracking: Tracking,
}

pub(super) enum CallOutput {
    Facts(ValidatedRequest, FactsPurpose, Lookup),
    Execution(Attempt, ExecutionResult),
}

/// How the engine counts a call while it is in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tracking {
    /// A stopping gateway waits for it: it is an execution, or is for one of the gateway's clients.
    Foreground,
    /// It only reads, for a request that a sweep picked up. A stopping gateway abandons it.
    Background,
    /// The engine did not start it, or has already received a timeout for it.
    Untracked,
}

/// Why facts are read.
pub(super) enum FactsPurpose {
    /// To decide a request that is at the head of its resource queue.
    Decide(PendingDecision),
    /// To challenge a person who opens a request.
    Open(Caller, Responder<Detail>),
    /// To show a person the resource.
    ReadResource(Caller, Responder<Resource>),
    /// To check whether a deferred request can resume before a later write is decided.
    ProbeBeforeWrite(QueuedWrite),
    /// To check whether a deferred request can resume, for a sweep.
    Sweep(SweepToken, #[expect(dead_code, reason = "only its drop matters")] ProbeGuard),
}

/// The state of a decision whose facts are being read.
#[derive(Default)]
pub(super) struct PendingDecision {
    /// Whether the resource had an unsettled execution when the read began.
    pub had_unsettled: bool,
    /// Whether the resource had other open writes then.
    pub has_other_writes: bool,
    /// The connector's capacity for this request's execution.
    pub permit: Option<OwnedSemaphorePermit>,
    /// Set once a first evaluation has escalated the request.
    pub reviewers: Option<Reviewers>,
}

/// A write at the head of its resource queue, which is decided after a probe.
#[derive(Clone, Copy)]
pub(super) struct QueuedWrite {
    pub id: RequestId,
    pub resource: Fingerprint,
    pub worker: WorkerId,
}

/// Tells the sweeper that a probe is in flight, for as long as it exists.
pub(super) struct ProbeGuard {
    pub _request: Arc<()>,
    pub _connector: Arc<()>,
}

/// An execution that a connector is asked to apply or to settle.
pub(super) struct Attempt {
    pub request_id: RequestId,
    pub execution: ExecutionId,
    /// The request as it was when the call started, which names the rows to prefetch.
    pub request: Option<StoredRequest>,
    pub intent: Option<Arc<Intent>>,
    pub requester: Option<SettleRequester>,
    /// The facts to read before and after the execution, for the caller's later writes.
    pub baseline_reads: Vec<BaselineRead>,
    /// Whether the system has fenced every execution that it was asked about.
    pub is_fenced: bool,
    /// The connector's capacity, which is released when the call returns.
    pub permit: Option<OwnedSemaphorePermit>,
}

/// One fact read that is made before and after a write, to find out what that write changed.
pub(super) struct BaselineRead {
    /// The [`FactsKey::read`](crate::kernel::FactsKey::read) of each of `requests`.
    pub key: Fingerprint,
    pub intent: Arc<Intent>,
    pub requests: Vec<RequestId>,
    /// Whether the write itself was decided on this read. If so, `before` is that decision's facts.
    pub is_own: bool,
    pub before: Option<Lookup>,
    /// Set only if the write ran.
    pub after: Option<Lookup>,
}

/// Who asked for the result of an execution whose outcome is unknown.
pub(super) enum SettleRequester {
    Sweep(SweepToken, #[expect(dead_code, reason = "only its drop matters")] ProbeGuard),
    /// A person, with their own finding in case the system cannot tell.
    Person(Arc<str>, Option<ManualResolution>, Responder<Outcome>),
}

/// A bounded amount of the sweeper's work.
pub(super) struct MaintenanceSlice {
    pub items: Vec<Maintenance>,
    pub token: SweepToken,
    /// Gets a message once the slice has been committed, and is dropped without one otherwise.
    pub on_commit: Option<mpsc::Sender<()>>,
}

/// One piece of work that the sweeper found in a snapshot. The engine checks that it still applies.
pub(super) enum Maintenance {
    Expire(StoredRequest),
    /// Deletes the lease of a dead worker.
    ReleaseLease(WorkerId, Timestamp),
    /// Takes over a request whose owner has no valid lease.
    TakeOver(Prefetched),
    /// Handles a waiting request whose operation or principal has been removed or restored.
    CheckConfiguration(Prefetched),
    /// Decides a deferred request again.
    Resume(Prefetched),
    /// Decides a pending request again on its stored facts, if it would then wait for other people.
    Reevaluate(ValidatedRequest),
    AssignReviewers(RequestId, Reviewers),
    /// Records that every reviewer is assigned under the configuration with this hash.
    FinishAssignment(Digest),
    WriteHistoryBlock(crate::store::BlockWrite),
    DeleteKeylessCall(CallKey),
    /// Erases the output of a read that ended at this time. It has the request with its output
    /// already removed, if there was one.
    EraseOutput(Timestamp, RequestId, Option<StoredRequest>),
    EraseContent(StoredRequest),
}

/// Held by every piece of work that a sweep has started. If somebody awaits the sweep, they get
/// their result when the last clone is dropped.
#[derive(Clone, Default)]
pub(super) struct SweepToken(Option<Arc<SweepWaiter>>);

struct SweepWaiter(Mutex<Option<Responder<()>>>);

impl SweepToken {
    pub fn new(responder: Responder<()>) -> Self {
        Self(Some(Arc::new(SweepWaiter(Some(responder).into()))))
    }

    pub fn fail(&self, error: &Error) {
        let responder = self.0.as_ref().and_then(|waiter| waiter.0.lock().take());
        responder.into_iter().for_each(|responder| send_error(responder, error));
    }
}

impl PartialEq for SweepToken {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }
}

impl Drop for SweepWaiter {
    fn drop(&mut self) {
        drop(self.0.get_mut().take().map(|responder| responder.send(Ok(()))));
    }
}

/// Sends `error`, unless the receiver has been dropped.
pub(super) fn send_error<T>(responder: Responder<T>, error: &Error) {
    drop(responder.send(Err(error.clone())));
}

impl Attempt {
    pub fn new(request_id: RequestId, execution: ExecutionId) -> Self {
        Self {
            request_id,
            execution,
            request: None,
            intent: None,
            requester: None,
            baseline_reads: Vec::new(),
            is_fenced: false,
            permit: None,
        }
    }
}

impl Job {
    /// The existing request that it acts on.
    pub fn request_id(&self) -> Option<RequestId> {
        match self {
            Self::Submit(..) | Self::RecordRead(..) => None,
            Self::Status(id, _)
            | Self::Withdraw(id, _)
            | Self::Claim(id, _)
            | Self::Report(id, ..)
            | Self::Open(id, _)
            | Self::ReadResource(id, _)
            | Self::Acknowledge(id, ..)
            | Self::Decline(id, ..)
            | Self::Edit(id, ..)
            | Self::Settle(id, ..)
            | Self::ConfirmDelivery(id, _) => Some(*id),
        }
    }

    pub fn fail(self, error: &Error) {
        match self {
            Self::Submit(_, responder)
            | Self::Status(_, responder)
            | Self::Withdraw(_, responder)
            | Self::Report(_, _, responder)
            | Self::Decline(_, _, responder)
            | Self::Edit(_, _, responder)
            | Self::Settle(_, _, responder) => send_error(responder, error),
            Self::ConfirmDelivery(_, responder) => send_error(responder, error),
            Self::RecordRead(_, respond) => respond(Some(error)),
            Self::Claim(_, responder) => send_error(responder, error),
            Self::Open(_, responder) => send_error(responder, error),
            Self::ReadResource(_, responder) => send_error(responder, error),
            Self::Acknowledge(.., responder) => send_error(responder, error),
        }
    }
}

impl Input {
    /// Sends `error` to whoever waits for this input.
    pub fn fail(self, error: &Error) {
        match self {
            Self::Job(_, job, _) => job.fail(error),
            Self::AdministratorSettle(.., responder) => send_error(responder, error),
            Self::HealthCheck(responder) => send_error(responder, error),
            Self::Maintenance(slice) => slice.token.fail(error),
            Self::CallResult(result) => match result.output {
                CallOutput::Facts(_, purpose, _) => match purpose {
                    FactsPurpose::Open(_, responder) => send_error(responder, error),
                    FactsPurpose::ReadResource(_, responder) => send_error(responder, error),
                    FactsPurpose::Sweep(token, _) => token.fail(error),
                    FactsPurpose::Decide(_) | FactsPurpose::ProbeBeforeWrite(_) => {}
                },
                CallOutput::Execution(attempt, _) => match attempt.requester {
                    Some(SettleRequester::Sweep(token, _)) => token.fail(error),
                    Some(SettleRequester::Person(_, _, responder)) => send_error(responder, error),
                    None => {}
                },
            },
            Self::Timer | Self::Stop => {}
        }
    }
}
