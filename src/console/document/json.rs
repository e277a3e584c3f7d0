//! Writes a large argument as one JSON text.

use serde_json::Value;

/// An argument with more JSON values than this is shown as one block of JSON text, because a row
/// for each value would be slow to build and to page through.
const MAX_VALUE_COUNT: usize = 2000;

pub(super) fn has_too_many_values(value: &Value) -> bool {
    fn count_values(value: &Value) -> usize {
        1 + match value {
            Value::Array(items) => items.iter().map(count_values).sum(),
            Value::Object(fields) => fields.values().map(count_values).sum(),
            _ => 0,
        }
    }
    count_values(value) > MAX_VALUE_COUNT
}

/// Writes `value` as single-line JSON. Only `"` and `\` are escaped, so that the preview can flag
/// other special characters.
pub(super) fn write_json(out: &mut String, value: &Value) {
    let quote = |out: &mut String, text: &str| {
        out.extend(["\"", &text.replace('\\', "\\\\").replace('"', "\\\""), "\""]);
    };
    let comma = |index| if index == 0 { "" } else { ", " };
    match value {
        Value::String(text) => quote(out, text),
        Value::Array(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.push_str(comma(index));
                write_json(out, item);
            }
            out.push(']');
        }
        Value::Object(fields) => {
            out.push('{');
            for (index, (name, item)) in fields.iter().enumerate() {
                out.push_str(comma(index));
                quote(out, name);
                out.push_str(": ");
                write_json(out, item);
            }
            out.push('}');
        }
        _ => out.push_str(&value.to_string()),
    }
}
