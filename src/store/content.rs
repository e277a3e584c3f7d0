//! Encodes what was proposed as a row of `contents`, and decodes it.

use serde_json::Value;

use super::error::{Result, StoreError};
use super::rows::ContentRow;
use crate::kernel::{Action, Claims, Content, Intent, Rejection, RequestId, json};

/// The maximum number of characters in a preview.
pub const PREVIEW_CHARACTERS: usize = 300;

impl ContentRow {
    /// Encodes a valid proposal.
    pub fn from_intent(intent: &Intent, claims: &Claims) -> Self {
        let content = intent.content();
        // Strings, numbers and maps with string keys always serialize.
        Self {
            resource: content.resource.clone(),
            preview: build_preview(intent),
            arguments: serde_json::to_string(&content.arguments).unwrap_or_default(),
            claims: serde_json::to_string(claims).unwrap_or_default(),
        }
    }

    /// Encodes a rejected proposal. Only the start of the rejection's message is kept.
    pub fn from_rejection(rejection: &Rejection) -> Self {
        let (resource, arguments) = Default::default();
        let preview = truncate_preview(&rejection.message);
        Self { resource, preview, arguments, claims: "{}".into() }
    }

    /// The size of the arguments and the claims.
    pub fn byte_count(&self) -> usize {
        self.arguments.len() + self.claims.len()
    }

    pub(super) fn decode_content(&self, id: RequestId, action: &Action) -> Result<Content> {
        // The parser's message is dropped, since it may quote content.
        let Ok(Value::Object(arguments)) = json::parse_any_size(self.arguments.as_bytes()) else {
            return Err(StoreError::CorruptRequest { id, column: "arguments" });
        };
        let (tool, canonicalization) = (action.tool.clone(), action.canonicalization.clone());
        Ok(Content { tool, canonicalization, resource: self.resource.clone(), arguments })
    }

    pub(super) fn decode_claims(&self, id: RequestId) -> Result<Claims> {
        serde_json::from_str(&self.claims)
            .map_err(|_| StoreError::CorruptRequest { id, column: "claims" })
    }
}

/// Returns the first [`PREVIEW_CHARACTERS`] characters of `text`.
pub fn truncate_preview(text: &str) -> String {
    let end = text.char_indices().nth(PREVIEW_CHARACTERS).map_or(text.len(), |(end, _)| end);
    text.get(..end).unwrap_or_default().to_owned()
}

/// Returns the start of the editable text, or else of the arguments. The resource is omitted, since
/// it has its own column.
fn build_preview(intent: &Intent) -> String {
    let content = intent.content();
    if let Some(text) = &intent.declaration().arguments.text {
        return truncate_preview(content.string(text));
    }
    let mut values = Vec::new();
    let others = content.arguments.iter().filter(|(_, value)| **value != *content.resource);
    others.for_each(|(name, value)| collect_leaves(name, value, &mut values));
    truncate_preview(&values.join(", "))
}

fn collect_leaves(name: &str, value: &Value, leaves: &mut Vec<String>) {
    match value {
        _ if leaves.len() >= PREVIEW_CHARACTERS => {}
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| collect_leaves(name, field, leaves))
        }
        Value::Array(items) => items.iter().for_each(|item| collect_leaves(name, item, leaves)),
        leaf => leaves.push(format!("{name} {}", json::to_plain_text(leaf))),
    }
}
