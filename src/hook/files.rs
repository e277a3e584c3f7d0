//! Reads what a review needs from the agent's file system.

use std::fs;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use super::HookError;
use crate::text;

/// The limit on an existing file's text in a proposal, which has at most 1 MiB in all.
const MAX_TEXT_BYTES: u64 = 256 << 10;

/// What a write would replace.
pub(super) enum ExistingFile {
    Absent,
    Text(String),
    /// It is not a regular UTF-8 file of at most `MAX_TEXT_BYTES`. The value describes it.
    Opaque(String),
}

/// Joins `path` to `directory`, removes `.` and `..` as the hosts do, and then resolves symbolic
/// links. A policy's prefix match on the result therefore applies to the real target.
pub(super) fn resolve_path(directory: &str, path: &str) -> Result<String, HookError> {
    let to_error = |cause: &dyn ToString| {
        let (path, cause) = (text::show(path), cause.to_string());
        HookError(format!("The path `{path}` cannot be resolved: {cause}."))
    };
    let mut normalized = PathBuf::new();
    for component in Path::new(directory).join(path).components() {
        match component {
            Component::ParentDir if normalized.is_symlink() => {
                return Err(to_error(&"it has `..` after a symbolic link, which is ambiguous"));
            }
            Component::ParentDir => drop(normalized.pop()),
            other => normalized.push(other),
        }
    }
    if !normalized.is_absolute() {
        return Err(to_error(&"it needs an absolute `cwd`"));
    }
    // A host may rewrite each of these, and so use another path than the reviewed one.
    // JavaScript's `trim` also removes U+FEFF.
    let trimmed =
        path.trim_matches(|character: char| character.is_whitespace() || character == '\u{feff}');
    if path.split('/').next() == Some("~") || trimmed != path || path.contains('\0') {
        return Err(to_error(&"it has a leading `~`, outer white space or a zero byte"));
    }
    let existing = normalized.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok());
    let existing = existing.unwrap_or(&normalized);
    let mut resolved = existing.canonicalize().map_err(|error| to_error(&error))?;
    resolved.extend(normalized.components().skip(existing.components().count()));
    resolved.into_os_string().into_string().map_err(|_| to_error(&"its target is not UTF-8"))
}

pub(super) fn read_existing_file(path: &str) -> ExistingFile {
    let read = || {
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() {
            return Ok(ExistingFile::Opaque("something that is not a regular file".into()));
        }
        let mut bytes = Vec::new();
        fs::File::open(path)?.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
        Ok::<_, io::Error>(match String::from_utf8(bytes) {
            Ok(text) if text.len() as u64 <= MAX_TEXT_BYTES => ExistingFile::Text(text),
            _ => {
                ExistingFile::Opaque(format!("a large or binary file of {} bytes", metadata.len()))
            }
        })
    };
    read().unwrap_or_else(|error| match error.kind() {
        io::ErrorKind::NotFound => ExistingFile::Absent,
        kind => ExistingFile::Opaque(format!("a file that cannot be read: {kind}")),
    })
}
