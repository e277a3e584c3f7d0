//! An agent's writes through the binary to a stdio MCP server, whose effects are counted.

use std::fs;

use serde_json::{Value, json};

use crate::fixture::{OUTSIDER, ServerFixture, get_request_id};
use crate::mock_mcp::{
    build_large_content, create_call, create_proposal, create_workspace, list_effects,
};
use crate::session::{Session, Transport, assert_result};
use crate::support::{ANALYST, ASSISTANT, SUPERVISOR, TestWorkspace, wait_until};

const TRANSPORTS: [Transport; 3] = [Transport::Stdio, Transport::Http, Transport::Bridge];

fn start_server(allowed: &[&str]) -> ServerFixture {
    ServerFixture::with_workspace(create_workspace(allowed), &[])
}

/// A workspace in which an MCP call that needs a person returns `pending` after one second.
fn create_workspace_with_short_wait() -> TestWorkspace {
    let workspace = create_workspace(&[]);
    workspace.set_limit("mcp_wait_seconds", 1);
    workspace
}

fn wait_for_review(server: &ServerFixture) -> String {
    wait_until("a review", || server.list_reviews(ANALYST).pop())
}

#[test]
fn a_waiting_write_does_not_erase_a_later_change() {
    let server = start_server(&[]);
    for (name, is_changed_before_open) in [("old", true), ("old", false), ("new", true)] {
        let path = server.workspace.scratch_directory().join(name);
        fs::write(server.workspace.scratch_directory().join("old"), "draft").unwrap();
        let id = get_request_id(
            &server.workspace.submit(ASSISTANT, &create_proposal("write_file", name, "mine")),
        );
        let reply = (!is_changed_before_open).then(|| server.open_review(ANALYST, &id));
        fs::write(&path, "theirs").unwrap();
        let response = match reply {
            Some(reply) => server.post_review_action(ANALYST, &id, "acknowledge", &reply),
            None => server.post_review_action(ANALYST, &id, "open", &json!({})),
        };
        assert_eq!(response.body["reasonCode"], "RESOURCE_CHANGED", "{response:?}");
        let detail = server.get(ANALYST, &format!("/reviews/{id}")).body;
        assert_eq!(detail["outcome"]["status"], "denied");
        assert_eq!(detail["changedSinceProposed"].as_array().unwrap().len(), 1);
        assert_eq!(fs::read_to_string(path).unwrap(), "theirs");
    }
    assert!(list_effects(&server.workspace).is_empty());
}

#[test]
fn three_waiting_writes_with_three_keys_have_three_effects_and_a_true_copy_joins() {
    let server = start_server(&[]);
    let proposals = ["X", "Y", "X", "X"].map(|text| create_proposal("write_file", "f", text));
    let in_one_batch = server
        .workspace
        .run(&["submit", "--as", ASSISTANT], crate::support::to_json_lines(&proposals));
    let one_by_one = proposals.iter().map(|proposal| {
        let mut proposal = proposal.clone();
        (proposal["arguments"]["path"], proposal["id"]) =
            ("g".into(), format!("g{}", proposal["id"]).into());
        server.workspace.submit(ASSISTANT, &proposal)
    });
    for results in [in_one_batch.parse_json_lines(), one_by_one.collect()] {
        assert_eq!(get_request_id(&results[3]), get_request_id(&results[2]));
        results[..3].iter().for_each(|result| server.approve(ANALYST, &get_request_id(result)));
    }
    assert_eq!(list_effects(&server.workspace), ["wrote X", "wrote Y", "wrote X"].repeat(2));
}

#[test]
fn an_own_write_to_one_file_does_not_hide_a_change_of_another() {
    let server = start_server(&[]);
    let [first, second] = ["a", "b"].map(|path| {
        get_request_id(
            &server.workspace.submit(ASSISTANT, &create_proposal("write_file", path, path)),
        )
    });
    fs::write(server.workspace.scratch_directory().join("b"), "theirs").unwrap();
    server.approve(ANALYST, &first);
    server.post_review_action(ANALYST, &second, "open", &json!({})).assert_problem(409);
    assert_eq!(list_effects(&server.workspace), ["wrote a"]);
}

#[test]
fn an_identical_call_after_a_delivered_result_runs_and_its_review_says_so() {
    for transport in TRANSPORTS {
        let server = start_server(&[]);
        let mut session = Session::new(&server, transport);
        let mut previous = Value::Null;
        for content in ["first", "second"] {
            fs::write(server.workspace.scratch_directory().join("f"), content).unwrap();
            let call = session.send_request("tools/call", create_call("stage", "f", ""));
            let id = wait_for_review(&server);
            let detail = server.get(ANALYST, &format!("/reviews/{id}")).body;
            assert_eq!(detail["ranBefore"]["requestId"], previous);
            server.approve(ANALYST, &id);
            previous =
                assert_result(&session.wait_for_result(call), "executed", false, "staged").into();
        }
        assert_eq!(list_effects(&server.workspace), ["staged first", "staged second"]);
    }
}

#[test]
fn a_call_runs_again_after_an_error_and_after_someone_elses_write() {
    let server = start_server(&["write_file", "stage"]);
    let mut session = Session::new(&server, Transport::Stdio);
    assert_result(&session.call_tool(create_call("stage", "f", "")), "errored", true, "NotFound");
    fs::write(server.workspace.scratch_directory().join("f"), "draft").unwrap();
    assert_result(&session.call_tool(create_call("stage", "f", "")), "executed", false, "");
    assert_result(&session.call_tool(create_call("write_file", "f", "A")), "executed", false, "");
    server.workspace.submit(ANALYST, &create_proposal("write_file", "f", "B"));
    assert_result(&session.call_tool(create_call("write_file", "f", "A")), "executed", false, "");
    assert_eq!(list_effects(&server.workspace), ["staged draft", "wrote A", "wrote B", "wrote A"]);
    let errored = server.post(ASSISTANT, "/proposals", &create_proposal("stage", "absent", ""));
    assert_eq!(errored.assert_problem(424)["requestStatus"], "errored");
}

#[test]
fn the_retry_of_a_cancelled_call_gets_its_result_once() {
    for transport in TRANSPORTS {
        let server = start_server(&["run_slowly"]);
        let (mut session, call) =
            (Session::new(&server, transport), create_call("run_slowly", "gate", ""));
        let call_id = session.send_request("tools/call", call.clone());
        wait_until("the call", || list_effects(&server.workspace).pop());
        let parameters = json!({"requestId": call_id});
        let cancel =
            json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": parameters});
        session.send(&cancel.to_string(), &[]);
        if transport == Transport::Http {
            wait_until("the cancellation", || server.read_log().contains(":202").then_some(()));
        }
        session.request("ping", json!({}));
        fs::write(server.workspace.scratch_directory().join("gate"), "").unwrap();
        let is_completed =
            || server.workspace.run_successfully(&["audit", "export"]).stdout.contains("completed");
        wait_until("the result", || is_completed().then_some(()));
        assert_eq!(session.call_tool(call.clone())["structuredContent"]["replayed"], true);
        assert_eq!(list_effects(&server.workspace).len(), 1);
        assert_eq!(session.call_tool(call)["structuredContent"]["replayed"], false);
        assert_eq!(list_effects(&server.workspace).len(), 2);
    }
}

#[test]
fn the_retry_of_a_pending_call_gets_its_denial_and_does_not_overwrite() {
    let server = ServerFixture::with_workspace(create_workspace_with_short_wait(), &[]);
    let (mut session, call) =
        (Session::new(&server, Transport::Http), create_call("write_file", "f", "A"));
    let id = assert_result(&session.call_tool(call.clone()), "pending", false, "");
    fs::write(server.workspace.scratch_directory().join("f"), "theirs").unwrap();
    server.post_review_action(ANALYST, &id, "open", &json!({})).assert_problem(409);
    assert_eq!(
        assert_result(&session.call_tool(call), "denied", true, "Read the resource again"),
        id
    );
    assert!(list_effects(&server.workspace).is_empty());
}

#[test]
fn a_queued_call_is_not_replayed_after_a_write_to_another_resource_has_run() {
    let workspace = create_workspace_with_short_wait();
    workspace.replace_in_file(
        "operations/write_file.toml",
        "[arguments]",
        "[arguments]\nresource = \"path\"",
    );
    fs::write(workspace.scratch_directory().join("f"), "A").unwrap();
    let server = ServerFixture::with_workspace(workspace, &[]);
    let mut session = Session::new(&server, Transport::Http);
    let stage = create_call("stage", "f", "");
    [stage.clone(), create_call("write_file", "f", "B")]
        .map(|call| assert_result(&session.call_tool(call), "pending", false, ""))
        .iter()
        .for_each(|id| server.approve(ANALYST, id));
    server.approve(ANALYST, &assert_result(&session.call_tool(stage), "pending", false, ""));
    assert_eq!(list_effects(&server.workspace), ["staged A", "wrote B", "staged B"]);
}

#[test]
fn a_keyless_retry_joins_its_request_while_the_operation_is_disabled() {
    crate::support::pin_to_sqlite();
    let server = ServerFixture::with_workspace(create_workspace_with_short_wait(), &[]);
    let (mut session, call) =
        (Session::new(&server, Transport::Http), create_call("write_file", "f", "A"));
    let id = assert_result(&session.call_tool(call.clone()), "pending", false, "");
    server.workspace.write_file("operations/write_file.toml", "not valid [");
    assert_eq!(session.call_tool(call)["structuredContent"]["requestId"], id);
}

#[test]
fn a_providers_call_id_is_a_key_only_for_a_write_with_the_same_content() {
    let workspace = create_workspace(&["write_file"]);
    let call = |id: &str, tool: &str, path: &str, content: &str| {
        let input = create_call(tool, path, content)["arguments"].clone();
        workspace
            .submit(ASSISTANT, &json!({"type": "tool_use", "id": id, "name": tool, "input": input}))
    };
    for id in ["read_file:0", "", "call_x8Kq2mV"] {
        for (path, content) in [("a", "1"), ("b", "2"), ("a", "3")] {
            fs::write(workspace.scratch_directory().join(path), content).unwrap();
            assert_eq!(
                call(id, "read_file", path, "")["effect"]["output"]["content"][0]["text"],
                content
            );
        }
    }
    let replays = [("call_0", "A"), ("call_0", "A"), ("call_x8Kq2mV", "B"), ("call_x8Kq2mV", "C")]
        .into_iter()
        .chain([("call_x8Kq2mV", "B"), ("call_x8Kq2mV", "C")])
        .map(|(id, content)| call(id, "write_file", "f", content)["replayed"] == true);
    assert_eq!(replays.collect::<Vec<_>>(), [false, false, false, false, true, true]);
    assert_eq!(list_effects(&workspace), ["wrote A", "wrote A", "wrote B", "wrote C"]);
}

#[test]
fn a_write_runs_in_the_agents_instance_of_the_server_while_that_gateway_lives() {
    let server = start_server(&["add_item"]);
    let mut session = Session::new(&server, Transport::Stdio);
    assert_result(&session.call_tool(create_call("add_item", "", "book")), "executed", false, "");
    session.send_request("tools/call", create_call("checkout", "", ""));
    server.approve(ANALYST, &wait_for_review(&server));
    session.send_request("tools/call", create_call("checkout", "again", ""));
    let id = wait_for_review(&server);
    drop(session);
    server.approve(ANALYST, &id);
    assert_eq!(list_effects(&server.workspace), [r#"bought ["book"]"#, "bought []"]);
}

#[test]
fn a_review_in_another_process_shows_a_change_when_it_is_opened_and_runs_nothing() {
    for (setting, expected) in [("", "denied"), ("on_change = \"review\"\n", "pending")] {
        let workspace = create_workspace(&[]);
        let file = "operations/write_file.toml";
        workspace.write_file(file, format!("{setting}{}", workspace.read_file(file)));
        let server = ServerFixture::with_workspace(workspace, &[]);
        let mut session = Session::new(&server, Transport::Stdio);
        session.send_request("tools/call", create_call("write_file", "f", "mine"));
        let id = wait_for_review(&server);
        fs::write(server.workspace.scratch_directory().join("f"), "theirs").unwrap();
        let opened = server.post_review_action(ANALYST, &id, "open", &json!({})).body;
        assert_eq!(opened["changedSinceProposed"].as_array().unwrap().len(), 1, "{opened}");
        let detail = server.get(ANALYST, &format!("/reviews/{id}")).body;
        assert_eq!(detail["outcome"]["status"], expected);
        assert!(list_effects(&server.workspace).is_empty());
        if expected == "pending" {
            server.approve(ANALYST, &id);
            assert_eq!(list_effects(&server.workspace), ["wrote mine"]);
        }
    }
}

#[test]
fn an_unknown_write_defers_only_its_persons_and_the_administrator_can_settle_it() {
    let workspace = create_workspace(&["write_file", "crash"]);
    let write = |caller, text| workspace.submit(caller, &create_proposal("write_file", text, text));
    let unknown = workspace.submit(OUTSIDER, &create_proposal("crash", "", ""));
    assert_eq!(unknown["status"], "unknown");
    assert_eq!(write(OUTSIDER, "own")["reasonCode"], "EARLIER_OUTCOME_UNKNOWN");
    assert_eq!(write(ASSISTANT, "other")["status"], "executed");
    assert_eq!(list_effects(&workspace), ["wrote other"]);

    workspace.replace_in_file("principals.toml", OUTSIDER, "someone-else");
    assert!(workspace.run(&["check"], "").stderr.contains(&get_request_id(&unknown)));
    let settle = ["settle", &get_request_id(&unknown), "--found", "not-written"];
    workspace
        .run(&[&settle[..], &["--as", SUPERVISOR]].concat(), "")
        .assert_failure(1, "no such request");
    let settled = crate::support::CommandOutput::capture(
        workspace.build_command(&settle).env("SUDO_USER", "root-1"),
        "",
    );
    assert_eq!((settled.exit_code, &settled.parse_json()["status"]), (0, &json!("failed")));
    assert!(
        workspace
            .run_successfully(&["audit", "export"])
            .stdout
            .contains(r#""by":"administrator:root-1""#)
    );
    assert_eq!(workspace.get_status(&unknown)["status"], "failed");
}

#[test]
fn the_output_of_a_read_is_erased_from_the_stores_files() {
    let workspace = create_workspace(&["write_file"]);
    let settings = workspace.read_file("countersign.toml");
    workspace.write_file(
        "countersign.toml",
        settings.replace("read_output_seconds = 3600", "read_output_seconds = 1"),
    );
    fs::write(workspace.scratch_directory().join("f"), "confidential ".repeat(10_000)).unwrap();
    let write = workspace.submit(ASSISTANT, &create_proposal("write_file", "g", "kept"));
    let read = workspace.submit(ASSISTANT, &create_proposal("read_file", "f", ""));
    assert!(read.to_string().contains("confidential"));
    let erased = wait_until("the erasure", || {
        Some(workspace.get_status(&read)).filter(|result| result["outputErased"] == true)
    });
    assert!(erased["status"] == "executed" && !erased.to_string().contains("confidential"));
    assert_eq!(workspace.get_status(&write), write);
    for name in ["governance.db", "governance.db-wal"] {
        let bytes = fs::read(workspace.directory().join(name)).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains("confidential"), "{name}");
    }
    workspace.run_successfully(&["audit", "verify"]);
}

#[test]
fn the_limit_on_waiting_requests_rejects_only_what_would_wait() {
    let workspace = create_workspace(&["write_file"]);
    workspace.set_limit("ai_pending_requests", 1);
    let statuses = [("stage", "1"), ("stage", "2"), ("write_file", "3"), ("read_file", "3")].map(
        |(tool, path)| {
            workspace.submit(ASSISTANT, &create_proposal(tool, path, path))["status"].clone()
        },
    );
    assert_eq!(statuses, ["pending", "rejected", "executed", "executed"]);
    assert_eq!(list_effects(&workspace), ["wrote 3"]);
}

#[test]
fn a_large_output_arrives_whole_on_every_transport() {
    let server = start_server(&[]);
    for transport in TRANSPORTS {
        let result =
            Session::new(&server, transport).call_tool(create_call("read_file", "large", ""));
        let output = &result["structuredContent"]["effect"]["output"];
        assert!(output["structuredContent"] == build_large_content());
        assert!(!result.to_string().contains("countersign/unparsed"));
    }
}
