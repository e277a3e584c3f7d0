//! The `pattern` keyword, with a bounded cost for each call.
//!
//! Most patterns run in linear time; see [`LinearMatcher`]. The others need a backtracking engine.
//! It runs with increasing backtrack limits, and the worst case for each limit is charged to a
//! budget beforehand. A call that exceeds the budget is rejected.

use std::cell::Cell;
use std::sync::OnceLock;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Keyword, PatternOptions, ValidationError, ValidationOptions, Validator};
use serde_json::{Map, Value, json};

use super::linear_patterns::{LinearMatcher, build_linear, find_unnested, has_word_boundary};
use crate::kernel::visit_subschemas;

/// The characters that backtracking patterns may scan, at worst, in one validation of a call.
const BUDGET: usize = 1 << 27;
/// The backtrack limits that are tried in turn, so that an easy match is charged little.
const BACKTRACK_LIMITS: [usize; 9] =
    [1 << 4, 1 << 6, 1 << 8, 1 << 10, 1 << 12, 1 << 14, 1 << 16, 1 << 18, 1 << 20];
/// The fixed cost of one step of the backtracking engine, in scanned characters.
const STEP_COST: usize = 32;

thread_local! {
    /// `None` once the budget is exceeded. `jsonschema` passes no state to a custom keyword.
    static REMAINING_BUDGET: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs `validate` with a full budget. The flag is true if the budget was exceeded: the remaining
/// patterns were then taken to match, and the caller must reject the arguments.
pub(super) fn run_with_budget<T>(validate: impl FnOnce() -> T) -> (T, bool) {
    REMAINING_BUDGET.set(Some(BUDGET));
    let result = validate();
    (result, REMAINING_BUDGET.take().is_none())
}

/// Replaces the library's `pattern` keyword in `options`.
pub(super) fn register_keyword(options: ValidationOptions<'static>) -> ValidationOptions<'static> {
    options.with_keyword("pattern", |schema: &Map<String, Value>, pattern: &Value, _| {
        Ok(Box::new(PatternKeyword::compile(schema, pattern)?))
    })
}

struct PatternKeyword {
    pattern: String,
    /// The `maxLength` of the same schema. A longer value fails it, so the pattern is not run.
    max_length: Option<usize>,
    matcher: Matcher,
}

enum Matcher {
    Linear(LinearMatcher),
    Backtracking(Box<BacktrackingMatcher>),
}

impl PatternKeyword {
    fn compile(
        schema: &Map<String, Value>,
        value: &Value,
    ) -> Result<Self, ValidationError<'static>> {
        let pattern = value.as_str().unwrap_or_default().to_owned();
        let matcher = match value.as_str().and_then(build_linear) {
            Some(validator) => Matcher::Linear(validator.into()),
            None => {
                jsonschema::options().build(&json!({"pattern": value}))?;
                match LinearMatcher::split_look_arounds(&pattern) {
                    Some(matcher) => Matcher::Linear(matcher),
                    None => Matcher::Backtracking(Box::new(BacktrackingMatcher::new(&pattern))),
                }
            }
        };
        let max_length = schema.get("maxLength").and_then(Value::as_u64);
        Ok(Self { pattern, max_length: max_length.and_then(|max| max.try_into().ok()), matcher })
    }
}

impl<'i> Keyword<'i> for PatternKeyword {
    fn validate(&self, value: &'i Value) -> Result<(), ValidationError<'i>> {
        let message = || format!("its value does not match \"{}\"", self.pattern);
        self.is_valid(value).then_some(()).ok_or_else(|| ValidationError::custom(message()))
    }

    fn is_valid(&self, value: &'i Value) -> bool {
        let Some(text) = value.as_str() else { return true };
        self.max_length.is_some_and(|max| text.len() > max && text.chars().count() > max)
            || match &self.matcher {
                Matcher::Linear(matcher) => matcher.is_match(value),
                Matcher::Backtracking(matcher) => matcher.find_match(text).unwrap_or(true),
            }
    }
}

/// Whether `pattern` may have a positive look-around of unbounded length. Such a look-around can
/// scan the whole text at each character without counting as a backtrack.
fn has_unbounded_positive_look_around(pattern: &str) -> bool {
    let mut starts = pattern.match_indices("(?=").chain(pattern.match_indices("(?<="));
    starts.any(|(offset, prefix)| {
        let group = pattern.get(offset + prefix.len()..).unwrap_or_default();
        find_unnested(group, ')').and_then(|end| group.get(..end)).is_none_or(|body| {
            let is_back_reference =
                |escape: &str| escape.starts_with(|c| matches!(c, '1'..='9' | 'k'));
            body.contains(['*', '+', '{']) || body.split('\\').skip(1).any(is_back_reference)
        })
    })
}

/// One pattern, compiled on first use for each of [`BACKTRACK_LIMITS`].
struct BacktrackingMatcher {
    schema: Value,
    /// See [`has_unbounded_positive_look_around`].
    scans_at_each_step: bool,
    validators: [OnceLock<Option<Validator>>; BACKTRACK_LIMITS.len()],
}

impl BacktrackingMatcher {
    fn new(pattern: &str) -> Self {
        Self {
            schema: json!({"pattern": pattern}),
            scans_at_each_step: has_unbounded_positive_look_around(pattern),
            validators: Default::default(),
        }
    }

    /// Whether the pattern matches `text`, or `None` if the budget is exceeded.
    fn find_match(&self, text: &str) -> Option<bool> {
        let mut remaining = REMAINING_BUDGET.take()?;
        let attempts = BACKTRACK_LIMITS.into_iter().zip(&self.validators);
        let char_count = text.chars().count();
        let forward_scan_count = if self.scans_at_each_step { char_count } else { 0 };
        for (limit, validator) in attempts.filter(|(limit, _)| *limit >= forward_scan_count) {
            // Each backtrack can be followed by a scan of the whole text.
            let cost = (limit + forward_scan_count)
                .saturating_mul(char_count + STEP_COST)
                .saturating_add(char_count.saturating_mul(STEP_COST));
            remaining = remaining.checked_sub(cost)?;
            let validator = validator.get_or_init(|| {
                let options = PatternOptions::fancy_regex().backtrack_limit(limit);
                jsonschema::options().with_pattern_options(options).build(&self.schema).ok()
            });
            let is_match = match validator.as_ref()?.validate(&text.into()) {
                Ok(()) => true,
                Err(error) if matches!(error.kind(), ValidationErrorKind::Pattern { .. }) => false,
                Err(_) => continue,
            };
            REMAINING_BUDGET.set(Some(remaining));
            return Some(is_match);
        }
        None
    }
}

/// The backtracking patterns in a schema's `patternProperties`. The library runs those itself, so
/// they are first run here, within the budget, on every property name in the arguments.
pub(super) struct PropertyPatterns(Vec<BacktrackingMatcher>);

impl PropertyPatterns {
    pub fn collect(schema: &mut Value) -> Self {
        let mut matchers = Vec::new();
        visit_subschemas(schema, &mut |keywords| {
            let patterns = keywords.get("patternProperties").and_then(Value::as_object);
            let backtracking = patterns.into_iter().flat_map(Map::keys).filter(|pattern| {
                // The library's default engine also backtracks for a word boundary.
                has_word_boundary(pattern) || build_linear(pattern).is_none()
            });
            matchers.extend(backtracking.map(|pattern| BacktrackingMatcher::new(pattern)));
        });
        Self(matchers)
    }

    /// Whether every pattern finishes on every property name in `value`.
    pub fn fit_budget(&self, value: &Value) -> bool {
        match value {
            _ if self.0.is_empty() => true,
            Value::Array(items) => items.iter().all(|item| self.fit_budget(item)),
            Value::Object(fields) => fields.iter().all(|(name, field)| {
                self.0.iter().all(|matcher| matcher.find_match(name).is_some())
                    && self.fit_budget(field)
            }),
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::Declaration;
    use crate::kernel::arguments::ArgumentSchema;
    use crate::workspace::sample;

    const QUADRATIC: &str = "(?=.*x)a";

    /// The rejection message for `value` as an argument with `schema`, or `None` if it is valid.
    fn find_rejection(schema: Value, value: Value) -> Option<String> {
        let text = &sample::files()["operations/reverse_fee.toml"];
        let mut declaration: Declaration = toml::from_str(text).unwrap();
        declaration.arguments.schema =
            json!({"type": "object", "additionalProperties": false, "properties": {"a": schema}});
        let result = ArgumentSchema::compile(&declaration).unwrap().check(&json!({"a": value}));
        result.err().map(|rejection| rejection.message)
    }

    #[test]
    fn patterns_give_the_results_of_the_library_keyword() {
        let patterns = [
            r"^(?=.*\d)(?!.*\s)[a-z\d]{3,}$",
            r"^(?!\s*$).+",
            r"^(?![)(])a|b",
            r"^(?=a\))(a|b)",
            r"^((?!ab).)*$",
            r"(?<=a)b",
            r"^(a|b)\1$",
            r"\bab\b",
            r"^\w+$",
            "^(?!a|b)",
            QUADRATIC,
            r"^(?!.*\bпароль\b).*$",
            r"^(?!.*\bcaf\b).*$",
            r"^(?=.*\bcaf\b).*$",
            r"^(?=.*\bcaf\b)(?!b).*$",
            r"^(?=.*\bcaf\b).*(?<!\s)$",
            r"\bcaf\b",
            r"caf\B",
            r"^\bcaf\b.*$",
            r"[\b]|\\b",
            r"^\d+$",
            r"^\S+$",
            r"^(?!\w)(?!\d)\s",
            r"^(?:(?!\bcaf\b).)*$",
            r"^(?:(?!a|$).)+$",
            r"^(?:(?!b*$)[\s\S]){1,2}$",
            r"^(?!b)((?!^a)\S)*$",
            r"^((?!a)..)*$",
            r"^((?!a).)*b$",
            r"^((?!a).)*|b$",
            r"^\S.*(?<!\s)$",
            r"^(?!-)[\w ]+(?<! )(?<=\d|b)$",
            r"a(?<!\ba)$",
            r"a|b(?<!a)$",
            r"^(?i)a(?<!A)$",
            r"^(a(?<!b))$",
            r"^a(?<!b)\$",
        ];
        let texts = [
            "",
            " ",
            "a",
            "b",
            "aa",
            "ab",
            "a)",
            "(b",
            "ab1",
            "a b1",
            "ax",
            "é ab",
            "a\n",
            "a ",
            "ba",
            "a$",
            "éa",
            "éab",
            "café",
            "caf é",
            "мой пароль тут",
            "пароль1",
            "٣",
            "\u{a0}",
            "a\u{feff}",
            "a\u{85}",
            "a\u{2028}b",
            "\u{8}",
            "漢字",
        ];
        for pattern in patterns {
            let schema = json!({"type": "string", "pattern": pattern});
            let expected = jsonschema::options().build(&schema).unwrap();
            let actual = register_keyword(jsonschema::options()).build(&schema).unwrap();
            for value in texts.map(Value::from) {
                let result = run_with_budget(|| actual.is_valid(&value));
                assert_eq!(result, (expected.is_valid(&value), false), "{pattern} on {value}");
            }
        }
    }

    #[test]
    fn a_value_beyond_max_length_runs_no_pattern() {
        let schema = json!({"type": "string", "maxLength": 64, "pattern": QUADRATIC});
        let validator = register_keyword(jsonschema::options()).build(&schema).unwrap();
        let value = Value::from("a".repeat(65));
        let (counts, _) =
            run_with_budget(|| (validator.iter_errors(&value).count(), REMAINING_BUDGET.get()));
        assert_eq!(counts, (1, Some(BUDGET)));
        let split = json!({"type": "string", "allOf": [{"pattern": QUADRATIC}, {"maxLength": 64}]});
        for schema in [schema, split] {
            let message = find_rejection(schema, "a".repeat(60_000).into()).unwrap();
            assert!(message.contains("longer than 64"), "{message}");
        }
    }

    #[test]
    fn a_call_that_exceeds_the_budget_is_rejected() {
        let long_text = "a".repeat(60_000);
        let string = json!({"type": "string", "pattern": QUADRATIC});
        let by_name = json!({
            "type": "object", "additionalProperties": true,
            "patternProperties": {QUADRATIC: {"type": "integer"}},
        });
        for (schema, value) in [
            (string.clone(), json!(long_text)),
            (json!({"type": "string", "not": {"not": string}}), json!(long_text)),
            (
                json!({"type": "string", "pattern": r"^(a|aa|(?=b))+\1$"}),
                json!("a".repeat(60) + "!"),
            ),
            (json!({"type": "array", "items": string}), json!(vec!["a".repeat(3000) + "x"; 9])),
            (by_name, json!({&long_text: 1})),
        ] {
            let message = find_rejection(schema.clone(), value).unwrap();
            assert!(message.contains("too long to check"), "{schema}: {message}");
        }
    }

    #[test]
    fn ordinary_values_pass_and_a_mismatch_names_the_pattern() {
        let check = |pattern: &str, text: String| {
            find_rejection(json!({"type": "string", "pattern": pattern}), text.into())
        };
        assert_eq!(check(r"^(?!\s*$).+", "a".repeat(60_000)), None);
        for pattern in ["^((?!<script).)*$", r"^(?:(?!--)[\s\S])+$", r"^\S.*(?<!\s)$"] {
            assert_eq!(check(pattern, "漢".repeat(60_000)), None, "{pattern}");
        }
        // These patterns need backtracking.
        assert_eq!(check(r"^(.).*(?<!\s)\1$", "漢".repeat(60_000)), None);
        assert_eq!(check(r"^(?:(?!--).|\n)*$", "漢".repeat(4096)), None);
        for pattern in [r"^\S.*(?<!\s)$", r"^(?:(?!--).|\n)*$"] {
            let schema = json!({"type": "array", "items": {"type": "string", "pattern": pattern}});
            assert_eq!(find_rejection(schema, json!(vec!["a".repeat(300); 200])), None);
        }
        let message = check("^b", "a".into()).unwrap();
        assert!(message.contains("is not allowed: its value does not match \"^b\"."), "{message}");
    }
}
