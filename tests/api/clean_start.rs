//! Workspaces without the samples.

use std::fs;

use crate::fixture::ServerFixture;
use crate::support::{ASSISTANT, EMAIL_FILES, TestWorkspace, build_email, build_note};

const PRINCIPALS: &str =
    "\n[people.reviewer]\ntenant = 'main'\n[agents.mailer]\nacts_for = 'reviewer'\n";

fn create_empty_workspace() -> TestWorkspace {
    let workspace = TestWorkspace::empty();
    let message = workspace.run_successfully(&["init", "--empty"]).stderr;
    assert!(["principals.toml", "operations new", "serve"].iter().all(|it| message.contains(it)));
    workspace
}

fn add_principals(workspace: &TestWorkspace) {
    workspace.write_file("principals.toml", workspace.read_file("principals.toml") + PRINCIPALS);
}

/// Adds an operation to the served workspace, and takes a request through its acknowledgment.
fn assert_usable(fixture: &ServerFixture) {
    EMAIL_FILES.iter().rev().for_each(|(name, text)| fixture.workspace.write_file(name, text));
    let result = fixture.post("mailer", "/proposals", &build_email("k", "a@example.org")).body;
    fixture.approve_as("reviewer", result["requestId"].as_str().unwrap(), "granted");
}

#[test]
fn an_empty_workspace_passes_check_and_is_served() {
    let workspace = create_empty_workspace();
    let output = workspace.run_successfully(&["check"]);
    assert!(output.stderr.contains("0 operations loaded"), "{output:?}");
    workspace.run(&["records", "list"], "").assert_failure(2, "no sample systems");
    workspace.run(&["init", "--empty"], "").assert_failure(1, "already exists");
    let fixture = ServerFixture::with_workspace(workspace, &[]);
    assert_eq!(fixture.get("", "/healthz").status, 200);
    add_principals(&fixture.workspace);
    assert_usable(&fixture);
    assert!(!fixture.workspace.directory().join("records.db").exists());
}

#[test]
fn an_operation_can_be_created_before_any_principal() {
    let workspace = create_empty_workspace();
    workspace.run_successfully(&["operations", "new", "comment", "--url", "http://127.0.0.1:1"]);
    assert!(workspace.run_successfully(&["check"]).stderr.contains("examples were not run"));
    add_principals(&workspace);
    assert!(workspace.run_successfully(&["check"]).stderr.contains("4 examples passed"));
}

#[test]
fn a_backup_without_sample_systems_replaces_a_workspace_with_them() {
    let (source, target) = (create_empty_workspace(), TestWorkspace::new());
    let backup = source.scratch_directory().join("backup");
    source.run_successfully(&["backup", backup.to_str().unwrap()]);
    for workspace in [&source, &target] {
        workspace.run_successfully(&["restore", backup.to_str().unwrap()]);
        workspace.run_successfully(&["check"]);
        assert!(!workspace.directory().join("records.db").exists());
    }
}

#[test]
fn the_samples_can_be_deleted_after_use() {
    let workspace = TestWorkspace::new();
    let note = build_note("k", "case-204", "Hello.");
    assert_eq!(workspace.submit(ASSISTANT, &note)["status"], "executed");
    workspace.submit(ASSISTANT, &build_note("pending", "case-509", "Hello."));
    fs::remove_file(workspace.directory().join("records.db")).unwrap();
    workspace.run(&["check"], "").assert_failure(1, "records.db: the file is missing");
    let later = build_note("later", "case-204", "Hello again.").to_string();
    assert!(!workspace.run(&["submit", "--as", ASSISTANT], later).stdout.contains("executed"));
    for name in ["operations", "policy"] {
        for entry in fs::read_dir(workspace.directory().join(name)).unwrap() {
            fs::remove_file(entry.unwrap().path()).unwrap();
        }
    }
    workspace.write_file("principals.toml", PRINCIPALS);
    workspace.run_successfully(&["check"]);
    workspace.run_successfully(&["audit", "verify"]);
    assert_usable(&ServerFixture::with_workspace(workspace, &[]));
}
