//! Replies that a test spells out byte for byte, on either protocol.

use serde_json::Value;

use super::MockServer;

/// Replaces the reply to one request. Over HTTP the connection then closes.
pub struct ScriptedReply {
    /// An HTTP method, or a JSON-RPC method.
    method: &'static str,
    /// Whether the server applies the write before it replies.
    is_applied: bool,
    /// `$ID` is replaced with the request's JSON-RPC id.
    bytes: Vec<u8>,
}

/// An HTTP response whose body ends with the connection.
pub fn build_response(status: u16, headers: &[&str], body: impl AsRef<[u8]>) -> Vec<u8> {
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{headers}\r\n");
    [head.as_bytes(), body.as_ref()].concat()
}

impl MockServer {
    /// Queues a reply for the next request with `method`.
    pub fn script_reply(&self, method: &'static str, is_applied: bool, bytes: impl Into<Vec<u8>>) {
        self.state().script.push(ScriptedReply { method, is_applied, bytes: bytes.into() });
    }

    pub(super) fn take_scripted_reply(&self, method: &str, body: &Value) -> Option<Vec<u8>> {
        let method = body["method"].as_str().unwrap_or(method);
        let mut state = self.state();
        let index = state.script.iter().position(|reply| reply.method == method)?;
        let reply = state.script.remove(index);
        state.version += u32::from(state.changes_on_scripted_reply);
        if reply.is_applied {
            state.effects.push(("scripted".into(), String::new()));
        }
        let placeholder = regex::bytes::Regex::new(r"\$ID").unwrap();
        Some(placeholder.replace_all(&reply.bytes, body["id"].to_string().as_bytes()).into())
    }
}
