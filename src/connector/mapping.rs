//! Extracts a resource's version, facts and context from a system's JSON reply.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use serde::{Deserialize, Deserializer, de};
use serde_json::{Map, Value};

use super::decode::{parse_json_with_quoted_numbers, parse_raw_value};
use super::rewrite::Rewriter;
use super::text_reader::{TextReader, hash_with_defect};
use crate::kernel::lazy_json::{self, get_node_text, visit_members};
use crate::kernel::{
    ContextEntry, Decimal, Declaration, Digest, FactsText, Record, ResourceContext, TextDefect,
    json,
};
use crate::runtime::run_cpu_bound;

/// Limits a version's length, since it is stored in receipts and displayed on one line.
const MAX_VERSION_BYTES: usize = 256;
/// The maximum length of one context entry that is shown to a reviewer.
const MAX_CONTEXT_CHARS: usize = 64 * 1024;

/// A JSON pointer (RFC 6901) into a reply.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Pointer(String);

impl TryFrom<String> for Pointer {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.is_empty() || text.starts_with('/') {
            return Ok(Self(text));
        }
        Err(format!("`{text}` is not a JSON pointer; write it as /{}", text.replace('.', "/")))
    }
}

impl Pointer {
    /// The value at this pointer in `reply`, unless it is absent or null.
    pub fn find<'a>(&self, reply: &'a Value) -> Option<Cow<'a, Value>> {
        find_value(reply, &self.0).filter(|value| !value.is_null())
    }
}

/// Like `Value::pointer`, but it also looks inside unparsed nodes.
fn find_value<'a>(value: &'a Value, pointer: &str) -> Option<Cow<'a, Value>> {
    let Some(tail) = pointer.strip_prefix('/') else { return Some(Cow::Borrowed(value)) };
    if let Some(text) = get_node_text(value) {
        return run_cpu_bound(|| find_in_text(text, tail)).map(Cow::Owned);
    }
    let (first, rest) = pointer.split_at(1 + tail.find('/').unwrap_or(tail.len()));
    find_value(value.pointer(first)?, rest)
}

/// `tokens` is a JSON pointer without its leading slash.
fn find_in_text(text: &str, tokens: &str) -> Option<Value> {
    let mut raw = lazy_json::validate_node_text(text)?;
    for token in tokens.split('/') {
        let name = token.replace("~1", "/").replace("~0", "~");
        let (target_index, mut index, mut found) = (name.parse::<usize>().ok(), 0, None);
        visit_members(raw, |key, member| {
            if key.map_or(target_index == Some(index), |key| key == name) {
                found = Some(member);
            }
            index += 1;
            ControlFlow::Continue(())
        });
        raw = found?;
    }
    Some(lazy_json::parse(raw, parse_raw_value))
}

/// The locations in a reply of a resource's version, facts and context.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Mapping {
    /// A pointer, or a header's name. Without it, the version is a digest of the whole reply.
    pub version: Option<String>,
    facts: BTreeMap<String, Pointer>,
    title: Option<Pointer>,
    link: Option<Pointer>,
    /// The string that is the resource's text. Without it, or if it is empty, that is the whole reply.
    text: Option<Pointer>,
    /// Restricts the resource to these members of the object at `text`. Its text is then their JSON.
    members: Option<Vec<String>>,
    /// The label and the location of each value for the reviewer, in the order of their declaration.
    #[serde(deserialize_with = "deserialize_labels")]
    show: Vec<(String, Pointer)>,
}

fn deserialize_labels<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<(String, Pointer)>, D::Error> {
    let parse_entry = |(label, pointer): (String, Value)| {
        Ok((label, Pointer::deserialize(pointer).map_err(de::Error::custom)?))
    };
    Map::deserialize(deserializer)?.into_iter().map(parse_entry).collect()
}

impl Mapping {
    /// Checks that `mappings`, one for each facts call, provide exactly the facts that `operation`
    /// declares. `key` is the table's name in error messages.
    pub fn check(mappings: &[&Self], key: &str, operation: &Declaration) -> Result<(), String> {
        if mappings
            .iter()
            .skip(1)
            .any(|later| later.version.is_some() || later.text.is_some() || later.members.is_some())
        {
            return Err(format!(
                "`{key}` takes `reply.members`, `reply.version` and `reply.text` only in its first request, which reads the resource; move or remove them"
            ));
        }
        if mappings.is_empty() && operation.review.uses_current_text() {
            return Err(format!(
                "`review` uses {{$current}}, but there is no facts call; add `[{key}]` with a call that returns the resource's text"
            ));
        }
        let mapped = || mappings.iter().flat_map(|mapping| mapping.facts.keys());
        let mut seen_names = BTreeSet::new();
        if let Some(name) = mapped().find(|name| !seen_names.insert(*name)) {
            return Err(format!("`{key}` maps the fact `{name}` in two requests; keep one"));
        }
        if let Some(name) = mapped().find(|name| !operation.facts.contains_key(*name)) {
            return Err(format!(
                "`{key}.reply.facts.{name}` is not in `[facts]`; declare its type"
            ));
        }
        match operation.facts.keys().find(|name| mapped().all(|mapped| mapped != *name)) {
            Some(name) => {
                Err(format!("`facts.{name}` has no source; add it to `{key}.reply.facts`"))
            }
            None => Ok(()),
        }
    }

    /// Extracts the version from `reply`, or from a header that `header` looks up by name.
    pub fn extract_version(
        &self,
        reply: &Value,
        header: impl Fn(&str) -> Option<String>,
    ) -> Option<String> {
        let version = match self.version.as_deref()? {
            pointer if pointer.starts_with('/') => find_value(reply, pointer)
                .filter(|value| value.is_string() || value.is_number())
                .map(|value| json::to_plain_text(&value)),
            name => header(name),
        };
        version.filter(|version| (1..=MAX_VERSION_BYTES).contains(&version.len()))
    }

    /// Extracts the resource's record from `reply`. If no `version` is configured, the version is
    /// the digest of `whole`.
    pub fn extract_record(
        &self,
        (reply, whole): (&Value, &Value),
        header: impl Fn(&str) -> Option<String>,
        with_context: bool,
    ) -> Result<Record, String> {
        let version = match &self.version {
            Some(pointer) => self
                .extract_version(reply, header)
                .ok_or_else(|| format!("the reply has no version at `{pointer}`"))?,
            None => format!(
                "{:.16}",
                compute_digest(self.select_members(reply).as_ref().unwrap_or(whole))
            ),
        };
        let facts = self.extract_facts(reply).collect();
        let context =
            if with_context { self.extract_context(reply) } else { ResourceContext::default() };
        Ok(Record { version, facts, context, text: None })
    }

    fn extract_facts(&self, reply: &Value) -> impl Iterator<Item = (String, Value)> {
        (self.facts.iter())
            .filter_map(|(name, pointer)| Some((name.clone(), pointer.find(reply)?.into_owned())))
    }

    /// Whether this reply provides a `number` fact of `operation`.
    pub fn has_number_facts(&self, operation: &Declaration) -> bool {
        self.facts.keys().any(|name| operation.is_number_fact(name))
    }

    /// Replaces each `number` fact in `record` that parsing has rounded with its literal from `text`,
    /// the reply's JSON.
    pub fn restore_number_literals(
        &self,
        record: &mut Record,
        operation: &Declaration,
        text: &str,
    ) {
        let reply = self.has_number_facts(operation).then(|| parse_json_with_quoted_numbers(text));
        let Some(reply) = reply.flatten() else { return };
        for (name, literal) in self.extract_facts(&reply) {
            if let Some(fact) = record.facts.get_mut(&name)
                && operation.is_number_fact(&name)
                && fact.is_f64()
                && literal.as_str().and_then(|text| text.parse().ok()) == fact.as_f64()
                && Decimal::from_json(&literal) != Decimal::from_json(fact)
            {
                *fact = literal;
            }
        }
    }

    /// Whether policy gets any fact from this reply.
    pub fn has_facts(&self) -> bool {
        !self.facts.is_empty()
    }

    /// Adds the facts in `reply` to `record`, and its context if `with_context` is true.
    pub fn extend_record(&self, record: &mut Record, reply: &Value, with_context: bool) {
        record.facts.extend(self.extract_facts(reply));
        if with_context {
            let ResourceContext { title, link, fields, .. } = self.extract_context(reply);
            record.context.title = record.context.title.take().or(title);
            record.context.link = record.context.link.take().or(link);
            record.context.fields.extend(fields);
        }
    }

    /// The `members` of the object at `text`. Returns `None` if `reply` has no such object.
    fn select_members(&self, reply: &Value) -> Option<Value> {
        let names = self.members.as_ref()?;
        let object = find_value(reply, self.text.as_ref().map_or("", |pointer| &pointer.0))?;
        let is_object = get_node_text(&object).map_or(object.is_object(), |it| it.starts_with('{'));
        let find_member = |name: &String| {
            let pointer = format!("/{}", name.replace('~', "~0").replace('/', "~1"));
            Some((name.clone(), find_value(&object, &pointer)?.into_owned()))
        };
        is_object.then(|| names.iter().filter_map(find_member).collect())
    }

    /// Reads the string at `text` in `reply`. Returns `None` if the text is the whole reply.
    pub fn extract_text(&self, reply: &Value, reader: TextReader<'_>) -> Option<FactsText> {
        if let Some(members) = self.select_members(reply) {
            let text = serde_json::to_string_pretty(&lazy_json::Expanded(&sort_keys(members, 0)));
            return Some(reader.read_json_string(&text.unwrap_or_default()));
        }
        let pointer = self.text.as_ref().filter(|pointer| !pointer.0.is_empty())?;
        Some(match pointer.find(reply).as_deref() {
            Some(Value::String(text)) => reader.read_json_string(text),
            Some(other) => hash_with_defect(TextDefect::NotText, &compute_digest(other).0),
            None => hash_with_defect(TextDefect::Missing, b"null"),
        })
    }

    fn extract_context(&self, reply: &Value) -> ResourceContext {
        let text = |pointer: &Option<Pointer>| {
            pointer.as_ref()?.find(reply).map(|value| format_context_text(&value))
        };
        let entry = |(label, pointer): &(String, Pointer)| {
            Some(ContextEntry {
                label: label.clone(),
                text: format_context_text(&*pointer.find(reply)?),
            })
        };
        ResourceContext {
            title: text(&self.title),
            link: text(&self.link),
            fields: self.show.iter().filter_map(entry).collect(),
            recent: Vec::new(),
        }
    }
}

/// A digest that does not depend on the order of keys.
pub(super) fn compute_digest(value: &Value) -> Digest {
    let text = serde_json::to_vec(&lazy_json::Expanded(&sort_keys(value.clone(), 0)));
    Digest::from_parts(&[&text.unwrap_or_default()])
}

/// Sorts the keys of every object in `value`, including those in unparsed nodes.
fn sort_keys(mut value: Value, depth: usize) -> Value {
    let transform = |mut plain: Value, _| {
        plain.sort_all_objects();
        plain
    };
    let rewriter = Rewriter { sorts_keys: true, transform: &transform };
    if let Some(node) = rewriter.rewrite_node(&value, depth) {
        return node;
    }
    let sort_member = |member: &mut Value| *member = sort_keys(member.take(), depth + 1);
    match &mut value {
        Value::Array(items) => items.iter_mut().for_each(sort_member),
        Value::Object(fields) => {
            fields.sort_keys();
            fields.values_mut().for_each(sort_member);
        }
        _ => {}
    }
    value
}

/// Formats `value` for a reviewer. Text beyond `MAX_CONTEXT_CHARS` is replaced with its byte count.
pub(super) fn format_context_text(value: &Value) -> String {
    let mut text = lazy_json::to_plain_text(value);
    if let Some((end, _)) = text.char_indices().nth(MAX_CONTEXT_CHARS) {
        let cut = text.len() - end;
        text.truncate(end);
        text.push_str(&format!("\n[{cut} more bytes]"));
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::connector::decode::{parse_json, parse_json_lines};
    use crate::kernel::lazy_json::{NODE_KEY, contains_node};

    #[test]
    fn an_array_or_an_object_is_never_a_scalar_fact_or_an_error() {
        let mapping: Mapping =
            serde_json::from_value(json!({"facts": {"state": "/state"}})).unwrap();
        for state in [json!({NODE_KEY: "\"open\""}), json!(vec!["label"; 200_000])] {
            let text = json!({"state": state}).to_string();
            let reply = parse_json(&text).unwrap();
            let record = mapping.extract_record((&reply, &reply), |_| None, false).unwrap();
            assert!(record.facts["state"].is_object());
            assert!(lazy_json::to_plain_text(&reply) == text);
            assert_eq!(compute_digest(&reply), Digest::from_parts(&[text.as_bytes()]));
        }
    }

    #[test]
    fn a_large_reply_gives_the_same_record_as_its_full_tree() {
        let rows: Vec<_> = (0..30_000).map(|index| json!({"z": index, "a/b": [true]})).collect();
        let tree = json!({"rows": rows, "labels": vec!["label"; 20_000]});
        let lazy = parse_json(&format!("{tree:#}")).unwrap();
        assert!(contains_node(&lazy["rows"]) && contains_node(&lazy["labels"]));
        let mapping: Mapping = serde_json::from_value(json!({
            "facts": {"last": "/rows/29999/z", "flag": "/rows/1/a~1b/0", "label": "/labels/9", "absent": "/rows/30000"},
            "title": "/rows/7",
        }))
        .unwrap();
        let [from_lazy, from_tree] = [&lazy, &tree]
            .map(|reply| mapping.extract_record((reply, reply), |_| None, true).unwrap());
        assert_eq!((from_lazy.facts.len(), &from_lazy), (3, &from_tree));

        let lines: String = rows.iter().map(|row| format!("{row}\n")).collect();
        assert_eq!(
            compute_digest(&parse_json_lines(&lines).unwrap()),
            compute_digest(&tree["rows"])
        );
    }
}
