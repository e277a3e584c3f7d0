//! The `[[webhooks]]` tables of `countersign.toml`.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tokio_rustls::rustls::RootCertStore;
use url::Url;

use super::signature::SigningKeys;
use crate::connector::secret::Setting;
use crate::connector::{endpoint, net};
use crate::kernel::notification::{EventType, Notification};
use crate::kernel::{Digest, Request, Timestamp};

/// The value of `tenant` that selects every tenant.
const ALL_TENANTS: &str = "*";
const MAX_NAME_BYTES: usize = 64;
/// The upper bound of the defaults for `reminder_seconds` and `expiry_warning_seconds`.
const DEFAULT_TIMER_MILLISECONDS: i64 = 3_600_000;

/// The format of a webhook's bodies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    /// The notification as JSON.
    #[default]
    Standard,
    /// A message for a Slack-compatible incoming webhook.
    Slack,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct WebhookSettings {
    name: Option<String>,
    url: Setting,
    secret: Option<Setting>,
    #[serde(default)]
    format: Format,
    tenant: Option<String>,
    events: Option<Vec<EventType>>,
    reminder_seconds: Option<NonZeroU32>,
    expiry_warning_seconds: Option<NonZeroU32>,
    ca_file: Option<PathBuf>,
    #[serde(default)]
    plain_http: bool,
}

/// One valid `[[webhooks]]` table. It has no `Debug`, because its URL may be a credential.
#[derive(PartialEq, Deserialize)]
#[serde(try_from = "WebhookSettings")]
pub struct Webhook {
    name: String,
    settings: WebhookSettings,
}

/// Every webhook of a workspace. Their names are distinct.
#[derive(Default, Deserialize)]
#[serde(try_from = "Vec<Arc<Webhook>>")]
pub struct Webhooks(pub Vec<Arc<Webhook>>);

/// Why a webhook's URL, secret or certificates cannot be used. No message quotes a credential.
#[derive(Debug, thiserror::Error)]
pub enum CredentialError {
    /// A variable is not set, or a file cannot be read.
    #[error("{0}")]
    Unreadable(String),
    #[error("{0}")]
    Invalid(String),
}

impl TryFrom<Vec<Arc<Webhook>>> for Webhooks {
    type Error = &'static str;

    fn try_from(webhooks: Vec<Arc<Webhook>>) -> Result<Self, Self::Error> {
        let names: BTreeSet<&str> = webhooks.iter().map(|webhook| webhook.name()).collect();
        if names.len() < webhooks.len() {
            return Err(
                "two webhooks have the same `name`, or no `name` and the same `url` and `tenant`; give each its own `name`",
            );
        }
        Ok(Self(webhooks))
    }
}

impl TryFrom<WebhookSettings> for Webhook {
    type Error = String;

    fn try_from(settings: WebhookSettings) -> Result<Self, String> {
        settings.check()?;
        let name = settings.name.clone().unwrap_or_else(|| settings.derive_name());
        Ok(Self { name, settings })
    }
}

impl WebhookSettings {
    fn check(&self) -> Result<(), String> {
        if let Setting::Plain(url) = &self.url {
            self.parse_url(url)?;
        }
        let is_valid_name = |name: &String| {
            (1..=MAX_NAME_BYTES).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        let message = match (&self.secret, self.format) {
            (Some(Setting::Plain(_)), _) => {
                "a webhook's `secret` is a credential; name it as { env = \"NAME\" } or { file = \"PATH\" }"
            }
            (None, Format::Standard) => {
                "the webhook needs a `secret` to sign with; add { env = \"NAME\" } or { file = \"PATH\" }"
            }
            (_, Format::Slack) if self.tenant.is_none() => {
                "a Slack webhook needs a `tenant`, so that a channel shows no other tenant's requests; name one, or write \"*\" for all"
            }
            _ if self.events.as_ref().is_some_and(Vec::is_empty) => {
                "the webhook's `events` is empty; list one, or remove the key to get all"
            }
            _ if !self.name.as_ref().is_none_or(is_valid_name) => {
                "a webhook's `name` must be 1 to 64 letters, digits, dots, dashes and underscores"
            }
            _ => return Ok(()),
        };
        Err(message.into())
    }

    /// The name of a webhook without `name`. It is stored, so it must never change.
    fn derive_name(&self) -> String {
        let source = match &self.url {
            Setting::Plain(url) => format!("url:{url}"),
            Setting::Env { env, prefix } => format!("env:{env}:{prefix}"),
            Setting::File { file, prefix } => format!("file:{}:{prefix}", file.display()),
        };
        let tenant = self.tenant.as_deref().unwrap_or(ALL_TENANTS);
        let digest = Digest::from_fields("webhook", &[source.as_bytes(), tenant.as_bytes()]);
        format!("webhook-{}", hex::encode(digest.0.first_chunk::<4>().unwrap_or(&[0; 4])))
    }

    fn parse_url(&self, text: &str) -> Result<Url, String> {
        let url = net::parse_http_url("url", text)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("a webhook's `url` has a user name or a password; remove it".into());
        }
        net::require_encryption("url", url, self.plain_http)
    }
}

/// Returns the value of `setting` with its prefix.
fn read_setting(setting: &Setting, workspace: &Path) -> Result<SecretString, CredentialError> {
    let value = setting.read_secret(workspace).map_err(CredentialError::Unreadable)?;
    Ok([setting.prefix(), value.expose_secret()].concat().into())
}

impl Webhook {
    /// Identifies the webhook in the outbox, the log and the metrics.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn format(&self) -> Format {
        self.settings.format
    }

    /// The value of its `tenant` key.
    pub fn tenant(&self) -> Option<&str> {
        self.settings.tenant.as_deref()
    }

    /// The maximum number of concurrent attempts. Slack accepts about one message a second.
    pub fn max_concurrency(&self) -> usize {
        if self.format() == Format::Slack { 4 } else { 32 }
    }

    pub fn includes_tenant(&self, tenant: Option<&str>) -> bool {
        self.tenant().is_none_or(|selected| selected == ALL_TENANTS || Some(selected) == tenant)
    }

    pub fn includes_event(&self, event: EventType) -> bool {
        self.settings.events.as_ref().is_none_or(|events| events.contains(&event))
    }

    /// Whether the webhook subscribes to `notification`. Every webhook receives `outbox.dropped`.
    pub fn includes(&self, notification: &Notification) -> bool {
        notification.request().is_none_or(|request| {
            self.includes_event(notification.event)
                && self.includes_tenant(request.tenant.as_deref())
        })
    }

    /// Lists the timers for `request`, which has become pending at `now`. The defaults shrink with a
    /// short lifetime, so that both still precede the deadline.
    pub fn schedule_reminders(
        &self,
        request: &Request,
        now: Timestamp,
    ) -> impl Iterator<Item = (EventType, Timestamp)> {
        let (deadline, settings) = (request.deadline.0, &self.settings);
        let to_milliseconds = |seconds: Option<NonZeroU32>, default: i64| {
            seconds.map_or(default.min(DEFAULT_TIMER_MILLISECONDS), |seconds| {
                i64::from(seconds.get()) * 1000
            })
        };
        let delay = to_milliseconds(settings.reminder_seconds, deadline.saturating_sub(now.0) / 2);
        let lifetime = deadline.saturating_sub(request.created_at.0);
        let lead_time = to_milliseconds(settings.expiry_warning_seconds, lifetime / 4);
        [
            (EventType::Reminder, now.0.saturating_add(delay)),
            (EventType::Expiring, deadline.saturating_sub(lead_time)),
        ]
        .into_iter()
        .filter(move |(event, due)| self.includes_event(*event) && now.0 < *due && *due < deadline)
        .map(|(event, due)| (event, Timestamp(due)))
    }

    pub(super) fn read_url(&self, workspace: &Path) -> Result<Url, CredentialError> {
        let text = read_setting(&self.settings.url, workspace)?;
        self.settings.parse_url(text.expose_secret()).map_err(CredentialError::Invalid)
    }

    /// Returns `None` if it has no `secret`.
    pub(super) fn read_keys(
        &self,
        workspace: &Path,
    ) -> Result<Option<SigningKeys>, CredentialError> {
        let Some(setting) = &self.settings.secret else { return Ok(None) };
        let keys = SigningKeys::parse(read_setting(setting, workspace)?.expose_secret());
        keys.map(Some).map_err(CredentialError::Invalid)
    }

    /// Returns `None` if it has no `ca_file`.
    pub(super) fn read_certificates(
        &self,
        workspace: &Path,
    ) -> Result<Option<RootCertStore>, CredentialError> {
        let file = self.settings.ca_file.as_ref();
        let certificates =
            file.map(|file| endpoint::read_certificates(workspace, file)).transpose();
        certificates.map_err(CredentialError::Unreadable)
    }

    /// Reads its URL, secret and certificates as a delivery would, and lists the errors.
    pub fn list_credential_errors(&self, workspace: &Path) -> Vec<CredentialError> {
        let errors = [
            self.read_url(workspace).err(),
            self.read_keys(workspace).err(),
            self.read_certificates(workspace).err(),
        ];
        errors.into_iter().flatten().collect()
    }
}
