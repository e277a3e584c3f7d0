//! The connector that a sandbox uses for every system other than the samples. It accesses only the
//! sandbox's records.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::record_text;
use crate::connector::sample::{Records, RecordsError};
use crate::connector::{Behavior, BindingCache, BoxFuture, Connector, ConnectorError, http};
use crate::kernel::{
    Command, Declaration, Effect, ExecutionId, ExecutionResult, FactsText, Guarantees, Intent,
    Lookup, Observed, Record, ResourceContext,
};

/// Reads facts from `records`. A write increments the record's version, and applies the operation's
/// diffs to the record's text.
pub(super) struct StubConnector {
    records: Arc<Records>,
    bindings: BindingCache<http::Binding>,
    /// The result of each execution, with its resource id if it wrote.
    executions: Mutex<BTreeMap<ExecutionId, (ExecutionResult, Option<String>)>>,
}

impl StubConnector {
    pub fn new(records: Arc<Records>) -> Self {
        Self { records, bindings: BindingCache::default(), executions: Mutex::default() }
    }

    /// How many writes a resource has had, or all resources.
    pub fn count_effects(&self, resource: Option<&str>) -> usize {
        let executions = self.executions.lock();
        let written = executions.values().filter_map(|(_, written)| written.as_deref());
        written.filter(|written| resource.is_none_or(|resource| resource == *written)).count()
    }

    fn read_record(&self, intent: &Intent) -> Lookup {
        match self.records.get_record(&intent.content().resource) {
            Ok(record) => Lookup::Found(Record {
                text: (intent.declaration().reads_text())
                    .then(|| FactsText::new(record_text::get_text(&record))),
                version: record.version.unwrap_or_default().to_string(),
                facts: record.facts,
                context: ResourceContext { title: record.title, ..ResourceContext::default() },
            }),
            Err(RecordsError::NotFound)
                if intent.declaration().facts.is_empty() && !intent.declaration().reads_text() =>
            {
                Lookup::Found(Record::default())
            }
            Err(RecordsError::NotFound) => Lookup::NotFound,
            Err(_) => Lookup::Unavailable,
        }
    }

    fn write(&self, command: &Command) -> ExecutionResult {
        let checks = self.guarantees(command.declaration()).checks_versions;
        if let Lookup::Found(record) = self.read_record(command.intent())
            && checks
            && !command.matches_expected_state(Some(&record))
        {
            return ExecutionResult::Conflict;
        }
        match command.declaration().writes.then(|| record_text::apply_write(&self.records, command))
        {
            None | Some(Ok(()) | Err(RecordsError::NotFound)) => ExecutionResult::Completed(
                Effect::new(command.execution_id(), Observed::Applied).into(),
            ),
            Some(Err(_)) => ExecutionResult::NotWritten,
        }
    }
}

impl Connector for StubConnector {
    fn check(&self, _: &Declaration) -> Result<(), ConnectorError> {
        Ok(())
    }

    fn guarantees(&self, operation: &Declaration) -> Guarantees {
        self.bindings.get_or_parse(operation).map_or_default(|binding| binding.guarantees())
    }

    fn behavior(&self, operation: &Declaration) -> Behavior {
        match self.bindings.get_or_parse(operation) {
            Ok(binding) => binding.behavior(),
            Err(_) => Behavior { overwrites: operation.mcp.is_some(), ..Behavior::default() },
        }
    }

    fn read_facts<'a>(&'a self, intent: &'a Intent, _: bool) -> BoxFuture<'a, Lookup> {
        Box::pin(async move { self.read_record(intent) })
    }

    fn apply(&self, command: Command) -> BoxFuture<'_, ExecutionResult> {
        Box::pin(async move {
            let mut executions = self.executions.lock();
            let (execution_result, _) =
                executions.entry(command.execution_id()).or_insert_with(|| {
                    let execution_result = self.write(&command);
                    let wrote = command.declaration().writes
                        && matches!(execution_result, ExecutionResult::Completed(_));
                    (execution_result, wrote.then(|| command.content().resource.clone()))
                });
            execution_result.clone()
        })
    }

    fn settle<'a>(
        &'a self,
        execution: ExecutionId,
        intent: Option<&'a Intent>,
    ) -> BoxFuture<'a, ExecutionResult> {
        Box::pin(async move {
            // A system that keeps no record of execution ids cannot report the result of one.
            if !intent.is_some_and(|intent| self.guarantees(intent.declaration()).deduplicates) {
                return ExecutionResult::Unknown;
            }
            self.executions
                .lock()
                .entry(execution)
                .or_insert((ExecutionResult::NotWritten, None))
                .0
                .clone()
        })
    }
}
