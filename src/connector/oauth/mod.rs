//! Access tokens from OAuth 2.0's client credentials grant. A token is kept only in memory.

mod settings;
mod token;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use http::header::AUTHORIZATION;
use tokio::sync::OnceCell;
use url::Url;

pub(super) use self::settings::OAuthSettings;
use self::token::AccessToken;
use super::Settings;
use super::client::{HttpClient, ThrottleKey, TransportError};
use super::endpoint::build_http_client;
use super::net::{self, await_until, describe_timeout};
use super::redaction::{RotatingSecrets, Secrets};
use super::secret::SettingMap;
use crate::connector::transport::{Request, Response};
use crate::runtime::run_blocking;

const MAX_REPLY_BYTES: usize = 1 << 20;
/// After a token request fails, calls get its error for this long and send no other.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Fetches, caches and renews the access token of one connector.
pub(super) struct TokenSource {
    url: Url,
    oauth: OAuthSettings,
    settings: Arc<Settings>,
    workspace: Arc<Path>,
    client: OnceCell<HttpClient>,
    /// The client secret and the recent tokens, for redaction.
    pub secrets: Arc<RotatingSecrets>,
    token: parking_lot::Mutex<Option<Arc<AccessToken>>>,
    /// The cause and the time of the latest request's failure. The lock is held during a token
    /// request, so only one is in flight.
    last_failure: tokio::sync::Mutex<Option<(String, Instant)>>,
}

impl TokenSource {
    /// Validates `oauth`, which is part of `settings`. It sends no request and reads no credential.
    pub fn new(
        oauth: &OAuthSettings,
        settings: Arc<Settings>,
        workspace: Arc<Path>,
    ) -> Result<Self, String> {
        oauth.check()?;
        if let Some(name) = settings.headers.keys().find(|name| AUTHORIZATION == name.as_str()) {
            return Err(format!("`headers.{name}` is set by `[oauth]`; remove one of them"));
        }
        Ok(Self {
            url: net::parse_server_url("oauth.token_url", &oauth.token_url, true, &settings)?,
            oauth: oauth.clone(),
            // A call that carries a token has this long for its reply, after any handshake.
            secrets: Arc::new(RotatingSecrets::new(settings.timeout() * 2)),
            settings,
            workspace,
            client: OnceCell::new(),
            token: Default::default(),
            last_failure: Default::default(),
        })
    }

    fn get_valid_token(&self) -> Option<Arc<AccessToken>> {
        self.token.lock().clone().filter(|token| token.is_valid())
    }

    /// Returns the cached token, or a new one if its renewal is due. While another call renews it,
    /// or if the renewal fails, a token that is still valid is used.
    async fn get_token(&self) -> Result<Arc<AccessToken>, String> {
        let mut last_failure = match self.get_valid_token() {
            Some(token) if !token.is_renewal_due() => return Ok(token),
            Some(token) => match self.last_failure.try_lock() {
                Ok(guard) => guard,
                Err(_) => return Ok(token),
            },
            None => self.last_failure.lock().await,
        };
        if let Some(token) = self.get_valid_token().filter(|token| !token.is_renewal_due()) {
            return Ok(token);
        }
        if let Some((cause, failed_at)) = &*last_failure
            && failed_at.elapsed() < RETRY_DELAY
        {
            return self.get_valid_token().ok_or_else(|| cause.clone());
        }
        let result = Box::pin(self.request_token()).await.map(Arc::new);
        match result.map_err(|cause| format!("`oauth.token_url` gave no token: {cause}")) {
            Ok(token) => {
                (*self.token.lock(), *last_failure) = (Some(token.clone()), None);
                Ok(token)
            }
            Err(cause) => {
                *last_failure = Some((cause.clone(), Instant::now()));
                self.get_valid_token().ok_or(cause)
            }
        }
    }

    async fn request_token(&self) -> Result<AccessToken, String> {
        let build_client =
            || build_http_client(self.url.clone(), self.settings.clone(), self.workspace.clone());
        let client = self.client.get_or_try_init(build_client).await?;
        let request = self.build_request().await?;
        let (requested_at, timeout) = (Instant::now(), self.settings.timeout());
        let exchange = async {
            let response = client.send_read(request, ThrottleKey::new(())).await;
            let mut response = response.map_err(|error| error.to_string())?;
            let body = response.read_body(MAX_REPLY_BYTES).await?;
            AccessToken::parse(response.status, &body, requested_at, &self.secrets)
        };
        let result = await_until((requested_at + timeout).into(), exchange).await;
        result.unwrap_or_else(|| Err(describe_timeout(timeout)))
    }

    /// Reads the client secret for each token request, so that a rotated one needs no restart.
    async fn build_request(&self) -> Result<Request, String> {
        let source = SettingMap::from([(String::new(), self.oauth.client_secret.clone())]);
        let workspace = self.workspace.clone();
        let values = run_blocking(move || Secrets::read(&source, &workspace)).await;
        let values = values.map_err(|error| error.to_string())??;
        let secret = values.expose().next().map_or("", |(_, secret)| secret);
        self.secrets.add(secret);
        self.secrets.add(&self.oauth.encode_basic_login(secret));
        self.oauth.build_token_request(self.url.clone(), secret)
    }
}

/// Calls `send` once, with a token from `source` if there is one. A 401 invalidates that token.
pub(super) async fn send_once<F: Future<Output = Result<Response, TransportError>>>(
    source: Option<&TokenSource>,
    mut request: Request,
    send: impl FnOnce(Request) -> F,
) -> Result<Response, TransportError> {
    let Some(source) = source else { return send(request).await };
    let token = source.get_token().await.map_err(TransportError::NotSent)?;
    request.headers.insert(AUTHORIZATION, token.header.clone());
    let response = send(request).await?;
    if response.status == StatusCode::UNAUTHORIZED {
        token.invalidate();
    }
    Ok(response)
}

/// Like [`send_once`], but after a 401 it sends the idempotent `request` again with a new token.
pub(super) async fn send_read<F: Future<Output = Result<Response, TransportError>>>(
    source: Option<&TokenSource>,
    request: Request,
    send: impl Fn(Request) -> F,
) -> Result<Response, TransportError> {
    let copy = source.map(|_| request.clone());
    let response = send_once(source, request, &send).await?;
    match copy.filter(|_| response.status == StatusCode::UNAUTHORIZED) {
        Some(copy) => send_once(source, copy, &send).await,
        None => Ok(response),
    }
}
