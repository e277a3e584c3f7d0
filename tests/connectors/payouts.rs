//! `check` and `dry-run` on the files of `examples/payouts/`, with a supposed time and approvers.

use std::path::Path;

use serde_json::json;

use crate::gateway::build_proposal;
use crate::support::files::copy_tree;
use crate::support::{CommandOutput, TestWorkspace};

const POLICY: &str = "policy/payout.cedar";
const EXAMPLES: &str = "policy/payout.examples.toml";

fn create_workspace() -> TestWorkspace {
    let workspace = TestWorkspace::new();
    for directory in ["operations", "policy"] {
        std::fs::remove_dir_all(workspace.directory().join(directory)).unwrap();
    }
    let example_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/payouts");
    copy_tree(&example_directory, &workspace.directory());
    workspace
}

/// Runs `dry-run` with `options` on a payout of 1,000.01, without a system time zone database.
fn run_dry_run(workspace: &TestWorkspace, options: &[&str]) -> CommandOutput {
    let arguments = json!({"payee": "payee-7", "amount": 1000.01, "reference": "Invoice"});
    let mut command = workspace.build_command(&["dry-run", "--as", "payout-assistant"]);
    command.args(["--facts", r#"{"status": "verified"}"#]).args(options);
    command.env("TZDIR", workspace.scratch_directory()).env("TZ", "JST-9");
    CommandOutput::capture(&mut command, build_proposal("payout", arguments).to_string())
}

#[test]
fn the_payouts_example_passes_check_without_a_warning() {
    let output = create_workspace().run_successfully(&["check"]);
    assert_eq!(output.stderr, "1 operation loaded, 15 examples passed, 0 errors.\n");
}

#[test]
fn dry_run_supposes_the_time_and_the_approvers_roles() {
    let workspace = create_workspace();
    let monday = "--now=2030-07-01T08:00:00Z";
    for (options, expected) in [
        (&["--now=2030-07-01T08:59"][..], "Outcome  Deferred"),
        (&[monday], "Time     Monday 2030-07-01 09:00 Europe/London"),
        (&[monday], "Needed   one finance and one lead"),
        (&[monday, "--approver-roles=finance,finance"], "Needed   one lead"),
        (&[monday, "--approver-roles=finance,lead", "--approvers=1"], "Needed   1 more reviewer"),
        (&[monday, "--approver-roles=finance,lead"], "Outcome  Allowed"),
    ] {
        let output = run_dry_run(&workspace, options);
        assert!(
            output.stdout.contains(expected),
            "{options:?}: {}{}",
            output.stdout,
            output.stderr
        );
    }
    run_dry_run(&workspace, &["--now=tomorrow"]).assert_failure(2, "is not a date and time");
    run_dry_run(&workspace, &["--approver-roles=lead", "--approvers=0"])
        .assert_failure(2, "needs an approver");
}

#[test]
fn check_reports_mistakes_in_time_zones_times_and_roles() {
    let workspace = create_workspace();
    for (file, old, new, expected) in [
        ("countersign.toml", "Europe/London", "Europe/Londn", "did you mean `Europe/London`?"),
        (EXAMPLES, "now = 2030-01-15T10:00:00", "", "needs `now`"),
        (EXAMPLES, "2030-01-15T10:00:00", "2030-03-31T01:30:00", "does not occur exactly once"),
        (EXAMPLES, "approvers = 1", "approvers = 0", "has `approver_roles` and `approvers = 0`"),
        (
            POLICY,
            "principal.roles.containsAny",
            "context.approver_roles.containsAny",
            "always empty",
        ),
    ] {
        let text = workspace.read_file(file);
        workspace.replace_in_file(file, old, new);
        workspace.run(&["check"], "").assert_failure(1, expected);
        workspace.write_file(file, text);
    }
}

#[test]
fn check_warns_if_one_person_can_supply_two_required_roles() {
    let workspace = create_workspace();
    workspace.replace_in_file("principals.toml", r#"["lead"]"#, r#"["finance", "lead"]"#);
    assert!(!workspace.run_successfully(&["check"]).stderr.contains("warning"));
    workspace.replace_in_file(POLICY, "context.approvers >= 2 && ", "");
    workspace.replace_in_file(POLICY, " || context.approvers >= 2", "");
    let stderr = workspace.run(&["check"], "").stderr;
    assert!(stderr.contains("lead-1 has the roles `finance` and `lead`"), "{stderr}");
}
