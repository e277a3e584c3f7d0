//! `learn`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::{
    ExitStatus, Failure, display_path, format_script_error, is_color_enabled, require_terminal,
};
use crate::training::{self, LESSONS, Presenter, Script};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// A lesson's name, or the path of a script [default: a menu]
    #[arg(value_name = "LESSON | PATH")]
    lesson: Option<PathBuf>,
    /// Print each lesson's name and title
    #[arg(long, conflicts_with = "lesson")]
    list: bool,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitStatus, Failure> {
    if arguments.list {
        LESSONS
            .iter()
            .try_for_each(|lesson| writeln!(io::stdout(), "{}", lesson.format_list_entry()))?;
        return Ok(ExitStatus::Done);
    }
    let script = arguments.lesson.as_deref().map(load_script).transpose()?;
    require_terminal("A lesson", "`countersign play` runs a script without one.")?;
    let mut presenter = match script {
        Some(script) => Presenter::new(script, is_color_enabled())?,
        None => Presenter::with_lesson_menu(is_color_enabled())?,
    };
    training::run(&mut presenter)?;
    Ok(ExitStatus::Done)
}

fn load_script(name: &Path) -> Result<Script, Failure> {
    if let Some(lesson) = LESSONS.iter().find(|lesson| name == Path::new(lesson.name)) {
        return Ok(lesson.parse_script()?);
    }
    if !name.exists() {
        return Err(Failure::cannot_run(format!(
            "`{}` is neither a lesson nor a file. `countersign learn --list` names the lessons.",
            display_path(name)
        )));
    }
    // Play the script once without a terminal, so that errors are reported before the lesson
    // starts.
    let validated = Script::load(name).and_then(|script| match script.play(None) {
        Ok(_) => Ok(script),
        Err(failed) => Err(failed.error),
    });
    validated.map_err(|error| Failure::cannot_run(format_script_error(name, &error)))
}
