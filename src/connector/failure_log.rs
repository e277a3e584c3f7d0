//! The record of a failed call, for the administrator's log.

use crate::kernel::{Command, Declaration, ExecutionId};

/// A callback that logs each [`CallFailure`].
pub type FailureLog = Box<dyn Fn(&CallFailure<'_>) + Send + Sync>;

/// Why a call returned no facts or no result, for the administrator's log. It contains no
/// arguments, content or credentials.
pub struct CallFailure<'a> {
    pub(crate) tool: &'a str,
    pub(crate) step: &'static str,
    pub(crate) execution_id: Option<ExecutionId>,
    pub(crate) cause: &'a str,
}

impl<'a> CallFailure<'a> {
    pub(super) fn for_facts_read(operation: &'a Declaration, cause: &'a str) -> Self {
        Self { tool: &operation.tool, step: "facts", execution_id: None, cause }
    }

    pub(super) fn for_call(command: &'a Command, cause: &'a str) -> Self {
        let (tool, execution_id) = (&command.declaration().tool, Some(command.execution_id()));
        Self { tool, step: "call", execution_id, cause }
    }

    pub(super) fn for_settle(operation: &'a Declaration, id: ExecutionId, cause: &'a str) -> Self {
        Self { tool: &operation.tool, step: "settle", execution_id: Some(id), cause }
    }
}
