//! One row of styled cells. Trusted UI text and untrusted strings are added through separate
//! functions, and only the latter are escaped.

use super::line_cache;
use super::theme::Tone;
use crate::text::{self, Role, Segment};

#[derive(Clone, Debug, Default)]
pub(super) struct Line {
    pub glyphs: Vec<Glyph>,
}

#[derive(Clone, Debug)]
pub(super) struct Glyph {
    pub base: char,
    /// The whole grapheme cluster, if `base` has combining marks. Most glyphs have none and need no
    /// allocation.
    pub cluster: Option<Box<str>>,
    pub width: usize,
    pub tone: Tone,
    /// Whether this is UI text. The `ascii` setting replaces only these glyphs, never content.
    pub is_trusted: bool,
}

impl Glyph {
    /// Whether this is a space between words, rather than a space inside a token.
    fn is_word_break(&self) -> bool {
        self.base == ' '
            && self.cluster.is_none()
            && !matches!(self.tone, Tone::Token | Tone::Warning)
    }
}

/// Creates a line from trusted UI text, which is not escaped.
pub(super) fn trusted_line(content: impl AsRef<str>, tone: Tone) -> Line {
    Line::default().append_trusted(content, tone)
}

/// Creates a line from an untrusted string, escaped and truncated to `max_width` cells.
pub(super) fn untrusted_line(untrusted: &str, max_width: usize, tone: Tone) -> Line {
    Line::default().append_untrusted(untrusted, max_width, tone)
}

impl Line {
    pub fn blank(width: usize) -> Self {
        Self::default().append_spaces(width)
    }

    pub fn append_spaces(self, width: usize) -> Self {
        self.append_repeated(' ', width, Tone::Plain)
    }

    /// Appends `count` copies of `symbol`, a UI character that is one cell wide.
    pub fn append_repeated(mut self, symbol: char, count: usize, tone: Tone) -> Self {
        let glyph = Glyph { base: symbol, cluster: None, width: 1, tone, is_trusted: true };
        self.glyphs.extend(std::iter::repeat_n(glyph, count));
        self
    }

    /// Appends text that is a UI string or has already been escaped by [`crate::text`].
    pub fn append_trusted(mut self, content: impl AsRef<str>, tone: Tone) -> Self {
        let content = content.as_ref();
        if content.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            let to_glyph = |byte: u8| Glyph {
                base: byte.into(),
                cluster: None,
                width: 1,
                tone,
                is_trusted: true,
            };
            self.glyphs.extend(content.bytes().map(to_glyph));
        } else {
            let segment = Segment { text: content.into(), width: 0, role: Role::Plain };
            self.push_piece(&segment, tone, true);
        }
        self
    }

    pub fn append_untrusted(self, untrusted: &str, max_width: usize, tone: Tone) -> Self {
        self.append(line_cache::get_or_render(untrusted, max_width, tone, || {
            Self::default().append_pieces(&text::show_line(untrusted, max_width), tone)
        }))
    }

    /// Appends `pieces`. Plain text gets `tone`, and other pieces get the tone of their role.
    pub fn append_pieces(mut self, pieces: &[Segment], tone: Tone) -> Self {
        for piece in pieces {
            let tone = match piece.role {
                Role::Plain => tone,
                Role::Confusable => Tone::Confusable,
                Role::Token => Tone::Token,
                Role::Warning => Tone::Warning,
                Role::Marker => Tone::Marker,
            };
            self.push_piece(piece, tone, false);
        }
        self
    }

    /// Creates a line from a content row. A right-to-left row is right-aligned.
    pub fn from_content_row(row: &text::Row, width: usize) -> Self {
        let line = Self::default().append_pieces(&row.segments, Tone::Plain);
        if row.right_to_left { line.align_right(width) } else { line }
    }

    fn push_piece(&mut self, piece: &Segment, tone: Tone, is_trusted: bool) {
        let glyph = |(symbol, width): (&str, usize)| {
            let base = symbol.chars().next().filter(|_| width > 0)?;
            let cluster = (symbol.len() > base.len_utf8()).then(|| symbol.into());
            Some(Glyph { base, cluster, width, tone, is_trusted })
        };
        self.glyphs.reserve(piece.text.len());
        self.glyphs.extend(piece.cells().filter_map(glyph));
    }

    pub fn append(mut self, other: Self) -> Self {
        if self.is_empty() {
            return other;
        }
        self.glyphs.extend(other.glyphs);
        self
    }

    /// Appends `other`, separated by a middle dot if both lines are non-empty.
    pub fn append_with_dot(self, other: Self) -> Self {
        if self.is_empty() || other.is_empty() {
            self.append(other)
        } else {
            self.append_trusted(" · ", Tone::Dim).append(other)
        }
    }

    pub fn is_empty(&self) -> bool {
        self.glyphs.is_empty()
    }

    pub fn width(&self) -> usize {
        self.glyphs.iter().map(|glyph| glyph.width).sum()
    }

    /// Truncates the line to `max_width` cells, ending it with an ellipsis if anything was removed.
    pub fn truncate(mut self, max_width: usize) -> Self {
        if self.width() <= max_width {
            return self;
        }
        self.glyphs.truncate(self.count_fitting_glyphs(max_width.saturating_sub(1)));
        if max_width == 0 { self } else { self.append_trusted("⋯", Tone::Marker) }
    }

    /// Pads the line with spaces to at least `width` cells.
    pub fn pad_to_width(self, width: usize) -> Self {
        let gap = width.saturating_sub(self.width());
        self.append_spaces(gap)
    }

    /// Pads or truncates the line to exactly `width` cells.
    pub fn fit_to_width(self, width: usize) -> Self {
        self.truncate(width).pad_to_width(width)
    }

    pub fn align_right(self, width: usize) -> Self {
        Self::blank(width.saturating_sub(self.width())).append(self)
    }

    /// Appends `right` so that it ends at column `width`. If both do not fit, `right` is omitted.
    pub fn append_right_aligned(self, right: Self, width: usize) -> Self {
        match width.checked_sub(right.width()).filter(|left_width| *left_width > self.width()) {
            Some(left_width) => self.fit_to_width(left_width).append(right),
            None => self,
        }
    }

    /// Shows the cursor by drawing the cell at `column` in reverse video.
    pub fn with_cursor(self, column: usize) -> Self {
        let mut line = self.pad_to_width(column + 1);
        let index = line.count_fitting_glyphs(column);
        if let Some(glyph) = line.glyphs.get_mut(index) {
            glyph.tone = Tone::Selected;
        }
        line
    }

    /// Returns how many leading glyphs fit in `width` cells.
    fn count_fitting_glyphs(&self, width: usize) -> usize {
        let mut used = 0;
        let fits = |glyph: &&Glyph| {
            used += glyph.width;
            used <= width
        };
        self.glyphs.iter().take_while(fits).count()
    }

    /// Wraps the line at spaces into at most `rows` rows, and truncates the last.
    pub fn wrap(mut self, width: usize, rows: usize) -> Vec<Self> {
        let mut lines = Vec::new();
        while lines.len() + 1 < rows && self.count_fitting_glyphs(width) < self.glyphs.len() {
            let fitting_count = self.count_fitting_glyphs(width).max(1);
            let space = self.glyphs.iter().take(fitting_count + 1).rposition(Glyph::is_word_break);
            let space = space.filter(|index| *index > fitting_count / 3);
            let rest = self.glyphs.split_off(space.map_or(fitting_count, |index| index + 1));
            self.glyphs.truncate(space.unwrap_or(fitting_count));
            lines.push(std::mem::replace(&mut self, Self { glyphs: rest }));
        }
        lines.push(self.truncate(width));
        lines
    }
}

/// Packs `items` into rows of `width` cells, separated by middle dots. An item is only split if it
/// is wider than a row.
pub(super) fn pack_items(items: impl IntoIterator<Item = Line>, width: usize) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    for item in items {
        match lines.pop_if(|last| last.width() + 3 + item.width() <= width) {
            Some(last) => lines.push(last.append_with_dot(item)),
            None => lines.extend(item.wrap(width, usize::MAX)),
        }
    }
    lines
}

/// Keeps the first `max_rows` rows, and appends an ellipsis if there were more.
pub(super) fn truncate_rows(mut rows: Vec<Line>, max_rows: usize, width: usize) -> Vec<Line> {
    if rows.len() > max_rows {
        rows.truncate(max_rows);
        let last = rows.pop().map(|last| last.append_trusted(" ⋯", Tone::Marker).truncate(width));
        rows.extend(last);
    }
    rows
}

/// Prefixes the first row with `label`, and indents the other rows by its width.
pub(super) fn add_hanging_label(label: Line, rows: Vec<Line>) -> impl Iterator<Item = Line> {
    let indent = Line::blank(label.width());
    std::iter::once(label)
        .chain(std::iter::repeat(indent))
        .zip(rows)
        .map(|(prefix, row)| prefix.append(row))
}
