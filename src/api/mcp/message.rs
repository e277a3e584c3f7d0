//! Preprocesses a JSON-RPC message for rmcp, whose parser keeps the last of two duplicate keys. A
//! tool's arguments are wrapped in one string, so that the gateway's strict parser gets their
//! original text.

use rmcp::ErrorData;
use rmcp::model::{CallToolRequestParams, RequestId, ServerJsonRpcMessage};
use serde::{Deserialize, Deserializer};
use serde_json::{json, value::RawValue};

/// The name of the single argument that wraps the original arguments.
const WRAPPER_ARGUMENT: &str = "json";

pub(in crate::api) struct Message {
    /// The message for rmcp.
    pub bytes: Vec<u8>,
    /// The message's id, if it is a request.
    pub id: Option<RequestId>,
    /// Whether the message is a notification, which gets no response.
    pub is_notification: bool,
    /// The id of the request that the message cancels, if it is `notifications/cancelled`.
    pub cancelled_id: Option<RequestId>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    id: Option<RequestId>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params<'a> {
    /// Declared so that serde rejects a duplicate `name`.
    #[serde(borrow, rename = "name")]
    _name: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "deserialize_including_null")]
    arguments: Option<&'a RawValue>,
    request_id: Option<RequestId>,
}

fn deserialize_including_null<'a, D: Deserializer<'a>>(
    field: D,
) -> Result<Option<&'a RawValue>, D::Error> {
    Deserialize::deserialize(field).map(Some)
}

impl Message {
    /// Parses a message. An error is the JSON-RPC response to send back.
    pub fn parse(bytes: &[u8]) -> Result<Self, Box<ServerJsonRpcMessage>> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let Envelope { id, method, params } =
            serde_json::from_slice(bytes).map_err(|error| build_parse_error(&error, None))?;
        let read = || match params {
            Some(params) => serde_json::from_str::<Params<'_>>(params.get())
                .map_err(|error| build_parse_error(&error, id.clone())),
            None => Ok(Params::default()),
        };
        let (mut arguments, mut cancelled_id) = (None, None);
        match method.as_deref() {
            Some("tools/call") => arguments = read()?.arguments,
            Some("notifications/cancelled") => cancelled_id = read().unwrap_or_default().request_id,
            _ => {}
        }
        let bytes = arguments
            .and_then(|raw| wrap_arguments(bytes, raw.get()))
            .unwrap_or_else(|| bytes.to_vec());
        let is_notification = method.is_some() && id.is_none();
        Ok(Self { bytes, id: id.filter(|_| method.is_some()), is_notification, cancelled_id })
    }
}

/// Replaces `arguments`, which must be a subslice of `message`, with a wrapper that has it as a
/// string.
fn wrap_arguments(message: &[u8], arguments: &str) -> Option<Vec<u8>> {
    let start = arguments.as_ptr().addr().checked_sub(message.as_ptr().addr())?;
    let wrapped = json!({WRAPPER_ARGUMENT: arguments}).to_string();
    Some(
        [message.get(..start)?, wrapped.as_bytes(), message.get(start + arguments.len()..)?]
            .concat(),
    )
}

/// The original JSON text of a call's arguments. Some clients send null or "" for no arguments.
pub(super) fn get_raw_arguments(call: &CallToolRequestParams) -> &str {
    let sent = call.arguments.as_ref().and_then(|all| all.get(WRAPPER_ARGUMENT)?.as_str());
    sent.filter(|sent| !matches!(*sent, "null" | "\"\"")).unwrap_or("{}")
}

pub(super) fn build_parse_error(
    error: &serde_json::Error,
    id: Option<RequestId>,
) -> Box<ServerJsonRpcMessage> {
    let error = if error.is_data() {
        let message = "This is not one JSON-RPC message, or it repeats a field. Nothing ran.";
        ErrorData::invalid_request(message, None)
    } else {
        ErrorData::parse_error(format!("This is not valid JSON: {error}. Nothing ran."), None)
    };
    Box::new(ServerJsonRpcMessage::error(error, id))
}
