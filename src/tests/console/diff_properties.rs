//! Property tests of diffs, which read only the screen's cells. A failure reports its seed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use fastrand::Rng;
use ratatui::style::Modifier;
use regex::Regex;

use super::diffs::{create_driver, propose_write};
use super::helpers::{DriverExt, TestResult};
use crate::console::Screen;
use crate::training::{Driver, Error};

/// Fragments of a line, separated by `¦`. Some imitate a gutter, a fold or a marker.
const FRAGMENTS: &str = "pay¦ ¦ ¦  ¦\t¦12¦x = 1;¦-¦+¦ 3 + │ ¦ 3 - | ¦┈ 5 unchanged lines¦↵¦∎¦⟦¦<LF>¦\\¦~¦\r¦\u{200B}¦\u{202E}¦\u{A0}¦é¦\u{301}¦中文¦😀";

static POSITION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"rows (\d+)–(\d+) of (\d+)").unwrap());
static GUTTER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^ +(\d*) ([-+ ]) [│|] ?").unwrap());
static FOLD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^ +[┈.]+ (\d+) unchanged (line|character)").unwrap());
static LABEL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^ +([-+ ]) (?:removed|added|unchanged), from line (\d+)").unwrap()
});

fn generate_line(rng: &mut Rng, has_right_to_left: bool) -> String {
    let fragments: Vec<_> =
        FRAGMENTS.split('¦').chain(has_right_to_left.then_some("שלום")).collect();
    let count = if rng.u8(..15) == 0 { rng.usize(150..400) } else { rng.usize(..12) };
    (0..count).map(|_| *rng.choice(&fragments).unwrap()).collect::<String>() + "\n"
}

/// Returns a text, and a copy with a few lines or characters inserted, removed or replaced.
fn generate_texts(rng: &mut Rng, has_right_to_left: bool) -> (String, String) {
    let old: Vec<_> = (0..rng.usize(..40)).map(|_| generate_line(rng, has_right_to_left)).collect();
    let mut new = String::new();
    for line in &old {
        match rng.u8(..if line.len() > 400 { 5 } else { 30 }) {
            0 => {}
            1 => new.extend([line.clone(), generate_line(rng, has_right_to_left)]),
            2..5 => {
                let mut characters: Vec<char> = line.chars().collect();
                for _ in 0..rng.usize(1..4) {
                    let index = rng.usize(..characters.len());
                    characters[index] =
                        rng.choice(['7', ' ', '\n', '\u{301}', '\u{200B}']).unwrap();
                }
                new.extend(characters);
            }
            _ => new.push_str(line),
        }
    }
    let mut texts = (old.concat(), new);
    for text in [&mut texts.0, &mut texts.1] {
        if rng.u8(..4) == 0 {
            text.pop();
        }
    }
    texts
}

/// Pages through the content, and returns each of its rows without the borders.
fn read_content_rows(driver: &mut Driver) -> Result<Vec<String>, Error> {
    let mut rows = BTreeMap::new();
    driver.press("Home")?;
    loop {
        let buffer = driver.buffer();
        let screen: Vec<_> = buffer.content.chunks(buffer.area.width.into()).collect();
        let join_cells = |cells: &[ratatui::buffer::Cell]| -> String {
            cells
                .iter()
                .filter(|cell| !cell.modifier.contains(Modifier::HIDDEN))
                .map(|cell| cell.symbol())
                .collect()
        };
        let find_rule = |y: usize| screen[y].iter().position(|cell| cell.symbol() == "━");
        let rules: Vec<_> = (0..screen.len()).filter(|y| find_rule(*y).is_some()).collect();
        let bottom = join_cells(screen[rules[1]]);
        let [first, last, total] = POSITION
            .captures(&bottom)
            .unwrap()
            .extract()
            .1
            .map(|number| number.parse::<usize>().unwrap());
        let left = find_rule(rules[0]).unwrap();
        let has_sides = left > 0 && screen[rules[0]][left - 1].symbol() == "┍";
        let columns = if has_sides { left..screen[0].len() - 1 } else { 0..screen[0].len() };
        let visible =
            screen[rules[0] + 1..rules[1]].iter().map(|cells| join_cells(&cells[columns.clone()]));
        rows.extend((first..=last).zip(visible.filter(|row| !row.trim().is_empty())));
        if last == total {
            assert_eq!(rows.len(), total);
            return Ok(rows.into_values().collect());
        }
        driver.press("PgDn")?;
    }
}

/// Decodes `cells` up to the marker that ends the row. Returns the text, and the remaining cells.
fn decode_text(cells: &str, is_exact: bool) -> (String, &str) {
    let [open, close, space, wrap, line_end, end] = match is_exact {
        true => ["<", ">", "~", "\\", "<LF>", "<END>"],
        false => ["⟦", "⟧", "␣", "↴", "↵", "∎"],
    };
    let (mut text, mut rest) = (String::new(), cells);
    loop {
        for (marker, suffix) in [(wrap, ""), (line_end, "\n"), (end, "\0")] {
            if let Some(rest) = rest.strip_prefix(marker) {
                return (text + suffix, rest);
            }
        }
        let character;
        (character, rest) = if let Some(token) = rest.strip_prefix(open) {
            let (name, rest) = token.split_once(close).unwrap();
            let character = match name {
                "TAB" => '\t',
                "CR" => '\r',
                "ZWSP" => '\u{200B}',
                "RLO" => '\u{202E}',
                "NBSP" => '\u{A0}',
                _ => char::from_u32(
                    u32::from_str_radix(name.split_once("U+").unwrap().1, 16).unwrap(),
                )
                .unwrap(),
            };
            (character, rest)
        } else if let Some(rest) = rest.strip_prefix(space) {
            (' ', rest)
        } else {
            let mut characters = rest.chars();
            (characters.next().expect("a row has no marker"), characters.as_str())
        };
        text.push(character);
    }
}

/// Applies rows to an old text. NUL stands for the end marker.
struct Patcher {
    old: String,
    remaining: String,
    output: String,
}

impl Patcher {
    fn copy_bytes(&mut self, length: usize) {
        self.output.extend(self.remaining.drain(..length));
    }

    fn copy_lines(&mut self, count: usize) {
        self.copy_bytes(self.remaining.split_inclusive('\n').take(count).map(str::len).sum());
    }

    /// Checks the line number of a row. The fold at the start of a text may have no row of its own.
    fn check_line_number(&mut self, sign: &str, number: &str, is_old_column: bool) {
        let Ok(number) = number.parse::<usize>() else { return };
        if self.output.is_empty() && self.remaining == self.old {
            self.copy_lines(number - 1);
        }
        let count_lines = |text: &str| text.matches('\n').count();
        let expected = match sign == "-" || is_old_column {
            true => count_lines(&self.old) - count_lines(&self.remaining),
            false => count_lines(&self.output),
        };
        assert_eq!(number, expected + 1);
    }

    fn apply_text(&mut self, sign: &str, text: &str) {
        if sign != "+" {
            self.remaining =
                self.remaining.strip_prefix(text).expect("a row is not in the old text").into();
        }
        if sign != "-" {
            self.output.push_str(text);
        }
    }
}

/// Applies the diff in `rows` to `old`, and adds the kinds of row that it met to `row_kinds`.
fn apply_rows(
    old: &str,
    rows: &[String],
    is_exact: bool,
    row_kinds: &mut BTreeSet<String>,
) -> String {
    let old = format!("{old}\0");
    let mut patcher = Patcher { remaining: old.clone(), old, output: String::new() };
    let mut label_sign = "";
    for row in rows {
        let mut cells = Vec::new();
        let mut rest = row.as_str();
        while let Some(gutter) = GUTTER.captures(rest) {
            let (whole, [number, sign]) = gutter.extract();
            rest = rest.strip_prefix(whole).unwrap();
            // Text never starts with a blank, so this is the empty side of a side-by-side row.
            if !rest.is_empty() && !rest.starts_with(' ') {
                let text;
                (text, rest) = decode_text(rest, is_exact);
                cells.push((number, sign, text));
            }
        }
        if let [(old_number, " ", old_text), (_, " ", new_text)] = &cells[..] {
            assert_eq!(old_text, new_text);
            patcher.check_line_number(" ", old_number, true);
            row_kinds.insert("side by side".into());
            cells.remove(0);
        }
        for (number, sign, text) in &cells {
            patcher.check_line_number(sign, number, false);
            patcher.apply_text(sign, text);
        }
        if let Some((_, [count, unit])) = FOLD.captures(row).map(|fold| fold.extract()) {
            let count = count.parse().unwrap();
            match unit {
                "line" => patcher.copy_lines(count),
                _ => patcher
                    .copy_bytes(patcher.remaining.chars().take(count).map(char::len_utf8).sum()),
            }
            row_kinds.insert(unit.into());
        } else if let Some((_, [sign, number])) = LABEL.captures(row).map(|label| label.extract()) {
            patcher.check_line_number(sign, number, false);
            label_sign = sign;
            row_kinds.insert("label".into());
        } else if !row.starts_with(' ') {
            patcher.apply_text(label_sign, &decode_text(row, is_exact).0);
        }
    }
    patcher.output + &patcher.remaining
}

#[test]
fn the_diff_on_screen_applied_to_the_old_text_gives_the_content_at_every_width() -> TestResult {
    let mut row_kinds = BTreeSet::new();
    let mut driver = create_driver()?;
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed.into());
        let (old, new) = generate_texts(rng, seed % 5 == 0);
        propose_write(&mut driver, &format!("file-{seed}"), &old, &new)?;
        // On a narrow screen, the remark about unread rows can displace the row numbers.
        driver.scroll_to_end()?;
        for width in [60 + seed, 120 + seed] {
            driver.resize(width, rng.u16(24..40))?;
            for is_exact in [false, true] {
                let rows = read_content_rows(&mut driver)?;
                let context = format!("seed {seed}, width {width}:\n{}", rows.join("\n"));
                println!("{context}");
                assert!(!is_exact || rows.iter().all(|row| row.is_ascii()), "{context}");
                assert_eq!(
                    apply_rows(&old, &rows, is_exact, &mut row_kinds),
                    format!("{new}\0"),
                    "{context}"
                );
                driver.press(if rng.u8(..6) == 0 { "z x" } else { "x" })?;
            }
        }
        driver.press("d Enter")?;
    }
    assert_eq!(Vec::from_iter(row_kinds), ["character", "label", "line", "side by side"]);
    Ok(())
}

#[test]
fn nothing_is_acknowledged_with_a_changed_row_unseen() -> TestResult {
    let (mut answered_count, mut refused_count) = (0, 0);
    for seed in 0..24 {
        let rng = &mut Rng::with_seed(seed);
        let (mut old, mut new, mut unseen) = (String::new(), String::new(), BTreeSet::new());
        for index in 0..rng.usize(20..70) {
            let prefix = if seed % 4 == 0 { "ש " } else { "" };
            let sides = rng.u8(..16);
            for (text, name, is_changed) in
                [(&mut old, "old", sides < 3), (&mut new, "new", (1..4).contains(&sides))]
            {
                if is_changed {
                    // A line can wrap, so both of its ends must be seen.
                    let words = [format!("{name}{index}start"), format!("{name}{index}end")];
                    *text +=
                        &format!("{} {}{}\n", words[0], "word ".repeat(rng.usize(..20)), words[1]);
                    unseen.extend(words);
                } else if sides >= 4 {
                    *text += &format!("{prefix}same {index}\n");
                }
            }
        }
        let mut driver = create_driver()?;
        propose_write(&mut driver, "plan", &old, &new)?;
        for _ in 0..120 {
            let text = driver.text();
            unseen.retain(|word| !text.contains(word));
            refused_count += usize::from(text.contains("Not yet"));
            match (driver.state().screen(), rng.u8(..12)) {
                (Screen::Code, _) => {
                    assert_eq!(unseen, BTreeSet::new(), "seed {seed}");
                    driver.type_code()?;
                    driver.press("Enter")?;
                    answered_count += driver.effect_count();
                    break;
                }
                (Screen::Search, _) => {
                    driver.press(rng.choice(["1", "e", "Down", "Enter", "Enter"]).unwrap())?
                }
                (_, 0) => driver.resize(rng.u16(60..180), rng.u16(20..30))?,
                _ => {
                    let keys = [
                        "a", "a", "a", "Up", "Down", "PgDn", "PgDn", "PgDn", "PgUp", "Home", "End",
                        "x", "z", "v", "/", "N",
                    ];
                    driver.press(rng.choice(keys).unwrap())?;
                }
            }
        }
    }
    assert!(
        answered_count >= 8 && refused_count >= 8,
        "{answered_count} answered, {refused_count} refused"
    );
    Ok(())
}
