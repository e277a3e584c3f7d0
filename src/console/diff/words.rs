//! Finds the words that differ between removed and added text.

use std::ops::Range;

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::{Pair, measure_common_ends};

/// Above this many bytes in both texts together, everything between their common prefix and suffix
/// counts as changed.
pub(in crate::console) const MAX_WORD_DIFF_LENGTH: usize = 4096;
/// Texts of up to this many bytes together are marked however little they have in common.
const SHORT_TEXT_LENGTH: usize = 40;

/// Returns the byte ranges that differ, in order. There are none if `texts` have so little in common
/// that marks would only be noise.
pub(in crate::console) fn find_changed_words(texts: Pair<&str>) -> Pair<Vec<Range<usize>>> {
    let total_length = texts.old.len() + texts.new.len();
    let mut changes = Pair::<Vec<Range<usize>>>::default();
    if total_length > MAX_WORD_DIFF_LENGTH {
        let (prefix_length, suffix_length) =
            measure_common_ends(Pair::from_fn(|side| texts.get(side).as_bytes()));
        push_change(&mut changes.old, texts.old, prefix_length..texts.old.len() - suffix_length);
        push_change(&mut changes.new, texts.new, prefix_length..texts.new.len() - suffix_length);
    } else {
        let words = Pair::from_fn(|side| split_words(texts.get(side)));
        let sum_lengths = |words: &[&str], range: Range<usize>| -> usize {
            words.get(range).unwrap_or_default().iter().map(|word| word.len()).sum()
        };
        let mut start = Pair::<usize>::default();
        for operation in capture_diff_slices(Algorithm::Myers, &words.old, &words.new) {
            let end = Pair {
                old: start.old + sum_lengths(&words.old, operation.old_range()),
                new: start.new + sum_lengths(&words.new, operation.new_range()),
            };
            if operation.tag() != DiffTag::Equal {
                push_change(&mut changes.old, texts.old, start.old..end.old);
                push_change(&mut changes.new, texts.new, start.new..end.new);
            }
            start = end;
        }
    }
    let is_mostly_changed = |ranges: &[Range<usize>], text: &str| {
        4 * ranges.iter().map(Range::len).sum::<usize>() > 3 * text.trim().len()
    };
    let is_rewritten =
        is_mostly_changed(&changes.old, texts.old) && is_mostly_changed(&changes.new, texts.new);
    if is_rewritten && total_length > SHORT_TEXT_LENGTH { Pair::default() } else { changes }
}

/// Appends `range`, and merges it with the previous one if only a space of `text` separates them.
fn push_change(changes: &mut Vec<Range<usize>>, text: &str, range: Range<usize>) {
    match changes.last_mut() {
        _ if range.is_empty() => {}
        Some(last) if matches!(text.get(last.end..range.start), Some("" | " ")) => {
            last.end = range.end
        }
        _ => changes.push(range),
    }
}

/// Splits `text` into runs of letters and digits, and single other characters. An ideograph is a
/// word by itself.
fn split_words(mut text: &str) -> Vec<&str> {
    let is_word_character = |c: char| (c.is_alphanumeric() && c < '\u{2E80}') || c == '_';
    let mut words = Vec::new();
    while let Some(first) = text.chars().next() {
        let length = text.find(|c| !is_word_character(c)).unwrap_or(text.len());
        let (word, rest) = text.split_at(length.max(first.len_utf8()));
        words.push(word);
        text = rest;
    }
    words
}
