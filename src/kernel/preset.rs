//! An imported operation's `[preset]` table: defaults that the file's own keys override.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Declaration, Presentation};

/// The `[preset]` table. It is separate from the keys that it gives defaults for, so that a user can
/// add those to an imported file without defining a TOML key twice.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preset {
    /// The default of `arguments.resource`.
    pub resource: Option<String>,
    /// The default of `arguments.text`.
    pub text: Option<String>,
    /// The default of `[mcp.facts]`.
    pub facts: Option<Value>,
    /// The defaults of `[review]`.
    pub review: Presentation,
}

impl Declaration {
    /// Moves each value of `[preset]` to its key, unless the file sets that key itself.
    pub(super) fn apply_preset(&mut self) {
        let Some(Preset { resource, text, facts, mut review }) = self.preset.take() else { return };
        self.arguments.resource = self.arguments.resource.take().or(resource);
        self.arguments.text = self.arguments.text.take().or(text);
        let table = self.mcp.as_mut().and_then(|table| Arc::make_mut(table).as_object_mut());
        if let Some((facts, table)) = facts.zip(table)
            && !merge_facts(table.entry("facts").or_insert_with(|| facts.clone()), &facts)
        {
            // Another call's text is not what the write replaces, so a diff from it would be wrong.
            review.patch = None;
            review.diffs.retain(|diff| !diff.uses_current_text());
        }
        if self.review.diffs.is_empty() && self.review.patch.is_none() {
            (self.review.diffs, self.review.patch) = (review.diffs, review.patch);
        }
        if self.review.fields.is_empty() {
            self.review.fields = review.fields;
        }
    }
}

/// Returns whether the facts table `own` reads the same text as `default`. If it makes the same call
/// and has no `reply` table, it gets that of `default`.
fn merge_facts(own: &mut Value, default: &Value) -> bool {
    if ["tool", "arguments"].iter().any(|key| own.get(key) != default.get(key)) {
        return false;
    }
    if let Some((table, reply)) = own.as_object_mut().zip(default.get("reply")) {
        table.entry("reply").or_insert_with(|| reply.clone());
    }
    let [own_pointer, default_pointer] = [&*own, default]
        .map(|table| table.pointer("/reply/text").and_then(Value::as_str).unwrap_or_default());
    own_pointer == default_pointer
}
