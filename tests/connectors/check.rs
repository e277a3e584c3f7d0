//! `check`, policy examples and `dry-run`.

use serde_json::json;

use crate::bindings::{NOTE, build_note};
use crate::gateway::build_proposal;
use crate::http;
use crate::mock::MockServer;
use crate::support::{ASSISTANT, MANAGER, TestWorkspace, to_json_lines};

const POLICY: &str = "policy/case.add-note.cedar";
const EXAMPLES: &str = "policy/case.add-note.examples.toml";
const PRINCIPALS: &str = "principals.toml";
const CONNECTOR: &str = "connectors/mock.toml";

/// Applies each edit in `mistakes` separately, and asserts that `check` reports one error with the
/// edit's line and the expected text.
fn assert_errors(workspace: &TestWorkspace, mistakes: &[(&str, &str, &str, &str)]) {
    for (file, old, new, words) in mistakes {
        let text = workspace.read_file(file);
        workspace.replace_in_file(file, old, new);
        let line = text.split(old).next().unwrap().matches('\n').count() + 1;
        let output = workspace.run(&["check"], "");
        output.assert_failure(1, &format!("error: {file}, line {line}: "));
        output.assert_failure(1, words);
        workspace.write_file(file, text);
    }
}

#[test]
fn the_sample_passes_its_examples_however_its_files_were_saved() {
    let workspace = TestWorkspace::new();
    let clean = workspace.run_successfully(&["check"]);
    assert_eq!(clean.stderr, "2 operations loaded, 21 examples passed, 0 errors.\n");
    assert_eq!(clean.stdout.matches("exactly once, on the reviewed state").count(), 2);
    for file in [NOTE, POLICY, EXAMPLES, PRINCIPALS] {
        workspace.write_file(
            file,
            format!("\u{feff}{}", workspace.read_file(file).trim_end().replace('\n', "\r\n")),
        );
    }
    assert_eq!(workspace.run_successfully(&["check"]).stderr, clean.stderr);
}

#[test]
fn a_mistake_is_named_with_its_file_its_line_and_a_suggestion() {
    let mistakes = [
        (NOTE, "writes = true", "wrties = true", "did you mean `writes`?"),
        (NOTE, "\"sample-cases\"", "\"sample-case\"", "did you mean `sample-cases`?"),
        (NOTE, "note.cedar", "notes.cedar", "did you mean `policy/case.add-note.cedar`?"),
        (NOTE, "resource = \"caseId\"", "resource = \"caseID\"", "must be a required string"),
        (
            NOTE,
            "caseId = { type = \"string\"",
            "caseId = { type = \"object\"",
            "add `additionalProperties = false`",
        ),
        (NOTE, "[\"Open\", \"Closed\"]", "[\"Open\", 1]", "not of its `type`"),
        (NOTE, "allowed = \"CASE_NOTE_ALLOWED\"", "allowed = \"FINE\"", "add `[external.FINE]`"),
        (NOTE, "caseId = { type", "caseId = { maxlength = 9, type", "did you mean `maxLength`?"),
        (NOTE, "caseId = { type", "caseId = { format = 'emial', type", "did you mean `email`?"),
        (NOTE, "caseId = { type", "caseId = { not.Enum = [1], type", "did you mean `enum`?"),
        (
            NOTE,
            "type = \"object\"",
            "type = 'object'\n'$schema' = 'http://json-schema.org/draft-07/schema#'\n'$ref' = '#/properties/caseId'",
            "is beside `$ref`",
        ),
        (NOTE, "caseId = { type", "caseId = { nullable = true, type", "add \"null\" to `type`"),
        (POLICY, "principal.roles", "principal.role", "did you mean `roles`?"),
        (
            PRINCIPALS,
            "acts_for = \"analyst-17\"",
            "acts_for = \"analyst17\"",
            "did you mean `analyst-17`?",
        ),
        (PRINCIPALS, "roles =", "role =", "did you mean `roles`?"),
        (EXAMPLES, "\"Allowed\"", "\"Alowed\"", "did you mean `Allowed`?"),
        (
            "countersign.toml",
            "challenge_seconds",
            "challenge_second",
            "did you mean `challenge_seconds`?",
        ),
    ];
    assert_errors(&TestWorkspace::new(), &mistakes);
}

#[test]
fn an_invalid_request_or_guarantee_does_not_load() {
    let mock = MockServer::start();
    let workspace = http::create_http_workspace(&mock.url, "timeout_seconds = 5");
    assert!(
        workspace
            .run_successfully(&["check"])
            .stdout
            .contains("at most once (no version check, no deduplication, no fence)")
    );
    let mistakes = [
        (
            NOTE,
            "checks_versions = false",
            "checks_versions = true",
            "needs the call to send {$version}",
        ),
        (NOTE, "method = \"POST\"", "method = \"PSOT\"", "unknown value `PSOT`"),
        (NOTE, "\"{$execution}\"", "\"{$executon}\"", "did you mean `$execution`?"),
        (NOTE, "[http.call]", "[http.call]\nquery.q = '{noteTxt}'", "did you mean `noteText`?"),
        (NOTE, "\"/cases/{caseId}\"", "\"{caseId}/cases\"", "must start with /"),
        (NOTE, "path = \"/cases/{caseId}\"", "method = 'DELETE'\npath = '/'", "run unreviewed"),
        (NOTE, "Idempotency-Key", "Host", "cannot be set as a header"),
        (NOTE, "\"/tenant\"", "\"data.tenant\"", "write it as /data/tenant"),
        (
            CONNECTOR,
            "timeout_seconds = 5",
            "headers.Authorization = 'Bearer abc'",
            "holds a credential",
        ),
        (CONNECTOR, "timeout_seconds = 5", "command = ['x']", "cannot be combined with `url`"),
        (CONNECTOR, "= 5", "= 0", "expected a whole number that is 1 or more"),
        (NOTE, "method = \"POST\"", "reply = 1", "expected a table"),
        (CONNECTOR, "http://", "http://me:secret@", "has a name, a password or a query"),
    ];
    assert_errors(&workspace, &mistakes);
    assert_eq!(mock.state().connection_count, 0);
}

#[test]
fn every_broken_file_is_reported_in_one_run() {
    let workspace = TestWorkspace::new();
    workspace.replace_in_file(POLICY, "permit (", "permitt (");
    workspace.replace_in_file("operations/reverse_fee.toml", "writes", "write");
    workspace.replace_in_file(PRINCIPALS, "tenant =", "tenat =");
    workspace
        .run(&["check"], "")
        .assert_failure(1, "0 operations loaded, 0 examples passed, 3 errors.");
}

#[test]
fn an_example_fails_when_the_policy_no_longer_gives_it() {
    let workspace = TestWorkspace::new();
    workspace.replace_in_file(POLICY, "state == \"Closed\"", "state == \"closed\"");
    let words = "expects Denied CASE_CLOSED, but gets EscalationRecommended \
                 RESTRICTED_CASE_NOTE_REQUIRES_REVIEW from policy/case.add-note.cedar, line 62";
    workspace.run(&["check"], "").assert_failure(1, words);
    workspace.replace_in_file(
        EXAMPLES,
        "without = [\"sensitivity\"]",
        "without = [\"sensitivty\"]",
    );
    workspace.run(&["check"], "").assert_failure(1, "did you mean `sensitivity`?");
}

#[test]
fn a_dry_run_names_the_deciding_rule_and_writes_nothing() {
    let workspace = TestWorkspace::new();
    let run = |caller: &str, case: &str, options: &[&str]| {
        let input = to_json_lines([&build_proposal("case.add-note", build_note(case, "x"))]);
        workspace.run(&[&["dry-run", "--as", caller], options].concat(), input)
    };
    let closed = run(ASSISTANT, "case-311", &[]);
    assert!(
        closed.exit_code == 1 && closed.stdout.contains("case.add-note.cedar, line 48"),
        "{closed:?}"
    );
    assert!(closed.stdout.contains("resource.facts.state == \"Closed\""));
    assert!(run(MANAGER, "case-204", &[]).stdout.contains("no permit in"));
    assert!(run(ASSISTANT, "nonsense", &[]).stdout.contains("before policy"));
    let decided = |case, options: &[&str]| {
        run(ASSISTANT, case, &[options, &["--json"]].concat()).parse_json()
    };
    let hidden = decided("case-808", &[]);
    assert_eq!(
        [&hidden["reason"], &hidden["reasonCode"]],
        ["CASE_TENANT_MISMATCH", "CASE_OPERATION_NOT_PERMITTED"]
    );
    assert_eq!(decided("case-204", &[])["outcome"], "Allowed");
    assert_eq!(decided("case-509", &["--acknowledged"])["outcome"], "Allowed");
    assert_eq!(
        decided("case-204", &["--facts", &json!({"tenant": "tenant-a"}).to_string()])["outcome"],
        "Deferred"
    );
    assert!(
        workspace.list_all_effects().is_empty()
            && workspace.run_successfully(&["audit", "export"]).stdout.is_empty()
    );
}

#[test]
fn a_dry_run_says_which_facts_policy_did_not_see() {
    let facts =
        json!({"tenant": "tenant-a", "state": "open", "requiresAcknowledgment": "no", "x": 1});
    let input = to_json_lines([&build_proposal("case.add-note", build_note("case-204", "x"))]);
    let output = TestWorkspace::new()
        .run(&["dry-run", "--as", ASSISTANT, "--facts", &facts.to_string()], input);
    let absent: Vec<_> =
        output.stdout.lines().filter_map(|line| line.strip_prefix("Absent   ")).collect();
    assert_eq!(
        absent,
        [
            r#"requiresAcknowledgment: "no" is not of the type boolean"#,
            "sensitivity: it has no value",
            r#"state: "open" is not one of ["Open","Closed"]"#,
            "x: it is not in [facts]",
        ]
    );
}

#[test]
fn a_workspace_that_could_not_be_served_does_not_pass() {
    for file in ["governance.db", "records.db", "tokens.toml"] {
        let workspace = TestWorkspace::new();
        workspace.write_file(file, "This is not what belongs here.".repeat(20));
        workspace.run(&["check"], "").assert_failure(1, &format!("error: {file}"));
    }
    let workspace = TestWorkspace::new();
    std::fs::remove_file(workspace.directory().join("governance.db")).unwrap();
    workspace.run(&["check"], "").assert_failure(1, "governance.db: the database cannot be used");
}

#[test]
fn an_error_is_not_attributed_to_an_unrelated_line() {
    let (workspace, file) = (TestWorkspace::new(), "operations/ticket.comment.toml");
    workspace.run_successfully(&[
        "operations",
        "new",
        "ticket.comment",
        "--url",
        "http://127.0.0.1:1",
    ]);
    let resource = "resource = \"ticket\"";
    assert_errors(
        &workspace,
        &[(file, resource, "resource = \"name\"", "must be a required string")],
    );
    workspace.replace_in_file(file, "description = ", "consequence = ");
    workspace
        .run(&["check"], "")
        .assert_failure(1, &format!("{file}: missing field `description`"));
}

#[test]
fn a_bad_or_misplaced_confirm_annotation_is_an_error_that_says_what_to_write() {
    let (approval, denial) = ("@outcome(\"EscalationRecommended\")", "@outcome(\"Denied\")");
    let permit = "permit (principal, action == Action::\"propose\"";
    let review_rule = r#"@confirm("key") @outcome("AcknowledgmentRequired") @reason("R") @says("S.")
        forbid (principal, action == Action::"review", resource) when { principal.id == "x" };"#;
    let workspace = TestWorkspace::new();
    for (old, prefix, expected) in [
        (approval, r#"@confirm("Key")"#, r#"write `@confirm("key")`"#),
        (approval, "@confirm", r#"write `@confirm("key")`"#),
        (denial, r#"@confirm("key")"#, "write it on an AcknowledgmentRequired or"),
        (permit, r#"@confirm("key")"#, "a `permit` takes none"),
        (denial, review_rule, "write it on the `forbid` that requires the approval"),
    ] {
        assert_errors(&workspace, &[(POLICY, old, &format!("{prefix} {old}"), expected)]);
    }
}

#[test]
fn dry_runs_and_examples_show_the_confirmation_method() {
    let workspace = TestWorkspace::new();
    let example = "\n[[example]]\nfacts.requiresAcknowledgment = true\nconfirm = \"key\"\n\
                   outcome = \"AcknowledgmentRequired\"\nreason = \"CASE_NOTE_REQUIRES_ACK\"\n";
    workspace.write_file(EXAMPLES, workspace.read_file(EXAMPLES) + example);
    workspace.run(&["check"], "").assert_failure(1, r#"expects confirm = "key", but gets "code""#);
    let rule = "@says(\"Notes on this case";
    workspace.replace_in_file(POLICY, rule, &format!("@confirm(\"key\") {rule}"));
    workspace.run_successfully(&["check"]);

    let run = |case: &str, text: &str, options: &[&str]| {
        let input = to_json_lines([&build_proposal("case.add-note", build_note(case, text))]);
        workspace.run(&[&["dry-run", "--as", ASSISTANT], options].concat(), input)
    };
    assert!(run("case-509", "x", &[]).stdout.contains("Confirm  key: the reviewer presses a"));
    for (case, text, expected) in [
        ("case-509", "x", json!("key")),
        ("case-509", "hid\u{200B}den", json!("code")),
        ("case-204", "x", json!(null)),
    ] {
        assert_eq!(run(case, text, &["--json"]).parse_json()["confirm"], expected);
    }
}
