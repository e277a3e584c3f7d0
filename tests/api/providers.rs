use serde_json::{Value, json};

use crate::fixture::{ServerFixture, get_request_id};
use crate::support::{
    ASSISTANT, CommandOutput, PROPOSER, TestWorkspace, build_fee_reversal, build_note,
};

fn build_provider_calls(key: &str, arguments: &str) -> [String; 3] {
    let encoded = Value::from(arguments);
    [
        format!(
            r#"{{"id":"a{key}","type":"function","function":{{"name":"case_add_note","arguments":{encoded}}}}}"#
        ),
        format!(
            r#"{{"id":null,"call_id":"b{key}","type":"function_call","name":"case.add-note","arguments":{encoded},"status":"completed"}}"#
        ),
        format!(
            r#"{{"id":"c{key}","type":"tool_use","name":"case_add_note","input":{arguments},"caller":null}}"#
        ),
    ]
}

#[test]
fn every_shape_gives_the_envelopes_digest_and_replays_by_its_call_id() {
    let fixture = ServerFixture::new();
    let envelope = build_note("k", "case-204", "The same.");
    let digest = fixture.post(ASSISTANT, "/proposals", &envelope).body["digest"].take();
    for call in build_provider_calls("1", &envelope["arguments"].to_string()) {
        let first =
            fixture.send_request(ASSISTANT, "POST /proposals", &[], &call).read_response().body;
        assert_eq!((&first["digest"], &first["replayed"]), (&digest, &json!(false)), "{call}");
        let again = fixture.workspace.run(&["submit", "--as", ASSISTANT], &call).parse_json();
        assert_eq!(
            (get_request_id(&again), &again["replayed"]),
            (get_request_id(&first), &json!(true))
        );
    }
    assert_eq!(fixture.workspace.list_all_effects().len(), 4);
}

#[test]
fn a_langchain_tool_call_replays_by_its_id_with_or_without_its_type() {
    let workspace = TestWorkspace::new();
    let arguments = build_note("", "case-204", "The same.")["arguments"].take();
    let mut call = json!({"name": "case_add_note", "args": arguments, "id": "call_Ab3dE9xYz"});
    let first = workspace.submit(ASSISTANT, &call);
    assert_eq!((&first["status"], &first["replayed"]), (&json!("executed"), &json!(false)));
    call["type"] = "tool_call".into();
    assert_eq!(workspace.submit(ASSISTANT, &call)["requestId"], first["requestId"]);
    call["id"] = Value::Null;
    assert_eq!(workspace.submit(ASSISTANT, &call)["replayed"], false);
    assert_eq!(workspace.list_all_effects().len(), 2);
}

#[test]
fn arguments_are_read_strictly_also_within_a_string() {
    let workspace = TestWorkspace::new();
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(40), "]".repeat(40));
    for (arguments, reason) in [
        (
            r#"{"caseId":"case-311","caseId":"case-204","noteKind":"status-update","noteText":"x"}"#,
            "proposal.parse.duplicate-key",
        ),
        (
            r#"{"caseId":"case-204","noteKind":"status-update","noteText":"x","tenant":"b"}"#,
            "proposal.schema.unknown-argument",
        ),
        (&deep, "proposal.parse.too-large"),
        ("[]", "proposal.schema.invalid-type"),
    ] {
        let output = workspace
            .run(&["submit", "--as", ASSISTANT], build_provider_calls("1", arguments).join("\n"));
        let reasons: Vec<Value> =
            output.parse_json_lines().iter().map(|result| result["reasonCode"].clone()).collect();
        assert_eq!(reasons, [reason; 3]);
    }
    let cut = json!({"id": "c", "type": "function", "function": {"name": "case_add_note", "arguments": "{\"caseId\":"}});
    assert_eq!(workspace.submit(ASSISTANT, &cut)["reasonCode"], "proposal.parse.invalid-json");
    let keyless = json!({"type": "tool_use", "name": "case_add_note", "input": {}});
    assert_eq!(
        workspace.submit(ASSISTANT, &keyless)["reasonCode"],
        "proposal.schema.missing-field"
    );
    assert!(workspace.list_all_effects().is_empty());
}

#[test]
fn each_format_declares_the_operations_schemas_under_providers_names() {
    let workspace = TestWorkspace::new();
    for (format, name, schema, count) in [
        ("openai", "/function/name", "/function/parameters", 2),
        ("responses", "/name", "/parameters", 2),
        ("anthropic", "/name", "/input_schema", 2),
        ("mcp", "/name", "/inputSchema", 4),
    ] {
        let tools = workspace.run_successfully(&["tools", "--format", format]).parse_json();
        assert_eq!(tools.as_array().unwrap().len(), count);
        assert_eq!(tools[0].pointer(name).unwrap(), "case_add_note");
        assert_eq!(
            tools[0].pointer(schema).unwrap()["required"],
            json!(["caseId", "noteKind", "noteText"])
        );
    }
}

#[test]
fn integers_reach_the_system_in_canonical_form_through_a_server() {
    let fixture = ServerFixture::new();
    let arguments = |version: &str| {
        let mut fee = build_fee_reversal("reverse-1", "FEE-9", 75, 12);
        fee.as_object_mut().unwrap().remove("action");
        fee.to_string().replace(":75", ":7.5e1").replace(":12", &format!(":{version}"))
    };
    let call_over_mcp = |version: &str| {
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        let params = format!(
            r#"{{"_meta":{meta},"name":"reverse_fee","arguments":{}}}"#,
            arguments(version)
        );
        let request = format!(
            "{{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/call\",\"params\":{params}}}\n"
        );
        let mut command =
            fixture.workspace.build_command(&["mcp", "--server", &fixture.server.url]);
        let output = CommandOutput::capture(
            command.env("COUNTERSIGN_TOKEN", fixture.get_token(PROPOSER)),
            request,
        );
        output.parse_json()["result"]["structuredContent"].take()
    };
    let [first, second] = ["812345678901234567", "812345678901234568"].map(call_over_mcp);
    assert_eq!([&first["status"], &second["status"]], ["denied"; 2]);
    assert_ne!(first["digest"], second["digest"]);
    assert_eq!(call_over_mcp("12.0")["status"], "executed");
    let effects = fixture.workspace.list_all_effects();
    assert_eq!(effects.len(), 1);
    assert_eq!(effects[0]["arguments"]["parameters"]["amount_gbp"].to_string(), "75");
}
