//! The routes for any caller: submitting proposals, and reading or withdrawing its own requests.

use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use futures_util::future::join_all;
use serde::Deserialize;

use super::extract::{Call, RequestIdPath, parse_query};
use super::limits::MAX_WAIT;
use super::problem::{
    HandlerResult, LogFields, Problem, build_ok_response, build_outcome_response,
    build_proposal_response,
};
use crate::api::protocol::{
    BatchItem, CHANNEL_HEADER, IDEMPOTENCY_KEY, MAX_BATCH_SIZE, redact_error,
};
use crate::gateway::{Client, Error, Local};
use crate::kernel::{Outcome, Proposal, Status};

pub(super) const BATCH_ROUTE: &str = "/proposals/batch";
/// The timeout for re-evaluating a deferred request. It is short, because the request may be
/// deferred on a system that hangs.
const RECONSIDER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
struct IdentityQuery {
    operations: Option<bool>,
}

pub(super) async fn get_identity(call: Call, uri: Uri) -> HandlerResult {
    let IdentityQuery { operations } = parse_query(&uri, "`operations` must be true or false.")?;
    Ok(build_ok_response(&match operations {
        Some(false) => call.session.http.describe_caller()?,
        _ => call.session.http.identity().await?,
    }))
}

pub(super) async fn propose(call: Call, request: Request) -> HandlerResult {
    let proposal = match &call.body {
        Ok(body) => Proposal::parse(body),
        Err(rejection) => Proposal::from_rejection(rejection.clone()),
    };
    submit(&call, &request.into_parts().0.headers, proposal).await
}

pub(super) async fn submit(
    call: &Call,
    headers: &HeaderMap,
    mut proposal: Proposal,
) -> HandlerResult {
    for key in headers.get_all(IDEMPOTENCY_KEY) {
        let key = str::from_utf8(key.as_bytes());
        proposal = proposal.with_key(key.map_err(|_| {
            Problem::bad_request("`Idempotency-Key` must be encoded as UTF-8. Nothing ran.")
        })?);
    }
    let client = select_mcp_client(call, headers)?.unwrap_or(&call.session.http);
    build_proposal_response(&await_outcome(client, client.submit_unordered(proposal)).await?)
}

/// Accepts one proposal on each line. They are submitted in order, and may share commits.
pub(super) async fn propose_batch(call: Call, headers: HeaderMap) -> HandlerResult {
    let (started, body) = (Instant::now(), call.body.clone().map_err(Error::Rejected)?);
    let lines = body.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
    let lines: Vec<_> = lines.take(MAX_BATCH_SIZE + 1).collect();
    if lines.len() > MAX_BATCH_SIZE || headers.contains_key(IDEMPOTENCY_KEY) {
        return Err(Problem::bad_request(format!(
            "A batch has up to {MAX_BATCH_SIZE} proposals, each with its own key, and no `Idempotency-Key`. Nothing ran."
        )));
    }
    // Each concurrent proposal after the first takes a wait permit, so that batches count against
    // the caller's quota.
    let permits: Vec<_> =
        (1..lines.len()).map_while(|_| call.session.quota.waits.try_acquire().ok()).collect();
    let (client, mut results) =
        (select_mcp_client(&call, &headers)?.unwrap_or(&call.session.http), Vec::new());
    for chunk in lines.chunks(permits.len() + 1) {
        let submitted = chunk.iter().map(|line| client.submit(Proposal::parse(line)));
        results.extend(join_all(submitted.map(|pending| await_outcome(client, pending))).await);
    }
    let report = |result: Result<Outcome, Error>| match result {
        Ok(outcome) => {
            let (request, log_fields) =
                ((&Method::POST, BATCH_ROUTE, StatusCode::OK), LogFields::from(&outcome));
            call.shared.access_log.log_request(
                request,
                Some(&call.session),
                Some(&log_fields),
                started.elapsed(),
            );
            call.shared.metrics.record_result(&call.session, outcome.status);
            BatchItem::Result(outcome.into())
        }
        Err(error) => BatchItem::Error(redact_error(error)),
    };
    Ok(build_ok_response(&results.into_iter().map(report).collect::<Vec<_>>()))
}

/// Returns the caller's MCP client if `countersign mcp --server` forwarded the request.
fn select_mcp_client<'a>(
    call: &'a Call,
    headers: &HeaderMap,
) -> Result<Option<&'a Local>, Problem> {
    match headers.get(CHANNEL_HEADER) {
        Some(channel) if channel == "mcp" && call.session.token.agent => {
            Ok(Some(&call.session.mcp))
        }
        Some(channel) if channel == "mcp" => Err(Problem::not_an_agent()),
        _ => Ok(None),
    }
}

async fn await_outcome(
    client: &Local,
    submitted: impl Future<Output = Result<Outcome, Error>>,
) -> Result<Outcome, Error> {
    let outcome = submitted.await?;
    if outcome.replayed { reconsider_if_deferred(client, outcome).await } else { Ok(outcome) }
}

/// If the request is deferred, re-evaluates it before returning its outcome, as a local command
/// does.
async fn reconsider_if_deferred(client: &Local, previous: Outcome) -> Result<Outcome, Error> {
    if previous.latest().status != Status::Deferred {
        return Ok(previous);
    }
    // On failure the request stays deferred until the next sweep.
    drop(tokio::time::timeout(RECONSIDER_TIMEOUT, client.reevaluate_deferred(&previous)).await);
    let mut outcome = client.status(previous.request_id).await?;
    outcome.replayed = previous.replayed;
    Ok(outcome)
}

#[derive(Deserialize)]
struct WaitQuery {
    #[serde(default)]
    wait: f64,
}

pub(super) async fn get_status(
    call: Call,
    RequestIdPath(id): RequestIdPath,
    uri: Uri,
) -> HandlerResult {
    let rule = "`wait` must be a number of seconds, 0 or more.";
    let WaitQuery { wait } = parse_query(&uri, rule)?;
    if wait.is_nan() || wait < 0.0 {
        return Err(Problem::bad_request(rule));
    }
    let wait = Duration::try_from_secs_f64(wait).map_or(MAX_WAIT, |wait| wait.min(MAX_WAIT));
    let client = &call.session.http;
    let mut outcome = client.status(id).await?;
    if wait.is_zero() {
        outcome = reconsider_if_deferred(client, outcome).await?;
    } else if outcome.latest().status.is_open() && outcome.latest().status != Status::Granted {
        // A `granted` request waits for this caller, who may have last seen it as `pending`.
        let _permit = call.session.quota.waits.try_acquire()?;
        let change = tokio::time::timeout(wait, client.wait_for_status_change(&outcome));
        let cancel_token = call.shared.shutdown.child_token();
        outcome = match call
            .await_while_authorized(&cancel_token, cancel_token.run_until_cancelled(change))
            .await?
        {
            Some(Ok(change)) => change?,
            _ => client.status(id).await?,
        };
    }
    Ok(build_outcome_response(&outcome, &outcome))
}

pub(super) async fn withdraw(call: Call, RequestIdPath(id): RequestIdPath) -> HandlerResult {
    // This route is only for a request's own caller, which `status` checks. A person withdraws an
    // agent's request under `/reviews`.
    if !call.session.token.agent {
        call.session.http.status(id).await?;
    }
    let outcome = call.session.http.withdraw(id).await?;
    Ok(build_outcome_response(&outcome, &outcome))
}

/// With this, `countersign mcp --server` reports that its client has received a final result.
pub(super) async fn confirm_delivery(
    call: Call,
    RequestIdPath(id): RequestIdPath,
) -> HandlerResult {
    call.session.http.confirm_delivery(id).await?;
    Ok(build_ok_response(&serde_json::Map::new()))
}
