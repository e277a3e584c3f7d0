//! Tool and argument names in the form that model providers accept. Every function is
//! deterministic, because a model may use a name from an earlier declaration.

use std::collections::BTreeMap;

use icu_properties::props::{EnumeratedProperty, Script};
use serde_json::Value;

use super::Digest;

/// OpenAI's limit for a function name, and Anthropic's for a top-level property name.
const MAX_NAME_LENGTH: usize = 64;
/// A generated name is short enough for an MCP client to add a prefix, such as `mcp__countersign__`.
const MAX_GENERATED_LENGTH: usize = 46;
const HASH_LENGTH: usize = 8;
/// The number of trailing characters that a shortened name keeps.
const TAIL_LENGTH: usize = 14;

/// `name` with `_` for every character but ASCII letters and digits.
pub(super) fn replace_symbols(name: &str) -> String {
    name.replace(|character: char| !character.is_ascii_alphanumeric(), "_")
}

/// The name under which providers see `tool`. It is [`replace_symbols`] unless that is too long or
/// would erase whole words.
pub(super) fn to_provider_name(tool: &str) -> String {
    let replaced = replace_symbols(tool);
    let is_non_latin = |c: char| c.is_alphabetic() && Script::for_char(c) != Script::Latin;
    let is_readable = tool.is_ascii()
        || !tool.contains(is_non_latin) && tool.contains(|c: char| c.is_ascii_alphanumeric());
    if is_readable && replaced.len() <= MAX_NAME_LENGTH { replaced } else { to_hashed_name(tool) }
}

/// An alias for each top-level property of `schema` whose name a provider refuses, by that name.
pub fn get_argument_aliases(schema: &Value) -> BTreeMap<String, String> {
    let Some(properties) = schema.get("properties").and_then(Value::as_object) else {
        return BTreeMap::new();
    };
    let is_accepted = |name: &str| {
        (1..=MAX_NAME_LENGTH).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
    };
    let candidates: Vec<_> = (properties.keys().filter(|name| !is_accepted(name)))
        .map(|name| (name, transliterate(name)))
        .collect();
    let choose_alias = |(name, candidate): &(&String, String)| {
        let is_unique = !properties.contains_key(candidate)
            && candidates.iter().all(|(other, alias)| other == name || alias != candidate);
        let is_usable = is_unique && is_accepted(candidate);
        ((*name).clone(), if is_usable { candidate.clone() } else { to_hashed_name(name) })
    };
    let aliases = candidates.iter().map(choose_alias);
    // An alias must never redirect an argument that is declared under that very name.
    aliases.filter(|(_, alias)| !properties.contains_key(alias)).collect()
}

/// The words of `name` in ASCII, joined by `_`.
fn transliterate(name: &str) -> String {
    let ascii = deunicode::deunicode(name);
    let words = ascii.split(|character: char| !character.is_ascii_alphanumeric());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

/// The transliteration of `name`, without its middle if it is too long, and a hash of all of `name`.
fn to_hashed_name(name: &str) -> String {
    let (mut words, hash) =
        (transliterate(name), Digest::from_parts(&[name.as_bytes()]).to_string());
    let max_length = MAX_GENERATED_LENGTH - HASH_LENGTH - 1;
    if words.len() > max_length {
        words.replace_range(max_length - TAIL_LENGTH - 1..words.len() - TAIL_LENGTH, "_");
    }
    format!("{words}_{hash:.HASH_LENGTH$}")
}
