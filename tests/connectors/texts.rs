//! The text that each kind of facts reply gives a review, and the values of `reply.show`.

use countersign::gateway::{Client, Detail, ResourceText};
use serde_json::{Value, json};

use crate::gateway::{GatewayFixture, run_import};
use crate::mock::{MockServer, build_response};
use crate::support::TestWorkspace;

const OPERATION: &str = "operations/add_note.toml";
const DIFF: &str = "[[review.diffs]]\nold = '{$current}'\nnew = '{noteText}'\n";
const JSON: &str = "content-type: application/json";
const CREDENTIAL: &str = "s3cret+token";

/// A workspace whose `add_note` has a diff, and a facts call that ends with `reply_keys`.
fn create_workspace(server: &MockServer, is_http: bool, reply_keys: &str) -> TestWorkspace {
    let workspace = TestWorkspace::new();
    assert_eq!(run_import(&workspace, server, &["--name", "server"]).exit_code, 0);
    let mut operation = workspace.read_file(OPERATION);
    if is_http {
        workspace.write_file("token", CREDENTIAL);
        let settings =
            format!("kind = 'http'\nurl = '{}'\nheaders.X-Key = {{ file = 'token' }}", server.url);
        workspace.write_file("connectors/web.toml", &settings);
        operation.truncate(operation.find("[mcp]").unwrap());
        operation = operation.replace("connector = \"server\"", "connector = 'web'");
        operation +=
            "[http.call]\nmethod = 'POST'\npath = '/notes'\n[http.facts]\npath = '/text'\n";
    } else {
        operation += "[mcp.facts]\ntool = 'get_case'\n";
    }
    workspace.write_file(OPERATION, format!("{operation}{reply_keys}\n{DIFF}"));
    workspace.run_successfully(&["check"]);
    workspace
}

/// Proposes a write and opens it. Both facts calls get `reply`.
fn open_with_reply(
    server: &MockServer,
    gateway: &GatewayFixture,
    method: &'static str,
    reply: &[u8],
) -> Detail {
    (0..2).for_each(|_| server.script_reply(method, false, reply));
    gateway.open(&gateway.propose("add_note", json!({"noteText": fastrand::u64(..).to_string()})))
}

/// Returns the current text, or why there is none.
fn get_current_text(review: Detail) -> Result<String, String> {
    match review.texts.current.unwrap() {
        ResourceText::Present { text } => Ok(text),
        ResourceText::Absent => Err("absent".into()),
        ResourceText::Unavailable { reason } => Err(reason),
    }
}

#[track_caller]
fn assert_text(review: Detail, expected: Result<&str, &str>) {
    match (get_current_text(review), expected) {
        (Err(reason), Err(expected)) => assert!(reason.contains(expected), "{reason}"),
        (actual, _) => assert_eq!(actual.as_deref().map_err(String::as_str), expected),
    }
}

#[test]
fn an_http_body_is_exact_or_unavailable() {
    let server = MockServer::start();
    let workspace = create_workspace(&server, true, "");
    let gateway = GatewayFixture::new(&workspace);
    let (plain, exact) = ("content-type: text/plain", "\u{feff}a\r\n\0\u{fffd} \n");
    for (status, header, body, expected) in [
        (200, plain, exact.as_bytes(), Ok(exact)),
        (200, plain, b"", Ok("")),
        (200, plain, b"\"quoted\"", Ok("\"quoted\"")),
        (200, JSON, b"{ \"a\": 1.50 }\n", Ok("{ \"a\": 1.50 }\n")),
        (200, "content-type: text/plain; charset=latin1", b"caf\xe9", Ok("caf\u{e9}")),
        (200, plain, b"caf\xe9", Err("not text")),
        (200, plain, b"key = s3cret+token", Err("credential")),
        (200, JSON, br#"{"key": "s3cret\u002Btoken"}"#, Err("credential")),
        (404, plain, b"", Err("absent")),
    ] {
        let reply = build_response(status, &[header], body);
        assert_text(open_with_reply(&server, &gateway, "GET", &reply), expected);
    }
}

#[test]
fn a_pointer_selects_the_text_and_labels_keep_their_order() {
    let server = MockServer::start();
    let reply_keys =
        "reply.text = '/body'\nreply.show = { Owner = '/a', Area = '/b', Size = '/c' }";
    let workspace = create_workspace(&server, true, reply_keys);
    let gateway = GatewayFixture::new(&workspace);
    for (body, expected) in
        [(json!("a\n"), Ok("a\n")), (json!(1), Err("not text")), (Value::Null, Err("no text"))]
    {
        let reply =
            build_response(200, &[JSON], json!({"body": body, "a": 1, "b": 2, "c": 3}).to_string());
        let review = open_with_reply(&server, &gateway, "GET", &reply);
        let fields = &review.context.as_ref().unwrap().fields;
        assert!(fields.iter().map(|field| &field.label).eq(["Owner", "Area", "Size"]));
        assert_text(review, expected);
    }
}

#[test]
fn an_mcp_result_is_exact_or_unavailable() {
    let server = MockServer::start();
    let workspace = create_workspace(&server, false, "");
    let gateway = GatewayFixture::new(&workspace);
    let build_block = |text: &str| json!({"type": "text", "text": text});
    let (image, long) =
        (json!({"type": "image", "data": "", "mimeType": "image/png"}), "line\r\n".repeat(100_000));
    for (blocks, expected) in [
        (json!([build_block(&long)]), Ok(&*long)),
        (json!([build_block("[redacted]")]), Ok("[redacted]")),
        (json!([build_block("caf\u{fffd}")]), Err("U+FFFD")),
        (json!([image, build_block("A logo.")]), Err("not text")),
        (json!([]), Err("no text")),
    ] {
        let reply = format!(
            "{{\"jsonrpc\": \"2.0\", \"id\": $ID, \"result\": {{\"content\": {blocks}}}}}\n"
        );
        assert_text(open_with_reply(&server, &gateway, "tools/call", reply.as_bytes()), expected);
    }
}

#[test]
fn the_current_text_needs_a_facts_call() {
    let (server, workspace) = (MockServer::start(), TestWorkspace::new());
    run_import(&workspace, &server, &[]);
    workspace.write_file(OPERATION, &(workspace.read_file(OPERATION) + DIFF));
    workspace.run(&["check"], "").assert_failure(1, "there is no facts call; add `[mcp.facts]`");
}

#[test]
fn a_restore_keeps_the_texts_from_the_backup_and_from_the_replaced_workspace() {
    let server = MockServer::start();
    let workspace = create_workspace(&server, true, "");
    let backup = workspace.scratch_directory().join("backup");
    let open_request = |text: &str| {
        let reply = build_response(200, &[], text);
        open_with_reply(&server, &GatewayFixture::new(&workspace), "GET", &reply).row.request_id
    };
    let first = open_request("before the backup");
    workspace.run_successfully(&["backup", backup.to_str().unwrap()]);
    let second = open_request("after the backup");
    workspace.run_successfully(&["restore", backup.to_str().unwrap()]);
    let gateway = GatewayFixture::new(&workspace);
    for (id, expected) in [(first, "before the backup"), (second, "after the backup")] {
        assert_text(gateway.person.detail(id).wait().unwrap(), Ok(expected));
    }
}
