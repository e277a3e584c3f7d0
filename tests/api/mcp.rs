//! Every test of a session runs over stdio, over HTTP, and over stdio to a server.

use std::time::Duration;

use serde_json::{Value, json};

use crate::fixture::{ServerFixture, get_request_id};
use crate::session::{HEADERS, Session, Transport, assert_result};
use crate::support::{
    ANALYST, ASSISTANT, BINARY, CommandOutput, PROPOSER, TestWorkspace, build_note, wait_until,
};

impl Session<'_> {
    /// Starts a call that needs a person, and waits for its first progress notice.
    fn start_waiting_call(&mut self, text: &str) -> u64 {
        let mut params = build_note_call("case-509", text);
        params["_meta"] = json!({"progressToken": text});
        let call = self.send_request("tools/call", params);
        self.wait_for_message(|message| message["params"]["progressToken"] == text);
        call
    }
}

fn build_note_call(case: &str, text: &str) -> Value {
    json!({"name": "case_add_note", "arguments": build_note("", case, text)["arguments"]})
}

fn build_request_call(tool: &str, id: &str) -> Value {
    json!({"name": tool, "arguments": {"requestId": id}})
}

fn run_on_each_transport(wait_seconds: i64, test: impl Fn(&ServerFixture, Transport) + Sync) {
    std::thread::scope(|scope| {
        for transport in [Transport::Stdio, Transport::Http, Transport::Bridge] {
            let test = &test;
            let thread = std::thread::Builder::new().name(format!("{transport:?}"));
            let run = move || {
                let workspace = TestWorkspace::new();
                workspace.set_limit("mcp_wait_seconds", wait_seconds);
                test(&ServerFixture::with_workspace(workspace, &[]), transport);
            };
            thread.spawn_scoped(scope, run).unwrap();
        }
    });
}

fn wait_for_review(fixture: &ServerFixture) -> String {
    wait_until("a review", || fixture.list_reviews(ANALYST).pop())
}

#[test]
fn results_say_whether_it_ran_and_a_retry_does_not_run_again() {
    run_on_each_transport(300, |fixture, transport| {
        let mut session = Session::new(fixture, transport);
        let tools = session.request("tools/list", json!({}))["result"]["tools"].take();
        assert_eq!(
            tools,
            fixture.workspace.run_successfully(&["tools", "--format", "mcp"]).parse_json()
        );
        let first = assert_result(
            &session.call_tool(build_note_call("case-204", "A")),
            "executed",
            false,
            "Executed.",
        );
        let again = assert_result(
            &session.call_tool(build_note_call("case-204", "A")),
            "executed",
            true,
            "did not run again",
        );
        assert_eq!((first, fixture.workspace.list_all_effects().len()), (again, 1));
        assert_result(&session.call_tool(build_note_call("case-311", "A")), "denied", true, "Stop");
        assert_result(
            &session.call_tool(build_note_call("case-730", "A")),
            "deferred",
            false,
            "request_status",
        );
        assert_result(
            &session.call_tool(build_note_call("case-204", "")),
            "rejected",
            true,
            "noteText",
        );
        assert_eq!(
            session.request("tools/call", json!({"name": "acknowledge"}))["error"]["code"],
            -32602
        );
        assert!(
            fixture
                .workspace
                .run_successfully(&["audit", "export"])
                .stdout
                .contains(r#""channel":"mcp""#)
        );
    });
}

#[test]
fn a_call_waits_with_progress_and_gets_the_persons_answer() {
    run_on_each_transport(300, |fixture, transport| {
        let mut session = Session::new(fixture, transport);
        let call = session.start_waiting_call("A");
        assert_result(
            &session.call_tool(build_note_call("case-204", "Meanwhile")),
            "executed",
            false,
            "",
        );
        fixture.approve(ANALYST, &wait_for_review(fixture));
        assert_result(&session.wait_for_result(call), "executed", false, "Executed.");
    });
}

#[test]
fn a_call_says_pending_before_the_clients_time_out_and_retries_make_one_prompt() {
    run_on_each_transport(1, |fixture, transport| {
        let mut session = Session::new(fixture, transport);
        let calls =
            [(); 4].map(|()| session.send_request("tools/call", build_note_call("case-509", "A")));
        let results = calls.map(|_| {
            session.wait_for_message(|message| message["result"].is_object())["result"].take()
        });
        let ids =
            results.map(|result| assert_result(&result, "pending", false, "Pending, not executed"));
        assert_eq!(fixture.list_reviews(ANALYST), ids[..1]);
        assert!(ids.iter().all(|id| *id == ids[0]));
        fixture.approve(ANALYST, &ids[0]);
        assert_result(
            &session.call_tool(build_request_call("request_status", &ids[0])),
            "executed",
            false,
            "Executed.",
        );
        assert_result(
            &session.call_tool(build_note_call("case-509", "A")),
            "executed",
            true,
            "did not run again",
        );
        assert_result(
            &session.call_tool(build_request_call("withdraw_request", &ids[0])),
            "executed",
            true,
            "Not withdrawn",
        );
        assert_eq!(fixture.workspace.list_all_effects().len(), 1);
    });
}

#[test]
fn a_decline_is_final_and_an_edit_says_what_ran() {
    run_on_each_transport(300, |fixture, transport| {
        let mut session = Session::new(fixture, transport);
        let call = session.start_waiting_call("A");
        fixture.post_review_action(
            ANALYST,
            &wait_for_review(fixture),
            "decline",
            &json!({"reason": "Wrong case."}),
        );
        assert_result(&session.wait_for_result(call), "declined", true, "Wrong case.");
        assert_result(
            &session.call_tool(build_note_call("case-509", "A")),
            "declined",
            true,
            "Wrong case.",
        );
        let call = session.start_waiting_call("B");
        let edited = fixture.post_review_action(
            ANALYST,
            &wait_for_review(fixture),
            "edit",
            &json!({"text": "Their words."}),
        );
        fixture.approve(ANALYST, &get_request_id(&edited.body));
        assert_result(&session.wait_for_result(call), "replaced", false, "Their words.");
        assert_result(
            &session.call_tool(build_note_call("case-509", "B")),
            "executed",
            true,
            "Their words.",
        );
        assert_eq!(
            (fixture.list_reviews(ANALYST).len(), fixture.workspace.list_all_effects().len()),
            (0, 1)
        );
    });
}

#[test]
fn cancelling_ends_the_wait_and_only_withdrawing_ends_the_request() {
    run_on_each_transport(300, |fixture, transport| {
        let mut session = Session::new(fixture, transport);
        let call = session.start_waiting_call("A");
        let id = wait_for_review(fixture);
        fixture.wait_for_open_waits((transport != Transport::Stdio).into());
        let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": call}});
        session.send(&cancel.to_string(), &[]);
        fixture.wait_for_open_waits(0);
        assert_result(
            &session.call_tool(build_request_call("request_status", &id)),
            "pending",
            false,
            "",
        );
        assert_result(
            &session.call_tool(build_request_call("withdraw_request", &id)),
            "withdrawn",
            false,
            "",
        );
        assert!(fixture.list_reviews(ANALYST).is_empty());
    });
}

#[test]
fn a_repeated_key_or_a_broken_message_runs_nothing_and_the_session_goes_on() {
    run_on_each_transport(300, |fixture, transport| {
        let mut session = Session::new(fixture, transport);
        let call = json!({"jsonrpc": "2.0", "id": 90, "method": "tools/call", "params": build_note_call("case-204", "A")}).to_string();
        for (old, new, reason) in [
            (
                r#""caseId""#,
                r#""caseId":"case-311","caseId""#.into(),
                "proposal.parse.duplicate-key",
            ),
            (r#""A""#, "[".repeat(500) + &"]".repeat(500), "proposal.parse.too-large"),
        ] {
            session.send(&call.replace(old, &new), &[]);
            assert_eq!(session.wait_for_result(90)["structuredContent"]["reasonCode"], reason);
        }
        for (message, code) in [
            (call.replace(r#""arguments""#, r#""arguments":{},"arguments""#), -32600),
            (call.replace(r#""name""#, r#""name":"reverse_fee","name""#), -32600),
            (format!("[{call}]"), -32600),
            ("{not json".into(), -32700),
        ] {
            session.send(&message, &[]);
            assert_eq!(
                session.wait_for_message(|message| message["error"].is_object())["error"]["code"],
                code,
                "{message}"
            );
        }
        assert!(fixture.workspace.list_all_effects().is_empty());
        assert_result(&session.call_tool(build_note_call("case-204", "A")), "executed", false, "");
    });
}

#[test]
fn a_malformed_cancellation_gets_no_answer_and_null_arguments_are_none() {
    let fixture = ServerFixture::new();
    let mut session = Session::new(&fixture, Transport::Stdio);
    let params = json!({"requestId": {"no": "id"}});
    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params});
    session.send(&cancel.to_string(), &[]);
    let call =
        session.send_request("tools/call", json!({"name": "case_add_note", "arguments": null}));
    let answer = session.wait_for_message(|_| true);
    assert_eq!(answer["id"], call, "{answer}");
    assert_result(&answer["result"], "rejected", true, "caseId");
}

#[test]
fn request_status_with_wait_also_waits_for_a_deferred_request() {
    run_on_each_transport(300, |fixture, transport| {
        let mut session = Session::new(fixture, transport);
        let id = assert_result(
            &session.call_tool(build_note_call("case-730", "A")),
            "deferred",
            false,
            "",
        );
        let mut question = build_request_call("request_status", &id);
        question["arguments"]["wait"] = true.into();
        question["_meta"] = json!({"progressToken": "waiting"});
        let call = session.send_request("tools/call", question);
        assert_eq!(session.wait_for_message(|_| true)["params"]["progressToken"], "waiting");
        fixture.workspace.run_successfully(&["records", "set", "case-730", "sensitivity=Standard"]);
        assert_result(&session.wait_for_result(call), "executed", false, "Executed.");
    });
}

#[test]
fn a_task_is_its_request_so_it_outlives_the_session_and_is_its_callers_alone() {
    run_on_each_transport(300, |fixture, transport| {
        let [kept, dropped] = ["A", "B"].map(|text| {
            let task = Session::with_tasks(fixture, transport, ASSISTANT)
                .call_tool(build_note_call("case-509", text));
            assert_eq!(
                (&task["resultType"], &task["status"]),
                (&json!("task"), &json!("working")),
                "{task}"
            );
            json!({"taskId": task["taskId"]})
        });
        let mut other = Session::with_tasks(fixture, transport, PROPOSER);
        for method in ["tasks/get", "tasks/cancel"] {
            assert_eq!(other.request(method, kept.clone())["error"]["code"], -32602);
        }
        let mut session = Session::with_tasks(fixture, transport, ASSISTANT);
        session.request("tasks/cancel", dropped.clone());
        assert_eq!(session.request("tasks/get", dropped)["result"]["status"], "cancelled");
        fixture.approve(ANALYST, kept["taskId"].as_str().unwrap());
        let task = session.request("tasks/get", kept.clone())["result"].take();
        if transport != Transport::Bridge {
            let later =
                Session::with_tasks(fixture, transport, ASSISTANT).request("tasks/get", kept);
            assert_eq!(later["result"]["lastUpdatedAt"], task["lastUpdatedAt"]);
        }
        assert_eq!(task["status"], "completed");
        assert_result(&task["result"], "executed", false, "Executed.");
    });
}

#[test]
fn an_operation_that_is_added_meanwhile_is_announced_and_can_be_called() {
    run_on_each_transport(300, |fixture, transport| {
        let mut session = Session::with_tasks(fixture, transport, ASSISTANT);
        session.send_request(
            "subscriptions/listen",
            json!({"notifications": {"toolsListChanged": true}}),
        );
        session.wait_for_message(|message| {
            message["method"] == "notifications/subscriptions/acknowledged"
        });
        let older = Session::new(fixture, transport);
        let file = fixture.workspace.read_file("operations/case.add-note.toml");
        let file = file.replace("case.add-note\"", "remark\"").replace("case.note.add", "remark");
        let file = file.replace("/notes", "/remarks");
        let notified =
            [&session].into_iter().chain((transport != Transport::Http).then_some(&older));
        for session in notified {
            // Each attempt changes the file, so the test does not depend on when the session began
            // to poll.
            wait_until("a notice", || {
                let expected_text = format!("Add remark {} to a case", fastrand::u64(..));
                fixture.workspace.write_file(
                    "operations/remark.toml",
                    file.replace("Add a note to a case", &expected_text),
                );
                let message = session.messages.1.recv_timeout(Duration::from_secs(2)).ok()?;
                (message["method"] == "notifications/tools/list_changed").then_some(())
            });
        }
        assert_eq!(
            session.request("tools/list", json!({}))["result"]["tools"][1]["name"],
            "remark"
        );
        let call =
            json!({"name": "remark", "arguments": build_note_call("case-204", "A")["arguments"]});
        assert_result(&session.call_tool(call), "executed", false, "");
    });
}

#[test]
fn at_the_end_of_its_input_a_waiting_call_is_answered_and_its_request_stays() {
    let fixture = ServerFixture::new();
    let mut session = Session::new(&fixture, Transport::Stdio);
    let call = session.start_waiting_call("A");
    // `wait` closes the child's stdin first.
    assert!(session.child.as_mut().unwrap().wait().unwrap().success());
    assert_eq!(
        fixture.list_reviews(ANALYST),
        [assert_result(&session.wait_for_result(call), "pending", false, "")]
    );
}

#[test]
fn a_person_is_refused_on_every_transport() {
    let fixture = ServerFixture::new();
    fixture.workspace.run(&["mcp", "--as", ANALYST], "").assert_failure(2, "agents only");
    let mut bridge = fixture.workspace.build_command(&["mcp", "--server", &fixture.server.url]);
    CommandOutput::capture(bridge.env("COUNTERSIGN_TOKEN", fixture.get_token(ANALYST)), "")
        .assert_failure(2, "agents only");
    fixture.send_request(ANALYST, "POST /mcp", &HEADERS, "{}").read_response().assert_problem(403);
}

#[test]
fn an_upstream_tools_content_is_passed_on_and_a_read_never_replays() {
    // A second workspace acts as the upstream server.
    let (fixture, upstream) = (ServerFixture::new(), TestWorkspace::new());
    for file in [
        "operations/case.add-note.toml",
        "operations/reverse_fee.toml",
        "policy/case.add-note.cedar",
        "policy/reverse_fee.cedar",
    ] {
        std::fs::remove_file(fixture.workspace.directory().join(file)).unwrap();
    }
    let server = [BINARY, "mcp", "--as", ASSISTANT, "--dir"];
    fixture.workspace.run_successfully(
        &[
            &["operations", "import", "--mcp", "--"],
            &server[..],
            &[upstream.directory().to_str().unwrap()],
        ]
        .concat(),
    );
    fixture.workspace.publish();
    let mut session = Session::new(&fixture, Transport::Http);
    for (case, status, expected_text) in
        [("case-204", "executed", "note was added"), ("case-311", "errored", "case is closed")]
    {
        let call = session.send_request("tools/call", build_note_call(case, "A"));
        fixture.approve_as(ANALYST, &wait_for_review(&fixture), status);
        assert_result(&session.wait_for_result(call), status, status == "errored", expected_text);
    }
    let read = build_request_call(
        "countersign_request_status",
        &get_request_id(&upstream.submit(ASSISTANT, &build_note("k", "case-509", "B"))),
    );
    let [first, second] = [(); 2]
        .map(|()| assert_result(&session.call_tool(read.clone()), "executed", false, "Pending"));
    assert_ne!(first, second);
}
