//! `hook` and `operations import --hook`. The events have the fields that the real hosts send.

mod calls;
mod failures;
mod import;

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::fixture::ServerFixture;
use crate::support::{ANALYST, ASSISTANT, BINARY, CommandOutput, TestWorkspace};

const HOSTS: [&str; 3] = ["claude-code", "codex", "gemini"];

/// A host whose operations are imported. A server always runs, for the reviewer.
struct HookFixture {
    server: ServerFixture,
    host: &'static str,
    /// Whether the hook uses `--server`.
    is_remote: bool,
    /// The agent's working directory.
    project: PathBuf,
    /// The JSON that the import printed.
    settings: Value,
}

impl HookFixture {
    fn new(host: &'static str, is_remote: bool) -> Self {
        let workspace = TestWorkspace::new();
        let output = workspace.run_successfully(&["operations", "import", "--hook", host]);
        let project = workspace.scratch_directory().canonicalize().unwrap().join("project");
        std::fs::create_dir_all(project.join("src")).unwrap();
        let settings = serde_json::from_str(&output.stdout).unwrap();
        Self {
            server: ServerFixture::with_workspace(workspace, &[]),
            host,
            is_remote,
            project,
            settings,
        }
    }

    /// Runs `test` for each host, with a local gateway for one and `--server` for the others.
    fn for_each_host(test: impl Fn(Self) + Sync) {
        std::thread::scope(|scope| {
            for host in HOSTS {
                let (test, is_pinned) = (&test, crate::support::is_pinned_to_sqlite());
                scope.spawn(move || {
                    is_pinned.then(crate::support::pin_to_sqlite);
                    test(Self::new(host, host != "codex"))
                });
            }
        });
    }

    fn workspace(&self) -> &TestWorkspace {
        &self.server.workspace
    }

    /// Uncomments the policy's list of simple commands.
    fn allow_simple_commands(&self) {
        let file = format!("policy/{}.cedar", self.host);
        let text = self.workspace().read_file(&file).replace("// unless", "unless");
        self.workspace().write_file(&file, text.replace("//   ", "  ").replace("// }", "}"));
    }

    fn build_event(&self, tool: &str, input: Value, call_id: &str) -> Value {
        let mut event = json!({
            "session_id": "session-1", "transcript_path": "/transcript", "cwd": self.project,
            "hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": input,
        });
        match self.host {
            "gemini" => event["hook_event_name"] = "BeforeTool".into(),
            _ => event["tool_use_id"] = call_id.into(),
        }
        event
    }

    fn build_shell_event(&self, command: &str, call_id: &str) -> Value {
        let tool = if self.host == "gemini" { "run_shell_command" } else { "Bash" };
        self.build_event(tool, json!({"command": command}), call_id)
    }

    fn build_after_event(&self, before_event: &Value, response: Value) -> Value {
        let mut event = before_event.clone();
        event["hook_event_name"] =
            if self.host == "gemini" { "AfterTool" } else { "PostToolUse" }.into();
        event["tool_response"] = response;
        event
    }

    /// Builds `hook HOST` with `arguments`, and without a workspace, a server or a caller.
    fn build_bare_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command.args(["hook", self.host]).args(arguments).env_remove("COUNTERSIGN_TOKEN");
        command.env("XDG_STATE_HOME", self.workspace().scratch_directory().join("state"));
        command.env("COUNTERSIGN_DIR", self.workspace().directory());
        command
    }

    fn build_command(&self, wait_seconds: &str) -> Command {
        let mut command = self.build_bare_command(&["--wait", wait_seconds]);
        if self.is_remote {
            command.args(["--server", &self.server.server.url]);
            command.env("COUNTERSIGN_TOKEN", self.server.get_token(ASSISTANT));
        } else {
            command.args(["--as", ASSISTANT]);
        }
        command
    }

    /// Runs the hook without waiting for a person, and returns its response.
    #[track_caller]
    fn send_event(&self, event: &Value) -> Value {
        run_hook(&mut self.build_command("0"), event.to_string())
    }

    /// Runs the hook, and calls `review` with the request's id while it waits.
    fn send_event_with_review(&self, event: &Value, review: impl FnOnce(&str)) -> Value {
        let mut command = self.build_command("60");
        std::thread::scope(|scope| {
            let hook = scope.spawn(|| run_hook(&mut command, event.to_string()));
            let find_request = || self.server.list_reviews(ANALYST).pop();
            review(&crate::support::wait_until("a pending request", find_request));
            hook.join().unwrap()
        })
    }

    /// Asserts that `event` is denied as still waiting, and returns its request's id.
    #[track_caller]
    fn create_pending(&self, event: &Value) -> String {
        let reason = self.assert_denial(&self.send_event(event), "Still waiting");
        reason.rsplit(' ').next().unwrap().trim_end_matches(')').into()
    }

    fn acknowledge(&self, id: &str) {
        self.server.approve_as(ANALYST, id, "granted");
    }

    fn get_detail(&self, id: &str) -> Value {
        self.server.get(ANALYST, &format!("/reviews/{id}")).body
    }

    /// The status of every request, oldest first.
    fn list_statuses(&self) -> Vec<String> {
        let page = self.server.get(ANALYST, "/requests?list=history").body;
        let rows = page["rows"].as_array().unwrap().iter().rev();
        rows.map(|row| row["status"].as_str().unwrap().into()).collect()
    }

    /// Asserts that `response` is exactly the host's denial, and returns its reason.
    #[track_caller]
    fn assert_denial(&self, response: &Value, expected_text: &str) -> String {
        let reason = response.get("reason");
        let reason = reason.unwrap_or(&response["hookSpecificOutput"]["permissionDecisionReason"]);
        let expected = match self.host {
            "gemini" => json!({"decision": "deny", "reason": reason}),
            _ => json!({"hookSpecificOutput": {
                "hookEventName": "PreToolUse", "permissionDecision": "deny",
                "permissionDecisionReason": reason,
            }}),
        };
        assert_eq!(*response, expected);
        assert!(reason.as_str().unwrap().contains(expected_text), "{reason}");
        reason.as_str().unwrap().into()
    }

    #[track_caller]
    fn assert_allowed(&self, response: &Value) {
        let expected = match self.host {
            "gemini" => json!({"decision": "allow"}),
            "codex" => json!({}),
            _ => json!({"hookSpecificOutput": {
                "hookEventName": "PreToolUse", "permissionDecision": "allow",
            }}),
        };
        assert_eq!(*response, expected);
    }
}

/// Asserts that the hook exits with 0, without which a host ignores stdout, and parses that.
#[track_caller]
fn run_hook(command: &mut Command, input: impl AsRef<[u8]>) -> Value {
    let output = CommandOutput::capture(command, input);
    assert_eq!(output.exit_code, 0, "{output:?}");
    output.parse_json()
}
