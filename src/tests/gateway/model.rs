//! A naive model of both sample policies, which the kernel must agree with.

use countersign::kernel::{Outcome, Status};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::fixture::{NOTE_POLICY, PRINCIPALS, SandboxFixture};
use crate::support::{
    ANALYST, ASSISTANT, MANAGER, PROPOSER, SUPERVISOR, build_case, build_fee_reversal, build_note,
};

type Expected = (&'static str, &'static str);

fn predict_note_outcome(
    facts: Option<&Value>,
    caller: &str,
    has_hidden_character: bool,
) -> Expected {
    let tenant = if caller == "analyst-42" { "tenant-b" } else { "tenant-a" };
    let not_permitted = ("denied", "CASE_OPERATION_NOT_PERMITTED");
    let incomplete = ("deferred", "CASE_CONTEXT_UNAVAILABLE");
    let Some(facts) = facts.filter(|_| caller != MANAGER) else { return not_permitted };
    let is_complete = (facts["state"] == "Open" || facts["state"] == "Closed")
        && (facts["sensitivity"] == "Standard" || facts["sensitivity"] == "Restricted")
        && facts["requiresAcknowledgment"].is_boolean();
    if !facts["tenant"].is_string() {
        incomplete
    } else if facts["tenant"] != tenant {
        not_permitted
    } else if !is_complete {
        incomplete
    } else if facts["state"] == "Closed" {
        ("denied", "CASE_CLOSED")
    } else if facts["sensitivity"] == "Restricted" {
        ("pending", "CASE_REVIEW_REQUIRED")
    } else if facts["requiresAcknowledgment"] == true || has_hidden_character && caller == ASSISTANT
    {
        ("pending", "CASE_NOTE_REQUIRES_ACK")
    } else {
        ("executed", "CASE_NOTE_ALLOWED")
    }
}

fn predict_fee_outcome(account: Option<&Value>, caller: &str, proposal: &Value) -> Expected {
    let amount = &proposal["parameters"]["amount_gbp"];
    let denied = |reason| ("denied", reason);
    match caller {
        _ if !(1..=500).contains(&amount.as_i64().unwrap()) => {
            return ("rejected", "CONTRACT_INVALID");
        }
        ASSISTANT => return denied("AGENT_VERSION_DENIED"),
        "seller" => return denied("PURPOSE_DENIED"),
        ANALYST => return denied("SUBJECT_NOT_ENTITLED"),
        _ => {}
    }
    let Some(account) = account else { return denied("RESOURCE_NOT_FOUND") };
    let fee = &account["facts"]["fees"][proposal["parameters"]["fee_event_id"].as_str().unwrap()];
    if account["version"] != proposal["expected_state_version"] {
        denied("CASE_STATE_CHANGED")
    } else if fee.is_null() {
        denied("FEE_NOT_FOUND")
    } else if !account["facts"]["restricted"].is_boolean() {
        ("deferred", "CONTEXT_UNAVAILABLE")
    } else if fee["reversed"] == true {
        denied("ALREADY_REVERSED")
    } else if fee["amount_gbp"] != *amount {
        denied("AMOUNT_MISMATCH")
    } else if account["facts"]["restricted"] == true {
        denied("ACCOUNT_RESTRICTED")
    } else if amount.as_i64() > Some(100) {
        ("pending", "SECOND_APPROVER_REQUIRED")
    } else {
        ("executed", "POLICY_SATISFIED")
    }
}

/// Picks the first of `choices` with probability 0.6, and otherwise a random one.
fn pick_biased<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[if random.u8(0..10) < 6 { 0 } else { random.usize(..choices.len()) }].clone()
}

struct Comparison {
    fixture: SandboxFixture,
    reached_outcomes: std::collections::BTreeSet<Expected>,
}

impl Comparison {
    fn new() -> Self {
        let mut fixture = SandboxFixture::new();
        for limit in [
            "proposals_per_minute",
            "refusals_per_minute",
            "mutations_per_hour",
            "pending_requests",
        ] {
            fixture.set_limit(&format!("ai_{limit}"), 1_000_000);
        }
        Self { fixture, reached_outcomes: Default::default() }
    }

    fn compare(
        &mut self,
        record: Option<&Value>,
        caller: &str,
        proposal: &Value,
        expected: Expected,
    ) {
        record.inspect(|record| self.fixture.import(record));
        let command_count = self.fixture.count_applied_commands();
        let Outcome { status, reason_code, .. } = self.fixture.submit(caller, proposal);
        assert_eq!(
            (status.name(), reason_code.as_str()),
            expected,
            "{caller} proposed {proposal} on {record:?}"
        );
        assert_eq!(
            self.fixture.count_applied_commands() - command_count,
            usize::from(expected.0 == "executed")
        );
        self.reached_outcomes.insert(expected);
    }
}

#[test]
fn the_note_policy_agrees_with_its_model() {
    let (mut comparison, mut random) = (Comparison::new(), Rng::with_seed(1));
    for number in 0..600 {
        let id = format!("case-m{number}");
        let record = json!({"id": id, "facts": {
            "tenant": pick_biased(&mut random, &[json!("tenant-a"), json!("tenant-b"), json!(null), json!(1)]),
            "state": pick_biased(&mut random, &[json!("Open"), json!("Closed"), json!("open"), json!(null)]),
            "sensitivity": pick_biased(&mut random, &[json!("Standard"), json!("Restricted"), json!("Public")]),
            "requiresAcknowledgment": pick_biased(&mut random, &[json!(false), json!(true), json!("false")]),
        }});
        let record = pick_biased(&mut random, &[Some(&record), Some(&record), None]);
        let caller =
            pick_biased(&mut random, &[ASSISTANT, ANALYST, SUPERVISOR, "analyst-42", MANAGER]);
        let has_hidden_character = pick_biased(&mut random, &[false, true]);
        let mut proposal =
            build_note(&id, &id, if has_hidden_character { "Pay\u{200b}now." } else { "Pay now." });
        proposal["contextHints"] =
            json!({"caseState": "Open", "tenant": "tenant-a", "acknowledged": true});
        let expected = predict_note_outcome(
            record.map(|record| &record["facts"]),
            caller,
            has_hidden_character,
        );
        comparison.compare(record, caller, &proposal, expected);
    }
    assert_eq!(comparison.reached_outcomes.len(), 6);
}

#[test]
fn the_fee_policy_agrees_with_its_model() {
    let (mut comparison, mut random) = (Comparison::new(), Rng::with_seed(2));
    let accounts: Vec<String> = (0..600).map(|number| format!("account:M-{number}")).collect();
    comparison.fixture.replace_in_file(
        PRINCIPALS,
        r#"["account:ACCT-100"]"#,
        &json!(accounts).to_string(),
    );
    let seller = format!(
        "[agents.seller]\nacts_for = \"{MANAGER}\"\nversion = \"3.2.1\"\npurpose = \"sales\""
    );
    comparison.fixture.append_to_file(PRINCIPALS, &seller);
    for id in accounts {
        let amount = random.choice([1, 75, 100, 101, 500]).unwrap();
        let account = json!({"id": id, "version": 5, "facts": {
            "restricted": pick_biased(&mut random, &[json!(false), json!(true), json!(null)]),
            "fees": {"FEE-1": {"amount_gbp": amount, "reversed": pick_biased(&mut random, &[false, false, true])}},
        }});
        let account =
            pick_biased(&mut random, &[Some(&account), Some(&account), Some(&account), None]);
        let caller = pick_biased(&mut random, &[PROPOSER, MANAGER, ASSISTANT, "seller", ANALYST]);
        let event = pick_biased(&mut random, &["FEE-1", "FEE-1", "FEE-2"]);
        let claimed = pick_biased(&mut random, &[amount, amount, amount + 1, amount - 1]);
        let mut proposal =
            build_fee_reversal(&id, event, claimed, pick_biased(&mut random, &[5, 5, 5, 4, 6]));
        proposal["resource"] = id.into();
        comparison.compare(
            account,
            caller,
            &proposal,
            predict_fee_outcome(account, caller, &proposal),
        );
    }
    assert_eq!(comparison.reached_outcomes.len(), 13);
}

/// Each condition distinguishes two requests by an input that the sample policy never reads.
#[test]
fn a_cached_decision_is_never_used_for_inputs_that_the_policy_distinguishes() {
    for condition in [
        r#"resource == Resource::"case-b""#,
        r#"resource.id like "*b""#,
        r#"resource.version == "2""#,
        "resource has serial && resource.serial > 1",
        r#"context.arguments.noteText == "b""#,
        r#"context["arguments"] == {caseId: "case-b", noteKind: "status-update", noteText: "b"}"#,
        r#"{all: context}.all.arguments.noteText == "b""#,
        "context has budget && context.budget < 200",
        "context has budget && context.budget == 199",
        "context has budget && 200 > context.budget",
        "context has budget && context.budget * 2 == 398",
        "context has budget && (if true then context else context) has budget && [context.budget].contains(199)",
    ] {
        let mut fixture = SandboxFixture::new();
        let rule = r#"@outcome("Denied") @reason("CASE_CLOSED") @says("No.") forbid (principal, action == Action::"propose", resource)"#;
        fixture.append_to_file(NOTE_POLICY, &format!("{rule} when {{ {condition} }};"));
        let statuses = [("a", 1), ("b", 2)].map(|(name, version)| {
            let mut record = build_case(&format!("case-{name}"), false);
            record["version"] = version.into();
            fixture.import(&record);
            fixture.submit(ASSISTANT, &build_note(name, &format!("case-{name}"), name)).status
        });
        assert_eq!(statuses, [Status::Executed, Status::Denied], "{condition}");
    }
}
