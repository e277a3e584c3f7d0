//! `token`.

use std::io::{self, Write};

use jiff::{Span, SpanRelativeTo, Unit};
use serde_json::Value;

use crate::api::{IssuedToken, Remote, TokenRequest};
use crate::cli::failure::print_message;
use crate::cli::output::JsonLinesWriter;
use crate::cli::{ExitStatus, Failure, Options, SessionUse};
use crate::text;
use crate::workspace::{Workspace, WorkspaceError};

/// About 100 years.
const MAX_LIFETIME_SECONDS: f64 = 3.2e9;

#[derive(clap::Subcommand)]
pub(in crate::cli) enum Command {
    /// Print a new token. It is shown only this once
    Create {
        /// The person or agent in principals.toml whom it stands for. With --server, one of your agents, or a name for a new one
        id: String,
        /// How long it works, such as 90d, 12h or 30s; a bare number is seconds [default: until revoked; 30d with --server]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration_seconds)]
        expires_in: Option<i64>,
    },
    /// Print one line for each token: its id, principal, state and times
    List,
    /// End a token at once, on open streams too
    Revoke {
        /// A token's id, the token itself, or a principal's id for all of theirs
        id: String,
    },
}

fn parse_duration_seconds(text: &str) -> Result<i64, &'static str> {
    let parse_span = || {
        let span: Span = text.parse().ok()?;
        span.total((Unit::Second, SpanRelativeTo::days_are_24_hours())).ok()
    };
    let seconds = text.parse().ok().or_else(parse_span);
    let seconds = seconds.filter(|seconds| (1.0..=MAX_LIFETIME_SECONDS).contains(seconds));
    seconds
        .map(|seconds| seconds as i64)
        .ok_or("give a duration of at least one second, such as 90d, 12h or 30s")
}

pub(super) fn run(options: &Options, command: &Command) -> Result<ExitStatus, Failure> {
    match options.connect_remote_without_operations(SessionUse::Always)? {
        Some(remote) => run_on_server(&remote, command)?,
        None => run_on_workspace(&options.open_workspace()?, command)?,
    }
    Ok(ExitStatus::Done)
}

fn run_on_server(remote: &Remote, command: &Command) -> Result<(), Failure> {
    if remote.caller.acts_for.is_some() {
        return Err(Failure::cannot_run(
            "Only a person can manage tokens, and COUNTERSIGN_TOKEN is an agent's. Nothing changed. Unset it to use your sign-in.",
        ));
    }
    match command {
        Command::Create { id, expires_in } => {
            let request = TokenRequest { agent: id.clone(), expires_in_seconds: *expires_in };
            print_issued_token(&remote.create_agent_token(&request).wait()?)
        }
        Command::List => print_tokens(&remote.list_agent_tokens().wait()?.items),
        Command::Revoke { id } => {
            let revoked = remote.revoke_agent_tokens(id.trim()).wait()?.items;
            let get_fields = |token: &Value| {
                ["id", "principal"].map(|name| {
                    token.get(name).and_then(Value::as_str).unwrap_or_default().to_owned()
                })
            };
            print_revocations(revoked.iter().map(get_fields).collect())
        }
    }
}

fn run_on_workspace(workspace: &Workspace, command: &Command) -> Result<(), Failure> {
    let now = workspace.read_time();
    match command {
        Command::Create { id, .. } if id.starts_with(crate::kernel::TEAM_PREFIX) => {
            Err(Failure::cannot_run(
                "A team has no token, so none was made. Give the id of its agent or of a member.",
            ))
        }
        Command::Create { id, expires_in } => {
            let expires = expires_in.map(|seconds| now.plus_seconds(seconds));
            let created = workspace.create_token(id, now, expires)?.ok_or_else(|| {
                Failure::cannot_run(format!(
                    "`{}` is not in principals.toml, or is an agent whose person or parent is not. No token was made.",
                    text::show(id)
                ))
            })?;
            print_issued_token(&created.into())
        }
        Command::List => {
            print_tokens(&workspace.tokens().describe(|_| true, now).map_err(WorkspaceError::from)?)
        }
        Command::Revoke { id } => {
            let revoked = workspace.revoke_tokens(id.trim(), now)?;
            print_revocations(
                revoked.into_iter().map(|token| [token.id(), token.principal]).collect(),
            )
        }
    }
}

fn print_issued_token(issued: &IssuedToken) -> Result<(), Failure> {
    let [secret, id, principal] =
        [&issued.token, &issued.id, &issued.principal].map(|value| text::show(value));
    writeln!(io::stdout(), "{secret}")?;
    let until =
        issued.expires.map_or_else(|| "it is revoked".into(), |expires| expires.to_string());
    print_message(&format!("Made {id} for {principal}. It works until {until}."));
    Ok(())
}

fn print_tokens(descriptions: &[Value]) -> Result<(), Failure> {
    let mut lines = JsonLinesWriter::new();
    descriptions.iter().try_for_each(|description| lines.write(description))?;
    Ok(lines.flush()?)
}

/// `revoked` has the id and the principal of each token.
fn print_revocations(revoked: Vec<[String; 2]>) -> Result<(), Failure> {
    if revoked.is_empty() {
        // The message omits the argument, which may be a mistyped secret.
        let message =
            "No token has that id or principal. Nothing was revoked. See `countersign token list`.";
        return Err(Failure::refused(message));
    }
    for [id, principal] in revoked {
        print_message(&format!("Revoked {} of {}.", text::show(&id), text::show(&principal)));
    }
    Ok(())
}
