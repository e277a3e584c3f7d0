//! Numbers and optional arguments in policy.

use countersign::kernel::{
    Actor, ApprovalState, Channel, DecisionContext, Declaration, Lookup, Operation, Proposal,
    Record, Registry, Timestamp, decide_dry_run,
};
use countersign::workspace::Sandbox;
use serde_json::json;

use crate::fixture::SandboxFixture;
use crate::support::ANALYST;

fn compile_operation(condition: &str) -> Result<Operation, String> {
    let create_object = |properties| json!({"type": "object", "additionalProperties": false, "properties": properties});
    let number = json!({"type": "number"});
    let pair = create_object(json!({"amount": number, "rate": number}));
    let mut schema = create_object(json!({
        "amount": number,
        "count": {"type": "integer"},
        "tip": {"type": ["number", "null"]},
        "memo": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "fee": {"oneOf": [{"type": "null"}, pair]},
        "either": {"type": ["integer", "number"]},
        "rates": {"type": "array", "items": number},
        "sparse": {"type": "array", "items": {"type": ["number", "null"]}},
    }));
    schema["required"] = json!(["amount", "tip"]);
    let declaration: Declaration = serde_json::from_value(json!({
        "tool": "pay", "description": "Pays.", "connector": "bank", "arguments": {"schema": schema},
        "facts": {"balance": {"type": "number"}, "rate": {"type": "number"}},
    }))
    .unwrap();
    let policy = format!(
        r#"permit (principal, action, resource);
        @outcome("Denied") @reason("MATCHED") @says("It matched.")
        forbid (principal, action, resource) when {{ {condition} }};"#
    );
    Operation::compile(declaration, &policy).map_err(|error| error.to_string())
}

/// Asserts the internal reason for each case, which is JSON members for the arguments and the facts.
#[track_caller]
fn assert_reasons(condition: &str, cases: &[(&str, &str, &str)]) {
    let sandbox = Sandbox::new(1).unwrap();
    let config = sandbox.config().unwrap();
    let actor: Actor = config.directory.resolve_actor(ANALYST, Channel::Library).unwrap();
    let mut registry = Registry::default();
    assert!(registry.add(compile_operation(condition).unwrap().into()).is_ok());
    for (members, facts, expected) in cases {
        let mut arguments = json!({"amount": 1, "tip": null});
        let parse = |members| countersign::kernel::json::parse(format!("{{{members}}}").as_bytes());
        let [overrides, facts] =
            [members, facts].map(|text| parse(text).unwrap().as_object().unwrap().clone());
        arguments.as_object_mut().unwrap().extend(overrides);
        let intent = registry.validate(&Proposal::new("pay", arguments)).unwrap();
        let context = DecisionContext {
            directory: &config.directory,
            keys: &config.keys,
            lookup: &Lookup::Found(Record { facts, ..Record::default() }),
            budget: 1,
            totals: &[],
            has_unsettled_execution: false,
            write: Default::default(),
            now: Timestamp(0),
        };
        let decision = decide_dry_run(&actor, &intent, &ApprovalState::default(), &context);
        assert_eq!(decision.reason, *expected, "{members}");
    }
}

#[test]
fn a_number_is_compared_exactly_or_denied() {
    assert_reasons(
        r#"context.arguments.amount.greaterThan(decimal("19.99"))"#,
        &[
            (r#""amount": 19.99"#, "", "ALLOWED"),
            (r#""amount": 1999e-2"#, "", "ALLOWED"),
            (r#""amount": -20"#, "", "ALLOWED"),
            (r#""amount": 19.9901"#, "", "MATCHED"),
            (r#""amount": 20"#, "", "MATCHED"),
            (r#""amount": 19.99001"#, "", "ARGUMENT_NOT_EXACT"),
            (r#""amount": -1e15"#, "", "ARGUMENT_NOT_EXACT"),
            (r#""amount": 18446744073709551615"#, "", "ARGUMENT_NOT_EXACT"),
        ],
    );
}

#[test]
fn a_numeric_fact_is_a_number_or_a_string() {
    assert_reasons(
        "resource.facts has balance && resource.facts.balance.lessThan(context.arguments.amount)",
        &[
            (r#""amount": 0.3"#, r#""balance": 0.30, "rate": 0.123456"#, "ALLOWED"),
            (r#""amount": 0.3"#, r#""balance": "0.2999""#, "MATCHED"),
            ("", r#""balance": 0"#, "MATCHED"),
            ("", r#""balance": "none""#, "ALLOWED"),
            ("", r#""balance": 5.00001"#, "FACT_NOT_EXACT"),
            ("", r#""balance": "1e400""#, "FACT_NOT_EXACT"),
        ],
    );
    assert_reasons(
        r#"{r: resource}.r.facts has rate && {r: resource}.r.facts.rate == decimal("2.0")"#,
        &[("", r#""rate": 2"#, "MATCHED")],
    );
}

#[test]
fn a_value_that_no_rule_reads_does_not_deny() {
    assert_reasons(
        r#"(context.arguments has fee.amount && context.arguments.fee.amount == decimal("5.0"))
        || (context.arguments has rates && context.arguments.rates.isEmpty())
        || context.arguments has either || resource.facts has rate"#,
        &[
            (r#""amount": 1e-9, "fee": {"amount": 1, "rate": 0.123456}"#, "", "ALLOWED"),
            (r#""fee": {"amount": 5, "rate": 0.123456}"#, "", "MATCHED"),
            (r#""fee": {"amount": 0.123456}"#, "", "ARGUMENT_NOT_EXACT"),
            (r#""rates": [0.123456]"#, "", "ALLOWED"),
            (r#""rates": []"#, "", "MATCHED"),
            (r#""either": 0.123456"#, "", "MATCHED"),
            ("", r#""rate": 0.123456"#, "MATCHED"),
        ],
    );
    assert_reasons(
        r#"context.arguments has rates && context.arguments.rates.contains(decimal("0.5"))"#,
        &[
            (r#""rates": [1, 0.50]"#, "", "MATCHED"),
            (r#""rates": [1, 0.123456]"#, "", "ARGUMENT_NOT_EXACT"),
        ],
    );
}

#[test]
fn null_is_absent() {
    assert_reasons(
        r#"(context.arguments has tip && context.arguments.tip.greaterThan(decimal("1.0")))
        || (context.arguments has memo && context.arguments.memo like "*gift*")
        || context.arguments has fee"#,
        &[
            (r#""tip": null, "memo": null, "fee": null"#, "", "ALLOWED"),
            (r#""tip": 1.5"#, "", "MATCHED"),
            (r#""memo": "a gift""#, "", "MATCHED"),
            (r#""fee": {}"#, "", "MATCHED"),
        ],
    );
}

#[test]
fn a_misused_number_or_optional_argument_does_not_load() {
    for (condition, expected) in [
        ("context.arguments.amount > 1000", "x.greaterThan(decimal("),
        (r#"context.arguments.tip == decimal("1.0")"#, "optional attribute"),
        (r#"context.arguments.amount == decimal("1.00001")"#, "1.00001"),
        ("context.arguments has sparse", "for its `items`"),
    ] {
        let error = compile_operation(condition).err().unwrap();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn an_inexact_value_that_only_a_review_rule_reads_is_denied() {
    let mut fixture = SandboxFixture::new();
    let operation =
        "tool = 'pay'\ndescription = 'Pays.'\nexecutor = 'caller'\npolicy.file = 'pay.cedar'
        arguments.schema.properties.amount.type = 'number'";
    let policy = r#"permit (principal, action == Action::"propose", resource);
        permit (principal, action == Action::"review", resource)
        when { context.arguments.amount.lessThan(decimal("100.0")) };
        @outcome("EscalationRecommended") @reason("SECOND") @says("It needs a second person.")
        forbid (principal, action == Action::"propose", resource) unless { context.approvers > 0 };"#;
    fixture
        .sandbox
        .configure(|files| {
            files.insert("operations/pay.toml".into(), operation.into());
            files.insert("policy/pay.cedar".into(), policy.into());
        })
        .unwrap();
    for amount in [19.99, 19.99001] {
        fixture.submit(ANALYST, &json!({"action": "pay", "amount": amount}));
    }
    assert_eq!(fixture.list_decision_reasons(), ["SECOND", "ARGUMENT_NOT_EXACT"]);
}
