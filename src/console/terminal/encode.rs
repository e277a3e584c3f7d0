//! Encodes the difference between two frames as escape sequences.
//!
//! Ratatui's backend sends a separate sequence for each attribute, and moves the cursor over every
//! unchanged space. This encoder sends one sequence for each change of style, and rewrites short
//! gaps.

use std::io::{self, Write};

use ratatui::buffer::{Buffer, Cell};
use ratatui::style::{Color, Modifier};

/// The longest run of unchanged cells that is rewritten, because moving the cursor takes more bytes.
const MAX_GAP_CELLS: u16 = 6;

const MODIFIER_CODES: [(Modifier, u8); 9] = [
    (Modifier::BOLD, 1),
    (Modifier::DIM, 2),
    (Modifier::ITALIC, 3),
    (Modifier::UNDERLINED, 4),
    (Modifier::SLOW_BLINK, 5),
    (Modifier::RAPID_BLINK, 6),
    (Modifier::REVERSED, 7),
    (Modifier::HIDDEN, 8),
    (Modifier::CROSSED_OUT, 9),
];

/// A cell's foreground, background and modifiers.
type CellStyle = (Color, Color, Modifier);

const DEFAULT_STYLE: CellStyle = (Color::Reset, Color::Reset, Modifier::empty());

fn get_style(cell: &Cell) -> CellStyle {
    (cell.fg, cell.bg, cell.modifier)
}

/// Appends to `output` the bytes that turn a screen showing `previous` into `next`. The terminal has
/// the default style before and after them.
pub(super) fn encode_changes(
    previous: &Buffer,
    next: &Buffer,
    output: &mut Vec<u8>,
) -> io::Result<()> {
    let (mut style, mut last_position) = (DEFAULT_STYLE, None);
    for (x, y, cell) in previous.diff(next) {
        let get_cells = |start: u16| (start..x).filter_map(|column| next.cell((column, y)));
        // A gap must also follow an ASCII cell, because terminals disagree on other widths.
        let can_rewrite_gap = |last_x: u16| {
            x - last_x - 1 <= MAX_GAP_CELLS
                && get_cells(last_x)
                    .all(|cell| cell.symbol().len() == 1 && get_style(cell) == style)
        };
        match last_position.replace((x, y)).filter(|&(last_x, last_y)| last_y == y && last_x < x) {
            Some((last_x, _)) if last_x + 1 == x => {}
            Some((last_x, _)) if can_rewrite_gap(last_x) => {
                output.extend(get_cells(last_x + 1).flat_map(|cell| cell.symbol().bytes()));
            }
            Some(_) => write!(output, "\x1B[{}G", x + 1)?,
            None => write!(output, "\x1B[{};{}H", y + 1, x + 1)?,
        }
        if get_style(cell) != style {
            style = get_style(cell);
            encode_style(style, output)?;
        }
        output.extend_from_slice(cell.symbol().as_bytes());
    }
    if style == DEFAULT_STYLE { Ok(()) } else { encode_style(DEFAULT_STYLE, output) }
}

/// Appends one SGR sequence that resets every attribute and then sets those of the given style.
fn encode_style(
    (foreground, background, modifiers): CellStyle,
    output: &mut Vec<u8>,
) -> io::Result<()> {
    output.extend_from_slice(b"\x1B[0");
    for (_, code) in MODIFIER_CODES.iter().filter(|(modifier, _)| modifiers.contains(*modifier)) {
        output.extend([b';', b'0' + code]);
    }
    encode_color(38, foreground, output)?;
    encode_color(48, background, output)?;
    output.write_all(b"m")
}

/// Appends the SGR `parameter` (38 or 48) with `color`. A named color is sent by its palette index,
/// which terminals do not brighten in bold text.
fn encode_color(parameter: u8, color: Color, output: &mut Vec<u8>) -> io::Result<()> {
    let index = match color {
        Color::Reset => return Ok(()),
        Color::Rgb(red, green, blue) => {
            return write!(output, ";{parameter};2;{red};{green};{blue}");
        }
        Color::Indexed(index) => index,
        Color::Black => 0,
        Color::Red => 1,
        Color::Green => 2,
        Color::Yellow => 3,
        Color::Blue => 4,
        Color::Magenta => 5,
        Color::Cyan => 6,
        Color::Gray => 7,
        Color::DarkGray => 8,
        Color::LightRed => 9,
        Color::LightGreen => 10,
        Color::LightYellow => 11,
        Color::LightBlue => 12,
        Color::LightMagenta => 13,
        Color::LightCyan => 14,
        Color::White => 15,
    };
    write!(output, ";{parameter};5;{index}")
}

#[cfg(test)]
mod tests {
    use ratatui::backend::{Backend, CrosstermBackend};

    use super::*;
    use crate::training::{Driver, Error};

    fn describe_cells(emulator: &vt100::Parser) -> Vec<String> {
        let describe = |index: u16| {
            let cell = emulator.screen().cell(index / 80, index % 80).unwrap();
            let modifiers =
                [cell.bold(), cell.dim(), cell.italic(), cell.underline(), cell.inverse()];
            format!("{:?}", (cell.contents().trim(), cell.fgcolor(), cell.bgcolor(), modifiers))
        };
        (0..80 * 24).map(describe).collect()
    }

    #[test]
    fn the_screen_equals_that_of_the_ratatui_backend_with_fewer_bytes() -> Result<(), Error> {
        let mut driver = Driver::new(1)?;
        for text in
            ["A plain note of a few words.", "顧客 a 顧 b p\u{430}ypal\u{200B} e\u{323}\u{301} £5"]
        {
            driver.note("case-509", text)?;
        }
        let (rows, columns) = (24.try_into().unwrap(), 80.try_into().unwrap());
        let [mut actual, mut expected] = [(); 2].map(|()| vt100::Parser::new(rows, columns, 0));
        let (mut actual_byte_count, mut expected_byte_count) = (0, 0);
        let mut previous = Buffer::empty(driver.buffer().area);
        for key in "Home Down Enter x x a Esc c Esc 3 Left ? Esc 2 n".split(' ') {
            driver.press(key)?;
            let (mut bytes, mut reference_bytes) = (Vec::new(), Vec::new());
            encode_changes(&previous, driver.buffer(), &mut bytes).unwrap();
            let changes = previous.diff(driver.buffer());
            CrosstermBackend::new(&mut reference_bytes).draw(changes.into_iter()).unwrap();
            actual.process(&bytes);
            expected.process(&reference_bytes);
            assert_eq!(describe_cells(&actual), describe_cells(&expected), "after {key}");
            actual_byte_count += bytes.len();
            expected_byte_count += reference_bytes.len();
            previous = driver.buffer().clone();
        }
        assert!(actual_byte_count * 10 < expected_byte_count * 9);
        Ok(())
    }
}
