//! Recovers a shared store whose database was restored, or failed over, to an earlier state.

use super::publication::Manifest;
use super::settings::SharedStore;
use super::tokens;
use crate::gateway::restore::quarantine_after_rollback;
use crate::logging::GATEWAY_TARGET;
use crate::store::StoreError;
use crate::workspace::restore::merge_tokens;
use crate::workspace::{Workspace, WorkspaceError};

impl Workspace {
    /// If the database may have lost commits, makes every open write unknown and takes the tokens from
    /// this host's copy, in one transaction. It then returns a report for the administrator.
    pub(in crate::workspace) fn recover_shared_store(
        &self,
        shared: &SharedStore,
    ) -> Result<Option<String>, WorkspaceError> {
        let mut store = shared.open()?;
        match shared.database.refresh() {
            Err(StoreError::RolledBack(_)) => {}
            result => return Ok(result.map(|_| None)?),
        }
        let (keys, known_tokens) = (self.load_verified_keys()?, self.read_known_tokens()?);
        let Some((transaction, cause)) = store.begin_recovery()? else {
            return Ok(shared.database.refresh().map(|_| None)?);
        };
        let (documents, now) = (transaction.read_documents()?, shared.database.now());
        let keyring = Manifest::read(&documents)?.select_keyring(&keys)?;
        let report = quarantine_after_rollback(&transaction, &keyring, now)?;
        let stored_tokens = tokens::read_document(&documents, &keys, Vec::new())?;
        let (tokens, void_token_count) = merge_tokens(known_tokens, stored_tokens, now);
        transaction.start_epoch()?;
        tokens::write_document(&transaction, &tokens, &keys)?;
        transaction.commit()?;
        shared.database.refresh()?;
        let message = format!(
            "The database may have lost commits, because {cause}. It is now recovered: its open writes are `unknown` ({}), \
             and tokens that this host did not know are void ({void_token_count}). A proposal from the lost period can run again if it is sent again. \
             Start every host, since a revocation that only another one knows holds again once that has started.",
            report.unknown.len()
        );
        tracing::error!(target: GATEWAY_TARGET, event = "store-recovered", error = %message);
        Ok(Some(message))
    }
}
