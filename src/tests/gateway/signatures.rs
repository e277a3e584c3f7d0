//! Reviewers' own signatures: what the gateway requires, and what an outsider can rely on.

use countersign::evidence::{AllowedSigners, CertificateError, IssueError};
use countersign::gateway::{AcknowledgmentStatus, Answered, Client, Detail};
use countersign::kernel::{AcknowledgmentError, Event, RequestId, StaleCause, Status};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

use super::certificates::{list_mutations, sign_again, verify};
use crate::fixture::{NOTE_POLICY, PRINCIPALS, SandboxFixture, build_reply};
use crate::support::{ANALYST, ASSISTANT, SUPERVISOR, build_note};

const ANALYST_SEED: u8 = 1;
const SUPERVISOR_SEED: u8 = 2;
const OTHER_SEED: u8 = 3;

fn create_key(seed: u8) -> PrivateKey {
    Ed25519Keypair::from_seed(&[seed; 32]).into()
}

fn format_public_key(seed: u8) -> String {
    create_key(seed).public_key().to_openssh().unwrap()
}

fn sign_review(review: &Detail, seed: u8, namespace: &str) -> String {
    let message = &review.challenge.as_ref().unwrap().signing.as_ref().unwrap().message;
    let signature = create_key(seed).sign(namespace, HashAlg::Sha512, message.as_bytes());
    signature.unwrap().to_pem(LineEnding::LF).unwrap()
}

/// Returns a fixture in which both reviewers have a key, and each rule with `outcome` requires a signature.
fn create_fixture(outcome: &str) -> SandboxFixture {
    let mut fixture = SandboxFixture::new();
    for (person, seed) in [(ANALYST, ANALYST_SEED), (SUPERVISOR, SUPERVISOR_SEED)] {
        let header = format!("[people.{person}]");
        let with_key = format!("{header}\nssh_keys = [\"{}\"]", format_public_key(seed));
        fixture.replace_in_file(PRINCIPALS, &header, &with_key);
    }
    let annotation = format!("@outcome(\"{outcome}\")");
    fixture.change_file(NOTE_POLICY, |text| {
        text.replace(&annotation, &format!("@requires_signature {annotation}"))
    });
    fixture
}

impl SandboxFixture {
    fn answer_signed(&mut self, person: &str, review: &Detail, signature: String) -> Answered {
        let (id, reply) = (review.row.request_id, build_reply(review));
        self.call(person, |client| client.acknowledge_signed(id, reply, signature)).unwrap()
    }

    /// Proposes a note that needs an acknowledgment, and signs that with the key of `seed`.
    fn run_signed_note(&mut self, text: &str, seed: u8) -> (RequestId, String) {
        let id = self.submit(ASSISTANT, &build_note(text, "case-509", text)).request_id;
        let review = self.open(ANALYST, id);
        let signature = sign_review(&review, seed, "countersign");
        assert_eq!(
            self.answer_signed(ANALYST, &review, signature.clone()).outcome.status,
            Status::Executed
        );
        (id, signature)
    }
}

#[test]
fn a_token_without_the_key_cannot_answer() {
    let mut fixture = create_fixture("AcknowledgmentRequired");
    let id = fixture.submit(ASSISTANT, &build_note("p-1", "case-509", "Hello.")).request_id;
    let (other_review, review) = (fixture.open(ANALYST, id), fixture.open(ANALYST, id));
    let missing = AcknowledgmentStatus::Wrong(AcknowledgmentError::SignatureMissing);
    assert_eq!(fixture.answer(ANALYST, &review).reception, missing);
    let correct = sign_review(&review, ANALYST_SEED, "countersign");
    for signature in [
        sign_review(&review, SUPERVISOR_SEED, "countersign"),
        sign_review(&review, ANALYST_SEED, "git"),
        sign_review(&other_review, ANALYST_SEED, "countersign"),
        format!("Some content.\n{correct}"),
        String::new(),
    ] {
        let invalid = AcknowledgmentStatus::Wrong(AcknowledgmentError::SignatureInvalid);
        assert_eq!(fixture.answer_signed(ANALYST, &review, signature).reception, invalid);
    }
    fixture.assert_nothing_ran();
    assert_eq!(fixture.answer_signed(ANALYST, &review, correct).outcome.status, Status::Executed);
}

#[test]
fn a_rule_requires_only_the_signature_of_the_answer_that_it_asks_for() {
    let mut fixture = create_fixture("EscalationRecommended");
    let id = fixture.submit(ASSISTANT, &build_note("p-1", "case-509", "Hello.")).request_id;
    assert_eq!(fixture.approve(ANALYST, id).status, Status::Executed);
    let id = fixture.submit(ASSISTANT, &build_note("p-2", "case-612", "Hello.")).request_id;
    assert_eq!(fixture.approve(SUPERVISOR, id).status, Status::Pending);
    let review = fixture.open(SUPERVISOR, id);
    let signature = sign_review(&review, SUPERVISOR_SEED, "countersign");
    assert_eq!(
        fixture.answer_signed(SUPERVISOR, &review, signature).outcome.status,
        Status::Executed
    );
}

#[test]
fn an_answer_is_void_if_its_key_is_removed_before_the_decision() {
    let mut fixture = create_fixture("AcknowledgmentRequired");
    let id = fixture.submit(ASSISTANT, &build_note("p-1", "case-509", "Hello.")).request_id;
    let review = fixture.open(ANALYST, id);
    let signature = sign_review(&review, ANALYST_SEED, "countersign");
    let pending = fixture.client(ANALYST).acknowledge_signed(id, build_reply(&review), signature);
    fixture.sandbox.gateway.serve();
    fixture.replace_in_file(
        PRINCIPALS,
        &format_public_key(ANALYST_SEED),
        &format_public_key(OTHER_SEED),
    );
    let reception = fixture.finish(pending).unwrap().reception;
    assert!(
        matches!(&reception, AcknowledgmentStatus::Stale(stale) if stale.cause == StaleCause::Ineligible),
        "{reception:?}"
    );
    fixture.assert_nothing_ran();
}

#[test]
fn a_client_signs_only_what_it_was_shown() {
    let mut fixture = create_fixture("AcknowledgmentRequired");
    let id = fixture.submit(ASSISTANT, &build_note("p-1", "case-509", "Hello.")).request_id;
    let review = fixture.open(ANALYST, id);
    let prompt = review.challenge.clone().unwrap();
    let signing = prompt.signing.unwrap();
    let compute =
        |shown: &Detail| signing.compute_statement(shown, prompt.acknowledgment_id, ANALYST);
    assert_eq!(compute(&review).unwrap().to_text(), signing.message);
    let changes: [fn(&mut Detail); 7] = [
        |shown| shown.row.resource = "case-204".into(),
        |shown| shown.row.tool = "other".into(),
        |shown| shown.content.as_mut().unwrap().arguments["noteText"] = "Other.".into(),
        |shown| shown.content.as_mut().unwrap().arguments["caseId"] = "case-204".into(),
        |shown| shown.facts.as_mut().unwrap().version.push('0'),
        |shown| shown.facts.as_mut().unwrap().values[0].1 = Some("other".into()),
        |shown| shown.row.request_id.0 += 1,
    ];
    for change in changes {
        let mut shown = review.clone();
        change(&mut shown);
        assert_eq!(compute(&shown), None);
    }
}

#[test]
fn an_administrator_with_every_key_cannot_forge_an_answer() {
    let mut fixture = create_fixture("EscalationRecommended");
    let signers =
        AllowedSigners::parse(&format!("{ANALYST} {}", format_public_key(ANALYST_SEED))).unwrap();
    let key = fixture.derive_log_key();
    let check = |fixture: &mut SandboxFixture, id| {
        verify(&fixture.issue_certificate(id).unwrap(), &key).unwrap().verify_signers(&signers)
    };
    let (genuine_id, genuine_signature) = fixture.run_signed_note("Genuine.", ANALYST_SEED);
    assert_eq!(check(&mut fixture, genuine_id), Ok(()));
    let document = fixture.issue_certificate(genuine_id).unwrap();
    for answers in list_mutations(&document["answers"]) {
        let mut changed = document.clone();
        changed["answers"] = answers;
        assert!(verify(&sign_again(&changed, &key), &key).is_err());
    }

    // The administrator answers as the analyst: unsigned, and then with a key of their own.
    let id = fixture.submit(ASSISTANT, &build_note("p-1", "case-509", "Unsigned.")).request_id;
    fixture.approve(ANALYST, id);
    assert_eq!(check(&mut fixture, id), Err(CertificateError::Unsigned(ANALYST.into())));
    fixture.replace_in_file(
        PRINCIPALS,
        &format_public_key(ANALYST_SEED),
        &format_public_key(OTHER_SEED),
    );
    let (id, _) = fixture.run_signed_note("Another key.", OTHER_SEED);
    assert!(matches!(check(&mut fixture, id), Err(CertificateError::UnknownSigner(..))));

    // They seal a receipt that has the analyst's genuine signature of other content.
    let id = fixture.submit(ASSISTANT, &build_note("p-2", "case-509", "Copied.")).request_id;
    let review = fixture.open(ANALYST, id);
    let forged = Event::Answered {
        acknowledgment_id: review.challenge.unwrap().acknowledgment_id,
        reviewer: ANALYST.into(),
        need: review.row.need.unwrap(),
        channel: review.row.actor.channel,
        digest: review.outcome.digest.unwrap(),
        confirm: None,
        on_behalf_of: None,
        signature: Some(genuine_signature),
    };
    let now = fixture.sandbox.now();
    let (store, keys) = fixture.sandbox.store_and_keys();
    let transaction = store.begin_maintenance().unwrap();
    let forge = |unit: &mut countersign::store::UnitOfWork<'_>| {
        let mut request = unit.require_request(id)?;
        let sequence = unit.append_receipt(&request.create_receipt(forged, now), keys)?;
        request.record_receipt(sequence, false);
        unit.save(&mut request, keys, now)
    };
    transaction.apply(forge).unwrap();
    transaction.commit().unwrap();
    fixture.assert_chain_verifies();
    // Issuing a certificate runs the verifier's checks.
    assert!(matches!(
        fixture.issue_certificate(id),
        Err(IssueError::Inconsistent(CertificateError::InvalidAnswerSignature(_)))
    ));
}

#[test]
fn an_invalidated_answer_is_marked_and_needs_no_signature() {
    let mut fixture = create_fixture("EscalationRecommended");
    let id = fixture.submit(ASSISTANT, &build_note("p-1", "case-509", "Hello.")).request_id;
    let review = fixture.open(ANALYST, id);
    let rule =
        r#"permit (principal, action, resource) when { principal.roles.contains("other") };"#;
    fixture.append_to_file(NOTE_POLICY, rule);
    assert_eq!(fixture.answer(ANALYST, &review).outcome.status, Status::Pending);
    let review = fixture.open(ANALYST, id);
    fixture.answer_signed(ANALYST, &review, sign_review(&review, ANALYST_SEED, "countersign"));
    let key = fixture.derive_log_key();
    let certificate = verify(&fixture.issue_certificate(id).unwrap(), &key).unwrap();
    assert!(certificate.claims.answers.iter().map(|answer| answer.stale).eq([true, false]));
    let signers = AllowedSigners::parse(&format!("* {}", format_public_key(ANALYST_SEED))).unwrap();
    assert_eq!(certificate.verify_signers(&signers), Ok(()));
}
