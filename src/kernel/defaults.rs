//! The defaults of an operation's file. They are stored in the [`Declaration`], so a file has the
//! same hash whether it omits a key or states its default.

use serde_json::{Value, json};

use super::operation::{ArgumentsDeclaration, ExternalDeclaration, PolicyDeclaration, Reasons};
use super::{Canonicalization, Declaration};

/// The value of an omitted string key, until [`Declaration::apply_defaults`] replaces it. An empty
/// string is a valid value, so it cannot be the marker.
const UNSET: &str = "\0";
const ALLOWED: &str = "ALLOWED";
const NOT_PERMITTED: &str = "OPERATION_NOT_PERMITTED";
/// The default `policy.id` of an operation that has no policy file.
const BUILT_IN_POLICY_ID: &str = "built-in";

pub(super) fn create_unset_marker() -> String {
    UNSET.into()
}

pub(super) fn get_writes() -> bool {
    true
}

pub(super) fn list_schema_versions() -> Vec<i64> {
    vec![1]
}

pub(super) fn get_canonicalization() -> Canonicalization {
    Canonicalization::JsonV1
}

impl Default for PolicyDeclaration {
    fn default() -> Self {
        Self { file: String::new(), shared: None, id: UNSET.into(), version: "1".into() }
    }
}

impl Default for ArgumentsDeclaration {
    fn default() -> Self {
        let (reasons, schema) = (Default::default(), json!({"properties": {}}));
        Self {
            shell_command: None,
            resource: None,
            key: None,
            text: None,
            rejection: None,
            reasons,
            schema,
        }
    }
}

impl Default for Reasons {
    fn default() -> Self {
        let (allowed, not_permitted) = (ALLOWED.into(), NOT_PERMITTED.into());
        Self { allowed, not_permitted, unavailable: None, confirm: None }
    }
}

impl Declaration {
    /// Gives each omitted key its value from `[preset]`, or else its default. It is idempotent.
    pub(crate) fn apply_defaults(&mut self) {
        self.apply_preset();
        set_if_unset(&mut self.name, &self.tool);
        set_if_unset(&mut self.consequence, &self.description);
        let audience = if self.connector.is_empty() { &self.name } else { &self.connector };
        set_if_unset(&mut self.execution_audience, audience);
        set_if_unset(&mut self.acknowledgment_audience, &format!("{audience}-ack-v1"));
        let policy_id = match self.policy.file.as_str() {
            "" => BUILT_IN_POLICY_ID,
            file => file.trim_end_matches(".cedar"),
        };
        set_if_unset(&mut self.policy.id, policy_id);
        complete_schema(&mut self.arguments.schema);

        let success_message = match (self.is_caller_executed(), self.writes) {
            (true, _) => "The caller reports that the tool was called.",
            (false, true) => "The tool was called, once.",
            (false, false) => "The tool was called.",
        };
        let denial_message = "You may not call this tool in this way. Nothing ran.";
        for (code, default_code, message) in [
            (&self.reasons.allowed, ALLOWED, success_message),
            (&self.reasons.not_permitted, NOT_PERMITTED, denial_message),
        ] {
            if code == default_code && !self.external.contains_key(code) {
                let reason = ExternalDeclaration { message: message.into(), covers: Vec::new() };
                self.external.insert(code.clone(), reason);
            }
        }
    }
}

fn set_if_unset(value: &mut String, default: &str) {
    if value == UNSET {
        default.clone_into(value);
    }
}

/// Makes a `schema` with `properties` and no `type` a closed object that requires every property.
/// Its own `additionalProperties` and `required` take precedence.
fn complete_schema(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut().filter(|all| !all.contains_key("type")) else {
        return;
    };
    let Some(Value::Object(properties)) = keywords.get("properties") else { return };
    let names: Value = properties.keys().cloned().collect();
    keywords.shift_insert(0, "type".into(), "object".into());
    keywords.entry("additionalProperties").or_insert(false.into());
    keywords.entry("required").or_insert(names);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::{Digest, Operation};

    fn compute_hash(text: &str) -> Digest {
        *Operation::new_lazy(toml::from_str(text).unwrap(), "").hash()
    }

    #[test]
    fn a_file_that_states_every_key_is_unchanged() {
        let sample = include_str!("../workspace/sample/operations/case.add-note.toml");
        let mut declaration: Declaration = toml::from_str(sample).unwrap();
        declaration.consequence.clear();
        let before = serde_json::to_string(&declaration).unwrap();
        declaration.apply_defaults();
        assert_eq!(serde_json::to_string(&declaration).unwrap(), before);
        assert!(!before.contains("shared"));
    }

    #[test]
    fn an_omitted_key_has_the_same_hash_as_its_default() {
        let short =
            "tool = 'note'\ndescription = 'Adds.'\nconnector = 'cases'\npolicy.file = 'p.cedar'\n";
        let defaults = r#"
            name = "note"
            consequence = "Adds."
            writes = true
            execution_audience = "cases"
            acknowledgment_audience = "cases-ack-v1"
            schema_versions = [1]
            canonicalization.rule = "json-v1"
            policy.id = "p"
            policy.version = "1"
            reasons = { allowed = "ALLOWED", not_permitted = "OPERATION_NOT_PERMITTED" }
            arguments.schema = { type = "object", properties = {}, additionalProperties = false, required = [] }
        "#;
        assert_eq!(compute_hash(short), compute_hash(&format!("{short}{defaults}")));
    }
}
