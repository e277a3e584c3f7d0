//! A backup stays as it was written, and `restore` replaces a workspace's files safely.
//! `tests/connectors/restore.rs` counts the effects of restored requests on an outside system.

use std::fs;
use std::path::PathBuf;

use crate::audit::execute_sql;
use crate::submit_process::SubmitProcess;
use crate::support::files::{copy_released_workspace, copy_tree, create_backup, read_tree};
use crate::support::{ANALYST, ASSISTANT, CommandOutput, TestWorkspace, build_note, to_json_lines};

fn run_restore(workspace: &TestWorkspace, backup: &TestWorkspace) -> CommandOutput {
    workspace.run(&["restore", backup.directory().to_str().unwrap()], "")
}

fn list_token_states(workspace: &TestWorkspace) -> Vec<String> {
    let tokens = workspace.run_successfully(&["token", "list"]).parse_json_lines();
    tokens.iter().map(|token| token["state"].as_str().unwrap().to_owned()).collect()
}

fn list_replaced_directories(workspace: &TestWorkspace) -> Vec<PathBuf> {
    let paths = fs::read_dir(workspace.directory()).unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with("replaced-"))
        .collect()
}

#[test]
fn commands_that_read_change_no_byte_of_a_backup_or_of_its_copy() {
    for workspace in
        [TestWorkspace::new(), copy_released_workspace("1"), copy_released_workspace("2")]
    {
        let is_released = workspace.directory().join("tokens.toml").exists();
        let results = match is_released {
            true => include_str!("../../fixtures/released/1/results.jsonl").to_owned(),
            false => {
                workspace.submit(ASSISTANT, &build_note("p-1", "case-509", "Hello.")).to_string()
            }
        };
        let (backup, copy) = (create_backup(&workspace), TestWorkspace::empty());
        copy_tree(&backup.directory(), &copy.directory());
        let expected: serde_json::Value =
            serde_json::from_str(results.lines().next().unwrap()).unwrap();
        for directory in [backup, copy] {
            let before = read_tree(&directory.directory());
            assert_eq!(directory.get_status(&expected), expected);
            directory.run_successfully(&["check"]);
            directory.run_successfully(&["audit", "verify"]);
            directory.run_successfully(&["audit", "export"]);
            directory.run_successfully(&["records", "list"]);
            directory.run_successfully(&["token", "list"]);
            directory.run_successfully(&["tools", "--format", "anthropic"]);
            let proposal = to_json_lines([&build_note("p-2", "case-204", "Hello.")]);
            assert_eq!(directory.run(&["dry-run", "--as", ASSISTANT], proposal).exit_code, 0);
            create_backup(&directory).run_successfully(&["audit", "verify"]);
            assert!(read_tree(&directory.directory()) == before);
        }
    }
}

#[test]
fn commands_that_write_are_refused_where_a_backup_was_written() {
    let workspace = TestWorkspace::new();
    workspace.run_successfully(&["token", "create", ANALYST]);
    let (backup, other) = (create_backup(&workspace), create_backup(&workspace));
    let (before, other_path) = (read_tree(&backup.directory()), other.directory());
    let commands: [&[&str]; 10] = [
        &["submit", "--as", ASSISTANT],
        &["serve", "--listen", "127.0.0.1:0"],
        &["mcp", "--as", ASSISTANT],
        &["settle", "req-0000000000000001"],
        &["token", "create", ANALYST],
        &["token", "revoke", ANALYST],
        &["keys", "rotate"],
        &["records", "set", "case-204", "state=Closed"],
        &["operations", "new", "ticket.comment", "--url", "http://127.0.0.1:1"],
        &["restore", other_path.to_str().unwrap()],
    ];
    for arguments in commands {
        let proposal = to_json_lines([&build_note("p-1", "case-204", "Hello.")]);
        backup.run(arguments, proposal).assert_failure(2, "is a backup, which is read-only");
    }
    assert!(read_tree(&backup.directory()) == before);
}

#[test]
fn a_failed_backup_leaves_nothing_and_a_broken_policy_fails_none() {
    let workspace = TestWorkspace::new();
    let (destination, path) =
        (workspace.scratch_directory().join("a/b"), "policy/reverse_fee.cedar");
    fs::create_dir(workspace.directory().join("policy/directory.cedar")).unwrap();
    workspace
        .run(&["backup", destination.to_str().unwrap()], "")
        .assert_failure(2, "directory.cedar");
    assert!(!workspace.scratch_directory().join("a").exists());
    fs::remove_dir(workspace.directory().join("policy/directory.cedar")).unwrap();
    workspace.write_file(path, b"\xff\xff");
    assert_eq!(fs::read(create_backup(&workspace).directory().join(path)).unwrap(), b"\xff\xff");
}

#[test]
fn restore_keeps_the_replaced_files_other_files_and_newer_keys() {
    let workspace = TestWorkspace::new();
    let backup = create_backup(&workspace);
    workspace.run_successfully(&["keys", "rotate"]);
    workspace.submit(ASSISTANT, &build_note("p-1", "case-204", "Hello."));
    workspace.write_file("credential.txt", "secret");
    workspace.write_file("policy/later.cedar", "permit (principal, action, resource);");
    let (keys, before) = (workspace.read_file("keys.toml"), read_tree(&backup.directory()));
    run_restore(&workspace, &backup).assert_failure(0, "The replaced files were moved to");
    assert!(read_tree(&backup.directory()) == before && workspace.list_all_effects().is_empty());
    assert_eq!(
        (workspace.read_file("keys.toml"), workspace.read_file("credential.txt")),
        (keys, "secret".into())
    );
    assert!(!workspace.directory().join("policy/later.cedar").exists());
    let replaced = TestWorkspace::empty();
    copy_tree(&list_replaced_directories(&workspace)[0], &replaced.directory());
    assert!(
        replaced.list_all_effects().len() == 1
            && replaced.directory().join("policy/later.cedar").exists()
    );
    workspace.run_successfully(&["check"]);
}

#[test]
fn restore_refuses_a_workspace_in_use_and_a_backup_that_does_not_verify() {
    let workspace = TestWorkspace::new();
    workspace.submit(ASSISTANT, &build_note("p-1", "case-204", "Hello."));
    let backup = create_backup(&workspace);
    let mut process = SubmitProcess::spawn(&workspace);
    process.submit_note("p-2");
    run_restore(&workspace, &backup).assert_failure(2, "A process is using the workspace");
    drop(process);
    let connection =
        rusqlite::Connection::open(workspace.directory().join("governance.db")).unwrap();
    connection.execute_batch("SELECT count(*) FROM receipts").unwrap();
    run_restore(&workspace, &backup).assert_failure(2, "A process is using the workspace");
    drop(connection);
    run_restore(&workspace, &TestWorkspace::empty()).assert_failure(2, "cannot be restored");
    run_restore(&workspace, &workspace).assert_failure(2, "cannot be restored");
    execute_sql(&backup, "DELETE FROM receipts WHERE sequence = 2");
    run_restore(&workspace, &backup).assert_failure(2, "receipt 2 is missing");
    assert!(
        workspace.list_effects("case-204").len() == 2
            && list_replaced_directories(&workspace).is_empty()
    );
}

#[test]
fn an_interrupted_restore_blocks_other_commands_and_can_be_run_again() {
    let workspace = TestWorkspace::new();
    workspace.run_successfully(&[
        "operations",
        "new",
        "ticket.comment",
        "--url",
        "http://127.0.0.1:1",
    ]);
    [ANALYST, ASSISTANT]
        .iter()
        .for_each(|id| drop(workspace.run_successfully(&["token", "create", id])));
    let backup = create_backup(&workspace);
    workspace.run_successfully(&["token", "revoke", ANALYST]);
    // The restore fails when it comes to install the connector's file.
    let connectors = workspace.directory().join("connectors");
    fs::remove_dir_all(&connectors).unwrap();
    std::os::unix::fs::symlink("missing", &connectors).unwrap();
    run_restore(&workspace, &backup).assert_failure(2, "has not finished");
    for arguments in [&["submit", "--as", ASSISTANT][..], &["init"], &["token", "list"]] {
        workspace.run(arguments, "").assert_failure(2, "has not finished");
    }
    fs::remove_file(connectors).unwrap();
    run_restore(&workspace, &backup).assert_failure(0, "Tokens and revocations were carried over");
    assert_eq!(list_token_states(&workspace), ["revoked", "active"]);
    assert_eq!(list_replaced_directories(&workspace).len(), 1);
}

#[test]
fn only_a_readable_replaced_workspace_keeps_tokens_valid() {
    type Damage = fn(&TestWorkspace, &TestWorkspace);
    let cases: [(Damage, &str); 7] = [
        (|_, _| (), "active"),
        (|workspace, _| workspace.write_file("governance.db", "damaged"), "active"),
        (
            |workspace, _| {
                workspace.write_file("keys.toml", TestWorkspace::new().read_file("keys.toml"))
            },
            "active",
        ),
        (|workspace, _| workspace.write_file("tokens.toml", "[[token"), "revoked"),
        (|workspace, _| fs::remove_dir_all(workspace.directory()).unwrap(), "revoked"),
        (|workspace, backup| copy_tree(&backup.directory(), &workspace.directory()), "revoked"),
        (
            |workspace, _| copy_tree(&TestWorkspace::new().directory(), &workspace.directory()),
            "revoked",
        ),
    ];
    for (index, (damage, expected)) in cases.into_iter().enumerate() {
        let workspace = TestWorkspace::new();
        for id in [ASSISTANT, "supervisor-3", "analyst-42"] {
            workspace.run_successfully(&["token", "create", id]);
        }
        let backup = create_backup(&workspace);
        workspace.run_successfully(&["token", "revoke", "supervisor-3"]);
        workspace.replace_in_file("principals.toml", "[people.analyst-42]", "[people.analyst-43]");
        damage(&workspace, &backup);
        let output = run_restore(&workspace, &backup);
        output.assert_failure(
            0,
            if expected == "active" { "carried over" } else { "cannot be known" },
        );
        assert_eq!(list_token_states(&workspace), [expected, "revoked", "revoked"], "case {index}");
        workspace.run_successfully(&["audit", "verify"]);
    }
}

#[test]
fn a_workspace_of_an_earlier_release_can_be_restored_from() {
    for version in ["1", "2"] {
        let (backup, workspace) = (copy_released_workspace(version), TestWorkspace::empty());
        let before = read_tree(&backup.directory());
        run_restore(&workspace, &backup).assert_failure(0, "countersign settle ID --found");
        assert!(read_tree(&backup.directory()) == before);
        assert_eq!(list_token_states(&workspace), ["revoked"; 3]);
        workspace.run_successfully(&["audit", "verify"]);
    }
}

#[test]
fn a_token_created_in_a_copied_backup_outlives_its_restore() {
    let (workspace, copy) = (TestWorkspace::new(), TestWorkspace::empty());
    workspace.run_successfully(&["token", "create", ANALYST]);
    copy_tree(&create_backup(&workspace).directory(), &copy.directory());
    copy.run(&["token", "create", ANALYST], "").assert_failure(0, "cannot be known");
    copy.submit(ASSISTANT, &build_note("p-1", "case-204", "Hello."));
    assert_eq!(list_token_states(&copy), ["revoked", "active"]);
}

#[test]
fn a_revocation_in_the_backup_holds_over_an_older_workspace() {
    let (workspace, older) = (TestWorkspace::new(), TestWorkspace::empty());
    workspace.run_successfully(&["token", "create", ANALYST]);
    copy_tree(&workspace.directory(), &older.directory());
    workspace.run_successfully(&["token", "revoke", ANALYST]);
    run_restore(&older, &create_backup(&workspace)).assert_failure(0, "Restored");
    assert_eq!(list_token_states(&older), ["revoked"]);
}

#[test]
fn a_backup_keeps_the_page_size_and_journal_mode_and_has_no_log() {
    for workspace in [TestWorkspace::new(), copy_released_workspace("1")] {
        let backup = create_backup(&workspace);
        for name in ["governance.db", "records.db"] {
            // The page size, and the file format versions that select WAL mode.
            let read_header = |from: &TestWorkspace| {
                fs::read(from.directory().join(name)).unwrap()[16..20].to_vec()
            };
            assert_eq!(read_header(&backup), read_header(&workspace));
            assert_eq!(read_header(&backup)[2..], [2, 2]);
            assert!(!backup.directory().join(format!("{name}-wal")).exists());
        }
    }
}

#[test]
fn a_backup_that_fails_while_copying_leaves_nothing_and_can_be_retried() {
    let workspace = TestWorkspace::new();
    workspace.submit(ASSISTANT, &build_note("p-1", "case-204", "Hello."));
    let connection = rusqlite::Connection::open(workspace.directory().join("records.db")).unwrap();
    connection.execute_batch("CREATE TABLE padding AS SELECT zeroblob(8000000)").unwrap();
    drop(connection);
    let destination = workspace.scratch_directory().join("a/b");
    // The limit on file size makes a write fail partway, as a full disk does.
    let mut command = std::process::Command::new("sh");
    command.args([
        "-c",
        r#"trap '' XFSZ; ulimit -f 4000; exec "$@""#,
        "sh",
        crate::support::BINARY,
    ]);
    command.arg("--dir").arg(workspace.directory()).arg("backup").arg(&destination);
    CommandOutput::capture(&mut command, "").assert_failure(2, "cannot be written");
    assert!(!workspace.scratch_directory().join("a").exists());
    workspace.run_successfully(&["backup", destination.to_str().unwrap()]);
}
