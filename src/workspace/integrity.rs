//! Finds a stale write-ahead log or a corrupt page in either database. It changes no file: SQLite
//! would copy a stale log into the database when the last ordinary connection closes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{ConfigError, DATABASES, GOVERNANCE, RECORDS, WorkspaceError, sample};
use crate::connector::sample::Records;
use crate::store::file::{self, Header};
use crate::store::{Location, Store};

/// The state of a database file at a time when it was known to be intact.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct FileState {
    inode: u64,
    size: u64,
    /// Seconds and nanoseconds.
    pub mtime: (i64, i64),
    pub ctime: (i64, i64),
    schema_cookie: i64,
}

/// One [`FileState`] for each of [`DATABASES`], or `None` if the workspace lacks that one.
pub(super) type FileStates = [Option<FileState>; 2];

impl FileState {
    pub fn read(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        Some(Self {
            inode: file.ino(),
            size: file.size(),
            mtime: (file.mtime(), file.mtime_nsec()),
            ctime: (file.ctime(), file.ctime_nsec()),
            schema_cookie: Header::read(&Location::Immutable(path.to_owned())).ok()?.schema_cookie,
        })
    }

    pub fn read_all(directory: &Path) -> Option<FileStates> {
        let [governance, records] = DATABASES.map(|name| Self::read(&directory.join(name)));
        let is_complete = records.is_some() || !sample::has_records(directory);
        (governance.is_some() && is_complete).then_some([governance, records])
    }

    /// Whether this file is an older copy that replaced the file whose state was `earlier`.
    fn is_rollback_of(&self, earlier: &Self) -> bool {
        // `cp -a` leaves mtime and ctime different, unlike a write after the clock was set back. An
        // mtime without nanoseconds comes from an archive, and is ignored.
        let has_older_mtime = self.inode == earlier.inode
            && self.mtime < earlier.mtime
            && self.mtime != self.ctime
            && self.mtime.1 != 0;
        has_older_mtime || self.schema_cookie < earlier.schema_cookie
    }
}

/// Fails if a write-ahead log in `directory` was written for another copy of its database.
/// `session_states` are the files' states when the processes that left the logs started.
pub(super) fn check_wal_files(
    directory: &Path,
    session_states: Option<FileStates>,
) -> Result<(), WorkspaceError> {
    let read_header = |name| Header::read(&Location::Immutable(directory.join(name))).ok();
    for (index, name) in DATABASES.into_iter().enumerate() {
        let path = directory.join(name);
        if !file::has_wal_frames(&path) {
            continue;
        }
        // A backup is never written to, so it has no log of its own.
        let is_backup = || read_header(GOVERNANCE).is_some_and(|header| header.is_backup);
        let is_rollback = || {
            let earlier = session_states.and_then(|states| *states.get(index)?);
            earlier.zip(FileState::read(&path)).is_some_and(|(old, new)| new.is_rollback_of(&old))
        };
        // The backup of an earlier release has no mark. A log of its own could change its schema
        // cookie only by a migration.
        let has_foreign_schema = || {
            read_header(name).filter(Header::is_unchanged_copy).is_some_and(|stored| {
                Header::read(&Location::ReadOnly(path.clone())).is_ok_and(|logged| {
                    logged.schema_version == stored.schema_version && !logged.is_unchanged_copy()
                })
            })
        };
        let is_later_copy = || {
            read_header(GOVERNANCE).is_some_and(|header| header.is_unchanged_copy())
                && was_copied_after_wal(&path).unwrap_or(false)
        };
        // `has_foreign_schema` runs last, because it opens the log and can change its ctime.
        if is_backup() || is_rollback() || is_later_copy() || has_foreign_schema() {
            let message = format!(
                "this write-ahead log is stale: {name} was replaced by a copy after it was written, and applying it would corrupt that copy; run `countersign restore BACKUP`"
            );
            return Err(WorkspaceError::Integrity(ConfigError::new(
                &format!("{name}-wal"),
                message,
            )));
        }
    }
    Ok(())
}

/// Whether the database at `path`, and not its log, was put there with its mtime preserved, after the
/// last write to that log. A write sets mtime and ctime to one value, and `cp -a` or `mv` does not.
fn was_copied_after_wal(path: &Path) -> Option<bool> {
    let read_times = |path: &Path| {
        let file = fs::metadata(path).ok()?;
        Some(((file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec())))
    };
    let (mtime, ctime) = read_times(path)?;
    let (log_mtime, log_ctime) = read_times(&file::build_side_path(path, "-wal"))?;
    Some(mtime != ctime && log_mtime == log_ctime && ctime > log_ctime)
}

/// Reads every page of both databases. `locate` gives the location for a path.
pub(super) fn check_pages(
    directory: &Path,
    locate: fn(PathBuf) -> Location,
) -> Result<(), WorkspaceError> {
    let checks = [Store::find_corruption as fn(&Location) -> _, Records::find_corruption];
    for (name, find_corruption) in [GOVERNANCE, RECORDS].into_iter().zip(checks) {
        if name == RECORDS && !sample::has_records(directory) {
            continue;
        }
        let path = directory.join(name);
        let found = find_corruption(&locate(path.clone()));
        if let Some(cause) = found.map_err(|error| WorkspaceError::Database(name, error))? {
            let alternative = match file::has_wal_frames(&path) {
                true => format!(", or its write-ahead log {name}-wal is stale"),
                false => String::new(),
            };
            let message = format!(
                "the database is damaged ({cause}){alternative}; run `countersign restore BACKUP` with an intact backup"
            );
            return Err(WorkspaceError::Integrity(ConfigError::new(name, message)));
        }
    }
    Ok(())
}
