//! How the review shows changes to a resource since the proposal.

use crate::kernel::Status;
use crate::training::Driver;

use super::helpers::{DriverExt, TestResult};

const OPERATION: &str = "operations/case.add-note.toml";

#[test]
fn a_change_before_the_review_is_shown_above_the_content() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.note("case-509", "Refund approved.")?;
    driver.set_fact("case-509", "state", "Open")?;
    driver.press("Enter")?;
    driver.assert_contains(&["Changed", "cv-12 → cv-13"]);
    driver.assert_not_contains("(when proposed)");
    Ok(())
}

#[test]
fn a_change_too_long_for_the_header_must_be_read_before_acknowledging() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.edit_file(OPERATION, "[facts]\n", "[facts]\nsummary = { type = \"string\" }\n")?;
    driver.note("case-509", "Refund approved.")?;
    driver.set_fact("case-509", "summary", super::helpers::generate_numbered_lines(40))?;
    driver.press("Enter")?;
    driver.assert_contains(&["(changed fact, not sent)", "unread from row"]);
    driver.press("a")?;
    driver.assert_not_contains("to acknowledge");
    driver.acknowledge()?;
    assert_eq!(driver.effect_count(), 1);
    Ok(())
}

#[test]
fn a_denial_for_a_change_is_shown_as_stale_with_that_change() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.edit_file(OPERATION, "writes = true", "writes = true\non_change = \"deny\"")?;
    let sent = driver.note("case-509", "Refund approved.")?;
    driver.set_fact("case-509", "state", "Open")?;
    driver.press("Enter")?;
    driver.assert_contains(&["Stale", "so it is denied", "cv-12 → cv-13"]);
    assert_eq!((driver.get_status(sent), driver.effect_count()), (Status::Denied, 0));
    Ok(())
}
