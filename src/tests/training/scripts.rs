//! The script format and its error messages.

use crate::training::{Script, ScriptError};

pub fn play_script(source: &str) -> Result<String, ScriptError> {
    let recording = Script::parse(source)?.play(None).map_err(|failure| failure.error)?;
    Ok(recording.snapshot())
}

#[track_caller]
fn assert_script_error(source: &str, line: usize, expected_message: &str) {
    let error = play_script(source).unwrap_err();
    assert!(
        error.line == Some(line) && error.message.contains(expected_message),
        "{source:?}: {error}"
    );
}

#[test]
fn a_bom_crlf_comments_and_whitespace_do_not_change_a_script() {
    let normalized =
        "propose case-509 \"\"\"\nOne.\n# Two.\n\"\"\"\npress Enter\nexpect \"# Two.∎\"\n";
    let expected = play_script(normalized).unwrap();
    let commented =
        normalized.replace("press Enter\n", "\n  # Open it.\n\tpress  enter  # now\n\n");
    for source in [
        format!("\u{feff}{normalized}"),
        normalized.replace('\n', "\r\n"),
        normalized.trim_end().into(),
        commented,
    ] {
        assert_eq!(play_script(&source).unwrap(), expected, "{source:?}");
    }
}

#[test]
fn a_syntax_error_reports_its_line_and_the_expected_syntax() {
    let long = format!("caption \"{}\"", "word ".repeat(40));
    let wide = format!("caption \"{}\"", "語".repeat(80));
    let mistakes = [
        (&*wide, "two rows"),
        ("presss Enter", "Expected a command, but found `presss`"),
        ("press Entr", "`Entr` is not a key"),
        ("size 80", "`size COLUMNSxROWS`"),
        ("size 9999x9999", "up to 500x200"),
        ("wait 5", "such as 500ms"),
        ("wait 99999999999999999d", "up to 3650d"),
        ("caption \"open", "closing quote"),
        ("caption “curly”", "curly"),
        ("caption two words", "`caption \"WORDS\"`"),
        (&long, "two rows"),
        ("type \"\\u{D800}\"", "code point"),
        ("propose {\"a\": [", "closing bracket"),
        ("file keys.toml \"x\"", "where PATH is"),
        ("snapshot ../up", "lower-case letters"),
        ("expect status fine", "found `fine`. They are: rejected"),
        ("expect status executed A B", "expect status STATUS"),
        ("expect \"\"", "`expect \"TEXT\"`"),
        ("model mistaken badly", "smuggle"),
        ("record {\"id\": \"x\"}", "missing field"),
        ("invite \"Do it.\"", "`expect` line"),
        ("use /etc", "relative to the script's directory"),
        ("\u{1b}c", "⟦ESC⟧"),
    ];
    for (mistake, expected_message) in mistakes {
        assert_script_error(
            &format!("# First.\r\n\r\nsnapshot\n{mistake}\npress Enter"),
            4,
            expected_message,
        );
    }
    assert_script_error("snapshot a\nsnapshot a", 2, "no earlier snapshot");
    assert_script_error("# Nothing.", 1, "nothing to do");
}

#[test]
fn a_step_that_fails_names_its_line_and_what_it_found() {
    let failures = [
        ("expect \"Executed\"", "Expected \"Executed\" on the screen"),
        ("expect no \"case-509\"", "it is there"),
        ("expect status executed", "it is `pending CASE_NOTE_REQUIRES_ACK`"),
        ("expect status pending CASE_CLOSED", "it is `pending CASE_NOTE_REQUIRES_ACK`"),
        ("expect effects case-509 1", "it is 0"),
        ("expect effects case-590 0", "no record `case-590`"),
        ("expect policy-calls=1 grants=1", "grants to be 1, but it is 0"),
        ("code", "prompt for the code"),
        ("decline \"Why not.\"\ndecline \"And again.\"", "decline's reason"),
        ("open case-204", "no such request"),
        ("as case-assistant", "no person `case-assistant`"),
        ("agent analyst-17", "no agent"),
        ("revoke nobody", "no person"),
        ("set case-1 state=Open", "no record"),
        ("set case-509 sensitivty=Restricted", "the fact `sensitivity`, but found `sensitivty`"),
        ("replan", "a pending re-plan"),
        ("gateway step", "it is idle"),
        ("limit ai_luck 3", "ai_luck"),
        ("append policy/case.add-note.cedar \"forbid\"", "policy/case.add-note.cedar, line"),
        ("replace principals.toml \"tenant\" \"x\"", "the old text once"),
    ];
    for (step, expected_message) in failures {
        assert_script_error(
            &format!("propose case-509 \"A note.\"\n{step}"),
            1 + step.lines().count(),
            expected_message,
        );
    }
}

#[test]
fn a_script_writes_an_operation_and_its_policy_inline() {
    let operation = include_str!("../../../fixtures/orders/operations/order.cancel.toml");
    let source = format!(
        "file operations/order.cancel.toml \"\"\"\n{operation}\"\"\"
        file policy/order.cancel.cedar \"permit (principal, action, resource);\"
        record {{\"id\": \"order-1\", \"facts\": {{}}}}
        propose order.cancel {{\"order\": \"order-1\", \"message\": \"\"}}
        expect status executed ORDER_CANCELLED
        expect effects 1"
    );
    play_script(&source).unwrap();
}

#[test]
fn a_script_can_change_the_console_settings() {
    let snapshot = play_script("append countersign.toml \"[console]\\ncolor = false\"").unwrap();
    assert!(!snapshot.contains("cyan") && play_script("read").unwrap().contains("cyan"));
}

#[test]
fn a_change_of_style_alone_is_a_difference() {
    let script = Script::parse("propose case-509 \"ap\\u{200B}proved\"\npress Enter").unwrap();
    let recording = script.play(None).unwrap();
    let stored = recording.snapshot();
    assert_eq!(recording.diff_snapshot(&stored.replace('\n', "\r\n")), None);
    let difference =
        recording.diff_snapshot(&stored.replace("on color220 «⟦ZWSP⟧»", "«⟦ZWSP⟧»")).unwrap();
    assert!(
        difference.lines().any(|line| line.starts_with('+') && line.contains("color220 «⟦ZWSP⟧»"))
    );
}

#[test]
fn a_script_sets_changes_and_rewrites_the_text_of_a_record() {
    let setup = format!(
        "file policy/write_file.cedar \"permit (principal, action, resource);\"\n\
         file operations/write_file.toml \"\"\"{}\"\"\"\n\
         text plan \"a = 1\\nb = 1\\n\"\n",
        super::super::gateway::texts::OPERATION
    );
    // Each command finds its old text only if the one before it has taken effect.
    let changes = "text plan \"a = 1\" \"a = 2\"\n\
                   rewrite write_file plan \"a = 2\\nb = 1\" \"c = 3\"\n\
                   expect effects plan 1\n\
                   text plan \"c = 3\" \"\"\n";
    play_script(&format!("{setup}{changes}")).unwrap();
    let line = setup.lines().count() + 1;
    assert_script_error(&format!("{setup}text plan \"= 1\" \"= 2\""), line, "one occurrence");
    assert_script_error(&format!("{setup}rewrite reverse_fee plan a b"), line, "a diff from");
}
