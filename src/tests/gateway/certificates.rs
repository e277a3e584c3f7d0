//! The public log, and the certificate of a request.

use countersign::evidence::{
    Certificate, CertificateError, IssueError, Log, LogCheckpoint, LogKey, TreeCache, sign_document,
};
use countersign::gateway::Client;
use countersign::kernel::{RequestId, Status, Verdict};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::fixture::SandboxFixture;
use crate::support::{ANALYST, ASSISTANT, build_note};

impl SandboxFixture {
    pub fn derive_log_key(&mut self) -> LogKey {
        LogKey::derive(self.sandbox.store_and_keys().1)
    }

    fn with_log<T>(&mut self, cache: &mut TreeCache, read: impl FnOnce(&mut Log<'_>) -> T) -> T {
        let (store, keys) = self.sandbox.store_and_keys();
        read(&mut Log::load(&store.read().unwrap(), keys, cache).unwrap())
    }

    pub fn issue_certificate(&mut self, id: RequestId) -> Result<Value, IssueError> {
        let key = self.derive_log_key();
        self.with_log(&mut TreeCache::default(), |log| Certificate::issue(log, id, &key))
    }

    /// Writes five receipts for each of `count` notes.
    fn add_notes(&mut self, prefix: &str, count: usize) -> Vec<RequestId> {
        let start = |index| {
            self.start(ANALYST, &build_note(&format!("{prefix}-{index}"), "case-204", "Other."))
        };
        let pending: Vec<_> = (0..count).map(start).collect();
        pending.into_iter().map(|pending| self.finish(pending).unwrap().request_id).collect()
    }
}

pub fn verify(document: &Value, key: &LogKey) -> Result<Certificate, CertificateError> {
    Certificate::verify(document.to_string().as_bytes(), &key.verifier)
}

/// Signs `document` again, as an administrator could after changing it.
pub fn sign_again(document: &Value, key: &LogKey) -> Value {
    let mut fields = document.as_object().unwrap().clone();
    fields.shift_remove("signature");
    sign_document(fields, key)
}

/// Returns the certificate of an acknowledged note, with other requests before and after it.
fn create_certificate() -> (Value, LogKey) {
    let mut fixture = SandboxFixture::new();
    fixture.add_notes("before", 1);
    let id =
        fixture.submit(ASSISTANT, &build_note("p-1", "case-509", "Pay\u{200b} 40.")).request_id;
    fixture.open(ANALYST, id);
    fixture.approve(ANALYST, id);
    fixture.add_notes("after", 1);
    (fixture.issue_certificate(id).unwrap(), fixture.derive_log_key())
}

/// Lists every document that differs from `value` in one field: changed, removed or added.
pub fn list_mutations(value: &Value) -> Vec<Value> {
    let with_child = |key: Value, child| {
        let mut copy = value.clone();
        match key {
            Value::String(name) => copy[name] = child,
            index => copy[index.as_u64().unwrap() as usize] = child,
        }
        copy
    };
    let mutate_child = |key: Value, child: &Value| {
        list_mutations(child)
            .into_iter()
            .map(|child| with_child(key.clone(), child))
            .collect::<Vec<_>>()
    };
    match value {
        Value::Null => vec![json!("x")],
        Value::Bool(flag) => vec![json!(!flag)],
        Value::Number(number) => vec![json!(number.as_i64().unwrap() + 1)],
        Value::String(text) => {
            let mut characters: Vec<char> = text.chars().collect();
            let middle = &mut characters[text.chars().count() / 2];
            *middle = if *middle == '1' { '2' } else { '1' };
            vec![json!(String::from_iter(characters)), Value::Null]
        }
        Value::Array(items) => (items.iter().enumerate())
            .flat_map(|(index, item)| mutate_child(json!(index), item))
            .chain([json!(
                items
                    .iter()
                    .chain(items.last())
                    .chain(items.is_empty().then_some(value))
                    .collect::<Vec<_>>()
            )])
            .chain((!items.is_empty()).then(|| json!(items[1..])))
            .collect(),
        Value::Object(fields) => (fields.iter())
            .flat_map(|(name, field)| {
                let mut remaining = fields.clone();
                remaining.shift_remove(name);
                mutate_child(json!(name), field).into_iter().chain([remaining.into()])
            })
            .chain([with_child(json!("added"), json!(1))])
            .collect(),
    }
}

#[test]
fn a_certificate_states_the_content_the_people_both_decisions_and_the_effect() {
    let (document, key) = create_certificate();
    let Certificate { content, claims, log_size, .. } = verify(&document, &key).unwrap();
    assert_eq!(content.string("noteText"), "Pay\u{200b} 40.");
    assert_eq!(
        (claims.proposal.agent.as_deref(), &*claims.answers[0].reviewer),
        (Some(ASSISTANT), ANALYST)
    );
    let outcomes: Vec<_> = claims.decisions.iter().map(|decision| decision.outcome).collect();
    assert_eq!(outcomes, [Verdict::AcknowledgmentRequired, Verdict::Allowed]);
    assert_eq!((claims.result.status, log_size), (Status::Executed, 19));
    assert!(!document.to_string().contains("Other."));
    let other_key = SandboxFixture::seeded(2).derive_log_key();
    assert!(matches!(verify(&document, &other_key), Err(CertificateError::Checkpoint(_))));
}

#[test]
fn a_change_of_any_field_fails_even_if_the_administrator_signs_it() {
    let (document, key) = create_certificate();
    let mutations = list_mutations(&document);
    assert!(mutations.len() > 200);
    for changed in mutations {
        assert!(verify(&changed, &key).is_err(), "{changed}");
        let signed = sign_again(&changed, &key);
        assert!(signed == document || verify(&signed, &key).is_err(), "{changed}");
    }
}

#[test]
fn only_the_administrator_can_leave_out_a_receipt() {
    let (mut document, key) = create_certificate();
    // The grant, from which no other field is derived.
    document["receipts"].as_array_mut().unwrap().remove(5);
    assert_eq!(verify(&document, &key).unwrap_err(), CertificateError::InvalidSignature);
}

/// `CASES=1000000 cargo test --release --lib random_bytes` fuzzes for longer.
#[test]
fn random_bytes_in_a_certificate_cause_no_panic_and_change_no_claim() {
    let (document, key) = create_certificate();
    let (original, mut random) = (document.to_string().into_bytes(), Rng::with_seed(1));
    let tokens = [
        "-",
        "0",
        "1e999",
        "9223372036854775807",
        "18446744073709551615",
        "null",
        "[",
        "{",
        "\"",
        "\\n",
        "\\u0000",
        "é",
    ];
    for _ in 0..std::env::var("CASES").map_or(300, |count| count.parse().unwrap()) {
        let mut bytes = original.clone();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..bytes.len());
            let replacement = match random.u8(0..3) {
                0 => vec![random.u8(..)],
                1 => random.choice(tokens).unwrap().into(),
                _ => original
                    .iter()
                    .skip(random.usize(..original.len()))
                    .take(random.usize(..80))
                    .copied()
                    .collect(),
            };
            let length = random.choice([0, 1, replacement.len()]).unwrap();
            bytes.splice(start..bytes.len().min(start + length), replacement);
        }
        // A new signature lets the change reach the checks that follow it.
        if let Ok(changed @ Value::Object(_)) = serde_json::from_slice(&bytes) {
            let signed = sign_again(&changed, &key);
            assert!(signed == document || verify(&signed, &key).is_err(), "{changed}");
        }
        if Certificate::verify(&bytes, &key.verifier).is_ok() {
            assert_eq!(serde_json::from_slice::<Value>(&bytes).unwrap(), document);
        }
    }
}

#[test]
fn every_ending_has_a_certificate_until_its_content_is_erased() {
    let mut fixture = SandboxFixture::new();
    let mut submit = |key, case| fixture.submit(ASSISTANT, &build_note(key, case, key)).request_id;
    let [declined, edited, pending, denied] =
        [("p-1", "case-509"), ("p-2", "case-509"), ("p-3", "case-509"), ("p-4", "case-808")]
            .map(|(key, case)| submit(key, case));
    fixture.call(ANALYST, |client| client.decline(declined, String::new())).unwrap();
    let edit =
        fixture.call(ANALYST, |client| client.edit(edited, "New.".into())).unwrap().request_id;
    let key = fixture.derive_log_key();
    for (id, status, by) in [
        (declined, Status::Declined, Some(ANALYST)),
        (edited, Status::Replaced, Some(ANALYST)),
        (edit, Status::Pending, None),
        (pending, Status::Pending, None),
        (denied, Status::Denied, None),
    ] {
        let claims = verify(&fixture.issue_certificate(id).unwrap(), &key).unwrap().claims;
        assert_eq!((claims.result.status, claims.result.by.as_deref()), (status, by));
        assert_eq!(claims.proposal.edited, id == edit);
    }
    fixture.erase_ended_requests();
    assert!(matches!(fixture.issue_certificate(denied), Err(IssueError::NoContent)));
}

#[test]
fn proofs_span_cached_tiles_and_a_cache_of_another_log_is_discarded() {
    let (mut fixture, mut cache) = (SandboxFixture::new(), TreeCache::default());
    let (mut ids, mut checkpoints): (Vec<_>, Vec<LogCheckpoint>) = Default::default();
    // The log has 0, 255, 515 and 815 receipts.
    for (prefix, count) in [("a", 0), ("b", 51), ("c", 52), ("d", 60)] {
        ids.extend(fixture.add_notes(prefix, count));
        checkpoints.push(fixture.with_log(&mut cache, |log| log.compute_checkpoint().unwrap()));
        let keys = fixture.sandbox.store_and_keys().1;
        cache = TreeCache::decode(&cache.encode(keys), keys);
    }
    assert_eq!(cache.end().length, 768);
    let key = fixture.derive_log_key();
    fixture.with_log(&mut cache, |log| {
        for id in [ids[0], ids[51], ids[120], ids[162]] {
            verify(&Certificate::issue(log, id, &key).unwrap(), &key).unwrap();
        }
        for (index, old) in checkpoints.iter().enumerate() {
            for new in &checkpoints[index..] {
                assert!(log.prove_consistency(*old, *new).unwrap().verify(*old, *new));
            }
        }
    });
    let mut fork = SandboxFixture::new();
    fork.add_notes("other", 52);
    assert!(fork.with_log(&mut cache, |log| log.verify_prefix(checkpoints[1])).is_err());
    assert_eq!(cache.end().length, 256);
}
