//! The store's error type.

use crate::kernel::RequestId;

pub(super) type Result<T> = std::result::Result<T, StoreError>;

/// Why a database could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// SQLite failed: the disk is full, the file is corrupt, or waiting for a lock timed out.
    #[error("{0}")]
    Database(#[from] rusqlite::Error),
    /// No PostgreSQL server accepted a connection, or the connection was lost.
    #[error("{0}")]
    Unreachable(String),
    /// PostgreSQL refused a statement.
    #[error("PostgreSQL reports: {message} (SQLSTATE {code})")]
    Postgres {
        /// The SQLSTATE.
        code: String,
        /// The server's message, without the detail that may quote a row.
        message: String,
    },
    /// The PostgreSQL database has no store.
    #[error(
        "the PostgreSQL database has no Countersign store; check the URL, or run `countersign store migrate` or `countersign restore BACKUP`"
    )]
    NoStore,
    /// The PostgreSQL database to move a store into has tables.
    #[error("the PostgreSQL database already has tables; name an empty one")]
    NotEmpty,
    /// A shared store cannot be replaced, because a gateway is running on it.
    #[error(
        "a host is using it; stop every server, console and command on every host, and try again"
    )]
    InUse,
    /// The PostgreSQL database may lack commits, and has not been recovered yet.
    #[error(
        "the database may have lost commits, because {0}; `countersign serve` or any command that writes recovers it"
    )]
    RolledBack(&'static str),
    /// The store was restored while this gateway had work in progress.
    #[error("the database was restored to an earlier state")]
    Restored,
    /// The SQLite file's rows were moved to PostgreSQL.
    #[error(
        "`store migrate` has moved this file's rows to PostgreSQL; set `url` under `[store]` in countersign.toml, or run `countersign store migrate` again if it was interrupted"
    )]
    Moved,
    /// An operation for one backend was given the other.
    #[error("the store's backend does not support this operation")]
    WrongBackend,
    /// A value has another type than its column.
    #[error(
        "column {0} of a row has a value of the wrong type; run `countersign check`, and restore a backup"
    )]
    InvalidColumn(usize),
    /// A file could not be created or found.
    #[error("{0}")]
    File(#[from] std::io::Error),
    /// The database file has zero bytes.
    #[error("the file is empty; restore a backup")]
    EmptyFile,
    /// A later release has migrated the database.
    #[error(
        "it has schema version {found}, and this Countersign supports only up to {known}; upgrade Countersign. The database was not changed"
    )]
    UnsupportedSchemaVersion {
        /// The database's schema version.
        found: i64,
        /// The latest schema version that this release supports.
        known: usize,
    },
    /// One request's row is missing or cannot be decoded. Other requests are not affected.
    #[error(
        "request {id} has a corrupt `{column}` column; to recover it, restore a backup that passes `countersign check`"
    )]
    CorruptRequest {
        /// The request.
        id: RequestId,
        /// The column that cannot be decoded.
        column: &'static str,
    },
    /// A row that belongs to no single request cannot be encoded or decoded.
    #[error(
        "the table `{table}` has a corrupt row; run `countersign audit verify`, and restore a backup"
    )]
    CorruptRow {
        /// The row's table.
        table: &'static str,
    },
    /// A request's revision changed between loading and saving it.
    #[error("request {0} changed while it was being written")]
    Conflict(RequestId),
}
