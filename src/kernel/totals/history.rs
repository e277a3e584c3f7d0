//! The amounts that were claimed against one total, in a bounded number of buckets.
//!
//! A bucket counts until its last claim has left the window, so a sum is never too low. Buckets are
//! merged and never dropped, so neither a longer window nor a wrong clock loses an amount.

use serde::{Deserialize, Serialize};

use crate::kernel::{Decimal, Timestamp};

/// A new bucket spans less than the window divided by this.
const BUCKETS_PER_WINDOW: i64 = 100;
const MAX_BUCKET_COUNT: usize = 160;

/// A change of one [`TotalHistory`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TotalChange {
    /// Adds `amount` at the time `at`.
    Claim { amount: Decimal, at: Timestamp, window_seconds: u32 },
    /// Undoes the claim with the same `amount` and `at`.
    Refund { amount: Decimal, at: Timestamp },
}

/// The stored state of one total. Its fields must not be reordered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TotalHistory {
    /// The number of changes. Of two copies of one history, the later has the greater revision.
    revision: u64,
    /// Disjoint, and in ascending order.
    buckets: Vec<Bucket>,
}

/// The claims from `start` to `end` inclusive. Times are milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Bucket {
    start: i64,
    end: i64,
    /// `Decimal::MAX` after an overflow, which no refund lowers.
    amount: Decimal,
    /// When the bucket was first found to be in the future, if it still is. Either clock may be the
    /// wrong one, so it counts for one window from then, and again when `start` is reached.
    future_since: Option<i64>,
}

impl Bucket {
    fn new(amount: Decimal, Timestamp(time): Timestamp) -> Self {
        Self { start: time, end: time, amount, future_since: None }
    }

    fn merge(&mut self, other: Self) {
        *self = Self {
            start: self.start.min(other.start),
            end: self.end.max(other.end),
            amount: self.amount.checked_add(other.amount).unwrap_or(Decimal::MAX),
            future_since: None,
        };
    }

    /// The value of `future_since` as of `now`.
    fn compute_future_since(&self, now: i64) -> Option<i64> {
        (self.start > now).then(|| self.future_since.map_or(now, |since| since.min(now)))
    }
}

impl TotalHistory {
    /// A history that is at its maximum for one window from `now`. It replaces a corrupt one.
    pub fn create_exhausted(now: Timestamp) -> Self {
        Self { revision: 0, buckets: vec![Bucket::new(Decimal::MAX, now)] }
    }

    /// Whether it has had more changes than `other`.
    pub fn is_newer_than(&self, other: &Self) -> bool {
        self.revision > other.revision
    }

    /// The sum of the amounts in the window that ends at `now`, or `None` on overflow.
    pub fn compute_sum(&self, window_seconds: u32, now: Timestamp) -> Option<Decimal> {
        let window_start = now.plus_seconds(-i64::from(window_seconds)).0;
        (self.buckets.iter())
            .filter(|bucket| {
                bucket.compute_future_since(now.0).unwrap_or(bucket.end) > window_start
            })
            .try_fold(Decimal::ZERO, |sum, bucket| sum.checked_add(bucket.amount))
    }

    /// Records which buckets are in the future at `now`. Returns whether the history changed.
    pub fn observe_clock(&mut self, now: Timestamp) -> bool {
        let mut has_changed = false;
        for bucket in &mut self.buckets {
            let since = bucket.compute_future_since(now.0);
            has_changed |= std::mem::replace(&mut bucket.future_since, since) != since;
        }
        has_changed
    }

    /// Applies `change`.
    pub fn apply_change(&mut self, change: TotalChange) {
        self.revision = self.revision.saturating_add(1);
        match change {
            TotalChange::Claim { amount, at, window_seconds } => {
                self.add_bucket(Bucket::new(amount, at), i64::from(window_seconds) * 1000)
            }
            TotalChange::Refund { amount, at } => {
                let mut buckets = self.buckets.iter_mut();
                if let Some(bucket) = buckets.find(|it| (it.start..=it.end).contains(&at.0))
                    && (amount..Decimal::MAX).contains(&bucket.amount)
                {
                    bucket.amount = bucket.amount.checked_sub(amount).unwrap_or(bucket.amount);
                }
                self.buckets.retain(|bucket| bucket.amount != Decimal::ZERO);
            }
        }
    }

    fn add_bucket(&mut self, bucket: Bucket, window_milliseconds: i64) {
        let (now, max_span) = (bucket.start, window_milliseconds / BUCKETS_PER_WINDOW);
        let index = self.buckets.partition_point(|other| other.start <= now);
        match index.checked_sub(1).and_then(|index| self.buckets.get_mut(index)) {
            Some(last) if now <= last.end || now.saturating_sub(last.start) < max_span => {
                last.merge(bucket)
            }
            _ => self.buckets.insert(index, bucket),
        }
        if self.buckets.len() > MAX_BUCKET_COUNT {
            self.merge_closest_pair(window_milliseconds, now);
        }
    }

    /// Merges the two adjacent buckets outside the window whose span is least in proportion to their
    /// age. If there are none, it merges the two with the least span.
    fn merge_closest_pair(&mut self, window_milliseconds: i64, now: i64) {
        let compute_cost = |[first, second]: &[Bucket; 2]| {
            let span = i128::from(second.end) - i128::from(first.start);
            match now.saturating_sub(second.end) {
                age if age >= window_milliseconds.max(1) => (0, (span << 32) / i128::from(age)),
                _ => (1, span),
            }
        };
        let pairs = self.buckets.array_windows().enumerate();
        if let Some((index, _)) = pairs.min_by_key(|(_, pair)| compute_cost(pair)) {
            let second = self.buckets.remove(index + 1);
            self.buckets.get_mut(index).into_iter().for_each(|first| first.merge(second));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::codec;

    const START: Timestamp = Timestamp(1_800_000_000_000);
    const DAY_SECONDS: u32 = 86_400;
    const YEAR_SECONDS: i64 = 365 * 86_400;

    fn to_decimal(value: usize) -> Decimal {
        Decimal::from_json(&value.into()).unwrap()
    }

    fn claim_amount(history: &mut TotalHistory, amount: usize, at: Timestamp) {
        let (amount, window_seconds) = (to_decimal(amount), DAY_SECONDS);
        history.apply_change(TotalChange::Claim { amount, at, window_seconds });
    }

    fn read_daily_sum(history: &mut TotalHistory, offset_seconds: i64) -> String {
        let now = START.plus_seconds(offset_seconds);
        history.observe_clock(now);
        history.compute_sum(DAY_SECONDS, now).unwrap().to_string()
    }

    #[test]
    fn a_sum_is_never_too_low_and_at_most_one_percent_of_the_window_late() {
        for seed in 0..8 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut history, mut claims, mut now) = (TotalHistory::default(), Vec::new(), START);
            for _ in 0..1500 {
                now = Timestamp(now.0 + random.i64(0..500_000 << (seed % 4)));
                if random.u8(0..5) == 0 && !claims.is_empty() {
                    let (amount, at) = claims.swap_remove(random.usize(..claims.len()));
                    history.apply_change(TotalChange::Refund { amount: to_decimal(amount), at });
                } else {
                    claims.push((random.usize(1..1000), now));
                    claim_amount(&mut history, claims[claims.len() - 1].0, now);
                }
                let [least, most] = [86_400, 86_400 + 864].map(|seconds| {
                    let recent = claims.iter().filter(|(_, at)| at.plus_seconds(seconds) > now);
                    to_decimal(recent.map(|(amount, _)| amount).sum())
                });
                let sum = history.compute_sum(DAY_SECONDS, now).unwrap();
                assert!((least..=most).contains(&sum), "seed {seed}: {least} {sum} {most}");
            }
        }
    }

    #[test]
    fn a_million_claims_have_a_bounded_size_and_answer_a_longer_window() {
        let mut history = TotalHistory::default();
        let now = START.plus_seconds(30 * 999_999);
        (0..1_000_000)
            .for_each(|index| claim_amount(&mut history, 1, START.plus_seconds(30 * index)));
        let mut bytes = Vec::new();
        codec::encode(&history, &mut bytes).unwrap();
        assert!(history.buckets.len() == MAX_BUCKET_COUNT && bytes.len() < 4700, "{}", bytes.len());
        for day_count in [1, 2, 7, 30, 300] {
            let exact = 2880 * day_count as usize;
            let sum = history.compute_sum(day_count * DAY_SECONDS, now).unwrap();
            let expected = to_decimal(exact)..to_decimal(exact * 6 / 5);
            assert!(expected.contains(&sum), "{day_count} days: {sum}, not {exact}");
        }
    }

    #[test]
    fn a_claim_with_the_clock_ahead_counts_for_one_window_and_erases_no_other() {
        let mut history = TotalHistory::default();
        claim_amount(&mut history, 1, START);
        claim_amount(&mut history, 10, START.plus_seconds(YEAR_SECONDS));
        let sums = [60, 86_399, 86_400, 86_460].map(|offset| read_daily_sum(&mut history, offset));
        assert_eq!(sums, ["11", "11", "10", "0"]);
    }

    #[test]
    fn a_decision_with_the_clock_behind_frees_nothing() {
        let mut history = TotalHistory::default();
        claim_amount(&mut history, 5, START);
        let sums = [-YEAR_SECONDS, 1, -600, 86_399].map(|at| read_daily_sum(&mut history, at));
        assert_eq!(sums, ["5"; 4]);
    }

    #[test]
    fn an_overflow_has_no_sum_and_is_not_refunded() {
        let mut history = TotalHistory::create_exhausted(START);
        claim_amount(&mut history, 1, START);
        history.apply_change(TotalChange::Refund { amount: to_decimal(1), at: START });
        assert_eq!(history.compute_sum(DAY_SECONDS, START), Some(Decimal::MAX));
        claim_amount(&mut history, 1, START.plus_seconds(3600));
        assert_eq!(history.compute_sum(DAY_SECONDS, START.plus_seconds(3600)), None);
    }

    #[test]
    fn the_stored_bytes_are_unchanged() {
        let (mut history, mut bytes) = (TotalHistory::default(), Vec::new());
        claim_amount(&mut history, 1, Timestamp(5));
        codec::encode(&history, &mut bytes).unwrap();
        assert_eq!(hex::encode(bytes), "920191940505cd2710c0");
    }
}
