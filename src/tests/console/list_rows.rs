//! What a row of the queue or the History shows, hidden reads, long searches and local time.

use std::time::Duration;

use jiff::tz::TimeZone;
use serde_json::json;

use super::helpers::{DriverExt, TestResult};
use crate::console::Event;
use crate::kernel::Proposal;
use crate::tests::support::ASSISTANT;
use crate::training::{Driver, Error};

const LONG_PATH: &str = "/home/user/projects/service/crates/billing/src/invoices/rounding.rs";

/// Creates a driver with the writes `merge_pull_request` and `close_pull_request`, and the read
/// `read_file`. Each has the arguments of `case.attach`.
fn create_driver() -> Result<Driver, Error> {
    let mut driver = Driver::new(1)?;
    driver.configure(|files| {
        let operation = include_str!("../../../fixtures/sessions/desk/operations/case.attach.toml");
        let policy = include_str!("../../../fixtures/sessions/desk/policy/case.attach.cedar");
        files.insert("policy/case.attach.cedar".into(), policy.into());
        // A sandbox replaces this connector with a stub, so the URL is never used.
        let connector = "kind = \"http\"\nurl = \"https://files.invalid\"\n";
        files.insert("connectors/files.toml".into(), connector.into());
        for tool in ["merge_pull_request", "close_pull_request", "read_file"] {
            let text = [operation, "[http.call]\npath = \"/{caseId}\"\n"]
                .concat()
                .replace("sample-cases", "files")
                .replace("\"case.attach\"", &format!("\"{tool}\""))
                .replace("case.document.attach", tool)
                .replace("writes = true", &format!("writes = {}", tool != "read_file"));
            let text = if tool == "read_file" { text } else { text + "method = \"POST\"\n" };
            files.insert(format!("operations/{tool}.toml"), text);
        }
    })?;
    Ok(driver)
}

fn propose(driver: &mut Driver, tool: &str, resource: &str, body: &str) -> TestResult {
    let arguments = json!({"caseId": resource, "document": {"body": body}});
    driver.propose(ASSISTANT, Proposal::new(tool, arguments)).map(drop)
}

#[test]
fn rows_name_their_operation_and_keep_the_file_name_at_every_width() -> TestResult {
    let mut driver = create_driver()?;
    propose(&mut driver, "merge_pull_request", LONG_PATH, "x")?;
    propose(&mut driver, "close_pull_request", LONG_PATH, "x")?;
    driver.press("2")?;
    for width in (80..=160).step_by(5) {
        driver.resize(width, 24)?;
        for (key, tool) in [("Home", "close_pull_request"), ("End", "merge_pull_request")] {
            driver.press(key)?;
            let row = driver.selected_row();
            assert!(
                [tool, "/rounding.rs", "body: x"].iter().all(|part| row.contains(part)),
                "{row}"
            );
        }
    }
    driver.type_text("/merge_pull")?;
    driver.assert_contains(&["1 found"]);
    Ok(())
}

#[test]
fn history_hides_reads_until_a_key_or_a_filter_asks() -> TestResult {
    let mut driver = create_driver()?;
    driver.note("case-204", "A write.")?;
    propose(&mut driver, "read_file", "case-204", "x")?;
    driver.press("2")?;
    driver.assert_contains(&["reads hidden", "r show reads", "A write."]);
    driver.assert_not_contains("read_file");
    driver.press("r")?;
    driver.assert_contains(&["r hide reads", "read_file", "A write."]);
    driver.assert_not_contains("reads hidden");
    driver.type_text("r/read_")?;
    driver.assert_contains(&["No request matches", "Reads are hidden"]);
    driver.press("Ctrl-U")?;
    driver.type_text("op:read")?;
    assert!(driver.selected_row().contains("read_file"));
    driver.assert_not_contains("reads hidden");
    Ok(())
}

#[test]
fn an_incomplete_or_invalid_term_has_a_hint() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.note("case-509", "Mine.")?;
    driver.type_text("/status:")?;
    driver.assert_contains(&["status: takes needs-you", "Mine."]);
    driver.type_text("x")?;
    driver.assert_contains(&["status: takes needs-you", "No request matches"]);
    Ok(())
}

#[test]
fn a_search_that_exceeds_its_bound_continues_by_itself() -> TestResult {
    let mut driver = create_driver()?;
    let padding = "padding ".repeat(120_000);
    for number in 0..12 {
        let body = if number % 5 == 0 { "padding needle" } else { "needle" };
        propose(
            &mut driver,
            "merge_pull_request",
            &format!("pr-{number}"),
            &format!("{body} {padding}"),
        )?;
    }
    driver.press("2 /")?;
    driver.send(Event::Paste("\"padding needle\"".into()))?;
    for (key, resource) in [("Enter", "pr-10"), ("End", "pr-0 ")] {
        driver.press(key)?;
        driver.assert_contains(&["3 found", "pr-0 ", "pr-5 ", "pr-10 "]);
        assert!(driver.selected_row().contains(resource), "{}", driver.text());
    }
    Ok(())
}

#[test]
fn times_are_local_across_a_change_of_daylight_saving_time() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.note("case-509", "Dated.")?;
    let created = driver.state().current_row().unwrap().created.to_zoned(&TimeZone::UTC);
    // The zone is 5 hours ahead of UTC, and 6 from the hour after the proposal.
    let rule = format!("AAA-5BBB,{}/{},J365", created.day_of_year() - 1, created.hour() + 6);
    let time_zone = TimeZone::posix(&rule).unwrap();
    let local = created.with_time_zone(time_zone.clone());
    driver.send(Event::TimeZone(time_zone))?;
    driver.advance(Duration::from_hours(1))?;
    driver.press("d Enter")?;
    driver.note("case-204", "Later.")?;
    let (before, after) =
        (local.strftime("%H:%M").to_string(), format!("{:02}:", created.hour() + 7));
    driver.press("2")?;
    driver.assert_contains(&["BBB/AAA", &local.strftime("%m-%d %H:%M").to_string(), &after]);
    driver.press("End Enter")?;
    driver.assert_contains(&[&format!("{} AAA/BBB", local.date()), &before, &after]);
    driver.press("3")?;
    driver.assert_contains(&["chain; AAA/BBB", &format!("{} BBB", local.date()), &before, &after]);
    driver.assert_not_contains("UTC");
    driver.type_text(&format!("2/{after}"))?;
    driver.assert_contains(&["1 found", "Later."]);
    Ok(())
}
