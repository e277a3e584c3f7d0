//! Avoids compiling an operation whose declaration and policy have not changed.
//!
//! Within a process, compiled operations are reused. Across processes, `run/operations.validated`
//! lists the sources that this executable has compiled without an error. Those are compiled on first
//! use, and all others at load, so the set of disabled operations is always known at load. If no
//! connector or policy has changed either, an operation's file is not even parsed before its first use.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::config::{self, Files};
use super::{RUN_DIRECTORY, directory, policies};
use crate::kernel::{Declaration, Digest, Operation, OperationError, OperationSummary};

const VALIDATED_FILE: &str = "operations.validated";

/// The summary and the source hash of each operation that loaded and passed its connector's check.
/// The key is the hash of its path, its text, and every connector and policy.
type CheckedOperations = BTreeMap<Digest, (OperationSummary, Digest)>;

/// Operations by their source hash, which covers the operation's file and its policy.
#[derive(Default)]
pub(super) struct OperationCache {
    operations: Mutex<HashMap<Digest, Arc<Operation>>>,
    /// The source hashes in [`VALIDATED_FILE`].
    validated: BTreeSet<Digest>,
    /// The entries in [`VALIDATED_FILE`].
    checked: CheckedOperations,
    /// The entries that were recorded since the last save.
    recorded: Mutex<CheckedOperations>,
}

impl OperationCache {
    /// A cache with the validated sources of the workspace in `directory`. A list that is missing,
    /// corrupt or from another executable counts as empty.
    pub fn load(directory: &Path) -> Self {
        let read_validated = || {
            let bytes = fs::read(build_path(directory)).ok()?;
            let (executable_id, validated, checked): (String, _, _) =
                rmp_serde::from_slice(&bytes).ok()?;
            (executable_id == read_executable_id()?).then_some((validated, checked))
        };
        let (validated, checked) = read_validated().unwrap_or_default();
        Self { validated, checked, ..Self::default() }
    }

    /// Returns the operation in `text` and its source hash, without parsing it, if `key` was recorded.
    pub fn find_checked(
        &self,
        key: Digest,
        text: &str,
        files: &Files,
    ) -> Option<(Arc<Operation>, Digest)> {
        let (summary, source_hash) = self.checked.get(&key)?;
        if let Some(operation) = self.operations.lock().get(source_hash) {
            return Some((operation.clone(), *source_hash));
        }
        // An operation with the built-in policy has no such file, and takes the slower path.
        let policy = config::get_text(files, &policies::format_path(&summary.policy_file)).ok()?;
        let text = text.to_owned();
        let parse = move || toml::from_str(&text).ok();
        let operation = Arc::new(Operation::new_unparsed(
            summary.clone(),
            parse,
            &policy.replace("\r\n", "\n"),
        ));
        self.operations.lock().insert(*source_hash, operation.clone());
        Some((operation, *source_hash))
    }

    /// Records under `key` an operation and its source hash, after it has passed every check.
    pub fn record_checked(&self, key: Digest, (operation, source_hash): &(Arc<Operation>, Digest)) {
        let entry = (operation.summary().clone(), *source_hash);
        self.recorded.lock().insert(key, entry);
    }

    /// The operation for `declaration` and `policy`, whose source hash is `source_hash`.
    pub fn get_or_compile(
        &self,
        source_hash: Digest,
        declaration: Declaration,
        policy: &str,
    ) -> Result<Arc<Operation>, OperationError> {
        if let Some(operation) = self.operations.lock().get(&source_hash) {
            return Ok(operation.clone());
        }
        let operation = Arc::new(match self.validated.contains(&source_hash) {
            true => Operation::new_lazy(declaration, policy),
            false => Operation::compile(declaration, policy)?,
        });
        self.operations.lock().insert(source_hash, operation.clone());
        Ok(operation)
    }

    /// Drops each operation that nothing else references.
    pub fn evict_unused(&self) {
        self.operations.lock().retain(|_, operation| Arc::strong_count(operation) > 1);
    }

    /// Records the cached operations as validated, in the workspace in `directory`. A write error is
    /// ignored, because it only makes the next process compile them again.
    pub fn save(&mut self, directory: &Path) {
        let validated: BTreeSet<Digest> = self.operations.lock().keys().copied().collect();
        let checked = std::mem::take(self.recorded.get_mut());
        let has_new_key = checked.keys().any(|key| !self.checked.contains_key(key));
        if (has_new_key || !validated.is_subset(&self.validated))
            && let Some(executable_id) = read_executable_id()
            && let Ok(bytes) = rmp_serde::to_vec(&(executable_id, &validated, &checked))
        {
            drop(directory::write_cache_file(&build_path(directory), &bytes));
        }
        (self.validated, self.checked) = (validated, checked);
    }
}

fn build_path(directory: &Path) -> PathBuf {
    directory.join(RUN_DIRECTORY).join(VALIDATED_FILE)
}

/// Identifies this build, since another build may accept different schemas and policies.
fn read_executable_id() -> Option<String> {
    let metadata = fs::metadata(std::env::current_exe().ok()?).ok()?;
    let (size, mtime) = (metadata.size(), (metadata.mtime(), metadata.mtime_nsec()));
    Some(format!("{} {size} {mtime:?}", env!("CARGO_PKG_VERSION")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::gateway::Config;
    use crate::kernel::{Proposal, Registry};
    use crate::workspace::loader::ReloadingConfig;
    use crate::workspace::{Workspace, sample};

    fn list_compiled_tools(config: &Config) -> Vec<&str> {
        let compiled = config.registry.iter().filter(|operation| operation.is_compiled());
        compiled.map(|operation| operation.declaration().tool.as_str()).collect()
    }

    #[test]
    fn only_changed_or_used_operations_are_compiled() {
        let directory = tempfile::tempdir().unwrap();
        let workspace = Workspace::init(directory.path()).unwrap();
        assert_eq!(list_compiled_tools(&workspace.load_config().unwrap()).len(), 2);
        let mut source = ReloadingConfig::new(&workspace).unwrap();
        assert!(list_compiled_tools(&source.load().unwrap()).is_empty());

        let path = directory.path().join("policy/reverse_fee.cedar");
        fs::write(&path, fs::read_to_string(&path).unwrap() + "// Edited.\n").unwrap();
        assert_eq!(list_compiled_tools(&source.load().unwrap()), ["reverse_fee"]);

        let config = workspace.load_config().unwrap();
        let arguments =
            json!({"caseId": "case-204", "noteKind": "status-update", "noteText": "Text."});
        assert!(config.registry.validate(&Proposal::new("case.add-note", arguments)).is_ok());
        assert_eq!(list_compiled_tools(&config), ["case.add-note"]);
    }

    #[test]
    fn an_unchanged_operation_is_parsed_on_first_use_unless_a_dependency_has_changed() {
        let directory = tempfile::tempdir().unwrap();
        let workspace = Workspace::init(directory.path()).unwrap();
        let write_file = |name: &str, text: &str| workspace.write_file(name, text, true).unwrap();
        let settings = "kind = 'http'\nurl = 'http://127.0.0.1:1'\n";
        write_file("connectors/web.toml", settings);
        let operation = "tool = 'ping'\ndescription = 'Pings.'\nconnector = 'web'\npolicy.shared = 'web.cedar'\nhttp.call = { method = 'POST', path = '/', body = { a = 1 } }";
        write_file("operations/ping.toml", operation);
        write_file("policy/web.cedar", policies::get_default_text(true));
        let load_operation = || workspace.load_config().unwrap().registry.get("ping").cloned();

        let (first, second) = (load_operation().unwrap(), load_operation().unwrap());
        assert_eq!((first.is_parsed(), second.is_parsed()), (true, false));
        assert_eq!(json!(first.declaration()), json!(second.declaration()));

        write_file("policy/ping.cedar", policies::get_default_text(true));
        assert_eq!(load_operation().unwrap().summary().policy_file, "ping.cedar");
        write_file("connectors/web.toml", &format!("{settings}headers.Content-Type = 'text/csv'"));
        assert!(load_operation().is_none());
    }

    #[test]
    fn a_lazy_operation_that_does_not_compile_rejects_every_call() {
        let text = &sample::files()["operations/case.add-note.toml"];
        let operation = Operation::new_lazy(toml::from_str(text).unwrap(), "permit (");
        let mut registry = Registry::default();
        assert!(registry.add(Arc::new(operation)).is_ok());
        let result = registry.validate(&Proposal::new("case.add-note", json!({})));
        assert_eq!(result.err().unwrap().reason, "gateway.configuration.invalid");
    }
}
