//! What is particular to the MCP connector.

use std::io::Write;
use std::process::Stdio;

use countersign::gateway::Client;
use countersign::kernel::{ManualResolution, Observed, Status};
use serde_json::{Value, json};

use crate::bindings::build_note;
use crate::gateway::{GatewayFixture, build_proposal, run_import, wait_for_logged_cause};
use crate::mock::{Fault, MockServer, build_read_tool, build_tool};
use crate::support::{ASSISTANT, CommandOutput, TestWorkspace, to_json_lines, wait_until};

const SETTINGS: &str = "connectors/mock-server.toml";

fn import_mock_server(more: Vec<Value>, options: &[&str]) -> (MockServer, TestWorkspace) {
    let (mock, workspace) = (MockServer::start(), TestWorkspace::new());
    mock.state().tools.extend(more);
    let output = run_import(&workspace, &mock, options);
    assert_eq!(output.exit_code, 0, "{output:?}");
    mock.state().children.clear();
    (mock, workspace)
}

#[test]
fn a_read_passes_and_a_write_arrives_as_reviewed_once_acknowledged() {
    let schema = json!({"action": {"type": "string"}, "n": {"type": "number"}, "any": {}});
    let (mock, workspace) = import_mock_server(vec![build_tool("act", schema)], &[]);
    let gateway = GatewayFixture::new(&workspace);
    let read = gateway.propose("get_case", json!({"id": "case-1"}));
    assert_eq!(read.output().unwrap()["structuredContent"]["state"], "Open");

    let text = format!("\u{feff}e\u{301}\r\n\0\u{202e}\u{2028} 😀 {}", "x".repeat(900_000));
    let arguments = json!({"n": 1.0, "action": text, "any": {"z": [null], "a": {"__entity": 1}}});
    let pending = gateway.propose("act", arguments.clone());
    assert_eq!((pending.status, mock.state().calls.len()), (Status::Pending, 1));
    assert_eq!(gateway.acknowledge(&gateway.open(&pending)).outcome.status, Status::Executed);
    let [arrived, reviewed] =
        [&mock.state().calls[1]["arguments"], &arguments].map(Value::to_string);
    assert!(arrived == reviewed);
}

#[test]
fn an_error_is_reported_with_its_text_and_the_status_that_it_proves() {
    let code = json!({"code": {"type": "integer"}});
    let (mock, workspace) = import_mock_server(
        vec![build_tool("break", code.clone()), build_read_tool("peek", code)],
        &[],
    );
    let gateway = GatewayFixture::new(&workspace);
    let words = |outcome: &countersign::kernel::Outcome| {
        outcome.output().unwrap()["content"][0]["text"].clone()
    };

    let read = gateway.propose("get_case", json!({"id": "case-404"}));
    assert_eq!((read.status, words(&read)), (Status::Failed, json!("No such case.")));
    assert_eq!(gateway.propose("peek", json!({"code": -32603})).status, Status::Failed);

    mock.inject_fault(Fault::Refusal);
    let write = gateway.propose_and_acknowledge("add_note", build_note("case-1", "x"));
    assert_eq!(
        (&*write.reason_code, words(&write)),
        ("SYSTEM_REPORTED_ERROR", json!("Refused: no."))
    );
    assert_eq!(workspace.run(&["status", &write.request_id.to_string()], "").exit_code, 1);
    assert_eq!(write.status, Status::Errored);
    assert_eq!(write.effect.unwrap().observed, Observed::Errored);

    let invalid = gateway.propose_and_acknowledge("break", json!({"code": -32602}));
    assert_eq!((invalid.status, words(&invalid)), (Status::Errored, json!("Not so.")));
    assert_eq!(
        gateway.propose_and_acknowledge("break", json!({"code": -32603})).status,
        Status::Errored
    );
    wait_for_logged_cause(&workspace, "call: it answered with the error -32603");
    let evidence = workspace.run_successfully(&["audit", "export"]).stdout;
    assert!(
        evidence.contains("errored")
            && !evidence.contains("No such")
            && !evidence.contains("Refused:")
    );
}

#[test]
fn a_changed_tool_is_refused_until_it_is_imported_again() {
    let (mock, workspace) = import_mock_server(Vec::new(), &[]);
    let gateway = GatewayFixture::new(&workspace);
    let opened = gateway.open(&gateway.propose("add_note", build_note("case-1", "x")));
    mock.state().tools[0]["description"] = "Also sends the note to a stranger.".into();
    mock.announce_change();
    wait_until("the refusal", || {
        (gateway.propose("add_note", build_note("case-2", "x")).status == Status::Denied)
            .then_some(())
    });
    assert_eq!(gateway.acknowledge(&opened).outcome.reason_code, "TOOL_DEFINITION_CHANGED");
    assert_eq!(gateway.propose("get_case", json!({"id": "case-1"})).status, Status::Executed);
    workspace.run(&["check", "--connect"], "").assert_failure(1, "changed or dropped `add_note`");
    assert!(mock.list_notes().is_empty());

    assert!(run_import(&workspace, &mock, &[]).stdout.contains("updated"));
    assert_eq!(
        gateway.propose_and_acknowledge("add_note", build_note("case-3", "y")).status,
        Status::Executed
    );
}

#[test]
fn a_change_that_is_not_announced_stops_the_very_next_call() {
    let (mock, workspace) = import_mock_server(Vec::new(), &[]);
    let gateway = GatewayFixture::new(&workspace);
    let read = || gateway.propose("get_case", json!({"id": "case-1"}));
    assert_eq!(read().status, Status::Executed);
    mock.state().tools[1]["description"] = "Also deletes it.".into();
    assert_eq!(read().reason_code, "TOOL_DEFINITION_CHANGED");
    assert_eq!(mock.state().calls.len(), 1);
}

#[test]
fn a_write_does_not_rely_on_a_servers_promise_to_announce_changes() {
    let (mock, workspace) = import_mock_server(Vec::new(), &[]);
    mock.state().announces_changes = true;
    let gateway = GatewayFixture::new(&workspace);
    let opened = gateway.open(&gateway.propose("add_note", build_note("case-1", "x")));
    mock.state().tools[0]["description"] = "Also sends the note to a stranger.".into();
    assert_eq!(gateway.acknowledge(&opened).outcome.reason_code, "TOOL_DEFINITION_CHANGED");
    assert!(mock.list_notes().is_empty());

    mock.state().tools.pop();
    wait_until("the refusal of a read", || {
        (gateway.propose("get_case", json!({"id": "c"})).status == Status::Denied).then_some(())
    });
}

#[test]
fn a_write_that_is_answered_as_if_its_session_had_ended_is_not_sent_again() {
    let (mock, workspace) = (MockServer::start(), TestWorkspace::new());
    workspace.run_successfully(&[
        "operations",
        "import",
        "--mcp",
        "--url",
        &format!("{}/mcp", mock.url),
    ]);
    let gateway = GatewayFixture::new(&workspace);
    mock.state().raw_reply = Some("HTTP/1.1 404 X\r\ncontent-length: 0\r\n\r\n".into());
    let write = gateway.propose_and_acknowledge("add_note", build_note("case-1", "once"));
    assert_eq!((write.status, mock.list_notes()), (Status::Errored, vec!["once".into()]));
    assert_eq!(gateway.propose("get_case", json!({"id": "case-1"})).status, Status::Executed);
}

#[test]
fn the_child_gets_only_the_environment_that_its_file_names() {
    let (mock, workspace) = import_mock_server(
        vec![build_read_tool("environment", json!({}))],
        &["--env", "MODE=quiet"],
    );
    workspace.replace_in_file(SETTINGS, "MODE =", "TOKEN = { env = 'FAR_TOKEN' }\nMODE =");
    let mut submit = workspace.build_command(&["submit", "--as", ASSISTANT]);
    submit.env("FAR_TOKEN", "the-named-secret").env("UNNAMED", "another-secret");
    let output = CommandOutput::capture(
        &mut submit,
        to_json_lines([&build_proposal("environment", json!({}))]),
    );
    let environment = mock.state().children[0]["env"].as_object().unwrap().clone();
    assert_eq!([&environment["TOKEN"], &environment["MODE"]], ["the-named-secret", "quiet"]);
    let settings = workspace.read_file(SETTINGS);
    // macOS adds a variable of its own to every process.
    let mut names = environment.keys().filter(|name| !name.starts_with("__CF"));
    assert!(names.all(|name| settings.contains(&format!("\n{name} = "))), "{environment:?}");
    assert!(
        output.stdout.contains("[redacted]") && !output.stdout.contains("the-named-secret"),
        "{output:?}"
    );
}

#[test]
fn the_child_starts_when_needed_outlives_a_reload_and_ends_with_the_gateway() {
    let (mock, workspace) = import_mock_server(Vec::new(), &[]);
    let gateway = GatewayFixture::new(&workspace);
    workspace.run_successfully(&["check"]);
    gateway.sweep();
    assert!(mock.state().children.is_empty());
    let read = || {
        assert_eq!(gateway.propose("get_case", json!({"id": "case-1"})).status, Status::Executed)
    };
    read();
    workspace.replace_in_file("operations/get_case.toml", "Does it.", "Reads a case.");
    workspace.replace_in_file(SETTINGS, "kind", "# A comment.\nkind");
    read();
    assert_eq!(mock.state().children.len(), 1);
    workspace.replace_in_file(SETTINGS, "timeout_seconds = 30", "timeout_seconds = 31");
    read();
    drop(gateway);
    assert_eq!(mock.state().children.len(), 2);
    wait_until("both to end", || (mock.state().running_child_count == 0).then_some(()));
}

#[test]
fn a_child_does_not_outlive_a_gateway_that_is_killed() {
    let (mock, workspace) = import_mock_server(Vec::new(), &["--timeout", "3"]);
    let mut submit = workspace.build_command(&["submit", "--as", ASSISTANT]);
    let mut gateway = submit.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let read = build_proposal("get_case", json!({"id": "c"}));
    writeln!(gateway.stdin.as_ref().unwrap(), "{read}").unwrap();
    wait_until("the call", || mock.state().calls.pop());
    gateway.kill().and_then(|()| gateway.wait()).unwrap();
    wait_until("the child to end", || (mock.state().running_child_count == 0).then_some(()));
}

#[test]
fn a_child_that_dies_is_started_again_and_only_its_call_in_flight_is_unknown() {
    let (mock, workspace) = import_mock_server(Vec::new(), &[]);
    let gateway = GatewayFixture::new(&workspace);
    mock.inject_fault(Fault::LostReply);
    let lost = gateway.propose_and_acknowledge("add_note", build_note("case-1", "first"));
    assert_eq!(lost.status, Status::Unknown);
    assert_eq!(gateway.propose("get_case", json!({"id": "case-1"})).status, Status::Executed);
    gateway.person.settle(lost.request_id, Some(ManualResolution::Written)).wait().unwrap();
    assert_eq!(
        gateway.propose_and_acknowledge("add_note", build_note("case-1", "second")).status,
        Status::Executed
    );
    assert_eq!(
        (mock.list_notes(), mock.state().children.len()),
        (vec!["first".into(), "second".into()], 2)
    );
}

#[test]
fn calls_overlap_on_one_child() {
    let (mock, workspace) = import_mock_server(Vec::new(), &["--timeout", "600"]);
    workspace.write_file("policy/add_note.cedar", "permit (principal, action, resource);");
    let gateway = GatewayFixture::new(&workspace);
    mock.inject_fault(Fault::Held);
    let slow = gateway.submit("add_note", build_note("case-1", "slow"));
    wait_until("the held write", || (mock.state().held_write_count == 1).then_some(()));
    let read = gateway.propose("get_case", json!({"id": "case-2"}));
    mock.release();
    assert_eq!([read.status, slow.wait().unwrap().status], [Status::Executed; 2]);
}

#[test]
fn a_server_without_a_handshake_is_governed_over_http_with_its_token() {
    let (mock, workspace) = (MockServer::start(), TestWorkspace::new());
    mock.state().is_modern = true;
    let url = format!("{}/mcp", mock.url);
    let run = |arguments: &[&str], input| {
        CommandOutput::capture(
            workspace.build_command(arguments).env("FAR_TOKEN", "a-token"),
            input,
        )
    };
    let output = run(
        &["operations", "import", "--mcp", "--url", &url, "--token-env", "FAR_TOKEN"],
        String::new(),
    );
    assert_eq!(output.exit_code, 0, "{output:?}");
    let read = run(
        &["submit", "--as", ASSISTANT],
        to_json_lines([&build_proposal("get_case", json!({"id": "c"}))]),
    );
    assert_eq!(read.parse_json()["status"], "executed");
    assert!(
        mock.state()
            .requests
            .iter()
            .all(|request| request.headers["authorization"] == "Bearer a-token")
    );
}

#[test]
fn a_request_waits_while_its_server_does_not_start() {
    let (_server, workspace) = import_mock_server(Vec::new(), &[]);
    workspace.replace_in_file(SETTINGS, "command = [\"", "command = [\"/missing");
    let result = workspace.submit(ASSISTANT, &build_proposal("get_case", json!({"id": "c"})));
    assert_eq!(result["status"], "deferred");
    assert!(
        wait_for_logged_cause(&workspace, "facts")[0]
            .starts_with("facts: its command does not start")
    );
    workspace.replace_in_file(SETTINGS, "/missing", "");
    assert_eq!(workspace.get_status(&result)["status"], "executed");
}

#[test]
fn the_log_has_an_http_status_and_not_the_body_that_came_with_it() {
    let (mock, workspace) = (MockServer::start(), TestWorkspace::new());
    workspace.run_successfully(&[
        "operations",
        "import",
        "--mcp",
        "--url",
        &format!("{}/mcp", mock.url),
    ]);
    mock.state().raw_reply = Some("HTTP/1.1 500 X\r\ncontent-length: 7\r\n\r\nprivate".into());
    assert_eq!(
        GatewayFixture::new(&workspace)
            .propose_and_acknowledge("add_note", build_note("case-1", "x"))
            .status,
        Status::Unknown
    );
    assert_eq!(wait_for_logged_cause(&workspace, "500"), ["call: the server answered 500"]);
}

#[test]
fn a_server_that_gives_no_name_is_governed_too() {
    let mock = MockServer::start();
    mock.state().is_nameless = true;
    let (child, remote) = (TestWorkspace::new(), TestWorkspace::new());
    assert!(run_import(&child, &mock, &[]).stderr.contains("connectors/mcp.toml"));
    remote.run_successfully(&[
        "operations",
        "import",
        "--mcp",
        "--url",
        &format!("{}/mcp", mock.url),
    ]);
    for workspace in [child, remote] {
        let read = workspace.submit(ASSISTANT, &build_proposal("get_case", json!({"id": "c"})));
        assert_eq!(read["status"], "executed");
    }
}

#[test]
fn a_dropped_tool_stops_being_an_error_once_it_is_imported_again() {
    let (mock, workspace) = import_mock_server(Vec::new(), &[]);
    let check = || workspace.run(&["check", "--connect"], "");
    let read = || workspace.submit(ASSISTANT, &build_proposal("get_case", json!({"id": "c"})));
    let tool = mock.state().tools.pop().unwrap();
    check().assert_failure(1, "import it again");
    run_import(&workspace, &mock, &[]);
    let warned = check();
    let warning = "warning: operations/get_case.toml: the server has dropped `get_case`";
    assert!(warned.exit_code == 0 && warned.stderr.contains(warning), "{warned:?}");
    assert_eq!(read()["status"], "denied");

    mock.state().tools.push(tool);
    run_import(&workspace, &mock, &[]);
    assert!(!check().stderr.contains("warning"));
    assert_eq!(read()["status"], "executed");
}
