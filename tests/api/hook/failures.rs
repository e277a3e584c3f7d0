//! Every failure before a tool call must be a denial in the host's own form.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::json;

use super::{HookFixture, run_hook};
use crate::support::{ANALYST, ASSISTANT, BINARY, CommandOutput};

/// Runs `command` on a call that policy allows, and asserts a denial that contains `expected_text`.
#[track_caller]
fn assert_command_denies(fixture: &HookFixture, command: &mut Command, expected_text: &str) {
    let event = fixture.build_shell_event("ls", "call-a");
    fixture.assert_denial(&run_hook(command, event.to_string()), expected_text);
}

fn for_each_permissive_host(test: impl Fn(HookFixture) + Sync) {
    HookFixture::for_each_host(|fixture| {
        fixture.allow_simple_commands();
        test(fixture);
    });
}

#[test]
fn an_invalid_command_line_is_denied() {
    for_each_permissive_host(|fixture| {
        for (arguments, expected_text) in [
            (&["--wait", "soon"][..], "invalid value 'soon'"),
            (&["--wait"], "a value is required"),
            (&["--unknown"], "unexpected argument"),
            (&[], "needs to know who you are"),
            (&["--as", "nobody"], "not in principals.toml"),
            (&["--as", ANALYST], "must act as an agent"),
            (&["--as", ASSISTANT, "--dir", "/nonexistent"], "There is no workspace"),
            (&["--server", &fixture.server.server.url], "needs a token"),
        ] {
            assert_command_denies(
                &fixture,
                &mut fixture.build_bare_command(arguments),
                expected_text,
            );
        }
        assert!(fixture.list_statuses().is_empty());
    });
}

#[test]
fn an_unknown_or_mismatched_host_blocks_with_exit_status_2() {
    let event = json!({"hook_event_name": "BeforeTool"}).to_string();
    for (host, expected_text) in [("claude", "invalid value"), ("codex", "not a tool event")] {
        let output = CommandOutput::capture(Command::new(BINARY).args(["hook", host]), &event);
        output.assert_failure(2, expected_text);
        assert_eq!(output.stdout, "");
    }
}

#[test]
fn an_invalid_event_is_denied() {
    for_each_permissive_host(|fixture| {
        let valid = fixture.build_shell_event("ls", "call-a").to_string();
        let replace_command = |text: &str| valid.replace("\"ls\"", text).into_bytes();
        for (input, expected_text) in [
            (Vec::new(), "is invalid"),
            (b"\xff".to_vec(), "is invalid"),
            (b"{}".to_vec(), "`hook_event_name`"),
            (valid.replace("tool_name", "name").into_bytes(), "`tool_name`"),
            (valid.replace("\"cwd\":\"/", "\"cwd\":\"").into_bytes(), "absolute `cwd`"),
            (replace_command("7"), "`tool_input.command` must be a string"),
            (replace_command(r#""id","command":"ls""#), "In `tool_input`"),
            (replace_command(&format!("{}{}", "[".repeat(9999), "]".repeat(9999))), "nested"),
            (replace_command(&format!("\"{}\"", "a".repeat(1 << 20))), "1 MiB"),
            (replace_command(&format!("\"{}\"", "a".repeat((1 << 20) - 20))), "1 MiB"),
        ] {
            fixture.assert_denial(&run_hook(&mut fixture.build_command("0"), input), expected_text);
        }
    });
}

#[test]
fn a_broken_configuration_is_denied() {
    crate::support::pin_to_sqlite();
    for_each_permissive_host(|fixture| {
        let (workspace, mut command) = (fixture.workspace(), fixture.build_command("0"));
        let operation = format!("operations/{}.shell.toml", fixture.host);
        for file in [format!("policy/{}.cedar", fixture.host), "principals.toml".into()] {
            let text = workspace.read_file(&file);
            workspace.write_file(&file, "[");
            assert_command_denies(&fixture, &mut command, "does not load");
            workspace.write_file(&file, text);
        }
        workspace.replace_in_file(&operation, ".shell\"", ".renamed\"");
        assert_command_denies(&fixture, &mut command, "operations import --hook");
    });
}

#[test]
fn an_exhausted_budget_is_denied_at_the_claim() {
    for_each_permissive_host(|fixture| {
        fixture.workspace().set_limit("ai_mutations_per_hour", 1);
        let event = fixture.build_shell_event("make", "call-a");
        fixture.acknowledge(&fixture.create_pending(&event));
        fixture.assert_allowed(&fixture.send_event(&fixture.build_shell_event("ls", "call-b")));
        fixture.assert_denial(&fixture.send_event(&event), "budget");
    });
}

#[test]
fn an_unusable_database_or_state_directory_is_denied() {
    crate::support::pin_to_sqlite();
    for_each_permissive_host(|mut fixture| {
        fixture.is_remote = false;
        fixture.server.server.kill();
        let file = fixture.workspace().directory().join("governance.db");
        assert_command_denies(
            &fixture,
            fixture.build_command("0").env("XDG_STATE_HOME", &file),
            "XDG_STATE_HOME",
        );
        fs::remove_file(file).unwrap();
        assert_command_denies(&fixture, &mut fixture.build_command("0"), "governance.db");
    });
}

#[test]
fn a_refused_token_or_a_stopped_server_is_denied() {
    for_each_permissive_host(|mut fixture| {
        fixture.is_remote = true;
        let person_token = fixture.server.get_token(ANALYST);
        for (token, expected_text) in [("cs_wrong", "token"), (&person_token, "as an agent")] {
            let mut command = fixture.build_command("0");
            assert_command_denies(&fixture, command.env("COUNTERSIGN_TOKEN", token), expected_text);
        }
        let event = fixture.build_shell_event("ls", "call-a");
        fixture.assert_allowed(&fixture.send_event(&event));
        fixture.server.server.kill();
        assert_command_denies(&fixture, &mut fixture.build_command("0"), "server cannot be used");
        // After the call, a denial would only hide its result from the model.
        let response = fixture.send_event(&fixture.build_after_event(&event, json!({})));
        assert_eq!(response.as_object().unwrap().len(), 1);
        assert!(response["systemMessage"].as_str().unwrap().contains("could not record"));
    });
}

#[test]
fn a_bad_response_at_any_step_is_denied() {
    let identity =
        json!({"id": "a", "tenant": "t", "actsFor": "p", "operations": [], "mcpWaitSeconds": 1});
    let granted = json!({
        "requestId": "req-1a2e6f87b5c3141c", "status": "granted", "reasonCode": "", "replayed": false, "message": "",
    });
    let format_response = |status: u16, body: &str| {
        format!(
            "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
    };
    let valid = [identity, granted].map(|body| format_response(200, &body.to_string()));
    let invalid = [String::new(), format_response(502, "<html>"), format_response(200, "{}")];
    HookFixture::for_each_host(|fixture| {
        for (step, last_response) in
            (0..3).flat_map(|step| invalid.iter().map(move |last| (step, last)))
        {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            let responses: Vec<_> = valid[..step].iter().chain([last_response]).cloned().collect();
            let server = std::thread::spawn(move || {
                for response in responses {
                    let (mut stream, _) = listener.accept().unwrap();
                    assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
                    stream.write_all(response.as_bytes()).unwrap();
                    stream.shutdown(std::net::Shutdown::Write).unwrap();
                    drop(stream.read_to_end(&mut Vec::new()));
                }
            });
            let mut command = fixture.build_bare_command(&["--server", &url]);
            assert_command_denies(
                &fixture,
                command.env("COUNTERSIGN_TOKEN", "cs_a"),
                "was blocked",
            );
            server.join().unwrap();
        }
    });
}

#[test]
fn a_server_that_stops_during_the_wait_is_denied() {
    let fixture = HookFixture::new("claude-code", true);
    let (event, mut command) =
        (fixture.build_shell_event("make", "call-a"), fixture.build_command("3"));
    fixture.create_pending(&event);
    // The first hook's wait must not be taken for the second's.
    fixture.server.wait_for_open_waits(0);
    let hook = std::thread::spawn(move || run_hook(&mut command, event.to_string()));
    crate::support::wait_until("the hook's long poll", || {
        let is_waiting =
            || fixture.server.get("", "/metrics").text.contains("\"agents\",kind=\"waits\"} 1");
        (hook.is_finished() || is_waiting()).then_some(())
    });
    fixture.server.server.signal(Signal::KILL);
    fixture.assert_denial(&hook.join().unwrap(), "Still waiting");
}

#[test]
fn a_hanging_server_or_stdin_is_denied_by_the_hook_s_own_timeout() {
    for_each_permissive_host(|mut fixture| {
        fixture.is_remote = true;
        let mut command = fixture.build_command("0");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let _open_stdin = child.stdin.take();
        fixture.server.server.signal(Signal::STOP);
        assert_command_denies(&fixture, &mut command, "timed out");
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success());
        fixture.assert_denial(&serde_json::from_slice(&output.stdout).unwrap(), "timed out");
    });
}
