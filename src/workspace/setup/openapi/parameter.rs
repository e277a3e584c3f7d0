//! The schema and the serialization style of a Parameter Object.

use serde_json::{Value, json};

use super::document::{Document, get_string};
use super::endpoint::{Parameter, list_contents};

/// The keys of a Swagger parameter that are not schema keywords.
const PARAMETER_KEYS: [&str; 7] =
    ["name", "in", "required", "style", "explode", "allowReserved", "content"];

/// Returns the Schema Object of `parameter`, with its description. The default type is string.
pub(super) fn build_parameter_schema(parameter: &Parameter<'_>) -> Value {
    let object = parameter.object;
    let content_schema = || list_contents(object).first()?.schema;
    let mut schema = match object.get("schema").or_else(content_schema) {
        Some(schema) => schema.as_object().cloned().unwrap_or_default(),
        None => {
            let mut keywords = object.as_object().cloned().unwrap_or_default();
            keywords.retain(|key, _| !PARAMETER_KEYS.contains(&key.as_str()));
            keywords
        }
    };
    let typing_keywords =
        ["type", "$ref", "allOf", "anyOf", "oneOf", "enum", "properties", "items"];
    if !typing_keywords.iter().any(|keyword| schema.contains_key(*keyword)) {
        schema.insert("type".into(), json!("string"));
    }
    schema.shift_remove("readOnly");
    schema.extend(object.get("description").map(|text| ("description".into(), text.clone())));
    schema.into()
}

/// The connector's name for the style of a list in a query or a form. `object` is a Parameter or an
/// Encoding Object.
pub(super) fn select_list_style(document: &Document, object: &Value) -> &'static str {
    if document.is_swagger {
        return match get_string(object, "collectionFormat") {
            Some("multi") => "repeat",
            Some("ssv") => "space",
            Some("tsv") => "tab",
            Some("pipes") => "pipe",
            _ => "comma",
        };
    }
    let explode = object.get("explode").and_then(Value::as_bool);
    match (get_string(object, "style"), explode) {
        (Some("deepObject"), _) => "brackets",
        (_, Some(true)) => "repeat",
        (Some("spaceDelimited"), _) => "space",
        (Some("pipeDelimited"), _) => "pipe",
        (_, Some(false)) => "comma",
        (_, None) => "repeat",
    }
}
