//! Rewrites a server's JSON Schema, of any draft, as a closed 2020-12 schema: every object refuses
//! undeclared properties.
//!
//! Only known keywords are copied. Dropping a constraint makes the result looser than the original,
//! which the server still enforces, but never admits an undeclared property. [`SchemaReport`]
//! records each difference.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use super::SchemaReport;
use crate::kernel::is_enforced_format;

/// After this many subschemas, `$ref` targets go into `$defs` and are not inlined, which prevents
/// exponential growth.
const MAX_INLINED: usize = 1000;
const MAX_SUBSCHEMAS: usize = 20_000;
const MAX_DEPTH: usize = 48;
/// Limits the work for a large value, such as an `enum`, that many references lead to.
const MAX_COPIED_BYTES: usize = 64 << 20;
const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];
const ANNOTATIONS: [&str; 4] = ["title", "description", "default", "examples"];
/// Keywords that are rewritten into another form or constrain nothing, and so are not reported as
/// dropped.
const REWRITTEN: &str = "$anchor $comment additionalItems additionalProperties items nullable \
    patternProperties prefixItems properties required type";
const ANY_VALUE: &str = "anyValue";

type Object = Map<String, Value>;

/// A closed schema.
#[derive(Debug)]
pub struct ClosedSchema {
    /// The schema, in draft 2020-12.
    pub schema: Value,
    /// How the schema differs from the server's original.
    pub report: SchemaReport,
}

/// Closes the schema of a tool's arguments. No reference is followed outside it.
pub fn close_schema(schema: &Value) -> Result<ClosedSchema, String> {
    close_schema_with_root(schema, schema)
}

/// Like [`close_schema`], with each `$ref` resolved in `root`.
pub fn close_schema_with_root(schema: &Value, root: &Value) -> Result<ClosedSchema, String> {
    let mut closer = SchemaCloser { root, ..SchemaCloser::default() };
    let mut flat = closer.flatten(schema, "");
    let describes_arguments =
        ["properties", "patternProperties", "additionalProperties", "anyOf", "oneOf"];
    if schema.is_object() && !describes_arguments.iter().any(|keyword| flat.contains_key(*keyword))
    {
        closer.report.closed_objects.insert(String::new());
    }
    flat.insert("type".into(), "object".into());
    flat.remove("nullable");
    // Give the root `properties`, so that it is never treated as a map of arbitrary keys.
    flat.entry("properties").or_insert(json!({}));
    let mut closed = closer.build(flat, "")?;
    if closed.contains_key("anyOf") && !closed.contains_key("type") {
        let mut properties = Object::new();
        if closer.hoist_properties(&closed, &mut properties, 0) {
            closer.report.closed_objects.insert(String::new());
        }
        closed.insert("type".into(), "object".into());
        closed.insert("properties".into(), properties.into());
        closed.insert("additionalProperties".into(), false.into());
    }
    if !closer.report.untyped.is_empty() {
        let any = build_reference(ANY_VALUE);
        let kinds: Vec<_> = TYPES.into_iter().filter(|kind| *kind != "integer").collect();
        let definition = json!({"type": kinds, "items": any, "additionalProperties": any});
        closer.definitions.insert(ANY_VALUE.into(), definition);
    }
    if !closer.definitions.is_empty() {
        closed.insert("$defs".into(), closer.definitions.into());
    }
    Ok(ClosedSchema { schema: closed.into(), report: closer.report })
}

#[derive(Default)]
struct SchemaCloser<'a> {
    root: &'a Value,
    /// The stack of subschemas being processed, outermost first, for detecting recursion.
    stack: Vec<Value>,
    /// The subschemas that were moved to `$defs`. Index `n` is named `shape{n + 1}`.
    defined: Vec<Value>,
    definitions: Object,
    report: SchemaReport,
    subschema_count: usize,
    copied_bytes: usize,
}

impl SchemaCloser<'_> {
    fn close_subschema(&mut self, raw: &Value, path: &str) -> Result<Value, String> {
        self.subschema_count += 1;
        if self.subschema_count > MAX_SUBSCHEMAS
            || self.stack.len() > MAX_DEPTH
            || self.copied_bytes > MAX_COPIED_BYTES
        {
            return Err("its schema is too large or too deep".into());
        }
        if *raw == false {
            return Ok(false.into());
        }
        let refers = raw.get("$ref").or_else(|| raw.get("allOf")).is_some();
        if !refers || (self.subschema_count <= MAX_INLINED && !self.stack.contains(raw)) {
            return self.inline_subschema(raw, path);
        }
        let known = self.defined.iter().position(|defined| defined == raw);
        let name = format!("shape{}", known.unwrap_or(self.defined.len()) + 1);
        if known.is_none() {
            self.defined.push(raw.clone());
            let definition = self.inline_subschema(raw, path)?;
            self.definitions.insert(name.clone(), definition);
        }
        Ok(build_reference(&name))
    }

    fn inline_subschema(&mut self, raw: &Value, path: &str) -> Result<Value, String> {
        self.stack.push(raw.clone());
        let flat = self.flatten(raw, path);
        let closed = self.build(flat, path)?;
        self.stack.pop();
        Ok(closed.into())
    }

    /// Merges `raw` with its `$ref` and `allOf` targets into one object. If the parts were closed
    /// separately, each would refuse the others' properties.
    fn flatten(&mut self, raw: &Value, path: &str) -> Object {
        let (mut flat, mut pending, mut followed) = (Object::new(), vec![raw], BTreeSet::new());
        while let Some(part) = pending.pop() {
            for (key, value) in part.as_object().into_iter().flatten() {
                match (key.as_str(), value) {
                    ("$ref", Value::String(target)) if followed.insert(target) => {
                        let pointer = target.strip_prefix('#').map(percent_decode_str);
                        match pointer.and_then(|p| self.root.pointer(&p.decode_utf8_lossy())) {
                            Some(referenced) => pending.push(referenced),
                            None => {
                                self.report.record_dropped("$ref", path);
                                self.report.unresolved_references.insert(target.clone());
                            }
                        }
                    }
                    ("allOf", Value::Array(parts)) => pending.extend(parts.iter().rev()),
                    ("$ref" | "allOf" | "$defs" | "definitions" | "$schema" | "$id", _) => {}
                    _ => {
                        self.copied_bytes += estimate_size(value);
                        if !merge_keyword(&mut flat, key, value)
                            && !ANNOTATIONS.contains(&key.as_str())
                        {
                            self.report.record_dropped(&format!("a second {key}"), path);
                        }
                    }
                }
            }
        }
        flat
    }

    fn build(&mut self, mut flat: Object, path: &str) -> Result<Object, String> {
        let listed = [flat.shift_remove("anyOf"), flat.shift_remove("oneOf")];
        match &listed {
            [Some(_), Some(_)] => self.report.record_dropped("oneOf", path),
            [None, Some(_)] => self.report.record_dropped("the exclusiveness of oneOf", path),
            _ => {}
        }
        let branches =
            listed.iter().flatten().find_map(Value::as_array).filter(|all| !all.is_empty());
        let only_requires = |branch: &Value| {
            branch.as_object().is_some_and(|all| all.len() == 1)
                && !list_required(branch.get("required")).is_empty()
        };
        match branches {
            None => self.build_single(&flat, path),
            Some(branches)
                if flat.contains_key("properties") && branches.iter().all(only_requires) =>
            {
                let mut closed = self.build_single(&flat, path)?;
                closed.insert("anyOf".into(), branches.clone().into());
                Ok(closed)
            }
            Some(branches) => self.build_alternatives(flat, branches, path),
        }
    }

    /// Builds an `anyOf`, in which each of `branches` is merged with the keywords in `flat` and
    /// then closed.
    fn build_alternatives(
        &mut self,
        flat: Object,
        branches: &[Value],
        path: &str,
    ) -> Result<Object, String> {
        let (annotations, shared): (Object, Object) =
            flat.into_iter().partition(|(key, _)| ANNOTATIONS.contains(&key.as_str()));
        let close = |branch: &Value| {
            if shared.is_empty() || *branch == false {
                self.close_subschema(branch, path)
            } else {
                self.close_subschema(&json!({"allOf": [branch, shared]}), path)
            }
        };
        let branches = branches.iter().map(close).collect::<Result<_, _>>()?;
        let mut closed = copy_constraints(&annotations);
        closed.insert("anyOf".into(), branches);
        Ok(closed)
    }

    fn build_single(&mut self, flat: &Object, path: &str) -> Result<Object, String> {
        let (kinds, mut closed) = (list_types(flat), Object::new());
        match kinds.as_slice() {
            [] if flat.contains_key("const") || flat.get("enum").is_some_and(Value::is_array) => {}
            [] => {
                self.report.untyped.insert(path.to_owned());
                closed.insert("$ref".into(), format!("#/$defs/{ANY_VALUE}").into());
            }
            [only] => drop(closed.insert("type".into(), (*only).into())),
            several => drop(closed.insert("type".into(), several.into())),
        }
        closed.extend(copy_constraints(flat));
        if kinds.contains(&"object") {
            self.close_object(flat, path, &mut closed)?;
        }
        if kinds.contains(&"array") {
            self.close_array(flat, path, &mut closed)?;
        }
        self.record_unenforced(flat, &closed, path);
        Ok(closed)
    }

    /// Reports each keyword of `flat` that has no effect in `closed`.
    fn record_unenforced(&mut self, flat: &Object, closed: &Object, path: &str) {
        for (keyword, value) in flat {
            let is_implied = match keyword.as_str() {
                "required" => value.is_array() && closed.contains_key("properties"),
                "propertyNames" => *value == json!({"type": "string"}),
                "unevaluatedProperties" => *value == false,
                keyword => REWRITTEN.split(' ').any(|rewritten| rewritten == keyword),
            };
            match value.as_str() {
                Some(format) if keyword == "format" && !is_enforced_format(format) => {
                    self.report.record_dropped(&format!("format {format}"), path);
                }
                _ if is_implied || closed.contains_key(keyword) => {}
                _ => self.report.record_dropped(keyword, path),
            }
        }
    }

    fn close_object(
        &mut self,
        flat: &Object,
        path: &str,
        closed: &mut Object,
    ) -> Result<(), String> {
        let mut named = flat.get("properties").and_then(Value::as_object).cloned();
        // Also declare properties that appear only in `then`, `else` or a dependent schema.
        let dependent = ["dependentSchemas", "dependencies"]
            .into_iter()
            .filter_map(|key| flat.get(key)?.as_object());
        let conditional = ["then", "else"].into_iter().filter_map(|key| flat.get(key));
        for part in conditional.chain(dependent.flat_map(Map::values)) {
            if let Some(Value::Object(more)) = self.flatten(part, path).shift_remove("properties") {
                let named = named.get_or_insert_default();
                for (name, schema) in more {
                    named.entry(name).or_insert(schema);
                }
            }
        }
        let patterns = flat.get("patternProperties").and_then(Value::as_object);
        let others = match flat.get("additionalProperties") {
            Some(Value::Bool(false)) => false.into(),
            Some(typed @ Value::Object(_)) if !accepts_any_value(typed) => {
                self.close_subschema(typed, path)?
            }
            // An object without declared properties is a map with arbitrary keys.
            stated if patterns.is_none() && is_map(named.as_ref(), stated, path) => {
                self.close_subschema(&true.into(), path)?
            }
            stated => {
                // An empty nested object was probably meant as a map, so that is reported too.
                if stated.is_some() || !path.is_empty() && named.as_ref().is_some_and(Map::is_empty)
                {
                    self.report.closed_objects.insert(path.to_owned());
                }
                false.into()
            }
        };
        let (mut named, required) =
            (named.unwrap_or_default(), list_required(flat.get("required")));
        if others == false && patterns.is_none() {
            for name in &required {
                named.entry(*name).or_insert(true.into());
            }
        }
        closed.insert("properties".into(), self.close_properties(named.iter(), path)?);
        if !required.is_empty() {
            closed.insert("required".into(), required.into());
        }
        if let Some(patterns) = patterns {
            for pattern in patterns.keys().filter(|pattern| !is_valid_pattern(pattern)) {
                self.report.record_dropped(&format!("patternProperties {pattern}"), path);
                self.report.closed_objects.insert(path.to_owned());
            }
            let usable = patterns.iter().filter(|(pattern, _)| is_valid_pattern(pattern));
            closed.insert("patternProperties".into(), self.close_properties(usable, path)?);
        }
        closed.insert("additionalProperties".into(), others);
        Ok(())
    }

    fn close_properties<'v>(
        &mut self,
        named: impl Iterator<Item = (&'v String, &'v Value)>,
        path: &str,
    ) -> Result<Value, String> {
        let close = |(name, schema): (&String, _)| {
            let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
            Ok((name.clone(), self.close_subschema(schema, &path)?))
        };
        named.map(close).collect()
    }

    fn close_array(
        &mut self,
        flat: &Object,
        path: &str,
        closed: &mut Object,
    ) -> Result<(), String> {
        // Before 2020-12, a tuple was a list in `items`.
        let (first, rest) = match flat.get("items") {
            Some(Value::Array(first)) => (Some(first), flat.get("additionalItems")),
            rest => (flat.get("prefixItems").and_then(Value::as_array), rest),
        };
        let first = first.filter(|first| !first.is_empty());
        if let Some(first) = first {
            let each = first.iter().map(|item| self.close_subschema(item, path));
            closed.insert("prefixItems".into(), each.collect::<Result<_, _>>()?);
            let max_length = flat.get("maxItems").and_then(Value::as_u64);
            if rest.is_none() && max_length.is_none_or(|max| max > first.len() as u64) {
                self.report.closed_tuples.insert(path.to_owned());
            }
        }
        let unstated = Value::Bool(first.is_none());
        closed.insert("items".into(), self.close_subschema(rest.unwrap_or(&unstated), path)?);
        Ok(())
    }

    /// Adds the properties of every `anyOf` branch to `into`, because the root must be one object
    /// schema. Returns whether any branch accepts undeclared properties.
    fn hoist_properties(&self, closed: &Object, into: &mut Object, depth: usize) -> bool {
        let mut is_open = closed.contains_key("patternProperties")
            || closed.get("additionalProperties").is_some_and(|others| *others != false);
        for (name, schema) in
            closed.get("properties").and_then(Value::as_object).into_iter().flatten()
        {
            let known = into.entry(name).or_insert_with(|| schema.clone());
            if known != schema {
                *known = json!({"anyOf": [known.take(), schema]});
            }
        }
        let target = closed
            .get("$ref")
            .and_then(|to| self.definitions.get(to.as_str()?.rsplit('/').next()?));
        let branches = closed.get("anyOf").and_then(Value::as_array).into_iter().flatten();
        for branch in branches.chain(target).filter_map(Value::as_object).filter(|_| depth < 4) {
            is_open |= self.hoist_properties(branch, into, depth + 1);
        }
        is_open
    }
}

/// The approximate number of bytes that `value` takes in memory.
fn estimate_size(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(estimate_size).sum(),
            Value::Object(fields) => {
                fields.iter().map(|(name, field)| name.len() + estimate_size(field)).sum()
            }
            _ => 0,
        }
}

fn build_reference(name: &str) -> Value {
    json!({"$ref": format!("#/$defs/{name}")})
}

/// Merges one keyword into `flat`. `properties` and `required` are combined; for other keywords the
/// first value wins. Returns false if `value` was discarded.
fn merge_keyword(flat: &mut Object, key: &str, value: &Value) -> bool {
    match (key, flat.entry(key).or_insert_with(|| value.clone()), value) {
        (_, known, _) if known == value => {}
        ("required", Value::Array(known), Value::Array(more)) => known.extend(more.iter().cloned()),
        ("properties", Value::Object(known), Value::Object(more)) => {
            for (name, schema) in more {
                let known = known.entry(name).or_insert_with(|| schema.clone());
                if known != schema {
                    *known = json!({"allOf": [known.take(), schema]});
                }
            }
        }
        _ => return false,
    }
    true
}

/// The types that a schema states, or that its other keywords imply.
fn list_types(flat: &Object) -> Vec<&'static str> {
    let has = |keys: &[&str]| keys.iter().any(|key| flat.contains_key(*key));
    let stated = |kind: &&str| match flat.get("type") {
        Some(Value::Array(kinds)) => kinds.iter().any(|listed| listed == kind),
        Some(only) => only == kind,
        None => false,
    };
    let mut kinds: Vec<_> = TYPES.into_iter().filter(stated).collect();
    if kinds.is_empty() && has(&["properties", "additionalProperties", "patternProperties"]) {
        kinds.push("object");
    } else if kinds.is_empty() && has(&["items", "prefixItems"]) {
        kinds.push("array");
    }
    if flat.get("nullable") == Some(&true.into()) && !kinds.is_empty() && !kinds.contains(&"null") {
        kinds.push("null");
    }
    kinds
}

/// Copies the keywords of `flat` that contain no subschema and have a valid value.
fn copy_constraints(flat: &Object) -> Object {
    let is_valid = |key: &str, value: &Value| match key {
        "const" | "default" => true,
        "title" | "description" | "format" => value.is_string(),
        "enum" | "examples" => value.is_array(),
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => value.is_number(),
        "multipleOf" => value.as_f64().is_some_and(|step| step > 0.0),
        "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties" => {
            value.is_u64()
        }
        "uniqueItems" => value.is_boolean(),
        "pattern" => value.as_str().is_some_and(is_valid_pattern),
        _ => false,
    };
    let valid = flat.iter().filter(|(key, value)| is_valid(key, value));
    valid.map(|(key, value)| (key.clone(), value.clone())).collect()
}

fn list_required(listed: Option<&Value>) -> Vec<&str> {
    let mut unique_names = BTreeSet::new();
    let names = listed.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    names.filter(|name| unique_names.insert(*name)).collect()
}

fn is_map(named: Option<&Object>, others: Option<&Value>, path: &str) -> bool {
    !path.is_empty() && named.is_none_or(|named| named.is_empty() && others.is_some())
}

fn accepts_any_value(schema: &Value) -> bool {
    schema.as_object().is_some_and(|all| all.keys().all(|key| ANNOTATIONS.contains(&key.as_str())))
}

fn is_valid_pattern(pattern: &str) -> bool {
    jsonschema::validator_for(&json!({"pattern": pattern})).is_ok()
}
