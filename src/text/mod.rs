//! Lossless, safe display of untrusted strings in a terminal.
//!
//! The output never contains a control, format or default-ignorable character, and it decodes back
//! to the input. A character that a terminal would hide becomes a *token* such as `⟦ZWSP⟧`. Line
//! ends, wraps and edge spaces become *markers* such as `↵`; the user docs call them signs. A
//! marker character in the content becomes a token, so content cannot forge a marker.
//!
//! [`show`] and `show_line` render a string on one line, and `Preview` lays out content for
//! review. Validation and policy use `find_disallowed_character` and `count_warnings`. All of
//! them share one character classification, and none does any I/O.

mod analysis;
mod class;
mod confusables;
mod direction;
mod encoding;
mod hidden;
mod layout;
mod line;
mod position;
mod preview;
mod scan;
mod segment;
mod token;
mod unit;
mod warning;

pub use line::show;

pub(crate) use direction::{CellOrder, has_right_to_left};
pub(crate) use encoding::{Utf8Reader, transcode_to_utf8};
pub(crate) use hidden::find_disallowed_character;
pub(crate) use layout::{Emphasis, Layout, Row};
pub(crate) use line::show_line;
pub(crate) use preview::Preview;
pub(crate) use segment::{Role, Segment};
pub(crate) use token::View;
pub(crate) use warning::count_warnings;

#[cfg(test)]
pub(crate) use warning::{WarningKind, list_warnings};

/// The maximum number of warnings, and of direction runs, that are listed for one text. Further
/// warnings are still counted, and still highlighted in the rows.
pub(crate) const MAX_LISTED: usize = 1000;

/// Splits `text` at the byte `offset`. Both parts are empty if that is not a character boundary.
fn split_at_offset(text: &str, offset: usize) -> (&str, &str) {
    text.split_at_checked(offset).unwrap_or_default()
}

/// The characters of a byte range, each with its offset in the whole text.
fn char_indices_in(
    text: &str,
    range: std::ops::Range<usize>,
) -> impl Iterator<Item = (usize, char)> + Clone {
    let start = range.start;
    text.get(range).unwrap_or_default().char_indices().map(move |(offset, c)| (start + offset, c))
}
