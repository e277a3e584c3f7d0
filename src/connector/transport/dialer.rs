//! Opens streams to a server: directly or through a proxy, and with or without TLS.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT, ACCEPT_ENCODING, HOST, PROXY_AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto::ring};
use tower::{BoxError, ServiceExt};
use url::{Position, Url};

use super::connection::Socket;
use crate::connector::net::{describe_root_cause, is_loopback};

const USER_AGENT_VALUE: HeaderValue =
    HeaderValue::from_static(concat!("countersign/", env!("CARGO_PKG_VERSION")));
/// The idle time before a TCP keep-alive probe, and between two probes.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);
const KEEPALIVE_PROBE_COUNT: u32 = 3;
/// How long sent bytes may stay unacknowledged.
#[cfg(target_os = "linux")]
const TCP_USER_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) trait ReadWrite: hyper::rt::Read + hyper::rt::Write + Unpin + Send {}

impl<T: hyper::rt::Read + hyper::rt::Write + Unpin + Send> ReadWrite for T {}

pub(super) type Stream = Box<dyn ReadWrite>;

/// What every request on a dialer's streams has in common.
pub(super) struct RequestDefaults {
    /// The server's origin if a proxy forwards each request, and otherwise empty.
    target_prefix: String,
    /// A request's own header takes precedence.
    default_headers: Vec<(HeaderName, HeaderValue)>,
}

impl RequestDefaults {
    pub fn build_request<B>(
        &self,
        method: Method,
        url: &Url,
        mut headers: HeaderMap,
        body: B,
    ) -> http::Result<http::Request<B>> {
        for (name, value) in &self.default_headers {
            headers.entry(name).or_insert_with(|| value.clone());
        }
        let target = [&self.target_prefix, &url[Position::BeforePath..Position::AfterQuery]];
        let mut request =
            http::Request::builder().method(method).uri(target.concat()).body(body)?;
        *request.headers_mut() = headers;
        Ok(request)
    }
}

#[derive(Clone)]
pub(super) struct Dialer {
    origin: Uri,
    proxy: Option<Intercept>,
    defaults: Arc<RequestDefaults>,
    tcp: HttpConnector,
    tls: Arc<ClientConfig>,
    timeout: Duration,
}

impl Dialer {
    pub fn new(
        url: &Url,
        root_certificates: Option<RootCertStore>,
        timeout: Duration,
    ) -> Result<Self, String> {
        let is_local = url.host_str().is_some_and(is_loopback);
        let proxies = if is_local { Matcher::builder().build_lossy() } else { Matcher::from_env() };
        Self::with_proxies(url, root_certificates, timeout, &proxies)
            .map_err(|error| describe_root_cause(&*error))
    }

    pub fn with_proxies(
        url: &Url,
        root_certificates: Option<RootCertStore>,
        timeout: Duration,
        proxies: &Matcher,
    ) -> Result<Self, BoxError> {
        let origin_text = url.origin().ascii_serialization();
        let origin = Uri::try_from(&origin_text)?;
        let proxy = proxies.intercept(&origin);
        let forward_proxy = proxy.as_ref().filter(|_| !is_https(&origin));
        let mut default_headers = vec![
            (HOST, url[Position::BeforeHost..Position::AfterPort].try_into()?),
            (ACCEPT, HeaderValue::from_static("*/*")),
            // Servers weaken or alter an ETag when they compress, and it then fails `If-Match`.
            (ACCEPT_ENCODING, HeaderValue::from_static("identity")),
            (USER_AGENT, USER_AGENT_VALUE),
        ];
        let credentials = forward_proxy.and_then(Intercept::basic_auth);
        default_headers
            .extend(credentials.map(|credentials| (PROXY_AUTHORIZATION, credentials.clone())));
        let target_prefix = forward_proxy.map_or_default(|_| origin_text);
        // Reading the system's certificates is slow, and fails where there are none.
        let uses_tls =
            is_https(&origin) || forward_proxy.is_some_and(|proxy| is_https(proxy.uri()));
        let tls =
            build_tls_config(root_certificates.or_else(|| (!uses_tls).then(RootCertStore::empty)))?;
        let defaults = Arc::new(RequestDefaults { target_prefix, default_headers });
        Ok(Self {
            origin,
            proxy,
            defaults,
            tcp: build_tcp_connector(timeout),
            tls: tls.into(),
            timeout,
        })
    }

    pub async fn dial(&self) -> Result<Box<Socket>, String> {
        let connect = async { Socket::new(self.open_stream().await?, self.defaults.clone()).await };
        match tokio::time::timeout(self.timeout, connect).await {
            Ok(result) => result.map_err(|error| describe_root_cause(&*error)),
            Err(_) => Err("the connection attempt timed out".into()),
        }
    }

    async fn open_stream(&self) -> Result<Stream, BoxError> {
        let direct = HttpsConnector::from((self.tcp.clone(), self.tls.clone()));
        Ok(match &self.proxy {
            None => Box::new(direct.oneshot(self.origin.clone()).await?),
            Some(proxy) if !is_https(&self.origin) => {
                Box::new(direct.oneshot(proxy.uri().clone()).await?)
            }
            Some(proxy) => {
                let mut headers = HeaderMap::from_iter([(USER_AGENT, USER_AGENT_VALUE)]);
                headers.extend(
                    proxy
                        .basic_auth()
                        .map(|credentials| (PROXY_AUTHORIZATION, credentials.clone())),
                );
                let tunnel = Tunnel::new(proxy.uri().clone(), direct).with_headers(headers);
                let tunneled = HttpsConnector::from((tunnel, self.tls.clone()));
                Box::new(tunneled.oneshot(self.origin.clone()).await?)
            }
        })
    }
}

fn is_https(uri: &Uri) -> bool {
    uri.scheme_str() == Some("https")
}

/// Creates a connector that divides `timeout` among a name's addresses.
fn build_tcp_connector(timeout: Duration) -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(Some(timeout));
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE_INTERVAL));
    tcp.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
    tcp.set_keepalive_retries(Some(KEEPALIVE_PROBE_COUNT));
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(TCP_USER_TIMEOUT));
    tcp
}

/// Without `root_certificates`, the configuration uses the system's certificates.
fn build_tls_config(root_certificates: Option<RootCertStore>) -> Result<ClientConfig, BoxError> {
    #[expect(deprecated, reason = "ring builds with a C compiler alone")]
    let builder = ClientConfig::builder_with_provider(Arc::new(ring::default_provider()))
        .with_safe_default_protocol_versions()?;
    let builder = match root_certificates {
        Some(roots) => builder.with_root_certificates(roots),
        None => builder.with_platform_verifier()?,
    };
    let mut config = builder.with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

/// Reads the PEM bundle at `path`. The error does not name it.
pub(crate) fn read_certificates(path: &Path) -> Result<RootCertStore, String> {
    let read = || {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(&std::fs::read(path)?) {
            roots.add(certificate?)?;
        }
        if roots.is_empty() { Err("it has no PEM certificate".into()) } else { Ok(roots) }
    };
    read().map_err(|error: BoxError| error.to_string())
}
