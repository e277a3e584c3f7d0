//! The mock server's token endpoint, and its check of access tokens.

use std::time::Duration;

use serde_json::{Value, json};

use super::http::format_json_response;
use super::{MockServer, RecordedRequest};

#[derive(Default)]
pub struct OAuthState {
    /// Whether every path but `/token` needs one of `valid_tokens`.
    pub is_required: bool,
    pub valid_tokens: Vec<String>,
    pub issued_count: usize,
    /// The `expires_in` of each new token.
    pub expires_in: Value,
    /// Whether `/token` answers 401, with a description that repeats the request.
    pub refuses_client: bool,
    /// How long `/token` takes to answer.
    pub delay: Duration,
    /// How many of the next writes revoke every token before they are checked.
    pub revoking_write_count: usize,
}

impl MockServer {
    /// Returns the reply to a token request, or to a request that lacks a valid token.
    pub(super) fn handle_oauth(&self, request: &RecordedRequest) -> Option<String> {
        if request.target == "/token" {
            return Some(self.issue_token(request));
        }
        let oauth = &mut self.state().oauth;
        let is_write =
            request.target.ends_with("/notes") || request.body["params"]["name"] == "add_note";
        if is_write && oauth.revoking_write_count > 0 {
            oauth.revoking_write_count -= 1;
            oauth.valid_tokens.clear();
        }
        let header = request.headers.get("authorization");
        let is_valid =
            oauth.valid_tokens.iter().any(|token| header == Some(&format!("Bearer {token}")));
        (oauth.is_required && !is_valid)
            .then(|| format_json_response(401, &json!({"refused": header})))
    }

    fn issue_token(&self, request: &RecordedRequest) -> String {
        let delay = self.state().oauth.delay;
        std::thread::sleep(delay);
        let oauth = &mut self.state().oauth;
        if oauth.refuses_client {
            let error = json!({"error": "invalid_client", "error_description": request.text});
            return format_json_response(401, &error);
        }
        oauth.issued_count += 1;
        let token = format!("access-token-{:04}", oauth.issued_count);
        oauth.valid_tokens.push(token.clone());
        let reply =
            json!({"access_token": token, "token_type": "bearer", "expires_in": oauth.expires_in});
        format_json_response(200, &reply)
    }
}
