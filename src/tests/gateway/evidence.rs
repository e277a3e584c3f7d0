//! The data that receipts contain and omit, and the erasure of content.

use countersign::gateway::Client;
use countersign::kernel::Status;
use serde_json::json;

use crate::fixture::SandboxFixture;
use crate::support::{ANALYST, ASSISTANT, PROPOSER, build_fee_reversal, build_note};

#[test]
fn receipts_hold_no_content_rationale_resource_or_id_that_a_caller_chose() {
    let mut fixture = SandboxFixture::new();
    let mut proposal = build_note("SECRET-key", "case-509", "SECRET text.");
    proposal["modelId"] = "SECRET-model".into();
    proposal["goalId"] = "SECRET-goal".into();
    proposal["rationale"] = "SECRET rationale".into();
    proposal["contextHints"] = json!({"SECRET-hint": "SECRET"});
    let id = fixture.submit(ASSISTANT, &proposal).request_id;
    let edited = fixture.call(ANALYST, |client| client.edit(id, "SECRET edit.".into())).unwrap();
    fixture.approve(ANALYST, edited.request_id);
    let declined =
        fixture.submit(ASSISTANT, &build_note("SECRET-2", "case-509", "SECRET")).request_id;
    fixture.submit(ASSISTANT, &build_note("SECRET-3", "case-509", "SECRET"));
    fixture.call(ANALYST, |client| client.decline(declined, "SECRET reason".into())).unwrap();
    fixture.submit(ASSISTANT, &json!({"SECRET": 1}));
    fixture.submit(ASSISTANT, &json!({"action": "SECRET"}));
    fixture.submit(PROPOSER, &build_fee_reversal("SECRET-fee", "FEE-9", 75, 12));

    assert_eq!(fixture.count_applied_commands(), 2);
    let evidence = String::from_utf8_lossy_owned(fixture.list_encoded_receipts().concat());
    for secret in ["SECRET", "case-509", "ACCT-100", "FEE-9", "CASE-7"] {
        assert!(!evidence.contains(secret), "{secret} is in {evidence}");
    }
}

#[test]
fn content_is_kept_for_ever_by_default() {
    let mut fixture = SandboxFixture::new();
    let id = fixture.submit(ASSISTANT, &build_note("p-1", "case-204", "Hello.")).request_id;
    fixture.sandbox.advance_clock(100 * 365 * 86_400);
    fixture.sandbox.run();
    assert!(fixture.open(ANALYST, id).content.is_some());
}

#[test]
fn retention_runs_from_a_requests_end_and_skips_open_and_unknown_ones() {
    let mut fixture = SandboxFixture::new();
    fixture.replace_in_file(
        "countersign.toml",
        "# content_seconds = 7776000",
        "content_seconds = 100",
    );
    let executed = fixture.submit(ASSISTANT, &build_note("p-1", "case-204", "Done.")).request_id;
    let open = fixture.submit(ASSISTANT, &build_note("p-2", "case-509", "Open.")).request_id;
    fixture.spy.log().has_no_guarantees = true;
    drop(fixture.start(ASSISTANT, &build_note("p-3", "case-204", "Unknown.")));
    let command = fixture.intercept_command();
    let unknown = command.request_id();
    fixture.lose_reply(command);

    let list_retained_after = |fixture: &mut SandboxFixture, seconds| {
        fixture.sandbox.advance_clock(seconds);
        fixture.sandbox.run();
        [executed, open, unknown].map(|id| fixture.open(ANALYST, id).content.is_some())
    };
    assert_eq!(list_retained_after(&mut fixture, 99), [true, true, true]);
    assert_eq!(list_retained_after(&mut fixture, 1), [false, true, true]);
    fixture.approve(ANALYST, open);
    assert_eq!(list_retained_after(&mut fixture, 99), [false, true, true]);
    assert_eq!(list_retained_after(&mut fixture, 1), [false, false, true]);

    let repeat = fixture.submit(ASSISTANT, &build_note("p-1", "case-204", "Done."));
    assert_eq!(
        (repeat.request_id, repeat.status, repeat.replayed),
        (executed, Status::Executed, true)
    );
    fixture.assert_chain_verifies();
}
