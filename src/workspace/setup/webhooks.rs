//! The part of `check` that concerns webhooks. It sends nothing.

use std::collections::BTreeSet;

use super::check::CheckReport;
use crate::connector::webhook::CredentialError;
use crate::gateway::Config;
use crate::kernel::Timestamp;
use crate::store::{Store, StoreError};
use crate::workspace::config::SETTINGS;
use crate::workspace::{ConfigError, Workspace};

/// The age from which an undelivered notification is reported.
const OVERDUE_SECONDS: i64 = 60;

fn create_error(webhook: &str, message: impl std::fmt::Display) -> ConfigError {
    ConfigError::new(SETTINGS, format!("the webhook {webhook}: {message}"))
}

impl CheckReport {
    /// An unreadable credential is only a warning, since the server may have another environment.
    pub(super) fn check_webhooks(&mut self, workspace: &Workspace, config: &Config) {
        let tenants: BTreeSet<&str> =
            config.directory.people.values().map(|person| person.tenant.as_str()).collect();
        for webhook in &config.webhooks {
            for error in webhook.list_credential_errors(&workspace.dir) {
                let list = match error {
                    CredentialError::Unreadable(_) => &mut self.warnings,
                    CredentialError::Invalid(_) => &mut self.errors,
                };
                list.push(create_error(webhook.name(), error));
            }
            let has_people = tenants.iter().any(|tenant| webhook.includes_tenant(Some(tenant)));
            let message = match webhook.tenant() {
                None if tenants.len() > 1 => {
                    "it has no `tenant`, so it is told of every tenant's requests; name one, or write \"*\" for all"
                }
                Some(_) if !tenants.is_empty() && !has_people => {
                    "no person in principals.toml has its `tenant`"
                }
                _ => continue,
            };
            self.warnings.push(create_error(webhook.name(), message));
        }
    }

    /// Warns of notifications that are overdue or were dropped.
    pub(super) fn check_outbox(
        &mut self,
        store: &mut Store,
        config: &Config,
    ) -> Result<(), StoreError> {
        let cutoff = Timestamp::from(jiff::Timestamp::now()).plus_seconds(-OVERDUE_SECONDS);
        for head in store.read()?.list_outbox_heads()? {
            if config.webhooks.iter().all(|webhook| webhook.name() != head.webhook) {
                continue;
            }
            let overdue = head.oldest_time.filter(|time| *time < cutoff).map(|time| {
                format!("a notification of {time} is undelivered; start `serve`, or read its log")
            });
            let dropped = head.unreported.map(|range| {
                format!(
                    "{} of its notifications, from {} to {}, were dropped",
                    range.count, range.from, range.until
                )
            });
            let messages = overdue.into_iter().chain(dropped);
            self.warnings.extend(messages.map(|message| create_error(&head.webhook, message)));
        }
        Ok(())
    }
}
