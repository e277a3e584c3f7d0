//! Counts the proposals that a limit has stopped, so that a flood costs two receipts a minute and not
//! a sync for each proposal.

use std::collections::BTreeMap;

use crate::kernel::{Limit, Timestamp};

/// How long stopped proposals are counted before they get one receipt.
const WINDOW_SECONDS: i64 = 60;

/// For each agent and limit: when its last receipt was written, and how many were stopped since.
#[derive(Default)]
pub(super) struct ThrottleCounters(BTreeMap<(String, Limit), (Timestamp, u64)>);

impl ThrottleCounters {
    /// Counts a stopped proposal. Returns true for the first of a window, which gets its own receipt.
    pub fn increment(&mut self, agent: &str, limit: Limit, now: Timestamp) -> bool {
        let mut is_first = false;
        self.0
            .entry((agent.to_owned(), limit))
            .and_modify(|(_, count)| *count += 1)
            .or_insert_with(|| {
                is_first = true;
                (now, 0)
            });
        is_first
    }

    pub fn has_due(&self, now: Timestamp) -> bool {
        self.0.values().any(|(start, _)| has_window_ended(*start, now))
    }

    /// Ends the windows that are over at `now`, or all of them if `now` is `None`. Returns the agent,
    /// the limit and the count of each that needs a receipt.
    pub fn take_due(&mut self, now: Option<Timestamp>) -> Vec<(String, Limit, u64)> {
        let due = self
            .0
            .extract_if(.., |_, (start, _)| now.is_none_or(|now| has_window_ended(*start, now)));
        due.filter(|(_, (_, count))| *count > 0)
            .map(|((agent, limit), (_, count))| (agent, limit, count))
            .collect()
    }
}

/// A window also ends if the clock has been set back by more than its length.
fn has_window_ended(start: Timestamp, now: Timestamp) -> bool {
    now.seconds_since(start).abs() >= WINDOW_SECONDS
}
