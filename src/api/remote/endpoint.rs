//! The server's address and connections, and the requests that are sent to it.

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method, StatusCode};
use url::Url;

use super::error::{CallError, RemoteError};
use crate::connector::transport::{
    Request, Response, Transport, await_exchange, read_certificates,
};
use crate::gateway::Error;
use crate::kernel::oidc::is_secure_url;
use crate::text;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The timeout for a request that calls no external system. It spans three heartbeats of the event
/// stream.
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(16);
/// The timeout for a request that may queue behind other executions.
pub(super) const WRITE_TIMEOUT: Duration = Duration::from_mins(10);
/// It is below the server's idle timeout, so that no request is sent on a closing connection.
const MAX_IDLE_TIME: Duration = Duration::from_secs(30);

/// A request to one of the server's routes.
#[derive(Clone)]
pub(super) struct ApiRequest {
    pub method: Method,
    /// The path and the query, without a leading slash.
    pub target: String,
    pub headers: Vec<(&'static str, String)>,
    pub body: Bytes,
    /// The time for the whole exchange.
    pub timeout: Duration,
}

impl ApiRequest {
    pub fn new(method: Method, target: impl Into<String>) -> Self {
        let (headers, body) = Default::default();
        Self { method, target: target.into(), headers, body, timeout: WRITE_TIMEOUT }
    }

    pub fn post(target: impl Into<String>, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..Self::new(Method::POST, target) }
    }

    /// A request with [`READ_TIMEOUT`].
    pub fn get(target: impl Into<String>) -> Self {
        Self { timeout: READ_TIMEOUT, ..Self::new(Method::GET, target) }
    }
}

pub(super) struct Endpoint {
    pub url: Url,
    transport: Transport,
}

/// Parses the value of `--server`.
pub(in crate::api) fn parse_server_url(url: &str) -> Result<Url, RemoteError> {
    let is_valid = |url: &Url| is_secure_url(url) && url.query().or(url.fragment()).is_none();
    Url::parse(url).ok().filter(is_valid).ok_or(RemoteError::Address)
}

impl Endpoint {
    /// `ca_path` is a PEM file that replaces the system's certificates.
    pub fn new(url: &str, ca_path: Option<&Path>) -> Result<Self, RemoteError> {
        let url = parse_server_url(url)?;
        let read_ca_file = |path: &Path| {
            let name = text::show(&path.to_string_lossy());
            read_certificates(path).map_err(|cause| format!("{name} cannot be used: {cause}"))
        };
        let root_certificates =
            ca_path.map(read_ca_file).transpose().map_err(RemoteError::Setup)?;
        let transport =
            Transport::new(&url, root_certificates, CONNECT_TIMEOUT).map_err(RemoteError::Setup)?;
        Ok(Self { url, transport })
    }

    /// Sends `request` with the bearer `token`, and returns the whole response.
    pub async fn fetch(
        &self,
        request: ApiRequest,
        token: Option<&str>,
    ) -> Result<(StatusCode, Vec<u8>), CallError> {
        let (timeout, request) = (request.timeout, self.build_request(request, token)?);
        Ok(await_exchange(timeout, self.transport.fetch(request, MAX_IDLE_TIME, usize::MAX))
            .await?)
    }

    /// Like [`Self::fetch`], but it does not read the body, and its timeout ends with the head.
    pub async fn open_stream(
        &self,
        request: ApiRequest,
        token: &str,
    ) -> Result<Response, CallError> {
        let (timeout, request) = (request.timeout, self.build_request(request, Some(token))?);
        Ok(await_exchange(timeout, self.transport.send(request, MAX_IDLE_TIME)).await?)
    }

    fn build_request(&self, request: ApiRequest, token: Option<&str>) -> Result<Request, Error> {
        let to_error = |error: &dyn std::error::Error| Error::Disconnected(error.to_string());
        let to_value = |text: String| {
            HeaderValue::from_bytes(text.as_bytes()).map_err(|error| to_error(&error))
        };
        let ApiRequest { method, target, headers, body, .. } = request;
        let url = Url::parse(&format!("{}/{target}", self.url.as_str().trim_end_matches('/')));
        let mut request =
            Request { body, ..Request::new(method, url.map_err(|error| to_error(&error))?) };
        request.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        for (name, value) in headers {
            request.headers.append(name, to_value(value)?);
        }
        if let Some(token) = token {
            request.headers.insert(AUTHORIZATION, to_value(format!("Bearer {token}"))?);
        }
        Ok(request)
    }
}
