//! HTTP calls to the identity provider, and its discovery document.

use std::time::Duration;

use http::{HeaderValue, Method, StatusCode, header};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::LoginParameters;
use crate::connector::net::FORM_MEDIA_TYPE;
use crate::connector::transport::{REPLY_TOO_LARGE, Request, Transport, await_exchange};
use crate::kernel::oidc::is_secure_url;
use crate::runtime::run_blocking;
use crate::text;

const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than `READ_TIMEOUT`, because an abandoned request can consume a refresh token.
const POST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

/// The provider's metadata (OpenID Connect Discovery 1.0, section 3).
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Metadata {
    pub issuer: String,
    pub jwks_uri: String,
    pub token_endpoint: Option<String>,
    pub device_authorization_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    pub scopes_supported: Option<Vec<String>>,
}

/// Why a request to an OAuth endpoint failed. Its text is escaped.
#[derive(Debug, thiserror::Error)]
pub(super) enum EndpointError {
    /// An error response (RFC 6749, section 5.2).
    #[error("the identity provider answered `{code}`{}", description.as_ref().map_or_default(|text| format!(" ({text})")))]
    OAuth { code: String, description: Option<String> },
    #[error("the identity provider is unavailable: {0}")]
    Unavailable(String),
}

pub(super) struct ProviderClient {
    issuer: Url,
}

impl ProviderClient {
    pub fn new(issuer: &str) -> Result<Self, String> {
        let issuer = Url::parse(issuer).ok().filter(is_secure_url);
        Ok(Self { issuer: issuer.ok_or("the issuer is not an https:// URL")? })
    }

    /// Fetches the metadata, and checks that its issuer is this one, except for a trailing slash.
    pub async fn discover(&self, issuer: &str) -> Result<Metadata, String> {
        let issuer = issuer.trim_end_matches('/');
        let metadata: Metadata =
            self.fetch_json(&format!("{issuer}/.well-known/openid-configuration")).await?;
        if metadata.issuer.trim_end_matches('/') != issuer {
            let actual = show_excerpt(&metadata.issuer);
            return Err(format!(
                "its discovery document has the issuer `{actual}`; set `issuer` to that"
            ));
        }
        Ok(metadata)
    }

    pub async fn fetch_json<T: DeserializeOwned>(&self, url: &str) -> Result<T, String> {
        let (status, body) =
            send(Request::new(Method::GET, self.parse_endpoint(url)?), READ_TIMEOUT).await?;
        let url = show_excerpt(url);
        if !status.is_success() {
            return Err(format!("{url} answered {status}"));
        }
        serde_json::from_value(body).map_err(|_| format!("{url} did not return the expected JSON"))
    }

    /// Posts `fields` with the client's id, and returns the body of a successful response.
    pub async fn post_form(
        &self,
        url: &str,
        client: &LoginParameters,
        fields: &[(&str, &str)],
    ) -> Result<Value, EndpointError> {
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("client_id", &client.client_id)
            .extend_pairs(client.client_secret.iter().map(|secret| ("client_secret", secret)))
            .extend_pairs(fields)
            .finish();
        let url = self.parse_endpoint(url).map_err(EndpointError::Unavailable)?;
        let mut request = Request { body: form.into(), ..Request::new(Method::POST, url) };
        request.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(FORM_MEDIA_TYPE));
        let (status, body) =
            send(request, POST_TIMEOUT).await.map_err(EndpointError::Unavailable)?;
        let get_text = |name| body.get(name).and_then(Value::as_str).map(show_excerpt);
        // Providers differ in the status of `authorization_pending`: 400, 403 or 428.
        match get_text("error").filter(|_| !status.is_server_error()) {
            Some(code) => {
                Err(EndpointError::OAuth { code, description: get_text("error_description") })
            }
            None if status.is_success() => Ok(body),
            None => Err(EndpointError::Unavailable(format!("it answered {status}"))),
        }
    }

    /// An endpoint may use `http://` only if the issuer does, and both are on loopback.
    fn parse_endpoint(&self, url: &str) -> Result<Url, String> {
        let is_allowed = |url: &Url| {
            is_secure_url(url) && (url.scheme() == "https" || self.issuer.scheme() == "http")
        };
        let endpoint = Url::parse(url).ok().filter(is_allowed);
        endpoint.ok_or_else(|| format!("its endpoint {} is not an https:// URL", show_excerpt(url)))
    }
}

/// Returns the status and the body, which is null unless it is JSON.
async fn send(mut request: Request, timeout: Duration) -> Result<(StatusCode, Value), String> {
    request.headers.insert(header::ACCEPT, HeaderValue::from_static("application/json"));
    // Each endpoint may be on another server. Building a transport reads certificates from disk.
    let url = request.url.clone();
    let transport = run_blocking(move || Transport::new(&url, None, timeout));
    let transport = transport.await.map_err(|error| error.to_string())??;
    let exchange = transport.fetch(request, Duration::ZERO, MAX_RESPONSE_BYTES);
    match await_exchange(timeout, exchange).await.map_err(|error| error.to_string()) {
        Ok((status, body)) => Ok((status, serde_json::from_slice(&body).unwrap_or_default())),
        Err(cause) if cause == REPLY_TOO_LARGE => Err("its response is larger than 1 MiB".into()),
        Err(cause) => Err(show_excerpt(&cause)),
    }
}

/// Truncates and escapes a provider's text.
pub(super) fn show_excerpt(value: &str) -> String {
    text::show(&value.chars().take(500).collect::<String>())
}
