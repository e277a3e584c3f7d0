//! No request in a backup runs twice. The effects are counted outside the workspace.

use std::fs;

use countersign::gateway::Client;
use countersign::kernel::{Outcome, Status};
use serde_json::json;

use crate::bindings::{NOTE, build_http_binding, build_note};
use crate::gateway::{GatewayFixture, build_proposal};
use crate::mock::MockServer;
use crate::support::files::{copy_tree, create_backup, read_tree};
use crate::support::{ANALYST, ASSISTANT, TestWorkspace, to_json_lines, wait_until};

const TOOL: &str = "case.add-note";

fn restore_over_workspace(workspace: &TestWorkspace, backup: &TestWorkspace) {
    workspace.run_successfully(&["restore", backup.directory().to_str().unwrap()]);
}

fn restore_without_workspace(workspace: &TestWorkspace, backup: &TestWorkspace) {
    fs::remove_dir_all(workspace.directory()).unwrap();
    restore_over_workspace(workspace, backup);
}

fn copy_over_workspace(workspace: &TestWorkspace, backup: &TestWorkspace) {
    copy_tree(&backup.directory(), &workspace.directory());
}

/// A workspace whose system cannot say whether a request ran.
fn create_workspace(mock: &MockServer) -> TestWorkspace {
    let workspace = crate::http::create_http_workspace(&mock.url, "");
    workspace.replace_in_file(
        NOTE,
        &build_http_binding(false),
        build_http_binding(false).split("[http.settle]").next().unwrap(),
    );
    workspace
}

/// Proposes a note that waits for a person, and backs the workspace up.
fn back_up_pending_note(workspace: &TestWorkspace) -> (Outcome, TestWorkspace) {
    let pending = GatewayFixture::new(workspace).propose(TOOL, build_note("case-509", "One"));
    assert_eq!(pending.status, Status::Pending);
    (pending, create_backup(workspace))
}

fn acknowledge(workspace: &TestWorkspace, pending: &Outcome) {
    let gateway = GatewayFixture::new(workspace);
    assert_eq!(gateway.acknowledge(&gateway.open(pending)).outcome.status, Status::Executed);
}

/// A workspace with a note that was deferred while its system was down. The system is up again.
fn defer_note(mock: &MockServer) -> (TestWorkspace, serde_json::Value) {
    let workspace = create_workspace(mock);
    workspace.replace_in_file(
        NOTE,
        "path = \"/cases/{caseId}\"",
        "path = \"/unavailable/{caseId}\"",
    );
    let deferred =
        workspace.submit(ASSISTANT, &build_proposal(TOOL, build_note("case-204", "One")));
    assert_eq!(deferred["status"], "deferred");
    workspace.replace_in_file(NOTE, "/unavailable/", "/cases/");
    (workspace, deferred)
}

#[test]
fn a_request_that_ran_after_the_backup_stays_executed_and_has_a_valid_certificate() {
    let mock = MockServer::start();
    let workspace = create_workspace(&mock);
    let (pending, backup) = back_up_pending_note(&workspace);
    acknowledge(&workspace, &pending);
    let id = pending.request_id.to_string();
    // The second restore must carry over what the first one did.
    for _ in 0..2 {
        let output = workspace.run_successfully(&["restore", backup.directory().to_str().unwrap()]);
        output.assert_failure(0, &format!("{id}  `executed`"));
        assert!(!output.stderr.contains("`unknown`"), "{output:?}");
        let settled =
            workspace.run(&["settle", &id, "--found", "not-written", "--as", ANALYST], "");
        assert_eq!(settled.parse_json()["status"], "executed");
        assert!(GatewayFixture::new(&workspace).open(&pending).challenge.is_none());
        assert_eq!(mock.list_notes(), ["One"]);

        workspace.run_successfully(&["audit", "verify"]);
        let key = workspace.run_successfully(&["audit", "public-key"]).stdout;
        let certificate = workspace.run_successfully(&["audit", "certificate", &id]).stdout;
        let claims: serde_json::Value = serde_json::from_str(&certificate).unwrap();
        assert_eq!(claims["result"]["carriedOver"], true);
        let arguments = ["audit", "verify-certificate", "-", "--public-key", key.trim()];
        let verified = TestWorkspace::empty().run(&arguments, certificate);
        let expected = "A restore copied its status, `executed`, without the receipts";
        assert!(verified.exit_code == 0 && verified.stdout.contains(expected), "{verified:?}");
    }
}

#[test]
fn a_request_that_was_acknowledged_after_the_backup_cannot_be_acknowledged_again() {
    for restore in [restore_without_workspace, copy_over_workspace] {
        let mock = MockServer::start();
        let workspace = create_workspace(&mock);
        let (pending, backup) = back_up_pending_note(&workspace);
        acknowledge(&workspace, &pending);
        restore(&workspace, &backup);
        let gateway = GatewayFixture::new(&workspace);
        gateway.sweep();
        assert!(gateway.open(&pending).challenge.is_none());
        assert_eq!(
            gateway.agent.status(pending.request_id).wait().unwrap().status,
            Status::Unknown
        );
        let id = pending.request_id.to_string();
        workspace.run_successfully(&["settle", &id, "--found", "written", "--as", ANALYST]);
        workspace.run_successfully(&["audit", "verify"]);
        assert_eq!(mock.list_notes(), ["One"]);
    }
}

#[test]
fn a_restored_request_that_did_not_run_runs_once_after_a_finding_and_a_new_answer() {
    let mock = MockServer::start();
    let workspace = create_workspace(&mock);
    let (pending, backup) = back_up_pending_note(&workspace);
    let id = pending.request_id.to_string();
    let output = workspace.run_successfully(&["restore", backup.directory().to_str().unwrap()]);
    output.assert_failure(0, &format!("{id}  was `pending` in the replaced workspace"));
    workspace.run_successfully(&["settle", &id, "--found", "not-written", "--as", ANALYST]);
    assert!(mock.list_notes().is_empty());
    acknowledge(&workspace, &pending);
    assert_eq!(mock.list_notes(), ["One"]);
}

#[test]
fn a_deferred_request_runs_neither_in_its_backup_nor_after_a_restore() {
    for (restore, expected_status) in [
        (restore_over_workspace as fn(&_, &_), "executed"),
        (restore_without_workspace, "unknown"),
        (copy_over_workspace, "unknown"),
    ] {
        let mock = MockServer::start();
        let (workspace, deferred) = defer_note(&mock);
        let backup = create_backup(&workspace);
        let before = read_tree(&backup.directory());
        wait_until("the note", || {
            (workspace.get_status(&deferred)["status"] == "executed").then_some(())
        });
        assert_eq!(backup.get_status(&deferred)["status"], "deferred");
        restore(&workspace, &backup);
        assert_eq!(workspace.run(&["submit", "--as", ASSISTANT], "").exit_code, 0);
        assert_eq!(workspace.get_status(&deferred)["status"], expected_status);
        assert!(mock.list_notes() == ["One"] && read_tree(&backup.directory()) == before);
    }
}

#[test]
fn a_key_that_was_used_after_the_backup_still_replays() {
    let mock = MockServer::start();
    let workspace = create_workspace(&mock);
    let (backup, later) =
        (create_backup(&workspace), build_proposal(TOOL, build_note("case-204", "One")));
    assert_eq!(workspace.submit(ASSISTANT, &later)["status"], "executed");
    // The second restore must carry over what the first one did.
    for _ in 0..2 {
        restore_over_workspace(&workspace, &backup);
        let repeat = workspace.submit(ASSISTANT, &later);
        assert_eq!((&repeat["status"], &repeat["replayed"]), (&json!("executed"), &json!(true)));
    }
    assert_eq!(mock.list_notes(), ["One"]);
}

#[test]
fn processes_that_start_at_once_on_a_copied_backup_restore_it_once() {
    let mock = MockServer::start();
    let (workspace, deferred) = defer_note(&mock);
    let copy = TestWorkspace::empty();
    copy_tree(&create_backup(&workspace).directory(), &copy.directory());
    let submit = |index: usize| {
        let proposal = build_proposal(TOOL, build_note(&format!("case-n{index}"), "Other"));
        copy.run(&["submit", "--as", ASSISTANT], to_json_lines([&proposal]))
    };
    let outputs: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..6).map(|index| scope.spawn(move || submit(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert!(outputs.iter().all(|output| output.exit_code == 0), "{outputs:?}");
    assert_eq!(outputs.iter().filter(|output| output.stderr.contains("now restored")).count(), 1);
    assert_eq!(copy.get_status(&deferred)["status"], "unknown");
    assert_eq!(mock.list_notes(), ["Other"; 6]);
}
