//! The box around a request's content or a form's text area.
//!
//! Content cannot spoof the console's own rows. Only this box has heavy borders, each of its rows
//! starts with a side border, and the rows around it start with a blank margin. Without side
//! borders, the markers for a leading space and for the end of a row keep the two distinct.

use super::canvas::Canvas;
use super::frame::{Frame, add_scrollbar};
use super::line::{Line, trusted_line};
use super::theme::Tone;
use crate::console::geometry::Geometry;

/// The rows that the top and bottom borders take.
pub(super) const BORDER_ROWS: usize = 2;

#[derive(Clone, Copy)]
pub(super) struct ContentArea {
    pub frame: Frame,
    pub geometry: Geometry,
    /// The number of rows for content.
    pub row_count: usize,
    /// The number of blank rows above the content, and also below it.
    pub padding: usize,
}

impl ContentArea {
    pub fn new(geometry: Geometry, tone: Tone, row_count: usize, padding: usize) -> Self {
        let frame = Frame { width: geometry.content_width + 2 * geometry.margin, tone };
        Self { frame, geometry, row_count, padding }
    }

    /// The width of a content row.
    pub fn width(self) -> usize {
        self.geometry.content_width
    }

    fn has_side_borders(self) -> bool {
        self.geometry.margin > 0
    }

    pub fn render_top(self, title: Line, remark: Line) -> Line {
        let border = if self.has_side_borders() { ['┍', '━', '┑'] } else { ['━'; 3] };
        self.frame.render_border(border, title, remark)
    }

    pub fn render_bottom(self, title: Line, remark: Line) -> Line {
        let border = if self.has_side_borders() { ['┕', '━', '┙'] } else { ['━'; 3] };
        self.frame.render_border(border, title, remark)
    }

    /// Draws the rows between the borders. `rows` start at index `first_index` of `total_count`.
    pub fn draw_rows(
        self,
        canvas: &mut Canvas,
        rows: impl IntoIterator<Item = Line>,
        first_index: usize,
        total_count: usize,
    ) {
        let padding = std::iter::repeat_n(self.render_row(Line::default()), self.padding);
        let rows = rows.into_iter().chain(std::iter::repeat_with(Line::default));
        let mut lines: Vec<Line> =
            rows.take(self.row_count).map(|row| self.render_row(row)).collect();
        if self.has_side_borders() {
            add_scrollbar(&mut lines, first_index, total_count);
        }
        canvas.draw_lines(padding.clone().chain(lines).chain(padding));
    }

    fn render_row(self, row: Line) -> Line {
        let Some(space_count) = self.geometry.margin.checked_sub(1) else { return row };
        trusted_line("│", self.frame.tone)
            .append_spaces(space_count)
            .append(row.fit_to_width(self.width()))
            .append_spaces(space_count)
            .append_repeated('│', 1, self.frame.tone)
    }
}
