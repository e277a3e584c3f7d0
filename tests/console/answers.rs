//! Which inputs acknowledge a note and which never do, tested with the built binary on a
//! pseudo-terminal.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::pty::{DOWN, ENTER, ESC, Pty, UP, build_console_command};
use crate::support::{ASSISTANT, TestWorkspace, build_case, build_note};

/// Creates a workspace with one pending note on `case-509`, and returns it with the submission's
/// result.
pub fn create_pending_note(text: &str) -> (TestWorkspace, Value) {
    let workspace = TestWorkspace::new();
    let result = workspace.submit(ASSISTANT, &build_note("first", "case-509", text));
    assert_eq!(result["status"], "pending");
    (workspace, result)
}

fn get_status(workspace: &TestWorkspace, result: &Value) -> Value {
    let id = result["requestId"].as_str().unwrap();
    workspace.run(&["status", "--as", ASSISTANT, id], "").parse_json()
}

#[track_caller]
fn assert_unanswered(workspace: &TestWorkspace, result: &Value) {
    assert_eq!(get_status(workspace, result)["status"], "pending");
    assert_eq!(workspace.list_all_effects(), [] as [Value; 0]);
}

#[test]
fn the_code_and_enter_add_exactly_the_note_that_was_shown() {
    for size in [(80, 24), (120, 40)] {
        let workspace = TestWorkspace::new();
        let mut proposal = build_note("first", "case-509", "Refund\tapproved.");
        proposal["contextHints"] = json!({"sensitivity": "Public"});
        let result = workspace.submit(ASSISTANT, &proposal);
        let mut pty = Pty::start_and_wait_for_queue(build_console_command(&workspace, &[]), size);
        assert!(pty.wait_for_text("case-509").contains("Queue"));
        let code = pty.open_review_prompt();
        let review = pty.text();
        for expected in
            ["Refund⟦TAB⟧approved.∎", "Public ✗ differs", result["digest"].as_str().unwrap()]
        {
            assert!(review.contains(expected), "no {expected} in\n{review}");
        }
        assert!(!review.contains("Executed"));
        pty.enter_code(&code);
        pty.wait_for_text("Executed");
        pty.quit();
        let effects = workspace.list_effects("case-509");
        assert_eq!(effects.len(), 1);
        assert_eq!(effects[0]["arguments"], proposal["arguments"]);
        assert!(!String::from_utf8_lossy(&pty.output().bytes).contains("Stale"));
    }
}

#[test]
fn an_answer_to_a_case_changed_during_review_is_stale_and_can_be_repeated() {
    let (workspace, result) = create_pending_note("Refund approved.");
    let mut pty = Pty::start_console(&workspace);
    let code = pty.open_review_prompt();
    workspace.run_successfully(&["records", "set", "case-509", "state=Open"]);
    pty.enter_code(&code);
    pty.wait_for_text("Stale");
    pty.wait_for_text("cv-12 → cv-13");
    assert_unanswered(&workspace, &result);
    assert!(!String::from_utf8_lossy(&pty.output().bytes).contains("Executed"));
    let code = pty.open_prompt();
    pty.enter_code(&code);
    assert!(!pty.wait_for_text("Executed").contains("Stale"));
    assert_eq!(workspace.list_effects("case-509").len(), 1);
}

#[test]
fn a_wrong_code_acknowledges_nothing() {
    let (workspace, result) = create_pending_note("Refund approved.");
    let mut pty = Pty::start_console(&workspace);
    let code: u32 = pty.open_review_prompt().parse().unwrap();
    pty.type_slowly(&format!("{:04}\r", (code + 1) % 10_000));
    pty.wait_for_text("That is not the code");
    pty.quit();
    assert_unanswered(&workspace, &result);
}

#[test]
fn a_pasted_code_acknowledges_nothing() {
    let (workspace, result) = create_pending_note("Refund approved.");
    let mut pty = Pty::start_console(&workspace);
    let code = pty.open_review_prompt();
    assert!(pty.output().emulator.screen().bracketed_paste());
    for paste in [format!("\x1B[200~{code}\r\x1B[201~"), format!("\x1B[200~{code}\x1B[201~\r")] {
        pty.type_slowly("0\x7F");
        pty.press_and_wait(&paste, "A pasted code does not count");
    }
    pty.quit();
    assert_unanswered(&workspace, &result);
}

/// A paste that coincides with a scheduling stall looks like typing, so allow several attempts on a
/// busy machine.
#[test]
fn a_code_in_one_read_is_a_paste_even_without_bracketed_paste() {
    let is_refused = |_| {
        let (workspace, _) = create_pending_note("Refund approved.");
        let mut pty = Pty::start_console(&workspace);
        let code = pty.open_review_prompt();
        pty.type_slowly("0\x7F");
        pty.send(&format!("{code}\r"));
        pty.wait_for_screen("a reply", |text| {
            text.contains("A pasted code") || text.contains("Executed")
        });
        pty.quit();
        workspace.list_all_effects().is_empty()
    };
    assert!((0..5).any(is_refused));
}

#[test]
fn a_code_typed_while_the_process_is_stopped_is_accepted() {
    let (workspace, _) = create_pending_note("Refund approved.");
    let mut pty = Pty::start_console(&workspace);
    let code = pty.open_review_prompt();
    pty.send_signal(Signal::STOP);
    pty.type_slowly(&format!("{code}\r"));
    pty.send_signal(Signal::CONT);
    pty.wait_for_text("Executed");
    assert_eq!(workspace.list_effects("case-509").len(), 1);
}

#[test]
fn a_held_key_acknowledges_nothing() {
    let (workspace, result) = create_pending_note("Refund approved.");
    let mut pty = Pty::start_console(&workspace);
    pty.type_slowly(&ENTER.repeat(6));
    pty.type_slowly(&"a".repeat(6));
    let code = pty.open_prompt();
    pty.type_slowly(&ENTER.repeat(6));
    // Simulate holding the last digit, which makes the input longer than the code.
    pty.type_slowly(&format!("{code}{}\r\r", code.split_at(3).1.repeat(6)));
    pty.wait_for_text("That is not the code");
    pty.quit();
    assert_unanswered(&workspace, &result);
}

#[test]
fn typed_ahead_text_acknowledges_nothing_even_with_the_right_code() {
    let (workspace, result) = create_pending_note("Refund approved.");
    let mut pty = Pty::start_console(&workspace);
    let code = pty.open_review_prompt();
    pty.press_and_wait(ESC, "a acknowledge");
    pty.send(&format!("a{code}\r"));
    pty.wait_for_text(&format!("Type {code} to acknowledge"));
    pty.quit();
    assert_unanswered(&workspace, &result);
}

#[test]
fn repeated_enter_after_an_answer_affects_no_other_request() {
    let (workspace, _) = create_pending_note("The first note.");
    let second = workspace.submit(ASSISTANT, &build_note("second", "case-509", "The second note."));
    let mut pty = Pty::start_console(&workspace);
    let code = pty.open_review_prompt();
    pty.enter_code(&code);
    pty.send(&ENTER.repeat(20));
    pty.wait_for_text("Executed");
    pty.quit();
    assert_eq!(workspace.list_effects("case-509").len(), 1);
    assert_eq!(get_status(&workspace, &second)["status"], "pending");
}

#[test]
fn a_new_request_does_not_take_focus_from_the_code_prompt() {
    let (workspace, _) = create_pending_note("The first note.");
    workspace.import_records([&build_case("case-1", true)]);
    let mut pty = Pty::start_console(&workspace);
    let code = pty.open_review_prompt();
    let arrival = workspace.submit(ASSISTANT, &build_note("second", "case-1", "The second note."));
    let text = pty.wait_for_text("Queue (2)");
    assert!(text.contains(&format!("Type {code}")) && !text.contains("second note"), "{text}");
    assert_unanswered(&workspace, &arrival);
    pty.enter_code(&code);
    pty.wait_for_text("Executed");
    assert_eq!(
        (workspace.list_effects("case-509").len(), workspace.list_effects("case-1").len()),
        (1, 0)
    );
}

#[test]
fn closing_the_terminal_on_a_typed_code_acknowledges_nothing() {
    let (workspace, result) = create_pending_note("Refund approved.");
    let mut pty = Pty::start_console(&workspace);
    let code = pty.open_review_prompt();
    pty.type_slowly(&code);
    pty.wait_for_text(&format!("{code}  then Enter"));
    let status = pty.hang_up();
    assert_ne!(status.exit_code(), 101, "it panicked");
    assert_unanswered(&workspace, &result);
}

#[test]
fn a_signal_or_ctrl_c_on_a_typed_code_acknowledges_nothing_and_restores_the_terminal() {
    let (workspace, result) = create_pending_note("Refund approved.");
    for signal in
        [Some(Signal::TERM), Some(Signal::HUP), Some(Signal::INT), Some(Signal::QUIT), None]
    {
        let mut pty = Pty::start_console(&workspace);
        let code = pty.open_review_prompt();
        pty.type_slowly(&format!("{code}\x04\n"));
        pty.wait_for_text(&format!("{code}  then Enter"));
        match signal {
            Some(signal) => pty.send_signal(signal),
            None => pty.send("\x03\r"),
        }
        assert!(pty.wait_for_exit().success(), "{signal:?}");
    }
    assert_unanswered(&workspace, &result);
}

#[test]
fn a_long_note_is_answered_only_after_every_row_was_on_screen() {
    let lines: Vec<String> = (1..=60).map(|number| format!("Line {number}.")).collect();
    let (workspace, _) = create_pending_note(&lines.join("\n"));
    let mut pty = Pty::start_console(&workspace);
    pty.press_and_wait(ENTER, "unread from row");
    pty.press_and_wait("G", "Line 60.∎");
    assert!(!pty.press_and_wait("a", "Not yet: row ").contains("to acknowledge"));
    // Scroll keys are accepted at any speed, and every row that they pass is drawn.
    pty.send(&format!("{}{}", UP.repeat(60), DOWN));
    pty.wait_for_text("a acknowledge");
    let code = pty.open_prompt();
    pty.enter_code(&code);
    pty.wait_for_text("Executed");
    assert_eq!(workspace.list_effects("case-509").len(), 1);
}

#[test]
fn a_decline_returns_its_reason_to_the_caller() {
    let (workspace, result) = create_pending_note("Refund approved.");
    let mut pty = Pty::start_console(&workspace);
    pty.press_and_wait(ENTER, "a acknowledge");
    pty.press_and_wait("d", "Reason");
    pty.type_slowly("Not so\r");
    pty.wait_for_text("Declined");
    let result = get_status(&workspace, &result);
    assert_eq!(
        (&result["status"], &result["declineReason"]),
        (&json!("declined"), &json!("Not so"))
    );
    assert!(workspace.list_all_effects().is_empty());
}

/// An MCP server with one tool, which always returns an error.
const TOOL_SERVER: &str = r#"
while read -r line; do
  id=$(printf '%s' "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  case "$line" in
    *'"initialize"'*) reply='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"files","version":"1"}}' ;;
    *'"tools/list"'*) reply='"result":{"tools":[{"name":"save","inputSchema":{"type":"object","properties":{"text":{"type":"string"}}}}]}' ;;
    *'"tools/call"'*) reply='"result":{"content":[{"type":"text","text":"Disk full\u202e"}],"isError":true}' ;;
    *) reply='"error":{"code":-32601,"message":"No such method"}' ;;
  esac
  [ -z "$id" ] || printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$reply"
done"#;

#[test]
fn an_mcp_tool_is_shown_as_at_most_once_and_its_error_is_reported() {
    let workspace = TestWorkspace::new();
    let server = workspace.scratch_directory().join("server.sh");
    std::fs::write(&server, TOOL_SERVER).unwrap();
    workspace.run_successfully(&[
        "operations",
        "import",
        "--mcp",
        "--",
        "sh",
        server.to_str().unwrap(),
    ]);
    workspace.submit(ASSISTANT, &json!({"action": "save", "text": "One\nTwo"}));
    let mut pty = Pty::start_console(&workspace);
    let code = pty.open_review_prompt();
    let review = pty.text();
    assert!(review.contains("at most once") && !review.contains("exactly once"), "{review}");
    pty.enter_code(&code);
    pty.wait_for_text("The system reported an error");
    pty.wait_for_text("Output      Disk full⟦RLO⟧");
}
