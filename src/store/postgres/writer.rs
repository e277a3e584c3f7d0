//! The engine's transactions: a failed begin is retried, and an unknown commit is looked up.

use std::time::{Duration, Instant};

use super::connection::Connection;
use super::head::{self, LockPurpose};
use crate::store::backend::{CommitError, Head, ReadSet, Rows, WriteSet};
use crate::store::error::{Result, StoreError};
use crate::store::value::params;

/// How long a database that was just reachable is retried before callers get an error.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(in crate::store) struct Writer {
    /// The head at the last begin or commit. Its `data_version` counts every connection's commits.
    head: Head,
    own_commit_count: i64,
    /// When the last begin failed, if it did. The next is then not retried, so that callers do not queue up.
    failed_at: Option<Instant>,
}

impl Writer {
    pub fn begin(&mut self, connection: &Connection, keys: &ReadSet) -> Result<(Head, Rows)> {
        if self.failed_at.is_some_and(|time| time.elapsed() < RECONNECT_INTERVAL) {
            return Err(StoreError::Unreachable(
                "the last attempt to use PostgreSQL has just failed".into(),
            ));
        }
        let (started, may_retry) = (Instant::now(), self.failed_at.is_none());
        let (head, rows) = loop {
            match head::lock(connection, LockPurpose::Write, keys) {
                Err(StoreError::Unreachable(_) | StoreError::RolledBack(_))
                    if may_retry && started.elapsed() < RECONNECT_TIMEOUT =>
                {
                    connection.roll_back();
                    std::thread::sleep(RECONNECT_INTERVAL);
                }
                result => break result.inspect_err(|_| self.failed_at = Some(Instant::now()))?,
            }
        };
        (self.head, self.failed_at) = (head, None);
        Ok((Head { data_version: head.data_version - self.own_commit_count, ..head }, rows))
    }

    /// Commits `writes`, whose statements `connection` has queued.
    pub fn commit(
        &mut self,
        connection: &Connection,
        writes: &WriteSet,
    ) -> std::result::Result<(), CommitError> {
        if writes.is_empty() {
            return Ok(());
        }
        if writes.is_unchanged() {
            // A write probe keeps the version, so that a health check makes no host sweep.
            let head = Head { data_version: self.head.data_version - 1, ..self.head };
            return head::commit(connection, head).map_err(CommitError::Unknown);
        }
        let head = self.head.advance(writes);
        match head::commit(connection, head) {
            Ok(()) => {
                self.head.data_version += 1;
                self.own_commit_count += 1;
                Ok(())
            }
            Err(error @ StoreError::Unreachable(_)) if writes.receipts.is_empty() => {
                Err(CommitError::Unknown(error))
            }
            Err(error @ StoreError::Unreachable(_)) => match self.find_commit(connection, &head) {
                Ok(true) => Ok(()),
                Ok(false) => Err(CommitError::NotCommitted(error)),
                Err(_) => Err(CommitError::Unknown(error)),
            },
            Err(error) => Err(CommitError::NotCommitted(error)),
        }
    }

    /// Whether the chain has the last receipt of `expected`. Taking the lock first ensures that the
    /// transaction in question has ended.
    fn find_commit(&mut self, connection: &Connection, expected: &Head) -> Result<bool> {
        connection.roll_back();
        self.begin(connection, &ReadSet::default())?;
        let sql = "SELECT 1 FROM receipts WHERE sequence = ? AND mac = ?";
        let rows = connection.query(sql, params![expected.chain.length, expected.chain.head.0])?;
        // The lost commit may not have reached a synchronous standby. This commit waits until the
        // standby has both.
        head::commit(connection, self.head)?;
        Ok(!rows.is_empty() && self.head.epoch == expected.epoch)
    }

    pub fn read_data_version(&self, connection: &Connection) -> Result<i64> {
        let version = match connection.database.get_notified_version() {
            Some(version) => version,
            None => head::read_head(connection)?.data_version,
        };
        Ok(version.max(self.head.data_version) - self.own_commit_count)
    }
}
