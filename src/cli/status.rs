//! `status`.

use super::failure::print_message;
use super::output::JsonLinesWriter;
use super::{ExitStatus, Failure, Options, SessionUse, parse_request_id};
use crate::gateway::{self, Client, Error};
use crate::kernel::{Channel, Outcome};
use crate::workspace::Workspace;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The `requestId` of a result. With --as, only that caller's own requests are found
    request_id: String,
}

pub(super) fn run(options: &Options, arguments: &Arguments) -> Result<ExitStatus, Failure> {
    let outcome = if let Some(remote) = options.connect_remote(Channel::Cli, SessionUse::Always)? {
        remote.status(parse_request_id(&arguments.request_id)?).wait()?
    } else {
        let workspace = options.open_workspace()?;
        if workspace.is_backup()? {
            print_message("warning: this is a backup, so the request may have run or ended since");
            let (config, id) = (workspace.load_config()?, parse_request_id(&arguments.request_id)?);
            gateway::read_outcome(
                &mut workspace.open_store()?,
                &config,
                id,
                options.caller.as_deref(),
            )?
        } else {
            get_live_outcome(options, &workspace, &arguments.request_id)?
        }
    };
    JsonLinesWriter::print(&outcome)?;
    Ok(ExitStatus::from(&outcome))
}

/// Sweeps the resource of request `id`, and waits until the request `id` is unowned. Without `--as`, the user acts as the
/// administrator and can see any request.
fn get_live_outcome(
    options: &Options,
    workspace: &Workspace,
    id: &str,
) -> Result<Outcome, Failure> {
    let gateway = workspace.start_command_gateway()?;
    let client = options.create_optional_client(&gateway)?;
    let id = parse_request_id(id)?;
    gateway.sweep_for_command(Some(id))?;
    if let Some(client) = client {
        return Ok(client.status(id).wait()?);
    }
    let (mut store, config) = (workspace.open_store()?, gateway.config());
    let request = store.read()?.rows().get_request(id)?.ok_or(Error::NotFound)?;
    Ok(match config.directory.contains_request_actor(&request) {
        true => gateway.client(request.actor.caller(), Channel::Cli)?.status(id).wait()?,
        false => gateway::read_outcome(&mut store, &config, id, None)?,
    })
}
