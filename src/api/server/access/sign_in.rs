//! Opens a session for an ID token: verifies it, and records its claims if they have changed.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;

use super::{Authenticator, AuthenticatorState, Session, build_tokens_error};
use crate::api::oidc::{IdToken, KeySet, SigningKey, VerificationError};
use crate::api::server::problem::Problem;
use crate::gateway::{Config, Error};
use crate::kernel::oidc::OidcSettings;
use crate::kernel::{Digest, Timestamp};
use crate::runtime::run_cpu_bound;
use crate::workspace::{AccountUpdate, SignIn, SignInAttempt, Token};

/// Beyond this many ID tokens of one person, the session of the oldest is closed.
const MAX_SESSIONS_PER_PERSON: usize = 32;
/// How long a sign-in that changes the directory waits for the person's queue to be filled.
const ASSIGNMENT_TIMEOUT: Duration = Duration::from_secs(2);

/// What the verification of a session's ID token depended on.
pub(super) struct VerifiedSignIn {
    subject: String,
    issued: Timestamp,
    settings: Arc<OidcSettings>,
    key: Arc<SigningKey>,
}

impl VerifiedSignIn {
    /// Whether the settings are unchanged, and the provider has not withdrawn the key.
    pub fn is_current(&self, config: &Config, key_set: Option<&KeySet>) -> bool {
        config.oidc.as_ref() == Some(&self.settings)
            && key_set.is_some_and(|key_set| key_set.contains(&self.key))
    }
}

impl AuthenticatorState {
    fn get_key_set(&mut self, issuer: &str) -> Arc<KeySet> {
        self.key_set.take_if(|key_set| key_set.issuer() != issuer);
        self.key_set.get_or_insert_with(|| KeySet::new(issuer)).clone()
    }

    /// The `iat` and the hash of each ID token of `subject` that has a session, oldest first.
    fn list_id_tokens(&self, subject: &str) -> Vec<(Timestamp, Digest)> {
        let mut tokens: Vec<_> = (self.sessions.iter())
            .filter_map(|(hash, session)| Some((session.sign_in.as_ref()?, *hash)))
            .filter(|(sign_in, _)| sign_in.subject == subject)
            .map(|(sign_in, hash)| (sign_in.issued, hash))
            .collect();
        tokens.sort_unstable();
        tokens
    }
}

impl Authenticator {
    pub(super) async fn sign_in(
        &self,
        secret: &str,
        hash: Digest,
        is_login: bool,
    ) -> Result<Arc<Session>, Problem> {
        let settings = self.gateway.config().oidc.clone().ok_or(Error::UnknownCaller)?;
        let key_set = self.lock_state().get_key_set(settings.issuer());
        let id_token = IdToken::verify(secret, &key_set, &settings, self.gateway.now()).await?;
        let previous_config = self.gateway.config();
        let account =
            self.update_account(&id_token, (hash, is_login), &previous_config, &settings)?;
        let session = self.open_id_token_session(id_token, hash, &account, settings)?;
        if self.config().hash != previous_config.hash {
            let assignment = session.http.wait_for_reviewer_assignment();
            drop(tokio::time::timeout(ASSIGNMENT_TIMEOUT, assignment).await);
        }
        Ok(session)
    }

    /// Returns the account of `id_token`, after storing any change, if the token admits its person.
    fn update_account(
        &self,
        id_token: &IdToken,
        (token_hash, is_login): (Digest, bool),
        config: &Config,
        settings: &OidcSettings,
    ) -> Result<Token, Problem> {
        let IdToken { subject, issued, expires, payload, .. } = id_token;
        let mut state = self.lock_state();
        let attempt = SignInAttempt {
            sign_in: SignIn {
                issuer: settings.issuer().into(),
                subject: subject.clone(),
                token_hash,
                issued: *issued,
                expires: *expires,
                claims: settings.select_claims(payload),
            },
            claimed_id: settings.derive_person_id(payload),
            is_login,
            is_superseded: state
                .list_id_tokens(subject)
                .last()
                .is_some_and(|(newest, _)| newest > issued),
            settings,
            directory: &config.directory,
            now: self.gateway.now(),
        };
        let tokens = state.tokens.get_current().map_err(|_| build_tokens_error())?;
        let plan = attempt.plan_update(tokens.values());
        drop(state);
        let result = match plan {
            // The plan is made again under the store's lock.
            Ok(AccountUpdate { needs_write: true, .. }) => {
                run_cpu_bound(|| self.workspace.record_sign_in(&attempt))
                    .map_err(|error| Error::Store(error.to_string()))?
            }
            plan => plan.map(|update| update.account),
        };
        let admitted =
            result.and_then(|account| attempt.resolve_tenant(&account.principal).map(|_| account));
        admitted.map_err(|mut cause| {
            // Entra ID replaces the claim with a reference if a person has more than 200 groups.
            if payload
                .get("_claim_names")
                .is_some_and(|names| names.get(&settings.groups_claim).is_some())
            {
                cause += "; the provider omitted your groups, because there are too many";
            }
            build_refusal(&cause)
        })
    }

    fn open_id_token_session(
        &self,
        IdToken { subject, issued, expires, key, .. }: IdToken,
        hash: Digest,
        account: &Token,
        settings: Arc<OidcSettings>,
    ) -> Result<Arc<Session>, Problem> {
        let state = &mut *self.lock_state();
        state.config = self.gateway.config();
        let tenant = state.config.directory.find_tenant(&account.principal);
        let tenant = tenant.ok_or_else(|| build_refusal("a newer token no longer admits you"))?;
        let token = Token {
            tenant: Some(tenant.into()),
            expires: Some(expires),
            account: Some(account.hash),
            ..Token::new(account.principal.clone(), hash, issued)
        };
        // A concurrent request may have opened it, and replacing it would fail that request.
        let session = match state.sessions.get(&hash).filter(|session| session.token == token) {
            Some(session) => session.clone(),
            None => {
                let newest_first = state.list_id_tokens(&subject).into_iter().rev();
                for (_, hash) in newest_first.skip(MAX_SESSIONS_PER_PERSON - 1) {
                    state.sessions.remove(&hash).inspect(|evicted| evicted.invalidated.cancel());
                }
                self.open_session(
                    state,
                    token,
                    Some(VerifiedSignIn { subject, issued, settings, key }),
                )?
            }
        };
        // The account may have been revoked since it was read.
        let tokens = state.tokens.get_current().map_err(|_| build_tokens_error())?;
        let is_valid = session.is_valid(tokens, &state.config, self.gateway.now());
        is_valid.then_some(session).ok_or_else(|| Error::UnknownCaller.into())
    }
}

fn build_refusal(cause: &str) -> Problem {
    let detail = format!(
        "The sign-in is refused: {cause}. Nothing ran. Run `countersign login` again, or ask the administrator."
    );
    Problem::from(Error::UnknownCaller).with_detail(&detail)
}

impl From<VerificationError> for Problem {
    fn from(error: VerificationError) -> Self {
        match error {
            VerificationError::Invalid(cause) => build_refusal(cause),
            VerificationError::KeysUnavailable => {
                let detail = "The server cannot fetch the identity provider's keys; its log says why. Nothing ran. Try again shortly.";
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "provider-unavailable", detail)
            }
        }
    }
}
