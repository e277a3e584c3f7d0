//! Renders the parts of a request that several screens share.

use std::ops::RangeInclusive;

use super::frame::Frame;
use super::line::{Line, add_hanging_label, truncate_rows, trusted_line, untrusted_line};
use super::list_columns::render_resource;
use super::theme::Tone;
use crate::gateway::{Detail, PREVIEW_CHARACTERS, Row};
use crate::kernel::{Change, Digest};

/// The width of the label column.
pub(super) const LABEL_WIDTH: usize = 12;
/// The maximum width of a name or value that shares a row with others.
pub(super) const MAX_VALUE_WIDTH: usize = 28;
/// The maximum number of cells of a long string on a scrolling page.
pub(super) const MAX_TEXT_CELLS: usize = 4000;
/// The maximum number of rows that a [`Section`] gets beyond its minimum.
pub(super) const MAX_OPTIONAL_ROWS: usize = 4;

/// Rows of a review that may be truncated to leave rows for the content.
pub(super) struct Section {
    rows: Vec<Line>,
    /// The number of leading rows that are always shown.
    min_rows: usize,
}

impl Section {
    pub fn new(label: &str, tone: Tone, rows: Vec<Line>, min_rows: usize) -> Self {
        Self::from_rows(add_label(label, tone, rows)).with_min_rows(min_rows)
    }

    /// Creates a section that is never truncated.
    pub fn from_rows(rows: Vec<Line>) -> Self {
        Self { min_rows: rows.len(), rows }
    }

    pub fn with_min_rows(self, min_rows: usize) -> Self {
        Self { min_rows: min_rows.min(self.rows.len()), ..self }
    }

    /// The minimum and maximum number of rows to show.
    pub fn row_range(&self) -> RangeInclusive<usize> {
        self.min_rows..=self.rows.len().min(self.min_rows + MAX_OPTIONAL_ROWS)
    }

    /// Returns the first `row_count` rows, with an ellipsis if there are more.
    pub fn into_rows(self, row_count: usize, width: usize) -> Vec<Line> {
        truncate_rows(self.rows, row_count, width)
    }
}

pub(super) fn add_label(label: &str, tone: Tone, rows: Vec<Line>) -> Vec<Line> {
    add_hanging_label(trusted_line(label, tone).fit_to_width(LABEL_WIDTH), rows).collect()
}

/// Renders a frame's top border with the request's name and `remark`.
pub(super) fn render_title(frame: Frame, detail: &Detail, max_width: usize, remark: Line) -> Line {
    frame.render_top(render_name(frame, detail, max_width, &remark), remark)
}

/// Renders the resource id (at most `max_width` cells), its title and the tool name, for a border of
/// `frame` that also has `remark`.
pub(super) fn render_name(frame: Frame, detail: &Detail, max_width: usize, remark: &Line) -> Line {
    let resource = render_resource(&detail.row.resource, max_width, Tone::Strong);
    let name = detail.context.as_ref().and_then(|context| context.title.as_deref());
    let tool = untrusted_line(
        &detail.row.tool,
        40,
        if resource.is_empty() { Tone::Strong } else { Tone::Plain },
    );
    let available_width = frame
        .max_title_width()
        .saturating_sub(resource.width() + tool.width() + remark.width() + 9);
    let name = name
        .filter(|_| available_width >= 8)
        .map(|name| untrusted_line(name, available_width, Tone::Plain));
    let title = resource.append_with_dot(name.unwrap_or_default()).append_with_dot(tool);
    if title.is_empty() { render_invalid_title() } else { title }
}

/// Renders the title for a rejected request, which has no tool or resource.
pub(super) fn render_invalid_title() -> Line {
    trusted_line("Not a valid proposal", Tone::Strong)
}

pub(super) fn render_proposer(Row { actor, .. }: &Row) -> Line {
    let agent = actor.agent.as_ref().map(|agent| {
        trusted_line("AI ", Tone::Strong)
            .append_untrusted(agent, 40, Tone::Plain)
            .append_trusted(" for ", Tone::Dim)
    });
    agent.unwrap_or_default().append_untrusted(&actor.person, 40, Tone::Plain)
}

/// Renders the summary of a request's content in at most `max_width` cells, with an ellipsis if it
/// may be truncated.
pub(super) fn render_preview(row: &Row, max_width: usize) -> Line {
    let text = row.summary.as_ref().unwrap_or(&row.preview);
    if text.is_empty() && row.summary.is_none() {
        return trusted_line("erased", Tone::Dim).truncate(max_width);
    }
    let is_complete = text.chars().count() < PREVIEW_CHARACTERS;
    untrusted_line(text, max_width, Tone::Plain)
        .append_trusted(if is_complete { "" } else { "⋯" }, Tone::Marker)
        .truncate(max_width)
}

pub(super) fn render_answerer(person: &str) -> Line {
    trusted_line("answered by ", Tone::Dim).append_untrusted(person, 40, Tone::Plain)
}

/// Renders `prefix` and as many of `ids` as fit in `max_width` cells, with the count of the rest.
/// The result is empty if there are none, or if the first does not fit.
pub(super) fn render_id_list<'a>(
    prefix: &str,
    ids: impl ExactSizeIterator<Item = &'a String>,
    max_width: usize,
    tone: Tone,
) -> Line {
    let (id_count, mut fitting_line) = (ids.len(), Line::default());
    let mut line = trusted_line(prefix, Tone::Dim);
    for (index, id) in ids.enumerate() {
        let separator = if index > 0 { ", " } else { "" };
        line = line.append_trusted(separator, tone).append_untrusted(id, 40, tone);
        let candidate = match id_count - index - 1 {
            0 => line.clone(),
            omitted_count => line.clone().append_trusted(format!(" +{omitted_count}"), tone),
        };
        if candidate.width() > max_width {
            break;
        }
        fitting_line = candidate;
    }
    fitting_line
}

/// Renders the other people who have the request open, after `prefix`, in at most `max_width` cells.
pub(super) fn render_openers(row: &Row, prefix: &str, max_width: usize) -> Line {
    let ids = row.opened_by.iter().map(|opener| &opener.person);
    let line = render_id_list(prefix, ids, max_width, Tone::Caution);
    match row.opened_by.first() {
        Some(first) if line.is_empty() => trusted_line(prefix, Tone::Dim)
            .append_untrusted(&first.person, 40, Tone::Caution)
            .truncate(max_width),
        _ => line,
    }
}

/// Renders a continuation as words: `await.case-classification` becomes `case classification`.
pub(super) fn render_continuation(continuation: &str, max_width: usize, tone: Tone) -> Line {
    let name = continuation.strip_prefix("await.").unwrap_or(continuation);
    untrusted_line(&name.replace(['-', '_'], " "), max_width, tone)
}

/// Renders all 64 hex digits without separators, for copying. Alternate groups of eight are bold,
/// for comparing.
pub(super) fn render_digest(digest: Digest, width: usize) -> Vec<Line> {
    let digits = digest.to_string();
    let groups = digits.as_bytes().chunks(8).map(String::from_utf8_lossy);
    let line = groups
        .zip([Tone::Strong, Tone::Plain].into_iter().cycle())
        .fold(Line::default(), |line, (group, tone)| line.append_trusted(group, tone));
    add_label("SHA-256", Tone::Dim, line.wrap(if width >= LABEL_WIDTH + 64 { 64 } else { 32 }, 2))
}

/// Renders a resource's version, prefixed with `version` unless it has a prefix such as `cv-`.
pub(super) fn render_version(version: &str, max_width: usize, tone: Tone) -> Line {
    let needs_prefix = version.starts_with(|c: char| !c.is_ascii_alphabetic())
        || !version.is_empty() && version.bytes().all(|byte| byte.is_ascii_hexdigit());
    trusted_line(if needs_prefix { "version " } else { "" }, Tone::Plain)
        .append_untrusted(version, max_width, tone)
}

pub(super) fn render_value(value: Option<&str>, max_width: usize, tone: Tone) -> Line {
    value.map_or_else(
        || trusted_line("not set", Tone::Caution),
        |value| untrusted_line(value, max_width, tone),
    )
}

/// Renders a changed fact as `name old → new`.
pub(super) fn render_change(change: &Change, name_width: usize) -> Line {
    untrusted_line(&change.name, MAX_VALUE_WIDTH, Tone::Plain)
        .append_spaces(1)
        .pad_to_width(name_width)
        .append(render_value(change.old.as_deref(), MAX_VALUE_WIDTH, Tone::Plain))
        .append_trusted(" → ", Tone::Dim)
        .append(render_value(change.new.as_deref(), MAX_VALUE_WIDTH, Tone::Caution))
}
