//! Nothing that outlives a request's content confirms a guess at it.

use std::collections::BTreeSet;

use countersign::gateway::StepKind;
use countersign::kernel::{Blinding, Event, Observed, Outcome, Status};
use serde_json::{Value, json};

use crate::fixture::SandboxFixture;
use crate::support::{ANALYST, ASSISTANT, build_note};

/// Adds each string in `value` that is a hash of at least 128 bits.
fn collect_hashes(value: &Value, hashes: &mut BTreeSet<String>) {
    match value {
        Value::String(text) if text.len() >= 32 && hex::decode(text).is_ok() => {
            _ = hashes.insert(text.clone())
        }
        Value::Array(items) => items.iter().for_each(|item| collect_hashes(item, hashes)),
        Value::Object(fields) => (fields.iter())
            .filter(|(name, _)| !["policyHash", "model"].contains(&name.as_str()))
            .for_each(|(_, field)| collect_hashes(field, hashes)),
        _ => {}
    }
}

#[test]
fn a_proposed_guess_shares_no_hash_with_the_request_that_it_guesses() {
    let mut fixture = SandboxFixture::new();
    let hashes = [ASSISTANT, ANALYST].map(|caller| {
        let outcome = fixture.submit(caller, &build_note("p-1", "case-509", "PIN 4821"));
        fixture.open(ANALYST, outcome.request_id);
        let (mut receipts, mut hashes) = (fixture.list_receipts(), BTreeSet::new());
        receipts.retain(|receipt| receipt.request_id == Some(outcome.request_id));
        collect_hashes(&json!(receipts), &mut hashes);
        assert!(hashes.len() >= 4 && !hashes.contains(&outcome.digest.unwrap().to_string()));
        hashes
    });
    assert!(hashes[0].is_disjoint(&hashes[1]), "{hashes:?}");
}

#[test]
fn an_erased_request_keeps_no_hash_of_its_content_or_resource() {
    let mut fixture = SandboxFixture::new();
    let id = fixture.submit(ASSISTANT, &build_note("p-1", "case-509", "PIN 4821")).request_id;
    fixture.approve(ANALYST, id);
    let list_hashes = |fixture: &mut SandboxFixture| {
        let request =
            fixture.sandbox.store_and_keys().0.read().unwrap().rows().require_request(id).unwrap();
        let mut hashes = BTreeSet::new();
        collect_hashes(&json!(*request), &mut hashes);
        hashes.into_iter().filter(|hash| hash.contains(|digit| digit != '0')).collect::<Vec<_>>()
    };
    assert!(list_hashes(&mut fixture).len() >= 5);
    fixture.erase_ended_requests();
    assert_eq!(list_hashes(&mut fixture), [""; 0]);
    let detail = fixture.open(ANALYST, id);
    assert_eq!(detail.outcome.digest, None);
    assert!(matches!(detail.timeline[0].kind, StepKind::Proposed { digest: None, .. }));
}

#[test]
fn the_key_of_an_erased_request_gives_one_response_for_a_right_and_a_wrong_guess() {
    let mut fixture = SandboxFixture::new();
    let guess = |fixture: &mut SandboxFixture, case, text| -> Outcome {
        fixture.submit(ASSISTANT, &build_note("p-1", case, text))
    };
    guess(&mut fixture, "case-204", "PIN 4821");
    assert_eq!(guess(&mut fixture, "case-204", "PIN 0000").status, Status::Rejected);
    fixture.erase_ended_requests();
    let receipt_count = fixture.list_receipts().len();
    let right = guess(&mut fixture, "case-204", "PIN 4821");
    assert_eq!((right.status, right.replayed), (Status::Executed, true));
    assert!(right.message.contains("was not compared"), "{right:?}");
    assert_eq!(guess(&mut fixture, "case-204", "PIN 0000"), right);
    assert_eq!(guess(&mut fixture, "case-509", "PIN 4821"), right);
    assert_eq!(
        (fixture.list_receipts().len(), fixture.count_applied_commands()),
        (receipt_count, 1)
    );
}

#[test]
fn a_version_is_plain_in_a_receipt_only_if_it_is_a_counter() {
    let mut fixture = SandboxFixture::new();
    let id = fixture.submit(ASSISTANT, &build_note("p-1", "case-204", "Hello.")).request_id;
    let mut request =
        fixture.sandbox.store_and_keys().0.read().unwrap().rows().require_request(id).unwrap();
    for (version, is_plain) in
        [("17", true), ("W/\"17\"", true), ("3735928559", false), ("9f86d081", false)]
    {
        let event = Event::Completed {
            execution_id: request.execution_id().unwrap(),
            observed: Observed::Applied,
            version: Some(version.into()),
            effect: Default::default(),
        };
        let receipt = request.create_receipt(event, fixture.sandbox.now());
        let Event::Completed { version: Some(stored), .. } = receipt.event else { panic!() };
        assert_eq!(stored.contains(version), is_plain, "{stored}");
        assert_eq!(request.blinding().reveal_version(stored.clone(), true).unwrap(), version);
        assert_eq!(Blinding::Erased.reveal_version(stored, true).is_some(), is_plain);
    }
}

#[test]
fn the_call_id_of_an_erased_request_is_refused_for_any_content() {
    let mut fixture = SandboxFixture::new();
    let call = |fixture: &mut SandboxFixture, text| {
        let input = &build_note("", "case-204", text)["arguments"];
        let block = json!({"type": "tool_use", "id": "toolu_01AbcDefGh", "name": "case_add_note", "input": input});
        let outcome = fixture.submit(ASSISTANT, &block);
        (outcome.status, outcome.message)
    };
    assert_eq!(call(&mut fixture, "First.").0, Status::Executed);
    fixture.erase_ended_requests();
    let right = call(&mut fixture, "First.");
    assert_eq!(right.0, Status::Rejected);
    assert_eq!((call(&mut fixture, "Second."), fixture.count_applied_commands()), (right, 1));
}
