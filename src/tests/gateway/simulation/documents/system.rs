//! A document store that is outside the workspace, so a restore does not undo its effects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use countersign::connector::{Behavior, BoxFuture, Connector, ConnectorError};
use countersign::kernel::*;
use countersign::workspace::{Files, Sandbox, sample};
use serde_json::json;

use crate::fixture::SandboxFixture;
use crate::spy::Spy;

/// Writes to this document need an acknowledgment.
pub const GUARDED: &str = "guarded";
pub const UNGUARDED: &str = "unguarded";

const POLICY: &str = r#"
permit (principal, action == Action::"propose", resource);
@outcome("AcknowledgmentRequired") @reason("ACKNOWLEDGMENT_REQUIRED") @says("It is guarded.")
forbid (principal, action == Action::"propose", resource)
when { resource.id == "guarded" } unless { context.acknowledged };"#;

/// One change of a document. Its version is its index in the history plus one.
#[derive(Clone, Debug)]
pub struct Revision {
    /// `None` for a colleague's change.
    pub execution: Option<ExecutionId>,
    pub text: String,
    pub overwrites: bool,
}

#[derive(Default)]
pub struct SystemState {
    pub histories: BTreeMap<String, Vec<Revision>>,
    pub fenced: BTreeSet<ExecutionId>,
    /// If true, `read_facts` returns `Unavailable` and `settle` returns `Unknown`.
    pub is_down: bool,
    /// If true, the system checks no version, does not deduplicate, and cannot settle an execution.
    pub is_weak: bool,
    /// If true, the connector declares a fence but no deduplication.
    pub lacks_deduplication: bool,
    /// If true, the connector reports that each gateway process has its own instance of the system.
    pub is_per_process: bool,
    /// A planted bug: the connector does not report that `put` overwrites.
    pub hides_overwrites: bool,
    /// The next write is refused with this `Retry-After`, in seconds.
    pub retry_after: Option<u32>,
}

#[derive(Clone, Default)]
pub struct DocumentSystem(Arc<Mutex<SystemState>>);

fn format_operation(tool: &str) -> String {
    format!(
        r#"tool = "{tool}"
name = "{tool}"
description = "Writes a document."
consequence = "Writes a document."
writes = true
connector = "documents"
execution_audience = "documents"
acknowledgment_audience = "documents-ack"
schema_versions = [1]
canonicalization.rule = "json-v1"
policy = {{ file = "documents.cedar", id = "documents", version = "1" }}
reasons = {{ allowed = "ALLOWED", not_permitted = "NOT_PERMITTED" }}
external = {{ ALLOWED.message = "Written.", NOT_PERMITTED.message = "Not permitted." }}
[arguments]
resource = "id"
text = "text"
schema = {{ type = "object", additionalProperties = false, required = ["id", "text"], properties = {{ id.type = "string", text.type = "string" }} }}
"#
    )
}

/// A proposal for `put` or `append`, whose key is its text.
pub fn create_proposal(tool: &str, id: &str, text: &str) -> serde_json::Value {
    json!({"type": "call", "id": text, "name": tool, "arguments": {"id": id, "text": text}})
}

/// The sample's principals, and the operations `put` and `append`.
pub fn create_files() -> Files {
    let mut files = sample::files();
    files.retain(|name, _| !name.contains('/'));
    files.insert("policy/documents.cedar".into(), POLICY.into());
    for tool in ["put", "append"] {
        files.insert(format!("operations/{tool}.toml"), format_operation(tool));
    }
    files
}

impl DocumentSystem {
    /// Creates a sandbox whose operations write to this system.
    pub fn create_fixture(&self, seed: u64) -> SandboxFixture {
        let connector = Arc::new(self.clone()) as Arc<dyn Connector>;
        let location = countersign::store::testing::create_postgres_location();
        let sandbox = Sandbox::with_store(location, seed, create_files(), |_| {
            [("documents".into(), connector)].into()
        });
        SandboxFixture { sandbox: sandbox.unwrap(), spy: Spy::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, SystemState> {
        self.0.try_lock().unwrap()
    }

    pub fn change_as_colleague(&self, id: &str) {
        let revision = Revision { execution: None, text: "colleague".into(), overwrites: false };
        self.state().histories.entry(id.into()).or_default().push(revision);
    }

    pub fn list_texts(&self, id: &str) -> Vec<String> {
        let history = self.state().histories.get(id).cloned().unwrap_or_default();
        history.into_iter().map(|revision| revision.text).collect()
    }
}

impl SystemState {
    fn get_version(&self, id: &str) -> String {
        self.histories.get(id).map_or(0, Vec::len).to_string()
    }

    pub fn has_applied(&self, execution: ExecutionId) -> bool {
        self.histories.values().flatten().any(|revision| revision.execution == Some(execution))
    }
}

fn build_completed_result(execution: ExecutionId) -> ExecutionResult {
    ExecutionResult::Completed(Effect::new(execution, Observed::Applied).into())
}

impl Connector for DocumentSystem {
    fn check(&self, _: &Declaration) -> Result<(), ConnectorError> {
        Ok(())
    }

    fn guarantees(&self, _: &Declaration) -> Guarantees {
        let is_strong = !self.state().is_weak;
        let deduplicates = is_strong && !self.state().lacks_deduplication;
        Guarantees { checks_versions: is_strong, deduplicates, fences: is_strong }
    }

    fn behavior(&self, operation: &Declaration) -> Behavior {
        let overwrites = operation.tool == "put" && !self.state().hides_overwrites;
        Behavior { overwrites, is_per_process: self.state().is_per_process, ..Behavior::default() }
    }

    fn read_facts<'a>(&'a self, intent: &'a Intent, _: bool) -> BoxFuture<'a, Lookup> {
        Box::pin(async move {
            let state = self.state();
            let version = state.get_version(&intent.content().resource);
            match state.is_down {
                true => Lookup::Unavailable,
                false => Lookup::Found(Record { version, ..Record::default() }),
            }
        })
    }

    fn apply(&self, command: Command) -> BoxFuture<'_, ExecutionResult> {
        Box::pin(async move {
            let (mut state, execution, content) =
                (self.state(), command.execution_id(), command.content());
            if let Some(seconds) = state.retry_after.take() {
                return ExecutionResult::RetryAfter(seconds);
            }
            if !state.is_weak {
                if state.has_applied(execution) {
                    return build_completed_result(execution);
                } else if state.fenced.contains(&execution) {
                    return ExecutionResult::NotWritten;
                } else if state.get_version(&content.resource) != command.expected_version() {
                    return ExecutionResult::Conflict;
                }
            }
            state.histories.entry(content.resource.clone()).or_default().push(Revision {
                execution: Some(execution),
                text: content.string("text").into(),
                overwrites: content.tool == "put",
            });
            build_completed_result(execution)
        })
    }

    fn settle<'a>(
        &'a self,
        execution: ExecutionId,
        _: Option<&'a Intent>,
    ) -> BoxFuture<'a, ExecutionResult> {
        Box::pin(async move {
            let mut state = self.state();
            if state.is_down || state.is_weak {
                ExecutionResult::Unknown
            } else if state.has_applied(execution) {
                build_completed_result(execution)
            } else {
                state.fenced.insert(execution);
                ExecutionResult::NotWritten
            }
        })
    }
}
