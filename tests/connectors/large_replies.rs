//! Replies that are too large to be parsed into one tree.

use serde_json::{Value, json};

use crate::bindings::build_note;
use crate::gateway::{build_proposal, run_import};
use crate::http::create_http_workspace;
use crate::mock::{MockServer, build_response};
use crate::support::{ASSISTANT, CommandOutput, TestWorkspace};

const SECRET: &str = "s3cret-token";

fn build_rows(last_text: &str) -> Value {
    (0..30_000).map(|id| json!({"id": id})).chain([json!({"text": last_text})]).collect()
}

/// Runs a command as the agent, and returns the last line of its stdout.
fn run_as_agent(workspace: &TestWorkspace, command: &str, input: &str) -> Value {
    let output =
        CommandOutput::capture(&mut workspace.build_command(&[command, "--as", ASSISTANT]), input);
    serde_json::from_str(output.stdout.lines().last().unwrap()).unwrap()
}

#[test]
fn a_large_http_reply_reaches_the_caller_whole_and_redacted() {
    let server = MockServer::start();
    let workspace = create_http_workspace(&server.url, "headers.x-key = { file = 'key' }");
    workspace.write_file("key", SECRET);
    for (status, pointer) in [(200, "/effect/output/body"), (422, "/output/body")] {
        let body = format!("{:#}", build_rows(SECRET)).replace("s3", r"\u00733");
        server.script_reply("POST", false, build_response(status, &[], body));
        let input = build_proposal("case.add-note", build_note("case-204", &status.to_string()))
            .to_string();
        // The second result is a replay, which is read from the store.
        for _ in 0..2 {
            let result = run_as_agent(&workspace, "submit", &input);
            assert!(result.pointer(pointer) == Some(&build_rows("[redacted]")), "{status}");
        }
    }
}

#[test]
fn a_large_mcp_result_reaches_the_caller_whole() {
    let (server, workspace) = (MockServer::start(), TestWorkspace::new());
    assert_eq!(run_import(&workspace, &server, &[]).exit_code, 0);
    let block = json!({"type": "text", "text": "x"});
    for block_count in [1, 2_000, 30_000] {
        let output = json!({
            "content": vec![&block; block_count], "isError": false,
            "structuredContent": {"rows": build_rows("last")},
        });
        let reply = format!("{{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{output}}}\n");
        server.script_reply("tools/call", false, reply);
        let input = build_proposal("get_case", json!({"id": "case-204"})).to_string();
        let result = run_as_agent(&workspace, "submit", &input);
        assert!(result["effect"]["output"] == output, "{block_count} blocks: {}", result["status"]);
    }
}
