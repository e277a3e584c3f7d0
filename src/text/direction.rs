//! Bidirectional text: reordering a row into visual order, and finding the lines whose displayed
//! order depends on the terminal.

use std::fmt;
use std::ops::Range;

use icu_properties::CodePointMapData;
use icu_properties::props::{BidiClass, BidiMirroringGlyph, EnumeratedProperty};
use unicode_bidi::{Level, ParagraphBidiInfo};

use super::class::{CharClass, CharKind};
use super::layout::RowItem;
use super::position::PositionCursor;
use super::segment::Role;
use super::token::{self, View};
use super::unit::UnitKind;
use super::{MAX_LISTED, char_indices_in};

/// The order of the cells in a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CellOrder {
    /// Logical order, as in the content. The terminal may reorder the cells itself.
    #[default]
    Stored,
    /// Display order, for a terminal whose own bidirectional reordering is off.
    Visual,
}

/// The reading direction of a [`Run`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Left-to-right letters.
    LeftToRight,
    /// Right-to-left letters.
    RightToLeft,
    /// One group of digits, whose position among its neighbours depends on the terminal.
    Number,
}

/// A part of a line that has one direction. `Display` describes it in ASCII only.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirectionRun {
    /// The line, from 1.
    pub line: usize,
    /// The column in Unicode scalars, from 1.
    pub column: usize,
    /// The byte range in the content.
    pub range: Range<usize>,
    /// The reading direction.
    pub direction: Direction,
    /// The start of the run as the exact view renders it, with `<MORE>` appended if truncated.
    pub excerpt: String,
}

impl fmt::Display for DirectionRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let direction = match self.direction {
            Direction::LeftToRight => "left-to-right",
            Direction::RightToLeft => "right-to-left",
            Direction::Number => "number",
        };
        write!(f, "{}:{} {direction} {}", self.line, self.column, self.excerpt)
    }
}

fn get_direction(c: char) -> Option<Direction> {
    let class = CharClass::from_char(c);
    match class.kind {
        CharKind::Digit => Some(Direction::Number),
        CharKind::DirectionMark if c == '\u{200E}' => Some(Direction::LeftToRight),
        CharKind::DirectionMark => Some(Direction::RightToLeft),
        _ if class.right_to_left => Some(Direction::RightToLeft),
        CharKind::Letter if class.specific_script().is_some() || class.is_mathematical => {
            Some(Direction::LeftToRight)
        }
        _ => None,
    }
}

/// Whether a terminal may reorder a row that shows `text`. Besides right-to-left letters, the digits
/// of Arabic, N'Ko and some other scripts reverse the neutral cells between them.
pub(crate) fn has_right_to_left(text: &str) -> bool {
    let is_reordered = |c| match get_direction(c) {
        Some(Direction::Number) => {
            matches!(BidiClass::for_char(c), BidiClass::RightToLeft | BidiClass::ArabicNumber)
        }
        direction => direction == Some(Direction::RightToLeft),
    };
    // Fast path: right-to-left scripts start at Hebrew, whose UTF-8 lead byte is 0xD6.
    text.bytes().max().is_some_and(|byte| byte >= 0xD6) && text.chars().any(is_reordered)
}

/// The byte ranges of the lines that mix right-to-left text with left-to-right text or digits.
pub(super) fn find_mixed_lines(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    text.split('\n').filter_map(move |line| {
        let range = start..start + line.len();
        start = range.end + 1;
        let is_mixed = has_right_to_left(line)
            && line
                .chars()
                .filter_map(get_direction)
                .any(|char_direction| char_direction != Direction::RightToLeft);
        is_mixed.then_some(range)
    })
}

pub(super) fn find_runs(text: &str) -> Vec<DirectionRun> {
    let mut positions = PositionCursor::new(text);
    let split_by_direction =
        find_mixed_lines(text).flat_map(|line| split_by_direction(text, line)).take(MAX_LISTED);
    let run = |(range, direction): (Range<usize>, Direction)| {
        let (line, column) = positions.advance_to(range.start);
        DirectionRun {
            line,
            column,
            excerpt: format_excerpt(text, range.clone()),
            range,
            direction,
        }
    };
    split_by_direction.map(run).collect()
}

/// Splits `line` by direction. A run of letters continues across spaces and punctuation, while a
/// number ends at its last digit.
fn split_by_direction(
    text: &str,
    line: Range<usize>,
) -> impl Iterator<Item = (Range<usize>, Direction)> {
    let to_directed_range =
        |(offset, c): (usize, char)| Some((offset..offset + c.len_utf8(), get_direction(c)?));
    let mut chars = char_indices_in(text, line).filter_map(to_directed_range).peekable();
    std::iter::from_fn(move || {
        let (mut range, direction) = chars.next()?;
        while let Some((next, _)) = chars.next_if(|(next, char_direction)| {
            *char_direction == direction
                && (direction != Direction::Number || next.start == range.end)
        }) {
            range.end = next.end;
        }
        Some((range, direction))
    })
}

fn format_excerpt(text: &str, range: Range<usize>) -> String {
    const MAX_EXCERPT_CELLS: usize = 32;
    let mut excerpt = String::new();
    for (_, c) in char_indices_in(text, range) {
        if excerpt.len() >= MAX_EXCERPT_CELLS {
            return excerpt + "<MORE>";
        } else if token::is_literal_in_exact_view(c) {
            excerpt.push(c);
        } else {
            excerpt.push_str(&token::format_token(c, View::Exact, false));
        }
    }
    excerpt
}

/// Whether the first letter of the first line is right-to-left, which sets that line's direction.
pub(super) fn starts_right_to_left(text: &str) -> bool {
    let mut directions = text.chars().take_while(|c| *c != '\n').filter_map(get_direction);
    directions.find(|direction| *direction != Direction::Number) == Some(Direction::RightToLeft)
}

/// Reorders one row into visual order. Each item moves as a whole, so a token stays legible.
pub(super) fn reorder_visually(items: Vec<RowItem>, right_to_left: bool) -> Vec<RowItem> {
    let proxies: String = items.iter().map(get_bidi_proxy).collect();
    let base = if right_to_left { Level::rtl() } else { Level::ltr() };
    let classes = CodePointMapData::<BidiClass>::new();
    let levels = ParagraphBidiInfo::new_with_data_source(&classes, &proxies, Some(base))
        .reordered_levels_per_char(0..proxies.len());
    let mut items: Vec<Option<RowItem>> = items.into_iter().map(Some).collect();
    let take = |index: usize| {
        let item = items.get_mut(index)?.take()?;
        Some(if levels.get(index).is_some_and(Level::is_rtl) { mirror_glyph(item) } else { item })
    };
    ParagraphBidiInfo::reorder_visual(&levels).into_iter().filter_map(take).collect()
}

/// The character that represents `item` in the bidirectional algorithm. Overrides and other
/// controls are displayed as tokens, and do not affect the order.
fn get_bidi_proxy(item: &RowItem) -> char {
    let kind = CharClass::from_char(item.unit.first).kind;
    match item.unit.form {
        UnitKind::Glyph => item.unit.first,
        UnitKind::Token
            if matches!(kind, CharKind::Letter | CharKind::Digit | CharKind::DirectionMark) =>
        {
            item.unit.first
        }
        UnitKind::Token => char::REPLACEMENT_CHARACTER,
        UnitKind::Space | UnitKind::LineEnd | UnitKind::End => ' ',
    }
}

fn mirror_glyph(mut item: RowItem) -> RowItem {
    let first = item.unit.first;
    if matches!(item.role, Role::Plain | Role::Confusable)
        && let Some(mirrored) = BidiMirroringGlyph::for_char(first).mirroring_glyph
        && CharClass::from_char(mirrored).kind == CharKind::Symbol
        && CharClass::from_char(mirrored).width == CharClass::from_char(first).width
    {
        item.text = std::iter::once(mirrored).chain(item.text.chars().skip(1)).collect();
    }
    item
}
