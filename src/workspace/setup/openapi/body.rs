//! Selects the media type of an endpoint's request body.

use serde_json::{Map, Value, json};

use super::document::{Document, get_string, is_true};
use super::endpoint::{Content, Endpoint, Parameter, list_contents};
use super::parameter::{build_parameter_schema, select_list_style};
use super::schema::{has_type, list_properties};

const FORM: &str = "application/x-www-form-urlencoded";

/// A request body that the HTTP connector can send.
pub(super) struct Body {
    /// A Schema Object, whose references point into the document.
    pub schema: Value,
    pub is_required: bool,
    pub encoding: Encoding,
}

pub(super) enum Encoding {
    /// JSON with this media type.
    Json(String),
    /// A form, with the style of each list that does not use bracket notation.
    Form(Map<String, Value>),
    /// A string with this media type.
    Text(String),
}

/// Returns `None` if `endpoint` has no request body, and an error if it cannot be sent.
pub(super) fn select_body(
    document: &Document,
    endpoint: &Endpoint<'_>,
    parameters: &[Parameter<'_>],
) -> Result<Option<Body>, String> {
    let fields: Vec<_> = parameters.iter().filter(|it| it.location == "formData").collect();
    if !fields.is_empty() {
        let contents = endpoint.list_swagger_contents(document, "consumes", None);
        return build_swagger_form(document, &fields, &contents).map(Some);
    }
    let (contents, owner) = match parameters.iter().find(|it| it.location == "body") {
        Some(Parameter { object, .. }) => {
            (endpoint.list_swagger_contents(document, "consumes", object.get("schema")), *object)
        }
        None => {
            let Some(owner) = endpoint.operation.get("requestBody") else { return Ok(None) };
            let owner = document.resolve(owner)?;
            (list_contents(owner), owner)
        }
    };
    let candidates = contents.iter().filter_map(|content| {
        let (rank, encoding) = select_encoding(document, content)?;
        let mut schema = match (&encoding, content.schema) {
            (Encoding::Text(_), None) => json!({"type": "string"}),
            (Encoding::Form(_), None) => json!({"type": "object"}),
            (_, schema) => schema.cloned().unwrap_or(json!({})),
        };
        if let Some((keywords, description)) = schema.as_object_mut().zip(owner.get("description"))
        {
            keywords.entry("description").or_insert(description.clone());
        }
        Some((rank, Body { schema, is_required: is_true(owner, "required"), encoding }))
    });
    match (candidates.min_by_key(|(rank, _)| *rank), contents.first()) {
        (Some((_, body)), _) => Ok(Some(body)),
        (None, Some(content)) => Err(describe_unsupported(content.media_type.essence_str())),
        (None, None) => Ok(None),
    }
}

fn describe_unsupported(media_type: &str) -> String {
    format!("its body is {media_type}, and only JSON, URL-encoded forms and text can be sent")
}

/// Returns the encoding of `content` and its rank, of which the lowest is preferred.
fn select_encoding(document: &Document, content: &Content<'_>) -> Option<(u8, Encoding)> {
    let essence = content.media_type.essence_str();
    let resolved = content.schema.and_then(|schema| document.resolve(schema).ok());
    let is_binary = resolved.is_some_and(|schema| get_string(schema, "format") == Some("binary"));
    let is_string = content.schema.is_none_or(|schema| has_type(document, schema, "string"));
    Some(match essence {
        _ if content.media_type.type_() == mime::TEXT && is_string && !essence.contains('*') => {
            (5, Encoding::Text(essence.into()))
        }
        _ if is_binary => return None,
        // A JSON Patch is a list of operations, which a document often describes with the schema of
        // the resource.
        "application/json-patch+json" => (3, Encoding::Json(essence.into())),
        "application/json" => (0, Encoding::Json(essence.into())),
        _ if content.is_json() && essence.contains('*') => {
            (2, Encoding::Json("application/json".into()))
        }
        _ if content.is_json() => (1, Encoding::Json(essence.into())),
        FORM => (4, Encoding::Form(list_form_styles(document, content))),
        _ if is_string && content.media_type.type_() == mime::APPLICATION => {
            content.schema.filter(|_| essence != "application/octet-stream")?;
            (6, Encoding::Text(essence.into()))
        }
        _ => return None,
    })
}

fn list_form_styles(document: &Document, content: &Content<'_>) -> Map<String, Value> {
    let properties = content.schema.map_or_default(|schema| list_properties(document, schema));
    let lists = properties.into_iter().filter(|(_, schema)| has_type(document, schema, "array"));
    lists
        .filter_map(|(name, _)| {
            let encoding = content.object.get("encoding").and_then(|all| all.get(name));
            let style = select_list_style(document, encoding.unwrap_or(&Value::Null));
            (style != "brackets").then(|| (name.clone(), style.into()))
        })
        .collect()
}

/// Builds a form from Swagger's `formData` parameters. Optional files are omitted.
fn build_swagger_form(
    document: &Document,
    fields: &[&Parameter<'_>],
    contents: &[Content<'_>],
) -> Result<Body, String> {
    let is_file = |field: &Parameter<'_>| get_string(field.object, "type") == Some("file");
    let accepts = |name| contents.iter().any(|content| content.media_type.essence_str() == name);
    if fields.iter().any(|field| is_file(field) && field.is_required)
        || fields.iter().all(|field| is_file(field))
        || accepts("multipart/form-data") && !accepts(FORM)
    {
        return Err(describe_unsupported("multipart/form-data"));
    }
    let (mut properties, mut required, mut styles) = (Map::new(), Vec::new(), Map::new());
    for field in fields.iter().filter(|field| !is_file(field)) {
        let schema = build_parameter_schema(field);
        if has_type(document, &schema, "array") {
            styles.insert(field.name.into(), select_list_style(document, field.object).into());
        }
        required.extend(field.is_required.then_some(field.name));
        properties.insert(field.name.into(), schema);
    }
    Ok(Body {
        is_required: !required.is_empty(),
        schema: json!({"type": "object", "properties": properties, "required": required}),
        encoding: Encoding::Form(styles),
    })
}
