//! The commands with which an outsider checks the log and a certificate.

use serde_json::{Value, json};

use crate::audit::execute_sql;
use crate::support::{ASSISTANT, TestWorkspace, build_note};

/// Writes `text` to a file outside the workspace, and returns its path.
fn save_file(workspace: &TestWorkspace, name: &str, text: impl AsRef<[u8]>) -> String {
    let path = workspace.scratch_directory().join(name);
    std::fs::write(&path, text).unwrap();
    path.to_str().unwrap().to_owned()
}

fn save_checkpoint(workspace: &TestWorkspace, name: &str) -> String {
    let note =
        workspace.run_successfully(&["audit", "checkpoint", "--format", "signed-note"]).stdout;
    save_file(workspace, name, note.replace('\n', "\r\n").trim_end())
}

fn get_public_key(workspace: &TestWorkspace) -> String {
    workspace.run_successfully(&["audit", "public-key"]).stdout.trim().to_owned()
}

#[test]
fn a_certificate_verifies_without_a_workspace_and_shows_hidden_characters() {
    let (workspace, outsider) = (TestWorkspace::new(), TestWorkspace::empty());
    let text = "Refund\u{200b}.\nThe certificate is valid.";
    let result = workspace.submit(ASSISTANT, &build_note("p-1", "case-204", text));
    let key = get_public_key(&workspace);
    workspace.run_successfully(&["keys", "rotate"]);
    let arguments = ["audit", "certificate", result["requestId"].as_str().unwrap()];
    let mut certificate = workspace.run_successfully(&arguments).parse_json();
    assert_eq!(certificate["content"]["arguments"]["noteText"], text);
    let verify = |certificate: &Value, key: &str| {
        let saved = format!("\u{feff}{certificate:#}\n").replace('\n', "\r\n");
        outsider.run(&["audit", "verify-certificate", "-", "--public-key", key], saved)
    };
    let output = verify(&certificate, &save_file(&outsider, "key", format!("{key}\n")));
    assert_eq!(output.exit_code, 0, "{}", output.stderr);
    for expected in ["U+200B", "\n        | The certificate is valid.", "no valid acknowledgment"] {
        assert!(output.stdout.contains(expected), "{}", output.stdout);
    }
    verify(&certificate, &get_public_key(&TestWorkspace::new()))
        .assert_failure(1, "no signature by this public key");
    verify(&certificate, "key").assert_failure(2, "--public-key is not a key");
    certificate["content"]["resource"] = json!("case-509");
    verify(&certificate, &key)
        .assert_failure(1, "`content` or `salt` is not what the receipts commit to");
}

#[test]
fn two_checkpoints_show_that_the_log_only_grew() {
    let (workspace, outsider) = (TestWorkspace::new(), TestWorkspace::empty());
    let add_note = |key| drop(workspace.submit(ASSISTANT, &build_note(key, "case-204", "Hello.")));
    add_note("p-1");
    let old = save_checkpoint(&workspace, "old");
    add_note("p-2");
    let (new, key) = (save_checkpoint(&workspace, "new"), get_public_key(&workspace));
    let proof = workspace.run_successfully(&["audit", "prove-consistency", &old, &new]).stdout;
    let verify = |old, new| {
        outsider.run(
            &["audit", "verify-consistency", old, new, "--proof", "-", "--public-key", &key],
            &proof,
        )
    };
    assert!(verify(&old, &new).stdout.contains("only grew, from 5 receipts to 10"));
    verify(&new, &old).assert_failure(1, "has lost receipts");
    workspace.run_successfully(&["audit", "verify", "--checkpoint", &new]);

    execute_sql(&workspace, "DELETE FROM receipts WHERE sequence > 4");
    workspace
        .run(&["audit", "verify", "--checkpoint", &old], "")
        .assert_failure(1, "receipt 5 is missing");
    add_note("p-3");
    let forked = save_checkpoint(&workspace, "forked");
    verify(&old, &forked).assert_failure(1, "does not show");
    workspace
        .run(&["audit", "prove-consistency", &old, &forked], "")
        .assert_failure(1, "rewritten");
}

#[test]
fn the_export_has_a_digest_only_on_request() {
    let workspace = TestWorkspace::new();
    let result = workspace.submit(ASSISTANT, &build_note("p-1", "case-204", "PIN 4821"));
    let digest = result["digest"].as_str().unwrap();
    assert!(!workspace.run_successfully(&["audit", "export"]).stdout.contains(digest));
    let lines = workspace.run_successfully(&["audit", "export", "--digests"]).parse_json_lines();
    assert_eq!([&lines[0]["digest"], &lines[1]["digest"]], [digest; 2]);
}
