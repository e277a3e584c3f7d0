//! The tokens of a shared store. They are one document with a MAC, so that whoever administers the
//! database cannot add one. Each host keeps a copy in `tokens.toml`, and a revocation in any copy
//! outlasts a rollback of the database.

use std::collections::HashMap;

use super::publication::Manifest;
use super::settings::SharedStore;
use crate::kernel::Fingerprint;
use crate::store::postgres::Documents;
use crate::store::{MaintenanceTransaction, StoreError};
use crate::workspace::keys::{self, Keys};
use crate::workspace::{ConfigError, Token, Workspace, WorkspaceError, directory};

const DOCUMENT: &str = "tokens";

fn compute_mac(keys: &Keys, json: &[u8]) -> Fingerprint {
    keys.keyring.fingerprint("tokens", &[json])
}

pub(super) fn write_document(
    transaction: &MaintenanceTransaction<'_>,
    tokens: &[Token],
    keys: &Keys,
) -> Result<(), StoreError> {
    let json = serde_json::to_vec(tokens).unwrap_or_default();
    transaction.write_document(DOCUMENT, &[&compute_mac(keys, &json).0, &*json].concat())
}

/// Returns the tokens in `documents`, with the revocations in `known` applied.
pub(super) fn read_document(
    documents: &Documents,
    keys: &Keys,
    known: Vec<Token>,
) -> Result<Vec<Token>, ConfigError> {
    let tokens = (documents.body(DOCUMENT).split_first_chunk())
        .filter(|(mac, json)| compute_mac(keys, json).0 == **mac)
        .and_then(|(_, json)| serde_json::from_slice(json).ok());
    let message = "the shared store's tokens were not written with these keys; copy this file from another host, or restore a backup";
    Ok(add_revocations(tokens.ok_or_else(|| ConfigError::new(keys::FILE, message))?, known))
}

/// Revokes those of `tokens` that are revoked in `known`, and appends the other revoked ones.
fn add_revocations(mut tokens: Vec<Token>, known: Vec<Token>) -> Vec<Token> {
    let indexes: HashMap<_, _> =
        (0..).zip(&tokens).map(|(index, token)| (token.hash, index)).collect();
    for revoked in known.into_iter().filter(|token| token.revoked.is_some()) {
        match indexes.get(&revoked.hash).and_then(|index: &usize| tokens.get_mut(*index)) {
            Some(token) => token.revoked = token.revoked.or(revoked.revoked),
            None => tokens.push(revoked),
        }
    }
    tokens
}

impl Workspace {
    /// Reads this host's copy of the tokens.
    pub(super) fn read_known_tokens(&self) -> Result<Vec<Token>, ConfigError> {
        Ok(self.tokens().read_file()?.1)
    }

    /// Replaces this host's copy of the tokens, and keeps the revocations in it. A host whose
    /// directory is read-only keeps no copy.
    pub(super) fn save_known_tokens(&self, tokens: &[Token]) {
        let _lock = directory::lock_directory(&self.dir);
        if let Ok(known) = self.read_known_tokens() {
            let merged = add_revocations(tokens.to_vec(), known.clone());
            if merged != known {
                drop(self.write_tokens(merged));
            }
        }
    }

    /// Returns the tokens in `documents` with this host's revocations, and writes nothing.
    pub(in crate::workspace) fn read_shared_tokens(
        &self,
        documents: &Documents,
    ) -> Result<Vec<Token>, ConfigError> {
        read_document(documents, &self.load_keys()?, self.read_known_tokens()?)
    }

    /// Returns the tokens in `documents`, and shares the revocations that only this host knows.
    pub(in crate::workspace) fn load_shared_tokens(
        &self,
        shared: &SharedStore,
        documents: &Documents,
    ) -> Result<Vec<Token>, ConfigError> {
        let stored = read_document(documents, &self.load_keys()?, Vec::new())?;
        let tokens = add_revocations(stored.clone(), self.read_known_tokens()?);
        self.save_known_tokens(&tokens);
        if tokens != stored {
            // After an error the revocations still apply on this host, and the next token update
            // publishes them.
            drop(self.update_shared_tokens(shared, |_| ()));
        }
        Ok(tokens)
    }

    /// Applies `change` to the tokens in one transaction.
    pub(in crate::workspace) fn update_shared_tokens<T>(
        &self,
        shared: &SharedStore,
        change: impl FnOnce(&mut Vec<Token>) -> T,
    ) -> Result<T, WorkspaceError> {
        let (keys, known, mut store) =
            (self.load_keys()?, self.read_known_tokens()?, shared.open()?);
        let transaction = store.begin_maintenance()?;
        let mut tokens = read_document(&transaction.read_documents()?, &keys, known)?;
        let result = change(&mut tokens);
        write_document(&transaction, &tokens, &keys)?;
        transaction.commit()?;
        self.save_known_tokens(&tokens);
        Ok(result)
    }

    /// Fails if this host's principals are not those in force on its shared store.
    pub(in crate::workspace) fn require_published_principals(&self) -> Result<(), WorkspaceError> {
        let Some(shared) = self.find_shared_store()? else { return Ok(()) };
        let manifest = Manifest::read(&*shared.database.get_documents()?)?;
        Ok(manifest.require_principals(&self.load_principals().0.files)?)
    }
}
