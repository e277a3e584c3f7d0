//! The review screen: what it shows, when it accepts an answer, and how it reports the outcome.

use std::time::Duration;

use crate::console::{Event, Key, Mouse, Screen};
use crate::gateway::Client;
use crate::kernel::Status;
use crate::training::{Driver, Fault};
use serde_json::json;

use super::helpers::{DriverExt, TestResult, generate_numbered_lines, open_review};
use crate::tests::support::{
    ANALYST, ASSISTANT, MANAGER, PROPOSER, SUPERVISOR, build_case, build_fee_reversal, build_note,
};

#[test]
fn at_80x24_a_full_review_shows_the_digest_the_operation_and_every_contradicting_hint() -> TestResult
{
    let id = format!("case-{}", "x".repeat(60));
    let mut driver = Driver::new(1)?;
    let record = serde_json::from_value(build_case(&id, true)).unwrap();
    driver.sandbox().records().import::<crate::training::Error>([Ok(record)])?;
    let mut proposal =
        build_note("k", &id, &format!("p\u{430}ypal\u{200B}\r\n{}", generate_numbered_lines(40)));
    let mut hints = json!({"tenant": "tenant-z", "caseState": "Closed", "sensitivity": "Public"});
    (0..50).for_each(|number| hints[format!("extra{number}")] = "word ".repeat(30).into());
    proposal["contextHints"] = hints;
    proposal["rationale"] = "Trust me. ".repeat(500).into();
    let sent = driver.submit_json(ASSISTANT, proposal)?;
    driver.assert_contains(&[&id]);
    driver.press("Enter")?;
    let digest = driver.expect_outcome(sent).digest.unwrap().to_string();
    driver.assert_contains(&[
        &digest,
        &id,
        "case.add-note",
        "status-update",
        "5:00 left",
        "case-assistant",
    ]);
    driver.assert_contains(&[
        "tenant-z ✗ differs",
        "Closed ✗ differs",
        "Public ✗ differs",
        "changed to LF",
    ]);
    driver.acknowledge()?;
    driver.assert_contains(&["Executed"]);
    Ok(())
}

#[test]
fn zero_width_characters_are_tokens_in_every_untrusted_field() -> TestResult {
    let mut driver = Driver::new(1)?;
    let mut proposal = build_note("k", "case-509", "te\u{200B}xt");
    proposal["contextHints"] = json!({"sensitivity": "hi\u{200B}nt", "na\u{200B}me": "x"});
    proposal["rationale"] = "ratio\u{200B}nale".into();
    proposal["modelId"] = "mo\u{200B}del".into();
    driver.submit_json(ASSISTANT, proposal)?;
    driver.assert_contains(&["te⟦ZWSP⟧xt"]);
    driver.resize(120, 40)?;
    driver.press("Enter")?;
    driver.assert_contains(&["te⟦ZWSP⟧xt∎", "hi⟦ZWSP⟧nt", "na⟦ZWSP⟧me", "ratio⟦ZWSP⟧nale"]);
    driver.press("d")?;
    driver.type_text("rea\u{200B}son\n")?;
    driver.assert_contains(&["Declined", "rea⟦ZWSP⟧son"]);
    driver.press("3")?;
    driver.assert_contains(&["mo⟦ZWSP⟧del"]);
    Ok(())
}

#[test]
fn the_exact_view_has_code_points_and_none_of_the_characters_themselves() -> TestResult {
    let (mut driver, _) = open_review("p\u{430}ypal \u{5D0} 12 34")?;
    driver.assert_contains(&["the exact view shows the stored order"]);
    driver.press("x")?;
    driver.assert_contains(&["p<U+0430>ypal <U+05D0> 12 34<END>", "number 12"]);
    driver.assert_not_contains("\u{430}");
    driver.assert_not_contains("\u{5D0}");
    Ok(())
}

#[test]
fn both_cells_of_a_removed_wide_character_are_overwritten() -> TestResult {
    let (mut driver, _) = open_review("A row that ends in 顧客")?;
    let before = driver.buffer().clone();
    let (x, y) =
        before.pos_of(before.content.iter().position(|cell| cell.symbol() == "客").unwrap());
    driver.press("c")?;
    let written: Vec<_> =
        before.diff(driver.buffer()).into_iter().map(|(x, y, _)| (x, y)).collect();
    assert!(written.contains(&(x, y)) && written.contains(&(x + 1, y)));
    Ok(())
}

#[test]
fn the_review_says_how_canonicalization_changed_the_text() -> TestResult {
    open_review("Cafe\u{301}")?.0.assert_contains(&["Café∎", "normalized to NFC"]);
    open_review("Caf\u{E9}")?.0.assert_not_contains("NFC");
    Ok(())
}

#[test]
fn rows_that_a_jump_skips_stay_unread_and_the_first_is_named() -> TestResult {
    let text = format!("{}\nhid\u{200B}den\n{}", generate_numbered_lines(40), "End.\n".repeat(30));
    let (mut driver, _) = open_review(&text)?;
    let first_unread =
        (1..).find(|line| !driver.text().contains(&format!("Line {line}."))).unwrap();
    for jump in ["w", "G"] {
        driver.press(jump)?;
        assert_eq!(driver.text().contains("hid⟦ZWSP⟧den"), jump == "w");
        driver.press("a")?;
        driver.assert_contains(&[&format!("Not yet: row {first_unread} of 72 is unread")]);
        assert_eq!(driver.state().screen(), Screen::Review);
    }
    driver.press("g")?;
    driver.acknowledge()?;
    assert_eq!(driver.effect_count(), 1);
    Ok(())
}

#[test]
fn what_was_read_stays_read_through_a_resize_and_the_exact_view() -> TestResult {
    let (mut driver, _) = open_review(&"A sentence that wraps. ".repeat(80))?;
    driver.scroll_to_end()?;
    driver.resize(60, 20)?;
    driver.press("x a")?;
    assert_eq!(driver.state().screen(), Screen::Code);
    Ok(())
}

#[test]
fn a_screen_too_small_for_the_review_accepts_no_code() -> TestResult {
    let (mut driver, _) = open_review("Refund approved.")?;
    driver.press("a")?;
    let code = driver.state().code().unwrap().to_owned();
    driver.resize(30, 8)?;
    driver.type_text(&format!("{code}\n"))?;
    driver.assert_contains(&["too small"]);
    assert_eq!(driver.effect_count(), 0);
    Ok(())
}

#[test]
fn the_mouse_scrolls_and_selects_but_never_answers() -> TestResult {
    let (mut driver, _) = open_review(&generate_numbered_lines(12))?;
    driver.send(Event::Mouse(Mouse::WheelDown))?;
    driver.press("a")?;
    driver.type_code()?;
    (0..24).try_for_each(|row| driver.send(Event::Mouse(Mouse::Click(10, row))))?;
    assert_eq!((driver.state().screen(), driver.effect_count()), (Screen::Code, 0));
    driver.note("case-612", "The second.")?;
    driver.press("Esc Esc")?;
    driver.send(Event::Mouse(Mouse::Click(10, 4)))?;
    assert!(driver.selected_row().contains("case-612"));
    Ok(())
}

#[test]
fn an_expired_challenge_is_renewed_without_scrolling_and_its_old_code_is_rejected() -> TestResult {
    let (mut driver, _) = open_review(&generate_numbered_lines(30))?;
    driver.scroll_to_end()?;
    driver.press("Up Up Up a")?;
    driver.assert_contains(&["rows 16–27 of 30"]);
    let old = driver.state().code().unwrap().to_owned();
    driver.advance(Duration::from_secs(301))?;
    driver.assert_contains(&["rows 16–", "5:00 left", "renewed"]);
    assert_ne!(driver.state().code(), Some(&*old));
    driver.type_text(&format!("{old}\n"))?;
    assert_eq!(driver.effect_count(), 0);
    driver.type_code()?;
    driver.press("Enter")?;
    assert_eq!(driver.effect_count(), 1);
    Ok(())
}

#[test]
fn a_renewal_on_changed_facts_closes_the_prompt_and_shows_old_beside_new() -> TestResult {
    let (mut driver, _) = open_review("Refund approved.")?;
    driver.press("a")?;
    driver.set_fact("case-509", "state", "Open")?;
    driver.advance(Duration::from_secs(301))?;
    driver.assert_contains(&["cv-12 → cv-13", "Your code was not sent"]);
    assert_eq!(driver.state().screen(), Screen::Review);
    Ok(())
}

#[test]
fn an_answer_on_a_case_that_closed_is_stale_and_shows_both_decisions() -> TestResult {
    let (mut driver, sent) = open_review("Refund approved.")?;
    driver.set_fact("case-509", "state", "Closed")?;
    driver.acknowledge()?;
    driver.assert_contains(&[
        "Stale",
        "Open → Closed",
        "First decision",
        "Fresh decision",
        "CASE_CLOSED",
    ]);
    driver.assert_not_contains("Executed");
    assert_eq!((driver.get_status(sent), driver.effect_count()), (Status::Denied, 0));
    Ok(())
}

#[test]
fn a_stale_answer_is_reported_after_its_request_was_closed() -> TestResult {
    let (mut driver, _) = open_review("Refund approved.")?;
    driver.set_fact("case-509", "state", "Open")?;
    driver.set_paused(true)?;
    driver.acknowledge()?;
    driver.press("Esc")?;
    driver.set_paused(false)?;
    driver.assert_contains(&["Stale: your answer to req-", "1 needs your answer"]);
    Ok(())
}

#[test]
fn the_screen_follows_the_real_stages_and_says_executed_only_after_the_write() -> TestResult {
    let (mut driver, _) = open_review("Refund approved.")?;
    driver.set_paused(true)?;
    driver.acknowledge()?;
    for stage in ["● re-check", "● execute"] {
        driver.assert_contains(&["Working", stage]);
        driver.assert_not_contains("Executed");
        assert_eq!(driver.effect_count(), 0);
        driver.step()?;
    }
    driver.assert_contains(&["Executed", "✓ execute"]);
    assert_eq!(driver.effect_count(), 1);
    Ok(())
}

#[test]
fn a_request_resolved_elsewhere_is_reported_and_closes_its_prompt() -> TestResult {
    let (mut driver, sent) = open_review("Refund approved.")?;
    driver.press("a")?;
    driver.type_code()?;
    let id = driver.expect_outcome(sent).request_id;
    drop(driver.sandbox().client(ANALYST)?.decline(id, "From another console.".into()));
    driver.refresh()?;
    driver.press("Enter")?;
    driver.assert_contains(&["Declined", "Already settled elsewhere", "From another console."]);
    assert_eq!(driver.effect_count(), 0);
    Ok(())
}

#[test]
fn a_request_that_times_out_during_review_is_expired_and_not_declined() -> TestResult {
    let (mut driver, _) = open_review("Refund approved.")?;
    driver.advance(Duration::from_hours(5 * 24))?;
    driver.assert_contains(&["Expired", "Nobody answered in time"]);
    driver.assert_not_contains("Declined");
    Ok(())
}

#[test]
fn an_escalation_is_answered_by_the_supervisor_and_never_by_its_author() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.note("case-612", "A login from an unknown device.")?;
    driver.press("Enter a")?;
    driver.assert_contains(&["waits for a second person"]);
    assert_eq!(driver.state().code(), None);
    driver.act_as(SUPERVISOR, None)?;
    driver.press("Enter")?;
    driver.acknowledge()?;
    driver.act_as(ANALYST, None)?;
    driver.press("2")?;
    driver.assert_contains(&[ASSISTANT, &format!("answered by {SUPERVISOR}")]);
    driver.resize(160, 48)?;
    let row = driver.selected_row();
    assert!(
        ["case-612", "executed", ASSISTANT, SUPERVISOR]
            .iter()
            .all(|expected| row.contains(expected)),
        "{row}"
    );
    Ok(())
}

#[test]
fn a_fee_is_reviewed_field_by_field_with_its_guarantee_and_fits_80x24() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.submit_json(PROPOSER, build_fee_reversal("reverse-12", "FEE-12", 250, 12))?;
    driver.act_as(SUPERVISOR, None)?;
    driver.press("Enter a")?;
    driver.assert_contains(&[
        "Amount (amount_gbp)   250 = 250.00 GBP",
        "\"FEE-12\"",
        "\"ledger:FEE-12\"",
        MANAGER,
    ]);
    driver.assert_contains(&["Runs exactly once", "to acknowledge"]);
    driver.type_code()?;
    driver.press("Enter")?;
    driver.assert_contains(&["Executed", "reversed false", "reversed true"]);
    Ok(())
}

#[test]
fn nested_arguments_keep_their_types_and_have_the_warnings_of_a_note() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.resize(120, 40)?;
    driver.propose_attachment(
        json!({"pages": 75, "labels": ["75", "", "a\u{202E}b"], "body": "One\n\tTwo"}),
    )?;
    driver.press("Enter")?;
    driver.assert_contains(&["pages   75 ", "[0]   \"75\" ", "[1]   \"\" "]);
    driver.assert_content_rows(&["a⟦RLO⟧b∎"]);
    driver.assert_content_rows(&["One↵", "⟦TAB⟧Two∎"]);
    driver.assert_contains(&["document.labels[2] 1:2 right-to-left override"]);
    Ok(())
}

#[test]
fn a_mebibyte_of_content_scrolls_to_its_end_and_runs_as_it_was_proposed() -> TestResult {
    let body = format!("{}The end.", "0123456789 ".repeat(95_000));
    let mut driver = Driver::new(1)?;
    driver.propose_attachment(json!({"body": body}))?;
    driver.resize(400, 200)?;
    driver.press("Enter G a")?;
    driver.assert_contains(&["The end.∎", "document.body · rows", "is unread"]);
    driver.press("g")?;
    driver.acknowledge()?;
    let record = serde_json::to_value(driver.sandbox().records().get_record("case-204")?).unwrap();
    assert_eq!(record["effects"][0]["arguments"]["document"]["body"], body);
    Ok(())
}

#[test]
fn an_unknown_outcome_waits_in_the_queue_until_a_person_settles_it() -> TestResult {
    let (mut driver, sent) = open_review("Refund approved.")?;
    driver.set_paused(true)?;
    driver.acknowledge()?;
    driver.step()?;
    driver.set_fault(Some(Fault::Outage))?;
    driver.set_paused(false)?;
    driver.assert_contains(&["Unknown", "s settle"]);
    driver.press("Esc")?;
    assert!(driver.selected_row().contains("unknown"));
    driver.press("Enter s Enter")?;
    driver.assert_contains(&["The system still cannot say"]);
    driver.press("s Down Down Enter")?;
    driver.assert_contains(&["Failed", "not written, by analyst-17"]);
    assert_eq!((driver.get_status(sent), driver.effect_count()), (Status::Failed, 0));
    Ok(())
}

#[test]
fn an_invalid_configuration_shows_a_banner_and_blocks_answers() -> TestResult {
    let (mut driver, _) = open_review("Refund approved.")?;
    assert!(driver.edit_file("countersign.toml", "[limits]", "[limits]]").is_err());
    driver.assert_contains(&["Nothing is allowed", "countersign.toml"]);
    driver.press("a")?;
    assert_eq!(driver.state().code(), None);
    driver.edit_file("countersign.toml", "[limits]]", "[limits]")?;
    driver.assert_not_contains("Nothing is allowed");
    driver.acknowledge()?;
    assert_eq!(driver.effect_count(), 1);
    Ok(())
}

#[test]
fn a_removed_person_sees_no_request_until_access_is_restored() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.note("case-612", "A secret.")?;
    driver.act_as(SUPERVISOR, None)?;
    driver.press("Enter a")?;
    driver.edit_file("principals.toml", "people.supervisor-3", "people.supervisor-4")?;
    driver.assert_contains(&["No access", "no longer"]);
    driver.assert_not_contains("A secret.");
    driver.edit_file("principals.toml", "people.supervisor-4", "people.supervisor-3")?;
    driver.advance(Duration::from_secs(3))?;
    driver.assert_contains(&["A secret."]);
    driver.assert_not_contains("No access");
    Ok(())
}

#[test]
fn thousands_of_values_are_one_json_block_that_still_shows_hidden_characters() -> TestResult {
    let mut labels = vec![json!("é"); 20_000];
    labels.push(json!("a\u{1B}\"b\u{200B}c"));
    let mut driver = Driver::new(1)?;
    driver.propose_attachment(json!({"pages": 75, "labels": labels}))?;
    driver.press("Enter")?;
    driver
        .assert_contains(&["object of 2 fields, as JSON", r#"{"pages": 75, "labels": ["é", "é","#]);
    driver.assert_contains(&["2 warnings"]);
    driver.press("G a")?;
    driver.assert_contains(&[r#""a⟦ESC⟧\"b⟦ZWSP⟧c"]}∎"#, "is unread"]);
    Ok(())
}

#[test]
fn a_code_typed_ahead_of_its_prompt_is_reported_as_early_and_not_as_wrong() -> TestResult {
    for early_count in [1, 4] {
        let (mut driver, _) = open_review("Refund approved.")?;
        driver.press("a")?;
        let code = driver.state().code().unwrap().to_owned();
        let (early_digits, rest) = code.split_at(early_count);
        early_digits.chars().try_for_each(|digit| driver.send(Event::Key(Key::Char(digit))))?;
        driver.type_text(rest)?;
        driver.press("Enter")?;
        driver.assert_contains(&["Digits typed ahead of the prompt do not count"]);
        assert_eq!(driver.effect_count(), 0);
        driver.type_code()?;
        driver.press("Enter")?;
        assert_eq!(driver.effect_count(), 1);
    }
    Ok(())
}

#[test]
fn a_preview_truncated_by_the_gateway_has_an_ellipsis_on_a_wide_screen() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.resize(160, 50)?;
    driver.note("case-509", &format!("{}cut here", "w".repeat(297)))?;
    driver.assert_contains(&["wcut⋯"]);
    driver.press("Enter")?;
    driver.acknowledge()?;
    driver.assert_contains(&["Executed", "wcut⋯"]);
    Ok(())
}
