//! Converts a host's tool call into the arguments of an operation.

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use super::HookError;
use super::event::Event;
use super::files::{ExistingFile, read_existing_file, resolve_path};
use super::host::{Host, ToolKind};
use super::patch::{Action, FileChange, parse_patch};
use crate::kernel::Proposal;

/// Fields in which the model explains a call. A reviewer sees them as its rationale.
const RATIONALE_FIELDS: [&str; 2] = ["description", "instruction"];
/// Fields that only set how long, or in which order, the host waits for a call.
const SCHEDULING_FIELDS: [&str; 3] = ["timeout", "delay_ms", "wait_for_previous"];
/// Flags for which `false` is the same as absent.
const DEFAULT_FALSE_FLAGS: [&str; 5] = [
    "allow_multiple",
    "dangerouslyDisableSandbox",
    "is_background",
    "replace_all",
    "run_in_background",
];

/// A call as an operation sees it. `arguments` omits the call id, the rationale and the scheduling
/// fields, so that a retry has the same digest.
pub(super) struct ToolCall {
    pub operation: String,
    pub arguments: Map<String, Value>,
    /// The `file_path` to give to the host in place of the model's, if there is one.
    pub pinned_path: Option<String>,
    model_id: String,
    rationale: Option<Value>,
}

impl ToolCall {
    /// Resolves the call's paths, and reads any file that it would overwrite.
    pub fn from_event(event: &Event, kind: ToolKind) -> Result<Self, HookError> {
        let (input, cwd) = (event.parse_tool_input()?, &event.fields.cwd);
        let model_id = event.fields.model.as_ref().and_then(Value::as_str);
        let mut call = Self {
            operation: format!("{}.{}", event.host.name(), kind.name()),
            arguments: Map::new(),
            model_id: model_id.filter(|id| !id.is_empty()).unwrap_or(event.host.name()).into(),
            pinned_path: None,
            rationale: None,
        };
        call.set_argument("directory", resolve_path(cwd, ".")?);
        let mut fields = match (kind, input) {
            (ToolKind::Other, input) => {
                call.set_argument("name", event.tool_name());
                let input = if input.is_object() { input } else { json!({"value": input}) };
                call.set_argument("input", input);
                return Ok(call);
            }
            (_, Value::Object(fields)) => fields,
            _ => return Err(HookError("`tool_input` must be an object.".into())),
        };
        fields.retain(|name, value| {
            let name = name.as_str();
            if RATIONALE_FIELDS.contains(&name) && value.is_string() {
                call.rationale = Some(value.take());
            }
            !(value.is_null()
                || SCHEDULING_FIELDS.contains(&name)
                || DEFAULT_FALSE_FLAGS.contains(&name) && *value == false)
        });
        call.take_arguments(event, kind, &mut fields)?;
        // The reviewer sees every remaining field, including those of a newer host.
        if !fields.is_empty() {
            call.set_argument("options", fields);
        }
        Ok(call)
    }

    /// Builds the proposal with the idempotency key `key`.
    pub fn build_proposal(&self, key: &str) -> Proposal {
        let envelope = json!({
            "schemaVersion": 1, "proposalId": key, "modelId": self.model_id,
            "toolName": self.operation, "arguments": self.arguments, "rationale": self.rationale,
        });
        // `parse` applies the size limit, so a local gateway and a server accept the same calls.
        Proposal::parse(envelope.to_string().as_bytes())
    }

    fn set_argument(&mut self, name: &str, value: impl Into<Value>) {
        self.arguments.insert(name.into(), value.into());
    }

    /// Resolves `file_path`, sets the argument `path` to the result, and returns that.
    fn set_file_path(&mut self, event: &Event, file_path: &str) -> Result<String, HookError> {
        let path = resolve_path(&event.fields.cwd, file_path)?;
        // Gemini CLI percent-decodes a path, and may look for a relative one in other directories.
        if event.host == Host::Gemini {
            if percent_decode_str(&path).ne(path.bytes()) {
                let message = "Gemini CLI would percent-decode `file_path`, and so change another file than the reviewed one. Use a path without such an escape.";
                return Err(HookError(message.into()));
            }
            self.pinned_path = (path != file_path).then(|| path.clone());
        }
        self.set_argument("path", path.as_str());
        Ok(path)
    }

    /// Moves the fields that the operation for `kind` declares from `fields` to the arguments.
    fn take_arguments(
        &mut self,
        event: &Event,
        kind: ToolKind,
        fields: &mut Map<String, Value>,
    ) -> Result<(), HookError> {
        let (cwd, has_directory) = (&event.fields.cwd, fields.contains_key("dir_path"));
        let mut take_string = |name: &str| match fields.shift_remove(name) {
            Some(Value::String(text)) => Ok(text),
            _ => Err(HookError(format!("`tool_input.{name}` must be a string."))),
        };
        match kind {
            ToolKind::Shell => {
                self.set_argument("command", take_string("command")?);
                if has_directory && event.host == Host::Gemini {
                    self.set_argument("directory", resolve_path(cwd, &take_string("dir_path")?)?);
                }
            }
            ToolKind::Write => {
                let path = self.set_file_path(event, &take_string("file_path")?)?;
                match read_existing_file(&path) {
                    ExistingFile::Absent => {}
                    ExistingFile::Text(text) => self.set_argument("old_content", text),
                    ExistingFile::Opaque(summary) => self.set_argument("overwrites", summary),
                }
                self.set_argument("content", take_string("content")?);
            }
            ToolKind::Edit => {
                self.set_file_path(event, &take_string("file_path")?)?;
                for name in ["old_string", "new_string"] {
                    self.set_argument(name, take_string(name)?);
                }
            }
            ToolKind::Patch => {
                let patch = take_string("command")?;
                let is_local = event.fields.tool_target_is_remote != Some(true);
                match is_local.then(|| resolve_patch(cwd, &patch)).flatten() {
                    Some(files) => self.set_argument("files", json!(files)),
                    None => self.set_argument("patch", patch),
                }
            }
            ToolKind::Other => {}
        }
        Ok(())
    }
}

/// Parses `patch` and resolves its paths. Returns `None` if diffs cannot represent it.
fn resolve_patch(directory: &str, patch: &str) -> Option<Vec<FileChange>> {
    let mut files = parse_patch(patch)?;
    for file in &mut files {
        for path in [&mut file.path].into_iter().chain(&mut file.move_to) {
            *path = resolve_path(directory, path).ok()?;
        }
        // Adding a file that exists overwrites it.
        if file.action == Action::Add {
            match read_existing_file(&file.path) {
                ExistingFile::Absent => {}
                ExistingFile::Text(text) => file.hunks.first_mut()?.old = text,
                ExistingFile::Opaque(_) => return None,
            }
        }
    }
    Some(files)
}
