//! The state of a resource when a write to it was proposed, for detecting a later change.

use serde::{Deserialize, Serialize};

use super::{Change, Decision, FactSnapshot, Fingerprint, Lookup, TextId, TextState};

/// How a write is handled if its resource has changed since the write was proposed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnChange {
    /// The request is denied with `RESOURCE_CHANGED`.
    Deny,
    /// The review shows the changes.
    Review,
}

/// The resource as of a request's first decision, or of its caller's latest earlier write.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Baseline {
    /// The request has had no decision.
    #[default]
    Unset,
    /// The request was deferred before any facts could be read.
    Unavailable,
    /// The resource did not exist.
    Absent,
    /// The resource existed, and its requester and reviewers were allowed to see its facts.
    Visible(FactSnapshot),
    /// The resource existed at this version, and policy hid its facts.
    Hidden(String),
    /// Like `Hidden`, for an operation that reads the resource's text.
    HiddenWithText(String, TextId),
}

impl Baseline {
    /// The baseline for a resource that was just read. `snapshot` is `None` if it does not exist.
    pub fn from_snapshot(snapshot: Option<&FactSnapshot>, shows_facts: bool) -> Self {
        match snapshot {
            None => Self::Absent,
            Some(snapshot) if shows_facts => Self::Visible(snapshot.clone()),
            Some(FactSnapshot { version, text: Some(text), .. }) => {
                Self::HiddenWithText(version.clone(), *text)
            }
            Some(snapshot) => Self::Hidden(snapshot.version.clone()),
        }
    }

    /// `None` unless the resource existed.
    fn version(&self) -> Option<&str> {
        match self {
            Self::Visible(FactSnapshot { version, .. })
            | Self::Hidden(version)
            | Self::HiddenWithText(version, _) => Some(version),
            Self::Unset | Self::Unavailable | Self::Absent => None,
        }
    }

    /// The text of the resource, unless it was not read or policy hid it.
    pub fn text(&self) -> Option<TextState> {
        match self {
            Self::Absent => Some(TextState::Absent),
            Self::Visible(snapshot) => snapshot.text.map(TextState::Read),
            _ => None,
        }
    }

    /// Whether the baseline and `lookup` both have a text, and the two differ.
    fn has_other_text(&self, lookup: &Lookup) -> bool {
        match (self, lookup) {
            (
                Self::Visible(FactSnapshot { text: Some(old), .. }) | Self::HiddenWithText(_, old),
                Lookup::Found(record),
            ) => record.text_id().is_some_and(|new| new.digest != old.digest),
            _ => false,
        }
    }

    /// Whether the baseline has a known version, or a known absence, to compare a fact read with.
    pub fn is_comparable(&self) -> bool {
        !matches!(self, Self::Unset | Self::Unavailable) && self.version() != Some("")
    }

    /// Compares the baseline with the result of a facts read.
    pub fn compare(&self, lookup: &Lookup) -> Comparison {
        let current = match lookup {
            Lookup::Unavailable | Lookup::Refused(_) => return Comparison::NoFacts,
            // An operation with no facts read has an empty version, which never changes.
            Lookup::Found(record) if record.version.is_empty() => return Comparison::First,
            Lookup::Found(record) => Some(record.version.as_str()),
            Lookup::NotFound => None,
        };
        match self {
            Self::Unset => Comparison::First,
            _ if !self.is_comparable() => Comparison::NoBaseline,
            _ if self.version() == current && !self.has_other_text(lookup) => Comparison::Unchanged,
            _ => Comparison::Changed,
        }
    }

    /// The differences between the baseline and `current`, without any fact that was hidden.
    pub fn list_changes(
        &self,
        current: Option<&FactSnapshot>,
        version_prefix: &str,
    ) -> Vec<Change> {
        let exists = |value: bool| Some(value.to_string());
        match (self, current) {
            (Self::Visible(old), Some(new)) => old.list_changes_to(new, version_prefix),
            (Self::Hidden(version), Some(new)) => {
                FactSnapshot { version: version.clone(), ..new.clone() }
                    .list_changes_to(new, version_prefix)
            }
            (Self::HiddenWithText(version, text), Some(new)) => {
                FactSnapshot { version: version.clone(), text: Some(*text), ..new.clone() }
                    .list_changes_to(new, version_prefix)
            }
            _ => vec![Change {
                name: "exists".into(),
                old: exists(current.is_none()),
                new: exists(current.is_some()),
            }],
        }
    }
}

/// The result of [`Baseline::compare`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Comparison {
    /// The fact read failed or was refused.
    NoFacts,
    /// These facts become the baseline.
    First,
    /// These facts become the baseline, but the resource may have changed since the proposal.
    NoBaseline,
    Unchanged,
    Changed,
}

/// Why a write needs a person's approval even if policy allows it without one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum ReviewCause {
    /// The write can overwrite data, and was deferred before its first fact read.
    NoBaseline,
    /// The write can overwrite data, its resource has changed, and `on_change` is `review`.
    Changed,
    /// The request was open in a backup that has been restored.
    Restored,
}

impl ReviewCause {
    /// The internal reason code, and the explanation for the reviewer.
    pub fn reason_and_explanation(self) -> (&'static str, &'static str) {
        match self {
            Self::NoBaseline => (
                "BASELINE_UNKNOWN",
                "The resource could not be read when this was proposed, so it may overwrite a later change.",
            ),
            Self::Changed => (
                "RESOURCE_CHANGE_UNREVIEWED",
                "The resource has changed since this was proposed, and this may overwrite that change.",
            ),
            Self::Restored => (
                Decision::RESTORED,
                "This was restored from a backup and was found not to have run, so it needs a new answer.",
            ),
        }
    }
}

/// Identifies the facts read of a request, without its content.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FactsKey {
    /// Equal for two requests whose facts reads return the same snapshot.
    pub read: Fingerprint,
    /// One fingerprint for each argument value that the read uses.
    pub inputs: Vec<Fingerprint>,
}
