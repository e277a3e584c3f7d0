//! Keeps a request with the gateway that received it, if each gateway process has its own
//! instance of the system. A stdio MCP server may hold state in memory that only that one has.

use super::batch::{Batch, Result};
use super::lease::LEASE_SECONDS;
use crate::gateway::messages::{PendingDecision, ValidatedRequest};
use crate::kernel::{Lookup, Request, State, WorkerId};
use crate::store::{Backlog, StoredRequest};

impl Batch<'_> {
    /// Gives an accepted request to its origin, with a lease that gives the origin time to notice it.
    pub(super) fn transfer_to_origin(
        &mut self,
        mut request: StoredRequest,
        origin: WorkerId,
    ) -> Result<()> {
        request.transfer(origin);
        self.store.set_lease(origin, Some(self.now.plus_seconds(LEASE_SECONDS)));
        self.save(&mut request)
    }

    /// Processes the requests that other gateways have transferred to this one.
    pub(super) fn accept_transfers(&mut self) -> Result<()> {
        for id in self.store.list_undecided(self.worker)? {
            if self.state.queues.is_in_progress(id) {
                continue;
            }
            let request = self.store.require_request(id)?;
            match request.action() {
                Some(action) if request.is_ordered_write() => {
                    self.state.queues.watch(action.resource, None)
                }
                _ if *request.state() == State::Accepted => self.save_and_advance(request)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Defers `request` when its origin worker is alive but its lease has expired, for example
    /// because the process is suspended. That worker resumes it.
    pub(super) fn defer_for_origin(&mut self, mut request: StoredRequest) -> Result<()> {
        if request.end_refresh() {
            return self.save(&mut request);
        }
        let intent = self.get_intent(&request)?;
        match self.require_configuration(request, intent)? {
            Some(flow) => self.decide(
                flow,
                Lookup::Unavailable,
                Backlog::default(),
                PendingDecision::default(),
            ),
            None => Ok(()),
        }
    }

    /// Returns the live origin of `request`, if this gateway's own `lookup` has another version
    /// than the request's fact snapshot.
    /// Only the origin can distinguish a change from a difference between two instances.
    pub(super) fn find_outdated_origin(
        &mut self,
        request: &Request,
        lookup: &Lookup,
    ) -> Option<WorkerId> {
        let is_outdated = match (request.fact_snapshot(), lookup) {
            (_, Lookup::Unavailable | Lookup::Refused(_)) => false,
            (snapshot, Lookup::NotFound) => snapshot.is_some(),
            (snapshot, Lookup::Found(record)) => {
                snapshot.is_none_or(|snapshot| !snapshot.has_version_of(record))
            }
        };
        self.context.find_live_origin(request).filter(|_| is_outdated)
    }

    /// Returns the facts to review a pending request on, if they are not this gateway's own `lookup`: those
    /// that its live origin last read. The origin reads them again when it gets the answer.
    pub(super) fn find_origin_facts(
        &mut self,
        flow: &ValidatedRequest,
        lookup: &Lookup,
    ) -> Option<Lookup> {
        self.context.find_live_origin(&flow.request)?;
        match (flow.request.fact_snapshot(), lookup) {
            (Some(snapshot), Lookup::Found(record)) if snapshot.has_version_of(record) => None,
            _ => Some(flow.request.rebuild_lookup()),
        }
    }
}
