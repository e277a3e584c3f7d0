//! `config`.

use super::failure::print_message;
use super::{ExitStatus, Failure, Options};
use crate::text;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Make this host's files and keys the configuration in force on a shared store
    Publish,
}

pub(super) fn run(options: &Options, Command::Publish: &Command) -> Result<ExitStatus, Failure> {
    let Some(publication) = options.open_workspace()?.publish_configuration()? else {
        print_message(
            "This store is not shared, so its files are in force as soon as they are saved.",
        );
        return Ok(ExitStatus::Done);
    };
    if publication.changed_files.is_empty() && publication.new_signing_key.is_none() {
        print_message("This configuration was already in force.");
        return Ok(ExitStatus::Done);
    }
    print_message(
        "Published this configuration. A host with other files or keys decides nothing until it has these.",
    );
    for name in &publication.changed_files {
        print_message(&format!("  changed: {}", text::show(name)));
    }
    if let Some(id) = publication.new_signing_key {
        print_message(&format!("Key {id} now signs."));
    }
    if publication.revoked_token_count > 0 {
        let count = publication.revoked_token_count;
        print_message(&format!(
            "Tokens whose principal was removed or moved are revoked ({count})."
        ));
    }
    Ok(ExitStatus::Done)
}
