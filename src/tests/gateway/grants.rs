//! Grants at the execution boundary, on the kernel alone.

use std::collections::BTreeMap;
use std::sync::Arc;

use countersign::kernel::*;
use countersign::workspace::sample;
use secrecy::SecretBox;
use serde_json::json;

use crate::fixture::{NOTE_POLICY, PRINCIPALS, parse_proposal};
use crate::support::{ANALYST, build_case, build_note};

const NOW: Timestamp = Timestamp(1_000_000);

fn create_keyring(byte: u8) -> Keyring {
    let create_key = || SecretBox::new(Box::new([byte; 32]));
    Keyring::new(&create_key(), &BTreeMap::from([(1, create_key())])).unwrap()
}

struct KernelFixture {
    registry: Registry,
    directory: Directory,
    ids: IdGenerator,
    keys: Keyring,
}

impl KernelFixture {
    fn new() -> Self {
        let (files, mut registry) = (sample::files(), Registry::default());
        let declaration = toml::from_str(&files["operations/case.add-note.toml"]).unwrap();
        let operation = Operation::compile(declaration, &files[NOTE_POLICY]).unwrap();
        assert!(registry.add(Arc::new(operation)).is_ok());
        let directory = toml::from_str(&files[PRINCIPALS]).unwrap();
        Self {
            registry,
            directory,
            ids: IdGenerator::new(1, Default::default()),
            keys: create_keyring(1),
        }
    }

    fn accept(&mut self, id: i64, text: &str) -> (Request, Arc<Intent>) {
        let proposal = parse_proposal(&build_note("p-1", "case-1", text));
        let intent = Arc::new(self.registry.validate(&proposal).unwrap());
        let actor = self.directory.resolve_actor(ANALYST, Channel::Library).unwrap();
        let deadline = NOW.plus_seconds(3600);
        let new_request = NewRequest {
            id: RequestId(id),
            actor,
            tenant: "tenant-a".into(),
            now: NOW,
            deadline,
            worker: WorkerId(1),
            salt: Default::default(),
        };
        (Request::accept(new_request, &proposal, &intent, None, &self.keys), intent)
    }

    fn issue_grant(&mut self, request: &mut Request, intent: &Arc<Intent>) -> Grant {
        let facts = json!(build_case("case-1", false)["facts"]).as_object().unwrap().clone();
        let lookup = &Lookup::Found(Record { version: "41".into(), facts, ..Record::default() });
        let (directory, keys) = (&self.directory, &self.keys);
        let context = DecisionContext {
            directory,
            keys,
            lookup,
            budget: 1,
            totals: &[],
            has_unsettled_execution: false,
            write: Default::default(),
            now: NOW,
        };
        let evaluation = decide(request, intent, &context, &mut self.ids);
        Grant::issue(
            request.apply_evaluation(evaluation, NOW).unwrap().unwrap(),
            &mut self.ids,
            &self.keys,
        )
    }

    fn claim(
        &mut self,
        request: &mut Request,
        grant: Grant,
        seconds: i64,
    ) -> Result<Command, GrantError> {
        request.claim(grant, &self.keys, NOW.plus_seconds(seconds))
    }
}

#[test]
fn a_grant_binds_the_version_and_the_digest_and_holds_for_two_minutes() {
    let mut kernel = KernelFixture::new();
    let (mut request, intent) = kernel.accept(1, "Hello.");
    for seconds in [-1, 120] {
        let grant = kernel.issue_grant(&mut request, &intent);
        assert_eq!(kernel.claim(&mut request, grant, seconds).err(), Some(GrantError::Expired));
    }
    let grant = kernel.issue_grant(&mut request, &intent);
    let command = kernel.claim(&mut request, grant, 119).unwrap();
    assert_eq!((command.expected_version(), command.digest()), ("41", intent.digest()));
}

#[test]
fn a_grant_is_void_for_other_content_another_request_or_an_earlier_decision() {
    let mut kernel = KernelFixture::new();
    let (mut request, intent) = kernel.accept(1, "Refund £10.");
    for (id, text) in [(1, "Refund £90."), (2, "Refund £10.")] {
        let (mut other, other_intent) = kernel.accept(id, text);
        drop(kernel.issue_grant(&mut other, &other_intent));
        let grant = kernel.issue_grant(&mut request, &intent);
        assert_eq!(kernel.claim(&mut other, grant, 0).err(), Some(GrantError::Mismatch));
    }
    let [earlier, _later] = [(); 2].map(|()| kernel.issue_grant(&mut request, &intent));
    assert_eq!(kernel.claim(&mut request, earlier, 0).err(), Some(GrantError::Mismatch));
}

#[test]
fn a_request_that_was_claimed_or_withdrawn_takes_no_grant() {
    let mut kernel = KernelFixture::new();
    let (mut request, intent) = kernel.accept(1, "Hello.");
    let [unused, grant] = [(); 2].map(|()| kernel.issue_grant(&mut request, &intent));
    assert!(kernel.claim(&mut request, grant, 0).is_ok());
    assert_eq!(kernel.claim(&mut request, unused, 0).err(), Some(GrantError::AlreadyClaimed));

    let (mut request, intent) = kernel.accept(2, "Hello.");
    let grant = kernel.issue_grant(&mut request, &intent);
    request.close(CloseReason::Withdraw { by: ANALYST, channel: Channel::Library }, NOW).unwrap();
    assert_eq!(kernel.claim(&mut request, grant, 0).err(), Some(GrantError::AlreadyClaimed));
}

#[test]
fn a_grant_that_other_keys_signed_is_refused() {
    let mut kernel = KernelFixture::new();
    let (mut request, intent) = kernel.accept(1, "Hello.");
    let grant = kernel.issue_grant(&mut request, &intent);
    kernel.keys = create_keyring(2);
    assert_eq!(kernel.claim(&mut request, grant, 0).err(), Some(GrantError::Signature));
}

#[test]
fn json_v1_follows_rfc_8785_and_covers_an_argument_named_action() {
    let compute_digest = |arguments: serde_json::Value| {
        let arguments = arguments.as_object().unwrap().clone();
        let canonicalization = Canonicalization::JsonV1;
        Content { tool: "t".into(), canonicalization, resource: String::new(), arguments }.digest()
    };
    // Keys sort by UTF-16 units, which puts the emoji first, and numbers take their shortest form.
    let canonical =
        "{\"action\":\"t\",\"n\":[1e+30,4.5,0.002],\"\u{1f600}\":\"\\u000f\",\"\u{fb33}\":\"é\"}";
    let arguments = json!({"\u{fb33}": "é", "\u{1f600}": "\u{f}", "n": [1E30, 4.50, 2e-3]});
    assert_eq!(compute_digest(arguments), Digest::from_parts(&[canonical.as_bytes()]));
    let with_action =
        [json!({}), json!({"action": "t"}), json!({"action": "u"})].map(compute_digest);
    assert!(with_action[0] != with_action[1] && with_action[1] != with_action[2]);
}
