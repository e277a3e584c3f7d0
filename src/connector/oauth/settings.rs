//! A connector's `[oauth]` table, and the token request that it describes (RFC 6749, section 4.4).

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Method;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use serde::Deserialize;
use url::Url;

use crate::connector::net::FORM_MEDIA_TYPE;
use crate::connector::secret::Setting;
use crate::connector::transport::Request;

/// The fields of a token request that other keys set.
const RESERVED_PARAMETERS: [&str; 4] = ["grant_type", "scope", "client_id", "client_secret"];

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::connector) struct OAuthSettings {
    pub(super) token_url: String,
    client_id: String,
    pub(super) client_secret: Setting,
    #[serde(default)]
    scopes: Vec<String>,
    #[serde(default)]
    client_authentication: ClientAuthentication,
    /// Further fields of the token request, such as `audience` or `resource`.
    #[serde(default)]
    parameters: BTreeMap<String, String>,
}

/// Where the token request carries the client's id and secret.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ClientAuthentication {
    /// In the `Authorization` header, which RFC 6749 requires every server to support.
    #[default]
    Basic,
    /// In the form.
    Post,
}

impl OAuthSettings {
    pub(super) fn check(&self) -> Result<(), String> {
        if matches!(self.client_secret, Setting::Plain(_)) {
            return Err("`oauth.client_secret` holds a credential; name it as { env = \"NAME\" } or { file = \"PATH\" }".into());
        }
        match self.parameters.keys().find(|name| RESERVED_PARAMETERS.contains(&name.as_str())) {
            Some(name) => Err(format!(
                "`oauth.parameters.{name}` is set by the gateway from the other keys of `[oauth]`; remove it"
            )),
            None => Ok(()),
        }
    }

    /// The Base64 credential of `Authorization: Basic`. RFC 6749 form-encodes both of its parts.
    pub(super) fn encode_basic_login(&self, secret: &str) -> String {
        let parts = [self.client_id.as_str(), secret]
            .map(|part| form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>());
        STANDARD.encode(parts.join(":"))
    }

    pub(super) fn build_token_request(&self, url: Url, secret: &str) -> Result<Request, String> {
        let mut request = Request::new(Method::POST, url);
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        if !self.scopes.is_empty() {
            form.append_pair("scope", &self.scopes.join(" "));
        }
        form.extend_pairs(&self.parameters);
        let headers = &mut request.headers;
        match self.client_authentication {
            ClientAuthentication::Basic => {
                let login = self.encode_basic_login(secret);
                headers.insert(AUTHORIZATION, build_authorization("Basic", &login)?);
            }
            ClientAuthentication::Post => {
                form.append_pair("client_id", &self.client_id).append_pair("client_secret", secret);
            }
        }
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(FORM_MEDIA_TYPE));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        request.body = form.finish().into();
        Ok(request)
    }
}

/// Builds a sensitive value for the `Authorization` header.
pub(super) fn build_authorization(scheme: &str, credential: &str) -> Result<HeaderValue, String> {
    let mut value = HeaderValue::try_from(format!("{scheme} {credential}"))
        .map_err(|_| format!("the {scheme} credential is not one line of text"))?;
    value.set_sensitive(true);
    Ok(value)
}
