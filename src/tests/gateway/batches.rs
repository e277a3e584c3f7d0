//! What a batch costs: its backend calls, and that nothing unbounded runs under the write lock.

use countersign::gateway::{BackendCalls, CallKind, Client, CommitFault, List, Listing};
use countersign::kernel::{Outcome, Status};

use crate::fixture::{PRINCIPALS, SandboxFixture};
use crate::support::{ANALYST, ASSISTANT, SUPERVISOR, build_case, build_note};

fn build_expected_calls(batch_count: usize) -> BackendCalls {
    BackendCalls { begin_count: batch_count, load_count: 0, end_count: batch_count }
}

/// Proposes `count` notes as the analyst, whom no limit binds, and runs them all.
fn submit_notes(fixture: &mut SandboxFixture, case: &str, count: usize) -> Vec<Outcome> {
    let start = |index| {
        fixture.start(ANALYST, &build_note(&format!("p-{index}"), case, &format!("Note {index}.")))
    };
    let pending: Vec<_> = (0..count).map(start).collect();
    pending.into_iter().map(|pending| fixture.finish(pending).unwrap()).collect()
}

fn count_calls(fixture: &SandboxFixture, kind: CallKind) -> usize {
    fixture.sandbox.gateway.calls.iter().filter(|call| call.kind() == kind).count()
}

#[test]
fn the_allowed_flow_makes_two_backend_calls_for_each_batch() {
    let mut fixture = SandboxFixture::new();
    let outcome = fixture.submit(ASSISTANT, &build_note("p-1", "case-204", "Hello."));
    assert_eq!(outcome.status, Status::Executed);
    // Admission, decision and result.
    assert_eq!(fixture.sandbox.gateway.backend_calls(), build_expected_calls(3));
}

#[test]
fn the_acknowledged_flow_makes_two_backend_calls_for_each_batch() {
    let mut fixture = SandboxFixture::new();
    let id = fixture.submit(ASSISTANT, &build_note("p-1", "case-509", "Hello.")).request_id;
    assert_eq!(fixture.approve(ANALYST, id).status, Status::Executed);
    // Two batches for the proposal, one for the open, and three for the answer.
    assert_eq!(fixture.sandbox.gateway.backend_calls(), build_expected_calls(6));
}

#[test]
fn a_fact_read_starts_during_the_commit_and_decides_nothing_if_that_fails() {
    let mut fixture = SandboxFixture::new();
    let mut pending = fixture.start(ASSISTANT, &build_note("p-1", "case-204", "Hello."));
    fixture.sandbox.gateway.process_batch(CommitFault::Fail);
    assert!(pending.take().unwrap().is_err());
    assert_eq!(fixture.sandbox.gateway.calls.len(), 1);
    fixture.sandbox.run();
    assert_eq!(fixture.spy.log().fact_read_count, 1);
    assert_eq!((fixture.event_names().as_str(), fixture.list_effects("case-204").len()), ("", 0));
}

#[test]
fn an_open_whose_commit_fails_returns_no_challenge() {
    let mut fixture = SandboxFixture::new();
    let id = fixture.submit(ASSISTANT, &build_note("p-1", "case-509", "Hello.")).request_id;
    for fault in [CommitFault::Fail, CommitFault::LoseAcknowledgment] {
        let mut pending = fixture.client(ANALYST).open(id);
        fixture.sandbox.gateway.process_batch(CommitFault::None);
        let read = fixture.sandbox.gateway.calls.pop_front().unwrap();
        fixture.sandbox.gateway.deliver(read.run(fixture.sandbox.now()));
        fixture.sandbox.gateway.process_batch(fault);
        assert!(pending.take().unwrap().is_err(), "{fault:?}");
    }
    let opened = fixture.open(ANALYST, id);
    let stored = fixture.call(ANALYST, |client| client.detail(id)).unwrap();
    assert_eq!(opened.timeline, stored.timeline);
}

#[test]
fn concurrent_flows_share_their_batches() {
    let mut fixture = SandboxFixture::new();
    let cases: Vec<String> = (0..20).map(|index| format!("case-n{index}")).collect();
    cases.iter().for_each(|case| fixture.import(&build_case(case, false)));
    let pending: Vec<_> = cases
        .iter()
        .map(|case| fixture.start(ASSISTANT, &build_note(case, case, "Hello.")))
        .collect();
    for pending in pending {
        assert_eq!(fixture.finish(pending).unwrap().status, Status::Executed);
    }
    assert_eq!(fixture.sandbox.gateway.backend_calls(), build_expected_calls(3));
}

#[test]
fn reads_and_sweeps_with_no_work_take_no_lock() {
    let mut fixture = SandboxFixture::new();
    let ids = [
        ("case-509", Status::Pending),
        ("case-612", Status::Pending),
        ("case-730", Status::Deferred),
    ]
    .map(|(case, expected)| {
        let outcome = fixture.submit(ASSISTANT, &build_note(case, case, "Hello."));
        assert_eq!(outcome.status, expected);
        outcome.request_id
    });
    fixture.sandbox.run();
    let (before, read_count) =
        (fixture.sandbox.gateway.backend_calls(), fixture.spy.log().fact_read_count);
    for id in ids {
        fixture.sandbox.advance_clock(60);
        fixture.sandbox.gateway.sweep_routinely();
        fixture.call(ASSISTANT, |client| client.status(id)).unwrap();
        fixture.call(ANALYST, |client| client.detail(id)).unwrap();
        fixture
            .call(ANALYST, |client| {
                client.list(Listing { list: List::History, ..Listing::default() })
            })
            .unwrap();
    }
    assert_eq!(fixture.sandbox.gateway.backend_calls(), before);
    assert_eq!(
        fixture.spy.log().fact_read_count,
        read_count + 3,
        "the deferred request is still probed"
    );
}

#[test]
fn a_change_of_the_principals_writes_only_the_reviewers_that_it_changes() {
    let mut fixture = SandboxFixture::new();
    submit_notes(&mut fixture, "case-612", 40);
    fixture.sandbox.run();
    let count_reviews = |fixture: &mut SandboxFixture, person| {
        fixture.call(person, |client| client.list_reviews(None, 100)).unwrap().0.len()
    };
    fixture.append_to_file(PRINCIPALS, "[people.clerk-1]\ntenant = \"tenant-a\"");
    let before = fixture.sandbox.gateway.backend_calls().begin_count;
    fixture.sandbox.run();
    // The one batch records the configuration's hash.
    assert_eq!(fixture.sandbox.gateway.backend_calls().begin_count, before + 1);
    assert_eq!(count_reviews(&mut fixture, "clerk-1"), 0);
    fixture.append_to_file(PRINCIPALS, "roles = [\"supervisor\"]");
    fixture.sandbox.run();
    assert_eq!(["clerk-1", SUPERVISOR].map(|person| count_reviews(&mut fixture, person)), [40, 40]);
}

#[test]
fn a_request_is_claimed_only_when_its_connector_has_capacity() {
    let mut fixture = SandboxFixture::new();
    fixture.spy.log().is_external = true;
    let cases: Vec<String> = (0..100).map(|index| format!("case-n{index}")).collect();
    cases.iter().for_each(|case| fixture.import(&build_case(case, false)));
    cases.iter().for_each(|case| drop(fixture.start(ANALYST, &build_note(case, case, "Hello."))));
    while count_calls(&fixture, CallKind::Apply) == 0 {
        assert!(fixture.sandbox.step());
    }
    assert_eq!(count_calls(&fixture, CallKind::Apply), 64);
    assert_eq!(fixture.event_names().matches("claimed").count(), 64);
    fixture.crash();
    fixture.sandbox.run();
    assert_eq!(fixture.event_names().matches("ambiguous").count(), 64);
    assert!(cases.iter().all(|case| fixture.list_effects(case).len() == 1));
}

#[test]
fn a_new_request_does_not_take_a_released_permit_from_one_that_waits() {
    let mut fixture = SandboxFixture::new();
    fixture.spy.log().is_external = true;
    let cases: Vec<String> = (0..66).map(|index| format!("case-n{index}")).collect();
    cases.iter().for_each(|case| fixture.import(&build_case(case, false)));
    let start = |fixture: &SandboxFixture, case| {
        drop(fixture.start(ANALYST, &build_note(case, case, "Hello.")))
    };
    cases[..65].iter().for_each(|case| start(&fixture, case));
    while count_calls(&fixture, CallKind::Apply) == 0 {
        assert!(fixture.sandbox.step());
    }
    // The call releases its permit, and a new proposal reaches the engine before the call's result.
    let now = fixture.sandbox.now();
    drop(fixture.sandbox.gateway.calls.pop_front().unwrap().run(now));
    start(&fixture, &cases[65]);
    let gateway = &mut fixture.sandbox.gateway;
    for kind in [CallKind::Facts, CallKind::Apply] {
        gateway.process_batch(CommitFault::None);
        let call = gateway.calls.pop_back().unwrap();
        assert_eq!(call.kind(), kind);
        gateway.deliver(call.run(now));
    }
    assert_eq!([64, 65].map(|index| fixture.list_effects(&cases[index]).len()), [1, 0]);
}

#[test]
fn many_deferred_writes_resume_in_order_after_one_routine_sweep() {
    let mut fixture = SandboxFixture::new();
    assert!(
        submit_notes(&mut fixture, "case-730", 150)
            .iter()
            .all(|outcome| outcome.status == Status::Deferred)
    );
    fixture.set_fact("case-730", "sensitivity", "Standard");
    fixture.sandbox.gateway.sweep_routinely();
    fixture.sandbox.gateway.serve();
    assert_eq!(fixture.event_names().matches("resumed").count(), 64, "one batch resumes one slice");
    let last = fixture.submit(ANALYST, &build_note("last", "case-730", "Note 150."));
    assert_eq!(last.status, Status::Executed);
    let texts: Vec<_> =
        fixture.list_effects("case-730").into_iter().map(|note| note["noteText"].clone()).collect();
    assert_eq!(texts, (0..=150).map(|index| format!("Note {index}.")).collect::<Vec<_>>());
}

#[test]
fn a_reevaluation_reads_the_facts_although_a_routine_probe_is_in_flight() {
    let mut fixture = SandboxFixture::new();
    let deferred = fixture.submit(ANALYST, &build_note("k", "case-730", "Later."));
    fixture.sandbox.gateway.sweep_routinely();
    fixture.sandbox.gateway.process_batch(CommitFault::None);
    let routine_probe = fixture.sandbox.gateway.calls.pop_front().unwrap();
    let outdated_result = routine_probe.run(fixture.sandbox.now());
    fixture.set_fact("case-730", "sensitivity", "Standard");

    let mut reevaluation = fixture.client(ANALYST).reevaluate_deferred(&deferred);
    fixture.sandbox.gateway.run();
    assert_eq!(reevaluation.take(), Some(Ok(())));
    assert_eq!(fixture.count_applied_commands(), 1);
    fixture.sandbox.gateway.deliver(outdated_result);
    assert_eq!(fixture.get_status(ANALYST, deferred.request_id).status, Status::Executed);
    assert_eq!(fixture.count_applied_commands(), 1);
}

#[test]
fn one_routine_sweep_expires_a_bounded_number_of_requests() {
    let mut fixture = SandboxFixture::new();
    fixture.set_limit("request_seconds", 10);
    let cases: Vec<String> = (0..1100).map(|index| format!("case-n{index}")).collect();
    fixture.spy.log().is_down = true;
    cases.iter().for_each(|case| drop(fixture.start(ANALYST, &build_note(case, case, "Hello."))));
    fixture.sandbox.gateway.run();
    fixture.sandbox.advance_clock(11);
    for expected in [1024, 1100] {
        fixture.sandbox.gateway.sweep_routinely();
        fixture.sandbox.gateway.process_batch(CommitFault::None);
        assert_eq!(fixture.event_names().matches("expired").count(), expected);
    }
}

#[test]
fn the_timeline_does_not_grow_with_repeated_opens() {
    let mut fixture = SandboxFixture::new();
    let id = fixture.submit(ASSISTANT, &build_note("p-1", "case-509", "Hello.")).request_id;
    let lengths: Vec<usize> = (0..150).map(|_| fixture.open(ANALYST, id).timeline.len()).collect();
    assert_eq!(lengths[99], lengths[149]);
    assert_eq!(fixture.approve(ANALYST, id).status, Status::Executed);
    let mut traced_count = 0;
    countersign::gateway::audit::trace(
        &fixture.sandbox.store_and_keys().0.read().unwrap(),
        id,
        |_| {
            traced_count += 1;
            Ok::<_, countersign::store::StoreError>(())
        },
    )
    .unwrap();
    assert_eq!(traced_count, fixture.list_receipts().len());
}

#[test]
fn copies_under_new_keys_count_against_the_rate() {
    let mut fixture = SandboxFixture::new();
    fixture.set_limit("ai_proposals_per_minute", 5);
    let submit = |fixture: &mut SandboxFixture, index: usize| {
        fixture.submit(ASSISTANT, &build_note(&format!("p-{index}"), "case-509", "Hello.")).status
    };
    let statuses: Vec<Status> = (0..50).map(|index| submit(&mut fixture, index)).collect();
    assert_eq!(statuses, [[Status::Pending; 5].as_slice(), &[Status::Rejected; 45]].concat());
    assert_eq!(fixture.event_names(), "proposed decided copied copied copied copied limited");
    assert_eq!(submit(&mut fixture, 3), Status::Pending, "a known key is not limited");
}

#[test]
fn an_execution_loads_the_later_writes_of_its_resource_together() {
    let count_loads = |write_count: usize| {
        let mut fixture = SandboxFixture::new();
        let submit = |number| {
            let key = format!("p-{number}");
            fixture.submit(ASSISTANT, &build_note(&key, "case-509", &key)).request_id
        };
        let ids: Vec<_> = (0..write_count).map(submit).collect();
        let count_before = fixture.sandbox.gateway.backend_calls().load_count;
        assert_eq!(fixture.approve(ANALYST, ids[0]).status, Status::Executed);
        fixture.sandbox.gateway.backend_calls().load_count - count_before
    };
    assert_eq!(count_loads(8), count_loads(12));
}
