//! Maps the reply to a tool call to an [`ExecutionResult`].

use http::StatusCode;
use serde_json::{Value, json};

use super::Binding;
use super::session::McpError;
use super::streamable::ErrorReply;
use crate::connector::READ_FAILED;
use crate::connector::resend::SendResult;
use crate::connector::status::{StatusClass, classify_status};
use crate::kernel::lazy_json;
use crate::kernel::{Command, Effect, ExecutionResult, Observed, Refusal};

/// Extracts `content`, `isError` and `structuredContent` from `result`. Fails if it is not a tool
/// result.
pub(super) fn extract_output(mut result: Value) -> Result<Value, McpError> {
    match result.get("resultType").and_then(Value::as_str) {
        Some("input_required") => return Ok(describe_input_request(&result)),
        None | Some("complete") => {}
        Some(_) => {
            return Err(McpError::Lost("it deferred its result, for example to a task".into()));
        }
    }
    take_output_parts(&mut result)
        .ok_or_else(|| McpError::Lost("its answer is not a tool's result".into()))
}

fn take_output_parts(result: &mut Value) -> Option<Value> {
    // The TypeScript SDK reads a result without `content` as one with no blocks.
    let known_keys = ["content", "structuredContent", "isError", "resultType", "_meta"];
    let has_only_known_keys = result.as_object()?.keys().all(|key| known_keys.contains(&&**key));
    let mut take = |key| result.get_mut(key).map(Value::take).filter(|part| !part.is_null());
    let (content, structured, is_error) =
        (take("content"), take("structuredContent"), take("isError"));
    let content = match content {
        Some(Value::String(text)) => json!([{"type": "text", "text": text}]),
        Some(blocks) if is_array(&blocks) => blocks,
        Some(block) => block.get("type").is_some().then(|| json!([block]))?,
        None if has_only_known_keys || structured.is_some() || is_error.is_some() => json!([]),
        None => return None,
    };
    let is_error = is_error.map_or(Some(false), |flag| flag.as_bool())?;
    let parts = [("content", content), ("isError", is_error.into())];
    Some(parts.into_iter().chain(structured.map(|part| ("structuredContent", part))).collect())
}

/// Whether `value` is an array, parsed or unparsed.
fn is_array(value: &Value) -> bool {
    value.is_array() || lazy_json::get_node_text(value).is_some_and(|text| text.starts_with('['))
}

/// `input_required` ends the request, and the tool may have done work before it asked.
fn describe_input_request(result: &Value) -> Value {
    let requests = result.get("inputRequests").and_then(Value::as_object).into_iter().flatten();
    let questions =
        requests.filter_map(|(_, request)| request.pointer("/params/message")?.as_str());
    let summary = "The tool stopped to ask for input (input_required), which the gateway does not \
                   supply. It may have done part of its work; check before you call it again.";
    build_error_output(&[summary].into_iter().chain(questions).collect::<Vec<_>>().join("\n"))
}

fn build_error_output(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}], "isError": true})
}

pub(super) fn is_error(output: &Value) -> bool {
    output.get("isError") == Some(&Value::Bool(true))
}

pub(super) fn classify_call_result(
    answer: Result<Value, McpError>,
    binding: &Binding,
    command: &Command,
) -> SendResult {
    let writes = command.declaration().writes;
    let (output, reason) = match answer {
        Ok(output) => (output, "TOOL_REFUSED"),
        // No code proves that the tool did not run: both official SDKs send -32600, -32601 and
        // -32602 for errors that a tool raises, and for a result that fails validation.
        Err(McpError::JsonRpc(error)) => (build_error_output(&error.message), "CALL_REFUSED"),
        Err(McpError::HttpStatus(reply)) => return conclude_http_error(&reply, command),
        Err(McpError::Throttled(delay)) => return SendResult::throttled(delay, command),
        Err(McpError::NotSent(_)) if writes => {
            return SendResult::resendable(ExecutionResult::NotWritten);
        }
        Err(McpError::NotSent(_)) => {
            return SendResult::resendable(ExecutionResult::Refused(READ_FAILED.into()));
        }
        Err(_) if writes => return ExecutionResult::Unknown.into(),
        Err(_) => return ExecutionResult::Refused(READ_FAILED.into()).into(),
    };
    if !is_error(&output) {
        build_completed(command, Observed::Applied, output).into()
    } else if !writes || binding.is_refusal(&output) {
        build_refused(command, reason, output).into()
    } else {
        build_completed(command, Observed::Errored, output).into()
    }
}

fn conclude_http_error(reply: &ErrorReply, command: &Command) -> SendResult {
    let text = format!("The server answered HTTP {}. {}", reply.status, reply.message);
    let output = build_error_output(text.trim_end());
    let reason = format!("HTTP_{}", reply.status.as_u16());
    if reply.is_session_expired() || reply.is_token_refused && command.declaration().writes {
        return SendResult::resendable(build_refused(command, &reason, output));
    }
    let class = match (reply.status, classify_status(reply.status)) {
        _ if !command.declaration().writes => StatusClass::Refused,
        // The session has ended, and the reply does not show whether that was before or during the
        // call.
        (StatusCode::NOT_FOUND, _) if reply.has_session => StatusClass::Errored,
        // The transport checks `Accept` before it dispatches.
        (StatusCode::NOT_ACCEPTABLE, _) | (_, StatusClass::Conflict) => StatusClass::Refused,
        // A tool can outlive its HTTP request, so a server error does not show that it has ended.
        (status, StatusClass::Errored) if status.is_server_error() => StatusClass::Unknown,
        (_, class) => class,
    };
    match (class, reply.retry_after) {
        (StatusClass::Refused | StatusClass::Resendable, Some(delay)) => {
            SendResult::throttled(delay, command)
        }
        (StatusClass::Refused, None) => build_refused(command, &reason, output).into(),
        (StatusClass::Resendable, None) => {
            SendResult::resendable(build_refused(command, &reason, output))
        }
        (StatusClass::Errored, _) => build_completed(command, Observed::Errored, output).into(),
        _ => ExecutionResult::Unknown.into(),
    }
}

fn build_completed(command: &Command, observed: Observed, output: Value) -> ExecutionResult {
    ExecutionResult::Completed(
        Effect { output, ..Effect::new(command.execution_id(), observed) }.into(),
    )
}

fn build_refused(command: &Command, reason: &str, output: Value) -> ExecutionResult {
    let reason = if command.declaration().writes { reason } else { READ_FAILED }.to_owned();
    ExecutionResult::Refused(Refusal { reason, output })
}
