//! The case system over MCP. Its child process is this test binary, which only passes lines
//! between its stdio and the test that started it.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{MockServer, WriteResult};

const BRIDGE: &str = "bridge=";

#[test]
#[ignore = "the entry point of the MCP server's child process"]
fn child() {
    let address = std::env::args().find_map(|word| word.strip_prefix(BRIDGE).map(str::to_owned));
    let Some(address) = address else { return };
    let mut from = TcpStream::connect(address).unwrap();
    from.set_nodelay(true).unwrap();
    let mut to = from.try_clone().unwrap();
    let environment: BTreeMap<_, _> = std::env::vars().collect();
    writeln!(to, "{}", json!({"env": environment})).unwrap();
    // The child keeps running after its stdin closes, as a misbehaving server does.
    std::thread::spawn(move || io::copy(&mut io::stdin(), &mut to));
    writeln!(io::stdout()).and_then(|()| io::copy(&mut from, &mut io::stdout())).ok();
    std::process::exit(0);
}

/// A tool that is not declared read-only.
pub fn build_tool(name: &str, properties: Value) -> Value {
    json!({"name": name, "description": "Does it.", "inputSchema": {"type": "object", "properties": properties}})
}

pub fn build_read_tool(name: &str, properties: Value) -> Value {
    let mut tool = build_tool(name, properties);
    tool["annotations"] = json!({"readOnlyHint": true});
    tool
}

pub(super) fn build_case_tools() -> Vec<Value> {
    let text = json!({"type": "string"});
    vec![
        build_tool("add_note", json!({"caseId": text, "noteKind": text, "noteText": text})),
        build_read_tool("get_case", json!({"id": text})),
    ]
}

fn build_text_result(text: &str, is_error: bool) -> Value {
    json!({"content": [{"type": "text", "text": text}], "isError": is_error})
}

impl MockServer {
    /// The command that starts a stdio child connected to this mock server.
    pub fn command(&self) -> Vec<String> {
        let program = std::env::current_exe().unwrap().display().to_string();
        let test_name = format!("{}::child", module_path!().split_once("::").unwrap().1);
        let words = [&program, "--exact", &test_name, "--ignored", "--nocapture"];
        words.into_iter().map(str::to_owned).chain([format!("{BRIDGE}{}", self.bridge)]).collect()
    }

    /// Makes every child exit.
    pub fn stop_children(&self) {
        self.state().pipes.drain(..).for_each(|pipe| drop(pipe.shutdown(Shutdown::Both)));
    }

    /// Tells every child's client that the tools have changed.
    pub fn announce_change(&self) {
        let line = "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/tools/list_changed\"}\n";
        self.state().pipes.iter().for_each(|mut pipe| drop(pipe.write_all(line.as_bytes())));
    }

    pub(super) fn serve_child(&self, stream: TcpStream) -> io::Result<()> {
        let lines = BufReader::new(stream.try_clone()?).lines().map_while(Result::ok);
        let mut messages = lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok());
        let greeting = messages.next();
        self.state().children.extend(greeting);
        self.state().running_child_count += 1;
        self.state().pipes.push(stream.try_clone()?);
        let stream = Arc::new(Mutex::new(stream));
        for message in messages.filter(|message| message["method"].is_string()) {
            if message["id"].is_null() {
                self.state().notifications.push(message);
                continue;
            }
            if let Some(reply) = self.take_scripted_reply("", &message) {
                drop(stream.lock().unwrap().write_all(&reply));
                continue;
            }
            let (mock, stream) = (self.clone(), stream.clone());
            std::thread::spawn(move || match mock.handle_rpc(&message) {
                Some(answer) => stream.lock().unwrap().write_all(format!("{answer}\n").as_bytes()),
                None => stream.lock().unwrap().shutdown(Shutdown::Both),
            });
        }
        self.state().running_child_count -= 1;
        Ok(())
    }

    /// The answer to a request, or `None` to drop the connection.
    pub(super) fn handle_rpc(&self, request: &Value) -> Option<Value> {
        let (parameters, is_modern) = (&request["params"], self.state().is_modern);
        let error = |code: i32| {
            let error = json!({"code": code, "message": "Not so."});
            json!({"jsonrpc": "2.0", "id": request["id"], "error": error})
        };
        let mut result = match request["method"].as_str()? {
            "initialize" if self.state().is_nameless => {
                json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}})
            }
            "initialize" if !is_modern => json!({
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {"listChanged": self.state().announces_changes}},
                "serverInfo": {"name": "Mock Server", "version": "1"},
            }),
            "server/discover" if is_modern => json!({
                "resultType": "complete", "supportedVersions": ["2026-07-28"],
                "capabilities": {"tools": {}}, "ttlMs": 0, "cacheScope": "private",
            }),
            "tools/list" => self
                .build_tool_page(parameters["cursor"].as_str().map_or(0, |at| at.parse().unwrap())),
            "tools/call" => {
                self.state().calls.push(parameters.clone());
                self.state().call_ids.push(request["id"].clone());
                match parameters["arguments"]["code"].as_i64() {
                    Some(code) => return Some(error(code.try_into().unwrap())),
                    None => {
                        self.call_tool(parameters["name"].as_str()?, &parameters["arguments"])?
                    }
                }
            }
            _ => return Some(error(-32601)),
        };
        if request["method"] == "initialize" {
            let fields = self.state().handshake_fields.as_object().cloned();
            result.as_object_mut()?.extend(fields.unwrap_or_default());
        }
        Some(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}))
    }

    fn build_tool_page(&self, from: usize) -> Value {
        let tools = &self.state().tools;
        let mut page = json!({"tools": tools.iter().skip(from).take(4).collect::<Vec<_>>()});
        if from + 4 < tools.len() {
            page["nextCursor"] = (from + 4).to_string().into();
        }
        page
    }

    fn call_tool(&self, name: &str, arguments: &Value) -> Option<Value> {
        Some(match name {
            "get_case" => self.get_case(arguments["id"].as_str()?).map_or(build_text_result("No such case.", true), |case| {
                json!({"content": [{"type": "text", "text": case.to_string()}], "structuredContent": case})
            }),
            "add_note" => match self.write(arguments["noteText"].as_str()?, "", None) {
                WriteResult::Applied => build_text_result("Added.", false),
                WriteResult::Refused | WriteResult::Conflict => build_text_result("Refused: no.", true),
                WriteResult::Garbled => json!({"nonsense": [1, 2]}),
                WriteResult::Dropped => return None,
            },
            "environment" => build_text_result(&self.state().children.last()?["env"].to_string(), false),
            _ => build_text_result(&arguments.to_string(), false),
        })
    }
}
