//! `backup`.

use std::path::PathBuf;

use super::failure::print_message;
use super::{ExitStatus, Failure, Options};
use crate::text;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A new or empty directory. The copy has the secret keys. It is read-only; `restore` puts it to use
    to: PathBuf,
}

pub(super) fn run(options: &Options, arguments: &Arguments) -> Result<ExitStatus, Failure> {
    let copy = options.open_workspace()?.backup(&arguments.to)?;
    print_message(&format!(
        "Copied the workspace, with its secret keys, to {}.",
        text::show(&copy.directory_path().to_string_lossy())
    ));
    Ok(ExitStatus::Done)
}
