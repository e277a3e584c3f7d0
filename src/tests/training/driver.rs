//! The public [`Driver`] API.

use std::time::Duration;

use crate::kernel::Status;
use crate::training::{Counters, Driver, Fault, Sent};

fn open_review(seed: u64) -> (Driver, Sent) {
    let mut driver = Driver::new(seed).unwrap();
    let sent = driver.note("case-509", "The courier confirmed the damage.").unwrap();
    driver.press("Enter").unwrap();
    (driver, sent)
}

fn count_effects(driver: &Driver) -> usize {
    driver.sandbox().count_effects(None).unwrap()
}

#[test]
fn an_acknowledged_note_runs_once() {
    let (mut driver, sent) = open_review(1);
    assert_eq!(driver.outcome(sent).unwrap().status, Status::Pending);
    assert_eq!(driver.counters(), Counters { policy_calls: 1, grants: 0, executor_calls: 0 });
    driver.acknowledge().unwrap();
    assert!(driver.text().contains("Executed"), "{}", driver.text());
    assert_eq!(driver.outcome(sent).unwrap().status, Status::Executed);
    assert_eq!(driver.counters(), Counters { policy_calls: 2, grants: 1, executor_calls: 1 });
    assert_eq!(count_effects(&driver), 1);
}

#[test]
fn the_seed_determines_the_screen() {
    let screen = |seed| {
        let (mut driver, _) = open_review(seed);
        driver.acknowledge().unwrap();
        driver.press("3").unwrap();
        driver.styled()
    };
    assert_eq!(screen(7), screen(7));
    assert_ne!(screen(7), screen(8));
}

#[test]
fn a_long_note_is_read_to_its_end_before_it_is_acknowledged() {
    let mut driver = Driver::new(1).unwrap();
    driver.note("case-509", &"A line.\n".repeat(90)).unwrap();
    driver.press("Enter a").unwrap();
    assert!(driver.type_code().unwrap_err().to_string().contains("prompt for the code"));
    driver.acknowledge().unwrap();
    assert_eq!(count_effects(&driver), 1);
}

#[test]
fn advancing_the_clock_expires_a_request() {
    let (mut driver, sent) = open_review(1);
    driver.advance(Duration::from_hours(5 * 24)).unwrap();
    assert_eq!(driver.outcome(sent).unwrap().status, Status::Expired);
    assert!(driver.text().contains("Expired"), "{}", driver.text());
}

#[test]
fn every_fault_around_the_write_ends_in_one_effect() {
    for (fault, grants) in
        [(Fault::LoseResponse, 1), (Fault::CrashBeforeWrite, 2), (Fault::CrashAfterWrite, 1)]
    {
        let mut driver = Driver::new(1).unwrap();
        driver.set_fault(Some(fault)).unwrap();
        driver.set_paused(true).unwrap();
        let sent = driver.note("case-204", "The address is confirmed.").unwrap();
        driver.step().unwrap();
        driver.step().unwrap();
        assert_eq!(
            count_effects(&driver),
            usize::from(fault != Fault::CrashBeforeWrite),
            "{fault:?}"
        );
        assert!(driver.outcome(sent).is_none_or(|outcome| outcome.status == Status::Unknown));
        driver.set_paused(false).unwrap();
        assert_eq!(driver.outcome(sent).unwrap().status, Status::Executed, "{fault:?}");
        let counters = driver.counters();
        assert_eq!(
            (count_effects(&driver), counters.executor_calls, counters.grants),
            (1, 1, grants)
        );
    }
}

#[test]
fn a_request_is_deferred_through_an_outage_and_runs_after_it() {
    let mut driver = Driver::new(1).unwrap();
    driver.set_fault(Some(Fault::Outage)).unwrap();
    let sent = driver.note("case-204", "The address is confirmed.").unwrap();
    assert_eq!(driver.outcome(sent).unwrap().status, Status::Deferred);
    driver.set_fault(None).unwrap();
    assert_eq!(driver.outcome(sent).unwrap().status, Status::Executed);
}
