//! Arguments as models write them: absent, as floats, beyond 2^53, and in declared formats.

use countersign::kernel::Status;
use serde_json::{Value, json};

use crate::gateway::{GatewayFixture, run_import};
use crate::mock::{MockServer, build_read_tool, build_tool};
use crate::support::{ASSISTANT, TestWorkspace};

/// A workspace in which `tools` are imported.
pub fn import_tools(tools: Vec<Value>) -> (MockServer, TestWorkspace) {
    let (server, workspace) = (MockServer::start(), TestWorkspace::new());
    server.state().tools = tools;
    let output = run_import(&workspace, &server, &[]);
    assert_eq!(output.exit_code, 0, "{output:?}");
    workspace.raise_limits();
    (server, workspace)
}

/// Submits one plain call for each text, which is the JSON source of its arguments.
fn submit_calls(workspace: &TestWorkspace, tool: &str, arguments: &[&str]) -> Vec<Value> {
    let to_line =
        |text| format!("{{\"type\":\"call\",\"name\":\"{tool}\",\"arguments\":{text}}}\n");
    let input: String = arguments.iter().map(to_line).collect();
    workspace.run(&["submit", "--as", ASSISTANT], input).parse_json_lines()
}

/// The JSON source of the arguments of each call that reached `server`, sorted.
fn list_received(server: &MockServer) -> Vec<String> {
    let calls = server.state().calls.clone();
    let mut received: Vec<_> = calls.iter().map(|call| call["arguments"].to_string()).collect();
    received.sort();
    received
}

#[test]
fn blank_null_and_absent_arguments_are_an_empty_object_in_every_shape() {
    let required = json!({"name": "find", "inputSchema": {"type": "object", "required": ["q"]}});
    let (server, workspace) = import_tools(vec![build_read_tool("ping", json!({})), required]);
    let shapes = [
        r#"{"type":"function","id":"ID","function":{"name":"ping"FIELD}}"#,
        r#"{"type":"function_call","call_id":"ID","name":"ping"FIELD}"#,
        r#"{"type":"tool_use","id":"ID","name":"ping"FIELD}"#,
        r#"{"type":"call","name":"ping"FIELD}"#,
        r#"{"schemaVersion":1,"proposalId":"ID","modelId":"m","toolName":"ping"FIELD}"#,
    ];
    let mut input = String::new();
    for shape in shapes {
        let name = if shape.contains("tool_use") { "input" } else { "arguments" };
        let fields = ["\"\"", "\" \\n\"", "null"].map(|value| format!(",\"{name}\":{value}"));
        for field in fields.iter().map(String::as_str).chain([""]) {
            input += &(shape.replace("FIELD", field).replace("ID", &format!("k{}x", input.len()))
                + "\n");
        }
    }
    assert_eq!(workspace.run(&["submit", "--as", ASSISTANT], input).exit_code, 0);
    assert_eq!(list_received(&server), ["{}"; 20]);
    let results = submit_calls(&workspace, "find", &["\"\""]);
    assert_eq!(results[0]["reasonCode"], "proposal.schema.missing-argument");
}

#[test]
fn a_whole_float_is_an_integer_wherever_the_schema_declares_one() {
    let integer = json!({"type": "integer"});
    let mut declared = build_read_tool(
        "count",
        json!({
            "a": integer, "b": {"anyOf": [integer, {"type": "null"}]}, "c": {"type": ["integer", "string"]},
            "d": {"$ref": "#/$defs/Node"}, "e": {"enum": [30]}, "f": {"type": "number"},
            "g": {"type": "object", "additionalProperties": {"type": "array", "items": integer}},
        }),
    );
    declared["inputSchema"]["$defs"] =
        json!({"Node": {"properties": {"n": integer, "next": {"$ref": "#/$defs/Node"}}}});
    let (server, workspace) = import_tools(vec![declared]);
    workspace.replace_in_file(
        "policy/mock-server.reads.cedar",
        "resource);",
        "resource) when { context.arguments has a && context.arguments.a == 30 };",
    );
    let template =
        r#"{"a":N,"b":N,"c":N,"d":{"next":{"next":{"next":{"n":N}}}},"e":N,"f":2.0,"g":{"k":[N]}}"#;
    let texts = ["30", "30.0", "3e1", "300E-1"].map(|number| template.replace('N', number));
    let results = submit_calls(&workspace, "count", &texts.each_ref().map(String::as_str));
    assert!(results.iter().all(|result| result["digest"] == results[0]["digest"]), "{results:?}");
    assert_eq!(list_received(&server), [texts[0].as_str(); 4]);
}

#[test]
fn a_64_bit_integer_is_sent_exactly_and_has_its_own_digest() {
    let properties = json!({"id": {"type": "integer"}, "note": {"type": "string"}});
    let (server, workspace) = import_tools(vec![build_tool("delete", properties)]);
    // The policy reads another argument, so an id beyond Cedar's `Long` does not affect it.
    workspace.replace_in_file(
        "policy/mock-server.writes.cedar",
        "resource);",
        "resource) unless { context.arguments has note };",
    );
    let ids = [
        "-9223372036854775808",
        "18446744073709551615",
        "812345678901234567",
        "812345678901234568",
    ];
    let texts = ids.map(|id| format!("{{\"id\":{id}}}"));
    let results = submit_calls(&workspace, "delete", &texts.each_ref().map(String::as_str));
    assert_ne!(results[2]["digest"], results[3]["digest"]);
    let as_float = submit_calls(&workspace, "delete", &[r#"{"id":8.12345678901234568e17}"#]);
    assert_eq!(as_float[0]["digest"], results[3]["digest"]);
    let gateway = GatewayFixture::new(&workspace);
    for result in results {
        let outcome =
            gateway.acknowledge(&gateway.open(&serde_json::from_value(result).unwrap())).outcome;
        assert_eq!(outcome.status, Status::Executed);
    }
    assert_eq!(list_received(&server), texts);
}

#[test]
fn bounds_in_schemas_policies_and_scopes_distinguish_neighbouring_64_bit_integers() {
    let properties = json!({"id": {"type": "integer", "maximum": 812345678901234569_i64}});
    let (server, workspace) = import_tools(vec![build_read_tool("fetch", properties)]);
    let condition = "resource) when { context.arguments has id && context.arguments.id != 812345678901234566 };";
    workspace.replace_in_file("policy/mock-server.reads.cedar", "resource);", condition);
    let scope = "[agents.case-assistant.scope]\nparameters.fetch.id = { min = 0.5, max = 812345678901234567 }";
    workspace.write_file(
        "principals.toml",
        format!("{}\n{scope}", workspace.read_file("principals.toml")),
    );
    let texts = [66, 67, 68, 70].map(|end| format!("{{\"id\":8123456789012345{end}}}"));
    let results = submit_calls(&workspace, "fetch", &texts.each_ref().map(String::as_str));
    let statuses: Vec<_> = results.iter().map(|result| &result["status"]).collect();
    assert_eq!(statuses, ["denied", "executed", "denied", "rejected"]);
    assert_eq!(list_received(&server), [texts[1].as_str()]);
}

#[test]
fn a_number_that_would_lose_digits_is_rejected() {
    let (server, workspace) =
        import_tools(vec![build_read_tool("store", json!({"text": {}, "n": {}}))]);
    let to_text = |number: &str| format!(r#"{{"text":["1.5 \"2e3\\",7,-0.25],"n":{number}}}"#);
    for number in [
        "18446744073709551616",
        "-9223372036854775809",
        "1e30",
        "9007199254740993.5",
        "30.000000000000000001",
        "0.123456789012345678",
        "1e-400",
    ] {
        let result = submit_calls(&workspace, "store", &[&to_text(number)]).remove(0);
        assert!(result["message"].as_str().unwrap().contains("cannot be kept exactly"), "{result}");
    }
    submit_calls(&workspace, "store", &[&to_text("0.30000000000000004")]);
    assert_eq!(list_received(&server), [to_text("0.30000000000000004")]);
}

#[test]
fn formats_are_enforced_and_a_servers_own_format_still_loads() {
    let cases = [
        ("email", json!("ann@example.com"), json!("ann")),
        ("date-time", json!("2030-01-15T12:00:00Z"), json!("tomorrow")),
        ("idn-hostname", json!("bücher.example"), json!("a b")),
        ("uuid", json!("00000000-0000-4000-8000-000000000000"), json!("0")),
        ("int32", json!(-2147483648_i64), json!(2147483648_i64)),
    ];
    let to_schema = |format| json!({"type": ["string", "integer"], "format": format});
    let formats = cases.iter().map(|case| case.0).chain(["directory-path"]);
    let properties = formats.map(|format| (format, to_schema(format))).collect();
    let (server, workspace) = import_tools(vec![build_read_tool("send", properties)]);
    for draft in ["", "\"$schema\": \"http://json-schema.org/draft-07/schema#\", "] {
        workspace.replace_in_file("operations/send.toml", "\"type\"", &format!("{draft}\"type\""));
        let gateway = GatewayFixture::new(&workspace);
        for (format, valid, invalid) in &cases {
            let statuses = [valid, invalid]
                .map(|value| gateway.propose("send", json!({*format: value})).status);
            assert_eq!(statuses, [Status::Executed, Status::Rejected], "{format}");
        }
    }
    assert_eq!(server.state().calls.len(), 2 * cases.len());
}

#[test]
fn has_is_checked_against_the_record_that_it_tests() {
    let properties = json!({
        "budget": {"type": "number"}, "id": {"type": ["string", "integer"]},
        "options": {"properties": {"depth": {"type": "integer"}, "version": {"enum": ["a"]}}},
    });
    let (server, workspace) = import_tools(vec![build_read_tool("spend", properties)]);
    let write_policy = |condition: &str| {
        let rule = format!(
            "permit (principal, action, resource) unless {{ context.warnings > 0 || {condition} }};"
        );
        workspace.write_file("policy/spend.cedar", rule);
    };
    for (condition, expected) in [
        (
            "(context.arguments has budget && context.arguments.budget > 100)",
            "x.greaterThan(decimal(\"1000.00\"))",
        ),
        ("context.arguments has id", "its type is the list"),
        ("context has arguments.options.version", "it has `enum` and no `type`"),
        ("context.arguments has depth", "only the arguments that the schema names"),
        ("context.arguments has Options", "did you mean `options`?"),
        ("resource.facts has tenant", "no such fact"),
        ("principal has purpose", "`principal`: it has no such attribute"),
        ("context.requester has version", "`context.requester`"),
        ("(context has agent && context.agent has tenant)", "`context.agent`"),
        ("context has serial", "`context`"),
        ("{a: context.arguments}.a has roles", "`context.arguments`"),
        ("(if context.acknowledged then resource else resource) has budget", "`resource`"),
        ("Person::\"analyst-17\" has found", "`Person`"),
        ("principal.hasTag(\"a\")", "no entity has tags"),
    ] {
        write_policy(condition);
        workspace.run(&["check"], "").assert_failure(1, expected);
        workspace.run(&["submit", "--as", ASSISTANT], r#"{"action":"spend","budget":5000}"#);
    }
    assert!(server.state().calls.is_empty());
    write_policy("(context.arguments has options.depth && context.arguments.options.depth > 1)");
    submit_calls(
        &workspace,
        "spend",
        &[r#"{"options":{"depth":2}}"#, r#"{"options":{"depth":1}}"#],
    );
    assert_eq!(list_received(&server), [r#"{"options":{"depth":1}}"#]);
}
