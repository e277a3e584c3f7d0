//! An auditor's routes: the report, and a request's certificate.

use axum::http::Uri;
use serde::Deserialize;

use super::extract::{Person, RequestIdPath, parse_query};
use super::problem::{HandlerResult, build_ok_response};
use crate::gateway::{Client, ReportQuery};
use crate::kernel::{RequestId, Timestamp};
use crate::runtime::run_cpu_bound;

/// An unknown parameter is refused, so that a misspelled bound does not widen the period.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    after: Option<RequestId>,
    content: Option<bool>,
}

pub(super) async fn get_report_page(Person(call): Person, uri: Uri) -> HandlerResult {
    let rule = "The parameters are `since` and `until`, as RFC 3339 times; `after`, as the `next` of \
                the previous page; and `content`, as `true` or `false`. Each may be left out.";
    let Parameters { since, until, after, content } = parse_query(&uri, rule)?;
    let query = ReportQuery { since, until, after, includes_content: content.unwrap_or(true) };
    let page = call.session.http.read_report_page(query).await?;
    Ok(run_cpu_bound(|| build_ok_response(&page)))
}

pub(super) async fn get_certificate(
    Person(call): Person,
    RequestIdPath(id): RequestIdPath,
) -> HandlerResult {
    let workspace = call.shared.authenticator.workspace.clone();
    let issued = (call.session.http).read_certificate(id, move |snapshot, keys| {
        workspace.issue_certificate(snapshot, keys, id)
    });
    let certificate = issued.await?;
    Ok(run_cpu_bound(|| build_ok_response(&certificate)))
}
