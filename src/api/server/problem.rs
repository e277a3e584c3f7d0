//! Builds responses: JSON for successes, and RFC 9457 problem details for errors.

use std::borrow::Cow;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::api::mcp::AGENTS_ONLY_MESSAGE;
use crate::api::protocol::{encode_outcome, redact_error};
use crate::gateway::Error;
use crate::kernel::{Outcome, RequestId, Stage, Status, lazy_json};

/// The return type of a handler.
pub(super) type HandlerResult = Result<Response, Problem>;

/// The ids and codes of a response that the access log and the metrics record.
#[derive(Clone)]
pub(super) struct LogFields {
    pub request_id: Option<RequestId>,
    pub status: Option<Status>,
    pub code: Cow<'static, str>,
}

impl From<&Outcome> for LogFields {
    fn from(outcome: &Outcome) -> Self {
        let code = outcome.reason_code.clone().into();
        Self { request_id: Some(outcome.request_id), status: Some(outcome.status), code }
    }
}

/// An error response, in the format of RFC 9457.
pub(super) struct Problem(Box<Parts>);

struct Parts {
    status: StatusCode,
    detail: String,
    fields: Map<String, Value>,
    log_fields: LogFields,
}

impl Problem {
    pub fn new(status: StatusCode, error: &'static str, detail: impl Into<String>) -> Self {
        let log_fields = LogFields { request_id: None, status: None, code: error.into() };
        let fields = to_object(&json!({"error": error}));
        Self(Box::new(Parts { status, detail: detail.into(), fields, log_fields }))
    }

    /// A problem that includes the fields of `outcome`, with its `status` renamed to
    /// `requestStatus`.
    pub fn with_result(status: StatusCode, outcome: &Outcome) -> Self {
        let mut fields = match encode_outcome(outcome, || lazy_json::to_value(outcome)) {
            Value::Object(fields) => fields,
            _ => Map::new(),
        };
        fields.shift_remove("status");
        fields.insert("requestStatus".into(), outcome.status.name().into());
        Self(Box::new(Parts {
            status,
            detail: outcome.message.clone(),
            fields,
            log_fields: outcome.into(),
        }))
    }

    pub fn with_detail(mut self, detail: &str) -> Self {
        detail.clone_into(&mut self.0.detail);
        self
    }

    pub fn with_fields(mut self, fields: &impl Serialize) -> Self {
        let fields = to_object(fields).into_iter();
        self.0.fields.extend(fields.map(|(name, field)| (name, lazy_json::escape(field))));
        self
    }

    pub fn bad_request(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad-request", detail)
    }

    pub fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, "no-route", "There is no such route. See /openapi.json.")
    }

    pub fn wrong_method() -> Self {
        let detail = "This route does not take that method. See `Allow`.";
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "wrong-method", detail)
    }

    pub fn not_an_agent() -> Self {
        Self::new(StatusCode::FORBIDDEN, "not-an-agent", AGENTS_ONLY_MESSAGE)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::NotFound => StatusCode::NOT_FOUND,
            Error::UnknownCaller => StatusCode::UNAUTHORIZED,
            Error::NotAPerson | Error::NotAnAuditor | Error::NotAllowed | Error::ResourceHidden => {
                StatusCode::FORBIDDEN
            }
            Error::TooLate | Error::ReportConflict | Error::NoCertificate(_) => {
                StatusCode::CONFLICT
            }
            Error::Rejected(rejection) => {
                get_rejection_status(Some(rejection.stage), &rejection.reason)
            }
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        let cause = if let Error::Store(cause) = &error { Some(cause.clone()) } else { None };
        let error = redact_error(error);
        let mut fields = to_object(&error);
        if let Error::Rejected(rejection) = &error {
            fields.extend(to_object(
                &json!({"stage": rejection.stage, "reasonCode": rejection.reason}),
            ));
        }
        // Log the store's error message, which the caller does not get. It contains no request
        // content.
        let code = cause.or_else(|| Some(fields.get("error")?.as_str()?.to_owned()));
        let log_fields =
            LogFields { request_id: None, status: None, code: code.unwrap_or_default().into() };
        Self(Box::new(Parts { status, detail: error.to_string(), fields, log_fields }))
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Parts { status, detail, fields, log_fields } = *self.0;
        let retry_after = fields.get("retryAfter").and_then(Value::as_u64).unwrap_or(1);
        let mut body = to_object(&json!({
            "type": "about:blank", "title": status.canonical_reason(), "status": status.as_u16(),
            "detail": detail,
        }));
        body.extend(fields);
        let mut response = build_json_response(
            status,
            "application/problem+json",
            &lazy_json::Expanded(&body.into()),
        );
        let headers = response.headers_mut();
        match status {
            StatusCode::UNAUTHORIZED => {
                headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                headers.insert(header::RETRY_AFTER, retry_after.into())
            }
            _ => None,
        };
        response.extensions_mut().insert(log_fields);
        response
    }
}

/// The response to a proposal: 200 if it was executed, 202 if it is still open, and otherwise a
/// problem.
pub(super) fn build_proposal_response(outcome: &Outcome) -> HandlerResult {
    let status = match outcome.latest().status {
        Status::Executed => return Ok(build_outcome_response(outcome, outcome)),
        status if status.is_open() => {
            let mut response = build_outcome_response(outcome, outcome);
            *response.status_mut() = StatusCode::ACCEPTED;
            let location = HeaderValue::try_from(format!("/requests/{}", outcome.request_id));
            response.headers_mut().extend(location.map(|location| (header::LOCATION, location)));
            return Ok(response);
        }
        Status::Rejected => get_rejection_status(outcome.stage, &outcome.reason_code),
        Status::Denied | Status::Declined => StatusCode::FORBIDDEN,
        Status::Errored => StatusCode::FAILED_DEPENDENCY,
        _ => StatusCode::CONFLICT,
    };
    Err(Problem::with_result(status, outcome))
}

fn get_rejection_status(stage: Option<Stage>, reason: &str) -> StatusCode {
    match (stage, reason) {
        (_, "proposal.parse.too-large") => StatusCode::PAYLOAD_TOO_LARGE,
        (_, "IDEMPOTENCY_KEY_REUSE_MISMATCH") => StatusCode::CONFLICT,
        (_, "ai.ingress.rate-limited") => StatusCode::TOO_MANY_REQUESTS,
        (_, "gateway.caller.unknown") => StatusCode::UNAUTHORIZED,
        (_, "gateway.configuration.invalid") => StatusCode::SERVICE_UNAVAILABLE,
        (Some(Stage::Ingress), _) => StatusCode::FORBIDDEN,
        (Some(Stage::Parsing), _) => StatusCode::BAD_REQUEST,
        _ => StatusCode::UNPROCESSABLE_ENTITY,
    }
}

/// A 200 response with `body`, which is logged with the id and status of `outcome`.
pub(super) fn build_outcome_response(outcome: &Outcome, body: &impl Serialize) -> Response {
    let mut response = encode_outcome(outcome, || build_ok_response(body));
    response.extensions_mut().insert(LogFields::from(outcome));
    response
}

pub(super) fn build_ok_response(body: &impl Serialize) -> Response {
    build_json_response(StatusCode::OK, "application/json", body)
}

fn build_json_response(status: StatusCode, kind: &'static str, body: &impl Serialize) -> Response {
    let mut bytes = Vec::with_capacity(512);
    if serde_json::to_writer(&mut bytes, body).is_err() {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    }
    build_response(status, kind, bytes.into())
}

pub(super) fn build_response(
    status: StatusCode,
    kind: &'static str,
    body: axum::body::Body,
) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

fn to_object(value: &impl Serialize) -> Map<String, Value> {
    match serde_json::to_value(value) {
        Ok(Value::Object(fields)) => fields,
        _ => Map::new(),
    }
}
