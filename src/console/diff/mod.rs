//! Splits an old and a new text into changed and unchanged chunks.
//!
//! A range counts the end of a text as one byte after its last, so a missing final newline is a
//! change like any other.

mod align;
mod patch;
mod words;

use std::ops::Range;

use self::align::{Aligner, EqualRun};
pub(super) use self::patch::parse_patch;
pub(super) use self::words::{MAX_WORD_DIFF_LENGTH, find_changed_words};

/// A line of more bytes than this is compared in pieces, and is not shown as context.
pub(super) const LONG_LINE_LENGTH: usize = 400;
/// The minimum number of unchanged bytes that are split off a long changed line.
const MIN_UNCHANGED_LENGTH: usize = 120;
/// The minimum number of unchanged bytes that stay on each side of a change in a long line.
const INLINE_CONTEXT_LENGTH: usize = 16;
/// The sentinel byte for the end of a text. It never occurs in UTF-8.
const END_SENTINEL: u8 = 0xFF;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Old,
    New,
}

/// One value for each side of a diff.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Pair<T> {
    pub old: T,
    pub new: T,
}

impl<T> Pair<T> {
    pub fn from_fn(mut build: impl FnMut(Side) -> T) -> Self {
        Self { old: build(Side::Old), new: build(Side::New) }
    }

    pub fn get(&self, side: Side) -> &T {
        match side {
            Side::Old => &self.old,
            Side::New => &self.new,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ChunkKind {
    Unchanged,
    Changed,
    /// Text that is not compared with another.
    Plain,
    /// Base64 that is displayed as one summary row.
    Encoded,
    /// The lines of a patch that introduce a file.
    FileHeader,
    /// The line of a patch that introduces a hunk.
    HunkHeader,
}

/// A range of each text. The chunks of a diff tile both texts.
#[derive(Clone, Debug)]
pub(super) struct Chunk {
    pub kind: ChunkKind,
    pub ranges: Pair<Range<usize>>,
    /// The number, from 1, of the line in which each range starts.
    pub line_numbers: Pair<usize>,
}

impl Chunk {
    /// Creates a chunk for `range` of a new text that has no old text.
    pub fn from_new_range(kind: ChunkKind, range: Range<usize>) -> Self {
        Self { kind, ranges: Pair { old: 0..0, new: range }, line_numbers: Pair { old: 1, new: 1 } }
    }
}

#[derive(Debug, Default)]
pub(super) struct Diff {
    pub chunks: Vec<Chunk>,
    /// The numbers of removed and of added lines.
    pub changed_line_counts: Pair<usize>,
    /// Whether the work limit was reached, so that equal lines may be in a changed chunk.
    pub is_approximate: bool,
}

/// Compares texts. All of its diffs share one work limit.
#[derive(Default)]
pub(super) struct Differ(Aligner);

impl Differ {
    /// Compares `texts`, in time that is linear in their length.
    pub fn diff_texts(&mut self, texts: Pair<&str>) -> Diff {
        let buffers = Pair::from_fn(|side| [texts.get(side).as_bytes(), &[END_SENTINEL]].concat());
        let bytes = Pair::from_fn(|side| buffers.get(side).as_slice());
        let aligner = &mut self.0;
        let line_runs = aligner.find_equal_runs(Pair::from_fn(|side| split_lines(bytes.get(side))));

        let mut builder = ChunkBuilder {
            bytes,
            diff: Diff::default(),
            start: Pair::default(),
            line_numbers: Pair { old: 1, new: 1 },
        };
        let end = EqualRun { starts: Pair::from_fn(|side| bytes.get(side).len()), length: 0 };
        for run in line_runs.into_iter().chain([end]) {
            let start = builder.start;
            let changed = Pair::from_fn(|side| {
                slice_bytes(bytes.get(side), *start.get(side)..*run.starts.get(side))
            });
            let counts = &mut builder.diff.changed_line_counts;
            counts.old += count_lines(changed.old);
            counts.new += count_lines(changed.new);
            if has_long_line(changed.old) && has_long_line(changed.new) {
                for inner_run in find_inline_runs(aligner, changed) {
                    builder.push_equal_run(inner_run.shift(start));
                }
            }
            builder.push_equal_run(run);
        }
        Diff { is_approximate: std::mem::take(&mut aligner.is_exhausted), ..builder.diff }
    }
}

struct ChunkBuilder<'a> {
    bytes: Pair<&'a [u8]>,
    diff: Diff,
    /// The offsets at which the next chunk starts.
    start: Pair<usize>,
    line_numbers: Pair<usize>,
}

impl ChunkBuilder<'_> {
    /// Adds the changed chunk that precedes `run`, and then `run`.
    fn push_equal_run(&mut self, run: EqualRun) {
        self.push_chunk(ChunkKind::Changed, run.starts);
        self.push_chunk(ChunkKind::Unchanged, run.ends());
    }

    fn push_chunk(&mut self, kind: ChunkKind, end: Pair<usize>) {
        if end == self.start {
            return;
        }
        let ranges = Pair::from_fn(|side| *self.start.get(side)..*end.get(side));
        let line_numbers = self.line_numbers;
        self.line_numbers = Pair::from_fn(|side| {
            line_numbers.get(side)
                + count_line_ends(slice_bytes(self.bytes.get(side), ranges.get(side).clone()))
        });
        self.start = end;
        match self.diff.chunks.last_mut().filter(|last| last.kind == kind) {
            Some(last) => (last.ranges.old.end, last.ranges.new.end) = (end.old, end.new),
            None => self.diff.chunks.push(Chunk { kind, ranges, line_numbers }),
        }
    }
}

/// Returns `range` of `bytes`, without the part that is past their end.
pub(super) fn slice_bytes(bytes: &[u8], range: Range<usize>) -> &[u8] {
    bytes.get(range.start..range.end.min(bytes.len())).unwrap_or_default()
}

pub(super) fn count_line_ends(bytes: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', bytes).count()
}

/// Counts the lines of `bytes`. The empty line after a final newline does not count.
pub(super) fn count_lines(bytes: &[u8]) -> usize {
    let bytes = bytes.strip_suffix(&[END_SENTINEL]).unwrap_or(bytes);
    count_line_ends(bytes) + usize::from(bytes.last().is_some_and(|byte| *byte != b'\n'))
}

fn split_lines(bytes: &[u8]) -> Vec<&[u8]> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', bytes).map(|index| index + 1).chain([bytes.len()]);
    ends.map(|end| slice_bytes(bytes, std::mem::replace(&mut start, end)..end)).collect()
}

fn has_long_line(bytes: &[u8]) -> bool {
    bytes.split(|byte| *byte == b'\n').any(|line| line.len() > LONG_LINE_LENGTH)
}

/// Returns the length of the common prefix of `items`, and of the common suffix of the rest.
fn measure_common_ends<T: PartialEq>(Pair { old, new }: Pair<&[T]>) -> (usize, usize) {
    let prefix_length = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    let suffix =
        old.iter().rev().zip(new.iter().rev()).take(old.len().min(new.len()) - prefix_length);
    (prefix_length, suffix.take_while(|(a, b)| a == b).count())
}

/// Finds the long equal runs inside changed lines, so that they can be folded.
fn find_inline_runs(aligner: &mut Aligner, bytes: Pair<&[u8]>) -> Vec<EqualRun> {
    let (prefix_length, suffix_length) = measure_common_ends(bytes);
    let suffix_starts = Pair::from_fn(|side| bytes.get(side).len() - suffix_length);
    let pieces = Pair::from_fn(|side| {
        split_pieces(slice_bytes(bytes.get(side), prefix_length..*suffix_starts.get(side)))
    });
    let middle_start = Pair::from_fn(|_| prefix_length);
    let middle_runs =
        aligner.find_equal_runs(pieces).into_iter().map(|run| run.shift(middle_start));

    // Each cut is inside the run, so it is a character boundary in both texts.
    let shrink_run = |run: EqualRun, cuts_start: bool, cuts_end: bool| {
        let common = slice_bytes(bytes.new, run.starts.new..run.ends().new);
        let last_index = common.len().checked_sub(INLINE_CONTEXT_LENGTH)?;
        let start =
            if cuts_start { find_cut(common, INLINE_CONTEXT_LENGTH..common.len())? } else { 0 };
        let end = if cuts_end { find_cut(common, (0..last_index).rev())? } else { common.len() };
        let length = end.checked_sub(start).filter(|length| *length >= MIN_UNCHANGED_LENGTH)?;
        Some(EqualRun { length, ..run.shift(Pair::from_fn(|_| start)) })
    };
    let prefix =
        shrink_run(EqualRun { starts: Pair::default(), length: prefix_length }, false, true);
    let suffix = shrink_run(EqualRun { starts: suffix_starts, length: suffix_length }, true, false);
    prefix
        .into_iter()
        .chain(middle_runs.filter_map(|run| shrink_run(run, true, true)))
        .chain(suffix)
        .collect()
}

/// Returns the first of `indices` at which a word starts in `bytes`, or the first character boundary
/// if no word starts nearby.
pub(super) fn find_cut(
    bytes: &[u8],
    mut indices: impl Iterator<Item = usize> + Clone,
) -> Option<usize> {
    let is_boundary = |index: &usize| {
        bytes.get(*index).is_some_and(|byte| byte & 0xC0 != 0x80 && *byte != END_SENTINEL)
    };
    let follows_separator = |index: &usize| {
        let previous = index.checked_sub(1).and_then(|index| bytes.get(index));
        previous.is_some_and(|byte| b" \n,;".contains(byte))
    };
    let word_start =
        indices.clone().take(INLINE_CONTEXT_LENGTH).filter(is_boundary).find(follows_separator);
    word_start.or_else(|| indices.find(is_boundary))
}

/// Splits `bytes` where a rolling hash of the last eight is small, so that the cuts after a change
/// are the same in both texts.
fn split_pieces(mut bytes: &[u8]) -> Vec<&[u8]> {
    const MIN_LENGTH: usize = 12;
    const MAX_LENGTH: usize = 256;
    let mut pieces = Vec::new();
    while !bytes.is_empty() {
        let mut hash = 0_u32;
        let cut = bytes.iter().take(MAX_LENGTH).enumerate().position(|(index, byte)| {
            hash = (hash << 4).wrapping_add(u32::from(*byte));
            index >= MIN_LENGTH && hash.wrapping_mul(0x9E37_79B1) >> 28 == 0
        });
        let (piece, rest) = bytes.split_at(cut.unwrap_or(MAX_LENGTH).min(bytes.len()));
        pieces.push(piece);
        bytes = rest;
    }
    pieces
}
