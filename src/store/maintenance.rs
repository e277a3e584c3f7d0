//! A long write transaction, for migrations, restores and a shared store's documents.

use std::cell::Cell;

use super::backend::{Head, ReadSet, Rows};
use super::connection::Connection;
use super::database::begin_sqlite_write;
use super::error::Result;
use super::postgres::{self, LockPurpose};
use super::suspend::WritePermit;
use super::unit_of_work::UnitOfWork;
use super::write::write_rows;

/// Applies any number of units of work in one transaction, so that memory stays bounded. Dropping it
/// rolls them all back.
pub struct MaintenanceTransaction<'a> {
    pub(super) connection: &'a Connection,
    /// The state of the store with the writes so far.
    pub(super) head: Cell<Head>,
    _permit: WritePermit,
}

impl<'a> MaintenanceTransaction<'a> {
    pub(super) fn begin(connection: &'a Connection, purpose: LockPurpose) -> Result<Self> {
        let transaction =
            Self { connection, head: Cell::default(), _permit: WritePermit::acquire() };
        transaction.head.set(match connection {
            Connection::Sqlite(_) => begin_sqlite_write(connection)?,
            Connection::Postgres(connection) => {
                postgres::lock(connection, purpose, &ReadSet::default())?.0
            }
        });
        Ok(transaction)
    }

    /// Runs `work` on a new unit of work, and writes its rows without committing them.
    pub fn apply<T>(&self, work: impl FnOnce(&mut UnitOfWork<'_>) -> Result<T>) -> Result<T> {
        let mut unit = UnitOfWork::new(self.connection, self.head.get(), Rows::default());
        let result = work(&mut unit)?;
        let writes = unit.into_writes()?;
        write_rows(self.connection, &writes)?;
        self.head.update(|head| head.advance(&writes));
        Ok(result)
    }

    /// Makes every write durable.
    pub fn commit(self) -> Result<()> {
        match self.connection {
            Connection::Sqlite(_) => self.connection.execute("COMMIT", &[]),
            Connection::Postgres(connection) => {
                postgres::commit(connection, self.head.get())?;
                connection.database.save_witness();
                Ok(())
            }
        }
    }
}

impl Drop for MaintenanceTransaction<'_> {
    fn drop(&mut self) {
        self.connection.roll_back();
    }
}
