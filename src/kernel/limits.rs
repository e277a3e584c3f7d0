//! Rate limits and budgets for agents. They do not apply to people.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use serde::{Deserialize, Deserializer, Serialize, de};

use super::{Rejection, Stage, Timestamp};

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;

/// The `[limits]` table of `countersign.toml`. Each value is from 1 to 10⁹.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// New proposals from one agent.
    #[serde(deserialize_with = "deserialize_limit")]
    pub ai_proposals_per_minute: i64,
    /// Rejections and denials of one agent.
    #[serde(deserialize_with = "deserialize_limit")]
    pub ai_refusals_per_minute: i64,
    /// Executions by all the agents of one person.
    #[serde(deserialize_with = "deserialize_limit")]
    pub ai_mutations_per_hour: i64,
    /// One agent's requests that are pending or deferred.
    #[serde(deserialize_with = "deserialize_limit")]
    pub ai_pending_requests: i64,
    /// Retries of one `goalId` after its first rejection or denial.
    #[serde(deserialize_with = "deserialize_limit")]
    pub ai_replans_per_goal: i64,
    /// How long a challenge can be answered, and how long after that answer a caller can claim.
    #[serde(deserialize_with = "deserialize_limit")]
    pub challenge_seconds: i64,
    /// How long a request waits before it expires.
    #[serde(deserialize_with = "deserialize_limit")]
    pub request_seconds: i64,
    /// How long an MCP call waits for a person.
    #[serde(deserialize_with = "deserialize_limit")]
    pub mcp_wait_seconds: i64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            ai_proposals_per_minute: 600,
            ai_refusals_per_minute: 60,
            ai_mutations_per_hour: 200,
            ai_pending_requests: 100,
            ai_replans_per_goal: 2,
            challenge_seconds: 300,
            request_seconds: 345_600,
            mcp_wait_seconds: 45,
        }
    }
}

fn deserialize_limit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    let limit = i64::deserialize(deserializer)?;
    if (1..=1_000_000_000).contains(&limit) {
        return Ok(limit);
    }
    Err(de::Error::custom("a limit must be from 1 to 1000000000"))
}

/// The limit that rejected a proposal at ingress.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    /// `ai_proposals_per_minute` was reached.
    Rate,
    /// `ai_refusals_per_minute` was reached.
    Refusals,
    /// `ai_pending_requests` was reached.
    Pending,
    /// `ai_replans_per_goal` was exceeded.
    Replans,
}

impl Limit {
    /// The rejection for the agent. It does not disclose which rate was exceeded, or its value.
    pub fn to_rejection(self) -> Rejection {
        let (reason, message) = match self {
            Self::Replans => (
                "ai.replan.budget-exhausted",
                "This goal was refused too often. Stop, and tell the person what you could not do.",
            ),
            _ => (
                "ai.ingress.rate-limited",
                "Too many proposals, refusals or waiting requests. Wait before you propose again.",
            ),
        };
        Rejection::new(Stage::Ingress, reason, message)
    }
}

/// One principal's usage of the [`Limits`], stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsageCounters {
    proposals: SlidingWindow<MINUTE>,
    refusals: SlidingWindow<MINUTE>,
    mutations: SlidingWindow<HOUR>,
    /// The number of the agent's requests that are pending or deferred.
    #[serde(rename = "waiting")]
    pub waiting_count: i64,
}

impl UsageCounters {
    /// Counts a new proposal from an agent, or returns the limit that rejects it. `goal_refusals`
    /// is the number of earlier rejections and denials for the proposal's goal.
    pub fn admit_proposal(
        &mut self,
        limits: &Limits,
        goal_refusals: i64,
        now: Timestamp,
    ) -> Result<(), Limit> {
        if goal_refusals > limits.ai_replans_per_goal {
            Err(Limit::Replans)
        } else if self.proposals.count_events(now) >= limits.ai_proposals_per_minute {
            Err(Limit::Rate)
        } else if self.refusals.count_events(now) >= limits.ai_refusals_per_minute {
            Err(Limit::Refusals)
        } else {
            self.proposals.record_event(now);
            Ok(())
        }
    }

    /// Counts the further proposals without a goal that [`Self::admit_proposal`] admits, even if
    /// each of them and the one that it admitted last are denied.
    pub fn count_admissible_proposals(&self, limits: &Limits, now: Timestamp) -> usize {
        let within_rate = limits.ai_proposals_per_minute - self.proposals.count_events(now);
        let within_refusals = limits.ai_refusals_per_minute - self.refusals.count_events(now) - 1;
        within_rate.min(within_refusals).try_into().unwrap_or(0)
    }

    /// Returns counters whose hourly budget is used up at `now`. They replace a corrupt row.
    pub fn with_exhausted_budget(now: Timestamp) -> Self {
        let mut counters = Self::default();
        counters.mutations.record_event(now);
        counters.mutations.0.iter_mut().for_each(|(_, count)| *count = i32::MAX.into());
        counters
    }

    /// After a restore, copies the rates and the budget usage from `newer`, the same principal's
    /// counters in the replaced store. The count of waiting requests is kept.
    pub fn carry_over(&mut self, newer: Self) {
        *self = Self { waiting_count: self.waiting_count, ..newer };
    }

    /// Counts a rejection or a denial of an agent.
    pub fn record_refusal(&mut self, now: Timestamp) {
        self.refusals.record_event(now);
    }

    /// The number of executions that a person's agents have left in the hour before `now`.
    pub fn remaining_budget(&self, limits: &Limits, now: Timestamp) -> i64 {
        (limits.ai_mutations_per_hour - self.mutations.count_events(now)).max(0)
    }

    /// Uses one unit of a person's hourly budget. It is not refunded if the execution fails.
    pub fn spend_budget(&mut self, now: Timestamp) {
        self.mutations.record_event(now);
    }
}

/// A sliding-window counter over `SPAN` milliseconds, as `(bucket index, event count)` pairs in
/// ascending order. An event is counted until the end of its bucket has left the window, so no
/// interval of `SPAN` admits more than its limit.
///
/// A bucket up to `MAX_CLOCK_SKEW` in the future is counted, so a small backward step of the clock
/// admits nothing extra. A later one is not counted, but it is kept: either that bucket or the
/// current clock is wrong, and in the second case the bucket counts again after the correction.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct SlidingWindow<const SPAN: i64>(VecDeque<(i64, i64)>);

impl<const SPAN: i64> SlidingWindow<SPAN> {
    const BUCKET_COUNT: i64 = 60;
    /// Exceeds twice the number of counted buckets. Beyond it, the latest buckets are discarded.
    const MAX_STORED_BUCKETS: usize = 256;
    /// In milliseconds: one minute for a rate, and five for the hourly budget.
    const MAX_CLOCK_SKEW: i64 = if SPAN < 5 * MINUTE { SPAN } else { 5 * MINUTE };

    fn bucket_index(time: Timestamp) -> i64 {
        time.0.div_euclid(SPAN / Self::BUCKET_COUNT)
    }

    /// The indices of the buckets that are counted at `now`.
    fn counted_buckets(now: Timestamp) -> RangeInclusive<i64> {
        let latest = Timestamp(now.0.saturating_add(Self::MAX_CLOCK_SKEW));
        Self::bucket_index(now) - Self::BUCKET_COUNT..=Self::bucket_index(latest)
    }

    fn count_events(&self, now: Timestamp) -> i64 {
        let counted = Self::counted_buckets(now);
        self.0.iter().filter(|(index, _)| counted.contains(index)).map(|(_, count)| count).sum()
    }

    fn record_event(&mut self, now: Timestamp) {
        let counted = Self::counted_buckets(now);
        self.0.retain(|(index, _)| index >= counted.start());
        let counted_length = self.0.partition_point(|(index, _)| index <= counted.end());
        match counted_length.checked_sub(1).and_then(|newest| self.0.get_mut(newest)) {
            // If the clock is behind the newest counted bucket, the event expires with that bucket.
            Some((index, count)) if *index >= Self::bucket_index(now) => *count += 1,
            _ => self.0.insert(counted_length, (Self::bucket_index(now), 1)),
        }
        self.0.truncate(Self::MAX_STORED_BUCKETS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp(1_800_000_000_000);
    const YEAR_SECONDS: i64 = 365 * 24 * 3600;

    fn create_limits(limit: i64) -> Limits {
        Limits { ai_proposals_per_minute: limit, ai_mutations_per_hour: limit, ..Limits::default() }
    }

    #[test]
    fn the_budget_refills_after_usage_with_the_clock_a_year_ahead() {
        let (limits, mut counters) = (create_limits(2), UsageCounters::default());
        (0..2).for_each(|_| counters.spend_budget(START.plus_seconds(YEAR_SECONDS)));
        assert_eq!(counters.remaining_budget(&limits, START), 2);

        (0..2).for_each(|_| counters.spend_budget(START));
        assert_eq!(counters.remaining_budget(&limits, START.plus_seconds(3600)), 0);
        assert_eq!(counters.remaining_budget(&limits, START.plus_seconds(3660)), 2);
    }

    #[test]
    fn usage_survives_an_action_with_the_clock_behind() {
        for offset_seconds in [-600, -7200, -YEAR_SECONDS] {
            let (limits, mut counters) = (create_limits(2), UsageCounters::default());
            (0..2).for_each(|_| counters.spend_budget(START));
            counters.spend_budget(START.plus_seconds(offset_seconds));
            assert_eq!(counters.remaining_budget(&limits, START.plus_seconds(3500)), 0);
        }
    }

    #[test]
    fn future_buckets_are_sorted_and_bounded() {
        let mut window = SlidingWindow::<HOUR>::default();
        (0..1000).for_each(|hours| window.record_event(START.plus_seconds(-3600 * hours)));
        assert_eq!((window.0.len(), window.0.iter().is_sorted()), (256, true));
    }

    #[test]
    fn the_rate_recovers_after_usage_with_the_clock_a_year_ahead() {
        let (limits, mut counters) = (create_limits(1), UsageCounters::default());
        let results = [YEAR_SECONDS, 0, 60, 61]
            .map(|seconds| counters.admit_proposal(&limits, 0, START.plus_seconds(seconds)));
        assert_eq!(results, [Ok(()), Ok(()), Err(Limit::Rate), Ok(())]);
    }

    #[test]
    fn a_small_backward_step_of_the_clock_frees_nothing() {
        let (limits, mut counters) = (create_limits(1), UsageCounters::default());
        assert_eq!(counters.admit_proposal(&limits, 0, START), Ok(()));
        counters.spend_budget(START);
        assert_eq!(counters.admit_proposal(&limits, 0, START.plus_seconds(-60)), Err(Limit::Rate));
        assert_eq!(counters.remaining_budget(&limits, START.plus_seconds(-300)), 0);
    }

    #[test]
    fn two_hosts_whose_clocks_differ_by_seconds_share_one_limit() {
        let (limits, mut counters) = (create_limits(10), UsageCounters::default());
        let mut random = fastrand::Rng::with_seed(1);
        // Intervals are measured by the latest time that either host has reported.
        let (mut admission_seconds, mut latest_second) = (Vec::new(), 0);
        for second in 0..600 {
            let mut offsets = [0, 7];
            random.shuffle(&mut offsets);
            for offset in offsets {
                latest_second = latest_second.max(second + offset);
                if counters.admit_proposal(&limits, 0, START.plus_seconds(second + offset)).is_ok()
                {
                    admission_seconds.push(latest_second);
                }
            }
        }
        assert!(admission_seconds.len() >= 90, "{admission_seconds:?}");
        for admissions in admission_seconds.windows(11) {
            assert!(admissions[10] - admissions[0] >= 60, "{admissions:?}");
        }
    }

    #[test]
    fn the_stored_json_is_unchanged() {
        let stored = r#"{"proposals":[[1,2]],"refusals":[[3,4]],"mutations":[[5,6]],"waiting":7}"#;
        let counters: UsageCounters = serde_json::from_str(stored).unwrap();
        assert_eq!(counters.remaining_budget(&create_limits(10), Timestamp(5 * MINUTE)), 4);
        assert_eq!(serde_json::to_string(&counters).unwrap(), stored);
    }
}
