//! `dry-run --history`, on the backend under test.

use serde_json::{Value, json};

use crate::fixture::ServerFixture;
use crate::support::{ANALYST, ASSISTANT, SUPERVISOR, TestWorkspace, build_note};

const POLICY: &str = "policy/case.add-note.cedar";

/// Returns each change as its resource and both outcomes, and the summary.
fn replay_history(workspace: &TestWorkspace) -> (Vec<String>, Value) {
    let mut lines =
        workspace.run_successfully(&["dry-run", "--history", "--json"]).parse_json_lines();
    let summary = lines.pop().unwrap()["summary"].take();
    let describe = |change: &Value| {
        [&change["resource"], &change["was"]["outcome"], &change["now"]["outcome"]]
            .map(|field| field.as_str().unwrap())
            .join(" ")
    };
    (lines.iter().map(describe).collect(), summary)
}

#[test]
fn only_the_outcomes_that_an_edit_changes_are_listed_and_nothing_is_written() {
    let mut fixture = ServerFixture::new();
    fixture.approve(ANALYST, &fixture.create_pending("case-509", "Acknowledged."));
    fixture.approve(SUPERVISOR, &fixture.create_pending("case-612", "Approved."));
    fixture.server.kill();
    let workspace = &fixture.workspace;
    for case in ["case-204", "case-730", "case-808"] {
        workspace.submit(ASSISTANT, &build_note(case, case, "Hello."));
    }
    workspace.submit(ASSISTANT, &json!({"action": "missing"}));
    // The recorded facts count, and not the current ones.
    workspace.run_successfully(&["records", "set", "case-204", "state=Closed"]);
    let receipt_count = workspace.query_number("SELECT count(*) FROM receipts");
    let summary = json!({"changed": 0, "unchanged": 4, "factsNotKept": 1, "notDecidedByPolicy": 1});
    assert_eq!(replay_history(workspace), (Vec::new(), summary));

    let original = workspace.read_file(POLICY);
    let closed = "resource.facts.state == \"Closed\"";
    for (old, new, expected) in [
        (
            "@outcome(\"Esc",
            "@requires_signature @outcome(\"Esc",
            "case-612 Allowed EscalationRecommended",
        ),
        (
            "context.approvers > 0 }",
            "context.approvers > 1 }",
            "case-612 Allowed EscalationRecommended",
        ),
        (
            "contains(\"supervisor\")",
            "contains(\"director\")",
            "case-612 Allowed EscalationRecommended",
        ),
        (
            "unless { context.acknowledged }",
            "unless { context.acknowledged || context has agent }",
            "case-509 AcknowledgmentRequired Allowed",
        ),
        (closed, &format!("({closed} || resource.id == \"case-204\")"), "case-204 Allowed Denied"),
    ] {
        workspace.write_file(POLICY, original.replacen(old, new, 1));
        assert_eq!(replay_history(workspace).0, [expected], "{new}");
    }
    let text = workspace.run_successfully(&["dry-run", "--history"]).stdout;
    assert!(
        text.contains("  now  Denied, CASE_CLOSED\n") && text.contains("Facts not kept         1"),
        "{text}"
    );
    assert_eq!(workspace.query_number("SELECT count(*) FROM receipts"), receipt_count);

    // A trial edit of the principals revokes nothing.
    let (principals, tokens) = (
        workspace.read_file("principals.toml"),
        workspace.run_successfully(&["token", "list"]).stdout,
    );
    // `write_file` would publish the edit to a shared store.
    let path = workspace.directory().join("principals.toml");
    std::fs::write(path, principals.replace(SUPERVISOR, "another")).unwrap();
    assert_eq!(replay_history(workspace).1["factsNotKept"], 2);
    workspace.write_file("principals.toml", principals);
    assert_eq!(workspace.run_successfully(&["token", "list"]).stdout, tokens);

    workspace.write_file(POLICY, format!("{original}\nforbid ("));
    workspace.run(&["dry-run", "--history"], "").assert_failure(2, POLICY);
}
