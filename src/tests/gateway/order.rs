//! The order of writes to a resource, baselines, leases and restores.

use countersign::gateway::{CallKind, Client, CommitFault};
use countersign::kernel::{Decision, ManualResolution, Outcome, Status};

use crate::fixture::{PRINCIPALS, SandboxFixture, assert_outcome, build_reply};
use crate::simulation::documents::system::{DocumentSystem, GUARDED, UNGUARDED, create_proposal};
use crate::support::{ANALYST, ASSISTANT, SUPERVISOR, build_note};

fn create_fixture() -> (SandboxFixture, DocumentSystem) {
    let system = DocumentSystem::default();
    (system.create_fixture(1), system)
}

impl SandboxFixture {
    fn write(&mut self, tool: &str, id: &str, text: &str) -> Outcome {
        self.submit(ASSISTANT, &create_proposal(tool, id, text))
    }

    fn settle(&mut self, outcome: &Outcome, finding: ManualResolution) -> Outcome {
        self.call(ANALYST, |client| client.settle(outcome.request_id, Some(finding))).unwrap()
    }
}

#[test]
fn a_write_that_policy_deferred_is_decided_again_before_a_later_one() {
    let mut fixture = SandboxFixture::new();
    fixture.submit(ASSISTANT, &build_note("1", "case-730", "First."));
    fixture.set_fact("case-730", "sensitivity", "Standard");
    assert_eq!(
        fixture.submit(ASSISTANT, &build_note("2", "case-730", "Second.")).status,
        Status::Executed
    );
    let texts: Vec<_> =
        fixture.list_effects("case-730").iter().map(|effect| effect["noteText"].clone()).collect();
    assert_eq!(texts, ["First.", "Second."]);
}

#[test]
fn later_writes_wait_for_a_retry_after_and_resume_if_the_first_is_withdrawn() {
    for is_withdrawn in [false, true] {
        let (mut fixture, system) = create_fixture();
        system.state().retry_after = Some(90);
        let [first, second] = ["1", "2"].map(|text| fixture.write("append", UNGUARDED, text));
        assert_eq!((first.status, first.retry_after), (Status::Deferred, Some(90)));
        assert_outcome(&second, Status::Deferred, Decision::BLOCKED);
        assert_eq!(second.waits_for, Some(first.request_id));
        fixture.sandbox.advance_clock(89);
        fixture.sandbox.run();
        assert!(system.list_texts(UNGUARDED).is_empty());
        if is_withdrawn {
            fixture.call(ASSISTANT, |client| client.withdraw(first.request_id)).unwrap();
        } else {
            fixture.sandbox.advance_clock(1);
        }
        fixture.sandbox.run();
        assert_eq!(system.list_texts(UNGUARDED), ["1", "2"][usize::from(is_withdrawn)..]);
    }
}

#[test]
fn an_overwrite_without_a_baseline_goes_to_a_person() {
    let (mut fixture, system) = create_fixture();
    system.state().is_down = true;
    let id = fixture.write("put", UNGUARDED, "mine").request_id;
    system.state().is_down = false;
    assert_outcome(&fixture.get_status(ASSISTANT, id), Status::Pending, "ACKNOWLEDGMENT_REQUIRED");
    assert!(system.list_texts(UNGUARDED).is_empty());
    assert_eq!(fixture.approve(ANALYST, id).status, Status::Executed);
}

#[test]
fn a_baseline_advances_only_across_the_same_callers_earlier_writes() {
    let (mut fixture, system) = create_fixture();
    let [first, second, third, fourth] =
        ["1", "2", "3", "4"].map(|text| fixture.write("put", GUARDED, text).request_id);
    let other = fixture.submit(SUPERVISOR, &create_proposal("put", GUARDED, "other")).request_id;
    for id in [first, third, fourth] {
        assert_eq!(fixture.approve(ANALYST, id).status, Status::Executed);
    }
    for (person, id) in [(ANALYST, second), (SUPERVISOR, other)] {
        assert_outcome(
            &fixture.open(person, id).outcome,
            Status::Denied,
            Decision::RESOURCE_CHANGED,
        );
    }
    assert_eq!(system.list_texts(GUARDED), ["1", "3", "4"]);
}

#[test]
fn a_review_explains_that_an_overwrite_has_no_baseline_when_policy_asks_for_it_too() {
    let (mut fixture, system) = create_fixture();
    system.state().is_down = true;
    let id = fixture.write("put", GUARDED, "mine").request_id;
    system.state().is_down = false;
    fixture.sandbox.run();
    let explanation = fixture.open(ANALYST, id).explanation.unwrap();
    assert!(
        explanation.starts_with("It is guarded. The resource could not be read"),
        "{explanation}"
    );
}

#[test]
fn a_retry_with_the_same_key_does_not_overwrite_the_change_that_denied_it() {
    let (mut fixture, system) = create_fixture();
    let id = fixture.write("put", GUARDED, "mine").request_id;
    system.change_as_colleague(GUARDED);
    fixture.open(ANALYST, id);
    let retry = fixture.write("put", GUARDED, "mine");
    assert_outcome(&retry, Status::Denied, Decision::RESOURCE_CHANGED);
    assert_eq!(retry.request_id, id);
    let mut merged = create_proposal("put", GUARDED, "mine");
    merged["arguments"]["text"] = "merged".into();
    let id = fixture.submit(ASSISTANT, &merged).request_id;
    fixture.approve(ANALYST, id);
    assert_eq!(system.list_texts(GUARDED), ["colleague", "merged"]);
}

#[test]
fn opening_a_write_while_the_callers_earlier_one_executes_does_not_deny_it() {
    let (mut fixture, system) = create_fixture();
    let [first, second] = ["1", "2"].map(|text| fixture.write("put", GUARDED, text).request_id);
    let review = fixture.open(ANALYST, first);
    drop(fixture.client(ANALYST).acknowledge(first, build_reply(&review)));
    let response = fixture.intercept_command().run(fixture.sandbox.now());
    let mut opening = fixture.client(ANALYST).open(second);
    fixture.sandbox.gateway.run();
    assert!(opening.take().is_none());
    fixture.sandbox.gateway.deliver(response);
    let review = fixture.finish(opening).unwrap();
    fixture.answer(ANALYST, &review);
    assert_eq!(system.list_texts(GUARDED), ["1", "2"]);
}

#[test]
fn a_copy_does_not_join_a_superseded_write_after_an_edit_of_an_earlier_one() {
    let (mut fixture, _) = create_fixture();
    let [first, second] = ["X", "Y"].map(|text| fixture.write("append", GUARDED, text).request_id);
    fixture.call(ANALYST, |client| client.edit(first, "edited".into())).unwrap();
    fixture.write("append", GUARDED, "Z");
    let mut copy = create_proposal("append", GUARDED, "Y");
    copy["id"] = "another key".into();
    assert_ne!(fixture.submit(ASSISTANT, &copy).request_id, second);
}

#[test]
fn a_deferred_write_blocks_no_other_tenant() {
    let (mut fixture, system) = create_fixture();
    system.state().retry_after = Some(90);
    assert_eq!(fixture.write("append", UNGUARDED, "1").status, Status::Deferred);
    let other = fixture.submit("analyst-42", &create_proposal("append", UNGUARDED, "2"));
    assert_eq!(other.status, Status::Executed);
}

#[test]
fn a_pending_request_of_a_removed_agent_is_denied_without_being_opened() {
    let (mut fixture, _) = create_fixture();
    let id = fixture.write("append", GUARDED, "1").request_id;
    fixture.change_file(PRINCIPALS, |text| text.replace(ASSISTANT, "x"));
    fixture.sandbox.run();
    fixture.sandbox.advance_clock(60);
    fixture.sandbox.run();
    assert_eq!(
        fixture.call(ANALYST, |client| client.detail(id)).unwrap().row.status,
        Status::Denied
    );
}

#[test]
fn restoring_one_backup_twice_does_not_reopen_a_write_that_ran_in_between() {
    let (mut fixture, system) = create_fixture();
    system.state().lacks_deduplication = true;
    let pending = fixture.write("append", GUARDED, "1");
    let backup = fixture.create_backup();
    fixture.restore(&backup, false);
    fixture.settle(&pending, ManualResolution::NotWritten);
    assert_eq!(fixture.approve(ANALYST, pending.request_id).status, Status::Executed);
    fixture.restore(&backup, false);
    assert_eq!(fixture.get_status(ASSISTANT, pending.request_id).status, Status::Unknown);
    assert_eq!(system.list_texts(GUARDED), ["1"]);
}

#[test]
fn a_refresh_loses_no_decline_and_a_suspended_origin_leaves_its_request_pending() {
    for is_suspended in [false, true] {
        let (mut fixture, system) = create_fixture();
        system.state().is_per_process = true;
        let id = fixture.write("append", GUARDED, "1").request_id;
        let other = fixture.sandbox.start_gateway().unwrap();
        let mut origin = std::mem::replace(&mut fixture.sandbox.gateway, other);
        system.change_as_colleague(GUARDED);
        let mut opening = fixture.client(ANALYST).open(id);
        fixture.sandbox.gateway.run();
        let declining = fixture.client(ANALYST).decline(id, String::new());
        fixture.sandbox.gateway.run();
        assert!(opening.take().is_none());
        if is_suspended {
            fixture.sandbox.advance_clock(5);
        } else {
            origin.run();
        }
        fixture.sandbox.run();
        let review = fixture.finish(opening).unwrap();
        assert_eq!(review.row.status, Status::Pending);
        assert_eq!(review.changed_since_proposed.is_empty(), is_suspended);
        assert_eq!(fixture.finish(declining).unwrap().status, Status::Declined);
        assert_eq!(system.list_texts(GUARDED), ["colleague"]);
    }
}

#[test]
fn an_edit_keeps_the_baseline_of_its_original() {
    let (mut fixture, system) = create_fixture();
    let id = fixture.write("put", GUARDED, "mine").request_id;
    system.change_as_colleague(GUARDED);
    let edited = fixture.call(ANALYST, |client| client.edit(id, "edited".into())).unwrap();
    assert_outcome(&edited, Status::Denied, Decision::RESOURCE_CHANGED);
    assert_eq!(system.list_texts(GUARDED), ["colleague"]);
}

#[test]
fn a_conflict_denies_an_overwrite_and_with_review_asks_a_person() {
    for (setting, expected) in [("", Status::Denied), ("on_change = \"review\"\n", Status::Pending)]
    {
        let (mut fixture, system) = create_fixture();
        fixture.change_file("operations/put.toml", |text| format!("{setting}{text}\n"));
        let pending = fixture.start(ASSISTANT, &create_proposal("put", UNGUARDED, "mine"));
        let command = fixture.intercept_command();
        system.change_as_colleague(UNGUARDED);
        fixture.sandbox.gateway.deliver(command.run(fixture.sandbox.now()));
        assert_eq!(fixture.finish(pending).unwrap().status, expected);
        assert_eq!(system.list_texts(UNGUARDED), ["colleague"]);
    }
}

#[test]
fn a_command_is_not_sent_after_its_lease_has_ended_even_if_the_lease_is_renewed() {
    let (mut fixture, system) = create_fixture();
    system.state().is_weak = true;
    drop(fixture.start(ASSISTANT, &create_proposal("append", UNGUARDED, "late")));
    let command = fixture.intercept_command();
    assert_eq!(command.kind(), CallKind::Apply);
    let id = command.request_id();
    let other = fixture.sandbox.start_gateway().unwrap();
    let mut suspended = std::mem::replace(&mut fixture.sandbox.gateway, other);
    fixture.sandbox.advance_clock(5);
    let unknown = fixture.get_status(ASSISTANT, id);
    assert_outcome(
        &fixture.settle(&unknown, ManualResolution::NotWritten),
        Status::Failed,
        "FOUND_NOT_WRITTEN",
    );
    suspended.sweep_routinely();
    suspended.process_batch(CommitFault::None);
    suspended.deliver(command.run(fixture.sandbox.now()));
    suspended.run();
    assert!(system.list_texts(UNGUARDED).is_empty());
}

#[test]
fn a_removal_ends_a_waiting_request_only_after_a_minute() {
    for (file, reason) in
        [("operations/append.toml", "OPERATION_CHANGED"), (PRINCIPALS, "NOT_PERMITTED")]
    {
        for (seconds, effect_count) in [(59, 1), (60, 0)] {
            let (mut fixture, system) = create_fixture();
            system.state().is_down = true;
            let id = fixture.write("append", UNGUARDED, "1").request_id;
            system.state().is_down = false;
            let original = fixture.sandbox.files().clone();
            let remove = |files: &mut countersign::workspace::Files| match file {
                PRINCIPALS => {
                    drop(files.insert(file.into(), original[file].replace(ASSISTANT, "x")))
                }
                _ => drop(files.remove(file)),
            };
            fixture.sandbox.configure(remove).unwrap();
            fixture.sandbox.run();
            fixture.sandbox.advance_clock(seconds);
            fixture.sandbox.run();
            assert!(system.list_texts(UNGUARDED).is_empty());
            fixture.sandbox.configure(|files| files.clone_from(&original)).unwrap();
            let expected = if effect_count == 1 { "ALLOWED" } else { reason };
            assert_eq!(fixture.get_status(ASSISTANT, id).reason_code, expected);
            assert_eq!(system.list_texts(UNGUARDED).len(), effect_count);
        }
    }
}

#[test]
fn a_restored_request_is_settled_by_its_system_and_then_needs_a_new_answer() {
    let (mut fixture, system) = create_fixture();
    let [executed, pending] =
        ["1", "2"].map(|text| fixture.write("append", GUARDED, text).request_id);
    system.state().is_down = true;
    let deferred = fixture.write("append", UNGUARDED, "3").request_id;
    let backup = fixture.create_backup();
    system.state().is_down = false;
    fixture.approve(ANALYST, executed);
    assert_eq!(fixture.restore(&backup, false).unknown.len(), 3);
    assert_outcome(&fixture.get_status(ASSISTANT, executed), Status::Executed, "RAN_AFTER_BACKUP");
    for id in [pending, deferred] {
        assert_eq!(fixture.get_status(ASSISTANT, id).status, Status::Pending);
        assert_eq!(fixture.approve(ANALYST, id).status, Status::Executed);
    }
    assert_eq!(system.list_texts(GUARDED), ["1", "2"]);
    assert_eq!(system.list_texts(UNGUARDED), ["3"]);
}

#[test]
fn absence_proves_nothing_for_a_backup_from_a_build_with_random_execution_ids() {
    let (mut fixture, _) = create_fixture();
    let pending = fixture.write("append", GUARDED, "1");
    let backup = fixture.create_backup();
    fixture.restore_version(&backup, false, 2);
    assert_eq!(fixture.get_status(ASSISTANT, pending.request_id).status, Status::Unknown);
    assert_eq!(fixture.settle(&pending, ManualResolution::Written).status, Status::Executed);
}

#[test]
fn a_wrong_finding_after_a_restore_is_deduplicated_by_the_system() {
    let (mut fixture, system) = create_fixture();
    let pending = fixture.write("append", GUARDED, "1");
    let backup = fixture.create_backup();
    fixture.approve(ANALYST, pending.request_id);
    fixture.restore_version(&backup, false, 3);
    system.state().is_down = true;
    fixture.settle(&pending, ManualResolution::NotWritten);
    system.state().is_down = false;
    fixture.sandbox.run();
    assert_eq!(fixture.approve(ANALYST, pending.request_id).status, Status::Executed);
    assert_eq!(system.list_texts(GUARDED), ["1"]);
}

#[test]
fn a_key_that_the_backup_lacks_is_carried_over_or_deduplicated() {
    for (is_weak, carries_over) in [(true, true), (false, false)] {
        let (mut fixture, system) = create_fixture();
        system.state().is_weak = is_weak;
        let backup = fixture.create_backup();
        fixture.write("append", UNGUARDED, "1");
        assert_eq!(fixture.restore(&backup, carries_over).carried_count, usize::from(carries_over));
        let repeat = fixture.write("append", UNGUARDED, "1");
        assert_eq!((repeat.status, repeat.replayed), (Status::Executed, carries_over));
        assert_eq!(system.list_texts(UNGUARDED), ["1"]);
        fixture.assert_chain_verifies();
    }
}

#[test]
fn a_request_that_was_edited_after_the_backup_does_not_run_as_proposed() {
    for carries_over in [false, true] {
        let (mut fixture, system) = create_fixture();
        let id = fixture.write("append", GUARDED, "original").request_id;
        let backup = fixture.create_backup();
        let edited = fixture.call(ANALYST, |client| client.edit(id, "edited".into())).unwrap();
        fixture.approve(ANALYST, edited.request_id);
        fixture.restore(&backup, carries_over);
        assert_eq!(fixture.get_status(ASSISTANT, id).latest().status, Status::Executed);
        assert_eq!(system.list_texts(GUARDED), ["edited"]);
    }
}

#[test]
fn a_request_that_ended_after_the_backup_keeps_its_outcome() {
    let (mut fixture, system) = create_fixture();
    system.state().is_weak = true;
    let ids = ["1", "2", "3", "4"].map(|text| fixture.write("append", GUARDED, text).request_id);
    let backup = fixture.create_backup();
    let [executed, declined, withdrawn, _expired] = ids;
    fixture.approve(ANALYST, executed);
    fixture.call(ANALYST, |client| client.decline(declined, "No.".into())).unwrap();
    fixture.call(ASSISTANT, |client| client.withdraw(withdrawn)).unwrap();
    fixture.sandbox.advance_clock(30 * 86_400);
    fixture.sandbox.run();
    let outcomes = ids.map(|id| fixture.get_status(ASSISTANT, id));

    let report = fixture.restore(&backup, true);
    let statuses = [Status::Executed, Status::Declined, Status::Withdrawn, Status::Expired];
    assert_eq!(report.ended, Vec::from_iter(ids.into_iter().zip(statuses)));
    assert!(report.unknown.is_empty());
    for outcome in outcomes {
        assert_eq!(fixture.get_status(ASSISTANT, outcome.request_id), outcome);
        assert_eq!(fixture.settle(&outcome, ManualResolution::NotWritten).status, outcome.status);
    }
    let queue = fixture.call(ANALYST, |client| client.list(Default::default())).unwrap();
    assert_eq!(queue.queued, 0);
    assert_eq!(system.list_texts(GUARDED), ["1"]);
    fixture.assert_chain_verifies();
}

#[test]
fn an_execution_after_an_earlier_restore_overrides_a_backups_withdrawal() {
    let (mut fixture, system) = create_fixture();
    system.state().is_weak = true;
    let pending = fixture.write("append", GUARDED, "1");
    let (id, backup_while_pending) = (pending.request_id, fixture.create_backup());
    fixture.call(ASSISTANT, |client| client.withdraw(id)).unwrap();
    let backup_after_withdrawal = fixture.create_backup();
    fixture.restore(&backup_while_pending, false);
    fixture.settle(&pending, ManualResolution::NotWritten);
    assert_eq!(fixture.approve(ANALYST, id).status, Status::Executed);
    assert_eq!(fixture.restore(&backup_after_withdrawal, true).ended, [(id, Status::Executed)]);
    assert_eq!(system.list_texts(GUARDED), ["1"]);
    fixture.assert_chain_verifies();
}

#[test]
fn a_sample_write_that_the_restore_undoes_does_not_stay_executed() {
    let mut fixture = SandboxFixture::new();
    let id = fixture.submit(ASSISTANT, &build_note("1", "case-509", "Text.")).request_id;
    let backup = fixture.create_backup();
    fixture.approve(ANALYST, id);
    assert_eq!(fixture.restore(&backup, true).unknown, [(id, Some(Status::Executed))]);
}

#[test]
fn an_erasure_is_carried_over() {
    let (mut fixture, _) = create_fixture();
    let executed = fixture.write("append", UNGUARDED, "secret").request_id;
    let pending = fixture.write("append", GUARDED, "secret too").request_id;
    let backup = fixture.create_backup();
    fixture.approve(ANALYST, pending);
    fixture.replace_in_file(
        "countersign.toml",
        "# content_seconds = 7776000",
        "content_seconds = 1",
    );
    fixture.sandbox.advance_clock(2);
    fixture.sandbox.run();
    fixture.restore(&backup, true);
    for id in [executed, pending] {
        let detail = fixture.call(ANALYST, |client| client.detail(id)).unwrap();
        assert_eq!((detail.row.status, detail.content), (Status::Executed, None));
    }
}
