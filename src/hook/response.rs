//! The hook's response, and its JSON form for each host.

use serde_json::{Value, json};

use super::host::Host;

#[derive(Debug, PartialEq)]
pub enum Response {
    /// The host proceeds as it would without the hook.
    NoDecision,
    /// The call may run as it was proposed.
    Allow,
    /// The call may run with `tool_input`. `notice` tells the model of a reviewer's edit.
    AllowWithInput { tool_input: Value, notice: Option<String> },
    /// The call must not run. The model gets this reason.
    Deny(String),
    /// After a call: a message for the model.
    Context(String),
    /// After a call: a message for the user.
    Warning(String),
}

impl Response {
    pub fn to_json(&self, host: Host) -> Value {
        let event = host.before_event();
        match (self, host) {
            // Codex treats `allow` without `updatedInput` as a failure of the hook.
            (Self::NoDecision, _) | (Self::Allow, Host::Codex) => json!({}),
            (Self::Warning(message), _) => json!({"systemMessage": message}),
            (Self::Context(message), _) => json!({"hookSpecificOutput": {
                "hookEventName": host.after_events().first(), "additionalContext": message,
            }}),
            (Self::Allow, Host::Gemini) => json!({"decision": "allow"}),
            (Self::AllowWithInput { tool_input, .. }, Host::Gemini) => json!({
                "decision": "allow",
                "hookSpecificOutput": {"hookEventName": event, "tool_input": tool_input},
            }),
            (Self::Deny(reason), Host::Gemini) => json!({"decision": "deny", "reason": reason}),
            (Self::Allow, _) => json!({"hookSpecificOutput": {
                "hookEventName": event, "permissionDecision": "allow",
            }}),
            (Self::AllowWithInput { tool_input, notice }, _) => json!({"hookSpecificOutput": {
                "hookEventName": event, "permissionDecision": "allow",
                "updatedInput": tool_input, "additionalContext": notice.as_deref().unwrap_or_default(),
            }}),
            (Self::Deny(reason), _) => json!({"hookSpecificOutput": {
                "hookEventName": event, "permissionDecision": "deny",
                "permissionDecisionReason": reason,
            }}),
        }
    }
}
