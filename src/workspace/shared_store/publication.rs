//! The configuration in force: the digests of its files and the check values of its keys.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::settings::SharedStore;
use super::tokens;
use crate::connector::sample::CONNECTOR_NAMES;
use crate::kernel::{Declaration, Digest, Keyring};
use crate::store::postgres::Documents;
use crate::store::{KeyCheckValues, MaintenanceTransaction, StoreError};
use crate::workspace::config::{self, PRINCIPALS, SETTINGS};
use crate::workspace::directory::EXAMPLES_SUFFIX;
use crate::workspace::keys::{self, Keys};
use crate::workspace::tokens::FILE as TOKENS_FILE;
use crate::workspace::{ConfigError, Files, Token, Workspace, WorkspaceError, accounts};

const DOCUMENT: &str = "configuration";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Manifest {
    files: BTreeMap<String, Digest>,
    /// The signing key with the greatest id signs.
    pub keys: KeyCheckValues,
}

/// What `config publish` has changed.
pub struct Publication {
    /// The files that differ from those that were in force.
    pub changed_files: Vec<String>,
    /// The active signing key, if it has changed.
    pub new_signing_key: Option<u32>,
    /// How many tokens were revoked, because their principal was removed or moved.
    pub revoked_token_count: usize,
}

impl Manifest {
    pub fn read(documents: &Documents) -> Result<Self, StoreError> {
        serde_json::from_slice(documents.body(DOCUMENT))
            .map_err(|_| StoreError::CorruptRow { table: "documents" })
    }

    pub fn signing_key_id(&self) -> u32 {
        self.keys.signing.keys().last().copied().unwrap_or_default()
    }

    /// Returns the keyring of `keys` that signs with the key in force. It fails if `keys` lacks that.
    pub fn select_keyring(&self, keys: &Keys) -> Result<Keyring, ConfigError> {
        let message = "this file lacks a key that is in force, or has another with its id; copy the file from a host that serves";
        keys.select_keyring(&self.keys).ok_or_else(|| ConfigError::new(keys::FILE, message))
    }

    /// Lists the files in force that `files` lacks or has with another content, and its additional
    /// ones. `keys.toml` may have additional keys.
    pub fn list_differences(&self, files: &Files) -> Vec<String> {
        let digests = compute_digests(files);
        let names: BTreeSet<&String> = self.files.keys().chain(digests.keys()).collect();
        let has_keys = keys::parse(files).is_ok_and(|keys| self.select_keyring(&keys).is_ok());
        (names.into_iter().filter(|name| self.files.get(*name) != digests.get(*name)).cloned())
            .chain((!has_keys).then(|| keys::FILE.to_owned()))
            .collect()
    }

    /// Fails unless `files` has the `principals.toml` that is in force.
    pub fn require_principals(&self, files: &Files) -> Result<(), ConfigError> {
        let message = "this file is not the one in force; run `countersign config publish` first, or use a host that has that one";
        match self.files.get(PRINCIPALS) == compute_digests(files).get(PRINCIPALS) {
            true => Ok(()),
            false => Err(ConfigError::new(PRINCIPALS, message)),
        }
    }
}

/// Hashes what decisions depend on. Line endings and the settings of one host are left out.
fn compute_digests(files: &Files) -> BTreeMap<String, Digest> {
    let names = files.keys().filter(|name| {
        ![keys::FILE, TOKENS_FILE].contains(&name.as_str()) && !name.ends_with(EXAMPLES_SUFFIX)
    });
    let compute_digest = |name: &String| {
        let settings = (name == SETTINGS).then(|| config::parse::<toml::Table>(files, name).ok());
        let text = match settings.flatten() {
            Some(mut settings) => {
                settings.retain(|key, _| !["store", "console"].contains(&key));
                serde_json_canonicalizer::to_string(&settings).unwrap_or_default()
            }
            None => config::get_text(files, name).unwrap_or("\0").replace("\r\n", "\n"),
        };
        (name.clone(), Digest::from_fields("published-file", &[text.as_bytes()]))
    };
    names.map(compute_digest).collect()
}

/// Makes `files` and `keys` the configuration in force, and `tokens` the tokens.
pub(super) fn write_documents(
    transaction: &MaintenanceTransaction<'_>,
    (files, keys): (&Files, &Keys),
    tokens: &[Token],
) -> Result<(), StoreError> {
    let manifest = Manifest { files: compute_digests(files), keys: keys.check_values.clone() };
    transaction.record_key_check_values(&keys.check_values)?;
    transaction.write_document(DOCUMENT, &serde_json::to_vec(&manifest).unwrap_or_default())?;
    tokens::write_document(transaction, tokens, keys)
}

impl Workspace {
    /// Makes this host's files and keys the configuration in force, and returns once the running hosts
    /// know that. It is `None` on SQLite, where files are in force as soon as they are saved.
    pub(crate) fn publish_configuration(&self) -> Result<Option<Publication>, WorkspaceError> {
        self.prepare_for_writing()?;
        let (files, compilation) = self.compile_all_files()?;
        compilation.errors.into_iter().next().map_or(Ok(()), Err)?;
        let Some(shared) = self.find_shared_store()? else { return Ok(None) };
        let (keys, known_tokens) = (keys::parse(&files)?, self.read_known_tokens()?);
        self.verify_keys(&keys)?;
        let mut store = shared.open()?;
        let transaction = store.begin_maintenance()?;
        let documents = transaction.read_documents()?;
        let previous = Manifest::read(&documents)?;
        previous.select_keyring(&keys)?;
        let mut tokens = tokens::read_document(&documents, &keys, known_tokens)?;
        let (directory, oidc) =
            (config::parse_directory(&files)?, compilation.config.oidc.as_deref());
        let revoked_token_count =
            accounts::reconcile_tokens(&mut tokens, &directory, oidc, shared.database.now());
        write_documents(&transaction, (&files, &keys), &tokens)?;
        transaction.commit()?;
        self.save_known_tokens(&tokens);
        shared.database.wait_for_hosts()?;
        Ok(Some(Publication {
            changed_files: previous.list_differences(&files),
            new_signing_key: Some(keys.newest_id()).filter(|id| *id != previous.signing_key_id()),
            revoked_token_count,
        }))
    }
}

/// Lists the findings of `check` for a shared store: unpublished files, and unavailable operations.
pub(in crate::workspace) fn list_warnings(
    shared: &SharedStore,
    files: &Files,
    declarations: &[&Declaration],
) -> Result<Vec<ConfigError>, StoreError> {
    let manifest = Manifest::read(&*shared.database.get_documents()?)?;
    let message = "this differs from the configuration in force, or only one of them has it, so this host decides nothing; copy the files from a host that serves, or if the change is yours, run `countersign config publish`";
    let mut warnings: Vec<_> = manifest
        .list_differences(files)
        .iter()
        .map(|name| ConfigError::new(name, message))
        .collect();
    if let Some(id) = keys::parse(files).ok().map(|keys| keys.newest_id())
        && id > manifest.signing_key_id()
    {
        let message = format!(
            "key {id} does not sign yet; copy this file to every host, and then run `countersign config publish`"
        );
        warnings.push(ConfigError::new(keys::FILE, message));
    }
    for Declaration { tool, connector, .. } in declarations {
        if !shared.has_sample_systems && CONNECTOR_NAMES.contains(&connector.as_str()) {
            let message = format!(
                "the operation `{tool}` is unavailable on a shared store, because it acts on a sample system"
            );
            warnings.push(ConfigError::new(SETTINGS, message));
        }
    }
    Ok(warnings)
}
