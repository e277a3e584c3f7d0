//! The sample case system. Adding a note records an effect on the case and changes none of its
//! facts.

use serde_json::{Map, Value};

use super::System;
use crate::kernel::{Content, ContextEntry, Effect, json};

pub(super) struct Cases;

impl System for Cases {
    fn owns_record(&self, id: &str) -> bool {
        id.starts_with("case-")
    }

    fn select_facts(&self, facts: Map<String, Value>, _: &Content) -> Map<String, Value> {
        facts
    }

    fn write(
        &self,
        facts: &mut Map<String, Value>,
        _: i64,
        _: &Content,
        _: &mut Effect,
    ) -> Result<(), &'static str> {
        if facts.get("state").is_some_and(|state| state == "Closed") {
            Err("CASE_CLOSED")
        } else {
            Ok(())
        }
    }

    fn describe_effect(&self, arguments: &Value) -> ContextEntry {
        let argument = |name| arguments.get(name).map(json::to_plain_text);
        ContextEntry {
            label: argument("noteKind").unwrap_or_default(),
            text: argument("noteText").unwrap_or_else(|| arguments.to_string()),
        }
    }
}
