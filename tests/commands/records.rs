//! `records`: direct access to the sample systems.

use serde_json::json;

use crate::support::{ANALYST, TestWorkspace, build_case, build_note, to_json_lines};

#[test]
fn set_changes_facts_and_raises_the_version() {
    let workspace = TestWorkspace::new();
    workspace.run_successfully(&[
        "records",
        "set",
        "case-204",
        "state=Closed",
        "requiresAcknowledgment=true",
    ]);
    let record = workspace.run_successfully(&["records", "show", "case-204"]).parse_json();
    assert_eq!(
        json!([
            record["version"],
            record["facts"]["state"],
            record["facts"]["requiresAcknowledgment"],
            record["effects"]
        ]),
        json!([42, "Closed", true, []])
    );
    workspace
        .run(&["records", "set", "case-999", "state=Open"], "")
        .assert_failure(1, "no such record");
    workspace.run(&["records", "set", "case-204", "state"], "").assert_failure(2, "KEY=VALUE");
}

#[test]
fn an_import_with_a_bad_record_names_its_line_and_changes_nothing() {
    let workspace = TestWorkspace::new();
    let before = workspace.run_successfully(&["records", "list"]).stdout;
    for bad in [
        json!({"id": "case-2"}),
        json!({"id": "case-2", "facts": {}, "version": -1}),
        json!({"id": "case-2", "facts": {}, "state": "Open"}),
    ] {
        workspace
            .run(&["records", "import", "-"], to_json_lines([&build_case("case-1", false), &bad]))
            .assert_failure(1, "line 2");
    }
    assert_eq!(workspace.run_successfully(&["records", "list"]).stdout, before);
}

#[test]
fn neither_set_nor_import_can_add_or_remove_an_effect() {
    let workspace = TestWorkspace::new();
    workspace.submit(ANALYST, &build_note("p-1", "case-204", "Real."));
    let real = workspace.list_effects("case-204");
    let mut record = build_case("case-204", false);
    record["effects"] = json!([{"executionId": "exec-1", "arguments": {"noteText": "Forged."}}]);
    workspace.import_records([&record]);
    workspace.run_successfully(&["records", "set", "case-204", "effects=[]"]);
    assert_eq!((real.len(), workspace.list_effects("case-204")), (1, real));
}
