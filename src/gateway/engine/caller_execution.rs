//! Decides the requests that their callers execute, and handles claims and reports. Such a request
//! has no facts to read and no resource queue, so each decision takes one batch.

use super::batch::{Batch, Result};
use super::waiters::Waiter;
use crate::gateway::caller::Caller;
use crate::gateway::error::{Error, JobError};
use crate::gateway::messages::{Job, PendingDecision, ValidatedRequest};
use crate::gateway::outcome::build_outcome;
use crate::gateway::pending::Responder;
use crate::kernel::{
    Claim, ClaimResult, Lookup, Outcome, Permit, Report, ReportStatus, RequestId, Status,
};
use crate::store::{Backlog, StoredRequest};

impl Batch<'_> {
    /// Decides the accepted request of `flow`, which its caller executes.
    pub(super) fn decide_without_facts(&mut self, flow: ValidatedRequest) -> Result<()> {
        if !self.config.has_operation_of(&flow.intent) {
            // The intent was validated under an earlier configuration.
            return self.save_and_advance(flow.request);
        }
        self.decide(flow, Lookup::without_facts(), Backlog::default(), PendingDecision::default())
    }

    /// Decides the granted `request` again after its latest answer has expired.
    pub(super) fn expire_answer(&mut self, request: &mut StoredRequest) -> Result<()> {
        if let Some((mut flow, permit)) = self.decide_granted(request.clone())? {
            flow.request.await_claim(permit)?;
            self.save(&mut flow.request)?;
        }
        *request = self.store.require_request(request.id)?;
        Ok(())
    }

    /// Decides the granted `request` again. If it is still allowed, returns it unsaved with the
    /// permit. Otherwise saves its new state.
    fn decide_granted(
        &mut self,
        request: StoredRequest,
    ) -> Result<Option<(ValidatedRequest, Permit)>> {
        let intent = self.get_intent(&request)?;
        let Some(mut flow) = self.require_configuration(request, intent)? else { return Ok(None) };
        let evaluation =
            self.evaluator().evaluate(&flow, &Lookup::without_facts(), Backlog::default())?;
        if let Some(permit) = flow.request.apply_evaluation(evaluation, self.now)? {
            return Ok(Some((flow, permit)));
        }
        self.apply_agent_limits(&mut flow, false)?;
        self.save(&mut flow.request).map(|()| None)
    }

    /// Loads the request `id` of `caller`, or the request that an edit or a join has replaced it by.
    fn load_latest_request(
        &mut self,
        caller: &Caller,
        id: RequestId,
    ) -> Result<StoredRequest, JobError> {
        let request =
            self.load_own_request(caller, id, |request| request.actor.caller() == &*caller.id)?;
        match request.status() {
            Status::Replaced => self.resolve_replacement(id),
            _ => Ok(request),
        }
    }

    pub(super) fn handle_claim(
        &mut self,
        caller: &Caller,
        id: RequestId,
        responder: Responder<ClaimResult>,
    ) -> Result<()> {
        match self.load_latest_request(caller, id) {
            Ok(request) if request.owner().is_some() => {
                let waiter = Waiter::Job(caller.clone(), Job::Claim(id, responder));
                self.wait_until_unowned(&request, waiter)
            }
            request => {
                let result = request.and_then(|request| self.build_claim_result(request));
                self.respond(responder, result)
            }
        }
    }

    fn build_claim_result(&mut self, request: StoredRequest) -> Result<ClaimResult, JobError> {
        let id = request.id;
        if request.status() == Status::Granted
            && let Some(claim) = self.claim_granted(request)?
        {
            return Ok(ClaimResult::Claimed(claim));
        }
        let request = self.store.require_request(id)?;
        Ok(ClaimResult::Refused(build_outcome(&mut self.store, self.config, &request)?.into()))
    }

    /// Decides the granted `request` again, and claims it if it is still allowed. The decision, the
    /// grant, the budget and the claim are in one commit.
    fn claim_granted(&mut self, request: StoredRequest) -> Result<Option<Claim>> {
        let Some((ValidatedRequest { mut request, .. }, permit)) = self.decide_granted(request)?
        else {
            return Ok(None);
        };
        let Ok(claim) = request.claim_for_caller(permit, self.ids, &self.config.keys, self.now)
        else {
            return self.deny_operation_changed(request).map(|()| None);
        };
        self.spend_budget(&request)?;
        self.save(&mut request).map(|()| Some(claim))
    }

    pub(super) fn record_report(
        &mut self,
        caller: &Caller,
        id: RequestId,
        report: Report,
    ) -> Result<Outcome, JobError> {
        let mut request = self.load_latest_request(caller, id)?;
        let status = request
            .record_report(report, &self.config.keys, self.now)
            .map_err(|_| Error::ReportConflict)?;
        if status == ReportStatus::Recorded {
            self.save(&mut request)?;
        }
        let outcome = build_outcome(&mut self.store, self.config, &request)?;
        Ok(Outcome { replayed: status == ReportStatus::Duplicate, ..outcome })
    }
}
