//! Decodes a reply's bytes into text and JSON. Malformed input is repaired and not rejected,
//! because the call that it reports has already run.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use encoding_rs::{Encoding, UTF_8};
use http::header::{CONTENT_TYPE, HeaderMap};
use mime::Mime;
use regex::{Captures, Regex};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::kernel::lazy_json::{self, Expanded, MAX_PARSED_BYTES};
use crate::runtime::run_cpu_bound;

/// JSON that is nested deeper than serde_json allows is kept as text from this depth on.
pub(super) const MAX_DEPTH: usize = 64;

/// Matches each escape in JSON text. Group 1 is a surrogate that is not part of a pair.
static ESCAPE: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    let (high, low) = (r"\\u[dD][89abAB][[:xdigit:]]{2}", r"\\u[dD][c-fC-F][[:xdigit:]]{2}");
    Regex::new(&format!(r"{high}{low}|({high}|{low})|\\."))
});
/// Matches each string. Group 1 is a non-finite number outside one, as Python writes it.
static NON_FINITE: LazyLock<Result<Regex, regex::Error>> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|(NaN|-?Infinity)"#));

/// Matches each string. Group 1 is a number outside one that an `f64` may not preserve: it has an
/// exponent, or over 15 digits and points.
static LONG_NUMBER: LazyLock<Result<Regex, regex::Error>> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|(-?(?:[0-9.]+[eE][+-]?[0-9]+|[0-9.]{16,}))"#));

pub(super) fn parse_content_type(headers: &HeaderMap) -> Option<Mime> {
    headers.get(CONTENT_TYPE)?.to_str().ok()?.parse().ok()
}

/// Whether a media type has one JSON value on each line.
pub(super) fn is_json_lines(media_type: &Mime) -> bool {
    let subtype = media_type.subtype().as_str();
    ["ndjson", "jsonl", "jsonlines", "json-seq"].contains(&subtype.trim_start_matches("x-"))
}

/// Whether a media type is JSON, a sequence of JSON values or a format built on JSON.
pub(super) fn is_json(media_type: &Mime) -> bool {
    media_type.essence_str().contains("json")
}

/// Decodes `bytes` by their byte-order mark, else by the `charset` parameter, else as UTF-8.
/// Also returns whether any invalid sequence was replaced with U+FFFD.
pub(super) fn decode_text<'a>(bytes: &'a [u8], media_type: Option<&Mime>) -> (Cow<'a, str>, bool) {
    // JSON has no `charset` parameter, and frameworks add their default one to UTF-8 bodies.
    let is_utf8_json = || !bytes.contains(&0) && str::from_utf8(bytes).is_ok();
    let encoding = media_type
        .filter(|media_type| !(is_json(media_type) && is_utf8_json()))
        .and_then(|media_type| media_type.get_param(mime::CHARSET))
        .and_then(|label| Encoding::for_label_no_replacement(label.as_str().as_bytes()));
    let (text, _, is_lossy) = encoding.unwrap_or(UTF_8).decode(bytes);
    (text, is_lossy)
}

/// Parses one JSON value. A lone surrogate becomes U+FFFD, `NaN` and `Infinity` become null, and
/// a number that is out of range or a value that is nested too deeply becomes text. Parts of a
/// large value stay unparsed; see [`lazy_json`].
pub(super) fn parse_json(text: &str) -> Option<Value> {
    if text.len() > MAX_PARSED_BYTES {
        return run_cpu_bound(|| parse_large_json(text));
    }
    let value = serde_json::from_str(text).ok().or_else(|| {
        // Plain text such as "NaN" is not JSON in need of repair.
        text.trim_start().starts_with(['{', '[', '"']).then_some(())?;
        let text = replace_group(ESCAPE.as_ref().ok()?, text, r"\ufffd");
        let text = replace_group(NON_FINITE.as_ref().ok()?, &text, "null");
        Some(convert_raw_value(serde_json::from_str(&text).ok()?, 0))
    });
    value.map(lazy_json::escape)
}

/// Like [`parse_json`], with each number that an `f64` may not preserve as a string. Returns `None`
/// if `text` has no such number.
pub(super) fn parse_json_with_quoted_numbers(text: &str) -> Option<Value> {
    let quote_numbers = || {
        let mut has_match = false;
        let quoted = LONG_NUMBER.as_ref().ok()?.replace_all(text, |captures: &Captures<'_>| {
            has_match |= captures.get(1).is_some();
            let quote = if captures.get(1).is_some() { "\"" } else { "" };
            [quote, captures.get_match().as_str(), quote].concat()
        });
        has_match.then_some(quoted)
    };
    let is_large = text.len() > MAX_PARSED_BYTES;
    parse_json(&if is_large { run_cpu_bound(quote_numbers) } else { quote_numbers() }?)
}

fn parse_large_json(text: &str) -> Option<Value> {
    text.trim_start().starts_with(['{', '[', '"']).then_some(())?;
    // `RawValue` accepts lone surrogates, so they are replaced before they can fail a later parse.
    let text = match text.contains(r"\ud") || text.contains(r"\uD") {
        true => replace_group(ESCAPE.as_ref().ok()?, text, r"\ufffd"),
        false => text.into(),
    };
    let parse =
        |text: &str| Some(lazy_json::parse(serde_json::from_str(text).ok()?, parse_raw_value));
    parse(&text).or_else(|| parse(&replace_group(NON_FINITE.as_ref().ok()?, &text, "null")))
}

/// Parses `raw` completely. Numbers that are out of range and excessive nesting become text.
pub(super) fn parse_raw_value(raw: &RawValue) -> Value {
    convert_raw_value(raw, 0)
}

/// Parses newline-delimited JSON, or an RFC 7464 sequence, into an array.
pub(super) fn parse_json_lines(text: &str) -> Option<Value> {
    let lines = text.lines().map(|line| line.trim_start_matches('\u{1e}').trim());
    let items = lines.filter(|line| !line.is_empty()).map(parse_json);
    if text.len() <= MAX_PARSED_BYTES {
        return items.collect();
    }
    run_cpu_bound(|| {
        let mut array = vec![b'['];
        for (index, item) in items.enumerate() {
            array.extend((index > 0).then_some(b','));
            serde_json::to_writer(&mut array, &Expanded(&item?)).ok()?;
        }
        array.push(b']');
        parse_json(str::from_utf8(&array).ok()?)
    })
}

/// Replaces the matches of `pattern` in which group 1 takes part, and keeps the others.
fn replace_group<'a>(pattern: &Regex, text: &'a str, replacement: &str) -> Cow<'a, str> {
    pattern.replace_all(text, |captures: &Captures<'_>| match captures.get(1) {
        Some(_) => replacement.to_owned(),
        None => captures.get_match().as_str().to_owned(),
    })
}

fn convert_raw_value(raw: &RawValue, depth: usize) -> Value {
    let text = raw.get();
    if depth >= MAX_DEPTH {
        return text.into();
    }
    let convert = |raw| convert_raw_value(raw, depth + 1);
    if let Ok(value) = serde_json::from_str(text) {
        value
    } else if let Ok(fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text) {
        fields.into_iter().map(|(name, field)| (name, convert(field))).collect()
    } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text) {
        items.into_iter().map(convert).collect()
    } else {
        text.into()
    }
}
