//! The active list as a narrow pane to the left of a review or an outcome. It never has the
//! keyboard focus.

use ratatui::layout::Rect;

use super::canvas::Canvas;
use super::frame::{Frame, add_scrollbar};
use super::line::{Line, trusted_line, untrusted_line};
use super::list_columns;
use super::summary::MAX_TEXT_CELLS;
use super::theme::Tone;
use crate::console::state::State;
use crate::gateway::Row;
use crate::text::{self, CellOrder, Preview, View};

/// The rows of one entry: the operation with the status, and the resource with the warning count.
const ENTRY_ROWS: usize = 2;
/// The width of the mark of the open request, including the space after it.
const MARK_WIDTH: usize = 2;

pub(super) fn draw(canvas: &mut Canvas) {
    let (state, frame) = (canvas.state, canvas.frame(Tone::Dim));
    let list = state.active_list();
    let open_id = state.open_request.as_ref().map(|request| request.id);
    let open_index = open_id.and_then(|id| list.index_of(id));
    // An open request that has left the list, such as an executed one, stays as the first entry.
    let pinned_row = state.detail().map(|detail| &detail.row).filter(|_| open_index.is_none());
    let pinned_count = usize::from(pinned_row.is_some());

    let height = canvas.free_rows().saturating_sub(2);
    let has_spacers = (list.rows().len() + pinned_count) * (ENTRY_ROWS + 1) <= height;
    let entry_height = ENTRY_ROWS + usize::from(has_spacers);
    let capacity = (height / entry_height).saturating_sub(pinned_count);
    let anchor_index = open_index.or(list.selected_index()).unwrap_or(0);
    let first_index =
        anchor_index.saturating_sub(capacity / 2).min(list.rows().len().saturating_sub(capacity));

    canvas.draw_line(frame.render_top(render_title(state), Line::default()));
    let mut lines = Vec::with_capacity(height);
    for row in pinned_row.into_iter().chain(list.rows().iter().skip(first_index).take(capacity)) {
        lines.extend(has_spacers.then(Line::default));
        let [y, width, entry_rows] = [canvas.top + lines.len(), canvas.width, ENTRY_ROWS]
            .map(|value| u16::try_from(value).unwrap_or(u16::MAX));
        canvas.drawn.queue_entries.push((Rect::new(0, y, width, entry_rows), row.request_id));
        lines.extend(render_entry(frame, row, Some(row.request_id) == open_id));
    }
    lines.resize(height, Line::default());
    let mut lines: Vec<Line> = frame.render_rows(lines).collect();
    let mut position = String::new();
    if let Some((before, total)) = list.page.as_ref().and_then(|page| page.position) {
        if total > capacity {
            add_scrollbar(
                &mut lines,
                (before + first_index) * ENTRY_ROWS,
                total * ENTRY_ROWS + height.saturating_sub(capacity * ENTRY_ROWS),
            );
        }
        position = match open_index {
            Some(index) => format!("{} of {total}", before + index + 1),
            None => format!("{total} waiting"),
        };
    }
    canvas.draw_lines(lines);
    canvas.draw_line(frame.render_bottom(Line::default(), trusted_line(position, Tone::Dim)));
}

fn render_title(state: &State) -> Line {
    let name = if state.is_history_active { "History" } else { "Queue" };
    let remark = if state.active_list().filter.is_empty() { "" } else { "filtered" };
    trusted_line(name, Tone::Plain).append_with_dot(trusted_line(remark, Tone::Caution))
}

fn render_entry(frame: Frame, row: &Row, is_open: bool) -> [Line; ENTRY_ROWS] {
    let width = frame.inner_width() - MARK_WIDTH;
    let (mark, tool_tone, resource_tone) = match is_open {
        true => ("▌", Tone::Accent, Tone::Strong),
        false => ("", Tone::Plain, Tone::Dim),
    };
    let (status, warnings) =
        (list_columns::render_status(row), list_columns::render_warning_count(row));
    let tool = match row.tool.as_str() {
        "" => trusted_line("(invalid)", tool_tone),
        tool => untrusted_line(tool, width, tool_tone),
    };
    let warnings = super::summary::render_openers(row, "", width / 2)
        .append_spaces(usize::from(!row.opened_by.is_empty() && !warnings.is_empty()))
        .append(warnings);
    let resource_width = width - warnings.width() - usize::from(!warnings.is_empty());
    let resource = render_resource(&row.resource, resource_width, resource_tone);
    [(tool.truncate(width.saturating_sub(status.width() + 1)), status), (resource, warnings)].map(
        |(left, right)| {
            trusted_line(mark, Tone::Accent)
                .fit_to_width(MARK_WIDTH)
                .append(left.append_right_aligned(right, width))
        },
    )
}

/// Renders a resource id. One with right-to-left text is shown in the exact view, because a terminal
/// could otherwise reorder the content that shares its row.
fn render_resource(resource: &str, max_width: usize, tone: Tone) -> Line {
    if !text::has_right_to_left(resource) {
        return list_columns::render_resource(resource, max_width, tone);
    }
    let layout = Preview::new(resource).layout(MAX_TEXT_CELLS, View::Exact, CellOrder::Stored);
    Line::default().append_pieces(&layout.row(0).segments, tone).truncate(max_width)
}
