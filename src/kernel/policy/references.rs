//! Finds the attributes that a set of rules references. No rule can observe the others, so they are
//! not converted to Cedar values. If a rule did read an omitted attribute, evaluation would fail.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

#[derive(Default)]
pub(super) struct ReferencedAttributes {
    /// The name in every `.` and `has`, whatever its operand is. An entity's attributes can be
    /// observed in no other way.
    names: BTreeSet<String>,
    /// The names in `.` and `has` on `context`.
    context_names: BTreeSet<String>,
    /// Whether `context` is used as a value, for example in a comparison of records.
    uses_whole_context: bool,
    /// What the rules observe of `context.arguments`.
    pub arguments: Usage,
    /// What the rules observe of `resource.facts`.
    pub facts: Usage,
    /// Whether a rule may depend on which entity the resource is, apart from its attributes.
    pub observes_resource_identity: bool,
    /// The literals that `context.budget` is compared with.
    budget_literals: BTreeSet<i64>,
    /// Whether `context.budget` is used in another way.
    reads_budget: bool,
}

/// What rules can observe of a value of `context.budget`.
#[derive(Serialize)]
pub(super) enum BudgetClass {
    Value(i64),
    /// It equals none of the literals that it is compared with, and exceeds this many of them.
    Interval(usize),
}

/// What a set of rules observes of one value.
#[derive(Default)]
pub(super) struct Usage {
    is_read: bool,
    /// The members that are read, or tested with `has` or `isEmpty`.
    members: BTreeMap<String, Usage>,
}

impl Usage {
    /// Whether a rule uses the whole value.
    pub fn is_read(&self) -> bool {
        self.is_read
    }

    /// The usage of the member `name`, or `None` if no rule can observe it.
    pub fn member(&self, name: &str) -> Option<&Self> {
        if self.is_read { Some(self) } else { self.members.get(name) }
    }

    fn add_path(&mut self, path: &[&str], is_read: bool) {
        let leaf =
            path.iter().fold(self, |usage, name| usage.members.entry((*name).into()).or_default());
        leaf.is_read |= is_read;
    }
}

impl ReferencedAttributes {
    /// Adds the references in `rule`, which is in Cedar's JSON form.
    pub fn add_rule(&mut self, rule: &Value) {
        self.observes_resource_identity |=
            rule.pointer("/resource/op").is_none_or(|op| op != "All");
        self.collect(rule);
    }

    fn collect(&mut self, node: &Value) {
        if let Some(literal) = parse_budget_comparison(node) {
            self.add_path(&["context", "budget"], false);
            self.budget_literals.insert(literal);
        } else if let Some((left, names)) = split_access(node, "has") {
            match parse_attribute_path(left) {
                Some(path) => self.add_path(&[path, names].concat(), false),
                None => self.add_access(left, &names),
            }
        } else if let Some(path) = node.pointer("/isEmpty/arg").and_then(parse_attribute_path) {
            self.add_path(&path, false);
        } else if let Some(path) = parse_attribute_path(node) {
            self.add_path(&path, true);
        } else if let Some((left, names)) = split_access(node, ".") {
            self.add_access(left, &names);
        } else if let Some(Value::Object(fields)) = node.get("Record") {
            // A field's name must not be taken for an operator.
            fields.values().for_each(|field| self.collect(field));
        } else {
            // A literal such as `Resource::"a".found` has a value only if that is the resource.
            self.observes_resource_identity |=
                node.get("type").is_some_and(|entity_type| entity_type == "Resource");
            iterate_children(node).for_each(|child| self.collect(child));
        }
    }

    fn add_access(&mut self, operand: &Value, names: &[&str]) {
        self.names.extend(names.iter().map(|name| (*name).to_owned()));
        // `operand` may evaluate to the resource.
        self.facts.is_read |= names.contains(&"facts");
        self.collect(operand);
    }

    /// `is_read` is false if the last attribute in `path` is only tested with `has` or `isEmpty`.
    fn add_path(&mut self, path: &[&str], is_read: bool) {
        self.names.extend(path.iter().skip(1).map(|name| (*name).to_owned()));
        if let ["context", name, ..] = path {
            self.context_names.insert((*name).into());
        }
        match path {
            ["context"] => (self.uses_whole_context, self.arguments.is_read) = (true, true),
            ["context", "budget", ..] => self.reads_budget |= is_read,
            ["resource"] => self.observes_resource_identity = true,
            ["context", "arguments", members @ ..] => self.arguments.add_path(members, is_read),
            ["resource", "facts", members @ ..] => self.facts.add_path(members, is_read),
            _ => {}
        }
    }

    /// Two budgets have the same class only if every rule gives the same result for both.
    pub fn classify_budget(&self, budget: i64) -> BudgetClass {
        if self.uses_whole_context || self.reads_budget || self.budget_literals.contains(&budget) {
            return BudgetClass::Value(budget);
        }
        BudgetClass::Interval(self.budget_literals.range(..budget).count())
    }

    /// Whether a rule can observe the attribute `name` of an entity or of `context`.
    pub fn includes_attribute(&self, name: &str) -> bool {
        self.uses_whole_context || self.names.contains(name)
    }

    /// Whether a rule can observe one of the attributes `names` of `context`.
    pub fn includes_any_context_attribute(&self, names: &[&str]) -> bool {
        self.uses_whole_context || names.iter().any(|name| self.context_names.contains(*name))
    }
}

/// The literal, if `node` compares `context.budget` with an integer literal.
fn parse_budget_comparison(node: &Value) -> Option<i64> {
    let operands = ["<", "<=", ">", ">=", "==", "!="].iter().find_map(|name| node.get(name))?;
    let (left, right) = (operands.get("left")?, operands.get("right")?);
    [(left, right), (right, left)].into_iter().find_map(|(path, literal)| {
        (parse_attribute_path(path)? == ["context", "budget"]).then_some(())?;
        literal.get("Value")?.as_i64()
    })
}

/// The variable and the attribute names of an expression such as `resource.facts.state`.
pub(super) fn parse_attribute_path(node: &Value) -> Option<Vec<&str>> {
    match split_access(node, ".") {
        Some((left, names)) => Some([parse_attribute_path(left)?, names].concat()),
        None => Some(vec![node.get("Var")?.as_str()?]),
    }
}

/// The operand and the attribute names of `node`, if it applies `operator`, which is `.` or `has`.
pub(super) fn split_access<'a>(
    node: &'a Value,
    operator: &str,
) -> Option<(&'a Value, Vec<&'a str>)> {
    let access = node.get(operator)?;
    let names = match access.get("attr")? {
        Value::Array(path) => path.iter().filter_map(Value::as_str).collect(),
        name => vec![name.as_str()?],
    };
    Some((access.get("left")?, names))
}

/// The items of an array, or the values of an object.
pub(super) fn iterate_children(node: &Value) -> impl Iterator<Item = &Value> {
    let values = node.as_object().into_iter().flat_map(|object| object.values());
    node.as_array().into_iter().flatten().chain(values)
}
