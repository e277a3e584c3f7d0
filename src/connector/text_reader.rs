//! Converts the text in a facts reply to a [`FactsText`], and detects text that is not exact.

use super::redaction::Secrets;
use crate::kernel::{Declaration, FactsText, TextDefect};
use crate::runtime::run_cpu_bound;

/// A larger text is hashed off the async runtime's workers.
const MAX_INLINE_BYTES: usize = 64 << 10;

/// Reads the text of one reply.
#[derive(Clone, Copy)]
pub(super) struct TextReader<'a> {
    /// The connector's credentials.
    secrets: &'a Secrets,
    /// A patch is shown whole, so a U+FFFD in it cannot make a changed line look unchanged.
    is_patch: bool,
}

impl<'a> TextReader<'a> {
    /// Returns `None` unless `operation` reads the resource's text.
    pub fn new(operation: &Declaration, secrets: &'a Secrets) -> Option<Self> {
        let is_patch = operation.review.patch.is_some();
        operation.reads_text().then_some(Self { secrets, is_patch })
    }

    /// Reads a string of a JSON reply. The system may have decoded it from invalid bytes.
    pub fn read_json_string(self, text: &str) -> FactsText {
        match !self.is_patch && text.contains(char::REPLACEMENT_CHARACTER) {
            true => hash_with_defect(TextDefect::Lossy, text.as_bytes()),
            false => self.read_decoded(text),
        }
    }

    /// Reads a text that was decoded without loss. A text with a credential is never stored.
    pub fn read_decoded(self, text: &str) -> FactsText {
        match self.secrets.is_exposed_or_redacted_in(text) {
            true => hash_with_defect(TextDefect::Redacted, text.as_bytes()),
            false => run_hash(text.len(), || FactsText::new(text)),
        }
    }
}

/// Hashes `data`, which cannot be shown because of `defect`.
pub(super) fn hash_with_defect(defect: TextDefect, data: &[u8]) -> FactsText {
    run_hash(data.len(), || FactsText::with_defect(defect, data))
}

fn run_hash(byte_count: usize, hash: impl FnOnce() -> FactsText) -> FactsText {
    if byte_count > MAX_INLINE_BYTES { run_cpu_bound(hash) } else { hash() }
}
