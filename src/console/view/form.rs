//! Renders forms and their fields.

use super::canvas::{Canvas, add_margin};
use super::content_area::{BORDER_ROWS, ContentArea};
use super::footer::render_key_hint;
use super::line::{Line, trusted_line, untrusted_line};
use super::theme::Tone;
use crate::console::document::format_count;
use crate::console::field::Field;
use crate::console::form::{Control, Entry, Form, FormKind};
use crate::console::geometry::compute_text_area_geometry;
use crate::console::keys::Action;
use crate::console::state::{Modal, State};
use crate::kernel::json;
use crate::text;

/// A blank row precedes the text area if more rows than this are free.
const MIN_ROWS_FOR_TOP_MARGIN: usize = 10;

pub(super) fn draw(canvas: &mut Canvas, form: &Form) {
    let (frame, width) = (canvas.frame(Tone::Dim), canvas.inner_width());
    let (title, explanation) = match &form.kind {
        FormKind::Edit { resource, .. } => (
            trusted_line("Edit", Tone::Strong).append_with_dot(untrusted_line(
                resource,
                width,
                Tone::Strong,
            )),
            trusted_line("This makes a new request, which you review before it runs.", Tone::Plain),
        ),
        FormKind::New { operation, .. } => (
            trusted_line("New request", Tone::Strong),
            untrusted_line(&operation.consequence, 600, Tone::Strong)
                .append_trusted(" If policy allows, it runs when sent.", Tone::Plain),
        ),
    };
    canvas.draw_line(frame.render_rule(
        title,
        trusted_line(if form.is_submitting { "sending" } else { "" }, Tone::Accent),
    ));
    let mut lines = explanation.wrap(width, 2);
    let rows =
        canvas.free_rows().saturating_sub(lines.len() + if form.has_text_field() { 6 } else { 2 });
    lines.extend(render_single_line_entries(form, width, rows.max(1)));
    canvas.draw_lines(lines.into_iter().map(add_margin));

    let description = form.entries.get(form.focus).map_or("", |entry| &entry.description);
    let description = untrusted_line(description, frame.max_title_width(), Tone::Dim);
    match form.entries.last() {
        Some(Entry { name, control: Control::Text(field), .. }) => {
            let is_focused = form.focus + 1 == form.entries.len();
            let tone = if is_focused { Tone::Focus } else { Tone::Dim };
            canvas.skip_rows((canvas.free_rows() > MIN_ROWS_FOR_TOP_MARGIN).into());
            let geometry = compute_text_area_geometry(canvas.width, field);
            let area =
                ContentArea::new(geometry, tone, canvas.free_rows().saturating_sub(BORDER_ROWS), 0);
            let title = render_text_title(name, field, is_focused);
            canvas.draw_line(area.render_top(title, render_warning_badge(field)));
            draw_text_area(canvas, area, field, is_focused);
            canvas.draw_line(area.render_bottom(description, Line::default()));
        }
        _ => canvas.draw_lines([Line::default(), add_margin(description)]),
    }
}

/// Renders a blank row and then up to `rows` single-line entries, scrolled to include the focused
/// one.
fn render_single_line_entries(form: &Form, width: usize, rows: usize) -> Vec<Line> {
    let single_line_entries =
        || form.entries.iter().take_while(|entry| !matches!(entry.control, Control::Text(_)));
    let name = |entry: &Entry, tone| untrusted_line(&entry.name, 24, tone);
    let Some(widest) = single_line_entries().map(|entry| name(entry, Tone::Plain).width()).max()
    else {
        return Vec::new();
    };
    let first = (form.focus + 1).min(single_line_entries().count()).saturating_sub(rows);
    let line = |(index, entry): (usize, &Entry)| {
        let is_focused = index == form.focus;
        let (mark, tone) = if is_focused { ("› ", Tone::Accent) } else { ("  ", Tone::Dim) };
        let prefix = trusted_line(mark, tone).append(name(entry, tone).fit_to_width(widest + 2));
        prefix.append(render_control(&entry.control, width - widest - 4, is_focused))
    };
    [Line::default()]
        .into_iter()
        .chain(single_line_entries().enumerate().skip(first).take(rows).map(line))
        .collect()
}

fn render_control(control: &Control, width: usize, is_focused: bool) -> Line {
    match control {
        Control::Line { field, .. } | Control::Text(field) => {
            render_single_line(field, width, is_focused)
        }
        Control::Choice { options, selected_index } => {
            let tone = if is_focused { Tone::Selected } else { Tone::Plain };
            let value = match options.get(*selected_index).and_then(Option::as_ref) {
                Some(value) => {
                    untrusted_line(&json::to_plain_text(value), width.saturating_sub(12), tone)
                }
                None => trusted_line("left out", Tone::Dim),
            };
            let position = format!(" ‹ {} of {} ›", selected_index + 1, options.len());
            value.append_trusted(if options.len() > 1 { &position } else { "" }, Tone::Dim)
        }
    }
}

/// Renders a field in one row. A focused field shows the row that contains the cursor.
pub(super) fn render_single_line(field: &Field, width: usize, is_focused: bool) -> Line {
    if !is_focused {
        return untrusted_line(&field.text, width, Tone::Plain);
    }
    let layout = field.layout(width.saturating_sub(1));
    let (row, column) = field.cursor_position(&layout);
    let mut line = Line::default().append_pieces(&layout.row(row).segments, Tone::Strong);
    if row + 1 == layout.len() {
        // Remove the end-of-text marker, which is redundant next to the cursor.
        line.glyphs.pop();
    }
    trusted_line(if row > 0 { "⋯" } else { "" }, Tone::Marker).append(line.with_cursor(column))
}

fn render_text_title(name: &str, field: &Field, is_focused: bool) -> Line {
    let name = untrusted_line(name, 24, if is_focused { Tone::Accent } else { Tone::Dim });
    name.append_with_dot(trusted_line(
        format_count(field.text.chars().count(), "character"),
        Tone::Plain,
    ))
}

fn render_warning_badge(field: &Field) -> Line {
    match text::count_warnings(&field.text) {
        0 => Line::default(),
        count => trusted_line(format!(" {} ", format_count(count, "warning")), Tone::Warning),
    }
}

fn draw_text_area(canvas: &mut Canvas, area: ContentArea, field: &Field, is_focused: bool) {
    let (layout, rows) = (field.layout(area.width()), area.row_count.max(1));
    let (cursor, column) = field.cursor_position(&layout);
    let first = cursor.saturating_sub(rows / 2).min(layout.len().saturating_sub(rows));
    let lines = (first..layout.len()).map(|row| {
        let line = Line::from_content_row(&layout.row(row), area.width());
        if is_focused && row == cursor { line.with_cursor(column) } else { line }
    });
    area.draw_rows(canvas, lines, first, layout.len());
    canvas.drawn.viewport_height = rows;
}

pub(super) fn render_key_hints(state: &State) -> Vec<Line> {
    let Some(Modal::Form(form)) = &state.modal else { return Vec::new() };
    let label = if matches!(form.kind, FormKind::New { .. }) { "send" } else { "send for review" };
    let mut hints = vec![render_key_hint(&state.settings.keys.label(Action::Send), label)];
    hints.extend((form.entries.len() > 1).then(|| render_key_hint("Tab", "next field")));
    if let Some(Entry { control: Control::Choice { .. }, .. }) = form.entries.get(form.focus) {
        hints.push(render_key_hint("←→", "change"));
    }
    hints
}
