//! Lays out parts as blocks of rows, for one width and one state of the folds.

use std::ops::Range;

use super::LayoutOptions;
use super::part::{Body, Part};
use crate::console::diff::{
    Chunk, ChunkKind, LONG_LINE_LENGTH, Pair, Side, count_line_ends, count_lines, find_cut,
};
use crate::text::Layout;

/// The number of lines on each side of a search match or a warning that its fold reveals.
const REVEALED_LINE_COUNT: usize = 2;
/// The number of bytes on each side of a search match or a warning that are revealed of a long line.
const REVEALED_BYTE_COUNT: usize = 100;

/// How the rows of a diff show which text they belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::console) enum DiffStyle {
    /// Each row has a gutter with its line number and sign.
    Unified,
    /// The old text is on the left and the new text on the right, each with a gutter.
    SideBySide,
    /// Text rows have the full width, and the sign is on a row above them. A terminal could reorder
    /// a gutter into right-to-left text.
    FullWidth,
}

/// How much unchanged text surrounds a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Context {
    Lines(usize),
    /// No context, and no row for the folds at the start and the end of a text.
    Minimal,
}

/// Consecutive rows that show a range of positions.
#[derive(Debug)]
pub(super) struct Block {
    pub part_index: usize,
    pub start: usize,
    pub first_row: usize,
    pub row_count: usize,
    pub kind: BlockKind,
}

#[derive(Debug)]
pub(super) enum BlockKind {
    Heading,
    /// Folded text, up to the position `end`. It has one row or none.
    Fold {
        end: usize,
        size: FoldSize,
    },
    Text(Box<TextBlock>),
}

#[derive(Clone, Copy, Debug)]
pub(in crate::console) enum FoldSize {
    Lines(usize),
    /// The fold starts or ends inside a line.
    Characters(usize),
    /// The fold is a part of base64.
    EncodedCharacters(usize),
}

#[derive(Debug)]
pub(super) struct TextBlock {
    pub kind: ChunkKind,
    /// Only a changed chunk has an old column.
    pub columns: Pair<Option<Column>>,
    pub line_numbers: Pair<usize>,
    pub style: DiffStyle,
    /// For a change that is side by side, the result of `count_rows_above` for each row.
    aligned_rows: Vec<Pair<u32>>,
}

#[derive(Debug)]
pub(super) struct Column {
    pub layout: Layout,
    /// The number that converts a byte index to a position.
    pub origin: usize,
}

impl Column {
    /// The position at which the layout's row `index` starts.
    pub fn row_position(&self, index: usize) -> usize {
        self.origin + self.layout.start_offset(index)
    }

    pub fn byte_range(&self) -> Range<usize> {
        self.layout.start_offset(0)..self.layout.start_offset(self.layout.len())
    }
}

impl TextBlock {
    fn count_text_rows(&self, side: Side) -> usize {
        self.columns.get(side).as_ref().map_or(0, |column| column.layout.len())
    }

    /// The index of the first text row of `side`, if the sides are stacked.
    fn first_text_row(&self, side: Side) -> usize {
        let label_row_count = usize::from(self.style == DiffStyle::FullWidth);
        match (side, self.count_text_rows(Side::Old)) {
            (Side::Old, _) | (Side::New, 0) => label_row_count,
            (Side::New, old_row_count) => old_row_count + 2 * label_row_count,
        }
    }

    fn count_rows(&self) -> usize {
        let last_side = if self.columns.new.is_some() { Side::New } else { Side::Old };
        match self.aligned_rows.len() {
            0 => self.first_text_row(last_side) + self.count_text_rows(last_side),
            row_count => row_count,
        }
    }

    /// Returns how many rows of the layout of `side` are above the block's `row`.
    pub fn count_rows_above(&self, side: Side, row: usize) -> usize {
        let total = self.count_text_rows(side);
        match self.aligned_rows.is_empty() {
            true => row.saturating_sub(self.first_text_row(side)).min(total),
            false => self.aligned_rows.get(row).map_or(total, |counts| *counts.get(side) as usize),
        }
    }

    /// Returns the index of the row of the layout of `side` that the block's `row` shows.
    pub fn find_layout_row(&self, side: Side, row: usize) -> Option<usize> {
        let index = self.count_rows_above(side, row);
        (self.count_rows_above(side, row + 1) > index).then_some(index)
    }

    /// Returns the first side that is on `row`, or that `row` is the label of.
    pub fn find_side(&self, row: usize) -> Side {
        let is_old = match self.style {
            DiffStyle::FullWidth => {
                self.count_rows_above(Side::Old, row) < self.count_text_rows(Side::Old)
            }
            _ => self.find_layout_row(Side::Old, row).is_some(),
        };
        if is_old { Side::Old } else { Side::New }
    }

    /// Returns the block's row that shows `position`.
    pub fn find_row(&self, position: usize) -> usize {
        let is_new = self.columns.new.as_ref().is_some_and(|new| new.row_position(0) <= position);
        let side = if is_new { Side::New } else { Side::Old };
        let Some(column) = self.columns.get(side) else { return 0 };
        let index = column.layout.find_row_index(position.saturating_sub(column.origin));
        match self.aligned_rows.is_empty() {
            true => self.first_text_row(side) + index,
            false => self
                .aligned_rows
                .partition_point(|counts| *counts.get(side) as usize <= index)
                .saturating_sub(1),
        }
    }

    /// Puts the nth removed line and the nth added line on the same row.
    fn align_rows(&mut self) {
        let mut counts = Pair::<u32>::default();
        loop {
            let line_indices = Pair::from_fn(|side| {
                self.columns.get(side).as_ref()?.layout.line_index(*counts.get(side) as usize)
            });
            let Some(line_index) = line_indices.old.into_iter().chain(line_indices.new).min()
            else {
                return;
            };
            self.aligned_rows.push(counts);
            counts = Pair::from_fn(|side| {
                counts.get(side) + u32::from(*line_indices.get(side) == Some(line_index))
            });
        }
    }
}

pub(super) struct BlockBuilder {
    pub options: LayoutOptions,
    pub style: DiffStyle,
    pub gutter_width: usize,
    pub context: Context,
    pub is_expanded: bool,
    /// A position that is shown even if it is in a fold.
    pub revealed_position: Option<usize>,
    pub blocks: Vec<Block>,
}

impl BlockBuilder {
    pub fn add_part(&mut self, part_index: usize, part: &Part) {
        if part.heading.is_some() {
            self.push_block(part_index, part.start, 1, BlockKind::Heading);
        }
        let Some(body) = &part.body else { return };
        for chunk in &body.chunks {
            let located = LocatedChunk { part_index, part, body, chunk };
            if body.is_foldable(chunk) && !self.is_expanded {
                self.add_folded_chunk(located);
            } else {
                self.add_text(located, chunk.ranges.new.clone(), chunk.line_numbers);
            }
        }
    }

    fn push_block(&mut self, part_index: usize, start: usize, row_count: usize, kind: BlockKind) {
        let first_row = self.blocks.last().map_or(0, |last| last.first_row + last.row_count);
        self.blocks.push(Block { part_index, start, first_row, row_count, kind });
    }

    /// Adds `new_range` of a chunk, and its old range if it is changed.
    fn add_text(
        &mut self,
        located: LocatedChunk,
        new_range: Range<usize>,
        line_numbers: Pair<usize>,
    ) {
        let LocatedChunk { part_index, part, body, chunk } = located;
        let has_two_sides =
            body.old.is_some() && matches!(chunk.kind, ChunkKind::Changed | ChunkKind::Unchanged);
        let style = match self.style {
            DiffStyle::SideBySide if has_two_sides => DiffStyle::SideBySide,
            DiffStyle::FullWidth if body.is_diff => DiffStyle::FullWidth,
            _ => DiffStyle::Unified,
        };
        let LayoutOptions { width, view, order, .. } = self.options;
        let width = if style == DiffStyle::SideBySide { measure_half_width(width) } else { width };
        let old_range =
            if chunk.kind == ChunkKind::Changed { chunk.ranges.old.clone() } else { 0..0 };
        let ranges = Pair { old: old_range, new: new_range };
        let columns = Pair::from_fn(|side| {
            let range = Some(ranges.get(side).clone()).filter(|range| !range.is_empty())?;
            let layout = body.preview(side)?.layout_range(
                range,
                width.saturating_sub(self.gutter_width),
                view,
                order,
            );
            Some(Column { layout, origin: part.chunk_origin(chunk, side) })
        });
        let Some(first_column) = columns.old.as_ref().or(columns.new.as_ref()) else { return };
        let start = first_column.row_position(0);
        let mut text =
            TextBlock { kind: chunk.kind, columns, line_numbers, style, aligned_rows: Vec::new() };
        if (style, chunk.kind) == (DiffStyle::SideBySide, ChunkKind::Changed) {
            text.align_rows();
        }
        self.push_block(part_index, start, text.count_rows(), BlockKind::Text(Box::new(text)));
    }

    fn add_folded_chunk(&mut self, located: LocatedChunk) {
        let LocatedChunk { part_index, part, body, chunk } = located;
        let origin = part.chunk_origin(chunk, Side::New);
        let text = body.new.content().as_bytes();
        let is_line_start =
            |index: usize| index == 0 || text.get(index - 1).is_none_or(|byte| *byte == b'\n');
        let (mut start, mut line_numbers) = (chunk.ranges.new.start, chunk.line_numbers);
        let end = chunk.ranges.new.end;
        for fold in self.find_folds(located).into_iter().chain(std::iter::once(end..end)) {
            let advance = |line_numbers: Pair<usize>, range| {
                let line_count = count_line_ends(body.slice_new_bytes(range));
                Pair::from_fn(|side| line_numbers.get(side) + line_count)
            };
            self.add_text(located, start..fold.start, line_numbers);
            if fold.is_empty() {
                return;
            }
            let size = match is_line_start(fold.start) && is_line_start(fold.end) {
                _ if chunk.kind == ChunkKind::Encoded => {
                    FoldSize::EncodedCharacters(body.slice_new_bytes(fold.clone()).len())
                }
                true => FoldSize::Lines(count_lines(body.slice_new_bytes(fold.clone()))),
                false => {
                    FoldSize::Characters(body.slice_text(Side::New, fold.clone()).chars().count())
                }
            };
            let is_outer =
                (fold.start == 0) != (fold.end > text.len()) && matches!(size, FoldSize::Lines(_));
            let has_no_row = match chunk.kind {
                ChunkKind::Encoded => fold == chunk.ranges.new,
                _ => is_outer && self.context == Context::Minimal,
            };
            let kind = BlockKind::Fold { end: origin + fold.end, size };
            self.push_block(part_index, origin + fold.start, usize::from(!has_no_row), kind);
            (start, line_numbers) = (fold.end, advance(line_numbers, start..fold.end));
        }
    }

    /// Returns the byte ranges of a chunk that are neither context nor revealed.
    fn find_folds(
        &self,
        LocatedChunk { part, body, chunk, .. }: LocatedChunk,
    ) -> Vec<Range<usize>> {
        let Range { start, end } = chunk.ranges.new;
        let line_count = match (self.context, chunk.kind) {
            (Context::Lines(line_count), ChunkKind::Unchanged) => line_count,
            _ => 0,
        };
        let is_first = start == 0 && chunk.ranges.old.start == 0;
        let is_last = end > body.new.content().len();
        let fold_start =
            if is_first { start } else { skip_lines_forward(body, start..end, line_count) };
        let fold_end =
            if is_last { end } else { skip_lines_backward(body, fold_start..end, line_count) };
        let origin = part.chunk_origin(chunk, Side::New);
        let revealed = self.revealed_position.and_then(|position| position.checked_sub(origin));
        let mut folds = match revealed.filter(|index| (fold_start..fold_end).contains(index)) {
            None => Vec::from_iter(std::iter::once(fold_start..fold_end)),
            Some(index) => {
                let text = body.new.content().as_bytes();
                let mut start =
                    skip_lines_backward(body, fold_start..index + 1, REVEALED_LINE_COUNT + 1);
                if start > index {
                    let indices = (fold_start..index.saturating_sub(REVEALED_BYTE_COUNT)).rev();
                    start = find_cut(text, indices).unwrap_or(fold_start);
                }
                let mut end = skip_lines_forward(body, index..fold_end, REVEALED_LINE_COUNT + 1);
                if end == index {
                    end = find_cut(text, index + REVEALED_BYTE_COUNT..fold_end).unwrap_or(fold_end);
                }
                vec![fold_start..start, end..fold_end]
            }
        };
        // One short line takes no more space than its fold would.
        folds.retain(|fold| {
            fold.len() > self.options.width / 2
                || skip_lines_forward(body, fold.clone(), 1) < fold.end
        });
        folds
    }
}

#[derive(Clone, Copy)]
struct LocatedChunk<'a> {
    part_index: usize,
    part: &'a Part,
    body: &'a Body,
    chunk: &'a Chunk,
}

/// Returns the width of each side of a side-by-side diff.
pub(in crate::console) fn measure_half_width(width: usize) -> usize {
    width / 2
}

/// Returns the index after the first `line_count` lines of `range`, stopping before a long line.
fn skip_lines_forward(
    body: &Body,
    Range { mut start, end }: Range<usize>,
    line_count: usize,
) -> usize {
    for _ in 0..line_count {
        let limit = end.min(start + LONG_LINE_LENGTH);
        match memchr::memchr(b'\n', body.slice_new_bytes(start..limit)) {
            Some(index) => start += index + 1,
            None => return if limit == end { end } else { start },
        }
    }
    start
}

/// Returns the index before the last `line_count` lines of `range`, stopping after a long line.
fn skip_lines_backward(
    body: &Body,
    Range { start, mut end }: Range<usize>,
    line_count: usize,
) -> usize {
    for _ in 0..line_count {
        let limit = start.max(end.saturating_sub(LONG_LINE_LENGTH));
        match memchr::memrchr(b'\n', body.slice_new_bytes(limit..end.saturating_sub(1))) {
            Some(index) => end = limit + index + 1,
            None => return if limit == start { start } else { end },
        }
    }
    end
}
