//! Keys, backups, schema versions, and erasure.

use std::collections::HashSet;

use crate::audit::execute_sql;
use crate::submit_process::SubmitProcess;
use crate::support::{ASSISTANT, TestWorkspace, build_note, wait_until};

#[test]
fn after_a_rotation_old_evidence_verifies_and_old_keys_replay() {
    let workspace = TestWorkspace::new();
    let mut process = SubmitProcess::spawn(&workspace);
    process.submit_note("p-1");
    let before = workspace.read_file("keys.toml");
    workspace.run_successfully(&["keys", "rotate"]);
    process.submit_note("p-2");
    let keys: Vec<_> = workspace
        .run_successfully(&["audit", "export"])
        .parse_json_lines()
        .iter()
        .map(|receipt| receipt["key"].clone())
        .collect();
    assert_eq!(keys, [1, 1, 1, 1, 1, 2, 2, 2, 2, 2]);
    workspace.run_successfully(&["audit", "verify"]);
    assert_eq!(
        workspace.submit(ASSISTANT, &build_note("p-1", "case-204", "p-1"))["replayed"],
        true
    );
    workspace.write_file("keys.toml", before);
    workspace.run(&["audit", "verify"], "").assert_failure(1, "receipt 6 names signing key 2");
}

#[test]
fn a_backup_of_a_busy_workspace_is_whole_and_repeats_nothing() {
    let (workspace, copy) = (TestWorkspace::new(), TestWorkspace::empty());
    workspace.raise_limits();
    let (mut process, mut sent_count) = (SubmitProcess::spawn(&workspace), 1);
    process.submit_note("p-0");
    let mut backup = workspace
        .build_command(&["backup", copy.directory().to_str().unwrap()])
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    while backup.try_wait().unwrap().is_none() {
        process.submit_note(&format!("p-{sent_count}"));
        sent_count += 1;
    }
    assert!(backup.wait().unwrap().success());
    copy.run_successfully(&["audit", "verify"]);
    assert!(!copy.list_effects("case-204").is_empty());
    let restored = TestWorkspace::empty();
    restored.run_successfully(&["restore", copy.directory().to_str().unwrap()]);
    let mut process = SubmitProcess::spawn(&restored);
    (0..sent_count).for_each(|number| drop(process.submit_note(&format!("p-{number}"))));
    // A note that was in flight is unknown or needs a new answer, so not every one need be there.
    let effects = restored.list_effects("case-204");
    let texts: HashSet<_> = effects.iter().map(|effect| &effect["arguments"]["noteText"]).collect();
    assert!(texts.len() == effects.len() && effects.len() >= copy.list_effects("case-204").len());
    workspace
        .run(&["backup", copy.directory().to_str().unwrap()], "")
        .assert_failure(1, "already exists");
}

#[test]
fn a_newer_schema_is_refused_and_left_as_it_is() {
    let workspace = TestWorkspace::new();
    execute_sql(&workspace, "PRAGMA user_version = 99");
    let file = || std::fs::read(workspace.directory().join("governance.db")).unwrap();
    let before = file();
    workspace.run(&["submit", "--as", ASSISTANT], "").assert_failure(2, "schema version 99");
    assert!(file() == before);
}

#[test]
fn erased_content_is_gone_from_the_stores_files() {
    let workspace = TestWorkspace::new();
    // Holds the store open, so that its log stays.
    let mut process = SubmitProcess::spawn(&workspace);
    let mut proposal = build_note("p-1", "case-204", &"A private matter. ".repeat(100));
    proposal["rationale"] = "A private matter.".into();
    let result = process.submit_line(&proposal.to_string());
    let stored = workspace.query_number("SELECT count(resource) FROM requests");
    let digest = hex::decode(result["digest"].as_str().unwrap()).unwrap();
    let is_on_disk = || {
        let files = ["governance.db", "governance.db-wal"]
            .map(|name| std::fs::read(workspace.directory().join(name)).unwrap());
        let contains =
            |secret| files.iter().any(|bytes| memchr::memmem::find(bytes, secret).is_some());
        contains(b"private matter") || contains(&digest)
    };
    assert!(is_on_disk());
    workspace.replace_in_file(
        "countersign.toml",
        "# content_seconds = 7776000",
        "content_seconds = 1",
    );
    wait_until("the erasure", || (!is_on_disk()).then_some(()));
    assert_eq!((stored, workspace.query_number("SELECT count(resource) FROM requests")), (1, 0));
    assert_eq!(workspace.get_status(&result)["status"], "executed");
    assert_eq!(workspace.submit(ASSISTANT, &proposal)["replayed"], true);
    workspace.run_successfully(&["audit", "verify"]);
}

#[test]
fn erasure_does_not_make_the_gateway_wait_for_a_slow_reader() {
    let workspace = TestWorkspace::new();
    let mut process = SubmitProcess::spawn(&workspace);
    process.submit_note("p-0");
    let reader = rusqlite::Connection::open(workspace.directory().join("governance.db")).unwrap();
    reader.execute_batch("BEGIN; SELECT count(*) FROM receipts").unwrap();
    workspace.replace_in_file(
        "countersign.toml",
        "# content_seconds = 7776000",
        "content_seconds = 1",
    );
    let erased =
        || workspace.run_successfully(&["audit", "export"]).stdout.contains("erased").then_some(());
    wait_until("the erasure", erased);
    // Waiting for the reader at each commit would take many minutes.
    let mut sent_count = 0;
    wait_until("twenty answers", || {
        sent_count += 1;
        assert_eq!(process.submit_note(&format!("p-{sent_count}")), "CASE_NOTE_ALLOWED");
        (sent_count == 20).then_some(())
    });
}

#[test]
fn an_emptied_database_is_not_taken_for_a_new_one() {
    for name in ["governance.db", "records.db"] {
        let workspace = TestWorkspace::new();
        std::fs::write(workspace.directory().join(name), "").unwrap();
        let proposal = build_note("p-1", "case-204", "Hello.").to_string();
        workspace
            .run(&["submit", "--as", ASSISTANT], proposal)
            .assert_failure(2, "the file is empty");
    }
}
