//! Word editing, digits of other scripts, and the hint for an unbound key.

use crate::console::{Event, Key, Screen};
use crate::training::Driver;

use super::helpers::{DriverExt, TestResult, open_review};

#[test]
fn word_and_line_keys_edit_every_text_field() -> TestResult {
    let cases = [
        ("Alt-Backspace +", "one twö-+"),
        ("Ctrl-W +", "one +"),
        ("Alt-b Ctrl-Left +", "one +twö-три"),
        ("Ctrl-A Alt-f Ctrl-Right +", "one twö+-три"),
        ("Home Alt-d Ctrl-Delete +", "+-три"),
        ("Ctrl-B Ctrl-B Ctrl-F Ctrl-D +", "one twö-тр+"),
        ("Ctrl-W Ctrl-A Ctrl-Y Ctrl-K +", "twö-три+"),
        ("Alt-q Alt-E +", "one twö-три+"),
    ];
    for (opening_keys, screen) in
        [("d", Screen::Decline), ("e Ctrl-U", Screen::Form), ("Esc /", Screen::Filter)]
    {
        let (mut driver, _) = open_review("Refund approved.")?;
        driver.press(opening_keys)?;
        for (keys, expected) in cases {
            driver.send(Event::Paste("one twö-три".into()))?;
            driver.press(keys)?;
            driver.assert_contains(&[expected]);
            assert_eq!(driver.state().screen(), screen);
            driver.press("Ctrl-E Ctrl-U")?;
        }
    }
    Ok(())
}

#[test]
fn the_code_is_accepted_in_the_digits_of_any_script_also_when_committed_at_once() -> TestResult {
    for zero in ['０', '٠', '۰', '०', '๐'] {
        let (mut driver, _) = open_review("Refund approved.")?;
        driver.press("a Backspace")?;
        for digit in driver.state().code().unwrap().to_owned().chars() {
            let translated = char::from_u32(u32::from(zero) + digit.to_digit(10).unwrap());
            driver.send(Event::Key(Key::Char(translated.unwrap())))?;
        }
        driver.press("Enter")?;
        assert_eq!(driver.effect_count(), 1, "with the digits from {zero}");
    }
    Ok(())
}

#[test]
fn a_key_that_is_not_a_decimal_digit_is_not_part_of_the_code_and_gets_a_hint() -> TestResult {
    let (mut driver, _) = open_review("Refund approved.")?;
    driver.press("a")?;
    for key in ["²", "①", "é", "/", ":", "四"] {
        driver.press(key)?;
        driver.assert_contains(&["does nothing here. Type the digits", "____"]);
    }
    Ok(())
}

#[test]
fn an_unbound_key_gets_a_hint_until_the_next_key() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.press("~")?;
    driver.assert_contains(&["`~` does nothing here. ? lists the keys."]);
    driver.press("ф")?;
    driver.assert_contains(&["`ф` does nothing here. Switch to a Latin keyboard layout."]);
    driver.press("Alt-q")?;
    driver.assert_contains(&["`Alt-q` does nothing here."]);
    driver.press("２")?;
    driver.assert_not_contains("does nothing");
    assert_eq!(driver.state().screen(), Screen::History);
    Ok(())
}

#[test]
fn an_empty_history_has_no_hint_for_an_unbound_action() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.settings(toml::from_str("keys = { decline = [\"r\"] }").unwrap())?;
    driver.press("2")?;
    driver.assert_contains(&["Reads are hidden unless op: names one."]);
    Ok(())
}
