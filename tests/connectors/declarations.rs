//! What `tools` prints for real servers' schemas and names, against the providers' rules.

use countersign::internal::{includes_type, visit_subschemas};
use countersign::kernel::Status;
use regex::Regex;
use serde_json::{Value, json};

use crate::arguments::import_tools;
use crate::gateway::GatewayFixture;
use crate::mock::build_read_tool;
use crate::support::TestWorkspace;

/// Each format, with the pointers to a declaration's name and schema.
const FORMATS: [(&str, &str, &str); 4] = [
    ("openai", "/function/name", "/function/parameters"),
    ("responses", "/name", "/parameters"),
    ("anthropic", "/name", "/input_schema"),
    ("mcp", "/name", "/inputSchema"),
];

/// The name and schema of each tool in `FORMATS[index]`, once all pass that provider's rules.
fn get_valid_declarations(workspace: &TestWorkspace, index: usize) -> Vec<(String, Value)> {
    let (format, name_pointer, schema_pointer) = FORMATS[index];
    let valid_name = Regex::new("^[a-zA-Z0-9_-]{1,64}$").unwrap();
    let valid_property = Regex::new("^[a-zA-Z0-9_.-]{1,64}$").unwrap();
    let check = |tool: &Value| {
        let name = tool.pointer(name_pointer).unwrap().as_str().unwrap();
        let mut schema = tool.pointer(schema_pointer).unwrap().clone();
        assert!(valid_name.is_match(name) && schema["type"] == "object", "{tool}");
        for keyword in ["anyOf", "oneOf", "allOf", "enum", "const", "not"] {
            assert!(schema.get(keyword).is_none(), "{tool}");
        }
        for (property, subschema) in schema["properties"].as_object().unwrap() {
            assert!(
                subschema.is_object() && (index < 2 || valid_property.is_match(property)),
                "{tool}"
            );
        }
        let description = tool["function"]["description"].as_str().unwrap_or_default();
        assert!(description.chars().count() <= 1024);
        visit_subschemas(&mut schema, &mut |subschema| {
            assert!(!includes_type(subschema, "array") || subschema["items"].is_object(), "{tool}");
            assert!(
                subschema
                    .get("pattern")
                    .and_then(Value::as_str)
                    .is_none_or(|text| !text.contains("\\p{"))
            );
        });
        jsonschema::draft202012::new(&schema).unwrap();
        (name.to_owned(), schema)
    };
    workspace
        .run_successfully(&["tools", "--format", format])
        .parse_json()
        .as_array()
        .unwrap()
        .iter()
        .map(check)
        .collect()
}

fn find_schema<'a>(declarations: &'a [(String, Value)], name: &str) -> &'a Value {
    &declarations.iter().find(|(declared, _)| declared == name).unwrap().1
}

#[test]
fn every_imported_schema_is_declared_validly_and_admits_what_the_gateway_accepts() {
    let cases: Vec<Value> = serde_json::from_str(include_str!("schemas.json")).unwrap();
    let description = "Löscht alles. ".repeat(200) + "THE END";
    let to_tool = |case: &Value| json!({"name": case["name"], "inputSchema": case["schema"], "description": description});
    let (_server, workspace) = import_tools(cases.iter().map(to_tool).collect());
    let by_format = [0, 1, 2, 3].map(|index| get_valid_declarations(&workspace, index));
    for case in &cases {
        let schema = find_schema(&by_format[0], case["name"].as_str().unwrap());
        assert!(schema["description"].as_str().unwrap().ends_with("THE END"));
        for arguments in case["accepts"].as_array().unwrap() {
            assert!(jsonschema::is_valid(schema, arguments), "{schema} {arguments}");
        }
    }
    let union = find_schema(&by_format[2], "union_at_the_top");
    assert_eq!(union["required"], json!(["action"]));
    assert!(union["description"].as_str().unwrap().contains("anyOf"));
}

#[test]
fn an_own_schema_of_an_older_draft_is_declared_in_2020_12_and_enforced_whole() {
    let (server, workspace) = import_tools(vec![build_read_tool("old", json!({}))]);
    let schema = json!({
        "$schema": "http://json-schema.org/draft-04/schema#",
        "type": "object", "additionalProperties": false, "not": {"required": ["n", "word"]},
        "properties": {
            "n": {"type": "integer", "minimum": 0, "exclusiveMinimum": true},
            "word": {"type": "string", "pattern": "^\\p{L}+$"},
            "pair": {"type": "array", "items": [{"type": "string"}], "additionalItems": false},
            "$count": {"$ref": "#/properties/n"}, "$$count": {"$ref": "#/properties/$count"},
        },
    });
    let mut operation: toml::Table = workspace.read_file("operations/old.toml").parse().unwrap();
    operation["arguments"]["schema"] = schema.to_string().into();
    workspace.write_file("operations/old.toml", operation.to_string());
    for index in 0..FORMATS.len() {
        let declarations = get_valid_declarations(&workspace, index);
        assert_eq!(find_schema(&declarations, "old")["properties"]["n"]["exclusiveMinimum"], 0);
    }
    let gateway = GatewayFixture::new(&workspace);
    for arguments in
        [json!({"n": 1, "word": "é"}), json!({"word": "1"}), json!({"pair": ["a", "b"]})]
    {
        assert_eq!(gateway.propose("old", arguments).status, Status::Rejected);
    }
    gateway.propose("old", json!({"word": "é"}));
    assert_eq!(server.state().calls.len(), 1);
}

#[test]
fn long_and_non_latin_names_are_distinct_stable_and_accepted_back() {
    let prefix =
        "list_the_protection_rules_of_every_branch_in_every_repository_of_the_organization";
    let names = [
        format!("{prefix}_a"),
        format!("{prefix}_b"),
        "读取文件".into(),
        "写入文件".into(),
        "🚀".into(),
        "café.list".into(),
    ];
    let (server, workspace) =
        import_tools(names.iter().map(|name| build_read_tool(name, json!({}))).collect());
    let gateway = GatewayFixture::new(&workspace);
    let declared: Vec<_> =
        get_valid_declarations(&workspace, 0).into_iter().map(|(name, _)| name).collect();
    assert!(declared.contains(&"caf__list".into()), "{declared:?}");
    assert!(declared.contains(&"Du_Qu_Wen_Jian_407dd16f".into()), "{declared:?}");
    for name in &declared {
        gateway.propose(name, json!({}));
    }
    let called: Vec<_> = server.state().calls.iter().map(|call| call["name"].clone()).collect();
    assert!(called.len() == names.len() && names.iter().all(|name| called.contains(&json!(name))));
    // The spelling of version 0.1.0 works where it fits only one tool.
    assert_eq!(gateway.propose("_", json!({})).status, Status::Executed);
    assert_eq!(gateway.propose("____", json!({})).status, Status::Rejected);
}

#[test]
fn an_argument_name_that_anthropic_refuses_has_an_alias_that_the_server_never_sees() {
    let names = ["$top", "filter[id]", "filter_id", "名前", &"n".repeat(70)];
    let mut declared = build_read_tool(
        "list",
        names.iter().map(|name| (*name, json!({"type": "integer"}))).collect(),
    );
    declared["inputSchema"]["required"] = json!(names);
    let (server, workspace) = import_tools(vec![declared]);
    let schema = find_schema(&get_valid_declarations(&workspace, 2), "list").clone();
    let aliases = schema["properties"].as_object().unwrap().keys();
    let mut aliased: Value = aliases.zip(0..).map(|(alias, index)| (alias, json!(index))).collect();
    let original: Value =
        names.iter().zip(0..).map(|(name, index)| (*name, json!(index))).collect();
    assert!(jsonschema::is_valid(&schema, &aliased), "{schema}");
    let gateway = GatewayFixture::new(&workspace);
    assert_eq!(
        gateway.propose("list", aliased.clone()).digest,
        gateway.propose("list", original.clone()).digest
    );
    aliased["$top"] = 9.into();
    assert_eq!(gateway.propose("list", aliased).reason_code, "proposal.parse.duplicate-key");
    let calls = server.state().calls.clone();
    assert!(calls.len() == 2 && calls.iter().all(|call| call["arguments"] == original));
}
