//! Queries of a queue or a history, and their pages.

use serde::{Deserialize, Serialize};

use super::Sort;
use crate::kernel::{Actor, ApprovalKind, RequestId, Status, Timestamp};

/// A query for one [`Page`] of a list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Listing {
    /// The list to read, and its sort order.
    pub list: List,
    /// Keeps the rows that match every term of this text, ignoring case: words, quoted phrases,
    /// `op:`, `by:`, `status:` and `since:`.
    pub filter: String,
    /// The row at the centre of the page.
    pub anchor: Anchor,
    /// How many rows to read on each side of the anchor; at most 500.
    #[serde(rename = "reach")]
    pub radius: usize,
    /// Whether History omits reads. An `op:` term or a request id in `filter` overrides this.
    pub hides_reads: bool,
    /// The IANA name of the time zone of dates and times in `filter`.
    pub time_zone: Option<String>,
    /// The offset in seconds that is used if `time_zone` is absent or unknown to the gateway. With
    /// neither, the zone is UTC.
    pub utc_offset: Option<i32>,
    /// How much of History to search.
    pub scan: Scan,
}

/// How much of History one query searches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scan {
    /// Until the page is full or the history ends.
    #[default]
    Complete,
    /// For a bounded amount of work. [`Page::resume_older`] and [`Page::resume_newer`] say where
    /// the search stopped.
    Bounded,
    /// Like `Bounded`, but only the anchor and older requests.
    Older,
    /// Like `Bounded`, but only requests that are newer than the anchor.
    Newer,
}

/// A list of one person's requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum List {
    /// The requests that are pending, deferred or unknown.
    Queue(Sort),
    /// All requests that were made by or for the person, or assigned to them for review, newest first.
    History,
}

impl Default for List {
    fn default() -> Self {
        Self::Queue(Sort::Oldest)
    }
}

/// A position in a list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Anchor {
    /// The first row.
    #[default]
    Start,
    /// The last row.
    End,
    /// This request, or its former position if it has left the list.
    Request(RequestId),
}

/// One page of a list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    /// The anchor's row and its neighbours, in order.
    pub rows: Vec<Row>,
    /// Whether the list has rows before these.
    pub more_before: bool,
    /// Whether the list has rows after these.
    pub more_after: bool,
    /// The anchor with which [`Scan::Older`] continues, if the search stopped at its bound.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resume_older: Option<RequestId>,
    /// The anchor with which [`Scan::Newer`] continues, if the search stopped at its bound.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resume_newer: Option<RequestId>,
    /// Advice on a term of the filter that is incomplete or invalid. It may quote the filter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter_hint: Option<String>,
    /// For the queue, how many rows come before these and how many match. History is not counted.
    pub position: Option<(usize, usize)>,
    /// How many requests are in the person's queue, whatever the list and the filter.
    pub queued: usize,
    /// How many of the `queued` requests wait for this person's own answer.
    pub answerable: usize,
    /// Up to 32 requests that wait for this person's answer, most recently queued first. An id is
    /// a new arrival if it precedes every id in the previous page's `latest`.
    pub latest: Vec<RequestId>,
    /// The load error of the configuration. While there is one, no request is allowed.
    #[serde(rename = "problem")]
    pub config_error: Option<String>,
    /// How many of the `queued` requests have an unknown outcome, which this person may settle.
    #[serde(default)]
    pub unsettled: usize,
    /// The tool of each operation whose files do not load, or `None` if its name cannot be read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disabled_tools: Vec<Option<String>>,
    /// The person's teams, as `team:NAME`, and then the people whom they cover.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub acts_for: Vec<String>,
    /// When the page changes without a commit: cover begins or ends, or an [`Opener`] expires.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refresh_at: Option<Timestamp>,
}

/// A request in a list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    /// The request's id.
    pub request_id: RequestId,
    /// The request's status.
    pub status: Status,
    /// The external reason.
    pub reason_code: String,
    /// The kind of approval that it needs, if it is pending.
    pub need: Option<ApprovalKind>,
    /// The condition that it waits for, if it is deferred.
    pub continuation: Option<String>,
    /// The actions that this person may take on it.
    #[serde(rename = "may")]
    pub permissions: Permissions,
    /// The person or agent that proposed it.
    pub actor: Actor,
    /// Who has acknowledged, declined or settled it. An answer that went stale is left out.
    pub answered_by: Vec<String>,
    /// The person whose edit created it, if it is an edit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edited_by: Option<String>,
    /// The other people who have opened it for an answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub opened_by: Vec<Opener>,
    /// Its tool. Empty if it was rejected.
    pub tool: String,
    /// Its resource. Empty if there is none, or it was rejected or erased.
    pub resource: String,
    /// The start of its editable text, or else of its arguments, or of why it was rejected.
    pub preview: String,
    /// Its arguments in one line, without the resource, or why it was rejected. `None` if erased.
    #[serde(default)]
    pub summary: Option<String>,
    /// How many warnings its content has.
    pub warnings: usize,
    /// When it arrived.
    pub created: Timestamp,
    /// When it expires, if it still waits.
    pub deadline: Timestamp,
}

/// A person who has an unexpired challenge for a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Opener {
    /// The person's id.
    pub person: String,
    /// The expiry of their latest challenge.
    pub until: Timestamp,
}

impl Row {
    /// The status label that a list shows to this person.
    pub(crate) fn status_label(&self) -> &'static str {
        crate::gateway::search::select_status_label(
            self.status,
            self.need,
            self.permissions.acknowledge,
        )
    }

    /// The person whose answer executed or declined the request.
    pub(crate) fn answerer(&self) -> Option<&str> {
        crate::gateway::search::select_answerer(self.status, self.answered_by.iter())
    }
}

/// The actions that a person may take on a request in its current state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permissions {
    /// Open it for a challenge, and acknowledge it.
    pub acknowledge: bool,
    /// Decline it.
    pub decline: bool,
    /// Edit its text.
    pub edit: bool,
    /// Withdraw it.
    pub withdraw: bool,
    /// Settle its unknown execution.
    pub settle: bool,
}
