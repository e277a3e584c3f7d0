//! Writes the rows of a [`WriteSet`].

use std::collections::{BTreeMap, BTreeSet};

use super::backend::WriteSet;
use super::connection::Connection;
use super::error::{Result, StoreError};
use super::history_blocks::{invalidate_for_erasure, invalidate_for_person, write_block};
use super::load::list_reviewers;
use super::rows::{
    BacklogState, CallKey, Columns, KeylessCall, ListOwner, ListWrite, RequestWrite, ReviewQueueRow,
};
use super::value::{params, to_sqlite_parameters};
use crate::kernel::{Fingerprint, RequestId, codec};

/// The size of a write probe. It exceeds what one flow adds to the write-ahead log.
const WRITE_PROBE_BYTES: i64 = 128 << 10;

/// Runs the statements for `writes` in the open transaction of `connection`. Those with the same
/// SQL are adjacent, since PostgreSQL then gets them as one.
pub(super) fn write_rows(connection: &Connection, writes: &WriteSet) -> Result<()> {
    for (id, content) in &writes.contents {
        let Some(row) = content else { continue };
        connection.execute(
            "INSERT INTO contents (id, resource, preview, arguments, claims) VALUES (?, ?, ?, ?, ?)",
            params![id.0, row.resource, row.preview, row.arguments, row.claims],
        )?;
    }
    write_requests(connection, &writes.requests)?;
    for row in &writes.receipts {
        connection.execute(
            "INSERT INTO receipts (sequence, key, mac, reason, body) VALUES (?, ?, ?, ?, ?)",
            params![row.sequence, row.seal.key, row.seal.mac.0, row.reason, row.body],
        )?;
    }
    for (hash, (request, payload)) in &writes.idempotency_keys {
        let sql = "INSERT INTO filed_keys (name, request, purpose) VALUES (?, ?, ?)
                   ON CONFLICT (name) DO UPDATE SET request = excluded.request, purpose = excluded.purpose";
        connection.execute(sql, params![hash.0, request.0, payload.0])?;
    }
    writes.calls.iter().try_for_each(|(key, call)| write_call(connection, key, *call))?;
    write_lists(connection, &writes.lists)?;
    // Review queue rows are found through `contents`, so its rows are deleted after them.
    for (id, _) in writes.contents.iter().filter(|(_, content)| content.is_none()) {
        connection.execute("DELETE FROM contents WHERE id = ?", params![id.0])?;
        invalidate_for_erasure(connection, *id)?;
    }
    writes.history_blocks.iter().try_for_each(|write| write_block(connection, write))?;
    for ((ended, id), is_inserted) in &writes.read_outputs {
        let sql = match is_inserted {
            true => {
                "INSERT INTO read_outputs (ended, request) VALUES (?, ?) ON CONFLICT DO NOTHING"
            }
            false => "DELETE FROM read_outputs WHERE ended = ? AND request = ?",
        };
        connection.execute(sql, params![ended.0, id.0])?;
    }
    writes.outbox.write(connection)?;
    write_texts(connection, writes)?;
    write_counters(connection, writes)
}

fn write_texts(connection: &Connection, writes: &WriteSet) -> Result<()> {
    for ((digest, id), is_inserted) in &writes.text_references {
        let sql = match is_inserted {
            true => {
                "INSERT INTO text_references (digest, request) VALUES (?, ?) ON CONFLICT DO NOTHING"
            }
            false => "DELETE FROM text_references WHERE digest = ? AND request = ?",
        };
        connection.execute(sql, params![digest.0, id.0])?;
    }
    for ((digest, _), _) in writes.text_references.iter().filter(|(_, is_inserted)| !**is_inserted)
    {
        let sql = "DELETE FROM texts WHERE digest = ?1
                   AND NOT EXISTS (SELECT 1 FROM text_references WHERE digest = ?1)";
        connection.execute(sql, params![digest.0])?;
    }
    for (digest, body) in &writes.texts {
        // A separate query, because binding `body` copies it even if no row is inserted.
        let sql = "SELECT 1 FROM text_references WHERE digest = ?1
                   AND NOT EXISTS (SELECT 1 FROM texts WHERE digest = ?1) LIMIT 1";
        if connection.query_scalar::<i64>(sql, params![digest.0])?.is_some() {
            let sql = "INSERT INTO texts (digest, body) VALUES (?, ?)";
            connection.execute(sql, params![digest.0, &**body])?;
        }
    }
    Ok(())
}

fn write_counters(connection: &Connection, writes: &WriteSet) -> Result<()> {
    for (principal, body) in &writes.usage_counters {
        let sql = "INSERT INTO meters (principal, body) VALUES (?, ?)
             ON CONFLICT (principal) DO UPDATE SET body = excluded.body";
        connection.execute(sql, params![principal, body])?;
    }
    for (key, history) in &writes.totals {
        let mut body = Vec::new();
        codec::encode(history, &mut body)
            .map_err(|_| StoreError::CorruptRow { table: "totals" })?;
        let sql = "INSERT INTO totals (fingerprint, body) VALUES (?, ?)
             ON CONFLICT (fingerprint) DO UPDATE SET body = excluded.body";
        connection.execute(sql, params![key.0, body])?;
    }
    for (goal, count) in &writes.goal_refusals {
        let sql = "INSERT INTO goals (goal, refusals) VALUES (?, ?)
             ON CONFLICT (goal) DO UPDATE SET refusals = excluded.refusals";
        connection.execute(sql, params![goal.0, count])?;
    }
    for (worker, end) in &writes.leases {
        match end {
            Some(end) => connection.execute(
                "INSERT INTO leases (worker, until) VALUES (?, ?)
             ON CONFLICT (worker) DO UPDATE SET until = excluded.until",
                params![worker.0, end.0],
            )?,
            None => connection.execute("DELETE FROM leases WHERE worker = ?", params![worker.0])?,
        }
    }
    if let Some(log) = &writes.release_log {
        let sql = "INSERT INTO release_log (\"only\", length, tags) VALUES (1, ?, ?)
             ON CONFLICT (\"only\") DO UPDATE SET length = excluded.length, tags = excluded.tags";
        connection.execute(sql, params![log.length, log.tags.as_flattened()])?;
    }
    if let Some(hash) = writes.assigned_under {
        connection
            .execute("DELETE FROM reviewers_as_of WHERE configuration != ?", params![hash.0])?;
    }
    if let Some(hash) = writes.reviewers_as_of {
        let sql = "INSERT INTO reviewers_as_of (\"only\", configuration) VALUES (1, ?)
             ON CONFLICT (\"only\") DO UPDATE SET configuration = excluded.configuration";
        connection.execute(sql, params![hash.0])?;
    }
    // On PostgreSQL, every commit writes the row of `head`.
    if writes.has_write_probe && !connection.is_remote() {
        // A goal's key has 16 bytes, so the empty key is unused. With `secure_delete`, the pages of
        // the deleted row are written too.
        let sql = "INSERT OR REPLACE INTO goals (goal, refusals) VALUES (x'', zeroblob(?))";
        connection.execute(sql, params![WRITE_PROBE_BYTES])?;
        connection.execute("DELETE FROM goals WHERE goal = x''", &[])?;
    }
    Ok(())
}

fn write_requests(
    connection: &Connection,
    writes: &BTreeMap<RequestId, RequestWrite>,
) -> Result<()> {
    // New requests have the greatest ids, so the inserts are adjacent, and so are the updates.
    writes.iter().try_for_each(|(id, write)| write_request(connection, *id, write))?;
    for (id, write) in writes {
        let state = write.columns.backlog_state;
        if write.previous.and_then(|(_, previous)| previous.backlog_state) != state {
            let key = (write.order_key, &*write.caller, *id);
            write_backlog_row(connection, key, state, write.tenant.as_deref())?;
        }
    }
    Ok(())
}

fn write_request(connection: &Connection, id: RequestId, write: &RequestWrite) -> Result<()> {
    let columns = write.columns;
    let values = params![
        id.0,
        write.revision,
        write.body,
        columns.status.name(),
        columns.queue_state.map(|state| state as i64),
        columns.queue_sequence,
        columns.owner.map(|owner| owner.0),
        columns.waits_until.map(|deadline| deadline.0),
        columns.ended.map(|ended| ended.0),
        columns.dedup_key.map(|key| key.0),
    ];
    let Some((previous_revision, previous)) = write.previous else {
        return connection.execute(
            "INSERT INTO requests (id, revision, body, status, place, turn, owner, waits_until, ended, likeness, caller, resource)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            &[values, params![write.caller, write.resource.map(|resource| resource.0)]].concat(),
        );
    };
    let values = [values, &[&previous_revision]].concat();
    let Connection::Sqlite(sqlite) = connection else {
        // No row count is seen before the commit, so another revision violates NOT NULL instead.
        return connection.execute(
            "UPDATE requests SET revision = CASE WHEN revision = ?11 THEN CAST(?2 AS bigint) END, body = ?3,
             status = ?4, place = ?5, turn = ?6, owner = ?7, waits_until = ?8, ended = ?9, likeness = ?10 WHERE id = ?1",
            &values,
        );
    };
    // In SQLite, setting a column rewrites a page of each index on it, even if its value is unchanged.
    let sql = if (Columns { backlog_state: columns.backlog_state, ..previous }) == columns {
        "UPDATE requests SET revision = ?2, body = ?3 WHERE id = ?1 AND revision = ?11"
    } else if previous.dedup_key == columns.dedup_key {
        "UPDATE requests SET revision = ?2, body = ?3, status = ?4, place = ?5, turn = ?6, owner = ?7, waits_until = ?8, ended = ?9
         WHERE id = ?1 AND revision = ?11"
    } else {
        "UPDATE requests SET revision = ?2, body = ?3, status = ?4, place = ?5, turn = ?6, owner = ?7, waits_until = ?8, ended = ?9, likeness = ?10
         WHERE id = ?1 AND revision = ?11"
    };
    match sqlite.prepare_cached(sql)?.execute(to_sqlite_parameters(&values))? {
        1 => Ok(()),
        _ => Err(StoreError::Conflict(id)),
    }
}

/// Inserts or updates a row of `backlog`, or deletes it if `state` is `None`.
pub(super) fn write_backlog_row(
    connection: &Connection,
    (order_key, caller, id): (Option<Fingerprint>, &str, RequestId),
    state: Option<BacklogState>,
    tenant: Option<&str>,
) -> Result<()> {
    let order_key = order_key.map(|key| key.0);
    match state {
        Some(state) => connection.execute(
            "INSERT INTO backlog (order_key, caller, request, state, tenant) VALUES (?, ?, ?, ?, ?)
             ON CONFLICT (order_key, caller, request) DO UPDATE SET state = excluded.state, tenant = excluded.tenant",
            params![order_key, caller, id.0, state as i64, tenant],
        ),
        None => connection.execute(
            "DELETE FROM backlog WHERE order_key = ? AND caller = ? AND request = ?",
            params![order_key, caller, id.0],
        ),
    }
}

fn write_call(
    connection: &Connection,
    (caller, payload): &CallKey,
    call: Option<KeylessCall>,
) -> Result<()> {
    match call {
        Some(call) => connection.execute(
            "INSERT INTO keyless_calls (caller, payload, resource, request, has_waited, ended, is_undelivered, window_start) VALUES (?, ?, ?, ?, ?, ?, ?, ?)
             ON CONFLICT (caller, payload) DO UPDATE SET resource = excluded.resource, request = excluded.request, has_waited = excluded.has_waited, ended = excluded.ended, is_undelivered = excluded.is_undelivered, window_start = excluded.window_start",
            params![
                caller,
                payload.0,
                call.resource.0,
                call.request.0,
                call.has_waited,
                call.ended.map(|ended| ended.0),
                call.is_undelivered,
                call.window_start.map(|start| start.0),
            ],
        ),
        None => connection.execute(
            "DELETE FROM keyless_calls WHERE caller = ? AND payload = ?",
            params![caller, payload.0],
        ),
    }
}

fn write_lists(connection: &Connection, writes: &[ListWrite]) -> Result<()> {
    // The reviewers of each request whose queue rows `writes` has replaced. They need no query.
    let mut known_reviewers = BTreeMap::new();
    for write in writes {
        match write {
            ListWrite::InsertHistory(person, id) => insert_history(connection, person, *id)?,
            ListWrite::DeleteHistory(person, id) => {
                let sql = "DELETE FROM history WHERE person = ? AND request = ?";
                connection.execute(sql, params![person.0, id.0])?;
                invalidate_for_person(connection, person, *id)?;
            }
            ListWrite::Enqueue { person, row, is_answerable } => {
                insert_queue_row(connection, person, row, *is_answerable)?;
                let reviewers = BTreeSet::from_iter(is_answerable.then(|| person.clone()));
                known_reviewers.insert(row.request, reviewers);
            }
            ListWrite::Dequeue(id) => {
                let sql = "DELETE FROM queue WHERE resource = (SELECT resource FROM contents WHERE id = ?1) AND request = ?1";
                connection.execute(sql, params![id.0])?;
                known_reviewers.remove(id);
            }
            ListWrite::SetReviewers(row, reviewers) => {
                let assigned = match known_reviewers.remove(&row.request) {
                    Some(assigned) => assigned,
                    None => list_reviewers(connection, row.request)?,
                };
                for person in assigned.difference(reviewers) {
                    let sql = "DELETE FROM queue WHERE person = ? AND request = ?";
                    connection.execute(sql, params![person.0, row.request.0])?;
                }
                let added = || reviewers.difference(&assigned);
                added().try_for_each(|person| insert_queue_row(connection, person, row, true))?;
                added().try_for_each(|person| insert_history(connection, person, row.request))?;
                added().try_for_each(|person| {
                    invalidate_for_person(connection, person, row.request)
                })?;
            }
        }
    }
    Ok(())
}

fn insert_history(connection: &Connection, person: &ListOwner, id: RequestId) -> Result<()> {
    let sql = "INSERT INTO history (person, request) VALUES (?, ?) ON CONFLICT DO NOTHING";
    connection.execute(sql, params![person.0, id.0])
}

fn insert_queue_row(
    connection: &Connection,
    person: &ListOwner,
    row: &ReviewQueueRow,
    is_answerable: bool,
) -> Result<()> {
    let sql = "INSERT INTO queue (person, request, answerable, arrived, deadline, warnings, resource)
               SELECT ?, id, ?, ?, ?, ?, resource FROM contents WHERE id = ? ON CONFLICT DO NOTHING";
    let values = params![
        person.0,
        is_answerable,
        row.last_receipt_sequence,
        row.deadline.0,
        row.warning_count,
        row.request.0
    ];
    connection.execute(sql, values)
}
