//! Tool definitions from a server's `tools/list`.

use serde_json::{Map, Value};

use crate::connector::mapping::compute_digest;
use crate::kernel::{Digest, visit_subschemas};

/// The fields that the pinned digest covers. Others, such as icons and `_meta`, may change.
const PINNED_FIELDS: [&str; 5] =
    ["title", "description", "inputSchema", "outputSchema", "annotations"];
/// The fields of a definition that agents get.
const SERVED_FIELDS: [&str; 5] = ["name", "title", "description", "inputSchema", "annotations"];
const HINTS: [&str; 4] = ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];
const SET_KEYWORDS: [&str; 7] = ["required", "enum", "type", "anyOf", "oneOf", "allOf", "examples"];

/// One tool's definition. All of it is untrusted input from the server.
#[derive(Clone, Debug)]
pub struct Tool {
    /// The server's name for the tool.
    pub name: String,
    /// The fields of its definition that agents do not get, such as `outputSchema`.
    pub omitted_fields: Vec<String>,
    definition: Value,
}

impl Tool {
    pub(super) fn from_definition(mut listed: Value) -> Option<Self> {
        let name = listed.get("name")?.as_str()?.to_owned();
        let omitted_fields = (listed.as_object()?.iter())
            .filter(|(key, value)| !value.is_null() && !SERVED_FIELDS.contains(&key.as_str()))
            .map(|(key, _)| key.clone())
            .collect();
        let part = |key: &str| {
            Some((key.to_owned(), listed.get_mut(key)?.take())).filter(|(_, part)| !part.is_null())
        };
        Some(Self {
            name,
            omitted_fields,
            definition: PINNED_FIELDS.into_iter().filter_map(part).collect::<Map<_, _>>().into(),
        })
    }

    /// The digest of the pinned fields. It does not depend on the order of a set, such as
    /// `required`, in a schema.
    pub fn digest(&self) -> Digest {
        let mut definition = self.definition.clone();
        for key in ["inputSchema", "outputSchema"] {
            definition.get_mut(key).into_iter().for_each(sort_schema_sets);
        }
        compute_digest(&definition)
    }

    /// Whether `pinned` is the digest of this definition. A lock file from version 0.1.0 has the
    /// digest of the definition with its sets in the server's order.
    pub fn matches_digest(&self, pinned: Digest) -> bool {
        pinned == self.digest() || pinned == compute_digest(&self.definition)
    }

    /// The tool's display name.
    pub fn title(&self) -> Option<&str> {
        self.definition.get("title")?.as_str()
    }

    /// The annotations, without any that MCP does not define or whose value has the wrong type.
    pub fn annotations(&self) -> Map<String, Value> {
        let title = self.definition.pointer("/annotations/title").filter(|title| title.is_string());
        let hints =
            HINTS.into_iter().filter_map(|name| Some((name.into(), self.hint(name)?.into())));
        title.map(|title| ("title".into(), title.clone())).into_iter().chain(hints).collect()
    }

    /// The tool's description, or else its title or name.
    pub fn description(&self) -> &str {
        let text = |key| self.definition.get(key)?.as_str();
        text("description").or_else(|| text("title")).unwrap_or(&self.name)
    }

    /// The JSON Schema of its arguments, as the server wrote it.
    pub fn schema(&self) -> &Value {
        self.definition.get("inputSchema").unwrap_or(&Value::Null)
    }

    /// Whether `readOnlyHint` is true and `destructiveHint` is not.
    pub fn is_read_only(&self) -> bool {
        self.hint("readOnlyHint") == Some(true) && self.hint("destructiveHint") != Some(true)
    }

    /// Whether `destructiveHint` is false.
    pub fn is_additive(&self) -> bool {
        self.hint("destructiveHint") == Some(false)
    }

    fn hint(&self, name: &str) -> Option<bool> {
        self.definition.get("annotations")?.get(name)?.as_bool()
    }
}

/// Sorts every array in `schema` whose order has no meaning. A server that builds one from a hash
/// set lists it in another order in each process.
pub fn sort_schema_sets(schema: &mut Value) {
    let sort = |set: &mut Value| {
        set.sort_all_objects();
        set.as_array_mut().into_iter().for_each(|items| items.sort_by_cached_key(Value::to_string));
    };
    visit_subschemas(schema, &mut |subschema| {
        let is_unique = subschema.get("uniqueItems") == Some(&true.into());
        for (keyword, value) in subschema {
            match (keyword.as_str(), value) {
                ("dependentRequired" | "dependencies", Value::Object(lists)) => {
                    lists.values_mut().for_each(sort);
                }
                ("default", set) if is_unique => sort(set),
                (keyword, set) if SET_KEYWORDS.contains(&keyword) => sort(set),
                _ => {}
            }
        }
    });
}
