//! Load-time checks that reject valid JSON Schemas which would leave arguments unchecked.

use jsonschema::Draft;
use serde_json::Value;

use super::formats::DESCRIPTIVE_FORMATS;
use crate::kernel::includes_type;
use crate::kernel::rejection::suggest_name;

/// Keywords that no draft validates, and that are therefore harmless in any.
const ANNOTATIONS: &str = "$comment $defs $vocabulary contentEncoding contentMediaType default \
    deprecated description example examples readOnly title writeOnly";
/// The other keywords of draft 2020-12, as candidates for a suggestion.
const ASSERTIONS: &str = "$anchor $id $ref $schema additionalProperties allOf anyOf const contains \
    dependentRequired dependentSchemas else enum exclusiveMaximum exclusiveMinimum format if items \
    maxContains maxItems maxLength maxProperties maximum minContains minItems minLength \
    minProperties minimum multipleOf not oneOf pattern patternProperties prefixItems properties \
    propertyNames required then type unevaluatedItems unevaluatedProperties uniqueItems";

/// Refuses a keyword that `draft` would ignore, at any depth. If `formats` is given, it also refuses
/// a `format` that is not among them.
pub(super) fn check_keywords(
    schema: &Value,
    path: &str,
    draft: Draft,
    formats: Option<&[&str]>,
) -> Result<(), String> {
    let Some(keywords) = schema.as_object() else { return Ok(()) };
    let is_known = |keyword: &str| {
        draft.is_known_keyword(keyword)
            || keyword.starts_with("x-")
            || ANNOTATIONS.split(' ').any(|annotation| annotation == keyword)
    };
    if let Some(keyword) = keywords.keys().find(|keyword| !is_known(keyword)) {
        let candidates = ASSERTIONS.split(' ').chain(ANNOTATIONS.split(' '));
        let advice = match keyword.as_str() {
            "nullable" => "add \"null\" to `type` instead".into(),
            _ if Draft::default().is_known_keyword(keyword) => {
                "it needs a later draft than `$schema` names".into()
            }
            _ => suggest_name(keyword, candidates)
                .unwrap_or_else(|| "remove it, or start its name with `x-`".into()),
        };
        return Err(format!(
            "`{path}.{keyword}` is an unknown keyword, and would check nothing; {advice}"
        ));
    }
    let is_assertion = |keyword: &&String| {
        !keyword.starts_with('$') && ASSERTIONS.split(' ').any(|assertion| assertion == *keyword)
    };
    if matches!(draft, Draft::Draft4 | Draft::Draft6 | Draft::Draft7)
        && keywords.contains_key("$ref")
        && let Some(keyword) = keywords.keys().find(is_assertion)
    {
        return Err(format!(
            "`{path}.{keyword}` is beside `$ref`, where this draft ignores it; put both in an `allOf`"
        ));
    }
    if let (Some(Value::String(format)), Some(formats)) = (keywords.get("format"), formats)
        && !formats.contains(&format.as_str())
        && !DESCRIPTIVE_FORMATS.contains(&format.as_str())
    {
        let advice = suggest_name(format, formats.iter().copied())
            .unwrap_or_else(|| format!("use a `pattern`, or one of {}", formats.join(", ")));
        return Err(format!(
            "`{path}.format` has the unknown format `{format}`, and would check nothing; {advice}"
        ));
    }
    draft.subresource_locations(schema).into_iter().try_for_each(|(child, pointer)| {
        check_keywords(child, &format!("{path}{}", pointer.replace('/', ".")), draft, formats)
    })
}

/// Refuses a schema that would let an undeclared field through, at any depth, unless it says so
/// with `additionalProperties = true`.
pub(super) fn check_closed(schema: &Value, path: &str) -> Result<(), String> {
    if *schema == Value::Bool(false) {
        return Ok(());
    }
    let has_keyword = |key: &str| schema.get(key).is_some();
    let allows_type = |name| schema.as_object().is_some_and(|schema| includes_type(schema, name));
    if !["type", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"].into_iter().any(has_keyword) {
        return Err(format!("`{path}` accepts anything; give it a `type`"));
    }
    if allows_type("object") && !has_keyword("additionalProperties") {
        return Err(format!("`{path}` is open; add `additionalProperties = false`"));
    }
    if allows_type("array") && !has_keyword("items") {
        return Err(format!("`{path}` is open; say what its `items` are"));
    }
    for (key, subschema) in schema.as_object().into_iter().flatten() {
        let path = format!("{path}.{key}");
        match (key.as_str(), subschema) {
            (
                "properties" | "patternProperties" | "$defs" | "definitions",
                Value::Object(named),
            ) => {
                named.iter().try_for_each(|(name, subschema)| {
                    check_closed(subschema, &format!("{path}.{name}"))
                })?;
            }
            // A schema with a `type` is checked itself, and its combinators can only restrict it
            // further.
            ("anyOf" | "oneOf" | "allOf", _) if has_keyword("type") => {}
            ("anyOf" | "oneOf" | "allOf" | "prefixItems" | "items", Value::Array(listed)) => {
                listed.iter().try_for_each(|subschema| check_closed(subschema, &path))?;
            }
            ("additionalProperties", Value::Bool(true)) => {}
            ("items" | "additionalProperties", _) => check_closed(subschema, &path)?,
            _ => {}
        }
    }
    Ok(())
}
