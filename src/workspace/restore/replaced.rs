//! Reads what can be carried over from the workspace that a restore replaces.

use std::path::Path;

use super::TokenSource;
use crate::store::file::{self, Header};
use crate::store::{Location, Store, StoreIdentity};
use crate::workspace::directory::copy_file;
use crate::workspace::keys::Keys;
use crate::workspace::session::SessionLock;
use crate::workspace::shared_store::ExportedStore;
use crate::workspace::{GOVERNANCE, Token, Workspace, integrity};

pub(super) struct ReplacedWorkspace {
    /// The lines of `keys.toml` for the signing keys that the backup lacks.
    pub key_lines: Vec<String>,
    /// The workspace's tokens, reconciled with its principals.
    pub tokens: Vec<Token>,
    pub token_source: TokenSource,
    /// A migrated copy of its governance store.
    pub store: Option<Store>,
}

impl ReplacedWorkspace {
    /// Reads `workspace` without changing it. What is unreadable, or belongs to a workspace with
    /// another fingerprint key than `backup_keys` has, is left out. `exported` has the rows of a shared store.
    pub fn read(
        workspace: &Workspace,
        exported: Option<&ExportedStore>,
        session_lock: &SessionLock,
        backup_keys: &Keys,
        scratch_directory: &Path,
    ) -> Self {
        let path = workspace.dir.join(GOVERNANCE);
        let (location, is_copied_backup) = if let Some(ExportedStore { path, .. }) = exported {
            (path.as_ref().and_then(|path| copy_store(path, scratch_directory, false)), false)
        } else {
            let header = Header::read(&Location::Immutable(path.clone()));
            let has_stale_log =
                integrity::check_wal_files(&workspace.dir, session_lock.read_open_record())
                    .is_err();
            let is_copy = header.is_ok_and(|header| header.is_backup || header.is_unchanged_copy());
            (copy_store(&path, scratch_directory, !has_stale_log), has_stale_log || is_copy)
        };

        let keys = workspace.load_keys().ok();
        let Keys { keyring, check_values, .. } = backup_keys;
        let has_same_key_file = keys
            .as_ref()
            .is_some_and(|keys| keys.check_values.fingerprint == check_values.fingerprint);
        // Prefer the store's check value, because `keys.toml` may have been lost or replaced.
        let has_same_store = location.as_ref().and_then(|location| {
            StoreIdentity::open(location)
                .ok()?
                .matches_fingerprint_key(keyring, check_values)
                .ok()?
        });
        let is_same_workspace = has_same_store.unwrap_or(has_same_key_file);

        let (tokens, token_source) = match workspace.tokens().read_file() {
            _ if !is_same_workspace || exported.is_some_and(|store| !store.has_current_tokens) => {
                (Vec::new(), TokenSource::None)
            }
            _ if is_copied_backup => (Vec::new(), TokenSource::CopiedBackup),
            Ok((snapshot, mut tokens)) if !snapshot.files.is_empty() => {
                // A shared store's tokens follow the published principals, and not this host's.
                if exported.is_none() {
                    workspace.reconcile_tokens(&mut tokens);
                }
                // If the principals are unreadable, the tenant of a token from an earlier release
                // is unknown.
                tokens.retain(|token| token.tenant.is_some() || token.revoked.is_some());
                (tokens, TokenSource::Replaced)
            }
            _ => (Vec::new(), TokenSource::None),
        };
        let store = location.filter(|_| is_same_workspace).and_then(|location| {
            let mut store = Store::open(&location).ok()?;
            workspace.assign_tenants(&mut store).ok().map(|()| store)
        });
        let key_lines = keys.map_or_default(|keys| backup_keys.list_missing_lines(&keys));
        Self { key_lines, tokens, token_source, store }
    }
}

/// Copies the governance store `original`, so that it can be recovered and migrated.
fn copy_store(original: &Path, destination: &Path, with_log: bool) -> Option<Location> {
    let copy = destination.join(GOVERNANCE);
    copy_file(original, &copy).ok()?;
    if with_log && file::has_wal_frames(original) {
        let [from, to] = [original, &copy].map(|path| file::build_side_path(path, "-wal"));
        copy_file(&from, &to).ok()?;
    }
    Some(Location::File(copy))
}
