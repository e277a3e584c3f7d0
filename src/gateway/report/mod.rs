//! The report: one row for each request of a period, in pages of bounded size. Each page is read
//! from its own snapshot, so a slow reader keeps no transaction open.

mod people;
mod summary;

use std::ops::RangeInclusive;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use self::people::ReviewHistory;
pub use self::people::{PersonAction, PersonActionKind};
pub(crate) use self::summary::{FAST_ANSWER_SECONDS, GroupCounts, Summary, SummaryBuilder};
use crate::kernel::{Channel, Digest, Outcome, Request, RequestId, State, Status, Timestamp};
use crate::store::{ReportEntry, Snapshot, StoreError};

/// The maximum number of requests that one page reads.
const PAGE_SIZE: usize = 1024;
/// The time in a request's id is within this of its arrival, unless the clock was set back.
const MAX_ID_SKEW_SECONDS: i64 = 60;

/// A query for one page of a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReportQuery {
    /// The earliest arrival time, inclusive.
    pub since: Option<Timestamp>,
    /// The latest arrival time, exclusive.
    pub until: Option<Timestamp>,
    /// The [`ReportPage::next`] of the previous page.
    pub after: Option<RequestId>,
    /// Whether rows have `resource`, `arguments`, `digest` and `decline_reason`.
    pub includes_content: bool,
}

/// One page of a report.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReportPage {
    /// The requests, oldest first. A page that is not the last may have none.
    pub rows: Vec<ReportRow>,
    /// The [`ReportQuery::after`] of the next page, or `None` if this is the last.
    #[serde(deserialize_with = "Option::deserialize")]
    pub next: Option<RequestId>,
}

/// One request in a report. Its strings are untrusted.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReportRow {
    /// The request's id.
    pub request_id: RequestId,
    /// Its tenant.
    pub tenant: Option<String>,
    /// When it arrived.
    pub created_at: Timestamp,
    /// When it reached a final status.
    pub ended_at: Option<Timestamp>,
    /// The person or agent that proposed it.
    pub proposed_by: String,
    /// The person whom it was proposed for.
    pub acts_for: String,
    /// The interface through which it arrived.
    pub channel: Channel,
    /// Its tool, unless it failed validation.
    pub tool: Option<String>,
    /// Its status.
    pub status: Status,
    /// The reason code that its caller gets.
    pub reason_code: String,
    /// The reason code of the first rule that asked a person.
    pub rule: Option<String>,
    /// The time from then until the last answer, or until it ended without one. `None` while it is
    /// pending.
    pub wait_seconds: Option<f64>,
    /// Who has acknowledged, declined or settled it. An answer that went stale is left out.
    pub answered_by: Vec<String>,
    /// What people did to it, oldest first.
    pub actions: Vec<PersonAction>,
    /// The person whose edit created it.
    pub edited_by: Option<String>,
    /// The request that it is an edit of.
    pub replaces: Option<RequestId>,
    /// The edit that replaced it.
    pub replaced_by: Option<RequestId>,
    /// How many warnings its content had.
    pub warnings: usize,
    /// Whether its content has been erased.
    pub erased: bool,
    /// Its resource, unless it has none or was erased.
    pub resource: Option<String>,
    /// Its exact arguments, unless it failed validation or was erased.
    pub arguments: Option<Box<RawValue>>,
    /// The digest of `arguments`.
    pub digest: Option<Digest>,
    /// The reason that its reviewer gave for declining it.
    pub decline_reason: Option<String>,
}

impl ReportQuery {
    /// The range that contains the id of each request of the period that is after `self.after`.
    fn id_range(&self) -> RangeInclusive<RequestId> {
        let to_id = |time: Timestamp, skew| RequestId::floor_at(time.plus_seconds(skew));
        let start = self.since.map(|since| to_id(since, -MAX_ID_SKEW_SECONDS));
        let start = start.max(self.after.map(|id| RequestId(id.0.saturating_add(1))));
        let end = self.until.map(|until| to_id(until, MAX_ID_SKEW_SECONDS));
        start.unwrap_or(RequestId(0))..=end.unwrap_or(RequestId(i64::MAX))
    }

    /// Whether `request` is in the period. If the clock was set back before it arrived, the time in
    /// its id counts, so that each request is in exactly one of any adjacent periods.
    fn covers(&self, request: &Request) -> bool {
        let (id_time, created_at) = (request.id.time(), request.created_at);
        let is_skewed = id_time.seconds_since(created_at).abs() >= MAX_ID_SKEW_SECONDS;
        let time = if is_skewed { id_time } else { created_at };
        self.since.is_none_or(|since| since <= time) && self.until.is_none_or(|until| time < until)
    }
}

/// Returns the start of the day that is `day_offset` days after `day`, or `None` if that is outside
/// the calendar's range.
pub(crate) fn find_day_start(
    day: Date,
    day_offset: i64,
    time_zone: &TimeZone,
) -> Option<Timestamp> {
    let day = day.checked_add(jiff::Span::new().try_days(day_offset).ok()?).ok()?;
    time_zone.to_timestamp(day.into()).ok().map(Timestamp::from)
}

/// Reads the page that `query` names: of `tenant`, or with `None` of all tenants.
pub(crate) fn read_page(
    snapshot: &Snapshot<'_>,
    tenant: Option<&str>,
    query: &ReportQuery,
    now: Timestamp,
) -> Result<ReportPage, StoreError> {
    let ids = match tenant {
        Some(tenant) => snapshot.list_tenant_requests(tenant, &query.id_range(), PAGE_SIZE)?,
        None => snapshot.list_requests_in(&query.id_range(), PAGE_SIZE)?,
    };
    let mut entries = snapshot.read_report_entries(&ids, query.includes_content)?;
    let has_more = ids.len() == PAGE_SIZE || entries.len() < ids.len();
    let next = ids.iter().take(entries.len()).next_back().copied().filter(|_| has_more);
    // A copy that joined an earlier request is in no history, and its caller never gets its id.
    entries.retain(|ReportEntry { request, .. }| {
        query.covers(request)
            && tenant.is_none_or(|tenant| request.belongs_to(tenant))
            && !matches!(request.state(), State::Joined(_))
    });
    let histories = people::read_review_histories(snapshot, &entries)?;
    let rows = (entries.into_iter().zip(histories))
        .map(|(entry, history)| build_row(entry, history, query.includes_content, now))
        .collect::<Result<_, _>>()?;
    Ok(ReportPage { rows, next })
}

fn build_row(
    ReportEntry { mut request, content }: ReportEntry,
    history: ReviewHistory,
    includes_content: bool,
    now: Timestamp,
) -> Result<ReportRow, StoreError> {
    request.expire_if_due(now);
    let Outcome { status, reason_code, decline_reason, .. } = Outcome::from_request(&request, None);
    // An expiry is recorded late if no gateway was running at the deadline.
    let latest_end = if status == Status::Expired { request.deadline } else { Timestamp(i64::MAX) };
    let ended_at = request.ended_at().map(|ended_at| ended_at.min(latest_end));
    let erased = content.is_none();
    let (resource, arguments) = content.filter(|(_, arguments)| !arguments.is_empty()).unzip();
    let arguments = arguments.map(RawValue::from_string).transpose();
    let arguments = arguments
        .map_err(|_| StoreError::CorruptRequest { id: request.id, column: "arguments" })?;
    Ok(ReportRow {
        request_id: request.id,
        tenant: request.tenant().map(str::to_owned),
        created_at: request.created_at,
        ended_at,
        proposed_by: request.actor.caller().to_owned(),
        acts_for: request.actor.person.clone(),
        channel: request.actor.channel,
        tool: request.action().map(|action| action.tool.clone()),
        status,
        reason_code: if status == Status::Running { String::new() } else { reason_code },
        wait_seconds: history.compute_wait_seconds(status, ended_at),
        rule: history.first_ask.map(|(_, rule)| rule),
        answered_by: request.valid_reviewers().cloned().collect(),
        actions: history.actions,
        edited_by: request.editor().map(str::to_owned),
        replaces: request.replaces,
        replaced_by: if let State::Replaced(id) = request.state() { Some(*id) } else { None },
        warnings: request.action().map_or(0, |action| action.warning_count),
        erased,
        resource: resource.filter(|resource| !resource.is_empty()),
        digest: request.digest().filter(|_| arguments.is_some()),
        arguments,
        decline_reason: decline_reason.filter(|_| includes_content),
    })
}
