//! The stored size of a request must not grow with opens, wrong answers, stale answers or copies.

use std::collections::BTreeMap;
use std::sync::Arc;

use secrecy::SecretBox;
use serde_json::json;

use crate::kernel::*;

const NOW: Timestamp = Timestamp(1_800_000_000_000);
pub(super) const PERSON: &str = "analyst-17";

/// A note that is pending acknowledgment, and the inputs for deciding it again.
pub(super) struct PendingFixture {
    pub request: Request,
    proposal: Proposal,
    pub intent: Arc<Intent>,
    directory: Directory,
    pub keys: Keyring,
    ids: IdGenerator,
}

pub(super) fn create_keyring() -> Keyring {
    let create_key = |byte| SecretBox::new(Box::new([byte; 32]));
    Keyring::new(&create_key(1), &BTreeMap::from([(3, create_key(2))])).unwrap()
}

impl PendingFixture {
    pub fn new() -> Self {
        let declaration = include_str!("../../workspace/sample/operations/case.add-note.toml");
        let policy = include_str!("../../workspace/sample/policy/case.add-note.cedar");
        let operation = Operation::compile(toml::from_str(declaration).unwrap(), policy).unwrap();
        let mut registry = Registry::default();
        assert!(registry.add(Arc::new(operation)).is_ok());
        let principals = include_str!("../../workspace/sample/principals.toml");
        let directory: Directory = toml::from_str(principals).unwrap();
        let arguments = json!({"caseId": "case-1", "noteKind": "status-update", "noteText": "a"});
        let proposal = Proposal::new("case.add-note", arguments).with_key("key");
        let intent = Arc::new(registry.validate(&proposal).unwrap());
        let new_request = NewRequest {
            id: RequestId(1),
            actor: directory.resolve_actor("case-assistant", Channel::Http).unwrap(),
            tenant: "tenant-a".into(),
            now: NOW,
            deadline: NOW.plus_seconds(3600),
            worker: WorkerId(1),
            salt: Default::default(),
        };
        let keys = create_keyring();
        let request = Request::accept(new_request, &proposal, &intent, None, &keys);
        let mut fixture = Self {
            request,
            proposal,
            intent,
            directory,
            keys,
            ids: IdGenerator::new(1, Default::default()),
        };
        fixture.decide_at_version(0);
        fixture
    }

    pub fn evaluate_at_version(&mut self, version: usize) -> Evaluation {
        let facts = json!({
            "tenant": "tenant-a", "state": "Open", "sensitivity": "Standard",
            "requiresAcknowledgment": true,
        });
        let record = Record {
            version: format!("{version:04}"),
            facts: serde_json::from_value(facts).unwrap(),
            ..Record::default()
        };
        let context = DecisionContext {
            directory: &self.directory,
            keys: &self.keys,
            lookup: &Lookup::Found(record),
            budget: 1,
            totals: &[],
            has_unsettled_execution: false,
            write: WriteContext::default(),
            now: NOW,
        };
        decide(&self.request, &self.intent, &context, &mut self.ids)
    }

    fn decide_at_version(&mut self, version: usize) {
        let evaluation = self.evaluate_at_version(version);
        assert!(self.request.apply_evaluation(evaluation, NOW).unwrap().is_none());
        assert_eq!(self.request.status(), Status::Pending);
    }

    /// Issues a challenge to `reviewer`, and returns the correct reply.
    pub fn open_review(&mut self, reviewer: &str) -> Reply {
        let Self { request, intent, ids, keys, .. } = self;
        let challenge = request
            .issue_challenge(intent, reviewer, Default::default(), NOW.plus_seconds(300), ids, keys)
            .unwrap();
        Reply { acknowledgment_id: challenge.id(), digest: intent.digest(), code: challenge.code() }
    }

    pub fn send_reply(&mut self, reviewer: &str, reply: &Reply) -> Result<(), AcknowledgmentError> {
        self.request
            .record_reply(
                &SignedReply { reply: reply.clone(), signature: None },
                (reviewer, Channel::Http, Default::default()),
                WorkerId(1),
                300,
                &self.keys,
                NOW,
            )
            .unwrap()
    }
}

/// Runs `action` 300 times, and asserts that the last 200 do not change the encoded size.
#[track_caller]
fn assert_size_is_bounded(action: impl Fn(&mut PendingFixture, usize)) {
    let mut fixture = PendingFixture::new();
    let [early_size, late_size] = [0..100, 100..300].map(|iterations| {
        iterations.for_each(|iteration| action(&mut fixture, iteration));
        let mut bytes = Vec::new();
        codec::encode(&fixture.request, &mut bytes).unwrap();
        bytes.len()
    });
    assert_eq!(early_size, late_size);
}

#[test]
fn opens_by_one_reviewer_do_not_grow_a_request() {
    assert_size_is_bounded(|fixture, _| drop(fixture.open_review(PERSON)));
}

#[test]
fn opens_by_many_reviewers_do_not_grow_a_request() {
    assert_size_is_bounded(|fixture, index| drop(fixture.open_review(&format!("{index:04}"))));
}

#[test]
fn wrong_answers_do_not_grow_a_request() {
    assert_size_is_bounded(|fixture, _| {
        let reply = Reply { code: "wrong".into(), ..fixture.open_review(PERSON) };
        assert_eq!(fixture.send_reply(PERSON, &reply), Err(AcknowledgmentError::CodeMismatch));
    });
}

#[test]
fn stale_answers_do_not_grow_a_request() {
    assert_size_is_bounded(|fixture, index| {
        let reply = fixture.open_review(PERSON);
        fixture.send_reply(PERSON, &reply).unwrap();
        fixture.decide_at_version(index + 1);
        assert_eq!(
            fixture.request.stale_answer().unwrap().acknowledgment_id,
            reply.acknowledgment_id
        );
    });
}

#[test]
fn copies_do_not_grow_a_request_or_its_receipt_list() {
    assert_size_is_bounded(|PendingFixture { request, proposal, keys, .. }, _| {
        request.record_duplicate(proposal, keys);
        // The store lists one chain position for each event that it takes.
        let event_count = request.take_events().len();
        request.receipt_sequences.extend(vec![1; event_count]);
    });
}

#[test]
fn repeated_opens_do_not_evict_the_only_challenge_of_another_reviewer() {
    let mut fixture = PendingFixture::new();
    let reply = fixture.open_review(PERSON);
    for index in 0..300 {
        fixture.open_review(&format!("reviewer-{}", index % 10));
    }
    assert_eq!(fixture.send_reply(PERSON, &reply), Ok(()));
}
