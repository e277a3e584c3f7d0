//! Opens the public log, and keeps the cache of its tree under `run/`.

use std::fs;

use super::{RUN_DIRECTORY, Workspace, directory};
use crate::evidence::{Certificate, IssueError, Log, LogKey, TreeCache};
use crate::gateway::Error;
use crate::gateway::audit::AuditError;
use crate::kernel::{Keyring, RequestId};
use crate::store::Snapshot;

const CACHE_FILE: &str = "log-tree.cache";

/// Which receipts are verified when the log is opened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verification {
    All,
    /// Those after the cache's end.
    New,
}

impl Workspace {
    /// Returns the certificate of request `id`, under a checkpoint of every receipt in `snapshot`.
    pub(crate) fn issue_certificate(
        &self,
        snapshot: &Snapshot<'_>,
        keys: &Keyring,
        id: RequestId,
    ) -> Result<serde_json::Value, Error> {
        let issue = || {
            let mut log = self.open_log(snapshot, keys, Verification::New)?;
            Certificate::issue(&mut log, id, &LogKey::derive(keys))
        };
        issue().map_err(IssueError::into_gateway_error)
    }

    /// Opens the log of the receipts in `snapshot`, and brings the cache up to date.
    pub(crate) fn open_log<'a>(
        &self,
        snapshot: &'a Snapshot<'a>,
        keys: &Keyring,
        verification: Verification,
    ) -> Result<Log<'a>, AuditError> {
        let run_directory = self.dir.join(RUN_DIRECTORY);
        let path = run_directory.join(CACHE_FILE);
        let bytes = fs::read(&path).ok().filter(|_| verification == Verification::New);
        let mut cache = bytes.map_or_default(|bytes| TreeCache::decode(&bytes, keys));
        let cached_end = cache.end();
        let log = Log::load(snapshot, keys, &mut cache)?;
        // A backup has no such directory, and stays unchanged. A failed write only costs time.
        if cache.end() != cached_end && run_directory.is_dir() {
            drop(directory::write_cache_file(&path, &cache.encode(keys)));
        }
        Ok(log)
    }
}
