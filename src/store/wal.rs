//! Checkpoints a database's write-ahead log on a background thread, so that no commit waits for the
//! copy. Durability does not depend on it: if it fails, the log grows until a later checkpoint.

use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, hooks::Wal};

use super::suspend::WritePermit;

/// The settings that make a commit or a checkpoint survive a power failure.
pub(super) const DURABLE: &str = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON";
/// The log's length in pages at which a checkpoint starts.
const CHECKPOINT_PAGE_COUNT: u32 = 2000;
/// The log's length in pages from which a checkpoint may block writers.
const FORCE_RESTART_PAGE_COUNT: u32 = 2 * CHECKPOINT_PAGE_COUNT;
/// The maximum number of passive checkpoints in a row. Each copies what was committed during the last.
const MAX_PASS_COUNT: usize = 4;

/// A busy handler with a timeout of ten seconds. It retries every 100 microseconds at first, because
/// a busy process frees the lock only briefly between commits, which SQLite's own backoff would miss.
pub(super) fn wait_for_lock(retry_count: i32) -> bool {
    thread::sleep(Duration::from_micros(if retry_count < 10_000 { 100 } else { 1000 }));
    retry_count < 19_000
}

/// Schedules the checkpoints of one connection.
pub(super) struct WalManager {
    database: PathBuf,
    /// The log's length in pages after the last commit.
    page_count: u32,
    /// The length at which the next checkpoint starts.
    threshold: u32,
    /// The checkpoint thread. It returns whether it copied most of the log, which a long read
    /// prevents.
    checkpointer: Option<JoinHandle<bool>>,
}

impl WalManager {
    pub fn new(database: PathBuf) -> Self {
        Self { database, page_count: 0, threshold: CHECKPOINT_PAGE_COUNT, checkpointer: None }
    }

    /// Called after each commit, with the log's new length.
    pub fn handle_commit(&mut self, wal: &mut Wal, page_count: u32) {
        let has_restarted = page_count < std::mem::replace(&mut self.page_count, page_count);
        if has_restarted {
            self.checkpointer.take_if(|thread| thread.is_finished());
            self.threshold = CHECKPOINT_PAGE_COUNT;
        }
        if page_count < self.threshold {
            return;
        }
        if self.checkpointer.is_none() {
            let database = self.database.clone();
            let run = move || {
                checkpoint(&database, page_count >= FORCE_RESTART_PAGE_COUNT).unwrap_or(true)
            };
            self.checkpointer = thread::Builder::new().name("checkpoint".into()).spawn(run).ok();
            if self.checkpointer.is_some() {
                return;
            }
        }
        if self.checkpointer.as_ref().is_none_or(JoinHandle::is_finished) {
            // The log restarts only if its last pages are copied between two commits. After a long
            // read there may be many, so they are left to the next background checkpoint.
            if self.checkpointer.take().is_none_or(|thread| thread.join().unwrap_or(true)) {
                drop(wal.checkpoint());
            }
            self.threshold = page_count.saturating_add(CHECKPOINT_PAGE_COUNT / 8);
        }
    }
}

impl Drop for WalManager {
    fn drop(&mut self) {
        drop(self.checkpointer.take().map(JoinHandle::join));
    }
}

/// Copies the log into the database. SQLite syncs the database only after a pass that has caught up
/// with the writer, so passes are repeated; otherwise the writer would do all of the syncing.
///
/// Concurrent writers can keep a PASSIVE checkpoint from completing. If `force_restart` is true, a
/// RESTART checkpoint follows, which blocks writers and gives up after 100 busy retries.
///
/// Returns false if a reader kept it from copying most of the log.
fn checkpoint(database: &Path, force_restart: bool) -> rusqlite::Result<bool> {
    let mut connection = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.execute_batch(DURABLE)?;
    let (mut copied_count, mut is_complete) = (0, false);
    for _ in 0..MAX_PASS_COUNT {
        let (_, log_count, count): (i64, i64, i64) =
            connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |row| row.try_into())?;
        // The counts are -1 if another connection is checkpointing.
        is_complete = count >= 0 && log_count - count < i64::from(CHECKPOINT_PAGE_COUNT);
        if std::mem::replace(&mut copied_count, count) >= count {
            break;
        }
    }
    if force_restart && is_complete {
        let _permit = WritePermit::acquire();
        connection.busy_handler(Some(|count| count < 100 && wait_for_lock(count)))?;
        connection.query_row("PRAGMA wal_checkpoint(RESTART)", [], |_| Ok(()))?;
    }
    Ok(is_complete)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::io::Read;
    use std::sync::{Arc, Mutex};

    use super::*;
    use crate::store::{Location, sqlite};

    /// Each row fills about a hundred pages.
    const INSERT: &str = "INSERT INTO t VALUES (randomblob(400000))";

    fn open_database(path: &Path) -> Connection {
        sqlite::open(&Location::File(path.into()), &["CREATE TABLE t (a)"]).unwrap()
    }

    fn create_database() -> (tempfile::TempDir, Connection) {
        let directory = tempfile::tempdir().unwrap();
        sqlite::create(&directory.path().join("a")).unwrap();
        let connection = open_database(&directory.path().join("a"));
        (directory, connection)
    }

    fn wait_for_checkpointer(manager: &Mutex<WalManager>) {
        while !manager.lock().unwrap().checkpointer.as_ref().is_none_or(JoinHandle::is_finished) {
            thread::yield_now();
        }
    }

    fn install_manager(connection: &mut Connection, path: PathBuf) -> Arc<Mutex<WalManager>> {
        let manager = Arc::new(Mutex::new(WalManager::new(path)));
        let hooked = manager.clone();
        let hook = move |wal: &mut Wal, page_count: i32| {
            hooked.lock().unwrap().handle_commit(wal, page_count.unsigned_abs());
            Ok(())
        };
        connection.wal_hook(Some(hook)).unwrap();
        manager
    }

    #[test]
    fn a_full_log_is_checkpointed_without_the_writer() {
        let (directory, mut connection) = create_database();
        let manager = install_manager(&mut connection, directory.path().join("a"));
        for round in 1..=2 {
            connection.execute_batch(INSERT).unwrap();
            while manager.lock().unwrap().page_count < CHECKPOINT_PAGE_COUNT {
                connection.execute_batch(INSERT).unwrap();
            }
            wait_for_checkpointer(&manager);
            assert!(fs::metadata(directory.path().join("a")).unwrap().len() > round * 7_500_000);
        }
    }

    #[test]
    fn the_log_restarts_once_a_reader_has_finished() {
        let (directory, mut connection) = create_database();
        let manager = install_manager(&mut connection, directory.path().join("a"));
        let reader = open_database(&directory.path().join("a"));
        let read_restart_count = || {
            let mut header = [0; 16];
            File::open(directory.path().join("a-wal")).unwrap().read_exact(&mut header).unwrap();
            header[15]
        };
        reader.execute_batch("BEGIN; SELECT count(*) FROM t").unwrap();
        (0..30).for_each(|_| connection.execute_batch(INSERT).unwrap());
        assert_eq!(read_restart_count(), 0);
        reader.execute_batch("COMMIT").unwrap();
        for _ in 0..30 {
            connection.execute_batch(INSERT).unwrap();
            wait_for_checkpointer(&manager);
        }
        assert!(read_restart_count() > 0);
    }
}
