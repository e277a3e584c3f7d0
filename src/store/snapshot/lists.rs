//! Each person's review queue and history. They are only indexes: whether a person may see or answer
//! a request is checked against policy when it is shown.

use std::ops::{ControlFlow, RangeInclusive};

use serde::{Deserialize, Serialize};

use super::transaction::{PREFETCH_COUNT, Snapshot};
use crate::kernel::{Request, RequestId, Timestamp, codec};
use crate::store::backend::Rows;
use crate::store::connection::{Row, to_limit};
use crate::store::error::{Result, StoreError};
use crate::store::rows::{ListOwner, QueueOwners};
use crate::store::value::{Parameters, ToValue, params};

/// The order of a queue. Ties are oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sort {
    /// Oldest first.
    Oldest,
    /// Newest first.
    Newest,
    /// Soonest to expire first.
    Deadline,
    /// Most warnings first.
    Warnings,
    /// By resource.
    Resource,
}

/// The direction of a scan over request ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Descending ids.
    Older,
    /// Ascending ids.
    Newer,
}

/// A request's stored columns, borrowed from the database and not decoded.
#[derive(Clone, Copy)]
pub struct ListEntry<'a> {
    pub id: RequestId,
    /// The encoded [`Request`].
    pub body: &'a [u8],
    /// `None` after erasure.
    pub content: Option<EntryContent<'a>>,
}

/// The columns of `contents` that a list shows and searches.
#[derive(Clone, Copy, Default)]
pub struct EntryContent<'a> {
    pub resource: &'a str,
    pub preview: &'a str,
    /// JSON. Empty if the proposal failed validation.
    pub arguments: &'a str,
}

impl<'a> ListEntry<'a> {
    /// A corrupt column is read as empty, so that one row cannot fail a whole list.
    fn from_row(row: &'a dyn Row) -> Result<Self> {
        let content = row.get_str(2).map(|resource| EntryContent {
            resource,
            preview: row.get_str(3).unwrap_or_default(),
            arguments: row.get_str(4).unwrap_or_default(),
        });
        let body = row.get_bytes(1).unwrap_or_default();
        Ok(Self { id: RequestId(row.get(0)?), body, content })
    }

    /// Returns `None` if `body` is corrupt.
    pub fn decode_request(&self) -> Option<Request> {
        codec::decode(self.body).ok()
    }

    /// The size of the body and the arguments.
    pub fn byte_count(&self) -> usize {
        self.body.len() + self.content.map_or(0, |content| content.arguments.len())
    }
}

impl Rows {
    /// The entry of request `id`, if its rows in both `requests` and `contents` have been looked up.
    fn find_entry(&self, id: RequestId) -> Option<ListEntry<'_>> {
        let content = self.contents.get(&id)?.as_ref().map(|row| EntryContent {
            resource: &row.resource,
            preview: &row.preview,
            arguments: &row.arguments,
        });
        Some(ListEntry { id, body: &self.requests.get(&id)?.as_ref()?.body, content })
    }
}

impl QueueOwners {
    /// Builds a query for `columns` of the rows in the review queue, one for each request, that
    /// match `clauses`. Returns it with all of its parameters, of which `parameters` are the last.
    fn build_query<'a>(
        &'a self,
        (columns, index_hint): (&str, &str),
        clauses: &str,
        parameters: Parameters<'a>,
    ) -> (String, Vec<&'a dyn ToValue>) {
        let mut values: Vec<&dyn ToValue> = vec![&self.person.0];
        let sql = if self.represented.is_empty() {
            format!("SELECT {columns} FROM queue {index_hint} WHERE person = ? AND {clauses}")
        } else {
            values.extend(self.represented.iter().map(|owner| &owner.0 as &dyn ToValue));
            values.push(&self.person.0);
            let placeholders = vec!["?"; self.represented.len()].join(", ");
            format!(
                "SELECT {columns} FROM (
                   SELECT * FROM queue {index_hint} WHERE person = ?
                   UNION ALL
                   SELECT * FROM queue AS shared {index_hint} WHERE person IN ({placeholders}) AND is_assigned = 0
                   AND NOT EXISTS (SELECT 1 FROM queue AS own WHERE own.person = ? AND own.request = shared.request)
                 ) AS merged WHERE {clauses}"
            )
        };
        values.extend(parameters);
        (sql, values)
    }
}

impl Snapshot<'_> {
    /// Lists the first `limit` requests of a person's review queue.
    pub fn list_review_queue(
        &self,
        owners: &QueueOwners,
        sort: Sort,
        limit: usize,
        now: Timestamp,
    ) -> Result<Vec<RequestId>> {
        let order = match sort {
            Sort::Oldest => "request",
            Sort::Newest => "request DESC",
            Sort::Deadline => "deadline, request",
            Sort::Warnings => "warnings DESC, request",
            Sort::Resource => "resource, request",
        };
        let clauses = format!("deadline > ? ORDER BY {order} LIMIT ?");
        self.query_queue_ids(owners, &clauses, params![now.0, to_limit(limit)])
    }

    /// Maps the entry of request `id` with `read`, if there is such a request.
    pub fn read_entry<T>(
        &self,
        id: RequestId,
        read: impl FnOnce(ListEntry<'_>) -> T,
    ) -> Result<Option<T>> {
        let prefetched = self.prefetched.borrow().clone();
        if let Some(entry) = prefetched.find_entry(id) {
            return Ok(Some(read(entry)));
        }
        let sql = "SELECT requests.id, body, contents.resource, preview, arguments
                   FROM requests LEFT JOIN contents ON contents.id = requests.id WHERE requests.id = ?";
        self.connection.query_optional(sql, params![id.0], |row| ListEntry::from_row(row).map(read))
    }

    /// Lists up to `limit` requests that wait for a person's answer and have an id above `after`.
    pub fn list_answerable(
        &self,
        owners: &QueueOwners,
        after: Option<RequestId>,
        limit: usize,
        now: Timestamp,
    ) -> Result<Vec<RequestId>> {
        self.query_queue_ids(
            owners,
            "request > ? AND +answerable = 1 AND deadline > ? ORDER BY request LIMIT ?",
            params![after.map_or(0, |id| id.0), now.0, to_limit(limit)],
        )
    }

    /// Counts the requests in a person's review queue whose `answerable` column has this value.
    pub fn count_queued(
        &self,
        owners: &QueueOwners,
        answerable: bool,
        now: Timestamp,
    ) -> Result<usize> {
        self.count_queue_rows(
            owners,
            "",
            "answerable = ? AND deadline > ?",
            params![answerable, now.0],
        )
    }

    /// Counts the requests with an unknown outcome in a person's review queue. Only their rows have
    /// the deadline `i64::MAX`.
    pub fn count_unsettled(&self, owners: &QueueOwners) -> Result<usize> {
        self.count_queued(owners, false, Timestamp(i64::MAX - 1))
    }

    /// Counts the requests for `resource` in a person's review queue, except request `id`.
    pub fn count_same_resource(
        &self,
        owners: &QueueOwners,
        id: RequestId,
        resource: &str,
        now: Timestamp,
    ) -> Result<usize> {
        self.count_queue_rows(
            owners,
            "INDEXED BY queue_by_resource",
            "resource = ? AND request != ? AND deadline > ?",
            params![resource, id.0, now.0],
        )
    }

    /// Lists the `limit` requests that most recently became answerable by a person, latest first.
    pub fn list_latest_arrivals(
        &self,
        owners: &QueueOwners,
        limit: u32,
        now: Timestamp,
    ) -> Result<Vec<RequestId>> {
        let clauses = "answerable = 1 AND deadline > ? ORDER BY arrived DESC LIMIT ?";
        self.query_queue_ids(owners, clauses, params![now.0, limit])
    }

    /// Calls `visit` for each request of a person's history whose id is in `ids`, until it breaks.
    pub fn scan_history<E: From<StoreError>>(
        &self,
        person: &ListOwner,
        ids: RangeInclusive<RequestId>,
        direction: Direction,
        mut visit: impl FnMut(ListEntry<'_>) -> std::result::Result<ControlFlow<()>, E>,
    ) -> std::result::Result<ControlFlow<()>, E> {
        let order = if direction == Direction::Newer { "ASC" } else { "DESC" };
        let mut flow = ControlFlow::Continue(());
        if !self.connection.is_remote() {
            let sql = format!(
                "SELECT request, body, contents.resource, preview, arguments
                 FROM history CROSS JOIN requests LEFT JOIN contents ON contents.id = request
                 WHERE requests.id = request AND person = ? AND request BETWEEN ? AND ? ORDER BY request {order}"
            );
            self.connection.visit_rows(
                &sql,
                params![person.0, ids.start().0, ids.end().0],
                |row| {
                    flow = visit(ListEntry::from_row(row)?)?;
                    Ok::<_, E>(flow.is_continue())
                },
            )?;
            return Ok(flow);
        }
        // Pages of prefetched rows also serve the reads that `visit` makes for each match.
        let sql = format!(
            "SELECT request FROM history WHERE person = ? AND request BETWEEN ? AND ?
             ORDER BY request {order} LIMIT {PREFETCH_COUNT}"
        );
        let (mut start, mut end) = (ids.start().0, ids.end().0);
        loop {
            let page = self.connection.query_ids(&sql, params![person.0, start, end])?;
            for id in self.prefetch_each(&page) {
                if self.read_entry(id, &mut visit)?.transpose()?.is_some_and(|flow| flow.is_break())
                {
                    return Ok(ControlFlow::Break(()));
                }
            }
            match (page.get(PREFETCH_COUNT - 1), direction) {
                (None, _) => return Ok(flow),
                (Some(last), Direction::Newer) => start = last.0.saturating_add(1),
                (Some(last), Direction::Older) => end = last.0.saturating_sub(1),
            }
        }
    }

    fn query_queue_ids(
        &self,
        owners: &QueueOwners,
        clauses: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<RequestId>> {
        let (sql, values) = owners.build_query(("request", ""), clauses, parameters);
        self.connection.query_ids(&sql, &values)
    }

    fn count_queue_rows(
        &self,
        owners: &QueueOwners,
        index_hint: &str,
        condition: &str,
        parameters: Parameters<'_>,
    ) -> Result<usize> {
        let (sql, values) = owners.build_query(("count(*)", index_hint), condition, parameters);
        let count = self.connection.query_scalar::<i64>(&sql, &values)?;
        Ok(count.and_then(|count| count.try_into().ok()).unwrap_or(0))
    }
}
