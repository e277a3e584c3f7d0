//! Supplies a signed-in person's current ID token, and renews it with their refresh token.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;

use super::provider::{EndpointError, ProviderClient};
use super::session_file::{SessionData, SessionFile, StoredIdToken, read_clock};
use crate::runtime::{block_on, run_blocking, run_in_context};
use crate::text;

/// The minimum interval between attempts after a renewal that failed or did not help.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum SessionError {
    /// The session has ended, and only `login` can restore access.
    #[error("the sign-in has ended, because {0}")]
    Ended(String),
    #[error("the sign-in cannot be renewed now: {0}")]
    Unavailable(String),
}

impl From<io::Error> for SessionError {
    fn from(error: io::Error) -> Self {
        Self::Unavailable(format!("its file cannot be used: {}", text::show(&error.to_string())))
    }
}

/// A person's sign-in. The session file is read for each call, so `login`, `logout` and renewals in
/// other processes take effect at once.
pub(crate) struct LoginSession {
    file: SessionFile,
    /// The subject at the time of construction. A later `login` as someone else does not change who
    /// is calling.
    subject: String,
    /// The last failed renewal: the ID token that it was to replace, its time and its error.
    last_failure: Mutex<Option<(String, Instant, SessionError)>>,
    last_refusal: Mutex<Option<Instant>>,
}

impl LoginSession {
    pub fn new(file: SessionFile, data: &SessionData) -> Arc<Self> {
        let (last_failure, last_refusal) = Default::default();
        Arc::new(Self { file, subject: data.id_token.subject.clone(), last_failure, last_refusal })
    }

    /// Returns an unexpired ID token. If a renewal fails, the current one is used until it expires.
    pub async fn get_token(self: &Arc<Self>) -> Result<String, SessionError> {
        let id_token = self.read_data()?.id_token;
        if read_clock() < id_token.renews {
            return Ok(id_token.encoded);
        }
        match self.renew(&id_token.encoded).await {
            Err(_) if read_clock() < id_token.expires => Ok(id_token.encoded),
            result => result,
        }
    }

    /// Returns a replacement for a token that the server has refused, as it does when the token's
    /// signing key is withdrawn.
    pub async fn replace_refused_token(self: &Arc<Self>, refused_token: &str) -> Option<String> {
        let current_token = self.read_data().ok()?.id_token.encoded;
        if current_token != refused_token {
            return Some(current_token);
        }
        {
            let mut last_refusal = self.last_refusal.lock();
            if last_refusal.is_some_and(|time| time.elapsed() < RETRY_INTERVAL) {
                return None;
            }
            *last_refusal = Some(Instant::now());
        }
        self.renew(refused_token).await.ok()
    }

    fn read_data(&self) -> Result<SessionData, SessionError> {
        let data = self.file.read()?.filter(|data| data.id_token.subject == self.subject);
        data.ok_or_else(|| SessionError::Ended("of `logout`, or another person's `login`".into()))
    }

    /// It runs on the blocking pool, so cancelling the caller cannot lose a rotated refresh token.
    async fn renew(self: &Arc<Self>, old_token: &str) -> Result<String, SessionError> {
        let (session, old_token) = (self.clone(), old_token.to_owned());
        run_blocking(move || session.renew_under_lock(old_token)).await?
    }

    /// A provider that rotates refresh tokens ends the session if one is used twice, so processes
    /// renew under a lock, and first check whether another has done so.
    fn renew_under_lock(&self, old_token: String) -> Result<String, SessionError> {
        let locked_file = self.file.lock()?;
        let mut data = self.read_data()?;
        if data.id_token.encoded != old_token {
            return Ok(data.id_token.encoded);
        }
        if let Some((token, time, error)) = &*self.last_failure.lock()
            && *token == old_token
            && time.elapsed() < RETRY_INTERVAL
        {
            return Err(error.clone());
        }
        let old_refresh_token = data.refresh_token.clone();
        let result = block_on(run_in_context(refresh_tokens(&mut data)))?;
        if result.is_ok() || data.refresh_token != old_refresh_token {
            locked_file.write(&data)?;
        }
        *self.last_failure.lock() =
            result.clone().err().map(|error| (old_token, Instant::now(), error));
        result.map(|()| data.id_token.encoded)
    }
}

/// Updates `data` with the refresh token grant (OpenID Connect Core 1.0, section 12).
async fn refresh_tokens(data: &mut SessionData) -> Result<(), SessionError> {
    let create_ended_error = |cause: &str| SessionError::Ended(cause.into());
    let refresh_token = (data.refresh_token.clone())
        .ok_or_else(|| create_ended_error("the identity provider issued no refresh token"))?;
    let client = ProviderClient::new(&data.parameters.issuer).map_err(SessionError::Unavailable)?;
    // Without `scope`, some providers omit the ID token or its groups. One that granted fewer scopes
    // than were requested rejects it.
    let fields = [
        ("grant_type", "refresh_token"),
        ("refresh_token", &refresh_token),
        ("scope", &data.scope),
    ];
    let mut result = client.post_form(&data.token_endpoint, &data.parameters, &fields).await;
    if matches!(&result, Err(EndpointError::OAuth { code, .. }) if code == "invalid_scope") {
        let [fields @ .., _] = &fields;
        result = client.post_form(&data.token_endpoint, &data.parameters, fields).await;
    }
    let response = result.map_err(|error| match &error {
        EndpointError::OAuth { code, .. } if code == "invalid_grant" => {
            SessionError::Ended(error.to_string())
        }
        _ => SessionError::Unavailable(error.to_string()),
    })?;
    if let Some(rotated_token) = response.get("refresh_token").and_then(Value::as_str) {
        data.refresh_token = Some(rotated_token.into());
    }
    let id_token = StoredIdToken::parse(&response, data.parameters.max_token_seconds);
    data.id_token =
        (id_token.filter(|token| token.subject == data.id_token.subject)).ok_or_else(|| {
            create_ended_error("the identity provider's refresh returned no ID token for you")
        })?;
    Ok(())
}

impl SessionData {
    /// Asks the provider to revoke the refresh token (RFC 7009), if there is one.
    pub async fn revoke_refresh_token(&self) -> Result<(), String> {
        let Some(token) = &self.refresh_token else { return Ok(()) };
        let endpoint = self.revocation_endpoint.as_ref();
        let endpoint = endpoint.ok_or("the identity provider has no revocation endpoint")?;
        let client = ProviderClient::new(&self.parameters.issuer)?;
        let fields = [("token", token.as_str()), ("token_type_hint", "refresh_token")];
        let result = client.post_form(endpoint, &self.parameters, &fields).await;
        result.map(drop).map_err(|error| error.to_string())
    }
}
