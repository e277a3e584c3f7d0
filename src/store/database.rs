//! A connection to the governance database, and its [`Backend`].

use rusqlite::functions::FunctionFlags;

use super::backend::{Backend, CommitError, Head, ReadSet, RowSource, Rows, WriteSet};
use super::backup::DatabaseSnapshot;
use super::connection::Connection;
use super::error::Result;
use super::load::{read_chain, read_last_request_id};
use super::location::Location;
use super::maintenance::MaintenanceTransaction;
use super::postgres::{self, LockPurpose};
use super::rows::KeyHash;
use super::snapshot::Snapshot;
use super::suspend::WritePermit;
use super::write::write_rows;
use super::{file, sqlite};

/// SQLite's migrations, applied in order. A released migration never changes.
pub(super) const MIGRATIONS: [&str; 5] = [
    include_str!("migrations/001_requests.sql"),
    include_str!("migrations/002_keys.sql"),
    concat!(
        include_str!("migrations/003_tenants.sql"),
        include_str!("migrations/003_identity.sql")
    ),
    concat!(include_str!("migrations/004_texts.sql"), include_str!("migrations/004_search.sql")),
    concat!(
        include_str!("migrations/005_releases.sql"),
        include_str!("migrations/005_totals.sql"),
        include_str!("migrations/005_teams.sql"),
        include_str!("migrations/005_outbox.sql")
    ),
];

/// One connection to the governance database.
pub struct Store {
    pub(super) connection: Connection,
    location: Location,
    /// Held between [`Backend::begin`] and the end of that transaction.
    write_permit: Option<WritePermit>,
    /// Used only on PostgreSQL.
    writer: postgres::Writer,
}

impl Store {
    /// Opens the database, and migrates it if it is older than this release. At a location that
    /// must not be written, it migrates a temporary copy.
    pub fn open(location: &Location) -> Result<Self> {
        if let Some(database) = location.as_shared() {
            let mut store = Self::open_unmigrated(location)?;
            database.migrate_once(&mut store)?;
            return Ok(store);
        }
        let connection = sqlite::connect_for_migration(location, &MIGRATIONS)?;
        // Migration 2 calls this function.
        connection.create_scalar_function(
            "key_name",
            2,
            FunctionFlags::SQLITE_DETERMINISTIC,
            |call| Ok(KeyHash::new(call.get_raw(0).as_bytes()?, call.get_raw(1).as_bytes()?).0),
        )?;
        let connection = Connection::Sqlite(sqlite::migrate(connection, &MIGRATIONS)?);
        let mut store = Self::from_connection(connection, location);
        if location.is_writable() {
            store.index_buffered_keys()?;
        }
        Ok(store)
    }

    /// Opens the database at the schema version that it has. Only its receipts, which are the same
    /// in every version, can be read.
    pub(crate) fn open_unmigrated(location: &Location) -> Result<Self> {
        let connection = match location.as_shared() {
            Some(database) => Connection::Postgres(postgres::Connection::new(database).into()),
            None => Connection::Sqlite(sqlite::connect(location)?),
        };
        Ok(Self::from_connection(connection, location))
    }

    fn from_connection(connection: Connection, location: &Location) -> Self {
        let writer = postgres::Writer::default();
        Self { connection, location: location.clone(), write_permit: None, writer }
    }

    /// Moves the idempotency keys that earlier releases buffered in `new_keys` into `filed_keys`.
    fn index_buffered_keys(&mut self) -> Result<()> {
        if self.connection.query_scalar::<i64>("SELECT 1 FROM new_keys LIMIT 1", &[])?.is_none() {
            return Ok(());
        }
        let transaction = self.begin_maintenance()?;
        transaction.connection.as_sqlite()?.execute_batch(
            "INSERT OR REPLACE INTO filed_keys SELECT name, request, purpose FROM new_keys ORDER BY number;
             DELETE FROM new_keys",
        )?;
        transaction.commit()
    }

    /// Reads every page, and describes the first corruption. It migrates nothing.
    pub(crate) fn find_corruption(location: &Location) -> Result<Option<String>> {
        // JSON text never has a zero byte.
        let row_check = "SELECT 'the row ' || id || ' of `contents` has zero bytes' FROM contents
            WHERE instr(CAST(arguments AS BLOB), x'00') OR instr(CAST(claims AS BLOB), x'00')";
        // A stale write-ahead log can leave every page valid, and still remove receipts.
        let gap_check = " UNION ALL SELECT 'the receipt ' || (sequence - 1) || ' is missing' FROM receipts AS later
            WHERE sequence > 1 AND NOT EXISTS (SELECT 1 FROM receipts WHERE sequence = later.sequence - 1)";
        let has_wal = matches!(location, Location::ReadOnly(path) if file::has_wal_frames(path));
        let query = [row_check, if has_wal { gap_check } else { "" }].concat();
        file::find_corruption(location, &MIGRATIONS, &query)
    }

    /// The database's location, for opening another connection.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Opens a consistent view for reading. It takes no lock, and waits for no writer.
    pub fn read(&mut self) -> Result<Snapshot<'_>> {
        Snapshot::begin(&self.connection)
    }

    /// Waits for the write lock, for a migration or a restore.
    pub fn begin_maintenance(&mut self) -> Result<MaintenanceTransaction<'_>> {
        MaintenanceTransaction::begin(&self.connection, LockPurpose::Write)
    }

    /// Empties the write-ahead log, which may still hold erased content. Returns false, without
    /// waiting, if another connection is using the log.
    pub(crate) fn truncate_wal(&mut self) -> Result<bool> {
        // PostgreSQL manages its own log.
        let Connection::Sqlite(connection) = &mut self.connection else { return Ok(true) };
        // The passive checkpoint copies the pages, so that the second has little to do under the lock.
        connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))?;
        let _permit = WritePermit::acquire();
        sqlite::without_waiting(connection, |connection| {
            connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| {
                Ok(row.get::<_, i64>(0)? == 0)
            })
        })
    }

    /// Holds the write lock until the result is dropped. It migrates nothing.
    pub(crate) fn lock_writes(location: &Location) -> Result<impl Sized + use<>> {
        let (permit, connection) = (WritePermit::acquire(), sqlite::connect(location)?);
        connection.execute_batch("BEGIN IMMEDIATE")?;
        Ok((connection, permit))
    }

    /// Opens a snapshot of the whole database, for a backup.
    pub(crate) fn open_backup_snapshot(location: &Location) -> Result<DatabaseSnapshot> {
        DatabaseSnapshot::new(location, &MIGRATIONS)
    }
}

impl RowSource for Store {
    fn load(&self, keys: &ReadSet, rows: &mut Rows) -> Result<()> {
        self.connection.load(keys, rows)
    }
}

impl Backend for Store {
    fn begin(&mut self, keys: &ReadSet) -> Result<(Head, Rows)> {
        self.write_permit = Some(WritePermit::acquire());
        let result = match &self.connection {
            Connection::Postgres(connection) => self.writer.begin(connection, keys),
            connection => begin_sqlite_write(connection).and_then(|head| {
                let mut rows = Rows::default();
                connection.load(keys, &mut rows).map(|()| (head, rows))
            }),
        };
        result.inspect_err(|_| self.rollback())
    }

    fn commit(&mut self, writes: WriteSet) -> std::result::Result<(), CommitError> {
        let result = write_rows(&self.connection, &writes)
            .map_err(CommitError::NotCommitted)
            .and_then(|()| match &self.connection {
                Connection::Postgres(connection) => self.writer.commit(connection, &writes),
                connection => connection.execute("COMMIT", &[]).map_err(CommitError::Unknown),
            });
        self.rollback();
        result
    }

    fn rollback(&mut self) {
        self.connection.roll_back();
        self.write_permit = None;
    }

    fn read_data_version(&self) -> Result<i64> {
        match &self.connection {
            Connection::Postgres(connection) => self.writer.read_data_version(connection),
            connection => read_sqlite_data_version(connection),
        }
    }
}

pub(super) fn begin_sqlite_write(connection: &Connection) -> Result<Head> {
    connection.execute("BEGIN IMMEDIATE", &[])?;
    Ok(Head {
        data_version: read_sqlite_data_version(connection)?,
        chain: read_chain(connection)?,
        last_request: read_last_request_id(connection)?,
        ..Head::default()
    })
}

fn read_sqlite_data_version(connection: &Connection) -> Result<i64> {
    Ok(connection.query_scalar("PRAGMA data_version", &[])?.unwrap_or_default())
}
