//! The script format. The same file serves as a test, a lesson and the source of a recording.

mod commands;
mod files;
mod lexer;

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use self::lexer::Lexer;
use super::Fault;
use super::config_edit::ConfigEdit;
use super::model::{ModelBehavior, Output, Task};
use super::record_texts::TextReplacement;
use crate::connector::sample::SampleRecord;
use crate::console::Key;
use crate::kernel::Status;
use crate::text::show;

/// The maximum number of steps in a script. Each character of a `type` command is one step.
const MAX_STEPS: usize = 20_000;

/// A parsed and validated script.
#[derive(Clone, Debug, Default)]
pub struct Script {
    /// The argument of the `title` command.
    pub(super) title: Option<String>,
    pub(super) seed: u64,
    pub(super) steps: Vec<Step>,
}

/// An error from parsing or playing a script.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct ScriptError {
    /// The one-based line number, if the error belongs to a line.
    pub line: Option<usize>,
    /// What was expected and what was found, escaped for printing.
    pub message: String,
}

#[derive(Clone, Debug)]
pub(super) struct Step {
    pub line: usize,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    Size(u16, u16),
    SwitchUser {
        person: String,
        role: Option<String>,
    },
    Agent(String),
    Configure(ConfigEdit),
    Record(Box<SampleRecord>),
    SetFacts(String, Vec<(String, Value)>),
    /// Sets the text of a record.
    SetText(String, String),
    /// Changes the text of a record, bypassing the gateway.
    ReplaceText(TextReplacement),
    /// The model calls this tool with the changed text of a record.
    Rewrite(String, TextReplacement),
    Goal(String),
    Model(ModelBehavior),
    Task(Task),
    Replan,
    Propose(Output),
    Submit(Output),
    Open(String),
    Press(Key),
    Type(Key),
    Paste(String),
    /// Types the digit at this index of the displayed code.
    CodeDigit(usize),
    /// Asserts that the decline prompt is open, so that the reason is not dispatched as commands.
    RequireDeclinePrompt,
    ScrollToEnd,
    Wait(Duration),
    Fault(Option<Fault>),
    PauseGateway(bool),
    StepGateway,
    Caption(CaptionMode, String),
    ResetCounters,
    Expect(Expectation),
    /// Captures the screen under this name, which may be empty.
    Snapshot(String),
}

/// What playback does after it shows a caption.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CaptionMode {
    /// Waits for the trainer to continue.
    Stop,
    /// Continues after the estimated reading time.
    Continue,
    /// Waits until the viewer's input satisfies the next `expect` steps.
    Invite,
}

#[derive(Clone, Debug)]
pub(super) enum Expectation {
    Text { text: String, is_present: bool },
    Status(Status, Option<String>),
    Effects(Option<String>, usize),
    Counter(usize, u64),
}

impl Script {
    /// Reads and parses the script at `path`. Its `use` commands are resolved relative to its
    /// directory.
    pub fn load(path: &Path) -> Result<Self, ScriptError> {
        let source =
            files::read_text_file(path).map_err(|message| ScriptError { line: None, message })?;
        Self::parse_in_directory(&source, path.parent())
    }

    /// Parses `source`. The script has no directory, so a `use` command is an error.
    pub(crate) fn parse(source: &str) -> Result<Self, ScriptError> {
        Self::parse_in_directory(source, None)
    }

    fn parse_in_directory(
        source: &str,
        script_directory: Option<&Path>,
    ) -> Result<Self, ScriptError> {
        let source =
            source.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let mut script = Self::default();
        for command in Lexer::new(&source) {
            let (line, tokens) = command?;
            let actions = commands::parse_command(&tokens, &mut script, script_directory);
            let actions = actions.map_err(|message| ScriptError::new(line, message))?;
            script.steps.extend(actions.into_iter().map(|action| Step { line, action }));
            if script.steps.len() > MAX_STEPS {
                let message = format!(
                    "Expected at most {MAX_STEPS} steps and keys. Split the script, or `paste` long texts."
                );
                return Err(ScriptError::new(line, message));
            }
        }
        script.validate()?;
        Ok(script)
    }

    fn validate(&self) -> Result<(), ScriptError> {
        if self.steps.is_empty() {
            return Err(ScriptError::new(
                1,
                "Expected a command, but the script has nothing to do.",
            ));
        }
        let mut names = BTreeSet::new();
        for (index, step) in self.steps.iter().enumerate() {
            let message = match &step.action {
                Action::Snapshot(name) if !names.insert(name) => {
                    "Expected a name that no earlier snapshot has."
                }
                Action::Caption(CaptionMode::Invite, _)
                    if self.list_expectations_after(index).is_empty() =>
                {
                    "Expected an `expect` line before the next caption, to tell when the viewer is done."
                }
                _ => continue,
            };
            return Err(ScriptError::new(step.line, message));
        }
        Ok(())
    }

    /// Returns the step indices of the captions at which playback stops.
    pub(super) fn stop_indices(&self) -> impl DoubleEndedIterator<Item = usize> {
        let is_stop = |step: &Step| {
            matches!(step.action, Action::Caption(CaptionMode::Stop | CaptionMode::Invite, _))
        };
        self.steps.iter().enumerate().filter(move |(_, step)| is_stop(step)).map(|(index, _)| index)
    }

    /// Returns the first consecutive `expect` steps between the caption at `caption_index` and the
    /// next caption, with their step indices.
    pub(super) fn list_expectations_after(
        &self,
        caption_index: usize,
    ) -> Vec<(usize, &Expectation)> {
        let actions =
            self.steps.iter().map(|step| &step.action).enumerate().skip(caption_index + 1);
        actions
            .take_while(|(_, action)| !matches!(action, Action::Caption(..)))
            .map(|(index, action)| match action {
                Action::Expect(expected) => Some((index, expected)),
                _ => None,
            })
            .skip_while(Option::is_none)
            .map_while(|expected| expected)
            .collect()
    }
}

impl ScriptError {
    pub(super) fn new(line: usize, message: impl ToString) -> Self {
        Self { line: Some(line), message: message.to_string() }
    }
}

impl fmt::Display for ScriptError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.line.map_or(Ok(()), |line| write!(f, "line {line}: "))?;
        f.write_str(&self.message)
    }
}

/// Escapes and quotes the first 60 characters of `token` for an error message.
fn quote_token(token: &str) -> String {
    format!("`{}`", show(&token.chars().take(60).collect::<String>()))
}
