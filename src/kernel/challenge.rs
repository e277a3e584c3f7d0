//! Challenges, which ask a reviewer to confirm a request, and their verified answers. An answer
//! does not authorize anything by itself: it is one input to a new policy decision.

use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::{
    AcknowledgmentId, Change, Content, DecisionId, Digest, FactSnapshot, Intent, Keyring, MacTag,
    RequestId, Timestamp,
};

/// Which kind of approval a pending request waits for. A challenge's MAC covers the discriminant,
/// so the variants must not be reordered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ApprovalKind {
    /// Acknowledgment by the person who made the request, or whose agent did, or by their
    /// representative.
    Acknowledgment,
    /// Approval by another person, whom policy permits to review the request.
    SecondPerson,
}

/// How a reviewer confirms an answer. A policy rule selects it with `@confirm`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ConfirmationMethod {
    /// The reviewer types the challenge's four-digit code.
    #[default]
    Code,
    /// The reviewer presses the acknowledge key and Enter, and the reply has no code.
    Key,
}

impl ConfirmationMethod {
    /// The method's name in policies, examples and JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Code => "code",
            Self::Key => "key",
        }
    }

    fn is_code(&self) -> bool {
        *self == Self::Code
    }
}

/// Hashes everything that a reviewer approves: the operation, content, resource version, facts, text
/// and policy rules. An answer is stale once this digest differs from the one in its challenge.
pub(super) fn compute_subject_digest(
    intent: &Intent,
    fact_snapshot: Option<&FactSnapshot>,
) -> Digest {
    hash_subject(intent, fact_snapshot, intent.operation().policy.rules_hash())
}

/// The subject digest in a challenge that was stored with schema version 4 or earlier. It covers
/// the policy's whole text.
pub(super) fn compute_text_subject_digest(
    intent: &Intent,
    fact_snapshot: Option<&FactSnapshot>,
) -> Digest {
    hash_subject(intent, fact_snapshot, intent.operation().policy.hash)
}

fn hash_subject(
    intent: &Intent,
    fact_snapshot: Option<&FactSnapshot>,
    policy_hash: Digest,
) -> Digest {
    let subject = Subject { policy_hash, ..Subject::new(intent, fact_snapshot) };
    subject.compute_digest(intent.content(), intent.digest())
}

/// What a reviewer approves, apart from the content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    operation: String,
    operation_hash: Digest,
    policy_hash: Digest,
    pub resource: Option<FactSnapshot>,
}

impl Subject {
    pub fn new(intent: &Intent, fact_snapshot: Option<&FactSnapshot>) -> Self {
        let operation = intent.operation();
        Self {
            operation: operation.declaration().name.clone(),
            operation_hash: *operation.hash(),
            policy_hash: operation.policy.rules_hash(),
            resource: fact_snapshot.cloned(),
        }
    }

    /// `content_digest` is the digest of `content`.
    pub fn compute_digest(&self, content: &Content, content_digest: Digest) -> Digest {
        let snapshot = self.resource.as_ref();
        Digest::from_fields(
            "subject-v1",
            &[
                self.operation.as_bytes(),
                &self.operation_hash.0,
                content.resource.as_bytes(),
                snapshot.map_or(&[], |snapshot| snapshot.version.as_bytes()),
                &snapshot.map_or_default(FactSnapshot::facts_digest).0,
                &content_digest.0,
                content.canonicalization.name().as_bytes(),
                &self.policy_hash.0,
            ],
        )
    }
}

/// A signed, expiring prompt that asks one reviewer to confirm one request in its current state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Challenge {
    pub(super) id: AcknowledgmentId,
    pub(super) request: RequestId,
    pub(super) decision: DecisionId,
    pub(super) reviewer: String,
    pub(super) approval_kind: ApprovalKind,
    pub(super) audience: String,
    pub(super) expires: Timestamp,
    pub(super) subject: Digest,
    /// The facts that `subject` covers and the hash of the policy's text, kept to report what
    /// changed if the answer goes stale.
    pub(super) fact_snapshot: Option<FactSnapshot>,
    pub(super) policy: Digest,
    pub(super) mac_tag: MacTag,
    /// If this is `Key`, a reply without a code is also accepted.
    #[serde(default, skip_serializing_if = "ConfirmationMethod::is_code")]
    pub(super) confirmation: ConfirmationMethod,
}

/// A reviewer's unverified response to a `Challenge`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Reply {
    /// The id of the challenge.
    pub acknowledgment_id: AcknowledgmentId,
    /// The digest of the content that was displayed to the reviewer.
    pub digest: Digest,
    /// The confirmation code that the reviewer typed. It is empty for [`ConfirmationMethod::Key`].
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub code: String,
}

impl Reply {
    /// The method that the reply uses.
    pub(crate) fn confirmation(&self) -> ConfirmationMethod {
        if self.code.is_empty() { ConfirmationMethod::Key } else { ConfirmationMethod::Code }
    }
}

/// Why a [`Reply`] was rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AcknowledgmentError {
    /// The reviewer has no open challenge with this id: it was never issued to them, or has been
    /// used or evicted.
    UnknownChallenge,
    /// The challenge has expired.
    #[serde(rename = "lapsed")]
    Expired,
    /// The reply's digest differs from the digest of the request's content.
    #[serde(rename = "digest")]
    DigestMismatch,
    /// The reply's code differs from the challenge's confirmation code, or is required and missing.
    #[serde(rename = "code")]
    CodeMismatch,
    /// Policy requires a signature, and the reply has none.
    #[serde(rename = "unsigned")]
    SignatureMissing,
    /// The signature is not one of this challenge, or not by one of the reviewer's `ssh_keys`.
    #[serde(rename = "signature")]
    SignatureInvalid,
}

/// A challenge that its reviewer answered correctly before it expired.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// Its `expires` is the expiry of the answer, which is later than that of the issued challenge
    /// if the caller executes the request.
    pub(super) challenge: Challenge,
    /// A MAC under the label `answer-v1`, so that a stored challenge cannot be used as an answer.
    mac_tag: MacTag,
    /// When a second person gave it. `review` rules are evaluated at this time.
    #[serde(default)]
    pub(super) answered_at: Option<Timestamp>,
    /// The fingerprint of the key with which the reviewer signed it.
    #[serde(default)]
    pub(super) signing_key: Option<Digest>,
}

/// An answer that a later decision invalidated.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StaleAnswer {
    /// The id of the answered challenge.
    pub acknowledgment_id: AcknowledgmentId,
    /// Why the answer is invalid.
    pub cause: StaleCause,
    /// What changed since the challenge was issued. Facts that policy now hides are omitted.
    pub changes: Vec<Change>,
}

/// Why a decision invalidated an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StaleCause {
    /// The resource, the operation or the policy changed.
    Changed,
    /// The reviewer is no longer permitted to review the request, or the answer's MAC is invalid.
    Ineligible,
    /// The answer expired before a grant was issued.
    #[serde(rename = "lapsed")]
    Expired,
}

impl Challenge {
    /// The id that a [`Reply`] must name.
    pub fn id(&self) -> AcknowledgmentId {
        self.id
    }

    /// The time from which replies are rejected.
    pub fn expires(&self) -> Timestamp {
        self.expires
    }

    /// The four-digit confirmation code. It is derived from the MAC, so a model cannot predict it.
    /// It shows that the reviewer read the prompt, and does not authenticate them.
    pub fn code(&self) -> String {
        let number =
            u64::from_be_bytes(self.mac_tag.mac.0.first_chunk().copied().unwrap_or_default());
        format!("{:04}", number % 10_000)
    }

    /// Whether `subject` is the digest of `intent` and `fact_snapshot`, in either stored form.
    pub(super) fn has_subject(
        &self,
        intent: &Intent,
        fact_snapshot: Option<&FactSnapshot>,
    ) -> bool {
        self.subject == compute_subject_digest(intent, fact_snapshot)
            || self.subject == compute_text_subject_digest(intent, fact_snapshot)
    }

    pub(super) fn into_signed(self, keys: &Keyring) -> Self {
        Self {
            mac_tag: self.with_signed_fields(|fields| keys.sign("challenge-v1", fields)),
            ..self
        }
    }

    /// Verifies `reply` against this challenge and `digest`, the digest of the request's content.
    pub(super) fn verify_reply(
        &self,
        reply: &Reply,
        digest: Digest,
        keys: &Keyring,
        now: Timestamp,
    ) -> Result<Answer, AcknowledgmentError> {
        if !self.with_signed_fields(|fields| keys.verify(&self.mac_tag, "challenge-v1", fields)) {
            Err(AcknowledgmentError::UnknownChallenge)
        } else if now >= self.expires {
            Err(AcknowledgmentError::Expired)
        } else if reply.digest != digest {
            Err(AcknowledgmentError::DigestMismatch)
        } else if !self.is_confirmed_by(reply) {
            Err(AcknowledgmentError::CodeMismatch)
        } else {
            Ok(Answer {
                challenge: self.clone(),
                mac_tag: self.with_signed_fields(|fields| keys.sign("answer-v1", fields)),
                answered_at: None,
                signing_key: None,
            })
        }
    }

    /// The correct code confirms every challenge, whatever its `confirmation`.
    fn is_confirmed_by(&self, reply: &Reply) -> bool {
        match reply.confirmation() {
            ConfirmationMethod::Key => self.confirmation == ConfirmationMethod::Key,
            ConfirmationMethod::Code => reply.code.as_bytes().ct_eq(self.code().as_bytes()).into(),
        }
    }

    /// Calls `consume` with the fields that the MAC covers. As in the stored form, `confirmation`
    /// is omitted if it is `Code`.
    fn with_signed_fields<T>(&self, consume: impl FnOnce(&[&[u8]]) -> T) -> T {
        let fields: [&[u8]; _] = [
            &self.id.0.to_be_bytes(),
            &self.request.0.to_be_bytes(),
            &self.decision.0.to_be_bytes(),
            self.reviewer.as_bytes(),
            &[self.approval_kind as u8],
            self.audience.as_bytes(),
            &self.expires.0.to_be_bytes(),
            &self.subject.0,
            self.confirmation.name().as_bytes(),
        ];
        match &fields {
            [common_fields @ .., _] if self.confirmation.is_code() => consume(common_fields),
            all_fields => consume(all_fields),
        }
    }
}

impl Answer {
    /// Signs this newly verified answer again, so that it is valid until `expires`.
    pub(super) fn with_expiry(mut self, expires: Timestamp, keys: &Keyring) -> Self {
        self.challenge.expires = expires;
        self.into_signed(keys)
    }

    /// Records `now` in this newly verified answer, if it is a second person's.
    pub(super) fn with_answer_time(self, now: Timestamp, keys: &Keyring) -> Self {
        match self.challenge.approval_kind {
            ApprovalKind::SecondPerson => Self { answered_at: Some(now), ..self }.into_signed(keys),
            ApprovalKind::Acknowledgment => self,
        }
    }

    /// Records in this newly verified answer the key of its signature.
    pub(super) fn with_signing_key(self, signing_key: Option<Digest>, keys: &Keyring) -> Self {
        if signing_key.is_some() { Self { signing_key, ..self }.into_signed(keys) } else { self }
    }

    /// Whether the answer belongs to `request` and has a valid MAC.
    pub(super) fn has_valid_mac(&self, request: RequestId, keys: &Keyring) -> bool {
        self.challenge.request == request
            && self.with_signed_fields(|fields| keys.verify(&self.mac_tag, "answer-v1", fields))
    }

    fn into_signed(self, keys: &Keyring) -> Self {
        Self { mac_tag: self.with_signed_fields(|fields| keys.sign("answer-v1", fields)), ..self }
    }

    /// Calls `consume` with the fields that the MAC covers: the challenge's, and those of
    /// `answered_at` and `signing_key` that are set. Their lengths differ.
    fn with_signed_fields<T>(&self, consume: impl FnOnce(&[&[u8]]) -> T) -> T {
        let time = self.answered_at.map(|time| time.0.to_be_bytes());
        let own_fields =
            [time.as_ref().map(|time| &time[..]), self.signing_key.as_ref().map(|key| &key.0[..])];
        self.challenge.with_signed_fields(|fields| {
            consume(&Vec::from_iter(fields.iter().copied().chain(own_fields.into_iter().flatten())))
        })
    }
}
