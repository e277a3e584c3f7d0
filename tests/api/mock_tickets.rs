//! An HTTP ticket system on loopback, for the operation that `operations new` writes.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::support::{TestWorkspace, wait_until};

const BINDING: &str = r#"[http.facts]
path = "/tickets/{ticket}"
reply = { version = "/version", facts.state = "/state" }
[http.call]
method = "POST"
path = "/tickets/{ticket}/comments"
body.text = "{text}"
"#;

#[derive(Default)]
pub struct TicketState {
    pub comments: Vec<String>,
    pub version: u32,
    pub description: String,
    pub read_count: usize,
    /// How many of the next reads get a 503.
    pub failing_read_count: usize,
    /// The read with this number is not answered until this is cleared.
    pub held_read: Option<usize>,
}

#[derive(Clone, Default)]
pub struct TicketSystem(Arc<Mutex<TicketState>>);

impl TicketSystem {
    /// Starts the system, and makes a workspace whose `ticket.comment` needs a person unless
    /// `is_allowed`.
    pub fn start(is_allowed: bool) -> (Self, TestWorkspace) {
        let (system, listener) = (Self::default(), TcpListener::bind("127.0.0.1:0").unwrap());
        let (workspace, url) =
            (TestWorkspace::new(), format!("http://{}", listener.local_addr().unwrap()));
        let server = system.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = server.clone();
                std::thread::spawn(move || server.serve_connection(&stream));
            }
        });
        workspace.run_successfully(&["operations", "new", "ticket.comment", "--url", &url]);
        let file = "operations/ticket.comment.toml";
        let operation = workspace.read_file(file);
        workspace.write_file(
            file,
            format!("{}\n{BINDING}", operation.split("\n[http]\n").next().unwrap()),
        );
        if is_allowed {
            let policy = r#"permit (principal, action == Action::"propose", resource);"#;
            workspace.write_file("policy/ticket.comment.cedar", policy);
        }
        (system, workspace)
    }

    pub fn state(&self) -> MutexGuard<'_, TicketState> {
        self.0.lock().unwrap()
    }

    fn serve_connection(&self, mut stream: &TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        loop {
            let lines = reader.by_ref().lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let Some(request_line) = head.first() else { return Ok(()) };
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
            let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
            reader.read_exact(&mut body)?;
            let (status, body) = match request_line.starts_with("GET") {
                true => self.read_ticket(),
                false => self.add_comment(&serde_json::from_slice(&body)?),
            };
            let body = body.to_string();
            let headers =
                format!("content-type: application/json\r\ncontent-length: {}", body.len());
            stream
                .write_all(format!("HTTP/1.1 {status} X\r\n{headers}\r\n\r\n{body}").as_bytes())?;
        }
    }

    fn read_ticket(&self) -> (u16, Value) {
        self.state().read_count += 1;
        let number = Some(self.state().read_count);
        wait_until("the release of a read", || (self.state().held_read != number).then_some(()));
        let mut state = self.state();
        if state.failing_read_count > 0 {
            state.failing_read_count -= 1;
            return (503, json!({}));
        }
        (200, json!({"version": state.version, "state": "open", "description": state.description}))
    }

    fn add_comment(&self, body: &Value) -> (u16, Value) {
        let mut state = self.state();
        state.comments.push(body["text"].as_str().unwrap().into());
        state.version += 1;
        (201, json!({}))
    }
}

pub fn create_comment(text: &str) -> Value {
    json!({"type": "call", "id": text, "name": "ticket.comment", "arguments": {"ticket": "T-1", "text": text}})
}
