//! The status of each kind of MCP reply, on both transports, checked against the server's effects.

use countersign::kernel::{Outcome, Status};
use serde_json::{Value, json};

use crate::bindings::build_note;
use crate::gateway::{GatewayFixture, run_import, wait_for_logged_cause};
use crate::mock::{Fault, MockServer, build_response, build_tool};
use crate::support::{TestWorkspace, wait_until};

const JSON: &str = "content-type: application/json";
const CALL: &str = "tools/call";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Transport {
    Stdio,
    HttpJson,
    HttpEventStream,
    /// Revision 2026-07-28, which has no session.
    HttpSessionless,
}

const TRANSPORTS: [Transport; 4] =
    [Transport::Stdio, Transport::HttpJson, Transport::HttpEventStream, Transport::HttpSessionless];

struct McpFixture {
    transport: Transport,
    server: MockServer,
    workspace: TestWorkspace,
    gateway: GatewayFixture,
}

impl McpFixture {
    fn new(transport: Transport, timeout_seconds: u32) -> Self {
        let (server, workspace) = (MockServer::start(), TestWorkspace::new());
        server.state().is_modern = transport == Transport::HttpSessionless;
        server.state().tools[0]["inputSchema"]["required"] = json!(["caseId"]);
        let options = ["--name", "server", "--timeout", &timeout_seconds.to_string()];
        if transport == Transport::Stdio {
            assert_eq!(run_import(&workspace, &server, &options).exit_code, 0);
        } else {
            let url = format!("{}/mcp?team=a%20b", server.url);
            workspace.run_successfully(
                &[&["operations", "import", "--mcp", "--url", &url], &options[..]].concat(),
            );
        }
        workspace.replace_in_file(
            "connectors/server.toml",
            "kind =",
            "max_reply_bytes = 5000\nkind =",
        );
        let operation = "operations/add_note.toml";
        workspace.replace_in_file(operation, "\nrefusals = [", "\nrefusals = ['Refused:', ");
        workspace.replace_in_file(operation, "[arguments]\n", "[arguments]\nresource = 'caseId'\n");
        workspace.write_file("policy/add_note.cedar", "permit (principal, action, resource);");
        workspace.run_successfully(&["check"]);
        server.state().children.clear();
        Self { transport, gateway: GatewayFixture::new(&workspace), server, workspace }
    }

    /// Writes to a new resource, so that an earlier unknown outcome does not defer it.
    fn add_note(&self, text: &str) -> Outcome {
        self.gateway.propose("add_note", build_note(&format!("case-{}", fastrand::u64(..)), text))
    }

    /// Asserts the outcome of a write that gets `reply`, and that it is not sent again.
    #[track_caller]
    fn assert_reply(&self, reply: Vec<u8>, expected: Status) -> Outcome {
        let (is_applied, text) = (expected != Status::Failed, reply.escape_ascii().to_string());
        let effect_count = self.server.list_notes().len() + usize::from(is_applied);
        self.server.script_reply(CALL, is_applied, reply);
        let outcome = self.add_note("x");
        let actual = (outcome.status, self.server.list_notes().len());
        assert_eq!(actual, (expected, effect_count), "{:?}: {text:.300}", self.transport);
        outcome
    }

    #[track_caller]
    fn assert_message(&self, message: impl AsRef<[u8]>, expected: Status) -> Outcome {
        let message = message.as_ref();
        let reply = match self.transport {
            Transport::Stdio => [b"a log line\n", message, b"\r\n"].concat(),
            Transport::HttpEventStream => {
                let events = [b": comment\nunknown\n\ndata:", message, b"\r\n\r\n"].concat();
                build_response(200, &["content-type: text/event-stream"], events)
            }
            _ => build_response(200, &[JSON], message),
        };
        self.assert_reply(reply, expected)
    }

    fn list_cancellations(&self) -> Vec<Value> {
        let notifications = &self.server.state().notifications;
        notifications
            .iter()
            .filter(|sent| sent["method"] == "notifications/cancelled")
            .cloned()
            .collect()
    }
}

fn build_result(result: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":$ID,"result":{result}}}"#)
}

fn build_error(id: &str, code: i32, message: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":{code},"message":"{message}"}}}}"#)
}

fn get_text(outcome: &Outcome) -> &str {
    outcome.output().unwrap()["content"][0]["text"].as_str().unwrap()
}

#[test]
fn an_error_is_errored_unless_it_is_a_listed_refusal() {
    for transport in TRANSPORTS {
        let fixture = McpFixture::new(transport, 600);
        for code in [-32700, -32600, -32601, -32602, -32603, -32042, -32000, 0] {
            let outcome = fixture.assert_message(build_error("$ID", code, "Bad."), Status::Errored);
            assert_eq!(get_text(&outcome), "Bad.");
        }
        fixture.assert_message(build_error("$ID", -32602, "Refused: no."), Status::Failed);
        fixture.assert_message(r#"{"id":$ID,"error":"Bad."}"#, Status::Errored);
        for result in [
            r#"{"content":[{"type":"text","text":"EACCES"}],"isError":true}"#,
            r#"{"isError":true}"#,
            r#"{"resultType":"input_required","requestState":"a"}"#,
        ] {
            fixture.assert_message(build_result(result), Status::Errored);
        }
        let question = r#"{"resultType":"input_required","inputRequests":{"a":{"method":"elicitation/create","params":{"mode":"form","message":"Sure?","requestedSchema":{"type":"object","properties":{}}}}}}"#;
        let outcome = fixture.assert_message(build_result(question), Status::Errored);
        assert!(get_text(&outcome).ends_with("Sure?"));
    }
}

#[test]
fn an_irregular_result_is_read() {
    let content = |text| format!(r#"{{"content":[{{"type":"text","text":"{text}"}}]}}"#);
    let ok = content("ok");
    let messages: [(Vec<u8>, &str); 8] = [
        (build_result(&content(r"a\ud83d")).into(), "a\u{fffd}"),
        (
            b"{\"id\":$ID,\"result\":{\"content\":[{\"type\":\"text\",\"text\":\"\xe9\"}]}}".into(),
            "\u{fffd}",
        ),
        (format!(r#"{{"jsonrpc":"2.0","id":"$ID","result":{ok}}}"#).into(), "ok"),
        (format!(r#"{{"jsonrpc":"2.0","id":$ID.0,"result":{ok},"error":null}}"#).into(), "ok"),
        (format!("[{}]", build_result(&ok)).into(), "ok"),
        (build_result(r#"{"content":"ok"}"#).into(), "ok"),
        (build_result(r#"{"content":[{"type":"new","text":"ok"}]}"#).into(), "ok"),
        (build_result(&ok.replace("]}", r#"],"structuredContent":{"a":NaN}}"#)).into(), "ok"),
    ];
    for transport in TRANSPORTS {
        let fixture = McpFixture::new(transport, 600);
        for (message, expected) in &messages {
            assert_eq!(get_text(&fixture.assert_message(message, Status::Executed)), *expected);
        }
        fixture.assert_message(build_result("{}"), Status::Executed);
    }
}

#[test]
fn an_unreadable_result_is_unknown_and_ends_no_other_call() {
    let large = format!(r#"{{"content":[{{"type":"text","text":"{}"}}]}}"#, "x".repeat(100_000));
    for transport in TRANSPORTS {
        let fixture = McpFixture::new(transport, 600);
        fixture.server.inject_fault(Fault::Held);
        let held = fixture.gateway.submit("add_note", build_note("case-held", "held"));
        wait_until("the held write", || {
            (fixture.server.state().held_write_count == 1).then_some(())
        });
        for message in [
            build_result("null"),
            build_result(r#"{"content":[}"#),
            build_result(r#"{"resultType":"task","taskId":"1","status":"working"}"#),
            build_result(&large),
            format!(r#"{{"result":{large},"jsonrpc":"2.0","id":$ID}}"#),
        ] {
            fixture.assert_message(message, Status::Unknown);
        }
        wait_for_logged_cause(&fixture.workspace, "max_reply_bytes");
        fixture.server.release();
        assert_eq!(held.wait().unwrap().status, Status::Executed);
    }
}

#[test]
fn an_http_error_has_failed_only_if_it_precedes_the_tool() {
    for transport in [Transport::HttpJson, Transport::HttpSessionless] {
        let fixture = McpFixture::new(transport, 600);
        let table = [
            (400, build_error("null", -32000, "Bad Request"), Status::Failed),
            (400, build_error("$ID", -32020, "Header mismatch"), Status::Failed),
            (400, build_error("$ID", -32602, "Invalid params"), Status::Errored),
            (400, build_error("$ID", -32021, "Missing capability"), Status::Errored),
            (404, build_error("$ID", -32601, "Method not found"), Status::Errored),
            (500, build_error("$ID", -32603, "Internal"), Status::Errored),
            (500, build_error("null", -32603, "Session terminated"), Status::Unknown),
            (403, build_error("$ID", -32000, "Forbidden"), Status::Failed),
            (200, "<html>".into(), Status::Unknown),
        ];
        for (code, body, expected) in table {
            fixture.assert_reply(build_response(code, &[JSON], body), expected);
        }
        for code in [307, 400, 401, 403, 405, 406, 409, 413, 415, 429] {
            let reply = build_response(code, &["www-authenticate: Bearer"], "No.");
            let outcome = fixture.assert_reply(reply, Status::Failed);
            assert!(get_text(&outcome).contains(&code.to_string()));
        }
        for code in [302, 303, 502, 503, 504] {
            fixture.assert_reply(build_response(code, &["retry-after: 0"], ""), Status::Unknown);
        }
        fixture.assert_reply(Vec::new(), Status::Unknown);
        assert!(
            fixture.server.state().requests.iter().all(|sent| sent.target == "/mcp?team=a%20b")
        );
    }
}

#[test]
fn a_call_that_was_not_dispatched_is_sent_again() {
    let fixture = McpFixture::new(Transport::HttpJson, 600);
    let replies = [
        build_response(429, &["retry-after: 0"], ""),
        build_response(404, &[JSON], build_error("null", -32001, "Session not found")),
        build_response(408, &[], ""),
    ];
    for (index, reply) in replies.into_iter().enumerate() {
        fixture.server.script_reply(CALL, false, reply.clone());
        let status = fixture.add_note("x").status;
        assert_eq!((status, fixture.server.list_notes().len()), (Status::Executed, index + 1));
        fixture.server.script_reply(CALL, false, reply);
        assert_eq!(
            fixture.gateway.propose("get_case", json!({"id": "c"})).status,
            Status::Executed
        );
    }
    fixture.server.state().closes_reused_connections = true;
    assert_eq!(
        (fixture.add_note("x").status, fixture.server.list_notes().len()),
        (Status::Executed, 4)
    );
}

#[test]
fn a_write_that_times_out_is_cancelled() {
    for transport in [Transport::Stdio, Transport::HttpJson] {
        let fixture = McpFixture::new(transport, 3);
        fixture.server.inject_fault(Fault::Held);
        assert_eq!(fixture.add_note("held").status, Status::Unknown);
        let cancellation = wait_until("the cancellation", || fixture.list_cancellations().pop());
        assert_eq!(
            Some(&cancellation["params"]["requestId"]),
            fixture.server.state().call_ids.last()
        );
        wait_until("the child to end", || {
            (fixture.server.state().running_child_count == 0).then_some(())
        });
        assert_eq!(fixture.add_note("next").status, Status::Executed);
        assert_eq!(fixture.server.list_notes(), ["next"]);
    }
}

#[test]
fn a_read_that_times_out_leaves_a_responsive_child_running() {
    let fixture = McpFixture::new(Transport::Stdio, 3);
    fixture.server.script_reply(CALL, false, "");
    assert_eq!(fixture.gateway.propose("get_case", json!({"id": "c"})).status, Status::Failed);
    assert_eq!(fixture.add_note("x").status, Status::Executed);
    assert_eq!((fixture.list_cancellations().len(), fixture.server.state().children.len()), (1, 1));
}

#[test]
fn a_write_that_times_out_does_not_end_another_in_flight() {
    let fixture = McpFixture::new(Transport::Stdio, 8);
    fixture.server.script_reply(CALL, false, "");
    let hung = fixture.gateway.submit("add_note", build_note("case-1", "hung"));
    wait_until("the first write", || fixture.server.state().script.is_empty().then_some(()));
    // Both calls have the same timeout, so the second must start later to outlast the first.
    std::thread::sleep(std::time::Duration::from_secs(4));
    fixture.server.inject_fault(Fault::Held);
    let other = fixture.gateway.submit("add_note", build_note("case-2", "other"));
    assert_eq!(hung.wait().unwrap().status, Status::Unknown);
    fixture.server.release();
    assert_eq!(other.wait().unwrap().status, Status::Executed);
    assert_eq!(fixture.server.list_notes(), ["other"]);
    wait_until("the child to end", || {
        (fixture.server.state().running_child_count == 0).then_some(())
    });
}

#[test]
fn an_empty_cursor_is_followed_and_never_loops() {
    let build_page = |name: &str, cursor: Value| {
        let page = json!({"tools": [build_tool(name, json!({}))], "nextCursor": cursor});
        build_result(&page.to_string()) + "\n"
    };
    let table = [
        (build_page("second", Value::Null), true),
        (build_page("first", "".into()), false),
        (build_error("$ID", -32602, "Invalid cursor") + "\n", false),
    ];
    for (second_page, has_second_tool) in table {
        let (server, workspace) = (MockServer::start(), TestWorkspace::new());
        server.script_reply("tools/list", false, build_page("first", "".into()));
        server.script_reply("tools/list", false, second_page);
        let imported = run_import(&workspace, &server, &[]);
        assert_eq!(imported.exit_code, 0, "{imported:?}");
        let has_file =
            |name| workspace.directory().join(format!("operations/{name}.toml")).exists();
        assert_eq!(["first", "second", "add_note"].map(has_file), [true, has_second_tool, false]);
    }
}
