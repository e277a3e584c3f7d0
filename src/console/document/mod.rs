//! Lays out a request's content as rows, and tracks which parts have been displayed.
//!
//! A *position* identifies a heading or a byte of text independently of the screen width, the view
//! and the folds. What is unread is stored as positions, so it survives a change of any of them. The
//! scroll position is an *offset*: twice a position plus one, which leaves the even offset for a label
//! row above that position.

mod amount;
mod block;
mod build;
mod encoded;
mod json;
mod part;
mod path;
mod row;
mod search;
mod source;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

pub(super) use self::amount::{format_amount, group_digits};
use self::block::{Block, BlockBuilder, BlockKind, Context, DiffStyle};
pub(super) use self::block::{FoldSize, measure_half_width};
use self::build::Builder;
pub(super) use self::encoded::EncodedSummary;
use self::part::{Body, Part};
pub(super) use self::part::{Heading, HeadingKind};
use self::row::ChangedWords;
pub(super) use self::row::{Row, Sign, TextRow};
pub(super) use self::search::Search;
pub(super) use self::source::Source;
use super::diff::{ChunkKind, Side, count_line_ends};
use crate::kernel::Digest;
use crate::text::{self, CellOrder, Preview, View};

/// The maximum length of a resource id or note kind that the review frame never truncates.
pub(super) const MAX_CAPTION_LENGTH: usize = 32;
/// The maximum width of an operation's label for an argument.
pub(super) const MAX_LABEL_WIDTH: usize = 24;
/// The width of a gutter without its line number.
pub(super) const GUTTER_PADDING: usize = " ".len() + " - | ".len();
/// The maximum number of bidi runs to list. It is more than fits on a screen.
const MAX_BIDI_RUNS: usize = 64;
/// Levels deeper than this are shown as `level N` instead of being indented further.
const MAX_INDENT_DEPTH: usize = 4;
/// The minimum content width for a side-by-side diff. It leaves a margin on a 120-column screen.
const MIN_SIDE_BY_SIDE_WIDTH: usize = 116;
/// The usual number of screen rows of a review that are not content.
const PANEL_ROW_COUNT: usize = 13;

#[derive(Debug)]
pub(super) struct Document {
    /// The digest of the displayed content, computed by the console and not taken from the gateway.
    pub digest: Digest,
    /// Short printable-ASCII phrases for the title, such as `Exact note` and `12 characters`.
    pub summary: Vec<String>,
    pub warnings: Vec<LocatedWarning>,
    pub warning_count: usize,
    /// Whether the operation declares a patch that cannot be shown.
    pub is_patch_unavailable: bool,
    /// Whether any text, old or new, has a right-to-left character.
    pub has_right_to_left: bool,
    pub mixed_direction_notice: Option<&'static str>,
    /// The width of the widest field name with its indent and label, used to align inline values.
    pub label_width: usize,
    pub search: Option<Search>,
    pub revision: Revision,
    parts: Vec<Part>,
    /// The number of digits of the greatest line number, or `None` if there is no diff.
    line_number_width: Option<usize>,
    options: LayoutOptions,
    context: Context,
    is_expanded: bool,
    revealed_position: Option<usize>,
    blocks: Vec<Block>,
    /// The positions that must still be displayed, as disjoint ranges in order.
    unread: Vec<Range<usize>>,
    /// The word diffs of recently displayed lines, by the position of their old text.
    changed_words: RefCell<BTreeMap<usize, Arc<ChangedWords>>>,
    bidi_runs: OnceCell<String>,
}

/// Identifies the rows that a frame displayed. A row index is valid for only one revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Revision {
    /// The number of documents that were built for the open request before this one.
    pub build_index: u64,
    layout_index: u64,
}

/// A warning about the text, with its document offset.
#[derive(Debug)]
pub(super) struct LocatedWarning {
    pub offset: usize,
    /// `line:column` within the field's text.
    pub position: String,
    /// The description, already escaped for printing.
    pub message: String,
}

/// The parameters that determine how content is split into rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LayoutOptions {
    pub width: usize,
    /// The height of the screen. It determines how much context a diff has.
    pub height: usize,
    pub view: View,
    pub order: CellOrder,
}

/// Formats a count with its noun: `1 row`, `2 rows`.
pub(super) fn format_count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub(super) fn format_indent(depth: usize) -> String {
    if depth <= MAX_INDENT_DEPTH { "  ".repeat(depth) } else { format!("level {depth} ") }
}

fn to_offset(position: usize) -> usize {
    2 * position + 1
}

impl Document {
    /// Lays out the review of `source`.
    pub fn new(source: Source, options: LayoutOptions, build_index: u64) -> Self {
        let mut builder = Builder::new(source);
        builder.add_review();
        Self::from_builder(builder, source.content.digest(), options, build_index)
    }

    /// Lays out only how the resource's text has changed. Returns `None` if it has not.
    pub fn from_resource_changes(
        source: Source,
        digest: Digest,
        options: LayoutOptions,
    ) -> Option<Self> {
        let mut builder = Builder::new(source);
        builder.add_resource_changes();
        (!builder.parts.is_empty()).then(|| Self::from_builder(builder, digest, options, 0))
    }

    fn from_builder(
        builder: Builder,
        digest: Digest,
        options: LayoutOptions,
        build_index: u64,
    ) -> Self {
        let Builder { parts, summary, warnings, warning_count, is_patch_unavailable, .. } = builder;
        let bodies = || parts.iter().filter_map(|part| part.body.as_deref());
        let mut right_to_left = bodies()
            .flat_map(Body::previews)
            .filter(|preview| preview.has_right_to_left())
            .peekable();
        let has_right_to_left = right_to_left.peek().is_some();
        let mixed_direction_notice = right_to_left.find_map(Preview::direction_notice);
        drop(right_to_left);
        let max_line_number = bodies().filter(|body| body.is_diff).map(find_max_line_number).max();
        let headings = parts.iter().filter_map(|part| part.heading.as_ref());
        let fields = headings.filter(|heading| matches!(heading.kind, HeadingKind::Field));
        let mut document = Self {
            digest,
            summary,
            warnings,
            warning_count,
            is_patch_unavailable,
            has_right_to_left,
            mixed_direction_notice,
            label_width: fields.map(measure_name).max().unwrap_or(0),
            search: None,
            revision: Revision { build_index, layout_index: 0 },
            line_number_width: max_line_number.map(|number| number.max(1).ilog10() as usize + 1),
            options,
            context: Context::Minimal,
            is_expanded: false,
            revealed_position: None,
            blocks: Vec::new(),
            unread: parts.iter().flat_map(Part::iter_required_positions).collect(),
            changed_words: RefCell::default(),
            bidi_runs: OnceCell::new(),
            parts,
        };
        document.update_layout(options);
        document
    }

    /// Lays out the rows again. A diff gets less context if it then fits on the screen.
    pub fn update_layout(&mut self, options: LayoutOptions) {
        self.options = options;
        let available_rows = options.height.saturating_sub(PANEL_ROW_COUNT);
        let default_context = Context::Lines(if available_rows >= PANEL_ROW_COUNT { 3 } else { 2 });
        self.build_blocks(default_context);
        // A much longer document scrolls with any context.
        if !self.has_folds()
            || !(available_rows + 1..8 * available_rows).contains(&self.row_count())
        {
            return;
        }
        for context in [Context::Lines(2), Context::Lines(1), Context::Lines(0), Context::Minimal] {
            self.build_blocks(context);
            if self.row_count() <= available_rows {
                return;
            }
        }
        // The panels shrink by a few rows for content that then fits.
        if self.row_count() > available_rows + 2 {
            self.build_blocks(default_context);
        }
    }

    fn diff_style(&self) -> DiffStyle {
        match (self.has_right_to_left, self.options.view) {
            (true, View::Readable) => DiffStyle::FullWidth,
            (false, _) if self.options.width >= MIN_SIDE_BY_SIDE_WIDTH => DiffStyle::SideBySide,
            _ => DiffStyle::Unified,
        }
    }

    /// The width of the gutter. If there is a diff, every text row has one, so that no text can
    /// imitate it.
    pub fn gutter_width(&self) -> usize {
        let number_width =
            self.line_number_width.filter(|_| self.diff_style() != DiffStyle::FullWidth);
        number_width.map_or(0, |width| width + GUTTER_PADDING)
    }

    pub fn options(&self) -> LayoutOptions {
        self.options
    }

    fn build_blocks(&mut self, context: Context) {
        let mut builder = BlockBuilder {
            options: self.options,
            style: self.diff_style(),
            gutter_width: self.gutter_width(),
            context,
            is_expanded: self.is_expanded,
            revealed_position: self.revealed_position,
            blocks: Vec::new(),
        };
        self.parts.iter().enumerate().for_each(|(index, part)| builder.add_part(index, part));
        (self.blocks, self.context) = (builder.blocks, context);
        self.revision.layout_index += 1;
    }

    /// Whether any text is folded.
    pub fn has_folds(&self) -> bool {
        self.blocks.iter().any(|block| matches!(block.kind, BlockKind::Fold { .. }))
    }

    pub fn is_expanded(&self) -> bool {
        self.is_expanded
    }

    /// Expands every fold, or folds them all again.
    pub fn toggle_folds(&mut self) {
        (self.is_expanded, self.revealed_position) = (!self.is_expanded, None);
        self.update_layout(self.options);
    }

    /// If `offset` is in a fold, shows the lines around it in place of those last revealed.
    pub fn reveal_offset(&mut self, offset: usize) {
        let block = self.find_block(offset / 2);
        if block.is_some_and(|block| matches!(block.kind, BlockKind::Fold { .. })) {
            self.revealed_position = Some(offset / 2);
            self.build_blocks(self.context);
        }
    }

    /// Lists the first row of each change, in order.
    pub fn change_rows(&self) -> impl Iterator<Item = usize> {
        let is_change = |block: &&Block| matches!(&block.kind, BlockKind::Text(text) if text.kind == ChunkKind::Changed);
        self.blocks.iter().filter(is_change).map(|block| block.first_row)
    }

    pub fn row_count(&self) -> usize {
        self.blocks.last().map_or(0, |last| last.first_row + last.row_count)
    }

    fn find_block(&self, position: usize) -> Option<&Block> {
        self.blocks
            .get(self.blocks.partition_point(|block| block.start <= position).saturating_sub(1))
    }

    /// Returns the block that contains `row`, and the row's index in it.
    fn locate_row(&self, row: usize) -> Option<(&Block, usize)> {
        let index = self.blocks.partition_point(|block| block.first_row + block.row_count <= row);
        self.blocks.get(index).map(|block| (block, row - block.first_row))
    }

    /// Returns the offset at which `row` starts, or the end offset if `row` is past the last row.
    pub fn row_to_offset(&self, row: usize) -> usize {
        let Some((block, row)) = self.locate_row(row) else {
            return to_offset(self.parts.last().map_or(0, Part::end_position));
        };
        let BlockKind::Text(text) = &block.kind else { return to_offset(block.start) };
        let side = text.find_side(row);
        let column = text.columns.get(side).as_ref();
        let position = column
            .map_or(block.start, |column| column.row_position(text.count_rows_above(side, row)));
        to_offset(position) - usize::from(text.find_layout_row(side, row).is_none())
    }

    pub fn offset_to_row(&self, offset: usize) -> usize {
        let Some(block) = self.find_block(offset / 2) else { return 0 };
        let row = match &block.kind {
            BlockKind::Text(text) => block.first_row + text.find_row(offset / 2),
            _ => block.first_row.min(self.row_count().saturating_sub(1)),
        };
        row.checked_sub(1)
            .filter(|label_row| self.row_to_offset(*label_row) == offset)
            .unwrap_or(row)
    }

    /// Lists the positions that `rows` show, in order.
    fn list_positions(&self, rows: &Range<usize>) -> Vec<Range<usize>> {
        let first =
            self.blocks.partition_point(|block| block.first_row + block.row_count <= rows.start);
        let mut positions = Vec::new();
        for block in self.blocks.iter().skip(first).take_while(|block| block.first_row < rows.end) {
            match &block.kind {
                BlockKind::Heading => positions.push(block.start..block.start + 1),
                BlockKind::Fold { .. } => {}
                BlockKind::Text(text) => {
                    positions.extend([Side::Old, Side::New].into_iter().filter_map(|side| {
                        let column = text.columns.get(side).as_ref()?;
                        let [start, end] = [rows.start, rows.end].map(|row| {
                            column.row_position(
                                text.count_rows_above(side, row.saturating_sub(block.first_row)),
                            )
                        });
                        (start < end).then_some(start..end)
                    }))
                }
            }
        }
        positions
    }

    /// Records that `rows` have been displayed.
    pub fn mark_read(&mut self, rows: &Range<usize>) {
        for read in self.list_positions(rows) {
            let first = self.unread.partition_point(|range| range.end <= read.start);
            let end = self.unread.partition_point(|range| range.start < read.end);
            let overlapping = self.unread.get(first..end).unwrap_or_default();
            if let (Some(head), Some(tail)) = (overlapping.first(), overlapping.last()) {
                let remainders = [head.start..read.start, read.end..tail.end];
                self.unread
                    .splice(first..end, remainders.into_iter().filter(|range| !range.is_empty()));
            }
        }
    }

    /// Returns the first row that must be read and has never been displayed. `visible_rows` count as
    /// displayed.
    pub fn first_unread_row(&self, visible_rows: &Range<usize>) -> Option<usize> {
        let visible = self.list_positions(visible_rows);
        let find_unread = |mut position: usize| loop {
            let range =
                self.unread.get(self.unread.partition_point(|range| range.end <= position))?;
            position = position.max(range.start);
            match visible.iter().find(|range| range.contains(&position)) {
                Some(range) => position = range.end,
                None => return Some(position),
            }
        };
        let position = find_unread(0)?;
        // Side by side, an added line can be above the first unread removed line.
        let added_position = match &self.find_block(position)?.kind {
            BlockKind::Text(text) => {
                text.columns.new.as_ref().and_then(|new| find_unread(new.row_position(0)))
            }
            _ => None,
        };
        [position]
            .into_iter()
            .chain(added_position)
            .map(|position| self.offset_to_row(to_offset(position)))
            .min()
    }

    /// Describes the first `MAX_BIDI_RUNS` runs of the mixed-direction lines, in stored order and
    /// in ASCII.
    pub fn bidi_runs(&self) -> &str {
        self.bidi_runs.get_or_init(|| {
            let bodies = self.parts.iter().filter_map(|part| part.body.as_deref());
            let runs = bodies
                .flat_map(|body| body.previews().zip(["", "old "]))
                .filter(|(preview, _)| preview.direction_notice().is_some())
                .flat_map(|(preview, prefix)| {
                    preview.direction_runs().into_iter().map(move |run| format!("{prefix}{run}"))
                });
            runs.take(MAX_BIDI_RUNS).collect::<Vec<_>>().join("; ")
        })
    }

    /// Returns the path of the field that contains `offset`, such as `edits[2].text`. It is empty
    /// for the text of a plain note.
    pub fn field_path(&self, offset: usize) -> String {
        let index = self.parts.partition_point(|part| part.start <= offset / 2).saturating_sub(1);
        let ancestors =
            std::iter::successors(self.parts.get(index), |part| self.parts.get(part.parent?));
        let names: Vec<&str> =
            ancestors.filter_map(|part| Some(&*part.heading.as_ref()?.name)).collect();
        names.into_iter().rev().fold(String::new(), |path, name| {
            let dot =
                if path.is_empty() || name.is_empty() || name.starts_with('[') { "" } else { "." };
            path + dot + name
        })
    }
}

fn find_max_line_number(body: &Body) -> usize {
    let last_numbers = body.chunks.iter().flat_map(|chunk| {
        [Side::Old, Side::New].map(|side| {
            let text = body.slice_text(side, chunk.ranges.get(side).clone());
            chunk.line_numbers.get(side)
                + count_line_ends(text.strip_suffix('\n').unwrap_or(text).as_bytes())
        })
    });
    last_numbers.max().unwrap_or(1)
}

/// Returns the width of `Label (name)` with its indent.
fn measure_name(heading: &Heading) -> usize {
    let label_width = heading.label.as_ref().map_or(0, |label| {
        text::show_line(label, MAX_LABEL_WIDTH).iter().map(|segment| segment.width).sum::<usize>()
            + " ()".len()
    });
    format_indent(heading.depth).len() + heading.name.len() + label_width
}
