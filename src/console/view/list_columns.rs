//! The columns of the Queue and the History, and the rendering of one row.

use super::canvas::Canvas;
use super::line::{Line, trusted_line, untrusted_line};
use super::summary;
use super::theme::Tone;
use super::time::format_zone_names;
use crate::console::state::{Screen, State};
use crate::gateway::{ROW_TIME_FORMAT, Row};
use crate::kernel::Status;

const MARK_WIDTH: usize = 3;
const STATUS_WIDTH: usize = 9;
const DURATION_WIDTH: usize = 5;
const WARNINGS_WIDTH: usize = 4;
const MAX_PRINCIPAL_WIDTH: usize = 24;
/// A column that is not essential is shown only if it leaves this many cells for the summary.
const PREFERRED_SUMMARY_WIDTH: usize = 32;
/// From this width, columns are two cells apart and a date has its year.
const MIN_SPACIOUS_WIDTH: usize = 110;
const SHORT_TIME_FORMAT: &str = "%m-%d %H:%M";
/// The most cells of a name that are laid out before it is shortened.
const MAX_NAME_CELLS: usize = 4096;

/// The widths of the columns, without the gaps between them. A column of width 0 is hidden.
pub(super) struct Columns {
    gap: usize,
    operation: usize,
    resource: usize,
    proposer: usize,
    answerer: usize,
    /// Includes its own gap.
    warnings: usize,
    summary: usize,
    time: usize,
    time_header: String,
    /// The `strftime` format of the arrival time. `None` in the queue, which shows durations.
    time_format: Option<&'static str>,
}

/// Renders a request's status from the user's point of view.
pub(super) fn render_status(row: &Row) -> Line {
    let tone = match row.status {
        Status::Pending if row.permissions.acknowledge => Tone::Focus,
        Status::Pending => Tone::Plain,
        status => Tone::from_status(status),
    };
    trusted_line(row.status_label(), tone)
}

pub(super) fn render_warning_count(row: &Row) -> Line {
    match row.warnings {
        0 => Line::default(),
        count @ ..=9 => trusted_line(format!("!{count}"), Tone::Warning),
        _ => trusted_line("!9+", Tone::Warning),
    }
}

/// Renders a resource id in at most `max_width` cells. A path loses its leading directories, so
/// that the file name stays.
pub(super) fn render_resource(resource: &str, max_width: usize, tone: Tone) -> Line {
    let mut line = untrusted_line(resource, MAX_NAME_CELLS, tone);
    if line.width() <= max_width {
        return line;
    }
    let is_separator = |index: &usize| {
        *index > 0 && line.glyphs.get(*index).is_some_and(|glyph| matches!(glyph.base, '/' | '\\'))
    };
    let last_index = line.glyphs.len() - 1;
    let fitting_start = find_suffix_start(&line, max_width.saturating_sub(1));
    let start = (fitting_start..last_index).find(is_separator);
    if let Some(start) = start.or((0..last_index).rfind(is_separator)) {
        let suffix = Line { glyphs: line.glyphs.split_off(start) };
        line = trusted_line("⋯", Tone::Marker).append(suffix);
    }
    truncate_middle(line, max_width)
}

/// Replaces the middle of `line` with an ellipsis if it is wider than `max_width`. Names that differ
/// mostly do so at one of their ends.
fn truncate_middle(mut line: Line, max_width: usize) -> Line {
    if line.width() <= max_width {
        return line;
    }
    let start = find_suffix_start(&line, max_width.saturating_sub(1) / 2);
    let suffix = Line { glyphs: line.glyphs.split_off(start) };
    line.truncate(max_width - suffix.width()).append(suffix)
}

/// Returns the index of the first glyph of the longest suffix that fits in `width` cells.
fn find_suffix_start(line: &Line, width: usize) -> usize {
    let mut suffix_width = 0;
    let overflow = line.glyphs.iter().rposition(|glyph| {
        suffix_width += glyph.width;
        suffix_width > width
    });
    overflow.map_or(0, |index| index + 1)
}

impl Columns {
    /// Divides `width` among the columns, for the visible `rows` of the active list.
    pub fn new(rows: &[&Row], width: usize, state: &State) -> Self {
        let measure = |header: &str, max_width: usize, select: fn(&Row) -> &str| {
            let lines = rows.iter().map(|row| untrusted_line(select(row), max_width, Tone::Plain));
            lines.map(|line| line.width()).fold(header.len(), usize::max)
        };
        let is_spacious = width >= MIN_SPACIOUS_WIDTH;
        let gap = if is_spacious { 2 } else { 1 };
        let (time, time_header, time_format) = if state.is_history_active {
            let zone = format_zone_names(rows.iter().map(|row| row.created), &state.time_zone);
            let (time, format) =
                if is_spacious { (16, ROW_TIME_FORMAT) } else { (11, SHORT_TIME_FORMAT) };
            let header = format!("Time ({zone})");
            (time, if header.len() > time { zone } else { header }, Some(format))
        } else {
            (2 * DURATION_WIDTH - 1, "Age Left".into(), None)
        };
        let warnings = if rows.iter().any(|row| row.warnings > 0) { WARNINGS_WIDTH } else { 0 };
        let available =
            width.saturating_sub(MARK_WIDTH + STATUS_WIDTH + warnings + time + 4 * gap + 1);

        // The operation and the resource share what the summary leaves. Each may use the part of
        // the other's half that it does not need.
        let shared = available - available / if is_spacious { 2 } else { 4 };
        let operation = measure("Operation", shared, |row| &row.tool);
        let resource = measure("Resource", shared, |row| &row.resource);
        let operation = operation.min(shared.div_ceil(2).max(shared.saturating_sub(resource)));
        let resource = resource.min(shared - operation);

        let mut summary = available - operation - resource;
        let mut allocate = |width: usize| {
            let remainder = summary.checked_sub(width + gap);
            let remainder = remainder.filter(|remainder| *remainder >= PREFERRED_SUMMARY_WIDTH);
            summary = remainder.unwrap_or(summary);
            remainder.map_or(0, |_| width)
        };
        let proposer =
            allocate(measure("Proposed by", MAX_PRINCIPAL_WIDTH, |row| row.actor.caller()));
        let has_answers = rows.iter().any(|row| row.answerer().is_some());
        let answerer = if state.is_history_active && has_answers {
            allocate(measure("Answered by", MAX_PRINCIPAL_WIDTH, |row| {
                row.answerer().unwrap_or("")
            }))
        } else {
            0
        };
        Self {
            gap,
            operation,
            resource,
            proposer,
            answerer,
            warnings,
            summary,
            time,
            time_header,
            time_format,
        }
    }

    fn join_cells(&self, mark: Line, cells: [Line; 8]) -> Line {
        let [operation, resource, status, proposer, answerer, warnings, summary, time] = cells;
        let cell = |line: Line, width: usize| {
            line.fit_to_width(width).append_spaces(if width > 0 { self.gap } else { 0 })
        };
        mark.fit_to_width(MARK_WIDTH)
            .append(cell(operation, self.operation))
            .append(cell(resource, self.resource))
            .append(cell(status, STATUS_WIDTH))
            .append(warnings.fit_to_width(self.warnings))
            .append(cell(summary, self.summary))
            .append(cell(proposer, self.proposer))
            .append(cell(answerer, self.answerer))
            .append(time.truncate(self.time).align_right(self.time))
            .append_spaces(1)
    }

    pub fn render_header(&self) -> Line {
        let time = &self.time_header;
        let names =
            ["Operation", "Resource", "Status", "Proposed by", "Answered by", "", "Summary", time];
        self.join_cells(Line::default(), names.map(|name| trusted_line(name, Tone::Dim)))
    }

    pub fn render_row(&self, canvas: &mut Canvas, row: &Row, is_selected: bool) -> Line {
        let is_marked = canvas.state.marked.contains_key(&row.request_id);
        let mark = trusted_line(if is_marked { "●" } else { " " }, Tone::Caution);
        let mark = mark.append_trusted(if is_selected { "›" } else { "" }, Tone::Accent);
        let continuation = row.continuation.as_ref().map_or_default(|continuation| {
            trusted_line("awaits ", Tone::Dim).append(summary::render_continuation(
                continuation,
                self.summary,
                Tone::Dim,
            ))
        });
        let preview = summary::render_preview(row, self.summary);
        // In a narrow column the continuation would displace the summary, so it comes second.
        let description = match self.summary >= continuation.width() + PREFERRED_SUMMARY_WIDTH {
            true => continuation.append_with_dot(preview),
            false => preview.append_with_dot(continuation),
        };
        let description =
            summary::render_openers(row, "opened by ", self.summary).append_with_dot(description);
        let or_dash =
            |line: Line| if line.is_empty() { trusted_line("-", Tone::Dim) } else { line };
        let operation = untrusted_line(&row.tool, MAX_NAME_CELLS, Tone::Strong);
        let cells = [
            or_dash(truncate_middle(operation, self.operation)),
            or_dash(render_resource(&row.resource, self.resource, Tone::Plain)),
            render_status(row),
            untrusted_line(row.actor.caller(), self.proposer, Tone::Dim),
            untrusted_line(row.answerer().unwrap_or_default(), self.answerer, Tone::Dim),
            render_warning_count(row),
            description,
            trusted_line(self.format_times(canvas, row), Tone::Dim),
        ];
        let mut line = self.join_cells(mark, cells);
        if is_selected && canvas.state.screen() != Screen::Menu {
            let ordinary = line.glyphs.iter_mut().filter(|glyph| glyph.tone != Tone::Warning);
            ordinary.for_each(|glyph| glyph.tone = Tone::AccentBadge);
        }
        line
    }

    /// Formats the arrival time in History, and the age and the remaining time in the queue.
    fn format_times(&self, canvas: &mut Canvas, row: &Row) -> String {
        if let Some(format) = self.time_format {
            return row.created.to_zoned(&canvas.state.time_zone).strftime(format).to_string();
        }
        let is_waiting = matches!(row.status, Status::Pending | Status::Deferred);
        let remaining =
            if is_waiting { canvas.format_remaining(row.deadline) } else { String::new() };
        format!("{}{remaining:>DURATION_WIDTH$}", canvas.format_age(row.created))
    }
}
