//! The screens of a request that its caller executes.

use std::time::Duration;

use super::helpers::{DriverExt, TestResult};
use crate::gateway::Client;
use crate::kernel::{ClaimResult, Report, ReportedOutcome};
use crate::tests::support::{ASSISTANT, EMAIL_FILES, build_email};
use crate::training::Driver;

#[test]
fn each_screen_says_that_the_outcome_is_the_callers_word() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.configure(|files| {
        files.extend(EMAIL_FILES.map(|(path, text)| (path.into(), text.into())))
    })?;
    let sent = driver.submit_json(ASSISTANT, build_email("k", "sales@example.org"))?;
    let id = driver.expect_outcome(sent).request_id;
    driver.press("Enter")?;
    driver.assert_contains(&["One permission for one digest; the outcome is the caller's word."]);
    driver.press("a")?;
    driver.type_code()?;
    driver.press("Enter")?;
    driver.assert_contains(&["Granted", "It waits for its caller to claim it."]);

    let client = driver.sandbox().client(ASSISTANT).unwrap();
    let mut pending = client.claim(id);
    driver.advance(Duration::from_secs(1))?;
    let Some(Ok(ClaimResult::Claimed(claim))) = pending.take() else { panic!("no claim") };
    driver.assert_contains(&["Claimed", "has not reported yet"]);
    driver.advance(Duration::from_secs(120))?;
    driver.assert_contains(&["Unknown", "Its caller claimed it and has not reported."]);

    drop(client.report(id, Report::new(claim.execution_id, ReportedOutcome::Executed)));
    driver.advance(Duration::from_secs(1))?;
    driver.assert_contains(&["Executed", "It ran, on the caller's word."]);
    driver.resize(120, 50)?;
    driver.press("3")?;
    driver.assert_contains(&["for the caller to execute", "Reported", "reported by the caller"]);
    Ok(())
}
