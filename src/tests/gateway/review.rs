//! Challenges, answers, staleness, declines, edits and second persons.

use std::assert_matches;

use countersign::gateway::{AcknowledgmentStatus, Client, Error, List, Listing};
use countersign::kernel::{
    AcknowledgmentError, Channel, Digest, Reply, RequestId, StaleCause, Status,
};

use crate::fixture::{NOTE_POLICY, PRINCIPALS, SandboxFixture, assert_outcome, build_reply};
use crate::support::{ANALYST, ASSISTANT, SUPERVISOR, build_note};

fn create_pending_request(case: &str) -> (SandboxFixture, RequestId) {
    let mut fixture = SandboxFixture::new();
    let outcome = fixture.submit(ASSISTANT, &build_note("p-1", case, "Refund approved."));
    assert_eq!(outcome.status, Status::Pending);
    (fixture, outcome.request_id)
}

fn list_request_ids(fixture: &mut SandboxFixture, person: &str, list: List) -> Vec<RequestId> {
    let page = fixture
        .call(person, |client| client.list(Listing { list, radius: 50, ..Listing::default() }));
    page.unwrap().rows.iter().map(|row| row.request_id).collect()
}

#[test]
fn a_wrong_code_digest_or_challenge_runs_nothing_and_leaves_the_request_open() {
    let (mut fixture, id) = create_pending_request("case-509");
    let other =
        fixture.submit(ASSISTANT, &build_note("p-2", "case-509", "Something else.")).request_id;
    let (correct, for_other) =
        (build_reply(&fixture.open(ANALYST, id)), build_reply(&fixture.open(ANALYST, other)));
    for (wrong, cause) in [
        (
            Reply { code: format!("{}0", correct.code), ..correct.clone() },
            AcknowledgmentError::CodeMismatch,
        ),
        (Reply { code: String::new(), ..correct.clone() }, AcknowledgmentError::CodeMismatch),
        (
            Reply { digest: Digest::from_parts(&[b"other content"]), ..correct.clone() },
            AcknowledgmentError::DigestMismatch,
        ),
        (for_other, AcknowledgmentError::UnknownChallenge),
    ] {
        let answered = fixture.call(ANALYST, |client| client.acknowledge(id, wrong)).unwrap();
        assert_eq!(
            (answered.reception, answered.outcome.status),
            (AcknowledgmentStatus::Wrong(cause), Status::Pending)
        );
    }
    fixture.assert_nothing_ran();
    let answered = fixture.call(ANALYST, |client| client.acknowledge(id, correct)).unwrap();
    assert_eq!(answered.outcome.status, Status::Executed);
}

#[test]
fn an_old_approval_does_not_work_later() {
    let (mut fixture, id) = create_pending_request("case-509");
    let review = fixture.open(ANALYST, id);
    fixture.sandbox.advance_clock(300);
    assert_eq!(
        fixture.answer(ANALYST, &review).reception,
        AcknowledgmentStatus::Wrong(AcknowledgmentError::Expired)
    );

    let review = fixture.open(ANALYST, id);
    fixture.sandbox.advance_clock(10 * 365 * 86_400);
    assert_eq!(fixture.answer(ANALYST, &review).outcome.status, Status::Expired);
    fixture.assert_nothing_ran();
}

#[test]
fn a_challenge_that_expires_between_the_answer_and_the_grant_grants_nothing() {
    let (mut fixture, id) = create_pending_request("case-509");
    let review = fixture.open(ANALYST, id);
    let pending = fixture.client(ANALYST).acknowledge(id, build_reply(&review));
    fixture.sandbox.gateway.serve();
    fixture.sandbox.advance_clock(300);
    let answered = fixture.finish(pending).unwrap();
    assert!(
        matches!(answered.reception, AcknowledgmentStatus::Stale(stale) if stale.cause == StaleCause::Expired)
    );
    assert_eq!(answered.outcome.status, Status::Pending);
    fixture.assert_nothing_ran();
}

#[test]
fn an_overdue_request_is_expired_and_not_denied() {
    let (mut fixture, id) = create_pending_request("case-509");
    fixture.sandbox.advance_clock(345_600);
    // No sweep has run: every read checks the deadline itself.
    assert_eq!(list_request_ids(&mut fixture, ANALYST, List::default()), []);
    assert_outcome(
        &fixture.call(ASSISTANT, |client| client.status(id)).unwrap(),
        Status::Expired,
        "REQUEST_EXPIRED",
    );
    assert_eq!(fixture.event_names(), "proposed decided expired");
}

#[test]
fn a_change_during_the_review_makes_the_answer_stale_and_lists_the_changes() {
    let (mut fixture, id) = create_pending_request("case-509");
    let review = fixture.open(ANALYST, id);
    fixture.set_fact("case-509", "state", "Closed");
    let answered = fixture.answer(ANALYST, &review);
    let AcknowledgmentStatus::Stale(stale) = answered.reception else { panic!("{answered:?}") };
    let changes: Vec<_> = stale
        .changes
        .iter()
        .map(|change| (&*change.name, change.old.as_deref(), change.new.as_deref()))
        .collect();
    assert_eq!(
        changes,
        [("version", Some("cv-12"), Some("cv-13")), ("state", Some("Open"), Some("Closed"))]
    );
    assert_outcome(&answered.outcome, Status::Denied, "CASE_CLOSED");
    assert!(fixture.event_names().ends_with("answered stale decided"));
    fixture.assert_nothing_ran();
}

#[test]
fn a_new_version_new_facts_or_a_new_policy_each_void_an_answer() {
    let changes: [fn(&mut SandboxFixture); 3] = [
        |fixture| fixture.set_fact("case-509", "state", "Open"),
        |fixture| {
            // The system changes a fact and keeps its version.
            let mut record = fixture.sandbox.records().get_record("case-509").unwrap();
            record.facts["sensitivity"] = "Restricted".into();
            fixture.import(&record);
        },
        |fixture| fixture.replace_in_file(NOTE_POLICY, "@says(\"", "@says(\" "),
    ];
    for change in changes {
        let (mut fixture, id) = create_pending_request("case-509");
        let review = fixture.open(ANALYST, id);
        change(&mut fixture);
        let answered = fixture.answer(ANALYST, &review);
        assert_matches!(answered.reception, AcknowledgmentStatus::Stale(_));
        assert_eq!(answered.outcome.status, Status::Pending);
        fixture.assert_nothing_ran();
    }
}

#[test]
fn a_stale_request_can_be_answered_again_under_its_id() {
    let (mut fixture, id) = create_pending_request("case-509");
    let review = fixture.open(ANALYST, id);
    fixture.set_fact("case-509", "state", "Open");
    fixture.answer(ANALYST, &review);
    assert_eq!(
        fixture.answer(ANALYST, &review).reception,
        AcknowledgmentStatus::Wrong(AcknowledgmentError::UnknownChallenge)
    );
    assert_eq!(fixture.approve(ANALYST, id).status, Status::Executed);
    assert_eq!(fixture.spy.log().applied[0].expected_version, "13");
}

#[test]
fn two_concurrent_answers_run_one_effect_and_get_the_same_result() {
    let (mut fixture, id) = create_pending_request("case-509");
    let mut other_gateway = fixture.sandbox.start_gateway().unwrap();
    let reviews = [(); 2].map(|()| fixture.open(ANALYST, id));
    let mut first = fixture.client(ANALYST).acknowledge(id, build_reply(&reviews[0]));
    let mut second = other_gateway
        .client(ANALYST, Channel::Library)
        .unwrap()
        .acknowledge(id, build_reply(&reviews[1]));
    while fixture.sandbox.step() | other_gateway.step() {}
    let (first, second) = (first.take().unwrap().unwrap(), second.take().unwrap().unwrap());
    assert_eq!(
        (first.reception, second.reception),
        (AcknowledgmentStatus::Accepted, AcknowledgmentStatus::AlreadyResolved)
    );
    assert_eq!(
        (first.outcome.status, &first.outcome.effect),
        (Status::Executed, &second.outcome.effect)
    );
    assert_eq!(fixture.count_applied_commands(), 1);
}

#[test]
fn opening_a_review_runs_nothing_even_if_policy_would_now_allow_it() {
    let (mut fixture, id) = create_pending_request("case-509");
    fixture.set_fact("case-509", "requiresAcknowledgment", false);
    let review = fixture.open(ANALYST, id);
    fixture.assert_nothing_ran();
    assert_eq!(fixture.answer(ANALYST, &review).outcome.status, Status::Executed);
}

#[test]
fn only_the_requests_own_person_can_see_or_answer_an_acknowledgment() {
    let (mut fixture, id) = create_pending_request("case-509");
    let analyst_reply = build_reply(&fixture.open(ANALYST, id));
    for (caller, error) in [
        (ASSISTANT, Error::NotAPerson),
        (SUPERVISOR, Error::NotFound),
        ("analyst-42", Error::NotFound),
    ] {
        assert_eq!(fixture.call(caller, |client| client.open(id)).err(), Some(error.clone()));
        assert_eq!(
            fixture.call(caller, |client| client.acknowledge(id, analyst_reply.clone())).err(),
            Some(error.clone())
        );
        assert_eq!(
            fixture.call(caller, |client| client.decline(id, String::new())).err(),
            Some(error.clone())
        );
        assert_eq!(
            fixture.call(caller, |client| client.edit(id, "Mine.".into())).err(),
            Some(error)
        );
    }
    for person in [SUPERVISOR, "analyst-42"] {
        assert_eq!(fixture.call(person, |client| client.status(id)).err(), Some(Error::NotFound));
        assert_eq!(fixture.call(person, |client| client.withdraw(id)).err(), Some(Error::NotFound));
        assert_eq!(list_request_ids(&mut fixture, person, List::History), []);
    }
    fixture.assert_nothing_ran();
}

#[test]
fn an_escalation_waits_for_a_second_person_and_never_for_its_author() {
    let (mut fixture, id) = create_pending_request("case-612");
    assert_eq!(list_request_ids(&mut fixture, SUPERVISOR, List::default()), [id]);
    assert!(fixture.open(ANALYST, id).challenge.is_none());
    let review = fixture.open(SUPERVISOR, id);
    assert_eq!(
        fixture.call(ANALYST, |client| client.acknowledge(id, build_reply(&review))).err(),
        Some(Error::NotAllowed)
    );

    let own = fixture.submit(SUPERVISOR, &build_note("p-2", "case-612", "My own.")).request_id;
    assert!(fixture.open(SUPERVISOR, own).challenge.is_none());
    fixture.assert_nothing_ran();
    assert_eq!(fixture.answer(SUPERVISOR, &review).outcome.status, Status::Executed);
}

#[test]
fn a_reviewer_who_loses_their_role_after_answering_no_longer_counts() {
    let (mut fixture, id) = create_pending_request("case-612");
    fixture.set_fact("case-612", "requiresAcknowledgment", true);
    assert_outcome(&fixture.approve(SUPERVISOR, id), Status::Pending, "CASE_NOTE_REQUIRES_ACK");
    let review = fixture.open(ANALYST, id);
    fixture.replace_in_file(PRINCIPALS, r#"["analyst", "supervisor"]"#, r#"["analyst"]"#);
    assert_outcome(
        &fixture.answer(ANALYST, &review).outcome,
        Status::Pending,
        "CASE_REVIEW_REQUIRED",
    );
    fixture.assert_nothing_ran();
}

#[test]
fn a_decline_is_final_and_its_reason_goes_back_to_the_model_and_its_copies() {
    let (mut fixture, id) = create_pending_request("case-509");
    fixture.call(ANALYST, |client| client.decline(id, "Wrong customer.".into())).unwrap();
    for key in ["p-1", "p-2"] {
        let repeat = fixture.submit(ASSISTANT, &build_note(key, "case-509", "Refund approved."));
        assert_eq!((repeat.request_id, repeat.status), (id, Status::Declined));
        assert_eq!(repeat.decline_reason.as_deref(), Some("Wrong customer."));
    }
    fixture.sandbox.advance_clock(600);
    assert_eq!(
        fixture.submit(ASSISTANT, &build_note("p-3", "case-509", "Refund approved.")).status,
        Status::Pending
    );
    fixture.assert_nothing_ran();
}

#[test]
fn an_edit_is_a_new_request_that_is_acknowledged_again_and_the_model_gets_the_edited_arguments() {
    let (mut fixture, id) = create_pending_request("case-509");
    let before = fixture.open(ANALYST, id);
    fixture.set_fact("case-509", "requiresAcknowledgment", false);
    let refused = fixture.call(ANALYST, |client| client.edit(id, "\u{202e}".into()));
    assert_matches!(refused, Err(Error::Rejected(_)));
    let edited =
        fixture.call(ANALYST, |client| client.edit(id, "Refund under review.".into())).unwrap();
    assert_eq!((edited.status, edited.replaces), (Status::Pending, Some(id)));
    assert_ne!(edited.digest, before.outcome.digest);
    assert_eq!(fixture.answer(ANALYST, &before).reception, AcknowledgmentStatus::AlreadyResolved);
    fixture.assert_nothing_ran();

    fixture.approve(ANALYST, edited.request_id);
    let repeat = fixture.submit(ASSISTANT, &build_note("p-1", "case-509", "Refund approved."));
    assert_eq!((repeat.status, repeat.replayed), (Status::Executed, true));
    assert_eq!(repeat.edited_arguments.unwrap()["noteText"], "Refund under review.");
    let original = fixture.get_status(ASSISTANT, id);
    assert_eq!(
        (original.status, original.replacement.unwrap().status),
        (Status::Replaced, Status::Executed)
    );
    assert_eq!(fixture.list_effects("case-509").len(), 1);
}

#[test]
fn a_restart_loses_no_waiting_request_or_open_challenge() {
    let (mut fixture, id) = create_pending_request("case-509");
    let review = fixture.open(ANALYST, id);
    fixture.crash();
    assert_eq!(list_request_ids(&mut fixture, ANALYST, List::default()), [id]);
    assert_eq!(fixture.answer(ANALYST, &review).outcome.status, Status::Executed);
}

#[test]
fn a_replaced_edit_has_the_same_outcome_from_a_reader_and_from_the_engine() {
    let mut fixture = SandboxFixture::new();
    let id = fixture.submit(ASSISTANT, &build_note("k", "case-509", "first")).request_id;
    let id = fixture.call(ANALYST, |client| client.edit(id, "second".into())).unwrap().request_id;
    fixture.call(ANALYST, |client| client.edit(id, "third".into())).unwrap();
    let status = fixture.get_status(ASSISTANT, id);
    assert!(status.edited_arguments.is_some());
    assert_eq!(fixture.call(ASSISTANT, |client| client.withdraw(id)), Ok(status));
}
