//! Names the rows that each input needs, and routes each input to its handler.

use std::collections::BTreeSet;

use super::batch::{Batch, Result};
use super::queues::ResourceQueues;
use super::waiters::Waiter;
use crate::gateway::caller::Caller;
use crate::gateway::config::Config;
use crate::gateway::error::{Error, JobError};
use crate::gateway::messages::{
    CallOutput, CallResult, FactsPurpose, Input, Job, Maintenance, Prefetched,
};
use crate::kernel::{ExecutionResult, Receipt, Request};
use crate::store::ReadSet;

/// Whether `input` can lead to a decision. The result of a completed execution is recorded whatever
/// the current configuration is.
pub(super) fn may_decide(input: &Input) -> bool {
    !matches!(
        input,
        Input::CallResult(CallResult {
            output: CallOutput::Execution(_, ExecutionResult::Completed(_)),
            ..
        })
    )
}

/// Lists the tools of the requests that `inputs` are about, or `None` if an input does not name its
/// tool. A batch allows only a request whose facts are among its inputs, so it needs no other
/// operation to be current.
pub(super) fn list_tools(inputs: &[Input]) -> Option<BTreeSet<&str>> {
    inputs.iter().filter(|input| may_decide(input)).map(find_tool).collect()
}

fn find_tool(input: &Input) -> Option<&str> {
    let intent = match input {
        Input::Job(_, Job::Submit(submission, _), _) => &submission.validated.as_ref().ok()?.intent,
        Input::Job(_, _, prefetched) => prefetched.as_ref()?.intent.as_ref()?,
        Input::CallResult(CallResult { output: CallOutput::Facts(flow, ..), .. }) => &flow.intent,
        _ => return None,
    };
    Some(&intent.declaration().tool)
}

/// Collects the keys of the rows that processing `inputs` is expected to read.
pub(super) fn build_read_set(
    inputs: &[Input],
    config: &Config,
    queues: &ResourceQueues,
) -> ReadSet {
    let mut keys = ReadSet::default();
    for input in inputs {
        match input {
            Input::Job(caller, Job::Submit(submission, _), _) => {
                submission.add_read_keys(caller, &mut keys)
            }
            Input::Job(_, Job::ConfirmDelivery(id, _), _) => keys.add_calls_of_request(*id),
            Input::Job(_, _, Some(prefetched)) => keys.add_transition(&prefetched.request),
            Input::Job(_, job, None) => {
                job.request_id().into_iter().for_each(|id| keys.add_request(id))
            }
            Input::CallResult(result) => match &result.output {
                CallOutput::Facts(flow, FactsPurpose::Open(..), lookup)
                    if !flow.request.differs_from_baseline(lookup) =>
                {
                    keys.add_review(&flow.request)
                }
                CallOutput::Facts(flow, purpose, _) => {
                    keys.add_transition(&flow.request);
                    if matches!(purpose, FactsPurpose::Decide(_))
                        && flow.request.decision().is_none()
                    {
                        let dedup_key = Request::compute_dedup_key(
                            &flow.request.actor,
                            &flow.intent,
                            &config.keys,
                        );
                        dedup_key.into_iter().for_each(|key| keys.add_duplicates(key));
                    }
                }
                CallOutput::Execution(attempt, _) => {
                    keys.add_request(attempt.request_id);
                    if let Some(request) = &attempt.request {
                        keys.add_completion(request);
                        // Only another decision on the resource reads its queue and its backlog.
                        let is_awaited = request
                            .action()
                            .is_some_and(|action| queues.is_watched(action.resource));
                        if is_awaited || may_decide(input) || !attempt.baseline_reads.is_empty() {
                            keys.add_transition(request);
                        }
                    }
                    attempt
                        .baseline_reads
                        .iter()
                        .flat_map(|read| &read.requests)
                        .for_each(|id| keys.add_request(*id));
                }
            },
            Input::Maintenance(slice) => {
                slice.items.iter().for_each(|item| add_maintenance_keys(item, &mut keys))
            }
            Input::AdministratorSettle(_, id, ..) => keys.add_request(*id),
            Input::HealthCheck(_) | Input::Timer | Input::Stop => {}
        }
    }
    keys
}

fn add_maintenance_keys(item: &Maintenance, keys: &mut ReadSet) {
    match item {
        Maintenance::TakeOver(Prefetched { request, .. }) => {
            keys.add_leases();
            keys.add_transition(request);
        }
        Maintenance::Expire(request)
        | Maintenance::CheckConfiguration(Prefetched { request, .. })
        | Maintenance::Resume(Prefetched { request, .. }) => keys.add_transition(request),
        Maintenance::EraseContent(request) => {
            keys.add_request(request.id);
            keys.add_calls_of_request(request.id);
        }
        Maintenance::EraseOutput(_, _, Some(request)) => keys.add_request(request.id),
        Maintenance::Reevaluate(flow) => keys.add_review(&flow.request),
        Maintenance::AssignReviewers(id, _) => keys.add_request(*id),
        Maintenance::DeleteKeylessCall((caller, payload)) => {
            keys.add_keyless_call(caller, *payload)
        }
        Maintenance::ReleaseLease(..) => keys.add_leases(),
        Maintenance::FinishAssignment(_)
        | Maintenance::WriteHistoryBlock(_)
        | Maintenance::EraseOutput(..) => {}
    }
}

impl Batch<'_> {
    /// Processes every input. An error fails the whole batch, and leaves the rest in `inputs`.
    pub(super) fn process_inputs(
        &mut self,
        inputs: &mut impl Iterator<Item = Input>,
        has_foreign_commits: bool,
        has_recent_write: bool,
    ) -> Result<()> {
        if has_foreign_commits {
            self.handle_foreign_commits()?;
        }
        for input in inputs {
            self.process_input(input, has_recent_write)?;
            self.advance_queues()?;
        }
        self.write_throttle_receipts(Some(self.now))?;
        self.renew_lease();
        Ok(())
    }

    fn process_input(&mut self, input: Input, has_recent_write: bool) -> Result<()> {
        match input {
            Input::Job(caller, job, prefetched) => {
                prefetched
                    .into_iter()
                    .for_each(|known| self.cache_intent(known.request.id, known.intent));
                self.run_job(&caller, job)
            }
            Input::CallResult(result) => match result.output {
                CallOutput::Facts(flow, purpose, lookup) => {
                    self.handle_facts(flow, purpose, lookup)
                }
                CallOutput::Execution(attempt, execution_result) => {
                    self.record_execution_result(attempt, execution_result)
                }
            },
            Input::Maintenance(slice) => self.apply_maintenance(slice),
            Input::AdministratorSettle(name, id, finding, responder) => {
                match self.loaded.require_in_force() {
                    Ok(()) => self.settle_as_administrator(name, id, finding, responder),
                    Err(error) => self.respond(responder, Err(error.into())),
                }
            }
            Input::HealthCheck(responder) => {
                if !has_recent_write {
                    self.store.add_write_probe();
                }
                let error = self.loaded.error.clone().map(Error::Configuration);
                let result = self.loaded.require_in_force().and(error.map_or(Ok(()), Err));
                self.respond(responder, result.map_err(JobError::from))
            }
            Input::Timer => Ok(()),
            Input::Stop => self.write_throttle_receipts(None),
        }
    }

    pub(super) fn run_job(&mut self, caller: &Caller, job: Job) -> Result<()> {
        if let Err(error) = self.loaded.require_in_force()
            && !matches!(job, Job::Status(..) | Job::ConfirmDelivery(..))
        {
            job.fail(&error);
            return Ok(());
        }
        // These jobs need `State::Pending`, to which a request returns when its refresh has ended.
        if let Job::Open(id, _)
        | Job::Acknowledge(id, ..)
        | Job::Decline(id, ..)
        | Job::Edit(id, ..) = job
            && !self.store.is_unowned(id)?
            && let Ok(Some(request)) = self.store.get_request(id)
            && request.is_refreshing()
        {
            return self.wait_until_unowned(&request, Waiter::Job(caller.clone(), job));
        }
        match job {
            Job::Submit(submission, responder) => self.submit(caller, *submission, responder),
            Job::Status(id, responder) => {
                let request = self
                    .load_own_request(caller, id, |request| request.actor.caller() == &*caller.id);
                self.respond_with_outcome(request, responder)
            }
            Job::Withdraw(id, responder) => {
                let request = self.withdraw(caller, id);
                self.respond_with_outcome(request, responder)
            }
            Job::Decline(id, reason, responder) => {
                let request = self.decline(caller, id, reason);
                self.respond_with_outcome(request, responder)
            }
            Job::ConfirmDelivery(id, responder) => {
                let result = self.store.mark_delivered(&caller.id, id, self.now);
                self.respond(responder, result.map_err(JobError::from))
            }
            Job::RecordRead(event, respond) => {
                self.post_commit.responses.push(respond);
                let receipt = Receipt::without_request(*event, self.now);
                Ok(self.store.append_receipt(&receipt, &self.config.keys).map(drop)?)
            }
            Job::Claim(id, responder) => self.handle_claim(caller, id, responder),
            Job::Report(id, report, responder) => {
                let outcome = self.record_report(caller, id, report);
                self.respond(responder, outcome)
            }
            Job::Open(id, responder) => self.open(caller, id, responder),
            Job::ReadResource(id, responder) => self.read_resource(caller, id, responder),
            Job::Acknowledge(id, reply, early_read, responder) => {
                self.acknowledge(caller, id, (&reply, early_read), responder)
            }
            Job::Edit(id, edit, responder) => self.edit(caller, id, edit, responder),
            Job::Settle(id, finding, responder) => {
                self.settle_as_person(caller, id, finding, responder)
            }
        }
    }

    /// Handles what other processes have done to the requests and the queues that this worker waits for.
    fn handle_foreign_commits(&mut self) -> Result<()> {
        let ids = self.state.waiters.list_requests();
        self.store.prefetch_requests(ids.iter().copied())?;
        for id in ids {
            if self.store.is_unowned(id)? {
                let request = self.store.require_request(id)?;
                self.notify_waiters(&request)?;
            }
        }
        if self.state.is_origin {
            self.accept_transfers()?;
        }
        self.state.queues.unblock_all();
        self.advance_queues()
    }
}
