//! The console signs an answer with its reviewer's key file.

use ssh_key::private::Ed25519Keypair;
use ssh_key::{LineEnding, PrivateKey};

use crate::support::pty::{Pty, build_console_command};
use crate::support::{ANALYST, ASSISTANT, TestWorkspace, build_note};

#[test]
fn a_required_signature_is_made_with_the_key_file_and_verified_by_an_outsider() {
    let (workspace, key) =
        (TestWorkspace::new(), PrivateKey::from(Ed25519Keypair::from_seed(&[1; 32])));
    let (public_key, header) =
        (key.public_key().to_openssh().unwrap(), format!("[people.{ANALYST}]"));
    workspace.replace_in_file(
        "principals.toml",
        &header,
        &format!("{header}\nssh_keys = ['{public_key}']"),
    );
    let annotation = "@reason(\"CASE_NOTE_REQUIRES_ACK\")";
    workspace.replace_in_file(
        "policy/case.add-note.cedar",
        annotation,
        &format!("{annotation} @requires_signature"),
    );
    let result = workspace.submit(ASSISTANT, &build_note("p-1", "case-509", "Refund approved."));
    let [key_path, signers_path] =
        ["id_ed25519", "signers"].map(|name| workspace.scratch_directory().join(name));
    key.write_openssh_file(&key_path, LineEnding::LF).unwrap();
    std::fs::write(&signers_path, format!("{ANALYST} {public_key}\n")).unwrap();

    for (key_path, expected) in [(None, "was not sent"), (Some(&key_path), "Executed")] {
        assert!(workspace.list_all_effects().is_empty());
        let mut command = build_console_command(&workspace, &[]);
        command.env("HOME", workspace.scratch_directory());
        command.env_remove("SSH_AUTH_SOCK");
        key_path.into_iter().for_each(|path| command.env("COUNTERSIGN_SSH_KEY", path));
        let mut pty = Pty::start_and_wait_for_queue(command, (80, 24));
        let code = pty.open_review_prompt();
        pty.enter_code(&code);
        pty.wait_for_text(expected);
    }

    let certificate = workspace.run_successfully(&[
        "audit",
        "certificate",
        result["requestId"].as_str().unwrap(),
    ]);
    let log_key = workspace.run_successfully(&["audit", "public-key"]).stdout;
    let arguments = [
        "audit",
        "verify-certificate",
        "-",
        "--public-key",
        &log_key,
        "--allowed-signers",
        signers_path.to_str().unwrap(),
    ];
    let output = TestWorkspace::empty().run(&arguments, certificate.stdout);
    assert!(output.stdout.contains("No administrator can forge that."), "{}", output.stderr);
}
