//! What a reviewer's client needs to sign an answer, and how it recomputes the statement.

use serde::{Deserialize, Serialize};

use super::views::{Detail, ResourceText};
use crate::kernel::{
    AcknowledgmentId, AnswerStatement, Challenge, Digest, FactSnapshot, Intent, Request, Salt,
    SignaturePolicy, SshKey, Subject, json,
};

/// The part of a challenge for a reviewer who has `ssh_keys`, or whose signature policy requires.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signing {
    /// Whether an unsigned reply is refused.
    pub required: bool,
    /// The text to sign, as the gateway has computed it.
    pub message: String,
    pub(crate) keys: Vec<SshKey>,
    salt: Salt,
    subject: Subject,
}

impl Signing {
    /// Returns `None` if the reviewer has no key and needs none.
    pub(super) fn new(
        (request, intent): (&Request, &Intent),
        challenge: &Challenge,
        SignaturePolicy { keys, is_required }: SignaturePolicy<'_>,
    ) -> Option<Self> {
        (is_required || !keys.is_empty()).then_some(())?;
        Some(Self {
            required: is_required,
            message: request.build_statement(challenge)?.to_text(),
            keys: keys.to_vec(),
            salt: request.blinding().salt()?,
            subject: Subject::new(intent, request.fact_snapshot()),
        })
    }

    /// Computes the statement for the content, the facts and the text in `shown`. It is `None` if
    /// the gateway has asked for a signature of anything else.
    pub(crate) fn compute_statement(
        &self,
        shown: &Detail,
        acknowledgment: AcknowledgmentId,
        reviewer: &str,
    ) -> Option<AnswerStatement> {
        // The screen's title has the row's tool and resource.
        let content = (shown.content.as_ref()).filter(|content| {
            content.tool == shown.row.tool && content.resource == shown.row.resource
        })?;
        let statement = AnswerStatement {
            request: shown.row.request_id,
            acknowledgment,
            reviewer: reviewer.to_owned(),
            approval_kind: shown.row.need?,
            content: self.salt.commit_to_content(content.compute_hash()),
            subject: self
                .salt
                .commit_to_subject(self.subject.compute_digest(content, content.digest())),
        };
        (is_shown(self.subject.resource.as_ref(), shown) && statement.to_text() == self.message)
            .then_some(statement)
    }
}

/// Whether `detail` shows the version, the facts and the text of `snapshot`.
fn is_shown(snapshot: Option<&FactSnapshot>, detail: &Detail) -> bool {
    let (Some(snapshot), Some(facts)) = (snapshot, &detail.facts) else {
        return snapshot.is_none() && detail.facts.is_none();
    };
    let shown_values = facts.values.iter().filter_map(|(name, value)| Some((name, value.clone()?)));
    let has_same_text = match &detail.texts.current {
        Some(ResourceText::Present { text }) => {
            snapshot.text.is_some_and(|id| id.digest == Digest::from_parts(&[text.as_bytes()]))
        }
        _ => true,
    };
    has_same_text
        && facts.version.ends_with(&snapshot.version)
        && shown_values
            .eq(snapshot.facts.iter().map(|(name, value)| (name, json::to_plain_text(value))))
}
