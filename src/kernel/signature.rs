//! What a reviewer signs with their SSH key, and the check of that signature.

use serde::{Deserialize, Serialize};
use ssh_key::{Algorithm, HashAlg, LineEnding, PublicKey, SshSig};

use super::{AcknowledgmentId, ApprovalKind, Digest, Reply, RequestId};

/// The SSHSIG namespace, which keeps a signature from being valid for another purpose.
pub const SIGNATURE_NAMESPACE: &str = "countersign";
/// The greatest size of an armored signature. One by a 16,384-bit RSA key is smaller.
const MAX_SIGNATURE_BYTES: usize = 8192;

/// One reviewer's answer to one challenge. It has only salted commitments, so its signature can
/// outlive the content.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AnswerStatement {
    pub request: RequestId,
    pub acknowledgment: AcknowledgmentId,
    pub reviewer: String,
    pub approval_kind: ApprovalKind,
    /// The commitment to the content.
    pub content: Digest,
    /// The commitment to the challenge's subject.
    pub subject: Digest,
}

impl AnswerStatement {
    /// The text that is signed. Only the last field can have a line break, so no two statements
    /// have the same text.
    pub fn to_text(&self) -> String {
        let Self { request, acknowledgment, reviewer, approval_kind, content, subject } = self;
        let need = match approval_kind {
            ApprovalKind::Acknowledgment => "acknowledgment",
            ApprovalKind::SecondPerson => "second-person",
        };
        format!(
            "countersign answer v1\nrequest {request}\nacknowledgment {acknowledgment}\nneed {need}\n\
             content {content}\nsubject {subject}\nreviewer {reviewer}\n"
        )
    }

    /// Returns the key with which the armored `signature` signs this statement, if it does and the
    /// key is among any `allowed_keys`. Only the exact armor is accepted, so it holds no other text.
    pub fn verify_signature(
        &self,
        armored: &str,
        allowed_keys: Option<&[SshKey]>,
    ) -> Option<SshKey> {
        let signature =
            SshSig::from_pem((armored.len() <= MAX_SIGNATURE_BYTES).then_some(armored)?).ok()?;
        let key = PublicKey::from(signature.public_key().clone());
        let is_listed = |listed: &SshKey| listed.0.key_data() == key.key_data();
        let is_valid = allowed_keys.is_none_or(|keys| keys.iter().any(is_listed))
            && signature.to_pem(LineEnding::LF).is_ok_and(|exact| exact.trim() == armored.trim())
            && key.verify(SIGNATURE_NAMESPACE, self.to_text().as_bytes(), &signature).is_ok();
        is_valid.then_some(SshKey(key))
    }
}

/// An OpenSSH public key, written as in `authorized_keys` without options.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct SshKey(pub(crate) PublicKey);

impl TryFrom<String> for SshKey {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let key = PublicKey::from_openssh(text.trim()).ok();
        key.filter(|key| !matches!(key.algorithm(), Algorithm::Dsa | Algorithm::Other(_)))
            .map(Self)
            .ok_or("expected an Ed25519, ECDSA or RSA public key: the line in a file such as ~/.ssh/id_ed25519.pub")
    }
}

impl From<SshKey> for String {
    fn from(SshKey(key): SshKey) -> Self {
        key.to_openssh().unwrap_or_default()
    }
}

impl SshKey {
    /// The SHA-256 fingerprint.
    pub(super) fn compute_id(&self) -> Digest {
        self.0.fingerprint(HashAlg::Sha256).sha256().unwrap_or_default().into()
    }
}

/// A [`Reply`], with the reviewer's armored signature of the [`AnswerStatement`] if they made one.
#[derive(Clone, Debug)]
pub struct SignedReply {
    pub reply: Reply,
    pub signature: Option<String>,
}

/// The kinds of approval that need a signature.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct SignatureRequirement(u8);

impl SignatureRequirement {
    pub fn from_kind(kind: ApprovalKind) -> Self {
        Self(1 << kind as u8)
    }

    pub fn includes(self, kind: ApprovalKind) -> bool {
        self.0 & Self::from_kind(kind).0 != 0
    }

    /// Whether the answer that `verdict` asks for needs a signature.
    pub(super) fn applies_to(self, verdict: super::Verdict) -> bool {
        verdict.approval_kind().is_some_and(|kind| self.includes(kind))
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
