//! Which confirmation method a challenge accepts, and what its receipt records.

use countersign::gateway::{AcknowledgmentStatus, Client, Detail};
use countersign::kernel::ConfirmationMethod::{self, Code, Key};
use countersign::kernel::{AcknowledgmentError, Event, Reply, RequestId, Status};

use crate::fixture::{NOTE_POLICY, PRINCIPALS, SandboxFixture, build_reply};
use crate::support::{ANALYST, ASSISTANT, SUPERVISOR, build_note};

/// Creates a fixture in which every rule that requires an approval has `@confirm("key")`.
fn create_key_fixture() -> SandboxFixture {
    let mut fixture = SandboxFixture::new();
    for outcome in ["AcknowledgmentRequired", "EscalationRecommended"] {
        let annotation = format!("@outcome(\"{outcome}\")");
        fixture.change_file(NOTE_POLICY, |text| {
            text.replace(&annotation, &format!("{annotation} @confirm(\"key\")"))
        });
    }
    fixture
}

fn format_code_rule(condition: &str) -> String {
    format!(
        r#"@outcome("AcknowledgmentRequired") @reason("STRICT") @says("Strict.")
        forbid (principal, action == Action::"propose", resource)
        when {{ {condition} }} unless {{ context.acknowledged }};"#
    )
}

fn submit_note(fixture: &mut SandboxFixture, caller: &str, case: &str, text: &str) -> RequestId {
    fixture.submit(caller, &build_note(text, case, text)).request_id
}

fn reply_without_code(
    fixture: &mut SandboxFixture,
    person: &str,
    review: &Detail,
) -> AcknowledgmentStatus {
    let reply = Reply { code: String::new(), ..build_reply(review) };
    fixture
        .call(person, |client| client.acknowledge(review.row.request_id, reply))
        .unwrap()
        .reception
}

/// Asserts that the challenge names the `expected` method, and accepts a reply without a code only
/// if that is `Key`.
#[track_caller]
fn assert_method(
    fixture: &mut SandboxFixture,
    person: &str,
    id: RequestId,
    expected: ConfirmationMethod,
) {
    let review = fixture.open(person, id);
    assert_eq!(review.challenge.as_ref().unwrap().confirmation, expected);
    let expected_status = match expected {
        Key => AcknowledgmentStatus::Accepted,
        Code => AcknowledgmentStatus::Wrong(AcknowledgmentError::CodeMismatch),
    };
    assert_eq!(reply_without_code(fixture, person, &review), expected_status);
}

#[test]
fn the_receipt_records_the_method_that_was_used_and_the_code_is_always_accepted() {
    let mut fixture = create_key_fixture();
    let id = submit_note(&mut fixture, ASSISTANT, "case-509", "first");
    assert_method(&mut fixture, ANALYST, id, Key);
    let id = submit_note(&mut fixture, ASSISTANT, "case-612", "second");
    assert_method(&mut fixture, SUPERVISOR, id, Key);
    let id = submit_note(&mut fixture, ASSISTANT, "case-509", "third");
    assert_eq!(fixture.approve(ANALYST, id).status, Status::Executed);
    let methods = fixture.list_receipts().into_iter().filter_map(|receipt| match receipt.event {
        Event::Answered { confirm, .. } => confirm,
        _ => None,
    });
    assert_eq!(methods.collect::<Vec<_>>(), [Key, Key, Code]);
    assert_eq!(fixture.count_applied_commands(), 3);
    fixture.assert_chain_verifies();
}

#[test]
fn a_key_challenge_still_rejects_a_wrong_code_or_digest() {
    let mut fixture = create_key_fixture();
    let id = submit_note(&mut fixture, ASSISTANT, "case-509", "text");
    let correct = build_reply(&fixture.open(ANALYST, id));
    for (reply, expected) in [
        (Reply { code: "wrong".into(), ..correct.clone() }, AcknowledgmentError::CodeMismatch),
        (
            Reply { code: String::new(), digest: Default::default(), ..correct },
            AcknowledgmentError::DigestMismatch,
        ),
    ] {
        let answered = fixture.call(ANALYST, |client| client.acknowledge(id, reply)).unwrap();
        assert_eq!(answered.reception, AcknowledgmentStatus::Wrong(expected));
    }
    fixture.assert_nothing_ran();
}

#[test]
fn the_default_is_the_code() {
    let mut fixture = SandboxFixture::new();
    let id = submit_note(&mut fixture, ASSISTANT, "case-509", "text");
    assert_method(&mut fixture, ANALYST, id, Code);
}

#[test]
fn content_with_a_warning_requires_the_code() {
    let mut fixture = create_key_fixture();
    let id = fixture.submit(ASSISTANT, &build_note("k", "case-509", "hid\u{200B}den")).request_id;
    assert_method(&mut fixture, ANALYST, id, Code);
}

#[test]
fn another_matching_rule_without_the_annotation_requires_the_code() {
    for (condition, expected) in [("resource.found", Code), ("!resource.found", Key)] {
        let mut fixture = create_key_fixture();
        fixture.append_to_file(NOTE_POLICY, &format_code_rule(condition));
        let id = submit_note(&mut fixture, ASSISTANT, "case-509", "text");
        assert_method(&mut fixture, ANALYST, id, expected);
    }
}

#[test]
fn a_rule_that_matches_only_one_agent_of_a_chain_requires_the_code() {
    for agent in [ASSISTANT, "child"] {
        let mut fixture = create_key_fixture();
        let child = format!(
            "[agents.child]\nacts_for = \"{ANALYST}\"\nparent = \"{ASSISTANT}\"\n\
             version = \"1.0.0\"\npurpose = \"case_work\""
        );
        fixture.append_to_file(PRINCIPALS, &child);
        let condition = format!("context has agent && context.agent.id == \"{agent}\"");
        fixture.append_to_file(NOTE_POLICY, &format_code_rule(&condition));
        let id = submit_note(&mut fixture, "child", "case-509", "text");
        assert_method(&mut fixture, ANALYST, id, Code);
    }
}

#[test]
fn a_change_since_the_proposal_voids_a_key_answer_and_requires_the_code() {
    let mut fixture = create_key_fixture();
    let id = submit_note(&mut fixture, ASSISTANT, "case-509", "text");
    let review = fixture.open(ANALYST, id);
    fixture.set_fact("case-509", "state", "Open");
    std::assert_matches!(
        reply_without_code(&mut fixture, ANALYST, &review),
        AcknowledgmentStatus::Stale(_)
    );
    assert_method(&mut fixture, ANALYST, id, Code);
    fixture.assert_nothing_ran();
}

#[test]
fn an_edit_requires_the_code() {
    let mut fixture = create_key_fixture();
    let id = submit_note(&mut fixture, ASSISTANT, "case-509", "text");
    let edit = fixture.call(ANALYST, |client| client.edit(id, "edited".into())).unwrap();
    assert_method(&mut fixture, ANALYST, edit.request_id, Code);
}

#[test]
fn an_edit_requires_the_code_also_from_a_second_person_who_answers_last() {
    let mut fixture = create_key_fixture();
    fixture.append_to_file(
        NOTE_POLICY,
        r#"@outcome("EscalationRecommended") @reason("SECOND") @says("Second.") @confirm("key")
        forbid (principal, action == Action::"propose", resource)
        unless { context.approvers >= 1 };"#,
    );
    let id = submit_note(&mut fixture, ASSISTANT, "case-509", "text");
    let edit = fixture.call(ANALYST, |client| client.edit(id, "edited".into())).unwrap();
    assert_eq!(fixture.approve(ANALYST, edit.request_id).status, Status::Pending);
    assert_method(&mut fixture, SUPERVISOR, edit.request_id, Code);
}

#[test]
fn a_key_challenge_lapses_when_a_rule_without_the_annotation_begins_to_match() {
    let mut fixture = create_key_fixture();
    fixture.set_limit("ai_mutations_per_hour", 2);
    let rule = format_code_rule("context has budget && context.budget < 2");
    fixture.append_to_file(NOTE_POLICY, &rule);
    let id = submit_note(&mut fixture, ASSISTANT, "case-509", "text");
    let review = fixture.open(ANALYST, id);
    assert_eq!(review.challenge.as_ref().unwrap().confirmation, Key);
    let other_id = submit_note(&mut fixture, ASSISTANT, "case-612", "other");
    assert_method(&mut fixture, SUPERVISOR, other_id, Key);

    assert_eq!(
        reply_without_code(&mut fixture, ANALYST, &review),
        AcknowledgmentStatus::Wrong(AcknowledgmentError::UnknownChallenge)
    );
    assert_method(&mut fixture, ANALYST, id, Code);
    assert_eq!(fixture.count_applied_commands(), 1);
}

#[test]
fn a_write_without_a_baseline_requires_the_code() {
    let mut fixture = create_key_fixture();
    let operation = "operations/case.add-note.toml";
    fixture.replace_in_file(operation, "writes = true", "writes = true\non_change = \"deny\"");
    let pending = fixture.start(ASSISTANT, &build_note("k", "case-509", "text"));
    while fixture.sandbox.gateway.calls.is_empty() {
        assert!(fixture.sandbox.step());
    }
    let fact_read = fixture.sandbox.gateway.calls.pop_front().unwrap();
    fixture.sandbox.gateway.deliver(fact_read.time_out().0);
    let deferred = fixture.finish(pending).unwrap();
    assert_eq!(deferred.status, Status::Deferred);
    fixture.sandbox.advance_clock(60);
    let id = deferred.request_id;
    assert_eq!(fixture.get_status(ASSISTANT, id).status, Status::Pending);
    assert_method(&mut fixture, ANALYST, id, Code);
}
