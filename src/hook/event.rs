//! The JSON event that a host writes to the hook's stdin. Hosts add fields with every release, so
//! unknown fields are ignored.

use std::io::Read;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::HookError;
use super::host::{Host, ToolKind};
use crate::kernel::json;
use crate::text;

/// The limit on an event, which can contain a tool's whole output.
const MAX_EVENT_BYTES: u64 = 64 << 20;

/// Whether the tool call has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Before,
    After,
}

#[derive(Debug, thiserror::Error)]
pub enum EventError {
    #[error("The event on stdin is invalid: {}.", text::show(.0))]
    Invalid(String),
    /// The sender may be another host, which would not understand this host's denial.
    #[error(
        "`{name}` is not a tool event of {host}. Correct HOST or the event in the hook's settings.",
        name = text::show(.1), host = .0.name()
    )]
    Unsupported(Host, String),
}

pub struct Event {
    pub(super) host: Host,
    pub phase: Phase,
    pub(super) fields: EventFields,
}

/// The tool's input and response stay unparsed until they are needed: a response can be large, and
/// can contain an unpaired surrogate.
#[derive(Deserialize)]
pub(super) struct EventFields {
    hook_event_name: String,
    #[serde(default)]
    pub session_id: String,
    pub cwd: String,
    pub model: Option<Value>,
    tool_name: String,
    tool_input: Box<RawValue>,
    tool_response: Option<Box<RawValue>>,
    /// Gemini CLI has no call id.
    pub tool_use_id: Option<String>,
    /// Codex: the shell call in which it intercepted this `apply_patch`.
    pub parent_tool_use_id: Option<String>,
    /// Codex: the call is only evaluated, and does not run.
    review_only: Option<bool>,
    /// Codex: the call's files are on another machine.
    pub tool_target_is_remote: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ToolResponse<'a> {
    interrupted: bool,
    is_error: bool,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    llm_content: Option<&'a RawValue>,
}

impl Event {
    pub fn read(host: Host, input: impl Read) -> Result<Self, EventError> {
        #[derive(Deserialize)]
        struct Header {
            hook_event_name: String,
        }
        let to_invalid = |error: &dyn ToString| EventError::Invalid(error.to_string());
        let mut bytes = Vec::new();
        input
            .take(MAX_EVENT_BYTES + 1)
            .read_to_end(&mut bytes)
            .map_err(|error| to_invalid(&error))?;
        if bytes.len() as u64 > MAX_EVENT_BYTES {
            return Err(to_invalid(&"it is larger than 64 MiB"));
        }
        let Header { hook_event_name } =
            serde_json::from_slice(&bytes).map_err(|error| to_invalid(&error))?;
        let phase = match hook_event_name.as_str() {
            name if name == host.before_event() => Phase::Before,
            name if host.after_events().contains(&name) => Phase::After,
            _ => return Err(EventError::Unsupported(host, hook_event_name)),
        };
        let fields = serde_json::from_slice(&bytes).map_err(|error| to_invalid(&error))?;
        Ok(Self { host, phase, fields })
    }

    pub(super) fn tool_name(&self) -> &str {
        &self.fields.tool_name
    }

    /// `None` if the call needs no decision, because it changes nothing.
    pub(super) fn tool_kind(&self) -> Option<ToolKind> {
        self.host.classify_tool(self.tool_name()).filter(|_| self.fields.review_only != Some(true))
    }

    pub(super) fn parse_tool_input(&self) -> Result<Value, HookError> {
        json::parse(self.fields.tool_input.get().as_bytes())
            .map_err(|rejection| HookError(format!("In `tool_input`: {}", rejection.message)))
    }

    /// Whether this after-event says that the call ended with an error.
    pub(super) fn reports_error(&self) -> bool {
        let response: ToolResponse<'_> = (self.fields.tool_response.as_deref().map(RawValue::get))
            .filter(|text| text.starts_with('{'))
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default();
        match self.host {
            Host::ClaudeCode => {
                self.fields.hook_event_name == "PostToolUseFailure" || response.interrupted
            }
            Host::Codex => response.is_error,
            Host::Gemini => {
                // Only the text for the model has the exit status, and only if it is not 0.
                let has_exit_status = |content: &RawValue| {
                    [r"\nExit Code: ", r"\nSignal: "]
                        .iter()
                        .any(|line| content.get().contains(line))
                };
                response.error.is_some()
                    || self.tool_kind() == Some(ToolKind::Shell)
                        && response.llm_content.is_some_and(has_exit_status)
            }
        }
    }
}
