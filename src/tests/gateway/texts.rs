//! The resource's text in a review: what is shown, what an answer is bound to, and what is stored.

use countersign::connector::sample::SampleRecord;
use countersign::gateway::{AcknowledgmentStatus, Client, Detail, ResourceText, ResourceTexts};
use countersign::kernel::{Digest, FactsText, Outcome, RequestId, Status};
use serde_json::json;

use crate::fixture::{SandboxFixture, assert_outcome};
use crate::support::{ANALYST, ASSISTANT};

const OPERATION_FILE: &str = "operations/write_file.toml";
const POLICY_FILE: &str = "policy/write_file.cedar";
pub(crate) const OPERATION: &str = r#"
tool = "write_file"
name = "file.write"
description = "Replaces a file."
consequence = "Replaces the file."
writes = true
connector = "files"
execution_audience = "files"
acknowledgment_audience = "files-ack"
schema_versions = [1]
on_change = "review"
canonicalization.rule = "json-v1"
policy = { file = "write_file.cedar", id = "files", version = "1" }
reasons = { allowed = "ALLOWED", not_permitted = "NOT_PERMITTED" }
external = { ALLOWED.message = "Written.", NOT_PERMITTED.message = "Not written." }
review.diffs = [{ old = "{$current}", new = "{content}" }]

[arguments]
resource = "path"
text = "content"
schema.type = "object"
schema.additionalProperties = false
schema.required = ["path", "content"]
schema.properties = { path.type = "string", content.type = "string" }
"#;

/// A sandbox in which the file `plan` has the text `one`.
fn create_fixture(on_change: &str) -> SandboxFixture {
    let mut fixture = SandboxFixture::new();
    let operation = OPERATION.replace("\"review\"", &format!("{on_change:?}"));
    let policy = include_str!("../../workspace/setup/templates/write.cedar");
    let files = [(OPERATION_FILE.into(), operation), (POLICY_FILE.into(), policy.into())];
    fixture.sandbox.configure(|all| all.extend(files)).unwrap();
    fixture.sandbox.set_text("plan", "one").unwrap();
    fixture
}

fn propose_write(fixture: &mut SandboxFixture, path: &str, content: &str) -> Outcome {
    fixture.submit(ASSISTANT, &json!({"action": "write_file", "path": path, "content": content}))
}

fn get_detail(fixture: &mut SandboxFixture, id: RequestId) -> Detail {
    fixture.call(ANALYST, |client| client.detail(id)).unwrap()
}

fn set_text_keeping_version(fixture: &SandboxFixture, text: &str) {
    let version = fixture.sandbox.records().get_record("plan").unwrap().version;
    fixture.sandbox.set_text("plan", text).unwrap();
    fixture
        .import(&SampleRecord { version, ..fixture.sandbox.records().get_record("plan").unwrap() });
}

/// Builds the current, proposed and answered texts. An empty string is `None`.
fn build_texts(texts: [&str; 3]) -> ResourceTexts {
    let [current, when_proposed, when_answered] =
        texts.map(|text| (!text.is_empty()).then(|| ResourceText::Present { text: text.into() }));
    ResourceTexts { current, when_proposed, when_answered }
}

fn is_stored(fixture: &mut SandboxFixture, text: &str) -> bool {
    let snapshot = fixture.sandbox.store_and_keys().0.read().unwrap();
    snapshot.get_text(Digest::from_parts(&[text.as_bytes()])).unwrap().is_some()
}

#[test]
fn the_replaced_text_is_shown_before_and_after_the_execution_with_no_extra_backend_call() {
    let mut fixture = create_fixture("deny");
    fixture.sandbox.set_text("plan", "the old text").unwrap();
    let pending = propose_write(&mut fixture, "plan", "two");
    let (id, expected) = (pending.request_id, build_texts(["the old text", "", ""]));
    assert_eq!(get_detail(&mut fixture, id).texts, expected);
    let review = fixture.open(ANALYST, id);
    assert_eq!(review.texts, expected);
    let executed = fixture.answer(ANALYST, &review).outcome;
    assert_eq!(
        (executed.status, fixture.sandbox.get_text("plan").unwrap()),
        (Status::Executed, "two".into())
    );
    assert_eq!(get_detail(&mut fixture, id).texts, expected);

    let calls = fixture.sandbox.gateway.backend_calls();
    assert_eq!((calls.begin_count, calls.load_count), (6, 0));
    assert!(!json!([pending, executed]).to_string().contains("old text"));
    assert!(
        !String::from_utf8_lossy(&fixture.list_encoded_receipts().concat()).contains("old text")
    );
}

#[test]
fn an_answer_is_stale_if_the_text_changes_and_the_version_does_not() {
    let mut fixture = create_fixture("review");
    let id = propose_write(&mut fixture, "plan", "mine").request_id;
    set_text_keeping_version(&fixture, "two");
    let review = fixture.open(ANALYST, id);
    assert_eq!(review.texts, build_texts(["two", "one", ""]));
    assert_eq!(review.changed_since_proposed[0].name, "text");

    // Another window reads a third text before the first one answers.
    set_text_keeping_version(&fixture, "three");
    fixture.open(ANALYST, id);
    assert!(matches!(fixture.answer(ANALYST, &review).reception, AcknowledgmentStatus::Stale(_)));
    let review = fixture.open(ANALYST, id);
    assert_eq!(review.texts, build_texts(["three", "one", "two"]));
    assert_eq!(fixture.answer(ANALYST, &review).outcome.status, Status::Executed);
    assert_eq!(get_detail(&mut fixture, id).texts, build_texts(["three", "one", ""]));
    assert!(!is_stored(&mut fixture, "two"));
}

#[test]
fn a_denial_for_a_changed_text_shows_both_texts() {
    let mut fixture = create_fixture("deny");
    let id = propose_write(&mut fixture, "plan", "mine").request_id;
    let review = fixture.open(ANALYST, id);
    set_text_keeping_version(&fixture, "theirs");
    assert_outcome(&fixture.answer(ANALYST, &review).outcome, Status::Denied, "RESOURCE_CHANGED");
    assert_eq!(get_detail(&mut fixture, id).texts, build_texts(["theirs", "one", "one"]));
}

#[test]
fn a_change_between_the_decision_and_the_write_stops_the_write() {
    let mut fixture = create_fixture("deny");
    let id = propose_write(&mut fixture, "plan", "mine").request_id;
    let reply = crate::fixture::build_reply(&fixture.open(ANALYST, id));
    let answered = fixture.client(ANALYST).acknowledge(id, reply);
    let command = fixture.intercept_command();
    set_text_keeping_version(&fixture, "theirs");
    let result = command.run(fixture.sandbox.now());
    fixture.sandbox.gateway.deliver(result);
    assert_outcome(&fixture.finish(answered).unwrap().outcome, Status::Denied, "RESOURCE_CHANGED");
    assert_eq!(fixture.sandbox.get_text("plan").unwrap(), "theirs");
}

#[test]
fn the_proposed_text_advances_across_the_callers_own_write() {
    let mut fixture = create_fixture("deny");
    let [first, second] =
        ["two", "three"].map(|text| propose_write(&mut fixture, "plan", text).request_id);
    assert_eq!(fixture.approve(ANALYST, first).status, Status::Executed);
    assert_eq!(get_detail(&mut fixture, second).texts, build_texts(["two", "", ""]));
    fixture.sandbox.set_text("plan", "theirs").unwrap();
    assert_eq!(fixture.open(ANALYST, second).texts, build_texts(["theirs", "two", ""]));
}

#[test]
fn an_edit_keeps_the_text_of_the_original_proposal() {
    let mut fixture = create_fixture("review");
    let id = propose_write(&mut fixture, "plan", "mine").request_id;
    fixture.sandbox.set_text("plan", "two").unwrap();
    let edit = fixture.call(ANALYST, |client| client.edit(id, "edited".into())).unwrap();
    assert_eq!(fixture.open(ANALYST, edit.request_id).texts, build_texts(["two", "one", ""]));
}

#[test]
fn a_missing_resource_is_absent_and_a_large_text_is_unavailable_but_bound() {
    let mut fixture = create_fixture("review");
    let id = propose_write(&mut fixture, "new", "mine").request_id;
    assert_eq!(fixture.open(ANALYST, id).texts.current, Some(ResourceText::Absent));
    fixture.sandbox.set_text("new", "theirs").unwrap();
    assert_eq!(fixture.open(ANALYST, id).texts.when_proposed, Some(ResourceText::Absent));

    fixture.sandbox.set_text("plan", &"x".repeat(FactsText::MAX_BYTES + 1)).unwrap();
    let id = propose_write(&mut fixture, "plan", "mine").request_id;
    let review = fixture.open(ANALYST, id);
    let reason = "it is larger than 4 MiB".into();
    assert_eq!(review.texts.current, Some(ResourceText::Unavailable { reason }));
    set_text_keeping_version(&fixture, &"y".repeat(FactsText::MAX_BYTES + 1));
    assert!(matches!(fixture.answer(ANALYST, &review).reception, AcknowledgmentStatus::Stale(_)));
}

#[test]
fn no_text_is_stored_for_a_request_that_needs_no_person() {
    let mut fixture = create_fixture("deny");
    fixture.change_file(POLICY_FILE, |_| "permit (principal, action, resource);".into());
    let outcome = propose_write(&mut fixture, "plan", "two");
    assert_eq!(outcome.status, Status::Executed);
    assert_eq!(get_detail(&mut fixture, outcome.request_id).texts, ResourceTexts::default());
    assert!(!is_stored(&mut fixture, "one"));
}

#[test]
fn texts_are_hidden_with_the_facts() {
    let mut fixture = create_fixture("review");
    let id = propose_write(&mut fixture, "plan", "mine").request_id;
    fixture.sandbox.set_text("plan", "confidential").unwrap();
    fixture.change_file(POLICY_FILE, |policy| {
        policy.replace("permit (principal, action == Action::\"propose\", resource);", "")
    });
    let detail = fixture.open(ANALYST, id);
    assert_eq!((detail.outcome.status, detail.facts), (Status::Denied, None));
    assert_eq!(detail.texts, ResourceTexts::default());
    assert!(!is_stored(&mut fixture, "confidential"));
}

#[test]
fn a_shared_text_is_erased_with_the_last_request_that_shows_it() {
    let mut fixture = create_fixture("deny");
    fixture.change_file("countersign.toml", |_| "retention.content_seconds = 60".into());
    let ids = ["two", "three"].map(|text| propose_write(&mut fixture, "plan", text).request_id);
    for (id, is_still_stored) in ids.into_iter().zip([true, false]) {
        fixture.call(ANALYST, |client| client.decline(id, String::new())).unwrap();
        fixture.sandbox.advance_clock(61);
        fixture.sandbox.run();
        assert_eq!(get_detail(&mut fixture, id).texts, ResourceTexts::default());
        assert_eq!(is_stored(&mut fixture, "one"), is_still_stored);
    }
}

#[test]
fn one_slice_erases_at_most_two_texts() {
    let mut fixture = create_fixture("deny");
    fixture.change_file("countersign.toml", |_| "retention.content_seconds = 60".into());
    for path in ["a", "b", "c", "d", "e"] {
        fixture.sandbox.set_text(path, path).unwrap();
        let id = propose_write(&mut fixture, path, "new").request_id;
        fixture.call(ANALYST, |client| client.decline(id, String::new())).unwrap();
    }
    fixture.sandbox.run();
    fixture.sandbox.advance_clock(61);
    assert_eq!(fixture.sandbox.gateway.plan_slice_sizes(), [2, 2, 1]);
}
