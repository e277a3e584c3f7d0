//! Caches the result of the `propose` rules by everything that those rules can observe. On a miss,
//! Cedar gets the real values.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::Rule;
use super::input::PolicyInput;
use super::references::ReferencedAttributes;
use crate::kernel::{Digest, codec};

/// The number of results at which a cache is emptied.
const CAPACITY: usize = 1024;

/// A result of `None` is an evaluation error.
#[derive(Default)]
pub(super) struct DecisionCache(Mutex<HashMap<Digest, Option<Rule>>>);

impl DecisionCache {
    /// Returns the result for `input`, from `evaluate` unless an equivalent input has one.
    pub fn get_or_evaluate<'a>(
        &self,
        input: PolicyInput<'a>,
        references: &ReferencedAttributes,
        evaluate: impl FnOnce(PolicyInput<'a>) -> Option<Rule>,
    ) -> Option<Rule> {
        let key = compute_key(&input, references)?;
        if let Some(result) = self.0.lock().get(&key) {
            return result.clone();
        }
        let result = evaluate(input);
        let mut results = self.0.lock();
        if results.len() >= CAPACITY {
            results.clear();
        }
        results.insert(key, result.clone());
        result
    }
}

/// Two inputs get one key only if no rule with these `references` can distinguish them.
fn compute_key(input: &PolicyInput<'_>, references: &ReferencedAttributes) -> Option<Digest> {
    let PolicyInput { principal, requester, resource, context, budget } = input;
    let resource_id = references.observes_resource_identity.then_some(resource.id);
    let budget = budget.map(|budget| references.classify_budget(budget));
    let observed = (principal, requester, resource_id, &resource.attributes, context, budget);
    let mut bytes = Vec::with_capacity(512);
    codec::encode(&observed, &mut bytes).ok()?;
    Some(Digest::from_parts(&[&bytes]))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::json;

    use super::super::{PROPOSAL_EVALUATION_COUNT, PolicyRequest, PolicyTime};
    use crate::kernel::{Operation, Proposal, Registry, Timestamp};
    use crate::workspace::Sandbox;

    const BUDGETS: [i64; 8] = [9, 8, 6, 5, 4, 3, 1, 0];
    const TICKETS: [&str; 3] = ["a", "b", "c"];

    /// Decides each budget on each ticket in one operation. Returns the cases that `rule` denies,
    /// and the number of evaluations.
    fn list_denials(rule: &str) -> (Vec<(&'static str, i64)>, usize) {
        let schema = json!({
            "type": "object", "additionalProperties": false, "required": ["ticket"],
            "properties": {"ticket": {"type": "string"}},
        });
        let declaration = json!({
            "tool": "close", "description": "Closes.", "connector": "tickets",
            "arguments": {"schema": schema, "resource": "ticket"},
        });
        let policy = format!(
            r#"permit (principal, action, resource);
            @outcome("Denied") @reason("MATCHED") @says("It matched.") forbid {rule};"#
        );
        let operation = Operation::compile(serde_json::from_value(declaration).unwrap(), &policy);
        let mut registry = Registry::default();
        assert!(registry.add(operation.unwrap().into()).is_ok());
        let config = Sandbox::new(1).unwrap().config().unwrap();
        let (id, person) = config.directory.people.iter().next().unwrap();
        let count_before = PROPOSAL_EVALUATION_COUNT.get();
        let is_denied = |&(ticket, budget): &(&str, i64)| {
            let proposal = Proposal::new("close", json!({"ticket": ticket}));
            let intent = registry.validate(&proposal).unwrap();
            let request = PolicyRequest {
                principal: (id, person),
                requester: (id, person),
                agent: None,
                intent: &intent,
                fact_snapshot: None,
                budget: Some(budget),
                totals: &[],
                acknowledged: false,
                approver_count: 0,
                approver_roles: &BTreeSet::new(),
                time: PolicyTime::new(Timestamp(0), &config.directory),
            };
            intent.operation().policy.decide(&request).reason != "ALLOWED"
        };
        let denials = list_cases().filter(is_denied).collect();
        (denials, PROPOSAL_EVALUATION_COUNT.get() - count_before)
    }

    fn list_cases() -> impl Iterator<Item = (&'static str, i64)> {
        TICKETS.into_iter().flat_map(|ticket| BUDGETS.map(|budget| (ticket, budget)))
    }

    #[track_caller]
    fn assert_denies(rule: &str, predicate: fn(&str, i64) -> bool) {
        let expected = list_cases().filter(|(ticket, budget)| predicate(ticket, *budget));
        assert_eq!(list_denials(rule).0, expected.collect::<Vec<_>>(), "{rule}");
    }

    fn forbid_when(condition: &str) -> String {
        format!("(principal, action, resource) when {{ context has budget && ({condition}) }}")
    }

    #[test]
    fn budgets_that_a_rule_can_distinguish_get_their_own_results() {
        assert_denies(&forbid_when("context.budget < 5"), |_, budget| budget < 5);
        assert_denies(&forbid_when("5 <= context.budget"), |_, budget| budget >= 5);
        assert_denies(&forbid_when("context.budget == 4"), |_, budget| budget == 4);
        assert_denies(&forbid_when("context.budget > 2 && context.budget < 7"), |_, budget| {
            (3..7).contains(&budget)
        });
        assert_denies(&forbid_when("context.budget + 1 == 5"), |_, budget| budget == 4);
        assert_denies(&forbid_when("context.budget < 2 * 3"), |_, budget| budget < 6);
        assert_denies(&forbid_when("[3, 8].contains(context.budget)"), |_, budget| {
            [3, 8].contains(&budget)
        });
        let through_record = "{all: context}.all has budget && {all: context}.all.budget == 3";
        assert_denies(&forbid_when(through_record), |_, budget| budget == 3);
    }

    #[test]
    fn resources_that_a_rule_can_distinguish_get_their_own_results() {
        let conditions = [
            r#"resource == Resource::"b""#,
            r#"resource in [Resource::"b"]"#,
            r#"resource.id == "b""#,
        ];
        for condition in conditions {
            assert_denies(&forbid_when(condition), |ticket, _| ticket == "b");
        }
        assert_denies(r#"(principal, action, resource == Resource::"b")"#, |ticket, _| {
            ticket == "b"
        });
        // The attribute of another entity than the resource is an evaluation error.
        assert_denies(&forbid_when(r#"Resource::"a".found"#), |ticket, _| ticket != "a");
    }

    #[test]
    fn equivalent_inputs_are_evaluated_once() {
        // The classes are the budgets below, at and above the literal.
        assert_eq!(list_denials(&forbid_when("context.budget < 5")).1, 3);
    }
}
