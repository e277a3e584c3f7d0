//! Aggregates the rows of a report. Memory grows with the number of days, tools, rules and reviewers,
//! and not with the number of rows.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::{PersonActionKind, ReportRow};
use crate::kernel::{RequestId, Timestamp};

/// An acknowledgment or approval is *fast* if it came in less than this after the request was opened.
pub const FAST_ANSWER_SECONDS: f64 = 3.0;
const MAX_LISTED_FAST_ANSWERS: usize = 20;
/// The label and the exclusive upper bound, in seconds, of each bucket of waiting times.
const WAIT_BUCKETS: [(&str, f64); 5] = [
    ("under 1m", 60.0),
    ("1m to 10m", 600.0),
    ("10m to 1h", 3600.0),
    ("1h to 1d", 86_400.0),
    ("over 1d", f64::INFINITY),
];

/// The figures of a report.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub total: GroupCounts,
    pub statuses: BTreeMap<&'static str, u64>,
    /// The number of requests on each day that has any.
    pub days: BTreeMap<Date, u64>,
    pub waiting: WaitingTimes,
    /// Most requests first.
    pub tools: Vec<GroupCounts>,
    /// Most requests first.
    pub rules: Vec<GroupCounts>,
    /// Most answers first.
    pub reviewers: Vec<GroupCounts>,
    /// The fastest of the fast answers, fastest first.
    pub fastest_answers: Vec<FastAnswer>,
}

/// The counts for a group of requests. For a reviewer, they count that person's answers.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupCounts {
    /// The tool, the rule's reason code, or the reviewer. Empty for the total.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    pub requests: u64,
    /// How many of them asked a person.
    pub asked: u64,
    /// How many of those a person confirmed or declined.
    pub answered: u64,
    pub declined: u64,
    /// `declined` divided by `answered`.
    pub decline_rate: Option<f64>,
    pub fast_answers: u64,
}

/// The distribution of [`ReportRow::wait_seconds`]. Percentiles are rounded down to three
/// significant digits.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WaitingTimes {
    pub median_seconds: Option<f64>,
    pub p90_seconds: Option<f64>,
    pub max_seconds: Option<f64>,
    pub buckets: Vec<WaitBucket>,
}

#[derive(Debug, Serialize)]
pub struct WaitBucket {
    pub name: &'static str,
    pub requests: u64,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FastAnswer {
    pub request_id: RequestId,
    pub by: String,
    pub at: Timestamp,
    pub tool: Option<String>,
    pub review_seconds: f64,
}

#[derive(Debug)]
pub struct SummaryBuilder {
    time_zone: TimeZone,
    total: GroupCounts,
    statuses: BTreeMap<&'static str, u64>,
    days: BTreeMap<Date, u64>,
    /// The number of waits for each duration, in milliseconds with three significant digits.
    wait_counts: BTreeMap<u64, u64>,
    bucket_counts: [u64; WAIT_BUCKETS.len()],
    max_wait_seconds: Option<f64>,
    tools: Groups,
    rules: Groups,
    reviewers: Groups,
    fastest_answers: Vec<FastAnswer>,
}

#[derive(Debug, Default)]
struct Groups(BTreeMap<String, GroupCounts>);

impl Groups {
    fn add(&mut self, name: &str, increment: &GroupCounts) {
        match self.0.get_mut(name) {
            Some(figures) => figures.add(increment),
            None => _ = self.0.insert(name.into(), increment.clone()),
        }
    }

    fn list_by_volume(&self) -> Vec<GroupCounts> {
        let mut groups: Vec<_> =
            self.0.iter().map(|(name, figures)| figures.finish(name)).collect();
        groups.sort_by_key(|figures| Reverse(figures.requests));
        groups
    }
}

impl GroupCounts {
    fn add(&mut self, increment: &Self) {
        self.requests += increment.requests;
        self.asked += increment.asked;
        self.answered += increment.answered;
        self.declined += increment.declined;
        self.fast_answers += increment.fast_answers;
    }

    fn finish(&self, name: &str) -> Self {
        let rate = (self.answered > 0).then(|| self.declined as f64 / self.answered as f64);
        let decline_rate = rate.map(|rate| (rate * 10_000.0).round() / 10_000.0);
        Self { name: name.into(), decline_rate, ..*self }
    }
}

impl SummaryBuilder {
    /// Creates an empty summary whose days are those of `time_zone`.
    pub fn new(time_zone: TimeZone) -> Self {
        let (total, statuses, days, wait_counts, bucket_counts) = Default::default();
        let (max_wait_seconds, tools, rules, reviewers, fastest_answers) = Default::default();
        Self {
            time_zone,
            total,
            statuses,
            days,
            wait_counts,
            bucket_counts,
            max_wait_seconds,
            tools,
            rules,
            reviewers,
            fastest_answers,
        }
    }

    pub fn add_row(&mut self, row: &ReportRow) {
        let asked = u64::from(row.rule.is_some());
        let mut increment = GroupCounts { requests: 1, asked, ..GroupCounts::default() };
        for action in row.actions.iter().filter(|_| row.rule.is_some()) {
            let declined = u64::from(action.action == PersonActionKind::Declined);
            if declined == 0 && !action.is_confirmation() {
                continue;
            }
            let fast_seconds = (action.review_seconds)
                .filter(|seconds| action.is_confirmation() && *seconds < FAST_ANSWER_SECONDS);
            if let Some(review_seconds) = fast_seconds {
                let (by, at, tool) = (action.by.clone(), action.at, row.tool.clone());
                let request_id = row.request_id;
                self.add_fast_answer(FastAnswer { request_id, by, at, tool, review_seconds });
            }
            let fast_answers = u64::from(fast_seconds.is_some());
            let (requests, answered) = (1, 1);
            let answer = GroupCounts {
                requests,
                asked,
                answered,
                declined,
                fast_answers,
                ..GroupCounts::default()
            };
            self.reviewers.add(&action.by, &answer);
            (increment.answered, increment.declined) = (1, declined);
            increment.fast_answers += fast_answers;
        }
        self.total.add(&increment);
        row.tool.iter().for_each(|tool| self.tools.add(tool, &increment));
        row.rule.iter().for_each(|rule| self.rules.add(rule, &increment));
        *self.statuses.entry(row.status.name()).or_default() += 1;
        *self.days.entry(row.created_at.to_zoned(&self.time_zone).date()).or_default() += 1;
        row.wait_seconds.into_iter().for_each(|seconds| self.add_wait(seconds));
    }

    fn add_fast_answer(&mut self, answer: FastAnswer) {
        let answers = &mut self.fastest_answers;
        let index = answers.partition_point(|other| other.review_seconds <= answer.review_seconds);
        answers.insert(index, answer);
        answers.truncate(MAX_LISTED_FAST_ANSWERS);
    }

    fn add_wait(&mut self, seconds: f64) {
        let millis = (seconds * 1000.0).round() as u64;
        let unit = 10_u64.pow(millis.checked_ilog10().unwrap_or(0).saturating_sub(2));
        *self.wait_counts.entry(millis / unit * unit).or_default() += 1;
        let mut buckets = WAIT_BUCKETS.iter().zip(&mut self.bucket_counts);
        if let Some((_, count)) = buckets.find(|((_, bound), _)| seconds < *bound) {
            *count += 1;
        }
        self.max_wait_seconds = Some(self.max_wait_seconds.map_or(seconds, |max| max.max(seconds)));
    }

    /// Returns the least waiting time that at least `percent` of the waits do not exceed.
    fn compute_wait_percentile(&self, percent: u64) -> Option<f64> {
        let rank = (self.bucket_counts.iter().sum::<u64>() * percent).div_ceil(100);
        let mut cumulative_count = 0;
        let (millis, _) = self.wait_counts.iter().find(|(_, count)| {
            cumulative_count += **count;
            cumulative_count >= rank
        })?;
        Some(*millis as f64 / 1000.0)
    }

    /// Returns the summary of the rows that have been added so far.
    pub fn build(&self) -> Summary {
        let buckets = WAIT_BUCKETS.iter().zip(self.bucket_counts);
        Summary {
            total: self.total.finish(""),
            statuses: self.statuses.clone(),
            days: self.days.clone(),
            waiting: WaitingTimes {
                median_seconds: self.compute_wait_percentile(50),
                p90_seconds: self.compute_wait_percentile(90),
                max_seconds: self.max_wait_seconds,
                buckets: buckets
                    .map(|((name, _), requests)| WaitBucket { name, requests })
                    .collect(),
            },
            tools: self.tools.list_by_volume(),
            rules: self.rules.list_by_volume(),
            reviewers: self.reviewers.list_by_volume(),
            fastest_answers: self.fastest_answers.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_have_three_significant_digits_in_bounded_memory() {
        let mut builder = SummaryBuilder::new(TimeZone::UTC);
        assert_eq!(builder.build().waiting.median_seconds, None);
        (1..=100_000).for_each(|step| builder.add_wait(f64::from(step) * 1.234));
        let WaitingTimes { median_seconds, p90_seconds, max_seconds, buckets } =
            builder.build().waiting;
        assert_eq!([median_seconds, p90_seconds], [Some(61_700.0), Some(111_000.0)]);
        assert_eq!(max_seconds, Some(123_400.0));
        let counts: Vec<u64> = buckets.iter().map(|bucket| bucket.requests).collect();
        assert_eq!(counts, [48, 438, 2431, 67_099, 29_984]);
        assert!(builder.wait_counts.len() < 4000);
    }
}
