//! `restore`.

use std::path::PathBuf;

use super::failure::print_message;
use super::{ExitStatus, Failure, Options};
use crate::text;
use crate::workspace::Workspace;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The directory that `backup` wrote. It is verified first, and never changed
    backup: PathBuf,
}

pub(super) fn run(options: &Options, arguments: &Arguments) -> Result<ExitStatus, Failure> {
    let directory = options.resolve_directory()?;
    let summary = Workspace::restore(&directory, &arguments.backup)?;
    let [directory, backup] =
        [&directory, &arguments.backup].map(|path| text::show(&path.to_string_lossy()));
    print_message(&format!("Restored {directory} from {backup}.\n{summary}"));
    Ok(ExitStatus::Done)
}
