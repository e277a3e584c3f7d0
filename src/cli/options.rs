//! The global options, which select the workspace or server and the caller.

use std::path::PathBuf;

use clap::Args;
use etcetera::BaseStrategy;

use super::Failure;
use crate::api::oidc::{LoginSession, SessionFile};
use crate::api::{Credential, Remote, RemoteError};
use crate::gateway::{Error, Gateway, Local};
use crate::kernel::Channel;
use crate::text;
use crate::workspace::Workspace;

#[derive(Args)]
#[command(next_help_heading = "Workspace")]
pub(super) struct Options {
    /// The workspace's directory [default: COUNTERSIGN_DIR, or else your data directory]
    #[arg(long, global = true, value_name = "DIR")]
    pub dir: Option<PathBuf>,
    /// The person or agent to act as
    #[arg(long = "as", global = true, value_name = "ID")]
    pub caller: Option<String>,
    /// Use this server, with COUNTERSIGN_TOKEN or your `login`, in place of --dir and --as
    #[arg(long, global = true, value_name = "URL")]
    pub server: Option<String>,
    /// Trust the certificate authorities in this PEM file for --server, and not the system's
    #[arg(long, global = true, value_name = "FILE", requires = "server")]
    pub server_ca: Option<PathBuf>,
}

/// When a command uses the session of `login`, if `COUNTERSIGN_TOKEN` is not set.
#[derive(Clone, Copy)]
pub(super) enum SessionUse {
    Always,
    /// Agents run the command too, and must not act as the person because their token is missing.
    WithCallerOption,
    /// Only agents run the command.
    Never,
}

pub(super) fn create_session_file_error(file: &SessionFile, error: &std::io::Error) -> Failure {
    let path = text::show(&file.path().to_string_lossy());
    Failure::cannot_run(format!(
        "The session file {path} cannot be used: {error}. Check its permissions."
    ))
}

impl Options {
    /// Connects to `--server`, or returns `None` if that option is absent.
    pub fn connect_remote(
        &self,
        channel: Channel,
        session_use: SessionUse,
    ) -> Result<Option<Remote>, Failure> {
        self.connect_with(channel, session_use, true)
    }

    /// Like [`Self::connect_remote`], but does not download the list of operations.
    pub fn connect_remote_without_operations(
        &self,
        session_use: SessionUse,
    ) -> Result<Option<Remote>, Failure> {
        self.connect_with(Channel::Cli, session_use, false)
    }

    /// Returns `COUNTERSIGN_TOKEN` or else the session for `url`, with the session's CA file.
    fn load_credential(
        &self,
        url: &str,
        session_use: SessionUse,
    ) -> Result<(Credential, Option<PathBuf>), Failure> {
        let create_error = |remedy: &str| {
            Failure::cannot_run(format!(
                "--server needs a token, so nothing ran. Set COUNTERSIGN_TOKEN to {remedy}."
            ))
        };
        // An empty value is usually a failed substitution, so it does not select the session.
        if let Some(token) = std::env::var_os("COUNTERSIGN_TOKEN") {
            let token = token.into_string().ok().filter(|token| !token.trim().is_empty());
            let token = token.ok_or_else(|| create_error("one; it is empty"))?;
            return Ok((Credential::Static(token.into()), None));
        }
        match session_use {
            SessionUse::Never => {
                return Err(create_error(
                    "an agent's token, from `countersign token create`. This command never uses a person's sign-in",
                ));
            }
            SessionUse::WithCallerOption if self.caller.is_none() => {
                return Err(create_error(
                    "an agent's or your own. To act as yourself after `countersign login`, give --as with your id",
                ));
            }
            _ => {}
        }
        let file = SessionFile::locate(url).map_err(Failure::cannot_run)?;
        let data = file.read().map_err(|error| create_session_file_error(&file, &error))?;
        let data = data.ok_or_else(|| {
            create_error("the one that the server's administrator gave you, or run `countersign login --server URL`")
        })?;
        Ok((Credential::Session(LoginSession::new(file, &data)), data.server_ca))
    }

    fn connect_with(
        &self,
        channel: Channel,
        session_use: SessionUse,
        lists_operations: bool,
    ) -> Result<Option<Remote>, Failure> {
        let Some(url) = &self.server else { return Ok(None) };
        let (credential, session_ca) = self.load_credential(url, session_use)?;
        let is_session = matches!(credential, Credential::Session(_));
        let authority = self.server_ca.as_deref().or(session_ca.as_deref());
        let remote = Remote::connect_with(url, credential, authority, channel, lists_operations);
        let remote = remote.map_err(|error| match error {
            RemoteError::Refused(Error::UnknownCaller) if is_session => Failure::cannot_run(
                "The server no longer accepts your sign-in, so nothing ran. Run `countersign login --server URL` again.",
            ),
            error => Failure::cannot_run(error),
        })?;
        if self.caller.as_ref().is_some_and(|id| *id != remote.caller.id) {
            return Err(Failure::cannot_run(format!(
                "The token authenticates `{}`, and --as cannot change that. Nothing ran.",
                text::show(&remote.caller.id)
            )));
        }
        Ok(Some(remote))
    }

    /// The workspace's directory. It fails with `--server`, so that no command acts on the local
    /// workspace when the server's was intended.
    pub fn resolve_directory(&self) -> Result<PathBuf, Failure> {
        if self.server.is_some() {
            let message = "This command needs the workspace itself, so nothing ran. --server is for console, submit, status, claim, report-outcome, report, audit certificate, hook, mcp, tools, token, login and logout.";
            return Err(Failure::cannot_run(message));
        }
        self.resolve_local_directory()
    }

    /// The local workspace's directory, which also has the settings of a remote console.
    pub fn resolve_local_directory(&self) -> Result<PathBuf, Failure> {
        let configured = self.dir.clone().or_else(|| {
            std::env::var_os("COUNTERSIGN_DIR").filter(|dir| !dir.is_empty()).map(PathBuf::from)
        });
        let default =
            || Some(etcetera::choose_base_strategy().ok()?.data_dir().join("countersign"));
        configured.or_else(default).ok_or_else(|| {
            Failure::cannot_run("There is no home directory. Name the workspace with --dir.")
        })
    }

    pub fn open_workspace(&self) -> Result<Workspace, Failure> {
        Ok(Workspace::open(&self.resolve_directory()?)?)
    }

    /// Creates a client for the principal that `--as` names. Returns `None` without that option.
    pub fn create_optional_client(&self, gateway: &Gateway) -> Result<Option<Local>, Failure> {
        self.caller.as_ref().map(|_| self.create_client(gateway, Channel::Cli)).transpose()
    }

    /// Creates the client for `--as`. There is no default, so that an agent cannot act as a person
    /// by omitting it.
    pub fn create_client(&self, gateway: &Gateway, channel: Channel) -> Result<Local, Failure> {
        self.caller.as_ref().and_then(|id| gateway.client(id, channel).ok()).ok_or_else(|| {
            let config = gateway.config();
            let known_ids: Vec<String> = config
                .directory
                .people
                .keys()
                .chain(config.directory.agents.keys())
                .take(20)
                .map(|id| text::show(id))
                .collect();
            let cause = match &self.caller {
                Some(id) if config.directory.agents.contains_key(id) => format!(
                    "The person or parent of `{}` is no longer in principals.toml",
                    text::show(id)
                ),
                Some(id) if config.directory.find_team(id).is_some() => {
                    format!("`{}` is a team, which acts only through its agents", text::show(id))
                }
                Some(id) => format!("`{}` is not in principals.toml", text::show(id)),
                None => "This command needs to know who you are".into(),
            };
            if known_ids.is_empty() {
                return Failure::cannot_run(format!(
                    "{cause}, so nothing ran. Add a person or an agent to principals.toml."
                ));
            }
            Failure::cannot_run(format!(
                "{cause}, so nothing ran. Give --as with one of: {}.",
                known_ids.join(", ")
            ))
        })
    }
}
