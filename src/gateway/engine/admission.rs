//! Turns a proposal into a request. It checks the caller, repeats, the configuration and the agent's
//! limits, in that order. It reads no facts and calls no connector.

use super::batch::{Batch, Result};
use super::repeats::{Candidate, NewAction, Repeat};
use super::waiters::Waiter;
use crate::gateway::caller::Caller;
use crate::gateway::error::JobError;
use crate::gateway::messages::ValidatedRequest;
use crate::gateway::outcome::build_outcome;
use crate::gateway::pending::Responder;
use crate::gateway::submission::Submission;
use crate::kernel::{
    Actor, Channel, CloseReason, Decision, Event, Limit, NewRequest, Outcome, Proposal, Receipt,
    Rejection, Request, Stage, Timestamp, Verdict,
};
use crate::store::{ContentRow, StoredRequest};

enum Admission {
    New(ValidatedRequest),
    /// The proposal gets the result of this earlier request.
    Repeat(StoredRequest),
    /// The proposal is identical to this request, whose repeat window ends in that many seconds.
    Suppressed(StoredRequest, u32),
    /// The proposal failed validation, and is stored as this request.
    Rejected(StoredRequest),
    /// The proposal is refused, and is not stored.
    Refused(Rejection),
}

impl Batch<'_> {
    pub(super) fn submit(
        &mut self,
        caller: &Caller,
        mut submission: Submission,
        responder: Responder<Outcome>,
    ) -> Result<()> {
        let early_read = submission.early_read.take();
        let admission = self.admit(caller, submission);
        if !matches!(admission, Ok(Admission::New(_))) {
            self.context.early_read_gate.disable(caller);
        }
        match admission {
            Ok(Admission::New(flow)) => {
                self.wait_until_unowned(&flow.request, Waiter::Outcome(responder))?;
                self.cache_intent(flow.request.id, Some(flow.intent.clone()));
                self.advance_admitted(caller, flow, early_read)
            }
            Ok(Admission::Repeat(request)) => {
                self.wait_until_unowned(&request, Waiter::Replay(responder))
            }
            Ok(Admission::Suppressed(request, seconds)) => {
                let outcome =
                    build_outcome(&mut self.store, self.config, &request).map_err(JobError::from);
                self.respond(responder, outcome.map(|outcome| outcome.into_suppressed(seconds)))
            }
            Ok(Admission::Rejected(request)) => {
                self.wait_until_unowned(&request, Waiter::Outcome(responder))
            }
            Ok(Admission::Refused(rejection)) => {
                let id = self.ids.next_request_id();
                self.respond(responder, Ok(Outcome::rejected(id, &rejection)))
            }
            Err(error) => self.respond(responder, Err(error)),
        }
    }

    fn admit(&mut self, caller: &Caller, submission: Submission) -> Result<Admission, JobError> {
        let config = self.config;
        let refuse = |reason, message: String| {
            Ok(Admission::Refused(Rejection::new(Stage::Ingress, reason, message)))
        };
        let (Ok(actor), Ok(tenant)) = (caller.resolve_actor(config), caller.resolve_tenant(config))
        else {
            let message = "This caller is no longer in the workspace. Ask its administrator.";
            return refuse("gateway.caller.unknown", message.into());
        };
        let Submission { mut proposal, mut validated, .. } = submission;
        if caller.channel == Channel::Mcp
            && validated.as_ref().is_ok_and(|valid| valid.intent.declaration().is_caller_executed())
        {
            let message = "This tool has `executor = \"caller\"`, and an MCP client cannot claim or execute it. Use one that was offered.";
            validated = Err(Rejection::new(Stage::Registry, "proposal.operation.unknown", message));
        }
        let argument_key = validated.as_ref().ok().and_then(|valid| valid.intent.key());
        proposal.keys.extend(argument_key.map(str::to_owned));
        let mut new_action = NewAction::default();
        match &validated {
            Ok(valid) => {
                match self.find_repeat(Candidate::new(&actor, tenant, &proposal, valid))? {
                    Repeat::New(action) => new_action = action,
                    Repeat::Replay(request) => return Ok(Admission::Repeat(request)),
                    Repeat::Suppressed(request, seconds) => {
                        return Ok(Admission::Suppressed(request, seconds));
                    }
                    Repeat::Throttled(limit) => {
                        return Ok(Admission::Refused(limit.to_rejection()));
                    }
                    Repeat::Mismatch(rejection) => validated = Err(rejection),
                }
            }
            Err(_) => {
                if let Some(request) = self.find_unvalidated_repeat((&actor, tenant), &proposal)? {
                    return Ok(Admission::Repeat(request));
                }
            }
        }
        // This check follows the one for repeats, so that a repeat of an executed request gets its
        // result, and is not told that nothing ran.
        let load_error = proposal.tool().and_then(|tool| config.get_load_error(tool));
        if let Some(error) = self.loaded.error.as_deref().or(load_error) {
            // The error names files, which only a caller with access to the workspace may see.
            let cause =
                if caller.channel == Channel::Cli { error } else { "ask its administrator" };
            let scope = if self.loaded.error.is_some() {
                "nothing is allowed"
            } else {
                "this tool is disabled"
            };
            return refuse(
                "gateway.configuration.invalid",
                format!("The configuration does not load, so {scope}: {cause}."),
            );
        }
        if let Some(limit) = self.count_proposal(&actor, &proposal)? {
            return Ok(Admission::Refused(limit.to_rejection()));
        }
        let arrival = self.create_arrival(actor.clone(), tenant);
        match validated {
            Ok(valid) => {
                valid.intent.bind_actor(&actor);
                let mut request =
                    Request::accept(arrival, &proposal, &valid.intent, None, &config.keys);
                self.record_new_action(
                    &mut request,
                    Candidate::new(&actor, tenant, &proposal, &valid),
                    new_action,
                )?;
                if config.get_behavior(valid.intent.declaration()).is_per_process {
                    (request.origin_worker, self.state.is_origin) = (Some(self.worker), true);
                }
                let request = self.store.insert_request(request, Some(valid.content));
                Ok(Admission::New(ValidatedRequest { request, intent: valid.intent }))
            }
            Err(rejection) => {
                let content = ContentRow::from_rejection(&rejection);
                let request = Request::reject(arrival, &proposal, rejection, &config.keys);
                let mut request = self.store.insert_request(request, Some(content));
                self.count_refusal(&request)?;
                self.save(&mut request)?;
                Ok(Admission::Rejected(request))
            }
        }
    }

    pub(super) fn create_arrival(&mut self, actor: Actor, tenant: &str) -> NewRequest {
        let deadline = self.now.plus_seconds(self.config.limits.request_seconds);
        NewRequest {
            id: self.ids.next_request_id(),
            actor,
            tenant: tenant.to_owned(),
            now: self.now,
            deadline,
            worker: self.worker,
            salt: self.ids.next_salt(),
        }
    }

    /// Counts `proposal` against its agent's rate, or returns the limit that stops it.
    pub(super) fn count_proposal(
        &mut self,
        actor: &Actor,
        proposal: &Proposal,
    ) -> Result<Option<Limit>> {
        let Some(agent) = &actor.agent else { return Ok(None) };
        let goal = Request::compute_goal_key(actor, proposal, &self.config.keys);
        let refusal_count =
            goal.map(|goal| self.store.get_goal_refusals(goal)).transpose()?.unwrap_or(0);
        let Err(limit) = self.store.get_usage_counters(agent, self.now)?.admit_proposal(
            &self.config.limits,
            refusal_count,
            self.now,
        ) else {
            return Ok(None);
        };
        if self.state.throttle.increment(agent, limit, self.now) {
            self.write_throttle_receipt(agent.clone(), limit, 1)?;
        }
        Ok(Some(limit))
    }

    /// Counts a rejection or a denial against its agent and its goal.
    fn count_refusal(&mut self, request: &Request) -> Result<()> {
        if let Some(agent) = &request.actor.agent {
            self.store.get_usage_counters(agent, self.now)?.record_refusal(self.now);
        }
        Ok(request.goal.map_or(Ok(()), |goal| self.store.increment_goal_refusals(goal))?)
    }

    /// Applies the limits on agents to a request that policy did not allow. They depend on whether
    /// it would wait, which is known only after the decision. `is_first` is true for a first decision.
    pub(super) fn apply_agent_limits(
        &mut self,
        ValidatedRequest { request, intent }: &mut ValidatedRequest,
        is_first: bool,
    ) -> Result<()> {
        let (Some(agent), Some(decision)) = (request.actor.agent.clone(), request.decision())
        else {
            return Ok(());
        };
        if decision.verdict == Verdict::Denied {
            // An exhausted budget says nothing about the proposal, so it is not counted as a refusal.
            return if is_first && decision.reason != Decision::NO_BUDGET {
                self.count_refusal(request)
            } else {
                Ok(())
            };
        }
        let needs_person = decision.verdict.approval_kind().is_some();
        if is_first
            && needs_person
            && let Some(original) = self.find_original(&request.actor, request.tenant(), intent)?
        {
            request.close(CloseReason::Join(original.id), self.now)?;
        } else if is_first
            && self.store.get_usage_counters(&agent, self.now)?.waiting_count
                >= self.config.limits.ai_pending_requests
        {
            request.close(CloseReason::Reject(Limit::Pending.to_rejection()), self.now)?;
        } else if needs_person {
            request.dedup_key =
                Request::compute_dedup_key(&request.actor, intent, &self.config.keys);
        }
        Ok(())
    }

    /// Writes a receipt for each throttle window that is over at `now`, or for all if `now` is `None`.
    pub(super) fn write_throttle_receipts(&mut self, now: Option<Timestamp>) -> Result<()> {
        let due = self.state.throttle.take_due(now);
        due.into_iter()
            .try_for_each(|(agent, limit, count)| self.write_throttle_receipt(agent, limit, count))
    }

    fn write_throttle_receipt(&mut self, agent: String, limit: Limit, count: u64) -> Result<()> {
        let event =
            Event::Limited { agent, limit, reason_code: limit.to_rejection().reason, count };
        let receipt = Receipt::without_request(event, self.now);
        self.store.append_receipt(&receipt, &self.config.keys)?;
        Ok(())
    }
}
