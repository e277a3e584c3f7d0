//! Checks a `[review]` table against its operation's argument schema.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{DiffDeclaration, FieldDeclaration, Presentation};
use crate::kernel::includes_type;
use crate::kernel::parse_placeholder;

const MAX_LABEL_CHARACTERS: usize = 40;

impl Presentation {
    /// Checks every entry against `schema`. The error says what to write instead.
    pub(in crate::kernel) fn check(&self, schema: &Value) -> Result<(), String> {
        if self.patch.as_ref().is_some_and(|patch| patch != Self::CURRENT) {
            return Err(
                "`review.patch` takes only the facts call's text; write patch = \"{$current}\""
                    .into(),
            );
        }
        if self.patch.is_some() && self.diffs.iter().any(DiffDeclaration::uses_current_text) {
            return Err("`review.patch` and a diff both use {$current}, which is either a patch or an old text; remove one".into());
        }
        self.check_compared_argument(schema)?;
        self.diffs.iter().try_for_each(|diff| check_diff(diff, schema))?;
        if let Some(new) = find_duplicate(self.diffs.iter().map(|diff| &diff.new)) {
            return Err(format!("`{new}` is the `new` of two entries in `review.diffs`; keep one"));
        }
        self.fields.iter().try_for_each(|field| check_field(field, schema))?;
        match find_duplicate(self.fields.iter().map(|field| &field.argument)) {
            Some(path) => Err(format!("`{path}` has two entries in `review.fields`; keep one")),
            None => Ok(()),
        }
    }

    fn check_compared_argument(&self, schema: &Value) -> Result<(), String> {
        let Some(placeholder) = self.compared_argument() else { return Ok(()) };
        let key = if self.updates.is_some() { "review.updates" } else { "review.replaces" };
        if self.updates.is_some() && self.replaces.is_some()
            || self.patch.is_some()
            || self.diffs.iter().any(DiffDeclaration::uses_current_text)
        {
            return Err(format!(
                "`{key}` reads the resource's text as JSON, and another key of `review` also uses that text; remove one"
            ));
        }
        match placeholder.strip_circumfix('{', '}').filter(|path| count_wildcards(path) == 0) {
            Some(path) => find_schemas(schema, path)
                .map(drop)
                .map_err(|problem| format!("`{placeholder}` in `{key}` {problem}")),
            None => Err(format!("`{key}` takes one argument in braces, such as \"{{body}}\"")),
        }
    }
}

fn find_duplicate<'a>(mut values: impl Iterator<Item = &'a String>) -> Option<&'a String> {
    let mut seen = BTreeSet::new();
    values.find(|value| !seen.insert(*value))
}

fn count_wildcards(path: &str) -> usize {
    path.split('.').filter(|segment| *segment == "*").count()
}

fn check_diff(
    DiffDeclaration { old, new, within }: &DiffDeclaration,
    schema: &Value,
) -> Result<(), String> {
    if within.as_ref().is_some_and(|within| within != Presentation::CURRENT || old == within) {
        return Err(
            "`within` in `review.diffs` takes only \"{$current}\", and needs an argument as `old`"
                .into(),
        );
    }
    let new_count = count_wildcards(parse_string_argument(new, "review.diffs.new", schema)?);
    let old_count = match old == Presentation::CURRENT {
        true => 0,
        false => count_wildcards(parse_string_argument(old, "review.diffs.old", schema)?),
    };
    if old == new {
        return Err(format!(
            "`{old}` is both texts of an entry in `review.diffs`; write old = \"{{$current}}\", or name another argument"
        ));
    }
    if old_count != new_count {
        return Err(format!(
            "`{new}` in `review.diffs` has {new_count} `*`, and its `old` has {old_count}; write the same number in both, so that list items pair by index"
        ));
    }
    Ok(())
}

fn check_field(field: &FieldDeclaration, schema: &Value) -> Result<(), String> {
    let path = &field.argument;
    let fail = |problem: &str| Err(format!("`{path}` in `review.fields` {problem}"));
    if let Some(bare_path) = parse_placeholder(path) {
        return fail(&format!("takes no braces; write argument = \"{bare_path}\""));
    }
    let schemas = match find_schemas(schema, path) {
        Ok(schemas) => schemas,
        Err(problem) => return fail(&problem),
    };
    let is_valid_label = |label: &String| {
        !label.trim().is_empty()
            && label.chars().count() <= MAX_LABEL_CHARACTERS
            && !label.contains(char::is_control)
    };
    if !field.label.iter().all(is_valid_label) {
        return fail(&format!(
            "has an invalid `label`; write 1 to {MAX_LABEL_CHARACTERS} characters on one line"
        ));
    }
    let Some(currency) = &field.currency else {
        return match field.minor_units {
            true => {
                fail("has `minor_units` but no `currency`; add one, such as currency = \"EUR\"")
            }
            false => Ok(()),
        };
    };
    if !["integer", "number", "string"].iter().any(|name| has_type(&schemas, name)) {
        return fail("has a `currency`, but is not a number or a string; name the amount itself");
    }
    if currency.starts_with('{') {
        let currency_path = parse_string_argument(currency, "review.fields.currency", schema)?;
        if count_wildcards(currency_path) > count_wildcards(path) {
            return fail("has fewer `*` than its `currency`; name one currency for each amount");
        }
    } else if currency.len() != 3 || !currency.bytes().all(|byte| byte.is_ascii_uppercase()) {
        return fail(
            "has an invalid `currency`; write an ISO 4217 code such as \"EUR\", or an argument such as \"{currency}\"",
        );
    }
    Ok(())
}

/// Returns the path in `placeholder`, the value of `key`, if it names a string argument.
fn parse_string_argument<'a>(
    placeholder: &'a str,
    key: &str,
    schema: &Value,
) -> Result<&'a str, String> {
    let problem = match parse_placeholder(placeholder) {
        None => format!("needs braces; write \"{{{placeholder}}}\""),
        Some(path) if path.starts_with('$') => {
            "is not an argument; name one, such as \"{content}\". Only `old` may be \"{$current}\""
                .into()
        }
        Some(path) => match find_schemas(schema, path) {
            Ok(schemas) if has_type(&schemas, "string") => return Ok(path),
            Ok(schemas) if has_type(&schemas, "array") => {
                format!("is a list; write \"{{{path}.*}}\" for its items")
            }
            Ok(_) => "is not a string; name an argument whose `type` is \"string\"".into(),
            Err(problem) => problem,
        },
    };
    Err(format!("`{placeholder}` in `{key}` {problem}"))
}

fn has_type(schemas: &[&Value], name: &str) -> bool {
    schemas.iter().filter_map(|schema| schema.as_object()).any(|schema| includes_type(schema, name))
}

/// Returns the schemas that describe the argument at the dotted `path`.
fn find_schemas<'a>(root: &'a Value, path: &str) -> Result<Vec<&'a Value>, String> {
    let mut schemas = expand_schemas(root, vec![root]);
    for segment in path.split('.') {
        let properties = schemas.iter().filter_map(|schema| schema.get("properties")?.as_object());
        let children: Vec<&Value> = match segment {
            "*" => schemas.iter().filter_map(|schema| schema.get("items")).collect(),
            name => properties.clone().filter_map(|named| named.get(name)).collect(),
        };
        if children.is_empty() {
            let mut names: Vec<&str> = properties.flatten().map(|(name, _)| &**name).collect();
            names.extend(has_type(&schemas, "array").then_some("*"));
            return Err(match names.is_empty() {
                true => format!(
                    "goes below a value that has no members; end the path before `{segment}`"
                ),
                false => format!(
                    "has the unknown argument `{segment}`, expected one of `{}`",
                    names.join("`, `")
                ),
            });
        }
        schemas = expand_schemas(root, children);
    }
    Ok(schemas)
}

/// Adds to `schemas` those that they combine or refer to, each once.
fn expand_schemas<'a>(root: &'a Value, mut schemas: Vec<&'a Value>) -> Vec<&'a Value> {
    let mut index = 0;
    while let Some(&schema) = schemas.get(index) {
        let lists = ["anyOf", "oneOf", "allOf"].map(|keyword| schema.get(keyword)?.as_array());
        let reference = schema.get("$ref").and_then(Value::as_str);
        let target = reference.and_then(|reference| root.pointer(reference.strip_prefix('#')?));
        for other in lists.into_iter().flatten().flatten().chain(target) {
            if !schemas.iter().any(|known| std::ptr::eq(*known, other)) {
                schemas.push(other);
            }
        }
        index += 1;
    }
    schemas
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check_table(table: &str) -> Result<(), String> {
        let text = json!({"type": "string"});
        let edit = json!({"type": "object", "properties": {"old": text, "new": text}});
        let schema = json!({
            "properties": {
                "body": {"anyOf": [text, {"type": "null"}]},
                "code": text,
                "amount": {"type": "integer"},
                "edits": {"type": "array", "items": {"$ref": "#/$defs/edit"}},
                "loop": {"$ref": "#/properties/loop"},
            },
            "$defs": {"edit": edit},
        });
        toml::from_str::<Presentation>(table).unwrap().check(&schema)
    }

    #[test]
    fn a_valid_table_is_accepted() {
        let table = r#"
            diffs = [{ old = "{$current}", new = "{body}" }, { old = "{edits.*.old}", new = "{edits.*.new}" }]
            fields = [{ argument = "amount", label = "Total", currency = "{code}", minor_units = true }, { argument = "edits" }]"#;
        assert_eq!(check_table(table), Ok(()));
    }

    #[test]
    fn each_error_says_what_to_write() {
        let build_diff =
            |old: &str, new: &str| format!("[[diffs]]\nold = '{old}'\nnew = '{new}'\n");
        let build_field =
            |path: &str, rest: &str| format!("[[fields]]\nargument = '{path}'\n{rest}\n");
        let whole_text = build_diff("{$current}", "{body}");
        for (table, expected) in [
            (
                build_diff("{$current}", "{bdy}"),
                "unknown argument `bdy`, expected one of `body`, `code`",
            ),
            (build_diff("{$current}", "body"), "write \"{body}\""),
            (build_diff("{body}", "{$current}"), "Only `old` may be"),
            (build_diff("{amount}", "{body}"), "`{amount}` in `review.diffs.old` is not a string"),
            (build_diff("{loop}", "{body}"), "is not a string"),
            (build_diff("{code}", "{edits}"), "write \"{edits.*}\""),
            (build_diff("{code}", "{edits.0.new}"), "expected one of `*`"),
            (build_diff("{code}", "{body.*}"), "end the path before `*`"),
            (build_diff("{code}", "{edits.*.new}"), "has 1 `*`, and its `old` has 0"),
            (build_diff("{body}", "{body}"), "is both texts"),
            (whole_text.clone() + &build_diff("{code}", "{body}"), "the `new` of two entries"),
            ("patch = '{body}'".into(), "write patch = \"{$current}\""),
            (format!("patch = '{{$current}}'\n{whole_text}"), "remove one"),
            ("updates = 'body'".into(), "one argument in braces"),
            ("replaces = '{bdy}'".into(), "`review.replaces` has the unknown argument `bdy`"),
            (format!("updates = '{{body}}'\n{whole_text}"), "also uses that text"),
            (build_field("{amount}", ""), "write argument = \"amount\""),
            (build_field("total", ""), "unknown argument `total`"),
            (build_field("code", "").repeat(2), "two entries"),
            (build_field("code", "label = ' '"), "invalid `label`"),
            (build_field("code", "label = \"a\\nb\""), "invalid `label`"),
            (build_field("amount", "currency = 'eur'"), "ISO 4217"),
            (build_field("amount", "currency = '{amount}'"), "is not a string"),
            (build_field("amount", "currency = '{edits.*.old}'"), "fewer `*`"),
            (build_field("edits", "currency = 'EUR'"), "name the amount itself"),
            (build_field("amount", "minor_units = true"), "no `currency`"),
        ] {
            let message = check_table(&table).unwrap_err();
            assert!(message.contains(expected), "{table}: {message}");
        }
    }
}
