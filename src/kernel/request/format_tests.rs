//! Pins the stored MessagePack and the JSON of requests, receipts and results to the golden files
//! in `fixtures/formats`. The fields of each struct have distinct values, so a reordered field or a
//! renamed variant fails a test. A line of a golden file changes only when a field is appended.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::Arc;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use super::attempts::{Attempts, RestoreProbeState};
use super::order::Order;
use super::size_tests::create_keyring;
use super::texts::ReviewTexts;
use crate::kernel::baseline::{Baseline, ReviewCause};
use crate::kernel::*;

/// Asserts that `lines` equal the golden file `name`. A failure prints all of `lines`.
#[track_caller]
fn assert_matches_golden_file(name: &str, lines: impl IntoIterator<Item = String>) {
    let path = format!("{}/fixtures/formats/{name}", env!("CARGO_MANIFEST_DIR"));
    let actual: String = lines.into_iter().map(|line| line + "\n").collect();
    let expected = std::fs::read_to_string(path).unwrap_or_default();
    assert!(actual == expected, "{name} differs from:\n{actual}");
}

/// Returns the stored form of `value` in hex, after asserting that it decodes to `value`.
fn encode_as_hex<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: &T) -> String {
    let mut bytes = Vec::new();
    codec::encode(value, &mut bytes).unwrap();
    assert_eq!(codec::decode::<T>(&bytes).unwrap(), *value);
    hex::encode(bytes)
}

/// Returns the JSON of `value`, after asserting that it parses to `value`.
fn encode_as_json<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: &T) -> String {
    let text = serde_json::to_string(value).unwrap();
    assert_eq!(serde_json::from_str::<T>(&text).unwrap(), *value);
    text
}

/// The serialized names of the variants of `T`, which serde lists when it rejects `unknown`.
fn list_variant_names<T: DeserializeOwned + Debug>(unknown: serde_json::Value) -> Vec<String> {
    let message = serde_json::from_value::<T>(unknown).unwrap_err().to_string();
    message.split('`').skip(3).step_by(2).map(str::to_owned).collect()
}

fn create_digest(byte: u8) -> Digest {
    [byte; 32].into()
}

fn create_fingerprint(byte: u8) -> Fingerprint {
    [byte; 16].into()
}

fn create_actor() -> Actor {
    Actor { person: "person".into(), channel: Channel::Mcp, agent: Some("agent".into()) }
}

fn create_snapshot(version: &str) -> FactSnapshot {
    FactSnapshot {
        version: version.into(),
        facts: Arc::new(BTreeMap::from([("a".into(), json!(1))])),
        text: None,
    }
}

fn create_text_id(byte: u8) -> TextId {
    TextId { digest: create_digest(byte), defect: Some(TextDefect::TooLarge) }
}

fn create_change(name: &str) -> Change {
    Change { name: name.into(), old: Some("old".into()), new: Some("new".into()) }
}

fn create_decision(id: i64) -> Decision {
    Decision {
        id: DecisionId(id),
        verdict: Verdict::EscalationRecommended,
        reason: "INTERNAL".into(),
        external: ExternalReason::from_code("EXTERNAL"),
        continuation: Some("await.x".into()),
        shows_facts: true,
        needed: Vec::new(),
    }
}

fn create_effect() -> Effect {
    Effect {
        execution_id: ExecutionId(1),
        observed: Observed::Applied,
        version: Some("version".into()),
        before: json!("before"),
        after: json!("after"),
        output: json!("output"),
    }
}

fn create_challenge(id: i64) -> Challenge {
    let challenge = Challenge {
        id: AcknowledgmentId(id),
        request: RequestId(21),
        decision: DecisionId(22),
        reviewer: "reviewer".into(),
        approval_kind: ApprovalKind::SecondPerson,
        audience: "audience".into(),
        expires: Timestamp(23),
        subject: create_digest(24),
        fact_snapshot: Some(create_snapshot("challenged")),
        policy: create_digest(25),
        mac_tag: MacTag::default(),
        confirmation: ConfirmationMethod::Code,
    };
    challenge.into_signed(&create_keyring())
}

fn create_answer() -> Answer {
    let (challenge, digest) = (create_challenge(26), create_digest(27));
    let reply = Reply { acknowledgment_id: challenge.id(), digest, code: challenge.code() };
    challenge.verify_reply(&reply, digest, &create_keyring(), Timestamp(0)).unwrap()
}

fn create_request() -> Request {
    let mut order = Order::default();
    (order.has_waited, order.waits_for) = (true, Some(RequestId(30)));
    Request {
        id: RequestId(1),
        correlation: CorrelationId(2),
        actor: create_actor(),
        created_at: Timestamp(3),
        deadline: Timestamp(4),
        replaces: Some(RequestId(5)),
        goal: Some(create_fingerprint(6)),
        dedup_key: Some(create_fingerprint(7)),
        receipt_sequences: vec![8, 9],
        action: Some(Action {
            tool: "tool".into(),
            connector: "connector".into(),
            writes: true,
            canonicalization: Canonicalization::CaseNoteV1 { kind: "k".into(), text: "t".into() },
            digest: create_digest(10),
            resource: create_fingerprint(11),
            warning_count: 12,
            normalized: Normalized { line_endings: true, nfc: false },
            is_caller_executed: false,
        }),
        state: State::Pending(ApprovalKind::Acknowledgment),
        owner: Some(WorkerId(13)),
        ended_at: Some(Timestamp(14)),
        decision: Some(create_decision(15)),
        explanation: Some("explanation".into()),
        fact_snapshot: Some(create_snapshot("decided")),
        subject: Some(create_digest(16)),
        challenges: vec![create_challenge(17)],
        answers: vec![create_answer()],
        stale: Some(StaleAnswer {
            acknowledgment_id: AcknowledgmentId(18),
            cause: StaleCause::Expired,
            changes: vec![create_change("stale")],
        }),
        answered_by: vec!["answered".into()],
        executions: vec![ExecutionId(19)],
        refusal: Some(json!("refusal")),
        invalidated_reviewers: vec!["invalidated".into()],
        tenant: Some("tenant".into()),
        order,
        attempts: Attempts {
            totals: None,
            seed: Some(create_fingerprint(31)),
            next_number: 32,
            count_before_restore: 33,
            retry_delay: Some((34, Timestamp(35))),
            restored: Some(RestoreProbeState {
                probe: ExecutionProbe {
                    executions: vec![ExecutionId(36)],
                    coverage: ProbeCoverage::ExceptNextAttempt,
                },
                next_number_if_fenced: 37,
            }),
        },
        baseline: Baseline::Visible(FactSnapshot {
            text: Some(create_text_id(45)),
            ..create_snapshot("baseline")
        }),
        changes_since_proposal: vec![create_change("changed")],
        review_cause: Some(ReviewCause::NoBaseline),
        facts_key: Some(FactsKey {
            read: create_fingerprint(38),
            inputs: vec![create_fingerprint(39)],
        }),
        missing_since: Some(Timestamp(40)),
        origin_worker: Some(WorkerId(41)),
        repeat_of: Some(RequestId(42)),
        is_output_erased: true,
        is_refreshing: false,
        overflow_receipts: Vec::new(),
        texts: Some(Box::new(ReviewTexts {
            current: Some(TextState::Read(TextId { digest: create_digest(43), defect: None })),
            when_proposed: Some(TextState::Absent),
            when_answered: Some(TextState::Read(create_text_id(44))),
            unsaved: Vec::new(),
        })),
        blinding: Blinding::Salted {
            salt: [45; 16].into(),
            commitment: Some(create_digest(46)),
            versions: vec!["kept-version".into()],
        },
        representatives: Some(Box::new(super::representatives::Representatives {
            person_ids: vec!["representative".into()],
            editor_id: Some("editor".into()),
        })),
        events: Vec::new(),
    }
}

fn create_receipts() -> Vec<Receipt> {
    let (acknowledgment_id, decision_id) = (AcknowledgmentId(4), DecisionId(5));
    let (execution_id, grant_id, digest) = (ExecutionId(6), GrantId(7), create_digest(8));
    let (approval_kind, channel) = (ApprovalKind::SecondPerson, Channel::Console);
    let basis = DecisionBasis {
        policy_id: "policy".into(),
        policy_version: "policy-version".into(),
        policy_hash: create_digest(9),
        digest,
        version: Some("version".into()),
        facts: Some(create_fingerprint(10)),
        chain: vec!["person".into(), "agent".into()],
        parents: vec![create_decision(11)],
        answers: vec![acknowledgment_id],
    };
    let events = [
        Event::Proposed {
            actor: create_actor(),
            ingress: Ingress::AiProposal,
            operation: "operation".into(),
            resource: create_fingerprint(12),
            digest,
            canonicalization: "rule".into(),
            warnings: 13,
            keys: vec![create_fingerprint(14)],
            model: Some(create_fingerprint(15)),
            replaces: Some(RequestId(16)),
        },
        Event::Rejected {
            actor: Actor { agent: None, ..create_actor() },
            stage: Stage::ArgumentShape,
            reason_code: "REASON".into(),
            keys: vec![create_fingerprint(14)],
        },
        Event::Limited {
            agent: "agent".into(),
            limit: Limit::Replans,
            reason_code: "REASON".into(),
            count: 17,
        },
        Event::Copied { keys: vec![create_fingerprint(14)] },
        Event::Joined { into: RequestId(16) },
        Event::Decided { decision: create_decision(5), basis: Some(basis) },
        Event::Resumed,
        Event::Challenged {
            acknowledgment_id,
            decision_id,
            reviewer: "reviewer".into(),
            need: approval_kind,
            audience: "audience".into(),
            subject: digest,
            expires: Timestamp(18),
        },
        Event::Answered {
            acknowledgment_id,
            reviewer: "reviewer".into(),
            need: approval_kind,
            channel,
            digest,
            confirm: None,
            signature: None,
            on_behalf_of: None,
        },
        Event::AnswerRefused { reviewer: "reviewer".into(), cause: AcknowledgmentError::Expired },
        Event::Stale { acknowledgment_id, cause: StaleCause::Ineligible },
        Event::Granted {
            grant_id,
            decision_id,
            audience: "audience".into(),
            not_before: Timestamp(19),
            expires: Timestamp(20),
            max_uses: 21,
            key_id: 22,
            budget_claimed: true,
        },
        Event::Claimed { execution_id, grant_id: Some(grant_id), connector: "connector".into() },
        Event::Completed {
            execution_id,
            observed: Observed::Queued,
            version: Some("version".into()),
            effect: create_fingerprint(23),
        },
        Event::FailedNoWrite { execution_id, reason_code: "REASON".into(), retried: true },
        Event::Ambiguous { execution_id, reason_code: "REASON".into() },
        Event::ManuallyResolved {
            execution_id,
            by: "person".into(),
            finding: ManualResolution::NotWritten,
            on_behalf_of: None,
        },
        Event::Declined { by: "person".into(), channel, on_behalf_of: None },
        Event::Withdrawn { by: "person".into(), channel, on_behalf_of: None },
        Event::Expired,
        Event::Replaced { by: "person".into(), replacement: RequestId(16), on_behalf_of: None },
        Event::Erased,
        Event::OutputErased,
        Event::CarriedOver { actor: create_actor(), digest: Some(digest), status: Status::Errored },
        Event::Answered {
            acknowledgment_id,
            reviewer: "reviewer".into(),
            need: approval_kind,
            channel,
            digest,
            confirm: Some(ConfirmationMethod::Key),
            signature: None,
            on_behalf_of: None,
        },
        Event::CallerReported {
            execution_id,
            by: "person".into(),
            outcome: ReportedOutcome::Errored,
        },
        Event::Answered {
            acknowledgment_id,
            reviewer: "member".into(),
            need: ApprovalKind::Acknowledgment,
            channel,
            digest,
            confirm: Some(ConfirmationMethod::Code),
            on_behalf_of: Some("team:name".into()),
            signature: Some("signature".into()),
        },
        Event::Declined { by: "cover".into(), channel, on_behalf_of: Some("person".into()) },
        Event::AuditorRead {
            by: "person".into(),
            tenant: "tenant".into(),
            channel,
            view: crate::kernel::AuditView::Report,
            request: Some(RequestId(17)),
            since: Some(Timestamp(18)),
            until: Some(Timestamp(19)),
        },
    ];
    // The commitments are part of the format too.
    let salted = [0, 5, 7, 13]
        .map(|index| create_request().create_receipt(events[index].clone(), Timestamp(3)));
    let mut request = Request { blinding: Blinding::None, ..create_request() };
    events
        .into_iter()
        .map(|event| request.create_receipt(event, Timestamp(3)))
        .chain(salted)
        .collect()
}

#[test]
fn the_stored_form_of_a_request_is_unchanged() {
    let request = create_request();
    // A second value of `Order` distinguishes its three booleans.
    let mut superseded = create_request();
    superseded.supersede();
    let states = [
        State::Executed(create_effect()),
        State::Failed(ExternalReason::from_code("EXTERNAL")),
        State::Rejected(Rejection::new(Stage::Registry, "reason", "message")),
        State::Declined { reason: Some("reason".into()) },
        State::Replaced(RequestId(1)),
        State::Joined(RequestId(2)),
    ];
    let lines = [encode_as_hex(&request), encode_as_hex(&superseded.order), encode_as_hex(&states)];
    let caller_states =
        [State::Granted { expires: Timestamp(3) }, State::CallerClaimed { expires: Timestamp(4) }];
    let caller_action = request.action.map(|action| Action { is_caller_executed: true, ..action });
    let caller_lines = [encode_as_hex(&caller_states), encode_as_hex(&caller_action)];
    assert_matches_golden_file("request.hex", lines.into_iter().chain(caller_lines));
}

#[test]
fn the_confirmation_method_of_a_challenge_is_stored_and_covered_by_its_mac() {
    let (keys, digest) = (create_keyring(), create_digest(27));
    let tampered = Challenge { confirmation: ConfirmationMethod::Key, ..create_challenge(26) };
    let reply = Reply { acknowledgment_id: tampered.id(), digest, code: String::new() };
    assert_eq!(
        tampered.verify_reply(&reply, digest, &keys, Timestamp(0)),
        Err(AcknowledgmentError::UnknownChallenge)
    );
    let signed = tampered.into_signed(&keys);
    assert!(signed.verify_reply(&reply, digest, &keys, Timestamp(0)).is_ok());
    assert!(encode_as_hex(&signed).ends_with(&hex::encode("key")));
}

#[test]
fn the_stored_form_and_the_json_of_every_receipt_are_unchanged() {
    let receipts = create_receipts();
    let get_name = |receipt: &Receipt| json::to_plain_text(&json!(receipt.event)["event"]);
    assert_eq!(
        receipts.iter().map(get_name).collect::<BTreeSet<_>>(),
        list_variant_names::<Event>(json!({"event": "?"})).into_iter().collect(),
    );
    assert_matches_golden_file("receipts.hex", receipts.iter().map(encode_as_hex));
    assert_matches_golden_file("receipts.jsonl", receipts.iter().map(encode_as_json));
}

#[test]
fn the_names_of_stored_variants_are_unchanged() {
    let names = [
        list_variant_names::<State>(json!("?")),
        list_variant_names::<Baseline>(json!("?")),
        list_variant_names::<ReviewCause>(json!("?")),
        list_variant_names::<ProbeCoverage>(json!("?")),
        list_variant_names::<Canonicalization>(json!({"rule": "?"})),
        list_variant_names::<ApprovalKind>(json!("?")),
        list_variant_names::<AcknowledgmentError>(json!("?")),
        list_variant_names::<StaleCause>(json!("?")),
        list_variant_names::<Verdict>(json!("?")),
        list_variant_names::<Observed>(json!("?")),
        list_variant_names::<ManualResolution>(json!("?")),
        list_variant_names::<Stage>(json!("?")),
        list_variant_names::<Status>(json!("?")),
        list_variant_names::<Limit>(json!("?")),
        list_variant_names::<Channel>(json!("?")),
        list_variant_names::<Ingress>(json!("?")),
        list_variant_names::<TextState>(json!("?")),
        list_variant_names::<TextDefect>(json!("?")),
        list_variant_names::<ConfirmationMethod>(json!("?")),
        list_variant_names::<ReportedOutcome>(json!("?")),
        list_variant_names::<crate::kernel::AuditView>(json!("?")),
    ];
    assert_matches_golden_file("variants.txt", names.map(|names| names.join(" ")));
}

#[test]
fn the_json_of_results_and_checkpoints_is_unchanged() {
    let minimal = Outcome::rejected(RequestId(1), &Rejection::new(Stage::Parsing, "reason", "No."));
    let complete = Outcome {
        request_id: RequestId(2),
        status: Status::Executed,
        stage: Some(Stage::SchemaVersion),
        reason_code: "REASON".into(),
        continuation: Some("await.x".into()),
        waits_for: Some(RequestId(3)),
        digest: Some(create_digest(4)),
        replayed: false,
        suppressed: true,
        message: "message".into(),
        retry_after: Some(5),
        effect: Some(create_effect()),
        output: Some(json!("refusal")),
        output_erased: true,
        decline_reason: Some("declined".into()),
        replaces: Some(RequestId(6)),
        edited_arguments: json!({"a": 7}).as_object().cloned(),
        replacement: Some(Box::new(minimal)),
        ended_at: None,
    };
    let checkpoint = Chain { length: 8, head: create_digest(9) }.sign_checkpoint(&create_keyring());
    let lines = [encode_as_json(&complete), encode_as_json(&checkpoint)];
    assert_matches_golden_file("results.jsonl", lines);
}
