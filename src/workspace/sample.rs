//! The sample workspace that `init` writes and a sandbox starts from.

use std::io;
use std::path::Path;

use super::config::{PRINCIPALS, SETTINGS};
use super::{ConfigError, Files, RECORDS, WorkspaceError};
use crate::connector::sample::{Records, RecordsError};

macro_rules! embed_files {
    ($($path:literal),*) => { [$(($path, include_str!(concat!("sample/", $path)))),*] };
}

/// The sample's configuration, principals, operations, policies and their examples.
pub fn files() -> Files {
    embed_files!(
        "countersign.toml",
        "principals.toml",
        "operations/case.add-note.toml",
        "operations/reverse_fee.toml",
        "policy/case.add-note.cedar",
        "policy/case.add-note.examples.toml",
        "policy/reverse_fee.cedar",
        "policy/reverse_fee.examples.toml"
    )
    .into_iter()
    .map(|(path, text)| (path.to_owned(), text.to_owned()))
    .collect()
}

/// The configuration of `init --empty`: the sample's settings, and no principal or operation.
pub(super) fn build_empty_files() -> Files {
    Files::from([
        (SETTINGS.into(), include_str!("sample/countersign.toml").into()),
        (PRINCIPALS.into(), include_str!("sample/empty-principals.toml").into()),
    ])
}

/// Whether the workspace in `directory` has the sample systems' database, which is optional. A path
/// that cannot be examined counts as present, so that opening it reports the error.
pub(super) fn has_records(directory: &Path) -> bool {
    let metadata = directory.join(RECORDS).symlink_metadata();
    !metadata.is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// The error of an operation on a sample system, in a workspace without their database.
pub(super) fn create_missing_records_error() -> ConfigError {
    let message = "the file is missing, so the workspace has no sample systems; delete the operations that use them, or run `countersign restore BACKUP`";
    ConfigError::new(RECORDS, message)
}

pub(super) fn import_records(records: &Records) -> Result<(), WorkspaceError> {
    let parse = |line| serde_json::from_str(line).map_err(|_| RecordsError::Invalid);
    Ok(records.import(include_str!("sample/records.jsonl").lines().map(parse)).map(drop)?)
}
