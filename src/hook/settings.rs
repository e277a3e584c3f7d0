//! The entries for a host's settings file.

use serde_json::{Map, Value, json};

use super::host::Host;
use crate::kernel::quote_shell_word;

const WAIT_SECONDS: u32 = 540;
/// The host's timeout. It exceeds `WAIT_SECONDS` by more than the hook's own margin.
const HOST_TIMEOUT_SECONDS: u32 = 600;
/// A host runs the tool if its hook is missing or killed, but not after exit status 2 with a
/// message on stderr.
const FALLBACK_COMMAND: &str = "sh -c 'echo The Countersign hook failed. >&2; exit 2'";

/// Returns the usual path of the host's settings file, and the JSON to merge into it.
/// `command_prefix` is the program and its global options.
pub fn build_settings(host: Host, command_prefix: &[&str]) -> (&'static str, Value) {
    let words: Vec<_> = command_prefix.iter().map(|word| quote_shell_word(word)).collect();
    let command = format!("{} hook {}", words.join(" "), host.name());
    let (path, timeout) = match host {
        Host::ClaudeCode => ("~/.claude/settings.json", HOST_TIMEOUT_SECONDS),
        Host::Codex => ("~/.codex/hooks.json", HOST_TIMEOUT_SECONDS),
        Host::Gemini => ("~/.gemini/settings.json", HOST_TIMEOUT_SECONDS * 1000),
    };
    let mut before = json!({
        "type": "command",
        "command": format!("{command} --wait {WAIT_SECONDS} || {FALLBACK_COMMAND}"),
        "timeout": timeout,
    });
    if let (Host::ClaudeCode, Some(fields)) = (host, before.as_object_mut()) {
        fields.insert("onFailure".into(), "block".into());
    }
    let after = json!({"type": "command", "command": command});
    let after_entries = host.after_events().iter().map(|event| (*event, &after));
    let events: Map<_, _> = ([(host.before_event(), &before)].into_iter().chain(after_entries))
        .map(|(event, hook)| (event.to_owned(), json!([{"hooks": [hook]}])))
        .collect();
    (path, json!({"hooks": events}))
}
