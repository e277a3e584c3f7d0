//! Borders, rules and scrollbars.

use super::line::{Line, trusted_line};
use super::theme::Tone;

/// The characters of a horizontal border: left end, fill and right end.
pub(super) type BorderChars = [char; 3];

#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub width: usize,
    pub tone: Tone,
}

impl Frame {
    /// The width inside the borders and their padding.
    pub fn inner_width(self) -> usize {
        self.width.saturating_sub(4)
    }

    /// The maximum width of a title.
    pub fn max_title_width(self) -> usize {
        self.width.saturating_sub(6)
    }

    pub fn render_top(self, title: Line, remark: Line) -> Line {
        self.render_border(['╭', '─', '╮'], title, remark)
    }

    pub fn render_divider(self, title: Line, remark: Line) -> Line {
        self.render_border(['├', '─', '┤'], title, remark)
    }

    pub fn render_bottom(self, title: Line, remark: Line) -> Line {
        self.render_border(['╰', '─', '╯'], title, remark)
    }

    /// Renders the heading of an unframed section: `title`, a rule and `remark`, between the
    /// margins.
    pub fn render_rule(self, title: Line, remark: Line) -> Line {
        let frame = Self { width: self.width + 2, ..self };
        let mut line = frame.render_border([' ', '─', ' '], title, remark);
        // Replace the three cells on each side of the labels with a margin of two.
        line.glyphs.truncate(line.glyphs.len().saturating_sub(3));
        line.glyphs.drain(..line.glyphs.len().min(3));
        Line::blank(2).append(line)
    }

    /// Renders a horizontal border with `title` on the left, and `remark` on the right if it fits.
    pub fn render_border(self, [start, fill, end]: BorderChars, title: Line, remark: Line) -> Line {
        let pad = |line: Line| {
            if line.is_empty() { line } else { Line::blank(1).append(line).append_spaces(1) }
        };
        let left = Line::default()
            .append_repeated(start, 1, self.tone)
            .append_repeated(fill, 1, self.tone);
        let left = left.append(pad(title.truncate(self.max_title_width())));
        let right =
            Some(pad(remark)).filter(|right| left.width() + right.width() + 2 <= self.width);
        let right = right.unwrap_or_default();
        let gap = self.width.saturating_sub(left.width() + right.width() + 2);
        left.append_repeated(fill, gap, self.tone)
            .append(right)
            .append_repeated(fill, 1, self.tone)
            .append_repeated(end, 1, self.tone)
    }

    pub fn render_row(self, line: Line) -> Line {
        self.render_unpadded_row(Line::blank(1).append(line.truncate(self.inner_width())))
    }

    pub fn render_rows(self, lines: Vec<Line>) -> impl Iterator<Item = Line> {
        lines.into_iter().map(move |line| self.render_row(line))
    }

    /// Renders a row without padding, so that a selection highlight reaches the borders.
    pub fn render_unpadded_row(self, line: Line) -> Line {
        trusted_line("│", self.tone)
            .append(line.fit_to_width(self.width.saturating_sub(2)))
            .append_trusted("│", self.tone)
    }

    /// Renders a complete frame around `lines`.
    pub fn render_box(self, title: Line, remark: Line, lines: Vec<Line>) -> Vec<Line> {
        let bottom = self.render_bottom(Line::default(), Line::default());
        [self.render_top(title, remark)]
            .into_iter()
            .chain(self.render_rows(lines))
            .chain([bottom])
            .collect()
    }
}

/// Whether `line` is from [`Frame::render_divider`].
pub(super) fn is_divider(line: &Line) -> bool {
    line.glyphs.first().is_some_and(|glyph| glyph.base == '├')
}

/// Draws a scrollbar thumb on the right border of `visible`, which are the rows from index `first`
/// out of `total`.
pub(super) fn add_scrollbar(visible: &mut [Line], first: usize, total: usize) {
    let rows = visible.len();
    if total <= rows {
        return;
    }
    let length = (rows * rows / total).max(1);
    let start = first.min(total - rows) * rows.saturating_sub(length) / (total - rows);
    for line in visible.iter_mut().skip(start).take(length) {
        line.glyphs.pop();
        *line = std::mem::take(line).append_trusted("┃", Tone::Accent);
    }
}
