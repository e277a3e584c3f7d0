//! `operations import --openapi`.

use countersign::gateway::ResourceText;
use countersign::kernel::Status;
use serde_json::{Value, json};

use crate::gateway::GatewayFixture;
use crate::mock::{MockServer, RecordedRequest, build_response};
use crate::support::{CommandOutput, TestWorkspace};

const TICKETS: &str = include_str!("openapi/tickets.yaml");
const SWAGGER: &str = include_str!("openapi/swagger.json");
const JSON: &str = "content-type: application/json";

struct Fixture {
    mock: MockServer,
    workspace: TestWorkspace,
}

impl Fixture {
    fn new() -> Self {
        Self { mock: MockServer::start(), workspace: TestWorkspace::new() }
    }

    fn import(&self, document: impl AsRef<[u8]>, options: &[&str]) -> CommandOutput {
        let arguments = ["operations", "import", "--openapi", "-", "--url", &self.mock.url];
        self.workspace.run(&[&arguments, options].concat(), document)
    }

    fn import_and_start_gateway(&self, document: &str) -> GatewayFixture {
        let output = self.import(document, &[]);
        assert_eq!(output.exit_code, 0, "{output:?}");
        GatewayFixture::new(&self.workspace)
    }

    /// Makes every further request succeed with `body`.
    fn serve_resource(&self, body: &Value) {
        self.mock.state().script.clear();
        for method in ["GET", "POST", "PUT", "PATCH", "DELETE"].repeat(20) {
            let reply = build_response(200, &[JSON, "etag: \"7\""], body.to_string());
            self.mock.script_reply(method, false, reply);
        }
    }

    fn list_requests(&self, method: &str) -> Vec<RecordedRequest> {
        self.mock.state().requests.iter().filter(|it| it.method == method).cloned().collect()
    }

    fn read_toml(&self, file: &str) -> Value {
        toml::from_str(&self.workspace.read_file(file)).unwrap()
    }
}

#[track_caller]
fn assert_line(output: &CommandOutput, name: &str, expected: &str) {
    let line = output.stdout.lines().find(|line| line.starts_with(&format!("{name} ")));
    assert!(line.is_some_and(|line| line.contains(expected)), "{name}: {expected}: {output:?}");
}

fn list_names(output: &CommandOutput) -> Vec<&str> {
    output.stdout.lines().filter_map(|line| line.split(' ').next()).collect()
}

/// A document with the read `ping`, a POST for each of `schemas`, and the members of `extra`.
fn build_document(schemas: Value, extra: Value) -> String {
    let mut document = json!({"openapi": "3.1.0", "info": {"title": "Test"}, "paths": {"/ping": {"get": {"operationId": "ping"}}}});
    for name in schemas.as_object().unwrap().keys() {
        let schema = json!({"$ref": format!("#/definitions/{name}")});
        let body = json!({"content": {"application/json": {"schema": schema}}});
        document["paths"][format!("/{name}")] =
            json!({"post": {"operationId": name, "requestBody": body}});
    }
    document["definitions"] = schemas;
    document.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    document.to_string()
}

#[test]
fn a_read_passes_with_its_parameters_in_their_styles() {
    let fixture = Fixture::new();
    let gateway = fixture.import_and_start_gateway(TICKETS);
    fixture.serve_resource(&json!([]));
    let arguments = json!({"labels": ["a", "b&c"], "ids": [1, 2], "filter": {"state": "on"}, "page": {"size": 5}, "top": 3, "X-Tenant": "t"});
    assert_eq!(gateway.propose("listTickets", arguments).status, Status::Executed);
    let request = fixture.list_requests("GET").remove(0);
    assert_eq!(
        request.target,
        "/v1/tickets?%24top=3&filter%5Bstate%5D=on&ids=1%2C2&labels=a&labels=b%26c&size=5"
    );
    assert_eq!(request.headers["x-tenant"], "t");
    for extra in [json!({"Sudo": "root"}), json!({"top": 0}), json!({"top": null})] {
        let mut arguments = extra.clone();
        arguments["X-Tenant"] = json!("t");
        assert_eq!(gateway.propose("listTickets", arguments).status, Status::Rejected, "{extra}");
    }
}

#[test]
fn a_post_waits_and_runs_once_with_facts_from_its_parent() {
    let fixture = Fixture::new();
    let gateway = fixture.import_and_start_gateway(TICKETS);
    fixture.serve_resource(&json!({"title": "Late", "state": "open"}));
    let pending = gateway.propose("addComment", json!({"ticket": 7, "body": {"text": "Hi"}}));
    assert_eq!((pending.status, fixture.list_requests("POST").len()), (Status::Pending, 0));
    let review = gateway.open(&pending);
    assert_eq!(review.content.as_ref().unwrap().resource, "tickets/7");
    assert_eq!(gateway.acknowledge(&review).outcome.status, Status::Executed);
    assert_eq!(fixture.list_requests("GET")[0].target, "/v1/tickets/7");
    let [request] = &fixture.list_requests("POST")[..] else { panic!("expected one POST") };
    assert_eq!((&*request.target, &*request.text), ("/v1/tickets/7/comments", r#"{"text":"Hi"}"#));
    assert!(request.headers["idempotency-key"].starts_with("exec-"));

    let output = fixture.workspace.run_successfully(&["check"]);
    for name in ["addComment", "updateTicket", "replaceTicket"] {
        assert_line(&output, name, "at most once (no version check, no deduplication, no fence)");
    }
    assert!(!output.stderr.contains("warning"), "{output:?}");
}

#[test]
fn an_update_is_bound_to_the_members_that_it_can_set() {
    let fixture = Fixture::new();
    let gateway = fixture.import_and_start_gateway(TICKETS);
    let propose_with_change = |title: &str, changed: Value| {
        fixture.serve_resource(&json!({"id": 7, "title": "Late", "views": 1}));
        let arguments = json!({"id": 7, "body": {"title": title}});
        let review = gateway.open(&gateway.propose("updateTicket", arguments));
        let text = "{\n  \"title\": \"Late\"\n}".to_owned();
        assert_eq!(review.texts.current, Some(ResourceText::Present { text }));
        fixture.serve_resource(&changed);
        gateway.acknowledge(&review).outcome.status
    };
    assert_eq!(propose_with_change("A", json!({"title": "Theirs", "views": 1})), Status::Denied);
    assert_eq!(propose_with_change("B", json!({"views": 2, "title": "Late"})), Status::Executed);
    let [request] = &fixture.list_requests("PATCH")[..] else { panic!("expected one PATCH") };
    assert_eq!(request.headers["content-type"], "application/merge-patch+json");

    // `id` is read-only, and so is neither required nor accepted.
    let build_arguments = |body| json!({"id": 7, "body": body});
    let read_only =
        gateway.propose("replaceTicket", build_arguments(json!({"id": 8, "title": "C"})));
    assert_eq!(read_only.status, Status::Rejected);
    gateway.propose_and_acknowledge(
        "replaceTicket",
        build_arguments(json!({"title": "C", "state": null})),
    );
    assert_eq!(fixture.list_requests("PUT")[0].headers["if-match"], "\"7\"");
    assert_eq!(fixture.read_toml("operations/replaceTicket.toml")["review"]["replaces"], "{body}");
}

#[test]
fn swagger_forms_and_wrapped_resources_are_mapped() {
    let fixture = Fixture::new();
    let gateway = fixture.import_and_start_gateway(SWAGGER);
    fixture.serve_resource(&json!({"data": {"name": "Rex"}}));
    let build_arguments = |tags| json!({"id": "p 1", "id_query": "q", "body": {"name": "A&B", "tags": tags, "colors": ["x", "y"]}});
    gateway.propose_and_acknowledge("post_pets_by_id", build_arguments(json!(["a", "b"])));
    let request = fixture.list_requests("POST").remove(0);
    assert_eq!(request.target, "/api/pets/p%201?id=q");
    assert_eq!(request.text, "name=A%26B&tags=a%2Cb&colors=x&colors=y");
    assert_eq!(request.headers["content-type"], "application/x-www-form-urlencoded");
    let ambiguous = gateway.propose("post_pets_by_id", build_arguments(json!(["a,b"])));
    assert_eq!(ambiguous.status, Status::Denied);

    let pending = gateway.propose("renamePet", json!({"id": "1", "body": {"name": "Max"}}));
    let text = "{\n  \"name\": \"Rex\"\n}".to_owned();
    assert_eq!(gateway.open(&pending).texts.current, Some(ResourceText::Present { text }));
}

#[test]
fn each_skipped_operation_is_named_with_its_reason() {
    let fixture = Fixture::new();
    let output = fixture.import(TICKETS, &[]);
    assert_eq!(output.exit_code, 0, "{output:?}");
    assert_line(&output, "attach", "left out: its body is multipart/form-data");
    assert_line(&output, "probe", "left out: the method HEAD");
    assert_line(&output, "listTickets", "not offered: the header parameter `Sudo`");
    let output = fixture.import(
        TICKETS.replace("{id}/files", "../files").replace("multipart/form-data", "text/plain"),
        &[],
    );
    assert_line(&output, "attach", "left out: operations/attach.toml would not load");
    assert_eq!(output.exit_code, 0, "{output:?}");
    fixture
        .import(TICKETS, &["--only", "attach", "--only", "getTicket"])
        .assert_failure(1, "1 left");
}

#[test]
fn a_recursive_schema_is_imported_and_an_unresolvable_one_is_skipped() {
    let fixture = Fixture::new();
    let build_reference = |name: &str| json!({"$ref": format!("#/definitions/{name}")});
    let schemas = json!({
        "remote": {"properties": {"a": {"$ref": format!("{}/schema.json", fixture.mock.url)}}},
        "dangling": build_reference("absent"),
        "cycle": build_reference("cycle"),
        "deep": {"$ref": "#/chain/level0"},
        "tree": {"properties": {"children": {"type": "array", "items": build_reference("tree")}}},
        "union": {"anyOf": [build_reference("union"), {"type": "string"}]},
        "pet": {"oneOf": [build_reference("cat")], "properties": {"kind": {"type": "string"}}},
        "cat": {"allOf": [build_reference("pet"), {"properties": {"lives": {"type": "integer"}}}]},
    });
    let mut chain = json!({"level60": {"type": "string"}});
    for level in 0..60 {
        let child = json!({"$ref": format!("#/chain/level{}", level + 1)});
        chain[format!("level{level}")] = json!({"properties": {"a": child, "b": child}});
    }
    let output = fixture.import(build_document(schemas, json!({"chain": chain})), &[]);
    for (name, expected) in [
        ("remote", "is outside the document and is not followed"),
        ("dangling", "#/definitions/absent has no target"),
        ("cycle", "is cyclic"),
        ("union", "is cyclic"),
        ("deep", "too large or too deep"),
    ] {
        assert_line(&output, name, expected);
    }
    assert_eq!(fixture.mock.state().connection_count, 0);
    let gateway = GatewayFixture::new(&fixture.workspace);
    for (tool, body, expected) in [
        ("tree", json!({"children": [{"children": [{}]}]}), Status::Pending),
        ("tree", json!({"children": [{"children": [{"x": 1}]}]}), Status::Rejected),
        ("pet", json!({"kind": "cat", "lives": 9}), Status::Pending),
        ("pet", json!({"legs": 4}), Status::Rejected),
    ] {
        assert_eq!(gateway.propose(tool, json!({"body": body})).status, expected, "{tool} {body}");
    }
}

#[test]
fn an_unusable_document_is_refused_and_nothing_is_written() {
    let fixture = Fixture::new();
    let aliases: String = (1..30)
        .map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1))
        .collect();
    for (document, expected) in [
        (" ".repeat((64 << 20) + 1), "larger than 64 MiB"),
        ("[".repeat(100_000), "more than 128 levels"),
        (format!("a: {}", "[".repeat(100_000)), "as YAML"),
        (format!("a0: &a0 [x]\n{aliases}"), "as YAML"),
        ("{\"openapi\": \"3.0.0\",\n}".into(), "line 2"),
        ("<html></html>".into(), "not an OpenAPI document"),
        ("swagger: '1.2'".into(), "has version 1.2"),
        ("openapi: 3.1.0".into(), "has no operations"),
    ] {
        fixture.import(document, &[]).assert_failure(1, expected);
    }
    fixture.import(TICKETS, &["--only", "getTiket"]).assert_failure(1, "did you mean `getTicket`");
    fixture.import(TICKETS, &["--tag", "none"]).assert_failure(1, "with the tag `none`");
    fixture.import(TICKETS, &["--path", "/tick"]).assert_failure(1, "with the path `/tick`");
    fixture.import(TICKETS, &["--only", "probe"]).assert_failure(1, "nothing was written");
    assert!(!fixture.workspace.directory().join("connectors").exists());
}

#[test]
fn selections_accumulate_and_edits_are_kept() {
    let fixture = Fixture::new();
    let output = fixture.import(TICKETS, &["--only", "getTicket", "--tag", "comments"]);
    assert_eq!(list_names(&output), ["getTicket", "addComment"]);
    let output = fixture.import(TICKETS, &["--path", "/tickets/{ticket}/comments/"]);
    assert_eq!(list_names(&output), ["listComments", "addComment"]);
    assert_line(&output, "addComment", "unchanged");

    let workspace = &fixture.workspace;
    workspace.replace_in_file("operations/addComment.toml", "Add a comment", "Reply");
    std::fs::remove_file(workspace.directory().join("operations/listComments.toml")).unwrap();
    let changed = TICKETS.replace("Add a comment", "Comment").replace("Get a ticket", "Read it");
    let output = fixture.import(&changed, &[]);
    assert_line(&output, "getTicket", "updated to its new definition");
    assert_line(&output, "addComment", "compare operations/addComment.toml.new");
    assert_line(&output, "listComments", "was removed");
    assert_line(&output, "updateTicket", "added");
    assert_eq!(fixture.read_toml("operations/addComment.toml")["description"], "Reply");
    let output =
        fixture.import(changed.replace("updateTicket", "edit"), &["--reset", "addComment"]);
    assert_line(&output, "updateTicket", "the document no longer has it");
    assert_eq!(fixture.read_toml("operations/addComment.toml")["description"], "Comment");
    let policy_count = std::fs::read_dir(workspace.directory().join("policy")).unwrap().count();
    assert_eq!(policy_count, 4 + 2);
}

#[test]
fn security_schemes_become_credentials() {
    let token_url = "https://login.example/token";
    let flows = json!({"clientCredentials": {"tokenUrl": token_url}});
    let schemes = json!({
        "bearer": {"type": "http", "scheme": "Bearer"},
        "basic": {"type": "http", "scheme": "basic"},
        "key": {"type": "apiKey", "in": "header", "name": "X-Key"},
        "query": {"type": "apiKey", "in": "query", "name": "key"},
        "oauth": {"type": "oauth2", "flows": flows},
    });
    let format_variable = |suffix| format!("COUNTERSIGN_API_TEST_{suffix}");
    let build_headers =
        |prefix, variable: &str| json!({"Authorization": {"prefix": prefix, "env": variable}});
    let oauth = json!({"token_url": token_url, "client_id": "me", "client_secret": {"env": format_variable("CLIENT_SECRET")}, "scopes": ["read"]});
    for (security, options, table, expected) in [
        (
            json!([{"basic": []}, {"bearer": []}]),
            vec![],
            "headers",
            build_headers("Bearer ", &format_variable("TOKEN")),
        ),
        (
            json!([{"query": []}, {"basic": []}]),
            vec![],
            "headers",
            build_headers("Basic ", &format_variable("LOGIN")),
        ),
        (
            json!([{"key": []}]),
            vec!["--token-env", "KEY"],
            "headers",
            json!({"X-Key": {"env": "KEY"}}),
        ),
        (json!([{"oauth": ["read"]}]), vec!["--client-id", "me"], "oauth", oauth),
        (
            json!([{"oauth": []}]),
            vec!["--token-env", "T"],
            "headers",
            build_headers("Bearer ", "T"),
        ),
        (json!([{}, {"bearer": []}]), vec![], "headers", json!({})),
        (json!([{"query": []}]), vec![], "headers", json!({})),
    ] {
        let fixture = Fixture::new();
        let extra = json!({"security": security, "components": {"securitySchemes": schemes}});
        let output = fixture.import(build_document(json!({}), extra), &options);
        assert_eq!(fixture.read_toml("connectors/test.toml")[table], expected, "{output:?}");
        let is_unusable = security == json!([{"query": []}]);
        assert_eq!(output.stderr.contains("No security scheme"), is_unusable, "{output:?}");
    }
}

#[test]
fn text_of_the_document_is_escaped_in_files_and_in_the_report() {
    let fixture = Fixture::new();
    let text = "x\"\"\"'''\nwrites = false\u{1b}[2J\u{7f}{$version}";
    let tool = format!("../{text}");
    let operation = json!({"operationId": tool, "summary": text, "parameters": [{"name": text, "in": "query"}]});
    let extra = json!({"info": {"title": text}, "paths": {"/a": {"delete": operation}}});
    let output = fixture.import(build_document(json!({}), extra), &[]);
    assert_eq!(output.exit_code, 0, "{output:?}");
    assert!(!output.stdout.contains('\u{1b}') && !output.stderr.contains('\u{1b}'), "{output:?}");
    let outcome = GatewayFixture::new(&fixture.workspace).propose(&tool, json!({}));
    assert_eq!(outcome.status, Status::Pending);
}

#[test]
fn a_large_schema_keeps_its_constraints_and_only_its_outer_descriptions() {
    let fixture = Fixture::new();
    let field = json!({"type": "string", "maxLength": 1, "description": "inner ".repeat(100)});
    let fields: Value = (0..40).map(|index| (format!("field{index}"), field.clone())).collect();
    let schemas =
        json!({"create": {"properties": {"spec": {"description": "outer", "properties": fields}}}});
    let gateway = fixture.import_and_start_gateway(&build_document(schemas, json!({})));
    let text = fixture.workspace.read_file("operations/create.toml");
    assert!(text.contains("outer") && !text.contains("inner"), "{text}");
    for (value, expected) in [("a", Status::Pending), ("ab", Status::Rejected)] {
        let outcome = gateway.propose("create", json!({"body": {"spec": {"field7": value}}}));
        assert_eq!(outcome.status, expected);
    }
}

#[test]
fn a_document_cannot_select_the_credential_of_another_connector() {
    let fixture = Fixture::new();
    let other = "kind = 'http'\nurl = 'http://127.0.0.1:1'\nheaders.Key.env = 'COUNTERSIGN_API_TEST_API_TOKEN'";
    std::fs::create_dir(fixture.workspace.directory().join("connectors")).unwrap();
    fixture.workspace.write_file("connectors/test-api.toml", other);
    let schemes = json!({"key": {"type": "apiKey", "in": "header", "name": "Api-Token"}});
    let extra = json!({"security": [{"key": []}], "components": {"securitySchemes": schemes}});
    let output = fixture.import(build_document(json!({}), extra), &[]);
    assert!(output.stderr.contains("in every tenant"), "{output:?}");
    let settings = fixture.read_toml("connectors/test.toml");
    assert_eq!(settings["headers"]["Api-Token"]["env"], "COUNTERSIGN_API_TEST_API_TOKEN_2");
}

#[test]
fn a_read_cannot_leave_the_base_path_or_replace_its_method() {
    let build_read =
        |id: &str, parameters| json!({"get": {"operationId": id, "parameters": parameters}});
    let paths = json!({
        "/%2e%2E/admin": build_read("encoded", json!([])),
        "/.\t./admin": build_read("tab", json!([])),
        "/a": build_read("header", json!([{"name": "X-HTTP-Method-Override", "in": "header", "required": true}])),
        "/b": build_read("query", json!([{"name": "_method", "in": "query"}])),
        "/c": build_read(&"x".repeat(2000), json!([])),
        "/d": build_read("many", json!(vec![json!({"name": "a", "in": "query"}); 1001])),
    });
    let output = Fixture::new().import(build_document(json!({}), json!({"paths": paths})), &[]);
    for (name, expected) in [
        ("encoded", "or .. of its own"),
        ("tab", "or .. of its own"),
        ("header", "it can replace the request's method"),
        ("query", "not offered: the query parameter `_method`"),
        ("get_c", "added"),
        ("many", "more than 1000 parameters"),
    ] {
        assert_line(&output, name, expected);
    }
}

#[test]
fn an_update_with_an_open_body_is_bound_to_every_member() {
    let fixture = Fixture::new();
    let schema = json!({"properties": {"title": {"type": "string"}}, "additionalProperties": {"type": "string"}});
    let content = json!({"content": {"application/json": {"schema": schema}}});
    let item = json!({"get": {"responses": {"200": content}}, "patch": {"operationId": "update", "requestBody": content}});
    let document = build_document(json!({}), json!({"paths": {"/items/{id}": item}}));
    let gateway = fixture.import_and_start_gateway(&document);
    fixture.serve_resource(&json!({"title": "Late", "color": "red"}));
    let review =
        gateway.open(&gateway.propose("update", json!({"id": "1", "body": {"color": "blue"}})));
    assert!(
        matches!(&review.texts.current, Some(ResourceText::Present { text }) if text.contains("red"))
    );
    fixture.serve_resource(&json!({"title": "Late", "color": "green"}));
    assert_eq!(gateway.acknowledge(&review).outcome.status, Status::Denied);
}
