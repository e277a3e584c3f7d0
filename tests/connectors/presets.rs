//! The presets that `operations import` applies. `agent_loop.py` runs them on the real servers.

use countersign::gateway::{Detail, ResourceText};
use serde_json::{Value, json};

use crate::gateway::{GatewayFixture, run_import};
use crate::mock::{MockServer, build_read_tool, build_tool};
use crate::support::TestWorkspace;

const OPERATION: &str = "operations/write_file.toml";

/// A server with the filesystem server's name. Each read returns its arguments as text.
fn start_filesystem_server() -> MockServer {
    let (server, text) = (MockServer::start(), json!({"type": "string"}));
    let mut write = build_tool("write_file", json!({"path": text, "content": text}));
    write["inputSchema"]["required"] = json!(["path", "content"]);
    let reads = ["read_text_file", "get_file_info"]
        .map(|name| build_read_tool(name, json!({"path": text})));
    server.state().tools = [write].into_iter().chain(reads).collect();
    server.state().handshake_fields =
        json!({"serverInfo": {"name": "secure-filesystem-server", "version": "1"}});
    server
}

/// Imports `server`, and returns the report's line for `write_file`.
fn import_write_tool(workspace: &TestWorkspace, server: &MockServer, options: &[&str]) -> String {
    let output = run_import(workspace, server, options);
    assert_eq!(output.exit_code, 0, "{output:?}");
    workspace.run_successfully(&["check"]);
    output.stdout.lines().find(|line| line.starts_with("write_file ")).unwrap().into()
}

fn open_write(workspace: &TestWorkspace) -> Detail {
    let gateway = GatewayFixture::new(workspace);
    let content = fastrand::u64(..).to_string();
    gateway.open(&gateway.propose("write_file", json!({"path": "a", "content": content})))
}

#[test]
fn a_users_own_keys_override_the_preset() {
    let (server, workspace) = (start_filesystem_server(), TestWorkspace::new());
    assert!(
        import_write_tool(&workspace, &server, &[]).ends_with("preset: resource, facts and diff")
    );
    let imported = workspace.read_file(OPERATION);
    let facts = "[mcp.facts]\ntool = 'read_text_file'\narguments = { path = '{path}' }\n";
    let diff = "[[review.diffs]]\nold = '{$current}'\nnew = '{content}'\n";
    let other_facts = facts.replace("read_text_file", "get_file_info");
    for (suffix, facts_tool, diff_count) in [
        ("", "read_text_file", 1),
        (facts, "read_text_file", 1),
        (&format!("{facts}{diff}"), "read_text_file", 1),
        (&other_facts, "get_file_info", 0),
    ] {
        workspace.write_file(OPERATION, format!("{imported}{suffix}"));
        let review = open_write(&workspace);
        let expected =
            (diff_count > 0).then(|| ResourceText::Present { text: r#"{"path":"a"}"#.into() });
        assert_eq!((review.row.resource, review.texts.current), ("a".into(), expected), "{suffix}");
        assert_eq!(review.operation.unwrap().review.diffs.len(), diff_count, "{suffix}");
        assert_eq!(server.state().calls.last().unwrap()["name"], facts_tool);
    }
    workspace.replace_in_file(OPERATION, "[arguments]\n", "[arguments]\nresource = 'content'\n");
    assert_ne!(open_write(&workspace).row.resource, "a");
}

#[test]
fn a_preset_applies_only_to_tools_of_the_expected_shape() {
    let changes: [(&str, Value, &str); 4] = [
        (
            "/0/inputSchema/properties",
            json!({"path": {"type": "string"}, "content": {"type": "string"}, "append": {"type": "boolean"}}),
            "expected a write with the arguments content, path",
        ),
        ("/0/inputSchema/properties/content/type", json!("integer"), "must be a required string"),
        ("/1/annotations/readOnlyHint", json!(false), "expected a read-only tool read_text_file"),
        ("/1/name", json!("read_file"), "expected a read-only tool read_text_file"),
    ];
    for (pointer, value, expected) in changes {
        let (server, workspace) = (start_filesystem_server(), TestWorkspace::new());
        let mut tools = json!(server.state().tools);
        *tools.pointer_mut(pointer).unwrap() = value;
        server.state().tools = serde_json::from_value(tools).unwrap();
        let line = import_write_tool(&workspace, &server, &[]);
        assert!(line.contains("no preset: ") && line.contains(expected), "{line}");
        assert!(!workspace.read_file(OPERATION).contains("[preset]"));
    }
}

#[test]
fn importing_again_adds_the_preset_unless_the_file_has_edits() {
    for is_edited in [false, true] {
        let (server, workspace) = (start_filesystem_server(), TestWorkspace::new());
        // Under another server name, the import writes the files of a release without presets.
        let handshake_fields = server.state().handshake_fields.take();
        assert!(!import_write_tool(&workspace, &server, &[]).contains("preset"));
        server.state().handshake_fields = handshake_fields;
        if is_edited {
            workspace.write_file(OPERATION, &(workspace.read_file(OPERATION) + "# Reviewed.\n"));
            let line = import_write_tool(&workspace, &server, &[]);
            assert!(line.contains("your edits are kept; no preset; --reset write_file"), "{line}");
        }
        let options: &[&str] = if is_edited { &["--reset", "write_file"] } else { &[] };
        assert!(import_write_tool(&workspace, &server, options).ends_with("facts and diff"));
        assert!(open_write(&workspace).texts.current.is_some());
        assert!(import_write_tool(&workspace, &server, &[]).contains("unchanged"));
    }
}
