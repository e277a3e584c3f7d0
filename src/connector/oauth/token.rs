//! An access token, and the parser of a token endpoint's reply (RFC 6749, section 5).

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use http::StatusCode;
use http::header::HeaderValue;
use serde_json::Value;

use super::settings::build_authorization;
use crate::connector::redaction::RotatingSecrets;

/// A token is renewed this long before it expires, or at half of its lifetime if that is later.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);
/// The lifetime of a token without `expires_in`.
const DEFAULT_LIFETIME: Duration = Duration::from_hours(1);
const MAX_LIFETIME: Duration = Duration::from_hours(24);
/// The standard values of `error`. No other text of an error reply is logged, since it may repeat
/// the client secret.
const ERROR_CODES: &str = "access_denied invalid_client invalid_grant invalid_request \
    invalid_scope invalid_target server_error temporarily_unavailable unauthorized_client \
    unsupported_grant_type";

pub(super) struct AccessToken {
    /// The value of the `Authorization` header.
    pub header: HeaderValue,
    requested_at: Instant,
    lifetime: Duration,
    /// Whether the system has answered 401 to it.
    is_refused: AtomicBool,
}

impl AccessToken {
    /// Parses the reply to a token request that was sent at `requested_at`, and adds the token to
    /// `secrets`.
    pub fn parse(
        status: StatusCode,
        body: &[u8],
        requested_at: Instant,
        secrets: &RotatingSecrets,
    ) -> Result<Self, String> {
        let reply: Value = serde_json::from_slice(body).unwrap_or_default();
        let get_string = |name| reply.get(name).and_then(Value::as_str);
        let token = get_string("access_token").filter(|token| !token.is_empty());
        let Some(token) = token.filter(|_| status.is_success()) else {
            let code = ERROR_CODES.split(' ').find(|code| get_string("error") == Some(code));
            return Err(match code {
                Some(code) => format!("the server answered {status} with the error {code}"),
                None => format!("the server answered {status} with no `access_token`"),
            });
        };
        if get_string("token_type").is_some_and(|name| !name.eq_ignore_ascii_case("bearer")) {
            return Err("the reply's `token_type` is not Bearer".into());
        }
        let header = build_authorization("Bearer", token)?;
        secrets.add(token);
        // Some servers send the number as a string.
        let seconds = (reply.get("expires_in").and_then(Value::as_f64))
            .or_else(|| get_string("expires_in")?.parse().ok());
        let lifetime = seconds.map_or(DEFAULT_LIFETIME, |seconds: f64| {
            Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(MAX_LIFETIME).min(MAX_LIFETIME)
        });
        Ok(Self { header, requested_at, lifetime, is_refused: AtomicBool::new(false) })
    }

    /// Whether it has neither expired nor been refused.
    pub fn is_valid(&self) -> bool {
        !self.is_refused.load(Ordering::Relaxed) && self.requested_at.elapsed() < self.lifetime
    }

    pub fn is_renewal_due(&self) -> bool {
        self.requested_at.elapsed() >= self.lifetime - RENEWAL_MARGIN.min(self.lifetime / 2)
    }

    pub fn invalidate(&self) {
        self.is_refused.store(true, Ordering::Relaxed);
    }
}
