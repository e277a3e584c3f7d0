//! The statement that a challenge asks its reviewer to sign, and the check of their signature.

use super::Request;
use crate::kernel::{AcknowledgmentError, AnswerStatement, Blinding, Challenge, Digest, SshKey};

/// What the gateway expects of the signature of a reply.
#[derive(Clone, Copy, Default)]
pub struct SignaturePolicy<'a> {
    /// The reviewer's `ssh_keys`.
    pub keys: &'a [SshKey],
    pub is_required: bool,
}

impl Request {
    /// Builds the statement that a reviewer signs to answer `challenge`. Returns `None` if the
    /// challenge was issued without a salt.
    pub fn build_statement(&self, challenge: &Challenge) -> Option<AnswerStatement> {
        let Blinding::Salted { salt, commitment: Some(content), .. } = self.blinding else {
            return None;
        };
        Some(AnswerStatement {
            request: self.id,
            acknowledgment: challenge.id,
            reviewer: challenge.reviewer.clone(),
            approval_kind: challenge.approval_kind,
            content,
            subject: salt.commit_to_subject(challenge.subject),
        })
    }

    /// Returns the fingerprint of the key of `signature`, or `None` if there is none and `policy`
    /// allows that.
    pub(super) fn verify_signature(
        &self,
        challenge: &Challenge,
        signature: Option<&str>,
        policy: SignaturePolicy<'_>,
    ) -> Result<Option<Digest>, AcknowledgmentError> {
        let Some(signature) = signature else {
            return if policy.is_required {
                Err(AcknowledgmentError::SignatureMissing)
            } else {
                Ok(None)
            };
        };
        let statement = self.build_statement(challenge);
        let key = statement
            .and_then(|statement| statement.verify_signature(signature, Some(policy.keys)));
        key.map(|key| Some(key.compute_id())).ok_or(AcknowledgmentError::SignatureInvalid)
    }
}
