//! An untrusted script cannot access anything outside its sandbox.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use crate::play::run_binary;
use crate::support::{BINARY, CommandOutput, TestWorkspace};

const OPERATION: &str = include_str!("../../fixtures/orders/operations/order.cancel.toml");
const POLICY: &str = include_str!("../../fixtures/orders/policy/order.cancel.cedar");

fn write_file(directory: &Path, name: &str, text: &str) {
    let path = directory.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

#[test]
fn no_connection_is_opened_and_no_program_started_whatever_is_configured() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let directory = tempfile::tempdir().unwrap();
    let (directory, address) = (directory.path(), server.local_addr().unwrap());
    let mcp_operation = OPERATION.split("[facts]").next().unwrap().replace("\"shop\"", "\"tools\"");
    let mcp_operation =
        mcp_operation.replace("order.cancel", "order.drop") + "[mcp]\ntool = \"drop\"\n";
    // The credential's file does not exist, so reading it would fail.
    let http = format!(
        "kind = \"http\"\nurl = \"http://{address}\"\nheaders.Authorization = {{ file = \"absent\" }}"
    );
    let script = r#"use team
        record {"id": "order-1", "facts": {"shipped": false}}
        propose order.drop {"order": "order-2", "message": "Over MCP."}
        expect status executed
        propose order.cancel {"order": "order-1", "message": "Over HTTP."}
        press Enter E
        expect "starts no editor"
        press Esc
        acknowledge
        expect effects 2"#;
    for (name, text) in [
        ("team/operations/order.cancel.toml", OPERATION),
        ("team/operations/order.drop.toml", &mcp_operation),
        ("team/policy/order.cancel.cedar", POLICY),
        ("team/policy/order.drop.cedar", "permit (principal, action, resource);"),
        ("team/connectors/shop.toml", &http),
        ("team/connectors/tools.toml", "kind = \"mcp\"\ncommand = [\"touch\", \"started\"]"),
        ("team/countersign.toml", "[console]\nnotify = [\"touch\", \"started\"]"),
        ("team.play", script),
    ] {
        write_file(directory, name, text);
    }
    let mut command = Command::new(BINARY);
    command.current_dir(directory).args(["play", "team.play"]);
    let output = CommandOutput::capture(
        command.env("VISUAL", "touch started").env("EDITOR", "touch started"),
        "",
    );
    assert_eq!(output.exit_code, 0, "{output:?}");
    server.set_nonblocking(true).unwrap();
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert!(!directory.join("started").exists() && !directory.join("team/started").exists());
}

#[test]
fn a_script_never_touches_a_real_workspace() {
    let workspace = TestWorkspace::new();
    write_file(
        workspace.scratch_directory(),
        "note.play",
        "propose case-204 \"A note.\"\nexpect effects 1",
    );
    workspace.run_successfully(&[
        "play",
        workspace.scratch_directory().join("note.play").to_str().unwrap(),
    ]);
    assert!(
        workspace.list_all_effects().is_empty()
            && workspace.run_successfully(&["audit", "export"]).stdout.is_empty()
    );
    write_file(workspace.scratch_directory(), "real.play", "use workspace");
    run_binary(workspace.scratch_directory(), "play real.play")
        .assert_failure(2, "never reads a real workspace");
}

#[test]
fn a_symlink_in_a_script_directory_cannot_read_another_file() {
    let workspace = TestWorkspace::new();
    let directory = workspace.scratch_directory();
    write_file(directory, "secret", "the-secret-word");
    write_file(directory, "team/countersign.toml", "");
    std::os::unix::fs::symlink(directory.join("secret"), directory.join("team/principals.toml"))
        .unwrap();
    write_file(directory, "team.play", "use team");
    run_binary(directory, "play team.play")
        .assert_failure(2, "is a link to a file of another name");
}
