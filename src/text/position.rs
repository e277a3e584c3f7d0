//! Lines and columns of byte offsets.

/// Converts ascending byte offsets to lines and columns in a single pass over the text.
pub(super) struct PositionCursor<'a> {
    text: &'a str,
    offset: usize,
    line: usize,
    column: usize,
}

impl<'a> PositionCursor<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, offset: 0, line: 1, column: 1 }
    }

    /// The line and column, both from 1. Columns count Unicode scalars.
    pub(super) fn advance_to(&mut self, offset: usize) -> (usize, usize) {
        let mut skipped = self.text.get(self.offset..offset).unwrap_or_default();
        if let Some((lines, last)) = skipped.rsplit_once('\n') {
            self.line += memchr::memchr_iter(b'\n', lines.as_bytes()).count() + 1;
            self.column = 1;
            skipped = last;
        }
        self.column += skipped.chars().count();
        self.offset = offset;
        (self.line, self.column)
    }
}
