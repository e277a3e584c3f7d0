//! Running totals in `check`, policy examples and `dry-run`.

use serde_json::json;

use crate::support::{PROPOSER, TestWorkspace, build_fee_reversal};

const OPERATION: &str = "operations/reverse_fee.toml";
const EXAMPLES: &str = "policy/reverse_fee.examples.toml";

/// Creates a workspace in which a person's fee reversals may sum to 574.99 in a day.
fn create_workspace() -> TestWorkspace {
    let workspace = TestWorkspace::new();
    let total = "[totals.daily]\nargument = 'parameters.amount_gbp'\nper = 'person'\nwindow_seconds = 86400";
    let rule = r#"@outcome("Denied") @reason("CAP_REACHED") @says("The cap is reached.")
        forbid (principal, action == Action::"propose", resource)
        when { context.totals.daily.greaterThan(decimal("574.99")) };"#;
    for (file, suffix) in [(OPERATION, total), ("policy/reverse_fee.cedar", rule)] {
        workspace.write_file(file, format!("{}\n{suffix}\n", workspace.read_file(file)));
    }
    workspace
}

#[test]
fn an_invalid_total_does_not_load() {
    let workspace = create_workspace();
    let original = workspace.read_file(OPERATION);
    for (old, new, expected) in [
        ("'parameters.amount_gbp'", "'parameters.amount'", "not an integer or a number"),
        ("'parameters.amount_gbp'", "'resource'", "not an integer or a number"),
        ("'person'", "'persons'", "did you mean `person`?"),
        ("86400", "0", "must be from 1 to 31622400"),
        ("totals.daily", "totals.dayly", "daily"),
    ] {
        workspace.write_file(OPERATION, original.replace(old, new));
        workspace.run(&["check"], "").assert_failure(1, expected);
    }
}

#[test]
fn an_example_supposes_the_total_before_its_request() {
    let workspace = create_workspace();
    let original = workspace.read_file(EXAMPLES);
    let run_check = |total: &str| {
        let example =
            format!("[[example]]\ntotals.{total}\noutcome = 'Denied'\nreason = 'CAP_REACHED'");
        workspace.write_file(EXAMPLES, format!("{original}\n{example}\n"));
        workspace.run(&["check"], "")
    };
    assert_eq!(run_check("daily = 500").exit_code, 0);
    run_check("daily = 499.99").assert_failure(1, "but gets Allowed");
    run_check("dayly = 500").assert_failure(1, "did you mean `daily`?");
    run_check("daily = 0.00001").assert_failure(1, "at most 4 decimal places");
}

#[test]
fn a_dry_run_reads_or_supposes_totals_and_claims_nothing() {
    let workspace = create_workspace();
    let submitted = workspace.run(
        &["submit", "--as", PROPOSER],
        build_fee_reversal("first-key", "FEE-9", 75, 12).to_string(),
    );
    assert_eq!(submitted.exit_code, 0, "{submitted:?}");
    let run = |options: &[&str]| {
        let proposal = build_fee_reversal("second-key", "FEE-12", 250, 13).to_string();
        workspace
            .run(&[&["dry-run", "--as", PROPOSER, "--approvers", "1"], options].concat(), proposal)
    };
    assert!(run(&[]).stdout.contains("Total    daily = 325 with this request"));
    assert_eq!(run(&["--json"]).parse_json()["totals"], json!({"daily": "325"}));
    for (totals, expected) in [(r#"{"daily": 324.99}"#, "Allowed"), (r#"{"daily": 325}"#, "Denied")]
    {
        assert_eq!(run(&["--json", "--totals", totals]).parse_json()["outcome"], expected);
    }
    run(&["--totals", r#"{"dayly": 1}"#]).assert_failure(2, "expected one of `daily`");
}
