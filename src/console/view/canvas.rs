//! The drawing surface for one frame. Rows are allocated from the top and from the bottom of the
//! free area.

use std::ops::Range;

use ratatui::buffer::{Buffer, Cell};
use ratatui::style::Modifier;

use super::RenderResult;
use super::frame::{Frame, add_scrollbar, is_divider};
use super::line::Line;
use super::theme::{Tone, to_ascii};
use crate::console::State;
use crate::kernel::Timestamp;

const SECOND: i64 = 1000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

pub(super) struct Canvas<'a> {
    pub state: &'a State,
    pub drawn: RenderResult,
    /// The first column that is drawn on.
    left: usize,
    /// The number of columns that are drawn on.
    pub width: usize,
    /// The first free row.
    pub top: usize,
    /// The row after the last free one.
    pub bottom: usize,
    /// The row below the body that [`Self::borrow_row`] has overwritten.
    pub borrowed_row: Option<usize>,
    buffer: &'a mut Buffer,
}

impl<'a> Canvas<'a> {
    pub fn new(state: &'a State, buffer: &'a mut Buffer) -> Self {
        buffer.reset();
        let (width, bottom) = (buffer.area.width.into(), buffer.area.height.into());
        Self {
            state,
            drawn: RenderResult::default(),
            left: 0,
            width,
            top: 0,
            bottom,
            borrowed_row: None,
            buffer,
        }
    }

    /// Restricts the following calls to `columns` of the screen.
    pub fn set_columns(&mut self, columns: Range<usize>) {
        (self.left, self.width) = (columns.start, columns.len());
    }

    /// Leaves the first `row_count` free rows blank.
    pub fn skip_rows(&mut self, row_count: usize) {
        self.top += row_count.min(self.free_rows());
    }

    pub fn free_rows(&self) -> usize {
        self.bottom.saturating_sub(self.top)
    }

    /// The width between the margins, or inside a full-width frame.
    pub fn inner_width(&self) -> usize {
        self.width.saturating_sub(4)
    }

    /// Whether the screen is tall enough for the spacious layout.
    pub fn is_tall(&self) -> bool {
        self.buffer.area.height >= 32
    }

    /// Draws `line` on the first free row.
    pub fn draw_line(&mut self, line: Line) {
        if self.free_rows() > 0 {
            self.draw_line_at(self.top, line);
            self.top += 1;
        }
    }

    pub fn draw_lines(&mut self, lines: impl IntoIterator<Item = Line>) {
        lines.into_iter().for_each(|line| self.draw_line(line));
    }

    /// Draws `lines` on the last free rows.
    pub fn draw_at_bottom(&mut self, lines: Vec<Line>) {
        for line in lines.into_iter().rev().take(self.free_rows()) {
            self.bottom -= 1;
            self.draw_line_at(self.bottom, line);
        }
    }

    /// Moves the rows in `self.bottom..end` up to the first free row, so that the free rows are
    /// below them.
    pub fn close_gap(&mut self, end: usize) {
        let (gap, width) = (self.free_rows(), usize::from(self.buffer.area.width));
        if self.bottom < end
            && let Some(rows) = self.buffer.content.get_mut(self.top * width..end * width)
        {
            rows.rotate_left((gap * width).min(rows.len()));
        }
        (self.top, self.bottom) = (end - gap, end);
    }

    /// Frees the row at `self.bottom` by moving its cells over those of the next row.
    pub fn borrow_row(&mut self) {
        let width = usize::from(self.buffer.area.width);
        let cells = self.buffer.content.get_mut(self.bottom * width..(self.bottom + 2) * width);
        if let Some(cells) = cells {
            cells.rotate_left(width);
            cells.iter_mut().take(width).for_each(Cell::reset);
            self.bottom += 1;
            self.borrowed_row = Some(self.bottom);
        }
    }

    pub fn draw_line_at(&mut self, y: usize, line: Line) {
        let settings = &self.state.settings;
        let mut index = y * usize::from(self.buffer.area.width) + self.left;
        for glyph in line.truncate(self.width).glyphs {
            if let Some(cell) = self.buffer.content.get_mut(index) {
                match &glyph.cluster {
                    Some(cluster) => cell.set_symbol(cluster),
                    None if settings.ascii && glyph.is_trusted => {
                        cell.set_char(to_ascii(glyph.base))
                    }
                    None => cell.set_char(glyph.base),
                }
                .set_style(glyph.tone.to_style(settings.color));
            }
            // Some terminals do not clear the second cell of a wide character when the first is
            // overwritten. Making that cell differ from a blank forces the next frame's diff to
            // rewrite it.
            if let Some(second_cell) =
                self.buffer.content.get_mut(index + 1).filter(|_| glyph.width > 1)
            {
                second_cell.set_style(Modifier::HIDDEN);
            }
            index += glyph.width;
        }
    }

    /// Returns a frame as wide as the canvas.
    pub fn frame(&self, tone: Tone) -> Frame {
        Frame { width: self.width, tone }
    }

    /// Draws a complete frame with the border `top`, and `lines` scrolling inside it. A blank row
    /// precedes each divider if the page then still fits.
    pub fn draw_page(&mut self, frame: Frame, top: Line, mut lines: Vec<Line>) {
        let divider_count = lines.iter().filter(|line| is_divider(line)).count();
        if lines.len() + divider_count + 2 <= self.free_rows() {
            let add_spacer = |line: Line| {
                let spacer = is_divider(&line).then(|| frame.render_row(Line::default()));
                spacer.into_iter().chain([line])
            };
            lines = lines.into_iter().flat_map(add_spacer).collect();
        }
        self.draw_line(top);
        self.draw_at_bottom(vec![frame.render_bottom(Line::default(), Line::default())]);
        self.draw_scrolled(frame, lines);
    }

    /// Draws the visible part of `lines`, with a scrollbar.
    pub fn draw_scrolled(&mut self, frame: Frame, mut lines: Vec<Line>) {
        let (rows, total) = (self.free_rows(), lines.len());
        (self.drawn.viewport_height, self.drawn.max_scroll_index) =
            (rows, total.saturating_sub(rows));
        let first = self.state.scroll_index.min(self.drawn.max_scroll_index);
        lines.drain(..first);
        lines.resize(rows, frame.render_row(Line::default()));
        add_scrollbar(&mut lines, first, total);
        self.draw_lines(lines);
    }

    /// Draws a frame with a short centred message.
    pub fn draw_message(&mut self, title: Line, text_lines: Vec<Line>) {
        let frame = self.frame(Tone::Focus);
        let rows = self.free_rows().saturating_sub(2);
        let mut lines = vec![Line::default(); rows.saturating_sub(text_lines.len()) * 2 / 5];
        lines.extend(text_lines.into_iter().map(|line| {
            let end = usize::midpoint(frame.inner_width(), line.width());
            line.align_right(end)
        }));
        lines.resize(lines.len().max(rows), Line::default());
        self.draw_page(
            frame,
            frame.render_top(title, Line::default()),
            frame.render_rows(lines).collect(),
        );
    }

    /// Formats the time elapsed since `since` in its largest unit, and schedules a redraw for when
    /// that changes.
    pub fn format_age(&mut self, since: Timestamp) -> String {
        let elapsed = self.state.now.0.saturating_sub(since.0).max(0);
        let (unit, text) = format_duration(elapsed);
        self.schedule_redraw(unit - elapsed % unit);
        text
    }

    /// Formats the time remaining until `until` in its largest unit, and schedules a redraw for
    /// when that changes.
    pub fn format_remaining(&mut self, until: Timestamp) -> String {
        let remaining = until.0.saturating_sub(self.state.now.0).max(0);
        let (unit, text) = format_duration(remaining);
        if remaining >= MINUTE {
            // Redraw at least hourly: the unit changes from days to hours at 100 h, which is not a
            // whole number of days.
            self.schedule_redraw(remaining % unit.min(HOUR) + 1);
        }
        text
    }

    /// Like [`Self::format_remaining`], but as `m:ss` if less than an hour remains.
    pub fn format_countdown(&mut self, until: Timestamp) -> String {
        let remaining = until.0.saturating_sub(self.state.now.0).max(0);
        if remaining >= HOUR {
            return self.format_remaining(until);
        }
        if remaining > 0 {
            self.schedule_redraw((remaining - 1) % SECOND + 1);
        }
        let seconds = (remaining + SECOND - 1) / SECOND;
        format!("{}:{:02}", seconds / 60, seconds % 60)
    }

    fn schedule_redraw(&mut self, millis: i64) {
        let redraw_at = Timestamp(self.state.now.0.saturating_add(millis));
        self.drawn.redraw_at =
            Some(self.drawn.redraw_at.map_or(redraw_at, |other| other.min(redraw_at)));
    }
}

/// Returns the unit's length in milliseconds and the text, such as `5h`. Hours are used up to 99,
/// because a small number of days is too imprecise.
fn format_duration(millis: i64) -> (i64, String) {
    let units = [(100 * HOUR, DAY, 'd'), (HOUR, HOUR, 'h'), (MINUTE, MINUTE, 'm')];
    let unit = units.into_iter().find(|(threshold, ..)| millis >= *threshold);
    unit.map_or((MINUTE, "<1m".into()), |(_, unit, letter)| {
        (unit, format!("{}{letter}", millis / unit))
    })
}

/// Indents an unframed UI row by two cells. A content row starts with a side border or at column 0,
/// and its leading spaces are visible, so it cannot look like such a row.
pub(super) fn add_margin(line: Line) -> Line {
    Line::blank(2).append(line)
}
