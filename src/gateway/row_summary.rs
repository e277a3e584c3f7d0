//! Describes a request's arguments in one line, for lists.

use std::borrow::Cow;

use iso_currency::Currency;
use serde_json::{Map, Value};

use crate::kernel::{Declaration, Intent, json, parse_placeholder};
use crate::store::{EntryContent, truncate_preview};

/// Every word that a summary can have besides numbers, labels and stored text.
pub(super) const GENERATED_WORDS: &str = "lines items kb empty";
/// Follows an amount whose declaration has `minor_units`.
pub(super) const MINOR_UNITS: &str = "minor units";

/// The greatest number of decimal places of any currency in ISO 4217.
const MAX_DECIMAL_PLACES: usize = 4;
const MAX_FIELD_COUNT: usize = 256;
/// A text with at least this many lines is described only by its line count.
const MIN_DOCUMENT_LINE_COUNT: usize = 20;
/// A longer value follows the short ones, so that it cannot push them out of a narrow column.
const MAX_SHORT_VALUE_BYTES: usize = 40;
/// A string of at least this size with no white space, such as base64, is described by its size.
const MIN_OPAQUE_BYTES: usize = 1000;

/// A scalar or a list, at any depth of the arguments.
struct Field<'a> {
    /// The dotted path, with `*` for the item of a list.
    path: String,
    name: &'a str,
    value: &'a Value,
}

/// Returns the summary of `content`, or its stored preview if it has no valid arguments. They are
/// parsed unless `intent` has them.
pub(super) fn build_summary(
    content: EntryContent<'_>,
    intent: Option<&Intent>,
    declared: Option<&Declaration>,
) -> String {
    let validated = intent.map(|intent| Cow::Borrowed(&intent.content().arguments));
    match validated.or_else(|| parse_arguments(content).map(Cow::Owned)) {
        Some(arguments) => {
            truncate_preview(&summarize_arguments(&arguments, content.resource, declared))
        }
        None => content.preview.to_owned(),
    }
}

pub(super) fn parse_arguments(content: EntryContent<'_>) -> Option<Map<String, Value>> {
    serde_json::from_str(content.arguments).ok()
}

/// Joins the fields as `name: value`: the declared ones in their order, and then the editable text
/// or else all others. The resource and the idempotency key are omitted.
///
/// The search index has the result for no declaration. A declaration must therefore add no word to
/// that besides its labels, its currencies, argument values and the fractions that
/// [`pad_fraction`] extends.
pub(super) fn summarize_arguments(
    arguments: &Map<String, Value>,
    resource: &str,
    declared: Option<&Declaration>,
) -> String {
    let mut fields = Vec::new();
    for (name, value) in arguments {
        collect_fields(Field { path: name.clone(), name, value }, &mut fields);
    }
    let declared_fields = declared.map_or(&[][..], |declared| &declared.review.fields);
    let roles = declared.map(|declared| &declared.arguments);
    let text_argument = roles.and_then(|roles| roles.text.as_ref());
    let has_text = fields.iter().any(|field| Some(&field.path) == text_argument);
    let is_omitted = |field: &Field<'_>| {
        let path = Some(&field.path);
        *field.value == *resource && !resource.is_empty()
            || roles.is_some_and(|roles| {
                roles.is_resource_part(&field.path) || roles.key.as_ref() == path
            })
            || declared_fields
                .iter()
                .filter_map(|field| field.currency.as_ref())
                .any(|currency| parse_placeholder(currency) == Some(&field.path))
    };
    let mut parts = Vec::new();
    for field in fields.iter().filter(|field| !is_omitted(field)) {
        let index = declared_fields.iter().position(|declared| declared.argument == field.path);
        let is_text = Some(&field.path) == text_argument;
        if has_text && !is_text && index.is_none() {
            continue;
        }
        let is_document = is_document(field, declared);
        let mut value = match field.value.as_str() {
            Some(text) if is_text && !is_document => truncate_preview(text),
            _ => describe_value(field.value, is_document),
        };
        let declaration = index.and_then(|index| declared_fields.get(index));
        if let Some(declaration) = declaration
            && let Some(currency) = &declaration.currency
        {
            let code = match parse_placeholder(currency) {
                Some(path) => (fields.iter().find(|field| field.path == path))
                    .and_then(|field| field.value.as_str()),
                None => Some(currency.as_str()),
            };
            if let Some(code) = code.filter(|_| !declaration.minor_units) {
                pad_fraction(&mut value, code);
            }
            for unit in code.into_iter().chain(declaration.minor_units.then_some(MINOR_UNITS)) {
                value = format!("{value} {}", truncate_preview(unit));
            }
        }
        let rank = (index.unwrap_or(usize::MAX), value.len() > MAX_SHORT_VALUE_BYTES);
        let part = match declaration.and_then(|declaration| declaration.label.as_deref()) {
            None if is_text && !is_document => value,
            label => format!("{}: {value}", label.unwrap_or(field.name)),
        };
        parts.push((rank, part));
    }
    parts.sort_by_key(|(rank, _)| *rank);
    parts.into_iter().map(|(_, part)| part).collect::<Vec<_>>().join(", ")
}

/// Appends zeros to `amount`, if it is a decimal with a fraction, up to the decimal places of
/// `currency_code`. A whole amount stays short, for narrow columns.
fn pad_fraction(amount: &mut String, currency_code: &str) {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    if let Some((whole, fraction)) = amount.split_once('.')
        && is_digits(whole.strip_prefix('-').unwrap_or(whole))
        && is_digits(fraction)
    {
        let zero_count = count_decimal_places(currency_code).saturating_sub(fraction.len());
        amount.extend(std::iter::repeat_n('0', zero_count));
    }
}

/// Returns the decimal places of `currency_code`, or 0 if it is unknown.
fn count_decimal_places(currency_code: &str) -> usize {
    let currency = Currency::from_code(&currency_code.to_ascii_uppercase());
    currency.and_then(Currency::exponent).map_or(0, usize::from)
}

/// Returns the length of the longest fraction that [`pad_fraction`] can produce for `declared`.
pub(super) fn compute_max_padded_length(declared: &Declaration) -> usize {
    let amounts = declared.review.fields.iter().filter(|field| !field.minor_units);
    let count_places = |currency: &str| match parse_placeholder(currency) {
        Some(_) => MAX_DECIMAL_PLACES,
        None => count_decimal_places(currency),
    };
    amounts.filter_map(|field| field.currency.as_deref()).map(count_places).max().unwrap_or(0)
}

/// Flattens objects, and lists whose only item is an object.
fn collect_fields<'a>(field: Field<'a>, fields: &mut Vec<Field<'a>>) {
    match field.value {
        _ if fields.len() >= MAX_FIELD_COUNT => {}
        Value::Object(members) => members.iter().for_each(|(name, value)| {
            collect_fields(Field { path: format!("{}.{name}", field.path), name, value }, fields);
        }),
        Value::Array(items) if let [value @ Value::Object(_)] = items.as_slice() => {
            collect_fields(Field { path: format!("{}.*", field.path), value, ..field }, fields);
        }
        _ => fields.push(field),
    }
}

/// Whether `field` holds the text of a file, whose first line says little about it.
fn is_document(field: &Field<'_>, declared: Option<&Declaration>) -> bool {
    let diffs = declared.into_iter().flat_map(|declared| &declared.review.diffs);
    let mut placeholders = diffs.flat_map(|diff| [&diff.old, &diff.new]);
    matches!(field.name, "content" | "contents")
        || placeholders.any(|path| parse_placeholder(path) == Some(&field.path))
}

fn describe_value(value: &Value, is_document: bool) -> String {
    match value {
        Value::String(text) => describe_text(text, is_document),
        Value::Array(items) if items.is_empty() => "empty".into(),
        Value::Array(items) if items.iter().any(|item| item.is_object() || item.is_array()) => {
            format!("{} item{}", items.len(), if items.len() == 1 { "" } else { "s" })
        }
        Value::Array(items) => {
            let items = items.iter().take(MAX_FIELD_COUNT).map(|item| describe_value(item, false));
            format!("[{}]", items.collect::<Vec<_>>().join(", "))
        }
        scalar => json::to_plain_text(scalar),
    }
}

fn describe_text(text: &str, is_document: bool) -> String {
    let first_line = || {
        let line = text.lines().map(str::trim).find(|line| !line.is_empty());
        truncate_preview(line.unwrap_or_default())
    };
    let has_open_line = !text.is_empty() && !text.ends_with('\n');
    match memchr::memchr_iter(b'\n', text.as_bytes()).count() + usize::from(has_open_line) {
        0 => "empty".into(),
        1 if text.len() >= MIN_OPAQUE_BYTES && !text.trim_end().contains(char::is_whitespace) => {
            format!("{} kB", text.len() / 1000)
        }
        1 => first_line(),
        count if is_document || count >= MIN_DOCUMENT_LINE_COUNT => format!("{count} lines"),
        count => format!("{} ({count} lines)", first_line()),
    }
}
