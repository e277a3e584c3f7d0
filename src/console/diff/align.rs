//! Finds the equal runs of two sequences with a bounded amount of work.
//!
//! `similar` can only be bounded by a deadline, and the console reads no clock. So it is called on
//! windows of a fixed size, between items that occur once in each sequence, until a budget is spent.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use foldhash::fast::RandomState;
use similar::{Algorithm, DiffOp, capture_diff_slices};

use super::{Pair, Side, measure_common_ends};

/// The maximum number of items of each sequence in one call of `similar`.
const WINDOW_LENGTH: usize = 400;
/// The budget for one diff, in estimated comparisons.
const MAX_COST: usize = 500_000;
/// The estimated cost of hashing one item, in comparisons.
const ITEM_COST: usize = 8;
/// With more items than this in both sequences together, no anchors are searched for.
const MAX_ANCHORED_ITEM_COUNT: usize = 200_000;

/// A range that is equal in both sequences.
#[derive(Clone, Copy, Debug)]
pub(super) struct EqualRun {
    pub starts: Pair<usize>,
    pub length: usize,
}

impl EqualRun {
    pub fn ends(self) -> Pair<usize> {
        Pair::from_fn(|side| self.starts.get(side) + self.length)
    }

    pub fn shift(self, distances: Pair<usize>) -> Self {
        Self { starts: Pair::from_fn(|side| self.starts.get(side) + distances.get(side)), ..self }
    }
}

#[derive(Default)]
pub(super) struct Aligner {
    /// Whether a range was left unaligned because `MAX_COST` was reached.
    pub is_exhausted: bool,
    cost: usize,
    runs: Vec<EqualRun>,
}

type Items<'a> = Pair<&'a [&'a [u8]]>;

impl Aligner {
    /// Returns the equal runs of `items` in order, as byte offsets in their concatenation.
    pub fn find_equal_runs(&mut self, items: Pair<Vec<&[u8]>>) -> Vec<EqualRun> {
        let items = Pair::from_fn(|side| items.get(side).as_slice());
        let (prefix_length, suffix_length) = measure_common_ends(items);
        let mut start = Pair::from_fn(|_| prefix_length);
        let end = Pair::from_fn(|side| items.get(side).len() - suffix_length);
        self.push_run(Pair::default(), prefix_length);
        for anchor in find_anchors(slice_items(items, start, end)) {
            let anchor = Pair::from_fn(|side| anchor.get(side) + prefix_length);
            self.align_range(items, start, anchor);
            self.push_run(anchor, 1);
            start = Pair::from_fn(|side| anchor.get(side) + 1);
        }
        self.align_range(items, start, end);
        self.push_run(end, suffix_length);

        let sum_lengths = |side, range: Range<usize>| -> usize {
            items.get(side).get(range).unwrap_or_default().iter().map(|item| item.len()).sum()
        };
        let (mut indices, mut offsets) = (Pair::default(), Pair::<usize>::default());
        let to_byte_run = |run: EqualRun| {
            let starts = Pair::from_fn(|side| {
                offsets.get(side) + sum_lengths(side, *indices.get(side)..*run.starts.get(side))
            });
            let byte_run =
                EqualRun { starts, length: sum_lengths(Side::New, run.starts.new..run.ends().new) };
            (indices, offsets) = (run.ends(), byte_run.ends());
            byte_run
        };
        self.runs.drain(..).map(to_byte_run).collect()
    }

    fn push_run(&mut self, starts: Pair<usize>, length: usize) {
        match self.runs.last_mut() {
            Some(last) if last.ends() == starts => last.length += length,
            _ if length > 0 => self.runs.push(EqualRun { starts, length }),
            _ => {}
        }
    }

    /// Aligns the items from `start` to `end`, one window at a time.
    fn align_range(&mut self, items: Items, mut start: Pair<usize>, end: Pair<usize>) {
        let (_, suffix_length) = measure_common_ends(slice_items(items, start, end));
        let end = Pair::from_fn(|side| end.get(side) - suffix_length);
        loop {
            let Pair { old, new } = slice_items(items, start, end);
            let length = old.iter().zip(new).take_while(|(a, b)| a == b).count();
            self.push_run(start, length);
            start = EqualRun { starts: start, length }.ends();
            let (old_count, new_count) = (old.len() - length, new.len() - length);
            if old_count * new_count <= 1 {
                break;
            }
            if self.cost > MAX_COST {
                self.is_exhausted = true;
                break;
            }
            let window_end =
                Pair::from_fn(|side| (start.get(side) + WINDOW_LENGTH).min(*end.get(side)));
            let last_run_end = self.align_window(items, start, window_end);
            if window_end == end {
                break;
            }
            // The items after the last equal run may match items of the next window.
            start = last_run_end.unwrap_or(window_end);
        }
        self.push_run(end, suffix_length);
    }

    /// Aligns one window, and returns the end of its last equal run.
    fn align_window(
        &mut self,
        items: Items,
        start: Pair<usize>,
        end: Pair<usize>,
    ) -> Option<Pair<usize>> {
        let Pair { old, new } = slice_items(items, start, end);
        let (mut last_run_end, mut distance) = (None, old.len() + new.len());
        self.cost += distance * ITEM_COST;
        // The search is quadratic even if the sides have nothing in common.
        let old_items: HashSet<&[u8], RandomState> = old.iter().copied().collect();
        if !new.iter().any(|item| old_items.contains(item)) {
            return None;
        }
        for operation in capture_diff_slices(Algorithm::Myers, old, new) {
            if let DiffOp::Equal { old_index, new_index, len: length } = operation {
                let run = EqualRun { starts: Pair { old: old_index, new: new_index }, length }
                    .shift(start);
                self.push_run(run.starts, length);
                last_run_end = Some(run.ends());
                distance -= 2 * length;
            }
        }
        self.cost += distance * distance.min(WINDOW_LENGTH / 2);
        last_run_end
    }
}

fn slice_items(items: Items, start: Pair<usize>, end: Pair<usize>) -> Items {
    Pair::from_fn(|side| items.get(side).get(*start.get(side)..*end.get(side)).unwrap_or_default())
}

/// Returns the indices of the longest common subsequence of the items that occur once on each side.
/// It is empty if `items` fit in one window.
fn find_anchors(Pair { old, new }: Items) -> Vec<Pair<usize>> {
    if old.len().max(new.len()) <= WINDOW_LENGTH || old.len() + new.len() > MAX_ANCHORED_ITEM_COUNT
    {
        return Vec::new();
    }
    // The occurrence counts of each old item, and its last index on each side.
    let mut occurrences = HashMap::<&[u8], (Pair<usize>, Pair<usize>), _>::with_capacity_and_hasher(
        old.len(),
        RandomState::default(),
    );
    for (index, item) in old.iter().enumerate() {
        let (counts, indices) = occurrences.entry(item).or_default();
        (counts.old, indices.old) = (counts.old + 1, index);
    }
    for (index, item) in new.iter().enumerate() {
        if let Some((counts, indices)) = occurrences.get_mut(item) {
            (counts.new, indices.new) = (counts.new + 1, index);
        }
    }
    let unique = occurrences.into_values().filter(|(counts, _)| *counts == Pair { old: 1, new: 1 });
    let mut candidates: Vec<Pair<usize>> = unique.map(|(_, indices)| indices).collect();
    candidates.sort_unstable_by_key(|indices| indices.new);

    // `tails[n]` is the old index and the candidate index that end the best subsequence of length
    // n + 1.
    let (mut tails, mut predecessors) = (Vec::<(usize, usize)>::new(), Vec::new());
    for (index, candidate) in candidates.iter().enumerate() {
        let length = tails.partition_point(|tail| tail.0 < candidate.old);
        predecessors.push(length.checked_sub(1).and_then(|last| Some(tails.get(last)?.1)));
        match tails.get_mut(length) {
            Some(tail) => *tail = (candidate.old, index),
            None => tails.push((candidate.old, index)),
        }
    }
    let chain = std::iter::successors(tails.last().map(|tail| tail.1), |index| {
        *predecessors.get(*index)?
    });
    let mut anchors: Vec<_> = chain.filter_map(|index| candidates.get(index).copied()).collect();
    anchors.reverse();
    anchors
}
