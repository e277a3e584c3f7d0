//! Stale write-ahead logs, damaged pages and foreign keys are found before anything is written.

use std::fs;
use std::os::unix::fs::FileExt;

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use crate::submit_process::SubmitProcess;
use crate::support::files::{
    copy_released_workspace, copy_tree, crash_after_notes, create_backup, read_tree,
};
use crate::support::{ASSISTANT, TestWorkspace, build_note, to_json_lines};

/// Asserts that each command names `cause` and a remedy, and changes no database or log.
#[track_caller]
fn assert_refused(workspace: &TestWorkspace, cause: &str) {
    let read_databases = || {
        let mut files = read_tree(&workspace.directory());
        files.retain(|path, _| path.extension().is_some_and(|end| end == "db" || end == "db-wal"));
        files
    };
    let (before, destination) =
        (read_databases(), workspace.scratch_directory().join("new/backup"));
    let commands: [(&[&str], i32); 4] = [
        (&["submit", "--as", ASSISTANT], 2),
        (&["check"], 1),
        (&["audit", "verify"], 1),
        (&["backup", destination.to_str().unwrap()], 2),
    ];
    for (arguments, exit_status) in commands {
        let output =
            workspace.run(arguments, to_json_lines([&build_note("refused", "case-204", "Hello.")]));
        output.assert_failure(exit_status, cause);
        output.assert_failure(exit_status, "countersign restore");
    }
    assert!(read_databases() == before && !workspace.scratch_directory().join("new").exists());
}

fn add_note(workspace: &TestWorkspace, key: &str, text: &str) {
    assert_eq!(
        workspace.submit(ASSISTANT, &build_note(key, "case-204", text))["status"],
        "executed"
    );
}

/// Fills the page that `page_query` selects with zeros.
fn zero_page(workspace: &TestWorkspace, database: &str, page_query: &str) {
    let path = workspace.directory().join(database);
    let connection = Connection::open(&path).unwrap();
    let query = |sql| connection.query_row(sql, [], |row| row.get::<_, u32>(0)).unwrap();
    let (page_number, page_size) = (query(page_query), query("PRAGMA page_size"));
    drop(connection);
    let file = fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(&vec![0; page_size as usize], ((page_number - 1) * page_size).into())
        .unwrap();
}

#[test]
fn a_backup_copied_over_a_crashed_workspace_is_refused_until_it_is_restored() {
    let workspace = TestWorkspace::new();
    add_note(&workspace, "p-1", "Before the backup.");
    let backup = create_backup(&workspace);
    add_note(&workspace, "p-2", "After the backup.");
    crash_after_notes(&workspace, 1);
    copy_tree(&backup.directory(), &workspace.directory());
    assert_refused(&workspace, "governance.db-wal: this write-ahead log is stale");
    fs::remove_file(workspace.directory().join("governance.db-wal")).unwrap();
    assert_refused(&workspace, "records.db-wal: this write-ahead log is stale");
    workspace.run_successfully(&["restore", backup.directory().to_str().unwrap()]);
    add_note(&workspace, "p-3", "After the restore.");
    workspace.run_successfully(&["audit", "verify"]);
    assert_eq!(workspace.list_effects("case-204").len(), 2);
}

#[test]
fn a_stale_log_is_found_under_a_copy_that_has_no_mark() {
    for (is_earlier_backup, is_earlier_crash) in [(false, false), (true, false), (true, true)] {
        let (workspace, copy) = (TestWorkspace::new(), TestWorkspace::empty());
        copy_tree(&workspace.directory(), &copy.directory());
        if is_earlier_backup {
            let path = copy.directory().join("governance.db");
            fs::remove_file(&path).unwrap();
            let source = Connection::open(workspace.directory().join("governance.db")).unwrap();
            source.backup("main", &path, None::<fn(_)>).unwrap();
        }
        add_note(&workspace, "p-1", "After the copy.");
        crash_after_notes(&workspace, 1);
        if is_earlier_crash {
            // Earlier releases keep no record of a session.
            fs::remove_dir_all(workspace.directory().join("run")).unwrap();
        }
        copy_tree(&copy.directory(), &workspace.directory());
        assert_refused(&workspace, "governance.db-wal: this write-ahead log is stale");
    }
}

#[test]
fn a_log_that_leaves_a_gap_in_the_receipts_is_refused() {
    let workspace = TestWorkspace::new();
    add_note(&workspace, "p-1", "Before the gap.");
    let connection = Connection::open(workspace.directory().join("governance.db")).unwrap();
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
    connection.execute("DELETE FROM receipts WHERE sequence = 2", []).unwrap();
    drop(connection);
    assert_refused(&workspace, "the receipt 2 is missing");
}

#[test]
fn an_ordinary_crash_is_not_damage() {
    let (workspace, copy) = (TestWorkspace::new(), TestWorkspace::empty());
    crash_after_notes(&workspace, 3);
    crash_after_notes(&workspace, 3);
    copy_tree(&workspace.directory(), &copy.directory());
    for crashed in [workspace, copy] {
        crashed.run_successfully(&["check"]);
        create_backup(&crashed).run_successfully(&["audit", "verify"]);
        add_note(&crashed, "p-1", "After the crash.");
        assert_eq!(crashed.list_effects("case-204").len(), 7);
    }
}

#[test]
fn a_zeroed_page_is_found_in_either_database() {
    let root_page = |name| format!("SELECT rootpage FROM sqlite_schema WHERE name = '{name}'");
    let last_overflow_page = |name| {
        format!(
            "SELECT pageno FROM dbstat WHERE name = '{name}' AND pagetype = 'overflow' ORDER BY path DESC"
        )
    };
    for (database, page_query) in [
        ("governance.db", root_page("goals")),
        ("governance.db", root_page("requests_alike")),
        ("governance.db", last_overflow_page("contents")),
        ("records.db", root_page("executions")),
        ("records.db", last_overflow_page("executions")),
    ] {
        let workspace = TestWorkspace::new();
        add_note(&workspace, "p-1", &"注".repeat(2000));
        zero_page(&workspace, database, &page_query);
        assert_refused(&workspace, &format!("{database}: the database is damaged"));
    }
}

#[test]
fn damage_that_check_finds_under_a_running_gateway_stops_the_next_start() {
    let workspace = TestWorkspace::new();
    let mut process = SubmitProcess::spawn(&workspace);
    process.submit_note("p-1");
    zero_page(
        &workspace,
        "governance.db",
        "SELECT rootpage FROM sqlite_schema WHERE name = 'goals'",
    );
    workspace.run(&["check"], "").assert_failure(1, "governance.db: the database is damaged");
    drop(process);
    assert_refused(&workspace, "governance.db: the database is damaged");
}

/// The texts of `keys.toml` with the fingerprint key, the signing keys or both from elsewhere.
fn list_foreign_key_files(workspace: &TestWorkspace) -> [String; 3] {
    let (own, foreign) =
        (workspace.read_file("keys.toml"), TestWorkspace::new().read_file("keys.toml"));
    let combine = |first: &str, second: &str| {
        let [first, second] = [first, second].map(|text| text.split_once("[signing]").unwrap());
        format!("{}[signing]{}", first.0, second.1)
    };
    [combine(&foreign, &own), combine(&own, &foreign), foreign]
}

#[test]
fn foreign_keys_are_found_with_or_without_receipts_and_before_a_migration() {
    let used = TestWorkspace::new();
    add_note(&used, "p-1", "Hello.");
    let released = ["1", "2"].map(copy_released_workspace);
    for workspace in [TestWorkspace::new(), used].into_iter().chain(released) {
        let own = workspace.read_file("keys.toml");
        for foreign in list_foreign_key_files(&workspace) {
            workspace.write_file("keys.toml", foreign);
            assert_refused(&workspace, "keys.toml: this file does not belong to governance.db");
            workspace.run(&["keys", "rotate"], "").assert_failure(2, "does not belong");
        }
        workspace.write_file("keys.toml", own);
        workspace.run_successfully(&["audit", "verify"]);
    }
}

#[test]
fn foreign_keys_under_a_running_gateway_seal_nothing() {
    let workspace = TestWorkspace::new();
    let (mut process, own) = (SubmitProcess::spawn(&workspace), workspace.read_file("keys.toml"));
    process.submit_note("p-1");
    for foreign in list_foreign_key_files(&workspace) {
        workspace.write_file("keys.toml", foreign);
        assert_eq!(process.submit_note("p-2"), "gateway.configuration.invalid");
    }
    workspace.write_file("keys.toml", own);
    assert_eq!(process.submit_note("p-3"), "CASE_NOTE_ALLOWED");
    workspace.run_successfully(&["audit", "verify"]);
    assert_eq!(workspace.list_effects("case-204").len(), 2);
}

#[test]
fn check_names_a_corrupt_request_and_other_requests_still_run() {
    let workspace = TestWorkspace::new();
    let deferred = workspace.submit(ASSISTANT, &build_note("p-1", "case-730", "Hello."));
    let store = Connection::open(workspace.directory().join("governance.db")).unwrap();
    store.execute_batch("UPDATE requests SET body = x'deadbeef'").unwrap();
    drop(store);
    add_note(&workspace, "p-2", "Later.");
    let (output, id) = (workspace.run(&["check"], ""), deferred["requestId"].as_str().unwrap());
    assert_eq!(output.exit_code, 1);
    assert!(
        (output.stdout + &output.stderr)
            .contains(&format!("request {id} has a corrupt `body` column"))
    );
    assert!(workspace.read_file("connectors.log").contains("request-set-aside"));
}
