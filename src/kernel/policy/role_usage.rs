//! Static analysis of the roles that rules look for in `context.approver_roles`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::references::{iterate_children, parse_attribute_path};

#[derive(Default)]
pub(super) struct ApproverRoleUsage {
    /// The string literals that `context.approver_roles` is tested for.
    pub literals: BTreeSet<String>,
    /// Whether a rule uses the set in another way, such as a test for the value of a fact.
    pub has_other_use: bool,
}

impl ApproverRoleUsage {
    /// Whether `node`, which is a rule in Cedar's JSON form, reads `context.approver_roles`.
    pub fn is_used_in(node: &Value) -> bool {
        let mut usage = Self::default();
        usage.collect(node);
        usage.has_other_use || !usage.literals.is_empty()
    }

    /// Adds the uses in `node`, which is a rule or an expression in Cedar's JSON form.
    pub fn collect(&mut self, node: &Value) {
        let tested_operand = ["contains", "containsAll", "containsAny"].iter().find_map(|name| {
            let (left, right) = (node.get(name)?.get("left")?, node.get(name)?.get("right")?);
            let is_symmetric = *name == "containsAny";
            (is_approver_roles(left).then_some(right))
                .or((is_symmetric && is_approver_roles(right)).then_some(left))
        });
        match tested_operand {
            Some(operand) => self.add_operand(operand),
            None if is_approver_roles(node) => self.has_other_use = true,
            None => iterate_children(node).for_each(|child| self.collect(child)),
        }
    }

    fn add_operand(&mut self, operand: &Value) {
        match (operand.get("Value"), operand.get("Set")) {
            (Some(Value::String(role)), _) => drop(self.literals.insert(role.clone())),
            (_, Some(Value::Array(items))) => items.iter().for_each(|item| self.add_operand(item)),
            _ => self.has_other_use = true,
        }
    }
}

fn is_approver_roles(node: &Value) -> bool {
    parse_attribute_path(node).is_some_and(|path| path == ["context", "approver_roles"])
}
