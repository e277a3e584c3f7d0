//! Consumes the early fact read that is attached to a proposal or an answer, and records in
//! `early_read_gate` which callers may start further ones.

use std::sync::Arc;

use tokio::sync::oneshot::error::TryRecvError;

use super::batch::{Batch, Result};
use crate::gateway::call::{Task, get_call_capacity};
use crate::gateway::caller::Caller;
use crate::gateway::early_read::EarlyRead;
use crate::gateway::messages::{PendingDecision, Tracking, ValidatedRequest};
use crate::kernel::Request;
use crate::store::Backlog;

impl Batch<'_> {
    /// Like [`Self::advance`], for a request that `caller` has just proposed.
    pub(super) fn advance_admitted(
        &mut self,
        caller: &Caller,
        flow: ValidatedRequest,
        early_read: Option<EarlyRead>,
    ) -> Result<()> {
        if !self.state.uses_early_reads || flow.request.is_caller_executed() {
            return self.advance(flow);
        }
        if self.is_contended(&flow.request)? {
            self.context.early_read_gate.record_contention(caller);
            drop(early_read);
            return self.advance(flow);
        }
        let allowance = match &flow.request.actor.agent {
            Some(agent) => {
                let counters = self.store.get_usage_counters(agent, self.now)?;
                counters.count_admissible_proposals(&self.config.limits, self.now)
            }
            None => usize::MAX,
        };
        self.allow_early_reads(caller, &flow.request, allowance);
        self.advance_uncontended(flow, early_read)
    }

    /// Like [`Self::advance`], for a request that has just been answered.
    pub(super) fn advance_answered(
        &mut self,
        mut flow: ValidatedRequest,
        early_read: EarlyRead,
    ) -> Result<()> {
        let request = &flow.request;
        let must_wait =
            request.is_retry_delayed(self.now) || self.state.queues.is_in_progress(request.id);
        let is_usable = !must_wait && !self.is_contended(request)?;
        // Save first: queues and notifications are derived from saved states, and the next decision
        // may make the request pending again.
        self.save(&mut flow.request)?;
        self.advance_uncontended(flow, is_usable.then_some(early_read))
    }

    /// Permits early reads for the next `allowance` inputs of `caller` on the connector of
    /// `request`.
    pub(super) fn allow_early_reads(
        &mut self,
        caller: &Caller,
        request: &Request,
        allowance: usize,
    ) {
        let connector = self.config.get_connector(request).filter(|_| self.state.uses_early_reads);
        if let Some(connector) = connector {
            let (name, capacity) = (request.connector_name(), get_call_capacity(&**connector));
            let permits = self.state.capacity.get_permits(name, capacity);
            self.context.early_read_gate.enable(caller, allowance, (name, permits));
        }
    }

    /// Whether the resource of `request`, which is not in its queue yet, has another open write.
    fn is_contended(&mut self, request: &Request) -> Result<bool> {
        Ok(self.get_queue_head(request)?.is_some()
            || self.store.get_backlog(request)? != Backlog::default())
    }

    fn advance_uncontended(
        &mut self,
        flow: ValidatedRequest,
        early_read: Option<EarlyRead>,
    ) -> Result<()> {
        let connector = self.config.get_connector(&flow.request);
        let Some((mut read, connector)) = self.keep_if_current(early_read, &flow)?.zip(connector)
        else {
            return self.advance(flow);
        };
        let Some(mut flow) = self.require_configuration(flow.request, Some(flow.intent))? else {
            return Ok(());
        };
        match read.try_take() {
            Ok((lookup, permit)) => {
                let pending = PendingDecision { permit: Some(permit), ..Default::default() };
                self.decide(flow, lookup, Backlog::default(), pending)
            }
            Err(TryRecvError::Empty) => {
                self.save(&mut flow.request)?;
                self.state.queues.start_progress(flow.request.id);
                self.start_call(connector, Task::AwaitEarlyRead(flow, read), Tracking::Foreground);
                Ok(())
            }
            Err(TryRecvError::Closed) => self.advance(flow),
        }
    }

    /// Returns `read`, unless the configuration has changed since it began, or a write may have
    /// changed the resource of `flow`.
    fn keep_if_current(
        &mut self,
        read: Option<EarlyRead>,
        flow: &ValidatedRequest,
    ) -> Result<Option<EarlyRead>> {
        let read = read.filter(|read| Arc::ptr_eq(&read.config, &self.loaded.config));
        let write = flow.request.action().filter(|action| action.writes);
        Ok(match (read, write) {
            (Some(read), Some(write))
                if self.store.is_released_since(read.position, write.resource)? =>
            {
                None
            }
            (read, _) => read,
        })
    }
}
