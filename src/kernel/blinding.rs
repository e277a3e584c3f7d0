//! Salted commitments. A receipt outlives its request's content, so it holds a commitment in place
//! of each value that would confirm a guess at that content. The salt is erased with the content.

use serde::{Deserialize, Serialize};

use super::{Digest, Event, Fingerprint, Hex};

/// A request's secret. Without it, the request's commitments reveal nothing.
pub type Salt = Hex<16>;

/// What a version in a receipt starts with, if it is a commitment.
const VERSION_PREFIX: &str = "salted:";
/// The greatest length of a counter. A decimal CRC-32 or a Unix time is longer.
const MAX_COUNTER_DIGITS: usize = 8;
/// How many versions a request keeps. Its timeline omits any further one.
const MAX_KEPT_VERSIONS: usize = 32;

/// How a request's receipts hide its content.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Blinding {
    /// The request was stored before schema version 5, and its receipts hold plain digests.
    #[default]
    None,
    /// The content is kept.
    Salted {
        salt: Salt,
        /// The commitment to the content. It is absent for an invalid proposal.
        commitment: Option<Digest>,
        /// The versions that its receipts have commitments to.
        versions: Vec<String>,
    },
    /// The content and the salt have been erased.
    Erased,
}

/// A value in a receipt that would confirm a guess.
enum ConfirmingValue<'a> {
    ContentDigest(&'a mut Digest),
    Subject(&'a mut Digest),
    /// A fingerprint. Proposing the guessed content would produce an equal one.
    Fingerprint(&'a mut Fingerprint),
    /// A resource's version, which may be a hash of its facts.
    Version(&'a mut Option<String>),
}

impl Salt {
    /// Commits to the result of [`Content::compute_hash`](super::Content::compute_hash).
    pub(crate) fn commit_to_content(&self, content_hash: Digest) -> Digest {
        self.commit("content-v1", &content_hash.0)
    }

    /// Commits to the subject of a challenge.
    pub(crate) fn commit_to_subject(&self, subject: Digest) -> Digest {
        self.commit("challenge-subject-v1", &subject.0)
    }

    fn commit_to_fingerprint(&self, fingerprint: Fingerprint) -> Fingerprint {
        Hex(self
            .commit("fingerprint-v1", &fingerprint.0)
            .0
            .first_chunk()
            .copied()
            .unwrap_or_default())
    }

    fn commit_to_version(&self, version: &str) -> String {
        format!("{VERSION_PREFIX}{:.16}", self.commit("version-v1", version.as_bytes()))
    }

    fn commit(&self, label: &str, value: &[u8]) -> Digest {
        Digest::from_fields(label, &[&self.0, value])
    }
}

/// Whether `version` is a short counter, also in the form of an ETag. It says nothing about content.
pub fn is_counter(version: &str) -> bool {
    let digits = version.trim_start_matches("W/").trim_matches('"');
    digits.len() <= MAX_COUNTER_DIGITS && digits.bytes().all(|byte| byte.is_ascii_digit())
}

impl Blinding {
    /// `content_hash` is `None` for an invalid proposal.
    pub(super) fn new(salt: Salt, content_hash: Option<Digest>) -> Self {
        let commitment = content_hash.map(|hash| salt.commit_to_content(hash));
        Self::Salted { salt, commitment, versions: Vec::new() }
    }

    /// The salt, while the content is kept.
    pub fn salt(&self) -> Option<Salt> {
        if let Self::Salted { salt, .. } = self { Some(*salt) } else { None }
    }

    /// Replaces each confirming value of `event` with its commitment.
    pub(super) fn blind(&mut self, event: &mut Event) {
        let (salt, commitment, versions) = match self {
            Self::None => return,
            Self::Erased => return event.clear_confirming_values(),
            Self::Salted { salt, commitment, versions } => (salt, commitment, versions),
        };
        event.visit_confirming_values(|value| match value {
            ConfirmingValue::ContentDigest(digest) => *digest = commitment.unwrap_or_default(),
            ConfirmingValue::Subject(subject) => *subject = salt.commit_to_subject(*subject),
            ConfirmingValue::Fingerprint(value) => *value = salt.commit_to_fingerprint(*value),
            ConfirmingValue::Version(Some(version)) if !is_counter(version) => {
                let plain = std::mem::replace(version, salt.commit_to_version(version));
                if versions.len() < MAX_KEPT_VERSIONS && !versions.contains(&plain) {
                    versions.push(plain);
                }
            }
            ConfirmingValue::Version(_) => {}
        });
    }

    /// Returns the version that a receipt's `version` stands for, unless that has been erased.
    /// `is_salted` is that of the receipt.
    pub fn reveal_version(&self, version: String, is_salted: bool) -> Option<String> {
        match self {
            _ if is_counter(&version) => Some(version),
            Self::Erased => None,
            Self::Salted { salt, versions, .. } if is_salted => {
                versions.iter().find(|plain| salt.commit_to_version(plain) == version).cloned()
            }
            _ => Some(version),
        }
    }

    /// Returns the form of `payload` that is stored with an idempotency key of the request.
    pub fn blind_payload(&self, payload: Fingerprint) -> Fingerprint {
        match self {
            Self::None => payload,
            Self::Salted { salt, .. } => salt.commit_to_fingerprint(payload),
            Self::Erased => Fingerprint::default(),
        }
    }

    /// Whether `stored` may be the result of [`Self::blind_payload`] for `payload`. After an
    /// erasure that holds for every payload, so that reusing a key neither executes again nor
    /// confirms a guess at the content.
    pub fn matches_payload(&self, stored: Fingerprint, payload: Fingerprint) -> bool {
        // Keys that were stored before the request had a salt have an unblinded payload.
        *self == Self::Erased || stored == payload || stored == self.blind_payload(payload)
    }
}

impl Event {
    /// Calls `visit` with each value that would confirm a guess at content or at a resource id.
    fn visit_confirming_values(&mut self, mut visit: impl FnMut(ConfirmingValue<'_>)) {
        match self {
            Self::Proposed { resource, digest, keys, .. } => {
                visit(ConfirmingValue::ContentDigest(digest));
                keys.iter_mut().chain([resource]).map(ConfirmingValue::Fingerprint).for_each(visit);
            }
            // An operation's key can be one of its arguments.
            Self::Rejected { keys, .. } | Self::Copied { keys } => {
                keys.iter_mut().map(ConfirmingValue::Fingerprint).for_each(visit)
            }
            Self::Decided { basis: Some(basis), .. } => {
                visit(ConfirmingValue::ContentDigest(&mut basis.digest));
                visit(ConfirmingValue::Version(&mut basis.version));
                basis.facts.iter_mut().map(ConfirmingValue::Fingerprint).for_each(visit);
            }
            Self::Challenged { subject, .. } => visit(ConfirmingValue::Subject(subject)),
            Self::Answered { digest, .. } | Self::CarriedOver { digest: Some(digest), .. } => {
                visit(ConfirmingValue::ContentDigest(digest))
            }
            Self::Completed { version, effect, .. } => {
                visit(ConfirmingValue::Version(version));
                visit(ConfirmingValue::Fingerprint(effect));
            }
            Self::Decided { basis: None, .. }
            | Self::CarriedOver { digest: None, .. }
            | Self::AuditorRead { .. }
            | Self::Limited { .. }
            | Self::Joined { .. }
            | Self::Resumed
            | Self::AnswerRefused { .. }
            | Self::Stale { .. }
            | Self::Granted { .. }
            | Self::Claimed { .. }
            | Self::CallerReported { .. }
            | Self::FailedNoWrite { .. }
            | Self::Ambiguous { .. }
            | Self::ManuallyResolved { .. }
            | Self::Declined { .. }
            | Self::Withdrawn { .. }
            | Self::Expired
            | Self::Replaced { .. }
            | Self::Erased
            | Self::OutputErased => {}
        }
    }

    fn clear_confirming_values(&mut self) {
        self.visit_confirming_values(|value| match value {
            ConfirmingValue::ContentDigest(digest) | ConfirmingValue::Subject(digest) => {
                *digest = Digest::default()
            }
            ConfirmingValue::Fingerprint(fingerprint) => *fingerprint = Fingerprint::default(),
            ConfirmingValue::Version(version) => {
                drop(version.take_if(|version| !is_counter(version)))
            }
        });
    }
}
