//! The syntax of a list's filter.

use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::normalize::fold_case;
use crate::kernel::{Status, Timestamp};

const MAX_FILTER_CHARACTERS: usize = 200;
const KEYS: [&str; 4] = ["op", "by", "status", "since"];
const DURATION_UNITS: [(&str, i64); 4] = [("m", 60), ("h", 3600), ("d", 86_400), ("w", 604_800)];

/// A condition on a request. Each string is case-folded.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Term {
    /// A substring of anything that the row shows, or of an argument's value.
    Text(String),
    /// A substring of the tool's name.
    Operation(String),
    /// A substring of the id of the caller or the answerer.
    Principal(String),
    /// The status names and labels that are accepted.
    Status(Vec<&'static str>),
    /// The earliest arrival time.
    Since(Timestamp),
}

/// A parsed filter. A request must match every term.
#[derive(Debug, Default)]
pub struct Filter {
    pub(super) terms: Vec<Term>,
    /// Advice on a key whose value is missing or invalid.
    pub(super) hint: Option<String>,
    /// The first word that has the form `key:value` with an unknown key.
    pub(super) unknown_key: Option<String>,
}

impl Filter {
    /// The label of a pending request that waits for the person's answer.
    pub const NEEDS_YOU: &'static str = "needs you";
    /// The label of a person's own request that waits for a second person.
    pub const ESCALATED: &'static str = "escalated";

    /// Parses `text`. A key with no value is ignored. A key with an invalid value is searched for
    /// as text, since content may have it.
    pub(super) fn parse(text: &str, now: Timestamp, time_zone: &TimeZone) -> Self {
        let mut filter = Self::default();
        for (key, value) in split_terms(text) {
            let folded = fold_case(&value);
            let Some(key) = key else {
                let key = value.split_once(':').map(|(key, _)| key);
                let key = key.filter(|key| !key.is_empty() && key.chars().all(char::is_alphabetic));
                filter.unknown_key = filter.unknown_key.or(key.map(str::to_owned));
                filter.terms.extend((!folded.is_empty()).then_some(Term::Text(folded)));
                continue;
            };
            let term = match key {
                _ if folded.is_empty() => None,
                "op" => Some(Term::Operation(folded.clone())),
                "by" => Some(Term::Principal(folded.clone())),
                "status" => parse_status(&folded),
                _ => parse_since(&folded, now, time_zone).map(Term::Since),
            };
            if term.is_none() {
                filter.hint = Some(describe_key(key));
            }
            let as_text = || (!folded.is_empty()).then(|| Term::Text(format!("{key}:{folded}")));
            filter.terms.extend(term.or_else(as_text));
        }
        filter
    }

    /// Whether the filter `text` selects reads even where they are hidden.
    pub fn selects_reads(text: &str) -> bool {
        split_terms(text).into_iter().any(|(key, value)| match key {
            Some(key) => key == "op" && !value.is_empty(),
            None => value.to_ascii_lowercase().parse::<crate::kernel::RequestId>().is_ok(),
        })
    }
}

/// Splits `text` at white space into keys and values. A value that starts with `"` extends to the
/// next `"`, or to the end.
fn split_terms(text: &str) -> Vec<(Option<&'static str>, String)> {
    let text: String = text.chars().take(MAX_FILTER_CHARACTERS).collect();
    let (mut rest, mut terms) = (text.trim_start(), Vec::new());
    while !rest.is_empty() {
        let keyed = rest.split_once(':').and_then(|(prefix, value)| {
            Some((KEYS.into_iter().find(|key| key.eq_ignore_ascii_case(prefix))?, value))
        });
        let (key, start) = keyed.map_or((None, rest), |(key, value)| (Some(key), value));
        let (value, tail) = match start.strip_prefix('"') {
            Some(phrase) => phrase.split_once('"').unwrap_or((phrase, "")),
            None => start.split_once(char::is_whitespace).unwrap_or((start, "")),
        };
        terms.push((key, value.to_owned()));
        rest = tail.trim_start();
    }
    terms
}

/// Lists every status name and label.
pub(super) fn list_status_words() -> impl Iterator<Item = &'static str> {
    [Filter::NEEDS_YOU, Filter::ESCALATED].into_iter().chain(Status::ALL.map(Status::name))
}

fn parse_status(prefix: &str) -> Option<Term> {
    let prefix = prefix.replace(['-', '_'], " ");
    let words: Vec<_> = list_status_words().filter(|word| word.starts_with(&prefix)).collect();
    (!words.is_empty()).then_some(Term::Status(words))
}

fn parse_since(value: &str, now: Timestamp, time_zone: &TimeZone) -> Option<Timestamp> {
    let parse_duration = |(unit, seconds): (&str, i64)| {
        Some(i64::from(value.strip_suffix(unit)?.parse::<u32>().ok()?) * seconds)
    };
    if let Some(seconds) = DURATION_UNITS.into_iter().find_map(parse_duration) {
        return Some(now.plus_seconds(-seconds));
    }
    if let Ok(instant) = value.parse::<Timestamp>() {
        return Some(instant);
    }
    let today = now.to_zoned(time_zone).date();
    let start = match value {
        "today" => today.into(),
        "yesterday" => today.yesterday().ok()?.into(),
        _ if value.contains('t') => value.parse().ok()?,
        _ => jiff::civil::DateTime::from(value.parse::<Date>().ok()?),
    };
    time_zone.to_timestamp(start).ok().map(Timestamp::from)
}

fn describe_key(key: &str) -> String {
    match key {
        "op" => "op: takes any part of an operation's name.".into(),
        "by" => "by: takes any part of the id of who proposed or answered a request.".into(),
        "status" => {
            let words: Vec<_> = list_status_words().map(|word| word.replace(' ', "-")).collect();
            format!("status: takes {}.", words.join(", "))
        }
        _ => "since: takes a date such as 2026-03-31, today, yesterday, 30m, 2h, 7d or 4w.".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Parses `text` at noon on a day on which daylight saving time has begun.
    fn parse_filter(text: &str) -> Filter {
        let time_zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        Filter::parse(text, "2026-03-29T12:00+02:00".parse().unwrap(), &time_zone)
    }

    #[test]
    fn words_phrases_and_keys_are_split_and_case_folded() {
        let text = |text: &str| Term::Text(text.into());
        assert_eq!(
            parse_filter(r#" Straße "Two  Words" OP:Git by:"A B" status:de 5"x "op:x" "open"#)
                .terms,
            [
                text("strasse"),
                text("two  words"),
                Term::Operation("git".into()),
                Term::Principal("a b".into()),
                Term::Status(vec!["denied", "deferred", "declined"]),
                text("5\"x"),
                text("op:x"),
                text("open"),
            ]
        );
    }

    #[test]
    fn since_uses_the_offset_that_its_date_had() {
        for (value, expected) in [
            ("today", "2026-03-28T23:00Z"),
            ("Yesterday", "2026-03-27T23:00Z"),
            ("2026-07-01", "2026-06-30T22:00Z"),
            ("2026-01-01T09:30", "2026-01-01T08:30Z"),
            ("2026-01-01T09:30Z", "2026-01-01T09:30Z"),
            ("2h", "2026-03-29T08:00Z"),
            ("7d", "2026-03-22T10:00Z"),
        ] {
            let terms = parse_filter(&format!("since:{value}")).terms;
            assert_eq!(terms, [Term::Since(expected.parse().unwrap())], "{value}");
        }
    }

    #[test]
    fn a_missing_or_invalid_value_has_a_hint() {
        for (text, term_count) in
            [("op:", 0), ("by:", 0), ("status:done", 1), ("since:2", 1), ("since:2026-02-30", 1)]
        {
            let (filter, key) = (parse_filter(text), text.split_once(':').unwrap().0);
            assert!(filter.hint.unwrap().starts_with(&format!("{key}: takes")));
            assert_eq!(filter.terms.len(), term_count, "{text}");
        }
    }
}
