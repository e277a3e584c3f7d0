//! Converts OpenAPI's Schema Objects to the closed JSON Schema of an operation's arguments.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value, json};

use super::document::{Document, get_string, is_true, list_items, list_members, truncate_text};
use crate::connector::mcp::schema::{ClosedSchema, close_schema_with_root};
use crate::kernel::{is_enforced_format, visit_subschemas};

/// Keywords that constrain no value.
const IGNORED_KEYWORDS: &str = "allowEmptyValue collectionFormat contentEncoding contentMediaType \
    deprecated discriminator example examples externalDocs readOnly writeOnly xml";
const MAX_DESCRIPTION_LENGTH: usize = 1000;
/// The maximum number of subschemas that [`list_parts`] returns.
const MAX_PART_COUNT: usize = 64;

/// Converts the schemas of one document. The target of each `$ref` is converted once.
pub(super) struct SchemaConverter<'a> {
    document: &'a Document,
    /// An array of the converted targets. A converted `$ref` is a pointer to an index in it.
    targets: Value,
    /// The index in `targets`, by the document's `$ref`.
    indices: HashMap<String, usize>,
    /// The references whose targets have an index, and are not converted yet.
    pending: Vec<(String, usize)>,
    /// Caches [`is_enforced_format`].
    enforced_formats: HashMap<String, bool>,
}

impl<'a> SchemaConverter<'a> {
    pub fn new(document: &'a Document) -> Self {
        let (indices, pending, enforced_formats) = Default::default();
        Self { document, targets: json!([]), indices, pending, enforced_formats }
    }

    /// Converts and closes `schema`, whose references point into the document.
    pub fn convert(&mut self, mut schema: Value) -> Result<ClosedSchema, String> {
        self.convert_subschemas(&mut schema);
        while let Some((reference, index)) = self.pending.pop() {
            let mut target = self.document.find_target(&reference)?.clone();
            self.inline_polymorphic_parents(&mut target, &reference);
            self.convert_subschemas(&mut target);
            if let Some(slot) = self.targets.get_mut(index) {
                *slot = target;
            }
        }
        let mut closed = close_schema_with_root(&schema, &self.targets)?;
        if let Some(reference) = closed.report.unresolved_references.first() {
            let reference = reference.trim_start_matches('!');
            self.document.resolve(&json!({"$ref": reference}))?;
        }
        if has_alternative_cycle(&closed.schema) {
            return Err("its schema is cyclic: a `$ref` is one of its own alternatives".into());
        }
        visit_subschemas(&mut closed.schema, &mut remove_forbidden_properties);
        Ok(closed)
    }

    fn convert_subschemas(&mut self, schema: &mut Value) {
        visit_subschemas(schema, &mut |keywords| self.forbid_read_only_properties(keywords));
        visit_subschemas(schema, &mut |keywords| self.convert_keywords(keywords));
    }

    /// Rewrites the keywords of one subschema in draft 2020-12.
    fn convert_keywords(&mut self, keywords: &mut Map<String, Value>) {
        if ["nullable", "x-nullable"].iter().any(|key| keywords.get(*key) == Some(&true.into())) {
            keywords.insert("nullable".into(), true.into());
            if let Some(Value::Array(values)) = keywords.get_mut("enum")
                && !values.contains(&Value::Null)
            {
                values.push(Value::Null);
            }
        }
        for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
            if keywords.get(flag) == Some(&true.into())
                && let Some(value) = keywords.shift_remove(bound)
            {
                keywords.insert(flag.into(), value);
            }
        }
        keywords.retain(|keyword, value| match (keyword.as_str(), value) {
            ("format", Value::String(format)) => *(self.enforced_formats.entry(format.clone()))
                .or_insert_with(|| is_enforced_format(format)),
            ("exclusiveMinimum" | "exclusiveMaximum" | "required", Value::Bool(_)) => false,
            ("description", Value::String(text)) => {
                *text = truncate_text(text, MAX_DESCRIPTION_LENGTH);
                true
            }
            ("$ref", Value::String(reference)) => {
                *reference = self.convert_reference(reference);
                true
            }
            (keyword, _) => {
                !keyword.starts_with("x-") && !IGNORED_KEYWORDS.split(' ').any(|it| it == keyword)
            }
        });
    }

    /// Gives each read-only property the schema `false`, because a request must not contain it.
    fn forbid_read_only_properties(&self, keywords: &mut Map<String, Value>) {
        let properties = keywords.get_mut("properties").and_then(Value::as_object_mut);
        for property in properties.into_iter().flat_map(Map::values_mut) {
            if is_read_only(self.document, property) {
                *property = false.into();
            }
        }
    }

    /// Returns the pointer into `targets` for `reference`. One that cannot be resolved gets the
    /// prefix `!`, so that it matches no target.
    fn convert_reference(&mut self, reference: &str) -> String {
        if let Some(index) = self.indices.get(reference) {
            return format!("#/{index}");
        }
        let is_resolvable = self.document.resolve(&json!({"$ref": reference})).is_ok();
        let Some(targets) = self.targets.as_array_mut().filter(|_| is_resolvable) else {
            return format!("!{reference}");
        };
        let index = targets.len();
        targets.push(Value::Null);
        self.indices.insert(reference.to_owned(), index);
        self.pending.push((reference.to_owned(), index));
        format!("#/{index}")
    }

    /// Breaks the cycle in which `subtype`, the target of `reference`, extends a parent with `allOf`
    /// and is also one of that parent's alternatives.
    fn inline_polymorphic_parents(&self, subtype: &mut Value, reference: &str) {
        let parts = subtype.get_mut("allOf").and_then(Value::as_array_mut);
        for part in parts.into_iter().flatten() {
            let Ok(parent) = self.document.resolve(part) else { continue };
            let has_subtype = |keyword: &&str| {
                let mut branches = list_items(parent, keyword).iter();
                branches.any(|branch| get_string(branch, "$ref") == Some(reference))
            };
            if let Some(keyword) = ["oneOf", "anyOf"].into_iter().find(has_subtype) {
                let mut base = parent.as_object().cloned().unwrap_or_default();
                base.shift_remove(keyword);
                *part = base.into();
            }
        }
    }
}

pub(super) fn is_read_only(document: &Document, schema: &Value) -> bool {
    is_true(schema, "readOnly") || document.resolve(schema).is_ok_and(|it| is_true(it, "readOnly"))
}

/// Whether a definition of the closed `schema` reaches itself through `anyOf` and `$ref` alone. The
/// validator would accept any value there.
fn has_alternative_cycle(schema: &Value) -> bool {
    fn list_references<'a>(schema: &'a Value, names: &mut Vec<&'a str>) {
        names.extend(get_string(schema, "$ref").and_then(|it| it.strip_prefix("#/$defs/")));
        list_items(schema, "anyOf").iter().for_each(|branch| list_references(branch, names));
    }
    let mut edges = HashMap::<&str, Vec<&str>>::new();
    for (name, definition) in list_members(schema, "$defs") {
        list_references(definition, edges.entry(name).or_default());
    }
    // Remove the definitions that refer to no remaining one, until only cycles are left.
    loop {
        let remaining: HashSet<_> = edges.keys().copied().collect();
        edges.retain(|_, targets| targets.iter().any(|target| remaining.contains(target)));
        if edges.len() == remaining.len() {
            return !edges.is_empty();
        }
    }
}

/// Removes each property whose schema is `false` from a closed object, and from its `required`.
fn remove_forbidden_properties(keywords: &mut Map<String, Value>) {
    let is_closed = keywords.get("additionalProperties") == Some(&false.into());
    let Some(Value::Object(properties)) = keywords.get_mut("properties") else { return };
    let forbidden = properties.iter().filter(|(_, schema)| **schema == false);
    let names: HashSet<_> = forbidden.map(|(name, _)| name.clone()).collect();
    properties.retain(|name, _| !is_closed || !names.contains(name));
    if let Some(Value::Array(required)) = keywords.get_mut("required") {
        required.retain(|name| name.as_str().is_none_or(|name| !names.contains(name)));
    }
}

/// Returns `schema` and the subschemas that it combines, with their references resolved.
fn list_parts<'a>(document: &'a Document, schema: &'a Value) -> Vec<&'a Value> {
    let (mut parts, mut index) = (Vec::from_iter(document.resolve(schema)), 0);
    while let Some(&part) = parts.get(index) {
        let children = ["allOf", "oneOf", "anyOf"].into_iter().flat_map(|it| list_items(part, it));
        let resolved = children.filter_map(|child| document.resolve(child).ok());
        parts.extend(resolved.take(MAX_PART_COUNT - parts.len()));
        index += 1;
    }
    parts
}

/// The top-level properties that `schema` declares, each name once.
pub(super) fn list_properties<'a>(
    document: &'a Document,
    schema: &'a Value,
) -> Vec<(&'a String, &'a Value)> {
    let mut seen = HashSet::new();
    let parts = list_parts(document, schema).into_iter();
    let properties = parts.flat_map(|part| list_members(part, "properties"));
    properties.filter(|(name, _)| seen.insert(*name)).collect()
}

/// Whether `schema` allows the JSON type `name` explicitly.
pub(super) fn has_type(document: &Document, schema: &Value, name: &str) -> bool {
    let implying_keyword = match name {
        "object" => Some("properties"),
        "array" => Some("items"),
        _ => None,
    };
    list_parts(document, schema).into_iter().filter_map(Value::as_object).any(|keywords| {
        crate::kernel::includes_type(keywords, name)
            || implying_keyword.is_some_and(|keyword| keywords.contains_key(keyword))
    })
}

/// Whether `schema` or a subschema that it combines has `keyword`.
pub(super) fn has_keyword(document: &Document, schema: &Value, keyword: &str) -> bool {
    list_parts(document, schema).iter().any(|part| part.get(keyword).is_some())
}

/// Whether `schema` gives a subschema to properties that it does not declare, so that it stays open
/// after conversion.
pub(super) fn has_undeclared_properties(document: &Document, schema: &Value) -> bool {
    list_parts(document, schema).iter().any(|part| {
        let keywords = ["additionalProperties", "patternProperties"];
        keywords.iter().any(|keyword| list_members(part, keyword).next().is_some())
    })
}

/// Removes null from the values that the closed `schema` allows, because a URL cannot express it.
pub(super) fn remove_null(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, value| keyword != "default" || !value.is_null());
    if let Some(Value::Array(values)) = keywords.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::Array(names)) = keywords.get_mut("type") {
        names.retain(|name| name != "null");
        if let [name] = names.clone().as_slice() {
            keywords.insert("type".into(), name.clone());
        }
    }
    if let Some(Value::Array(branches)) = keywords.get_mut("anyOf")
        && branches.len() > 1
    {
        branches.retain(|branch| get_string(branch, "type") != Some("null"));
        if let [Value::Object(branch)] = branches.clone().as_slice() {
            keywords.shift_remove("anyOf");
            keywords.extend(branch.clone());
        }
    }
}

/// Removes every description from the closed `schema`, except within its first `depth` levels of
/// properties.
pub(super) fn remove_nested_descriptions(schema: &mut Value, depth: usize) {
    let Some(keywords) = schema.as_object_mut() else { return };
    let description = keywords.shift_remove("description");
    let mut properties = keywords.get_mut("properties").filter(|_| depth > 0).map(Value::take);
    visit_subschemas(schema, &mut |keywords| drop(keywords.shift_remove("description")));
    let members = properties.as_mut().and_then(Value::as_object_mut).into_iter().flatten();
    members.for_each(|(_, member)| remove_nested_descriptions(member, depth - 1));
    if let Some(keywords) = schema.as_object_mut() {
        keywords.extend(properties.map(|members| ("properties".into(), members)));
        keywords.extend(description.map(|text| ("description".into(), text)));
    }
}
