//! A connector's server: its URL, its credentials and its HTTP client.

use std::path::Path;
use std::sync::Arc;

use http::header::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_rustls::rustls::RootCertStore;
use url::Url;

use super::client::HttpClient;
use super::net::{parse_header_name, parse_server_url};
use super::oauth::TokenSource;
use super::redaction::Secrets;
use super::secret::{SecretValues, Setting};
use super::transport::{self, Transport};
use super::{Kind, Settings};
use crate::runtime::run_blocking;

/// A server's URL, with its credentials and its HTTP client.
pub(super) struct Endpoint {
    pub url: Url,
    /// `None` if the connector has no `[oauth]`.
    pub token_source: Option<Arc<TokenSource>>,
    settings: Arc<Settings>,
    workspace: Arc<Path>,
    client: OnceCell<Arc<HttpClient>>,
    /// The latest credentials, and the values that they were built from.
    cached_credentials: Mutex<Option<(SecretValues, Credentials)>>,
}

/// A connector's `headers`, with the patterns that redact their credentials from a reply.
#[derive(Clone)]
pub(super) struct Credentials {
    pub headers: HeaderMap,
    pub secrets: Arc<Secrets>,
}

impl Credentials {
    fn new(secrets: Secrets) -> Result<Self, String> {
        let build_header = |(name, value)| {
            let mut value = HeaderValue::from_str(value)
                .map_err(|_| format!("the value of the header `{name}` is not one line of text"))?;
            value.set_sensitive(true);
            Ok((parse_header_name(name)?, value))
        };
        let headers = secrets.expose().map(build_header).collect::<Result<_, String>>()?;
        Ok(Self { headers, secrets: secrets.into() })
    }
}

impl Endpoint {
    pub fn new(url: &str, settings: &Settings, workspace: &Path) -> Result<Self, String> {
        // An HTTP operation has a `query` of its own. An MCP endpoint is the whole URL.
        let url = parse_server_url("url", url, settings.kind == Kind::Mcp, settings)?;
        for (name, setting) in &settings.headers {
            if parse_header_name(name)? == "authorization" && matches!(setting, Setting::Plain(_)) {
                return Err(format!(
                    "`headers.{name}` holds a credential; name it as {{ env = \"NAME\" }} or {{ file = \"PATH\" }}"
                ));
            }
        }
        let (settings, workspace) = (Arc::new(settings.clone()), Arc::<Path>::from(workspace));
        let create_source = |oauth| TokenSource::new(oauth, settings.clone(), workspace.clone());
        Ok(Self {
            url,
            token_source: settings.oauth.as_ref().map(create_source).transpose()?.map(Arc::new),
            settings,
            workspace,
            client: OnceCell::new(),
            cached_credentials: Mutex::default(),
        })
    }

    pub fn uses_oauth(&self) -> bool {
        self.token_source.is_some()
    }

    /// Reads the credentials for each request, so that a rotated one needs no restart.
    pub async fn read_credentials(&self) -> Result<Credentials, String> {
        let headers = &self.settings.headers;
        let values = if headers.values().any(|setting| matches!(setting, Setting::File { .. })) {
            let (settings, workspace) = (self.settings.clone(), self.workspace.clone());
            let values = run_blocking(move || SecretValues::read(&settings.headers, &workspace));
            values.await.map_err(|error| error.to_string())??
        } else {
            SecretValues::read(headers, &self.workspace)?
        };
        let mut cached = self.cached_credentials.lock();
        if let Some((_, credentials)) = cached.as_ref().filter(|(old, _)| *old == values) {
            return Ok(credentials.clone());
        }
        let rotating = self.token_source.as_ref().map(|source| source.secrets.clone());
        let credentials = Credentials::new(Secrets::new(headers, &values, rotating))?;
        *cached = Some((values, credentials.clone()));
        Ok(credentials)
    }

    /// Builds the client on first use, which reads certificates from disk.
    pub async fn get_client(&self) -> Result<&Arc<HttpClient>, String> {
        let build = || async {
            let (url, settings, workspace) =
                (self.url.clone(), self.settings.clone(), self.workspace.clone());
            build_http_client(url, settings, workspace).await.map(Arc::new)
        };
        self.client.get_or_try_init(build).await
    }
}

/// Builds the client for `url` on the blocking pool, since that reads certificates from disk.
pub(super) async fn build_http_client(
    url: Url,
    settings: Arc<Settings>,
    workspace: Arc<Path>,
) -> Result<HttpClient, String> {
    let client = run_blocking(move || build_http_client_blocking(&url, &settings, &workspace));
    client.await.map_err(|error| error.to_string())?
}

/// Reads the PEM bundle `file`, whose path is relative to `workspace`.
pub(super) fn read_certificates(workspace: &Path, file: &Path) -> Result<RootCertStore, String> {
    transport::read_certificates(&workspace.join(file))
        .map_err(|cause| format!("`{}` cannot be read: {cause}", file.display()))
}

fn build_http_client_blocking(
    url: &Url,
    settings: &Settings,
    workspace: &Path,
) -> Result<HttpClient, String> {
    let trusted =
        settings.ca_file.as_ref().map(|file| read_certificates(workspace, file)).transpose()?;
    let timeout = settings.timeout();
    Ok(HttpClient::new(Transport::new(url, trusted, timeout / 2)?, timeout))
}
