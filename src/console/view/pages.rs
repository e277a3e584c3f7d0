//! Modal pages: help, a resource, and menus.

use super::canvas::Canvas;
use super::facts;
use super::line::{Line, add_hanging_label, pack_items, trusted_line, untrusted_line};
use super::summary::{LABEL_WIDTH, MAX_TEXT_CELLS, add_label};
use super::theme::Tone;
use crate::console::Key;
use crate::console::Menu;
use crate::console::document::format_count;
use crate::gateway::{Error, Resource};
use crate::text::{Preview, View};

/// The maximum number of rows shown for one of a resource's notes.
const MAX_NOTE_ROWS: usize = 200;

const MARKER_LEGEND: [(&str, Tone, &str); 6] = [
    ("↵  ↴  ∎  ␣", Tone::Marker, "Line end, wrapped row, end of the text, space at an edge"),
    ("-  +", Tone::Strong, "Removed and added lines; changed words are in reverse video"),
    ("⟦TAB⟧", Tone::Token, "An invisible character that is ordinary where it stands"),
    ("⟦ZWSP⟧", Tone::Warning, "A hidden or look-alike character, with a warning"),
    ("’", Tone::Confusable, "Underlined: it looks like ASCII, but is not"),
    ("italics", Tone::Model, "The model's own word, which no decision uses"),
];

pub(super) fn draw_help(canvas: &mut Canvas) {
    let (state, frame) = (canvas.state, canvas.frame(Tone::Focus));
    let width = frame.inner_width() - LABEL_WIDTH;
    let entry = |label: Line, text: Line| {
        frame.render_rows(
            add_hanging_label(label.fit_to_width(LABEL_WIDTH), text.wrap(width, 3)).collect(),
        )
    };
    let scope = state.main_screen().scope() | state.search_scope();
    let (mut lines, mut unavailable_lines, mut navigation_lines) =
        (Vec::new(), Vec::new(), Vec::new());
    // In ASCII mode, use key names: an arrow drawn as `v` would look like the `v` key.
    let label = |key: &Key| if state.settings.ascii { key.name() } else { key.label() };
    for (key, description) in &state.scene.keys {
        lines.extend(entry(
            trusted_line(label(key), Tone::Accent),
            untrusted_line(description, width, Tone::Plain),
        ));
    }
    for (binding, keys) in
        state.settings.keys.bindings().filter(|(binding, _)| binding.scope & scope != 0)
    {
        if !state.is_offered(binding.action) {
            continue;
        }
        let unshadowed_keys = keys.iter().filter(|key| !state.is_scene_key(**key));
        let Some(keys) = unshadowed_keys.map(label).reduce(|all, key| all + " " + &key) else {
            continue;
        };
        match state.check_action(binding.action) {
            Ok(()) => {
                let section =
                    if binding.action.is_navigation() { &mut navigation_lines } else { &mut lines };
                section.extend(entry(
                    trusted_line(keys, Tone::Accent),
                    trusted_line(binding.help, Tone::Plain),
                ));
            }
            Err(reason) => {
                let text = trusted_line(format!("{}: ", binding.name), Tone::Plain)
                    .append_trusted(reason, Tone::Dim);
                unavailable_lines.extend(entry(trusted_line(keys, Tone::Dim), text));
            }
        }
    }
    lines.push(
        frame.render_divider(trusted_line("Signs in content", Tone::Strong), Line::default()),
    );
    for (marker, tone, meaning) in MARKER_LEGEND {
        lines.extend(entry(trusted_line(marker, tone), trusted_line(meaning, Tone::Plain)));
    }
    for (title, section) in [("Getting around", navigation_lines), ("Not now", unavailable_lines)] {
        if !section.is_empty() {
            lines.push(frame.render_divider(trusted_line(title, Tone::Strong), Line::default()));
            lines.extend(section);
        }
    }
    canvas.draw_page(
        frame,
        frame.render_top(trusted_line("Keys", Tone::Strong), Line::default()),
        lines,
    );
}

pub(super) fn draw_resource(canvas: &mut Canvas, resource: Option<&Result<Resource, Error>>) {
    let frame = canvas.frame(Tone::Focus);
    let resource = match resource {
        Some(Ok(resource)) => resource,
        Some(Err(error)) => {
            let error_lines = untrusted_line(&error.to_string(), MAX_TEXT_CELLS, Tone::Plain)
                .wrap(frame.inner_width(), 8);
            return canvas.draw_message(Line::default(), error_lines);
        }
        None => {
            return canvas.draw_message(
                Line::default(),
                vec![trusted_line("Reading the resource.", Tone::Dim)],
            );
        }
    };
    let (context, width) = (&resource.context, frame.inner_width() - LABEL_WIDTH);
    let mut header = Vec::new();
    for (label, text) in [("Title", &context.title), ("Link", &context.link)] {
        let rows = text
            .iter()
            .flat_map(|text| untrusted_line(text, MAX_TEXT_CELLS, Tone::Plain).wrap(width, 4));
        header.extend(add_label(label, Tone::Dim, rows.collect()));
    }
    header.extend(add_label(
        "Host facts",
        Tone::Success,
        pack_items(facts::render_fact_items(&resource.facts, MAX_TEXT_CELLS), width),
    ));
    let notes = match context.recent.len() {
        0 => "none".into(),
        1 => "the latest; anyone may have written it".into(),
        count => format!("the latest {count}, newest first; anyone may have written them"),
    };
    if context.fields.is_empty() || !context.recent.is_empty() {
        header.extend(add_label(
            "Notes",
            Tone::Dim,
            trusted_line(notes, Tone::Plain).wrap(width, 2),
        ));
    }
    let mut lines: Vec<Line> = frame.render_rows(header).collect();
    for entry in context.fields.iter().chain(context.recent.iter().rev()) {
        lines.push(frame.render_divider(
            untrusted_line(&entry.label, 40, Tone::Plain),
            trusted_line("not trusted", Tone::Dim),
        ));
        let layout = Preview::new(&entry.text).layout(
            frame.inner_width(),
            View::Readable,
            canvas.state.layout_options.order,
        );
        let rows = 0..layout.len().min(MAX_NOTE_ROWS);
        lines.extend(rows.map(|row| {
            frame.render_row(Line::from_content_row(&layout.row(row), frame.inner_width()))
        }));
        if let Some(more @ 1..) = layout.len().checked_sub(MAX_NOTE_ROWS) {
            lines.push(frame.render_row(trusted_line(
                format!("and {} more", format_count(more, "row")),
                Tone::Caution,
            )));
        }
    }
    let name = if resource.id.is_empty() { "What it acts on" } else { &resource.id };
    let top = frame.render_top(
        untrusted_line(name, MAX_TEXT_CELLS, Tone::Strong),
        trusted_line("as it is now", Tone::Dim),
    );
    canvas.draw_page(frame, top, lines);
}

/// Draws a menu on the last free rows, so that the request stays visible above it.
pub(super) fn draw_menu(canvas: &mut Canvas, menu: &Menu) {
    let (frame, selected_index) = (canvas.frame(Tone::Focus), canvas.state.scroll_index);
    let rows = canvas.free_rows().saturating_sub(2).min(menu.items.len());
    let item = |(index, item): (usize, &String)| {
        let (mark, tone) =
            if index == selected_index { ("› ", Tone::AccentBadge) } else { ("  ", Tone::Plain) };
        let line = trusted_line(mark, tone).append_untrusted(item, frame.inner_width() - 2, tone);
        let padding = frame.inner_width() - line.width();
        line.append_repeated(' ', padding, tone)
    };
    let items =
        menu.items.iter().enumerate().skip((selected_index + 1).saturating_sub(rows)).take(rows);
    let title = untrusted_line(&menu.title, frame.max_title_width(), Tone::Strong);
    canvas.draw_at_bottom(frame.render_box(title, Line::default(), items.map(item).collect()));
}
