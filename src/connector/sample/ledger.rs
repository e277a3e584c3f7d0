//! The sample fee ledger. It validates a reversal itself, independently of policy.

use serde_json::{Map, Value, json};

use super::System;
use crate::kernel::{Content, ContextEntry, Effect, json::to_plain_text};

pub(super) struct Ledger;

fn get_parameter<'a>(content: &'a Content, name: &str) -> Option<&'a Value> {
    content.arguments.get("parameters")?.get(name)
}

fn find_fee<'a>(
    facts: &'a mut Map<String, Value>,
    content: &Content,
) -> Option<&'a mut Map<String, Value>> {
    facts
        .get_mut("fees")?
        .get_mut(get_parameter(content, "fee_event_id")?.as_str()?)?
        .as_object_mut()
}

impl System for Ledger {
    fn owns_record(&self, id: &str) -> bool {
        id.starts_with("account:")
    }

    /// Replaces `fees` with the facts of the one fee that the arguments name, because Cedar cannot
    /// index a record by a value.
    fn select_facts(&self, mut facts: Map<String, Value>, content: &Content) -> Map<String, Value> {
        let fee = find_fee(&mut facts, content).map(std::mem::take);
        let of_fee = |name| fee.as_ref().and_then(|fee| fee.get(name)).cloned().unwrap_or_default();
        facts.swap_remove("fees");
        facts.insert("feeFound".into(), fee.is_some().into());
        facts.insert("feeAmount".into(), of_fee("amount_gbp"));
        facts.insert("feeReversed".into(), of_fee("reversed"));
        facts
    }

    fn write(
        &self,
        facts: &mut Map<String, Value>,
        version: i64,
        content: &Content,
        effect: &mut Effect,
    ) -> Result<(), &'static str> {
        let unrestricted = facts.get("restricted") == Some(&false.into());
        let fee = find_fee(facts, content).ok_or("FEE_NOT_FOUND")?;
        if fee.get("reversed") != Some(&false.into()) {
            return Err("ALREADY_REVERSED");
        }
        if fee
            .get("amount_gbp")
            .is_none_or(|amount| Some(amount) != get_parameter(content, "amount_gbp"))
        {
            return Err("AMOUNT_MISMATCH");
        }
        if !unrestricted {
            return Err("ACCOUNT_RESTRICTED");
        }
        // The fee has no reversal before this write, and exactly one after it.
        let state = |version: i64, reversed: bool| json!({"state_version": version, "reversed": reversed, "reversal_count": u8::from(reversed)});
        fee.insert("reversed".into(), true.into());
        (effect.before, effect.after) = (state(version, false), state(version + 1, true));
        Ok(())
    }

    fn describe_effect(&self, arguments: &Value) -> ContextEntry {
        let [fee, amount, reason] = ["fee_event_id", "amount_gbp", "reason_code"].map(|name| {
            arguments.get("parameters").and_then(|all| all.get(name)).map_or_default(to_plain_text)
        });
        ContextEntry { label: "fee reversed".into(), text: format!("{fee}, £{amount}, {reason}") }
    }
}
