use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use secrecy::SecretBox;
use serde_json::{Value, json};

use crate::kernel::policy::REVIEW_EVALUATION_COUNT;
use crate::kernel::*;
use crate::workspace::sample;

const NOW: Timestamp = Timestamp(1_000_000);
/// Used as ids, roles, entitlements, facts and arguments, so that comparisons often match.
const NAMES: [&str; 5] = ["p0", "p1", "p2", "p3", "supervisor"];

/// Conditions whose evaluation count must not depend on the number of people.
const GROUPED_CONDITIONS: [&str; 15] = [
    r#"principal.roles.contains("supervisor")"#,
    r#"principal.roles.containsAll(["supervisor", "p1"])"#,
    r#"["p2", resource.id].containsAny(principal.roles)"#,
    r#"principal.entitlements.contains(resource.id)"#,
    r#"principal.entitlements.contains(context.arguments.parameters.fee_id)"#,
    r#"principal.entitlements.containsAny(context.requester.entitlements)"#,
    r#"principal.roles.containsAll(context.requester.roles)"#,
    r#"resource.facts has owner && resource.facts.owner == principal.id"#,
    r#"["p1", "p3"].contains(principal.id)"#,
    r#"principal.id != context.requester.id"#,
    r#"principal != context.requester && principal.tenant == context.requester.tenant"#,
    r#"principal == Person::"p2""#,
    r#"principal in [Person::"p1", context.requester]"#,
    r#"Person::"p3".roles.contains("p1")"#,
    r#"principal has roles && principal is Person && resource.found"#,
];
const UNGROUPED_CONDITIONS: [&str; 9] = [
    r#"principal.id like "p1*""#,
    r#"principal.roles.isEmpty()"#,
    r#"principal.roles == context.requester.roles"#,
    r#"context.requester.entitlements.containsAll(principal.entitlements)"#,
    r#"principal.entitlements.contains(principal.id)"#,
    r#"principal.entitlements.containsAny(principal.roles)"#,
    r#"(if resource.found then principal else context.requester).roles.contains("p1")"#,
    r#"{contains: principal}.contains.entitlements.contains("p2")"#,
    r#"principal.roles.contains(if resource.found then "p1" else principal.id)"#,
];

/// A request by `p0` to reverse a fee on the account `resource`, under `policy`.
fn create_request(policy: &str, resource: &str, fee_id: &str) -> (Request, Intent) {
    let text = &sample::files()["operations/reverse_fee.toml"];
    let mut declaration: Declaration = toml::from_str(text).unwrap();
    declaration.facts.insert("owner".into(), toml::from_str("type = 'string'").unwrap());
    let resource_argument = declaration.arguments.resource.clone().unwrap();
    declaration.arguments.key = None;
    declaration.route = None;
    declaration.review = Default::default();
    let properties = json!({
        &resource_argument: {"type": "string"},
        "expected_state_version": {"type": "integer"},
        "parameters": {
            "type": "object", "additionalProperties": false, "required": ["fee_id", "amount_gbp"],
            "properties": {"fee_id": {"type": "string"}, "amount_gbp": {"type": "integer"}},
        },
    });
    let required: Vec<_> = properties.as_object().unwrap().keys().collect();
    declaration.arguments.schema = json!({
        "type": "object", "additionalProperties": false, "required": required,
        "properties": properties,
    });
    let mut registry = Registry::default();
    assert!(registry.add(Arc::new(Operation::compile(declaration, policy).unwrap())).is_ok());
    let arguments = json!({
        resource_argument: resource,
        "expected_state_version": 1,
        "parameters": {"fee_id": fee_id, "amount_gbp": 200},
    });
    let proposal = Proposal::new("reverse_fee", arguments);
    let intent = registry.validate(&proposal).unwrap();
    let create_key = || SecretBox::new(Box::new([1; 32]));
    let keys = Keyring::new(&create_key(), &BTreeMap::from([(1, create_key())])).unwrap();
    let arrival = NewRequest {
        id: RequestId(1),
        actor: Actor { person: "p0".into(), channel: Channel::Library, agent: None },
        tenant: "a".into(),
        now: NOW,
        deadline: NOW.plus_seconds(60),
        worker: WorkerId(1),
        salt: Default::default(),
    };
    (Request::accept(arrival, &proposal, &intent, None, &keys), intent)
}

fn build_permit(condition: &str) -> String {
    format!("permit (principal, action == Action::\"review\", resource) when {{ {condition} }};\n")
}

fn create_directory(people: impl Iterator<Item = Value>) -> Directory {
    let people: BTreeMap<_, _> =
        people.enumerate().map(|(index, person)| (format!("p{index}"), person)).collect();
    serde_json::from_value(json!({"people": people})).unwrap()
}

fn generate_directory(rng: &mut Rng) -> Directory {
    let mut directory = create_directory((0..40).map(|index| {
        let tenant = if index == 0 || rng.u8(..8) > 0 { "a" } else { "b" };
        let mut choose_names =
            || NAMES.into_iter().filter(|_| rng.u8(..3) == 0).collect::<Vec<_>>();
        json!({"tenant": tenant, "roles": choose_names(), "entitlements": choose_names()})
    }));
    for person in directory.people.values_mut() {
        let mut choose_time = || (rng.u8(..6) == 0).then(|| NOW.plus_seconds(rng.i64(-2..3)));
        (person.scope.not_before, person.scope.not_after) = (choose_time(), choose_time());
        person.scope.resources = (rng.u8(..6) == 0).then(|| vec!["p1".into()]);
    }
    directory
}

#[test]
fn list_reviewers_equals_may_review_over_all_people() {
    let conditions = [&GROUPED_CONDITIONS[..], &UNGROUPED_CONDITIONS[..]].concat();
    let mut reviewer_count = 0;
    for seed in 0..conditions.len() * 6 {
        let rng = &mut Rng::with_seed(seed as u64);
        let (first, second) = (conditions[seed / 6], rng.choice(&conditions).unwrap());
        let policy = match seed % 6 {
            0 | 1 => build_permit(first),
            2 => build_permit(&format!("({first}) && !({second})")),
            3 => build_permit(first) + &build_permit(second),
            4 => build_permit(first) + r#"permit (principal == Person::"p7", action, resource);"#,
            _ => format!(
                r#"{} @outcome("Denied") @reason("R") @says("S")
                forbid (principal, action, resource) when {{ {first} }};"#,
                build_permit(second)
            ),
        };
        let [resource, fee_id] = [(); 2].map(|()| rng.choice(NAMES).unwrap());
        let (request, intent) = create_request(&policy, resource, fee_id);
        let directory = generate_directory(rng);
        for owner in [None, rng.choice(NAMES), rng.choice(NAMES)] {
            let snapshot = owner.map(|owner| FactSnapshot {
                text: None,
                version: "1".into(),
                facts: Arc::new([("owner".into(), owner.into())].into()),
            });
            let snapshot = snapshot.as_ref();
            let permitted = directory.people.iter().filter(|(id, person)| {
                let time = person.scope.not_before.map_or(NOW, |start| start.max(NOW));
                may_review(&request, &intent, snapshot, &directory, id, time)
            });
            let expected: Vec<_> = permitted.map(|(id, _)| id.clone()).collect();
            let actual = list_reviewers(&request, &intent, snapshot, &directory, NOW);
            assert_eq!(actual, expected, "seed {seed}: {policy}");
            reviewer_count += actual.len();
        }
    }
    assert!(reviewer_count > 1000, "{reviewer_count}");
}

#[test]
fn evaluation_count_is_independent_of_the_number_of_people() {
    let directories = [20, 2000].map(|person_count| {
        create_directory((0..person_count).map(|index| {
            let role = if index == 5 { "supervisor".into() } else { format!("team-{index}") };
            json!({"tenant": "a", "roles": [role], "entitlements": [format!("account-{index}"), "p1"]})
        }))
    });
    let sample_files = sample::files();
    let note_policy = sample_files["policy/case.add-note.cedar"].split("@outcome").next().unwrap();
    let sample_policies = [
        sample_files["policy/reverse_fee.cedar"].clone(),
        note_policy.replace("has tenant", "has owner").replace("facts.tenant", "facts.owner"),
    ];
    for policy in GROUPED_CONDITIONS.map(build_permit).into_iter().chain(sample_policies) {
        let (request, intent) = create_request(&policy, "account-7", "p1");
        let [small_count, large_count] = directories.each_ref().map(|directory| {
            REVIEW_EVALUATION_COUNT.set(0);
            list_reviewers(&request, &intent, None, directory, NOW);
            REVIEW_EVALUATION_COUNT.get()
        });
        assert_eq!(small_count, large_count, "{policy}");
        assert!((1..=3).contains(&large_count), "{large_count} evaluations for {policy}");
    }
}
