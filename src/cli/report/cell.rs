//! Converts an untrusted string to a CSV cell that a spreadsheet keeps as text.

use crate::text;

/// Excel holds 32,767 UTF-16 units in a cell, and parses the rest of a longer one as further cells.
const MAX_CELL_UNITS: usize = 32_000;
const TRUNCATION_SUFFIX: &str = "⟦TRUNCATED: use --format json⟧";
const MONTH_NAMES: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// Returns `value` with its hidden characters and line ends as tokens, and with a leading `'` if a
/// spreadsheet could read it as anything but text.
pub(super) fn escape_cell(value: &str) -> String {
    let prefix = truncate_to_cell(value);
    let mut cell = escape_semicolons(text::show(prefix));
    let length = truncate_to_cell(&cell).len();
    if prefix.len() < value.len() || length < cell.len() {
        cell.truncate(length);
        cell.push_str(TRUNCATION_SUFFIX);
    }
    if may_be_converted(&cell) {
        cell.insert(0, '\'');
    }
    cell
}

fn truncate_to_cell(value: &str) -> &str {
    if value.len() <= MAX_CELL_UNITS {
        return value;
    }
    let mut unit_count = 0;
    let overflow = value.char_indices().find(|(_, character)| {
        unit_count += character.len_utf16();
        unit_count > MAX_CELL_UNITS
    });
    overflow.and_then(|(offset, _)| value.get(..offset)).unwrap_or(value)
}

/// Replaces each `;` that precedes the start of a formula. Where the list separator is `;`, a
/// spreadsheet starts a new cell there, even within quotes.
fn escape_semicolons(cell: String) -> String {
    if !cell.contains(';') {
        return cell;
    }
    let mut parts = cell.split(';');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |escaped, part| {
        let start = part.trim_start_matches([' ', '"']);
        let is_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        escaped + if is_formula { "⟦U+003B⟧" } else { ";" } + part
    })
}

/// Whether `cell` may be read as a formula, a number, a date, a Boolean or an error value. Only a
/// cell that starts with a letter or `{` is known to be text.
fn may_be_converted(cell: &str) -> bool {
    let Some(first) = cell.chars().next() else { return false };
    if !first.is_ascii_alphabetic() {
        return !(first.is_alphabetic() || first == '{');
    }
    let rest = cell.trim_start_matches(|character: char| character.is_ascii_alphabetic());
    let word = cell.strip_suffix(rest).unwrap_or(cell);
    let is_word = |name: &str| word.eq_ignore_ascii_case(name);
    let is_month = || MONTH_NAMES.iter().any(|month| month.get(..word.len()).is_some_and(is_word));
    match rest {
        "" => is_word("true") || is_word("false"),
        _ => word.len() >= 3 && is_month() && rest.contains(|digit: char| digit.is_ascii_digit()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_a_spreadsheet_would_convert_gets_an_apostrophe() {
        let values = "=1+1|+1|-1|@SUM(A1)|＝1|007|4111111111111111|1e5|1/2|12:30|.5|$5|(5)|#N/A|TRUE|\
                      false|SEPT2|Mar-1|May 5, 2020|'quoted|\"=1\"";
        for value in values.split('|') {
            assert_eq!(escape_cell(value), format!("'{value}"));
        }
        for value in ["", "case-204", "Zoë", "日本語", "{\"a\":\"=1\"}", "market-1", "May", "a; b"]
        {
            assert_eq!(escape_cell(value), value);
        }
    }

    #[test]
    fn hidden_characters_and_separators_cannot_start_a_formula() {
        for (value, expected) in [
            ("\t=1", "'⟦TAB⟧=1"),
            (" =1", "'␣=1"),
            ("a\n=1", "a⟦LF⟧=1"),
            ("a\u{200B}b", "a⟦ZWSP⟧b"),
            ("a;=1;\"+2;b", "a⟦U+003B⟧=1⟦U+003B⟧\"+2;b"),
        ] {
            assert_eq!(escape_cell(value), expected);
        }
    }

    #[test]
    fn a_long_value_is_truncated_with_a_marker() {
        assert_eq!(escape_cell(&"a".repeat(MAX_CELL_UNITS)).len(), MAX_CELL_UNITS);
        for unit in ["a", "😀", "\u{200B}"] {
            let cell = escape_cell(&unit.repeat(MAX_CELL_UNITS + 1));
            assert!(cell.ends_with(TRUNCATION_SUFFIX) && cell.encode_utf16().count() < 32_767);
        }
    }
}
