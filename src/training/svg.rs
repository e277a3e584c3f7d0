//! Renders a frame as SVG. Each text span is positioned at its cells, so that the grid is the same
//! in any font and the browser cannot reorder right-to-left text.

use std::fmt::Write;

use ratatui::buffer::Buffer;
use ratatui::style::Modifier;

use super::screen::{self, CellStyle, Run};
use crate::text::show;

const CELL_WIDTH: usize = 9;
const CELL_HEIGHT: usize = 20;
const BASELINE: usize = 15;
const MARGIN: usize = 16;
const FONTS: &str = "'DejaVu Sans Mono', Menlo, Consolas, 'Liberation Mono', monospace";
const BACKGROUND: &str = "#14171f";
const FOREGROUND: &str = "#dde2ec";
/// The sixteen ANSI colours.
const PALETTE: [&str; 16] = [
    "#14171f", "#ff7b85", "#7fd88f", "#f0c866", "#78a9ff", "#d69cf5", "#5fd0dd", "#c3c9d5",
    "#6b7385", "#ff9aa2", "#a3e8af", "#ffe08a", "#a0c2ff", "#e5bdfa", "#92e3ec", "#ffffff",
];

pub(super) fn render_svg(frame: &Buffer, title: &str) -> String {
    let width = usize::from(frame.area.width) * CELL_WIDTH + 2 * MARGIN;
    let height = usize::from(frame.area.height) * CELL_HEIGHT + 2 * MARGIN;
    let mut out = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img" font-family="{FONTS}" font-size="15" xml:space="preserve" style="font-variant-ligatures:none">
<title>{}</title>
<rect width="{width}" height="{height}" rx="10" fill="{BACKGROUND}"/>
"#,
        escape_xml(&show(title))
    );
    for (index, row) in screen::split_rows(frame).enumerate() {
        row.iter().for_each(|run| write_run(&mut out, run, MARGIN + index * CELL_HEIGHT));
    }
    out + "</svg>\n"
}

fn write_run(out: &mut String, run: &Run, y: usize) {
    let (mut x, has) =
        (MARGIN + run.column * CELL_WIDTH, |flag| run.style.attributes.contains(flag));
    let (foreground, background) = resolve_colours(run.style);
    let width = run.width() * CELL_WIDTH;
    if background != BACKGROUND {
        let _ = writeln!(
            out,
            r#"<g fill="{background}">{}</g>"#,
            render_rect(x, y, width, CELL_HEIGHT)
        );
    }
    let mut shapes = if has(Modifier::UNDERLINED) {
        render_rect(x, y + BASELINE + 2, width, 1)
    } else {
        String::new()
    };
    let is_same_span =
        |a: &str, b: &str| (a.is_ascii() && b.is_ascii()) || (a == b && "─━".contains(a));
    for cells in run.cells.chunk_by(|a, b| is_same_span(a.0, b.0)) {
        let text: String = cells.iter().map(|(symbol, _)| *symbol).collect();
        let width = cells.iter().map(|(_, width)| width).sum::<usize>() * CELL_WIDTH;
        shapes += &render_box_drawing(&text, x, y, width, foreground)
            .unwrap_or_else(|| render_text(&text, x, y + BASELINE, width));
        x += width;
    }
    let styles = [
        (Modifier::BOLD, r#" font-weight="bold""#),
        (Modifier::ITALIC, r#" font-style="italic""#),
        (Modifier::DIM, r#" opacity=".6""#),
    ];
    if !shapes.is_empty() {
        let styles: String =
            styles.into_iter().filter(|(flag, _)| has(*flag)).map(|(_, style)| style).collect();
        let _ = writeln!(out, r#"<g fill="{foreground}"{styles}>{shapes}</g>"#);
    }
}

/// Renders a `<text>` element for an ASCII span or a single non-ASCII symbol.
fn render_text(text: &str, x: usize, y: usize, width: usize) -> String {
    let trimmed = text.trim_matches(' ');
    if trimmed.is_empty() {
        String::new()
    } else if trimmed.is_ascii() {
        let x = x + (text.len() - text.trim_start_matches(' ').len()) * CELL_WIDTH;
        format!(
            r#"<text x="{x}" y="{y}" textLength="{}">{}</text>"#,
            trimmed.len() * CELL_WIDTH,
            escape_xml(trimmed)
        )
    } else {
        format!(
            r#"<text x="{}" y="{y}" text-anchor="middle">{}</text>"#,
            x + width / 2,
            escape_xml(trimmed)
        )
    }
}

/// Renders box-drawing characters as shapes, because font glyphs leave gaps between rows. Returns
/// `None` for other text.
fn render_box_drawing(
    text: &str,
    x: usize,
    y: usize,
    width: usize,
    foreground: &str,
) -> Option<String> {
    let (centre, middle, half_height) = (x + CELL_WIDTH / 2, y + CELL_HEIGHT / 2, CELL_HEIGHT / 2);
    let horizontal_bar =
        |from, length, weight: usize| render_rect(from, middle - weight / 2, length, weight);
    let (left, right) =
        (|weight| horizontal_bar(x, 5, weight), |weight| horizontal_bar(centre, 5, weight));
    let (up, down) =
        (render_rect(centre, y, 1, half_height + 1), render_rect(centre, middle, 1, half_height));
    let corner = |start, path| {
        format!(r#"<path d="M{centre}.5 {start}{path}" fill="none" stroke="{foreground}"/>"#)
    };
    Some(match text {
        _ if text.chars().all(|line| line == '─') => horizontal_bar(x, width, 1),
        _ if text.chars().all(|line| line == '━') => horizontal_bar(x, width, 3),
        "│" => up + &down,
        "┃" => render_rect(centre - 1, y, 3, CELL_HEIGHT),
        "▌" => render_rect(x, y, 4, CELL_HEIGHT),
        "├" => up + &down + &right(1),
        "┤" => up + &down + &left(1),
        "┕" => up + &right(3),
        "┙" => up + &left(3),
        "┍" => down + &right(3),
        "┑" => down + &left(3),
        "╭" => corner(y + CELL_HEIGHT, "v-5q0-4.5 4.5-4.5"),
        "╮" => corner(y + CELL_HEIGHT, "v-5q0-4.5-4.5-4.5"),
        "╰" => corner(y, "v6q0 4.5 4.5 4.5"),
        "╯" => corner(y, "v6q0 4.5-4.5 4.5"),
        _ => return None,
    })
}

fn render_rect(x: usize, y: usize, width: usize, height: usize) -> String {
    format!(r#"<rect x="{x}" y="{y}" width="{width}" height="{height}"/>"#)
}

/// Returns the foreground and background colours of `style`.
fn resolve_colours(style: CellStyle) -> (&'static str, &'static str) {
    let colour = |colour| match screen::to_palette_index(colour)? {
        16 => Some("#000000"),
        220 => Some("#ffd700"),
        number => PALETTE.get(usize::from(number)).copied(),
    };
    let (foreground, background) = (
        colour(style.foreground).unwrap_or(FOREGROUND),
        colour(style.background).unwrap_or(BACKGROUND),
    );
    if style.attributes.contains(Modifier::REVERSED) {
        (background, foreground)
    } else {
        (foreground, background)
    }
}

/// Escapes XML markup. The console has already replaced every character that XML forbids with a
/// token.
fn escape_xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
