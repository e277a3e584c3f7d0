//! The parts of a document, which do not depend on the screen: a heading, a text or a diff.

use std::ops::Range;

use super::encoded::EncodedSummary;
use crate::console::diff::{Chunk, ChunkKind, Pair, Side, slice_bytes};
use crate::text::Preview;

/// One JSON value, or one section of context. Its heading is at position `start`, and the bytes of
/// its body take the following positions.
#[derive(Debug)]
pub(super) struct Part {
    pub heading: Option<Heading>,
    pub body: Option<Box<Body>>,
    pub start: usize,
    /// The index in `Document::parts` of the enclosing array or object.
    pub parent: Option<usize>,
}

/// The row that introduces a part. All of its text but `label` is printable ASCII.
#[derive(Debug, Default)]
pub(in crate::console) struct Heading {
    pub kind: HeadingKind,
    pub depth: usize,
    /// The argument's name, or a phrase in parentheses, which a name never has.
    pub name: String,
    /// The operation's label for the argument. It is not escaped.
    pub label: Option<String>,
    /// A short value in JSON syntax, so that `75` and `"75"` look different.
    pub inline_value: String,
    /// The value formatted with its currency.
    pub amount: Option<String>,
    /// The numbers of removed and of added lines of a diff.
    pub changed_line_counts: Option<Pair<usize>>,
    /// Describes a value that follows on later rows, such as `list of 3 items`.
    pub description: String,
}

#[derive(Debug, Default)]
pub(in crate::console) enum HeadingKind {
    #[default]
    Field,
    /// Introduces text that is not part of the request.
    Section,
    /// Says why a diff is missing or approximate.
    Notice,
    Encoded(EncodedSummary),
}

/// A text, or the two texts of a diff.
#[derive(Debug)]
pub(super) struct Body {
    pub old: Option<Preview>,
    pub new: Preview,
    pub chunks: Vec<Chunk>,
    pub is_diff: bool,
    /// Whether unchanged chunks are folded, and need not be read.
    pub folds_unchanged: bool,
}

impl Body {
    pub fn from_text(text: &str) -> Self {
        let chunks = vec![Chunk::from_new_range(ChunkKind::Plain, 0..text.len() + 1)];
        Self { old: None, new: Preview::new(text), chunks, is_diff: false, folds_unchanged: false }
    }

    pub fn preview(&self, side: Side) -> Option<&Preview> {
        match side {
            Side::Old => self.old.as_ref(),
            Side::New => Some(&self.new),
        }
    }

    pub fn previews(&self) -> impl Iterator<Item = &Preview> {
        [&self.new].into_iter().chain(&self.old)
    }

    pub fn slice_text(&self, side: Side, range: Range<usize>) -> &str {
        let text = self.preview(side).map_or("", Preview::content);
        text.get(range.start..range.end.min(text.len())).unwrap_or_default()
    }

    pub fn slice_new_bytes(&self, range: Range<usize>) -> &[u8] {
        slice_bytes(self.new.content().as_bytes(), range)
    }

    pub fn is_foldable(&self, chunk: &Chunk) -> bool {
        chunk.kind == ChunkKind::Encoded
            || (chunk.kind == ChunkKind::Unchanged && self.folds_unchanged)
    }

    /// Returns the chunk that has byte `index` of the text of `side`.
    pub fn find_chunk(&self, side: Side, index: usize) -> Option<&Chunk> {
        self.chunks.get(self.chunks.partition_point(|chunk| chunk.ranges.get(side).end <= index))
    }
}

impl Part {
    /// Returns the number that converts a byte index in `chunk` to a position. Each chunk's old
    /// bytes precede its new bytes.
    pub fn chunk_origin(&self, chunk: &Chunk, side: Side) -> usize {
        self.start
            + 1
            + match side {
                Side::Old => chunk.ranges.new.start,
                Side::New => chunk.ranges.old.end,
            }
    }

    pub fn chunk_positions(&self, chunk: &Chunk, side: Side) -> Range<usize> {
        let (origin, range) = (self.chunk_origin(chunk, side), chunk.ranges.get(side));
        origin + range.start..origin + range.end
    }

    /// Returns the position at which byte `index` of the text of `side` is shown. An unchanged byte
    /// is shown from the new text.
    pub fn find_position(&self, side: Side, index: usize) -> Option<usize> {
        let chunk = self.body.as_ref()?.find_chunk(side, index)?;
        let shown_side = if chunk.kind == ChunkKind::Unchanged { Side::New } else { side };
        Some(self.chunk_positions(chunk, shown_side).start + index - chunk.ranges.get(side).start)
    }

    pub fn end_position(&self) -> usize {
        let last_chunk = self.body.as_ref().and_then(|body| body.chunks.last());
        last_chunk.map_or(self.start + 1, |chunk| self.chunk_positions(chunk, Side::New).end)
    }

    /// Lists the ranges of positions that must be displayed before acknowledging, in order.
    pub fn iter_required_positions(&self) -> impl Iterator<Item = Range<usize>> {
        let chunks = self
            .body
            .iter()
            .flat_map(|body| body.chunks.iter().filter(|chunk| !body.is_foldable(chunk)));
        let chunk_ranges = chunks.map(|chunk| {
            let first_side = if chunk.kind == ChunkKind::Changed { Side::Old } else { Side::New };
            self.chunk_positions(chunk, first_side).start
                ..self.chunk_positions(chunk, Side::New).end
        });
        self.heading.iter().map(|_| self.start..self.start + 1).chain(chunk_ranges)
    }
}
