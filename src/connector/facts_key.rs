//! Identifies an operation's facts read, so that the gateway can tell which waiting requests a
//! write may affect.

use serde_json::{Value, json};

use super::template::{JsonTemplate, Placeholder};
use crate::kernel::{FactsKey, Fingerprint, Intent, Keyring, json};

/// The key of the facts read for `intent`.
pub fn compute_facts_key(intent: &Intent, keys: &Keyring) -> FactsKey {
    let (declared, content) = (intent.declaration(), intent.content());
    let binding = declared.http.as_ref().or(declared.mcp.as_ref());
    let table = binding.and_then(|binding| binding.get("facts"));
    let parts = declared.facts_tables().iter().filter_map(Value::as_object).flatten();
    let templates: Vec<JsonTemplate> = parts
        .filter(|(name, _)| !["reply", "missing", "refusals"].contains(&name.as_str()))
        .filter_map(|(_, part)| part.clone().try_into().ok())
        .collect();
    let (mut inputs, mut person): (Vec<&Value>, _) = (Vec::new(), None);
    for (placeholder, _) in templates.iter().flat_map(JsonTemplate::list_placeholders) {
        match placeholder {
            Placeholder::Argument(path) => {
                inputs.extend(json::find_by_path(&content.arguments, path))
            }
            Placeholder::Person => person = intent.person(),
            _ => inputs.extend(content.arguments.values()),
        }
    }
    // A connector without a binding may read any argument, but the version that it returns depends
    // only on the resource.
    let read = json!([declared.connector, content.resource, table, declared.facts, inputs]);
    let label = if declared.reads_text() { "facts and text read" } else { "facts read" };
    let read = read.to_string();
    let fields: Vec<_> = [read.as_str()].into_iter().chain(person).map(str::as_bytes).collect();
    FactsKey {
        read: keys.fingerprint(label, &fields),
        inputs: inputs.into_iter().map(|value| fingerprint_value(value, keys)).collect(),
    }
}

/// The fingerprint of each value in `intent`'s arguments at any depth, for comparing with
/// [`FactsKey::inputs`].
pub fn fingerprint_arguments(intent: &Intent, keys: &Keyring) -> Vec<Fingerprint> {
    let mut values: Vec<&Value> = intent.content().arguments.values().collect();
    let mut fingerprints = Vec::new();
    while let Some(value) = values.pop() {
        fingerprints.push(fingerprint_value(value, keys));
        match value {
            Value::Array(items) => values.extend(items),
            Value::Object(fields) => values.extend(fields.values()),
            _ => {}
        }
    }
    fingerprints
}

fn fingerprint_value(value: &Value, keys: &Keyring) -> Fingerprint {
    keys.fingerprint("facts input", &[json::to_plain_text(value).as_bytes()])
}
