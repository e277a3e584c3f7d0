//! The mock server's HTTP/1.1 side. It writes raw bytes, so that it can violate the protocol.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use super::{MockServer, WriteResult};

/// A request as it arrived.
#[derive(Clone, Debug)]
pub struct RecordedRequest {
    pub method: String,
    pub target: String,
    pub headers: BTreeMap<String, String>,
    pub body: Value,
    /// The body before it was parsed.
    pub text: String,
}

fn read_request(stream: &mut impl BufRead) -> Option<RecordedRequest> {
    let mut head =
        stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = head.next()?;
    let headers: BTreeMap<_, _> = head
        .filter_map(|line| {
            line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        })
        .collect();
    let mut body =
        vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body).ok()?;
    let mut words = first.split(' ').map(str::to_owned);
    let text = String::from_utf8_lossy(&body).into_owned();
    let body = serde_json::from_slice(&body).unwrap_or_default();
    Some(RecordedRequest { method: words.next()?, target: words.next()?, headers, body, text })
}

fn format_response(status: u16, headers: &str, kind: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "HTTP/1.1 {status} X\r\n{headers}content-type: {kind}\r\ncontent-length: {length}\r\n\r\n{body}"
    )
}

pub(super) fn format_json_response(status: u16, body: &Value) -> String {
    format_response(status, "", "application/json", &body.to_string())
}

impl MockServer {
    pub(super) fn serve_http(&self, mut stream: TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(stream.try_clone()?);
        let mut is_reused = false;
        while let Some(request) = read_request(reader.by_ref()) {
            if std::mem::replace(&mut is_reused, true) && self.state().closes_reused_connections {
                break;
            }
            self.state().requests.push(request.clone());
            if let Some(reply) = self.take_scripted_reply(&request.method, &request.body) {
                return stream.write_all(&reply);
            }
            let Some(reply) = self.handle_oauth(&request).or_else(|| self.route(&request)) else {
                break;
            };
            stream.write_all(reply.as_bytes())?;
        }
        Ok(())
    }

    fn route(&self, request: &RecordedRequest) -> Option<String> {
        let path: Vec<_> = request.target.split('?').next()?.split('/').skip(1).collect();
        Some(match (request.method.as_str(), path.as_slice()) {
            ("GET", ["cases", id]) => {
                self.get_case(id).map_or(format_json_response(404, &json!({})), |case| {
                    let prefix = if self.state().has_weak_etags { "W/" } else { "" };
                    let tag = format!("etag: {prefix}\"{}\"\r\n", case["version"]);
                    format_response(200, &tag, "application/json", &case.to_string())
                })
            }
            ("POST", ["cases", _, "notes"]) => return self.add_note(request),
            ("GET", ["payees", _]) => {
                format_json_response(200, &json!({"name": "Supplier", "status": "verified"}))
            }
            ("POST", ["payouts"]) => {
                let execution = request.headers.get("idempotency-key")?.clone();
                self.state().effects.push((request.body["amount"].to_string(), execution));
                format_json_response(201, &json!({}))
            }
            (method, ["executions", id]) => {
                let mut state = self.state();
                let is_written = state.effects.iter().any(|(_, execution)| execution == id);
                if method == "PUT" && !is_written {
                    state.fenced_executions.insert((*id).to_owned());
                }
                format_json_response(if is_written { 200 } else { 404 }, &json!({}))
            }
            ("POST", ["mcp"]) if request.body.get("id").is_none() => {
                self.state().notifications.push(request.body.clone());
                format_response(202, "", "text/plain", "")
            }
            // Tool calls are answered as an event stream, and the rest as plain JSON.
            ("POST", ["mcp"]) if request.body["method"] == "tools/call" => {
                let event =
                    format!("event: message\ndata: {}\n\n", self.handle_rpc(&request.body)?);
                let raw = self.state().raw_reply.take();
                raw.unwrap_or_else(|| format_response(200, "", "text/event-stream", &event))
            }
            ("POST", ["mcp"]) if request.body["method"] == "initialize" => {
                let answer = self.handle_rpc(&request.body)?.to_string();
                format_response(200, "mcp-session-id: one\r\n", "application/json", &answer)
            }
            ("POST", ["mcp"]) => format_json_response(200, &self.handle_rpc(&request.body)?),
            _ => format_response(405, "", "text/plain", ""),
        })
    }

    fn add_note(&self, request: &RecordedRequest) -> Option<String> {
        let header = |name: &str| request.headers.get(name).map(String::as_str);
        let (note, execution) = (request.body["text"].as_str(), header("idempotency-key"));
        let raw = self.state().raw_reply.take();
        if raw.is_some() {
            return raw;
        }
        // The reply echoes the request's headers, to test the redaction of credentials.
        Some(match self.write(note?, execution.unwrap_or_default(), header("if-match")) {
            WriteResult::Applied => {
                format_json_response(201, &json!({"added": true, "headers": request.headers}))
            }
            WriteResult::Conflict => format_json_response(412, &json!({})),
            WriteResult::Refused => {
                format_json_response(422, &json!({"error": "No.", "headers": request.headers}))
            }
            WriteResult::Garbled => "\u{1b}[2Jnot HTTP at all\r\n\r\n".into(),
            WriteResult::Dropped => return None,
        })
    }
}
