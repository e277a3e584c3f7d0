//! `init`, and the error messages for an unusable workspace.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::submit_process::SubmitProcess;
use crate::support::{ASSISTANT, BINARY, CommandOutput, TestWorkspace, build_note, to_json_lines};

#[test]
fn init_makes_new_keys_and_never_overwrites() {
    let (workspace, other) = (TestWorkspace::new(), TestWorkspace::new());
    let keys = workspace.read_file("keys.toml");
    workspace.run(&["init"], "").assert_failure(1, "already exists");
    assert!(workspace.read_file("keys.toml") == keys && other.read_file("keys.toml") != keys);
}

#[test]
fn nothing_in_a_workspace_can_be_read_by_other_users() {
    fn assert_private_and_count(path: &Path) -> usize {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        1 + path
            .read_dir()
            .into_iter()
            .flatten()
            .map(|entry| assert_private_and_count(&entry.unwrap().path()))
            .sum::<usize>()
    }
    let workspace = TestWorkspace::new();
    let mut process = SubmitProcess::spawn(&workspace);
    process.submit_note("p-1");
    workspace.run_successfully(&["keys", "rotate"]);
    assert!(assert_private_and_count(&workspace.directory()) > 15);
}

#[test]
fn the_workspace_is_named_by_the_option_anywhere_or_else_by_the_environment() {
    let workspace = TestWorkspace::new();
    let run = |arguments: &[&str], variable: &Path| {
        CommandOutput::capture(
            Command::new(BINARY).args(arguments).env("COUNTERSIGN_DIR", variable),
            "",
        )
        .exit_code
    };
    assert_eq!(run(&["records", "list"], &workspace.directory()), 0);
    assert_eq!(run(&["records", "list"], workspace.scratch_directory()), 2);
    assert_eq!(
        run(
            &["records", "list", "--dir", workspace.directory().to_str().unwrap()],
            workspace.scratch_directory()
        ),
        0
    );
}

#[test]
fn a_command_that_cannot_run_says_what_to_do() {
    let (workspace, proposal) =
        (TestWorkspace::new(), to_json_lines([&build_note("p-1", "case-204", "Hello.")]));
    TestWorkspace::empty()
        .run(&["submit", "--as", ASSISTANT], &proposal)
        .assert_failure(2, "countersign init");
    workspace.run(&["submit"], &proposal).assert_failure(2, "--as");
    workspace.run(&["submit", "--as", "nobody"], &proposal).assert_failure(2, "analyst-17");
    workspace
        .run(&["submit", "--as", ASSISTANT, "no-such-file"], "")
        .assert_failure(2, "no-such-file");
    workspace.run(&["console", "--as", "analyst-17"], "").assert_failure(2, "needs a terminal");
    for (file, old, new, cause) in [
        (
            "countersign.toml",
            "ai_pending_requests = 100",
            "ai_pending_requests = 0",
            "1 to 1000000000",
        ),
        ("countersign.toml", "ai_pending_requests", "ai_pending", "ai_pending"),
        ("principals.toml", "roles = [", "role = [", "role"),
        (
            "operations/case.add-note.toml",
            "additionalProperties = false",
            "",
            "additionalProperties",
        ),
        ("policy/case.add-note.cedar", "resource.found", "resource.fond", "fond"),
        ("policy/case.add-note.cedar", "has sensitivity &&", "has sensitivty &&", "sensitivty"),
        (
            "policy/case.add-note.cedar",
            "@reason(\"CASE_CLOSED\")",
            "@reasn(\"CASE_CLOSED\")",
            "@reasn",
        ),
        ("keys.toml", "fingerprint = \"", "fingerprint = \"z", "backup"),
    ] {
        let original = workspace.read_file(file);
        workspace.replace_in_file(file, old, new);
        let output = workspace.run(&["submit", "--as", ASSISTANT], &proposal);
        // An operation's own files disable only that operation, so the command runs and refuses.
        let (exit_status, text) =
            if file.contains('/') { (1, output.stdout) } else { (2, output.stderr) };
        assert!(
            output.exit_code == exit_status && text.contains(file) && text.contains(cause),
            "{text}"
        );
        workspace.write_file(file, original);
    }
    assert!(workspace.list_all_effects().is_empty());
}

#[test]
fn configuration_as_people_save_it_gives_the_same_decision() {
    let workspace = TestWorkspace::new();
    let decide = |key: &str| {
        workspace.submit(ASSISTANT, &build_note(key, "case-311", "Hello."));
        let decision =
            workspace.run_successfully(&["audit", "export"]).parse_json_lines().pop().unwrap();
        (decision["reasonCode"].clone(), decision["policyHash"].clone())
    };
    let clean = decide("p-1");
    for file in [
        "countersign.toml",
        "principals.toml",
        "keys.toml",
        "operations/case.add-note.toml",
        "policy/case.add-note.cedar",
    ] {
        workspace.write_file(
            file,
            format!("\u{feff}{}", workspace.read_file(file).replace('\n', "\r\n")),
        );
    }
    assert_eq!((decide("p-2"), clean.0.clone()), (clean, "CASE_CLOSED".into()));
}
