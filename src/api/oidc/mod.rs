//! OpenID Connect. `login` gets an ID token with the device flow, a client sends it as its bearer
//! token, and the server verifies it with the provider's keys.

mod device_flow;
mod id_token;
mod key_set;
mod provider;
mod session;
mod session_file;
mod signature;

use serde::{Deserialize, Serialize};

pub(crate) use self::device_flow::DeviceAuthorization;
pub(super) use self::id_token::{IdToken, VerificationError};
pub(super) use self::key_set::{KeySet, SigningKey};
pub(crate) use self::session::{LoginSession, SessionError};
pub(crate) use self::session_file::SessionFile;

use crate::kernel::oidc::OidcSettings;

/// The body of `GET /me/login`: what a client needs in order to sign in.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LoginParameters {
    pub issuer: String,
    client_id: String,
    client_secret: Option<String>,
    scopes: Option<Vec<String>>,
    max_token_seconds: u32,
}

impl From<&OidcSettings> for LoginParameters {
    fn from(settings: &OidcSettings) -> Self {
        Self {
            issuer: settings.issuer().into(),
            client_id: settings.client_id.clone(),
            client_secret: settings.public_client_secret.clone(),
            scopes: settings.scopes.clone(),
            max_token_seconds: settings.max_token_seconds,
        }
    }
}
