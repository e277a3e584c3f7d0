//! The text of a sandbox's record, which the stub connector returns as `{$current}`.

use serde_json::Value;

use crate::connector::sample::{Records, RecordsError, SampleRecord};
use crate::kernel::{Command, OldText, ResolvedDiff};

/// The key of the text among a record's facts.
const TEXT_KEY: &str = "$text";

/// The text of `record`. It is empty if none was set.
pub(super) fn get_text(record: &SampleRecord) -> &str {
    record.facts.get(TEXT_KEY).and_then(Value::as_str).unwrap_or_default()
}

/// Sets the text of record `id` and increments its version. A missing record is created.
pub(super) fn set_text(records: &Records, id: &str, text: &str) -> Result<(), RecordsError> {
    let fact = [(TEXT_KEY.to_owned(), Value::from(text))];
    match records.set_facts(id, fact.clone()) {
        Err(RecordsError::NotFound) => {
            let (id, facts) = (id.to_owned(), fact.into_iter().collect());
            let record =
                SampleRecord { id, version: None, facts, title: None, effects: Vec::new() };
            records.import([Ok(record)]).map(drop)
        }
        result => result,
    }
}

/// Increments the version of the record that `command` writes. A diff from `{$current}` replaces its
/// text, and a diff between two arguments replaces the first match of the old one.
pub(super) fn apply_write(records: &Records, command: &Command) -> Result<(), RecordsError> {
    let (declared, content) = (command.declaration(), command.content());
    let diffs = declared.review.resolve_diffs(&content.arguments);
    if diffs.is_empty() || !declared.reads_text() || content.resource.is_empty() {
        return records.set_facts(&content.resource, []);
    }
    let arguments = Value::Object(content.arguments.clone());
    let get_argument =
        |pointer: &str| arguments.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    let mut text = match records.get_record(&content.resource) {
        Err(RecordsError::NotFound) => String::new(),
        record => get_text(&record?).to_owned(),
    };
    for ResolvedDiff { old, new } in &diffs {
        text = match old {
            OldText::Current => get_argument(new).to_owned(),
            OldText::Argument(old) => text.replacen(get_argument(old), get_argument(new), 1),
        };
    }
    set_text(records, &content.resource, &text)
}
