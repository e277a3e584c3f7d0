//! Encodes a request's body according to its `Content-Type`.

use form_urlencoded::{Serializer, Target};
use mime::Mime;
use serde_json::Value;

use super::style::{Style, Styles};
use crate::connector::decode::{is_json, is_json_lines};
use crate::connector::net::FORM_MEDIA_TYPE;
use crate::connector::template::JsonTemplate;
use crate::kernel::{Declaration, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BodyFormat {
    Json,
    JsonLines,
    Form,
    /// A string, sent as it is.
    Text,
}

impl BodyFormat {
    /// The format for a `Content-Type` header, unless the `body` template cannot be sent in it.
    pub fn select(
        content_type: &str,
        body: &JsonTemplate,
        operation: &Declaration,
    ) -> Result<Self, String> {
        if content_type == mime::APPLICATION_JSON.as_ref() {
            return Ok(Self::Json);
        }
        let media_type: Mime = content_type.parse().map_err(|_| "that is not a media type")?;
        let charset = media_type.get_param(mime::CHARSET);
        if charset.is_some_and(|name| !matches!(&*name.as_str().to_lowercase(), "utf-8" | "utf8")) {
            return Err("a body is always UTF-8; remove the `charset`".into());
        }
        let has_type = |name| body.has_type(name, operation);
        match media_type.essence_str() {
            FORM_MEDIA_TYPE if has_type("object") => Ok(Self::Form),
            FORM_MEDIA_TYPE => {
                Err("a form needs a `body` that is a table, or one object argument".into())
            }
            "application/json-seq" => Err("that format is not supported; use JSON".into()),
            _ if media_type.type_() == mime::MULTIPART => {
                Err("multipart bodies are not supported; use JSON or a form".into())
            }
            _ if is_json_lines(&media_type) => Ok(Self::JsonLines),
            _ if is_json(&media_type) => Ok(Self::Json),
            _ if !has_type("string") => Err("its `body` is not a string; use application/json or \
                     application/x-www-form-urlencoded"
                .into()),
            essence if essence != "text/plain" && body.is_interpolated() => {
                Err("a value inside its `body` would not be escaped for that format; make the \
                     whole body one string argument"
                    .into())
            }
            _ => Ok(Self::Text),
        }
    }

    /// Returns `None` if `body` cannot be represented without changing its structure.
    pub fn encode(self, body: &Value, form_styles: &Styles) -> Option<String> {
        match (self, body) {
            (Self::Json, _) => Some(body.to_string()),
            (Self::JsonLines, Value::Array(items)) => {
                Some(items.iter().map(|item| format!("{item}\n")).collect())
            }
            (Self::JsonLines, _) => Some(format!("{body}\n")),
            (Self::Text, _) => body.as_str().map(str::to_owned),
            (Self::Form, _) => {
                let mut form = Serializer::new(String::new());
                for (name, value) in body.as_object()? {
                    let style = form_styles.get(name).filter(|_| !value.is_null());
                    style.unwrap_or(&Style::Brackets).append_value(&mut form, name, value)?;
                }
                Some(form.finish())
            }
        }
    }
}

/// Whether a server reads `key` as one name, and not as bracket notation.
pub(super) fn is_plain_key(key: &str) -> bool {
    !key.is_empty() && !key.contains(['[', ']'])
}

/// Appends `value` in bracket notation: `name[key]=…` and `name[0]=…`.
pub(super) fn append_field(
    form: &mut Serializer<'_, impl Target>,
    name: &str,
    value: &Value,
) -> Option<()> {
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (key, field) in fields {
                is_plain_key(key).then_some(())?;
                append_field(form, &format!("{name}[{key}]"), field)?;
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                append_field(form, &format!("{name}[{index}]"), item)?;
            }
        }
        Value::Null | Value::Object(_) | Value::Array(_) => _ = form.append_pair(name, ""),
        scalar => _ = form.append_pair(name, &json::to_plain_text(scalar)),
    }
    Some(())
}
