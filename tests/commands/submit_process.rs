//! A `submit` child process that receives one proposal at a time, as from a live agent.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::Value;

use crate::support::{ASSISTANT, TestWorkspace, build_note};

pub struct SubmitProcess {
    child: Child,
    results: Lines<BufReader<ChildStdout>>,
}

impl SubmitProcess {
    pub fn spawn(workspace: &TestWorkspace) -> Self {
        let mut command = workspace.build_command(&["submit", "--as", ASSISTANT]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { results: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    pub fn submit_line(&mut self, line: &str) -> Value {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
        serde_json::from_str(&self.results.next().unwrap().unwrap()).unwrap()
    }

    /// Submits a note with the idempotency key `key`, and returns the result's reason code.
    pub fn submit_note(&mut self, key: &str) -> String {
        self.submit_line(&build_note(key, "case-204", key).to_string())["reasonCode"]
            .as_str()
            .unwrap()
            .into()
    }
}

impl Drop for SubmitProcess {
    fn drop(&mut self) {
        self.child.wait().unwrap();
    }
}

#[test]
fn each_line_is_answered_before_the_next_is_sent_even_one_that_is_cut_off() {
    let workspace = TestWorkspace::new();
    let mut process = SubmitProcess::spawn(&workspace);
    assert_eq!(process.submit_note("p-1"), "CASE_NOTE_ALLOWED");
    assert_eq!(workspace.list_effects("case-204").len(), 1);
    assert_eq!(
        process.submit_line(r#"{"schemaVersion": 1,"#)["reasonCode"],
        "proposal.parse.invalid-json"
    );
    assert_eq!(process.submit_note("p-2"), "CASE_NOTE_ALLOWED");
}

#[test]
fn an_edited_policy_applies_to_the_next_decision_and_a_broken_one_allows_nothing() {
    let (workspace, policy) = (TestWorkspace::new(), "policy/case.add-note.cedar");
    let (mut process, original) = (SubmitProcess::spawn(&workspace), workspace.read_file(policy));
    assert_eq!(process.submit_note("p-1"), "CASE_NOTE_ALLOWED");
    // An in-place write that changes neither the size nor, possibly, the ctime.
    std::fs::write(
        workspace.directory().join(policy),
        original.replace("\"analyst\"", "\"auditor\""),
    )
    .unwrap();
    assert_eq!(process.submit_note("p-2"), "CASE_OPERATION_NOT_PERMITTED");
    workspace.write_file(policy, format!("{original}\npermit ("));
    assert_eq!(process.submit_note("p-3"), "gateway.configuration.invalid");
    std::fs::remove_file(workspace.directory().join(policy)).unwrap();
    assert_eq!(process.submit_note("p-4"), "gateway.configuration.invalid");
    assert_eq!(workspace.list_effects("case-204").len(), 1);
    workspace.write_file(policy, original);
    assert_eq!(process.submit_note("p-5"), "CASE_NOTE_ALLOWED");
}

#[test]
fn an_agent_loses_its_authority_as_soon_as_it_or_its_person_is_removed() {
    for entry in ["[people.analyst-17]", "[agents.case-assistant]"] {
        let workspace = TestWorkspace::new();
        let mut process = SubmitProcess::spawn(&workspace);
        assert_eq!(process.submit_note("p-1"), "CASE_NOTE_ALLOWED");
        workspace.replace_in_file("principals.toml", entry, &entry.replace('.', ".former-"));
        assert_eq!(process.submit_note("p-2"), "gateway.caller.unknown");
        assert_eq!(workspace.list_effects("case-204").len(), 1);
    }
}
