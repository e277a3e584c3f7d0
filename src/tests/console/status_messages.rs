//! What the console says about a partly approved, replaced, deferred or unknown request, and about
//! a disabled operation.

use crate::training::{Driver, Error, Fault};

use super::helpers::{DriverExt, TestResult, open_review};
use crate::tests::support::{ANALYST, SUPERVISOR};

const POLICY: &str = "policy/case.add-note.cedar";

/// Proposes a restricted note that is escalated until `condition` holds, and approves it once.
fn approve_once(condition: &str) -> Result<Driver, Error> {
    let mut driver = Driver::new(1)?;
    driver.edit_file(
        POLICY,
        "unless { context.approvers > 0 }",
        &format!("unless {{ {condition} }}"),
    )?;
    driver.note("case-612", "Refund approved.")?;
    driver.act_as(SUPERVISOR, None)?;
    driver.press("Enter")?;
    driver.acknowledge()?;
    assert_eq!(driver.effect_count(), 0);
    Ok(driver)
}

#[test]
fn the_first_of_several_approvals_is_reported_with_the_total_if_policy_has_one() -> TestResult {
    for (condition, expected) in [
        ("context.approvers >= 2", "Recorded: 1 of 2. It waits for another person."),
        ("context.approvers >= 3", "Recorded: 1 of 3."),
        ("context.approvers > 100", "Recorded: 1 so far; the total is not known."),
    ] {
        let mut driver = approve_once(condition)?;
        driver.assert_contains(&[expected]);
        driver.assert_not_contains("cannot answer");
        driver.act_as(ANALYST, None)?;
        driver.press("Enter")?;
        driver.assert_contains(&[expected]);
    }
    Ok(())
}

#[test]
fn the_total_includes_the_acknowledgment_of_the_own_person() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.set_fact("case-612", "requiresAcknowledgment", true)?;
    driver.note("case-612", "Refund approved.")?;
    driver.act_as(SUPERVISOR, None)?;
    driver.press("Enter")?;
    driver.acknowledge()?;
    driver.assert_contains(&["Recorded: 1 of 2. It waits for analyst-17."]);
    Ok(())
}

#[test]
fn a_replaced_request_names_its_replacement_and_enter_opens_it() -> TestResult {
    let (mut driver, _) = open_review("Refund approved.")?;
    driver.press("e ! Ctrl-S")?;
    let replacement_id = driver.state().detail().unwrap().row.request_id;
    driver.press("2 Home Down Enter")?;
    driver.assert_contains(&[&format!("replaced by {replacement_id}"), "Enter", "opens"]);
    driver.press("Enter")?;
    assert_eq!(driver.state().detail().unwrap().row.request_id, replacement_id);
    driver.assert_contains(&["a acknowledge"]);
    Ok(())
}

#[test]
fn a_deferred_request_says_once_that_it_resumes() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.resize(200, 40)?;
    driver.set_fault(Some(Fault::Outage))?;
    driver.note("case-509", "Refund approved.")?;
    for keys in ["Enter", "a", "t"] {
        driver.press(keys)?;
        assert_eq!(driver.text().matches("goes on by itself").count(), 1, "{}", driver.text());
    }
    Ok(())
}

#[test]
fn an_own_request_with_an_unknown_outcome_is_counted_as_one_to_settle() -> TestResult {
    let (mut driver, _) = open_review("Refund approved.")?;
    driver.set_paused(true)?;
    driver.acknowledge()?;
    driver.step()?;
    driver.set_fault(Some(Fault::Outage))?;
    driver.set_paused(false)?;
    driver.press("1")?;
    driver.assert_contains(&["unknown", "1 to settle"]);
    driver.assert_not_contains("not yours");
    Ok(())
}

#[test]
fn a_disabled_operation_has_a_banner_without_its_cause_until_it_loads() -> TestResult {
    let mut driver = Driver::new(1)?;
    driver.note("case-509", "Refund approved.")?;
    let _ = driver.edit_file("policy/reverse_fee.cedar", "permit (", "premit (");
    driver.assert_contains(&["Disabled", "reverse_fee cannot run. Tell your administrator."]);
    driver.assert_not_contains("cedar");
    driver.press("Enter")?;
    driver.assert_not_contains("Disabled");
    driver.press("Esc")?;
    driver.edit_file("policy/reverse_fee.cedar", "premit (", "permit (")?;
    driver.assert_not_contains("Disabled");
    Ok(())
}

#[test]
fn a_review_shows_who_has_approved_and_which_role_is_still_needed() -> TestResult {
    let mut driver = approve_once(r#"context.approver_roles.containsAll(["supervisor", "lead"])"#)?;
    let expected =
        ["Recorded: 1 of 2.", "Approved", "supervisor-3 (supervisor)", "Needed", "one lead"];
    driver.assert_contains(&expected);
    driver.act_as(ANALYST, None)?;
    driver.press("Enter")?;
    driver.assert_contains(&expected);
    Ok(())
}
