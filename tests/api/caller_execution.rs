//! Claims and reports over HTTP, MCP and the command line, and after a restore.

use serde_json::{Value, json};

use crate::fixture::{OUTSIDER, ServerFixture, get_request_id};
use crate::remote::run_remote_command;
use crate::session::{Session, Transport};
use crate::support::files::create_backup;
use crate::support::{
    ANALYST, ASSISTANT, CommandOutput, EMAIL_FILES, TestWorkspace, build_email, to_json_lines,
};

pub fn create_email_workspace() -> TestWorkspace {
    let workspace = TestWorkspace::new();
    EMAIL_FILES.into_iter().for_each(|(path, text)| workspace.write_file(path, text));
    workspace
}

fn run_as_agent(workspace: &TestWorkspace, arguments: &[&str], input: &str) -> CommandOutput {
    workspace.run(&[arguments, &["--as", ASSISTANT]].concat(), input)
}

#[test]
fn a_claim_gives_200_once_and_then_409_also_after_a_restart() {
    let mut fixture = ServerFixture::with_workspace(create_email_workspace(), &[]);
    let proposal = build_email("k", "sales@example.org");
    let id = get_request_id(&fixture.post(ASSISTANT, "/proposals", &proposal).body);
    let [claim_path, report_path] =
        ["claim", "report"].map(|verb| format!("/requests/{id}/{verb}"));
    let early = fixture.post(ASSISTANT, &claim_path, &json!({}));
    assert_eq!(early.assert_problem(409)["requestStatus"], "pending");
    fixture.approve_as(ANALYST, &id, "granted");
    assert_eq!(fixture.post(ASSISTANT, "/proposals", &proposal).status, 202);
    // A long poll does not wait on a request that only its caller can advance.
    assert_eq!(
        fixture.get(ASSISTANT, &format!("/requests/{id}?wait=300")).body["status"],
        "granted"
    );
    fixture.post(OUTSIDER, &claim_path, &json!({})).assert_problem(404);

    let claim = fixture.post(ASSISTANT, &claim_path, &json!({}));
    assert_eq!((claim.status, &claim.body["arguments"]), (200, &proposal["arguments"]));
    fixture.restart();
    let second = fixture.post(ASSISTANT, &claim_path, &json!({}));
    assert_eq!(second.assert_problem(409)["requestStatus"], "running");
    assert!(!second.text.contains("executionId"), "{second:?}");

    let send_report = |outcome: &str| {
        let report = json!({"executionId": claim.body["executionId"], "outcome": outcome});
        fixture.post(ASSISTANT, &report_path, &report)
    };
    send_report("unknown").assert_problem(422);
    assert_eq!(send_report("executed").body["effect"]["observed"], "reported");
    assert_eq!(send_report("failed").assert_problem(409)["error"], "report-conflict");
    assert_eq!(fixture.post(ASSISTANT, "/proposals", &proposal).status, 200);
}

#[test]
fn the_commands_behave_the_same_locally_and_with_a_server() {
    let fixture = ServerFixture::with_workspace(create_email_workspace(), &[]);
    for is_remote in [false, true] {
        let run_command = |arguments: &[&str], input: &str| {
            let output = match is_remote {
                true => run_remote_command(&fixture, ASSISTANT, arguments, input),
                false => run_as_agent(&fixture.workspace, arguments, input),
            };
            (output.exit_code, output.parse_json_lines().pop().unwrap_or_default())
        };
        let proposal = build_email(&is_remote.to_string(), "team@example.com");
        let input = to_json_lines([&proposal]);
        let (exit_code, granted) = run_command(&["submit"], &input);
        assert_eq!((exit_code, &granted["status"]), (0, &json!("granted")));
        let id = get_request_id(&granted);
        let (exit_code, claim) = run_command(&["claim", &id], "");
        assert_eq!((exit_code, &claim["arguments"]), (0, &proposal["arguments"]));
        let (exit_code, refusal) = run_command(&["claim", &id], "");
        assert_eq!((exit_code, &refusal["reasonCode"]), (1, &json!("ALREADY_CLAIMED")));

        let report = ["report-outcome", &id, claim["executionId"].as_str().unwrap()];
        let send_report = |arguments: &[&str]| run_command(&[&report, arguments].concat(), "");
        assert_eq!(send_report(&["errored", "--output", "{"]), (2, Value::Null));
        assert_eq!(send_report(&["errored", "--output", r#"{"code":550}"#]).0, 0);
        assert_eq!(send_report(&["executed"]), (1, Value::Null));
        let (exit_code, replay) = run_command(&["submit"], &input);
        assert_eq!((exit_code, &replay["effect"]["output"]), (1, &json!({"code": 550})));
    }
}

#[test]
fn check_and_dry_run_need_no_connector() {
    let workspace = create_email_workspace();
    let stdout = workspace.run_successfully(&["check", "--connect"]).stdout;
    let line = stdout.lines().find(|line| line.starts_with("send_email")).unwrap();
    assert!(line.ends_with("one permission for one digest; the outcome is the caller's word"));
    let input = to_json_lines([&build_email("k", "team@example.com")]);
    let output = run_as_agent(&workspace, &["dry-run"], &input);
    assert!(output.stdout.contains("Allowed"), "{output:?}");
}

#[test]
fn mcp_neither_lists_nor_accepts_the_operation() {
    let fixture = ServerFixture::with_workspace(create_email_workspace(), &[]);
    for transport in [Transport::Stdio, Transport::Http, Transport::Bridge] {
        let mut session = Session::new(&fixture, transport);
        let tools = session.request("tools/list", json!({})).to_string();
        assert!(tools.contains("case_add_note") && !tools.contains("send_email"), "{tools}");
        let arguments = build_email("k", "team@example.com")["arguments"].take();
        let response =
            session.request("tools/call", json!({"name": "send_email", "arguments": arguments}));
        assert_eq!(response["error"]["code"], -32602, "{response}");
    }
}

#[test]
fn a_restore_gives_no_second_grant_and_accepts_a_late_report() {
    for keeps_replaced in [true, false] {
        let workspace = create_email_workspace();
        let submit_email = |key| workspace.submit(ASSISTANT, &build_email(key, "team@example.com"));
        let claim_request = |id: &str| run_as_agent(&workspace, &["claim", id], "");
        let ids = ["before", "after", "never"].map(|key| get_request_id(&submit_email(key)));
        let claimed_before = claim_request(&ids[0]).parse_json();
        let backup = create_backup(&workspace);
        let claimed_after = claim_request(&ids[1]).parse_json();
        if !keeps_replaced {
            std::fs::remove_dir_all(workspace.directory()).unwrap();
        }
        workspace.run_successfully(&["restore", backup.directory().to_str().unwrap()]);

        for id in &ids {
            assert_eq!(claim_request(id).parse_json()["status"], "unknown");
        }
        for (id, claim) in ids.iter().zip([claimed_before, claimed_after]) {
            let report = ["report-outcome", id, claim["executionId"].as_str().unwrap(), "executed"];
            for is_replayed in [false, true] {
                let result = run_as_agent(&workspace, &report, "").parse_json();
                assert_eq!(
                    (&result["status"], &result["replayed"]),
                    (&json!("executed"), &json!(is_replayed))
                );
            }
        }
        let settle = ["settle", &ids[2], "--as", ANALYST, "--found", "not-written"];
        assert_eq!(workspace.run_successfully(&settle).parse_json()["status"], "pending");
        let fixture = ServerFixture::with_workspace(workspace, &[]);
        fixture.approve_as(ANALYST, &ids[2], "granted");
        assert_eq!(run_as_agent(&fixture.workspace, &["claim", &ids[2]], "").exit_code, 0);
    }
}
