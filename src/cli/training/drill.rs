//! `drill`.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::{ExitStatus, Failure, display_path, is_color_enabled, require_terminal};
use crate::cli::failure::print_message;
use crate::training::{self, Debrief, Drill};

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The same seed gives the same queue [default: a new one each time]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Save the debrief to this file as JSON at the end
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

pub(super) fn run(
    Arguments { seed, save: requested_path }: Arguments,
) -> Result<ExitStatus, Failure> {
    require_terminal("A drill", "`countersign play` runs a script without one.")?;
    let (seed, path) = (seed.unwrap_or_else(|| fastrand::u64(1..100_000)), requested_path.clone());
    let save_callback = move |debrief: &Debrief| {
        save_debrief(debrief, path.as_deref()).unwrap_or_else(|message| message)
    };
    let mut drill = Drill::new(seed, is_color_enabled(), Box::new(save_callback))?;
    let run_result = training::run(&mut drill);
    // Save the debrief even if the terminal failed.
    let debrief = drill.build_debrief();
    let has_answers = debrief.unanswered < debrief.requests.len();
    let saved = requested_path.map(|path| save_debrief(&debrief, Some(&path))).transpose();
    run_result?;
    if has_answers {
        write!(io::stdout(), "{debrief}")?;
    }
    saved.map_err(Failure::cannot_run)?.iter().for_each(|message| print_message(message));
    Ok(ExitStatus::Done)
}

/// Writes `debrief` to `requested_path`, or else to a new numbered file. Returns a message for the
/// user.
fn save_debrief(debrief: &Debrief, requested_path: Option<&Path>) -> Result<String, String> {
    let numbered = |number| match number {
        1 => PathBuf::from(format!("drill-{}.json", debrief.seed)),
        _ => PathBuf::from(format!("drill-{}-{number}.json", debrief.seed)),
    };
    let path = requested_path
        .map(Path::to_owned)
        .or_else(|| (1..).map(numbered).find(|path| !path.exists()))
        .unwrap_or_default();
    let file = if requested_path.is_some() { File::create(&path) } else { File::create_new(&path) };
    let written =
        file.and_then(|mut file| writeln!(file, "{}", serde_json::to_string_pretty(debrief)?));
    match written {
        Ok(()) => Ok(format!("Saved as {}.", display_path(&path))),
        Err(error) => Err(format!("{} cannot be written: {error}.", display_path(&path))),
    }
}
