//! Finds the deferred and unknown requests to probe, and creates the connector calls for them.

use std::collections::HashSet;

use super::backoff::ProbeSchedule;
use super::pass::Pass;
use super::scope::SweepScope;
use crate::gateway::call::{Call, Task};
use crate::gateway::config::Availability;
use crate::gateway::evaluation::{Evaluator, is_behind_earlier_write};
use crate::gateway::messages::{
    Attempt, FactsPurpose, Maintenance, Prefetched, SettleRequester, Tracking, ValidatedRequest,
};
use crate::kernel::{Lookup, Request, RequestId, State, Timestamp};
use crate::store::{StoreError, StoredRequest};

/// The maximum number of deferred requests that a command probes on one resource, or at its start.
const MAX_COMMAND_PROBES: usize = 32;

pub(super) struct Prober {
    schedule: ProbeSchedule,
    /// Routine sweeps do not probe an external system for a request with a smaller id.
    first_external_id: RequestId,
}

impl Prober {
    pub fn new(first_external_id: RequestId) -> Self {
        Self { schedule: ProbeSchedule::default(), first_external_id }
    }

    pub fn reset_backoff(&mut self) {
        self.schedule.reset_backoff();
    }

    pub fn find_next_due_time(&self, now: Timestamp) -> Option<Timestamp> {
        self.schedule.find_next_due_time(now)
    }

    /// Plans the probes of the unknown and deferred requests that are in the scope of `pass` and due.
    pub fn plan_probes(&mut self, pass: &mut Pass<'_>) -> Result<(), StoreError> {
        let (unsettled, deferred) =
            (pass.snapshot.list_unsettled()?, pass.snapshot.list_deferred()?);
        if pass.scope == SweepScope::Routine {
            let open: HashSet<RequestId> =
                unsettled.iter().chain(&deferred).map(|(_, id)| *id).collect();
            self.schedule.retain(|id| open.contains(id));
        }
        let unsettled = unsettled.iter().filter(|(resource, _)| pass.covers_resource(*resource));
        for id in self.select_due(pass, unsettled.map(|(_, id)| *id), pass.limit()) {
            self.plan_settlement(pass, id)?;
        }
        if pass.loaded.error.is_some() {
            return Ok(());
        }
        // If the oldest deferred write of a resource resumes, all the later ones follow it. So
        // `oldest_ids` has a quota of its own in each pass, which `later_ids` cannot use up.
        let (mut oldest_ids, mut later_ids) = (Vec::new(), Vec::new());
        for group in deferred.chunk_by(|a, b| a.0 == b.0) {
            let mut ids = group
                .iter()
                .filter(|(resource, _)| pass.covers_resource(*resource))
                .map(|(_, id)| *id);
            oldest_ids.extend(ids.next());
            later_ids.extend(ids);
        }
        let (oldest_limit, later_limit) = match pass.scope {
            SweepScope::Full => (usize::MAX, usize::MAX),
            SweepScope::Routine => (pass.limit(), pass.limit() / 4),
            _ => (pass.limit() / 4, MAX_COMMAND_PROBES),
        };
        let mut ids: HashSet<RequestId> =
            self.select_due(pass, oldest_ids.into_iter(), oldest_limit).into_iter().collect();
        ids.extend(self.select_due(pass, later_ids.into_iter(), later_limit));
        let ids: Vec<_> =
            deferred.iter().map(|(_, id)| *id).filter(|id| ids.contains(id)).collect();
        for id in pass.snapshot.prefetch_each(&ids) {
            if let Some(request) = pass.load_request(id)? {
                self.plan_resumption(pass, request)?;
            }
        }
        Ok(())
    }

    /// Plans the probe of one deferred request, or of the earlier write that blocks it.
    pub fn plan_single_probe(
        &mut self,
        pass: &mut Pass<'_>,
        id: RequestId,
    ) -> Result<(), StoreError> {
        let Some(mut request) = pass.load_request(id)?.filter(|_| pass.loaded.error.is_none())
        else {
            return Ok(());
        };
        if is_behind_earlier_write(&request)
            && let Some(blocker) = pass.snapshot.rows().get_backlog(&request)?.blocker
        {
            request = pass.snapshot.rows().require_request(blocker)?;
        }
        // A probe in flight may have read the facts before the caller changed them, and the caller
        // does not wait for it. Only an external system needs protection from a second one.
        let connector = pass.loaded.config.get_connector(&request);
        let is_in_process = connector.is_some_and(|connector| connector.is_in_process());
        match is_in_process || self.schedule.is_due(request.id, pass.now, Some(1)) {
            true => self.plan_resumption(pass, request),
            false => Ok(()),
        }
    }

    /// Selects up to `limit` of `ids` that are due, the least recently examined first.
    fn select_due(
        &mut self,
        pass: &Pass<'_>,
        ids: impl Iterator<Item = RequestId>,
        limit: usize,
    ) -> Vec<RequestId> {
        let has_backoff = pass.scope == SweepScope::Routine;
        let mut ids: Vec<RequestId> =
            ids.filter(|id| !has_backoff || self.schedule.is_due(*id, pass.now, None)).collect();
        if ids.len() > limit {
            ids.sort_by_cached_key(|id| self.schedule.get_last_visit(*id));
            ids.truncate(limit);
        }
        ids.iter().for_each(|id| self.schedule.record_visit(*id));
        ids
    }

    fn plan_settlement(&mut self, pass: &mut Pass<'_>, id: RequestId) -> Result<(), StoreError> {
        let Some(request) = pass.load_request(id)?.filter(|request| self.may_probe(pass, request))
        else {
            return Ok(());
        };
        let Prefetched { request, intent } = pass.validate(request)?;
        let (Some(connector), Some(execution)) =
            (pass.loaded.config.get_connector(&request), request.execution_id())
        else {
            return Ok(());
        };
        self.schedule.back_off(id, pass.now);
        let guard = self.schedule.start_probe(id, request.connector_name());
        let probe = request.execution_probe();
        let requester = Some(SettleRequester::Sweep(pass.token.clone(), guard));
        let attempt =
            Attempt { request: Some(request), intent, requester, ..Attempt::new(id, execution) };
        let (connector, task) = (connector.clone(), Task::Settle(attempt, probe));
        pass.plan.calls.push(Call { connector, task, tracking: Tracking::Untracked });
        Ok(())
    }

    /// Plans the check of whether the deferred `request` can resume: a fact read, or work for the engine.
    fn plan_resumption(
        &mut self,
        pass: &mut Pass<'_>,
        request: StoredRequest,
    ) -> Result<(), StoreError> {
        if *request.state() != State::Deferred || pass.now >= request.deadline {
            return Ok(());
        }
        let availability = pass.loaded.get_availability(&request);
        let is_missing = availability == Availability::Missing;
        let has_availability_changed = request.clone().set_missing(is_missing, pass.now);
        if has_availability_changed || is_missing && request.is_removal_final(pass.now) {
            let prefetched = pass.validate(request.clone())?;
            pass.push(Maintenance::CheckConfiguration(prefetched));
        }
        let is_blocked = is_behind_earlier_write(&request);
        let may_proceed = availability == Availability::Available
            && match is_blocked {
                true => {
                    pass.snapshot.rows().get_backlog(&request)?.blocker.is_none()
                        && pass.may_call_connector(&request)
                }
                false => !request.is_retry_delayed(pass.now) && self.may_probe(pass, &request),
            };
        if !may_proceed {
            return Ok(());
        }
        let prefetched = pass.validate(request)?;
        let Some(intent) = prefetched.intent.clone() else {
            pass.push(Maintenance::CheckConfiguration(prefetched));
            return Ok(());
        };
        if is_blocked {
            pass.push(Maintenance::Resume(prefetched));
            return Ok(());
        }
        if prefetched.request.is_caller_executed() {
            let flow = ValidatedRequest { request: prefetched.request.clone(), intent };
            let (store, ids) = (&mut pass.snapshot.rows(), &mut pass.context.ids.lock().fork());
            let mut evaluator =
                Evaluator { config: &pass.loaded.config, store, ids, now: pass.now };
            if evaluator.has_decision_changed(&flow, &Lookup::without_facts())? {
                pass.push(Maintenance::Resume(prefetched));
            }
            return Ok(());
        }
        let connector = pass.loaded.config.get_connector(&prefetched.request);
        let (Some(connector), None) =
            (connector, pass.context.find_live_origin(&prefetched.request))
        else {
            return Ok(());
        };
        let id = prefetched.request.id;
        self.schedule.set_depends_on_time(id, intent.operation().decides_by_time());
        match pass.scope {
            _ if connector.is_in_process() => {}
            SweepScope::Routine => self.schedule.back_off(id, pass.now),
            _ => self.schedule.restart_interval(id, pass.now),
        }
        let guard = self.schedule.start_probe(id, prefetched.request.connector_name());
        let task = Task::ReadFacts(
            ValidatedRequest { request: prefetched.request, intent },
            FactsPurpose::Sweep(pass.token.clone(), guard),
        );
        pass.plan.calls.push(Call {
            connector: connector.clone(),
            task,
            tracking: Tracking::Untracked,
        });
        Ok(())
    }

    fn may_probe(&self, pass: &Pass<'_>, request: &Request) -> bool {
        if pass.scope != SweepScope::Routine {
            return pass.may_call_connector(request);
        }
        let is_in_process = pass
            .loaded
            .config
            .get_connector(request)
            .is_none_or(|connector| connector.is_in_process());
        (is_in_process || request.id >= self.first_external_id)
            && !self.schedule.is_saturated(request.connector_name())
    }
}
