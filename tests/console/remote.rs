//! The console connected to a server that stops and restarts.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use portable_pty::CommandBuilder;

use crate::answers::create_pending_note;
use crate::support::pty::{ENTER, ESC, Pty};
use crate::support::{ANALYST, ASSISTANT, BINARY, TestWorkspace, build_note};

/// A `countersign serve` process, which is killed on drop.
struct Server {
    child: Child,
    address: String,
}

impl Server {
    fn start(workspace: &TestWorkspace, address: &str) -> Self {
        let mut command = workspace.build_command(&["serve", "--listen", address]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { child, address: line.strip_prefix("listening on http://").unwrap().into() }
    }

    fn start_console(&self, workspace: &TestWorkspace) -> Pty {
        Pty::start_and_wait_for_queue(self.build_console_command(workspace), (80, 24))
    }

    fn build_console_command(&self, workspace: &TestWorkspace) -> CommandBuilder {
        let mut command = CommandBuilder::new(BINARY);
        command.args(["console", "--server", &format!("http://{}", self.address)]);
        command.env(
            "COUNTERSIGN_TOKEN",
            workspace.run_successfully(&["token", "create", ANALYST]).stdout.trim(),
        );
        command.env("COUNTERSIGN_DIR", workspace.scratch_directory());
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}

#[test]
fn a_disconnected_console_blocks_answers_and_reloads_after_reconnecting() {
    let (workspace, _) = create_pending_note("The first note.");
    let server = Server::start(&workspace, "127.0.0.1:0");
    let (mut pty, address) = (server.start_console(&workspace), server.address.clone());
    let code = pty.open_review_prompt();
    pty.type_slowly(&code);
    drop(server);
    pty.wait_for_text("Disconnected");
    pty.wait_for_text("Your code was not sent");
    for keys in ["\ra", "\x0Cd"] {
        pty.press_and_wait(keys, "Nothing was sent");
    }
    workspace.submit(ASSISTANT, &build_note("second", "case-509", "The second note."));

    let _server = Server::start(&workspace, &address);
    pty.wait_for_screen("the arrival", |text| {
        text.contains("Queue (2)") && !text.contains("Disconnected")
    });
    assert!(workspace.list_all_effects().is_empty());
    let code = pty.open_prompt();
    pty.enter_code(&code);
    pty.wait_for_text("Executed");
    pty.press_and_wait(ESC, "The second note.");
    assert_eq!(
        (workspace.list_effects("case-509").len(), pty.output().emulator.callbacks().bell_count),
        (1, 1)
    );
}

#[test]
fn form_text_survives_a_server_restart() {
    let (workspace, _) = create_pending_note("The first note.");
    let server = Server::start(&workspace, "127.0.0.1:0");
    let (mut pty, address) = (server.start_console(&workspace), server.address.clone());
    pty.press_and_wait(ENTER, "a acknowledge");
    pty.press_and_wait("e And more.", "And more.∎");
    drop(server);
    pty.wait_for_text("Disconnected");
    pty.press_and_wait("\x13", "Nothing was sent");
    let _server = Server::start(&workspace, &address);
    pty.wait_for_text("The gateway is back");
    pty.press_and_wait("\x13", "+ │ The first note. And more.");
}

#[test]
fn the_remote_console_acknowledges_with_the_key_method_but_not_from_one_write() {
    let (workspace, _) = create_pending_note("The first note.");
    let rule = "@says(\"Notes on this case";
    let annotated = format!("@confirm(\"key\") {rule}");
    workspace.replace_in_file("policy/case.add-note.cedar", rule, &annotated);
    let server = Server::start(&workspace, "127.0.0.1:0");
    let mut pty = server.start_console(&workspace);
    pty.press_and_wait(ENTER, "a acknowledge");
    pty.press_and_wait("a\r", "Enter came too soon");
    assert!(workspace.list_all_effects().is_empty());
    pty.press_and_wait("a", "Press Enter to acknowledge");
    pty.type_slowly(ENTER);
    pty.wait_for_text("Executed");
    assert!(workspace.run_successfully(&["audit", "export"]).stdout.contains(r#""confirm":"key""#));
}

#[test]
fn a_remote_console_shows_times_in_its_own_zone() {
    let (workspace, _) = create_pending_note("The first note.");
    let server = Server::start(&workspace, "127.0.0.1:0");
    let mut command = server.build_console_command(&workspace);
    command.env("TZ", "Asia/Tokyo");
    let mut pty = Pty::start_and_wait_for_queue(command, (80, 24));
    let screen = pty.press_and_wait("2", "Time (JST)");
    let row = screen.lines().find(|line| line.contains('›')).unwrap();
    let time = row.split_whitespace().rfind(|word| word.contains(':')).unwrap();
    pty.press_and_wait(&format!("/{time} first"), "first · 1 found");
    pty.press_and_wait(ENTER, "show reads");
    pty.quit();
}
