//! `/openapi.json`: `openapi.toml`, and a path for each operation that declares a route.

use std::sync::{Arc, LazyLock};

use axum::extract::State;
use axum::http::StatusCode;
use serde_json::{Map, Value, json};

use super::problem::{HandlerResult, Problem, build_ok_response};
use super::state::ServerState;
use crate::kernel::{Declaration, parse_placeholder};

/// The error statuses of every route, and those of every route that needs a token.
const COMMON_STATUSES: [u16; 2] = [403, 503];
const AUTHENTICATED_STATUSES: [u16; 4] = [400, 401, 408, 429];

/// The JSON pointer to example proposals, which are removed if the workspace lacks their operation.
const PROPOSAL_EXAMPLES: &str = "/components/schemas/Proposal/anyOf/0/examples";

static BASE_DOCUMENT: LazyLock<Result<Value, toml::de::Error>> =
    LazyLock::new(|| toml::from_str(include_str!("openapi.toml")));

pub(super) async fn get_document(State(shared): State<Arc<ServerState>>) -> HandlerResult {
    let mut document = BASE_DOCUMENT.clone().map_err(|error| {
        Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "openapi", error.to_string())
    })?;
    if let Some(Value::Object(info)) = document.get_mut("info") {
        info.insert("version".into(), env!("CARGO_PKG_VERSION").into());
    }
    let config = shared.authenticator.gateway.config();
    if let Some(Value::Array(examples)) = document.pointer_mut(PROPOSAL_EXAMPLES) {
        let is_offered = |tool: &str| config.registry.get(tool).is_some();
        examples.retain(|example| example["toolName"].as_str().is_some_and(is_offered));
    }
    if let Some(Value::Object(paths)) = document.get_mut("paths") {
        for operation in config.registry.iter() {
            add_route(paths, operation.declaration());
        }
        let methods = paths.values_mut().filter_map(Value::as_object_mut).flat_map(Map::values_mut);
        methods.filter_map(Value::as_object_mut).for_each(expand_shorthand);
    }
    Ok(build_ok_response(&document))
}

/// Expands the shorthand keys of one `method`, which `openapi.toml` documents.
fn expand_shorthand(method: &mut Map<String, Value>) {
    let content = |name: &Value| {
        let name = name.as_str().unwrap_or_default();
        let kind = if name == "Problem" { "application/problem+json" } else { "application/json" };
        json!({kind: {"schema": {"$ref": format!("#/components/schemas/{name}")}}})
    };
    for (form, required) in [("takes", true), ("may_take", false)] {
        if let Some(name) = method.shift_remove(form) {
            method.insert(
                "requestBody".into(),
                json!({"required": required, "content": content(&name)}),
            );
        }
    }
    if let Some(Value::Array(names)) = method.shift_remove("with") {
        let names = names.iter().filter_map(Value::as_str);
        let shared = names.map(|name| json!({"$ref": format!("#/components/parameters/{name}")}));
        let caller = method.entry("parameters").or_insert(json!([]));
        caller
            .as_array_mut()
            .into_iter()
            .zip([shared])
            .for_each(|(caller, shared)| caller.extend(shared));
    }
    let mut problems: Vec<u16> = COMMON_STATUSES.into();
    if method.get("security") != Some(&json!([])) {
        problems.extend(AUTHENTICATED_STATUSES);
    }
    let caller =
        method.shift_remove("problems").and_then(|caller| serde_json::from_value(caller).ok());
    problems.extend::<Vec<u16>>(caller.unwrap_or_default());
    problems.sort_unstable();
    let gives = method.shift_remove("gives");
    let Value::Object(responses) = method.entry("responses").or_insert(json!({})) else { return };
    for (status, name) in gives.iter().filter_map(Value::as_object).flatten() {
        let description = if status == "202" { "It has not run, and may yet." } else { "Done." };
        responses
            .insert(status.clone(), json!({"description": description, "content": content(name)}));
    }
    for status in problems.into_iter().filter_map(|status| StatusCode::from_u16(status).ok()) {
        let mut problem = Map::from_iter([
            ("description".into(), status.canonical_reason().into()),
            ("content".into(), content(&"Problem".into())),
        ]);
        if matches!(status.as_u16(), 429 | 503) {
            let seconds = json!({"required": true, "schema": {"type": "integer"}});
            problem.insert("headers".into(), json!({"Retry-After": seconds}));
        }
        responses.entry(status.as_str()).or_insert(problem.into());
    }
}

fn add_route(paths: &mut Map<String, Value>, operation: &Declaration) {
    let Some((method, path)) = operation.method_and_path() else { return };
    let (mut body, mut parameters) = (operation.arguments.schema.clone(), Vec::new());
    for name in path.split('/').filter_map(parse_placeholder) {
        let properties = body.get_mut("properties").and_then(Value::as_object_mut);
        let schema = properties.and_then(|properties| properties.shift_remove(name));
        let schema = schema.unwrap_or_else(|| json!({"type": "string"}));
        parameters.push(json!({"name": name, "in": "path", "required": true, "schema": schema}));
        if let Some(Value::Array(required)) = body.get_mut("required") {
            required.retain(|required| required != name);
        }
    }
    // An `$id` makes the schema's `$ref`s resolve against the schema itself and not the OpenAPI
    // document.
    if let Some(schema) = body.as_object_mut().filter(|schema| schema.contains_key("$defs")) {
        schema
            .insert("$id".into(), format!("urn:countersign:{}", operation.provider_name()).into());
    }
    let described = json!({
        "operationId": operation.provider_name(),
        "summary": operation.description,
        "description": "For people only.",
        "parameters": parameters,
        "with": ["IdempotencyKey"],
        "requestBody": {"required": true, "content": {"application/json": {"schema": body}}},
        "gives": {"200": "Result", "202": "Result"},
        "problems": [404, 409, 413, 422, 424],
    });
    if let Value::Object(methods) = paths.entry(path).or_insert(json!({})) {
        methods.entry(method.to_lowercase()).or_insert(described);
    }
}
