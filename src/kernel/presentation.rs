//! An operation's `[review]` table: how its arguments are presented to a reviewer.

mod replacements;
mod validation;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::parse_placeholder;

/// The `[review]` table. It never changes the content that is hashed and executed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Presentation {
    /// The pairs of texts that are shown as diffs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub diffs: Vec<DiffDeclaration>,
    /// `{$current}`, if the facts call returns a unified diff of what the operation will do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<String>,
    /// An argument in braces, whose members are compared with those of the resource's JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updates: Option<String>,
    /// Like `updates`, for an argument that replaces the whole resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<String>,
    /// The arguments that are shown first, in this order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<FieldDeclaration>,
}

/// One `[[review.diffs]]` entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DiffDeclaration {
    /// `{$current}`, or an argument's dotted path in braces, such as `{edits.*.oldText}`.
    pub old: String,
    /// An argument's dotted path in braces.
    pub new: String,
    /// `{$current}`, if the operation replaces `old` with `new` inside the resource's text. It then
    /// runs only if the diff shows exactly what changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<String>,
}

/// One `[[review.fields]]` entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FieldDeclaration {
    /// The argument's dotted path, in which `*` is every item of a list.
    pub argument: String,
    /// The label that is shown beside the argument's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// Makes the argument an amount: a currency code such as `EUR`, or the argument that holds one,
    /// such as `{currency}`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
    /// Whether the amount counts the currency's minor unit, such as cents.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub minor_units: bool,
}

/// The source of a diff's old text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OldText {
    /// The text that the facts call returned.
    Current,
    /// The string argument at this JSON pointer.
    Argument(String),
}

/// A diff that applies to one request's arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResolvedDiff {
    /// The source of the old text.
    pub old: OldText,
    /// The JSON pointer of the string argument that is the new text.
    pub new: String,
}

impl DiffDeclaration {
    pub(super) fn uses_current_text(&self) -> bool {
        self.old == Presentation::CURRENT || self.within.is_some()
    }
}

impl Presentation {
    /// The placeholder for the text that the facts call returned.
    pub const CURRENT: &str = "{$current}";

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether a review needs the text that the facts call returns.
    pub fn uses_current_text(&self) -> bool {
        self.patch.is_some()
            || self.compared_argument().is_some()
            || self.diffs.iter().any(DiffDeclaration::uses_current_text)
    }

    /// The value of `updates` or `replaces`.
    pub fn compared_argument(&self) -> Option<&str> {
        self.updates.as_deref().or(self.replaces.as_deref())
    }

    /// Lists the diffs whose texts are strings in `arguments`. The nth `*` of `old` takes the index
    /// of the nth `*` of `new`.
    pub fn resolve_diffs(&self, arguments: &Map<String, Value>) -> Vec<ResolvedDiff> {
        let mut resolved = Vec::new();
        for diff in &self.diffs {
            for (new, indices) in find_strings(arguments, &diff.new, &[]) {
                let old = match diff.old == Self::CURRENT {
                    true => Some(OldText::Current),
                    false => (find_strings(arguments, &diff.old, &indices).pop())
                        .map(|(pointer, _)| OldText::Argument(pointer)),
                };
                resolved.extend(old.map(|old| ResolvedDiff { old, new }));
            }
        }
        resolved
    }
}

/// Returns the JSON pointer of each string that `placeholder` names, with the index that each `*`
/// took. The first wildcards take only the indices in `fixed_indices`.
fn find_strings(
    arguments: &Map<String, Value>,
    placeholder: &str,
    fixed_indices: &[usize],
) -> Vec<(String, Vec<usize>)> {
    let escape = |name: &str| name.replace('~', "~0").replace('/', "~1");
    let mut segments = parse_placeholder(placeholder).unwrap_or_default().split('.');
    let root = segments.next().and_then(|name| arguments.get_key_value(name));
    let mut matches =
        Vec::from_iter(root.map(|(name, value)| (format!("/{}", escape(name)), vec![], value)));
    for segment in segments {
        let mut children = Vec::new();
        for (pointer, indices, value) in matches {
            match value {
                Value::Array(items) if segment == "*" => {
                    let range = (fixed_indices.get(indices.len()))
                        .map_or(0..items.len(), |index| *index..index + 1);
                    children.extend(range.filter_map(|index| {
                        let indices = [&indices[..], &[index]].concat();
                        Some((format!("{pointer}/{index}"), indices, items.get(index)?))
                    }));
                }
                _ => children.extend(
                    (value.get(segment))
                        .map(|child| (format!("{pointer}/{}", escape(segment)), indices, child)),
                ),
            }
        }
        matches = children;
    }
    let strings = matches.into_iter().filter(|(_, _, value)| value.is_string());
    strings.map(|(pointer, indices, _)| (pointer, indices)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Resolves one diff, and returns each pair of pointers. `{$current}` is the empty pointer.
    fn resolve_pointers(old: &str, new: &str, arguments: Value) -> Vec<[String; 2]> {
        let diffs = vec![DiffDeclaration { old: old.into(), new: new.into(), within: None }];
        let resolved = Presentation { diffs, ..Presentation::default() }
            .resolve_diffs(arguments.as_object().unwrap());
        let to_pointers = |ResolvedDiff { old, new }| match old {
            OldText::Current => [String::new(), new],
            OldText::Argument(old) => [old, new],
        };
        resolved.into_iter().map(to_pointers).collect()
    }

    #[test]
    fn a_diff_applies_only_if_both_texts_are_strings() {
        let resolve = |arguments| resolve_pointers("{$current}", "{file.body}", arguments);
        assert_eq!(resolve(json!({"file": {"body": ""}})), [["", "/file/body"]]);
        for arguments in [json!({}), json!({"file": {"body": null}}), json!({"file": ["body"]})] {
            assert!(resolve(arguments).is_empty());
        }
        assert!(resolve_pointers("{old}", "{new}", json!({"old": 1, "new": "b"})).is_empty());
    }

    #[test]
    fn wildcards_pair_the_items_with_the_same_index() {
        let edits = json!([{"old": "a", "new": "b"}, {"new": "c"}, {"old": "d", "new": "e"}]);
        let arguments = json!({"files": [{"edits": []}, {"edits": edits}]});
        assert_eq!(
            resolve_pointers("{files.*.edits.*.old}", "{files.*.edits.*.new}", arguments),
            [
                ["/files/1/edits/0/old", "/files/1/edits/0/new"],
                ["/files/1/edits/2/old", "/files/1/edits/2/new"]
            ]
        );
        let arguments = json!({"before": ["a"], "after": ["b", "c"]});
        assert_eq!(
            resolve_pointers("{before.*}", "{after.*}", arguments),
            [["/before/0", "/after/0"]]
        );
    }

    #[test]
    fn a_name_is_escaped_in_its_pointer() {
        assert_eq!(
            resolve_pointers("{a/b}", "{c~d}", json!({"a/b": "", "c~d": ""})),
            [["/a~1b", "/c~0d"]]
        );
    }
}
