//! A server on a temporary workspace, and a minimal HTTP client that exposes the raw responses.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{ASSISTANT, TestWorkspace, build_note, wait_until};

pub const OUTSIDER: &str = "analyst-42";

/// A `countersign serve` process, which is killed on drop.
pub struct Server {
    pub child: Child,
    pub url: String,
}

impl Server {
    pub fn start(workspace: &TestWorkspace, arguments: &[&str]) -> Self {
        let log = File::options()
            .create(true)
            .append(true)
            .open(workspace.scratch_directory().join("log"));
        let mut command = workspace.build_command(&[&["serve"], arguments].concat());
        Self::spawn(command.stderr(log.unwrap()))
    }

    pub fn spawn(command: &mut std::process::Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        Self { child, url: line.trim_end().strip_prefix("listening on ").unwrap().into() }
    }

    pub fn address(&self) -> &str {
        self.url.split_once("//").unwrap().1
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn kill(&mut self) {
        drop(self.child.kill());
        self.child.wait().unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

pub struct ServerFixture {
    pub server: Server,
    pub workspace: TestWorkspace,
    tokens: Mutex<HashMap<String, String>>,
}

impl ServerFixture {
    pub fn new() -> Self {
        Self::with_workspace(TestWorkspace::new(), &[])
    }

    /// Starts a server on the backend under test.
    pub fn with_workspace(workspace: TestWorkspace, arguments: &[&str]) -> Self {
        Self::start(workspace.into_backend_under_test(), arguments)
    }

    /// Starts a server on the backend that `workspace` has.
    pub fn start(workspace: TestWorkspace, arguments: &[&str]) -> Self {
        let server = Server::start(&workspace, &[&["--listen", "127.0.0.1:0"], arguments].concat());
        Self { server, workspace, tokens: Mutex::default() }
    }

    /// Kills the server if it runs, and starts another on a new port.
    pub fn restart(&mut self) {
        self.server.kill();
        self.server = Server::start(&self.workspace, &["--listen", "127.0.0.1:0"]);
    }

    /// The principal's token, made on first use.
    pub fn get_token(&self, principal: &str) -> String {
        let create = || {
            self.workspace
                .run_successfully(&["token", "create", principal])
                .stdout
                .trim_end()
                .to_owned()
        };
        self.tokens.lock().unwrap().entry(principal.into()).or_insert_with(create).clone()
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.server.address()).unwrap();
        stream.set_read_timeout(Some(Duration::from_mins(1))).unwrap();
        stream
    }

    /// Formats a request line and headers. `principal` selects the token, and is empty for none.
    pub fn format_head(&self, principal: &str, line: &str, headers: &[&str]) -> String {
        let token = (!principal.is_empty())
            .then(|| format!("Authorization: Bearer {}", self.get_token(principal)));
        let headers = headers.iter().copied().chain(token.as_deref());
        let headers: String = headers.map(|header| format!("{header}\r\n")).collect();
        format!("{line} HTTP/1.1\r\nHost: {}\r\n{headers}\r\n", self.server.address())
    }

    /// Sends a request on a new connection, without reading the response.
    pub fn send_request(
        &self,
        principal: &str,
        line: &str,
        headers: &[&str],
        body: &str,
    ) -> RawConnection {
        let length = format!("Content-Length: {}", body.len());
        self.send_raw(&(self.format_head(principal, line, &[headers, &[&length]].concat()) + body))
    }

    pub fn send_raw(&self, bytes: &str) -> RawConnection {
        let mut stream = self.connect();
        stream.write_all(bytes.as_bytes()).unwrap();
        RawConnection(BufReader::new(stream))
    }

    pub fn get(&self, principal: &str, path: &str) -> HttpResponse {
        self.send_request(principal, &format!("GET {path}"), &[], "").read_response()
    }

    pub fn post(&self, principal: &str, path: &str, body: &Value) -> HttpResponse {
        self.send_request(principal, &format!("POST {path}"), &[], &body.to_string())
            .read_response()
    }

    /// Proposes a note as the agent, asserts that it is pending, and returns its request id.
    #[track_caller]
    pub fn create_pending(&self, case: &str, text: &str) -> String {
        let answer = self.post(ASSISTANT, "/proposals", &build_note(text, case, text));
        assert_eq!((answer.status, &answer.body["status"]), (202, &json!("pending")), "{answer:?}");
        get_request_id(&answer.body)
    }

    pub fn post_review_action(
        &self,
        principal: &str,
        id: &str,
        verb: &str,
        body: &Value,
    ) -> HttpResponse {
        self.post(principal, &format!("/reviews/{id}/{verb}"), body)
    }

    /// Opens a request, and returns the correct reply to its challenge.
    #[track_caller]
    pub fn open_review(&self, principal: &str, id: &str) -> Value {
        let HttpResponse { status, body, .. } =
            self.post_review_action(principal, id, "open", &json!({}));
        assert_eq!(status, 200, "{body}");
        json!({"acknowledgmentId": body["acknowledgmentId"], "digest": body["digest"], "code": body["code"]})
    }

    #[track_caller]
    pub fn approve(&self, principal: &str, id: &str) {
        self.approve_as(principal, id, "executed");
    }

    /// Opens a request, acknowledges it, and asserts its resulting status.
    #[track_caller]
    pub fn approve_as(&self, principal: &str, id: &str, expected: &str) {
        let answer =
            self.post_review_action(principal, id, "acknowledge", &self.open_review(principal, id));
        assert_eq!(answer.body["status"], expected, "{answer:?}");
    }

    /// Lists the ids of the requests that `principal` can acknowledge.
    pub fn list_reviews(&self, principal: &str) -> Vec<String> {
        self.get(principal, "/reviews").body["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(get_request_id)
            .collect()
    }

    /// Blocks until the metrics show `count` open waits by agents.
    pub fn wait_for_open_waits(&self, count: usize) {
        let line = format!("countersign_open{{callers=\"agents\",kind=\"waits\"}} {count}\n");
        wait_until(&line, || self.get("", "/metrics").text.contains(&line).then_some(()));
    }

    pub fn read_log(&self) -> String {
        std::fs::read_to_string(self.workspace.scratch_directory().join("log")).unwrap()
    }
}

#[track_caller]
pub fn get_request_id(result: &Value) -> String {
    result["requestId"].as_str().unwrap_or_else(|| panic!("no id in {result}")).into()
}

/// A raw HTTP/1.1 connection.
pub struct RawConnection(pub BufReader<TcpStream>);

#[derive(Debug)]
pub struct HttpResponse {
    pub status: u16,
    pub headers: HashMap<String, String>,
    pub text: String,
    /// Null unless the text is JSON.
    pub body: Value,
}

impl RawConnection {
    fn read_line(&mut self) -> Option<String> {
        let mut line = String::new();
        (self.0.read_line(&mut line).ok()? > 0).then(|| line.trim_end().into())
    }

    fn read_text(&mut self, length: usize) -> Option<String> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).ok()?;
        String::from_utf8(bytes).ok()
    }

    /// Reads the next response, or returns `None` if the connection ends first. A chunked body is
    /// left unread.
    pub fn try_read_response(&mut self) -> Option<HttpResponse> {
        let status = self.read_line()?.split(' ').nth(1)?.parse().ok()?;
        let mut headers = HashMap::new();
        while let Some((name, value)) = self.read_line()?.split_once(": ") {
            headers.insert(name.to_lowercase(), value.to_owned());
        }
        let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
        let text = self.read_text(length)?;
        Some(HttpResponse {
            status,
            headers,
            body: serde_json::from_str(&text).unwrap_or_default(),
            text,
        })
    }

    #[track_caller]
    pub fn read_response(&mut self) -> HttpResponse {
        self.try_read_response().unwrap()
    }

    /// Reads the next chunk, which is empty at the end of the body. Returns `None` if the
    /// connection breaks.
    pub fn try_read_chunk(&mut self) -> Option<String> {
        let length = usize::from_str_radix(&self.read_line()?, 16).ok()?;
        self.read_text(length).filter(|_| self.read_line().is_some())
    }

    /// Reads the next chunk, or returns `None` at the end of the body.
    #[track_caller]
    pub fn read_chunk(&mut self) -> Option<String> {
        Some(self.try_read_chunk().unwrap()).filter(|chunk| !chunk.is_empty())
    }
}

impl HttpResponse {
    /// Asserts that this is a well-formed problem with this status.
    #[track_caller]
    pub fn assert_problem(&self, status: u16) -> &Value {
        assert_eq!(self.status, status, "{self:?}");
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_eq!(self.body["status"], status);
        assert!(["type", "title", "detail"].iter().all(|name| self.body[name].is_string()));
        assert_eq!(self.headers.contains_key("retry-after"), [429, 503].contains(&status));
        &self.body
    }
}
