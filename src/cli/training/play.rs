//! `play`.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::{ExitStatus, Failure, display_path, format_script_error};
use crate::cli::failure::print_message;
use crate::training::{Cast, Recording, Script};

const SNAPSHOT_EXTENSION: &str = "snap";

#[derive(clap::Args)]
pub(in crate::cli) struct Arguments {
    /// The scripts. With no option, their screens are printed
    #[arg(required = true, value_name = "SCRIPT")]
    scripts: Vec<PathBuf>,
    /// Compare each script's screens with NAME.snap beside it, and print what differs
    #[arg(long, conflicts_with = "update")]
    check: bool,
    /// Write each script's screens to NAME.snap beside it
    #[arg(long)]
    update: bool,
    /// Record all of the scripts as one asciicast
    #[arg(long, value_name = "FILE")]
    cast: Option<PathBuf>,
    /// Write each snapshot to this directory as a picture
    #[arg(long, value_name = "DIR")]
    svg: Option<PathBuf>,
}

pub(super) fn run(arguments: &Arguments) -> Result<ExitStatus, Failure> {
    let mut player = ScriptPlayer {
        arguments,
        cast: arguments.cast.as_ref().map(|_| Cast::default()),
        picture_names: BTreeSet::new(),
    };
    let exit_statuses: Vec<ExitStatus> = arguments
        .scripts
        .iter()
        .map(|path| player.play(path).unwrap_or_else(Failure::report))
        .collect();
    let failure_count =
        exit_statuses.iter().filter(|exit_status| **exit_status != ExitStatus::Done).count();
    if let Some((cast, path)) =
        player.cast.zip(arguments.cast.as_ref()).filter(|_| failure_count == 0)
    {
        write_file(path, &cast.finish())?;
    }
    if arguments.check {
        print_message(&format!(
            "{} of {} passed.",
            exit_statuses.len() - failure_count,
            exit_statuses.len()
        ));
    }
    Ok(exit_statuses.into_iter().max().unwrap_or(ExitStatus::Done))
}

struct ScriptPlayer<'a> {
    arguments: &'a Arguments,
    cast: Option<Cast>,
    /// The names of the SVG files written so far.
    picture_names: BTreeSet<String>,
}

impl ScriptPlayer<'_> {
    fn play(&mut self, path: &Path) -> Result<ExitStatus, Failure> {
        let script = Script::load(path)
            .map_err(|error| Failure::cannot_run(format_script_error(path, &error)))?;
        let recording = script.play(self.cast.as_mut()).map_err(|failed| {
            Failure::refused(format!(
                "{} The screen was:\n{}",
                format_script_error(path, &failed.error),
                failed.screen.trim_end()
            ))
        })?;
        let Arguments { check, update, cast, svg, .. } = self.arguments;
        if let Some(output_directory) = svg {
            for (name, picture) in
                recording.render_svgs(&path.file_stem().unwrap_or_default().to_string_lossy())
            {
                let file = output_directory.join(&name);
                if !self.picture_names.insert(name) {
                    return Err(Failure::cannot_run(format!(
                        "Two scripts would both write {}. Rename one, or play them separately.",
                        display_path(&file)
                    )));
                }
                write_file(&file, &picture)?;
            }
        }
        let file = path.with_extension(SNAPSHOT_EXTENSION);
        if *check {
            return compare_snapshot(&recording, &file);
        } else if *update && file == path {
            return Err(Failure::cannot_run(format!(
                "{} would be overwritten by its own snapshot. Name it NAME.play.",
                display_path(path)
            )));
        } else if *update && read_snapshot(&file).ok() != Some(recording.snapshot()) {
            write_file(&file, &recording.snapshot())?;
            print_message(&format!("Wrote {}.", display_path(&file)));
        } else if !update && cast.is_none() && svg.is_none() {
            io::stdout().write_all(recording.snapshot().as_bytes())?;
        }
        Ok(ExitStatus::Done)
    }
}

fn read_snapshot(path: &Path) -> io::Result<String> {
    io::read_to_string(crate::text::transcode_to_utf8(fs::File::open(path)?))
}

fn compare_snapshot(recording: &Recording, file: &Path) -> Result<ExitStatus, Failure> {
    let stored = read_snapshot(file).map_err(|error| {
        Failure::refused(format!(
            "The snapshot {} cannot be read: {error}. `--update` writes it.",
            display_path(file)
        ))
    })?;
    let Some(difference) = recording.diff_snapshot(&stored) else {
        return Ok(ExitStatus::Done);
    };
    write!(io::stdout(), "--- {}\n+++ this run\n{difference}", display_path(file))?;
    Err(Failure::refused(format!(
        "The screens differ from {}. If that is intended, run with `--update`.",
        display_path(file)
    )))
}

fn write_file(path: &Path, text: &str) -> Result<(), Failure> {
    let written =
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text));
    written.map_err(|error| {
        Failure::cannot_run(format!("{} cannot be written: {error}.", display_path(path)))
    })
}
