//! `arguments.resource` as a template of several arguments, such as `{owner}/{repo}#{index}`.
//!
//! Rendering is injective. Each value but the last is followed by a delimiter, which is
//! percent-encoded inside that value, so the resource can be split in only one way.

use std::borrow::Cow;

use percent_encoding::percent_encode_byte;
use serde_json::{Map, Value};

use super::json;
use super::operation::ArgumentsDeclaration;
use super::placeholder::{TemplateToken, tokenize_template};

/// The JSON Schema types of an argument that can be part of a resource. A union of them cannot,
/// because `7` and `"7"` would give the same text.
const PART_TYPES: [&str; 4] = ["string", "integer", "number", "boolean"];

/// A parsed template.
pub(super) struct ResourceTemplate<'a> {
    /// The text before the first placeholder.
    prefix: String,
    /// Each argument's dotted path, and the text that follows its placeholder.
    parts: Vec<(&'a str, String)>,
}

impl<'a> ResourceTemplate<'a> {
    fn parse(text: &'a str) -> Result<Self, &'static str> {
        let mut template = Self { prefix: String::new(), parts: Vec::new() };
        for token in tokenize_template(text)? {
            match (token, template.parts.last_mut()) {
                (TemplateToken::Placeholder(path), _) => template.parts.push((path, String::new())),
                (TemplateToken::Literal(text), Some((_, suffix))) => suffix.push_str(text),
                (TemplateToken::Literal(text), None) => template.prefix.push_str(text),
            }
        }
        Ok(template)
    }

    fn check(&self, schema: &Value) -> Result<(), String> {
        for (index, (path, suffix)) in self.parts.iter().enumerate() {
            if path.starts_with('$') {
                return Err(format!("{{{path}}} is not an argument; use only arguments"));
            }
            let part_type =
                find_required_schema(schema, path).and_then(|schema| schema.get("type")?.as_str());
            if !part_type.is_some_and(|name| PART_TYPES.contains(&name)) {
                return Err(format!(
                    "`{path}` must be a required string, integer, number or boolean in `arguments.schema`; correct the name or the schema"
                ));
            }
            if index + 1 < self.parts.len() && find_delimiter(suffix).is_none() {
                return Err(format!(
                    "{{{path}}} has no delimiter before the next placeholder, so different arguments could give the same resource; add one such as /"
                ));
            }
        }
        Ok(())
    }

    fn render(&self, arguments: &Map<String, Value>) -> String {
        let mut resource = self.prefix.clone();
        for (index, (path, suffix)) in self.parts.iter().enumerate() {
            let value = json::find_by_path(arguments, path).map_or_default(json::to_plain_text);
            let delimiter = find_delimiter(suffix).filter(|_| index + 1 < self.parts.len());
            resource.push_str(&escape_delimiter(&value, delimiter));
            resource.push_str(suffix);
        }
        resource
    }
}

/// The first character of `separator` that cannot occur in a percent-encoded byte.
fn find_delimiter(separator: &str) -> Option<char> {
    separator.chars().find(|character| !character.is_ascii_alphanumeric() && *character != '%')
}

/// Percent-encodes `delimiter` and `%` in `value`, unless `delimiter` is `None`.
fn escape_delimiter(value: &str, delimiter: Option<char>) -> Cow<'_, str> {
    let Some(delimiter) = delimiter else { return value.into() };
    let encoded: String = delimiter.to_string().bytes().map(percent_encode_byte).collect();
    value.replace('%', "%25").replace(delimiter, &encoded).into()
}

/// The schema of the argument at the dotted `path`, if it and all of its parents are required.
fn find_required_schema<'a>(schema: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.').try_fold(schema, |schema, name| {
        schema.get("required")?.as_array()?.iter().find(|required| *required == name)?;
        schema.get("properties")?.get(name)
    })
}

impl ArgumentsDeclaration {
    /// The argument whose value is the whole resource. `None` if `resource` is a template.
    pub fn resource_argument(&self) -> Option<&String> {
        let is_declared =
            |name: &str| self.schema.get("properties").is_some_and(|all| all.get(name).is_some());
        self.resource.as_ref().filter(|name| !name.contains('{') || is_declared(name))
    }

    fn parse_resource_template(&self) -> Option<Result<ResourceTemplate<'_>, &'static str>> {
        let text = self.resource.as_ref().filter(|_| self.resource_argument().is_none())?;
        Some(ResourceTemplate::parse(text))
    }

    /// Whether the argument at the dotted `path` is the resource, or a part of it.
    pub fn is_resource_part(&self, path: &str) -> bool {
        match self.parse_resource_template() {
            Some(Ok(template)) => template.parts.iter().any(|(part, _)| *part == path),
            _ => self.resource.as_deref() == Some(path),
        }
    }

    /// Validates `resource` against the schema, if it is a template.
    pub(super) fn check_resource_template(&self) -> Result<(), String> {
        let Some(parsed) = self.parse_resource_template() else { return Ok(()) };
        (parsed.map_err(str::to_owned))
            .and_then(|template| template.check(&self.schema))
            .map_err(|cause| format!("`arguments.resource`: {cause}"))
    }

    /// The resource that the validated `arguments` name. It is empty if there is no `resource`.
    pub(super) fn render_resource(&self, arguments: &Map<String, Value>) -> String {
        match self.parse_resource_template() {
            Some(Ok(template)) => template.render(arguments),
            _ => (self.resource.as_ref())
                .and_then(|name| arguments.get(name)?.as_str())
                .map_or_default(str::to_owned),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use serde_json::json;

    use super::*;

    #[test]
    fn different_arguments_never_give_the_same_resource() {
        let atoms = ["", "/", "#", "%", "2F", "%2F", "x", "→", "{"];
        let mut values: Vec<_> =
            atoms.iter().flat_map(|left| atoms.map(|right| format!("{left}{right}"))).collect();
        values.sort();
        values.dedup();
        for text in ["{a}/{b}", "{a}x/x{b}#", "%{a}%2F#{b}", "{a}→{b}", "{a}{{{b}"] {
            let (template, mut seen) = (ResourceTemplate::parse(text).unwrap(), HashMap::new());
            for pair in values.iter().flat_map(|a| values.iter().map(move |b| (a, b))) {
                let arguments = json!({"a": pair.0, "b": pair.1});
                let resource = template.render(arguments.as_object().unwrap());
                assert_eq!(seen.insert(resource, pair), None, "{text} {pair:?}");
            }
        }
    }
}
