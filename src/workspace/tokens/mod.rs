//! `tokens.toml`: the hash of every bearer token. A token is shown once, and stored nowhere.

mod cache;
mod record;

use std::collections::HashSet;
use std::io;

use secrecy::SecretString;
use serde::{Deserialize, Serialize};

pub use self::cache::Tokens;
pub use self::record::Token;
use super::accounts;
use super::config::{self, PRINCIPALS, SETTINGS};
use super::history::{History, HistoryKind};
use super::snapshot::{self, Snapshot};
use super::{ConfigError, Workspace, WorkspaceError};
use crate::kernel::oidc::OidcSettings;
use crate::kernel::{Channel, Digest, Directory, Timestamp};

pub(super) const FILE: &str = "tokens.toml";
const FILE_HEADER: &str = "# Written by `countersign token`. It holds hashes, not tokens.\n\n";

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TokenFile {
    token: Vec<Token>,
}

impl Workspace {
    /// Creates a reader for the workspace's tokens.
    pub(crate) fn tokens(&self) -> Tokens {
        Tokens::new(self.clone_without_session())
    }

    /// Loads only `principals.toml`, so that a token can be created while a policy is invalid.
    pub(crate) fn load_directory(&self) -> Result<Directory, WorkspaceError> {
        Ok(self.load_principals().1?)
    }

    pub(super) fn load_principals(&self) -> (Snapshot, Result<Directory, ConfigError>) {
        let mut history = History::load(&self.dir, HistoryKind::Configuration);
        let (snapshot, directory) =
            snapshot::load_file(&self.dir, PRINCIPALS, &history.files, config::parse_directory);
        let is_new = history
            .files
            .get(PRINCIPALS)
            .is_some_and(|old| Some(old) != snapshot.files.get(PRINCIPALS));
        if is_new && directory.is_ok() && matches!(self.is_backup(), Ok(false)) {
            history.save(history.files.clone().into_iter().chain(snapshot.files.clone()).collect());
        }
        (snapshot, directory)
    }

    /// Loads only `[oidc]` from `countersign.toml`.
    fn load_oidc_settings(&self) -> (Snapshot, Result<Option<OidcSettings>, ConfigError>) {
        let previous = History::load(&self.dir, HistoryKind::Configuration).files;
        snapshot::load_file(&self.dir, SETTINGS, &previous, config::parse_oidc_settings)
    }

    /// Like [`Self::load_directory`], with the people who have signed in and their agents. Also
    /// returns every token.
    fn load_directory_with_accounts(&self) -> Result<(Directory, Vec<Token>), WorkspaceError> {
        let mut directory = self.load_directory()?;
        let tokens: Vec<_> = self.tokens().get_current()?.values().cloned().collect();
        if tokens.iter().any(|token| token.sign_in.is_some())
            && let Some(settings) = self.load_oidc_settings().1?
        {
            accounts::add_accounts(&mut directory, &settings, &tokens);
        }
        Ok((directory, tokens))
    }

    /// Applies [`accounts::reconcile_tokens`], unless a file that it needs does not load. Returns
    /// those files, and whether a token changed.
    pub(super) fn reconcile_tokens(&self, tokens: &mut [Token]) -> (Vec<Snapshot>, bool) {
        let (principals, directory) = self.load_principals();
        let (mut snapshots, mut settings) = (vec![principals], Ok(None));
        if tokens.iter().any(|token| token.sign_in.is_some()) {
            let (snapshot, loaded) = self.load_oidc_settings();
            snapshots.push(snapshot);
            settings = loaded;
        }
        let Ok(directory) = directory else { return (snapshots, false) };
        let now = jiff::Timestamp::now().into();
        let changed_count = match settings {
            Ok(settings) => accounts::reconcile_tokens(tokens, &directory, settings.as_ref(), now),
            Err(_) => (tokens.iter_mut())
                .filter(|token| token.account.is_none() && token.sign_in.is_none())
                .map(|token| usize::from(token.reconcile(&directory, now)))
                .sum(),
        };
        (snapshots, changed_count > 0)
    }

    /// Creates a token for the principal `id`, and returns its secret and its record, or `None` if
    /// there is no such principal. Running servers accept it from their next request.
    pub(crate) fn create_token(
        &self,
        id: &str,
        now: Timestamp,
        expires: Option<Timestamp>,
    ) -> Result<Option<(SecretString, Token)>, WorkspaceError> {
        self.restore_if_backup()?;
        self.require_published_principals()?;
        let (directory, tokens) = self.load_directory_with_accounts()?;
        let Some(actor) = directory.resolve_actor(id, Channel::Cli) else { return Ok(None) };
        let is_personal = actor.agent.is_some() && !self.load_directory()?.agents.contains_key(id);
        let needs_account = is_personal
            || directory.people.get(&actor.person).is_some_and(|person| person.is_signed_in);
        let (secret, hash) = self.generate_secret()?;
        let mut token = Token {
            agent: actor.agent.is_some(),
            expires,
            account: accounts::find_account(&tokens, &actor.person).filter(|_| needs_account),
            is_personal,
            ..Token::new(id.to_owned(), hash, now)
        };
        token.reconcile(&directory, now);
        self.tokens().update(|tokens| tokens.push(token.clone()))?;
        Ok(Some((secret, token)))
    }

    /// Returns a new bearer token and its hash.
    pub(super) fn generate_secret(&self) -> Result<(SecretString, Digest), WorkspaceError> {
        let mut random_bytes = [0; 32];
        getrandom::fill(&mut random_bytes)
            .map_err(|error| self.to_token_write_error(error.to_string()))?;
        let secret = format!("cs_{}", hex::encode(random_bytes));
        let hash = Token::hash_secret(secret.as_bytes());
        Ok((secret.into(), hash))
    }

    /// Revokes and returns the tokens that match `name`: a token id, a secret, or a principal's id.
    pub(crate) fn revoke_tokens(
        &self,
        name: &str,
        now: Timestamp,
    ) -> Result<Vec<Token>, WorkspaceError> {
        // A revocation must work while the database cannot be read.
        if self.is_backup().unwrap_or(false) || self.is_shared() {
            self.restore_if_backup()?;
        }
        let hash = Token::hash_secret(name.as_bytes());
        self.revoke_matching_tokens(now, |token| token.hash == hash || token.has_name(name))
    }

    /// Revokes and returns the tokens that `is_match` accepts, and those that were issued with them.
    pub(super) fn revoke_matching_tokens(
        &self,
        now: Timestamp,
        is_match: impl Fn(&Token) -> bool,
    ) -> Result<Vec<Token>, WorkspaceError> {
        self.tokens().update(|tokens| {
            let hashes: HashSet<_> =
                tokens.iter().filter(|token| is_match(token)).map(|token| token.hash).collect();
            let matching_tokens = tokens.iter_mut().filter(|token| {
                hashes.contains(&token.hash)
                    || token.account.or(token.issued_by).is_some_and(|hash| hashes.contains(&hash))
            });
            let revoke = |token: &mut Token| {
                token.revoked.get_or_insert(now);
                token.clone()
            };
            matching_tokens.map(revoke).collect()
        })
    }

    /// Replaces the file, and returns its text. The caller must hold the directory's lock.
    pub(super) fn write_tokens(&self, tokens: Vec<Token>) -> Result<String, WorkspaceError> {
        let text = self.format_tokens(tokens)?;
        self.write_file(FILE, &text, true)?;
        Ok(text)
    }

    /// Returns the text of a `tokens.toml` with `tokens`.
    pub(super) fn format_tokens(&self, tokens: Vec<Token>) -> Result<String, WorkspaceError> {
        let text = toml::to_string(&TokenFile { token: tokens });
        Ok(format!("{FILE_HEADER}{}", text.map_err(|error| self.to_token_write_error(error))?))
    }

    fn to_token_write_error(&self, cause: impl ToString) -> WorkspaceError {
        WorkspaceError::Write(self.dir.join(FILE), io::Error::other(cause.to_string()))
    }
}
