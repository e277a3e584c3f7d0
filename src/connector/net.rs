//! The rules for URLs, header names and timeouts that every HTTP client here shares.

use std::error::Error;
use std::net::IpAddr;
use std::pin::pin;
use std::time::Duration;

use http::header::HeaderName;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
use tokio::time::{Instant, timeout, timeout_at};
use url::Url;

use super::Settings;

/// Everything but RFC 3986's unreserved characters.
pub(super) const RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(crate) const FORM_MEDIA_TYPE: &str = "application/x-www-form-urlencoded";

/// Headers that control routing or message framing. Configuration may not set them.
const FRAMING_HEADERS: [&str; 4] = ["host", "content-length", "transfer-encoding", "connection"];

/// How long a reply may take to get from the socket to its caller after a deadline.
const DEADLINE_GRACE: Duration = Duration::from_millis(250);

/// Whether `host`, in URL syntax, is `localhost` or a loopback address.
pub fn is_loopback(host: &str) -> bool {
    let host = host.trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// The message of the innermost source of `error`, which is the most specific.
pub fn describe_root_cause(error: &(dyn Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| (*error).source()).last();
    let mut message = root.unwrap_or(error).to_string();
    // rustls appends a link to its manual.
    message.truncate(message.find(": https://").unwrap_or(message.len()));
    message
}

/// Returns `None` if `future` has not completed by `deadline`. A process that resumes after a
/// suspension finds the deadline passed, so it first gets time to read a reply that has arrived.
pub(super) async fn await_until<T>(
    deadline: Instant,
    future: impl Future<Output = T>,
) -> Option<T> {
    let mut future = pin!(future);
    match timeout_at(deadline, &mut future).await {
        Ok(output) => Some(output),
        Err(_) => timeout(DEADLINE_GRACE, future).await.ok(),
    }
}

pub(super) fn describe_timeout(timeout: Duration) -> String {
    format!("it did not answer within {} s", timeout.as_secs())
}

pub(super) fn parse_header_name(name: &str) -> Result<HeaderName, String> {
    HeaderName::try_from(name)
        .ok()
        .filter(|name| !FRAMING_HEADERS.contains(&name.as_str()))
        .ok_or_else(|| format!("`{name}` cannot be set as a header; remove it"))
}

/// Parses `text`, the value of the connector's `key`, as a URL to which credentials may be sent.
pub(super) fn parse_server_url(
    key: &str,
    text: &str,
    allows_query: bool,
    settings: &Settings,
) -> Result<Url, String> {
    let url = parse_http_url(key, text)?;
    let has_unused_query = !allows_query && url.query().is_some();
    if !url.username().is_empty() || url.password().is_some() || has_unused_query {
        return Err(format!("`{key}` has a name, a password or a query; use `headers` for those"));
    }
    require_encryption(key, url, settings.plain_http)
}

/// Parses `text`, the value of `key`. The error does not quote it.
pub(super) fn parse_http_url(key: &str, text: &str) -> Result<Url, String> {
    Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| format!("`{key}` is not a URL; write it as https://host/path"))
}

/// Returns `url`, the value of `key`, if it uses TLS or loopback, or if `allows_plain_http`.
pub(super) fn require_encryption(
    key: &str,
    url: Url,
    allows_plain_http: bool,
) -> Result<Url, String> {
    if url.scheme() == "http" && !url.host_str().is_some_and(is_loopback) && !allows_plain_http {
        return Err(format!(
            "`{key}` would send credentials and content to another machine unencrypted; \
             use https, or add `plain_http = true`"
        ));
    }
    Ok(url)
}
