//! Loads the rows of a [`ReadSet`].

use std::collections::{BTreeMap, BTreeSet};

use super::backend::{ReadSet, RowSource, Rows};
use super::connection::{Connection, Row, to_limit};
use super::error::Result;
use super::index::{CallQuery, IndexHit, IndexQuery, IndexWindow};
use super::postgres;
use super::release_log::ReleaseLog;
use super::rows::{CallKey, ContentRow, KeyHash, KeylessCall, ListOwner, RequestRow};
use super::value::{Parameters, params};
use crate::kernel::{Chain, Digest, Fingerprint, RequestId, Timestamp, WorkerId};

/// How many of an index query's first results get their request rows loaded with it: the head of a
/// resource queue, and the write that becomes the head when that one ends.
const JOINED_REQUEST_COUNT: usize = 2;

/// Builds a query on `keyless_calls` whose rows [`read_keyless_call`] can read.
macro_rules! select_calls {
    ($condition:literal) => {
        concat!(
            "SELECT caller, payload, resource, request, has_waited, ended, is_undelivered, window_start
             FROM keyless_calls ",
            $condition
        )
    };
}

/// One key of a [`ReadSet`], which one query loads.
#[derive(Clone, Copy)]
enum Lookup<'a> {
    Request(RequestId),
    Content(RequestId),
    IdempotencyKey(KeyHash),
    Index(&'a IndexQuery, usize),
    Calls(&'a CallQuery),
    UsageCounters(&'a String),
    Goal(Fingerprint),
    Total(Fingerprint),
    History(&'a (ListOwner, RequestId)),
    Leases,
    ReleaseLog,
}

/// Loads a [`ReadSet`] in two stages: its keys, and then the requests that those rows refer to.
pub(super) struct Loader<'a> {
    lookups: Vec<Lookup<'a>>,
    referenced_ids: BTreeSet<RequestId>,
    rows: &'a mut Rows,
}

impl RowSource for Connection {
    fn load(&self, keys: &ReadSet, rows: &mut Rows) -> Result<()> {
        let mut loader = Loader::new(keys, rows);
        match self {
            Self::Sqlite(_) => loader.run_each(self),
            Self::Postgres(connection) => loader.run_pipelined(connection).map(drop),
        }
    }
}

impl<'a> Loader<'a> {
    pub fn new(keys: &'a ReadSet, rows: &'a mut Rows) -> Self {
        let missing_ids = keys.requests.iter().filter(|id| !rows.requests.contains_key(id));
        let missing_contents = keys.contents.iter().filter(|id| !rows.contents.contains_key(id));
        let lookups = (missing_ids.copied().map(Lookup::Request))
            .chain(missing_contents.copied().map(Lookup::Content))
            .chain(keys.idempotency_keys.iter().copied().map(Lookup::IdempotencyKey))
            .chain(keys.indexes.iter().map(|(query, limit)| Lookup::Index(query, *limit)))
            .chain(keys.calls.iter().map(Lookup::Calls))
            .chain(keys.usage_counters.iter().map(Lookup::UsageCounters))
            .chain(keys.goals.iter().copied().map(Lookup::Goal))
            .chain(keys.totals.iter().copied().map(Lookup::Total))
            .chain(keys.history.iter().map(Lookup::History))
            .chain(keys.has_leases.then_some(Lookup::Leases))
            .chain(keys.has_release_log.then_some(Lookup::ReleaseLog))
            .collect();
        Self { lookups, referenced_ids: BTreeSet::new(), rows }
    }

    fn run_each(&mut self, connection: &Connection) -> Result<()> {
        while !self.lookups.is_empty() {
            for lookup in std::mem::take(&mut self.lookups) {
                self.record_absent(lookup);
                lookup.with_query(|sql, parameters| {
                    connection
                        .visit_rows(sql, parameters, |row| self.record(lookup, row).map(|()| true))
                })?;
            }
            self.add_referenced_requests();
        }
        Ok(())
    }

    /// Runs each stage in one round trip. Returns the results of the statements that `connection`
    /// had queued before.
    pub fn run_pipelined(
        &mut self,
        connection: &postgres::Connection,
    ) -> Result<Vec<Vec<tokio_postgres::Row>>> {
        let mut earlier_results = Vec::new();
        loop {
            let lookups = std::mem::take(&mut self.lookups);
            for lookup in &lookups {
                lookup.with_query(|sql, parameters| connection.enqueue(sql, parameters));
            }
            let mut results = connection.flush()?;
            let own_results = results.split_off(results.len().saturating_sub(lookups.len()));
            earlier_results.extend(results);
            for (lookup, rows) in lookups.into_iter().zip(own_results) {
                self.record_absent(lookup);
                rows.iter().try_for_each(|row| self.record(lookup, row))?;
            }
            self.add_referenced_requests();
            if self.lookups.is_empty() {
                return Ok(earlier_results);
            }
        }
    }

    fn add_referenced_requests(&mut self) {
        let ids = std::mem::take(&mut self.referenced_ids).into_iter();
        let missing_ids = ids.filter(|id| !self.rows.requests.contains_key(id));
        self.lookups.extend(missing_ids.map(Lookup::Request));
    }

    /// Records that `lookup` has found no row so far.
    fn record_absent(&mut self, lookup: Lookup<'_>) {
        let rows = &mut *self.rows;
        match lookup {
            Lookup::Request(id) => _ = rows.requests.insert(id, None),
            Lookup::Content(id) => _ = rows.contents.insert(id, None),
            Lookup::IdempotencyKey(hash) => _ = rows.idempotency_keys.insert(hash, None),
            Lookup::Index(query, _) => {
                let window = IndexWindow { hits: Vec::new(), is_complete: true };
                rows.indexes.insert(query.clone(), window);
            }
            Lookup::Calls(query) => _ = rows.call_queries.insert(query.clone()),
            Lookup::UsageCounters(id) => _ = rows.usage_counters.insert(id.clone(), None),
            Lookup::Goal(goal) => _ = rows.goal_refusals.insert(goal, 0),
            Lookup::Total(key) => _ = rows.totals.insert(key, None),
            Lookup::History(key) => _ = rows.history.insert(key.clone(), false),
            Lookup::Leases => rows.leases = Some(BTreeMap::new()),
            Lookup::ReleaseLog => rows.release_log = Some(ReleaseLog::default()),
        }
    }

    fn record(&mut self, lookup: Lookup<'_>, row: &dyn Row) -> Result<()> {
        let rows = &mut *self.rows;
        // A value of the wrong type reads as empty, so that only its own row fails to decode.
        let get_text = |column| row.get_str(column).unwrap_or_default().to_owned();
        match lookup {
            Lookup::Request(id) => {
                let request = RequestRow {
                    revision: row.get(0).unwrap_or_default(),
                    queue_sequence: row.get(1).unwrap_or_default(),
                    owner: row.get::<Option<i64>>(2).unwrap_or_default().map(WorkerId),
                    body: row.get_bytes(3).unwrap_or_default().to_vec(),
                };
                rows.requests.insert(id, Some(request));
            }
            Lookup::Content(id) => {
                let [resource, preview, arguments, claims] = [0, 1, 2, 3].map(get_text);
                rows.contents.insert(id, Some(ContentRow { resource, preview, arguments, claims }));
            }
            Lookup::IdempotencyKey(hash) => {
                let id = RequestId(row.get(0)?);
                self.referenced_ids.insert(id);
                rows.idempotency_keys.insert(hash, Some((id, read_fingerprint(row, 1)?)));
            }
            Lookup::Index(query, limit) => {
                let hit = IndexHit { id: RequestId(row.get(0)?), rank: (row.get(1)?, row.get(2)?) };
                let Some(window) = rows.indexes.get_mut(query) else { return Ok(()) };
                if query.needs_requests() && window.hits.len() < JOINED_REQUEST_COUNT {
                    self.referenced_ids.insert(hit.id);
                }
                window.hits.push(hit);
                window.is_complete = window.hits.len() < limit;
            }
            Lookup::Calls(query) => {
                let (key, call) = read_keyless_call(row)?;
                if let CallQuery::Key(_) = query {
                    self.referenced_ids.insert(call.request);
                }
                rows.calls.insert(key, call);
            }
            Lookup::UsageCounters(id) => {
                rows.usage_counters.insert(id.clone(), Some(get_text(0)));
            }
            Lookup::Goal(goal) => _ = rows.goal_refusals.insert(goal, row.get(0)?),
            Lookup::Total(key) => {
                rows.totals.insert(key, Some(row.get_bytes(0).unwrap_or_default().to_vec()));
            }
            Lookup::History(key) => _ = rows.history.insert(key.clone(), true),
            Lookup::Leases => {
                let (worker, end) = (WorkerId(row.get(0)?), Timestamp(row.get(1)?));
                rows.leases.get_or_insert_default().insert(worker, end);
            }
            Lookup::ReleaseLog => {
                let tags = row.get_bytes(1).unwrap_or_default().as_chunks().0.to_vec();
                rows.release_log = Some(ReleaseLog { length: row.get(0)?, tags });
            }
        }
        Ok(())
    }
}

impl Lookup<'_> {
    /// Calls `run` with its query and that query's parameters.
    fn with_query<T>(self, run: impl FnOnce(&str, Parameters<'_>) -> T) -> T {
        match self {
            Self::Request(id) => {
                run("SELECT revision, turn, owner, body FROM requests WHERE id = ?", params![id.0])
            }
            Self::Content(id) => run(
                "SELECT resource, preview, arguments, claims FROM contents WHERE id = ?",
                params![id.0],
            ),
            Self::IdempotencyKey(hash) => {
                run("SELECT request, purpose FROM filed_keys WHERE name = ?", params![hash.0])
            }
            Self::Index(query, limit) => with_index_query(query, to_limit(limit), run),
            Self::Calls(query) => with_call_query(query, run),
            Self::UsageCounters(principal) => {
                run("SELECT body FROM meters WHERE principal = ?", params![principal])
            }
            Self::Goal(goal) => run("SELECT refusals FROM goals WHERE goal = ?", params![goal.0]),
            Self::Total(key) => {
                run("SELECT body FROM totals WHERE fingerprint = ?", params![key.0])
            }
            Self::History((person, id)) => run(
                "SELECT 1 FROM history WHERE person = ? AND request = ?",
                params![person.0, id.0],
            ),
            Self::Leases => run("SELECT worker, until FROM leases", &[]),
            Self::ReleaseLog => run("SELECT length, tags FROM release_log", &[]),
        }
    }
}

pub(super) fn read_chain(connection: &Connection) -> Result<Chain> {
    let sql = "SELECT sequence, mac FROM receipts ORDER BY sequence DESC LIMIT 1";
    let chain = connection.query_optional(sql, &[], |row| {
        Ok(Chain { length: row.get(0)?, head: Digest::from(row.get::<[u8; 32]>(1)?) })
    })?;
    Ok(chain.unwrap_or_default())
}

pub(super) fn read_last_request_id(connection: &Connection) -> Result<Option<RequestId>> {
    let sql = "SELECT id FROM requests ORDER BY id DESC LIMIT 1";
    Ok(connection.query_scalar(sql, &[])?.map(RequestId))
}

/// Whether request `id` has content that is not erased.
pub(super) fn has_content(connection: &Connection, id: RequestId) -> Result<bool> {
    let sql = "SELECT 1 FROM contents WHERE id = ?";
    Ok(connection.query_scalar::<i64>(sql, params![id.0])?.is_some())
}

/// Lists the people who have request `id` in their review queue as answerable.
pub(super) fn list_reviewers(
    connection: &Connection,
    id: RequestId,
) -> Result<BTreeSet<ListOwner>> {
    let sql = "SELECT person FROM queue
               WHERE resource = (SELECT resource FROM contents WHERE id = ?1) AND request = ?1 AND +answerable = 1";
    let people =
        connection.query_all(sql, params![id.0], |row| row.get_string(0).map(ListOwner))?;
    Ok(people.into_iter().collect())
}

/// Each query selects the id and the two parts of [`IndexHit::rank`].
fn with_index_query<T>(
    query: &IndexQuery,
    limit: i64,
    run: impl FnOnce(&str, Parameters<'_>) -> T,
) -> T {
    match query {
        IndexQuery::ResourceQueue(resource) => run(
            "SELECT id, place, turn FROM requests WHERE resource = ? AND place BETWEEN 1 AND 2
             ORDER BY place, turn LIMIT ?",
            params![resource.0, limit],
        ),
        // The `+` keeps PostgreSQL from scanning the primary key.
        IndexQuery::QueuedByCaller { resource, caller, after } => run(
            "SELECT id, 0, id FROM requests INDEXED BY requests_in_line
             WHERE resource = ? AND place BETWEEN 1 AND 2 AND +id > ? AND caller = ? ORDER BY +id LIMIT ?",
            params![resource.0, after.0, caller, limit],
        ),
        IndexQuery::Undecided(worker) => run(
            "SELECT id, 0, turn FROM requests INDEXED BY requests_in_line
             WHERE place >= 2 AND owner = ? ORDER BY turn LIMIT ?",
            params![worker.0, limit],
        ),
        IndexQuery::Duplicates(key) => run(
            "SELECT id, 0, -id FROM requests WHERE likeness = ? ORDER BY id DESC LIMIT ?",
            params![key.0, limit],
        ),
        IndexQuery::Backlog(key) => run(
            "SELECT request, 0, 0 FROM backlog WHERE order_key = ? LIMIT ?",
            params![key.0, limit],
        ),
        IndexQuery::BlockingWrites(key) => run(
            "SELECT request, 0, 0 FROM backlog INDEXED BY backlog_by_state
             WHERE order_key = ? AND state > 0 LIMIT ?",
            params![key.0, limit],
        ),
        IndexQuery::UnsettledWrites(key) => run(
            "SELECT request, 0, 0 FROM backlog INDEXED BY backlog_by_state
             WHERE order_key = ? AND state = 3 AND state > 0 LIMIT ?",
            params![key.0, limit],
        ),
        IndexQuery::DeferredWrites { order_key, state, tenant, after } => run(
            "SELECT request, 0, request FROM backlog INDEXED BY backlog_by_state
             WHERE order_key = ? AND state = ? AND state > 0 AND tenant IS NOT DISTINCT FROM ? AND request > ?
             ORDER BY request LIMIT ?",
            params![order_key.0, *state as i64, tenant, after.0, limit],
        ),
        IndexQuery::EarlierWrites { order_key, caller, before } => run(
            "SELECT request, 0, -request FROM backlog WHERE order_key = ? AND caller = ? AND request < ?
             ORDER BY request DESC LIMIT ?",
            params![order_key.0, caller, before.0, limit],
        ),
        IndexQuery::LaterWrites { order_key, caller, after } => run(
            "SELECT request, 0, request FROM backlog WHERE order_key = ? AND caller = ? AND request > ?
             ORDER BY request LIMIT ?",
            params![order_key.0, caller, after.0, limit],
        ),
    }
}

fn with_call_query<T>(query: &CallQuery, run: impl FnOnce(&str, Parameters<'_>) -> T) -> T {
    match query {
        CallQuery::Key((caller, payload)) => {
            run(select_calls!("WHERE caller = ? AND payload = ?"), params![caller, payload.0])
        }
        CallQuery::Request(id) => run(select_calls!("WHERE request = ?"), params![id.0]),
        CallQuery::Open(caller) => {
            run(select_calls!("WHERE caller = ? AND ended IS NULL"), params![caller])
        }
        CallQuery::Undelivered(caller) => run(
            select_calls!(
                "INDEXED BY keyless_calls_undelivered WHERE caller = ? AND is_undelivered"
            ),
            params![caller],
        ),
        CallQuery::InRepeatWindow(caller, resource) => run(
            select_calls!(
                "INDEXED BY keyless_calls_replayable
                 WHERE caller = ? AND resource = ? AND window_start IS NOT NULL"
            ),
            params![caller, resource.0],
        ),
    }
}

/// Reads a row of `keyless_calls` with its columns in the table's order.
fn read_keyless_call(row: &dyn Row) -> Result<(CallKey, KeylessCall)> {
    let call = KeylessCall {
        resource: read_fingerprint(row, 2)?,
        request: RequestId(row.get(3)?),
        has_waited: row.get(4)?,
        ended: row.get::<Option<i64>>(5)?.map(Timestamp),
        is_undelivered: row.get(6)?,
        window_start: row.get::<Option<i64>>(7)?.map(Timestamp),
    };
    Ok(((row.get_string(0)?, read_fingerprint(row, 1)?), call))
}

fn read_fingerprint(row: &dyn Row, column: usize) -> Result<Fingerprint> {
    row.get::<[u8; 16]>(column).map(Fingerprint::from)
}
