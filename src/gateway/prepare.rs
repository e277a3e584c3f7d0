//! The work on an input that needs no write lock: loading and validating a job's request, computing
//! reviewers, answering a status, and dropping a probe that found no change.

use std::sync::Arc;

use super::access::Viewer;
use super::call::{Call, Task};
use super::caller::Caller;
use super::context::Context;
use super::error::Error;
use super::evaluation::{Evaluator, compute_reviewers};
use super::messages::{
    CallOutput, CallResult, FactsPurpose, Input, Job, Maintenance, MaintenanceSlice,
    PendingDecision, Prefetched, SettleRequester, Tracking, ValidatedRequest,
};
use super::outcome::{build_resolved_outcome, resolve_replacement};
use super::submission::Submission;
use crate::connector::Connector;
use crate::kernel::{ExecutionResult, Outcome, RequestId, json};
use crate::store::{StoreError, UnitOfWork};

/// Whether `input` must go through [`prepare_input`] before the engine gets it.
pub(super) fn needs_preparation(input: &Input) -> bool {
    match input {
        Input::Job(_, Job::Submit(..) | Job::ConfirmDelivery(..) | Job::RecordRead(..), _) => false,
        Input::Job(.., prefetched) => prefetched.is_none(),
        Input::CallResult(CallResult { output, .. }) => match output {
            CallOutput::Facts(_, FactsPurpose::Decide(decision), _) => decision.reviewers.is_some(),
            CallOutput::Facts(_, purpose, _) => matches!(purpose, FactsPurpose::Sweep(..)),
            CallOutput::Execution(attempt, _) => {
                matches!(attempt.requester, Some(SettleRequester::Sweep(..)))
            }
        },
        _ => false,
    }
}

/// What is left to do for an input after its preparation.
pub(super) enum Prepared {
    /// The engine must process it.
    Input(Input),
    /// This call must be made first, and its result sent to the engine.
    Call(Call),
    Done,
}

pub(super) fn prepare_input(
    context: &Context,
    store: &mut UnitOfWork<'_>,
    input: Input,
) -> Prepared {
    match input {
        Input::Job(caller, Job::Status(id, responder), _) => {
            let Some(result) = find_final_status(context, store, &caller, id).transpose() else {
                return Prepared::Input(Input::Job(caller, Job::Status(id, responder), None));
            };
            drop(responder.send(result));
            Prepared::Done
        }
        Input::Job(caller, Job::Open(id, responder), _) => {
            let prefetched = prefetch_request(context, store, &caller, id);
            match prefetched
                .as_ref()
                .and_then(|known| plan_review_read(context, store, &caller, known))
            {
                Some((connector, flow)) => {
                    let task = Task::ReadFacts(flow, FactsPurpose::Open(caller, responder));
                    Prepared::Call(Call { connector, task, tracking: Tracking::Untracked })
                }
                None => Prepared::Input(Input::Job(caller, Job::Open(id, responder), prefetched)),
            }
        }
        Input::Job(caller, mut job, _) => {
            // The engine loads the request again, and reports any error.
            let prefetched =
                job.request_id().and_then(|id| prefetch_request(context, store, &caller, id));
            if let (Job::Edit(_, edit, _), Some(Prefetched { request, .. })) =
                (&mut job, &prefetched)
                && edit.text.len() <= json::MAX_BYTES
            {
                let config = context.config.get_last().config;
                edit.submission = Submission::from_edit(store, &config, request, &edit.text)
                    .ok()
                    .flatten()
                    .map(Box::new);
            }
            Prepared::Input(Input::Job(caller, job, prefetched))
        }
        Input::CallResult(result) => {
            prepare_call_result(context, store, result).map_or(Prepared::Done, Prepared::Input)
        }
        input => Prepared::Input(input),
    }
}

/// Returns the result of `caller`'s request `id`, unless a worker owns it or it is due to expire.
fn find_final_status(
    context: &Context,
    store: &mut UnitOfWork<'_>,
    caller: &Caller,
    id: RequestId,
) -> Result<Option<Outcome>, Error> {
    let config = context.config.load().config;
    let tenant = caller.resolve_tenant(&config)?;
    let request = (store.get_request(id)?)
        .filter(|request| request.belongs_to(tenant) && request.actor.caller() == &*caller.id)
        .ok_or(Error::NotFound)?;
    let replacement = resolve_replacement(store, &request)?;
    let last = replacement.as_ref().unwrap_or(&request);
    if last.owner().is_some() || last.is_overdue(context.now()) {
        return Ok(None);
    }
    Ok(Some(build_resolved_outcome(store, &config, &request, replacement.as_deref())?))
}

pub(super) fn prefetch_request(
    context: &Context,
    store: &mut UnitOfWork<'_>,
    caller: &Caller,
    id: RequestId,
) -> Option<Prefetched> {
    let config = context.config.get_last().config;
    let tenant = caller.resolve_tenant(&config).ok()?;
    let request = store.get_request(id).ok()?.filter(|request| request.belongs_to(tenant))?;
    Some(Prefetched { intent: config.validate_stored(store, &request).ok()?, request })
}

/// Returns the connector and the flow for the fact read of an open, if `caller` may answer the
/// request and any gateway can read its facts. The engine checks the caller again with the result.
pub(super) fn plan_review_read(
    context: &Context,
    store: &mut UnitOfWork<'_>,
    caller: &Caller,
    Prefetched { request, intent }: &Prefetched,
) -> Option<(Arc<dyn Connector>, ValidatedRequest)> {
    let loaded = context.config.get_last();
    if loaded.error.is_some() || request.origin_worker.is_some() {
        return None;
    }
    let viewer = Viewer::new(&loaded.config, caller, context.now()).ok()?;
    let authorized = viewer.authorize(store, request.clone(), intent.clone()).ok()?;
    let intent = authorized.intent.filter(|_| authorized.permissions.acknowledge)?;
    Some((
        loaded.config.get_connector(request)?.clone(),
        ValidatedRequest { request: authorized.request, intent },
    ))
}

fn prepare_call_result(
    context: &Context,
    store: &mut UnitOfWork<'_>,
    mut result: CallResult,
) -> Option<Input> {
    match &mut result.output {
        CallOutput::Facts(
            flow,
            FactsPurpose::Decide(PendingDecision { reviewers: Some(reviewers), .. }),
            _,
        ) => {
            let (config, facts) = (context.config.get_last().config, reviewers.facts.take());
            *reviewers =
                compute_reviewers(&config, (&flow.request, &flow.intent), facts, context.now());
        }
        CallOutput::Facts(flow, FactsPurpose::Sweep(token, _), lookup) => {
            let snapshot = context.config.get_last();
            let config = snapshot.error.is_none().then_some(&*snapshot.config)?;
            let mut ids = context.ids.lock().fork();
            let mut evaluator = Evaluator { config, store, ids: &mut ids, now: context.now() };
            let has_changed: Result<bool, StoreError> =
                evaluator.has_decision_changed(flow, lookup);
            if !has_changed.map_err(|error| token.fail(&error.into())).ok()? {
                return None;
            }
            let request =
                Prefetched { request: flow.request.clone(), intent: Some(flow.intent.clone()) };
            let (items, token) = (vec![Maintenance::Resume(request)], token.clone());
            return Some(Input::Maintenance(MaintenanceSlice { items, token, on_commit: None }));
        }
        CallOutput::Execution(attempt, ExecutionResult::Unknown) if !attempt.is_fenced => {
            return None;
        }
        _ => {}
    }
    Some(Input::CallResult(result))
}
