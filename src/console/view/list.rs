//! Renders the Queue and History tabs.

use super::canvas::{Canvas, add_margin};
use super::frame::add_scrollbar;
use super::line::{Line, trusted_line, untrusted_line};
use super::list_columns::{Columns, render_resource};
use super::scene;
use super::summary::{self, LABEL_WIDTH, add_label};
use super::theme::Tone;
use super::time::format_date_time;
use crate::console::keys::Action;
use crate::console::list_state::ListState;
use crate::console::state::Screen;
use crate::gateway::{Filter, List, Page, Row, Scan, Sort};
use crate::kernel::{ApprovalKind, Status};

/// The rows that a list's two borders and its header take.
const FRAME_ROWS: usize = 3;

const FILTER_HELP: [&str; 2] = [
    "Every word must occur in a row or in its content.",
    "\"a phrase\"  op:NAME  by:ID  status:denied  since:2h",
];

pub(super) fn draw(canvas: &mut Canvas) {
    let (list, screen) = (canvas.state.active_list(), canvas.state.screen());
    let has_prompt = matches!(screen, Screen::Menu | Screen::Decline);
    let frame = canvas.frame(if has_prompt { Tone::Dim } else { Tone::Focus });
    // A bulk decline applies to the marked requests, so hide the selection and its preview.
    let is_bulk_decline = screen == Screen::Decline && !canvas.state.marked.is_empty();
    if screen == Screen::Menu && list.selected_row().is_none() {
        return;
    }
    let status_lines = render_search_status(canvas, list);
    let needed = list.rows().len().max(3) + FRAME_ROWS;
    scene::draw_model_pane(
        canvas,
        canvas.free_rows().saturating_sub(needed).max(canvas.free_rows() / 3).min(12),
    );
    let Some(page) = &list.page else {
        return canvas.draw_message(
            Line::default(),
            vec![trusted_line("Waiting for the gateway.", Tone::Dim)],
        );
    };
    let Some((index, current)) = list.selected_index().zip(list.selected_row()) else {
        let message = render_empty_message(canvas, list, status_lines);
        return canvas.draw_message(render_title(canvas, list, page), message);
    };
    canvas.draw_at_bottom(status_lines.into_iter().map(add_margin).collect());
    if canvas.free_rows() >= needed.min(12) + 4 && !is_bulk_decline {
        // If the list must scroll anyway, give the preview two rows.
        let extra_rows = canvas.free_rows().checked_sub(needed + 4).unwrap_or(2);
        draw_preview_pane(canvas, current, if canvas.is_tall() { 3 } else { extra_rows.min(2) });
    }
    let height = canvas.free_rows().saturating_sub(FRAME_ROWS);
    let top = index - list.viewport_row.min(index).min(height.saturating_sub(1));
    let top = top.min(page.rows.len().saturating_sub(height));
    let visible = || page.rows.iter().skip(top).take(height);
    let columns = Columns::new(&visible().collect::<Vec<_>>(), canvas.width - 2, canvas.state);
    let mut lines: Vec<Line> = visible()
        .map(|row| {
            let is_selected = row.request_id == current.request_id && !is_bulk_decline;
            frame.render_unpadded_row(columns.render_row(canvas, row, is_selected))
        })
        .collect();
    lines.resize(height, frame.render_row(Line::default()));
    let mut position_label = Line::default();
    if let Some((before, total)) = page.position {
        add_scrollbar(&mut lines, before + top, total);
        position_label = trusted_line(format!("{} of {total}", before + index + 1), Tone::Plain);
    } else if page.more_after || top + height < page.rows.len() {
        position_label = trusted_line("↓ more", Tone::Plain);
    }
    canvas.draw_line(
        frame.render_top(
            render_title(canvas, list, page),
            trusted_line(if are_reads_hidden(list) { "reads hidden" } else { "" }, Tone::Caution)
                .append_with_dot(trusted_line(describe_sort_order(list.kind), Tone::Dim)),
        ),
    );
    canvas.draw_line(frame.render_unpadded_row(columns.render_header()));
    (canvas.drawn.list_origin, canvas.drawn.viewport_height) = (Some((canvas.top, top)), height);
    canvas.draw_lines(lines);
    canvas.draw_line(frame.render_bottom(Line::default(), position_label));
}

fn are_reads_hidden(list: &ListState) -> bool {
    list.hides_reads && !Filter::selects_reads(&list.filter)
}

/// Renders the advice on the filter, and the progress of an unfinished search.
fn render_search_status(canvas: &Canvas, list: &ListState) -> Vec<Line> {
    let hint = list.page.as_ref().and_then(|page| page.filter_hint.as_ref());
    let mut lines = hint.map_or_default(|hint| {
        untrusted_line(hint, 600, Tone::Caution).wrap(canvas.inner_width(), 3)
    });
    if let Some((scan, id)) = list.resume_point() {
        let direction = if scan == Scan::Older { "back" } else { "forward" };
        let time = format_date_time(id.time(), &canvas.state.time_zone);
        lines.push(trusted_line(format!("Searching: {direction} to {time} so far."), Tone::Accent));
    }
    lines
}

fn render_title(canvas: &Canvas, list: &ListState, page: &Page) -> Line {
    let title = match (list.kind, page.answerable) {
        _ if !list.filter.is_empty() => {
            let count = match page.position {
                Some((_, matching)) => Some(format!("{matching} of {} match", page.queued)),
                // The history has no total, so a count is only known if all matches fit in one
                // page.
                None if page.more_before || page.more_after => None,
                None => Some(format!("{} found", page.rows.len())),
            };
            let filter = trusted_line("Filter ", Tone::Strong).append_untrusted(
                &list.filter,
                canvas.width.saturating_sub(56).max(12),
                Tone::Accent,
            );
            filter.append_with_dot(trusted_line(count.unwrap_or_default(), Tone::Plain))
        }
        (List::History, _) if canvas.state.is_auditor() => {
            trusted_line("Every request of the tenant", Tone::Strong)
        }
        (List::History, _) => {
            trusted_line("Made by you, for you, or yours to review", Tone::Strong)
        }
        (_, 0) => trusted_line("Nothing needs your answer", Tone::Strong),
        (_, 1) => trusted_line("1 needs your answer", Tone::Strong),
        (_, count) => trusted_line(format!("{count} need your answer"), Tone::Strong),
    };
    let title = match page.unsettled {
        count @ 1.. if list.kind != List::History && list.filter.is_empty() => {
            title.append_with_dot(trusted_line(format!("{count} to settle"), Tone::Caution))
        }
        _ => title,
    };
    let title = match page.queued.saturating_sub(page.answerable + page.unsettled) {
        others @ 1.. if list.kind != List::History && list.filter.is_empty() => {
            title.append_with_dot(trusted_line(format!("{others} not yours to answer"), Tone::Dim))
        }
        _ => title,
    };
    match canvas.state.marked.len() {
        0 => title,
        count => title.append_with_dot(trusted_line(format!("{count} marked"), Tone::Caution)),
    }
}

fn describe_sort_order(list: List) -> &'static str {
    match list {
        List::Queue(Sort::Oldest) => "oldest first",
        List::Queue(Sort::Newest) | List::History => "newest first",
        List::Queue(Sort::Deadline) => "soonest to expire first",
        List::Queue(Sort::Warnings) => "most warnings first",
        List::Queue(Sort::Resource) => "by resource",
    }
}

/// Renders the message for an empty list, with the keys to press next.
fn render_empty_message(canvas: &Canvas, list: &ListState, status_lines: Vec<Line>) -> Vec<Line> {
    let render_hint = |action, effect| {
        trusted_line(canvas.state.settings.keys.label(action), Tone::Accent)
            .append_spaces(1)
            .append_trusted(effect, Tone::Plain)
    };
    let reads_hint = are_reads_hidden(list).then(|| {
        let subject = trusted_line("Reads are hidden", Tone::Caution);
        match (canvas.state.screen(), canvas.state.settings.keys.primary_key(Action::Reads)) {
            (Screen::Filter, _) | (_, None) => {
                subject.append_trusted(" unless op: names one.", Tone::Caution)
            }
            _ => subject.append_with_dot(render_hint(Action::Reads, "shows them")),
        }
    });
    let (message, key_hints) = match list.kind {
        _ if list.resume_point().is_some() => return status_lines,
        _ if !list.filter.is_empty() => {
            let mut lines =
                vec![trusted_line("No request matches.", Tone::Strong), Line::default()];
            if status_lines.is_empty() {
                lines.extend(FILTER_HELP.map(|line| trusted_line(line, Tone::Dim)));
            }
            lines.extend(status_lines.into_iter().chain([Line::default()]).chain(reads_hint));
            lines.push(render_hint(Action::Back, "clears the filter"));
            return lines;
        }
        List::History => {
            ("There are no requests yet.", render_hint(Action::New, "writes one of your own"))
        }
        List::Queue(_) => (
            "The queue is empty. Proposals appear here by themselves.",
            render_hint(Action::New, "writes a note")
                .append_with_dot(render_hint(Action::History, "shows what has happened")),
        ),
    };
    let lines = [trusted_line(message, Tone::Strong), Line::default(), key_hints];
    lines.into_iter().chain(reads_hint).collect()
}

/// Draws the preview pane for the selected row. Its height does not depend on `row`, so the list
/// does not shift when the selection moves.
fn draw_preview_pane(canvas: &mut Canvas, row: &Row, preview_rows: usize) {
    let width = canvas.inner_width() - LABEL_WIDTH;
    let reason =
        untrusted_line(row.continuation.as_ref().unwrap_or(&row.reason_code), 48, Tone::Dim);
    let (label, state) =
        match (&row.continuation, row.status, row.permissions.acknowledge, row.need) {
            (Some(continuation), ..) => {
                ("Waits for", summary::render_continuation(continuation, 40, Tone::Caution))
            }
            (_, Status::Pending, true, _) => {
                ("Waits for", trusted_line("your answer", Tone::Plain))
            }
            (_, Status::Pending, _, Some(ApprovalKind::SecondPerson)) => {
                ("Waits for", trusted_line("a second person", Tone::Plain))
            }
            (_, Status::Pending, ..) => {
                ("Waits for", untrusted_line(&row.actor.person, 40, Tone::Plain))
            }
            (_, status, ..) => ("Result", trusted_line(status.name(), Tone::from_status(status))),
        };
    let origin = summary::render_proposer(row)
        .append_with_dot(row.answerer().map_or_default(summary::render_answerer));
    let state = state.append_with_dot(summary::render_openers(row, "opened by ", width / 2 + 10));
    let mut lines = add_label("Proposer", Tone::Dim, vec![origin]);
    lines.extend(add_label(label, Tone::Dim, vec![state.append_with_dot(reason)]));
    let preview = summary::render_preview(row, width * preview_rows).wrap(width, preview_rows);
    let is_valid = row.status != Status::Rejected;
    lines.extend(add_label(if is_valid { "Content" } else { "Cause" }, Tone::Dim, preview));
    lines.resize(2 + preview_rows, Line::default());
    let (frame, id) =
        (canvas.frame(Tone::Dim), trusted_line(row.request_id.to_string(), Tone::Dim));
    let resource = render_resource(&row.resource, frame.max_title_width(), Tone::Plain);
    let title = untrusted_line(&row.tool, 40, Tone::Strong).append_with_dot(resource.clone());
    // The list shortens a long resource, so here it replaces the tool and the id.
    let (title, id) = match title.width() + id.width() + 4 <= frame.max_title_width() {
        _ if !is_valid => (summary::render_invalid_title(), id),
        false if !resource.is_empty() => (resource, Line::default()),
        _ => (title, id),
    };
    canvas.draw_at_bottom(frame.render_box(title, id, lines));
}
