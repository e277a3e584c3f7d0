//! The accounts of people who sign in through OpenID Connect.
//!
//! An account is a [`Token`] record with a [`SignIn`], so it is stored, shared, backed up and revoked
//! as tokens are. Its `hash` is random, so no bearer token matches it.

mod agent_tokens;
mod enrollment;
mod source;

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

pub(crate) use self::enrollment::{AccountUpdate, SignInAttempt};
pub(super) use self::source::AccountSource;

use super::config::{self, SETTINGS};
use super::{ConfigError, Files, Token};
use crate::gateway::Config;
use crate::kernel::oidc::{Claims, OidcSettings};
use crate::kernel::{Agent, Digest, Directory, Person, Timestamp};

/// What a person's last recorded ID token claimed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignIn {
    pub(crate) issuer: String,
    pub(crate) subject: String,
    pub(crate) token_hash: Digest,
    pub(crate) issued: Timestamp,
    pub(crate) expires: Timestamp,
    #[serde(default)]
    pub(crate) claims: Claims,
}

impl SignIn {
    /// When the tokens that depend on this account are suspended, unless the person signs in again.
    pub(crate) fn grace_end(&self, settings: &OidcSettings) -> Timestamp {
        self.expires.plus_seconds(settings.agent_grace_seconds.into())
    }
}

/// The ids that a claim may not take, in lower case.
struct ReservedIds(HashSet<String>);

impl ReservedIds {
    fn new(directory: &Directory, settings: &OidcSettings) -> Self {
        let ids = (directory.people.keys().chain(directory.agents.keys()))
            .chain(directory.teams.keys())
            .chain(settings.subjects.keys());
        Self(ids.map(|id| id.to_lowercase()).collect())
    }

    /// Whether `subject` may have the id `id`, if no other account holds it.
    fn permits(
        &self,
        (id, subject): (&str, &str),
        directory: &Directory,
        settings: &OidcSettings,
    ) -> bool {
        let lowercase_id = id.to_lowercase();
        !lowercase_id.starts_with(crate::kernel::TEAM_PREFIX)
            && match settings.find_assigned_id(subject) {
                Some(assigned_id) => assigned_id == id && !directory.agents.contains_key(id),
                None => !self.0.contains(&lowercase_id),
            }
    }
}

/// The unrevoked accounts in `tokens` whose issuer and id the configuration permits, by hash.
fn select_valid_accounts<'a>(
    declared: &Directory,
    settings: &OidcSettings,
    tokens: &'a [Token],
) -> HashMap<Digest, (&'a String, &'a SignIn)> {
    let reserved_ids = ReservedIds::new(declared, settings);
    let select = |token: &'a Token| {
        let sign_in = token.sign_in.as_ref().filter(|_| token.revoked.is_none())?;
        let is_valid = sign_in.issuer == settings.issuer()
            && reserved_ids.permits((&token.principal, &sign_in.subject), declared, settings);
        is_valid.then_some((token.hash, (&token.principal, sign_in)))
    };
    tokens.iter().filter_map(select).collect()
}

/// Adds the people who have signed in, and their personal agents, to the `directory` of
/// `principals.toml`. A declared principal is never replaced. Returns a digest of the additions.
pub(super) fn add_accounts(
    directory: &mut Directory,
    settings: &OidcSettings,
    tokens: &[Token],
) -> Digest {
    let (accounts, mut additions) =
        (select_valid_accounts(directory, settings, tokens), Vec::new());
    for (id, sign_in) in tokens.iter().filter_map(|token| accounts.get(&token.hash)) {
        let Ok(membership) = settings.map_claims(&sign_in.claims, directory) else { continue };
        if directory.people.contains_key(*id) {
            continue;
        }
        additions.push(serde_json::json!([
            id,
            membership.tenant,
            membership.roles,
            membership.teams
        ]));
        for name in &membership.teams {
            let team = directory.teams.get_mut(name).filter(|team| !team.members.contains(id));
            team.into_iter().for_each(|team| team.members.push((*id).clone()));
        }
        let roles = membership.roles.into_iter().collect();
        let person =
            Person { tenant: membership.tenant, roles, is_signed_in: true, ..Person::default() };
        directory.people.insert((*id).clone(), person);
    }
    for token in tokens.iter().filter(|token| token.is_personal && token.revoked.is_none()) {
        let id = &token.principal;
        if let Some((person, _)) = token.account.and_then(|hash| accounts.get(&hash))
            && directory.people.contains_key(*person)
            && !directory.people.contains_key(id)
            && !directory.agents.contains_key(id)
        {
            additions.push(serde_json::json!([id, person]));
            let agent = Agent { acts_for: (*person).clone(), ..Agent::default() };
            directory.agents.insert(id.clone(), agent);
        }
    }
    let mut additions: Vec<String> = additions.iter().map(ToString::to_string).collect();
    additions.sort_unstable();
    Digest::from_fields("accounts", &additions.iter().map(String::as_bytes).collect::<Vec<_>>())
}

/// Revokes the accounts that the configuration no longer permits, and applies [`Token::reconcile`]
/// to the other `tokens`. `declared` has only `principals.toml`. Returns how many changed.
pub(super) fn reconcile_tokens(
    tokens: &mut [Token],
    declared: &Directory,
    settings: Option<&OidcSettings>,
    now: Timestamp,
) -> usize {
    let accounts = settings.map(|settings| {
        let mut directory = declared.clone();
        add_accounts(&mut directory, settings, tokens);
        let hashes = select_valid_accounts(declared, settings, tokens).into_keys();
        (hashes.collect::<HashSet<_>>(), directory)
    });
    // A changed `issuer` may be a typo, so the accounts are only suspended until someone signs in
    // at the new issuer.
    let has_other_issuer = |token: &&Token| {
        let issuers = token.sign_in.as_ref().zip(settings).filter(|_| token.revoked.is_none());
        issuers.is_some_and(|(sign_in, settings)| sign_in.issuer != settings.issuer())
    };
    let suspended: HashSet<_> =
        tokens.iter().filter(has_other_issuer).map(|token| token.hash).collect();
    let reconcile = |token: &mut Token| {
        let account = token.sign_in.as_ref().map(|_| token.hash).or(token.account);
        let Some(account) = account else { return token.reconcile(declared, now) };
        if suspended.contains(&account) {
            return false;
        }
        match accounts.as_ref().filter(|(hashes, _)| hashes.contains(&account)) {
            Some((_, directory)) => token.sign_in.is_none() && token.reconcile(directory, now),
            None => token.revoked.is_none() && token.revoked.replace(now).is_none(),
        }
    };
    tokens.iter_mut().map(reconcile).filter(|is_changed| *is_changed).count()
}

/// The hash of the unrevoked account of `person`.
pub(super) fn find_account(tokens: &[Token], person: &str) -> Option<Digest> {
    let mut accounts = tokens.iter().filter(|token| token.sign_in.is_some());
    accounts
        .find(|token| token.principal == person && token.revoked.is_none())
        .map(|token| token.hash)
}

/// Reports each team in `[oidc.groups]` that `principals.toml` lacks.
pub(super) fn list_undeclared_teams(files: &Files, config: &Config) -> Vec<ConfigError> {
    let names = config.oidc.iter().flat_map(|settings| settings.iter_mapped_teams());
    let create_warning = |name| {
        let message = format!("the team `{name}` has no effect; declare it in principals.toml");
        config::create_config_error(files, SETTINGS, &message)
    };
    names.filter(|name| !config.directory.teams.contains_key(*name)).map(create_warning).collect()
}
