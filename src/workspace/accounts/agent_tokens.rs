//! The tokens that a person issues for their own agents through the server.

use secrecy::SecretString;

use crate::kernel::{Channel, Directory, Timestamp};
use crate::text;
use crate::workspace::{Token, Workspace, WorkspaceError};

const DAY_SECONDS: i64 = 24 * 3600;
const DEFAULT_LIFETIME_SECONDS: i64 = 30 * DAY_SECONDS;
const MAX_LIFETIME_SECONDS: i64 = 90 * DAY_SECONDS;
const MAX_NAME_BYTES: usize = 64;
/// The limits for the agents of one person.
const MAX_ACTIVE_TOKEN_COUNT: usize = 50;
const MAX_DAILY_TOKEN_COUNT: usize = 100;

impl Workspace {
    /// Creates a token for the agent `name` of the person whom `issuer` authenticates. The inner error
    /// says why it was refused.
    pub(crate) fn create_agent_token(
        &self,
        issuer: &Token,
        (name, lifetime_seconds): (&str, Option<i64>),
        directory: &Directory,
        now: Timestamp,
    ) -> Result<Result<(SecretString, Token), String>, WorkspaceError> {
        let lifetime_seconds = lifetime_seconds.unwrap_or(DEFAULT_LIFETIME_SECONDS);
        if !(1..=MAX_LIFETIME_SECONDS).contains(&lifetime_seconds) {
            return Ok(Err("The lifetime must be between 1 second and 90 days.".into()));
        }
        let (secret, hash) = self.generate_secret()?;
        self.tokens().update(|tokens| {
            let (id, is_personal) = resolve_agent(issuer, name, directory, tokens)?;
            let own_tokens = || tokens.iter().filter(|token| token.is_for_agent_of(issuer));
            let day_start = now.plus_seconds(-DAY_SECONDS);
            if own_tokens().filter(|token| token.is_valid_at(now)).count() >= MAX_ACTIVE_TOKEN_COUNT
                || own_tokens().filter(|token| token.created > day_start).count() >= MAX_DAILY_TOKEN_COUNT
            {
                return Err(format!(
                    "Your agents may have {MAX_ACTIVE_TOKEN_COUNT} active tokens, and get {MAX_DAILY_TOKEN_COUNT} new ones a day. Revoke some, or try again later."
                ));
            }
            // An ID token expires within minutes, so the new token depends on its account instead.
            let static_issuer = issuer.account.is_none().then_some(issuer);
            let limit = static_issuer.and_then(|issuer| issuer.expires);
            let token = Token {
                agent: true,
                tenant: issuer.tenant.clone(),
                acts_for: Some(issuer.principal.clone()),
                expires: limit.into_iter().chain([now.plus_seconds(lifetime_seconds)]).min(),
                issued_by: static_issuer.map(|issuer| issuer.hash),
                account: issuer.account,
                is_personal,
                ..Token::new(id, hash, now)
            };
            tokens.push(token.clone());
            Ok((secret, token))
        })
    }

    /// Revokes and returns the tokens of `issuer`'s agents that match `name`: a token id, a secret, or
    /// an agent's id or name.
    pub(crate) fn revoke_agent_tokens(
        &self,
        issuer: &Token,
        name: &str,
        now: Timestamp,
    ) -> Result<Vec<Token>, WorkspaceError> {
        let (hash, personal_id) =
            (Token::hash_secret(name.as_bytes()), format!("{}/{name}", issuer.principal));
        self.revoke_matching_tokens(now, |token| {
            token.is_for_agent_of(issuer)
                && (token.hash == hash || token.has_name(name) || token.principal == personal_id)
        })
    }
}

/// Returns the id of `issuer`'s agent `name`, and whether it is personal: not in `principals.toml`.
fn resolve_agent(
    issuer: &Token,
    name: &str,
    directory: &Directory,
    tokens: &[Token],
) -> Result<(String, bool), String> {
    let person = &issuer.principal;
    let short_name = name.strip_prefix(&format!("{person}/")).unwrap_or(name);
    let personal_id = format!("{person}/{short_name}");
    let is_own_agent = |id: &&str| {
        let actor = directory.resolve_actor(id, Channel::Http);
        actor.is_some_and(|actor| actor.agent.is_some() && actor.person == *person)
    };
    if let Some(id) = [name, &personal_id].into_iter().find(is_own_agent) {
        let is_personal = (tokens.iter().filter(|token| token.revoked.is_none()))
            .any(|token| token.is_personal && token.principal == id);
        return Ok((id.to_owned(), is_personal));
    }
    let is_valid_name = (1..=MAX_NAME_BYTES).contains(&short_name.len())
        && short_name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    let is_taken =
        directory.agents.contains_key(&personal_id) || directory.people.contains_key(&personal_id);
    let shown_name = text::show(&name.chars().take(200).collect::<String>());
    if issuer.account.is_none() || is_taken {
        Err(format!("`{shown_name}` is not one of your agents. Ask the administrator to add it."))
    } else if name == person || !is_valid_name {
        Err(format!(
            "`{shown_name}` is not one of your agents. To create one, give a name of up to {MAX_NAME_BYTES} letters, digits, `-`, `_` and `.` that is not your own id."
        ))
    } else {
        Ok((personal_id, true))
    }
}
