//! Repairs a server's JSON-RPC messages before rmcp parses them. rmcp drops a message that it
//! cannot parse, which would leave the call waiting for its timeout.

use std::sync::LazyLock;

use regex::Regex;
use rmcp::model::ErrorCode;
use serde_json::{Map, Value, json};

use super::lines::EDGE_BYTES;
use crate::connector::decode::parse_json;
use crate::connector::transport::REPLY_TOO_LARGE;
use crate::kernel::json::to_plain_text;
use crate::kernel::lazy_json::{self, Expanded};

/// The only key of the result that replaces an unreadable response. Its value is the cause.
pub(super) const UNREADABLE_KEY: &str = "countersign/unreadable";

/// Matches the start of a response up to its `result` or `error`. Group 1 is the id, if it is there.
static RESPONSE_START: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    let member = r#"(?:"jsonrpc"\s*:\s*"2\.0"|"id"\s*:\s*"?([0-9]+)"?)\s*,\s*"#;
    Regex::new(&format!(r#"^\s*\{{\s*(?:{member})*"(?:result|error)"\s*:"#))
});
/// Matches the end of a message whose id comes last. Group 1 is the id.
static RESPONSE_END: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    Regex::new(r#",\s*"id"\s*:\s*"?([0-9]+)"?\s*(?:,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?\}\s*$"#)
});

/// Parses one message or a batch. Returns no message for other text, such as a log line.
pub(super) fn parse_messages(text: &str, is_oversized: bool) -> Vec<Value> {
    let parsed = if is_oversized { None } else { parse_json(text) };
    match parsed {
        Some(Value::Array(batch)) => batch.into_iter().filter_map(normalize_message).collect(),
        Some(message) => normalize_message(message).into_iter().collect(),
        None => {
            let cause = if is_oversized { REPLY_TOO_LARGE } else { "the reply is not valid JSON" };
            let response = find_response_id(text)
                .map(|id| json!({"jsonrpc": "2.0", "id": id, "result": {UNREADABLE_KEY: cause}}));
            response.into_iter().collect()
        }
    }
}

pub(super) fn is_response(message: &Value) -> bool {
    message.get("method").is_none()
}

fn find_response_id(text: &str) -> Option<i64> {
    let start = RESPONSE_START.as_ref().ok()?.captures(text)?;
    let tail = text.get(text.floor_char_boundary(text.len().saturating_sub(EDGE_BYTES))..)?;
    let id = start.get(1).or_else(|| RESPONSE_END.as_ref().ok()?.captures(tail)?.get(1))?;
    id.as_str().parse().ok()
}

fn normalize_message(message: Value) -> Option<Value> {
    let Value::Object(mut fields) = message else { return None };
    if fields.get("method").is_some_and(Value::is_string) {
        fields.insert("jsonrpc".into(), "2.0".into());
        return Some(fields.into());
    }
    // The gateway's ids are integers, which some servers echo as "7" or 7.0.
    let id = fields.remove("id").unwrap_or_default();
    let id = to_plain_text(&id).trim_end_matches(".0").parse::<i64>().map_or(id, Value::from);
    let error = fields.remove("error").filter(|error| !error.is_null());
    let (key, value) = match (error, fields.remove("result")) {
        (Some(error), _) => ("error", normalize_error(error)),
        (None, Some(result)) if result.is_object() => ("result", parse_unless_tool_result(result)),
        (None, Some(_)) => ("result", json!({UNREADABLE_KEY: "the result is not an object"})),
        (None, None) => return None,
    };
    let members = [("jsonrpc", "2.0".into()), ("id", id), (key, value)];
    Some(members.into_iter().collect())
}

/// Parses the unparsed nodes of a tool list or a handshake, which rmcp reads into typed structures.
fn parse_unless_tool_result(result: Value) -> Value {
    let has_key = |key| result.get(key).is_some();
    if (has_key("tools") || has_key("capabilities"))
        && !has_key("content")
        && !has_key("structuredContent")
        && lazy_json::contains_node(&result)
    {
        return crate::runtime::run_cpu_bound(|| {
            serde_json::to_value(Expanded(&result)).unwrap_or_default()
        });
    }
    result
}

/// Gives an error the integer `code` and the text `message` that JSON-RPC requires.
fn normalize_error(error: Value) -> Value {
    let code = error.get("code").and_then(|code| to_plain_text(code).parse::<i32>().ok());
    let message = lazy_json::to_plain_text(error.get("message").unwrap_or(&error));
    let mut fields = Map::new();
    fields.insert("code".into(), code.unwrap_or(ErrorCode::INTERNAL_ERROR.0).into());
    fields.insert("message".into(), message.into());
    fields.extend(error.get("data").map(|data| ("data".into(), data.clone())));
    fields.into()
}
