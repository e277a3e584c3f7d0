//! The identity behind a client.

use std::sync::Arc;

use super::config::Config;
use super::error::Error;
use crate::kernel::{Actor, Channel};

/// A principal whose identity the host has established.
#[derive(Clone, Debug)]
pub(super) struct Caller {
    pub id: Arc<str>,
    pub channel: Channel,
    /// Whether it was an agent when its client was created. If its id is later given to a person,
    /// the client stops working and does not gain that person's rights.
    pub is_agent: bool,
}

impl Caller {
    /// Returns the tenant that the caller's person is in under `config`.
    pub fn resolve_tenant<'a>(&self, config: &'a Config) -> Result<&'a str, Error> {
        config
            .directory
            .find_tenant(&self.resolve_actor(config)?.person)
            .ok_or(Error::UnknownCaller)
    }

    /// Looks the caller up in `config`, and fails if it has been removed.
    pub fn resolve_actor(&self, config: &Config) -> Result<Actor, Error> {
        let actor = config.directory.resolve_actor(&self.id, self.channel);
        actor.filter(|actor| actor.agent.is_some() == self.is_agent).ok_or(Error::UnknownCaller)
    }
}
