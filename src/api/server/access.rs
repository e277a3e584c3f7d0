//! Authenticates bearer tokens. `tokens.toml` is checked for each request, and again before a long
//! poll or a stream sends data. An ID token is verified once, in `sign_in`, and then has a session.

mod sign_in;

use std::collections::HashMap;
use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode, header};
use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use self::sign_in::VerifiedSignIn;
use super::limits::{CallerQuota, Pool};
use super::mcp_calls::OpenCalls;
use super::problem::Problem;
use crate::api::oidc::KeySet;
use crate::gateway::{Config, Error, Gateway, Local};
use crate::kernel::{Channel, Digest, Timestamp};
use crate::workspace::{Token, Tokens, Workspace};

pub(super) struct Authenticator {
    pub gateway: Gateway,
    pub workspace: Workspace,
    pub agents: Pool,
    pub people: Pool,
    state: Mutex<AuthenticatorState>,
}

struct AuthenticatorState {
    tokens: Tokens,
    /// The configuration as of the last revalidation, up to 100 ms old, which avoids checking its
    /// files for each request. It is used only for routing and early rejection; the gateway
    /// authorizes against the current files.
    config: Arc<Config>,
    sessions: HashMap<Digest, Arc<Session>>,
    quotas: HashMap<(String, bool), Arc<CallerQuota>>,
    /// The keys of the configured issuer, once an ID token has been presented.
    key_set: Option<Arc<KeySet>>,
}

/// The state of one authenticated token, shared by its requests.
pub(super) struct Session {
    /// For an ID token, a record that is not stored.
    pub token: Token,
    sign_in: Option<VerifiedSignIn>,
    pub token_id: String,
    pub tenant: String,
    pub http: Local,
    pub mcp: Local,
    pub quota: Arc<CallerQuota>,
    pub mcp_calls: OpenCalls,
    /// Cancelled when the token expires or is revoked, or its principal is removed or changes
    /// tenant.
    pub invalidated: CancellationToken,
}

impl Session {
    /// Whether the token is unexpired, and neither it nor its account is revoked in `tokens`.
    fn is_valid(&self, tokens: &HashMap<Digest, Token>, config: &Config, now: Timestamp) -> bool {
        let token = &self.token;
        token.is_valid_at(now)
            && match &self.sign_in {
                Some(_) => (token.account.and_then(|hash| tokens.get(&hash)))
                    .is_some_and(|account| account.revoked.is_none()),
                None => {
                    tokens.get(&token.hash) == Some(token)
                        && token.has_active_account(tokens, config.oidc.as_deref(), now)
                }
            }
    }
}

impl Authenticator {
    pub fn new(gateway: Gateway, workspace: &Workspace, tokens: Tokens) -> Self {
        let (sessions, quotas, key_set) = Default::default();
        let state =
            AuthenticatorState { tokens, config: gateway.config(), sessions, quotas, key_set };
        let workspace = workspace.clone_without_session();
        Self { gateway, workspace, agents: Pool::new(), people: Pool::new(), state: state.into() }
    }

    /// The cached configuration, which is up to 100 ms old.
    pub fn config(&self) -> Arc<Config> {
        self.lock_state().config.clone()
    }

    /// `is_login` lets an ID token replace a revoked account.
    pub async fn authenticate(
        &self,
        headers: &HeaderMap,
        is_login: bool,
    ) -> Result<Arc<Session>, Problem> {
        let secret = parse_bearer_token(headers).ok_or(Error::UnknownCaller)?;
        let hash = Token::hash_secret(secret.as_bytes());
        match self.find_session(hash)? {
            Some(session) => Ok(session),
            // A JWT has dots, and a static token has none.
            None if secret.contains('.') => Box::pin(self.sign_in(secret, hash, is_login)).await,
            None => Err(Error::UnknownCaller.into()),
        }
    }

    /// Returns the valid session of the token `hash`, and opens one if it is a static token.
    fn find_session(&self, hash: Digest) -> Result<Option<Arc<Session>>, Problem> {
        let state = &mut *self.lock_state();
        state.tokens.require_contact()?;
        self.gateway.require_in_force()?;
        let tokens = state.tokens.get_current().map_err(|_| build_tokens_error())?;
        let now = self.gateway.now();
        if let Some(session) = state.sessions.get(&hash)
            && session.is_valid(tokens, &state.config, now)
        {
            return Ok(Some(session.clone()));
        }
        let token =
            tokens.get(&hash).filter(|token| token.is_valid_at(now) && token.sign_in.is_none());
        let Some(token) = token else { return Ok(None) };
        let config = self.gateway.config();
        if !token.matches(&config.directory) {
            self.gateway.require_in_force()?;
            return Ok(None);
        }
        if !token.has_active_account(tokens, config.oidc.as_deref(), now) {
            let detail = "This token is suspended, because its person has not signed in recently. Nothing ran. It works again once they use the console or run `countersign login`.";
            return Err(Problem::from(Error::UnknownCaller).with_detail(detail));
        }
        let token = token.clone();
        state.config = config;
        self.open_session(state, token, None).map(Some)
    }

    fn open_session(
        &self,
        state: &mut AuthenticatorState,
        token: Token,
        sign_in: Option<VerifiedSignIn>,
    ) -> Result<Arc<Session>, Problem> {
        let pool = if token.agent { &self.agents } else { &self.people };
        let quota = state.quotas.entry((token.principal.clone(), token.agent));
        let session = Arc::new(Session {
            token_id: token.id(),
            tenant: token.tenant.clone().ok_or(Error::UnknownCaller)?,
            http: self.gateway.client(&token.principal, Channel::Http)?,
            mcp: self.gateway.client(&token.principal, Channel::Mcp)?,
            quota: quota.or_insert_with(|| Arc::new(pool.create_quota())).clone(),
            mcp_calls: OpenCalls::default(),
            invalidated: CancellationToken::new(),
            token,
            sign_in,
        });
        let replaced = state.sessions.insert(session.token.hash, session.clone());
        replaced.inspect(|replaced| replaced.invalidated.cancel());
        Ok(session)
    }

    /// Whether `session` is still valid according to the current `tokens.toml`.
    pub fn is_valid(&self, session: &Session) -> bool {
        let AuthenticatorState { tokens, config, .. } = &mut *self.lock_state();
        !session.invalidated.is_cancelled()
            && tokens
                .get_current()
                .is_ok_and(|tokens| session.is_valid(tokens, config, self.gateway.now()))
    }

    /// Cancels the sessions that are no longer valid, and refreshes the cached configuration.
    pub fn revalidate_sessions(&self) {
        // `config` is read under the lock, so it is at least as recent as every session.
        let AuthenticatorState { tokens, sessions, config, key_set, .. } = &mut *self.lock_state();
        *config = self.gateway.config();
        if sessions.is_empty() {
            return;
        }
        let (tokens, now) = (tokens.get_current().ok(), self.gateway.now());
        let invalid = sessions.extract_if(|_, session| {
            !session.token.matches(&config.directory)
                || !tokens.is_some_and(|tokens| session.is_valid(tokens, config, now))
                || (session.sign_in.as_ref())
                    .is_some_and(|sign_in| !sign_in.is_current(config, key_set.as_deref()))
        });
        invalid.for_each(|(_, session)| session.invalidated.cancel());
        if let Some(key_set) = key_set.clone().filter(|key_set| key_set.is_stale())
            && sessions.values().any(|session| session.sign_in.is_some())
        {
            tokio::spawn(async move { key_set.refresh().await });
        }
    }

    fn lock_state(&self) -> MutexGuard<'_, AuthenticatorState> {
        self.state.lock()
    }
}

pub(super) fn build_tokens_error() -> Problem {
    let detail = "The server's tokens.toml does not load, so no caller can be authenticated. Nothing ran. Ask its administrator.";
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, "tokens", detail)
}

fn parse_bearer_token(headers: &HeaderMap) -> Option<&str> {
    let mut values = headers.get_all(header::AUTHORIZATION).iter();
    let (scheme, token) = values.next()?.to_str().ok()?.split_once(' ')?;
    (scheme.eq_ignore_ascii_case("bearer") && values.next().is_none()).then_some(token.trim())
}
