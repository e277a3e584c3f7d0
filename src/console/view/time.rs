//! Formats timestamps in the viewer's time zone.

use jiff::tz::TimeZone;

use crate::gateway::Detail;
use crate::kernel::Timestamp;

/// Formats the time of day, with milliseconds.
pub(super) fn format_time(at: Timestamp, time_zone: &TimeZone) -> String {
    at.to_zoned(time_zone).strftime("%H:%M:%S%.3f").to_string()
}

/// Formats the date with the zone's abbreviation, which changes with daylight saving time.
pub(super) fn format_date(at: Timestamp, time_zone: &TimeZone) -> String {
    at.to_zoned(time_zone).strftime("%Y-%m-%d %Z").to_string()
}

pub(super) fn format_date_time(at: Timestamp, time_zone: &TimeZone) -> String {
    at.to_zoned(time_zone).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
}

/// Formats the time of day, or `MM-DD hh:mm` if `at` is not on the same date as `started_at`.
pub(super) fn format_step_time(
    at: Timestamp,
    started_at: Timestamp,
    time_zone: &TimeZone,
) -> String {
    let (time, start) = (at.to_zoned(time_zone), started_at.to_zoned(time_zone));
    let format = match (time.date() == start.date(), time.offset() == start.offset()) {
        (true, true) => return format_time(at, time_zone),
        (true, false) => "%H:%M %Z",
        (false, _) => "%m-%d %H:%M",
    };
    time.strftime(format).to_string()
}

/// Joins the distinct abbreviations that the zone has at `times`, such as `CET/CEST`.
pub(super) fn format_zone_names(
    times: impl Iterator<Item = Timestamp>,
    time_zone: &TimeZone,
) -> String {
    let mut names = Vec::new();
    for name in times.map(|at| at.to_zoned(time_zone).strftime("%Z").to_string()) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names.join("/")
}

/// Formats the date on which a timeline starts, and the zone of its steps.
pub(super) fn format_timeline_start(detail: &Detail, time_zone: &TimeZone) -> String {
    let times = [detail.row.created].into_iter().chain(detail.timeline.iter().map(|step| step.at));
    let date = detail.row.created.to_zoned(time_zone).date();
    format!("{date} {}", format_zone_names(times, time_zone))
}
