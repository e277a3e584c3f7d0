//! The review transitions of a pending request: issuing a challenge, and verifying the reply.

use std::cmp::Reverse;

use super::{Request, SignaturePolicy, State};
use crate::kernel::{
    AcknowledgmentError, AcknowledgmentId, ApprovalKind, Blinding, Challenge, Channel,
    ConfirmationMethod, Evaluation, Event, IdGenerator, Intent, InvalidTransition, Keyring, Lookup,
    MacTag, SignedReply, Timestamp, Verdict, WorkerId, challenge::compute_subject_digest,
};

/// The maximum number of open challenges of one reviewer. More than one are kept, so that opening
/// the request in a second window does not invalidate the code in the first.
const MAX_CHALLENGES_PER_REVIEWER: usize = 16;
/// The maximum number of open challenges of all reviewers together, which bounds a stored request.
const MAX_CHALLENGES: usize = 64;

impl Request {
    /// Applies the evaluation that is made when a reviewer opens a pending request.
    ///
    /// Opening never starts an execution: if policy would now allow the request, it stays pending
    /// until it is answered.
    pub fn apply_review_evaluation(
        &mut self,
        evaluation: Evaluation,
        now: Timestamp,
    ) -> Result<(), InvalidTransition> {
        let (State::Pending(_), Some(current_decision)) = (&self.state, &self.decision) else {
            return Err(InvalidTransition);
        };
        let has_same_outcome = current_decision.has_same_outcome(&evaluation.decision);
        self.record_totals(&evaluation);
        if evaluation.decision.verdict == Verdict::Allowed {
            (self.fact_snapshot, self.changes_since_proposal) =
                (evaluation.fact_snapshot, evaluation.changes_since_proposal);
            self.record_texts(evaluation.texts, true);
        } else if !(has_same_outcome
            && self.subject == evaluation.subject
            && evaluation.stale.is_empty())
        {
            self.apply_evaluation(evaluation, now)?;
        } else if let Some(text) = evaluation.texts.and_then(|texts| texts.read) {
            // The store lacks the text if a restore could not read it.
            self.attach_text(text);
        }
        self.missing_since = None;
        Ok(())
    }

    /// Issues a challenge to `reviewer` for the facts of the latest decision. The caller must have
    /// checked that `reviewer` may answer, and takes `confirmation` from that decision's
    /// [`Evaluation`].
    pub fn issue_challenge(
        &mut self,
        intent: &Intent,
        reviewer: &str,
        confirmation: ConfirmationMethod,
        expires: Timestamp,
        ids: &mut IdGenerator,
        keys: &Keyring,
    ) -> Result<Challenge, InvalidTransition> {
        let (State::Pending(approval_kind), Some(decision)) = (&self.state, &self.decision) else {
            return Err(InvalidTransition);
        };
        let challenge = Challenge {
            id: ids.random_id(AcknowledgmentId),
            request: self.id,
            decision: decision.id,
            reviewer: reviewer.to_owned(),
            approval_kind: *approval_kind,
            audience: intent.declaration().acknowledgment_audience.clone(),
            expires: expires.min(self.deadline),
            subject: compute_subject_digest(intent, self.fact_snapshot.as_ref()),
            fact_snapshot: self.fact_snapshot.clone(),
            policy: intent.operation().policy.hash,
            mac_tag: MacTag::default(),
            confirmation,
        }
        .into_signed(keys);
        // A signature needs a salt, which a request from before schema version 5 lacks.
        if self.blinding == Blinding::None {
            self.blinding = Blinding::new(ids.next_salt(), Some(intent.content_hash()));
        }
        self.events.push(Event::Challenged {
            acknowledgment_id: challenge.id,
            decision_id: challenge.decision,
            reviewer: challenge.reviewer.clone(),
            need: challenge.approval_kind,
            audience: challenge.audience.clone(),
            subject: challenge.subject,
            expires: challenge.expires,
        });
        self.challenges.push(challenge.clone());
        self.evict_excess_challenge();
        Ok(challenge)
    }

    /// If a limit on open challenges is exceeded, removes the oldest challenge of the reviewer who
    /// has the most. So repeated opens never evict another reviewer's only challenge.
    fn evict_excess_challenge(&mut self) {
        let counts = self.challenges.iter().map(|challenge| {
            self.challenges.iter().filter(|other| other.reviewer == challenge.reviewer).count()
        });
        if let Some((index, count)) = counts.enumerate().min_by_key(|(_, count)| Reverse(*count))
            && (count > MAX_CHALLENGES_PER_REVIEWER || self.challenges.len() > MAX_CHALLENGES)
        {
            self.challenges.remove(index);
        }
    }

    /// Returns the facts of a pending request's latest decision, as the result of a fact read.
    pub fn rebuild_lookup(&self) -> Lookup {
        self.fact_snapshot()
            .map_or(Lookup::NotFound, |snapshot| Lookup::Found(snapshot.to_record()))
    }

    /// If `evaluation` requires the code, removes the challenges on its subject that do not. The
    /// subject does not cover the budget, the principals or other answers, which policy also reads.
    pub fn revoke_key_challenges(&mut self, intent: &Intent, evaluation: &Evaluation) {
        if evaluation.confirmation() == ConfirmationMethod::Code {
            self.challenges.retain(|challenge| {
                challenge.confirmation == ConfirmationMethod::Code
                    || evaluation.subject.is_none()
                    || !challenge.has_subject(intent, evaluation.fact_snapshot())
            });
        }
    }

    /// Verifies `reply`. A correct one moves the request to `Accepted`, for `worker` to read the
    /// facts and decide again. A wrong one leaves it pending, and is returned as the inner error.
    ///
    /// If the caller executes the request, the answer is valid for `claim_seconds` from `now`, so
    /// that the time for a claim does not depend on how long the challenge was open.
    pub fn record_reply(
        &mut self,
        SignedReply { reply, signature }: &SignedReply,
        (reviewer, channel, signature_policy): (&str, Channel, SignaturePolicy<'_>),
        worker: WorkerId,
        claim_seconds: i64,
        keys: &Keyring,
        now: Timestamp,
    ) -> Result<Result<(), AcknowledgmentError>, InvalidTransition> {
        let (&State::Pending(approval_kind), Some(digest)) = (&self.state, self.digest()) else {
            return Err(InvalidTransition);
        };
        let challenge = self.challenges.iter().find(|challenge| {
            challenge.id == reply.acknowledgment_id
                && challenge.reviewer == reviewer
                && challenge.approval_kind == approval_kind
        });
        let answer = match challenge
            .ok_or(AcknowledgmentError::UnknownChallenge)
            .and_then(|challenge| {
                let answer = challenge.verify_reply(reply, digest, keys, now)?;
                let key =
                    self.verify_signature(challenge, signature.as_deref(), signature_policy)?;
                Ok(answer.with_signing_key(key, keys))
            })
            .map(|answer| answer.with_answer_time(now, keys))
        {
            Ok(answer) if self.is_caller_executed() => {
                answer.with_expiry(now.plus_seconds(claim_seconds).min(self.deadline), keys)
            }
            Ok(answer) => answer,
            Err(cause) => {
                self.events.push(Event::AnswerRefused { reviewer: reviewer.to_owned(), cause });
                return Ok(Err(cause));
            }
        };
        let on_behalf_of = match approval_kind {
            ApprovalKind::Acknowledgment => self.record_representative(reviewer),
            ApprovalKind::SecondPerson => None,
        };
        self.events.push(Event::Answered {
            acknowledgment_id: answer.challenge.id,
            reviewer: reviewer.to_owned(),
            need: approval_kind,
            channel,
            digest,
            confirm: Some(reply.confirmation()),
            signature: signature.clone(),
            on_behalf_of,
        });
        // Keep one answer for each reviewer, so that nobody counts as two approvers.
        self.challenges.retain(|challenge| challenge.reviewer != reviewer);
        self.answers.retain(|earlier| earlier.challenge.reviewer != reviewer);
        self.answers.push(answer);
        self.record_answer_by(reviewer);
        (self.state, self.owner, self.stale) = (State::Accepted, Some(worker), None);
        Ok(Ok(()))
    }
}
