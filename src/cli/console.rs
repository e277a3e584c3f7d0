//! `console`.

use std::path::PathBuf;
use std::sync::Arc;

use super::{ExitStatus, Failure, Options, SessionUse};
use crate::console::{self, Signer, TerminalError};
use crate::gateway::Error;
use crate::kernel::Channel;
use crate::workspace::Workspace;

impl From<TerminalError> for Failure {
    fn from(error: TerminalError) -> Self {
        Self::cannot_run(error)
    }
}

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Sign answers with this OpenSSH private key [default: one of your `ssh_keys` from ssh-agent or ~/.ssh]
    #[arg(long, value_name = "FILE", env = "COUNTERSIGN_SSH_KEY")]
    ssh_key: Option<PathBuf>,
}

pub(super) fn run(options: &Options, arguments: &Arguments) -> Result<ExitStatus, Failure> {
    let signer =
        Signer::from_environment(arguments.ssh_key.as_deref()).map_err(Failure::cannot_run)?;
    if let Some(remote) = options.connect_remote(Channel::Console, SessionUse::Always)? {
        if remote.caller.acts_for.is_some() {
            return Err(Error::NotAPerson.into());
        }
        // Key bindings, colors and the notification command come from the local workspace, never
        // from the server.
        let local_workspace =
            options.resolve_local_directory().ok().and_then(|dir| Workspace::open(&dir).ok());
        let settings = local_workspace
            .map(|local_workspace| local_workspace.load_console_settings())
            .transpose()?;
        console::run(Arc::new(remote), settings.unwrap_or_default(), signer)?;
        return Ok(ExitStatus::Done);
    }
    let workspace = options.open_workspace()?;
    let gateway = workspace.gateway()?;
    let client = options.create_client(&gateway, Channel::Console)?;
    if options.caller.as_ref().is_some_and(|id| gateway.config().directory.agents.contains_key(id))
    {
        return Err(Error::NotAPerson.into());
    }
    console::run(Arc::new(client), workspace.load_console_settings()?, signer)?;
    Ok(ExitStatus::Done)
}
