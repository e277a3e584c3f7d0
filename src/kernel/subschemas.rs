//! Traversal of a JSON Schema of any draft. Only schema positions are visited, so a property named
//! `required`, or the data in `const` and `default`, is never taken for a keyword.

use serde_json::{Map, Value};

/// Keywords whose value is an object of schemas.
const MAP_KEYWORDS: [&str; 6] =
    ["properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"];
/// Keywords whose value is a schema or an array of schemas.
const DIRECT_KEYWORDS: [&str; 16] = [
    "additionalItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "contains",
    "contentSchema",
    "else",
    "if",
    "items",
    "not",
    "oneOf",
    "prefixItems",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];

/// Calls `visit` on `schema` and on each of its subschemas that is an object, innermost first.
pub fn visit_subschemas(schema: &mut Value, visit: &mut impl FnMut(&mut Map<String, Value>)) {
    let Value::Object(keywords) = schema else { return };
    for (keyword, value) in keywords.iter_mut() {
        match value {
            Value::Object(named) if MAP_KEYWORDS.contains(&keyword.as_str()) => {
                named.values_mut().for_each(|child| visit_subschemas(child, visit));
            }
            _ if !DIRECT_KEYWORDS.contains(&keyword.as_str()) => {}
            Value::Array(listed) => {
                listed.iter_mut().for_each(|child| visit_subschemas(child, visit));
            }
            child => visit_subschemas(child, visit),
        }
    }
    visit(keywords);
}

/// Whether the `type` of a schema, a name or an array of names, includes `name`.
pub fn includes_type(schema: &Map<String, Value>, name: &str) -> bool {
    match schema.get("type") {
        Some(Value::Array(names)) => names.iter().any(|listed| listed == name),
        only => only.is_some_and(|only| only == name),
    }
}

/// A schema that admits values of one type, and possibly null.
#[derive(Clone, Copy)]
pub(super) struct TypedSchema<'a> {
    /// The schema itself, or its only alternative that is not null.
    pub schema: &'a Value,
    pub type_name: &'a str,
    pub is_nullable: bool,
}

impl<'a> TypedSchema<'a> {
    /// Returns `None` if `schema` declares no type, or several besides null. "Integer or number"
    /// is the type `number`.
    pub fn resolve(schema: &'a Value) -> Option<Self> {
        let mut members = Vec::new();
        collect_typed_members(schema, &mut members)?;
        let is_nullable = members.extract_if(.., |(_, name)| *name == "null").count() > 0;
        let is_numeric = members.iter().all(|(_, name)| ["integer", "number"].contains(name));
        let (schema, type_name) = match members[..] {
            [only] => only,
            _ if is_numeric => members.into_iter().max_by_key(|(_, name)| *name == "number")?,
            _ => return None,
        };
        Some(Self { schema, type_name, is_nullable })
    }

    /// The schema of the property at `path` in `root`, through objects that may be null.
    pub fn find_property<'n>(
        root: &'a Value,
        path: impl IntoIterator<Item = &'n str>,
    ) -> Option<&'a Value> {
        path.into_iter().try_fold(root, |parent, name| {
            Self::resolve(parent)?.schema.get("properties")?.get(name)
        })
    }
}

/// Adds each type that `schema` admits to `members`, with the schema that declares it. Returns
/// `None` if an alternative declares no type.
fn collect_typed_members<'a>(
    schema: &'a Value,
    members: &mut Vec<(&'a Value, &'a str)>,
) -> Option<()> {
    match schema.get("type") {
        Some(Value::Array(names)) => {
            members.extend(names.iter().filter_map(|name| Some((schema, name.as_str()?))));
        }
        Some(name) => members.push((schema, name.as_str()?)),
        None => {
            for alternative in schema.get("anyOf").or(schema.get("oneOf"))?.as_array()? {
                collect_typed_members(alternative, members)?;
            }
        }
    }
    Some(())
}
