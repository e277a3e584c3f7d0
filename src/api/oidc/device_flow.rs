//! The device authorization grant (RFC 8628).

use std::time::{Duration, Instant};

use serde_json::Value;

use super::LoginParameters;
use super::provider::{EndpointError, Metadata, ProviderClient, show_excerpt};
use super::session_file::{SessionData, StoredIdToken};

const GRANT_TYPE: &str = "urn:ietf:params:oauth:grant-type:device_code";
/// The default polling interval, and its increase after `slow_down` (section 3.5).
const INTERVAL_STEP: Duration = Duration::from_secs(5);
const MAX_CODE_LIFETIME: Duration = Duration::from_hours(1);

/// A sign-in that waits for the person's approval in a browser.
pub(crate) struct DeviceAuthorization {
    /// The page to open, escaped for a terminal.
    pub verification_url: String,
    /// The code to enter or compare there, escaped for a terminal.
    pub user_code: String,
    device_code: String,
    interval: Duration,
    deadline: Instant,
    client: ProviderClient,
    parameters: LoginParameters,
    scope: String,
    token_endpoint: String,
    revocation_endpoint: Option<String>,
}

impl DeviceAuthorization {
    pub async fn request(parameters: LoginParameters) -> Result<Self, String> {
        let client = ProviderClient::new(&parameters.issuer)?;
        let metadata = client.discover(&parameters.issuer).await;
        let metadata = metadata.map_err(|cause| EndpointError::Unavailable(cause).to_string())?;
        let scope =
            parameters.scopes.clone().unwrap_or_else(|| list_default_scopes(&metadata)).join(" ");
        let (device_endpoint, token_endpoint) =
            (metadata.device_authorization_endpoint.zip(metadata.token_endpoint))
                .ok_or("the identity provider does not offer the device flow")?;
        let response = client.post_form(&device_endpoint, &parameters, &[("scope", &scope)]).await;
        let response = response.map_err(|error| error.to_string())?;
        let get_text = |names: &[&str]| {
            let value = names.iter().find_map(|name| response.get(name)?.as_str());
            value.ok_or_else(|| {
                format!("the identity provider's response lacks `{}`", names.join("` or `"))
            })
        };
        // Google sends `verification_url`.
        let url = get_text(&["verification_uri_complete", "verification_uri", "verification_url"])?;
        Ok(Self {
            verification_url: show_excerpt(url),
            user_code: show_excerpt(get_text(&["user_code"])?),
            device_code: get_text(&["device_code"])?.into(),
            interval: parse_duration(&response, "interval").unwrap_or(INTERVAL_STEP),
            deadline: Instant::now()
                + parse_duration(&response, "expires_in").unwrap_or(MAX_CODE_LIFETIME),
            client,
            parameters,
            scope,
            token_endpoint,
            revocation_endpoint: metadata.revocation_endpoint,
        })
    }

    /// Polls until the person approves or denies the sign-in, or the code expires.
    pub async fn wait_for_approval(mut self) -> Result<SessionData, String> {
        let fields = [("grant_type", GRANT_TYPE), ("device_code", &self.device_code)];
        let response = loop {
            tokio::time::sleep(self.interval).await;
            let error = match self
                .client
                .post_form(&self.token_endpoint, &self.parameters, &fields)
                .await
            {
                Ok(response) => break response,
                Err(error) => error,
            };
            let is_expired = Instant::now() >= self.deadline;
            match &error {
                EndpointError::OAuth { code, .. } => match code.as_str() {
                    "authorization_pending" if !is_expired => {}
                    "slow_down" if !is_expired => self.interval += INTERVAL_STEP,
                    "authorization_pending" | "slow_down" | "expired_token" => {
                        return Err("the code expired before it was approved".into());
                    }
                    _ => return Err(error.to_string()),
                },
                EndpointError::Unavailable(_) if is_expired => return Err(error.to_string()),
                EndpointError::Unavailable(_) => self.interval += INTERVAL_STEP,
            }
        };
        let id_token = StoredIdToken::parse(&response, self.parameters.max_token_seconds)
            .ok_or("the identity provider returned no ID token")?;
        Ok(SessionData {
            server_ca: None,
            parameters: self.parameters,
            scope: self.scope,
            token_endpoint: self.token_endpoint,
            revocation_endpoint: self.revocation_endpoint,
            refresh_token: response.get("refresh_token").and_then(Value::as_str).map(Into::into),
            id_token,
        })
    }
}

/// Omits the scopes that the provider does not list, since an unknown one is often an error.
fn list_default_scopes(metadata: &Metadata) -> Vec<String> {
    let is_supported = |name: &&str| match &metadata.scopes_supported {
        Some(supported) => supported.iter().any(|scope| scope == name),
        None => *name != "groups",
    };
    let optional =
        ["profile", "email", "groups", "offline_access"].into_iter().filter(is_supported);
    ["openid"].into_iter().chain(optional).map(Into::into).collect()
}

/// Parses the field `name`, a number of seconds that some providers send as a string.
fn parse_duration(response: &Value, name: &str) -> Option<Duration> {
    let value = response.get(name)?;
    let seconds = value.as_u64().or_else(|| value.as_str()?.parse().ok())?;
    Some(Duration::from_secs(seconds.max(1)).min(MAX_CODE_LIFETIME))
}
