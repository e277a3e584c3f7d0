//! Worker liveness through lock files. Each worker holds an `flock` on its own file, which the
//! operating system releases when the process dies, so other workers need not wait for its lease to
//! expire.

use std::fs::{self, File, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::directory;
use super::session::Session;
use crate::gateway::Liveness;
use crate::kernel::WorkerId;

pub(super) struct LockFileLiveness {
    run_directory: PathBuf,
    lock_file: Option<(PathBuf, File)>,
    /// Keeps the database session open for the gateway's lifetime.
    _session: Arc<Session>,
}

impl LockFileLiveness {
    pub fn new(run_directory: PathBuf, session: Arc<Session>) -> Self {
        Self { run_directory, lock_file: None, _session: session }
    }
}

impl Liveness for LockFileLiveness {
    fn register(&mut self, worker: WorkerId) {
        self.deregister();
        let path = self.run_directory.join(worker.to_string());
        let file = directory::create_private_directory(&self.run_directory)
            .and_then(|()| OpenOptions::new().append(true).create(true).mode(0o600).open(&path));
        self.lock_file = file.ok().filter(|file| file.lock().is_ok()).map(|file| (path, file));
    }

    fn deregister(&mut self) {
        // If removal fails the file is still unlocked, which also marks the worker as dead.
        drop(self.lock_file.take().map(|(path, _locked)| fs::remove_file(path)));
    }

    fn is_dead(&mut self, worker: WorkerId) -> bool {
        let path = self.run_directory.join(worker.to_string());
        match File::open(&path) {
            Ok(file) => file.try_lock().is_ok() && fs::remove_file(path).is_ok(),
            Err(error) => error.kind() == ErrorKind::NotFound,
        }
    }
}

impl Drop for LockFileLiveness {
    fn drop(&mut self) {
        self.deregister();
    }
}
