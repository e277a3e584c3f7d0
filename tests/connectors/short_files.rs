//! The defaults of an operation's file, and resources that are made of several arguments.

use countersign::kernel::Status;
use serde_json::json;

use crate::gateway::{GatewayFixture, build_proposal};
use crate::http::create_http_workspace;
use crate::mock::MockServer;
use crate::support::{ASSISTANT, TestWorkspace, to_json_lines};

pub const FILE: &str = "operations/note.toml";

/// Creates a workspace with the operation `note`, whose file ends with `keys`.
pub fn create_note_workspace(mock: &MockServer, keys: &str) -> TestWorkspace {
    let workspace = create_http_workspace(&mock.url, "");
    let head = "tool = 'note'\ndescription = 'Adds a note.'\nconnector = 'mock'";
    workspace.write_file(FILE, format!("{head}\n{keys}"));
    workspace
}

/// Asserts that `check` reports each expected text after its replacement in `FILE`.
pub fn assert_load_errors(workspace: &TestWorkspace, cases: &[(&str, &str, &str)]) {
    let valid = workspace.read_file(FILE);
    for (old, new, expected) in cases {
        workspace.replace_in_file(FILE, old, new);
        workspace.run(&["check"], "").assert_failure(1, expected);
        workspace.write_file(FILE, &valid);
    }
}

const SHORT_WRITE: &str =
    "arguments.schema.properties = { id.type = 'string', text.type = 'string' }
http.call = { method = 'POST', path = '/cases/{id}/notes', body.text = '{text}' }";

#[test]
fn a_short_write_has_closed_required_arguments_and_waits_for_a_person() {
    let mock = MockServer::start();
    let workspace = create_note_workspace(&mock, SHORT_WRITE);
    let (gateway, arguments) = (GatewayFixture::new(&workspace), json!({"id": "c", "text": "x"}));
    for invalid in [json!({"id": "c"}), json!({"id": "c", "text": "x", "extra": 1})] {
        assert_eq!(gateway.propose("note", invalid).status, Status::Rejected);
    }
    let input = to_json_lines([&build_proposal("note", arguments.clone())]);
    let explained = workspace.run(&["dry-run", "--as", ASSISTANT], input).stdout;
    assert!(explained.contains("the built-in policy, line"), "{explained}");
    let pending = gateway.propose("note", arguments);
    assert_eq!((pending.status, mock.list_notes().len()), (Status::Pending, 0));
    assert_eq!(gateway.acknowledge(&gateway.open(&pending)).outcome.status, Status::Executed);
    assert_eq!(mock.list_notes(), ["x"]);
}

#[test]
fn a_short_read_passes_until_a_policy_is_named_after_it() {
    let mock = MockServer::start();
    let workspace = create_note_workspace(&mock, "writes = false\nhttp.call.path = '/cases/c'");
    let gateway = GatewayFixture::new(&workspace);
    assert_eq!(gateway.propose("note", json!({})).status, Status::Executed);
    let policy = "permit (principal, action, resource) when { principal.id == \"other\" };";
    workspace.write_file("policy/note.cedar", policy);
    let denied = gateway.propose("note", json!({}));
    assert_eq!((denied.status, &*denied.reason_code), (Status::Denied, "OPERATION_NOT_PERMITTED"));
    assert_load_errors(&workspace, &[("writes = false", "", "for a read, set `writes = false`")]);
}

#[test]
fn an_operation_that_loses_its_implicit_policy_is_disabled() {
    let mock = MockServer::start();
    let read = "writes = false\nhttp.call.path = '/cases/c'";
    let policy = "permit (principal, action, resource) when { principal.id == \"other\" };";
    let (policy_path, renamed_path) = ("policy/note.cedar", "operations/renamed.toml");
    let input = to_json_lines([&build_proposal("note", json!({}))]);
    for renames in [
        &[(policy_path, "policy/renamed.cedar")][..],
        &[(FILE, renamed_path)],
        &[(FILE, renamed_path), (policy_path, "removed")],
    ] {
        let workspace =
            create_note_workspace(&mock, &format!("{read}\npolicy.shared = 'open.cedar'"));
        workspace.write_file("policy/open.cedar", "permit (principal, action, resource);");
        workspace.write_file(policy_path, policy);
        workspace.run_successfully(&["check"]);
        let directory = workspace.directory();
        for (from, to) in renames {
            std::fs::rename(directory.join(from), directory.join(to)).unwrap();
        }
        // Each process reads the history that the one before it saved.
        for _ in 0..2 {
            workspace.run(&["submit", "--as", ASSISTANT], &input);
            workspace
                .run(&["check"], "")
                .assert_failure(1, "`policy/note.cedar` no longer applies");
        }
        assert_eq!(std::mem::take(&mut mock.state().requests).len(), 0, "{renames:?}");

        let path = if directory.join(FILE).exists() { FILE } else { renamed_path };
        workspace.replace_in_file(path, "policy.shared", "policy.file");
        workspace.run_successfully(&["check"]);
        workspace.run(&["submit", "--as", ASSISTANT], &input);
        assert_eq!(std::mem::take(&mut mock.state().requests).len(), 1, "{renames:?}");
    }

    let workspace = create_note_workspace(&mock, read);
    workspace.write_file(policy_path, policy);
    let gateway = GatewayFixture::new(&workspace);
    assert_eq!(gateway.propose("note", json!({})).status, Status::Denied);
    std::fs::remove_file(workspace.directory().join(policy_path)).unwrap();
    workspace.run(&["submit", "--as", ASSISTANT], &input);
    assert!(mock.state().requests.is_empty());
    workspace.write_file(policy_path, policy);
    assert_eq!(gateway.propose("note", json!({})).status, Status::Denied);
}

#[test]
fn a_resource_template_names_one_resource_for_each_tuple_of_arguments() {
    let mock = MockServer::start();
    let workspace = create_note_workspace(
        &mock,
        "arguments.resource = '{owner}/{repo}#{index}'
arguments.schema.properties = { owner.type = 'string', repo.type = 'string', index.type = 'integer' }
http.call = { method = 'POST', path = '/notes' }",
    );
    let gateway = GatewayFixture::new(&workspace);
    for (owner, repo, expected) in [
        ("acme", "web", "acme/web#7"),
        ("a/b", "c", "a%2Fb/c#7"),
        ("a", "b/c", "a/b/c#7"),
        ("a%2Fb", "c#1", "a%252Fb/c%231#7"),
    ] {
        let pending = gateway.propose("note", json!({"owner": owner, "repo": repo, "index": 7.0}));
        assert_eq!(gateway.open(&pending).content.unwrap().resource, expected);
    }
    assert_load_errors(
        &workspace,
        &[
            ("{repo}#", "{repo}", "{repo} has no delimiter"),
            ("{repo}#", "{repo}x%", "{repo} has no delimiter"),
            ("{repo}", "{name}", "`name` must be a required"),
            ("{repo}", "{$person}", "is not an argument"),
            ("{index}", "{index", "a brace is unmatched"),
            ("'integer'", "['integer', 'string']", "`index` must be a required"),
            (
                "http.call",
                "arguments.schema.required = []\nhttp.call",
                "`owner` must be a required",
            ),
        ],
    );
}
