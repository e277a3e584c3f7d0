//! The client of `/me/login`.

use std::path::Path;

use http::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::endpoint::{ApiRequest, Endpoint};
use super::error::RemoteError;
use crate::api::oidc::LoginParameters;
use crate::gateway::Identity;
use crate::text;

pub(crate) struct LoginEndpoint(Endpoint);

impl LoginEndpoint {
    pub fn new(server_url: &str, ca_path: Option<&Path>) -> Result<Self, RemoteError> {
        Endpoint::new(server_url, ca_path).map(Self)
    }

    pub async fn fetch_parameters(&self) -> Result<LoginParameters, RemoteError> {
        let parameters: LoginParameters = self.send(Method::GET, None).await?;
        // A server on another machine must not direct requests to a plain HTTP port on this one.
        let is_local = self.0.url.host_str().is_some_and(crate::connector::net::is_loopback);
        if !is_local && !parameters.issuer.starts_with("https://") {
            return Err(RemoteError::SignIn("The server's issuer is not an https:// URL.".into()));
        }
        Ok(parameters)
    }

    /// Presents a new `id_token`, and returns the person that the server maps it to.
    pub async fn sign_in(&self, id_token: &str) -> Result<Identity, RemoteError> {
        self.send(Method::POST, Some(id_token)).await
    }

    async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        token: Option<&str>,
    ) -> Result<T, RemoteError> {
        let request = ApiRequest { method, ..ApiRequest::get("me/login") };
        let (status, body) = self.0.fetch(request, token).await?;
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        match body.get("detail").and_then(Value::as_str) {
            _ if status.is_success() => Ok(super::transport::parse_value(body)?),
            Some(detail) => Err(RemoteError::SignIn(text::show(detail))),
            None => Err(RemoteError::Unreachable(format!("the answer was {status}"))),
        }
    }
}
