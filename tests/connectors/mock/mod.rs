//! A mock case system that speaks HTTP and MCP, records its effects, and injects faults on request.

mod http;
mod mcp;
mod oauth;
mod script;

use std::collections::BTreeSet;
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use serde_json::{Value, json};

pub use http::RecordedRequest;
pub use mcp::{build_read_tool, build_tool};
pub use script::build_response;

/// The fault to inject into the next write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The write is applied, and the connection drops before the reply.
    LostReply,
    /// The write blocks until [`MockServer::release`], and is then attempted.
    Held,
    /// The system's validation refuses the write.
    Refusal,
    /// The write is not applied, and the reply is malformed.
    Garbage,
}

#[derive(Default)]
pub struct State {
    pub version: u32,
    pub closed: bool,
    /// Each note that was added, with its execution id.
    pub effects: Vec<(String, String)>,
    pub fenced_executions: BTreeSet<String>,
    pub fault: Option<Fault>,
    /// How many writes are being held.
    pub held_write_count: usize,
    released: bool,
    pub connection_count: usize,
    pub requests: Vec<RecordedRequest>,
    /// Sent in place of the answer to the next HTTP write, or after the next tool call over HTTP.
    pub raw_reply: Option<String>,
    pub script: Vec<script::ScriptedReply>,
    /// Whether someone else changes the cases just before each scripted reply.
    pub changes_on_scripted_reply: bool,
    /// Whether it closes a connection when a second request arrives on it, without processing that.
    pub closes_reused_connections: bool,
    pub has_weak_etags: bool,
    /// The JSON-RPC notifications that it has received.
    pub notifications: Vec<Value>,
    /// The JSON-RPC id of each tool call.
    pub call_ids: Vec<Value>,
    pub tools: Vec<Value>,
    /// Whether the MCP server has only the revision without a handshake.
    pub is_modern: bool,
    /// Whether it declares that it announces changes of its tools.
    pub announces_changes: bool,
    /// Whether it leaves its name out of the handshake.
    pub is_nameless: bool,
    /// Fields that are added to its answer to `initialize`, or that replace those there.
    pub handshake_fields: Value,
    /// The parameters of each tool call.
    pub calls: Vec<Value>,
    /// Each child's environment.
    pub children: Vec<Value>,
    pub running_child_count: usize,
    pub oauth: oauth::OAuthState,
    pipes: Vec<TcpStream>,
}

#[derive(Clone)]
pub struct MockServer {
    shared: Arc<(Mutex<State>, Condvar)>,
    pub url: String,
    bridge: String,
}

enum WriteResult {
    Applied,
    Conflict,
    Refused,
    Dropped,
    Garbled,
}

impl MockServer {
    pub fn start() -> Self {
        let [web, pipe] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let mock = Self {
            shared: Arc::default(),
            url: format!("http://{}", web.local_addr().unwrap()),
            bridge: pipe.local_addr().unwrap().to_string(),
        };
        mock.state().tools = mcp::build_case_tools();
        mock.listen(web, Self::serve_http);
        mock.listen(pipe, Self::serve_child);
        mock
    }

    fn listen(&self, listener: TcpListener, serve: fn(&Self, TcpStream) -> std::io::Result<()>) {
        let mock = self.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                mock.state().connection_count += 1;
                let mock = mock.clone();
                std::thread::spawn(move || {
                    stream.set_nodelay(true).and_then(|()| serve(&mock, stream))
                });
            }
        });
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.shared.0.lock().unwrap()
    }

    pub fn list_notes(&self) -> Vec<String> {
        self.state().effects.iter().map(|(note, _)| note.clone()).collect()
    }

    pub fn inject_fault(&self, fault: Fault) {
        self.state().fault = Some(fault);
    }

    /// Simulates a concurrent change of the cases.
    pub fn change_cases(&self, closed: bool) {
        let mut state = self.state();
        (state.version, state.closed) = (state.version + 1, closed);
    }

    /// Unblocks the held writes, and waits until they have been attempted.
    pub fn release(&self) {
        self.state().released = true;
        self.shared.1.notify_all();
        drop(self.shared.1.wait_while(self.state(), |state| state.held_write_count > 0).unwrap());
    }

    /// Every id but `case-404` is a case, and all of them share one state.
    fn get_case(&self, id: &str) -> Option<Value> {
        let state = self.state();
        let case = json!({
            "version": state.version, "title": "Replacement order", "tenant": "tenant-a",
            "state": if state.closed { "Closed" } else { "Open" }, "sensitivity": "Standard",
            "requiresAcknowledgment": id == "case-509",
        });
        (id != "case-404").then_some(case)
    }

    fn write(&self, note: &str, execution: &str, expected: Option<&str>) -> WriteResult {
        let mut state = self.state();
        let fault = state.fault.take();
        if fault == Some(Fault::Held) {
            state.held_write_count += 1;
            state = self.shared.1.wait_while(state, |state| !state.released).unwrap();
            state.held_write_count -= 1;
            self.shared.1.notify_all();
        }
        match fault {
            Some(Fault::Refusal) => return WriteResult::Refused,
            Some(Fault::Garbage) => return WriteResult::Garbled,
            _ if state.fenced_executions.contains(execution) => return WriteResult::Refused,
            _ if expected.is_some_and(|tag| tag != format!("\"{}\"", state.version)) => {
                return WriteResult::Conflict;
            }
            _ => state.effects.push((note.to_owned(), execution.to_owned())),
        }
        if fault == Some(Fault::LostReply) { WriteResult::Dropped } else { WriteResult::Applied }
    }
}
