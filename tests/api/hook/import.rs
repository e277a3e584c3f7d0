//! `operations import --hook`.

use std::process::Command;

use serde_json::json;

use super::{HookFixture, run_hook};
use crate::support::{ANALYST, BINARY, CommandOutput, PROPOSER, TestWorkspace};

#[test]
fn the_printed_command_runs_the_hook_and_blocks_if_the_program_is_missing() {
    HookFixture::for_each_host(|fixture| {
        let event = fixture.build_shell_event("make", "call-a");
        let hook =
            &fixture.settings["hooks"][event["hook_event_name"].as_str().unwrap()][0]["hooks"][0];
        assert_eq!(hook["timeout"], if fixture.host == "gemini" { 600_000 } else { 600 });
        let build_command = |old: &str, new: &str| {
            let mut command = Command::new("sh");
            command.args(["-c", &hook["command"].as_str().unwrap().replace(old, new)]);
            command.env("XDG_STATE_HOME", fixture.workspace().scratch_directory());
            command
        };
        let response = run_hook(&mut build_command("--wait 540", "--wait 0"), event.to_string());
        fixture.assert_denial(&response, "Still waiting");
        CommandOutput::capture(&mut build_command(BINARY, "/nonexistent"), event.to_string())
            .assert_failure(2, "The Countersign hook failed.");
    });
}

#[test]
fn a_second_import_keeps_edits_and_hosts_can_share_a_workspace() {
    let workspace = TestWorkspace::new();
    for host in super::HOSTS {
        workspace.run_successfully(&["operations", "import", "--hook", host]);
    }
    workspace.replace_in_file("policy/codex.cedar", "This call", "Edited");
    let output =
        workspace.run_successfully(&["operations", "import", "--hook", "codex", "--as", PROPOSER]);
    assert_eq!(output.stderr.matches("kept ").count(), 4, "{output:?}");
    assert!(output.stdout.contains(PROPOSER));
    assert!(output.stderr.contains("`ai_mutations_per_hour`"), "{output:?}");
    assert!(output.stderr.contains("has been deleted or moved"), "{output:?}");
    assert!(workspace.read_file("policy/codex.cedar").contains("Edited"));
    workspace.run_successfully(&["check"]);
}

#[test]
fn a_policy_named_after_an_operation_replaces_the_shared_one() {
    let fixture = HookFixture::new("claude-code", false);
    let permit = r#"permit (principal, action == Action::"propose", resource);"#;
    fixture.workspace().write_file("policy/claude-code.write.cedar", permit);
    let input = json!({"file_path": "a", "content": "new"});
    fixture.assert_allowed(&fixture.send_event(&fixture.build_event("Write", input, "call-a")));
    fixture.create_pending(&fixture.build_shell_event("make", "call-b"));
}

#[test]
fn an_import_for_a_person_or_with_another_source_writes_nothing() {
    let workspace = TestWorkspace::new();
    let import = |option: &[&str]| {
        workspace.run(&[&["operations", "import", "--hook", "codex"], option].concat(), "")
    };
    import(&["--as", ANALYST]).assert_failure(1, "a hook acts as an agent");
    import(&["--mcp"]).assert_failure(2, "cannot be used with");
    assert!(!workspace.directory().join("policy/codex.cedar").exists());
}
