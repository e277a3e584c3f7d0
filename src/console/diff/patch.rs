//! Parses a unified diff, such as the output of `git diff`, into chunks.

use super::{Chunk, ChunkKind, Diff, Pair};

const FILE_HEADER_PREFIXES: [&str; 3] = ["diff ", "--- ", "+++ "];

/// Returns an old and a new text that together have every line of `patch`, and their chunks. The
/// sign of a hunk's line is removed. Any other line is in the new text as it is.
pub(in crate::console) fn parse_patch(patch: &str) -> (Pair<String>, Diff) {
    let (mut texts, mut diff) = (Pair::<String>::default(), Diff::default());
    // The line counts in a hunk's header say where it ends, so none of its lines is taken for a
    // header.
    let (mut line_numbers, mut remaining) = (Pair::<usize>::default(), Pair::<usize>::default());
    for line in patch.split_inclusive('\n') {
        let (sign, rest) = line.split_at_checked(1).unwrap_or_default();
        let first_line_numbers = line_numbers;
        let (kind, old, new) = match sign {
            " " if remaining.old > 0 && remaining.new > 0 => {
                (ChunkKind::Unchanged, Some(rest), Some(rest))
            }
            "-" if remaining.old > 0 => (ChunkKind::Changed, Some(rest), None),
            "+" if remaining.new > 0 => (ChunkKind::Changed, None, Some(rest)),
            // `\ No newline at end of file` can be inside a hunk.
            "\\" => (ChunkKind::Plain, None, Some(line)),
            _ => {
                let header = parse_hunk_header(line);
                (line_numbers, remaining) = header.unwrap_or_default();
                let kind = match header {
                    Some(_) => ChunkKind::HunkHeader,
                    None if FILE_HEADER_PREFIXES.iter().any(|prefix| line.starts_with(prefix)) => {
                        ChunkKind::FileHeader
                    }
                    None => ChunkKind::Plain,
                };
                (kind, None, Some(line))
            }
        };
        if matches!(kind, ChunkKind::Unchanged | ChunkKind::Changed) {
            let counts = Pair { old: usize::from(old.is_some()), new: usize::from(new.is_some()) };
            line_numbers = Pair::from_fn(|side| line_numbers.get(side) + counts.get(side));
            remaining = Pair::from_fn(|side| remaining.get(side) - counts.get(side));
            if kind == ChunkKind::Changed {
                diff.changed_line_counts =
                    Pair::from_fn(|side| diff.changed_line_counts.get(side) + counts.get(side));
            }
        }
        let append_line = |text: &mut String, line: Option<&str>| {
            let start = text.len();
            text.extend(
                line.into_iter().flat_map(|line| [line.strip_suffix('\n').unwrap_or(line), "\n"]),
            );
            start..text.len()
        };
        let ranges =
            Pair { old: append_line(&mut texts.old, old), new: append_line(&mut texts.new, new) };
        match diff.chunks.last_mut().filter(|last| last.kind == kind) {
            Some(last) => {
                (last.ranges.old.end, last.ranges.new.end) = (ranges.old.end, ranges.new.end)
            }
            None => diff.chunks.push(Chunk { kind, ranges, line_numbers: first_line_numbers }),
        }
    }
    (texts, diff)
}

/// Parses `@@ -12,3 +12,4 @@` into the first line numbers and the line counts.
fn parse_hunk_header(line: &str) -> Option<(Pair<usize>, Pair<usize>)> {
    let parse_range = |range: &str| {
        let (start, count) = range.split_once(',').unwrap_or((range, "1"));
        Some((start.parse::<u32>().ok()? as usize, count.parse::<u32>().ok()? as usize))
    };
    let (old, new) = line.strip_prefix("@@ -")?.split_once(" @@")?.0.split_once(" +")?;
    let (old, new) = (parse_range(old)?, parse_range(new)?);
    Some((Pair { old: old.0, new: new.0 }, Pair { old: old.1, new: new.1 }))
}
