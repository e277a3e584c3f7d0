//! The list of a request's receipts.

use super::Request;
use crate::kernel::Event;

/// How many receipts a request lists before repeated challenges go to `overflow_receipts`.
const MAX_LISTED_RECEIPTS: usize = 64;
/// How many of the latest receipts in `overflow_receipts` a timeline shows.
const SHOWN_OVERFLOW_RECEIPTS: usize = 16;

impl Event {
    /// Whether a person can cause it any number of times without changing the request's state.
    pub fn is_repeatable(&self) -> bool {
        matches!(self, Self::Challenged { .. } | Self::AnswerRefused { .. })
    }
}

impl Request {
    /// Records the sequence number of a new receipt. `is_repeatable` is [`Event::is_repeatable`].
    pub fn record_receipt(&mut self, sequence: i64, is_repeatable: bool) {
        match is_repeatable && self.receipt_sequences.len() >= MAX_LISTED_RECEIPTS {
            true => self.overflow_receipts.push(sequence),
            false => self.receipt_sequences.push(sequence),
        }
    }

    /// Lists the sequence numbers of all of its receipts, in order.
    pub fn list_all_receipts(&self) -> Vec<i64> {
        self.merge_receipts(0)
    }

    /// Lists the sequence numbers of the receipts that its timeline shows, in order. The number does
    /// not grow when the request is opened again and again.
    pub fn list_timeline_receipts(&self) -> Vec<i64> {
        self.merge_receipts(self.overflow_receipts.len().saturating_sub(SHOWN_OVERFLOW_RECEIPTS))
    }

    fn merge_receipts(&self, skipped_count: usize) -> Vec<i64> {
        let overflow = self.overflow_receipts.iter().skip(skipped_count);
        let mut sequences: Vec<i64> =
            self.receipt_sequences.iter().chain(overflow).copied().collect();
        sequences.sort_unstable();
        sequences
    }
}
