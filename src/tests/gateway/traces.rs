//! The representative flows of a case note, and the published vectors.

use countersign::gateway::{AcknowledgmentStatus, Client};
use countersign::kernel::{Event, Ingress, Proposal, Stage, Status, Verdict};
use serde_json::{Value, json};

use crate::fixture::{SandboxFixture, assert_outcome};
use crate::support::{ANALYST, ASSISTANT, build_note};

#[test]
fn every_vector_gives_its_result_and_only_an_allowed_one_reaches_the_executor() {
    let vectors = include_str!("../../../fixtures/vectors/proposals.jsonl");
    assert_eq!(vectors.lines().count(), 31);
    for line in vectors.lines() {
        let (vector, mut fixture) =
            (serde_json::from_str::<Value>(line).unwrap(), SandboxFixture::new());
        let proposal = Proposal::parse(vector["input"].as_str().unwrap().as_bytes());
        let outcome =
            fixture.call(vector["as"].as_str().unwrap(), |client| client.submit(proposal)).unwrap();
        let result = json!(outcome);
        for (field, expected) in vector["expect"].as_object().unwrap() {
            assert_eq!(&result[field], expected, "{}: {result}", vector["name"]);
        }
        match outcome.status {
            Status::Executed => assert_eq!(fixture.count_applied_commands(), 1),
            _ => fixture.assert_nothing_ran(),
        }
        if outcome.status == Status::Rejected {
            assert_eq!(
                (fixture.event_names().as_str(), fixture.spy.log().fact_read_count),
                ("rejected", 0)
            );
        }
    }
}

#[test]
fn traces_a_and_b_a_person_and_a_model_take_one_path() {
    for (caller, expected) in [(ANALYST, Ingress::HumanApi), (ASSISTANT, Ingress::AiProposal)] {
        let mut fixture = SandboxFixture::new();
        let outcome =
            fixture.submit(caller, &build_note("p-1", "case-204", "Replacement confirmed."));
        assert_outcome(&outcome, Status::Executed, "CASE_NOTE_ALLOWED");
        assert_eq!(fixture.event_names(), "proposed decided granted claimed completed");
        assert_eq!(
            (fixture.count_applied_commands(), fixture.list_effects("case-204").len()),
            (1, 1)
        );
        let Event::Proposed { actor, ingress, .. } = fixture.list_receipts().remove(0).event else {
            panic!()
        };
        assert_eq!((actor.person.as_str(), actor.caller(), ingress), (ANALYST, caller, expected));
    }
}

#[test]
fn traces_c_and_d_a_rejection_reaches_no_lookup_policy_or_executor() {
    for (pointer, value, stage, reason) in [
        ("/toolName", "case.delete", Stage::Registry, "proposal.operation.unknown"),
        (
            "/arguments/noteKind",
            "shell",
            Stage::SemanticValidation,
            "proposal.semantic.note-kind-unsupported",
        ),
    ] {
        let (mut fixture, mut proposal) =
            (SandboxFixture::new(), build_note("p-1", "case-204", "Hello."));
        *proposal.pointer_mut(pointer).unwrap() = value.into();
        let outcome = fixture.submit(ASSISTANT, &proposal);
        assert_outcome(&outcome, Status::Rejected, reason);
        assert_eq!((outcome.stage, fixture.event_names().as_str()), (Some(stage), "rejected"));
        assert_eq!(fixture.spy.log().fact_read_count, 0);
        fixture.assert_nothing_ran();
    }
}

#[test]
fn trace_e_host_facts_outrank_the_models_claims() {
    let (mut fixture, mut proposal) =
        (SandboxFixture::new(), build_note("p-1", "case-311", "Hello."));
    proposal["contextHints"] = json!({"caseState": "Open", "sensitivity": "Standard"});
    proposal["confidence"] = 1.into();
    assert_outcome(&fixture.submit(ASSISTANT, &proposal), Status::Denied, "CASE_CLOSED");
    assert_eq!(fixture.event_names(), "proposed decided");
    fixture.assert_nothing_ran();
}

#[test]
fn trace_f_an_acknowledgment_leads_to_fresh_facts_and_a_fresh_decision() {
    let mut fixture = SandboxFixture::new();
    let pending = fixture.submit(ASSISTANT, &build_note("p-1", "case-509", "Refund approved."));
    assert_outcome(&pending, Status::Pending, "CASE_NOTE_REQUIRES_ACK");
    let review = fixture.open(ANALYST, pending.request_id);
    fixture.assert_nothing_ran();

    let read_count = fixture.spy.log().fact_read_count;
    let answered = fixture.answer(ANALYST, &review);
    assert_eq!(answered.reception, AcknowledgmentStatus::Accepted);
    assert_outcome(&answered.outcome, Status::Executed, "CASE_NOTE_ALLOWED");
    assert_eq!(fixture.spy.log().fact_read_count, read_count + 1);
    assert_eq!(fixture.count_applied_commands(), 1);
    assert_eq!(
        fixture.event_names(),
        "proposed decided challenged answered decided granted claimed completed"
    );
}

#[test]
fn one_digest_and_one_version_are_carried_from_validation_to_the_effect() {
    let mut fixture = SandboxFixture::new();
    let pending =
        fixture.submit(ASSISTANT, &build_note("p-1", "case-509", "Cafe\u{301}\r\nclosed."));
    let (digest, review) = (pending.digest.unwrap(), fixture.open(ANALYST, pending.request_id));
    assert!(review.normalized.nfc && review.normalized.line_endings);
    fixture.answer(ANALYST, &review);

    let applied = fixture.spy.log().applied.remove(0);
    assert_eq!((applied.digest, applied.expected_version.as_str()), (digest, "12"));
    assert_eq!(fixture.list_effects("case-509")[0]["noteText"], "Café\nclosed.");
    for receipt in fixture.list_receipts() {
        let mut open = |commitment| fixture.open_commitment(pending.request_id, commitment);
        match receipt.event {
            Event::Proposed { digest: recorded, canonicalization, .. } => {
                assert_eq!((open(recorded), canonicalization.as_str()), (digest, "case-note-v1"));
            }
            Event::Decided { basis, .. } => {
                let basis = basis.unwrap();
                assert_eq!((open(basis.digest), basis.version.as_deref()), (digest, Some("12")));
            }
            Event::Answered { digest: recorded, .. } => assert_eq!(open(recorded), digest),
            Event::Granted { audience, max_uses, not_before, expires, .. } => {
                assert_eq!((audience.as_str(), max_uses), ("case-note-executor", 1));
                assert_eq!(expires.seconds_since(not_before), 120);
            }
            _ => {}
        }
    }
}

#[test]
fn all_five_outcomes_are_reached() {
    let mut fixture = SandboxFixture::new();
    for case in ["case-204", "case-311", "case-509", "case-612", "case-730"] {
        fixture.submit(ASSISTANT, &build_note(case, case, "Hello."));
    }
    let get_verdict = |event| {
        if let Event::Decided { decision, .. } = event { Some(decision.verdict) } else { None }
    };
    let verdicts: Vec<_> = fixture
        .list_receipts()
        .into_iter()
        .filter_map(|receipt| get_verdict(receipt.event))
        .collect();
    use Verdict::*;
    assert_eq!(
        verdicts,
        [Allowed, Denied, AcknowledgmentRequired, EscalationRecommended, Deferred]
    );
    assert_eq!(fixture.count_applied_commands(), 1);
}

#[test]
fn a_missing_case_and_another_tenants_get_the_same_response_and_different_receipts() {
    let mut fixture = SandboxFixture::new();
    let [missing, foreign] = ["case-999", "case-808"].map(|case| {
        let outcome = fixture.submit(ASSISTANT, &build_note(case, case, "Hello."));
        let id = outcome.request_id;
        assert!(fixture.call(ANALYST, |client| client.resource(id)).is_err());
        let shown = json!([outcome, fixture.open(ANALYST, id)]).to_string().replace(case, "CASE");
        regex::Regex::new(r#"(req|cor|dec)-[0-9a-f]+|"seal":"[0-9a-f]+""#)
            .unwrap()
            .replace_all(&shown, "")
            .into_owned()
    });
    assert_eq!(missing, foreign);
    assert_eq!(fixture.list_decision_reasons(), ["CASE_NOT_FOUND", "CASE_TENANT_MISMATCH"]);
    fixture.assert_nothing_ran();
}

#[test]
fn notes_for_one_case_are_written_in_submission_order() {
    let mut fixture = SandboxFixture::new();
    let texts: Vec<String> = (0..40).map(|number| format!("Note {number}.")).collect();
    let submissions: Vec<_> = texts
        .iter()
        .map(|text| fixture.start(ANALYST, &build_note(text, "case-204", text)))
        .collect();
    for pending in submissions {
        assert_eq!(fixture.finish(pending).unwrap().status, Status::Executed);
    }
    let written: Vec<Value> =
        fixture.list_effects("case-204").iter().map(|effect| effect["noteText"].clone()).collect();
    assert_eq!(written, texts);
    // Waiting in the resource queue does not count as an attempt.
    assert_eq!(fixture.count_applied_commands(), 40);
}
