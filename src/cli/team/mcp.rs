//! `mcp`.

use std::sync::Arc;

use crate::api::{self, AGENTS_ONLY_MESSAGE, GatewayClient};
use crate::cli::{ExitStatus, Failure, Options, SessionUse};
use crate::gateway::Client;
use crate::kernel::Channel;

pub(super) fn run(options: &Options) -> Result<ExitStatus, Failure> {
    if let Some(remote) = options.connect_remote(Channel::Mcp, SessionUse::Never)? {
        return serve_agent(
            remote.caller.acts_for.is_some(),
            GatewayClient::Remote(Arc::new(remote)),
        );
    }
    let gateway = options.open_workspace()?.gateway()?;
    let client = options.create_client(&gateway, Channel::Mcp)?;
    serve_agent(client.identity().wait()?.acts_for.is_some(), GatewayClient::Local(client))
}

fn serve_agent(is_agent: bool, client: GatewayClient) -> Result<ExitStatus, Failure> {
    if !is_agent {
        return Err(Failure::cannot_run(AGENTS_ONLY_MESSAGE));
    }
    api::serve_stdio(client)?;
    Ok(ExitStatus::Done)
}
