//! The variants of the sample configuration that the first simulation switches between.

use countersign::kernel::Digest;
use countersign::workspace::{Files, Sandbox, sample};

use super::host::{LoadResult, build_config};
use crate::fixture::{NOTE_POLICY, PRINCIPALS};
use crate::payouts::add_payout_files;
use crate::support::with_limit;

/// The value of `ai_mutations_per_hour`.
pub const BUDGET: i64 = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Settings {
    /// Appears in an annotation of the note policy, so a change voids answers.
    pub policy_revision: u8,
    pub is_supervisor_role_revoked: bool,
    /// The file that has a syntax error.
    pub broken_file: Option<&'static str>,
    /// Whether the operations of [`add_payout_files`] exist.
    pub has_payouts: bool,
}

impl Settings {
    pub fn create_files(self) -> Files {
        let mut files = sample::files();
        let limits = files.get_mut("countersign.toml").unwrap();
        *limits = with_limit(limits, "ai_mutations_per_hour", BUDGET);
        *limits = with_limit(limits, "ai_pending_requests", 5);
        let policy = files.get_mut(NOTE_POLICY).unwrap();
        *policy = policy.replacen("@says(\"", &format!("@says(\"{}: ", self.policy_revision), 1);
        let principals = files.get_mut(PRINCIPALS).unwrap();
        *principals += "[agents.rival]\nacts_for = \"analyst-17\"";
        if self.is_supervisor_role_revoked {
            *principals = principals.replace(r#""analyst", "supervisor""#, r#""analyst""#);
        }
        if self.has_payouts {
            add_payout_files(&mut files);
        }
        if let Some(name) = self.broken_file {
            *files.get_mut(name).unwrap() += "\n[";
        }
        files
    }

    pub fn build_config(self, sandbox: &Sandbox) -> LoadResult {
        let config = build_config(sandbox, format!("{self:?}"), || self.create_files());
        let disabled_count = config.as_ref().ok().map(|config| config.disabled.len());
        let expected = match self.broken_file {
            Some(PRINCIPALS) => None,
            name => Some(usize::from(name.is_some())),
        };
        assert_eq!(disabled_count, expected, "{self:?}");
        config
    }

    pub fn compute_policy_hash(self) -> Digest {
        Digest::from_parts(&[self.create_files()[NOTE_POLICY].as_bytes()])
    }
}
