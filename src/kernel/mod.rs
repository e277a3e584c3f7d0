//! The authorization rules, as pure functions without I/O. Callers pass in the time, ids and keys.
//!
//! Each step yields the only value that the next step accepts:
//!
//! ```text
//! bytes ─► Proposal ─► Intent ─► Permit ─► Grant ─► Command
//!       parse     validate   decide    issue    claim
//! ```
//!
//! These types are internal. Code that takes the steps in order compiles:
//!
//! ```
//! # use countersign::{internal::*, kernel::Command};
//! # type Imported = (Answer, Command, Decision); // The examples below must not fail on a name.
//! fn issue(permit: Permit, ids: &mut IdGenerator, keys: &Keyring) { Grant::issue(permit, ids, keys); }
//! ```
//!
//! Code that skips a step does not. A `Command` cannot be constructed directly,
//!
//! ```compile_fail,E0451
//! # use countersign::{internal::*, kernel::Command};
//! fn forge(real: Command) -> Command { Command { expected: None, ..real } }
//! ```
//!
//! or deserialized,
//!
//! ```compile_fail,E0277
//! let _: countersign::kernel::Command = serde_json::from_str("{}").unwrap();
//! ```
//!
//! a stored `Decision` cannot be turned into a `Grant`,
//!
//! ```compile_fail,E0308
//! # use countersign::{internal::*, kernel::Command};
//! fn reuse(old: Decision, ids: &mut IdGenerator, keys: &Keyring) { Grant::issue(old, ids, keys); }
//! ```
//!
//! nor can a reviewer's `Answer`,
//!
//! ```compile_fail,E0308
//! # use countersign::{internal::*, kernel::Command};
//! fn skip(answer: Answer, ids: &mut IdGenerator, keys: &Keyring) { Grant::issue(answer, ids, keys); }
//! ```
//!
//! and a `Permit` is consumed by the one grant that it is used for.
//!
//! ```compile_fail,E0382
//! # use countersign::{internal::*, kernel::Command};
//! fn twice(permit: Permit, ids: &mut IdGenerator, keys: &Keyring) {
//!     let _first = Grant::issue(permit, ids, keys);
//!     let _second = Grant::issue(permit, ids, keys);
//! }
//! ```

mod arguments;
mod auditor;
mod baseline;
mod blinding;
mod caller_execution;
mod canonical;
mod chain;
pub(crate) mod challenge;
pub(crate) mod codec;
mod cover;
mod decimal;
pub(crate) mod decision;
mod defaults;
mod delegation;
mod disclosure;
mod effect;
mod facts;
mod facts_text;
pub(crate) mod grant;
pub(crate) mod ids;
mod intent;
pub(crate) mod json;
pub(crate) mod keys;
pub(crate) mod lazy_json;
mod limits;
mod naming;
pub(crate) mod notification;
mod number;
pub(crate) mod oidc;
mod operation;
mod outcome;
mod placeholder;
mod policy;
mod presentation;
mod preset;
mod principal;
mod proposal;
mod provider;
mod receipt;
mod rejection;
mod representation;
mod request;
mod resource_template;
mod reviewers;
mod signature;
pub(crate) mod subschemas;
mod time;
mod time_zone;
mod totals;
mod write_rules;

pub use caller_execution::{Claim, ClaimResult, Executor, Report, ReportedOutcome};
pub use canonical::{Canonicalization, Content, Normalized};
pub use challenge::{
    AcknowledgmentError, ApprovalKind, ConfirmationMethod, Reply, StaleAnswer, StaleCause,
};
pub use decimal::Decimal;
pub use decision::{ApprovalProgress, Approver, NeededApprovals, Verdict};
pub use effect::{Effect, ExecutionResult, Guarantees, ManualResolution, Observed, Refusal};
pub use facts::{Change, ContextEntry, Lookup, Record, ResourceContext};
pub use facts_text::FactsText;
pub use grant::Command;
pub use ids::{
    AcknowledgmentId, CorrelationId, DecisionId, ExecutionId, GrantId, ParseIdError, RequestId,
};
pub use intent::Intent;
pub use keys::{Digest, Hex};
pub use operation::Declaration;
pub use outcome::{Outcome, Status};
pub use presentation::{DiffDeclaration, FieldDeclaration, OldText, Presentation, ResolvedDiff};
pub use principal::{Actor, Channel};
pub use proposal::{Claims, Proposal};
pub use rejection::{Rejection, Stage};
pub use signature::SshKey;
pub use time::Timestamp;
pub use time_zone::WorkspaceTimeZone;
pub use totals::TotalScope;

pub(crate) use arguments::is_enforced_format;
pub(crate) use auditor::AuditView;
pub(crate) use baseline::{FactsKey, OnChange};
pub(crate) use blinding::{Blinding, Salt, is_counter};
pub(crate) use canonical::{CanonicalNote, canonicalize_note, write_canonical_json};
pub(crate) use chain::{Chain, ChainError, Checkpoint, SignedReceipt};
pub(crate) use challenge::{Answer, Challenge, Subject};
pub(crate) use cover::Cover;
pub(crate) use decision::{
    ApprovalState, Decision, DecisionContext, DryRunResult, Evaluation, Permit, count_approvals,
    decide, decide_dry_run, may_review,
};
pub(crate) use decision::{list_approvers, should_offer_review};
pub(crate) use delegation::Scope;
pub(crate) use disclosure::ExternalReason;
pub(crate) use facts::FactSnapshot;
pub(crate) use facts_text::{TextDefect, TextId, TextState};
pub(crate) use grant::{Grant, GrantError, SendGuard};
pub(crate) use ids::{IdGenerator, WorkerId};
pub(crate) use intent::Registry;
pub(crate) use keys::{Fingerprint, Keyring, MacTag};
pub(crate) use limits::{Limit, Limits, UsageCounters};
pub(crate) use naming::get_argument_aliases;
pub(crate) use number::ExactNumber;
pub(crate) use operation::OperationSummary;
pub(crate) use operation::{Operation, OperationError};
pub(crate) use placeholder::{TemplateToken, parse_placeholder, tokenize_template};
pub(crate) use policy::quote_shell_word;
pub(crate) use preset::Preset;
pub(crate) use principal::{Agent, Directory, Ingress, Person, TEAM_PREFIX};
pub(crate) use receipt::{Event, Receipt};
pub(crate) use rejection::suggest_name;
pub(crate) use representation::Representation;
pub(crate) use request::{
    Action, CloseReason, ExecutionProbe, InvalidTransition, NewRequest, ProbeCoverage,
    ReportStatus, Request, SignaturePolicy, State,
};
pub(crate) use reviewers::list_reviewers;
pub(crate) use signature::{AnswerStatement, SIGNATURE_NAMESPACE, SignedReply};
pub(crate) use subschemas::{includes_type, visit_subschemas};
pub(crate) use totals::{AssumedTotals, TotalChange, TotalHistory, TotalUsage};
pub(crate) use write_rules::{Blocker, WriteContext};

#[cfg(test)]
pub(crate) use decision::DecisionBasis;
#[cfg(test)]
pub(crate) use representation::planted_bugs::{PLANTED_BUG, PlantedBug};
