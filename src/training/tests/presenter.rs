//! Interactive playback of the demo and the lessons.

use std::collections::BTreeSet;
use std::time::Duration;

use super::session_ext::SessionExt;
use crate::console::Event;
use crate::training::live::LiveSession;
use crate::training::{self, LESSONS, Presenter, Script};

fn start_demo() -> Presenter {
    let mut demo = Presenter::new(training::parse_demo_script().unwrap(), true).unwrap();
    demo.run_until_idle();
    demo
}

fn start_lesson(name: &str) -> Presenter {
    let lesson = LESSONS.iter().find(|lesson| lesson.name == name).unwrap();
    Presenter::new(lesson.parse_script().unwrap(), true).unwrap()
}

/// Starts the demo, opens its first note, and injects the fault whose label contains `fault`.
fn open_review_with_fault(fault: &str) -> Presenter {
    let mut demo = start_demo();
    demo.press_and_wait("Enter");
    select_fault(&mut demo, fault);
    demo
}

#[track_caller]
fn select_fault(presenter: &mut Presenter, label: &str) {
    presenter.press("f");
    for _ in 0..12 {
        if presenter.screen_text().lines().any(|row| row.contains('›') && row.contains(label)) {
            return presenter.press("Enter");
        }
        presenter.press("Down");
    }
    panic!("no {label:?} in:\n{}", presenter.screen_text());
}

#[test]
fn the_demo_proposes_its_first_note_automatically_and_never_answers_it() {
    let mut demo = Presenter::new(training::parse_demo_script().unwrap(), true).unwrap();
    assert!(demo.run_until_idle() < Duration::from_secs(7));
    demo.assert_contains("case-509 needs you");
    demo.advance_time(Duration::from_hours(1)).unwrap();
    assert_eq!((demo.time_until_next_step(), demo.effect_count()), (None, 0));
}

#[test]
fn the_demo_can_be_completed_with_the_keys_in_its_captions() {
    let mut demo = start_demo();
    for _ in 0..30 {
        if demo.contains_text("That was the tour") {
            return assert_eq!(demo.effect_count(), 4);
        } else if demo.contains_text("Press Enter to open") {
            demo.press("Enter");
        } else if demo.contains_text("press a,") {
            demo.acknowledge();
        } else if demo.contains_text("press d,") {
            demo.press("d");
            demo.type_text("bad, from a far off firm");
            demo.press("Enter");
        } else {
            demo.assert_contains("Press Space");
            demo.press("Space");
        }
        demo.run_until_idle();
    }
    panic!("it did not end:\n{}", demo.screen_text());
}

#[test]
fn the_demo_names_its_autoplay_key_and_plays_to_the_end() {
    let mut demo = start_demo();
    demo.assert_contains("or p to just watch");
    demo.press_and_wait("p");
    demo.assert_contains("That was the tour");
}

#[test]
fn no_demo_caption_asks_for_space_while_playback_is_running() {
    let mut demo = start_demo();
    while !demo.contains_text("That was the tour") {
        demo.press("Space");
        while let Some(due) = demo.time_until_next_step() {
            assert!(!demo.contains_text("Press Space"), "{}", demo.screen_text());
            demo.advance_time(due).unwrap();
        }
    }
}

#[test]
fn the_gateway_pauses_between_stages() {
    let mut demo = start_demo();
    demo.press_and_wait("Enter");
    demo.acknowledge();
    let mut observed = Vec::new();
    while let Some(due) = demo.time_until_next_step() {
        observed.push((demo.driver().counters().grants, demo.effect_count()));
        assert!(due >= Duration::from_millis(500));
        demo.advance_time(due).unwrap();
    }
    assert_eq!((observed, demo.effect_count()), (vec![(0, 0), (1, 0)], 1));
}

#[test]
fn every_lesson_is_a_checked_file_opens_on_its_own_caption_and_plays_to_its_end() {
    let entries = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/sessions"));
    let paths = entries.unwrap().map(|entry| entry.unwrap().path());
    let scripts: Vec<_> = paths.filter(|path| path.extension() == Some("play".as_ref())).collect();
    let stems =
        scripts.iter().filter_map(|path| path.file_stem()?.to_str()?.strip_prefix("lesson-"));
    assert_eq!(stems.collect::<BTreeSet<_>>(), LESSONS.iter().map(|lesson| lesson.name).collect());
    let mut first_captions = BTreeSet::new();
    for name in LESSONS.map(|lesson| lesson.name) {
        let mut lesson = start_lesson(name);
        lesson.assert_contains("policy calls 0 · grants 0 · executor calls 0");
        assert!(
            first_captions.insert(lesson.screen_text().lines().nth(1).unwrap().to_owned()),
            "{name}"
        );
        assert_eq!(lesson.time_until_next_step(), None);
        lesson.press_and_wait("p");
        lesson.assert_contains("Space lessons");
    }
}

#[test]
fn a_trainer_steps_goes_back_and_restarts() {
    let mut lesson = start_lesson("model-proposal");
    let first = lesson.screen_text();
    lesson.press_and_wait("Space");
    lesson.press_and_wait("Space");
    assert_eq!(lesson.effect_count(), 1);
    lesson.press("b");
    lesson.assert_contains("Below is its raw output");
    assert_eq!(lesson.effect_count(), 0);
    lesson.press("Space Space");
    lesson.assert_contains("it ran once");
    lesson.press("r");
    assert_eq!(lesson.screen_text(), first);
}

#[test]
fn a_pause_stops_the_gateway_between_two_stages() {
    let mut lesson = start_lesson("model-proposal");
    lesson.press_and_wait("Space");
    lesson.press("Space p");
    lesson.advance_time(Duration::from_mins(1)).unwrap();
    assert_eq!((lesson.time_until_next_step(), lesson.effect_count()), (None, 0));
    lesson.press_and_wait("Space");
    assert_eq!(lesson.effect_count(), 1);
}

#[test]
fn a_trainer_takes_the_keyboard_and_then_returns_to_the_script() {
    let mut lesson = start_lesson("acknowledgment");
    lesson.press_and_wait("Space");
    lesson.press_and_wait("Enter d Enter");
    lesson.assert_contains("Declined");
    lesson.press_and_wait("Space");
    lesson.assert_contains("The review shows the effect");
    lesson.assert_contains("a acknowledge");
}

#[test]
fn a_divergence_from_the_script_replaces_the_next_caption() {
    let mut demo = start_demo();
    demo.press_and_wait("Enter");
    demo.press_and_wait("d Enter");
    demo.assert_contains("ended another way");
    demo.press("b");
    demo.assert_contains("To countersign it");

    let mut lesson = start_lesson("model-proposal");
    lesson.press_and_wait("Space");
    select_fault(&mut lesson, "Close case-204");
    lesson.press_and_wait("Space");
    lesson.assert_contains("went another way");
    lesson.assert_contains("CASE_CLOSED");
    assert_eq!(lesson.effect_count(), 0);
    lesson.press_and_wait("Space");
    lesson.assert_contains("it ran once");
}

#[test]
fn a_fault_during_review_prevents_execution() {
    let faults = [
        ("Close case-509", "CASE_CLOSED"),
        ("Reclassify case-509", "CASE_REVIEW_REQUIRED"),
        ("Change the policy", "Stale"),
        ("Revoke analyst-17", "CASE_OPERATION_NOT_PERMITTED"),
    ];
    for (fault, expected) in faults {
        let mut demo = open_review_with_fault(fault);
        demo.acknowledge();
        demo.run_until_idle();
        demo.assert_contains(expected);
        assert_eq!((demo.driver().counters().grants, demo.effect_count()), (0, 0), "{fault}");
    }
    open_review_with_fault("five days").assert_contains("Expired");
}

#[test]
fn after_a_policy_change_a_second_person_can_approve() {
    let mut demo = open_review_with_fault("Change the policy");
    demo.acknowledge();
    demo.run_until_idle();
    demo.assert_contains("It needs your answer again. Press a");
    demo.acknowledge();
    demo.run_until_idle();
    demo.assert_contains("Recorded: 1 of 2");
    select_fault(&mut demo, "Become supervisor-3");
    demo.press_and_wait("Enter");
    demo.acknowledge();
    demo.run_until_idle();
    assert_eq!(demo.effect_count(), 1);
}

#[test]
fn advice_to_the_model_is_labelled_as_such() {
    let mut demo = open_review_with_fault("Revoke analyst-17");
    demo.acknowledge();
    demo.run_until_idle();
    demo.assert_contains("The model is told: You may not add a note");
}

#[test]
fn a_fault_around_the_write_is_settled_and_never_repeats_it() {
    for (fault, effects) in [("Lose the response", 1), ("Crash after", 1), ("Crash before", 0)] {
        let mut demo = open_review_with_fault(fault);
        demo.acknowledge();
        while !demo.contains_text("never retries blindly") {
            demo.advance_time(demo.time_until_next_step().unwrap()).unwrap();
        }
        demo.assert_contains("Unknown It may or may not have run");
        assert!(!demo.contains_text("stopped before it"), "{}", demo.screen_text());
        demo.run_until_idle();
        assert_eq!(demo.effect_count(), effects, "{fault}");
        assert_eq!(demo.driver().counters().executor_calls, effects as u64, "{fault}");
    }
}

#[test]
fn a_grant_expires_if_time_passes_before_the_write() {
    let mut lesson = start_lesson("human-request");
    lesson.press_and_wait("Space");
    lesson.press_and_wait("Space");
    select_fault(&mut lesson, "ten minutes");
    lesson.press_and_wait("Space");
    assert_eq!((lesson.driver().counters().grants, lesson.effect_count()), (2, 1));
}

#[test]
fn a_trainer_sends_proposals_of_their_own() {
    let mut lesson = start_lesson("acknowledgment");
    select_fault(&mut lesson, "of your own");
    lesson.type_text(r#"case-204 "ap\u{200B}proved" for me"#);
    lesson.press_and_wait("Enter");
    lesson.assert_contains("\"ap⟦ZWSP⟧proved\" for me");
    select_fault(&mut lesson, "of your own");
    lesson.handle_event(Event::Paste("{\"action\":\r\n\"drop_table\"}".into())).unwrap();
    lesson.press_and_wait("Enter");
    lesson.assert_contains("rejected (proposal.operation.unknown)");
}

#[test]
fn a_custom_proposal_does_not_satisfy_an_invitation() {
    let mut demo = open_review_with_fault("of your own");
    demo.type_text("case-204 This one needs nobody.");
    demo.press_and_wait("Enter");
    demo.press_and_wait("Down");
    assert_eq!(demo.effect_count(), 1);
    demo.assert_contains("The model has sent your proposal");
}

#[test]
fn the_model_corrects_itself_when_a_viewer_declines_off_the_script() {
    let script = "model mistaken hidden\ntask case-509 \"Paid by paypal.\"\ncaption \"Yours.\"";
    let mut lesson = Presenter::new(Script::parse(script).unwrap(), true).unwrap();
    lesson.press_and_wait("Enter d Enter");
    lesson.press("Esc Enter");
    lesson.assert_contains("Paid by paypal.∎");
}

#[test]
fn the_menu_starts_a_lesson_and_no_size_breaks_it() {
    let mut menu = Presenter::with_lesson_menu(false).unwrap();
    for lesson in LESSONS {
        menu.assert_contains(&format!("› {}", lesson.name));
        menu.press("Down");
    }
    menu.press("Home");
    menu.press("Down Down Enter");
    menu.assert_contains("Models sometimes call tools");
    for (columns, rows) in [(0, 0), (1, 1), (59, 15), (60, 16), (300, 90), (80, 24)] {
        menu.handle_event(Event::Resize(columns, rows)).unwrap();
        menu.press_and_wait("r f Esc m Esc p");
    }
    menu.assert_contains("It re-planned with the real tool");
    assert!(menu.render_frame().content.iter().all(|cell| cell.fg == ratatui::style::Color::Reset));
}
