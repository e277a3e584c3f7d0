//! Where a database is.

use std::path::PathBuf;
use std::sync::Arc;

use super::postgres::SharedDatabase;

/// The location of a database, and how it may be accessed.
#[derive(Clone, Debug)]
pub enum Location {
    /// A file that is opened for reading and writing.
    File(PathBuf),
    /// A file that is opened for reading. Its write-ahead log is read, and never checkpointed.
    ReadOnly(PathBuf),
    /// A file that no process writes to. No lock is taken, no side file is created, and a
    /// write-ahead log is ignored.
    Immutable(PathBuf),
    /// A named in-memory database, which exists while a connection to it is open.
    Memory(String),
    /// A PostgreSQL database, which several hosts may share.
    Postgres(Arc<SharedDatabase>),
}

impl Location {
    /// Whether connections to it may write.
    pub fn is_writable(&self) -> bool {
        !matches!(self, Self::ReadOnly(_) | Self::Immutable(_))
    }

    /// The PostgreSQL database, if it is one.
    pub fn as_shared(&self) -> Option<&Arc<SharedDatabase>> {
        if let Self::Postgres(database) = self { Some(database) } else { None }
    }
}
