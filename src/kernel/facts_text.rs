//! The text that a facts call returned, which a review shows as `{$current}`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Digest;

/// A resource's text as one facts call returned it. Answers are bound to its digest, and policy
/// never sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FactsText {
    pub(super) id: TextId,
    /// `None` if `id` has a defect, or if only the id is known.
    body: Option<Arc<str>>,
}

/// Identifies a [`FactsText`] without its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TextId {
    /// The SHA-256 of the text, or of the data that was returned in its place.
    pub digest: Digest,
    /// Why the text cannot be shown, if it cannot.
    pub defect: Option<TextDefect>,
}

/// Why a facts call's text cannot be shown exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum TextDefect {
    /// It has more than [`FactsText::MAX_BYTES`] bytes.
    #[error("it is larger than 4 MiB")]
    TooLarge,
    /// It is binary data, or is invalid in its encoding.
    #[error("it is not text")]
    NotText,
    /// It contains U+FFFD, with which a system replaces bytes that it cannot decode.
    #[error("it contains U+FFFD, which may replace bytes that are not text")]
    Lossy,
    /// It contains a credential of the connector, which must not be stored or shown.
    #[error("it contains a credential of the connector, or `[redacted]`")]
    Redacted,
    /// The reply has no text, or no string at `reply.text`.
    #[error("the facts call returned no text")]
    Missing,
}

/// A resource's text at one time, as a request records it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TextState {
    /// The resource did not exist.
    Absent,
    /// The resource existed, with this text.
    Read(TextId),
}

impl FactsText {
    /// The maximum size of a text that is stored and shown.
    pub const MAX_BYTES: usize = 4 << 20;

    /// Hashes `text`. A text larger than [`Self::MAX_BYTES`] is bound to answers, but not shown.
    pub fn new(text: &str) -> Self {
        if text.len() > Self::MAX_BYTES {
            return Self::with_defect(TextDefect::TooLarge, text.as_bytes());
        }
        let id = TextId { digest: Digest::from_parts(&[text.as_bytes()]), defect: None };
        Self { id, body: Some(text.into()) }
    }

    /// A text that cannot be shown. Answers are bound to `data`, which the call returned instead.
    pub(crate) fn with_defect(defect: TextDefect, data: &[u8]) -> Self {
        Self::from_id(TextId { digest: Digest::from_parts(&[data]), defect: Some(defect) })
    }

    /// A text that was read earlier, and of which only `id` is known.
    pub(crate) fn from_id(id: TextId) -> Self {
        Self { id, body: None }
    }

    pub(crate) fn digest(&self) -> Digest {
        self.id.digest
    }

    pub(crate) fn body(&self) -> Option<&Arc<str>> {
        self.body.as_ref()
    }
}

impl TextState {
    /// The state of the resource that has `snapshot`, or that does not exist if it is `None`.
    /// Returns `None` if the facts call returned no text.
    pub(super) fn from_snapshot(snapshot: Option<&super::FactSnapshot>) -> Option<Self> {
        snapshot.map_or(Some(Self::Absent), |snapshot| snapshot.text.map(Self::Read))
    }

    /// The digest under which the text is stored, unless there is none to store.
    pub(super) fn stored_digest(self) -> Option<Digest> {
        match self {
            Self::Read(TextId { digest, defect: None }) => Some(digest),
            _ => None,
        }
    }
}
