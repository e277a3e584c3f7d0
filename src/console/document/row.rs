//! Builds the rows that are on screen. Changed words are computed only here, on demand.

use std::ops::Range;
use std::sync::Arc;

use super::block::{BlockKind, DiffStyle, FoldSize, TextBlock};
use super::part::{Body, Heading};
use super::{Document, to_offset};
use crate::console::diff::{ChunkKind, MAX_WORD_DIFF_LENGTH, Pair, Side, find_changed_words};
use crate::text::{self, Emphasis};

/// The maximum number of cached word diffs. It is more than fits on a screen.
const MAX_CACHED_WORD_DIFFS: usize = 512;

/// The changed byte ranges of each text, in order.
pub(super) type ChangedWords = Pair<Vec<(Range<usize>, Emphasis)>>;

pub(in crate::console) enum Row<'a> {
    Heading(&'a Heading, Emphasis),
    Fold {
        size: FoldSize,
        warning_count: usize,
    },
    /// The sign and the first line number of the full-width rows that follow.
    Label(Sign, Option<usize>),
    Text(TextRow),
    SideBySide(Pair<Option<TextRow>>),
}

/// The role of a text row in its diff.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::console) enum Sign {
    None,
    Unchanged,
    Removed,
    Added,
    FileHeader,
    HunkHeader,
}

#[derive(Clone)]
pub(in crate::console) struct TextRow {
    pub text: text::Row,
    /// The emphasis of each segment of `text`.
    pub emphases: Vec<Emphasis>,
    pub sign: Sign,
    /// The line number, unless the row continues a line.
    pub line_number: Option<usize>,
}

impl TextBlock {
    fn sign(&self, side: Side) -> Sign {
        match (self.kind, side) {
            (ChunkKind::Changed, Side::Old) => Sign::Removed,
            (ChunkKind::Changed, Side::New) => Sign::Added,
            (ChunkKind::Unchanged, _) => Sign::Unchanged,
            (ChunkKind::FileHeader, _) => Sign::FileHeader,
            (ChunkKind::HunkHeader, _) => Sign::HunkHeader,
            (ChunkKind::Plain | ChunkKind::Encoded, _) => Sign::None,
        }
    }

    fn first_line_number(&self, side: Side) -> Option<usize> {
        matches!(self.kind, ChunkKind::Changed | ChunkKind::Unchanged)
            .then(|| *self.line_numbers.get(side))
    }
}

impl Document {
    pub fn row(&self, row: usize) -> Option<Row<'_>> {
        let (block, row) = self.locate_row(row)?;
        let part = self.parts.get(block.part_index)?;
        let text = match &block.kind {
            BlockKind::Heading => {
                let emphasis = self.find_match_emphasis(block.start..block.start + 1);
                return Some(Row::Heading(
                    part.heading.as_ref()?,
                    emphasis.unwrap_or(Emphasis::None),
                ));
            }
            BlockKind::Fold { end, size } => {
                let count_before = |position| {
                    self.warnings.partition_point(|warning| warning.offset < to_offset(position))
                };
                return Some(Row::Fold {
                    size: *size,
                    warning_count: count_before(*end) - count_before(block.start),
                });
            }
            BlockKind::Text(text) => text,
        };
        let body = part.body.as_ref()?;
        let build = |side| self.build_text_row(body, text, side, text.find_layout_row(side, row)?);
        Some(match (text.style, text.kind) {
            (DiffStyle::SideBySide, ChunkKind::Changed) => Row::SideBySide(Pair::from_fn(build)),
            (DiffStyle::SideBySide, _) => {
                let new = build(Side::New)?;
                let line_number = new
                    .line_number
                    .map(|number| number - text.line_numbers.new + text.line_numbers.old);
                Row::SideBySide(Pair {
                    old: Some(TextRow { line_number, ..new.clone() }),
                    new: Some(new),
                })
            }
            _ => {
                let side = text.find_side(row);
                build(side)
                    .map_or(Row::Label(text.sign(side), text.first_line_number(side)), Row::Text)
            }
        })
    }

    /// Returns the sign of `row` if it has no gutter, so that its label may be out of view.
    pub fn find_full_width_sign(&self, row: usize) -> Option<Sign> {
        match self.locate_row(row).map(|(block, row)| (&block.kind, row))? {
            (BlockKind::Text(text), row) if text.style == DiffStyle::FullWidth => {
                Some(text.sign(text.find_side(row)))
            }
            _ => None,
        }
    }

    fn build_text_row(
        &self,
        body: &Body,
        block: &TextBlock,
        side: Side,
        index: usize,
    ) -> Option<TextRow> {
        let column = block.columns.get(side).as_ref()?;
        let line_index = column.layout.line_index(index)?;
        let changed_words = self.find_changed_words(body, block, line_index);
        let changes = changed_words.as_ref().map_or(&[][..], |words| words.get(side));
        let (text, emphases) = column.layout.emphasize_row(index, &|bytes| {
            let change =
                changes.get(changes.partition_point(|(range, _)| range.end <= bytes.start));
            let change = change.filter(|(range, _)| range.start < bytes.end).map(|change| change.1);
            let positions = column.origin + bytes.start..column.origin + bytes.end;
            self.find_match_emphasis(positions).or(change).unwrap_or(Emphasis::None)
        });
        // The end marker after a final newline is not a line of its own.
        let starts_line = !text.range.is_empty()
            && (index == 0 || column.layout.line_index(index - 1) != Some(line_index));
        let line_number =
            block.first_line_number(side).filter(|_| starts_line).map(|first| first + line_index);
        Some(TextRow { text, emphases, sign: block.sign(side), line_number })
    }

    /// Compares the two sides of a small block as a whole. Of a large block, it compares only the
    /// removed and the added line at `line_index`.
    fn find_changed_words(
        &self,
        body: &Body,
        block: &TextBlock,
        line_index: usize,
    ) -> Option<Arc<ChangedWords>> {
        let columns = Pair { old: block.columns.old.as_ref()?, new: block.columns.new.as_ref()? };
        let mut ranges = Pair::from_fn(|side| columns.get(side).byte_range());
        if ranges.old.len() + ranges.new.len() > MAX_WORD_DIFF_LENGTH {
            ranges = Pair::from_fn(|side| columns.get(side).layout.line_range(line_index));
        }
        if ranges.old.is_empty() || ranges.new.is_empty() {
            return None;
        }
        let mut cache = self.changed_words.borrow_mut();
        if cache.len() >= MAX_CACHED_WORD_DIFFS {
            cache.clear();
        }
        let words = cache.entry(columns.old.origin + ranges.old.start).or_insert_with(|| {
            let texts = Pair::from_fn(|side| body.slice_text(side, ranges.get(side).clone()));
            let changes = find_changed_words(texts);
            Arc::new(Pair::from_fn(|side| {
                let start = ranges.get(side).start;
                let locate = |range: &Range<usize>| {
                    let is_blank = texts
                        .get(side)
                        .get(range.clone())
                        .is_some_and(|text| text.trim().is_empty());
                    let emphasis =
                        if is_blank { Emphasis::ChangedWhitespace } else { Emphasis::Changed };
                    (start + range.start..start + range.end, emphasis)
                };
                changes.get(side).iter().map(locate).collect()
            }))
        });
        Some(Arc::clone(words))
    }
}
