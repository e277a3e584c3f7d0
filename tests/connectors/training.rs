//! Training never reaches a real system, whatever workspace it is pointed at.

use portable_pty::CommandBuilder;

use crate::gateway::run_import;
use crate::mock::MockServer;
use crate::support::BINARY;
use crate::support::pty::Pty;

const SCRIPT: &str = r#"use copy
as analyst-17 "Analyst"
file policy/case.add-note.cedar "permit (principal, action, resource);"
propose case-204 "Over HTTP."
expect status executed
propose get_case {"id": "case-1"}
expect status executed
caption "Both were rehearsed."
"#;

#[test]
fn play_learn_and_drill_reach_neither_an_http_nor_an_mcp_system() {
    let mock = MockServer::start();
    let workspace = crate::http::create_http_workspace(&mock.url, "");
    assert_eq!(run_import(&workspace, &mock, &[]).exit_code, 0);
    // A script takes a copy of a workspace's files, and refuses one that has keys or databases.
    let copy = workspace.scratch_directory().join("copy");
    workspace.run_successfully(&["backup", copy.to_str().unwrap()]);
    for file in ["keys.toml", "governance.db", "records.db"] {
        std::fs::remove_file(copy.join(file)).unwrap();
    }
    assert!(copy.join("connectors/mock-server.lock").exists());
    let (before, script) =
        (mock.state().connection_count, workspace.scratch_directory().join("real.play"));
    std::fs::write(&script, SCRIPT).unwrap();
    let script = script.to_str().unwrap();

    workspace.run_successfully(&["play", script]);
    let live = |words: &[&str]| {
        let mut command = CommandBuilder::new(BINARY);
        command.args(words);
        command.env("COUNTERSIGN_DIR", workspace.directory());
        Pty::start(command, (100, 32))
    };
    live(&["learn", script]).wait_for_text("Both were rehearsed.");
    live(&["drill", "--seed", "1"]).wait_for_text("Queue (16)");
    assert_eq!(mock.state().connection_count, before);
}
