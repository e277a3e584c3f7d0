//! Resends a call after a reply that proves that it was not applied. The execution id stays the
//! same, so no new acknowledgment is needed.

use std::time::Duration;

use super::Connector;
use crate::kernel::{Command, ExecutionResult, Lookup};

/// The maximum number of resends of one request.
pub(super) const MAX_RESENDS: usize = 2;
/// The maximum total delay between those resends. The engine handles longer delays.
pub(super) const MAX_RESEND_DELAY: Duration = Duration::from_secs(5);

/// The result of sending a call once.
pub(super) struct SendResult {
    /// The result to report if the call is not resent.
    pub execution_result: ExecutionResult,
    /// The delay before a resend. It is set only if the call was certainly not applied.
    pub resend_delay: Option<Duration>,
}

impl SendResult {
    pub fn resendable(execution_result: ExecutionResult) -> Self {
        Self { execution_result, resend_delay: Some(Duration::ZERO) }
    }

    /// The result of a refusal with `Retry-After`. A read has already waited for a short `delay`
    /// in the HTTP client.
    pub fn throttled(delay: Duration, command: &Command) -> Self {
        let seconds = u32::try_from(delay.as_millis().div_ceil(1000)).unwrap_or(u32::MAX);
        let resend_delay = command.declaration().writes.then_some(delay);
        Self { execution_result: ExecutionResult::RetryAfter(seconds.max(1)), resend_delay }
    }
}

impl From<ExecutionResult> for SendResult {
    fn from(execution_result: ExecutionResult) -> Self {
        Self { execution_result, resend_delay: None }
    }
}

/// Calls `send` until it gives a final result, or the limits on resending are reached.
pub(super) async fn send_with_resends<F: Future<Output = SendResult>>(
    connector: &dyn Connector,
    command: &Command,
    send: impl Fn() -> F,
) -> ExecutionResult {
    let (operation, mut remaining_delay) = (command.declaration(), MAX_RESEND_DELAY);
    for _ in 0..MAX_RESENDS {
        let SendResult { execution_result, resend_delay } = send().await;
        let Some(delay) = resend_delay.filter(|delay| *delay <= remaining_delay) else {
            return execution_result;
        };
        remaining_delay -= delay;
        tokio::time::sleep(delay).await;
        if !command.may_send() {
            return ExecutionResult::NotWritten;
        }
        if operation.writes && !connector.guarantees(operation).checks_versions {
            match is_resource_unchanged(connector, command).await {
                Some(true) => {}
                Some(false) => return ExecutionResult::Conflict,
                None if matches!(execution_result, ExecutionResult::RetryAfter(_)) => {
                    return execution_result;
                }
                None => return ExecutionResult::NotWritten,
            }
        }
    }
    send().await.execution_result
}

/// Whether the resource still matches the snapshot that `command` was decided on, or `None` if it
/// cannot be read.
pub(super) async fn is_resource_unchanged(
    connector: &dyn Connector,
    command: &Command,
) -> Option<bool> {
    match connector.read_facts(command.intent(), false).await {
        Lookup::Found(record) => Some(command.matches_expected_state(Some(&record))),
        Lookup::NotFound => Some(command.matches_expected_state(None)),
        Lookup::Unavailable | Lookup::Refused(_) => None,
    }
}
