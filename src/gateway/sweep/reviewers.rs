//! After a change of the configuration, finds the pending requests whose reviewers have changed or
//! whose principal has been removed. If a `review` rule reads the time or a total, it does so every minute.

use std::collections::BTreeSet;

use super::pass::Pass;
use super::scope::SweepScope;
use crate::gateway::evaluation::{Evaluator, compute_reviewers};
use crate::gateway::messages::{Maintenance, Prefetched, ValidatedRequest};
use crate::kernel::{
    ApprovalKind, Digest, IdGenerator, RequestId, Salt, State, Status, Timestamp,
    should_offer_review,
};
use crate::store::{ListOwner, StoreError};

/// The progress of one scan of every waiting request against one configuration.
#[derive(Default)]
pub(super) struct Reassignment {
    config_hash: Option<Digest>,
    /// The requests that have not been checked yet.
    remaining_ids: Vec<RequestId>,
    has_found_work: bool,
}

impl Reassignment {
    /// Checks the next requests, if the stored assignment is for another configuration. Work can be
    /// lost with a failed batch, so scans repeat until one finds nothing to do.
    pub fn plan_next_requests(&mut self, pass: &mut Pass<'_>) -> Result<(), StoreError> {
        let hash = pass.loaded.config.hash;
        if self.config_hash != Some(hash) {
            *self = Self::default();
            if pass.snapshot.get_reviewers_as_of()? == Some(hash) {
                return Ok(());
            }
            let mut ids = pass.snapshot.list_waiting()?;
            // A short-lived command would not finish the scan, and shows no review queue.
            if pass.scope == SweepScope::Startup && ids.len() > pass.limit() {
                return Ok(());
            }
            ids.reverse();
            (self.config_hash, self.remaining_ids) = (Some(hash), ids);
        }
        let first_index = self.remaining_ids.len().saturating_sub(pass.limit());
        for id in self.remaining_ids.split_off(first_index).into_iter().rev() {
            if let Some(work) = check_request(pass, id).inspect_err(|_| *self = Self::default())? {
                pass.push(work);
                self.has_found_work = true;
            }
        }
        if !self.remaining_ids.is_empty() {
            pass.plan.has_more = true;
        } else if !std::mem::take(self).has_found_work {
            pass.push(Maintenance::FinishAssignment(hash));
        }
        Ok(())
    }
}

/// Repeats the scan every minute, for the operations whose `review` rules read the time.
#[derive(Default)]
pub(super) struct TimedReassignment {
    /// The hash of the configuration that `tools` was computed for.
    config_hash: Option<Digest>,
    tools: BTreeSet<String>,
    /// The end of the minute in which the latest scan started. `None` if a scan is due.
    minute_end: Option<Timestamp>,
    remaining_ids: Vec<RequestId>,
    has_found_work: bool,
}

impl TimedReassignment {
    /// Checks the next requests. As in [`Reassignment`], scans repeat until one finds nothing to do.
    pub fn plan_next_requests(&mut self, pass: &mut Pass<'_>) -> Result<(), StoreError> {
        let config = &pass.loaded.config;
        if self.config_hash != Some(config.hash) {
            let timed = config.registry.iter().filter(|each| each.selects_reviewers_by_time());
            let tools = timed.map(|operation| operation.summary().tool.clone()).collect();
            *self = Self { config_hash: Some(config.hash), tools, ..Self::default() };
        }
        if self.tools.is_empty() {
            return Ok(());
        }
        let minute_end = pass.now.next_minute();
        pass.repeat_by(minute_end);
        if self.remaining_ids.is_empty() && self.minute_end != Some(minute_end) {
            (self.remaining_ids, self.minute_end) =
                (pass.snapshot.list_waiting()?, Some(minute_end));
        }
        let ids =
            self.remaining_ids.split_off(self.remaining_ids.len().saturating_sub(pass.limit()));
        let result = self.check_requests(pass, &ids);
        if result.is_err()
            || self.remaining_ids.is_empty() && std::mem::take(&mut self.has_found_work)
        {
            self.minute_end = None;
        }
        // A short-lived command checks one slice, so that its start stays bounded.
        pass.plan.has_more |= !self.remaining_ids.is_empty() && pass.scope != SweepScope::Startup;
        result
    }

    fn check_requests(&mut self, pass: &mut Pass<'_>, ids: &[RequestId]) -> Result<(), StoreError> {
        for id in pass.snapshot.prefetch_each(ids) {
            let is_timed = pass.load_request(id)?.is_some_and(|request| {
                request.action().is_some_and(|action| self.tools.contains(&action.tool))
            });
            if is_timed
                && let Some(work @ (Maintenance::AssignReviewers(..) | Maintenance::Reevaluate(_))) =
                    check_request(pass, id)?
            {
                pass.push(work);
                self.has_found_work = true;
            }
        }
        Ok(())
    }
}

/// Returns the work that the pending request `id` needs under the current configuration, if any.
fn check_request(pass: &mut Pass<'_>, id: RequestId) -> Result<Option<Maintenance>, StoreError> {
    let Some(request) =
        pass.load_request(id)?.filter(|request| request.status() == Status::Pending)
    else {
        return Ok(None);
    };
    let is_orphaned = !pass.loaded.config.directory.contains_request_actor(&request);
    let is_escalated = *request.state() == State::Pending(ApprovalKind::SecondPerson);
    if !is_orphaned && !is_escalated && request.iter_approvers().next().is_none() {
        return Ok(None);
    }
    match pass.validate(request)? {
        // Otherwise an orphaned request would count against its agent until it expires.
        prefetched if is_orphaned => return Ok(Some(Maintenance::CheckConfiguration(prefetched))),
        Prefetched { request, intent: Some(intent) } => {
            let flow = ValidatedRequest { request, intent };
            if is_outdated(pass, &flow)? {
                return Ok(Some(Maintenance::Reevaluate(flow)));
            } else if !is_escalated {
                return Ok(None);
            }
            let ValidatedRequest { request, intent } = flow;
            let facts = request.fact_snapshot().cloned();
            let reviewers =
                compute_reviewers(&pass.loaded.config, (&request, &intent), facts, pass.now);
            let directory = &pass.loaded.config.directory;
            let expected: BTreeSet<ListOwner> = (reviewers.people.iter())
                .filter(should_offer_review(&request, &reviewers.people, directory))
                .map(|person| ListOwner::new(request.tenant(), person))
                .collect();
            if expected != pass.snapshot.list_reviewers(id)? {
                return Ok(Some(Maintenance::AssignReviewers(id, reviewers)));
            }
        }
        _ => {}
    }
    Ok(None)
}

/// Whether the stored decision of `flow` asks other people than a new one would.
fn is_outdated(pass: &Pass<'_>, flow: &ValidatedRequest) -> Result<bool, StoreError> {
    // The evaluation is discarded, and with it the ids that it takes.
    let (store, ids) = (&mut pass.snapshot.rows(), &mut IdGenerator::new(0, Salt::default()));
    let mut evaluator = Evaluator { config: &pass.loaded.config, store, ids, now: pass.now };
    Ok(evaluator.reevaluate_pending(flow)?.is_some())
}
