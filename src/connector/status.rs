//! What an HTTP status code proves about a write, by RFC 9110 and RFC 6585.

use std::time::{Duration, SystemTime};

use http::StatusCode;
use http::header::{DATE, HeaderMap, RETRY_AFTER};

/// A longer `Retry-After` is clamped to this value, so that one reply cannot defer a request
/// indefinitely.
const MAX_RETRY_AFTER: Duration = Duration::from_hours(24);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StatusClass {
    /// The request was processed.
    Success,
    /// The request was not applied, because of the resource's state.
    Conflict,
    /// The request was not applied.
    Refused,
    /// The request was not processed, and may be sent again on a new connection.
    Resendable,
    /// The request ended with an error, and may have been partly applied.
    Errored,
    /// The request may have been applied, or may still be.
    Unknown,
}

pub(super) fn classify_status(status: StatusCode) -> StatusClass {
    match status.as_u16() {
        200..=299 | 303 => StatusClass::Success,
        409 | 412 => StatusClass::Conflict,
        408 | 421 | 425 => StatusClass::Resendable,
        // Frameworks negotiate the reply's format (406) after the handler has run, and a
        // Countersign gateway reports its own `errored` as 424.
        406 | 424 | 500 | 506..=508 => StatusClass::Errored,
        // A proxy's code for a request that it abandoned.
        499 => StatusClass::Unknown,
        307 | 308 | 400..=498 | 501 | 505 | 511 => StatusClass::Refused,
        // Applications send 301 and 302 both after a write and in place of one. A proxy sends 502,
        // 503 and 504 while the origin may still be working.
        _ => StatusClass::Unknown,
    }
}

/// The delay that an error reply asks for. A date is measured against the server's own clock.
pub(super) fn parse_retry_after(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    if !status.is_client_error() && !status.is_server_error() {
        return None;
    }
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let delay = match value.parse::<f64>() {
        Ok(seconds) if seconds >= 0.0 => {
            Duration::try_from_secs_f64(seconds).unwrap_or(MAX_RETRY_AFTER)
        }
        _ => {
            let date = headers
                .get(DATE)
                .and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
            let retry_time = httpdate::parse_http_date(value).ok()?;
            retry_time.duration_since(date.unwrap_or_else(SystemTime::now)).unwrap_or_default()
        }
    };
    Some(delay.min(MAX_RETRY_AFTER))
}
