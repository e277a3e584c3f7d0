//! A connector wrapper that records the gateway's calls to the sample systems, and injects faults.

use std::sync::{Arc, Mutex, MutexGuard};

use countersign::connector::{BoxFuture, Connector, ConnectorError, Connectors};
use countersign::kernel::{
    Command, Declaration, Digest, ExecutionId, ExecutionResult, Guarantees, Intent, Lookup, Record,
};

/// A command that reached a system.
#[derive(Clone, Debug)]
pub struct Applied {
    pub execution: ExecutionId,
    pub digest: Digest,
    pub expected_version: String,
    /// The resource immediately before the command was applied.
    pub before: Option<Record>,
    pub execution_result: ExecutionResult,
}

#[derive(Default)]
pub struct Log {
    pub fact_read_count: usize,
    pub applied: Vec<Applied>,
    /// If true, `read_facts` returns `Unavailable` and `settle` returns `Unknown`.
    pub is_down: bool,
    /// If true, the connectors declare no guarantees, and `settle` returns `NotWritten` with no fence.
    pub has_no_guarantees: bool,
    /// If true, `is_in_process` returns false.
    pub is_external: bool,
    /// The `output` of each completed effect.
    pub output: serde_json::Value,
}

#[derive(Clone, Default)]
pub struct Spy(Arc<Mutex<Log>>);

impl Spy {
    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.0.try_lock().unwrap()
    }

    pub fn wrap(&self, connectors: Connectors) -> Connectors {
        let wrap_connector =
            |inner| Arc::new(SpyConnector { inner, spy: self.clone() }) as Arc<dyn Connector>;
        connectors.into_iter().map(|(name, inner)| (name, wrap_connector(inner))).collect()
    }
}

struct SpyConnector {
    inner: Arc<dyn Connector>,
    spy: Spy,
}

impl Connector for SpyConnector {
    fn check(&self, operation: &Declaration) -> Result<(), ConnectorError> {
        self.inner.check(operation)
    }

    fn guarantees(&self, operation: &Declaration) -> Guarantees {
        if self.spy.log().has_no_guarantees {
            Guarantees::default()
        } else {
            self.inner.guarantees(operation)
        }
    }

    fn is_in_process(&self) -> bool {
        !self.spy.log().is_external
    }

    fn read_facts<'a>(&'a self, intent: &'a Intent, with_context: bool) -> BoxFuture<'a, Lookup> {
        Box::pin(async move {
            self.spy.log().fact_read_count += 1;
            let is_down = self.spy.log().is_down;
            if is_down {
                Lookup::Unavailable
            } else {
                self.inner.read_facts(intent, with_context).await
            }
        })
    }

    fn apply(&self, command: Command) -> BoxFuture<'_, ExecutionResult> {
        Box::pin(async move {
            let before = match self.inner.read_facts(command.intent(), false).await {
                Lookup::Found(record) => Some(record),
                _ => None,
            };
            let (execution, digest) = (command.execution_id(), command.digest());
            let expected_version = command.expected_version().to_owned();
            let mut execution_result = self.inner.apply(command).await;
            if let ExecutionResult::Completed(effect) = &mut execution_result {
                effect.output = self.spy.log().output.clone();
            }
            let applied = Applied {
                execution,
                digest,
                expected_version,
                before,
                execution_result: execution_result.clone(),
            };
            self.spy.log().applied.push(applied);
            execution_result
        })
    }

    fn settle<'a>(
        &'a self,
        execution: ExecutionId,
        intent: Option<&'a Intent>,
    ) -> BoxFuture<'a, ExecutionResult> {
        Box::pin(async move {
            let is_down = self.spy.log().is_down;
            let has_no_guarantees = self.spy.log().has_no_guarantees;
            match (is_down, has_no_guarantees) {
                (true, _) => ExecutionResult::Unknown,
                // It reports no write, but does not fence out a delayed command.
                (_, true) => ExecutionResult::NotWritten,
                _ => self.inner.settle(execution, intent).await,
            }
        })
    }
}
