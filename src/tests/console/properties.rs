//! Property tests over random content, sizes and input. A failure reports its seed.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::console::{Event, Key, Menu, ModelPane, Mouse, Scene};
use crate::kernel::Proposal;
use crate::training::{Driver, Error};
use fastrand::Rng;
use icu_properties::props::{
    BinaryProperty, DefaultIgnorableCodePoint, EnumeratedProperty, GeneralCategory,
    GeneralCategoryGroup,
};
use serde_json::json;

use super::helpers::{DriverExt, TestResult, generate_numbered_lines};
use crate::tests::support::{ASSISTANT, build_case, build_note};

/// Fragments that are valid in a note, separated by `|`.
const NOTE_FRAGMENTS: &str = "pay| |\n|\t|12|⟦|∎|а|שלום|مرحبا|中文|ｶﾞ|क्षि|\u{301}|😀|👨\u{200D}👩|\u{200B}|\u{200F}|\u{FE0F}|\u{AD}";
/// Fragments that are rejected in a note, but accepted in other fields.
const CONTROL_FRAGMENTS: &str = "\u{1B}[2J|\u{1B}]2;x\u{7}|\u{9B}|\r|\0|\u{7F}|\u{202E}|\u{2067}|\u{2028}|\u{E0067}|\u{3164}|\u{FEFF}";
const KEYS: &str = "Enter Enter Enter Esc Esc Up Down Down Left Right PgUp PgDn Home End Tab Shift-Tab Backspace \
    Delete Space Ctrl-S Ctrl-W Ctrl-U Ctrl-G a d e E c x w v t s u n / ? 1 2 3 7";

fn pick_random<'a>(rng: &mut Rng, candidates: impl Iterator<Item = &'a str>) -> &'a str {
    rng.choice(candidates.collect::<Vec<_>>()).unwrap()
}

fn generate_note_text(rng: &mut Rng) -> String {
    (0..rng.usize(1..60)).map(|_| pick_random(rng, NOTE_FRAGMENTS.split('|'))).collect()
}

fn generate_any_text(rng: &mut Rng) -> String {
    (0..rng.usize(1..40))
        .map(|_| pick_random(rng, NOTE_FRAGMENTS.split('|').chain(CONTROL_FRAGMENTS.split('|'))))
        .collect()
}

/// Creates a driver with control and hidden characters in every text field of its proposals and
/// records.
fn create_hostile_driver(seed: u64, rng: &mut Rng) -> Result<Driver, Error> {
    let mut driver = Driver::new(seed)?;
    let mut record = build_case("case-1", true);
    record["title"] = generate_any_text(rng).into();
    driver.sandbox().records().import::<Error>([Ok(serde_json::from_value(record).unwrap())])?;
    for (key, case) in
        ["case-1", "case-1", "case-612", "case-730", "case-204"].into_iter().enumerate()
    {
        let mut proposal = build_note(&key.to_string(), case, &generate_note_text(rng));
        proposal["contextHints"] = json!({"sensitivity": generate_any_text(rng), generate_any_text(rng): generate_any_text(rng)});
        proposal["rationale"] = generate_any_text(rng).into();
        proposal["modelId"] = generate_any_text(rng).into();
        driver.submit_json(ASSISTANT, proposal)?;
    }
    driver.propose_attachment(
        json!({"name": generate_any_text(rng), "labels": [generate_any_text(rng), generate_any_text(rng)]}),
    )?;
    driver.propose(ASSISTANT, Proposal::new(&generate_any_text(rng), json!({})))?;
    driver.submit_json(ASSISTANT, json!({"schemaVersion": 1, generate_any_text(rng): 1}))?;
    Ok(driver)
}

fn generate_scene(rng: &mut Rng) -> Scene {
    let has_menu = rng.u8(..4) == 0;
    let mut text = || generate_any_text(rng);
    Scene {
        has_keyboard: false,
        caption: Some(text()),
        model: Some(ModelPane {
            title: text(),
            goal: text(),
            output: text(),
            results: vec![text(), text()],
        }),
        counters: vec![(text(), 1)],
        keys: vec![(Key::Char('\u{202E}'), text())],
        menu: has_menu.then(|| Menu { title: text(), items: vec![text(), text()] }),
    }
}

fn resize_randomly(driver: &mut Driver, rng: &mut Rng) -> TestResult {
    match rng.u8(..4) {
        0 => driver.resize(rng.u16(..70), rng.u16(..18)),
        1 => driver.resize(rng.u16(60..64), rng.u16(16..20)),
        _ => driver.resize(rng.u16(60..170), rng.u16(16..50)),
    }
}

fn is_safe(c: char) -> bool {
    let category = GeneralCategory::for_char(c);
    let is_hidden = GeneralCategoryGroup::Other.contains(category)
        || GeneralCategoryGroup::Separator.contains(category)
        || DefaultIgnorableCodePoint::for_char(c);
    c == ' ' || !is_hidden
}

#[test]
fn no_input_at_any_size_panics_or_puts_a_hidden_character_on_screen() -> TestResult {
    let mut screens = BTreeSet::new();
    for seed in 0..12 {
        let rng = &mut Rng::with_seed(seed);
        let mut driver = create_hostile_driver(seed, rng)?;
        for _ in 0..200 {
            match rng.u8(..40) {
                0..3 => resize_randomly(&mut driver, rng)?,
                3 => driver.send(Event::Paste(generate_any_text(rng)))?,
                4 => driver.send(Event::Edited(Ok(generate_any_text(rng))))?,
                5 => driver.send(Event::Error(generate_any_text(rng)))?,
                6 => driver.send(Event::Scene(if rng.bool() {
                    generate_scene(rng)
                } else {
                    Scene::default()
                }))?,
                7 => driver.send(Event::Mouse(Mouse::Click(rng.u16(..200), rng.u16(..60))))?,
                8 => driver.send(Event::ReorderingOff)?,
                9 => driver.advance(Duration::from_secs(rng.u64(..400)))?,
                10..13 => driver.press("Esc Esc Esc Esc Down Enter")?,
                13..16 if driver.state().code().is_some() => {
                    driver.type_code().and_then(|()| driver.press("Enter"))?
                }
                _ => driver.press(pick_random(rng, KEYS.split_whitespace()))?,
            }
            let mut symbols = driver.buffer().content.iter().flat_map(|cell| cell.symbol().chars());
            assert_eq!(
                symbols.find(|c| !c.is_ascii_graphic() && !is_safe(*c)),
                None,
                "seed {seed}"
            );
            screens.insert(format!("{:?}", driver.state().screen()));
        }
    }
    assert!(screens.len() >= 12, "only {screens:?} were reached");
    Ok(())
}

#[test]
fn nothing_is_acknowledged_without_every_row_on_screen_and_the_code_typed_at_its_prompt()
-> TestResult {
    let (mut answered, mut refused) = (0, 0);
    for seed in 0..24 {
        let rng = &mut Rng::with_seed(seed);
        let line_count = rng.usize(1..45);
        let mut driver = Driver::new(seed)?;
        driver.note("case-509", &generate_numbered_lines(line_count))?;
        driver.press("Enter")?;
        let mut unseen: BTreeSet<usize> = (1..=line_count).collect();
        for _ in 0..50 {
            // Only content rows start at the margin, so a preview does not match.
            let text = driver.text();
            let rows: Vec<_> = text.lines().map(|row| row.trim_start_matches(['│', ' '])).collect();
            unseen.retain(|line| !rows.iter().any(|row| row.starts_with(&format!("Line {line}."))));
            match (driver.state().code().map(str::to_owned), rng.u8(..10)) {
                (Some(code), 0..3) => {
                    assert_eq!(unseen, BTreeSet::new(), "seed {seed}");
                    driver.press("Esc a")?;
                    driver.type_text(&format!("{code}\n"))?;
                    answered += driver.effect_count();
                    break;
                }
                (Some(code), 3..5) => driver.send(Event::Paste(format!("{code}\r")))?,
                (_, 5) => resize_randomly(&mut driver, rng)?,
                _ => driver.press(pick_random(
                    rng,
                    "a a a Enter Up Down PgDn PgDn PgUp Home End x t 7 c Esc".split(' '),
                ))?,
            }
            refused += usize::from(driver.text().contains("Not yet"));
            assert_eq!(driver.effect_count(), 0, "seed {seed}");
        }
    }
    assert!(answered >= 5 && refused >= 5, "{answered} answered and {refused} refused");
    Ok(())
}
