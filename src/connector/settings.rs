//! A connector's configuration file: the system's address or command, its credentials' sources, and
//! limits.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::oauth::OAuthSettings;
use super::secret::{Setting, SettingMap};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_REPLY_BYTES: usize = 16 << 20;

/// The protocol that a system uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// HTTP, with request templates in each operation's file.
    Http,
    /// The Model Context Protocol, to a child process or over streamable HTTP.
    Mcp,
}

/// The content of `connectors/NAME.toml`. It refers to credentials by variable or file, and
/// contains none.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The protocol.
    pub kind: Kind,
    /// The server's address, unless there is a `command`.
    pub url: Option<String>,
    /// The MCP server's program and arguments, unless there is a `url`.
    #[serde(default)]
    pub command: Vec<String>,
    /// The command's working directory. The default is the workspace.
    pub directory: Option<PathBuf>,
    /// The command's whole environment.
    #[serde(default)]
    pub(super) env: SettingMap,
    /// Sent with every request to the `url`.
    #[serde(default)]
    pub(super) headers: SettingMap,
    /// The client credentials that give an access token for the `url`.
    pub(super) oauth: Option<OAuthSettings>,
    /// Certificates to trust in place of the system's.
    pub(super) ca_file: Option<PathBuf>,
    /// Allows `http://` to another machine.
    #[serde(default)]
    pub(super) plain_http: bool,
    timeout_seconds: Option<NonZeroU32>,
    max_reply_bytes: Option<NonZeroUsize>,
}

impl Settings {
    pub(super) fn timeout(&self) -> Duration {
        self.timeout_seconds
            .map_or(DEFAULT_TIMEOUT, |seconds| Duration::from_secs(seconds.get().into()))
    }

    pub(super) fn max_reply_bytes(&self) -> usize {
        self.max_reply_bytes.map_or(DEFAULT_REPLY_BYTES, NonZeroUsize::get)
    }

    /// The `Content-Type` in `headers`. It selects how bodies are encoded, so `check` must see it.
    pub(super) fn content_type(&self) -> Result<Option<String>, String> {
        match self.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type")) {
            Some((_, Setting::Plain(value))) => Ok(Some(value.clone())),
            Some((name, _)) => {
                Err(format!("`headers.{name}` is not a credential; write its value as plain text"))
            }
            None => Ok(None),
        }
    }

    /// Checks that exactly one of `url` and `command` is set, with no keys that apply only to the
    /// other.
    pub(super) fn check(&self) -> Result<(), String> {
        let (primary_key, unused_keys) = if self.url.is_some() {
            let command_keys = [
                ("command", !self.command.is_empty()),
                ("directory", self.directory.is_some()),
                ("env", !self.env.is_empty()),
            ];
            ("url", command_keys.to_vec())
        } else if self.kind == Kind::Http {
            return Err("`kind` is http, so it needs a `url`; add one".into());
        } else if self.command.is_empty() {
            return Err("`kind` is mcp, so it needs a `command` or a `url`; add one".into());
        } else {
            let url_keys = [
                ("headers", !self.headers.is_empty()),
                ("oauth", self.oauth.is_some()),
                ("ca_file", self.ca_file.is_some()),
                ("plain_http", self.plain_http),
            ];
            ("command", url_keys.to_vec())
        };
        match unused_keys.into_iter().find(|(_, is_set)| *is_set) {
            Some((key, _)) => {
                Err(format!("`{key}` cannot be combined with `{primary_key}`; remove one"))
            }
            None => Ok(()),
        }
    }
}
