//! Invisible characters: which ones are disallowed, and in which contexts the others are
//! legitimate.
//!
//! Every rule reads a bounded number of neighbouring characters, so a scan takes linear time.

use std::fmt;

use icu_properties::props::{BinaryProperty, Emoji, EmojiModifier, Ideographic, Math, Script};

use super::analysis::TextAnalysis;
use super::class::{CharClass, CharKind, uses_joiners};
use super::position::PositionCursor;
use super::{char_indices_in, split_at_offset, token};

const ZWJ: char = '\u{200D}';
/// How many neighbours a rule reads on each side. It exceeds the scalar count of the longest emoji.
const MAX_LOOKAROUND: usize = 12;

/// A character that `case-note-v1` does not accept, and its position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DisallowedCharacter {
    /// The character itself. Do not print it: `Display` names it safely.
    pub character: char,
    /// The line number, from 1.
    pub line: usize,
    /// The column in Unicode scalars, from 1.
    pub column: usize,
}

impl fmt::Display for DisallowedCharacter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { character, line, column } = *self;
        let (code, name) =
            (token::format_code_point(character), token::describe_character(character));
        write!(f, "{code} ({name}) at line {line}, column {column}")
    }
}

impl std::error::Error for DisallowedCharacter {}

/// Finds the first character that `case-note-v1` disallows. Line endings must already be LF.
pub fn find_disallowed_character(text: &str) -> Option<DisallowedCharacter> {
    let ascii_prefix_length =
        text.bytes().take_while(|byte| matches!(byte, b' '..=b'~' | b'\n')).count();
    let (offset, character) = char_indices_in(text, ascii_prefix_length..text.len())
        .find(|&(offset, c)| is_disallowed(text, offset, c))?;
    let (line, column) = PositionCursor::new(text).advance_to(offset);
    Some(DisallowedCharacter { character, line, column })
}

pub(super) fn is_disallowed(text: &str, offset: usize, c: char) -> bool {
    match CharClass::from_char(c).kind {
        // CRLF is a line end. Its CR is still shown as a token.
        CharKind::Disallowed => !split_at_offset(text, offset).1.starts_with("\r\n"),
        CharKind::Tag => !is_in_listed_flag(text, offset),
        _ => false,
    }
}

/// Whether the allowed invisible character `c` at `offset` has a legitimate purpose in its context,
/// and so raises no warning.
pub(super) fn is_legitimate(
    text: &str,
    offset: usize,
    c: char,
    analysis: &mut TextAnalysis,
) -> bool {
    let (before, after) =
        (split_at_offset(text, offset).0, split_at_offset(text, offset + c.len_utf8()).1);
    let (previous, next) = (before.chars().next_back(), after.chars().next());
    let has_kind =
        |c: Option<char>, kinds: &[CharKind]| c.is_some_and(|c| kinds.contains(&get_kind(c)));
    match get_kind(c) {
        CharKind::Joiner => {
            is_orthographic_joiner(before, c, after)
                || (c == ZWJ && is_in_listed_emoji(text, offset))
        }
        CharKind::DirectionMark => {
            !has_kind(previous, &[CharKind::DirectionMark]) && analysis.has_right_to_left_letters()
        }
        CharKind::Selector => previous.is_some_and(|base| has_variants(base, next)),
        CharKind::BreakHint => {
            !previous.is_some_and(is_ignorable) && is_in_unspaced_text(before, after)
        }
        CharKind::SoftHyphen => {
            [previous, next].iter().all(|c| has_kind(*c, &[CharKind::Letter, CharKind::Mark]))
        }
        CharKind::VowelSeparator => {
            let is_mongolian = |c: &char| {
                get_kind(*c) == CharKind::Letter
                    && CharClass::from_char(*c).script == Script::Mongolian
            };
            previous != Some(c) && [previous, next].iter().flatten().any(is_mongolian)
        }
        CharKind::GraphemeJoiner => has_kind(next, &[CharKind::Mark]),
        CharKind::Blank => false,
        _ => true,
    }
}

fn get_kind(c: char) -> CharKind {
    CharClass::from_char(c).kind
}

fn is_ignorable(c: char) -> bool {
    !get_kind(c).is_visible()
        && !matches!(get_kind(c), CharKind::Space | CharKind::OtherSpace | CharKind::LineEnd)
}

/// Whether `joiner`, alone or in a ZWJ and ZWNJ pair, is next to a script that uses joiners.
fn is_orthographic_joiner(before: &str, joiner: char, after: &str) -> bool {
    let is_other_joiner = |c: char| get_kind(c) == CharKind::Joiner && c != joiner;
    let (before, after) = match before.strip_suffix(is_other_joiner) {
        Some(before) => (before, after),
        None => (before, after.strip_prefix(is_other_joiner).unwrap_or(after)),
    };
    let neighbours = || before.chars().next_back().into_iter().chain(after.chars().next());
    neighbours().all(|c| get_kind(c) != CharKind::Joiner) && neighbours().any(uses_joiners)
}

fn has_variants(base: char, after_selector: Option<char>) -> bool {
    let class = CharClass::from_char(base);
    // Digits, `#` and `*` are emoji only as keycaps; otherwise any amount could carry selectors.
    let is_emoji =
        Emoji::for_char(base) && (!base.is_ascii() || after_selector == Some('\u{20E3}'));
    is_emoji
        || Ideographic::for_char(base)
        || Math::for_char(base)
        || (class.kind.is_word_character()
            && [Script::Mongolian, Script::Myanmar].contains(&class.script))
}

/// Whether a break hint between `before` and `after` is in a script without spaces. Such text also
/// has hints next to spaces, numbers and punctuation, so the nearest letter decides. A hint inside
/// a number or a word of another script does not qualify.
fn is_in_unspaced_text(before: &str, after: &str) -> bool {
    fn is_nearest_letter_unspaced(side: impl Iterator<Item = char>) -> bool {
        let mut classes = side.take(MAX_LOOKAROUND).map(CharClass::from_char);
        let nearest = classes.find(|c| {
            c.is_unspaced_script || matches!(c.kind, CharKind::Letter | CharKind::LineEnd)
        });
        nearest.is_some_and(|class| class.is_unspaced_script)
    }
    let is_foreign =
        |c: char| get_kind(c).is_word_character() && !CharClass::from_char(c).is_unspaced_script;
    !(before.ends_with(is_foreign) && after.starts_with(is_foreign))
        && (is_nearest_letter_unspaced(before.chars().rev())
            || is_nearest_letter_unspaced(after.chars()))
}

/// Whether the whole ZWJ sequence around the joiner at `offset` is one emoji that Unicode lists.
fn is_in_listed_emoji(text: &str, offset: usize) -> bool {
    let is_modifier = |c: char| c == '\u{FE0F}' || EmojiModifier::for_char(c);
    let (before, after) = split_at_offset(text, offset);
    let (mut start, mut end) = (offset, offset);
    let mut right = ZWJ;
    for c in before.chars().rev().take(MAX_LOOKAROUND) {
        if c != ZWJ && right != ZWJ && !is_modifier(right) {
            break;
        }
        (start, right) = (start - c.len_utf8(), c);
    }
    let mut left = ZWJ;
    for c in after.chars().take(MAX_LOOKAROUND) {
        if c != ZWJ && left != ZWJ && !is_modifier(c) {
            break;
        }
        (end, left) = (end + c.len_utf8(), c);
    }
    text.get(start..end).and_then(emojis::get).is_some()
}

fn is_in_listed_flag(text: &str, offset: usize) -> bool {
    let (before, after) = split_at_offset(text, offset);
    let flag = before
        .char_indices()
        .rev()
        .take(MAX_LOOKAROUND)
        .find(|&(_, c)| get_kind(c) != CharKind::Tag);
    let cancel = after.char_indices().take(MAX_LOOKAROUND).find(|&(_, c)| c == '\u{E007F}');
    flag.zip(cancel)
        .and_then(|((start, _), (last, c))| text.get(start..offset + last + c.len_utf8()))
        .and_then(emojis::get)
        .is_some()
}
