//! The sample systems: a case system and a fee ledger. Each checks the version, validates and
//! writes in one transaction, deduplicates by execution id, and supports fencing.

mod cases;
mod group_commit;
mod ledger;
mod records;

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, params};
use serde_json::{Map, Value};

#[cfg(test)]
pub use records::SampleEffect;
pub use records::{Records, RecordsError, SampleRecord};

use self::group_commit::GroupCommitter;
use self::records::{RecordRow, find_record, from_json, read_effects, to_json};
use super::{Behavior, BoxFuture, Connector, ConnectorError, Connectors};
use crate::kernel::{
    Command, Content, ContextEntry, Declaration, Effect, ExecutionId, ExecutionResult, Guarantees,
    Intent, Lookup, Observed, Record, ResourceContext,
};

/// How many of a record's latest effects reviewers see as context.
const CONTEXT_EFFECT_COUNT: usize = 20;

/// The names of the connectors whose data is in the workspace, and so in its backups.
pub(crate) const CONNECTOR_NAMES: [&str; 2] = ["sample-cases", "sample-ledger"];

/// The connectors `sample-cases` and `sample-ledger`, on one database.
pub fn create_connectors(records: &Arc<Records>) -> Connectors {
    let committer = Arc::new(GroupCommitter::new(records.clone()));
    let create_connector = |system| {
        Arc::new(Sample { records: records.clone(), committer: committer.clone(), system })
            as Arc<dyn Connector>
    };
    let [cases, ledger] = CONNECTOR_NAMES.map(str::to_owned);
    [(cases, create_connector(&cases::Cases)), (ledger, create_connector(&ledger::Ledger))].into()
}

/// The logic that differs between the case system and the ledger.
trait System: Send + Sync {
    /// Whether a record's id is one of this system's.
    fn owns_record(&self, id: &str) -> bool;

    /// Selects the facts that are relevant to the arguments in `content`.
    fn select_facts(&self, facts: Map<String, Value>, content: &Content) -> Map<String, Value>;

    /// Validates the write and applies it to `facts`. It may record the change in `effect`. An
    /// error is a reason code.
    fn write(
        &self,
        facts: &mut Map<String, Value>,
        version: i64,
        content: &Content,
        effect: &mut Effect,
    ) -> Result<(), &'static str>;

    /// Formats the `arguments` of an earlier effect as a context entry for reviewers.
    fn describe_effect(&self, arguments: &Value) -> ContextEntry;
}

#[derive(Clone)]
struct Sample {
    committer: Arc<GroupCommitter>,
    records: Arc<Records>,
    system: &'static dyn System,
}

impl Sample {
    fn find_record(
        &self,
        connection: &Connection,
        id: &str,
    ) -> rusqlite::Result<Option<RecordRow>> {
        if self.system.owns_record(id) { find_record(connection, id) } else { Ok(None) }
    }

    fn read_record(&self, content: &Content, with_context: bool) -> rusqlite::Result<Lookup> {
        let reader = self.records.lock_for_read();
        let Some((record, last)) = self.find_record(&reader, &content.resource)? else {
            return Ok(Lookup::NotFound);
        };
        let mut context = ResourceContext::default();
        if with_context {
            context.title = record.title;
            context.recent = read_effects(&reader, last, CONTEXT_EFFECT_COUNT)?
                .iter()
                .map(|effect| self.system.describe_effect(&effect.arguments))
                .collect();
        }
        let version = record.version.unwrap_or_default().to_string();
        Ok(Lookup::Found(Record {
            version,
            facts: self.system.select_facts(record.facts, content),
            context,
            text: None,
        }))
    }

    fn write(
        &self,
        connection: &Connection,
        command: &Command,
    ) -> rusqlite::Result<ExecutionResult> {
        let (id, content) = (command.execution_id().to_string(), command.content());
        if let Some(earlier) = find_execution_result(connection, &id)? {
            return Ok(earlier);
        }
        let Some((mut record, last)) = self.find_record(connection, &content.resource)? else {
            return Ok(ExecutionResult::Refused("RESOURCE_NOT_FOUND".into()));
        };
        let version = record.version.unwrap_or_default();
        if version.to_string() != command.expected_version() {
            return Ok(ExecutionResult::Conflict);
        }
        let mut effect = Effect::new(command.execution_id(), Observed::Applied);
        effect.version = Some((version + 1).to_string());
        if let Err(reason) = self.system.write(&mut record.facts, version, content, &mut effect) {
            return Ok(ExecutionResult::Refused(reason.into()));
        }
        connection
            .prepare_cached(
                "INSERT INTO executions (id, previous, arguments, receipt) VALUES (?, ?, ?, ?)",
            )?
            .execute(params![id, last, to_json(&content.arguments)?, to_json(&effect)?])?;
        connection
            .prepare_cached(
                "UPDATE records SET version = version + 1, facts = ?, last_effect = ? WHERE id = ?",
            )?
            .execute(params![to_json(&record.facts)?, connection.last_insert_rowid(), record.id])?;
        Ok(ExecutionResult::Completed(effect.into()))
    }
}

/// The stored result of the execution `id`, if it has been applied or fenced.
fn find_execution_result(
    connection: &Connection,
    id: &str,
) -> rusqlite::Result<Option<ExecutionResult>> {
    let read = |row: &rusqlite::Row<'_>| {
        Ok(if row.get(0)? {
            ExecutionResult::NotWritten
        } else {
            ExecutionResult::Completed(from_json(row, 1)?)
        })
    };
    connection
        .prepare_cached("SELECT receipt IS NULL, receipt FROM executions WHERE id = ?")?
        .query_row([id], read)
        .optional()
}

impl Connector for Sample {
    fn check(&self, operation: &Declaration) -> Result<(), ConnectorError> {
        if operation.reads_text() {
            let message = "`review` uses {$current}, but a sample system has no text; name an argument instead";
            return Err(ConnectorError::InvalidOperation(message.into()));
        }
        if operation.writes && operation.arguments.resource.is_some() {
            return Ok(());
        }
        let message = "a sample system needs `writes = true` and an `arguments.resource`";
        Err(ConnectorError::InvalidOperation(message.into()))
    }

    fn guarantees(&self, _: &Declaration) -> Guarantees {
        Guarantees { checks_versions: true, deduplicates: true, fences: true }
    }

    fn behavior(&self, operation: &Declaration) -> Behavior {
        Behavior { appends: operation.arguments.key.is_none(), ..Behavior::default() }
    }

    fn is_in_process(&self) -> bool {
        true
    }

    /// Reads inline, since an indexed read in WAL mode does not wait for a writer.
    fn read_facts<'a>(&'a self, intent: &'a Intent, with_context: bool) -> BoxFuture<'a, Lookup> {
        Box::pin(async move {
            self.read_record(intent.content(), with_context).unwrap_or(Lookup::Unavailable)
        })
    }

    fn apply(&self, command: Command) -> BoxFuture<'_, ExecutionResult> {
        let sample = self.clone();
        Box::pin(
            self.committer.commit(Box::new(move |connection| sample.write(connection, &command))),
        )
    }

    fn settle<'a>(
        &'a self,
        execution: ExecutionId,
        _: Option<&'a Intent>,
    ) -> BoxFuture<'a, ExecutionResult> {
        let id = execution.to_string();
        Box::pin(self.committer.commit(Box::new(move |connection| {
            // The fence: a row without a receipt stops a later `apply` with this execution id.
            connection
                .prepare_cached("INSERT OR IGNORE INTO executions (id) VALUES (?)")?
                .execute([&id])?;
            Ok(find_execution_result(connection, &id)?.unwrap_or(ExecutionResult::Unknown))
        })))
    }
}
