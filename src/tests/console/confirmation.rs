//! The prompt for `@confirm("key")`, and its guards against accidental answers.

use std::time::Duration;

use crate::console::{Event, Key, Screen};
use crate::training::{Driver, Error};

use super::helpers::{DriverExt, TestResult, generate_numbered_lines};

const PROMPT: &str = "Press Enter to acknowledge";

fn open_key_review(text: &str) -> Result<Driver, Error> {
    let mut driver = Driver::new(1)?;
    let outcome = "@outcome(\"AcknowledgmentRequired\")";
    driver.edit_file(
        "policy/case.add-note.cedar",
        outcome,
        &format!("{outcome} @confirm(\"key\")"),
    )?;
    driver.note("case-509", text)?;
    driver.press("Enter")?;
    Ok(driver)
}

fn press_after(driver: &mut Driver, delay_millis: u64, key: Key) -> TestResult {
    driver.advance(Duration::from_millis(delay_millis))?;
    driver.send(Event::Key(key))
}

#[test]
fn a_and_enter_acknowledge_and_the_evidence_names_the_method() -> TestResult {
    let mut driver = open_key_review("Refund approved.")?;
    driver.press("Enter Enter")?;
    assert_eq!(driver.effect_count(), 0);
    driver.press("a")?;
    driver.assert_contains(&[PROMPT]);
    driver.press("Enter")?;
    assert_eq!(driver.effect_count(), 1);
    driver.resize(120, 50)?;
    driver.press("3")?;
    driver.assert_contains(&["confirmed by key"]);
    Ok(())
}

#[test]
fn unread_rows_or_a_prompt_that_is_not_displayed_prevent_the_answer() -> TestResult {
    let mut driver = open_key_review(&generate_numbered_lines(60))?;
    driver.press("a Enter")?;
    driver.assert_contains(&["is unread"]);
    driver.scroll_to_end()?;
    driver.press("a")?;
    driver.resize(30, 8)?;
    driver.press("Enter")?;
    assert_eq!(driver.effect_count(), 0);
    Ok(())
}

#[test]
fn an_enter_that_is_typed_ahead_and_then_held_does_not_acknowledge() -> TestResult {
    for first_delay in [0, 30, 149] {
        let mut driver = open_key_review("Refund approved.")?;
        driver.press("a")?;
        for delay in [first_delay, 660, 30, 30, 30, 30, 30, 30] {
            press_after(&mut driver, delay, Key::Enter)?;
        }
        driver.assert_contains(&["Enter came too soon. Nothing ran."]);
        assert_eq!(driver.effect_count(), 0);
    }
    Ok(())
}

#[test]
fn an_enter_during_the_repeats_of_a_does_not_acknowledge() -> TestResult {
    let mut driver = open_key_review("Refund approved.")?;
    (0..20).try_for_each(|_| press_after(&mut driver, 30, Key::Char('a')))?;
    driver.assert_contains(&[PROMPT]);
    press_after(&mut driver, 30, Key::Enter)?;
    assert_eq!(driver.effect_count(), 0);
    Ok(())
}

#[test]
fn an_enter_that_may_have_been_buffered_since_before_the_prompt_does_not_acknowledge() -> TestResult
{
    for (stall_millis, expected_effect_count) in [(900, 0), (500, 1)] {
        let mut driver = open_key_review("Refund approved.")?;
        driver.press("a")?;
        driver.advance(Duration::from_secs(1))?;
        driver.send(Event::Stalled(Duration::from_millis(stall_millis)))?;
        driver.send(Event::Key(Key::Enter))?;
        assert_eq!(driver.effect_count(), expected_effect_count);
    }
    Ok(())
}

#[test]
fn a_paste_or_stray_text_closes_the_prompt() -> TestResult {
    for event in [Event::Paste("\r".into()), Event::Key(Key::Char('t')), Event::Key(Key::Ctrl('j'))]
    {
        let mut driver = open_key_review("Refund approved.")?;
        driver.press("a")?;
        driver.advance(Duration::from_secs(1))?;
        driver.send(event)?;
        driver.press("Enter")?;
        assert_eq!((driver.state().screen(), driver.effect_count()), (Screen::Review, 0));
    }
    Ok(())
}

#[test]
fn the_prompt_does_not_carry_over_to_the_next_request() -> TestResult {
    let mut driver = open_key_review("The first.")?;
    driver.note("case-509", "The second.")?;
    driver.press("a Enter Enter Right Enter Enter")?;
    driver.assert_contains(&["The second."]);
    assert_eq!(driver.effect_count(), 1);
    driver.press("a Enter")?;
    assert_eq!(driver.effect_count(), 2);
    Ok(())
}

#[test]
fn a_stale_answer_asks_again_for_the_code() -> TestResult {
    let mut driver = open_key_review("Refund approved.")?;
    driver.set_fact("case-509", "state", "Open")?;
    driver.press("a Enter Enter")?;
    driver.assert_contains(&["Stale"]);
    driver.press("a Enter")?;
    assert_eq!((driver.state().code().map(str::len), driver.effect_count()), (Some(4), 0));
    Ok(())
}

#[test]
fn the_code_is_required_if_enter_also_opens_the_prompt() -> TestResult {
    let mut driver = open_key_review("Refund approved.")?;
    driver.settings(toml::from_str("keys = { acknowledge = [\"Enter\"] }").unwrap())?;
    driver.press("Enter Enter Enter Enter")?;
    assert_eq!((driver.state().code().map(str::len), driver.effect_count()), (Some(4), 0));
    Ok(())
}

#[test]
fn the_prompt_closes_when_its_challenge_expires() -> TestResult {
    let mut driver = open_key_review("Refund approved.")?;
    driver.press("a")?;
    driver.advance(Duration::from_secs(301))?;
    driver.press("Enter")?;
    assert_eq!(driver.effect_count(), 0);
    driver.assert_contains(&["The prompt lapsed. Nothing ran. Press a again."]);
    driver.press("a Enter")?;
    assert_eq!(driver.effect_count(), 1);
    Ok(())
}
