//! An auditor's reads. The result of one is sent only after its receipt is durable.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::access::{AuthorizedRequest, Viewer};
use super::error::Error;
use super::local::Local;
use super::messages::Job;
use super::pending::{Pending, Responder};
use super::queries::ReviewerQueries;
use super::readers::ReadKind;
use super::report::ReportQuery;
use super::views::Detail;
use crate::kernel::{AuditView, Channel, Event, Keyring, Person, Request, RequestId, Timestamp};
use crate::store::Snapshot;

/// For how long a receipt also covers identical reads through the same gateway.
const RECEIPT_REUSE_SECONDS: i64 = 3600;
/// At this size [`RecentReads`] is cleared, which only causes additional receipts.
const MAX_RECENT_READS: usize = 16_384;

/// What a query reads, as far as a receipt names it.
#[derive(Clone, Copy)]
pub(super) enum AuditSubject {
    History,
    Request(RequestId, AuditView),
    Report(ReportQuery),
}

/// The fields of an [`Event::AuditorRead`].
#[derive(PartialEq, Eq, Hash)]
struct ReadKey {
    auditor: Arc<str>,
    tenant: String,
    channel: Channel,
    view: AuditView,
    request: Option<RequestId>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
}

/// The time of each recent read whose receipt is durable.
#[derive(Default)]
pub(super) struct RecentReads(Mutex<HashMap<ReadKey, Timestamp>>);

impl RecentReads {
    fn has_receipt(&self, key: &ReadKey, now: Timestamp) -> bool {
        let is_recent =
            |at: &Timestamp| (0..RECEIPT_REUSE_SECONDS).contains(&now.seconds_since(*at));
        self.0.lock().get(key).is_some_and(is_recent)
    }

    fn insert(&self, key: ReadKey, now: Timestamp) {
        let mut reads = self.0.lock();
        if reads.len() >= MAX_RECENT_READS {
            reads.clear();
        }
        reads.insert(key, now);
    }
}

impl AuditSubject {
    fn view(self) -> AuditView {
        match self {
            Self::History => AuditView::History,
            Self::Request(_, view) => view,
            Self::Report(query) if query.includes_content => AuditView::Report,
            Self::Report(_) => AuditView::Summary,
        }
    }

    /// Whether every person may read this view, for the requests that they see. The console repeats
    /// such reads automatically.
    fn is_open_to_all(self) -> bool {
        matches!(self.view(), AuditView::History | AuditView::Request)
    }

    fn to_key(self, client: &Local, tenant: &str) -> ReadKey {
        let (request, since, until) = match self {
            Self::History => (None, None, None),
            Self::Request(id, _) => (Some(id), None, None),
            Self::Report(query) => (None, query.since, query.until),
        };
        let (auditor, channel) = (client.caller.id.clone(), client.caller.channel);
        ReadKey {
            auditor,
            tenant: tenant.into(),
            channel,
            view: self.view(),
            request,
            since,
            until,
        }
    }
}

impl ReadKey {
    fn to_event(&self) -> Event {
        let Self { channel, view, request, since, until, .. } = *self;
        let (by, tenant) = (self.auditor.to_string(), self.tenant.clone());
        Event::AuditorRead { by, tenant, channel, view, request, since, until }
    }
}

impl Viewer<'_> {
    /// Whether this person is an auditor who accesses another person's `request` outside an audited
    /// read. The engine's jobs are never such reads, so this excludes every action.
    pub fn is_excluded_as_auditor(&self, request: &Request) -> bool {
        !self.is_auditing
            && !self.owns(request)
            && self.config.directory.people.get(self.person).is_some_and(Person::is_auditor)
    }

    /// Returns the error for `request` if it is not visible. An auditor may know that it exists.
    pub fn select_refusal(&self, request: &Request) -> Error {
        let may_audit = self.config.directory.may_audit(self.person, self.now);
        if may_audit && request.belongs_to(self.tenant) {
            Error::NotAllowed
        } else {
            Error::NotFound
        }
    }
}

impl Local {
    /// Authorizes a read of `view` of request `id`, and runs `read` on the same snapshot.
    ///
    /// An auditor may read any request of their tenant, and gets the result once its receipt is
    /// durable. Anyone else gets [`Error::NotAnAuditor`], unless `view` is [`AuditView::Request`].
    pub(super) fn read_audited_request<T: Send + 'static>(
        &self,
        id: RequestId,
        view: AuditView,
        read: impl FnOnce(&ReviewerQueries<'_>, AuthorizedRequest) -> Result<T, Error> + Send + 'static,
    ) -> Pending<T> {
        self.run_audited_query(AuditSubject::Request(id, view), move |queries, _| {
            read(queries, queries.load_authorized(id, |_| true)?)
        })
    }

    /// Runs `issue` on a snapshot, if the caller is an auditor of the tenant of request `id`.
    pub(crate) fn read_certificate<T: Send + 'static>(
        &self,
        id: RequestId,
        issue: impl FnOnce(&Snapshot<'_>, &Keyring) -> Result<T, Error> + Send + 'static,
    ) -> Pending<T> {
        self.read_audited_request(id, AuditView::Certificate, |queries, _| {
            issue(queries.snapshot, &queries.viewer.config.keys)
        })
    }

    /// Like [`Self::run_query`]. For an auditor, `read` sees the whole tenant, and a successful result
    /// is sent once `subject` has a durable receipt.
    pub(super) fn run_audited_query<T: Send + 'static>(
        &self,
        subject: AuditSubject,
        read: impl FnOnce(&ReviewerQueries<'_>, Option<String>) -> Result<T, Error> + Send + 'static,
    ) -> Pending<T> {
        let (client, (responder, pending)) = (self.clone(), Pending::new());
        self.handle.spawn_read(ReadKind::Query, move |_| {
            if !responder.is_closed() {
                client.respond_after_receipt(
                    subject,
                    client.read_subject(subject, read),
                    responder,
                );
            }
        });
        pending
    }

    /// Opens request `id` if it is the auditor's own, and otherwise returns its detail.
    pub(super) fn open_as_auditor(&self, id: RequestId) -> Pending<Detail> {
        let (client, (responder, pending)) = (self.clone(), Pending::new());
        self.handle.spawn_read(ReadKind::Query, move |_| {
            let subject = AuditSubject::Request(id, AuditView::Request);
            let result = client.read_subject(subject, |queries, _| {
                let authorized = queries.load_authorized(id, |_| true)?;
                match queries.viewer.owns(&authorized.request) {
                    true => Ok(None),
                    false => queries.build_detail(authorized).map(Some),
                }
            });
            match result.map(|(detail, key)| Some((detail?, key))).transpose() {
                Some(result) => client.respond_after_receipt(subject, result, responder),
                None => client.start_job(Job::Open(id, responder)),
            }
        });
        pending
    }

    /// Runs `read` on a snapshot. Also returns the key of its receipt, if the caller is an auditor.
    fn read_subject<T>(
        &self,
        subject: AuditSubject,
        read: impl FnOnce(&ReviewerQueries<'_>, Option<String>) -> Result<T, Error>,
    ) -> Result<(T, Option<ReadKey>), Error> {
        self.handle.readers.with_store(|store| {
            let (store, loaded) = (store?, self.handle.context.config.load());
            loaded.require_in_force()?;
            let mut viewer = Viewer::new(&loaded.config, &self.caller, self.handle.context.now())?;
            viewer.is_auditing = loaded.config.directory.may_audit(viewer.person, viewer.now);
            if !viewer.is_auditing && !subject.is_open_to_all() {
                return Err(Error::NotAnAuditor);
            }
            let key = viewer.is_auditing.then(|| subject.to_key(self, viewer.tenant));
            let queries = ReviewerQueries { snapshot: &store.read()?, viewer };
            Ok((read(&queries, loaded.error.clone())?, key))
        })
    }

    fn respond_after_receipt<T: Send + 'static>(
        &self,
        subject: AuditSubject,
        result: Result<(T, Option<ReadKey>), Error>,
        responder: Responder<T>,
    ) {
        let (recent_reads, now) = (self.handle.recent_reads.clone(), self.handle.context.now());
        match result {
            Ok((value, Some(key)))
                if !(subject.is_open_to_all() && recent_reads.has_receipt(&key, now)) =>
            {
                let event = key.to_event().into();
                let respond = move |failure: Option<&Error>| {
                    if failure.is_none() {
                        recent_reads.insert(key, now);
                    }
                    drop(responder.send(failure.cloned().map_or(Ok(value), Err)));
                };
                self.start_job(Job::RecordRead(event, Box::new(respond)));
            }
            result => drop(responder.send(result.map(|(value, _)| value))),
        }
    }
}
