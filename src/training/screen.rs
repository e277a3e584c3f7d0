//! Splits a frame into runs of cells with the same style. Snapshots, SVG images and asciicasts are
//! built from these runs.

use std::fmt::Write;

use ratatui::buffer::{Buffer, Cell};
use ratatui::style::{Color, Modifier};
use unicode_width::UnicodeWidthStr;

/// The maximum number of a run's characters that a snapshot's style line quotes.
const MAX_EXCERPT_CHARS: usize = 16;

/// Each attribute with its name and its SGR code.
pub(super) const ATTRIBUTES: [(Modifier, &str, u8); 5] = [
    (Modifier::BOLD, "bold", 1),
    (Modifier::DIM, "dim", 2),
    (Modifier::ITALIC, "italic", 3),
    (Modifier::UNDERLINED, "underlined", 4),
    (Modifier::REVERSED, "reversed", 7),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CellStyle {
    pub foreground: Color,
    pub background: Color,
    pub attributes: Modifier,
}

/// Adjacent cells with the same style.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Run<'a> {
    pub column: usize,
    pub style: CellStyle,
    /// Each symbol with its width.
    pub cells: Vec<(&'a str, usize)>,
}

impl CellStyle {
    fn name(self) -> String {
        let colour = |prefix, colour: Color| match colour {
            Color::Reset => None,
            Color::Indexed(number) => Some(format!("{prefix}color{number}")),
            named => Some(format!("{prefix}{named}").to_lowercase()),
        };
        let attributes = ATTRIBUTES.iter().filter(|(flag, ..)| self.attributes.contains(*flag));
        let colours = colour("", self.foreground).into_iter().chain(colour("on ", self.background));
        attributes
            .map(|(_, name, _)| (*name).to_owned())
            .chain(colours)
            .collect::<Vec<_>>()
            .join(" ")
    }
}

impl Run<'_> {
    pub fn text(&self) -> String {
        self.cells.iter().map(|(symbol, _)| *symbol).collect()
    }

    pub fn width(&self) -> usize {
        self.cells.iter().map(|(_, width)| width).sum()
    }
}

pub(super) fn split_rows(frame: &Buffer) -> impl Iterator<Item = Vec<Run<'_>>> {
    frame.content.chunks(usize::from(frame.area.width).max(1)).map(split_runs)
}

fn split_runs(row: &[Cell]) -> Vec<Run<'_>> {
    let (mut runs, mut column) = (Vec::<Run>::new(), 0);
    // A wide character covers the next cell, so advance by the symbol's width.
    while let Some(cell) = row.get(column) {
        let style =
            CellStyle { foreground: cell.fg, background: cell.bg, attributes: cell.modifier };
        let symbol = (cell.symbol(), cell.symbol().width().max(1));
        match runs.last_mut() {
            Some(run) if run.style == style => run.cells.push(symbol),
            _ => runs.push(Run { column, style, cells: vec![symbol] }),
        }
        column += symbol.1;
    }
    runs
}

/// Returns the frame's text, one line for each row, without trailing spaces.
pub(super) fn to_plain_text(frame: &Buffer) -> String {
    let line = |row: Vec<Run>| {
        row.iter().map(Run::text).collect::<String>().trim_end_matches(' ').to_owned()
    };
    split_rows(frame).map(|row| line(row) + "\n").collect()
}

/// Returns the frame's text, and then a line for each styled row that lists each run's columns,
/// style and first characters.
pub(super) fn to_styled_text(frame: &Buffer) -> String {
    let mut out = to_plain_text(frame) + "--- styles\n";
    for (index, row) in split_rows(frame).enumerate() {
        let styles: Vec<String> = row.iter().filter_map(describe_run).collect();
        if !styles.is_empty() {
            let _ = writeln!(out, "{:>2}: {}", index + 1, styles.join(", "));
        }
    }
    out
}

fn describe_run(run: &Run) -> Option<String> {
    let name = Some(run.style.name()).filter(|name| !name.is_empty())?;
    let excerpt: String =
        run.text().trim_matches([' ', '─']).chars().take(MAX_EXCERPT_CHARS).collect();
    let quoted = if excerpt.is_empty() { excerpt } else { format!(" «{excerpt}»") };
    Some(format!("{}-{} {name}{quoted}", run.column + 1, run.column + run.width()))
}

/// Returns the index of `colour` in the terminal palette, or `None` for the default colour.
pub(super) fn to_palette_index(colour: Color) -> Option<u8> {
    use Color::*;
    if let Indexed(number) = colour {
        return Some(number);
    }
    let dark = [Black, Red, Green, Yellow, Blue, Magenta, Cyan, Gray];
    let light =
        [DarkGray, LightRed, LightGreen, LightYellow, LightBlue, LightMagenta, LightCyan, White];
    (0..)
        .zip(dark.into_iter().chain(light))
        .find(|(_, candidate)| *candidate == colour)
        .map(|(number, _)| number)
}

/// Wraps space-separated `words` into rows of at most `columns` cells. A longer word gets its own
/// row.
pub(super) fn wrap_words<W: AsRef<str>>(
    words: impl IntoIterator<Item = W>,
    columns: usize,
) -> Vec<Vec<W>> {
    let (mut rows, mut used) = (Vec::<Vec<W>>::new(), 0);
    for word in words {
        let width = word.as_ref().width();
        match rows.last_mut().filter(|_| used + 1 + width <= columns) {
            Some(row) => {
                row.push(word);
                used += 1 + width;
            }
            None => {
                rows.push(vec![word]);
                used = width;
            }
        }
    }
    rows
}
