//! Converts an [`Outcome`] to an MCP result whose text tells a model whether the action ran and
//! what to do next.

use std::ops::ControlFlow;

use rmcp::model::{CallToolResult, ContentBlock, DetailedTask, Task, TaskPayload, TaskStatus};
use serde::Deserialize;
use serde_json::Value;

use crate::api::protocol::encode_outcome;
use crate::gateway::Error;
use crate::kernel::{Decision, Outcome, RequestId, Status, Timestamp, lazy_json};

const POLL_MILLISECONDS: u64 = 1000;

/// The result of calling an operation's tool. `isError` is set unless the action ran or may still
/// run.
pub(super) fn build_call_result(outcome: &Outcome) -> CallToolResult {
    let latest = outcome.latest();
    let mut result = build_status_result(outcome);
    result.is_error =
        Some(outcome.suppressed || !(latest.status == Status::Executed || latest.status.is_open()));
    result
}

/// The result of `withdraw_request`. `isError` is set unless the request was withdrawn.
pub(super) fn build_withdrawal_result(outcome: &Outcome) -> CallToolResult {
    let mut result = build_status_result(outcome);
    if outcome.latest().status != Status::Withdrawn {
        let refusal = "Not withdrawn: the request no longer waits. This is what became of it.";
        result.content.insert(0, ContentBlock::text(refusal));
        result.is_error = Some(true);
    }
    result
}

/// The result of `request_status`. `isError` is never set, whatever the request's status.
pub(super) fn build_status_result(outcome: &Outcome) -> CallToolResult {
    let extract_content = || outcome.latest().output().and_then(extract_upstream_content);
    let mut content = encode_outcome(outcome, extract_content).unwrap_or_default();
    let whole = encode_outcome(outcome, || lazy_json::to_value(outcome));
    // Some hosts show a model only the text. Output that the text already contains is not repeated.
    let mut abridged = whole.clone();
    if !content.is_empty() {
        for path in ["", "/effect", "/replacement", "/replacement/effect"] {
            let part = abridged.pointer_mut(path).and_then(Value::as_object_mut);
            part.map(|part| part.shift_remove("output"));
        }
    }
    content.extend([
        ContentBlock::text(describe_outcome(outcome)),
        ContentBlock::text(encode_outcome(outcome, || lazy_json::to_plain_text(&abridged))),
    ]);
    let mut result = CallToolResult::success(content);
    result.structured_content = Some(whole);
    result
}

/// The content blocks of an upstream MCP tool's `output`.
fn extract_upstream_content(output: &Value) -> Option<Vec<ContentBlock>> {
    let mut blocks = Vec::new();
    let is_complete = lazy_json::visit_items(output.get("content")?, |block| {
        let Ok(block) = ContentBlock::deserialize(block) else { return ControlFlow::Break(()) };
        blocks.push(block);
        ControlFlow::Continue(())
    });
    is_complete.then_some(blocks)
}

/// The result for a gateway error.
pub(super) fn build_error_result(error: &Error) -> CallToolResult {
    let advice = match error {
        Error::Disconnected(_) | Error::Stopped | Error::Store(_) => {
            " Calling again soon with the same arguments is safe: that joins this call."
        }
        _ => "",
    };
    CallToolResult::error(vec![ContentBlock::text(format!("{error}{advice}"))])
}

/// The result for a request that is still executing when the call must return.
pub(super) fn build_running_result(id: RequestId) -> CallToolResult {
    CallToolResult::success(vec![ContentBlock::text(format!(
        "Running now; the outcome is not yet known. Do not call the tool again. Call request_status with requestId {id}."
    ))])
}

fn describe_outcome(outcome: &Outcome) -> String {
    let (latest, id) = (outcome.latest(), outcome.request_id);
    let ask = format!("Call request_status with requestId {id}");
    let (verdict, advice) = match latest.status {
        _ if outcome.suppressed => (
            "Suppressed as a repeat, not executed. An identical call has just run, so this one did not run again. This is the earlier call's result:",
            outcome.retry_after.map_or_default(|seconds| {
                format!("If you mean to do it a second time, call again in {seconds} seconds.")
            }),
        ),
        Status::Errored if outcome.replayed => (
            "Errored. It did not run again: this is the result of an identical earlier call.",
            String::new(),
        ),
        Status::Executed if outcome.replayed => (
            "Already executed, once. It did not run again: this is the result of an identical earlier call.",
            String::new(),
        ),
        Status::Errored => ("Errored.", String::new()),
        Status::Executed => ("Executed.", String::new()),
        Status::Pending => {
            ("Pending, not executed.", format!("{ask} and wait true to keep waiting."))
        }
        Status::Deferred => {
            let blocker = latest.waits_for.map_or_default(|blocker| {
                format!(
                    " It waits behind your request {blocker}; withdraw_request withdraws that request."
                )
            });
            ("Deferred, not executed.", format!("{ask} later.{blocker}"))
        }
        Status::Unknown | Status::Running => {
            ("Outcome unknown: it may have run.", format!("{ask} later."))
        }
        Status::Granted => ("Granted, not executed.", String::new()),
        Status::Rejected => (
            "Rejected, not executed.",
            latest.retry_after.map_or_default(|seconds| format!("Wait {seconds} seconds.")),
        ),
        Status::Denied if latest.reason_code == Decision::RESOURCE_CHANGED => {
            ("Denied, not executed.", String::new())
        }
        Status::Denied => {
            ("Denied, not executed.", "Stop: the same call gets the same answer.".into())
        }
        Status::Declined => (
            "Declined by a person, not executed.",
            match &latest.decline_reason {
                Some(reason) => format!("Stop. Their reason: {}", Value::from(&**reason)),
                None => "Stop.".into(),
            },
        ),
        Status::Expired => ("Expired, not executed.", String::new()),
        Status::Withdrawn => ("Withdrawn, not executed.", String::new()),
        Status::Replaced => ("Replaced, not executed as proposed.", String::new()),
        Status::Failed => ("Failed, not executed.", String::new()),
    };
    let edit = latest.edited_arguments.as_ref().map(|arguments| {
        let arguments = Value::from(arguments.clone());
        format!("A person edited it, so this is about their version, not yours: {arguments}. Do not propose the original again.")
    });
    let parts = [verdict, &latest.message, edit.as_deref().unwrap_or_default(), &advice];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Converts a request to an MCP task. The task id is the request id, so the task survives restarts.
pub(super) fn build_task(outcome: &Outcome) -> DetailedTask {
    let (id, status) = (outcome.request_id, outcome.latest().status);
    let payload = match (status, serde_json::to_value(build_call_result(outcome))) {
        (Status::Withdrawn, _) => TaskPayload::Cancelled,
        (_, Ok(Value::Object(result))) if !status.is_open() => TaskPayload::Completed { result },
        _ => TaskPayload::Working,
    };
    // An outcome from a remote gateway has no `ended` time, so the current time is used.
    let updated = match outcome.latest().ended_at {
        _ if status.is_open() => outcome.latest().request_id.time(),
        Some(ended) => ended,
        None => Timestamp::from(jiff::Timestamp::now()),
    };
    let task =
        Task::new(id.to_string(), TaskStatus::Working, id.time().to_string(), updated.to_string())
            .with_status_message(outcome.latest().message.clone())
            .with_poll_interval_ms(POLL_MILLISECONDS);
    DetailedTask::new(task, payload)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn thousands_of_content_blocks_are_extracted_unchanged() {
        let block = json!({
            "type": "resource",
            "resource": {"uri": "file:///report.txt", "mimeType": "text/plain", "text": "row"},
            "_meta": {"doc": {lazy_json::NODE_KEY: "[1]"}},
        });
        for block_count in [1, 2800, 20_000] {
            let expected = json!(vec![&block; block_count]);
            let output = lazy_json::to_value(&json!({"content": expected}));
            let bytes = serde_json::to_vec(&extract_upstream_content(&output)).unwrap();
            let bytes = lazy_json::expand(&bytes).unwrap();
            assert!(serde_json::from_slice::<Value>(&bytes).unwrap() == expected);
        }
    }
}
