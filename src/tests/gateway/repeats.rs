//! Idempotency keys, and the deduplication of an agent's proposals.

use countersign::gateway::Client;
use countersign::kernel::Status;

use crate::fixture::{NOTE_POLICY, SandboxFixture, assert_outcome};
use crate::support::{ANALYST, ASSISTANT, build_note};

#[test]
fn the_same_key_replays_its_result_and_a_new_key_is_a_new_action() {
    let mut fixture = SandboxFixture::new();
    let first = fixture.submit(ASSISTANT, &build_note("p-1", "case-204", "One\r\ntwo."));
    let mut repeat = fixture.submit(ASSISTANT, &build_note("p-1", "case-204", "One\ntwo."));
    assert!(std::mem::take(&mut repeat.replayed));
    assert_eq!((repeat, fixture.count_applied_commands()), (first, 1));
    assert!(!fixture.submit(ASSISTANT, &build_note("p-2", "case-204", "One\ntwo.")).replayed);
    assert!(!fixture.submit(ANALYST, &build_note("p-1", "case-204", "One\ntwo.")).replayed);
    assert_eq!(fixture.list_effects("case-204").len(), 3);
}

#[test]
fn a_key_with_other_content_or_another_resource_is_a_mismatch() {
    let mut fixture = SandboxFixture::new();
    fixture.submit(ASSISTANT, &build_note("p-1", "case-509", "Hello."));
    for other in [build_note("p-1", "case-509", "Hello!"), build_note("p-1", "case-204", "Hello.")]
    {
        assert_outcome(
            &fixture.submit(ASSISTANT, &other),
            Status::Rejected,
            "IDEMPOTENCY_KEY_REUSE_MISMATCH",
        );
    }
    fixture.assert_nothing_ran();
}

#[test]
fn only_a_rejection_or_a_denial_frees_a_key() {
    let mut fixture = SandboxFixture::new();
    assert_eq!(
        fixture.submit(ASSISTANT, &build_note("p-1", "case-204", "")).status,
        Status::Rejected
    );
    assert_eq!(
        fixture.submit(ASSISTANT, &build_note("p-1", "case-311", "Hello.")).status,
        Status::Denied
    );
    let id = fixture.submit(ASSISTANT, &build_note("p-1", "case-509", "Hello.")).request_id;
    fixture.call(ASSISTANT, |client| client.withdraw(id)).unwrap();
    assert_eq!(
        fixture.submit(ASSISTANT, &build_note("p-1", "case-509", "Hello.")).status,
        Status::Withdrawn
    );
    assert_eq!(
        fixture.submit(ASSISTANT, &build_note("p-1", "case-204", "Hello.")).status,
        Status::Rejected
    );
    fixture.assert_nothing_ran();
}

#[test]
fn a_repeat_of_a_request_that_is_executing_waits_for_its_outcome() {
    let mut fixture = SandboxFixture::new();
    let first = fixture.start(ASSISTANT, &build_note("p-1", "case-204", "Hello."));
    let command = fixture.intercept_command();
    let mut repeat = fixture.start(ASSISTANT, &build_note("p-1", "case-204", "Hello."));
    fixture.sandbox.gateway.run();
    assert!(repeat.take().is_none());
    fixture.sandbox.gateway.deliver(command.run(fixture.sandbox.now()));
    let (first, repeat) = (fixture.finish(first).unwrap(), fixture.finish(repeat).unwrap());
    assert_eq!(
        (repeat.status, repeat.replayed, repeat.effect),
        (Status::Executed, true, first.effect)
    );
    assert_eq!(fixture.count_applied_commands(), 1);
}

#[test]
fn retries_under_new_keys_make_one_prompt_and_one_effect() {
    let mut fixture = SandboxFixture::new();
    let build_copy = |key| build_note(key, "case-509", "Refund approved.");
    // Two arrive before the first has been decided, and one afterwards.
    let concurrent = ["p-1", "p-2", "p-3"].map(|key| fixture.start(ASSISTANT, &build_copy(key)));
    let ids = concurrent.map(|pending| fixture.finish(pending).unwrap().request_id);
    assert_eq!(ids, [fixture.submit(ASSISTANT, &build_copy("p-4")).request_id; 3]);
    assert_eq!(fixture.call(ANALYST, |client| client.list(Default::default())).unwrap().queued, 1);

    fixture.approve(ANALYST, ids[0]);
    fixture.crash();
    for key in ["p-1", "p-2", "p-3", "p-4"] {
        let outcome = fixture.submit(ASSISTANT, &build_copy(key));
        assert_eq!((outcome.status, outcome.replayed), (Status::Executed, true));
    }
    assert_eq!(fixture.count_applied_commands(), 1);
}

#[test]
fn a_persons_own_copies_do_not_join() {
    let mut fixture = SandboxFixture::new();
    let [first, second] =
        ["p-1", "p-2"].map(|key| fixture.submit(ANALYST, &build_note(key, "case-509", "Hello.")));
    assert_ne!(first.request_id, second.request_id);
}

#[test]
fn a_copy_of_a_deferred_request_that_was_declined_gets_the_decline() {
    let mut fixture = SandboxFixture::new();
    let id = fixture.submit(ASSISTANT, &build_note("p-1", "case-730", "Hello.")).request_id;
    fixture.call(ANALYST, |client| client.decline(id, "Wrong case.".into())).unwrap();
    fixture.set_fact("case-730", "sensitivity", "Standard");
    let copy = fixture.submit(ASSISTANT, &build_note("p-2", "case-730", "Hello."));
    assert_eq!((copy.request_id, copy.status), (id, Status::Declined));
    fixture.assert_nothing_ran();
}

#[test]
fn a_repeat_replays_its_result_while_the_configuration_is_broken() {
    let mut fixture = SandboxFixture::new();
    fixture.submit(ASSISTANT, &build_note("p-1", "case-204", "Hello."));
    let broken =
        fixture.sandbox.configure(|files| drop(files.insert(NOTE_POLICY.into(), "{".into())));
    broken.unwrap_err();
    let [repeat, new] =
        ["p-1", "p-2"].map(|key| fixture.submit(ASSISTANT, &build_note(key, "case-204", "Hello.")));
    assert_eq!((repeat.status, repeat.replayed), (Status::Executed, true));
    assert_outcome(&new, Status::Rejected, "gateway.configuration.invalid");
}

#[test]
fn a_key_finds_the_last_of_any_number_of_edits() {
    let mut fixture = SandboxFixture::new();
    let proposal = build_note("p-1", "case-509", "Hello.");
    let mut id = fixture.submit(ASSISTANT, &proposal).request_id;
    for number in 0..1500 {
        let text = format!("Edit {number}.");
        id = fixture.call(ANALYST, |client| client.edit(id, text)).unwrap().request_id;
    }
    let small_stack = std::thread::Builder::new().stack_size(512 << 10);
    let repeat = small_stack.spawn(move || fixture.submit(ASSISTANT, &proposal)).unwrap();
    assert_eq!(repeat.join().unwrap().request_id, id);
}
