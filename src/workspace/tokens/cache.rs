//! The tokens in memory, and their reloading and update.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{FILE, Token, TokenFile};
use crate::gateway;
use crate::kernel::{Digest, Timestamp};
use crate::store::postgres::Documents;
use crate::workspace::config;
use crate::workspace::history::{History, HistoryKind};
use crate::workspace::snapshot::{self, Snapshot};
use crate::workspace::{ConfigError, Files, Workspace, WorkspaceError, directory};

/// A workspace's tokens, read again whenever their file or `principals.toml` changes. Reading them
/// revokes those whose principal was removed or moved.
pub struct Tokens {
    workspace: Workspace,
    /// The files that `by_hash` was computed from. It is empty while they must be read again.
    snapshots: Vec<Snapshot>,
    /// The same for a shared store.
    documents: Option<Arc<Documents>>,
    by_hash: HashMap<Digest, Token>,
}

impl Tokens {
    pub(super) fn new(workspace: Workspace) -> Self {
        Self { workspace, snapshots: Vec::new(), documents: None, by_hash: HashMap::new() }
    }

    /// Returns the tokens by hash, reloading them if a file changed. Otherwise it costs one `stat`
    /// for each file.
    pub fn get_current(&mut self) -> Result<&HashMap<Digest, Token>, ConfigError> {
        if let Some(shared) = self.workspace.find_shared_store()? {
            let documents = shared.database.get_documents();
            let documents =
                documents.map_err(|error| ConfigError::new("the shared store", error))?;
            if self.documents.as_ref().is_none_or(|old| !Arc::ptr_eq(old, &documents)) {
                let tokens = self.workspace.load_shared_tokens(shared, &documents)?;
                self.by_hash = tokens.into_iter().map(|token| (token.hash, token)).collect();
                self.documents = Some(documents);
            }
        } else if self.snapshots.is_empty() || self.snapshots.iter().any(Snapshot::is_outdated) {
            self.snapshots.clear();
            self.by_hash.clear();
            self.load()?;
        }
        Ok(&self.by_hash)
    }

    /// Fails if another host may have revoked a token without this one's knowledge.
    pub fn require_contact(&self) -> Result<(), gateway::Error> {
        match self.workspace.find_shared_store() {
            Ok(Some(shared)) if shared.database.is_out_of_contact() => {
                Err(gateway::Error::Store("the shared store has not answered recently".into()))
            }
            _ => Ok(()),
        }
    }

    /// Describes the tokens that `is_included` accepts, oldest first, as `token list` prints them.
    pub fn describe(
        &mut self,
        is_included: impl Fn(&Token) -> bool,
        now: Timestamp,
    ) -> Result<Vec<Value>, ConfigError> {
        let has_accounts = self.get_current()?.values().any(|token| token.account.is_some());
        let settings = has_accounts.then(|| self.workspace.load_oidc_settings().1).transpose()?;
        let settings = settings.flatten();
        let mut tokens: Vec<_> = self.by_hash.values().filter(|token| is_included(token)).collect();
        tokens.sort_by_key(|token| (token.created, token.hash));
        let describe = |token: &Token| {
            let state = match token.revoked {
                Some(_) => "revoked",
                None if !token.is_valid_at(now) => "expired",
                None if token.has_active_account(&self.by_hash, settings.as_ref(), now) => "active",
                None => "suspended",
            };
            let kind = match token.sign_in {
                Some(_) => "account",
                None if token.agent => "agent",
                None => "person",
            };
            let mut description = json!({
                "id": token.id(), "principal": token.principal, "kind": kind, "state": state,
                "created": token.created, "expires": token.expires, "revoked": token.revoked,
            });
            if let Some((fields, sign_in)) = description.as_object_mut().zip(token.sign_in.as_ref())
            {
                fields.insert("subject".into(), json!(sign_in.subject));
                fields.insert("signedIn".into(), json!(sign_in.issued));
                fields.insert("claims".into(), json!(sign_in.claims));
            }
            description
        };
        Ok(tokens.into_iter().map(describe).collect())
    }

    fn load(&mut self) -> Result<(), ConfigError> {
        let (snapshot, mut tokens) = self.read_file()?;
        let (stored_files, mut snapshots) = (snapshot.files.clone(), vec![snapshot]);
        // If the database header is unreadable, treat this as a live workspace, so that revocations
        // still apply.
        if !self.workspace.is_backup().unwrap_or(false) {
            self.load_history().save(stored_files);
            if tokens.iter().any(|token| token.revoked.is_none()) {
                let (configuration, is_changed) = self.workspace.reconcile_tokens(&mut tokens);
                snapshots.extend(configuration);
                if is_changed {
                    // If the file cannot be written, the change holds in this process, and the next
                    // call tries again.
                    tokens = self.update(|tokens| tokens.clone()).unwrap_or(tokens);
                    snapshots.clear();
                }
            }
        }
        self.snapshots = snapshots;
        self.by_hash = tokens.into_iter().map(|token| (token.hash, token)).collect();
        Ok(())
    }

    /// Reads the history from disk on each call, because other processes update `tokens.toml`.
    fn load_history(&self) -> History {
        History::load(&self.workspace.dir, HistoryKind::Tokens)
    }

    /// Reads `tokens.toml` without reconciling it. A missing file gives an empty list.
    pub(in crate::workspace) fn read_file(&self) -> Result<(Snapshot, Vec<Token>), ConfigError> {
        let parse = |files: &Files| match files.contains_key(FILE) {
            true => config::parse(files, FILE),
            false => Ok(TokenFile::default()),
        };
        let (snapshot, file) =
            snapshot::load_file(&self.workspace.dir, FILE, &self.load_history().files, parse);
        Ok((snapshot, file?.token))
    }

    /// Reconciles the stored tokens, applies `change` and writes the result. When it returns, no server
    /// uses the earlier tokens.
    pub(in crate::workspace) fn update<T>(
        &self,
        change: impl FnOnce(&mut Vec<Token>) -> T,
    ) -> Result<T, WorkspaceError> {
        if let Some(shared) = self.workspace.find_shared_store()? {
            let result = self.workspace.update_shared_tokens(shared, change)?;
            return Ok(shared.database.wait_for_hosts().map(|()| result)?);
        }
        // Without the lock, concurrent updates could undo a revocation.
        let lock = directory::lock_directory(&self.workspace.dir);
        let _lock = lock.map_err(|error| self.workspace.to_token_write_error(error))?;
        // The principals are read after the tokens, so they include the principal of every token.
        let (_, stored) = self.read_file()?;
        let mut tokens = stored.clone();
        self.workspace.reconcile_tokens(&mut tokens);
        let result = change(&mut tokens);
        if tokens != stored {
            let text = self.workspace.write_tokens(tokens)?;
            self.load_history().save(Files::from([(FILE.into(), text)]));
        }
        Ok(result)
    }
}
