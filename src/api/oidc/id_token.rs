//! Verifies an ID token (OpenID Connect Core 1.0, section 3.1.3.7).

use std::sync::Arc;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use serde_json::Value;

use super::key_set::{KeySet, SigningKey};
use super::signature::install_crypto_provider;
use crate::kernel::Timestamp;
use crate::kernel::oidc::{GOOGLE_ISSUER, OidcSettings};

/// How far `iat` and `nbf` may be in the future. There is no such tolerance for `exp`.
const MAX_CLOCK_SKEW_SECONDS: i64 = 60;
const MAX_SUBJECT_BYTES: usize = 255;
/// Claims that mark an access token (`scope`, `scp`, Okta's `cid`, Entra ID's `azpacr` and
/// `appidacr`), a Keycloak service account, a delegate (RFC 8693's `act`) or a logout token.
const NON_PERSON_CLAIMS: [&str; 9] =
    ["scope", "scp", "cid", "azpacr", "appidacr", "clientHost", "clientId", "act", "events"];

pub(in crate::api) enum VerificationError {
    /// Why the token is not accepted.
    Invalid(&'static str),
    /// No known key verifies it, and the provider's keys cannot be fetched.
    KeysUnavailable,
}

/// The claims that identify an ID token's person and bound its lifetime.
pub(super) struct StandardClaims {
    pub subject: String,
    pub issued: Timestamp,
    /// `exp`, or `max_token_seconds` after `iat` if that is earlier.
    pub expires: Timestamp,
}

impl StandardClaims {
    pub fn parse(payload: &Value, max_token_seconds: u32) -> Option<Self> {
        let subject = payload.get("sub")?.as_str()?;
        let issued = parse_time(payload.get("iat")?)?;
        let expires =
            parse_time(payload.get("exp")?)?.min(issued.plus_seconds(max_token_seconds.into()));
        let is_valid = (1..=MAX_SUBJECT_BYTES).contains(&subject.len());
        is_valid.then(|| Self { subject: subject.into(), issued, expires })
    }
}

/// Parses a NumericDate (RFC 7519, section 2) from 1970 to 9999.
fn parse_time(seconds: &Value) -> Option<Timestamp> {
    let seconds = seconds.as_f64().filter(|seconds| (0.0..2.5e11).contains(seconds))?;
    Some(Timestamp((seconds * 1000.0) as i64))
}

/// An unexpired ID token that the provider has issued to a person, for this client.
pub(in crate::api) struct IdToken {
    pub subject: String,
    pub issued: Timestamp,
    pub expires: Timestamp,
    pub payload: Value,
    pub key: Arc<SigningKey>,
}

impl IdToken {
    pub async fn verify(
        token: &str,
        key_set: &Arc<KeySet>,
        settings: &OidcSettings,
        now: Timestamp,
    ) -> Result<Self, VerificationError> {
        use VerificationError::{Invalid, KeysUnavailable};
        let header = jsonwebtoken::decode_header(token).ok();
        let header = (header.filter(|header| header.alg.family() != AlgorithmFamily::Hmac))
            .ok_or(Invalid("the token is not a JWT with a supported public-key signature"))?;
        if key_set.is_stale() {
            drop(key_set.refresh().await);
        }
        let decode = || {
            let mut keys = key_set.list_candidates(header.kid.as_deref()).into_iter();
            keys.find_map(|key| Some((decode_payload(token, &header, &key, settings)?, key)))
        };
        let (payload, key) = match decode() {
            Some(decoded) => decoded,
            None => {
                key_set.refresh().await.map_err(|_| KeysUnavailable)?;
                decode().ok_or(Invalid("none of the provider's keys verifies the token"))?
            }
        };
        let payload = payload.map_err(Invalid)?;
        let StandardClaims { subject, issued, expires } =
            StandardClaims::parse(&payload, settings.max_token_seconds)
                .ok_or(Invalid("the token lacks a valid `sub`, `iat` or `exp`"))?;
        let not_before = payload.get("nbf").map_or(Some(issued), parse_time);
        if not_before.is_none_or(|time| time.max(issued) > now.plus_seconds(MAX_CLOCK_SKEW_SECONDS))
        {
            return Err(Invalid("the token is not valid yet; check the server's clock"));
        }
        if now >= expires {
            return Err(Invalid("the token has expired"));
        }
        if !is_issued_to_person(&header, &payload, &settings.client_id) {
            return Err(Invalid("the token is not a person's ID token for this client"));
        }
        Ok(Self { subject, issued, expires, payload, key })
    }
}

/// Checks the signature, `iss` and `aud`. Returns `None` if `key` has not signed `token`.
fn decode_payload(
    token: &str,
    header: &Header,
    key: &SigningKey,
    settings: &OidcSettings,
) -> Option<Result<Value, &'static str>> {
    install_crypto_provider();
    let key_algorithm = key.jwk.common.key_algorithm.as_ref().map(|name| serde_json::json!(name));
    if key_algorithm.is_some_and(|name| name != serde_json::json!(header.alg)) {
        return None;
    }
    let mut validation = Validation::new(header.alg);
    // The caller checks the times, against the shared store's clock.
    validation.validate_exp = false;
    validation.set_required_spec_claims(&["iss", "aud"]);
    validation.set_audience(&[&settings.client_id]);
    match key.issuer.as_str() {
        // Google also issues tokens whose `iss` has no scheme.
        GOOGLE_ISSUER => validation.set_issuer(&[GOOGLE_ISSUER, "accounts.google.com"]),
        issuer => validation.set_issuer(&[issuer]),
    }
    let result = jsonwebtoken::decode(token, &DecodingKey::from_jwk(&key.jwk).ok()?, &validation);
    Some(Err(match result.map_err(|error| error.into_kind()) {
        Ok(decoded) => return Some(Ok(decoded.claims)),
        Err(ErrorKind::InvalidSignature | ErrorKind::InvalidAlgorithm) => return None,
        Err(ErrorKind::InvalidIssuer) => "the token's `iss` is not the configured issuer",
        Err(ErrorKind::InvalidAudience) => "the token's `aud` does not include `client_id`",
        Err(_) => "the token is malformed, or lacks `iss` or `aud`",
    }))
}

/// Whether the token is an ID token that `client_id` requested for a person. No standard claim says
/// so, and providers sign access tokens and machines' tokens with the same keys.
fn is_issued_to_person(header: &Header, payload: &Value, client_id: &str) -> bool {
    let get_text = |name| payload.get(name).and_then(Value::as_str);
    let has_one_audience =
        payload.get("aud").and_then(Value::as_array).is_none_or(|all| all.len() == 1);
    let is_authorized_party =
        payload.get("azp").map_or(has_one_audience, |party| party == client_id);
    let is_id_type =
        |name: &str| ["jwt", "id", "id_token", "id_token+jwt"].contains(&&*name.to_lowercase());
    let types = [header.typ.as_deref(), get_text("typ"), get_text("token_use")];
    let subject = get_text("sub").unwrap_or_default();
    let is_machine = subject == client_id
        || subject.ends_with("@clients")
        || get_text("idtyp") == Some("app")
        || get_text("gty").is_some_and(|grant| grant.starts_with("client"))
        || get_text("preferred_username").is_some_and(|name| name.starts_with("service-account-"));
    is_authorized_party
        && types.into_iter().flatten().all(is_id_type)
        && !is_machine
        && !NON_PERSON_CLAIMS.iter().any(|name| payload.get(name).is_some())
}
