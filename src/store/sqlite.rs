//! Opens SQLite databases: with durable commits, a lock timeout and a known schema version.

use std::fs::OpenOptions;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, TransactionBehavior, backup::Backup, hooks::Wal};

use super::error::StoreError;
use super::location::Location;
use super::wal::{DURABLE, WalManager, wait_for_lock};

/// Creates a database with no tables that only its owner can read. SQLite's side files copy its mode.
pub fn create(path: &Path) -> Result<Connection, StoreError> {
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    let connection = Connection::open(std::path::absolute(path)?)?;
    connection.execute_batch("PRAGMA journal_mode = WAL")?;
    Ok(connection)
}

/// Opens a database and applies the `migrations` that it lacks, in order.
pub fn open(location: &Location, migrations: &[&str]) -> Result<Connection, StoreError> {
    migrate(connect_for_migration(location, migrations)?, migrations)
}

/// Connects to the database, or to a temporary copy if it lacks `migrations` and must not be written.
pub(super) fn connect_for_migration(
    location: &Location,
    migrations: &[&str],
) -> Result<Connection, StoreError> {
    let connection = connect(location)?;
    if location.is_writable() || version(&connection, migrations)? == migrations.len() {
        return Ok(connection);
    }
    // SQLite keeps a database with no name in a private file that it has already unlinked.
    let mut copy = Connection::open("")?;
    Backup::new(&connection, &mut copy)?.run_to_completion(
        i32::MAX,
        Duration::from_millis(1),
        None,
    )?;
    Ok(copy)
}

/// Opens a connection, and runs no statement on it.
pub(super) fn open_connection(location: &Location) -> Result<Connection, StoreError> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut connection = match location {
        // SQLite would treat an empty file as a new database, in which every request could run again.
        Location::File(path) | Location::ReadOnly(path) | Location::Immutable(path)
            if path.metadata()?.len() == 0 =>
        {
            return Err(StoreError::EmptyFile);
        }
        // An absolute path cannot be mistaken for a `file:` URI.
        Location::File(path) => Connection::open_with_flags(std::path::absolute(path)?, flags)?,
        // With SQLite's read-only flag, it could not remove the side files that it creates.
        Location::ReadOnly(path) => {
            let connection = Connection::open_with_flags(std::path::absolute(path)?, flags)?;
            let must_keep_wal = super::file::has_wal_frames(path);
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, must_keep_wal)?;
            connection
        }
        Location::Immutable(path) => {
            let path = std::path::absolute(path)?;
            let encoded = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
            let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
                | OpenFlags::SQLITE_OPEN_URI
                | OpenFlags::SQLITE_OPEN_NO_MUTEX;
            Connection::open_with_flags(format!("file:{encoded}?immutable=1"), flags)?
        }
        Location::Postgres(_) => return Err(StoreError::WrongBackend),
        Location::Memory(name) => Connection::open_with_flags_and_vfs(
            format!("/{name}"),
            flags | OpenFlags::SQLITE_OPEN_CREATE,
            "memdb",
        )?,
    };
    connection.busy_handler(Some(wait_for_lock))?;
    Ok(connection)
}

pub(super) fn connect(location: &Location) -> Result<Connection, StoreError> {
    let mut connection = open_connection(location)?;
    if let Location::ReadOnly(_) = location {
        connection.execute_batch("PRAGMA query_only = ON")?;
    }
    if let Location::File(path) = location {
        // SQLite creates the write-ahead log next to the target of a symlink.
        let mut manager = WalManager::new(path.canonicalize()?);
        connection.wal_hook(Some(move |wal: &mut Wal, page_count: i32| {
            manager.handle_commit(wal, page_count.unsigned_abs());
            Ok(())
        }))?;
    }
    connection.set_prepared_statement_cache_capacity(128);
    // Without this, SQLite compiles a statement again each time that its `LIMIT ?` is bound.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    connection.execute_batch(DURABLE)?;
    connection.execute_batch("PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -4000; PRAGMA journal_size_limit = 33554432")?;
    Ok(connection)
}

pub(super) fn migrate(
    mut connection: Connection,
    migrations: &[&str],
) -> Result<Connection, StoreError> {
    if version(&connection, migrations)? < migrations.len() {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Another process may have migrated it while this one waited for the lock.
        for migration in migrations.iter().skip(version(&transaction, migrations)?) {
            transaction.execute_batch(migration)?;
        }
        transaction.execute_batch(&format!("PRAGMA user_version = {}", migrations.len()))?;
        transaction.commit()?;
    }
    Ok(connection)
}

/// Reads the schema version. It fails if that is greater than the number of `migrations`.
pub(super) fn version(connection: &Connection, migrations: &[&str]) -> Result<usize, StoreError> {
    let found: i64 = connection.query_row("PRAGMA user_version", [], |row| row.get(0))?;
    if found == super::file::MOVED_SCHEMA_VERSION {
        return Err(StoreError::Moved);
    }
    usize::try_from(found)
        .ok()
        .filter(|found| *found <= migrations.len())
        .ok_or(StoreError::UnsupportedSchemaVersion { found, known: migrations.len() })
}

/// Runs `operation` with no lock timeout, so that it fails at once if another connection holds a lock.
pub fn without_waiting<T>(
    connection: &mut Connection,
    operation: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> Result<T, StoreError> {
    connection.busy_handler(Some(|_| false))?;
    let result = operation(connection);
    connection.busy_handler(Some(wait_for_lock))?;
    Ok(result?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "CREATE TABLE t (a); INSERT INTO t VALUES (1)";
    const SECOND: &str = "ALTER TABLE t ADD COLUMN b DEFAULT 2";

    #[test]
    fn migrations_run_once_in_order_and_a_newer_schema_is_refused() {
        let location = Location::Memory("migrations".into());
        let _old = open(&location, &[FIRST]).unwrap();
        let new = open(&location, &[FIRST, SECOND]).unwrap();
        let sum: i64 = new.query_row("SELECT sum(a + b) FROM t", [], |row| row.get(0)).unwrap();
        assert_eq!(sum, 3);
        assert!(matches!(
            open(&location, &[FIRST]),
            Err(StoreError::UnsupportedSchemaVersion { found: 2, known: 1 })
        ));
    }

    #[test]
    fn a_failed_migration_changes_nothing() {
        let location = Location::Memory("failed-migration".into());
        let old = open(&location, &[FIRST]).unwrap();
        assert!(open(&location, &[FIRST, SECOND, "NOT SQL"]).is_err());
        assert_eq!(version(&old, &[FIRST]).unwrap(), 1);
        assert!(old.prepare("SELECT b FROM t").is_err());
    }
}
