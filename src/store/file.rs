//! File-level operations on a database: its header, the backup marker, and integrity checks.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rusqlite::{Connection, ErrorCode, OptionalExtension};

use super::error::{Result, StoreError};
use super::location::Location;
use super::sqlite;

/// The `application_id` of a backup: "CSbk". That of a workspace is 0.
const BACKUP_APPLICATION_ID: i32 = 0x4353_626b;
/// The `user_version` of a file whose rows were moved to PostgreSQL. Every release refuses it.
pub(super) const MOVED_SCHEMA_VERSION: i64 = 1_000_000;
/// A write-ahead log of this size has its header and no frame.
const WAL_HEADER_BYTES: u64 = 32;

/// The header fields that identify a database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// Whether `application_id` is that of a backup.
    pub is_backup: bool,
    /// The number of migrations that were applied.
    pub schema_version: i64,
    /// SQLite's count of schema changes. It never decreases within one database.
    pub schema_cookie: i64,
}

impl Header {
    /// Reads the header at `location`. With [`Location::Immutable`], this ignores the write-ahead log.
    pub fn read(location: &Location) -> Result<Self> {
        let connection = sqlite::open_connection(location)?;
        // During a checkpoint the header may count pages that the file does not have yet. This
        // setting keeps SQLite from reporting that as corruption.
        connection.execute_batch("PRAGMA writable_schema = ON")?;
        let read = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
        Ok(Self {
            is_backup: read("application_id")? == i64::from(BACKUP_APPLICATION_ID),
            schema_version: read("user_version")?,
            schema_cookie: read("schema_version")?,
        })
    }

    /// Whether SQLite's backup API wrote the file, and its schema has not changed since. That API
    /// sets the cookie of a new file to 1, while creating either schema takes it higher.
    pub fn is_unchanged_copy(&self) -> bool {
        self.schema_cookie == 1
    }
}

/// The path of a file that SQLite keeps beside the database at `path`, such as `-wal`.
pub fn build_side_path(path: &Path, suffix: &str) -> PathBuf {
    // SQLite creates side files next to the target of a symlink.
    let mut side_path = path.canonicalize().unwrap_or_else(|_| path.to_owned()).into_os_string();
    side_path.push(suffix);
    side_path.into()
}

/// Whether the database at `path` has a write-ahead log with any frame in it.
pub fn has_wal_frames(path: &Path) -> bool {
    build_side_path(path, "-wal").metadata().is_ok_and(|wal| wal.len() > WAL_HEADER_BYTES)
}

/// Copies the write-ahead log into the database and empties it, unless a reader blocks that.
pub fn checkpoint(path: &Path) -> Result<()> {
    let mut connection = sqlite::connect(&Location::File(path.to_owned()))?;
    sqlite::without_waiting(&mut connection, |connection| {
        connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))
    })
}

/// Marks the database at `path` as a backup that was written to the directory `origin`.
pub fn set_backup_mark(path: &Path, origin: &Path) -> Result<()> {
    update_mark(path, BACKUP_APPLICATION_ID, |connection| {
        connection.execute_batch("CREATE TABLE backup_origin (path BLOB NOT NULL)")?;
        connection.execute("INSERT INTO backup_origin VALUES (?)", [origin.as_os_str().as_bytes()])
    })
}

/// Removes the backup marker, if the database at `path` has one.
pub fn clear_backup_mark(path: &Path) -> Result<()> {
    update_mark(path, 0, |_| Ok(0))
}

fn update_mark(
    path: &Path,
    application_id: i32,
    write_origin: impl FnOnce(&Connection) -> rusqlite::Result<usize>,
) -> Result<()> {
    let mut connection = sqlite::connect(&Location::File(path.to_owned()))?;
    let transaction = connection.transaction()?;
    transaction.execute_batch("DROP TABLE IF EXISTS backup_origin")?;
    transaction.pragma_update(None, "application_id", application_id)?;
    write_origin(&transaction)?;
    transaction.commit()?;
    drop(connection);
    require_empty_wal(path)
}

/// Makes the store at `path` unusable, since its rows have moved to PostgreSQL with `epoch`. Until
/// `is_final` is true, [`reopen_moved_copy`] can still read them.
pub fn set_moved_mark(path: &Path, epoch: i64, is_final: bool) -> Result<()> {
    let mut connection = sqlite::connect(&Location::File(path.to_owned()))?;
    let transaction = connection.transaction()?;
    transaction.execute_batch(
        "CREATE TABLE IF NOT EXISTS moved (schema_version, epoch, is_final);
         INSERT INTO moved SELECT user_version, 0, 0 FROM pragma_user_version WHERE NOT EXISTS (SELECT 1 FROM moved)",
    )?;
    transaction.execute("UPDATE moved SET epoch = ?, is_final = ?", (epoch, is_final))?;
    transaction.pragma_update(None, "user_version", MOVED_SCHEMA_VERSION)?;
    transaction.commit()?;
    drop(connection);
    require_empty_wal(path)
}

/// Whether the file at `path` has the mark of [`set_moved_mark`]. It creates no side file.
pub fn is_moved(path: &Path) -> bool {
    Header::read(&Location::Immutable(path.to_owned()))
        .is_ok_and(|header| header.schema_version == MOVED_SCHEMA_VERSION)
}

/// Returns the `epoch` and `is_final` of [`set_moved_mark`], if the store at `path` has the mark.
pub fn read_moved_mark(path: &Path) -> Result<Option<(i64, bool)>> {
    let location = Location::ReadOnly(path.to_owned());
    if Header::read(&location)?.schema_version != MOVED_SCHEMA_VERSION {
        return Ok(None);
    }
    let sql = "SELECT epoch, is_final FROM moved";
    Ok(sqlite::connect(&location)?.query_row(sql, [], |row| row.try_into()).optional()?)
}

/// Removes the mark of [`set_moved_mark`] from `path`, a temporary copy of a marked store.
pub fn reopen_moved_copy(path: &Path) -> Result<()> {
    let connection = sqlite::connect(&Location::File(path.to_owned()))?;
    let version: i64 =
        connection.query_row("SELECT schema_version FROM moved", [], |row| row.get(0))?;
    Ok(connection.execute_batch(&format!("DROP TABLE moved; PRAGMA user_version = {version}"))?)
}

/// Checkpoints the database at `path`, so that its file alone holds every commit.
pub fn require_empty_wal(path: &Path) -> Result<()> {
    // Closing a connection checkpoints too, but hides any error.
    if has_wal_frames(path) {
        checkpoint(path)?;
    }
    match has_wal_frames(path) {
        true => Err(std::io::Error::other("its write-ahead log cannot be checkpointed").into()),
        false => Ok(()),
    }
}

/// The directory that the backup at `path` was written to.
pub fn read_backup_origin(path: &Path) -> Result<PathBuf> {
    let connection = sqlite::connect(&Location::Immutable(path.to_owned()))?;
    let bytes = connection.query_row("SELECT path FROM backup_origin", [], |row| row.get(0))?;
    Ok(OsString::from_vec(bytes).into())
}

/// Reads every page, and describes the first corruption. SQLite cannot check the last overflow page
/// of a value, so `row_check` is a query that describes each row with an invalid value.
pub fn find_corruption(
    location: &Location,
    migrations: &[&str],
    row_check: &str,
) -> Result<Option<String>> {
    let check = || -> Result<Option<String>> {
        let connection = sqlite::connect(location)?;
        connection.execute_batch("PRAGMA cache_size = -65536; BEGIN")?;
        let version = sqlite::version(&connection, migrations)?;
        let result: String =
            connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
        match (result.as_str(), version) {
            ("ok", 0) => Ok(None),
            ("ok", _) => Ok(connection.query_row(row_check, [], |row| row.get(0)).optional()?),
            (result, _) => Ok(result.lines().last().map(str::to_owned)),
        }
    };
    match check() {
        Err(error) if error.is_corruption() => Ok(Some(error.to_string())),
        result => result,
    }
}

impl StoreError {
    /// Whether SQLite found the file to be damaged, or not to be a database.
    pub(crate) fn is_corruption(&self) -> bool {
        let Self::Database(error) = self else { return false };
        matches!(
            error.sqlite_error_code(),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
        )
    }
}
