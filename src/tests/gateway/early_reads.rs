//! Fact reads that start before the engine gets their proposal or their answer.

use countersign::gateway::{AcknowledgmentStatus, BackendCalls, Client, CommitFault};
use countersign::kernel::{Channel, Reply, RequestId, Status};

use crate::fixture::{SandboxFixture, build_reply, parse_proposal};
use crate::support::{ANALYST, ASSISTANT, build_note};

/// Returns a fixture in which the next proposal of `ASSISTANT` gets an early read.
fn create_loaded_fixture() -> SandboxFixture {
    let mut fixture = SandboxFixture::new();
    fixture.sandbox.gateway.enable_early_reads();
    fixture.submit(ASSISTANT, &build_note("p-0", "case-204", "First."));
    fixture.spy.log().fact_read_count = 0;
    fixture
}

#[test]
fn an_allowed_flow_takes_two_batches_and_one_read() {
    let mut fixture = create_loaded_fixture();
    let (before, first_events) = (fixture.sandbox.gateway.backend_calls(), fixture.event_names());
    let outcome = fixture.submit(ASSISTANT, &build_note("p-1", "case-204", "Second."));
    assert_eq!(outcome.status, Status::Executed);
    let batch_count = before.begin_count + 2;
    assert_eq!(
        fixture.sandbox.gateway.backend_calls(),
        BackendCalls { begin_count: batch_count, load_count: 0, end_count: batch_count }
    );
    assert_eq!(fixture.spy.log().fact_read_count, 1);
    assert_eq!(fixture.event_names(), format!("{first_events} {first_events}"));
}

#[test]
fn a_read_is_repeated_if_another_gateway_wrote_to_the_resource_meanwhile() {
    let mut fixture = create_loaded_fixture();
    let pending = fixture.start(ASSISTANT, &build_note("p-1", "case-204", "Second."));
    assert_eq!(fixture.spy.log().fact_read_count, 1);
    let mut other = fixture.sandbox.start_gateway().unwrap();
    let proposal = parse_proposal(&build_note("p-2", "case-204", "Overtakes."));
    let mut overtaking = other.client(ANALYST, Channel::Library).unwrap().submit(proposal);
    other.run();
    assert_eq!(overtaking.take().unwrap().unwrap().status, Status::Executed);
    assert_eq!(fixture.finish(pending).unwrap().status, Status::Executed);
    // A decision on the early facts would have sent a fourth command, for the old version.
    assert_eq!(fixture.count_applied_commands(), 3);
    assert_eq!(fixture.spy.log().fact_read_count, 3);
}

#[test]
fn writes_to_one_resource_keep_their_order_and_see_each_other() {
    let mut fixture = create_loaded_fixture();
    let start = |key| fixture.start(ASSISTANT, &build_note(key, "case-204", key));
    for pending in ["p-1", "p-2", "p-3"].map(start) {
        assert_eq!(fixture.finish(pending).unwrap().status, Status::Executed);
    }
    let versions: Vec<i64> = (fixture.spy.log().applied.iter())
        .map(|applied| applied.expected_version.parse().unwrap())
        .collect();
    assert_eq!(versions, Vec::from_iter(versions[0]..versions[0] + 4));
}

#[test]
fn repeats_cause_one_read_at_most() {
    let mut fixture = create_loaded_fixture();
    for _ in 0..3 {
        fixture.submit(ASSISTANT, &build_note("p-0", "case-204", "First."));
    }
    assert_eq!(fixture.count_applied_commands(), 1);
    assert_eq!(fixture.spy.log().fact_read_count, 1);
}

#[test]
fn a_proposal_over_a_limit_causes_no_read() {
    // A proposal on case-999 is denied, which counts as a refusal.
    for (limit, case) in
        [("ai_proposals_per_minute", "case-204"), ("ai_refusals_per_minute", "case-999")]
    {
        let mut fixture = SandboxFixture::new();
        fixture.set_limit(limit, 3);
        fixture.sandbox.gateway.enable_early_reads();
        let submit = |key| fixture.submit(ASSISTANT, &build_note(key, case, key)).status;
        let statuses = ["p-1", "p-2", "p-3", "p-4", "p-5"].map(submit);
        assert_eq!(statuses.iter().position(|status| *status == Status::Rejected), Some(3));
        assert_eq!(fixture.spy.log().fact_read_count, 3, "{limit}");
    }
}

#[test]
fn a_burst_gets_only_as_many_early_reads_as_the_rate_admits() {
    let mut fixture = SandboxFixture::new();
    fixture.set_limit("ai_proposals_per_minute", 3);
    fixture.sandbox.gateway.enable_early_reads();
    fixture.submit(ASSISTANT, &build_note("p-0", "case-204", "First."));
    let start = |key| fixture.start(ASSISTANT, &build_note(key, "case-204", key));
    let _pendings = ["p-1", "p-2", "p-3", "p-4", "p-5"].map(start);
    assert_eq!(fixture.spy.log().fact_read_count, 3);
}

#[test]
fn nothing_is_sent_if_the_shared_commit_fails() {
    for fault in [CommitFault::Fail, CommitFault::LoseAcknowledgment] {
        let mut fixture = create_loaded_fixture();
        let mut pending = fixture.start(ASSISTANT, &build_note("p-1", "case-204", "Second."));
        fixture.sandbox.gateway.process_batch(fault);
        assert!(pending.take().unwrap().is_err());
        assert!(fixture.sandbox.gateway.calls.is_empty(), "{fault:?}");
    }
}

#[test]
fn occasional_contention_keeps_early_reads_and_constant_contention_ends_them() {
    let mut fixture = create_loaded_fixture();
    let mut keys = (1..).map(|number| format!("p-{number}"));
    // Returns the number of reads that start before the engine gets the proposals.
    let mut submit_together = |count: usize| {
        fixture.spy.log().fact_read_count = 0;
        let start = |key: String| fixture.start(ASSISTANT, &build_note(&key, "case-204", &key));
        let pendings: Vec<_> = keys.by_ref().take(count).map(start).collect();
        let early_read_count = fixture.spy.log().fact_read_count;
        pendings.into_iter().for_each(|pending| drop(fixture.finish(pending).unwrap()));
        early_read_count
    };
    assert_eq!([1, 1, 2, 1, 6, 1].map(&mut submit_together), [1, 1, 2, 1, 6, 0]);
}

/// Returns a fixture with an opened request, and the reply to its challenge.
fn open_pending_request() -> (SandboxFixture, RequestId, Reply) {
    let mut fixture = create_loaded_fixture();
    let id = fixture.submit(ASSISTANT, &build_note("p-1", "case-509", "Second.")).request_id;
    let reply = build_reply(&fixture.open(ANALYST, id));
    fixture.spy.log().fact_read_count = 0;
    (fixture, id, reply)
}

#[test]
fn an_answer_and_its_decision_share_a_batch() {
    let (mut fixture, id, reply) = open_pending_request();
    let batch_count = fixture.sandbox.gateway.backend_calls().begin_count + 2;
    let answered = fixture.call(ANALYST, |client| client.acknowledge(id, reply)).unwrap();
    assert_eq!(answered.outcome.status, Status::Executed);
    assert_eq!(
        fixture.sandbox.gateway.backend_calls(),
        BackendCalls { begin_count: batch_count, load_count: 0, end_count: batch_count }
    );
    assert_eq!(fixture.spy.log().fact_read_count, 1);
}

#[test]
fn an_answer_is_decided_on_facts_that_are_read_after_it() {
    let (mut fixture, id, reply) = open_pending_request();
    fixture.set_fact("case-509", "state", "Closed");
    let answered = fixture.call(ANALYST, |client| client.acknowledge(id, reply)).unwrap();
    assert_eq!(answered.outcome.status, Status::Denied);
    assert_eq!(fixture.count_applied_commands(), 1);
}

#[test]
fn an_answers_read_is_repeated_if_another_gateway_wrote_to_the_resource_meanwhile() {
    let (mut fixture, id, reply) = open_pending_request();
    let pending = fixture.client(ANALYST).acknowledge(id, reply);
    assert_eq!(fixture.spy.log().fact_read_count, 1);
    let other = fixture.sandbox.start_gateway().unwrap();
    let first = std::mem::replace(&mut fixture.sandbox.gateway, other);
    let overtaking = fixture.submit(ANALYST, &build_note("p-2", "case-509", "Overtakes."));
    assert_eq!(fixture.approve(ANALYST, overtaking.request_id).status, Status::Executed);
    fixture.sandbox.gateway = first;
    let answered = fixture.finish(pending).unwrap();
    assert!(matches!(answered.reception, AcknowledgmentStatus::Stale(_)), "{answered:?}");
    // A decision on the early facts would have sent a third command, for the old version.
    assert_eq!(fixture.count_applied_commands(), 2);
}

#[test]
fn wrong_answers_cause_one_read_at_most() {
    let (mut fixture, id, reply) = open_pending_request();
    for _ in 0..3 {
        let wrong = Reply { digest: Default::default(), ..reply.clone() };
        let answered = fixture.call(ANALYST, |client| client.acknowledge(id, wrong)).unwrap();
        assert_eq!(answered.outcome.status, Status::Pending);
    }
    assert_eq!(fixture.spy.log().fact_read_count, 1);
}
