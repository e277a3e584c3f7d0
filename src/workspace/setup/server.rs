//! Generates the connector file for an MCP server that is being imported.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::{SetupError, to_toml_string};
use crate::connector::{Kind, Settings};
use crate::workspace::config::{self, Files};
use crate::workspace::connectors;

/// The environment variables that a server needs to start and to verify certificates. None is a
/// secret.
const INHERITED_VARIABLES: [&str; 7] =
    ["PATH", "HOME", "LANG", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"];

/// An MCP server, as the command line describes it.
pub enum Server {
    /// A child process.
    Command {
        /// The program and its arguments.
        arguments: Vec<String>,
        /// The working directory.
        directory: PathBuf,
        /// `NAME` for a credential from the gateway's environment, or `NAME=VALUE`.
        environment: Vec<String>,
    },
    /// A streamable HTTP server.
    Url {
        /// The server's URL.
        url: String,
        /// The environment variable that holds its bearer token.
        token: Option<String>,
    },
}

impl Server {
    /// The name of an existing connector for this server.
    pub(super) fn find_connector<'a>(&self, files: &'a Files) -> Option<&'a str> {
        connectors::list_names(files).find(|name| {
            config::parse(files, &connectors::format_settings_path(name))
                .is_ok_and(|settings| self.matches_settings(&settings))
        })
    }

    pub(super) fn matches_settings(&self, settings: &Settings) -> bool {
        settings.kind == Kind::Mcp
            && match self {
                Self::Url { url, .. } => settings.url.as_ref() == Some(url),
                Self::Command { arguments, directory, .. } => {
                    // The working directory matters only if an argument is a relative path.
                    let is_relative_path = |argument: &String| {
                        Path::new(argument).is_relative() && directory.join(argument).exists()
                    };
                    settings.command == *arguments
                        && (settings.directory.as_ref() == Some(directory)
                            || !arguments.iter().any(is_relative_path))
                }
            }
    }

    pub(super) fn build_settings_text(&self, timeout_seconds: u32) -> Result<String, SetupError> {
        let mut text = format!(
            "# Written once by `operations import`, and yours to change.\nkind = \"mcp\"\n\
             # A call that takes longer is given up; a write is then `unknown`.\n\
             timeout_seconds = {timeout_seconds}\n"
        );
        let (lines, heading, table) = match self {
            Self::Url { url, token } => {
                let bearer =
                    |name| format!("{{ prefix = \"Bearer \", env = {} }}", to_toml_string(name));
                let header = token.as_deref().map(|name| ("Authorization".into(), bearer(name)));
                (
                    format!("url = {}", to_toml_string(url)),
                    "[headers]",
                    header.into_iter().collect(),
                )
            }
            Self::Command { arguments, directory, environment } => {
                let directory = directory.to_str().ok_or_else(|| {
                    SetupError::Refused(
                        "this directory's path is not UTF-8; import from another".into(),
                    )
                })?;
                let command = toml::Value::from(arguments.clone());
                (
                    format!("command = {command}\ndirectory = {}", to_toml_string(directory)),
                    "# The server's whole environment. Name a credential as { env = \"NAME\" } or \
                     { file = \"PATH\" }.\n[env]",
                    build_environment(environment)?,
                )
            }
        };
        // Writing to a string cannot fail.
        let _ = writeln!(text, "{lines}\n\n{heading}");
        text.extend(table.iter().map(|(name, value)| format!("{name} = {value}\n")));
        Ok(text)
    }
}

/// Builds the `[env]` table. Inherited values are stored literally, so that the server's
/// environment does not depend on the gateway's.
fn build_environment(
    named: &[String],
) -> Result<std::collections::BTreeMap<String, String>, SetupError> {
    let inherited = INHERITED_VARIABLES.into_iter().filter_map(|name| {
        Some(Ok((name.to_owned(), to_toml_string(&std::env::var(name).ok()?).to_string())))
    });
    let named = named.iter().map(|variable| {
        let (name, value) = match variable.split_once('=') {
            Some((name, value)) => (name, to_toml_string(value).to_string()),
            None => (variable.as_str(), format!("{{ env = {} }}", to_toml_string(variable))),
        };
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        {
            return Err(SetupError::Refused(format!("`{name}` is not a variable's name")));
        }
        Ok((name.to_owned(), value))
    });
    inherited.chain(named).collect()
}
