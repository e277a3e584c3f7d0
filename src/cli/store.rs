//! `store`.

use std::path::PathBuf;

use super::failure::print_message;
use super::{ExitStatus, Failure, Options};
use crate::workspace::UrlSource;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Move the store into an empty PostgreSQL database; each copy of the workspace is then a host
    Migrate(Destination),
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(super) struct Destination {
    /// The database, as postgres://USER:PASSWORD@HOST/DATABASE. A URL with a password is saved in store.url
    #[arg(long, value_name = "URL")]
    to: Option<String>,
    /// A URL without `--to` is accepted, since the parser's error would print its password.
    #[arg(hide = true)]
    url: Option<String>,
    /// The environment variable from which every host reads the URL
    #[arg(long, value_name = "NAME")]
    to_env: Option<String>,
    /// The file from which every host reads the URL, relative to the workspace
    #[arg(long, value_name = "PATH")]
    to_file: Option<PathBuf>,
}

pub(super) fn run(
    options: &Options,
    Command::Migrate(destination): Command,
) -> Result<ExitStatus, Failure> {
    let source = match destination {
        Destination { to_env: Some(name), .. } => UrlSource::Variable(name),
        Destination { to_file: Some(path), .. } => UrlSource::File(path),
        Destination { to, url, .. } => {
            UrlSource::Literal(to.or(url).unwrap_or_default().trim().into())
        }
    };
    options.open_workspace()?.migrate_store(&source)?;
    print_message(
        "Moved the store to PostgreSQL, and published this directory's configuration. Copy the directory to each further host.\n\
         governance.db can no longer be used, and its content is never erased: delete it once you have a backup.\n\
         Operations on the sample systems are unavailable from now on, also for requests that wait.",
    );
    Ok(ExitStatus::Done)
}
