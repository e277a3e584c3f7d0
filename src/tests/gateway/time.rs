//! Policies that read the time: local hours, deferral until they begin, and reviewers' shifts.

use countersign::gateway::{Client, Error};
use countersign::kernel::{RequestId, Status, Timestamp, WorkspaceTimeZone};

use crate::fixture::{NOTE_POLICY, PRINCIPALS, SandboxFixture};
use crate::support::{ASSISTANT, SUPERVISOR, build_note};

const BUSINESS_HOURS: &str = "context.local_time.weekday <= 5 && context.local_time.hour >= 9 && context.local_time.hour < 17";
const NIGHT_SUPERVISOR: &str = "supervisor-4";

impl SandboxFixture {
    pub fn set_time(&self, time: &str) {
        self.sandbox.advance_to(time.parse().unwrap());
    }

    /// Runs the sweep that a server runs four times a second. Unlike a full one, it backs off.
    pub fn run_routine_sweep(&mut self) {
        self.sandbox.gateway.sweep_routinely();
        self.sandbox.gateway.run();
    }

    /// The number of requests in the queue of `person` that wait for their answer.
    pub fn count_answerable(&mut self, person: &str) -> usize {
        self.call(person, |client| client.list_reviews(None, 100)).unwrap().0.len()
    }
}

/// Creates a fixture in `time_zone`, whose notes are deferred unless `condition` holds.
fn create_fixture(time_zone: &str, condition: &str) -> SandboxFixture {
    let mut fixture = SandboxFixture::new();
    fixture.change_file("countersign.toml", |text| format!("time_zone = {time_zone:?}\n{text}"));
    let rule = format!(
        r#"@outcome("Deferred") @reason("CLOSED") @says("Closed.") @continuation("await.hours")
        forbid (principal, action == Action::"propose", resource) unless {{ {condition} }};"#
    );
    fixture.change_file(NOTE_POLICY, |text| format!("{rule}\n{text}"));
    fixture
}

fn submit_note(fixture: &mut SandboxFixture, case: &str) -> (RequestId, Status) {
    let key = fixture.sandbox.now().0.to_string();
    let outcome = fixture.submit(ASSISTANT, &build_note(&key, case, &key));
    (outcome.request_id, outcome.status)
}

#[test]
fn local_time_follows_the_time_zone_and_daylight_saving() {
    for (time_zone, time, [weekday, hour, minute]) in [
        ("UTC", "2030-01-20T23:59:59.999Z", [7, 23, 59]),
        ("America/New_York", "2030-03-10T06:59:00Z", [7, 1, 59]),
        ("America/New_York", "2030-03-10T07:00:00Z", [7, 3, 0]),
        ("America/New_York", "2030-11-03T05:30:00Z", [7, 1, 30]),
        ("America/New_York", "2030-11-03T06:30:00Z", [7, 1, 30]),
        ("Asia/Kathmandu", "2030-01-20T18:15:00Z", [1, 0, 0]),
        ("Australia/Lord_Howe", "2030-10-05T15:30:00Z", [7, 2, 30]),
        ("europe/london", "2050-07-01T08:00:00Z", [5, 9, 0]),
    ] {
        let condition = format!(
            r#"context.local_time == {{ weekday: {weekday}, hour: {hour}, minute: {minute} }} &&
            context.now == datetime("{time}")"#
        );
        let mut fixture = create_fixture(time_zone, &condition);
        fixture.set_time(time);
        assert_eq!(submit_note(&mut fixture, "case-204").1, Status::Executed, "{time_zone} {time}");
        fixture.sandbox.advance_clock(60);
        assert_eq!(submit_note(&mut fixture, "case-204").1, Status::Deferred, "{time_zone} {time}");
    }
}

#[test]
fn a_request_that_is_deferred_over_a_weekend_runs_in_the_first_sweep_of_its_hours() {
    let mut fixture = create_fixture("Europe/London", BUSINESS_HOURS);
    // The clocks go forward on that Sunday, so Monday's 09:00 is 08:00 UTC.
    fixture.set_time("2030-03-29T17:00:00Z");
    assert_eq!(submit_note(&mut fixture, "case-204").1, Status::Deferred);
    let receipt_count = fixture.list_receipts().len();
    for _ in 0..62 {
        fixture.sandbox.advance_clock(3600);
        fixture.run_routine_sweep();
    }
    fixture.set_time("2030-04-01T07:59:59.900Z");
    fixture.run_routine_sweep();
    assert_eq!(fixture.list_receipts().len(), receipt_count);
    fixture.set_time("2030-04-01T08:00:00Z");
    fixture.run_routine_sweep();
    assert_eq!(fixture.count_applied_commands(), 1);
}

#[test]
fn a_deferred_request_expires_at_its_deadline_if_its_hours_begin_later() {
    let mut fixture = create_fixture("UTC", BUSINESS_HOURS);
    fixture.set_limit("request_seconds", 3600);
    fixture.set_time("2030-01-19T12:00:00Z");
    let (id, _) = submit_note(&mut fixture, "case-204");
    fixture.set_time("2030-01-21T09:00:00Z");
    assert_eq!(fixture.get_status(ASSISTANT, id).status, Status::Expired);
    fixture.assert_nothing_ran();
}

#[test]
fn an_answer_after_closing_time_defers_the_request_and_must_be_repeated() {
    let mut fixture = create_fixture("UTC", BUSINESS_HOURS);
    fixture.set_time("2030-01-15T16:59:00Z");
    let (id, _) = submit_note(&mut fixture, "case-612");
    let review = fixture.open(SUPERVISOR, id);
    fixture.set_time("2030-01-15T17:00:00Z");
    assert_eq!(fixture.answer(SUPERVISOR, &review).outcome.status, Status::Deferred);
    fixture.set_time("2030-01-16T09:00:00Z");
    fixture.run_routine_sweep();
    fixture.assert_nothing_ran();
    assert_eq!(fixture.count_answerable(SUPERVISOR), 1);
    assert_eq!(fixture.approve(SUPERVISOR, id).status, Status::Executed);
}

#[test]
fn a_change_of_the_time_zone_applies_to_a_deferred_request() {
    let mut fixture = create_fixture("Asia/Tokyo", BUSINESS_HOURS);
    assert_eq!(submit_note(&mut fixture, "case-204").1, Status::Deferred);
    fixture.run_routine_sweep();
    fixture.replace_in_file("countersign.toml", "Asia/Tokyo", "Europe/Paris");
    fixture.run_routine_sweep();
    assert_eq!(fixture.count_applied_commands(), 1);
}

#[test]
fn queues_follow_the_reviewers_shifts_and_an_approval_outlasts_its_shift() {
    let mut fixture = SandboxFixture::new();
    fixture.append_to_file(
        PRINCIPALS,
        &format!("[people.{NIGHT_SUPERVISOR}]\ntenant = \"tenant-a\"\nroles = [\"night\"]"),
    );
    fixture.replace_in_file(
        NOTE_POLICY,
        r#"principal.roles.contains("supervisor")"#,
        r#"principal.roles.contains(if context.local_time.hour < 17 then "supervisor" else "night")"#,
    );
    fixture.replace_in_file(NOTE_POLICY, "{ context.approvers > 0 }", "{ context.approvers > 1 }");
    let count_queued = |fixture: &mut SandboxFixture| {
        fixture.run_routine_sweep();
        [SUPERVISOR, NIGHT_SUPERVISOR].map(|person| fixture.count_answerable(person))
    };
    let (approved_id, _) = submit_note(&mut fixture, "case-612");
    assert_eq!(fixture.approve(SUPERVISOR, approved_id).status, Status::Pending);
    fixture.set_time("2030-01-15T16:59:59Z");
    let (unanswered_id, _) = submit_note(&mut fixture, "case-612");
    assert_eq!(count_queued(&mut fixture), [1, 0]);
    let review = fixture.open(SUPERVISOR, unanswered_id);

    fixture.set_time("2030-01-15T17:00:00Z");
    assert_eq!(count_queued(&mut fixture), [0, 2]);
    let reply = crate::fixture::build_reply(&review);
    let result = fixture.call(SUPERVISOR, |client| client.acknowledge(unanswered_id, reply));
    assert_eq!(result.err(), Some(Error::NotFound));
    assert_eq!(fixture.approve(NIGHT_SUPERVISOR, approved_id).status, Status::Executed);

    fixture.set_time("2030-01-16T00:00:00Z");
    assert_eq!(count_queued(&mut fixture), [1, 0]);
}

#[test]
fn a_supposed_time_is_local_unless_it_has_an_offset() {
    let zone = WorkspaceTimeZone::try_from("Europe/London".to_owned()).unwrap();
    for (text, expected) in [
        ("2030-07-01T09:00", Ok("2030-07-01T08:00:00Z")),
        ("2030-01-01 09:00:30", Ok("2030-01-01T09:00:30Z")),
        ("2030-07-01T09:00:00Z", Ok("2030-07-01T09:00:00Z")),
        ("2030-10-27T01:30:00+01:00", Ok("2030-10-27T00:30:00Z")),
        ("2030-10-27T01:30", Err("exactly once")),
        ("2030-03-31T01:30", Err("exactly once")),
        ("2030-07-01T09:00[Asia/Tokyo]", Err("not a date and time")),
        ("2030-07-01", Err("not a date and time")),
        ("Monday", Err("not a date and time")),
    ] {
        match (zone.parse_time(text), expected) {
            (Ok(actual), Ok(expected)) => {
                assert_eq!(actual, expected.parse::<Timestamp>().unwrap())
            }
            (Err(actual), Err(expected)) => assert!(actual.contains(expected), "{actual}"),
            (actual, _) => panic!("{text}: {actual:?}"),
        }
    }
}
