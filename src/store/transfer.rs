//! Copies every row of a store between SQLite and PostgreSQL.

use std::path::Path;

use super::backend::Head;
use super::connection::{Connection, Row};
use super::database::Store;
use super::error::{Result, StoreError};
use super::load::{read_chain, read_last_request_id};
use super::location::Location;
use super::maintenance::MaintenanceTransaction;
use super::postgres::{self, LockPurpose, TRANSFER_TIMEOUT};
use super::snapshot::Snapshot;
use super::sqlite;
use super::value::{params, to_parameters};

/// The tables that both backends have, each with how many of its rows are fetched at a time.
const TABLES: &[(&str, usize)] = &[
    ("requests", 256),
    ("contents", 64),
    ("texts", 16),
    ("text_references", 8192),
    ("receipts", 8192),
    ("filed_keys", 8192),
    ("keyless_calls", 8192),
    ("backlog", 8192),
    ("history", 8192),
    ("queue", 1024),
    ("history_blocks", 64),
    ("outbox_heads", 1024),
    ("outbox", 1024),
    ("reminders", 8192),
    ("read_outputs", 8192),
    ("meters", 1024),
    ("goals", 8192),
    ("totals", 1024),
    ("reviewers_as_of", 1),
    ("key_checks", 1024),
];

/// What [`Store::begin_import`] expects to find in the database.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ImportTarget {
    /// No table.
    Empty,
    /// A store with this [`Snapshot::get_shared_version`], whose rows are deleted.
    Store(i64),
}

impl Store {
    /// Begins a transaction that fills this PostgreSQL database with the rows of `source`. Leases are
    /// left out, so the requests that a worker owned are taken over.
    pub fn begin_import(
        &mut self,
        source: &Snapshot<'_>,
        target: ImportTarget,
    ) -> Result<MaintenanceTransaction<'_>> {
        let connection = self.connection.as_postgres()?;
        connection.response_timeout.set(TRANSFER_TIMEOUT);
        if target == ImportTarget::Empty {
            postgres::create_schema(connection).inspect_err(|_| connection.roll_back())?;
        }
        let transaction = MaintenanceTransaction::begin(&self.connection, LockPurpose::Transfer)?;
        if ![ImportTarget::Empty, ImportTarget::Store(transaction.head.get().data_version)]
            .contains(&target)
        {
            return Err(StoreError::InUse);
        }
        let names = TABLES.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        connection.run_script(&format!("TRUNCATE leases, outbox_lease, documents, {names}"))?;
        copy_tables(source.connection, &self.connection)?;
        let (chain, last_request) =
            (read_chain(&self.connection)?, read_last_request_id(&self.connection)?);
        transaction.head.update(|head| Head { chain, last_request, ..head });
        Ok(transaction)
    }
}

impl Snapshot<'_> {
    /// Returns the number that each commit to a shared store increases.
    pub fn get_shared_version(&self) -> Result<i64> {
        self.connection.query_scalar("SELECT version FROM head", &[])?.ok_or(StoreError::NoStore)
    }

    /// Writes the rows of this PostgreSQL snapshot to a new SQLite store at `path`.
    pub fn export_to_file(&self, path: &Path) -> Result<()> {
        drop(sqlite::create(path)?);
        let mut store = Store::open(&Location::File(path.to_owned()))?;
        // A write-ahead log would hold a second copy of every page.
        store.connection.as_sqlite()?.execute_batch("PRAGMA journal_mode = OFF")?;
        self.export_to(&mut store)?;
        store.connection.as_sqlite()?.execute_batch("PRAGMA journal_mode = WAL")?;
        Ok(std::fs::File::open(path)?.sync_all()?)
    }

    /// Inserts the rows of this PostgreSQL snapshot into the empty SQLite store `destination`.
    pub fn export_to(&self, destination: &mut Store) -> Result<()> {
        let transaction = destination.begin_maintenance()?;
        copy_tables(self.connection, transaction.connection)?;
        transaction.commit()
    }
}

/// One of the two connections is SQLite's, whose schema gives the columns.
fn copy_tables(source: &Connection, destination: &Connection) -> Result<()> {
    let file = if source.is_remote() { destination } else { source };
    for &(table, page_size) in TABLES {
        let sql = "SELECT '\"' || name || '\"', type = 'TEXT' FROM pragma_table_info(?)";
        let (names, text_flags): (Vec<String>, Vec<bool>) =
            (file.query_all(sql, params![table], |row| {
                Ok((row.get_string(0)?, row.get::<bool>(1)?))
            })?)
            .into_iter()
            .unzip();
        // PostgreSQL returns text as bytes.
        let to_placeholder = |is_text: &bool| match *is_text && source.is_remote() {
            true => "CAST(? AS TEXT)",
            false => "?",
        };
        let placeholders: Vec<_> = text_flags.iter().map(to_placeholder).collect();
        let (columns, placeholders) = (names.join(", "), placeholders.join(", "));
        let insert = format!("INSERT INTO {table} ({columns}) VALUES ({placeholders})");
        visit_all_rows(
            source,
            &format!("SELECT {columns} FROM {table}"),
            (table, page_size),
            |row| destination.execute(&insert, &to_parameters(&row.list_values(names.len()))),
        )?;
    }
    Ok(())
}

/// Calls `visit` with each row of the query `sql` on `table`, in constant memory.
fn visit_all_rows(
    connection: &Connection,
    sql: &str,
    (table, page_size): (&str, usize),
    mut visit: impl FnMut(&dyn Row) -> Result<()>,
) -> Result<()> {
    let Connection::Postgres(connection) = connection else {
        return connection.visit_rows(sql, &[], |row| visit(row).map(|()| true));
    };
    connection.run_script(&format!("DECLARE all_{table} NO SCROLL CURSOR FOR {sql}"))?;
    loop {
        let rows = connection.query(&format!("FETCH {page_size} FROM all_{table}"), &[])?;
        rows.iter().try_for_each(|row| visit(row))?;
        if rows.len() < page_size {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_table_is_copied_or_has_no_lasting_rows() {
        let store = Store::open(&Location::Memory("transfer-tables".into())).unwrap();
        let sql = "SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY name";
        let mut names = store.connection.query_all(sql, &[], |row| row.get_string(0)).unwrap();
        names.retain(|name| !TABLES.iter().any(|(table, _)| table == name));
        assert_eq!(
            names,
            ["leases", "new_keys", "outbox_lease", "release_log", "requests_without_tenant"]
        );
    }
}
