//! Supplies the stored accounts to a configuration, and detects when they change.

use std::sync::Arc;

use super::add_accounts;
use crate::gateway::Config;
use crate::kernel::Digest;
use crate::store::postgres::Documents;
use crate::workspace::snapshot::Snapshot;
use crate::workspace::{ConfigError, Token, Workspace};

/// Loads the stored accounts. It never writes, because a gateway may load its configuration while
/// it holds the write lock.
#[derive(Default)]
pub(in crate::workspace) struct AccountSource {
    origin: Origin,
    /// The unrevoked accounts and tokens of personal agents.
    records: Vec<Token>,
}

/// Where the records were read from.
#[derive(Default)]
enum Origin {
    /// The configuration has no `[oidc]`.
    #[default]
    Disabled,
    /// The records have not been read, or the last attempt failed.
    Unread,
    File(Snapshot),
    SharedStore(Arc<Documents>),
}

impl AccountSource {
    /// Adds the current accounts to the directory and the hash of `config`, if it has `[oidc]`.
    pub fn extend_config(
        &mut self,
        workspace: &Workspace,
        config: &mut Config,
    ) -> Result<(), ConfigError> {
        let Some(settings) = &config.oidc else {
            *self = Self::default();
            return Ok(());
        };
        self.reload(workspace)?;
        let digest = add_accounts(&mut config.directory, settings, &self.records);
        config.hash = Digest::from_parts(&[&config.hash.0, &digest.0]);
        Ok(())
    }

    /// Whether the configuration must be compiled again. Without `[oidc]` it performs no I/O.
    pub fn poll_changes(&mut self, workspace: &Workspace) -> bool {
        match self.origin {
            Origin::Disabled => false,
            Origin::Unread => true,
            _ => self.reload(workspace).unwrap_or(true),
        }
    }

    /// Reads the records if their origin has changed, and returns whether they differ.
    fn reload(&mut self, workspace: &Workspace) -> Result<bool, ConfigError> {
        let previous_origin = std::mem::replace(&mut self.origin, Origin::Unread);
        let documents = workspace.find_shared_store()?.map(|store| store.database.get_documents());
        let documents =
            documents.transpose().map_err(|error| ConfigError::new("the shared store", error))?;
        let is_current = match (&previous_origin, &documents) {
            (Origin::File(snapshot), None) => !snapshot.is_outdated(),
            (Origin::SharedStore(previous), Some(current)) => Arc::ptr_eq(previous, current),
            _ => false,
        };
        if is_current {
            self.origin = previous_origin;
            return Ok(false);
        }
        let (mut records, origin) = match documents {
            Some(documents) => {
                (workspace.read_shared_tokens(&documents)?, Origin::SharedStore(documents))
            }
            None => {
                let (snapshot, tokens) = workspace.tokens().read_file()?;
                (tokens, Origin::File(snapshot))
            }
        };
        records.retain(|token| {
            token.revoked.is_none() && (token.is_personal || token.sign_in.is_some())
        });
        let is_changed = records != self.records;
        *self = Self { origin, records };
        Ok(is_changed)
    }
}
