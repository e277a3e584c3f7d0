//! Tool calls that reach a decision.

use std::fs;

use serde_json::{Value, json};

use super::{HookFixture, run_hook};
use crate::support::ANALYST;

#[test]
fn an_acknowledged_command_runs_once_and_its_after_event_closes_the_request() {
    HookFixture::for_each_host(|fixture| {
        let event = fixture.build_shell_event("rm -r build", "call-a");
        fixture.assert_allowed(&fixture.send_event_with_review(&event, |id| {
            let expected = json!({"command": "rm -r build", "directory": fixture.project});
            assert_eq!(fixture.get_detail(id)["content"]["arguments"], expected);
            fixture.server.post_review_action(
                ANALYST,
                id,
                "acknowledge",
                &fixture.server.open_review(ANALYST, id),
            );
        }));
        assert_eq!(fixture.list_statuses(), ["running"]);
        // The same command needs a new acknowledgment, even before the first has been reported.
        fixture.create_pending(&fixture.build_shell_event("rm -r build", "call-b"));
        let mut after_event = fixture.build_after_event(&event, json!("done"));
        after_event["cwd"] = json!(fixture.project.join("src"));
        for _ in 0..2 {
            assert_eq!(fixture.send_event(&after_event), json!({}));
            assert_eq!(fixture.list_statuses(), ["executed", "pending"]);
        }
    });
}

#[test]
fn a_retry_joins_the_request_despite_a_new_id_description_and_timeout() {
    HookFixture::for_each_host(|fixture| {
        fixture.allow_simple_commands();
        let mut event = fixture.build_shell_event("make", "call-a");
        event["tool_input"]["description"] = "Build".into();
        let id = fixture.create_pending(&event);
        assert_eq!(fixture.get_detail(&id)["claims"]["rationale"], "Build");
        fixture.assert_allowed(&fixture.send_event(&fixture.build_shell_event("ls", "call-b")));
        let mut retry = fixture.build_shell_event("make", "call-c");
        retry["tool_input"] = json!({
            "timeout": 9000, "description": "Again", "command": "make", "run_in_background": false,
        });
        assert_eq!(fixture.create_pending(&retry), id);
        fixture.acknowledge(&id);
        fixture.assert_allowed(&fixture.send_event(&retry));
        assert_eq!(fixture.list_statuses(), ["running", "running"]);
    });
}

#[test]
fn a_retry_from_another_session_joins_the_request_but_another_directory_does_not() {
    let fixture = HookFixture::new("claude-code", false);
    let event = fixture.build_shell_event("make", "call-a");
    let id = fixture.create_pending(&event);
    let mut retry = event.clone();
    retry["session_id"] = "session-2".into();
    assert_eq!(fixture.create_pending(&retry), id);
    fixture.acknowledge(&id);
    let mut elsewhere = event.clone();
    elsewhere["cwd"] = json!(fixture.project.join("src"));
    assert_ne!(fixture.create_pending(&elsewhere), id);
    fixture.assert_allowed(&fixture.send_event(&retry));
    assert_ne!(fixture.create_pending(&event), id);
}

#[test]
fn the_reason_for_a_decline_reaches_the_model() {
    HookFixture::for_each_host(|fixture| {
        let event = fixture.build_shell_event("git push", "call-a");
        let response = fixture.send_event_with_review(&event, |id| {
            let body = json!({"reason": "Open a pull request."});
            fixture.server.post_review_action(ANALYST, id, "decline", &body);
        });
        for response in [response, fixture.send_event(&event)] {
            fixture.assert_denial(&response, "Their reason: \"Open a pull request.\"");
        }
        assert_eq!(fixture.list_statuses(), ["declined"]);
    });
}

#[test]
fn an_edit_between_two_tries_replaces_the_input_and_reaches_the_model() {
    HookFixture::for_each_host(|fixture| {
        let mut event = fixture.build_shell_event("rm -r .", "call-a");
        event["tool_input"]["description"] = "Clean".into();
        let (id, body) = (fixture.create_pending(&event), json!({"text": "rm -r build"}));
        let edit = fixture.server.post_review_action(ANALYST, &id, "edit", &body).body;
        let edit_id = edit["requestId"].as_str().unwrap();
        assert_eq!(fixture.create_pending(&event), edit_id);
        fixture.acknowledge(edit_id);
        let output = fixture.send_event(&event)["hookSpecificOutput"].take();
        event["tool_input"]["command"] = "rm -r build".into();
        let after_response = fixture.send_event(&fixture.build_after_event(&event, json!({})));
        let (input, context) = match fixture.host {
            "gemini" => (&output["tool_input"], &after_response["hookSpecificOutput"]),
            _ => {
                assert_eq!(output["permissionDecision"], "allow");
                (&output["updatedInput"], &output)
            }
        };
        assert_eq!(*input, event["tool_input"]);
        assert!(context["additionalContext"].as_str().unwrap().contains("\"rm -r build\""));
        assert_eq!(fixture.list_statuses(), ["replaced", "executed"]);
    });
}

#[test]
fn an_edit_that_the_host_cannot_apply_is_denied_and_reported_as_failed() {
    let fixture = HookFixture::new("claude-code", true);
    let file = "operations/claude-code.edit.toml";
    fixture.workspace().replace_in_file(file, "text = \"new_string\"", "text = \"old_string\"");
    let input = json!({"file_path": "a", "old_string": "one", "new_string": "two"});
    let event = fixture.build_event("Edit", input, "call-a");
    let id = fixture.create_pending(&event);
    let edit = fixture.server.post_review_action(ANALYST, &id, "edit", &json!({"text": "x"})).body;
    fixture.acknowledge(edit["requestId"].as_str().unwrap());
    fixture.assert_denial(&fixture.send_event(&event), "`arguments.text`");
    assert_eq!(fixture.list_statuses(), ["replaced", "failed"]);
}

#[test]
fn policy_allows_only_the_listed_simple_commands() {
    let fixture = HookFixture::new("claude-code", true);
    fixture.create_pending(&fixture.build_shell_event("pwd", "call-a"));
    fixture.allow_simple_commands();
    for command in ["ls", "git  'status'"] {
        fixture.assert_allowed(&fixture.send_event(&fixture.build_shell_event(command, "call-b")));
    }
    for command in ["ls; id", "ls > a", "ls\nid", "A=1 ls", "'git status'", "git status $(id)"] {
        fixture.create_pending(&fixture.build_shell_event(command, "call-c"));
    }
    let input = json!({"command": "ls", "dangerouslyDisableSandbox": true});
    fixture.create_pending(&fixture.build_event("Bash", input, "call-d"));
    let input = json!({"command": "ls"});
    fixture.create_pending(&fixture.build_event("mcp__remote__run", input, "call-e"));
}

#[test]
fn the_rules_in_the_manual_allow_and_deny_as_described() {
    let fixture = HookFixture::new("claude-code", true);
    let manual = include_str!("../../../docs/coding-agents.md");
    let rules = manual.split("```cedar\n").nth(1).unwrap().split("```").next().unwrap();
    let rules = rules.replace("/home/me/project", fixture.project.to_str().unwrap());
    fixture.workspace().write_file("policy/claude-code.cedar", rules);
    let build_write =
        |path| fixture.build_event("Write", json!({"file_path": path, "content": ""}), "call-a");
    let build_shell = |command| fixture.build_shell_event(command, "call-b");
    let search = fixture.build_event("mcp__docs__search", json!({}), "call-c");
    for event in [build_shell("git log --oneline"), build_write("src/new/a.rs"), search] {
        fixture.assert_allowed(&fixture.send_event(&event));
    }
    std::os::unix::fs::symlink(&fixture.project, fixture.project.join("src/link")).unwrap();
    for event in [
        build_shell("git log --output=a"),
        build_shell("git --oneline log"),
        build_write("src/../a.rs"),
        build_write("src/link/b.rs"),
    ] {
        fixture.create_pending(&event);
    }
    fixture.assert_denial(&fixture.send_event(&build_shell("sudo ls")), "Denied by policy");
}

#[test]
fn an_after_event_with_an_error_is_reported_as_errored() {
    HookFixture::for_each_host(|fixture| {
        fixture.allow_simple_commands();
        let event = fixture.build_shell_event("ls", "call-a");
        fixture.assert_allowed(&fixture.send_event(&event));
        let response = json!({"llmContent": "Output: \nExit Code: 2", "isError": true});
        let mut after_event = fixture.build_after_event(&event, response);
        if fixture.host == "claude-code" {
            after_event["hook_event_name"] = "PostToolUseFailure".into();
        }
        // A JavaScript host can truncate a tool's output inside a surrogate pair.
        let input = after_event.to_string().replace("Output: ", r"Output: \ud83d");
        assert_eq!(run_hook(&mut fixture.build_command("0"), input), json!({}));
        assert_eq!(fixture.list_statuses(), ["errored"]);
    });
}

#[test]
fn each_gemini_after_event_closes_one_matching_claim() {
    let fixture = HookFixture::new("gemini", false);
    fixture.allow_simple_commands();
    let events = ["ls", "pwd", "ls"].map(|command| fixture.build_shell_event(command, ""));
    events.iter().for_each(|event| fixture.assert_allowed(&fixture.send_event(event)));
    let after_event = fixture.build_after_event(&events[0], json!({"llmContent": "a"}));
    fixture.send_event(&after_event);
    assert_eq!(fixture.list_statuses(), ["running", "running", "executed"]);
    fixture.send_event(&after_event);
    assert_eq!(fixture.list_statuses(), ["executed", "running", "executed"]);
}

#[test]
fn a_read_only_tool_gets_no_decision_and_needs_no_gateway() {
    HookFixture::for_each_host(|mut fixture| {
        fixture.server.server.kill();
        let tool = match fixture.host {
            "claude-code" => "Read",
            "codex" => "view_image",
            _ => "read_file",
        };
        let event = fixture.build_event(tool, json!({"file_path": "a"}), "call-a");
        for event in [fixture.build_after_event(&event, json!("text")), event] {
            assert_eq!(
                run_hook(&mut fixture.build_bare_command(&[]), event.to_string()),
                json!({})
            );
        }
    });
}

#[test]
fn an_unknown_tool_waits_with_its_whole_input() {
    HookFixture::for_each_host(|fixture| {
        let input = json!({"description": "Kept", "timeout": 1.5, "labels": [null]});
        let event = fixture.build_event("mcp__tracker__create", input.clone(), "call-a");
        let id = fixture.create_pending(&event);
        assert_eq!(fixture.get_detail(&id)["content"]["arguments"]["input"], input);
        fixture.acknowledge(&id);
        fixture.assert_allowed(&fixture.send_event(&event));
    });
}

/// Returns the arguments of the pending request for `event`, without `directory`.
fn propose_arguments(fixture: &HookFixture, event: &Value) -> Value {
    let mut detail = fixture.get_detail(&fixture.create_pending(event));
    let mut arguments = detail["content"]["arguments"].take();
    arguments.as_object_mut().unwrap().remove("directory");
    arguments
}

#[test]
fn a_write_has_the_text_that_it_replaces() {
    let fixture = HookFixture::new("gemini", true);
    fs::write(fixture.project.join("text"), "old\n").unwrap();
    fs::write(fixture.project.join("binary"), b"\xff").unwrap();
    for (name, mut expected) in [
        ("text", json!({"old_content": "old\n"})),
        ("absent", json!({})),
        ("binary", json!({"overwrites": "a large or binary file of 1 bytes"})),
    ] {
        let input = json!({"file_path": name, "content": "new\n"});
        (expected["path"], expected["content"]) =
            (json!(fixture.project.join(name)), json!("new\n"));
        assert_eq!(
            propose_arguments(&fixture, &fixture.build_event("write_file", input, "")),
            expected
        );
    }
    let input = json!({"command": "make", "dir_path": "src"});
    let id = fixture.create_pending(&fixture.build_event("run_shell_command", input, ""));
    assert_eq!(fixture.get_detail(&id)["content"]["resource"], json!(fixture.project.join("src")));
}

#[test]
fn a_write_is_denied_if_its_file_changes_during_the_review() {
    let fixture = HookFixture::new("claude-code", false);
    let event = fixture.build_event("Write", json!({"file_path": "a", "content": "new"}), "call-a");
    let response = fixture.send_event_with_review(&event, |id| {
        fs::write(fixture.project.join("a"), "another writer").unwrap();
        let reply = fixture.server.open_review(ANALYST, id);
        fixture.server.post_review_action(ANALYST, id, "acknowledge", &reply);
    });
    fixture.assert_denial(&response, "changed while a person reviewed");
    assert_eq!(fixture.list_statuses(), ["withdrawn"]);
}

#[test]
fn a_path_that_the_host_may_resolve_differently_is_denied() {
    let fixture = HookFixture::new("claude-code", true);
    std::os::unix::fs::symlink(&fixture.project, fixture.project.join("src/link")).unwrap();
    for path in ["\u{feff}/a", "a\u{feff}", "src/link/../a"] {
        let event = fixture.build_event("Write", json!({"file_path": path, "content": ""}), "call");
        fixture.assert_denial(&fixture.send_event(&event), "cannot be resolved");
    }
    assert!(fixture.list_statuses().is_empty());
}

#[test]
fn a_codex_patch_has_hunks_or_else_its_exact_text() {
    let fixture = HookFixture::new("codex", true);
    let patch = "*** Begin Patch\n*** Update File: a\n@@\n-one\n+two\n*** End Patch";
    let build_event =
        |patch| fixture.build_event("apply_patch", json!({"command": patch}), "call-a");
    let hunks = json!([{"old": "one\n", "new": "two\n"}]);
    let expected = json!([{"action": "update", "path": fixture.project.join("a"), "hunks": hunks}]);
    assert_eq!(propose_arguments(&fixture, &build_event(patch)), json!({"files": expected}));
    let unusual = patch.replace("@@", " @@");
    assert_eq!(propose_arguments(&fixture, &build_event(&unusual)), json!({"patch": unusual}));
}

#[test]
fn an_intercepted_codex_patch_also_closes_its_shell_call() {
    let fixture = HookFixture::new("codex", true);
    let patch = json!({"command": "*** Begin Patch\n*** Delete File: a\n*** End Patch"});
    let mut inner = fixture.build_event("apply_patch", patch, "inner");
    inner["parent_tool_use_id"] = "outer".into();
    for event in [&fixture.build_shell_event("apply_patch <<A", "outer"), &inner] {
        fixture.acknowledge(&fixture.create_pending(event));
        fixture.assert_allowed(&fixture.send_event(event));
    }
    fixture.send_event(&fixture.build_after_event(&inner, json!("Exit code: 0")));
    assert_eq!(fixture.list_statuses(), ["executed", "executed"]);
}

#[test]
fn gemini_gets_the_reviewed_path_and_a_path_that_it_would_rewrite_is_denied() {
    let fixture = HookFixture::new("gemini", true);
    let build_event = |path: Value| {
        fixture.build_event("write_file", json!({"file_path": path, "content": "a"}), "")
    };
    let event = build_event(json!("@src/a"));
    fixture.acknowledge(&fixture.create_pending(&event));
    let expected = build_event(json!(fixture.project.join("@src/a")));
    let response = fixture.send_event(&event);
    assert_eq!(response["hookSpecificOutput"]["tool_input"], expected["tool_input"]);
    fixture.send_event(&fixture.build_after_event(&expected, json!({})));
    assert_eq!(fixture.list_statuses(), ["executed"]);
    std::os::unix::fs::symlink("absent", fixture.project.join("dangling")).unwrap();
    for path in ["src/%2e%2e/a", "~/a", " /a", "a\0b", "dangling"] {
        fixture.assert_denial(&fixture.send_event(&build_event(json!(path))), "path");
    }
    assert_eq!(fixture.list_statuses(), ["executed"]);
}
