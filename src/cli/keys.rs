//! `keys`.

use super::failure::print_message;
use super::{ExitStatus, Failure, Options};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Seal new evidence with a new key; the old keys go on verifying what they sealed
    Rotate,
}

pub(super) fn run(options: &Options, Command::Rotate: &Command) -> Result<ExitStatus, Failure> {
    let workspace = options.open_workspace()?;
    let id = workspace.rotate_keys()?;
    let state = match workspace.is_shared() {
        true => {
            "was added. It signs once you have copied keys.toml to every host and run `countersign config publish`"
        }
        false => "now signs",
    };
    print_message(&format!(
        "Key {id} {state}. Back up keys.toml again: evidence cannot be verified without it."
    ));
    Ok(ExitStatus::Done)
}
