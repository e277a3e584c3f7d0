//! The commands for trainers and testers. None of them opens a workspace.

mod demo;
mod drill;
mod learn;
mod play;

use std::path::Path;

use super::{ExitStatus, Failure};
use crate::console::Settings;
use crate::text;
use crate::training::{self, LiveError, ScriptError};

#[derive(clap::Subcommand, Default)]
pub(super) enum Command {
    /// Take the tour, with a fake model on a throw-away workspace [default]
    #[default]
    Demo,
    /// Take a lesson, or show your own
    Learn(learn::Arguments),
    /// Practise on a queue of notes and file changes, some of which must be declined
    Drill(drill::Arguments),
    /// Play scripted console sessions, to check their snapshots or record them
    Play(play::Arguments),
}

pub(super) fn run(command: Command) -> Result<ExitStatus, Failure> {
    match command {
        Command::Demo => demo::run(),
        Command::Learn(arguments) => learn::run(&arguments),
        Command::Drill(arguments) => drill::run(arguments),
        Command::Play(arguments) => play::run(&arguments),
    }
}

/// Fails unless stdin and stdout are a terminal. The message names `activity` and suggests
/// `alternative`.
fn require_terminal(activity: &str, alternative: &str) -> Result<(), Failure> {
    crate::console::require_terminal().map_err(|_| {
        Failure::cannot_run(format!(
            "{activity} needs a terminal, and its input or output is not one. Nothing ran. Run it in a terminal. {alternative}"
        ))
    })
}

fn is_color_enabled() -> bool {
    Settings::default().with_environment().color
}

fn display_path(path: &Path) -> String {
    text::show(&path.to_string_lossy())
}

fn format_script_error(path: &Path, error: &ScriptError) -> String {
    format!("{}{} {error}", display_path(path), if error.line.is_some() { "," } else { ":" })
}

impl From<training::Error> for Failure {
    fn from(error: training::Error) -> Self {
        Self::cannot_run(error)
    }
}

impl From<ScriptError> for Failure {
    fn from(error: ScriptError) -> Self {
        Self::cannot_run(error)
    }
}

impl From<LiveError> for Failure {
    fn from(error: LiveError) -> Self {
        Self::cannot_run(error)
    }
}
