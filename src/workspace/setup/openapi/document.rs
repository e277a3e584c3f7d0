//! Parses an OpenAPI document, and resolves the references within it. It performs no network I/O.

use std::io::Read;

use percent_encoding::percent_decode_str;
use serde_json::Value;
use serde_saphyr::options::NonFiniteFloatPolicy;
use url::Url;

const MAX_DOCUMENT_BYTES: usize = 64 << 20;
/// The limit that `serde_json` has.
const MAX_DEPTH: usize = 128;
const MAX_YAML_NODE_COUNT: usize = 8_000_000;
/// The maximum length of a chain of `$ref`. A longer one is treated as a cycle.
const MAX_REFERENCE_CHAIN_LENGTH: usize = 32;

/// A Swagger 2.0, OpenAPI 3.0 or OpenAPI 3.1 document.
pub(super) struct Document {
    pub root: Value,
    pub is_swagger: bool,
}

impl Document {
    /// Reads JSON or YAML from `source`, which must yield UTF-8.
    pub fn read(source: impl Read) -> Result<Self, String> {
        let mut bytes = Vec::new();
        (source.take(MAX_DOCUMENT_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| format!("the document cannot be read: {error}"))?;
        if bytes.len() > MAX_DOCUMENT_BYTES {
            return Err(format!("the document is larger than {} MiB", MAX_DOCUMENT_BYTES >> 20));
        }
        let text = str::from_utf8(&bytes).map_err(|_| "the document is not UTF-8; convert it")?;
        let root = parse_text(text.trim_start_matches('\u{feff}'))?;
        let get_version = |key| root.get(key).map(crate::kernel::json::to_plain_text);
        let is_swagger = match (get_version("openapi"), get_version("swagger")) {
            (Some(version), _) if matches!(version.get(..3), Some("3.0" | "3.1")) => false,
            (None, Some(version)) if version == "2.0" || version == "2" => true,
            (Some(version), _) | (None, Some(version)) => {
                return Err(format!(
                    "the document has version {version:.20}; convert it to Swagger 2.0, OpenAPI 3.0 or 3.1"
                ));
            }
            (None, None) => {
                return Err(
                    "the file has no `openapi` or `swagger` key, so it is not an OpenAPI document"
                        .into(),
                );
            }
        };
        Ok(Self { root, is_swagger })
    }

    /// The first three words of the title.
    pub fn short_title(&self) -> Option<String> {
        let words = self.root.pointer("/info/title")?.as_str()?.split_whitespace();
        Some(words.take(3).collect::<Vec<_>>().join(" "))
    }

    /// Returns the value that `reference` points to, which may be another reference.
    pub fn find_target(&self, reference: &str) -> Result<&Value, String> {
        let pointer = reference.strip_prefix('#').ok_or_else(|| {
            format!(
                "the `$ref` {reference:.200} is outside the document and is not followed; bundle the document into one file"
            )
        })?;
        (self.root.pointer(&percent_decode_str(pointer).decode_utf8_lossy()))
            .ok_or_else(|| format!("the `$ref` {reference:.200} has no target"))
    }

    /// Follows `$ref` from `value` to a value that is not a reference.
    pub fn resolve<'a>(&'a self, mut value: &'a Value) -> Result<&'a Value, String> {
        let mut last_reference = "";
        for _ in 0..MAX_REFERENCE_CHAIN_LENGTH {
            let Some(reference) = get_string(value, "$ref") else { return Ok(value) };
            (value, last_reference) = (self.find_target(reference)?, reference);
        }
        Err(format!("the `$ref` {last_reference:.200} is cyclic"))
    }

    /// Returns `url`, with the document's base path if `url` has no path. The base path of a server
    /// on another host does not apply.
    pub fn complete_url(&self, url: &str) -> String {
        let find_base_path = || {
            let origin = Url::parse(url).ok().filter(|parsed| parsed.path() == "/")?;
            let base = match self.is_swagger {
                true => get_string(&self.root, "basePath")?.to_owned(),
                false => expand_server_url(self.root.pointer("/servers/0")?)?,
            };
            let joined = origin.join(&base).ok().filter(|joined| joined.host() == origin.host())?;
            Some(joined.path().trim_end_matches('/').to_owned())
        };
        format!("{}{}", url.trim_end_matches('/'), find_base_path().unwrap_or_default())
    }
}

fn parse_text(text: &str) -> Result<Value, String> {
    if text.trim_start().starts_with(['{', '[']) {
        return serde_json::from_str(text).map_err(|error| match error.to_string() {
            cause if cause.starts_with("recursion limit") => {
                format!("the document is nested more than {MAX_DEPTH} levels deep")
            }
            cause => format!("the document is not valid JSON: {cause}"),
        });
    }
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_YAML_NODE_COUNT,
            max_events: 2 * MAX_YAML_NODE_COUNT,
            enforce_alias_anchor_ratio: false,
        },
        // In YAML 1.2, `on` and `no` are strings.
        strict_booleans: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| format!("the document cannot be read as YAML: {error}"))
}

/// The `url` of a Server Object, with the default of each variable.
pub(super) fn expand_server_url(server: &Value) -> Option<String> {
    let mut url = get_string(server, "url")?.to_owned();
    for (name, variable) in list_members(server, "variables") {
        url = url.replacen(&format!("{{{name}}}"), get_string(variable, "default")?, 1);
    }
    Some(url)
}

pub(super) fn get_string<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object.get(key)?.as_str()
}

pub(super) fn is_true(object: &Value, key: &str) -> bool {
    object.get(key) == Some(&Value::Bool(true))
}

/// The items of the array at `key`, or none.
pub(super) fn list_items<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    object.get(key).and_then(Value::as_array).map_or_default(Vec::as_slice)
}

/// The members of the object at `key`, or none.
pub(super) fn list_members<'a>(
    object: &'a Value,
    key: &str,
) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    object.get(key).and_then(Value::as_object).into_iter().flatten()
}

/// Returns the first `max_length` characters of `text`, with an ellipsis if it has more.
pub(super) fn truncate_text(text: &str, max_length: usize) -> String {
    match text.chars().nth(max_length) {
        Some(_) => format!("{text:.max_length$}…"),
        None => text.to_owned(),
    }
}
