//! Tracks which processes use a workspace's databases, so that they are checked before the first
//! one writes, and so that `restore` can exclude them all.
//!
//! Each process holds a shared `flock` on `run/session.lock`. The first one checks the databases,
//! and records their state in `run/session.open`. The last one to exit cleanly replaces that with
//! `run/session.closed`. A first process that finds the recorded state skips the full check.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT};
use rustix::process::{Flock, FlockType};

use super::integrity::{self, FileState, FileStates};
use super::{DATABASES, RUN_DIRECTORY, WorkspaceError, directory, restore};
use crate::store::{Location, file};

const LOCK_FILE: &str = "session.lock";
/// The two records have different names, so that copying a stopped workspace over a crashed one
/// leaves the crashed one's record.
const OPEN_RECORD: &str = "session.open";
const CLOSED_RECORD: &str = "session.closed";

/// An exclusive lock that keeps other processes from starting or ending a session.
pub(super) struct SessionLock {
    directory: PathBuf,
    _lock: File,
}

impl SessionLock {
    /// Waits for the lock.
    pub fn lock(directory: &Path) -> Result<Self, WorkspaceError> {
        let path = directory.join(RUN_DIRECTORY);
        let lock = directory::create_private_subdirectory(&path)
            .and_then(|()| directory::lock_directory(&path))
            .map_err(|error| WorkspaceError::Write(path, error))?;
        Ok(Self { directory: directory.to_owned(), _lock: lock })
    }

    /// Fails if any process has a session, or has one of the databases open.
    pub fn require_no_sessions(&self) -> Result<(), WorkspaceError> {
        let (_, is_unlocked) = self.open_lock_file()?;
        match is_unlocked && !is_open_elsewhere(&self.directory) {
            true => Ok(()),
            false => Err(WorkspaceError::InUse(self.directory.clone())),
        }
    }

    /// The databases' states when the last session started, if it did not end cleanly.
    pub fn read_open_record(&self) -> Option<FileStates> {
        self.read_record(OPEN_RECORD)
    }

    /// Deletes both session records, so that the next session runs a full integrity check.
    pub fn delete_records(&self) -> io::Result<()> {
        let delete = |name| directory::remove_if_exists(&self.build_path(name));
        delete(CLOSED_RECORD).and_then(|()| delete(OPEN_RECORD))
    }

    /// Opens the lock file. The flag is true if no process has it locked.
    fn open_lock_file(&self) -> Result<(File, bool), WorkspaceError> {
        let path = self.build_path(LOCK_FILE);
        let open = || {
            let file = OpenOptions::new().append(true).create(true).mode(0o600).open(&path)?;
            match file.try_lock() {
                Ok(()) => file.unlock().map(|()| (file, true)),
                Err(TryLockError::WouldBlock) => Ok((file, false)),
                Err(TryLockError::Error(error)) => Err(error),
            }
        };
        open().map_err(|error| WorkspaceError::Write(path.clone(), error))
    }

    fn read_record(&self, name: &str) -> Option<FileStates> {
        serde_json::from_slice(&fs::read(self.build_path(name)).ok()?).ok()
    }

    /// Replaces both records with the record `name`. It is not synced, and errors are ignored: a
    /// missing record costs only a full check.
    fn write_record(&self, name: &str, states: Option<FileStates>) {
        let write = || {
            self.delete_records()?;
            let mut options = OpenOptions::new();
            let mut file =
                options.write(true).create_new(true).mode(0o600).open(self.build_path(name))?;
            file.write_all(&serde_json::to_vec(&states)?)
        };
        drop(write());
    }

    fn build_path(&self, name: &str) -> PathBuf {
        self.directory.join(RUN_DIRECTORY).join(name)
    }
}

/// Whether another process has a database in `directory` open, as SQLite's own lock shows. It finds
/// earlier releases and other programs. Closing a file releases this process's locks on it, so the
/// caller must have no connection to these databases.
pub(super) fn is_open_elsewhere(directory: &Path) -> bool {
    let is_locked = |name| {
        let file = File::open(directory.join(name)).ok()?;
        rustix::process::fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).ok()?
    };
    DATABASES.into_iter().any(|name| is_locked(name).is_some())
}

/// This process's use of the databases.
#[derive(Debug)]
pub(super) struct Session {
    directory: PathBuf,
    lock: File,
    /// Whether a connection that can write has been opened.
    is_writing: AtomicBool,
}

impl Session {
    /// Starts a session. The flag is true if this call ran the full integrity check.
    pub fn start(directory: &Path) -> Result<(Self, bool), WorkspaceError> {
        let session_lock = SessionLock::lock(directory)?;
        restore::require_complete(directory)?;
        let (lock, is_unlocked) = session_lock.open_lock_file()?;
        let mut is_checked = false;
        if is_unlocked {
            let open_record = session_lock.read_open_record();
            integrity::check_wal_files(directory, open_record)?;
            // Ignore `session.closed` if there is a write-ahead log: another program has opened
            // the database since it was written.
            let closed_record =
                || session_lock.read_record(CLOSED_RECORD).filter(|_| !has_wal_files(directory));
            let states = FileState::read_all(directory);
            if states.is_none() || states != open_record.or_else(closed_record) {
                integrity::check_pages(directory, Location::ReadOnly)?;
                is_checked = true;
            }
            session_lock.write_record(OPEN_RECORD, states);
        }
        lock.lock_shared()
            .map_err(|error| WorkspaceError::Write(session_lock.build_path(LOCK_FILE), error))?;
        let session = Self { directory: directory.to_owned(), lock, is_writing: false.into() };
        Ok((session, is_checked))
    }

    /// The location of the database `name`, for connections that write.
    pub fn locate_for_writing(&self, name: &str) -> Location {
        self.is_writing.store(true, Ordering::Relaxed);
        Location::File(self.directory.join(name))
    }

    /// Reads every page. After it has found corruption, no later session skips the full check.
    pub fn check_pages(&self) -> Result<(), WorkspaceError> {
        let result = integrity::check_pages(&self.directory, Location::ReadOnly);
        if matches!(result, Err(WorkspaceError::Integrity(_))) {
            drop(
                SessionLock::lock(&self.directory)
                    .map(|session_lock| session_lock.delete_records()),
            );
        }
        result
    }

    fn end(&self) -> Option<()> {
        let session_lock = SessionLock::lock(&self.directory).ok()?;
        self.lock.unlock().ok()?;
        session_lock.open_lock_file().ok().filter(|(_, is_unlocked)| *is_unlocked)?;
        let open_record = session_lock.read_open_record()?;
        if integrity::check_wal_files(&self.directory, Some(open_record)).is_err() {
            return None;
        }
        for path in DATABASES.map(|name| self.directory.join(name)) {
            // Threads may still have connections. After this, closing them changes no database.
            if self.is_writing.load(Ordering::Relaxed) && file::has_wal_frames(&path) {
                drop(file::checkpoint(&path));
            }
            backdate_if_recent(&path);
        }
        let name = if has_wal_files(&self.directory) { OPEN_RECORD } else { CLOSED_RECORD };
        session_lock.write_record(name, FileState::read_all(&self.directory));
        Some(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Without a new record, the next session runs the full check.
        self.end();
    }
}

fn has_wal_files(directory: &Path) -> bool {
    DATABASES.iter().any(|name| file::has_wal_frames(&directory.join(name)))
}

/// Subtracts 1 ns from a recent mtime of `path`. File times have coarse granularity, so a write in
/// the same tick could otherwise leave the recorded mtime unchanged.
fn backdate_if_recent(path: &Path) -> Option<()> {
    let FileState { mtime, ctime, .. } = FileState::read(path)?;
    let now = SystemTime::UNIX_EPOCH.elapsed().ok()?.as_secs().cast_signed();
    if mtime != ctime || mtime.0.abs_diff(now) > 1 {
        return None;
    }
    let nanosecond = Timespec { tv_sec: 0, tv_nsec: 1 };
    let times = Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        last_modification: Timespec { tv_sec: mtime.0, tv_nsec: mtime.1 }
            .checked_sub(nanosecond)?,
    };
    rustix::fs::utimensat(CWD, path, &times, AtFlags::empty()).ok()
}
