//! The files that connect one run of the hook to a later one: a call's retry, or its after-event.
//! They confer no authority. The gateway checks each key and execution id.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use etcetera::BaseStrategy;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::HookError;
use super::event::Event;
use crate::kernel::{Digest, ExecutionId, RequestId};
use crate::text;

/// The age at which a file is deleted, if its retry or after-event has not arrived.
const MAX_AGE: Duration = Duration::from_hours(7 * 24);

/// A claimed call whose outcome has not been reported.
#[derive(Serialize, Deserialize)]
pub(super) struct ClaimRecord {
    pub request_id: RequestId,
    pub execution_id: ExecutionId,
    /// The message about an edit, if the host can give it to the model only after the call.
    pub notice: Option<String>,
}

/// The state of one session of a host.
pub(super) struct SessionState<'a> {
    directory: PathBuf,
    event: &'a Event,
}

impl<'a> SessionState<'a> {
    /// Creates the state directory if it does not exist.
    pub fn open(event: &'a Event) -> Result<Self, HookError> {
        let base = etcetera::choose_base_strategy().ok().and_then(|base| base.state_dir());
        let base = base.ok_or_else(|| HookError("There is no home directory. Set HOME.".into()))?;
        let state = Self { directory: base.join("countersign/hook"), event };
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&state.directory);
        created.map_err(|error| state.describe_error(&error))?;
        Ok(state)
    }

    /// The idempotency key under which `call` was left waiting.
    pub fn load_key(&self, call: &Value) -> Option<String> {
        fs::read_to_string(self.build_key_path(call)).ok().filter(|key| !key.is_empty())
    }

    pub fn save_key(&self, call: &Value, key: &str) -> Result<(), HookError> {
        fs::write(self.build_key_path(call), key).map_err(|error| self.describe_error(&error))
    }

    pub fn delete_key(&self, call: &Value) {
        drop(fs::remove_file(self.build_key_path(call)));
    }

    pub fn save_claim(&self, call_id: &Value, record: &ClaimRecord) -> Result<(), HookError> {
        let name = format!("{}.{}", self.hash_name("claim", call_id), record.request_id);
        let write = || fs::write(self.directory.join(name), serde_json::to_vec(record)?);
        write().map_err(|error| self.describe_error(&error))
    }

    /// Removes and returns the newest claim for `call_id`. An older one belongs to an identical
    /// call that is still running, or that the host cancelled without an after-event. It also
    /// deletes the files that are older than `MAX_AGE`.
    pub fn take_claim(&self, call_id: &Value) -> Result<Option<ClaimRecord>, HookError> {
        let prefix = self.hash_name("claim", call_id);
        let entries = fs::read_dir(&self.directory).map_err(|error| self.describe_error(&error))?;
        let mut claims = Vec::new();
        for entry in entries.flatten() {
            let Ok(modified) = entry.metadata().and_then(|metadata| metadata.modified()) else {
                continue;
            };
            if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
                claims.push((modified, entry.path()));
            } else if modified.elapsed().is_ok_and(|age| age > MAX_AGE) {
                drop(fs::remove_file(entry.path()));
            }
        }
        claims.sort();
        // Of two concurrent after-events, only one can remove a given file.
        Ok(claims.into_iter().rev().find_map(|(_, path)| {
            let record = serde_json::from_slice(&fs::read(&path).ok()?).ok()?;
            fs::remove_file(path).ok().map(|()| record)
        }))
    }

    fn build_key_path(&self, call: &Value) -> PathBuf {
        self.directory.join(self.hash_name("key", call))
    }

    fn hash_name(&self, prefix: &str, subject: &Value) -> String {
        let mut subject = subject.clone();
        subject.sort_all_objects();
        let (host, session) = (self.event.host.name(), &self.event.fields.session_id);
        let identity = serde_json::json!([host, session, subject]).to_string();
        format!("{prefix}-{}", hex::encode(Digest::from_parts(&[identity.as_bytes()]).0))
    }

    fn describe_error(&self, error: &io::Error) -> HookError {
        let directory = text::show(&self.directory.to_string_lossy());
        HookError(format!(
            "The state directory {directory} cannot be used: {error}. Fix that, or set XDG_STATE_HOME."
        ))
    }
}
