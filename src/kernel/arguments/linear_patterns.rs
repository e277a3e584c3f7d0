//! Matches patterns in linear time, with the same results as the default engine of `jsonschema`.

use std::sync::LazyLock;

use jsonschema::{PatternOptions, PatternSyntax, Validator};
use jsonschema_regex::to_rust_regex;
use regex::Regex;
use serde_json::{Value, json};

/// Matches what follows `((?!X)` in `((?!X).)*$`. Group 1 is a pattern for one character, and
/// group 2 is the quantifier.
static REPEATED_CHARACTER: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    Regex::new(r"^(\.|\\[dDsSwW]|\[(?:[^\]\\]|\\.)*\])\)((?:[*+]|\{[0-9,]+\})\??)\$$")
});
/// Matches inline flags such as `(?i)`, whose scope would change if the pattern were split.
static INLINE_FLAGS: LazyLock<Result<Regex, regex::Error>> =
    LazyLock::new(|| Regex::new(r"\(\?[a-zA-Z-]+\)"));

/// A pattern as a list of conditions without look-arounds, all of which must hold.
pub(super) struct LinearMatcher(Vec<Condition>);

enum Condition {
    Matches(Validator),
    DoesNotMatch(Validator),
    /// No match starts at any character. An empty match at the end of the text is allowed.
    StartsAtNoCharacter(Regex),
}

impl From<Validator> for LinearMatcher {
    fn from(validator: Validator) -> Self {
        Self(vec![Condition::Matches(validator)])
    }
}

impl LinearMatcher {
    /// Rewrites look-aheads after a leading `^`, look-behinds before a trailing `$`, and
    /// `^((?!X).)*$`. Returns `None` if `pattern` has another look-around or a back-reference.
    pub fn split_look_arounds(pattern: &str) -> Option<Self> {
        if find_unnested(pattern, '|').is_some() {
            return None;
        }
        let mut conditions = Vec::new();
        let (anchor, mut rest) = pattern.split_at_checked(pattern.starts_with('^').into())?;
        while !anchor.is_empty()
            && let Some((is_positive, body, tail)) = split_look_around(rest, "(?")
        {
            conditions.push(Condition::build(&format!("^(?:{body})"), is_positive)?);
            rest = tail;
        }
        if rest.starts_with(['*', '+', '?', '{']) {
            return None;
        }
        let remainder = match split_repeated_look_ahead(rest).filter(|_| !anchor.is_empty()) {
            Some((excluded, remainder)) => {
                let excluded = Regex::new(&to_rust_regex(excluded).ok()?).ok()?;
                conditions.push(Condition::StartsAtNoCharacter(excluded));
                remainder
            }
            None => split_look_behinds(rest, &mut conditions)?,
        };
        conditions.push(Condition::build(&format!("{anchor}{remainder}"), true)?);
        Some(Self(conditions))
    }

    /// Whether the pattern matches the string `value`.
    pub fn is_match(&self, value: &Value) -> bool {
        let text = value.as_str().unwrap_or_default();
        self.0.iter().all(|condition| match condition {
            Condition::Matches(validator) => validator.is_valid(value),
            Condition::DoesNotMatch(validator) => !validator.is_valid(value),
            Condition::StartsAtNoCharacter(regex) => {
                regex.find(text).is_none_or(|found| found.start() == text.len())
            }
        })
    }
}

impl Condition {
    fn build(pattern: &str, is_positive: bool) -> Option<Self> {
        build_linear(pattern).map(if is_positive { Self::Matches } else { Self::DoesNotMatch })
    }
}

/// Compiles `pattern` for the linear engine. Returns `None` if it is invalid or needs backtracking.
pub(super) fn build_linear(pattern: &str) -> Option<Validator> {
    // The library translates `\b` as ASCII for the linear engine, and as Unicode for the default
    // one. The translations are otherwise equal, and only `Ecma262` has the library's fast paths.
    match has_word_boundary(pattern) {
        true => build_validator(&to_rust_regex(pattern).ok()?, PatternSyntax::Engine),
        false => build_validator(pattern, PatternSyntax::Ecma262),
    }
}

fn build_validator(pattern: &str, syntax: PatternSyntax) -> Option<Validator> {
    let options =
        jsonschema::options().with_pattern_options(PatternOptions::regex().syntax(syntax));
    options.build(&json!({"pattern": pattern})).ok()
}

pub(super) fn has_word_boundary(pattern: &str) -> bool {
    pattern.contains(r"\b") || pattern.contains(r"\B")
}

/// Splits a look-around that starts with `prefix` off the start of `pattern`. Returns whether it is
/// positive, its body, and the rest of `pattern`.
fn split_look_around<'a>(pattern: &'a str, prefix: &str) -> Option<(bool, &'a str, &'a str)> {
    let signed_group = pattern.strip_prefix(prefix)?;
    let group = signed_group.strip_prefix(['=', '!'])?;
    let (body, tail) = group.split_at_checked(find_unnested(group, ')')?)?;
    Some((signed_group.starts_with('='), body, tail.get(1..)?))
}

/// Splits `((?!X).)*$` or `(?:(?!X).)*$` into `X` and `.*$`.
fn split_repeated_look_ahead(pattern: &str) -> Option<(&str, String)> {
    let group = pattern.strip_prefix("(?:").or_else(|| pattern.strip_prefix('('))?;
    let (is_positive, body, tail) = split_look_around(group, "(?")?;
    let (_, [character, quantifier]) = REPEATED_CHARACTER.as_ref().ok()?.captures(tail)?.extract();
    (!is_positive).then(|| (body, format!("{character}{quantifier}$")))
}

/// For `A(?<=B)(?<!C)$`, adds conditions for `B$` and `C$` and returns `A$`. A `pattern` without a
/// top-level look-behind is returned unchanged.
fn split_look_behinds(pattern: &str, conditions: &mut Vec<Condition>) -> Option<String> {
    let mut offset = 0;
    while let Some(distance) = find_unnested(pattern.get(offset..)?, '(') {
        let (head, mut rest) = pattern.split_at_checked(offset + distance)?;
        if split_look_around(rest, "(?<").is_none() {
            offset = head.len() + find_unnested(rest.get(1..)?, ')')? + 2;
            continue;
        }
        while let Some((is_positive, body, tail)) = split_look_around(rest, "(?<") {
            conditions.push(Condition::build(&format!("(?:{body})$"), is_positive)?);
            rest = tail;
        }
        let is_splittable = rest == "$" && !INLINE_FLAGS.as_ref().ok()?.is_match(head);
        return is_splittable.then(|| format!("{head}$"));
    }
    Some(pattern.to_owned())
}

/// The offset of the first `target` in `pattern` that is not escaped, or in a group or a class.
pub(super) fn find_unnested(pattern: &str, target: char) -> Option<usize> {
    let (mut characters, mut depth, mut is_in_class) = (pattern.char_indices(), 0_usize, false);
    while let Some((offset, character)) = characters.next() {
        match character {
            '\\' => drop(characters.next()),
            '[' | ']' => is_in_class = character == '[',
            _ if is_in_class => {}
            _ if character == target && depth == 0 => return Some(offset),
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}
