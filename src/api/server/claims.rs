//! The routes with which a caller claims a grant and reports its own execution.

use axum::http::StatusCode;

use super::extract::{Call, RequestIdPath};
use super::problem::{
    HandlerResult, LogFields, Problem, build_ok_response, build_outcome_response,
};
use crate::gateway::Client;
use crate::kernel::{ClaimResult, Status};

pub(super) async fn claim(call: Call, RequestIdPath(id): RequestIdPath) -> HandlerResult {
    match call.session.http.claim(id).await? {
        ClaimResult::Claimed(claim) => {
            let mut response = build_ok_response(&claim);
            response.extensions_mut().insert(LogFields {
                request_id: Some(claim.request_id),
                status: Some(Status::Running),
                code: "claimed".into(),
            });
            Ok(response)
        }
        ClaimResult::Refused(outcome) => Err(Problem::with_result(StatusCode::CONFLICT, &outcome)),
    }
}

pub(super) async fn report(call: Call, RequestIdPath(id): RequestIdPath) -> HandlerResult {
    let report = call.parse_json(
        "`executionId`, `outcome` (`executed`, `errored` or `failed`) and optionally `output`",
    )?;
    let outcome = call.session.http.report(id, report).await?;
    Ok(build_outcome_response(&outcome, &outcome))
}
