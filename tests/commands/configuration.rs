//! Configuration files that are being saved, are broken, or are in another encoding.

use std::fs;
use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::submit_process::SubmitProcess;
use crate::support::{
    ASSISTANT, PROPOSER, TestWorkspace, build_fee_reversal, build_note, to_json_lines,
};

const POLICY: &str = "policy/case.add-note.cedar";
const OPERATION: &str = "operations/case.add-note.toml";
const FILES: [&str; 5] = [POLICY, OPERATION, "principals.toml", "countersign.toml", "keys.toml"];

/// Runs `action` while the file `name` has the text `partial`, or is absent, for a moment.
fn run_during_save<T>(
    workspace: &TestWorkspace,
    name: &str,
    partial: Option<&str>,
    action: impl FnOnce() -> T,
) -> T {
    let (path, text) = (workspace.directory().join(name), workspace.read_file(name));
    partial.map_or_else(|| fs::remove_file(&path), |partial| fs::write(&path, partial)).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(200));
            fs::write(&path, &text).unwrap();
        });
        action()
    })
}

fn submit_note(workspace: &TestWorkspace, case: &str) -> Value {
    workspace.submit(ASSISTANT, &build_note(&fastrand::u64(..).to_string(), case, "Hello."))
}

#[test]
fn a_file_that_is_briefly_empty_or_absent_refuses_nothing() {
    let workspace = TestWorkspace::new();
    let mut process = SubmitProcess::spawn(&workspace);
    process.submit_note("first");
    for (name, partial) in FILES.into_iter().flat_map(|name| [(name, Some("")), (name, None)]) {
        let key = format!("{name} {partial:?}");
        let reason = run_during_save(&workspace, name, partial, || process.submit_note(&key));
        assert_eq!(reason, "CASE_NOTE_ALLOWED", "{key}");
        let result =
            run_during_save(&workspace, name, partial, || submit_note(&workspace, "case-204"));
        assert_eq!(result["status"], "executed", "{key}");
    }
    assert_eq!(workspace.list_effects("case-204").len(), 1 + 4 * FILES.len());
}

#[test]
fn half_a_policy_allows_nothing_that_the_whole_one_forbids() {
    let workspace = TestWorkspace::new();
    let policy = workspace.read_file(POLICY);
    let permits = policy.split("@outcome").next();
    let result =
        run_during_save(&workspace, POLICY, permits, || submit_note(&workspace, "case-509"));
    assert_eq!(result["status"], "pending");
    let mut process = SubmitProcess::spawn(&workspace);
    process.submit_note("first");
    let proposal = build_note("second", "case-509", "Another note.").to_string();
    let result = run_during_save(&workspace, POLICY, permits, || process.submit_line(&proposal));
    assert_eq!(result["status"], "pending");
    let edited = permits.map(|permits| format!("// A new first line.\n{permits}"));
    let proposal = build_note("third", "case-509", "A third note.").to_string();
    let result =
        run_during_save(&workspace, POLICY, edited.as_deref(), || process.submit_line(&proposal));
    assert_eq!(result["status"], "pending");
    assert!(workspace.list_effects("case-509").is_empty());
}

#[test]
fn emptied_settings_do_not_lift_a_limit() {
    let workspace = TestWorkspace::new();
    workspace.set_limit("ai_mutations_per_hour", 1);
    submit_note(&workspace, "case-204");
    let submit = || submit_note(&workspace, "case-204");
    let result = run_during_save(&workspace, "countersign.toml", Some(""), submit);
    assert_eq!(result["reasonCode"], "CASE_RATE_OR_BUDGET_LIMITED");
    assert_eq!(workspace.list_effects("case-204").len(), 1);
}

#[test]
fn continuous_saves_in_place_refuse_nothing() {
    let workspace = TestWorkspace::new();
    workspace.raise_limits();
    let mut process = SubmitProcess::spawn(&workspace);
    let texts = FILES.map(|name| (workspace.directory().join(name), workspace.read_file(name)));
    let reasons: Vec<_> = thread::scope(|scope| {
        let proposer = scope
            .spawn(|| (0..200).map(|index| process.submit_note(&format!("p-{index}"))).collect());
        while !proposer.is_finished() {
            texts.iter().for_each(|(path, text)| fs::write(path, text).unwrap());
        }
        proposer.join().unwrap()
    });
    assert_eq!(reasons, ["CASE_NOTE_ALLOWED"; 200]);
    assert_eq!(workspace.list_effects("case-204").len(), 200);
}

#[test]
fn a_broken_file_disables_only_the_operations_that_depend_on_it() {
    let cases: [(&str, Option<&[u8]>, &str); 8] = [
        (POLICY, Some(b" \n"), "is empty"),
        (POLICY, Some(b"// No rule.\n"), "is empty"),
        (POLICY, Some(b"permit ("), POLICY),
        (POLICY, Some(b"\xff\xff\xff"), "not text"),
        (POLICY, None, "is missing"),
        (OPERATION, Some(b""), OPERATION),
        (OPERATION, Some(b"\0\0\0\0"), "not text"),
        ("connectors/sample-cases.toml", Some(b"kind = "), "connectors/sample-cases.toml"),
    ];
    for (name, bytes, cause) in cases {
        let workspace = TestWorkspace::new();
        fs::create_dir(workspace.directory().join("connectors")).unwrap();
        match bytes {
            Some(bytes) => workspace.write_file(name, bytes),
            None => fs::remove_file(workspace.directory().join(name)).unwrap(),
        }
        let refused = submit_note(&workspace, "case-204");
        assert_eq!(refused["reasonCode"], "gateway.configuration.invalid", "{name}");
        assert!(refused["message"].as_str().unwrap().contains(cause), "{refused}");
        let other = workspace.submit(PROPOSER, &build_fee_reversal("reversal-1", "FEE-9", 75, 12));
        assert!(!["rejected", "denied"].contains(&other["status"].as_str().unwrap()), "{other}");
        assert!(workspace.list_effects("case-204").is_empty());
        workspace.run(&["check"], "").assert_failure(1, cause);
        let proposal = to_json_lines([&build_note("p-1", "case-204", "Hello.")]);
        workspace.run(&["dry-run", "--as", ASSISTANT], proposal).assert_failure(2, cause);
        let tools = workspace.run_successfully(&["tools", "--format", "anthropic"]);
        assert!(tools.stderr.contains(cause) && tools.parse_json().as_array().unwrap().len() == 1);
    }
}

#[test]
fn two_operations_with_one_tool_name_are_both_disabled() {
    let workspace = TestWorkspace::new();
    workspace.write_file("policy/open.cedar", "permit (principal, action, resource);");
    let copy = workspace.read_file(OPERATION).replace("case.add-note.cedar", "open.cedar");
    workspace.write_file("operations/a-copy.toml", copy.replace("route = ", "# route = "));
    assert_eq!(submit_note(&workspace, "case-509")["reasonCode"], "gateway.configuration.invalid");
    assert!(workspace.list_all_effects().is_empty());
}

#[test]
fn principals_that_stay_empty_do_not_load() {
    let workspace = TestWorkspace::new();
    workspace.run_successfully(&["token", "create", ASSISTANT]);
    workspace.write_file("principals.toml", "# Nobody.\n");
    workspace.run(&["check"], "").assert_failure(1, "principals.toml: the file is empty");
    assert_eq!(workspace.run_successfully(&["token", "list"]).parse_json()["state"], "active");
}

#[test]
fn utf_16_files_give_the_same_decision_as_utf_8() {
    let workspace = TestWorkspace::new();
    let decide = || {
        submit_note(&workspace, "case-311");
        let decision =
            workspace.run_successfully(&["audit", "export"]).parse_json_lines().pop().unwrap();
        (decision["reasonCode"].clone(), decision["policyHash"].clone())
    };
    let expected = decide();
    for (name, to_bytes) in
        FILES.into_iter().zip([u16::to_le_bytes, u16::to_be_bytes].iter().cycle())
    {
        let text = format!("\u{feff}{}", workspace.read_file(name));
        workspace.write_file(name, text.encode_utf16().flat_map(to_bytes).collect::<Vec<_>>());
    }
    assert_eq!(decide(), expected);
    submit_note(&workspace, "case-204");
    assert_eq!(workspace.list_effects("case-204").len(), 1);
}

/// Adds `count` copies of the note operation, named `copy-0` and so on, each with its own policy.
fn add_operations(workspace: &TestWorkspace, count: usize) {
    let (operation, policy) = (workspace.read_file(OPERATION), workspace.read_file(POLICY));
    for index in 0..count {
        let name = format!("copy-{index}");
        let text = operation.replace("case.add-note", &name).replace("route = ", "# route = ");
        workspace.write_file(&format!("operations/{name}.toml"), text);
        workspace.write_file(&format!("policy/{name}.cedar"), &policy);
    }
}

#[test]
fn a_change_among_many_files_applies_to_the_next_decision() {
    let workspace = TestWorkspace::new();
    add_operations(&workspace, 10);
    workspace.raise_limits();
    let (mut process, policy) = (SubmitProcess::spawn(&workspace), workspace.read_file(POLICY));
    for (index, (role, expected)) in
        [("auditor", "CASE_OPERATION_NOT_PERMITTED"), ("analyst", "CASE_NOTE_ALLOWED")]
            .into_iter()
            .enumerate()
    {
        // A file that changed in the last 50 ms is read again, and its metadata is not compared.
        thread::sleep(Duration::from_millis(60));
        process.submit_note(&format!("before-{index}"));
        fs::write(workspace.directory().join(POLICY), policy.replace("analyst", role)).unwrap();
        assert_eq!(process.submit_note(&format!("after-{index}")), expected);
    }
}
