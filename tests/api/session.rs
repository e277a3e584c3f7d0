//! An MCP client over stdio, over HTTP, or over stdio to a server.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::fixture::{ServerFixture, get_request_id};
use crate::support::ASSISTANT;

pub const HEADERS: [&str; 2] =
    ["Content-Type: application/json", "Accept: application/json, text/event-stream"];
const MODERN: &str = "2026-07-28";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Stdio,
    Http,
    Bridge,
}

pub struct Session<'a> {
    fixture: &'a ServerFixture,
    principal: &'a str,
    pub child: Option<Child>,
    pub messages: (mpsc::Sender<Value>, mpsc::Receiver<Value>),
    /// The `_meta` that a client of the current revision sends with each request. It is null for an
    /// older revision.
    meta: Value,
    last_id: u64,
}

impl<'a> Session<'a> {
    fn start(
        fixture: &'a ServerFixture,
        transport: Transport,
        principal: &'a str,
        meta: Value,
    ) -> Self {
        let messages = mpsc::channel();
        let mut command = match transport {
            Transport::Bridge => {
                fixture.workspace.build_command(&["mcp", "--server", &fixture.server.url])
            }
            _ => fixture.workspace.build_command(&["mcp", "--as", principal]),
        };
        command
            .env("COUNTERSIGN_TOKEN", fixture.get_token(principal))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = (transport != Transport::Http).then(|| command.spawn().unwrap());
        if let Some(child) = &mut child {
            let (lines, sender) =
                (BufReader::new(child.stdout.take().unwrap()).lines(), messages.0.clone());
            std::thread::spawn(move || {
                lines.map_while(Result::ok).try_for_each(|line| sender.send(parse(&line)))
            });
        }
        Self { fixture, principal, child, messages, meta, last_id: 0 }
    }

    pub fn new(fixture: &'a ServerFixture, transport: Transport) -> Self {
        Self::connect_as(fixture, transport, ASSISTANT)
    }

    pub fn connect_as(fixture: &'a ServerFixture, transport: Transport, agent: &'a str) -> Self {
        let mut session = Self::start(fixture, transport, agent, Value::Null);
        let client = json!({"name": "test", "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
        let capabilities = session.request("initialize", hello)["result"]["capabilities"].take();
        assert_eq!(capabilities["tools"]["listChanged"] == true, transport != Transport::Http);
        session.send(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#, &[]);
        session
    }

    pub fn with_tasks(
        fixture: &'a ServerFixture,
        transport: Transport,
        principal: &'a str,
    ) -> Self {
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": MODERN,
            "io.modelcontextprotocol/clientCapabilities": {"extensions": {"io.modelcontextprotocol/tasks": {}}},
        });
        Self::start(fixture, transport, principal, meta)
    }

    pub fn send(&mut self, message: &str, headers: &[&str]) {
        if let Some(child) = &mut self.child {
            return writeln!(child.stdin.as_mut().unwrap(), "{message}").unwrap();
        }
        let mut connection = self.fixture.send_request(
            self.principal,
            "POST /mcp",
            &[&HEADERS, headers].concat(),
            message,
        );
        let sender = self.messages.0.clone();
        std::thread::spawn(move || {
            let answer = connection.try_read_response()?;
            if !answer.headers.contains_key("transfer-encoding") {
                return sender.send(Some(answer.body).filter(Value::is_object)?).ok();
            }
            while let Some(chunk) = connection.try_read_chunk() {
                let mut data = chunk.lines().filter_map(|line| line.strip_prefix("data: "));
                data.try_for_each(|data| sender.send(parse(data))).ok()?;
            }
            None
        });
    }

    pub fn send_request(&mut self, method: &str, mut params: Value) -> u64 {
        let mut headers = Vec::new();
        if !self.meta.is_null() {
            params["_meta"] = self.meta.clone();
            headers =
                vec![format!("MCP-Protocol-Version: {MODERN}"), format!("Mcp-Method: {method}")];
            let name = params["name"].as_str().or(params["taskId"].as_str());
            headers.extend(name.map(|name| format!("Mcp-Name: {name}")));
        }
        self.last_id += 1;
        let message =
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params});
        self.send(&message.to_string(), &headers.iter().map(String::as_str).collect::<Vec<_>>());
        self.last_id
    }

    /// Returns the next message that satisfies `predicate`, and discards those before it.
    pub fn wait_for_message(&self, predicate: impl Fn(&Value) -> bool) -> Value {
        let all = std::iter::repeat_with(|| {
            self.messages.1.recv_timeout(Duration::from_mins(1)).unwrap()
        });
        all.take(100).find(predicate).unwrap()
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send_request(method, params);
        self.wait_for_message(|message| message["id"] == id)
    }

    pub fn call_tool(&mut self, params: Value) -> Value {
        self.request("tools/call", params)["result"].take()
    }

    pub fn wait_for_result(&self, call: u64) -> Value {
        self.wait_for_message(|message| message["id"] == call)["result"].take()
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            drop(child.kill());
            drop(child.wait());
        }
    }
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// Asserts a result's status, its `isError` and a substring of its text. Returns its request id.
#[track_caller]
pub fn assert_result(result: &Value, status: &str, is_error: bool, expected_text: &str) -> String {
    let found = (&result["structuredContent"]["status"], &result["isError"]);
    assert_eq!(found, (&json!(status), &json!(is_error)), "{result}");
    assert!(result["content"][0]["text"].as_str().unwrap().contains(expected_text), "{result}");
    get_request_id(&result["structuredContent"])
}
