//! Reads credentials from the environment or a file on demand.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

/// Headers or environment variables, keyed by name.
pub(super) type SettingMap = BTreeMap<String, Setting>;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected text, { env = \"NAME\" } or { file = \"PATH\" }; the last two may have a `prefix`"
)]
pub(crate) enum Setting {
    Plain(String),
    Env {
        env: String,
        #[serde(default)]
        prefix: String,
    },
    File {
        file: PathBuf,
        #[serde(default)]
        prefix: String,
    },
}

impl Setting {
    /// Returns the text, or the value of the variable or the file without `prefix`. An error names the
    /// variable or the file, and never includes its content.
    pub fn read_secret(&self, workspace: &Path) -> Result<SecretString, String> {
        match self {
            Self::Plain(text) => Ok(text.as_str().into()),
            Self::Env { env, .. } => {
                let value = std::env::var(env).ok().filter(|value| !value.is_empty());
                value
                    .map(Into::into)
                    .ok_or_else(|| format!("the environment variable `{env}` is not set"))
            }
            Self::File { file, .. } => {
                let text = std::fs::File::open(workspace.join(file))
                    .and_then(|file| std::io::read_to_string(crate::text::transcode_to_utf8(file)))
                    .map_err(|error| format!("`{}` cannot be read: {error}", file.display()))?;
                Ok(text.trim_start_matches('\u{feff}').trim().into())
            }
        }
    }

    /// What precedes the result of [`Self::read_secret`].
    pub fn prefix(&self) -> &str {
        match self {
            Self::Plain(_) => "",
            Self::Env { prefix, .. } | Self::File { prefix, .. } => prefix,
        }
    }
}

/// The current value of each setting's environment variable or file, in the settings' order. It is
/// empty for a plain setting.
pub(super) struct SecretValues(Vec<SecretString>);

impl SecretValues {
    pub fn read(named: &SettingMap, workspace: &Path) -> Result<Self, String> {
        let read_value = |setting: &Setting| match setting {
            Setting::Plain(_) => Ok(SecretString::default()),
            _ => setting.read_secret(workspace),
        };
        named.values().map(read_value).collect::<Result<_, _>>().map(Self)
    }

    pub fn expose(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(ExposeSecret::expose_secret)
    }
}

impl PartialEq for SecretValues {
    fn eq(&self, other: &Self) -> bool {
        self.expose().eq(other.expose())
    }
}
