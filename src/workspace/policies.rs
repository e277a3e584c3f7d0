//! Selects an operation's policy: its own file, a file that it shares, or the built-in policy.

use std::collections::BTreeMap;

use super::config::{self, ConfigError, Files};
use crate::kernel::Declaration;

/// The end of the stem of a shared read policy's file name.
const READS_SUFFIX: &str = ".reads";

/// The text of the default policy. Everyone may propose, and a write needs an acknowledgment.
pub(super) fn get_default_text(writes: bool) -> &'static str {
    match writes {
        true => include_str!("setup/templates/write.cedar"),
        false => include_str!("setup/templates/read.cedar"),
    }
}

/// The workspace path of the policy `file`.
pub(super) fn format_path(file: &str) -> String {
    format!("policy/{file}")
}

/// The default of `policy.file` for the operation at `operation_path`: an existing policy that is
/// named after the operation, or else `policy.shared`. `None` selects the built-in policy.
pub(super) fn select_default_file(
    files: &Files,
    operation_path: &str,
    declaration: &Declaration,
) -> Option<String> {
    find_implicit_file(files, operation_path, declaration)
        .or_else(|| declaration.policy.shared.clone())
}

/// Returns the policy in `files` that applies only because it is named after the operation.
fn find_implicit_file(
    files: &Files,
    operation_path: &str,
    declaration: &Declaration,
) -> Option<String> {
    let stem = operation_path.strip_circumfix("operations/", ".toml");
    let names = match &declaration.policy.shared {
        _ if !declaration.policy.file.is_empty() => return None,
        None => [stem, Some(declaration.tool.as_str())],
        // A server chooses an imported tool's name, which must not select another's policy.
        Some(_) => [stem.filter(|stem| !stem.ends_with(READS_SUFFIX)), None],
    };
    (names.into_iter().flatten())
        .map(|name| format!("{name}.cedar"))
        .find(|file| files.contains_key(&format_path(file)))
}

/// Returns the tool of the operation at `operation_path` and the path of its implicit policy, if it
/// has one.
pub(super) fn find_implicit_policy(
    files: &Files,
    operation_path: &str,
) -> Option<(String, String)> {
    let declaration: Declaration = config::parse(files, operation_path).ok()?;
    let file = find_implicit_file(files, operation_path, &declaration)?;
    Some((declaration.tool, format_path(&file)))
}

/// Returns an error, by the operation's path in `files`, for each operation that had an implicit
/// policy in `previous` and would now fall back to a shared or the built-in one, which may allow more.
/// The error names the operation's path in `previous`, so that the history keeps that text.
pub(super) fn find_fallback_errors(
    files: &Files,
    previous: &Files,
) -> BTreeMap<String, ConfigError> {
    let has_removed_policy =
        previous.keys().any(|path| path.ends_with(".cedar") && !files.contains_key(path));
    let find_fallback_tool = |path: &str| {
        let declaration: Declaration = config::parse(files, path).ok()?;
        let falls_back = declaration.policy.file.is_empty()
            && find_implicit_file(files, path, &declaration).is_none();
        falls_back.then_some(declaration.tool)
    };
    let fallback_paths_by_tool = std::cell::LazyCell::new(|| {
        let paths = config::list_operation_files(files);
        BTreeMap::from_iter(paths.filter_map(|path| Some((find_fallback_tool(path)?, path))))
    });
    let find_error = |old_path: &String| {
        let (tool, policy_path) = find_implicit_policy(previous, old_path)?;
        let path = match files.contains_key(old_path) {
            true => find_fallback_tool(old_path).map(|_| old_path)?,
            false => *fallback_paths_by_tool.get(&tool)?,
        };
        let message = format!(
            "its policy `{policy_path}` no longer applies after a removal or a rename, and the \
             default may allow more; undo that, or set `policy.file` in {path}"
        );
        Some((path.clone(), ConfigError::new(old_path, message)))
    };
    config::list_operation_files(previous)
        .filter(|path| has_removed_policy || files.get(*path) != previous.get(*path))
        .filter_map(find_error)
        .collect()
}

/// The path of the policy of the loaded `declaration`, or a description of the built-in policy.
pub(super) fn describe_source(declaration: &Declaration) -> String {
    match declaration.policy.file.as_str() {
        "" => "the built-in policy".into(),
        file => format_path(file),
    }
}

/// The text of the policy of the loaded `declaration`.
pub(super) fn get_text<'a>(
    files: &'a Files,
    declaration: &Declaration,
) -> Result<&'a str, ConfigError> {
    match declaration.policy.file.as_str() {
        "" => Ok(get_default_text(declaration.writes)),
        file => config::get_text(files, &format_path(file)),
    }
}

/// The policy that all reads, or all writes, of one import share.
pub(super) struct SharedPolicy {
    /// The value of `policy.shared`.
    pub file: String,
    writes: bool,
}

impl SharedPolicy {
    pub fn new(connector: &str, writes: bool) -> Self {
        let suffix = if writes { ".writes" } else { READS_SUFFIX };
        Self { file: format!("{connector}{suffix}.cedar"), writes }
    }

    pub fn path(&self) -> String {
        format_path(&self.file)
    }

    /// The line of an operation's file that selects this policy.
    pub fn format_key(&self) -> String {
        format!("policy.shared = {}", toml::Value::from(self.file.as_str()))
    }

    /// The text of a new file at [`Self::path`].
    pub fn generate_text(&self) -> String {
        let heading = "// Shared by each operation that names this file as `policy.shared`; `context.tool` tells them apart.\n\
            // A file policy/NAME.cedar replaces it for operations/NAME.toml.\n";
        format!("{heading}{}", get_default_text(self.writes))
    }
}
