//! The validity of stored answers.

use super::size_tests::{PERSON, PendingFixture};
use crate::kernel::challenge::compute_text_subject_digest;
use crate::kernel::{Reply, StaleCause, Timestamp, Verdict};

#[test]
fn an_answer_that_is_bound_to_the_whole_policy_text_holds_until_its_subject_changes() {
    let mut fixture = PendingFixture::new();
    let reply = fixture.open_review(PERSON);
    let mut challenge = fixture.request.challenges.remove(0);
    let subject = compute_text_subject_digest(&fixture.intent, challenge.fact_snapshot.as_ref());
    assert_ne!(std::mem::replace(&mut challenge.subject, subject), subject);
    let challenge = challenge.into_signed(&fixture.keys);
    let reply = Reply { code: challenge.code(), ..reply };
    fixture.request.challenges.push(challenge);
    fixture.send_reply(PERSON, &reply).unwrap();
    assert_eq!(fixture.evaluate_at_version(0).decision.verdict, Verdict::Allowed);
    assert_eq!(fixture.evaluate_at_version(1).stale[0].cause, StaleCause::Changed);
}

#[test]
fn an_answer_whose_stored_time_was_altered_is_invalid() {
    let mut fixture = PendingFixture::new();
    let reply = fixture.open_review(PERSON);
    fixture.send_reply(PERSON, &reply).unwrap();
    fixture.request.answers[0].answered_at = Some(Timestamp(0));
    assert_eq!(fixture.evaluate_at_version(0).stale[0].cause, StaleCause::Ineligible);
}
