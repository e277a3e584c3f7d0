//! Test support that does not need the binary. The unit tests in `src/tests` include it too.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub const ANALYST: &str = "analyst-17";
pub const SUPERVISOR: &str = "supervisor-3";
pub const ASSISTANT: &str = "case-assistant";
pub const MANAGER: &str = "employee:RM-247";
pub const PROPOSER: &str = "agent://rm-assist/refund-proposer";

/// Builds a `case.add-note` proposal with the idempotency key `key`.
pub fn build_note(key: &str, case: &str, text: &str) -> Value {
    json!({
        "schemaVersion": 1, "proposalId": key, "modelId": "test-model", "toolName": "case.add-note",
        "arguments": {"caseId": case, "noteKind": "status-update", "noteText": text},
    })
}

/// Builds a `reverse_fee` proposal for `account:ACCT-100` at the expected `version`.
pub fn build_fee_reversal(key: &str, fee: &str, amount: i64, version: i64) -> Value {
    json!({
        "action": "reverse_fee", "resource": "account:ACCT-100",
        "parameters": {"fee_event_id": fee, "amount_gbp": amount, "reason_code": "SERVICE_FAILURE"},
        "evidence_refs": ["case:CASE-7", format!("ledger:{fee}")],
        "expected_state_version": version, "idempotency_key": key,
    })
}

/// Builds the record of an open, standard case of `tenant-a`, for `records import`.
pub fn build_case(id: &str, requires_acknowledgment: bool) -> Value {
    json!({"id": id, "version": 1, "facts": {
        "tenant": "tenant-a", "state": "Open", "sensitivity": "Standard",
        "requiresAcknowledgment": requires_acknowledgment,
    }})
}

/// Serializes `values` as JSON Lines.
pub fn to_json_lines<'a>(values: impl IntoIterator<Item = &'a Value>) -> String {
    values.into_iter().map(|value| format!("{value}\n")).collect()
}

/// Returns `settings`, the text of `countersign.toml`, with the limit `name` set to `value`.
pub fn with_limit(settings: &str, name: &str, value: i64) -> String {
    let old = settings.lines().find(|line| line.starts_with(&format!("{name} ="))).unwrap();
    settings.replace(old, &format!("{name} = {value}"))
}

/// Polls `check` until it returns a value. Panics with `description` after one minute.
#[track_caller]
pub fn wait_until<T>(description: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(started.elapsed() < Duration::from_mins(1), "timed out waiting for {description}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// The workspace files of `send_email`, which its caller executes. A recipient outside
/// `example.com` needs an acknowledgment.
pub const EMAIL_FILES: [(&str, &str); 2] = [
    ("operations/send_email.toml", include_str!("../../examples/send_email.toml")),
    ("policy/send_email.cedar", include_str!("../../examples/send_email.cedar")),
];

/// Builds a `send_email` proposal with the idempotency key `key`.
pub fn build_email(key: &str, recipient: &str) -> Value {
    let arguments = json!({"recipient": recipient, "body": "Hello."});
    json!({"type": "call", "id": key, "name": "send_email", "arguments": arguments})
}
