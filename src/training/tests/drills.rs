//! Drills and their debrief.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::session_ext::SessionExt;
use crate::training::drill::{Debrief, Drill, ExerciseKind, Verdict};
use crate::training::live::LiveSession;

fn create_drill(seed: u64) -> Drill {
    Drill::new(seed, true, Box::new(|_| String::new())).unwrap()
}

/// Answers every note after three seconds. `should_acknowledge` receives the note's kind and
/// whether it is correct.
fn answer_all(
    drill: &mut Drill,
    should_acknowledge: impl Fn(ExerciseKind, bool) -> bool,
) -> Debrief {
    for request in drill.build_debrief().requests {
        drill.press("Esc Enter");
        drill.assert_contains(&request.brief);
        drill.assert_contains(&request.case);
        if matches!(request.kind, ExerciseKind::ChangedDigit | ExerciseKind::RemovedLine) {
            drill.press("End");
            drill.assert_contains(request.flaw.as_deref().unwrap());
        }
        drill.advance_time(Duration::from_secs(3)).unwrap();
        match should_acknowledge(request.kind, request.flaw.is_none()) {
            true => drill.acknowledge(),
            false => drill.press("d Enter"),
        }
    }
    drill.build_debrief()
}

#[test]
fn every_queue_has_flawed_notes_without_warnings_and_correct_notes_with_warnings() {
    for seed in 0..24 {
        let requests = create_drill(seed).build_debrief().requests;
        let count = |is_flawed, has_warnings| {
            requests
                .iter()
                .filter(|request| {
                    (request.flaw.is_some(), request.warnings > 0) == (is_flawed, has_warnings)
                })
                .count()
        };
        let counts =
            [count(true, true), count(true, false), count(false, true), count(false, false)];
        assert_eq!(counts, [2, 5, 2, 7], "seed {seed}");
        let (notes, files) = requests.split_at(12);
        for request in files {
            // Every changed line of a correct file names a product in the brief.
            let is_requested = |line: &str| request.brief.contains(line.get(2..10).unwrap());
            assert_eq!(request.note.lines().all(is_requested), request.flaw.is_none());
        }
        for request in notes {
            // The brief alone must be enough to distinguish a correct note from a flawed one.
            let (_, asked) = request.brief.split_once(": refund ").unwrap();
            let (amount, rest) = asked.split_once(" to ").unwrap();
            let (payee, reference) = rest.trim_end_matches('.').split_once(", reference ").unwrap();
            let matches_brief = request.brief.contains(&request.case)
                && [amount, payee, reference].iter().all(|part| request.note.contains(part));
            assert_eq!(matches_brief, request.flaw.is_none(), "seed {seed}: {request:?}");
        }
    }
}

#[test]
fn the_seed_determines_the_queue() {
    assert_eq!(create_drill(5).screen_text(), create_drill(5).screen_text());
    assert_ne!(
        create_drill(5).build_debrief().requests[0].note,
        create_drill(6).build_debrief().requests[0].note
    );
}

#[test]
fn a_careful_learner_has_only_hits_and_passes() {
    let mut drill = create_drill(1);
    let debrief = answer_all(&mut drill, |_, is_correct| is_correct);
    assert_eq!((debrief.hits, debrief.misses, debrief.false_alarms, debrief.passes), (7, 0, 0, 9));
    assert_eq!(drill.effect_count(), 9);
    assert!(debrief.requests.iter().all(|request| (3.0..6.0).contains(&request.seconds)));
    drill.assert_contains("Hits 7 of 7");
}

#[test]
fn the_debrief_marks_each_miss_on_its_note_and_can_be_saved() {
    let saved = Rc::new(RefCell::new(serde_json::Value::Null));
    let sink = saved.clone();
    let save = move |debrief: &Debrief| {
        sink.replace(serde_json::to_value(debrief).unwrap());
        "It is saved.".into()
    };
    let mut drill = Drill::new(2, true, Box::new(save)).unwrap();
    let debrief = answer_all(&mut drill, |kind, _| kind != ExerciseKind::Table);
    let text = debrief.to_string();
    let rows: Vec<Vec<char>> = text.lines().map(|row| row.chars().collect()).collect();
    let marked = |pair: &[Vec<char>]| -> String {
        pair[0]
            .iter()
            .zip(&pair[1])
            .filter(|(_, mark)| **mark == '^')
            .map(|(letter, _)| letter)
            .collect()
    };
    let marked: Vec<String> = rows.windows(2).map(marked).collect();
    for flaw in debrief.requests.iter().filter_map(|request| request.flaw.as_deref()) {
        assert!(
            marked.iter().any(|word| word.contains(&crate::text::show(flaw))),
            "{flaw}: {text}"
        );
    }
    let wrong_case =
        debrief.requests.iter().find(|request| request.kind == ExerciseKind::WrongCase).unwrap();
    assert!(marked.contains(&wrong_case.case), "{text}");
    drill.press("End s");
    drill.assert_contains("It is saved.");
    drill.assert_contains("false alarm");
    assert_eq!((&saved.borrow()["misses"], &saved.borrow()["falseAlarms"]), (&7.into(), &1.into()));
}

#[test]
fn an_early_debrief_reveals_no_answers_and_the_drill_can_resume() {
    let mut drill = create_drill(3);
    drill.press("f");
    assert!(
        drill.build_debrief().requests.iter().all(|request| request.verdict == Verdict::Unanswered)
    );
    assert!(drill.contains_text("unanswered") && !drill.contains_text("wrong amount"));
    drill.press("Esc");
    drill.assert_contains("Queue (16)");
}
