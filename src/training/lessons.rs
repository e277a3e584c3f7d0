//! The built-in demo and lessons. They are embedded from the scripts that CI plays.

use super::{Script, ScriptError};

const DEMO: &str = include_str!("../../fixtures/sessions/demo.play");

macro_rules! lessons {
    ($($name:literal),* $(,)?) => {
        [$(Lesson {
            name: $name,
            source: include_str!(concat!("../../fixtures/sessions/lesson-", $name, ".play")),
        }),*]
    };
}

/// The built-in lessons, in course order.
pub(crate) const LESSONS: [Lesson; 18] = lessons![
    "human-request",
    "model-proposal",
    "unknown-tool",
    "invalid-arguments",
    "host-facts",
    "acknowledgment",
    "stale",
    "hidden-characters",
    "diffs",
    "smuggling",
    "planted-instructions",
    "escalation",
    "budget-race",
    "daily-cap",
    "lost-response",
    "supplied-identity",
    "another-account",
    "changed-state",
];

/// A built-in lesson.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lesson {
    /// The name that the `learn` command takes.
    pub name: &'static str,
    source: &'static str,
}

impl Lesson {
    /// Parses the lesson's script.
    pub fn parse_script(&self) -> Result<Script, ScriptError> {
        Script::parse(self.source)
    }

    /// Formats the lesson's name and title as two columns.
    pub fn format_list_entry(&self) -> String {
        let title = self.parse_script().ok().and_then(|script| script.title);
        format!("{:<22}{}", self.name, title.unwrap_or_default())
    }
}

/// Parses the demo's script.
pub(crate) fn parse_demo_script() -> Result<Script, ScriptError> {
    Script::parse(DEMO)
}
