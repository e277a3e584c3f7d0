//! Copies a database while other connections write to it.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};

use super::error::StoreError;
use super::location::Location;
use super::sqlite;

/// How many pages are copied between two syncs.
const PAGES_PER_SYNC: i32 = 2048;

/// An open read transaction: a view of the database at the time when it began.
pub struct DatabaseSnapshot(Connection);

impl DatabaseSnapshot {
    /// Starts the transaction. It applies no `migrations`, so that restoring the copy can undo an upgrade.
    pub fn new(location: &Location, migrations: &[&str]) -> Result<Self, StoreError> {
        let connection = sqlite::connect(location)?;
        sqlite::version(&connection, migrations)?;
        connection.execute_batch("BEGIN")?;
        connection.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
        Ok(Self(connection))
    }

    /// Writes the snapshot to the new private file `path`, with the source's page size, and syncs
    /// it. Each page is written once, without a journal, so after an error `path` must be deleted.
    pub fn copy_to(&self, path: &Path) -> Result<(), StoreError> {
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
        let mut copy = Connection::open(std::path::absolute(path)?)?;
        copy.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
        let backup = Backup::new(&self.0, &mut copy)?;
        // One large sync at the end would delay the commits of a running gateway on the same disk.
        while backup.step(PAGES_PER_SYNC)? != StepResult::Done {
            file.sync_data()?;
        }
        drop(backup);
        // The copied header already selects WAL mode for later connections.
        copy.close().map_err(|(_, error)| error)?;
        Ok(file.sync_all()?)
    }
}
