//! Parsing of tool calls in the formats of model providers' SDKs. Those add fields with every
//! release, so unknown fields are ignored and never reach the operation.

use serde_json::{Map, Value};

use super::proposal::{
    check_id_length, create_invalid_type_rejection, create_missing_field_rejection,
};
use super::{Proposal, Rejection, json};

/// Parses `fields` as a provider's tool call. Returns `None` if `type` names no known format.
pub(super) fn parse_provider_call(fields: &mut Map<String, Value>) -> Option<Proposal> {
    let format = match fields.get("type") {
        Some(format) => format.as_str()?,
        // `type` is optional in LangChain's `ToolCall`.
        None if fields.contains_key("name") && fields.contains_key("args") => "tool_call",
        None => return None,
    };
    let call = match format {
        "function" => parse_chat_completions_call(fields),
        "function_call" => parse_responses_call(fields),
        "tool_use" => parse_anthropic_call(fields),
        "tool_call" => parse_langchain_call(fields),
        "call" => parse_generic_call(fields),
        _ => return None,
    };
    Some(call.unwrap_or_else(Proposal::from_rejection))
}

fn parse_chat_completions_call(fields: &mut Map<String, Value>) -> Result<Proposal, Rejection> {
    let Value::Object(mut function) = take_field(fields, "function", "an object")? else {
        return Err(create_invalid_type_rejection("`function`", "an object"));
    };
    let call =
        Proposal::new(&take_string(&mut function, "name")?, take_encoded_arguments(&mut function)?);
    attach_call_id(call, fields, "id")
}

/// Parses the OpenAI Responses format, where `call_id` identifies the call and `id` only the
/// response item.
fn parse_responses_call(fields: &mut Map<String, Value>) -> Result<Proposal, Rejection> {
    let call = Proposal::new(&take_string(fields, "name")?, take_encoded_arguments(fields)?);
    attach_call_id(call, fields, "call_id")
}

fn parse_anthropic_call(fields: &mut Map<String, Value>) -> Result<Proposal, Rejection> {
    let call = Proposal::new(&take_string(fields, "name")?, take_arguments(fields, "input"));
    attach_call_id(call, fields, "id")
}

fn parse_langchain_call(fields: &mut Map<String, Value>) -> Result<Proposal, Rejection> {
    let call = Proposal::new(&take_string(fields, "name")?, take_arguments(fields, "args"));
    attach_call_id(call, fields, "id")
}

/// Parses the generic format: `name`, `arguments`, and an optional `id` as the idempotency key.
fn parse_generic_call(fields: &mut Map<String, Value>) -> Result<Proposal, Rejection> {
    let call = Proposal::new(&take_string(fields, "name")?, take_arguments(fields, "arguments"));
    match fields.get("id") {
        None | Some(Value::Null) => Ok(call),
        Some(id) if id == "" => Ok(call),
        Some(_) => Ok(call.with_key(&take_string(fields, "id")?)),
    }
}

/// Removes `arguments`, a string that contains JSON, and parses it with [`json::parse`].
fn take_encoded_arguments(fields: &mut Map<String, Value>) -> Result<Value, Rejection> {
    let text = match fields.swap_remove("arguments") {
        Some(Value::String(text)) if !text.trim().is_empty() => text,
        None | Some(Value::Null | Value::String(_)) => return Ok(Map::new().into()),
        Some(_) => return Err(create_invalid_type_rejection("`arguments`", "a string")),
    };
    json::parse(text.as_bytes()).map(default_to_empty).map_err(|rejection| Rejection {
        message: format!("In `arguments`: {}", rejection.message),
        ..rejection
    })
}

/// Removes the field `name`, which holds a call's arguments. If it is absent, there are none.
pub(super) fn take_arguments(fields: &mut Map<String, Value>, name: &str) -> Value {
    default_to_empty(fields.swap_remove(name).unwrap_or_default())
}

/// Models and SDKs write "no arguments" as null or as a blank string.
fn default_to_empty(arguments: Value) -> Value {
    let is_blank = arguments.as_str().is_some_and(|text| text.trim().is_empty());
    if is_blank || arguments.is_null() { Map::new().into() } else { arguments }
}

fn take_field(
    fields: &mut Map<String, Value>,
    name: &str,
    expected_type: &str,
) -> Result<Value, Rejection> {
    fields.swap_remove(name).ok_or_else(|| create_missing_field_rejection(name, expected_type))
}

fn take_string(fields: &mut Map<String, Value>, name: &str) -> Result<String, Rejection> {
    match take_field(fields, name, "a string")? {
        Value::String(text) => Ok(text),
        _ => Err(create_invalid_type_rejection(&format!("`{name}`"), "a string")),
    }
}

/// Sets `call_id` from the field `name`, unless that is null or does not identify the call.
fn attach_call_id(
    mut call: Proposal,
    fields: &mut Map<String, Value>,
    name: &str,
) -> Result<Proposal, Rejection> {
    if fields.get(name).is_some_and(Value::is_null) {
        return Ok(call);
    }
    let id = take_string(fields, name)?;
    if !is_counter(&id, call.tool().unwrap_or_default()) {
        check_id_length(&format!("`{name}`"), &id)?;
        call.call_id = Some(id);
    }
    Ok(call)
}

/// Whether `id` is only generic words, the tool's name and small numbers, as in `call_0` or
/// `functions.read_file:2`. Such an id restarts in each response or conversation.
fn is_counter(id: &str, tool: &str) -> bool {
    const MAX_DIGITS: usize = 6;
    const GENERIC_WORDS: [&str; 11] = [
        "call",
        "chatcmpl",
        "fc",
        "function",
        "functions",
        "id",
        "none",
        "null",
        "tool",
        "toolcall",
        "use",
    ];
    let is_separator = |character: char| !character.is_alphanumeric();
    let is_number =
        |word: &str| word.len() <= MAX_DIGITS && word.bytes().all(|byte| byte.is_ascii_digit());
    let is_generic = |word: &str| {
        let stem = word.trim_end_matches(|character: char| character.is_ascii_digit());
        let mut known = GENERIC_WORDS.into_iter().chain(tool.split(is_separator));
        is_number(word)
            || word.len() - stem.len() <= MAX_DIGITS
                && known.any(|known| known == word || known.eq_ignore_ascii_case(stem))
    };
    // Models that number their calls write `NAME:INDEX`, with any spelling of the name.
    let is_indexed_name = id.rsplit_once(':').is_some_and(|(name, index)| {
        is_number(index) && !name.contains(|character: char| character.is_ascii_digit())
    });
    is_indexed_name || id.split(is_separator).all(is_generic)
}

#[cfg(test)]
mod tests {
    use super::is_counter;

    #[test]
    fn a_counter_is_distinguished_from_a_unique_id() {
        let counters = [
            "",
            " ",
            "0",
            "17",
            "call_0",
            "call0",
            "call-12",
            "tool_call_3",
            "call_1_2",
            "read_file",
            "read_file:2",
            "functions.read_file:0",
            "call_read_file_1",
            "other:4",
            "chatcmpl-tool-0",
            "null",
        ];
        for id in counters {
            assert!(is_counter(id, "read_file"), "{id:?}");
        }
        let unique = [
            "call_Ab3dE9xYz",
            "toolu_01",
            "toolu_01A09q90qw90lq917835lq9",
            "call_1736338000123",
            "550e8400-e29b-41d4-a716-446655440000",
            "call_abc123",
            "order-17",
            "run-8f2a:0",
        ];
        for id in unique {
            assert!(!is_counter(id, "read_file"), "{id:?}");
        }
    }
}
