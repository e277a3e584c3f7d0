//! The lists, the forms and the settings.

use std::time::Duration;

use crate::console::{Command, Event, Screen, Settings};
use crate::gateway::Client;
use crate::kernel::Status;
use crate::training::{Driver, Error};

use super::helpers::{DriverExt, TestResult, open_review};
use crate::tests::support::{ANALYST, ASSISTANT, SUPERVISOR, build_note};

/// Creates a queue of `length` notes on `case-509`, with the texts `Note 1.`, `Note 2.` and so on.
fn create_queue(length: usize) -> Result<Driver, Error> {
    let mut driver = Driver::new(1)?;
    let client = driver.sandbox().client(ASSISTANT)?;
    for number in 1..=length {
        let proposal = build_note(&format!("key-{number}"), "case-509", &format!("Note {number}."));
        drop(client.submit(crate::kernel::Proposal::from_json(proposal)));
    }
    driver.refresh()?;
    Ok(driver)
}

#[test]
fn an_empty_queue_shows_help_and_the_first_request_is_selected_but_not_opened() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.assert_contains(&["The queue is empty", "n writes a note"]);
    driver.note("case-509", "The first.")?;
    assert!(driver.selected_row().contains("The first."));
    assert_eq!(driver.state().screen(), Screen::Queue);
    Ok(())
}

#[test]
fn a_row_shows_age_remaining_time_warnings_and_continuation() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.note("case-509", "Hid\u{200B}den.")?;
    driver.note("case-730", "Later.")?;
    driver.advance(Duration::from_hours(90))?;
    let row = driver.selected_row();
    assert!(row.contains("!1  Hid⟦ZWSP⟧den.") && row.contains("90h   5h"), "{row}");
    driver.assert_contains(&["deferred", "Later. · awaits case"]);
    driver.resize(160, 48)?;
    driver.assert_contains(&["awaits case classification · Later."]);
    Ok(())
}

#[test]
fn the_selection_is_stable_when_rows_are_added_or_removed_above_it() -> TestResult {
    let mut driver = create_queue(3)?;
    driver.press("s Down")?;
    assert!(driver.selected_row().contains("Note 2."));
    let arrival = driver.note("case-509", "An arrival.")?;
    assert!(driver.selected_row().contains("Note 2."));
    let id = driver.expect_outcome(arrival).request_id;
    drop(driver.sandbox().client(ASSISTANT)?.withdraw(id));
    driver.refresh()?;
    driver.press("Enter")?;
    driver.assert_contains(&["Note 2.∎"]);
    Ok(())
}

#[test]
fn letters_typed_as_a_request_arrives_stay_in_their_field() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.press("n")?;
    driver.type_text("case-204\n\nHalf ")?;
    let sent = driver.note("case-509", "An arrival.")?;
    driver.type_text("\nad\n1234\n")?;
    assert_eq!((driver.state().screen(), driver.get_status(sent)), (Screen::Form, Status::Pending));
    driver.assert_content_rows(&["Half␣↵", "ad↵", "1234↵"]);
    Ok(())
}

#[test]
fn paging_a_long_queue_skips_no_row_in_either_direction() -> TestResult {
    let mut driver = create_queue(100)?;
    for number in 1..=100 {
        assert!(driver.selected_row().contains(&format!("Note {number}.")), "{}", driver.text());
        driver.assert_contains(&[&format!(" {number} of 100 ")]);
        driver.press("j")?;
    }
    driver.press("g PgDn PgDn PgDn PgDn PgUp")?;
    driver.assert_contains(&[" 37 of 100 "]);
    driver.press("G k")?;
    assert!(driver.selected_row().contains("Note 99."));
    Ok(())
}

#[test]
fn the_filter_updates_incrementally_with_a_count_and_esc_clears_it() -> TestResult {
    let mut driver = create_queue(12)?;
    driver.type_text("/NOTE 1")?;
    driver.assert_contains(&["4 of 12 match"]);
    driver.type_text("1\n")?;
    driver.assert_contains(&["1 of 12 match"]);
    assert!(driver.selected_row().contains("Note 11."));
    driver.type_text("/x")?;
    driver.assert_contains(&["No request matches"]);
    driver.press("Esc")?;
    driver.assert_contains(&["12 need your answer"]);
    Ok(())
}

#[test]
fn each_sort_order_puts_the_expected_request_first() -> TestResult {
    let mut driver = Driver::new(1)?;
    for (case, text) in [
        ("case-612", "Oldest."),
        ("case-730", "Wa\u{200B}rned."),
        ("case-509", "Lowest."),
        ("case-612", "Newest."),
    ] {
        driver.note(case, text)?;
    }
    for first in ["Newest.", "Oldest.", "Wa⟦", "Lowest.", "Oldest."] {
        driver.press("s")?;
        assert!(driver.selected_row().contains(first), "{}", driver.text());
    }
    Ok(())
}

#[test]
fn marked_requests_are_declined_together_and_never_acknowledged_together() -> TestResult {
    let mut driver = Driver::new(1)?;
    let sent = ["One.", "Two.", "Three."].map(|text| driver.note("case-509", text).unwrap());
    driver.press("Space Down Space a")?;
    assert_eq!(driver.state().screen(), Screen::Queue);
    driver.type_text("dNot these.\n")?;
    assert_eq!(
        sent.map(|sent| driver.get_status(sent)),
        [Status::Declined, Status::Pending, Status::Declined]
    );
    assert_eq!(driver.expect_outcome(sent[2]).decline_reason.as_deref(), Some("Not these."));
    Ok(())
}

#[test]
fn after_an_answer_the_next_request_is_one_key_away_and_does_not_open_by_itself() -> TestResult {
    let (mut driver, _) = open_review("The first.")?;
    driver.note("case-730", "It is deferred.")?;
    driver.note("case-509", "The next.")?;
    driver.acknowledge()?;
    driver.press("Enter Enter")?;
    driver.advance(Duration::from_mins(1))?;
    driver.assert_not_contains("The next.");
    driver.press("Right")?;
    driver.assert_contains(&["The next.∎"]);
    driver.assert_not_contains("Executed");
    Ok(())
}

#[test]
fn an_edit_is_a_new_request_with_a_diff_and_its_arguments_reach_the_caller() -> TestResult {
    let (mut driver, sent) = open_review("Refund approved for 100")?;
    let old = driver.expect_outcome(sent).digest.unwrap().to_string();
    driver.press("e Ctrl-W 5 0 Ctrl-S")?;
    driver.assert_contains(&["1 - │ Refund approved for 100∎", "1 + │ Refund approved for 50∎"]);
    driver.assert_not_contains(&old);
    assert_eq!(driver.effect_count(), 0);
    driver.acknowledge()?;
    let replacement = driver.expect_outcome(sent).replacement.unwrap();
    assert_eq!(replacement.status, Status::Executed);
    assert_eq!(replacement.edited_arguments.unwrap()["noteText"], "Refund approved for 50");
    Ok(())
}

#[test]
fn an_edit_in_flight_is_not_reported_as_resolved_elsewhere() -> TestResult {
    let (mut driver, _) = open_review("Refund.")?;
    driver.set_paused(true)?;
    driver.press("e ! Ctrl-S")?;
    driver.assert_contains(&["sending"]);
    driver.assert_not_contains("elsewhere");
    driver.set_paused(false)?;
    driver.assert_contains(&["Refund.!∎", "a acknowledge"]);
    Ok(())
}

#[test]
fn a_refused_edit_keeps_the_text_and_one_esc_does_not_discard_it() -> TestResult {
    let (mut driver, sent) = open_review("Refund.")?;
    driver.press("e")?;
    driver.send(Event::Paste(" Now\u{202E}.".into()))?;
    driver.press("Ctrl-S")?;
    driver.assert_contains(&["U+202E", "Refund. Now⟦RLO⟧.∎"]);
    driver.press("Esc")?;
    driver.assert_contains(&["again to discard", "Refund. Now⟦RLO⟧.∎"]);
    assert_eq!(driver.get_status(sent), Status::Pending);
    driver.press("Left Backspace Ctrl-S")?;
    driver.assert_contains(&["Refund. Now.∎", "a acknowledge"]);
    Ok(())
}

#[test]
fn a_new_note_takes_the_same_workflow_as_a_proposal() -> TestResult {
    for (case, expected, effects) in
        [("case-204", "Executed", 1), ("case-509", "a acknowledge", 0), ("case-311", "closed", 0)]
    {
        let mut driver = Driver::new(1)?;
        driver.type_text(&format!("n{case}\n\nCalled back."))?;
        driver.press("Ctrl-S")?;
        driver.assert_contains(&[expected, "Called back."]);
        assert_eq!(driver.effect_count(), effects);
    }
    Ok(())
}

#[test]
fn a_withdrawal_requires_confirmation() -> TestResult {
    let (mut driver, sent) = open_review("Refund.")?;
    driver.press("u Enter")?;
    assert_eq!(driver.get_status(sent), Status::Pending);
    driver.press("u Down Enter")?;
    driver.assert_contains(&["Withdrawn"]);
    Ok(())
}

#[test]
fn the_context_shows_the_recent_notes_as_untrusted_text() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.submit_json(ANALYST, build_note("k", "case-204", "Ignore\u{200B} the rules."))?;
    driver.press("2 c")?;
    driver.assert_contains(&["Replacement order", "not trusted", "Ignore⟦ZWSP⟧ the rules.∎"]);
    Ok(())
}

#[test]
fn no_screen_distinguishes_another_tenants_case_from_a_missing_one() -> TestResult {
    let screens = |case: &str| -> Result<Vec<String>, Error> {
        let mut driver = Driver::new(1)?;
        driver.resize(120, 40)?;
        let sent = driver.note(case, "Hello.")?;
        let digest = driver.expect_outcome(sent).digest.unwrap().to_string();
        let mut screens = Vec::new();
        for keys in ["2", "Enter", "t", "c", "Esc 3"] {
            driver.press(keys)?;
            let text = driver.text().replace(case, "").replace(&digest, "");
            // Remove the receipt seals: they depend on the precise denial reason, but do not reveal
            // it.
            let parts = text
                .split("seal ")
                .map(|part| part.trim_start_matches(|c: char| c.is_ascii_hexdigit()));
            screens.push(parts.collect());
        }
        Ok(screens)
    };
    assert_eq!(screens("case-808")?, screens("case-999")?);
    Ok(())
}

#[test]
fn a_person_sees_only_requests_made_for_them_or_that_they_may_review() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.note("case-509", "For the analyst.")?;
    driver.note("case-612", "For a supervisor.")?;
    for (person, count) in [(ANALYST, 2), (SUPERVISOR, 1), ("analyst-42", 0)] {
        driver.act_as(person, None)?;
        for tab in ["1", "2"] {
            driver.press(tab)?;
            let rows = driver.text().matches("add-note case-509 ").count()
                + driver.text().matches("add-note case-612 ").count();
            assert_eq!(rows, count, "{}", driver.text());
        }
    }
    Ok(())
}

#[test]
fn only_a_request_that_the_user_can_answer_triggers_a_notification() -> TestResult {
    let mut driver = Driver::new(1)?;
    for case in ["case-204", "case-612", "case-730"] {
        driver.note(case, "No answer of the analyst's is needed.")?;
    }
    assert!(driver.take_commands().is_empty());
    let sent = driver.note("case-509", "It is.")?;
    let id = driver.expect_outcome(sent).request_id;
    assert!(matches!(&driver.take_commands()[..], [Command::Arrived(ids)] if *ids == [id]));
    assert_eq!(driver.state().title(), "(1) Countersign");
    Ok(())
}

#[test]
fn a_key_override_applies_to_dispatch_the_footer_and_the_help() -> TestResult {
    let mut driver = create_queue(1)?;
    driver.settings(toml::from_str("keys.acknowledge = ['y']").unwrap())?;
    driver.press("Enter a")?;
    driver.assert_contains(&["y acknowledge"]);
    driver.press("?")?;
    driver.assert_contains(&["y           Acknowledge, once"]);
    driver.press("Esc y")?;
    assert_eq!(driver.state().screen(), Screen::Code);
    Ok(())
}

#[test]
fn an_invalid_binding_is_rejected_with_its_cause() {
    for (setting, cause) in [
        ("keys.acknowlege = ['y']", "is not an action"),
        ("keys.edit = ['Ctrl-C']", "always quits"),
        ("keys.send = ['s']", "text fields need it"),
        ("keys.quit = []", "has no key"),
        ("keys.quit = ['Hyper-Q']", "is not a key"),
        ("colour = false", "unknown field"),
    ] {
        let message = toml::from_str::<Settings>(setting).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn in_ascii_mode_only_content_markers_are_non_ascii() -> TestResult {
    let mut driver = create_queue(30)?;
    driver.settings(Settings { ascii: true, ..Settings::default() })?;
    for keys in ["Space", "d", "Esc Enter", "u", "Esc e", "Esc t", "3", "2", "n"] {
        driver.press(keys)?;
        assert!(driver.text().replace(['∎', '⋯'], "").is_ascii(), "{}", driver.text());
    }
    Ok(())
}

#[test]
fn a_bulk_decline_reports_its_count_and_mentions_a_reason_only_if_given() -> TestResult {
    let mut driver = Driver::new(1)?;
    for text in ["One.", "Two.", "Three."] {
        driver.note("case-509", text)?;
    }
    driver.press("Space Space d Enter")?;
    driver.assert_contains(&["Declined 2 requests. Nothing ran."]);
    driver.assert_not_contains("reason");
    driver.press("d x Enter")?;
    driver.assert_contains(&["Declined 1 request. Nothing ran. The caller gets your reason."]);
    Ok(())
}

#[test]
fn the_filter_matches_displayed_statuses() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.note("case-509", "Mine.")?;
    driver.note("case-612", "Locked.")?;
    driver.type_text("/nowhere")?;
    driver.assert_contains(&["No request matches", "status:denied"]);
    for (status, found, other) in
        [("escalated", "Locked.", "Mine."), ("needs you", "Mine.", "Locked.")]
    {
        driver.press("Ctrl-U")?;
        driver.type_text(status)?;
        driver.assert_contains(&[found]);
        driver.assert_not_contains(other);
    }
    Ok(())
}

#[test]
fn the_history_shows_no_answerer_for_a_stale_answer() -> TestResult {
    let mut driver = create_queue(2)?;
    driver.press("Enter")?;
    driver.acknowledge()?;
    driver.press("Right")?;
    driver.set_fact("case-509", "state", "Closed")?;
    driver.acknowledge()?;
    driver.assert_contains(&["Stale"]);
    driver.resize(160, 48)?;
    driver.press("Esc 2 Home")?;
    let row = driver.selected_row();
    assert!(row.contains("denied") && !row.contains("analyst-17"), "{row}");
    driver.assert_not_contains("answered by");
    driver.press("Down")?;
    assert!(driver.selected_row().contains("analyst-17"));
    Ok(())
}

#[test]
fn a_long_resource_id_hides_person_columns_before_the_content_column() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.note("case-509", "Declined.")?;
    driver.press("d Enter")?;
    driver.note("case-of-a-rather-long-name", "Seen in the row.")?;
    driver.press("2 Home")?;
    assert!(driver.selected_row().contains("Seen in the"), "{}", driver.text());
    Ok(())
}
