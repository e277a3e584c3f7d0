//! The routes for people. They cover every call that the console makes.

use axum::http::{StatusCode, Uri};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::extract::{Person, RequestIdPath, parse_query};
use super::problem::{HandlerResult, Problem, build_ok_response, build_outcome_response};
use crate::api::protocol::REDACTED_CAUSE;
use crate::api::protocol::ReplyBody;
use crate::gateway::{
    AcknowledgmentStatus, Anchor, Answered, Client, Detail, Error, List, Listing, Pending, Prompt,
    Scan, Sort,
};
use crate::kernel::Reply;
use crate::kernel::{
    AcknowledgmentError, Digest, ManualResolution, Outcome, RequestId, SignedReply, Status,
};

const MAX_ROWS: usize = 500;

#[derive(Deserialize)]
struct ReviewsQuery {
    after: Option<RequestId>,
    limit: Option<usize>,
}

/// The requests that wait for this person's answer, oldest first.
pub(super) async fn list_reviews(Person(call): Person, uri: Uri) -> HandlerResult {
    let rule = "`after` must be a request's id, and `limit` a whole number. Both may be left out.";
    let ReviewsQuery { after, limit } = parse_query(&uri, rule)?;
    let limit = limit.unwrap_or(MAX_ROWS).clamp(1, MAX_ROWS);
    let (items, last) = call.session.http.list_reviews(after, limit).await?;
    let next = last.map(|last| format!("/reviews?after={last}&limit={limit}"));
    Ok(build_ok_response(&json!({"items": items, "next": next})))
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum ListName {
    Queue,
    History,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RequestsQuery {
    list: Option<ListName>,
    sort: Option<Sort>,
    #[serde(default)]
    filter: String,
    anchor: Option<String>,
    reach: Option<usize>,
    reads: Option<bool>,
    time_zone: Option<String>,
    utc_offset: Option<i32>,
    #[serde(default)]
    scan: Scan,
}

/// Rows of the queue or the history.
pub(super) async fn list_requests(Person(call): Person, uri: Uri) -> HandlerResult {
    let rule = "`list` must be `queue` or `history`; `sort` one of `oldest`, `newest`, `deadline`, \
                `warnings` and `resource`; `reads` either `true` or `false`; `scan` one of \
                `complete`, `bounded`, `older` and `newer`; and `reach` and `utcOffset` each a whole number.";
    let RequestsQuery { list, sort, filter, anchor, reach, reads, time_zone, utc_offset, scan } =
        parse_query(&uri, rule)?;
    let is_zone_valid = match (utc_offset, &time_zone) {
        (Some(seconds), _) => jiff::tz::Offset::from_seconds(seconds).is_ok(),
        (None, Some(name)) => jiff::tz::TimeZone::get(name).is_ok(),
        (None, None) => true,
    };
    if !is_zone_valid {
        return Err(Problem::bad_request(
            "`timeZone` must be an IANA name that the server knows, such as `Europe/Paris`, or \
             `utcOffset` must be the zone's offset in seconds.",
        ));
    }
    let list = match list {
        Some(ListName::History) => List::History,
        _ => List::Queue(sort.unwrap_or(Sort::Oldest)),
    };
    let anchor = match anchor.as_deref() {
        None | Some("start") => Anchor::Start,
        Some("end") => Anchor::End,
        Some(id) => Anchor::Request(id.parse().map_err(|_| {
            Problem::bad_request("`anchor` must be `start`, `end` or a request's id.")
        })?),
    };
    let (radius, hides_reads) = (reach.unwrap_or(50), reads == Some(false));
    let listing =
        Listing { list, filter, anchor, radius, hides_reads, time_zone, utc_offset, scan };
    let mut page = call.session.http.list(listing).await?;
    page.config_error = page.config_error.map(|_| REDACTED_CAUSE.into());
    Ok(build_ok_response(&page))
}

pub(super) async fn get_detail(
    Person(call): Person,
    RequestIdPath(id): RequestIdPath,
) -> HandlerResult {
    Ok(build_ok_response(&call.session.http.detail(id).await?))
}

pub(super) async fn get_resource(
    Person(call): Person,
    RequestIdPath(id): RequestIdPath,
) -> HandlerResult {
    Ok(build_ok_response(&call.session.http.resource(id).await?))
}

/// The response to `open`: the request's detail, with the fields for `acknowledge` at the top
/// level.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct OpenResponse<'a> {
    request_id: RequestId,
    digest: Option<Digest>,
    #[serde(flatten)]
    challenge: &'a Prompt,
    #[serde(flatten)]
    detail: &'a Detail,
}

pub(super) async fn open(
    Person(call): Person,
    RequestIdPath(request_id): RequestIdPath,
) -> HandlerResult {
    let detail = call.session.http.open(request_id).await?;
    let outcome = &detail.outcome;
    match &detail.challenge {
        Some(challenge) => {
            let opened =
                OpenResponse { request_id, digest: outcome.digest, challenge, detail: &detail };
            Ok(build_outcome_response(outcome, &opened))
        }
        None if outcome.status == Status::Pending => Err(Problem::from(Error::NotAllowed)
            .with_detail(
                "The request waits for another person, so there is no challenge for you.",
            )),
        None => Err(Problem::with_result(StatusCode::CONFLICT, outcome)
            .with_detail("The request does not wait for an answer, so there is no challenge.")
            .with_fields(&json!({
                "changedSinceProposed": detail.changed_since_proposed,
                "texts": detail.texts,
            }))),
    }
}

#[derive(Serialize)]
struct AcknowledgeResponse<'a> {
    #[serde(flatten)]
    outcome: Option<&'a Outcome>,
    reception: &'a AcknowledgmentStatus,
}

pub(super) async fn acknowledge(
    Person(call): Person,
    RequestIdPath(id): RequestIdPath,
) -> HandlerResult {
    let ReplyBody { acknowledgment_id, digest, code, signature } =
        call.parse_json("`acknowledgmentId`, `digest` and `code`, each as a string")?;
    let reply = SignedReply { reply: Reply { acknowledgment_id, digest, code }, signature };
    let Answered { reception, outcome } =
        call.session.http.acknowledge_unordered(id, reply).await?;
    let wrong = (StatusCode::UNPROCESSABLE_ENTITY, "Send the one that `open` gave.");
    let unsigned = (
        StatusCode::UNPROCESSABLE_ENTITY,
        "Sign the `signing.message` that `open` gave with one of your `ssh_keys`, in the namespace `countersign`.",
    );
    let spent = (StatusCode::CONFLICT, "Open the request again.");
    let (why, (status, advice)) = match &reception {
        AcknowledgmentStatus::Wrong(AcknowledgmentError::DigestMismatch) => {
            ("That is not the content's digest.", wrong)
        }
        AcknowledgmentStatus::Wrong(AcknowledgmentError::CodeMismatch) => {
            ("The challenge's `code` is missing or wrong.", wrong)
        }
        AcknowledgmentStatus::Wrong(AcknowledgmentError::SignatureMissing) => {
            ("Policy requires a `signature`.", unsigned)
        }
        AcknowledgmentStatus::Wrong(AcknowledgmentError::SignatureInvalid) => {
            ("The `signature` is not valid.", unsigned)
        }
        AcknowledgmentStatus::Wrong(_) => {
            ("The challenge has expired, or was not issued to you.", spent)
        }
        AcknowledgmentStatus::Stale(_) if outcome.status == Status::Pending => {
            ("The answer is stale: what it was given on no longer holds.", spent)
        }
        _ => {
            let received = AcknowledgeResponse { outcome: Some(&outcome), reception: &reception };
            return Ok(build_outcome_response(&outcome, &received));
        }
    };
    Err(Problem::with_result(status, &outcome)
        .with_detail(&format!("{why} Nothing ran. {advice}"))
        .with_fields(&AcknowledgeResponse { outcome: None, reception: &reception }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Decline {
    #[serde(default)]
    reason: String,
}

pub(super) async fn decline(
    Person(call): Person,
    RequestIdPath(id): RequestIdPath,
) -> HandlerResult {
    let Decline { reason } = call.parse_json("a `reason` as a string, or nothing")?;
    let outcome = call.session.http.decline(id, reason).await?;
    if outcome.status == Status::Declined {
        return Ok(build_outcome_response(&outcome, &outcome));
    }
    let detail = format!("It is too late to decline: the request is `{}`.", outcome.status.name());
    Err(Problem::with_result(StatusCode::CONFLICT, &outcome).with_detail(&detail))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Edit {
    text: String,
}

pub(super) async fn edit(Person(call): Person, RequestIdPath(id): RequestIdPath) -> HandlerResult {
    let Edit { text } = call.parse_json("the new `text`, as a string")?;
    respond_with_outcome(call.session.http.edit(id, text)).await
}

pub(super) async fn withdraw(
    Person(call): Person,
    RequestIdPath(id): RequestIdPath,
) -> HandlerResult {
    respond_with_outcome(call.session.http.withdraw(id)).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SettleBody {
    finding: Option<ManualResolution>,
}

pub(super) async fn settle(
    Person(call): Person,
    RequestIdPath(id): RequestIdPath,
) -> HandlerResult {
    let SettleBody { finding } =
        call.parse_json("a `finding` of `written` or `not-written`, or nothing")?;
    respond_with_outcome(call.session.http.settle(id, finding)).await
}

async fn respond_with_outcome(outcome: Pending<Outcome>) -> HandlerResult {
    let outcome = outcome.await?;
    Ok(build_outcome_response(&outcome, &outcome))
}
