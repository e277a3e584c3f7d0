//! `/me/login`, and `/me/tokens`, where a person manages the tokens of their own agents.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use serde::Deserialize;

use super::access::build_tokens_error;
use super::extract::{Call, Person};
use super::problem::{HandlerResult, Problem, build_ok_response};
use super::state::ServerState;
use crate::api::oidc::LoginParameters;
use crate::api::protocol::{IssuedToken, TokenList, TokenRequest};
use crate::gateway::Error;
use crate::kernel::{Rejection, Stage};
use crate::runtime::run_cpu_bound;
use crate::workspace::{Token, WorkspaceError};

pub(super) const LOGIN_ROUTE: &str = "/me/login";

pub(super) async fn get_login_parameters(State(shared): State<Arc<ServerState>>) -> HandlerResult {
    let config = shared.authenticator.gateway.config();
    let settings = config.oidc.as_deref().ok_or_else(|| {
        let detail = "This server has no `[oidc]` settings, so nobody can sign in. Ask its administrator for a token, and set COUNTERSIGN_TOKEN.";
        Problem::new(StatusCode::NOT_FOUND, "no-sign-in", detail)
    })?;
    Ok(build_ok_response(&LoginParameters::from(settings)))
}

/// Returns the caller's identity. The middleware has already recorded the sign-in.
pub(super) async fn complete_login(Person(call): Person) -> HandlerResult {
    Ok(build_ok_response(&call.session.http.describe_caller()?))
}

pub(super) async fn create_token(Person(call): Person) -> HandlerResult {
    let request: TokenRequest = call.parse_json("`agent`, and optionally `expiresInSeconds`")?;
    let authenticator = &call.shared.authenticator;
    let (config, now) = (authenticator.gateway.config(), authenticator.gateway.now());
    if !call.session.token.matches(&config.directory) {
        return Err(Error::UnknownCaller.into());
    }
    let created = run_cpu_bound(|| {
        let agent = (request.agent.as_str(), request.expires_in_seconds);
        authenticator.workspace.create_agent_token(
            &call.session.token,
            agent,
            &config.directory,
            now,
        )
    });
    let created = created.map_err(to_store_error)?.map_err(|message| {
        Error::Rejected(Rejection::new(Stage::Ingress, "token.create.refused", message))
    })?;
    let mut response = build_ok_response(&IssuedToken::from(created));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

pub(super) async fn list_tokens(Person(call): Person) -> HandlerResult {
    describe_tokens(&call, |token| token.is_for_agent_of(&call.session.token))
}

pub(super) async fn revoke_tokens(Person(call): Person) -> HandlerResult {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        id: String,
    }
    let Body { id } = call.parse_json("`id`")?;
    let authenticator = &call.shared.authenticator;
    let revoked = run_cpu_bound(|| {
        authenticator.workspace.revoke_agent_tokens(
            &call.session.token,
            &id,
            authenticator.gateway.now(),
        )
    });
    let revoked = revoked.map_err(to_store_error)?;
    describe_tokens(&call, |token| revoked.iter().any(|revoked| revoked.hash == token.hash))
}

fn describe_tokens(call: &Call, is_included: impl Fn(&Token) -> bool) -> HandlerResult {
    let authenticator = &call.shared.authenticator;
    let items = run_cpu_bound(|| {
        authenticator.workspace.tokens().describe(is_included, authenticator.gateway.now())
    });
    Ok(build_ok_response(&TokenList { items: items.map_err(|_| build_tokens_error())? }))
}

fn to_store_error(error: WorkspaceError) -> Error {
    Error::Store(error.to_string())
}
