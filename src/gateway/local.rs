//! The [`Client`] for a gateway in the same process.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::access::Viewer;
use super::auditor::AuditSubject;
use super::caller::Caller;
use super::catalog::{build_caller_identity, build_identity};
use super::client::Client;
use super::dispatch::dispatch_call;
use super::early_read::{EarlyRead, EarlyReadKind};
use super::error::Error;
use super::handle::GatewayHandle;
use super::messages::{Edit, Input, Job, Prefetched};
use super::pending::{Pending, Responder};
use super::prepare::{plan_review_read, prefetch_request};
use super::queries::ReviewerQueries;
use super::readers::ReadKind;
use super::report::{self, ReportPage, ReportQuery};
use super::submission::Submission;
use super::sweep::SweepScope;
use super::views::{Answered, Detail, Identity, List, Listing, Page, Resource, Row};
use crate::kernel::{
    AuditView, Channel, ClaimResult, ManualResolution, Outcome, Proposal, Reply, Report, RequestId,
    SignedReply,
};
use crate::store::Store;

/// One caller's client of a gateway in this process.
#[derive(Clone)]
pub struct Local {
    pub(super) handle: Arc<GatewayHandle>,
    pub(super) caller: Caller,
    /// The request that this client opened last, so that its answer need not validate it again.
    opened: Arc<Mutex<Option<Prefetched>>>,
}

/// What is done for an answer on its caller's thread.
struct PreparedAnswer {
    prefetched: Option<Prefetched>,
    early_read: Option<Box<EarlyRead>>,
}

impl Local {
    pub(super) fn new(
        handle: &Arc<GatewayHandle>,
        id: &str,
        channel: Channel,
    ) -> Result<Self, Error> {
        // A caller depends on no operation's files.
        let config = handle.context.config.load_for_tools(Some(&BTreeSet::new())).config;
        let actor = config.directory.resolve_actor(id, channel).ok_or(Error::UnknownCaller)?;
        let caller = Caller { id: id.into(), channel, is_agent: actor.agent.is_some() };
        Ok(Self { handle: handle.clone(), caller, opened: Arc::default() })
    }

    /// Like [`Client::identity`] without the operations, from the configuration that loaded last.
    pub(crate) fn describe_caller(&self) -> Result<Identity, Error> {
        build_caller_identity(&self.handle.context.config.get_last().config, &self.caller)
    }

    /// Lists up to `limit` requests that wait for this person's answer, oldest first. If there are
    /// more, it also returns the `after` of the next page.
    pub(crate) fn list_reviews(
        &self,
        after: Option<RequestId>,
        limit: usize,
    ) -> Pending<(Vec<Row>, Option<RequestId>)> {
        self.run_query(move |queries, _| queries.list_reviews(after, limit))
    }

    /// Decides the request of `outcome` again, if it is still deferred.
    pub(crate) fn reevaluate_deferred(&self, outcome: &Outcome) -> Pending<()> {
        self.handle.request_sweep(SweepScope::Deferred(outcome.latest().request_id))
    }

    /// Records that the caller has received the final result of a keyless MCP call, so that an
    /// identical call is no longer treated as a retry. Any other `id` is ignored.
    pub(crate) fn confirm_delivery(&self, id: RequestId) -> Pending<()> {
        self.send_job(|responder| Job::ConfirmDelivery(id, responder))
    }

    /// If the gateway has stopped, the responder is dropped and the result is [`Error::Stopped`].
    fn send_job<T>(&self, create_job: impl FnOnce(Responder<T>) -> Job) -> Pending<T> {
        let (responder, pending) = Pending::new();
        self.start_job(create_job(responder));
        pending
    }

    pub(super) fn start_job(&self, job: Job) {
        if let Some(call) = self.handle.send_job(Input::Job(self.caller.clone(), job, None)) {
            *self.opened.lock() = call.copy_request();
            dispatch_call(&self.handle, call);
        }
    }

    /// Like [`Client::submit`], but it waits briefly for the facts first, which saves a commit.
    /// Concurrent calls can therefore reach the engine in any order.
    pub(crate) async fn submit_unordered(&self, proposal: Proposal) -> Result<Outcome, Error> {
        let mut submission = self.prepare_submission(proposal);
        submission.wait_for_facts().await;
        self.send_job(|responder| Job::Submit(submission, responder)).await
    }

    /// Like [`Client::acknowledge`], with the wait of [`Self::submit_unordered`].
    pub(crate) async fn acknowledge_unordered(
        &self,
        id: RequestId,
        reply: SignedReply,
    ) -> Result<Answered, Error> {
        let mut answer = self.prepare_answer(id);
        if let Some(read) = &mut answer.early_read {
            read.wait_for_facts().await;
        }
        self.send_answer(id, reply, answer).await
    }

    fn prepare_submission(&self, proposal: Proposal) -> Box<Submission> {
        let mut submission = self.validate_proposal(proposal);
        self.start_early_read(&mut submission);
        submission
    }

    pub(super) fn validate_proposal(&self, proposal: Proposal) -> Box<Submission> {
        Box::new(Submission::new(proposal, self.handle.context.config.get_last().config))
    }

    /// Starts to read the facts of `submission`, if this caller may.
    pub(super) fn start_early_read(&self, submission: &mut Submission) {
        let loaded = self.handle.context.config.get_last();
        // Only the engine knows whether a goal has reached its limit.
        if let Ok(valid) = &submission.validated
            && submission.proposal.goal.is_none()
            && submission.was_validated_under(&loaded.config)
        {
            let kind = EarlyReadKind::Proposal;
            submission.early_read =
                EarlyRead::start(&self.handle, &loaded, &self.caller, &valid.intent, kind);
        }
    }

    /// Starts the early read for an answer to request `id`, if this person may answer it.
    fn prepare_answer(&self, id: RequestId) -> PreparedAnswer {
        let (context, caller) = (&*self.handle.context, &self.caller);
        let (loaded, mut prefetched) = (context.config.get_last(), self.take_opened(id));
        let plan_read = |store: Result<&mut Store, _>| {
            let snapshot = store.and_then(Store::read).ok()?;
            let rows = &mut snapshot.rows();
            prefetched = prefetched.take().or_else(|| prefetch_request(context, rows, caller, id));
            plan_review_read(context, rows, caller, prefetched.as_ref()?)
        };
        let is_enabled = context.early_read_gate.is_enabled(caller);
        let plan = is_enabled.then(|| self.handle.readers.with_store(plan_read)).flatten();
        let early_read = (plan.filter(|(_, flow)| loaded.config.has_operation_of(&flow.intent)))
            .and_then(|(_, flow)| {
                EarlyRead::start(&self.handle, &loaded, caller, &flow.intent, EarlyReadKind::Answer)
            });
        PreparedAnswer { prefetched, early_read: early_read.map(Box::new) }
    }

    fn send_answer(
        &self,
        id: RequestId,
        reply: SignedReply,
        PreparedAnswer { prefetched, early_read }: PreparedAnswer,
    ) -> Pending<Answered> {
        let (responder, pending) = Pending::new();
        let job = Job::Acknowledge(id, reply, early_read, responder);
        // Only an open starts with a call.
        drop(self.handle.send_job(Input::Job(self.caller.clone(), job, prefetched)));
        pending
    }

    /// Takes the request that was opened last, if it is request `id` and its operation is unchanged.
    fn take_opened(&self, id: RequestId) -> Option<Prefetched> {
        let config = self.handle.context.config.get_last().config;
        self.opened.lock().take().filter(|Prefetched { request, intent }| {
            request.id == id
                && intent.as_ref().is_some_and(|intent| config.has_operation_of(intent))
        })
    }

    /// Runs `read` on a snapshot, as this person. Its second argument is the configuration's error.
    pub(super) fn run_query<T: Send + 'static>(
        &self,
        read: impl FnOnce(&ReviewerQueries<'_>, Option<String>) -> Result<T, Error> + Send + 'static,
    ) -> Pending<T> {
        let caller = self.caller.clone();
        self.handle.query(ReadKind::Query, move |handle, store| {
            let loaded = handle.context.config.load();
            loaded.require_in_force()?;
            let viewer = Viewer::new(&loaded.config, &caller, handle.context.now())?;
            read(&ReviewerQueries { snapshot: &store.read()?, viewer }, loaded.error)
        })
    }
}

impl Client for Local {
    fn identity(&self) -> Pending<Identity> {
        let (caller, (responder, pending)) = (self.caller.clone(), Pending::new());
        // Not a `query`, which may open a database connection that this read does not need.
        self.handle.spawn_read(ReadKind::Lookup, move |handle| {
            drop(responder.send(build_identity(&handle.context.config.load().config, &caller)));
        });
        pending
    }

    fn submit(&self, proposal: Proposal) -> Pending<Outcome> {
        self.send_job(|responder| Job::Submit(self.prepare_submission(proposal), responder))
    }

    fn status(&self, id: RequestId) -> Pending<Outcome> {
        self.send_job(|responder| Job::Status(id, responder))
    }

    fn withdraw(&self, id: RequestId) -> Pending<Outcome> {
        self.send_job(|responder| Job::Withdraw(id, responder))
    }

    fn claim(&self, id: RequestId) -> Pending<ClaimResult> {
        self.send_job(|responder| Job::Claim(id, responder))
    }

    fn report(&self, id: RequestId, report: Report) -> Pending<Outcome> {
        self.send_job(|responder| Job::Report(id, report, responder))
    }

    fn list(&self, listing: Listing) -> Pending<Page> {
        let subject = (listing.list == List::History).then_some(AuditSubject::History);
        let read = move |queries: &ReviewerQueries<'_>, problem| {
            Ok(Page { config_error: problem, ..queries.build_page(&listing)? })
        };
        match subject {
            Some(subject) => self.run_audited_query(subject, read),
            None => self.run_query(read),
        }
    }

    fn detail(&self, id: RequestId) -> Pending<Detail> {
        self.read_audited_request(id, AuditView::Request, |queries, request| {
            queries.build_detail(request)
        })
    }

    fn open(&self, id: RequestId) -> Pending<Detail> {
        let config = self.handle.context.config.get_last().config;
        match config.directory.may_audit(&self.caller.id, self.handle.context.now()) {
            true => self.open_as_auditor(id),
            false => self.send_job(|responder| Job::Open(id, responder)),
        }
    }

    fn resource(&self, id: RequestId) -> Pending<Resource> {
        self.send_job(|responder| Job::ReadResource(id, responder))
    }

    fn acknowledge(&self, id: RequestId, reply: Reply) -> Pending<Answered> {
        self.send_answer(id, SignedReply { reply, signature: None }, self.prepare_answer(id))
    }

    fn acknowledge_signed(
        &self,
        id: RequestId,
        reply: Reply,
        signature: String,
    ) -> Pending<Answered> {
        let reply = SignedReply { reply, signature: Some(signature) };
        self.send_answer(id, reply, self.prepare_answer(id))
    }

    fn decline(&self, id: RequestId, reason: String) -> Pending<Outcome> {
        self.send_job(|responder| Job::Decline(id, reason, responder))
    }

    fn edit(&self, id: RequestId, text: String) -> Pending<Outcome> {
        self.send_job(|responder| Job::Edit(id, Edit { text, submission: None }, responder))
    }

    fn settle(&self, id: RequestId, finding: Option<ManualResolution>) -> Pending<Outcome> {
        self.send_job(|responder| Job::Settle(id, finding, responder))
    }

    fn read_report_page(&self, query: ReportQuery) -> Pending<ReportPage> {
        self.run_audited_query(AuditSubject::Report(query), move |queries, _| {
            let Viewer { tenant, now, .. } = queries.viewer;
            Ok(report::read_page(queries.snapshot, Some(tenant), &query, now)?)
        })
    }

    fn changes(&self) -> watch::Receiver<u64> {
        self.handle.changes.subscribe()
    }
}
