//! Claims an allowed request, and records what its connector reports.

use tokio::sync::OwnedSemaphorePermit;

use super::batch::{Batch, Result};
use super::waiters::Waiter;
use crate::gateway::call::Task;
use crate::gateway::messages::{
    Attempt, BaselineRead, SettleRequester, Tracking, ValidatedRequest,
};
use crate::kernel::{ExecutionResult, Permit, Request, State};
use crate::store::{StoreError, StoredRequest};

impl Batch<'_> {
    /// Turns `permit` into a claimed grant, and sends the command after the commit.
    pub(super) fn claim(
        &mut self,
        ValidatedRequest { mut request, intent }: ValidatedRequest,
        permit: Permit,
        baseline_reads: Vec<BaselineRead>,
        connector_permit: Option<OwnedSemaphorePermit>,
    ) -> Result<()> {
        let command = request.authorize(permit, self.ids, &self.config.keys, self.now);
        let (Ok(command), Some(connector)) = (command, self.config.get_connector(&request)) else {
            return self.deny_operation_changed(request);
        };
        self.spend_budget(&request)?;
        self.save(&mut request)?;
        let attempt = Attempt::new(request.id, command.execution_id());
        let attempt = Attempt {
            request: Some(request),
            intent: Some(intent),
            baseline_reads,
            permit: connector_permit,
            ..attempt
        };
        self.start_call(connector, Task::Apply(attempt, command), Tracking::Foreground);
        Ok(())
    }

    /// Uses one unit of its person's budget, if `request` is an agent's write.
    pub(super) fn spend_budget(&mut self, request: &Request) -> Result<()> {
        if request.actor.agent.is_some() && request.action().is_some_and(|action| action.writes) {
            self.store.get_usage_counters(&request.actor.person, self.now)?.spend_budget(self.now);
        }
        Ok(())
    }

    /// Asks the connector for the result of the execution of `request`, whose outcome is unknown.
    pub(super) fn request_settlement(
        &mut self,
        request: StoredRequest,
        requester: Option<SettleRequester>,
    ) -> Result<()> {
        let id = request.id;
        let execution =
            request.execution_id().ok_or(StoreError::CorruptRequest { id, column: "body" })?;
        let (connector, probe) = (self.config.get_connector(&request), request.execution_probe());
        let intent = self.get_intent(&request)?;
        let attempt =
            Attempt { request: Some(request), intent, requester, ..Attempt::new(id, execution) };
        match connector {
            Some(connector) => {
                self.start_call(connector, Task::Settle(attempt, probe), self.get_tracking(id));
                Ok(())
            }
            None => self.record_execution_result(attempt, ExecutionResult::Unknown),
        }
    }

    /// Applies a connector's `execution_result` for `attempt`, and then any finding of the person who asked.
    pub(super) fn record_execution_result(
        &mut self,
        attempt: Attempt,
        execution_result: ExecutionResult,
    ) -> Result<()> {
        let Attempt {
            request_id,
            execution,
            request,
            intent,
            requester,
            baseline_reads,
            is_fenced,
            permit,
        } = attempt;
        drop(permit);
        self.cache_intent(request_id, intent);
        self.advance_baselines(baseline_reads)?;
        let mut request = match request {
            Some(request) if self.store.is_current(&request)? => request,
            _ => match self.store.require_request(request_id) {
                // The result would otherwise be retried, and fail, in every later batch.
                Err(error @ StoreError::CorruptRequest { .. }) => {
                    return {
                        let _: () = tracing::error!(event = "result-dropped", request_id = %request_id, error = %error);
                        Ok(())
                    };
                }
                result => result?,
            },
        };
        let (signer, declared) =
            ((self.worker, &self.config.keys), self.config.get_declaration(&request));
        let mut has_changed = is_fenced && request.skip_fenced_attempts();
        has_changed |=
            request.apply_execution_result(execution, execution_result, declared, signer, self.now);
        let waiter = requester.map(|requester| match requester {
            SettleRequester::Person(person, finding, responder) => {
                has_changed |= finding.is_some_and(|finding| {
                    request.record_manual_resolution(&person, finding, signer, self.now).is_ok()
                });
                Waiter::Outcome(responder)
            }
            SettleRequester::Sweep(token, _) => {
                self.state.background_requests.extend(self.owns(&request).then_some(request_id));
                Waiter::Sweep(token)
            }
        });
        waiter.map_or(Ok(()), |waiter| self.wait_until_unowned(&request, waiter))?;
        if has_changed && *request.state() == State::Accepted {
            // The request must be saved as waiting in its resource queue before the head is looked
            // up.
            self.save(&mut request)?;
        }
        if has_changed { self.save_and_advance(request) } else { Ok(()) }
    }
}
