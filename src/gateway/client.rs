//! The interface between a front end and a gateway, local or remote.

use tokio::sync::watch;

use super::pending::Pending;
use super::report::{ReportPage, ReportQuery};
use super::views::{Answered, Detail, Identity, Listing, Page, Resource};
use crate::kernel::{ClaimResult, ManualResolution, Outcome, Proposal, Reply, Report, RequestId};

/// One caller's interface to a gateway. No method blocks: each starts its work and returns a
/// [`Pending`]. Work that has started continues even if the `Pending` is dropped.
///
/// A request that the caller may not see returns [`Error::NotFound`](super::Error::NotFound),
/// like a missing one.
pub trait Client: Send + Sync {
    /// Returns the caller's identity and the available operations.
    fn identity(&self) -> Pending<Identity>;

    /// Proposes an action. The result arrives once the request is durable and unowned. Proposals
    /// for one resource are processed in the order of these calls.
    fn submit(&self, proposal: Proposal) -> Pending<Outcome>;

    /// Returns the outcome of the caller's own request `id`, once no worker is processing it.
    fn status(&self, id: RequestId) -> Pending<Outcome>;

    /// Withdraws a request that has not begun to execute, and returns its outcome in either case.
    fn withdraw(&self, id: RequestId) -> Pending<Outcome>;

    /// Decides the caller's own `granted` request `id` again, and takes its grant if it is still
    /// allowed. Only one call ever gets the grant. An edit is followed to its replacement.
    fn claim(&self, id: RequestId) -> Pending<ClaimResult>;

    /// Records the outcome of the caller's claim of request `id`, also after the status has become
    /// `unknown`. A repeated report returns the same outcome, and a contradictory one fails with
    /// [`Error::ReportConflict`](super::Error::ReportConflict).
    fn report(&self, id: RequestId, report: Report) -> Pending<Outcome>;

    /// Returns one page of a person's queue or history. An auditor's history is the whole tenant's.
    fn list(&self, listing: Listing) -> Pending<Page>;

    /// Returns the stored request `id` with its timeline. It reads no facts and changes no request.
    fn detail(&self, id: RequestId) -> Pending<Detail>;

    /// Opens a request for review. For a pending one that the person may answer, this reads the
    /// facts again and returns a new [`Detail::challenge`]; call it again to renew that. For any
    /// other request it equals [`Client::detail`]. Opening never executes anything.
    fn open(&self, id: RequestId) -> Pending<Detail>;

    /// Reads the current state of the resource of request `id`, with its recent notes.
    fn resource(&self, id: RequestId) -> Pending<Resource>;

    /// Answers a challenge. The result arrives after the new decision and any execution.
    fn acknowledge(&self, id: RequestId, reply: Reply) -> Pending<Answered>;

    /// Like [`Client::acknowledge`], with the reviewer's armored SSHSIG of
    /// [`Signing::message`](super::Signing::message) in the namespace `countersign`.
    fn acknowledge_signed(
        &self,
        id: RequestId,
        reply: Reply,
        signature: String,
    ) -> Pending<Answered>;

    /// Declines a request, with a `reason` for the model. Returns its outcome, also if it had already ended.
    fn decline(&self, id: RequestId, reason: String) -> Pending<Outcome>;

    /// Replaces a request by one with this editable text, and returns the new request's outcome. That
    /// never runs before it is acknowledged. After [`Error::Rejected`](super::Error::Rejected),
    /// request `id` is unchanged.
    fn edit(&self, id: RequestId, text: String) -> Pending<Outcome>;

    /// Queries the external system for the result of an unknown execution. If that is still unknown,
    /// this records `finding`, if there is one.
    fn settle(&self, id: RequestId, finding: Option<ManualResolution>) -> Pending<Outcome>;

    /// Returns one page of the report on an auditor's tenant. Anyone else gets
    /// [`Error::NotAnAuditor`](super::Error::NotAnAuditor).
    fn read_report_page(&self, query: ReportQuery) -> Pending<ReportPage>;

    /// Returns a counter that changes whenever any process may have changed a page or a detail.
    fn changes(&self) -> watch::Receiver<u64>;
}
