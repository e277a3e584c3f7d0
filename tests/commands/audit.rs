//! `audit`, and tampering that it must find.

use crate::support::{ASSISTANT, TestWorkspace, build_note, to_json_lines};

/// A workspace with ten receipts.
fn create_workspace_with_receipts() -> TestWorkspace {
    let workspace = TestWorkspace::new();
    for key in ["p-1", "p-2"] {
        workspace.submit(ASSISTANT, &build_note(key, "case-204", "Hello."));
    }
    assert_eq!(workspace.run_successfully(&["audit", "verify"]).parse_json()["receipts"], 10);
    workspace
}

pub fn execute_sql(workspace: &TestWorkspace, sql: &str) {
    rusqlite::Connection::open(workspace.directory().join("governance.db"))
        .unwrap()
        .execute_batch(sql)
        .unwrap();
}

#[test]
fn a_changed_removed_or_reordered_receipt_is_found_and_named() {
    for (sql, expected_message) in [
        ("UPDATE receipts SET reason = replace(reason, 'ALLOWED', 'REFUSED')", "receipt 2 "),
        (
            "UPDATE receipts SET body = replace(body, 'case-note-executor', 'case-note-imposter')",
            "receipt 3 ",
        ),
        ("UPDATE receipts SET key = 9 WHERE sequence = 6", "receipt 6 "),
        ("UPDATE receipts SET mac = 'none' WHERE sequence = 10", "receipt 10 "),
        ("DELETE FROM receipts WHERE sequence = 1", "receipt 1 "),
        (
            "DELETE FROM receipts WHERE sequence = 4; UPDATE receipts SET sequence = sequence - 1 WHERE sequence > 4",
            "receipt 4 ",
        ),
        (
            "UPDATE receipts SET sequence = -sequence WHERE sequence IN (7, 8); UPDATE receipts SET sequence = 15 + sequence WHERE sequence < 0",
            "receipt 7 ",
        ),
    ] {
        let workspace = create_workspace_with_receipts();
        execute_sql(&workspace, sql);
        workspace.run(&["audit", "verify"], "").assert_failure(1, expected_message);
        workspace.run(&["audit", "checkpoint"], "").assert_failure(1, expected_message);
    }
}

#[test]
fn a_cut_or_rewritten_tail_is_found_against_a_checkpoint() {
    let workspace = create_workspace_with_receipts();
    let (file, checkpoint) = (
        workspace.scratch_directory().join("checkpoint"),
        workspace.run_successfully(&["audit", "checkpoint"]).stdout,
    );
    let verify = |checkpoint: &str| {
        std::fs::write(&file, checkpoint).unwrap();
        workspace.run(&["audit", "verify", "--checkpoint", file.to_str().unwrap()], "")
    };
    workspace.submit(ASSISTANT, &build_note("p-3", "case-204", "Later."));
    assert_eq!(verify(&format!("\u{feff}{checkpoint}\r\n")).exit_code, 0);
    execute_sql(&workspace, "DELETE FROM receipts WHERE sequence > 8");
    verify(&checkpoint).assert_failure(1, "receipt 9 is missing");
    verify(&checkpoint.replace("\"length\":10", "\"length\":8"))
        .assert_failure(1, "checkpoint was changed");
    verify("hello").assert_failure(1, "not a checkpoint");
    workspace.submit(ASSISTANT, &build_note("p-4", "case-204", "Rewritten."));
    verify(&checkpoint).assert_failure(1, "rewritten");
}

#[test]
fn trace_gives_one_requests_receipts_with_the_precise_reason() {
    let workspace = create_workspace_with_receipts();
    let denied = workspace.submit(ASSISTANT, &build_note("p-3", "case-808", "Hello."));
    let trace = workspace
        .run_successfully(&["audit", "trace", denied["requestId"].as_str().unwrap()])
        .parse_json_lines();
    assert_eq!((trace.len(), &trace[1]["reasonCode"]), (2, &"CASE_TENANT_MISMATCH".into()));
    assert_eq!(
        workspace
            .run_successfully(&["audit", "trace", trace[0]["correlationId"].as_str().unwrap()])
            .parse_json_lines(),
        trace
    );
    assert!(
        workspace
            .run_successfully(&["audit", "export", "--digests"])
            .stdout
            .ends_with(&to_json_lines(&trace))
    );
    workspace
        .run(&["audit", "trace", "req-0000000000000001"], "")
        .assert_failure(1, "no such request");
}
