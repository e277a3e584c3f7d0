//! The client of `/me/tokens`.

use serde::de::DeserializeOwned;
use serde_json::json;

use super::Remote;
use super::endpoint::ApiRequest;
use crate::api::protocol::{IssuedToken, TokenList, TokenRequest};
use crate::gateway::Pending;

impl Remote {
    pub(crate) fn create_agent_token(&self, request: &TokenRequest) -> Pending<IssuedToken> {
        self.post_json("me/tokens", json!(request).to_string())
    }

    pub(crate) fn list_agent_tokens(&self) -> Pending<TokenList> {
        self.get("me/tokens".into())
    }

    /// Returns the tokens that `name` matches.
    pub(crate) fn revoke_agent_tokens(&self, name: &str) -> Pending<TokenList> {
        self.post_json("me/tokens/revoke", json!({"id": name}).to_string())
    }

    fn post_json<T: DeserializeOwned + Send + 'static>(
        &self,
        path: &'static str,
        body: String,
    ) -> Pending<T> {
        self.spawn_call(
            |transport| async move { transport.send(ApiRequest::post(path, body)).await },
        )
    }
}
