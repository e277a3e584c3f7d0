//! Configuration errors, with the file, the line and a spelling suggestion.

use std::fmt;

use toml::de::DeTable;

use crate::text;

/// An error in a configuration file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct ConfigError {
    /// The file's path within the workspace.
    pub file: String,
    /// The line, if it is known.
    pub line: Option<usize>,
    /// The description of the error.
    pub message: String,
}

impl ConfigError {
    pub(super) fn new(file: &str, message: impl fmt::Display) -> Self {
        Self {
            file: file.to_owned(),
            line: None,
            message: add_suggestion(translate_type_names(redact_url_credentials(
                message.to_string(),
            ))),
        }
    }

    /// Creates an error for the line that contains the byte `offset` of `text`.
    pub(super) fn at_offset(file: &str, text: &str, offset: Option<usize>, message: &str) -> Self {
        // The parser reports a missing top-level key at offset 0, which is not a useful line.
        let offset = offset.filter(|at| *at > 0 || !message.starts_with("missing field"));
        let get_line_number =
            |offset| 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        Self { line: offset.map(get_line_number), ..Self::new(file, message) }
    }

    /// Creates an error for the line of the key at `path` in the TOML `text`.
    pub(super) fn at_key(file: &str, text: &str, path: &[&str], message: &str) -> Self {
        Self::at_offset(file, text, find_key_offset(text, path.iter().copied()), message)
    }

    /// Creates an error for the line of the first backticked term in `message`, looked up in `text`
    /// as a dotted key or else as a value.
    pub(super) fn at_quoted_term(file: &str, text: &str, message: &str) -> Self {
        let mut quotes = message.split('`').skip(1).step_by(2);
        let quoted = quotes.next().unwrap_or_default();
        // If a later term names a table, search for the value from that table on.
        let table =
            quotes.find_map(|key| find_key_offset(text, [key.split_once('.')?.0].into_iter()));
        let find_value_offset = |from| find_word_offset(text, &format!("\"{quoted}\""), from);
        let offset = (table.and_then(find_value_offset))
            .or_else(|| find_key_offset(text, quoted.split('.')))
            .or_else(|| find_value_offset(0))
            .or_else(|| find_word_offset(text, quoted, 0));
        Self::at_offset(file, text, offset.filter(|_| !quoted.is_empty()), message)
    }
}

/// A parser's message can quote a value, and that can be a URL with a password.
fn redact_url_credentials(message: String) -> String {
    let redact = || {
        let (start, rest) = message.split_once("://")?;
        let (credentials, end) = rest.rsplit_once('@')?;
        (credentials.contains(':') && !credentials.contains(' '))
            .then(|| format!("{start}://…@{end}"))
    };
    redact().unwrap_or(message)
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map_or_default(|line| format!(", line {line}"));
        write!(
            f,
            "{}{line}: {}",
            text::show(&self.file),
            text::show(&self.message.replace('\n', "; "))
        )
    }
}

/// The byte offset of the longest prefix of `path` that exists as a key in `text`.
fn find_key_offset<'a>(text: &str, path: impl Iterator<Item = &'a str>) -> Option<usize> {
    let root = DeTable::parse(text).ok()?;
    let (mut table, mut offset) = (Some(root.get_ref()), None);
    for name in path {
        let Some((key, value)) = table.and_then(|table| table.get_key_value(name)) else { break };
        (table, offset) = (value.get_ref().as_table(), Some(key.span().start));
    }
    offset
}

/// The offset of the first `word` in `text` that is at or after `from` and not in a comment line.
fn find_word_offset(text: &str, word: &str, from: usize) -> Option<usize> {
    let is_in_comment = |offset: usize| {
        let line = text.get(..offset).and_then(|before| before.rsplit('\n').next());
        line.is_some_and(|line| line.trim_start().starts_with('#'))
    };
    let mut offsets = text.match_indices(word).map(|(offset, _)| offset);
    offsets.find(|offset| *offset >= from && !is_in_comment(*offset))
}

/// Replaces the Rust type names in a serde `message` with TOML terms.
fn translate_type_names(message: String) -> String {
    if message == "wanted string or table" {
        return "invalid type, expected a name, as a string".into();
    }
    let Some((found, expected)) = message.rsplit_once(", expected ") else { return message };
    let expected = match expected {
        "u8" | "u16" | "u32" | "u64" | "usize" => {
            "a whole number that is 0 or more, and within the key's range"
        }
        "a nonzero u32" | "a nonzero usize" => {
            "a whole number that is 1 or more, and within the key's range"
        }
        "i32" | "i64" => "a whole number",
        "a boolean" => "true or false",
        "a sequence" => "a list",
        "path string" => "a path, as a string",
        _ if expected == "a map" || expected.starts_with("struct ") => "a table",
        _ if expected.starts_with("enum ") || expected == "variant identifier" => {
            "a name, as a string"
        }
        _ => expected,
    };
    let found = match found {
        "invalid type: map" => "invalid type: table".into(),
        "invalid type: sequence" => "invalid type: list".into(),
        _ if found.starts_with("invalid length ") && expected == "a table" => {
            "invalid type: list".into()
        }
        _ => found.replacen("unknown variant ", "unknown value ", 1),
    };
    format!("{found}, expected {expected}")
}

/// Rewrites "… `x`, expected one of `a`, `b`" as "did you mean `a`?" if `a` is similar to `x`.
fn add_suggestion(message: String) -> String {
    let suggest_closest = || {
        let (cause, expected) = message.split_once(", expected ")?;
        let options: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
        let best =
            *similar::get_close_matches(cause.rsplit('`').nth(1)?, &options, 1, 0.7).first()?;
        Some(format!("{cause}; did you mean `{best}`?"))
    };
    suggest_closest().unwrap_or(message)
}

/// Formats `known` as "expected one of …", the form that `add_suggestion` recognizes.
pub(super) fn format_expected_names<'a>(known: impl IntoIterator<Item = &'a String>) -> String {
    let known: Vec<&str> = known.into_iter().map(String::as_str).collect();
    format!("expected one of `{}`", known.join("`, `"))
}
