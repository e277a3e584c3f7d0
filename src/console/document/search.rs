//! Searches a document's headings and texts, including removed and folded text.

use std::ops::Range;

use regex::{Regex, RegexBuilder};

use super::part::Part;
use super::{Document, to_offset};
use crate::console::diff::{Chunk, ChunkKind, Side};
use crate::text::Emphasis;

/// The maximum number of matches that are counted and highlighted.
const MAX_MATCH_COUNT: usize = 10_000;

#[derive(Debug)]
pub(in crate::console) struct Search {
    /// The index of the selected match.
    pub index: usize,
    /// Whether there are more than `MAX_MATCH_COUNT` matches.
    pub is_truncated: bool,
    /// The positions of each match, in order.
    matches: Vec<Range<usize>>,
}

impl Search {
    pub fn match_count(&self) -> usize {
        self.matches.len()
    }

    /// The document offset of the selected match.
    pub fn selected_offset(&self) -> Option<usize> {
        self.matches.get(self.index).map(|positions| to_offset(positions.start))
    }
}

impl Document {
    /// Searches for the literal `query`, and selects the first match from `offset` on. Case is
    /// ignored unless `query` has an uppercase letter. An empty `query` ends the search.
    pub fn set_search_query(&mut self, query: &str, offset: usize) {
        self.search = (!query.is_empty()).then(|| {
            let ignores_case = !query.contains(char::is_uppercase);
            // Building fails only for a query of many thousands of characters.
            let pattern =
                RegexBuilder::new(&regex::escape(query)).case_insensitive(ignores_case).build();
            let all_matches = pattern
                .iter()
                .flat_map(|pattern| self.parts.iter().flat_map(|part| find_matches(part, pattern)));
            let mut matches: Vec<_> = all_matches.take(MAX_MATCH_COUNT + 1).collect();
            let is_truncated = matches.len() > MAX_MATCH_COUNT;
            matches.truncate(MAX_MATCH_COUNT);
            let index = matches
                .iter()
                .position(|positions| to_offset(positions.start) >= offset)
                .unwrap_or(0);
            Search { index, is_truncated, matches }
        });
    }

    /// Returns the emphasis of a match that overlaps `positions`.
    pub(super) fn find_match_emphasis(&self, positions: Range<usize>) -> Option<Emphasis> {
        let search = self.search.as_ref()?;
        let index = search.matches.partition_point(|other| other.end <= positions.start);
        let emphasis = if index == search.index { Emphasis::CurrentMatch } else { Emphasis::Match };
        (search.matches.get(index)?.start < positions.end).then_some(emphasis)
    }
}

fn find_matches(part: &Part, pattern: &Regex) -> Vec<Range<usize>> {
    let mut matches = Vec::new();
    if let Some(heading) = &part.heading {
        let mut texts = [&heading.name, &heading.inline_value]
            .into_iter()
            .chain(&heading.label)
            .chain(&heading.amount);
        matches
            .extend(texts.any(|text| pattern.is_match(text)).then_some(part.start..part.start + 1));
    }
    let Some(body) = &part.body else { return matches };
    for side in [Side::Old, Side::New] {
        let text = body.preview(side).map_or("", |preview| preview.content());
        let locate = |found: regex::Match| {
            // An old match that is wholly in unchanged text is also a new match.
            let is_shown = |chunk: &&Chunk| side == Side::New || chunk.kind == ChunkKind::Changed;
            let chunks = [found.start(), found.end() - 1].map(|index| body.find_chunk(side, index));
            let chunk = chunks.into_iter().flatten().find(is_shown)?;
            let (origin, range) = (part.chunk_origin(chunk, side), chunk.ranges.get(side));
            Some(origin + found.start().max(range.start)..origin + found.end().min(range.end))
        };
        matches.extend(pattern.find_iter(text).filter_map(locate).take(MAX_MATCH_COUNT + 1));
    }
    matches.sort_unstable_by_key(|positions| positions.start);
    matches
}
