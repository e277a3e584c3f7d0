//! Large JSON documents as a [`Value`] whose size is proportional to their text.
//!
//! A parsed tree takes up to 50 times the size of its text. So only the outer levels of a large
//! document are parsed, and each remaining array or object is an *unparsed node*:
//! `{"countersign/unparsed": "<its JSON text>"}`. Outputs are stored in that form. [`serialize`] and
//! [`expand`] write the original JSON in place of each node.
//!
//! External JSON can contain an object of the same shape. [`parse`] and [`escape`] wrap it in a
//! node, so that expanding once restores it. A value must be escaped once before it is expanded.

use std::fmt;
use std::ops::ControlFlow;

use serde::de::{Error as _, MapAccess, SeqAccess, Visitor};
use serde::{Deserializer as _, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Map, Value};

/// A document up to this size is parsed completely.
pub const MAX_PARSED_BYTES: usize = 256 << 10;
/// How many levels of a larger document may be parsed one member at a time.
const MAX_SPLIT_DEPTH: usize = 8;
/// A container stays unparsed if each of its members would get a smaller share of its budget.
const MIN_MEMBER_BUDGET: usize = 16;
/// The only key of an unparsed node.
pub const NODE_KEY: &str = "countersign/unparsed";
/// How a serialized node starts. It cannot occur inside a JSON string, where quotes are escaped.
const NODE_PREFIX: &[u8] = br#"{"countersign/unparsed":"#;

/// Creates an unparsed node for the JSON in `text`.
pub fn create_node(text: String) -> Value {
    Map::from_iter([(NODE_KEY.to_owned(), text.into())]).into()
}

/// The JSON text of `value`, if it is an unparsed node.
pub fn get_node_text(value: &Value) -> Option<&str> {
    let (key, text) = value.as_object().filter(|fields| fields.len() == 1)?.iter().next()?;
    text.as_str().filter(|_| key == NODE_KEY)
}

/// Wraps each object in the plain JSON `value` that has the shape of a node in a node.
pub fn escape(mut value: Value) -> Value {
    escape_in_place(&mut value);
    value
}

fn escape_in_place(value: &mut Value) {
    match value {
        _ if get_node_text(value).is_some() => *value = create_node(value.to_string()),
        Value::Array(items) => items.iter_mut().for_each(escape_in_place),
        Value::Object(fields) => fields.values_mut().for_each(escape_in_place),
        _ => {}
    }
}

/// [`escape`] for a value whose members are already escaped.
pub fn escape_outermost(value: Value) -> Value {
    if get_node_text(&value).is_some() { escape(value) } else { value }
}

/// Whether `value` has an unparsed node at any depth.
pub fn contains_node(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(contains_node),
        Value::Object(fields) => {
            get_node_text(value).is_some() || fields.values().any(contains_node)
        }
        _ => false,
    }
}

/// Validates the text of a node, which a custom connector could have built, before it is written verbatim.
pub fn validate_node_text(text: &str) -> Option<&RawValue> {
    serde_json::from_str(text).ok().filter(|_| !text.contains('\n') && !text.contains('\r'))
}

/// Parses `raw`, and leaves large parts unparsed. `parse_small` parses scalars and small containers.
pub fn parse(raw: &RawValue, parse_small: fn(&RawValue) -> Value) -> Value {
    parse_within_budget(raw, MAX_PARSED_BYTES, 0, parse_small)
}

/// `budget` is the number of bytes of `raw` that may become a tree. Its members get equal shares.
fn parse_within_budget(
    raw: &RawValue,
    budget: usize,
    depth: usize,
    parse_small: fn(&RawValue) -> Value,
) -> Value {
    let text = raw.get();
    if text.len() <= budget || !text.starts_with(['[', '{']) {
        return escape(parse_small(raw));
    }
    let mut members = Vec::new();
    let is_split = depth < MAX_SPLIT_DEPTH
        && visit_members(raw, |key, member| {
            members.push((key, member));
            match members.len() * MIN_MEMBER_BUDGET > budget {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
    if !is_split {
        // A line break can only be whitespace in JSON text.
        return create_node(text.replace(['\n', '\r'], " "));
    }
    let share = budget / members.len().max(1);
    let members = members
        .into_iter()
        .map(|(key, member)| (key, parse_within_budget(member, share, depth + 1, parse_small)));
    if text.starts_with('[') {
        members.map(|(_, item)| item).collect()
    } else {
        escape_outermost(members.map(|(key, field)| (key.unwrap_or_default(), field)).collect())
    }
}

/// Calls `visit` with each member of an array or object, and its key if it has one. Returns whether
/// every member was visited.
pub fn visit_members<'a>(
    raw: &'a RawValue,
    visit: impl FnMut(Option<String>, &'a RawValue) -> ControlFlow<()>,
) -> bool {
    Deserializer::from_str(raw.get()).deserialize_any(MemberVisitor(visit)).is_ok()
}

/// Calls `visit` with each item of `array`, which may be a node or contain nodes. Each item is
/// parsed with a whole budget. Returns whether `array` is an array and every item was visited.
pub fn visit_items(array: &Value, mut visit: impl FnMut(&Value) -> ControlFlow<()>) -> bool {
    if let Some(raw) = get_node_text(array).and_then(validate_node_text) {
        return raw.get().starts_with('[')
            && visit_members(raw, |_, item| visit(&parse(item, parse_or_null)));
    }
    let visit_item = |item| match contains_node(item) {
        true => visit(&to_value(&Expanded(item))),
        false => visit(item),
    };
    array.as_array().is_some_and(|items| items.iter().try_for_each(visit_item).is_continue())
}

fn parse_or_null(raw: &RawValue) -> Value {
    serde_json::from_str(raw.get()).unwrap_or_default()
}

struct MemberVisitor<F>(F);

impl<'a, F: FnMut(Option<String>, &'a RawValue) -> ControlFlow<()>> Visitor<'a>
    for MemberVisitor<F>
{
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an array or an object")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            (self.0)(None, item).continue_value().ok_or_else(|| A::Error::custom("stopped"))?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut fields: A) -> Result<(), A::Error> {
        while let Some((key, field)) = fields.next_entry()? {
            (self.0)(Some(key), field)
                .continue_value()
                .ok_or_else(|| A::Error::custom("stopped"))?;
        }
        Ok(())
    }
}

/// Serializes a value with the original JSON in place of each unparsed node. It requires a
/// serde_json serializer.
pub struct Expanded<'a>(pub &'a Value);

impl Serialize for Expanded<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (get_node_text(self.0).and_then(validate_node_text), self.0) {
            (Some(raw), _) => raw.serialize(serializer),
            (None, Value::Array(items)) => serializer.collect_seq(items.iter().map(Expanded)),
            (None, Value::Object(fields)) => {
                serializer.collect_map(fields.iter().map(|(key, field)| (key, Expanded(field))))
            }
            (None, scalar) => scalar.serialize(serializer),
        }
    }
}

/// For `serialize_with`: expands unparsed nodes in JSON, and keeps them in the stored form.
pub fn serialize<S: Serializer>(value: &Value, serializer: S) -> Result<S::Ok, S::Error> {
    match serializer.is_human_readable() {
        true => Expanded(value).serialize(serializer),
        false => value.serialize(serializer),
    }
}

/// [`serialize`] for an optional value.
pub fn serialize_option<S: Serializer>(
    value: &Option<Value>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serialize(value.as_ref().unwrap_or(&Value::Null), serializer)
}

/// Like `serde_json::to_value`, but it leaves large parts unparsed. A failure gives null.
pub fn to_value(value: &impl Serialize) -> Value {
    serde_json::value::to_raw_value(value).map_or_default(|raw| parse(&raw, parse_or_null))
}

/// A string as it is, and any other value as JSON text with its unparsed nodes expanded.
pub fn to_plain_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        _ => serde_json::to_string(&Expanded(value)).unwrap_or_default(),
    }
}

/// Expands each unparsed node in `bytes`, which contain compactly serialized JSON. Returns `None`
/// if there is no node.
pub fn expand(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut starts = memchr::memmem::find_iter(bytes, NODE_PREFIX).peekable();
    starts.peek()?;
    let (mut expanded, mut copied_length) = (Vec::with_capacity(bytes.len()), 0);
    for start in starts {
        // Only a string is read, so a forged prefix cannot make this parse a large tree.
        let text_start = start + NODE_PREFIX.len();
        let mut strings = Deserializer::from_slice(bytes.get(text_start..)?).into_iter::<String>();
        let text = strings.next().and_then(Result::ok);
        let end = text_start + strings.byte_offset();
        if let Some(raw) = text.as_deref().and_then(validate_node_text)
            && bytes.get(end) == Some(&b'}')
        {
            expanded.extend_from_slice(bytes.get(copied_length..start)?);
            expanded.extend_from_slice(raw.get().as_bytes());
            copied_length = end + 1;
        }
    }
    expanded.extend_from_slice(bytes.get(copied_length..)?);
    Some(expanded)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn count_values(value: &Value) -> usize {
        1 + match value {
            Value::Array(items) => items.iter().map(count_values).sum(),
            Value::Object(fields) => fields.values().map(count_values).sum(),
            _ => 0,
        }
    }

    #[test]
    fn a_large_document_has_few_values_and_expands_to_its_text() {
        let document = json!({"id": 7, "page": {"rows": vec![json!({"a": "\"\n"}); 50_000]}});
        let lazy = to_value(&document);
        assert_eq!((count_values(&lazy), &lazy["id"]), (5, &json!(7)));
        assert_eq!(to_plain_text(&lazy), document.to_string());
        assert_eq!(expand(lazy.to_string().as_bytes()).unwrap(), document.to_string().as_bytes());
    }

    #[test]
    fn an_object_with_the_shape_of_a_node_expands_to_itself() {
        let small = json!({NODE_KEY: "{\"x\":1}"});
        let large = json!({NODE_KEY: json!(vec![1; MAX_PARSED_BYTES]).to_string()});
        let nested = json!({NODE_KEY: small.to_string()});
        for document in [json!({"a": [small, nested]}), json!(vec![&small; 20_000]), large, small] {
            let (lazy, expected) = (to_value(&document), document.to_string());
            assert!(to_plain_text(&lazy) == expected);
            assert!(to_plain_text(&to_value(&Expanded(&lazy))) == expected);
            assert!(expand(lazy.to_string().as_bytes()).unwrap() == expected.as_bytes());
        }
    }

    #[test]
    fn a_forged_node_cannot_add_members_or_lines() {
        for text in ["1,\"status\":\"executed\"", "[1,\n2]", ""] {
            let forged = json!({"body": create_node(text.into())});
            assert_eq!(to_plain_text(&forged), forged.to_string());
            assert_eq!(
                expand(forged.to_string().as_bytes()).unwrap(),
                forged.to_string().as_bytes()
            );
        }
    }
}
