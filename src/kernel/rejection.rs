//! Rejections: errors that stop a proposal before policy is evaluated.

use serde::{Deserialize, Serialize};

use crate::text;

/// The validation stages of a proposal, in the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// Checks of the caller, its limits and its idempotency keys.
    Ingress,
    /// Parsing of the JSON and its envelope.
    Parsing,
    /// The check of `schemaVersion`.
    SchemaVersion,
    /// The lookup of the tool name.
    Registry,
    /// Checks of the argument names and types.
    ArgumentShape,
    /// Checks of the argument values.
    SemanticValidation,
}

impl Stage {
    /// The serialized name of the stage.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Ingress => "ingress",
            Self::Parsing => "parsing",
            Self::SchemaVersion => "schema-version",
            Self::Registry => "registry",
            Self::ArgumentShape => "argument-shape",
            Self::SemanticValidation => "semantic-validation",
        }
    }
}

/// A validation or limit error, determined without reading facts or evaluating policy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Rejection {
    /// The stage that rejected the proposal.
    pub stage: Stage,
    /// The stable reason code.
    pub reason: String,
    /// Names the field, the cause and the remedy. Safe to print.
    pub message: String,
}

impl Rejection {
    /// Creates a rejection. `message` states the error and its remedy; "Nothing ran." is appended
    /// when it is reported.
    pub(crate) fn new(stage: Stage, reason: &str, message: impl Into<String>) -> Self {
        Self { stage, reason: reason.to_owned(), message: message.into() }
    }
}

/// Escapes `untrusted`, truncates it to 60 cells and puts it in backticks, for use in a message.
pub(super) fn quote(untrusted: &str) -> String {
    let shown: String = text::show_line(untrusted, 60).iter().map(|piece| &*piece.text).collect();
    format!("`{shown}`")
}

/// Returns "did you mean …?" for the candidate closest to `unknown`, ignoring case, if any is
/// close.
pub(crate) fn suggest_name<'a>(
    unknown: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    let candidates: Vec<_> =
        candidates.into_iter().map(|name| (name.to_lowercase(), name)).collect();
    let lowercase: Vec<&str> = candidates.iter().map(|(name, _)| name.as_str()).collect();
    let unknown = unknown.to_lowercase();
    let closest = *similar::get_close_matches(unknown.as_str(), &lowercase, 1, 0.7).first()?;
    let (_, name) = candidates.iter().find(|(name, _)| name == closest)?;
    Some(format!("did you mean `{name}`?"))
}
