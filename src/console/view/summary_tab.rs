//! Renders an auditor's Summary tab.

use std::cmp::Reverse;

use jiff::ToSpan;

use super::canvas::Canvas;
use super::charts::{render_bar, render_columns};
use super::line::{Line, pack_items, trusted_line, untrusted_line};
use super::theme::Tone;
use super::time::format_zone_names;
use crate::console::document::format_count;
use crate::console::keys::Action;
use crate::console::summary_tab::{Progress, SummaryTab};
use crate::gateway::report::{FAST_ANSWER_SECONDS, GroupCounts, Summary};

/// The free rows that the smallest layout takes.
const BASE_ROWS: usize = 21;
const PANE_GAP: usize = 3;
const MAX_BAR_WIDTH: usize = 40;

/// One row of a bar chart.
struct Bar {
    label: Line,
    value: u64,
    max_value: u64,
    text: String,
}

pub(super) fn draw(canvas: &mut Canvas) {
    let (state, frame) = (canvas.state, canvas.frame(Tone::Focus));
    let Some(tab) = &state.summary_tab else { return };
    let (summary, width) = (&tab.summary, frame.inner_width());
    let title = trusted_line(format!("Last {} days", tab.day_count()), Tone::Strong);
    if let Some(message) = render_placeholder(canvas, tab) {
        return canvas.draw_message(title, message);
    }
    // A quarter of the additional rows goes to each section, after one blank row for each.
    let extra_rows = canvas.free_rows().saturating_sub(BASE_ROWS + 4) / 4;
    let mut lines: Vec<Line> = frame.render_rows(render_totals(summary, width)).collect();
    let mut add_section = |heading: Line, remark: Line, rows: Vec<Line>| {
        lines.push(frame.render_divider(heading, remark));
        lines.extend(frame.render_rows(rows));
    };
    let heading = |text: &str| trusted_line(text, Tone::Strong);
    let remark = |text: &str| trusted_line(text, Tone::Dim);

    let (volume, peak) = render_volume(tab, width, (2 + extra_rows).min(8));
    add_section(heading("Volume"), remark(&peak), volume);

    let pane_width = (width - PANE_GAP) / 2;
    let waits = render_bars(list_wait_bars(summary), pane_width, Tone::Focus);
    let declines = list_decline_bars(&summary.reviewers, waits.len() + extra_rows);
    let declines = render_bars(declines, pane_width, Tone::Caution);
    let get_row = |rows: &[Line], index: usize| rows.get(index).cloned().unwrap_or_default();
    let panes = (0..waits.len().max(declines.len())).map(|index| {
        get_row(&waits, index).fit_to_width(pane_width + PANE_GAP).append(get_row(&declines, index))
    });
    let rule_width = (pane_width + PANE_GAP).saturating_sub("Waiting time".len() + 3);
    let headings = (heading("Waiting time ").append_repeated('─', rule_width, Tone::Focus))
        .append(heading(" Decline rate"));
    add_section(headings, Line::default(), panes.collect());

    let rules = render_bars(list_rule_bars(&summary.rules, 3 + extra_rows), width, Tone::Focus);
    let rule_count = format_count(summary.rules.len(), "rule");
    add_section(heading("Rules that ask most"), remark(&rule_count), rules);

    let threshold = format!("confirmed within {FAST_ANSWER_SECONDS}s of opening");
    let answers = render_fast_answers(summary, 3 + extra_rows);
    add_section(heading("Fastest answers"), remark(&threshold), answers);

    let status = match tab.progress {
        Progress::Complete => remark(&format_zone_names([state.now].into_iter(), &state.time_zone)),
        _ => trusted_line("Still reading; figures are partial", Tone::Caution),
    };
    canvas.draw_page(frame, frame.render_top(title, status), lines);
}

/// Returns the message to show if there are no figures, or if they are incomplete after an error.
fn render_placeholder(canvas: &Canvas, tab: &SummaryTab) -> Option<Vec<Line>> {
    let keys = &canvas.state.settings.keys;
    let (text, advice) = match &tab.progress {
        Progress::Failed(error) => {
            (error.to_string(), format!("{} tries again.", keys.label(Action::Summary)))
        }
        _ if tab.summary.total.requests > 0 => return None,
        Progress::Complete => (
            "There is no request in this period.".into(),
            format!("{} changes the period.", keys.label(Action::Period)),
        ),
        _ => ("Reading the requests.".into(), String::new()),
    };
    let mut lines = untrusted_line(&text, 1000, Tone::Plain).wrap(canvas.inner_width(), 6);
    lines.push(trusted_line(advice, Tone::Dim));
    Some(lines)
}

fn render_totals(Summary { total, waiting, .. }: &Summary, width: usize) -> Vec<Line> {
    let render_item = |value: String, label: &str, tone| {
        trusted_line(value, tone).append_spaces(1).append_trusted(label, Tone::Plain)
    };
    let requests = if total.requests == 1 { "request" } else { "requests" };
    let fast_tone = if total.fast_answers > 0 { Tone::Caution } else { Tone::Strong };
    let items = [
        Some(render_item(total.requests.to_string(), requests, Tone::Strong)),
        Some(render_item(total.asked.to_string(), "asked", Tone::Strong)),
        waiting
            .median_seconds
            .map(|wait| render_item(format_wait(wait), "median wait", Tone::Strong)),
        total
            .decline_rate
            .map(|_| render_item(format_decline_rate(total), "declined", Tone::Strong)),
        Some(render_item(total.fast_answers.to_string(), "fast", fast_tone)),
    ];
    pack_items(items.into_iter().flatten(), width)
}

/// Returns the chart of requests over time with its axis, and the description of its highest column.
fn render_volume(tab: &SummaryTab, width: usize, height: usize) -> (Vec<Line>, String) {
    let get_day = |age: i64| tab.last_day.saturating_sub(age.days());
    let counts: Vec<u64> = (0..tab.day_count())
        .map(|age| tab.summary.days.get(&get_day(age)).copied().unwrap_or(0))
        .collect();
    let days_per_column = counts.len().div_ceil(width.max(1));
    let columns: Vec<u64> =
        counts.chunks(days_per_column).rev().map(|days| days.iter().sum()).collect();
    let pitch = (width + 1) / columns.len();
    let chart_width = (pitch * columns.len() - usize::from(pitch > 1)).min(width);
    let rows = render_columns(&columns, pitch, height).into_iter();
    let mut lines: Vec<Line> = rows
        .map(|mut row| {
            row.glyphs.truncate(chart_width);
            row
        })
        .collect();
    let render_day = |age| trusted_line(get_day(age).to_string(), Tone::Dim);
    lines.push(render_day(tab.day_count() - 1).append_right_aligned(render_day(0), chart_width));
    let peak = columns.iter().max().unwrap_or(&0);
    match days_per_column {
        1 => (lines, format!("at most {peak} a day")),
        day_count => (lines, format!("at most {peak} in {day_count} days")),
    }
}

fn list_wait_bars(summary: &Summary) -> Vec<Bar> {
    let buckets = &summary.waiting.buckets;
    let max_value = buckets.iter().map(|bucket| bucket.requests).max().unwrap_or(0);
    (buckets.iter())
        .map(|bucket| Bar {
            label: trusted_line(bucket.name, Tone::Plain),
            value: bucket.requests,
            max_value,
            text: bucket.requests.to_string(),
        })
        .collect()
}

/// Lists the `limit` reviewers with the most answers, by their decline rate.
fn list_decline_bars(reviewers: &[GroupCounts], limit: usize) -> Vec<Bar> {
    let mut bars: Vec<Bar> = (reviewers.iter().take(limit))
        .map(|reviewer| Bar {
            label: untrusted_line(&reviewer.name, 40, Tone::Plain),
            value: reviewer.declined,
            max_value: reviewer.answered,
            text: format!("{} of {}", format_decline_rate(reviewer), reviewer.answered),
        })
        .collect();
    bars.sort_by_key(|bar| Reverse(bar.value * 10_000 / bar.max_value.max(1)));
    bars
}

fn list_rule_bars(rules: &[GroupCounts], limit: usize) -> Vec<Bar> {
    let max_value = rules.first().map_or(0, |rule| rule.requests);
    (rules.iter().take(limit))
        .map(|rule| Bar {
            label: untrusted_line(&rule.name, 60, Tone::Plain),
            value: rule.requests,
            max_value,
            text: format!("{} · {:>4} declined", rule.requests, format_decline_rate(rule)),
        })
        .collect()
}

/// Renders `bars` with aligned labels and texts, in at most `width` cells.
fn render_bars(bars: Vec<Bar>, width: usize, tone: Tone) -> Vec<Line> {
    let text_width = bars.iter().map(|bar| bar.text.chars().count()).max().unwrap_or(0);
    let free_width = width.saturating_sub(text_width + 2);
    let label_width = bars.iter().map(|bar| bar.label.width()).max().unwrap_or(0);
    let label_width = label_width.min(free_width * 3 / 4);
    let bar_width = (free_width - label_width).min(MAX_BAR_WIDTH);
    let render_row = |bar: Bar| {
        (bar.label.fit_to_width(label_width).append_spaces(1))
            .append(render_bar(bar.value, bar.max_value, bar_width, tone))
            .append(trusted_line(bar.text, Tone::Plain).align_right(text_width + 1))
    };
    add_placeholder_if_empty(bars.into_iter().map(render_row).collect())
}

fn render_fast_answers(summary: &Summary, limit: usize) -> Vec<Line> {
    let answers = || summary.fastest_answers.iter().take(limit);
    let render_person = |id: &str| untrusted_line(id, 24, Tone::Plain);
    let person_width = answers().map(|answer| render_person(&answer.by).width()).max().unwrap_or(0);
    let rows = answers().map(|answer| {
        // Rounding down keeps the shown time below the threshold.
        let seconds = (answer.review_seconds * 10.0).floor() / 10.0;
        trusted_line(format!("{seconds:.1}s  "), Tone::Caution)
            .append_trusted(format!("{}  ", answer.request_id), Tone::Plain)
            .append(render_person(&answer.by).pad_to_width(person_width + 2))
            .append_untrusted(answer.tool.as_deref().unwrap_or_default(), 60, Tone::Dim)
    });
    add_placeholder_if_empty(rows.collect())
}

fn add_placeholder_if_empty(rows: Vec<Line>) -> Vec<Line> {
    if rows.is_empty() { vec![trusted_line("None.", Tone::Dim)] } else { rows }
}

fn format_decline_rate(figures: &GroupCounts) -> String {
    match figures.decline_rate {
        None => "-".into(),
        Some(rate) if figures.declined > 0 && rate < 0.005 => "<1%".into(),
        Some(rate) => format!("{:.0}%", rate * 100.0),
    }
}

fn format_wait(seconds: f64) -> String {
    match seconds {
        ..100.0 => format!("{seconds:.0}s"),
        ..6000.0 => format!("{:.0}m", seconds / 60.0),
        ..172_800.0 => format!("{:.0}h", seconds / 3600.0),
        _ => format!("{:.0}d", seconds / 86_400.0),
    }
}
