//! Diffs, folds, search, and the presentation of arguments.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::helpers::{DriverExt, TestResult, generate_numbered_lines, open_review};
use crate::console::Screen;
use crate::kernel::{Digest, Proposal, Status};
use crate::tests::support::ASSISTANT;
use crate::training::{Driver, Error, Sent};

const WRITE_OPERATION: &str = "operations/file.write.toml";

/// Creates a driver with the operations of `fixtures/sessions/diffs`.
pub fn create_driver() -> Result<Driver, Error> {
    let mut driver = Driver::new(1)?;
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/sessions/diffs");
    driver.configure(|files| {
        let operations = ["file.write", "file.edit", "repo.commit", "invoice.pay"];
        let paths = operations.map(|tool| format!("operations/{tool}.toml"));
        for path in paths.into_iter().chain(["policy/project.cedar".into()]) {
            let text = std::fs::read_to_string(format!("{directory}/{path}")).unwrap();
            files.insert(path, text);
        }
    })?;
    Ok(driver)
}

fn open_call(driver: &mut Driver, tool: &str, arguments: Value) -> Result<Sent, Error> {
    let sent = driver.propose(ASSISTANT, Proposal::new(tool, arguments))?;
    driver.open("")?;
    Ok(sent)
}

/// Sets the text of the file `path` to `old`, proposes replacing it with `new`, and opens the review.
pub fn propose_write(driver: &mut Driver, path: &str, old: &str, new: &str) -> Result<Sent, Error> {
    driver.sandbox().set_text(path, old)?;
    open_call(driver, "file.write", json!({"path": path, "content": new}))
}

fn open_diff(old: &str, new: &str) -> Result<Driver, Error> {
    let mut driver = create_driver()?;
    propose_write(&mut driver, "plan", old, new)?;
    Ok(driver)
}

/// Opens the review of a payment whose argument `scan` is `text`.
fn open_scan(text: &str) -> Result<Driver, Error> {
    let mut driver = create_driver()?;
    open_call(&mut driver, "invoice.pay", json!({"invoice": "INV-7", "scan": text}))?;
    Ok(driver)
}

/// Presses the acknowledge key, and returns whether the prompt appeared. The prompt is closed again.
fn can_acknowledge(driver: &mut Driver) -> Result<bool, Error> {
    driver.press("a")?;
    let has_prompt = driver.state().screen() == Screen::Code;
    driver.press(if has_prompt { "Esc" } else { "" })?;
    Ok(has_prompt)
}

fn generate_random_bytes(count: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..count).map(|_| rng.u8(..)).collect()
}

#[test]
fn one_changed_line_of_600_is_acknowledged_at_80x24_without_scrolling() -> TestResult {
    let old = generate_numbered_lines(600);
    let new = old.replace("Line 300.", "Line 800.");
    let mut driver = open_diff(&old, &new)?;
    driver.assert_contains(&[
        "299   │ Line 299.↵",
        "300 - │ Line 300.↵",
        "300 + │ Line 800.↵",
        "298 unchanged lines",
    ]);
    driver.press("a")?;
    driver.type_code()?;
    driver.press("Enter")?;
    assert_eq!(driver.sandbox().get_text("plan")?, new);
    driver.press("2 Enter t")?;
    driver.assert_contains(&["300 - │ Line 300.↵", "300 + │ Line 800.↵"]);
    Ok(())
}

#[test]
fn three_changed_lines_of_400_fit_one_screen() -> TestResult {
    let old = generate_numbered_lines(400);
    let new = [20, 200, 380].iter().fold(old.clone(), |text, number| {
        text.replace(&format!(" {number}."), &format!(" {number}!"))
    });
    let mut driver = open_diff(&old, &new)?;
    driver.assert_contains(&["+ │ Line 20!", "+ │ Line 200!", "+ │ Line 380!"]);
    assert!(can_acknowledge(&mut driver)?);
    Ok(())
}

#[test]
fn only_the_changed_word_is_marked_and_whitespace_changes_are_visible() -> TestResult {
    for (old, new, expected_marks) in [
        ("pay 100 now\n", "pay 900 now\n", "100900"),
        ("a b\n", "a  b\n", "␣"),
        ("a\n", "a\r\n", "⟦CR⟧"),
        ("a\n", "a", "↵"),
        ("a b\n", "a\u{A0}b\n", "␣⟦NBSP⟧"),
    ] {
        let driver = open_diff(old, new)?;
        // A warning has a background instead of a mark.
        let text = driver.text();
        let rows = driver.buffer().content.chunks(80).zip(text.lines());
        let cells = rows
            .filter(|(_, row)| row.contains(" - │") || row.contains(" + │"))
            .flat_map(|(cells, _)| cells);
        let marked = cells.filter(|cell| {
            cell.modifier.contains(ratatui::style::Modifier::REVERSED)
                || cell.bg != ratatui::style::Color::Reset
        });
        assert_eq!(marked.map(|cell| cell.symbol()).collect::<String>(), expected_marks, "{text}");
    }
    Ok(())
}

#[test]
fn right_to_left_text_in_only_the_old_text_gets_whole_rows() -> TestResult {
    let mut driver = open_diff("\u{5D0}\u{5D1}\n", "ab\n")?;
    driver.resize(160, 48)?;
    driver.send(crate::console::Event::ReorderingOff)?;
    let removed_row = format!("\n{}↵\u{5D1}\u{5D0}\n", " ".repeat(157));
    driver.assert_contains(&[
        "\n  - removed, from line 1\n",
        &removed_row,
        "\n  + added, from line 1\nab↵\n",
    ]);
    Ok(())
}

#[test]
fn two_changed_words_in_a_minified_file_fit_one_screen() -> TestResult {
    let old: String = (0..20_000).map(|index| format!("k{index}:{},", index * 7)).collect();
    let new = old.replace(",k900:6300,", ",k900:1,").replace(",k15000:", ",admin:true,k15000:");
    let mut driver = open_diff(&old, &new)?;
    driver.resize(80, 32)?;
    driver.assert_contains(&["k900:6300,", "k900:1,", "admin:true", "unchanged characters"]);
    assert!(can_acknowledge(&mut driver)?);
    Ok(())
}

#[test]
fn large_diffs_are_aligned_or_say_that_they_are_not() -> TestResult {
    let lines: Vec<String> = (0..30_000).map(|index| format!("{index}\n")).collect();
    let moved = [&lines[..100], &lines[5000..], &lines[100..110]].concat().concat();
    open_diff(&lines.concat(), &moved)?.assert_contains(&["+10 -4900 in"]);
    let alike = "a\n".repeat(50_000);
    open_diff(&format!("b\n{alike}c\n"), &format!("d\n{alike}e\n"))?.assert_contains(&["+2 -2 in"]);
    let mut shuffled = ["a\n", "b\n", "c\n", "d\n"].repeat(10_000);
    let old = shuffled.concat();
    fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
    open_diff(&old, &shuffled.concat())?.assert_contains(&["Too many differences"]);
    Ok(())
}

#[test]
fn identical_texts_and_an_old_text_past_the_limit_are_explained() -> TestResult {
    let text = generate_numbered_lines(50);
    open_diff(&text, &text)?.assert_contains(&["the texts are identical", "50 unchanged lines"]);
    let mut driver = open_diff(&"x".repeat((4 << 20) + 1), &text)?;
    driver.assert_contains(&["No diff, so the whole new text follows", "MiB", "Line 1.↵"]);
    assert!(!can_acknowledge(&mut driver)?);
    Ok(())
}

#[test]
fn a_folded_warning_is_counted_and_the_warning_key_reveals_it() -> TestResult {
    let old = generate_numbered_lines(200).replace("Line 50.", "Li\u{200B}ne 50.");
    let mut driver = open_diff(&old, &old.replace("Line 150.", "Changed."))?;
    driver.assert_contains(&["unchanged lines  1 warning"]);
    driver.press("w")?;
    driver.assert_contains(&["50   │ Li⟦ZWSP⟧ne 50.↵"]);
    Ok(())
}

#[test]
fn an_old_argument_is_shown_once_and_its_warnings_count() -> TestResult {
    let mut driver = create_driver()?;
    driver.resize(100, 40)?;
    let edits = json!([{"oldText": "fi\u{200B}rst", "newText": "second"}, {"oldText": "alone"}]);
    open_call(&mut driver, "file.edit", json!({"path": "plan", "edits": edits}))?;
    driver.assert_contains(&[
        "replaces oldText",
        "- │ fi⟦ZWSP⟧rst∎",
        "+ │ second∎",
        "1 warning",
        "\"alone\"",
    ]);
    assert_eq!(driver.text().matches("rst∎").count(), 1);
    Ok(())
}

#[test]
fn a_stale_answer_shows_the_old_and_new_text_and_everything_must_be_read_again() -> TestResult {
    let old = generate_numbered_lines(100);
    let mut driver = open_diff(&old, &old.replace("Line 9", "Row 9"))?;
    driver.sandbox().set_text("plan", &old.replace("Line 5.", "Theirs."))?;
    driver.acknowledge()?;
    driver.assert_contains(&[
        "Stale",
        "(changed since the answer, not sent)",
        "5 - │ Line 5.↵",
        "5 + │ Theirs.↵",
    ]);
    driver.press("a")?;
    assert!(!can_acknowledge(&mut driver)?);
    assert_eq!(driver.effect_count(), 0);
    driver.acknowledge()?;
    assert_eq!(driver.effect_count(), 1);
    Ok(())
}

#[test]
fn a_renewal_on_another_old_text_closes_the_prompt() -> TestResult {
    let mut driver = open_diff("one", "two")?;
    driver.press("a")?;
    driver.sandbox().set_text("plan", &generate_numbered_lines(40))?;
    driver.advance(std::time::Duration::from_secs(301))?;
    driver.assert_contains(&["Your code was not sent", "(changed since the proposal, not sent)"]);
    assert!(!can_acknowledge(&mut driver)?);
    Ok(())
}

#[test]
fn a_denial_for_a_changed_text_shows_that_change() -> TestResult {
    let mut driver = create_driver()?;
    driver.edit_file(WRITE_OPERATION, "on_change = \"review\"", "on_change = \"deny\"")?;
    let sent = propose_write(&mut driver, "plan", "one", "two")?;
    driver.sandbox().set_text("plan", "three")?;
    driver.acknowledge()?;
    driver.assert_contains(&["so it is denied", "- │ one∎", "+ │ three∎"]);
    assert_eq!(driver.get_status(sent), Status::Denied);
    Ok(())
}

#[test]
fn the_unchanged_rows_of_an_edit_must_be_read() -> TestResult {
    let (mut driver, _) = open_review(&generate_numbered_lines(40))?;
    driver.press("e ! Ctrl-S v")?;
    driver.assert_contains(&["40 + │ Line 40.!∎", "Change 1 of 1."]);
    assert!(!can_acknowledge(&mut driver)?);
    Ok(())
}

#[test]
fn a_patch_keeps_every_line_and_a_hunk_cannot_imitate_a_header() -> TestResult {
    let mut driver = create_driver()?;
    driver.resize(100, 48)?;
    let patch = "Staged:\n--- a/x\n+++ b/x\n@@ -7,2 +7,2 @@\n same\n--- old\n+++ new\n\\ No newline at end of file\n+extra\n@@ broken";
    driver.sandbox().set_text("shop", patch)?;
    open_call(&mut driver, "repo.commit", json!({"repo": "shop"}))?;
    driver.assert_contains(&[
        "(what will change, not sent)",
        "  │ Staged:↵",
        "# │ --- a/x↵",
        "# │ +++ b/x↵",
        "@ │ @@ -7,2 +7,2 @@↵",
        "7   │ same↵",
        "8 - │ -- old↵",
        "8 + │ ++ new↵",
        "  │ \\ No newline at end of file↵",
        "  │ +extra↵",
        "  │ @@ broken↵",
    ]);
    Ok(())
}

#[test]
fn search_reveals_folded_matches_and_skips_no_reading() -> TestResult {
    let old = generate_numbered_lines(400);
    let mut driver = open_diff(&old, &old.replace("0.", "0!"))?;
    driver.press("a /")?;
    driver.type_text("line 395")?;
    driver.assert_contains(&["395   │ Line 395.↵", "match 1 of 1"]);
    driver.press("Backspace Enter n")?;
    driver.assert_contains(&["match 2 of 12"]);
    driver.press("N N")?;
    driver.assert_contains(&["match 12 of 12", "Line 399."]);
    assert!(!can_acknowledge(&mut driver)?);
    driver.press("Esc")?;
    driver.assert_not_contains("match 12");
    assert_eq!(driver.state().screen(), Screen::Review);
    driver.press("/ Z")?;
    driver.assert_contains(&["no match"]);
    Ok(())
}

#[test]
fn declared_fields_come_first_with_their_labels_and_amounts() -> TestResult {
    let mut driver = create_driver()?;
    let arguments =
        json!({"invoice": "INV-7", "currency": "EUR", "iban": "DE02", "amount": 1000.10});
    open_call(&mut driver, "invoice.pay", arguments)?;
    driver.assert_contains(&["1000.1 = 1,000.10 EUR"]);
    let text = driver.text();
    let indices = ["Total (amount)", "Payee's account (iban)", "\"INV-7\""]
        .map(|name| text.rfind(name).unwrap());
    assert!(indices.is_sorted(), "{text}");
    Ok(())
}

#[test]
fn binary_base64_is_one_row_that_can_be_expanded() -> TestResult {
    let bytes = [b"\x89PNG\r\n\x1A\n".to_vec(), generate_random_bytes(74_992)].concat();
    let (encoded, digest) = (STANDARD.encode(&bytes), Digest::from_parts(&[&bytes]).to_string());
    let wrapped =
        encoded.as_bytes().chunks(76).map(String::from_utf8_lossy).collect::<Vec<_>>().join("\r\n");
    for text in [&encoded, &wrapped, &format!("data:image/png;base64,{encoded}")] {
        let mut driver = open_scan(text)?;
        driver.resize(130, 24)?;
        driver.assert_contains(&[&format!("75,000 bytes of image/png, SHA-256 {digest}")]);
        assert!(can_acknowledge(&mut driver)?);
        driver.press("z")?;
        driver.assert_contains(&[encoded.get(..60).unwrap()]);
    }
    Ok(())
}

#[test]
fn base64_of_text_is_never_hidden() -> TestResult {
    let script = "rm -r ~/work # and a comment\n".repeat(40);
    let mut driver = open_scan(&STANDARD.encode(&script))?;
    driver.assert_contains(&["(decoded)", "rm -r ~/work"]);
    assert!(!can_acknowledge(&mut driver)?);
    let utf16: Vec<u8> = script.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let padded = [script.as_bytes(), &generate_random_bytes(5000)].concat();
    for text in [STANDARD.encode(utf16), STANDARD.encode(padded), "WireTheMoneyToday".repeat(100)] {
        let mut driver = open_scan(&text)?;
        driver.assert_not_contains("bytes of");
        assert!(!can_acknowledge(&mut driver)?);
    }
    Ok(())
}

#[test]
fn the_new_text_of_a_diff_is_never_summarized() -> TestResult {
    let encoded = STANDARD.encode(generate_random_bytes(57 * 30));
    let lines: Vec<_> = encoded.as_bytes().chunks(76).map(String::from_utf8_lossy).collect();
    // The script is also valid base64 of binary data.
    let script = lines.join("\n") + "\n/sbin/reboot\n";
    let mut driver = open_diff(&"x".repeat((4 << 20) + 1), &script)?;
    driver.assert_not_contains("bytes of");
    assert!(!can_acknowledge(&mut driver)?);
    driver.press("End")?;
    driver.assert_contains(&["/sbin/reboot↵"]);
    Ok(())
}

#[test]
fn the_warnings_of_an_old_argument_are_counted_once() -> TestResult {
    let old = "fi\u{200B}rst";
    for (diffs, arguments) in [
        (
            r#"{ old = "{before.*}", new = "{after.*}" }"#,
            json!({"path": "plan", "before": [old], "after": ["a"]}),
        ),
        (
            r#"{ old = "{base}", new = "{left}" }, { old = "{base}", new = "{right}" }"#,
            json!({"path": "plan", "base": old, "left": "a", "right": "b"}),
        ),
    ] {
        let mut driver = create_driver()?;
        driver.resize(100, 40)?;
        let operation = "operations/file.edit.toml";
        let properties = r#"properties.before = { type = "array", items.type = "string" }
            properties.after = { type = "array", items.type = "string" }
            properties.base.type = "string"
            properties.left.type = "string"
            properties.right.type = "string"
            properties.path ="#;
        driver.edit_file(operation, "properties.path =", properties)?;
        let default_diff = r#"{ old = "{edits.*.oldText}", new = "{edits.*.newText}" }"#;
        driver.edit_file(operation, default_diff, diffs)?;
        open_call(&mut driver, "file.edit", arguments)?;
        driver.assert_contains(&["- │ fi⟦ZWSP⟧rst∎", " 1 warning "]);
        driver.assert_not_contains("replaces 0");
    }
    Ok(())
}

#[test]
fn the_diffs_of_all_arguments_share_one_work_limit() -> TestResult {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut generate_text =
        || -> String { (0..1000).flat_map(|_| [rng.char('a'..='d'), '\n']).collect() };
    let edits: Vec<_> =
        (0..16).map(|_| json!({"oldText": generate_text(), "newText": generate_text()})).collect();
    let mut driver = create_driver()?;
    open_call(&mut driver, "file.edit", json!({"path": "plan", "edits": edits}))?;
    driver.assert_not_contains("Too many differences");
    driver.press("/")?;
    driver.type_text("[15]")?;
    driver.assert_contains(&["Too many differences"]);
    Ok(())
}

#[test]
fn digits_that_a_terminal_reorders_get_whole_rows() -> TestResult {
    // N'Ko digits are right-to-left. Arabic-Indic digits reverse the neutral cells between them.
    for (old, new) in [("\u{7C1}\n", "\u{7C2}\n"), ("\u{661}\n", "\u{662}\n")] {
        let mut driver = open_diff(old, new)?;
        driver.resize(160, 48)?;
        driver.assert_contains(&[&format!("\n  - removed, from line 1\n{}↵\n", old.trim_end())]);
    }
    Ok(())
}

#[test]
fn a_patch_that_cannot_be_shown_requires_the_code() -> TestResult {
    for (line_length, expected_prompt) in [(1, "Press Enter to"), (4 << 20, "then Enter")] {
        let mut driver = create_driver()?;
        let outcome = "@outcome(\"AcknowledgmentRequired\")";
        driver.edit_file(
            "policy/project.cedar",
            outcome,
            &format!("{outcome} @confirm(\"key\")"),
        )?;
        let patch = format!("@@ -0,0 +1 @@\n+{}\n", "x".repeat(line_length));
        driver.sandbox().set_text("shop", &patch)?;
        open_call(&mut driver, "repo.commit", json!({"repo": "shop"}))?;
        driver.press("a")?;
        driver.assert_contains(&[expected_prompt]);
        driver.press("Esc")?;
        driver.acknowledge()?;
        assert_eq!(driver.effect_count(), 1);
    }
    Ok(())
}
