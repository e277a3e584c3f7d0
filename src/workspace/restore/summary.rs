//! The report of a restore, formatted for the administrator.

use std::fmt;
use std::path::PathBuf;

use crate::gateway::restore::RestoreReport;
use crate::workspace::display_path;

/// The source of a restore's information about token changes since the backup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenSource {
    /// None: there was no readable `tokens.toml` of the same workspace.
    None,
    /// None: the replaced workspace was itself a backup that had been copied into place.
    CopiedBackup,
    /// The tokens and revocations of the replaced workspace.
    Replaced,
}

/// The result of a restore.
pub struct RestoreSummary {
    /// The requests whose status the restore changed.
    pub report: RestoreReport,
    /// Whether idempotency keys, budgets and erasures were carried over.
    pub is_store_carried: bool,
    /// Where the tokens came from.
    pub token_source: TokenSource,
    /// The number of valid tokens.
    pub valid_token_count: usize,
    /// How many tokens the restore revoked.
    pub void_token_count: usize,
    /// How many signing keys were carried over.
    pub carried_key_count: usize,
    /// Where the replaced files are, if there were any.
    pub replaced_directory: Option<PathBuf>,
    /// Whether the store is shared with other hosts.
    pub is_shared: bool,
}

impl RestoreSummary {
    /// The summary of a restore that carried nothing over.
    pub(super) fn new(report: RestoreReport) -> Self {
        Self {
            report,
            is_store_carried: false,
            token_source: TokenSource::None,
            valid_token_count: 0,
            void_token_count: 0,
            carried_key_count: 0,
            replaced_directory: None,
            is_shared: false,
        }
    }

    fn describe_tokens(&self) -> String {
        let (valid_count, void_count) = (self.valid_token_count, self.void_token_count);
        let cause = match self.token_source {
            TokenSource::Replaced => {
                return format!(
                    "Tokens and revocations were carried over (valid: {valid_count}). Tokens that the replaced workspace lacked, or whose principal the backup lacks, are void ({void_count})."
                );
            }
            _ if void_count == 0 => return "There is no valid token.".into(),
            TokenSource::CopiedBackup => ", as the replaced workspace was itself a copied backup",
            TokenSource::None => "",
        };
        format!(
            "Which tokens were revoked since the backup cannot be known{cause}. All of its tokens are void ({void_count}); make new ones with `countersign token create`."
        )
    }

    fn describe_history(&self) -> String {
        match (self.is_store_carried, self.token_source) {
            (true, TokenSource::Replaced | TokenSource::None) => {
                let carried = format!(
                    "Later writes to outside systems ({}), their idempotency keys, budgets and erasures were carried over.",
                    self.report.carried_count
                );
                match self.report.is_incomplete {
                    true => format!("{carried} A part of the replaced store is unreadable, so some cannot be known: a proposal from since the backup can run again if it is sent again."),
                    false => carried,
                }
            }
            _ => "What was proposed, executed or erased since the backup cannot be known. A proposal from that time can run again if it is sent again, budgets are as they were, and erased content may be back.".into(),
        }
    }
}

impl fmt::Display for RestoreSummary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        if let Some(directory) = &self.replaced_directory {
            lines.push(format!("The replaced files were moved to {}.", display_path(directory)));
        }
        lines.extend([self.describe_tokens(), self.describe_history()]);
        if self.carried_key_count > 0 {
            lines.push(format!(
                "Newer signing keys were carried over ({}).",
                self.carried_key_count
            ));
        }
        lines.push("The principals, policies and operations are those of the backup. Apply later changes again, above all the removal of a person.".into());
        if self.is_shared {
            lines.push("These files are now in force. Copy them to every other host.".into());
        }
        if !self.report.ended.is_empty() {
            lines.push("These requests have ended since the backup, and keep their status from the replaced workspace:".into());
            lines.extend(
                self.report.ended.iter().map(|(id, status)| format!("  {id}  `{}`", status.name())),
            );
        }
        if !self.report.unknown.is_empty() {
            lines.push(
                "These writes were open, and may have run since, so they are now `unknown`:".into(),
            );
            // The status in another backup says nothing about what ran later.
            let is_status_current = self.token_source != TokenSource::CopiedBackup;
            lines.extend(self.report.unknown.iter().map(|(id, status)| match status {
                Some(status) if is_status_current => {
                    format!("  {id}  was `{}` in the replaced workspace", status.name())
                }
                _ => format!("  {id}"),
            }));
            lines.push("For each, run `countersign settle ID`. If its system cannot say, look there, and run `countersign settle ID --found written|not-written --as PERSON`.".into());
        }
        formatter.write_str(&lines.join("\n"))
    }
}
