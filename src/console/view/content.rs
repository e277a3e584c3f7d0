//! The content rows of a review, and the two borders around them.

use super::canvas::Canvas;
use super::content_area::ContentArea;
use super::content_rows::{render_row, render_status};
use super::line::trusted_line;
use super::theme::Tone;
use crate::console::document::{Document, format_count};
use crate::console::open_request::OpenRequest;
use crate::text::View;

/// Draws the visible rows of `document` in `area`, with its borders.
pub(super) fn draw_content(
    canvas: &mut Canvas,
    request: &OpenRequest,
    document: &Document,
    area: ContentArea,
) {
    let frame = area.frame;
    let (rows, total) = (area.row_count, document.row_count());
    let first = document.offset_to_row(request.scroll_offset).min(total.saturating_sub(rows));
    let end = (first + rows).min(total);

    let mut parts = document.summary.iter();
    let name = trusted_line(parts.next().map_or("", String::as_str), Tone::Accent);
    let title =
        parts.fold(name, |title, part| title.append_with_dot(trusted_line(part, Tone::Plain)));
    let warnings = match document.warning_count {
        0 => trusted_line("no warnings", Tone::Dim),
        count => trusted_line(format!(" {} ", format_count(count, "warning")), Tone::Warning),
    };
    // Truncate the character count to fit the warning badge, but never the note's kind.
    let title =
        title.truncate(frame.max_title_width().saturating_sub(warnings.width() + 2).max(46));
    canvas.draw_line(area.render_top(title, warnings));

    let is_exact = canvas.state.layout_options.view == View::Exact;
    let mut remarks = trusted_line(if is_exact { " exact view " } else { "" }, Tone::AccentBadge);
    if let Some(row) =
        document.first_unread_row(&(first..end)).filter(|_| request.challenge.is_some())
    {
        let arrow = if row < first { "↑" } else { "↓" };
        remarks = remarks.append_with_dot(trusted_line(
            format!("{arrow} unread from row {}", row + 1),
            Tone::Caution,
        ));
    }
    let remarks = remarks.append_with_dot(render_status(document, first));
    let position = match total {
        1 => "1 row".into(),
        _ => format!("rows {}–{end} of {total}", first + 1),
    };
    // The field's heading may have scrolled out of view, so show its path.
    let path =
        if first > 0 { document.field_path(document.row_to_offset(first)) } else { String::new() };
    let position = trusted_line(position, Tone::Plain);
    let available_width =
        frame.max_title_width().saturating_sub(remarks.width() + position.width() + 6);
    let position =
        trusted_line(path, Tone::Token).truncate(available_width).append_with_dot(position);

    let state = canvas.state;
    area.draw_rows(canvas, (first..end).map(|row| render_row(state, document, row)), first, total);
    canvas.draw_line(area.render_bottom(remarks, position));
    canvas.drawn.content = Some((request.id, document.revision, first..end));
    (canvas.drawn.viewport_height, canvas.drawn.max_scroll_index) =
        (rows, total.saturating_sub(rows));
}
