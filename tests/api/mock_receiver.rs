//! A webhook receiver on loopback.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::support::{TestWorkspace, wait_until};

pub const SECRET: &str = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYX";
/// The path of every receiver's URL. No log may contain it.
pub const SECRET_PATH: &str = "/services/T0/B0/confidential";

#[derive(Clone, Debug)]
pub struct Attempt {
    pub headers: HashMap<String, String>,
    /// Null for a request without a body.
    pub body: Value,
    /// The status line and the headers that it got, such as `204 X`.
    pub response: &'static str,
}

impl Attempt {
    pub fn id(&self) -> &str {
        &self.headers["webhook-id"]
    }
}

struct State {
    /// Empty for no response at all.
    post_response: &'static str,
    attempts: Vec<Attempt>,
}

#[derive(Clone)]
pub struct Receiver {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Receiver {
    pub const ACCEPTED: &str = "200 X";

    /// Starts a receiver that gives each POST `post_response`.
    pub fn start(post_response: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self {
            url: format!("http://{}{SECRET_PATH}", listener.local_addr().unwrap()),
            state: Arc::new(State { post_response, attempts: Vec::new() }.into()),
        };
        let server = receiver.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = server.clone();
                std::thread::spawn(move || server.serve_connection(&stream));
            }
        });
        receiver
    }

    /// Adds a signed webhook for this receiver to `workspace`, with the additional `settings`.
    pub fn add_to(&self, workspace: &TestWorkspace, settings: &str) {
        workspace.write_file("webhook.secret", SECRET);
        let table = format!("url = '{}'\nsecret.file = 'webhook.secret'\n{settings}", self.url);
        append_webhook(workspace, &table);
    }

    pub fn set_response(&self, post_response: &'static str) {
        self.state.lock().unwrap().post_response = post_response;
    }

    pub fn list_attempts(&self) -> Vec<Attempt> {
        self.state.lock().unwrap().attempts.clone()
    }

    #[track_caller]
    pub fn wait_for_attempts(&self, count: usize) -> Vec<Attempt> {
        wait_until("attempts", || Some(self.list_attempts()).filter(|found| found.len() >= count))
    }

    /// Waits until `count` attempts have been accepted, and returns every accepted one.
    #[track_caller]
    pub fn wait_for_deliveries(&self, count: usize) -> Vec<Attempt> {
        wait_until("deliveries", || {
            let mut attempts = self.list_attempts();
            attempts.retain(|attempt| attempt.response == Self::ACCEPTED);
            (attempts.len() >= count).then_some(attempts)
        })
    }

    fn serve_connection(&self, mut stream: &TcpStream) -> io::Result<()> {
        const BODY: &str = r#"{"version": 1, "state": "open"}"#;
        let mut reader = BufReader::new(stream);
        loop {
            let lines = reader.by_ref().lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let Some(request_line) = head.first() else { return Ok(()) };
            let fields = head.iter().filter_map(|line| line.split_once(": "));
            let headers: HashMap<String, String> =
                fields.map(|(name, value)| (name.into(), value.into())).collect();
            let mut body =
                vec![0; headers.get("content-length").map_or(0, |it| it.parse().unwrap())];
            reader.read_exact(&mut body)?;
            let mut state = self.state.lock().unwrap();
            let response =
                if request_line.starts_with("POST") { state.post_response } else { Self::ACCEPTED };
            let body = serde_json::from_slice(&body).unwrap_or_default();
            state.attempts.push(Attempt { headers, body, response });
            drop(state);
            if !response.is_empty() {
                let headers =
                    format!("content-type: application/json\r\ncontent-length: {}", BODY.len());
                stream.write_all(
                    format!("HTTP/1.1 {response}\r\n{headers}\r\n\r\n{BODY}").as_bytes(),
                )?;
            }
        }
    }
}

pub fn append_webhook(workspace: &TestWorkspace, table: &str) {
    let settings = workspace.read_file("countersign.toml");
    workspace.write_file("countersign.toml", format!("{settings}\n[[webhooks]]\n{table}\n"));
}

/// Waits until every notification has been delivered or discarded.
#[track_caller]
pub fn wait_for_empty_outbox(workspace: &TestWorkspace) {
    let count_rows = || workspace.query_number("SELECT count(*) FROM outbox");
    wait_until("an empty outbox", || (count_rows() == 0).then_some(()));
}
