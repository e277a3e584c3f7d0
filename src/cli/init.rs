//! `init`.

use super::failure::print_message;
use super::{ExitStatus, Failure, Options};
use crate::text;
use crate::workspace::Workspace;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Write no sample operations, principals or records
    #[arg(long)]
    empty: bool,
}

pub(super) fn run(options: &Options, arguments: &Arguments) -> Result<ExitStatus, Failure> {
    let create = if arguments.empty { Workspace::init_empty } else { Workspace::init };
    let workspace = create(&options.resolve_directory()?)?;
    let dir = text::show(&workspace.directory_path().to_string_lossy());
    let option = if options.dir.is_some() {
        format!(" --dir '{}'", dir.replace('\'', r"'\''"))
    } else {
        String::new()
    };
    print_message(&if arguments.empty {
        format!(
            "Created an empty workspace in {dir}. Next:\n  \
             1. Add people and agents to its principals.toml, or add [oidc] to its\n     countersign.toml so that people sign in.\n  \
             2. Add operations: countersign{option} operations import --help\n     \
             or write one:   countersign{option} operations new TOOL --url URL\n  \
             3. Validate:       countersign{option} check\n  \
             4. Start:          countersign{option} serve"
        )
    } else {
        format!(
            "Created the sample workspace in {dir}.\n  \
             Review:  countersign{option} console --as analyst-17\n  \
             Propose: countersign{option} submit --as case-assistant FILE"
        )
    });
    Ok(ExitStatus::Done)
}
