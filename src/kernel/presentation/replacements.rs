//! Checks that a search-and-replace operation changes exactly what its diffs show.

use serde_json::{Map, Value};

use super::{OldText, Presentation};

/// The maximum number of replacements in one request. Each scans and copies the whole text.
const MAX_REPLACEMENT_COUNT: usize = 256;

impl Presentation {
    /// Whether a diff has `within`.
    pub(crate) fn has_replacements(&self) -> bool {
        self.diffs.iter().any(|diff| diff.within.is_some())
    }

    /// Whether, applied in order to `text`, each diff with `within` finds its old text exactly once.
    /// No text may have a carriage return, because tools of this kind rewrite line ends.
    pub(crate) fn are_replacements_exact(
        &self,
        arguments: &Map<String, Value>,
        text: &str,
    ) -> bool {
        let diffs = self.diffs.iter().filter(|diff| diff.within.is_some()).cloned().collect();
        let replacements = Self { diffs, ..Self::default() }.resolve_diffs(arguments);
        if replacements.len() > MAX_REPLACEMENT_COUNT || text.contains('\r') {
            return false;
        }
        let arguments = Value::Object(arguments.clone());
        let get_text = |pointer: &str| {
            arguments.pointer(pointer)?.as_str().filter(|text| !text.contains('\r'))
        };
        let result = replacements.iter().try_fold(text.to_owned(), |mut text, replacement| {
            let OldText::Argument(old) = &replacement.old else { return None };
            let (old, new) = (get_text(old)?, get_text(&replacement.new)?);
            let start = text.find(old).filter(|start| text.rfind(old) == Some(*start))?;
            text.replace_range(start..start + old.len(), new);
            Some(text)
        });
        result.is_some()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_unique_literal_match_without_carriage_returns_is_exact() {
        let source =
            r#"diffs = [{ old = "{edits.*.old}", new = "{edits.*.new}", within = "{$current}" }]"#;
        let review: Presentation = toml::from_str(source).unwrap();
        for (text, edits, expected) in [
            ("a = 1\nb = 2\n", vec![("a = 1", "a = 3"), ("3\nb", "4\nb")], true),
            ("", vec![("", "a")], true),
            ("a = 1\n", vec![("", "b")], false),
            ("a = 1\na = 1\n", vec![("a = 1", "a = 2")], false),
            ("aaa", vec![("aa", "b")], false),
            ("a\nb\n", vec![("a", "b"), ("b", "c")], false),
            ("    a = 1\n", vec![("\ta = 1", "\ta = 2")], false),
            ("a\r\nb\r\n", vec![("a", "c")], false),
            ("a\n", vec![("a\n", "c\r\n")], false),
            ("a\n", vec![("a", "a"); MAX_REPLACEMENT_COUNT + 1], false),
        ] {
            let edits: Vec<_> =
                edits.iter().map(|(old, new)| json!({"old": old, "new": new})).collect();
            let arguments = Map::from_iter([("edits".into(), edits.into())]);
            assert_eq!(review.are_replacements_exact(&arguments, text), expected, "{text:?}");
        }
    }
}
