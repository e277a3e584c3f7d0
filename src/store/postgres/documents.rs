//! The table `documents`: small values that every host caches, and the start of a new epoch.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::connection::Connection;
use super::head::{self, LockPurpose};
use crate::store::backend::Head;
use crate::store::connection::Row;
use crate::store::error::{Result, StoreError};
use crate::store::value::params;
use crate::store::{MaintenanceTransaction, Snapshot, Store};

/// Every document, as of one version.
#[derive(Debug, Default)]
pub struct Documents {
    pub(super) version: i64,
    bodies: BTreeMap<String, Arc<[u8]>>,
}

impl Documents {
    pub(super) fn read(connection: &Connection, version: i64) -> Result<Self> {
        let read =
            |row: &dyn Row| Ok((row.get_string(0)?, row.get_bytes(1).unwrap_or_default().into()));
        let rows = connection.query("SELECT name, body FROM documents", &[])?;
        Ok(Self { version, bodies: rows.iter().map(|row| read(row)).collect::<Result<_>>()? })
    }

    /// The body of the document `name`. It is empty if there is none.
    pub fn body(&self, name: &str) -> &[u8] {
        self.bodies.get(name).map_or_default(|body| &**body)
    }
}

impl Snapshot<'_> {
    /// Reads a shared store's documents.
    pub fn read_documents(&self) -> Result<Documents> {
        Documents::read(self.connection.as_postgres()?, 0)
    }
}

impl Store {
    /// Takes the write lock of a shared store that may have lost commits. Returns the transaction and
    /// the cause, or `None` if the store has lost nothing or has been recovered.
    pub fn begin_recovery(&mut self) -> Result<Option<(MaintenanceTransaction<'_>, &'static str)>> {
        let transaction = MaintenanceTransaction::begin(&self.connection, LockPurpose::Recovery)?;
        match head::read_head(self.connection.as_postgres()?) {
            Err(StoreError::RolledBack(cause)) => Ok(Some((transaction, cause))),
            result => result.map(|_| None),
        }
    }
}

impl MaintenanceTransaction<'_> {
    /// Reads a shared store's documents.
    pub fn read_documents(&self) -> Result<Documents> {
        Documents::read(self.connection.as_postgres()?, 0)
    }

    /// Replaces the document `name`.
    pub fn write_document(&self, name: &str, body: &[u8]) -> Result<()> {
        self.head.update(|head| Head { documents_version: head.data_version + 1, ..head });
        let sql = "INSERT INTO documents (name, body) VALUES (?, ?)
                   ON CONFLICT (name) DO UPDATE SET body = excluded.body";
        self.connection.as_postgres()?.query(sql, params![name, body]).map(drop)
    }

    /// Marks a shared store as restored, and returns the new epoch. That is the time in microseconds,
    /// so it exceeds every version that was lost.
    pub fn start_epoch(&self) -> Result<i64> {
        let (head, database) = (self.head.get(), &self.connection.as_postgres()?.database);
        let microseconds = head.time.map_or(0, |time| time.0.saturating_mul(1000));
        let witnessed_version = database.get_witness().map_or(0, |witness| witness.version);
        let data_version = microseconds.max(head.data_version).max(witnessed_version);
        let epoch = data_version + 1;
        self.head.set(Head { data_version, epoch, documents_version: epoch, ..head });
        Ok(epoch)
    }
}
