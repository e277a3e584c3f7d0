//! One slow system, stopped process or full disk stalls nothing else, and is reported.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::fixture::ServerFixture;
use crate::mock_tickets::{TicketSystem, create_comment};
use crate::support::{ANALYST, ASSISTANT, TestWorkspace, build_note, to_json_lines};

#[test]
fn a_local_command_calls_a_system_only_for_its_own_resource() {
    let (system, workspace) = TicketSystem::start(true);
    system.state().failing_read_count = usize::MAX;
    let deferred = ["a", "b", "c"].map(|ticket| {
        let mut comment = create_comment(ticket);
        comment["arguments"]["ticket"] = ticket.into();
        workspace.submit(ANALYST, &comment)
    });
    assert!(deferred.iter().all(|result| result["status"] == "deferred"));
    let read_count = system.state().read_count;
    let note = workspace.submit(ASSISTANT, &build_note("p-1", "case-204", "Hello."));
    assert_eq!(workspace.get_status(&note)["status"], "executed");
    assert_eq!(system.state().read_count, read_count);
    system.state().failing_read_count = 0;
    assert_eq!(workspace.get_status(&deferred[1])["status"], "executed");
    assert_eq!(system.state().comments.len(), 1);
}

#[test]
fn ctrl_z_stops_a_busy_command_only_between_its_write_transactions() {
    let workspace = TestWorkspace::new();
    let notes: Vec<_> =
        (0..3000).map(|index| build_note(&format!("p-{index}"), "case-509", "Hello.")).collect();
    let file = workspace.scratch_directory().join("notes");
    std::fs::write(&file, to_json_lines(&notes)).unwrap();
    let mut command = workspace.build_command(&["submit", "--as", ANALYST, file.to_str().unwrap()]);
    let mut child = command.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
    let (process, mut lines) =
        (Pid::from_child(&child), BufReader::new(child.stdout.take().unwrap()).lines());
    let store = rusqlite::Connection::open(workspace.directory().join("governance.db")).unwrap();
    store.busy_timeout(std::time::Duration::ZERO).unwrap();
    for _ in 0..10 {
        assert_eq!(lines.by_ref().take(20).count(), 20);
        kill_process(process, Signal::TSTP).unwrap();
        assert!(waitpid(Some(process), WaitOptions::UNTRACED).unwrap().unwrap().1.stopped());
        let result = store.execute_batch("BEGIN IMMEDIATE; ROLLBACK");
        kill_process(process, Signal::CONT).unwrap();
        result.unwrap();
    }
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn the_health_check_fails_while_the_disk_accepts_no_write() {
    crate::support::pin_to_sqlite();
    let fixture = ServerFixture::new();
    let process = Pid::from_child(&fixture.server.child);
    let set_file_size_limit = |current| {
        let limit = rustix::process::Rlimit { current, maximum: None };
        rustix::process::prlimit(Some(process), rustix::process::Resource::Fsize, limit).unwrap();
    };
    let propose =
        |key| fixture.post(ANALYST, "/proposals", &build_note(key, "case-204", key)).status;
    assert_eq!((propose("p-1"), fixture.get("", "/healthz").status), (200, 200));
    set_file_size_limit(Some(1));
    assert_eq!((propose("p-2"), fixture.get("", "/healthz").status), (503, 503));
    set_file_size_limit(None);
    assert_eq!((fixture.get("", "/healthz").status, propose("p-2")), (200, 200));
    let metrics = fixture.get("", "/metrics").text;
    for name in
        ["commit_duration_seconds_count", "lock_duration_seconds_count", "failed_commits_total"]
    {
        let line =
            metrics.lines().find(|line| line.starts_with(&format!("countersign_{name} "))).unwrap();
        assert!(!line.ends_with(" 0"), "{line}");
    }
    for name in ["takeovers_total", "queue_depth", "queue_age_seconds"] {
        assert!(metrics.contains(&format!("\ncountersign_{name} ")), "{name}");
    }
}
