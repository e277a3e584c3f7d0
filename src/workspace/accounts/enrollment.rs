//! Decides how a verified ID token changes the stored accounts.

use std::collections::BTreeSet;

use super::{ReservedIds, SignIn};
use crate::kernel::keys::Hex;
use crate::kernel::oidc::OidcSettings;
use crate::kernel::{Directory, Timestamp};
use crate::text;
use crate::workspace::{Token, Workspace, WorkspaceError};

const MAX_ACCOUNT_COUNT: usize = 10_000;
/// With unchanged claims, an account is written at most this many times in `agent_grace_seconds`.
const RENEWALS_PER_GRACE_PERIOD: i64 = 8;

/// A verified ID token.
pub(crate) struct SignInAttempt<'a> {
    pub sign_in: SignIn,
    /// The id for a new account, or why the token has no usable one.
    pub claimed_id: Result<String, String>,
    /// Whether it comes from `login`, which alone can replace a revoked account.
    pub is_login: bool,
    /// Whether this host has accepted a newer token of the same person.
    pub is_superseded: bool,
    pub settings: &'a OidcSettings,
    pub directory: &'a Directory,
    pub now: Timestamp,
}

/// The account of a [`SignInAttempt`].
pub(crate) struct AccountUpdate {
    pub account: Token,
    /// Whether `account` differs from the stored record.
    pub needs_write: bool,
}

impl SignInAttempt<'_> {
    /// Computes the person's account from the stored `tokens`, or says why they can have none.
    pub fn plan_update<'t>(
        &self,
        tokens: impl Iterator<Item = &'t Token>,
    ) -> Result<AccountUpdate, String> {
        let accounts = tokens.filter_map(|token| Some((token, token.sign_in.as_ref()?)));
        let (own_accounts, other_accounts): (Vec<_>, Vec<_>) = accounts
            .filter(|(_, stored)| stored.issuer == self.sign_in.issuer)
            .partition(|(_, stored)| stored.subject == self.sign_in.subject);
        let revoked = own_accounts.iter().filter_map(|(account, _)| account.revoked).max();
        let current = own_accounts.iter().find(|(account, _)| account.revoked.is_none());
        let may_return = self.is_login || current.is_some();
        if revoked.is_some_and(|revoked| !may_return || self.sign_in.issued <= revoked) {
            return Err("this sign-in was revoked".into());
        }
        if let Some((account, stored)) = current {
            let (mut account, needs_write) = ((*account).clone(), self.replaces(stored));
            if needs_write {
                account.tenant = self.resolve_tenant(&account.principal).ok().or(account.tenant);
                account.sign_in = Some(self.sign_in.clone());
            }
            return Ok(AccountUpdate { account, needs_write });
        }
        let previous = own_accounts.iter().max_by_key(|(account, _)| account.created);
        let assigned_id = self.settings.find_assigned_id(&self.sign_in.subject);
        let id = assigned_id.or(previous.map(|(account, _)| &account.principal));
        let id = id.cloned().map_or_else(|| self.claimed_id.clone(), Ok)?;
        let (tenant, lowercase_id) = (self.resolve_tenant(&id)?, id.to_lowercase());
        // A revoked account keeps its id, which is in receipts and gives access to a history.
        let is_held = assigned_id.is_none()
            && other_accounts
                .iter()
                .any(|(other, _)| other.principal.to_lowercase() == lowercase_id);
        let reserved_ids = ReservedIds::new(self.directory, self.settings);
        if is_held
            || !reserved_ids.permits((&id, &self.sign_in.subject), self.directory, self.settings)
        {
            let [id, subject] = [&id, &self.sign_in.subject].map(|value| text::show(value));
            return Err(format!(
                "the id `{id}` belongs to another principal; if that is you, the administrator can add \"{id}\" = \"{subject}\" under `[oidc.subjects]`"
            ));
        }
        let active_accounts = other_accounts.iter().filter(|(other, _)| other.revoked.is_none());
        if active_accounts.count() >= MAX_ACCOUNT_COUNT {
            return Err(format!(
                "the workspace has reached its limit of {MAX_ACCOUNT_COUNT} accounts"
            ));
        }
        let mut hash = Hex([0; 32]);
        getrandom::fill(&mut hash.0).map_err(|error| error.to_string())?;
        let sign_in = Some(self.sign_in.clone());
        let account = Token { tenant: Some(tenant), sign_in, ..Token::new(id, hash, self.now) };
        Ok(AccountUpdate { account, needs_write: true })
    }

    /// The tenant that this token gives the person `id`, or why it does not admit them.
    pub fn resolve_tenant(&self, id: &str) -> Result<String, String> {
        let claims = &self.sign_in.claims;
        let is_assigned = self.settings.subjects.get(id) == Some(&self.sign_in.subject);
        match self.directory.people.get(id).filter(|person| is_assigned && !person.is_signed_in) {
            Some(person) => {
                self.settings.check_required_claims(claims).map(|()| person.tenant.clone())
            }
            None => Ok(self.settings.map_claims(claims, self.directory)?.tenant),
        }
    }

    /// Whether this token must replace `stored`.
    fn replaces(&self, stored: &SignIn) -> bool {
        let new = &self.sign_in;
        if new.claims == stored.claims {
            let grace_milliseconds = i64::from(self.settings.agent_grace_seconds) * 1000;
            return new.issued >= stored.issued
                && new.expires.0 - stored.expires.0
                    > grace_milliseconds / RENEWALS_PER_GRACE_PERIOD;
        }
        // `iat` has whole seconds, so of two tokens with the same one, the narrower takes precedence.
        let is_narrower = new.claims.iter().all(|(name, values)| {
            values.is_subset(stored.claims.get(name).unwrap_or(&BTreeSet::new()))
        });
        !self.is_superseded
            && (new.issued > stored.issued
                || new.issued == stored.issued
                    && (is_narrower || new.token_hash == stored.token_hash))
    }
}

impl Workspace {
    /// Stores the account of `attempt`, and revokes its tokens if the person is no longer admitted to
    /// their tenant. It also revokes the accounts of any other issuer. The inner error says why the person can have no account.
    pub(crate) fn record_sign_in(
        &self,
        attempt: &SignInAttempt<'_>,
    ) -> Result<Result<Token, String>, WorkspaceError> {
        self.tokens().update(|tokens| {
            let AccountUpdate { account, needs_write } = attempt.plan_update(tokens.iter())?;
            if needs_write {
                let tenant = attempt.resolve_tenant(&account.principal).ok();
                for token in tokens.iter_mut() {
                    let has_other_issuer = (token.sign_in.as_ref())
                        .is_some_and(|stored| stored.issuer != attempt.sign_in.issuer);
                    if has_other_issuer
                        || token.account == Some(account.hash) && token.tenant != tenant
                    {
                        token.revoked.get_or_insert(attempt.now);
                    }
                }
                match tokens.iter_mut().find(|token| token.hash == account.hash) {
                    Some(stored) => stored.clone_from(&account),
                    None => tokens.push(account.clone()),
                }
            }
            Ok(account)
        })
    }
}
