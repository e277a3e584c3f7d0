//! Maps one endpoint to the content of its operation file.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::body::Encoding;
use super::document::{Document, get_string, is_true, truncate_text};
use super::endpoint::Endpoint;
use super::facts::{FactsPlan, FactsSources};
use super::request::{BODY_ARGUMENT, RequestTemplate};
use super::schema::{SchemaConverter, remove_nested_descriptions, remove_null};
use crate::connector::mcp::schema::ClosedSchema;
use crate::kernel::Digest;
use crate::workspace::setup::generated::OperationSource;

/// With its ellipsis, a description stays within OpenAI's limit of 1,024 characters.
const MAX_DESCRIPTION_LENGTH: usize = 1000;
const MAX_SUMMARY_LENGTH: usize = 120;
/// A larger schema keeps only the descriptions of its arguments and of their own properties.
const MAX_DESCRIBED_SCHEMA_BYTES: usize = 16 << 10;
/// The limit of one operation's schema, as compact JSON.
const MAX_SCHEMA_BYTES: usize = 1 << 20;
/// The limit of all the schemas of one import. One that is refused counts as [`MAX_SCHEMA_BYTES`].
const MAX_TOTAL_SCHEMA_BYTES: usize = 64 << 20;

/// The content of one operation file, and the clauses for its line in the report.
pub(super) struct MappedOperation {
    pub source: OperationSource,
    pub notes: Vec<String>,
}

/// Maps the endpoints of one document.
pub(super) struct OperationMapper<'a> {
    document: &'a Document,
    credential_headers: HashSet<String>,
    facts_sources: FactsSources<'a>,
    converter: SchemaConverter<'a>,
    total_schema_bytes: usize,
}

impl<'a> OperationMapper<'a> {
    pub fn new(document: &'a Document, endpoints: &'a [Endpoint<'a>]) -> Self {
        let credential_headers = super::connector::list_credential_headers(document);
        Self {
            document,
            facts_sources: FactsSources::new(document, endpoints, &credential_headers),
            credential_headers,
            converter: SchemaConverter::new(document),
            total_schema_bytes: 0,
        }
    }

    /// Fails if the endpoints that were mapped so far exceed the limit of one import.
    pub fn check_total_size(&self) -> Result<(), String> {
        (self.total_schema_bytes <= MAX_TOTAL_SCHEMA_BYTES).ok_or(format!(
            "the operations' schemas are larger than {} MiB in all; select fewer with --only, --tag or --path",
            MAX_TOTAL_SCHEMA_BYTES >> 20
        ))
    }

    /// The error is the reason why `endpoint` is left out.
    pub fn map_endpoint(&mut self, endpoint: &Endpoint<'_>) -> Result<MappedOperation, String> {
        let mut request =
            RequestTemplate::build(self.document, endpoint, &self.credential_headers)?;
        let reads = endpoint.method == "get";
        let facts = (!reads).then(|| self.facts_sources.plan(endpoint, &request)).flatten();
        request.add_if_match(facts.as_ref().is_some_and(|facts| facts.has_etag));
        let (schema, schema_text) = self.convert_schema(&request)?;

        let mut notes = Vec::from_iter(facts.as_ref().and_then(describe_facts));
        if !request.omitted_inputs.is_empty() {
            notes.push(format!("not offered: {}", request.omitted_inputs.join(", ")));
        }
        let top_level_keys = match &facts {
            // A change of the parent is not one that this write would overwrite.
            Some(FactsPlan { is_own_path: false, .. }) if endpoint.method != "post" => {
                "on_change = \"review\"\n".into()
            }
            _ => String::new(),
        };
        let FactsPlan { declarations, request: facts_request, review, .. } =
            facts.unwrap_or_default();
        let tables = [
            format_table("facts", &declarations),
            format_table("review", &review),
            format_table("http.facts", &facts_request),
            format_table("http.call", &build_call_table(endpoint, &request)),
        ]
        .concat();
        let (description, consequence) = describe_endpoint(endpoint);
        let parts = [&description, &consequence, &schema_text, &tables].map(String::as_bytes);
        let source = OperationSource {
            definition: Digest::from_fields("openapi operation", &parts),
            description,
            consequence,
            reads,
            top_level_keys,
            resource: build_resource_template(&request.path),
            schema,
            tables,
        };
        Ok(MappedOperation { source, notes })
    }

    /// Returns the closed schema of the arguments of `request`, and its JSON text.
    fn convert_schema(
        &mut self,
        request: &RequestTemplate,
    ) -> Result<(ClosedSchema, String), String> {
        let converted = self.converter.convert(request.build_schema());
        if converted.as_ref().is_err_and(|reason| !reason.contains("`$ref`")) {
            self.total_schema_bytes += MAX_SCHEMA_BYTES;
        }
        let mut closed = converted?;
        let properties = closed.schema.get_mut("properties").and_then(Value::as_object_mut);
        for (name, schema) in properties.into_iter().flatten() {
            if request.parameter_schemas.contains_key(name) {
                remove_null(schema);
            }
            // A part of a resource needs a single type.
            if request.path.contains(&format!("{{{name}}}")) && get_string(schema, "type").is_none()
            {
                let description = schema.get("description").cloned();
                *schema =
                    json!({"type": "string", "description": description.unwrap_or(json!(""))});
            }
        }
        let mut text = closed.schema.to_string();
        self.total_schema_bytes += text.len().min(MAX_SCHEMA_BYTES);
        if text.len() > MAX_DESCRIBED_SCHEMA_BYTES {
            remove_nested_descriptions(&mut closed.schema, 2);
            text = closed.schema.to_string();
        }
        if text.len() > MAX_SCHEMA_BYTES {
            return Err(format!("its schema is larger than {} MiB", MAX_SCHEMA_BYTES >> 20));
        }
        Ok((closed, text))
    }
}

/// The path up to its last parameter, so that an item and its collections are one resource.
fn build_resource_template(path: &str) -> Option<String> {
    let (head, _) = path.rsplit_once('}')?;
    Some(format!("{}}}", head.trim_start_matches('/')).replace("}{", "}/{"))
}

fn build_call_table(endpoint: &Endpoint<'_>, request: &RequestTemplate) -> Map<String, Value> {
    let mut table = Map::from_iter([
        ("method".into(), endpoint.method.to_uppercase().into()),
        ("path".into(), request.path.as_str().into()),
        ("query".into(), request.query.clone().into()),
        ("query_styles".into(), request.query_styles.clone().into()),
        ("headers".into(), request.headers.clone().into()),
    ]);
    let placeholder = Value::from(format!("{{{BODY_ARGUMENT}}}"));
    match request.body.as_ref().map(|body| &body.encoding) {
        Some(Encoding::Form(styles)) => table
            .extend([("form".into(), placeholder), ("form_styles".into(), styles.clone().into())]),
        Some(_) => table.extend([("body".into(), placeholder)]),
        None => {}
    }
    table
}

/// Returns the description for a model, and the consequence for a reviewer.
fn describe_endpoint(endpoint: &Endpoint<'_>) -> (String, String) {
    let call = format!("{} {}", endpoint.method.to_uppercase(), endpoint.path);
    let texts = ["summary", "description"].map(|key| get_string(endpoint.operation, key));
    let mut texts: Vec<_> =
        texts.into_iter().flatten().map(str::trim).filter(|text| !text.is_empty()).collect();
    texts.dedup();
    let first_sentence = texts.first().and_then(|text| text.lines().next()?.split(". ").next());
    let consequence = match first_sentence.map(|text| text.trim_end_matches('.')) {
        Some(text) => format!("{} ({call}).", truncate_text(text, MAX_SUMMARY_LENGTH)),
        None => format!("Sends {call}."),
    };
    if texts.is_empty() {
        texts.push(&call);
    }
    if is_true(endpoint.operation, "deprecated") {
        texts.insert(0, "Deprecated.");
    }
    (truncate_text(&texts.join("\n\n"), MAX_DESCRIPTION_LENGTH), consequence)
}

fn describe_facts(facts: &FactsPlan) -> Option<String> {
    let path = facts.request.get("path")?.as_str()?;
    let diff = if facts.review.is_empty() { "" } else { " and diff" };
    Some(format!("facts{diff} from GET {path}"))
}

/// Formats a TOML table. A nested table is written as dotted keys, so an empty one is omitted.
fn format_table(name: &str, table: &Map<String, Value>) -> String {
    let mut lines = String::new();
    for (key, value) in table {
        let key = format_key(key);
        match value {
            Value::Object(members) => lines.extend(members.iter().map(|(member, value)| {
                format!("{key}.{} = {}\n", format_key(member), format_value(value))
            })),
            _ => lines += &format!("{key} = {}\n", format_value(value)),
        }
    }
    if lines.is_empty() { lines } else { format!("\n[{name}]\n{lines}") }
}

/// `value` contains no null, which TOML lacks.
fn format_value(value: &Value) -> String {
    toml::Value::try_from(value).map_or_default(|value| value.to_string())
}

/// Formats `key` as a bare TOML key if possible, and as a quoted one otherwise.
pub(super) fn format_key(key: &str) -> String {
    let is_bare = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    match !key.is_empty() && key.bytes().all(is_bare) {
        true => key.to_owned(),
        // A JSON string is a TOML basic string, except that it may contain DEL.
        false => Value::from(key).to_string().replace('\u{7f}', "\\u007f"),
    }
}
