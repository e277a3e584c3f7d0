//! Line wrapping. A layout stores only the start of each row, and builds a row's segments on
//! demand.
//!
//! The last column is reserved for a marker that shows how the row ends. At a width of 1 there is
//! no such column, and a row that ends without a marker is a soft wrap.

use std::borrow::Cow;
use std::ops::Range;

use super::class::{CharClass, CharKind};
use super::direction::{self, CellOrder};
use super::preview::Preview;
use super::segment::{Role, Segment, push_segment};
use super::token::View;
use super::unit::{Renderer, Unit, UnitKind};

/// The rows of a [`Preview`] at one width. There is always at least one.
#[derive(Clone, Debug)]
pub struct Layout {
    preview: Preview,
    width: usize,
    view: View,
    order: CellOrder,
    /// The end of the laid-out range. See [`Preview::layout_range`].
    end: usize,
    starts: Vec<RowStart>,
}

/// One row of a [`Layout`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    /// The segments to draw, from left to right.
    pub segments: Vec<Segment>,
    /// The bytes of the content that this row shows. The ranges of all rows tile the content; a
    /// token that is spread over several rows belongs to the last of them.
    pub range: Range<usize>,
    /// The row is in visual order with a right-to-left base direction, so it should be
    /// right-aligned.
    pub right_to_left: bool,
}

impl Row {
    /// The concatenated text of the segments.
    pub fn text(&self) -> String {
        self.segments.iter().map(|segment| segment.text.as_str()).collect()
    }

    /// The width in terminal cells.
    #[cfg(test)]
    pub fn width(&self) -> usize {
        self.segments.iter().map(|segment| segment.width).sum()
    }
}

/// Why a part of a row is highlighted. It is independent of the part's [`Role`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emphasis {
    /// It is not highlighted.
    None,
    /// It differs from the other text of a diff.
    Changed,
    /// It is a change of only whitespace, so spaces are drawn as markers.
    ChangedWhitespace,
    /// It matches the search query.
    Match,
    /// It is the selected search match.
    CurrentMatch,
}

#[derive(Clone, Copy, Debug)]
struct RowStart {
    offset: usize,
    /// The number of line ends between the start of the layout and `offset`.
    line_index: u32,
    /// How many cells of the unit at `offset` are on earlier rows, if the unit is wider than a row.
    consumed_cells: u16,
    /// The direction of the line that the row is part of.
    right_to_left: bool,
}

/// A unit, or the part of a unit that fits on one row.
pub(super) struct RowItem<'a> {
    pub unit: Unit,
    pub text: Cow<'a, str>,
    pub width: usize,
    pub role: Role,
    emphasis: Emphasis,
}

impl Layout {
    pub(super) fn new(
        preview: Preview,
        Range { start, end }: Range<usize>,
        width: usize,
        view: View,
        order: CellOrder,
    ) -> Self {
        let width = width.max(1);
        let mut layout = Self { preview, width, view, order, end, starts: Vec::new() };
        if view == View::Exact || super::split_at_offset(layout.text(), start).1.is_ascii() {
            layout.order = CellOrder::Stored;
        }
        let first = layout.line_start_at(start, 0);
        layout.starts =
            std::iter::successors(Some(first), |start| layout.next_start(*start)).collect();
        layout
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    /// The byte range of row `index`, or an empty range if there is no such row.
    pub fn range(&self, index: usize) -> Range<usize> {
        let end = self.text().len();
        let offset = |index| self.starts.get(index).map_or(end, |start: &RowStart| start.offset);
        offset(index)..offset(index.saturating_add(1))
    }

    /// The index of the first row that shows the byte at `offset`, or of the last row if `offset`
    /// is past the content.
    pub fn find_row_index(&self, offset: usize) -> usize {
        let rows_before = |offset| self.starts.partition_point(|start| start.offset <= offset);
        let last = rows_before(offset).saturating_sub(1);
        match self.starts.get(last) {
            Some(start) if offset < self.renderer().unit_at(start.offset).end => {
                self.starts.partition_point(|other| other.offset < start.offset)
            }
            _ => last,
        }
    }

    /// The offset at which row `index` starts, or the end of the laid-out range if there is no such
    /// row.
    pub fn start_offset(&self, index: usize) -> usize {
        self.starts.get(index).map_or(self.end, |start| start.offset)
    }

    /// The number of line ends before row `index`, or `None` if there is no such row.
    pub fn line_index(&self, index: usize) -> Option<usize> {
        self.starts.get(index).map(|start| start.line_index as usize)
    }

    /// The range of the line at `line_index`. It is empty if there is no such line.
    pub fn line_range(&self, line_index: usize) -> Range<usize> {
        let find_start = |line_index| {
            let is_before = |start: &RowStart| (start.line_index as usize) < line_index;
            self.start_offset(self.starts.partition_point(is_before))
        };
        find_start(line_index)..find_start(line_index + 1)
    }

    /// Builds the row at `index`. Past the last row, the result has no segments.
    pub fn row(&self, index: usize) -> Row {
        self.emphasize_row(index, &|_| Emphasis::None).0
    }

    /// Builds the row at `index`, and returns the emphasis of each of its segments. `find_emphasis`
    /// is called with the byte range of each grapheme, token and marker.
    pub fn emphasize_row(
        &self,
        index: usize,
        find_emphasis: &dyn Fn(Range<usize>) -> Emphasis,
    ) -> (Row, Vec<Emphasis>) {
        let mut row = Row { range: self.range(index), ..Row::default() };
        let mut emphases = Vec::new();
        let Some(&start) = self.starts.get(index) else { return (row, emphases) };
        let mut items = self.items(start, self.starts.get(index + 1).copied(), find_emphasis);
        if self.order == CellOrder::Visual {
            items = direction::reorder_visually(items, start.right_to_left);
            row.right_to_left = start.right_to_left;
        }
        for RowItem { text, width, role, emphasis, .. } in items {
            if emphases.last() == Some(&emphasis) {
                push_segment(&mut row.segments, &text, width, role);
            } else {
                row.segments.push(Segment { text: text.into_owned(), width, role });
            }
            emphases.resize(row.segments.len(), emphasis);
        }
        (row, emphases)
    }

    /// The content up to the end of the laid-out range, so that no unit extends past it.
    fn text(&self) -> &str {
        let content = self.preview.content();
        content.get(..self.end).unwrap_or(content)
    }

    /// Whether the laid-out range includes the end-of-text marker.
    fn has_end_marker(&self) -> bool {
        self.end > self.preview.content().len()
    }

    fn renderer(&self) -> Renderer<'_> {
        Renderer { text: self.text(), ..self.preview.renderer(self.view) }
    }

    /// The number of cells available for content, which excludes the marker column.
    fn content_width(&self) -> usize {
        (self.width - 1).max(1)
    }

    fn line_start_at(&self, offset: usize, line_index: u32) -> RowStart {
        let right_to_left = self.order == CellOrder::Visual
            && direction::starts_right_to_left(super::split_at_offset(self.text(), offset).1);
        RowStart { offset, line_index, consumed_cells: 0, right_to_left }
    }

    /// Measures `row`, and returns the start of the next one. The text after a word break is
    /// measured again for the next row, so each unit is measured at most twice.
    fn next_start(&self, row: RowStart) -> Option<RowStart> {
        let (renderer, content_width) = (self.renderer(), self.content_width());
        let (mut offset, mut used_width, mut word_start) = (row.offset, 0, row.offset);
        loop {
            let ascii = renderer.ascii_prefix(offset, content_width - used_width);
            if let Some(space) = ascii.iter().rposition(|byte| *byte == b' ') {
                word_start = offset + space + 1;
            }
            offset += ascii.len();
            used_width += ascii.len();

            if offset == self.end {
                return None;
            }
            let unit = renderer.unit_at(offset);
            let mut width = unit.width;
            if width > content_width && offset == row.offset {
                width = renderer.render_single_width(unit).0.chars().count()
                    - usize::from(row.consumed_cells);
                if width > content_width {
                    return Some(RowStart {
                        consumed_cells: row.consumed_cells + content_width as u16,
                        ..row
                    });
                }
            }
            // Ideographs and kana may start a row, though no space comes before them.
            if unit.width == 2 && is_ideographic(unit) {
                word_start = offset;
            }
            used_width += width;
            let max_width = if unit.is_line_terminator() && width <= content_width {
                self.width
            } else {
                content_width
            };
            if used_width > max_width {
                let offset = if word_start > row.offset { word_start } else { offset };
                return Some(RowStart { offset, consumed_cells: 0, ..row });
            }
            offset = unit.end;
            match unit.form {
                UnitKind::Glyph => {}
                UnitKind::Space => word_start = offset,
                UnitKind::Token if matches!(unit.first, '\t' | '\u{200B}') => word_start = offset,
                UnitKind::Token => {}
                UnitKind::LineEnd => {
                    let line_index = row.line_index.saturating_add(1);
                    return (offset < self.end).then(|| self.line_start_at(offset, line_index));
                }
                UnitKind::End => return None,
            }
        }
    }

    /// The items from `start` to `next` in stored order, followed by the wrap marker if there is
    /// one.
    fn items(
        &self,
        start: RowStart,
        next: Option<RowStart>,
        find_emphasis: &dyn Fn(Range<usize>) -> Emphasis,
    ) -> Vec<RowItem<'_>> {
        let (renderer, content_width) = (self.renderer(), self.content_width());
        let is_on_row = |unit: &Unit| {
            unit.start == start.offset || unit.start < next.map_or(self.end, |next| next.offset)
        };
        let units: Vec<Unit> = renderer.units(start.offset).take_while(is_on_row).collect();
        let is_visible = |unit: &Unit| matches!(unit.form, UnitKind::Glyph | UnitKind::Token);
        let visible_range = units.iter().position(is_visible).unwrap_or(0)
            ..units.iter().rposition(is_visible).unwrap_or(0);
        let item = |(index, &unit): (usize, &Unit)| {
            let emphasis = find_emphasis(unit.start..unit.end.max(unit.start + 1));
            if unit.width > content_width {
                let (text, role) = renderer.render_single_width(unit);
                let part: String =
                    text.chars().skip(start.consumed_cells.into()).take(content_width).collect();
                RowItem { unit, width: part.chars().count(), text: part.into(), role, emphasis }
            } else {
                let marks_space =
                    !visible_range.contains(&index) || emphasis == Emphasis::ChangedWhitespace;
                let (text, role) = renderer.render(unit, marks_space);
                RowItem { unit, text, width: unit.width, role, emphasis }
            }
        };
        let mut items: Vec<RowItem> = units.iter().enumerate().map(item).collect();
        if let Some(&last) = units.last()
            && (next.is_some() || !self.has_end_marker())
            && (next.is_some_and(|next| next.consumed_cells > 0) || !last.is_line_terminator())
            && self.width > 1
        {
            // For ordering, a soft wrap behaves like a line end.
            let unit = Unit { first: '\n', form: UnitKind::LineEnd, ..last };
            let text = self.view.markers().wrap.into();
            items.push(RowItem {
                unit,
                text,
                width: 1,
                role: Role::Marker,
                emphasis: Emphasis::None,
            });
        }
        items
    }
}

fn is_ideographic(unit: Unit) -> bool {
    let class = CharClass::from_char(unit.first);
    class.kind == CharKind::Letter && class.is_unspaced_script && class.width == 2
}
