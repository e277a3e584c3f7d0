//! What a certificate states about its request. Every field is derived from its receipts.

use serde::Serialize;

use super::certificate::CertificateError;
use crate::kernel::{
    self, AcknowledgmentId, AnswerStatement, ApprovalKind, Channel, Content, DecisionId, Digest,
    Event, ExecutionId, Observed, Receipt, RequestId, Salt, Status, Timestamp, Verdict, is_counter,
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Claims {
    /// The digest that a reviewer's screen shows.
    pub digest: Digest,
    pub proposal: Proposal,
    pub decisions: Vec<Decision>,
    pub answers: Vec<Answer>,
    pub result: RequestResult,
    /// Whether a restore may have dropped some of its receipts.
    #[serde(skip)]
    pub is_restored: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Proposal {
    pub at: Timestamp,
    pub person: String,
    pub agent: Option<String>,
    pub channel: Channel,
    /// Whether it is a person's edit of an earlier request.
    pub edited: bool,
    /// Whether a restore copied it at the time `at`, without its earlier receipts.
    pub carried_over: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    pub at: Timestamp,
    pub decision_id: DecisionId,
    pub outcome: Verdict,
    pub reason_code: String,
    /// `None` if no policy was evaluated.
    pub policy: Option<Policy>,
    /// The answers that it counted.
    pub answers: Vec<AcknowledgmentId>,
}

#[derive(Debug, Serialize)]
pub struct Policy {
    pub id: String,
    pub version: String,
    pub hash: Digest,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    pub at: Timestamp,
    pub acknowledgment_id: AcknowledgmentId,
    pub reviewer: String,
    /// The requester, if `reviewer` answered as a member of that team or as their cover.
    pub on_behalf_of: Option<String>,
    pub need: ApprovalKind,
    /// Whether a later decision invalidated it.
    pub stale: bool,
    /// The text that `signature` signs.
    pub message: Option<String>,
    pub signature: Option<String>,
    /// The key of `signature`, which has been verified.
    #[serde(skip)]
    pub key: Option<ssh_key::public::KeyData>,
}

/// The request's state after its last receipt.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestResult {
    pub at: Timestamp,
    pub status: Status,
    /// Who declined, withdrew, edited, settled or reported it.
    pub by: Option<String>,
    pub effect: Option<Effect>,
    /// Whether a restore copied `status` at the time `at`, without the receipts that led to it.
    #[serde(rename = "carriedOver", skip_serializing_if = "std::ops::Not::not")]
    pub is_carried_over: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Effect {
    pub execution_id: ExecutionId,
    pub observed: Observed,
    /// The resource's new version, if that is a counter.
    pub version: Option<String>,
}

impl Claims {
    /// Derives the claims from the `receipts` of request `id`. It fails unless they are about
    /// `content`, and each signature in them is valid.
    pub(super) fn derive(
        id: RequestId,
        (content, salt): (&Content, Option<Salt>),
        receipts: &[Receipt],
    ) -> Result<Self, CertificateError> {
        let digest = content.digest();
        let commitment = salt.map(|salt| salt.commit_to_content(content.compute_hash()));
        if salt.is_some() && !receipts.iter().any(|receipt| receipt.is_salted) {
            return Err(CertificateError::OtherContent);
        }
        for receipt in receipts {
            let expected = if receipt.is_salted { commitment } else { Some(digest) };
            if receipt.request_id != Some(id) {
                return Err(CertificateError::OtherRequest);
            } else if find_content_digest(&receipt.event)
                .is_some_and(|found| Some(found) != expected)
            {
                return Err(CertificateError::OtherContent);
            }
        }
        let proposal =
            receipts.first().and_then(to_proposal).ok_or(CertificateError::NoProposal)?;
        let first_result = RequestResult {
            at: proposal.at,
            status: Status::Running,
            by: None,
            effect: None,
            is_carried_over: false,
        };
        let answers = receipts.iter().filter_map(|receipt| to_answer(id, receipt, receipts));
        Ok(Self {
            digest,
            proposal,
            decisions: receipts.iter().filter_map(to_decision).collect(),
            answers: answers.collect::<Result<_, _>>()?,
            result: receipts.iter().fold(first_result, apply_receipt),
            is_restored: receipts.iter().any(|receipt| {
                matches!(receipt.event, Event::CarriedOver { .. })
                    || receipt.event.reason() == kernel::Decision::RESTORED
            }),
        })
    }

    /// Iterates over the answers that no decision has invalidated.
    pub fn iter_valid_answers(&self) -> impl Iterator<Item = &Answer> {
        self.answers.iter().filter(|answer| !answer.stale)
    }
}

fn find_content_digest(event: &Event) -> Option<Digest> {
    match event {
        Event::Proposed { digest, .. } | Event::Answered { digest, .. } => Some(*digest),
        Event::Decided { basis, .. } => Some(basis.as_ref()?.digest),
        Event::CarriedOver { digest, .. } => *digest,
        _ => None,
    }
}

fn to_proposal(receipt: &Receipt) -> Option<Proposal> {
    let (actor, edited, carried_over) = match &receipt.event {
        Event::Proposed { actor, replaces, .. } => (actor, replaces.is_some(), false),
        Event::CarriedOver { actor, digest: Some(_), .. } => (actor, false, true),
        _ => return None,
    };
    let (person, agent) = (actor.person.clone(), actor.agent.clone());
    Some(Proposal { at: receipt.at, person, agent, channel: actor.channel, edited, carried_over })
}

fn to_decision(receipt: &Receipt) -> Option<Decision> {
    let Event::Decided { decision, basis } = &receipt.event else { return None };
    Some(Decision {
        at: receipt.at,
        decision_id: decision.id,
        outcome: decision.verdict,
        reason_code: decision.reason.clone(),
        policy: basis.as_ref().map(|basis| Policy {
            id: basis.policy_id.clone(),
            version: basis.policy_version.clone(),
            hash: basis.policy_hash,
        }),
        answers: basis.as_ref().map_or_default(|basis| basis.answers.clone()),
    })
}

fn to_answer(
    request: RequestId,
    receipt: &Receipt,
    receipts: &[Receipt],
) -> Option<Result<Answer, CertificateError>> {
    let Event::Answered {
        acknowledgment_id, reviewer, need, digest, on_behalf_of, signature, ..
    } = &receipt.event
    else {
        return None;
    };
    let answer = Answer {
        at: receipt.at,
        acknowledgment_id: *acknowledgment_id,
        reviewer: reviewer.clone(),
        on_behalf_of: on_behalf_of.clone(),
        need: *need,
        stale: receipts.iter().any(|other| {
            matches!(other.event, Event::Stale { acknowledgment_id: id, .. } if id == *acknowledgment_id)
        }),
        message: None,
        signature: signature.clone(),
        key: None,
    };
    let Some(signature) = signature else { return Some(Ok(answer)) };
    let verify = || {
        let statement = AnswerStatement {
            request,
            acknowledgment: *acknowledgment_id,
            reviewer: reviewer.clone(),
            approval_kind: *need,
            // A plain digest may cover only a part of the content.
            content: receipt.is_salted.then_some(*digest)?,
            subject: find_subject(receipts, *acknowledgment_id)?,
        };
        Some((statement.verify_signature(signature, None)?.0.into(), statement.to_text()))
    };
    let (key, message) = verify().unzip();
    Some(match key {
        Some(_) => Ok(Answer { key, message, ..answer }),
        None => Err(CertificateError::InvalidAnswerSignature(reviewer.clone())),
    })
}

fn find_subject(receipts: &[Receipt], id: AcknowledgmentId) -> Option<Digest> {
    receipts.iter().find_map(|receipt| match receipt.event {
        Event::Challenged { acknowledgment_id, subject, .. } if acknowledgment_id == id => {
            Some(subject)
        }
        _ => None,
    })
}

/// Returns the result after `receipt`, given the `earlier` one.
fn apply_receipt(earlier: RequestResult, receipt: &Receipt) -> RequestResult {
    let (mut by, mut effect) = (None, None);
    let status = match &receipt.event {
        Event::Decided { decision, .. } => match decision.verdict {
            Verdict::Allowed => Status::Granted,
            Verdict::Denied => Status::Denied,
            Verdict::Deferred => Status::Deferred,
            Verdict::AcknowledgmentRequired | Verdict::EscalationRecommended => Status::Pending,
        },
        Event::Answered { .. } | Event::Resumed | Event::Claimed { .. } => Status::Running,
        // The next receipt has the outcome that this person or caller gave.
        Event::ManuallyResolved { by: person, .. } | Event::CallerReported { by: person, .. } => {
            by = Some(person.clone());
            Status::Running
        }
        Event::Completed { execution_id, observed, version, .. } => {
            let version = version.clone().filter(|version| is_counter(version));
            effect = Some(Effect { execution_id: *execution_id, observed: *observed, version });
            by = earlier.by.filter(|_| earlier.status == Status::Running);
            if *observed == Observed::Errored { Status::Errored } else { Status::Executed }
        }
        Event::FailedNoWrite { retried: true, .. } => Status::Running,
        Event::FailedNoWrite { .. } => {
            by = earlier.by.filter(|_| earlier.status == Status::Running);
            Status::Failed
        }
        Event::Declined { by: person, .. } => {
            by = Some(person.clone());
            Status::Declined
        }
        Event::Withdrawn { by: person, .. } => {
            by = Some(person.clone());
            Status::Withdrawn
        }
        Event::Replaced { by: person, .. } => {
            by = Some(person.clone());
            Status::Replaced
        }
        Event::Joined { .. } => Status::Replaced,
        Event::Ambiguous { .. } => Status::Unknown,
        Event::Rejected { .. } => Status::Rejected,
        Event::Expired => Status::Expired,
        Event::CarriedOver { status, .. } => *status,
        _ => return earlier,
    };
    let is_carried_over = matches!(receipt.event, Event::CarriedOver { .. });
    RequestResult { at: receipt.at, status, by, effect, is_carried_over }
}
