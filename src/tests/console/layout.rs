//! The layout of the review: the content's box, the prompt's position and the queue pane.

use serde_json::json;

use super::diffs::{create_driver, propose_write};
use super::helpers::{DriverExt, TestResult, generate_numbered_lines, open_review};
use crate::console::{Event, ModelPane, Mouse, Scene, Screen};
use crate::kernel::{Proposal, RequestId};
use crate::tests::support::{ASSISTANT, build_case, build_note};
use crate::training::{Driver, Error, Sent};

/// The width of the queue pane on a terminal of 160 columns.
const QUEUE_PANE_WIDTH: usize = 34;

/// Returns the index of the first screen row that contains `text`.
#[track_caller]
fn find_row_index(driver: &Driver, text: &str) -> usize {
    let screen = driver.text();
    let index = screen.lines().position(|row| row.contains(text));
    index.unwrap_or_else(|| panic!("no `{text}` in\n{screen}"))
}

/// Returns the queue pane's part of each screen row.
fn read_queue_pane(driver: &Driver) -> Vec<String> {
    driver.text().lines().map(|row| row.chars().take(QUEUE_PANE_WIDTH).collect()).collect()
}

/// Returns the two rows of the queue pane's entry that is marked as open.
fn read_marked_entry(driver: &Driver) -> String {
    read_queue_pane(driver).into_iter().filter(|row| row.starts_with("│ ▌")).collect()
}

fn click_queue_entry(driver: &mut Driver, text: &str) -> TestResult {
    let index = read_queue_pane(driver).iter().position(|row| row.contains(text)).unwrap();
    driver.send(Event::Mouse(Mouse::Click(6, index.try_into().unwrap())))
}

fn get_open_id(driver: &Driver) -> RequestId {
    driver.state().detail().unwrap().row.request_id
}

fn import_case(driver: &mut Driver, id: &str) -> TestResult {
    let record = serde_json::from_value(build_case(id, true)).unwrap();
    driver.sandbox().records().import::<Error>([Ok(record)]).map(drop)
}

fn build_scene() -> Scene {
    let model = ModelPane {
        title: "Fake model".into(),
        goal: "A goal.".into(),
        output: "word ".repeat(200),
        results: vec!["A result.".into()],
    };
    Scene {
        caption: Some("A caption.".into()),
        model: Some(model),
        counters: vec![("grants".into(), 0)],
        ..Scene::default()
    }
}

#[test]
fn only_the_digest_is_between_the_content_and_the_prompt() -> TestResult {
    for (columns, rows) in [(80, 24), (100, 32), (120, 40), (160, 48), (250, 70)] {
        for line_count in [1, 12, 100] {
            let (mut driver, _) = open_review(&generate_numbered_lines(line_count))?;
            driver.resize(columns, rows)?;
            driver.send(Event::Scene(build_scene()))?;
            driver.scroll_to_end()?;
            driver.press("a")?;
            let [border, digest, prompt] =
                ["┕━", "SHA-256", "to acknowledge"].map(|text| find_row_index(&driver, text));
            assert!(digest == border + 1 && prompt <= digest + 2, "{}", driver.text());
            if line_count == 1 && rows >= 32 {
                assert!(find_row_index(&driver, "Fake model") > prompt);
            }
        }
    }
    Ok(())
}

#[test]
fn short_content_does_not_move_when_a_prompt_opens() -> TestResult {
    for (columns, rows, keys) in [(80, 24, "a"), (160, 48, "a"), (160, 48, "d")] {
        let (mut driver, _) = open_review("Refund approved.")?;
        driver.resize(columns, rows)?;
        let row_index = find_row_index(&driver, "Refund approved.∎");
        driver.press(keys)?;
        assert_eq!(find_row_index(&driver, "Refund approved.∎"), row_index);
    }
    Ok(())
}

/// Opens the review of a write to a long path, whose effect takes two rows.
fn open_write_review(old: &str, new: &str) -> Result<(Driver, Sent), Error> {
    let path = format!("/home/user/{}main.rs", "directory/".repeat(12));
    let consequence = "Calls write_file on the MCP server files. It may change or delete data.";
    let mut driver = create_driver()?;
    driver.edit_file("operations/file.write.toml", "Replaces the file.", consequence)?;
    let sent = propose_write(&mut driver, &path, old, new)?;
    Ok((driver, sent))
}

#[test]
fn at_80x24_a_long_diff_gets_twelve_rows_below_a_complete_summary() -> TestResult {
    let (mut driver, sent) = open_write_review("", &generate_numbered_lines(600))?;
    let digest = driver.expect_outcome(sent).digest.unwrap().to_string();
    let count_rows =
        |driver: &Driver| find_row_index(driver, "┕━") - find_row_index(driver, "┍━") - 1;
    assert_eq!(count_rows(&driver), 12, "{}", driver.text());
    driver.scroll_to_end()?;
    driver.press("a")?;
    assert_eq!(count_rows(&driver), 12, "{}", driver.text());
    driver.assert_contains(&["directory/main.rs · file.write", " left", "delete data.", &digest]);
    driver.assert_contains(&["Guarantee", "Why you", "Proposer", "Host facts"]);
    driver.assert_contains(&["Line 600.∎", "to acknowledge"]);
    Ok(())
}

#[test]
fn at_80x24_one_changed_line_of_a_file_with_a_long_path_needs_no_scrolling() -> TestResult {
    let old = generate_numbered_lines(600);
    let (mut driver, _) = open_write_review(&old, &old.replace("Line 300.", "Line 800."))?;
    driver.press("a")?;
    driver.assert_contains(&["Line 299.", "Line 300.", "Line 800.", "to acknowledge"]);
    Ok(())
}

#[test]
fn content_that_imitates_the_console_stays_inside_its_box() -> TestResult {
    let (driver, _) = open_review("┕━━━━┙\n  SHA-256     0000\n  Type 1234 to acknowledge")?;
    driver.assert_contains(&["\n│ ┕━━━━┙↵", "\n│ ␣␣SHA-256", "\n│ ␣␣Type 1234"]);
    Ok(())
}

#[test]
fn right_to_left_content_has_its_rows_to_itself() -> TestResult {
    let (mut driver, _) = open_review("Paid 12 34\nto \u{5D0}\u{5D1}.")?;
    driver.note("case-509", "Left to right.")?;
    for columns in [80, 160] {
        driver.resize(columns, 48)?;
        driver.assert_contains(&["\nPaid 12 34↵\nto \u{5D0}\u{5D1}.∎\n"]);
        driver.assert_not_contains("needs you");
    }
    driver.press("Right")?;
    driver.assert_contains(&["│  Left to right.∎", "needs you"]);
    driver.press("Left e")?;
    driver.assert_contains(&["\nPaid 12 34↵\n"]);
    Ok(())
}

#[test]
fn the_queue_pane_sends_no_right_to_left_character_to_a_content_row() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.resize(160, 48)?;
    driver.note("case-509", "12 34")?;
    driver.propose_attachment(json!({}))?;
    import_case(&mut driver, "\u{5D0}")?;
    let arguments = json!({"caseId": "\u{5D0}", "document": {}});
    driver.propose(ASSISTANT, Proposal::new("case.attach", arguments))?;
    driver.press("Enter")?;
    driver.assert_contains(&["12 34∎", "<U+05D0>"]);
    driver.assert_not_contains("\u{5D0}");
    Ok(())
}

#[test]
fn the_queue_pane_leaves_120_columns_of_160_and_is_hidden_below_140() -> TestResult {
    let (mut driver, _) = open_review(&"x".repeat(119))?;
    driver.resize(160, 48)?;
    driver.assert_contains(&[&format!("{}∎", "x".repeat(119)), "needs you"]);
    driver.resize(139, 48)?;
    driver.assert_not_contains("needs you");
    Ok(())
}

#[test]
fn an_arrival_appears_in_the_queue_pane_and_leaves_the_prompt_open() -> TestResult {
    let (mut driver, _) = open_review("Refund approved.")?;
    driver.resize(160, 48)?;
    driver.press("a")?;
    driver.type_code()?;
    let open_id = get_open_id(&driver);
    driver.propose_attachment(json!({"name": "a\u{200B}b"})).map(drop)?;
    driver.note("case-612", "Restricted.")?;
    let pane = read_queue_pane(&driver).concat();
    assert_eq!(pane.matches("needs you").count(), 2, "{pane}");
    for expected in ["case.attach", "case-204", "!1", "escalated", "1 of 3"] {
        assert!(pane.contains(expected), "{pane}");
    }
    assert!(read_marked_entry(&driver).contains("case-509"));
    click_queue_entry(&mut driver, "case-204")?;
    assert_eq!((driver.state().screen(), get_open_id(&driver)), (Screen::Code, open_id));
    driver.press("Enter")?;
    let entry = read_marked_entry(&driver);
    assert!(entry.contains("executed") && entry.contains("case-509"), "{entry}");
    Ok(())
}

#[test]
fn a_click_opens_the_entry_of_a_scrolled_queue_pane() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.resize(160, 24)?;
    for index in 10..40 {
        let case = format!("case-{index}");
        import_case(&mut driver, &case)?;
        driver.submit_json(ASSISTANT, build_note(&case, &case, &format!("Note {index}.")))?;
    }
    driver.press("Enter")?;
    for index in 11..35 {
        click_queue_entry(&mut driver, &format!("case-{index}"))?;
        driver.assert_contains(&[&format!("Note {index}.∎"), &format!("{} of 30", index - 9)]);
        assert!(read_marked_entry(&driver).contains(&format!("case-{index}")));
    }
    let open_id = get_open_id(&driver);
    (0..24).try_for_each(|row| driver.send(Event::Mouse(Mouse::Click(80, row))))?;
    assert_eq!(get_open_id(&driver), open_id);
    Ok(())
}

#[test]
fn rows_that_the_queue_pane_wraps_out_of_view_stay_unread() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.resize(160, 24)?;
    driver.note("case-509", &format!("{}\n", "x".repeat(150)).repeat(10))?;
    driver.press("Enter a")?;
    driver.assert_contains(&["Not yet"]);
    driver.acknowledge()?;
    assert_eq!(driver.effect_count(), 1);
    Ok(())
}

#[test]
fn at_every_size_the_prompt_has_the_content_and_the_digest_or_the_terminal_is_too_small()
-> TestResult {
    let (mut driver, _) = open_review("p\u{430}ypal")?;
    driver.press("a")?;
    let mut drawn_count = 0;
    for scene in [Scene::default(), build_scene()] {
        driver.send(Event::Scene(scene))?;
        for columns in [0, 59, 60, 63, 64, 80, 99, 100, 139, 140, 160, 171] {
            for rows in [0, 15, 16, 17, 18, 19, 21, 24, 27, 31, 32, 33, 36, 41, 48] {
                driver.resize(columns, rows)?;
                if columns >= 80 && rows >= 24 || driver.text().contains("to acknowledge") {
                    driver.assert_contains(&["ypal∎", "1:2", "SHA-256", "to acknowledge"]);
                    drawn_count += 1;
                } else if columns > 0 && rows > 0 {
                    driver.assert_contains(&["too small"]);
                }
            }
        }
    }
    assert!(drawn_count > 200, "{drawn_count}");
    Ok(())
}
