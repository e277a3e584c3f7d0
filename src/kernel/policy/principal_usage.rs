//! Static analysis of how `review` rules can distinguish two people of one tenant.
//!
//! Most rules only test a person's id, roles or entitlements for equality with a string from the
//! policy or from the request. Two people with the same results for those tests get the same
//! decision. After any other use of an attribute, its whole value counts as observable.

use std::collections::BTreeSet;
use std::slice;

use serde_json::Value;

use super::PolicyRequest;
use super::references::{iterate_children, parse_attribute_path, split_access};
use crate::kernel::Person;

/// An attribute in which people of one tenant can differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::kernel) enum PersonAttribute {
    Id,
    Roles,
    Entitlements,
}

impl PersonAttribute {
    pub const ALL: [Self; 3] = [Self::Id, Self::Roles, Self::Entitlements];

    fn parse(name: &str) -> Option<Self> {
        match name {
            "id" => Some(Self::Id),
            "roles" => Some(Self::Roles),
            "entitlements" => Some(Self::Entitlements),
            _ => None,
        }
    }

    /// The strings that this attribute has for the person `id`.
    pub fn select_values<'a>(self, id: &'a String, person: &'a Person) -> &'a [String] {
        match self {
            Self::Id => slice::from_ref(id),
            Self::Roles => &person.roles,
            Self::Entitlements => &person.entitlements,
        }
    }
}

/// A part of the request that a rule compares with a [`PersonAttribute`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum RequestOperand {
    ResourceId,
    Fact(String),
    /// A JSON pointer into the top-level argument `name`.
    Argument {
        name: String,
        pointer: String,
    },
    Requester(PersonAttribute),
}

impl RequestOperand {
    fn parse(node: &Value) -> Option<Self> {
        Some(match parse_attribute_path(node)?.as_slice() {
            ["resource", "id"] => Self::ResourceId,
            ["resource", "facts", name] => Self::Fact((*name).into()),
            ["context", "requester", name] => Self::Requester(PersonAttribute::parse(name)?),
            ["context", "arguments", name, path @ ..] => {
                let escape = |key: &&str| format!("/{}", key.replace('~', "~0").replace('/', "~1"));
                Self::Argument { name: (*name).into(), pointer: path.iter().map(escape).collect() }
            }
            _ => return None,
        })
    }

    fn resolve_strings<'a>(&self, request: &PolicyRequest<'a>) -> Vec<&'a str> {
        let (content, (requester_id, requester)) = (request.intent.content(), request.requester);
        let borrow_all = |strings: &'a [String]| strings.iter().map(String::as_str).collect();
        let value = match self {
            Self::ResourceId => return vec![&content.resource],
            Self::Requester(PersonAttribute::Id) => return vec![requester_id],
            Self::Requester(PersonAttribute::Roles) => return borrow_all(&requester.roles),
            Self::Requester(PersonAttribute::Entitlements) => {
                return borrow_all(&requester.entitlements);
            }
            Self::Fact(name) => request.fact_snapshot.and_then(|snapshot| snapshot.facts.get(name)),
            Self::Argument { name, pointer } => {
                content.arguments.get(name).and_then(|argument| argument.pointer(pointer))
            }
        };
        let items = value.into_iter().flat_map(iterate_children);
        value.into_iter().chain(items).filter_map(Value::as_str).collect()
    }
}

/// What a set of rules can observe of `principal`, besides its tenant.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::kernel) struct PrincipalUsage {
    /// The attributes whose whole value is observable.
    whole_attributes: BTreeSet<PersonAttribute>,
    /// The string literals that each attribute is compared with.
    literals: BTreeSet<(PersonAttribute, String)>,
    /// The parts of the request that each attribute is compared with.
    request_operands: BTreeSet<(PersonAttribute, RequestOperand)>,
}

impl PrincipalUsage {
    /// Whether, for every request, a rule may be able to observe that `attribute` has `value`.
    pub fn is_always_observable(&self, attribute: PersonAttribute, value: &str) -> bool {
        self.whole_attributes.contains(&attribute)
            || self.literals.contains(&(attribute, value.to_owned()))
    }

    /// Whether a rule compares `attribute` with a part of the request.
    pub fn is_compared_with_request(&self, attribute: PersonAttribute) -> bool {
        self.request_operands.iter().any(|(compared, _)| *compared == attribute)
    }

    /// The strings in `request` that the rules compare with each attribute.
    pub fn list_compared_values<'a>(
        &self,
        request: &PolicyRequest<'a>,
    ) -> Vec<(PersonAttribute, &'a str)> {
        let mut values = Vec::new();
        for (attribute, operand) in &self.request_operands {
            values.extend(operand.resolve_strings(request).into_iter().map(|v| (*attribute, v)));
        }
        values
    }

    /// Adds the uses of `principal` in `node`, which is a rule or an expression in Cedar's JSON form.
    pub(super) fn collect(&mut self, node: &Value) {
        if let Some(path) = parse_attribute_path(node) {
            match path.as_slice() {
                ["principal", "tenant"] => {}
                ["principal", name] if let Some(attribute) = PersonAttribute::parse(name) => {
                    self.whole_attributes.insert(attribute);
                }
                // Ids are unique, so this distinguishes every person.
                ["principal", ..] => drop(self.whole_attributes.insert(PersonAttribute::Id)),
                _ => {}
            }
        } else if node.get("type").is_some_and(|name| name == "Person")
            && let Some(id) = node.get("id").and_then(Value::as_str)
        {
            self.literals.insert((PersonAttribute::Id, id.to_owned()));
        } else if !self.collect_test(node) {
            iterate_children(node).for_each(|child| self.collect(child));
        }
    }

    /// Handles `node` and returns true if it is a test with a known, limited view of `principal`.
    fn collect_test(&mut self, node: &Value) -> bool {
        let is_principal = |node: &Value| node.get("Var").is_some_and(|name| name == "principal");
        // Every person has the same attribute names.
        if split_access(node, "has").is_some_and(|(left, _)| is_principal(left)) {
            return true;
        }
        if let Some(test) = node.get("is").filter(|test| test.get("left").is_some_and(is_principal))
        {
            test.get("in").into_iter().for_each(|operand| self.collect(operand));
            return true;
        }
        for operator in ["==", "!=", "in", "contains", "containsAny", "containsAll"] {
            let get_operand = |side| node.get(operator)?.get(side);
            let (Some(left), Some(right)) = (get_operand("left"), get_operand("right")) else {
                continue;
            };
            for (subject, other, is_left) in [(left, right, true), (right, left, false)] {
                // Any other `Person` is a literal, or the requester, who is never a reviewer.
                if is_principal(subject) {
                    self.collect(other);
                    return true;
                }
                let attribute = match parse_attribute_path(subject).as_deref() {
                    Some(["principal", name]) => PersonAttribute::parse(name),
                    _ => None,
                };
                let is_membership_test = |attribute: &PersonAttribute| match operator {
                    _ if *attribute == PersonAttribute::Id => true,
                    "contains" | "containsAll" => is_left,
                    _ => operator == "containsAny",
                };
                if let Some(attribute) = attribute.filter(is_membership_test) {
                    self.add_operand(attribute, other);
                    return true;
                }
            }
        }
        false
    }

    /// Records that `attribute` is tested for the string, or the set of strings, `operand`.
    fn add_operand(&mut self, attribute: PersonAttribute, operand: &Value) {
        if let Some(Value::String(literal)) = operand.get("Value") {
            self.literals.insert((attribute, literal.clone()));
        } else if let Some(Value::Array(items)) = operand.get("Set") {
            items.iter().for_each(|item| self.add_operand(attribute, item));
        } else if let Some(operand) = RequestOperand::parse(operand) {
            self.request_operands.insert((attribute, operand));
        } else {
            self.whole_attributes.insert(attribute);
            self.collect(operand);
        }
    }
}
