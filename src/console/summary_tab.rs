//! The state of an auditor's Summary tab. It reads nothing until the tab is shown, and then reads one
//! page of the report at a time.

use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::gateway::report::{Summary, SummaryBuilder, find_day_start};
use crate::gateway::{Error, ReportPage, ReportQuery};
use crate::kernel::Timestamp;

/// The lengths in days of the periods that the user cycles through. Each period ends with today.
const PERIOD_DAYS: [i64; 4] = [30, 90, 365, 7];

#[derive(Debug)]
pub(super) struct SummaryTab {
    /// The index in `PERIOD_DAYS`.
    pub period_index: usize,
    pub last_day: Date,
    /// The figures of the pages that have arrived.
    pub summary: Summary,
    pub progress: Progress,
    builder: SummaryBuilder,
    /// The query for the next page.
    query: ReportQuery,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Progress {
    /// The next page has not been requested yet.
    Due,
    /// The query with this id is in flight.
    Waiting(u64),
    Complete,
    Failed(Error),
}

impl SummaryTab {
    pub fn new(period_index: usize, now: Timestamp, time_zone: &TimeZone) -> Self {
        let (last_day, builder) =
            (now.to_zoned(time_zone).date(), SummaryBuilder::new(time_zone.clone()));
        let query = ReportQuery {
            since: find_day_start(last_day, 1 - get_period_days(period_index), time_zone),
            until: find_day_start(last_day, 1, time_zone),
            after: None,
            includes_content: false,
        };
        let summary = builder.build();
        Self { period_index, last_day, summary, progress: Progress::Due, builder, query }
    }

    pub fn day_count(&self) -> i64 {
        get_period_days(self.period_index)
    }

    /// Returns the query for the next page if one is due, and records it under `query_id`.
    pub fn take_due_query(&mut self, query_id: u64) -> Option<ReportQuery> {
        (self.progress == Progress::Due).then(|| {
            self.progress = Progress::Waiting(query_id);
            self.query
        })
    }

    /// Adds the response to query `query_id`, unless that has been superseded.
    pub fn apply_page(&mut self, query_id: u64, result: Result<ReportPage, Error>) {
        if self.progress != Progress::Waiting(query_id) {
            return;
        }
        self.progress = match result {
            Ok(page) => {
                page.rows.iter().for_each(|row| self.builder.add_row(row));
                (self.summary, self.query.after) = (self.builder.build(), page.next);
                if page.next.is_some() { Progress::Due } else { Progress::Complete }
            }
            Err(error) => Progress::Failed(error),
        };
    }
}

fn get_period_days(period_index: usize) -> i64 {
    PERIOD_DAYS.get(period_index % PERIOD_DAYS.len()).copied().unwrap_or(1)
}
