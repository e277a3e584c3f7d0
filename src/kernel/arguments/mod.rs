//! Validates a call's arguments against its operation's JSON Schema, and converts errors to
//! rejections.

mod formats;
mod linear_patterns;
mod lint;
mod numbers;
mod patterns;

use std::collections::BTreeMap;

use jsonschema::{Draft, ValidationError, Validator, error::ValidationErrorKind as Kind};
use serde_json::Value;

pub use self::formats::is_enforced_format;
use super::rejection::{Rejection, Stage, quote};
use super::{Declaration, get_argument_aliases, json};

const INVALID_TYPE: &str = "proposal.schema.invalid-type";
const INVALID_VALUE: &str = "proposal.semantic.invalid-value";
const PATTERN_BUDGET_MESSAGE: &str =
    "The arguments are too long to check against the tool's patterns. Shorten them.";

/// An operation's compiled JSON Schema.
pub(super) struct ArgumentSchema {
    validator: Validator,
    property_patterns: patterns::PropertyPatterns,
    schema: Value,
    /// Reason codes for bad values, by the argument's path.
    reasons: BTreeMap<String, String>,
    /// Maps an argument's name to the alias that tool declarations use.
    aliases: BTreeMap<String, String>,
}

impl ArgumentSchema {
    pub fn compile(declaration: &Declaration) -> Result<Self, String> {
        let (schema, reasons) = (&declaration.arguments.schema, &declaration.arguments.reasons);
        if schema.get("type").and_then(Value::as_str) != Some("object") {
            return Err("`arguments.schema` must have `type = \"object\"`".into());
        }
        let draft = Draft::default().detect(schema);
        let options = patterns::register_keyword(formats::build_options(draft));
        // An imported schema keeps its server's own formats, such as `path`, as hints for the model.
        let formats = declaration.mcp.is_none().then(|| options.known_formats(draft));
        lint::check_keywords(schema, "arguments.schema", draft, formats.as_deref())?;
        lint::check_closed(schema, "arguments.schema")?;
        let validator = options
            .build(schema)
            .map_err(|error| format!("`arguments.schema` is not a JSON Schema: {error}"))?;
        let aliases = get_argument_aliases(schema);
        let mut schema = schema.clone();
        let property_patterns = patterns::PropertyPatterns::collect(&mut schema);
        Ok(Self { validator, property_patterns, schema, reasons: reasons.clone(), aliases })
    }

    /// Gives aliased arguments their declared names, and writes integers as integers.
    pub fn normalize(&self, mut arguments: Value) -> Result<Value, Rejection> {
        if let Value::Object(fields) = &mut arguments {
            for (name, alias) in &self.aliases {
                let Some(index) = fields.keys().position(|key| key == alias) else { continue };
                if fields.contains_key(name) {
                    let (alias, name) = (quote(alias), quote(name));
                    let message =
                        format!("{alias} and {name} are the same argument. Give it once.");
                    return Err(Rejection::new(
                        Stage::Parsing,
                        "proposal.parse.duplicate-key",
                        message,
                    ));
                }
                let value = fields.shift_remove(alias).unwrap_or_default();
                fields.shift_insert(index, name.clone(), value);
            }
        }
        numbers::normalize_integers(&mut arguments, &self.schema);
        Ok(arguments)
    }

    /// Validates `arguments` against the schema.
    pub fn check(&self, arguments: &Value) -> Result<(), Rejection> {
        let reject = |message| Rejection::new(Stage::SemanticValidation, INVALID_VALUE, message);
        if !patterns::run_with_budget(|| self.property_patterns.fit_budget(arguments)).0 {
            return Err(reject(PATTERN_BUDGET_MESSAGE));
        }
        let (is_valid, is_over_budget) =
            patterns::run_with_budget(|| self.validator.is_valid(arguments));
        if is_valid {
            return match is_over_budget {
                true => Err(reject(PATTERN_BUDGET_MESSAGE)),
                false => numbers::check_magnitudes(arguments, "arguments"),
            };
        }
        let (errors, _) = patterns::run_with_budget(|| {
            self.validator.iter_errors(arguments).take(1000).collect::<Vec<_>>()
        });
        Err(select_error(&errors).map_or_else(
            || reject("The arguments are not valid."),
            |error| self.to_rejection(error),
        ))
    }

    fn to_rejection(&self, error: &ValidationError<'_>) -> Rejection {
        let path = error.instance_path().as_str().trim_start_matches('/').replace('/', ".");
        let quote_child_path = |name: &str| quote(format!("{path}.{name}").trim_start_matches('.'));
        let field = quote(if path.is_empty() { "arguments" } else { &path });
        let reject_shape = |reason, message| Rejection::new(Stage::ArgumentShape, reason, message);
        let cause = error.masked_with("its value");
        match error.kind() {
            Kind::AdditionalProperties { unexpected } => {
                let name = quote_child_path(unexpected.first().map_or("", String::as_str));
                let message = format!("{name} is not an argument of this tool. Remove it.");
                reject_shape("proposal.schema.unknown-argument", message)
            }
            Kind::Required { property } => {
                let message = format!(
                    "The argument {} is missing. Add it.",
                    quote_child_path(&json::to_plain_text(property))
                );
                reject_shape("proposal.schema.missing-argument", message)
            }
            Kind::Type { .. } => {
                reject_shape(INVALID_TYPE, format!("{field} has the wrong type: {cause}."))
            }
            _ => Rejection::new(
                Stage::SemanticValidation,
                self.reasons.get(&path).map_or(INVALID_VALUE, String::as_str),
                format!("{field} is not allowed: {}.", crate::text::show(&cause.to_string())),
            ),
        }
    }
}

/// Selects the error to report: an unknown argument first, then a missing one, then a wrong type.
fn select_error<'a, 'v>(errors: &'a [ValidationError<'v>]) -> Option<&'a ValidationError<'v>> {
    errors.iter().map(select_alternative_error).min_by_key(|error| match error.kind() {
        Kind::AdditionalProperties { .. } => 0,
        Kind::Required { .. } => 1,
        Kind::Type { .. } => 2,
        _ => 3,
    })
}

/// For a failed `anyOf` or `oneOf`, selects an error from the closest alternative. Returns any
/// other `error` unchanged.
fn select_alternative_error<'a, 'v>(error: &'a ValidationError<'v>) -> &'a ValidationError<'v> {
    let (Kind::AnyOf { context } | Kind::OneOfNotValid { context }) = error.kind() else {
        return error;
    };
    let has_type_mismatch = |errors: &[ValidationError<'_>]| {
        errors.iter().any(|nested_error| {
            matches!(nested_error.kind(), Kind::Type { .. })
                && nested_error.instance_path().as_str() == error.instance_path().as_str()
        })
    };
    // A `const` is usually the discriminator of the alternatives.
    let has_constant_mismatch = |errors: &[ValidationError<'_>]| {
        errors.iter().any(|nested_error| matches!(nested_error.kind(), Kind::Constant { .. }))
    };
    let closest = context.iter().min_by_key(|errors| {
        (has_type_mismatch(errors), has_constant_mismatch(errors), errors.len())
    });
    closest.and_then(|errors| select_error(errors)).unwrap_or(error)
}
