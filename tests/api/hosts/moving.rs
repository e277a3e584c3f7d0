//! `store migrate`, `backup`, `restore`, and a database that goes back in time.

use std::fs;

use super::*;
use crate::support::files::{copy_released_workspace, create_backup, read_tree};
use crate::support::{ANALYST, wait_until};

fn submit_comment(workspace: &TestWorkspace, text: &str) -> Value {
    workspace.submit(ASSISTANT, &create_comment(text))
}

/// Returns a script that puts the store's current rows back, as a restore of the server's files would.
fn save_rows(workspace: &TestWorkspace) -> String {
    let tables =
        query_store(workspace, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'");
    let for_each_table =
        |format: fn(&String) -> String| tables.iter().map(format).collect::<String>();
    let save = for_each_table(|name| format!("CREATE TABLE saved.{name} AS TABLE public.{name};"));
    query_store(workspace, &format!("CREATE SCHEMA saved; {save}"));
    let restore = |name: &String| {
        format!("DELETE FROM public.{name}; INSERT INTO public.{name} TABLE saved.{name};")
    };
    format!("LOCK TABLE head; {}", for_each_table(restore))
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn requests_keys_tokens_and_checkpoints_survive_the_move() {
    let (system, mut workspace) = TicketSystem::start(false);
    let (waiting, settings) =
        (submit_comment(&workspace, "a\u{0}b"), workspace.read_file("countersign.toml"));
    let pending = submit_comment(&workspace, "one");
    let token = workspace.run_successfully(&["token", "create", ANALYST]).stdout;
    let checkpoint = workspace.scratch_directory().join("checkpoint");
    fs::write(&checkpoint, workspace.run_successfully(&["audit", "checkpoint"]).stdout).unwrap();
    move_store(&mut workspace);

    let [host] = start_hosts(&workspace);
    assert_eq!(check_token(&host, &token), 200);
    assert_eq!(workspace.get_status(&waiting)["status"], waiting["status"]);
    assert_eq!(propose(&host, "one")["requestId"], pending["requestId"]);
    host.approve(ANALYST, &get_request_id(&pending));
    assert_eq!(system.state().comments, ["one"]);
    workspace.run_successfully(&["audit", "verify", "--checkpoint", checkpoint.to_str().unwrap()]);

    let other = create_database();
    workspace
        .run(&["store", "migrate", "--to", &other.url], "")
        .assert_failure(2, "already in PostgreSQL");
    write_unpublished(&workspace, "countersign.toml", &settings);
    workspace.run(&["submit", "--as", ASSISTANT], "").assert_failure(2, "has moved");
    workspace
        .run(&["store", "migrate", "--to", &other.url], "")
        .assert_failure(2, "already in PostgreSQL");
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn every_released_workspace_moves_whole() {
    for version in ["1", "2", "3", "4", "5"] {
        let mut workspace = copy_released_workspace(version);
        let export =
            |workspace: &TestWorkspace| workspace.run_successfully(&["audit", "export"]).stdout;
        let expected = export(&workspace);
        move_store(&mut workspace);
        assert!(!expected.is_empty() && export(&workspace) == expected, "version {version}");
        assert_eq!(export(&create_backup(&workspace)), expected);
        workspace.run_successfully(&["audit", "verify"]);
    }
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn a_move_continues_after_an_interruption_on_either_side_of_its_commit() {
    for is_committed in [false, true] {
        let (_system, mut workspace) = TicketSystem::start(false);
        let (pending, settings) =
            (submit_comment(&workspace, "one"), workspace.read_file("countersign.toml"));
        move_store(&mut workspace);
        write_unpublished(&workspace, "countersign.toml", &settings);
        let file = rusqlite::Connection::open(workspace.directory().join("governance.db")).unwrap();
        file.execute_batch("UPDATE moved SET is_final = 0").unwrap();
        drop(file);
        if !is_committed {
            query_store(&workspace, "DROP SCHEMA public CASCADE; CREATE SCHEMA public");
        }
        workspace.run(&["submit", "--as", ASSISTANT], "").assert_failure(2, "store migrate");
        workspace.run_successfully(&[
            "store",
            "migrate",
            "--to",
            &workspace.database.as_ref().unwrap().url,
        ]);
        assert_eq!(workspace.get_status(&pending)["status"], "pending");
    }
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn a_refused_move_changes_nothing_and_shows_no_password() {
    let ((_system, workspace), database) = (TicketSystem::start(true), create_database());
    let migrate = |url: &str| workspace.run(&["store", "migrate", "--to", url], "");
    let (server, name) = database.url.rsplit_once('/').unwrap();
    let with_password = |password: &str| server.replacen('@', &format!(":{password}@"), 1);
    for (url, cause) in [
        (format!("{}/missing", with_password("hunter2")), "does not exist"),
        (format!("{}/{name}", with_password("a@hunter2")), "percent-encoded"),
        (format!("{}/{name}?sslmode=require", with_password("hunter2")), "TLS"),
    ] {
        let output = migrate(&url);
        output.assert_failure(2, cause);
        assert!(!output.stderr.contains("hunter2"), "{output:?}");
    }
    let (url, mistaken) = (with_password("hunter2"), copy_workspace(&workspace));
    write_unpublished(&mistaken, "countersign.toml", &format!("store = \"{url}\""));
    for output in [
        workspace.run(&["store", "migrate", "--to-env", &url], ""),
        workspace.run(&["store", "migrate", "--to-file", &url], ""),
        workspace.run(&["store", "migrate", &format!("{url}/missing")], ""),
        mistaken.run(&["check"], ""),
    ] {
        assert!(output.exit_code != 0 && !output.stderr.contains("hunter2"), "{output:?}");
    }
    run_sql(&database.url, "CREATE TABLE orders ()").unwrap();
    migrate(&database.url).assert_failure(2, "already has tables");
    run_sql(&database.url, "DROP TABLE orders").unwrap();
    let server = ServerFixture::start(copy_workspace(&workspace), &[]);
    server
        .workspace
        .run(&["store", "migrate", "--to", &database.url], "")
        .assert_failure(2, "is using");
    assert_eq!(submit_comment(&workspace, "one")["status"], "executed");

    assert_eq!(migrate(&format!("{}/{name}", with_password("hunter2"))).exit_code, 0);
    assert!(!workspace.read_file("countersign.toml").contains("hunter2"));
    let backup = read_tree(&create_backup(&workspace).directory());
    assert!(backup.values().all(|bytes| !String::from_utf8_lossy(bytes).contains("hunter2")));
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn a_restore_runs_nothing_twice_and_revives_no_token() {
    let (system, workspace) = create_shared_workspace(false);
    let [mut host] = start_hosts(&workspace);
    let (id, revoked) = (create_pending(&host, "one"), host.get_token("supervisor-3"));
    let backup = create_backup(&workspace);
    let backup_directory = backup.directory();
    let restore = ["restore", backup_directory.to_str().unwrap()];
    host.approve(ANALYST, &id);
    let later = create_pending(&host, "two");
    host.approve(ANALYST, &later);
    host.workspace.run_successfully(&["token", "revoke", "supervisor-3"]);
    workspace.run(&restore, "").assert_failure(2, "a host is using it");

    host.server.kill();
    let report = wait_until("the restore", || {
        Some(workspace.run(&restore, "")).filter(|output| output.exit_code == 0)
    });
    assert!(report.stderr.contains(&id), "{report:?}");
    host.restart();
    assert_eq!(propose(&host, "one")["status"], "executed");
    assert_eq!(propose(&host, "two")["requestId"], later.as_str());
    assert_eq!(
        [revoked, host.get_token(ANALYST)].map(|token| check_token(&host, &token)),
        [401, 200]
    );
    assert_eq!(system.state().comments, ["one", "two"]);
    workspace.run_successfully(&["audit", "verify"]);

    host.server.kill();
    query_store(&workspace, "DROP SCHEMA public CASCADE; CREATE SCHEMA public");
    let report = wait_until("the restore", || {
        Some(workspace.run(&restore, "")).filter(|output| output.exit_code == 0)
    });
    assert!(report.stderr.contains("All of its tokens are void"), "{report:?}");
    assert_eq!(submit_comment(&workspace, "one")["status"], "unknown");

    let on_sqlite = TestWorkspace::empty();
    on_sqlite.run_successfully(&restore);
    assert!(!on_sqlite.read_file("countersign.toml").contains("[store]"));
    assert_eq!(submit_comment(&on_sqlite, "one")["status"], "unknown");
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn a_rollback_is_recognized_by_a_running_host_and_by_a_restarted_one() {
    for is_restarted in [false, true] {
        let (system, workspace) = create_shared_workspace(false);
        let [mut host] = start_hosts(&workspace);
        let (id, revoked) = (create_pending(&host, "one"), host.get_token("supervisor-3"));
        let roll_back = save_rows(&workspace);
        host.approve(ANALYST, &id);
        host.workspace.run_successfully(&["token", "revoke", "supervisor-3"]);
        if is_restarted {
            host.server.kill();
        }
        query_store(&workspace, &roll_back);
        if is_restarted {
            host.restart();
        }
        wait_until("the recovery", || (propose(&host, "one")["status"] == "unknown").then_some(()));
        assert_eq!(
            [revoked, host.get_token(ANALYST)].map(|token| check_token(&host, &token)),
            [401, 200]
        );
        assert_eq!(system.state().comments, ["one"]);
        workspace.run_successfully(&["audit", "verify"]);
    }
}

#[test]
#[ignore = "needs COUNTERSIGN_TEST_POSTGRES"]
fn another_server_or_timeline_is_recognized_unless_commits_were_replicated() {
    for (change, expected) in [
        ("server_id = 'other'", "unknown"),
        ("table_id = 1", "unknown"),
        ("timeline = '0'", "unknown"),
        ("timeline = '0', is_replicated = true", "pending"),
    ] {
        let (_system, workspace) = create_shared_workspace(false);
        let pending = submit_comment(&workspace, "one");
        query_store(&workspace, &format!("UPDATE head SET {change}"));
        assert_eq!(workspace.get_status(&pending)["status"], expected, "{change}");
    }
}
