//! The row of `head`: the write lock, the commit, and the check that the database has lost nothing.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio_postgres::error::SqlState;

use super::connection::Connection;
use super::schema::MIGRATIONS;
use super::session::ServerIdentity;
use crate::kernel::{Chain, Digest, RequestId, Timestamp};
use crate::store::backend::{Head, ReadSet, Rows};
use crate::store::connection::Row;
use crate::store::error::{Result, StoreError};
use crate::store::load::Loader;
use crate::store::value::params;

/// How many times the lock is waited for, each up to the session's `lock_timeout`.
const LOCK_ATTEMPT_COUNT: usize = 12;
/// The response timeout during a transfer of the whole store.
pub(in crate::store) const TRANSFER_TIMEOUT: Duration = Duration::from_mins(10);

/// The time is read outside the subquery, and so after any wait for the lock.
macro_rules! select_head {
    ($extra_column:literal, $lock:literal) => {
        concat!(
            "SELECT schema_version, version, epoch, documents_version, chain_length, chain_head, last_request,
                    (extract(epoch FROM clock_timestamp()) * 1000)::bigint, server_id, is_same_table, timeline,
                    is_replicated, (SELECT mac FROM receipts WHERE sequence = ?)",
            $extra_column,
            " FROM (SELECT *, table_id = tableoid::bigint AS is_same_table FROM head",
            $lock,
            ") AS head"
        )
    };
}

const LOCK_HEAD: &str =
    select_head!(", set_config('idle_in_transaction_session_timeout', ?, true)", " FOR UPDATE");

const UPDATE_HEAD: &str = "
    UPDATE head SET version = ?, epoch = ?, documents_version = ?, chain_length = ?, chain_head = ?,
        last_request = ?, server_id = ?, timeline = ?, table_id = tableoid::bigint,
        is_replicated = current_setting('synchronous_standby_names') <> ''
                        AND current_setting('synchronous_commit') <> 'local'
    RETURNING pg_notify('countersign', version || ' ' || documents_version)";

/// The idle timeout does not end a lock holder whose host hangs in the middle of a statement.
const TERMINATE_STALLED_WRITERS: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = 'countersign' AND backend_xid IS NOT NULL
      AND state = 'active' AND wait_event IN ('ClientRead', 'ClientWrite')
      AND query_start < clock_timestamp() - interval '1.5 seconds'";

/// What the write lock is taken for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::store) enum LockPurpose {
    /// It fails if the database may have lost commits.
    Write,
    /// Making such a database safe to use.
    Recovery,
    /// Replacing every row, while no host is running.
    Transfer,
}

/// The latest state of the store that this host has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Witness {
    pub version: i64,
    pub chain: Chain,
}

/// Reads the head without the lock. Its `data_version` is the column `version`.
pub(super) fn read_head(connection: &Connection) -> Result<Head> {
    let witness = connection.database.get_witness();
    let rows =
        connection.query(select_head!("", ""), params![witness.map(|seen| seen.chain.length)]);
    check_head(connection, rows.map_err(detect_missing_store)?.first(), witness, true)
}

/// Begins a transaction, takes the write lock and loads `keys`, in one round trip.
pub(in crate::store) fn lock(
    connection: &Connection,
    purpose: LockPurpose,
    keys: &ReadSet,
) -> Result<(Head, Rows)> {
    for _ in 1..LOCK_ATTEMPT_COUNT {
        match try_lock(connection, purpose, keys) {
            Err(error) if has_code(&error, &SqlState::LOCK_NOT_AVAILABLE) => {
                connection.roll_back();
                // This fails for another role's session. The next attempt then times out too.
                drop(connection.query(TERMINATE_STALLED_WRITERS, &[]));
            }
            result => return result.map_err(detect_missing_store),
        }
    }
    try_lock(connection, purpose, keys)
}

fn try_lock(connection: &Connection, purpose: LockPurpose, keys: &ReadSet) -> Result<(Head, Rows)> {
    // `witness` is copied before the query is sent, so that the query sees every commit that the
    // witness records.
    let (witness, mut rows) = (connection.database.get_witness(), Rows::default());
    // A lease is renewed with 2.75 seconds left, so a hung lock holder times out before another
    // host's lease expires.
    let idle_timeout = if purpose == LockPurpose::Transfer { "10min" } else { "2500ms" };
    connection.begin_write();
    connection.enqueue(LOCK_HEAD, params![witness.map(|seen| seen.chain.length), idle_timeout]);
    let results = Loader::new(keys, &mut rows).run_pipelined(connection)?;
    let row = results.last().and_then(|rows| rows.first());
    Ok((check_head(connection, row, witness, purpose == LockPurpose::Write)?, rows))
}

/// Commits the queued statements as the version after `head.data_version`. `head` includes them.
pub(in crate::store) fn commit(connection: &Connection, head: Head) -> Result<()> {
    let (server, _) = connection.last_exchange();
    let Head { chain, epoch, documents_version, .. } = head;
    let (version, last_request) = (head.data_version + 1, head.last_request.map(|id| id.0));
    connection.enqueue(
        UPDATE_HEAD,
        params![
            version,
            epoch,
            documents_version,
            chain.length,
            chain.head.0,
            last_request,
            server.id,
            server.timeline
        ],
    );
    connection.commit()?;
    connection.database.record_witness(Witness { version, chain });
    Ok(())
}

fn check_head(
    connection: &Connection,
    row: Option<&tokio_postgres::Row>,
    witness: Option<Witness>,
    requires_continuity: bool,
) -> Result<Head> {
    let row: &dyn Row = row.ok_or(StoreError::NoStore)?;
    let (found, known) = (row.get(0)?, MIGRATIONS.len());
    if usize::try_from(found).is_ok_and(|found| found > known) {
        return Err(StoreError::UnsupportedSchemaVersion { found, known });
    }
    let time = Timestamp(row.get(7)?);
    let head = Head {
        data_version: row.get(1)?,
        epoch: row.get(2)?,
        documents_version: row.get(3)?,
        chain: Chain { length: row.get(4)?, head: Digest::from(row.get::<[u8; 32]>(5)?) },
        last_request: row.get::<Option<i64>>(6)?.map(RequestId),
        time: Some(time),
    };
    let (server, send_time) = connection.last_exchange();
    connection.database.record_time(time, send_time);
    if requires_continuity {
        if let Some(cause) = find_rollback(row, &head, &server, witness)? {
            return Err(StoreError::RolledBack(cause));
        }
        connection
            .database
            .record_witness(Witness { version: head.data_version, chain: head.chain });
        connection.database.refresh_documents(connection, head.documents_version, send_time)?;
    }
    Ok(head)
}

/// Returns why the database may lack commits that it once had.
fn find_rollback(
    row: &dyn Row,
    head: &Head,
    server: &ServerIdentity,
    witness: Option<Witness>,
) -> Result<Option<&'static str>> {
    // A later epoch means that another host has already recovered it.
    let lacks_witnessed_commit =
        witness.filter(|seen| head.epoch <= seen.version).is_some_and(|seen| {
            head.data_version < seen.version
                || seen.chain.length > 0 && row.get_bytes(12) != Some(&seen.chain.head.0)
        });
    // A synchronous standby has every commit, and the witness distinguishes its promotion from a
    // point-in-time restore.
    let is_lossless_failover = row.get::<bool>(11)? && witness.is_some();
    Ok(if lacks_witnessed_commit {
        Some("it lacks a commit that this host has seen")
    } else if row.get_str(8) != Some(&server.id) || !row.get::<bool>(9)? {
        Some("it was restored from a dump, copied or upgraded")
    } else if row.get_str(10) != Some(&server.timeline) && !is_lossless_failover {
        Some("it was restored to an earlier time, or an asynchronous standby was promoted")
    } else {
        None
    })
}

fn has_code(error: &StoreError, expected: &SqlState) -> bool {
    matches!(error, StoreError::Postgres { code, .. } if code == expected.code())
}

pub(super) fn detect_missing_store(error: StoreError) -> StoreError {
    if has_code(&error, &SqlState::UNDEFINED_TABLE) { StoreError::NoStore } else { error }
}
