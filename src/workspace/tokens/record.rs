//! The stored record of one token.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::kernel::oidc::OidcSettings;
use crate::kernel::{Channel, Digest, Directory, Timestamp};
use crate::workspace::accounts::SignIn;

/// The stored record of a bearer token or, with `sign_in`, of an [account](crate::workspace::accounts).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    /// The id of the person or agent that the token authenticates.
    pub principal: String,
    /// Whether `principal` was an agent at creation. The token is revoked if that changes.
    pub agent: bool,
    /// The tenant in which the token is valid. It is set on load for tokens from earlier releases.
    pub tenant: Option<String>,
    /// For an agent's token, the person that the agent must act for.
    pub acts_for: Option<String>,
    /// The SHA-256 of the secret. The secret is 256 random bits, so it needs no salt.
    pub hash: Digest,
    /// The creation time.
    pub created: Timestamp,
    /// The expiry time, if any.
    pub expires: Option<Timestamp>,
    /// The revocation time, if any.
    pub revoked: Option<Timestamp>,
    /// The `hash` of the account without which the token is invalid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<Digest>,
    /// The `hash` of the static token with which a person issued it. It is revoked with that one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issued_by: Option<Digest>,
    /// Whether `principal` is an agent with no entry, which exists while it has an unrevoked token.
    #[serde(default, rename = "personal", skip_serializing_if = "std::ops::Not::not")]
    pub is_personal: bool,
    /// For an account, the person's last recorded sign-in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sign_in: Option<SignIn>,
}

impl Token {
    /// Creates a person's record with no tenant and no expiry time.
    pub fn new(principal: String, hash: Digest, created: Timestamp) -> Self {
        Self {
            principal,
            agent: false,
            tenant: None,
            acts_for: None,
            hash,
            created,
            expires: None,
            revoked: None,
            account: None,
            issued_by: None,
            is_personal: false,
            sign_in: None,
        }
    }

    /// Whether `name` is the token's id or its principal's.
    pub(in crate::workspace) fn has_name(&self, name: &str) -> bool {
        self.principal == name || self.id() == name
    }

    /// Whether this is the token of an agent that acts for the person of `person_token`.
    pub fn is_for_agent_of(&self, person_token: &Self) -> bool {
        self.acts_for.as_ref() == Some(&person_token.principal)
            && self.tenant == person_token.tenant
    }

    /// Whether the token's account, if it has one, is in `tokens`, unrevoked, of the configured
    /// issuer and recently used.
    pub fn has_active_account(
        &self,
        tokens: &HashMap<Digest, Self>,
        settings: Option<&OidcSettings>,
        now: Timestamp,
    ) -> bool {
        self.account.is_none_or(|hash| {
            let account = tokens.get(&hash).filter(|account| account.revoked.is_none());
            let sign_in = account.and_then(|account| account.sign_in.as_ref());
            sign_in.zip(settings).is_some_and(|(sign_in, settings)| {
                sign_in.issuer == settings.issuer() && now < sign_in.grace_end(settings)
            })
        })
    }

    /// Computes the `hash` field for `secret`.
    pub fn hash_secret(secret: &[u8]) -> Digest {
        Digest::from_parts(&[secret])
    }

    /// The public identifier that lists and logs show.
    pub fn id(&self) -> String {
        format!("tok-{:.12}", self.hash)
    }

    /// Whether the token is neither revoked nor expired at `now`.
    pub fn is_valid_at(&self, now: Timestamp) -> bool {
        self.revoked.is_none() && self.expires.is_none_or(|expires| now < expires)
    }

    /// Whether `directory` contains `principal` with the same `agent`, `tenant` and `acts_for`.
    pub fn matches(&self, directory: &Directory) -> bool {
        self.find_binding(directory).is_some_and(|(tenant, acts_for)| {
            self.tenant.as_deref() == Some(tenant) && self.acts_for == acts_for
        })
    }

    /// The values of `tenant` and `acts_for` that `directory` gives its principal.
    fn find_binding<'a>(&self, directory: &'a Directory) -> Option<(&'a str, Option<String>)> {
        let actor = directory.resolve_actor(&self.principal, Channel::Http)?;
        let tenant = directory.find_tenant(&actor.person)?;
        (actor.agent.is_some() == self.agent).then(|| (tenant, self.agent.then_some(actor.person)))
    }

    /// Sets a missing `tenant`, or revokes the token if it does not match `directory`. Returns
    /// whether the token changed.
    pub(in crate::workspace) fn reconcile(
        &mut self,
        directory: &Directory,
        now: Timestamp,
    ) -> bool {
        if self.revoked.is_some() || self.matches(directory) {
            return false;
        }
        match self.find_binding(directory).filter(|_| self.tenant.is_none()) {
            Some((tenant, acts_for)) => {
                (self.tenant, self.acts_for) = (Some(tenant.to_owned()), acts_for);
            }
            None => self.revoked = Some(now),
        }
        true
    }
}
