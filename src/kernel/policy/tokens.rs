//! Splits a policy's text into tokens, without its comments and whitespace. Cedar does not expose
//! its lexer, and its JSON form of a rule can change between releases, which would void approvals.

use crate::kernel::Digest;

/// Hashes the tokens of `text`, so that only an edit of a rule or an annotation changes the result.
pub(super) fn hash_tokens(text: &str) -> Digest {
    let tokens: Vec<&[u8]> = iterate_tokens(text).map(str::as_bytes).collect();
    Digest::from_fields("policy-tokens-v1", &tokens)
}

/// Whether `text` has one of `names` as an identifier or as a whole string literal.
pub(super) fn contains_name(text: &str, names: &[&str]) -> bool {
    let is_word_at = |offset: usize, name: &str| {
        let (before, after) = (text.get(..offset), text.get(offset + name.len()..));
        !before.is_some_and(|before| before.ends_with(is_word_character))
            && !after.is_some_and(|after| after.starts_with(is_word_character))
    };
    // The substring search rejects most policies at a fraction of the cost of tokenizing them.
    names.iter().any(|name| text.match_indices(name).any(|(offset, _)| is_word_at(offset, name)))
        && iterate_tokens(text).any(|token| names.contains(&token.trim_matches('"')))
}

/// Yields each word, string literal and punctuation character. An operator of two characters is two
/// tokens, which is unambiguous because Cedar rejects one that has whitespace in it.
fn iterate_tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_start();
        while text.starts_with("//") {
            text = text.trim_start_matches(|c| !matches!(c, '\n' | '\r')).trim_start();
        }
        let length = match text.chars().next()? {
            '"' => measure_string_literal(text),
            first if is_word_character(first) => {
                text.find(|c| !is_word_character(c)).unwrap_or(text.len())
            }
            first => first.len_utf8(),
        };
        let token;
        (token, text) = text.split_at_checked(length)?;
        Some(token)
    })
}

/// The length in bytes of the string literal that starts `text`, with both of its quotes.
fn measure_string_literal(text: &str) -> usize {
    let mut bytes = text.bytes().enumerate().skip(1);
    while let Some((offset, byte)) = bytes.next() {
        match byte {
            b'"' => return offset + 1,
            b'\\' => drop(bytes.next()),
            _ => {}
        }
    }
    text.len()
}

fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: &str = r#"@says("See http://a \" // b") forbid (principal, action, resource)
        when { context.tool like "a b*" && context.approvers <= 10 };
        permit (principal, action, resource);"#;

    #[test]
    fn comments_and_whitespace_do_not_change_the_hash() {
        for (old, new) in [
            ("@says", "// A \"quote.\n\n// Another line.\r\n@ says"),
            ("when {", "when // A comment that ends with a carriage return.\r{"),
            (" <= ", "<="),
            (", ", "\u{a0},\t"),
            ("resource);", "resource); // No final newline."),
        ] {
            let edited = POLICY.replace(old, new);
            assert_ne!(edited, POLICY);
            edited.parse::<cedar_policy::PolicySet>().unwrap();
            assert_eq!(hash_tokens(&edited), hash_tokens(POLICY), "{edited}");
        }
    }

    #[test]
    fn every_edit_of_a_rule_or_an_annotation_changes_the_hash() {
        for (old, new) in [
            ("http://a", "http://b"),
            ("// b", "// c"),
            ("a b*", "a  b*"),
            ("<=", "<"),
            ("10", "1"),
            ("permit", "// permit"),
            ("when {", "// A comment.\runless { false } when {"),
        ] {
            let edited = POLICY.replace(old, new);
            edited.parse::<cedar_policy::PolicySet>().unwrap();
            assert_ne!(hash_tokens(&edited), hash_tokens(POLICY), "{edited}");
        }
    }

    #[test]
    fn a_name_is_found_only_as_a_whole_token() {
        for (text, expected) in [
            ("context . now", true),
            (r#"context["now"]"#, true),
            ("context.acknowledged // now", false),
            (r#"@says("not now")"#, false),
        ] {
            assert_eq!(contains_name(text, &["now"]), expected, "{text}");
        }
    }
}
