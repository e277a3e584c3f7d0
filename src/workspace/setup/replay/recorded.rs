//! Reads the decisions that were made on stored requests.

use crate::kernel::{
    AcknowledgmentId, ApprovalKind, Decision, Event, Fingerprint, Receipt, Request, Timestamp,
    codec,
};
use crate::store::{ReportEntry, Snapshot, StoreError};

pub(super) struct RecordedDecision {
    pub at: Timestamp,
    pub decision: Decision,
    /// False if one of the gateway's own rules gave the outcome.
    pub is_by_policy: bool,
    /// Equal for two decisions of one request on the same facts.
    pub facts: Option<Fingerprint>,
    pub version: Option<String>,
    /// The answers that it counted.
    pub answers: Vec<RecordedAnswer>,
}

#[derive(Clone)]
pub(super) struct RecordedAnswer {
    id: AcknowledgmentId,
    pub at: Timestamp,
    pub reviewer: String,
    pub kind: ApprovalKind,
    pub is_signed: bool,
}

#[derive(Default)]
struct History {
    answers: Vec<RecordedAnswer>,
    decisions: Vec<RecordedDecision>,
}

impl History {
    fn apply_receipt(&mut self, request: &Request, Receipt { at, event, is_salted, .. }: Receipt) {
        match event {
            Event::Answered { acknowledgment_id: id, reviewer, need: kind, signature, .. } => self
                .answers
                .push(RecordedAnswer { id, at, reviewer, kind, is_signed: signature.is_some() }),
            Event::Decided { decision, basis } => {
                let mut recorded = RecordedDecision::new(at, decision);
                recorded.is_by_policy &= basis.is_some();
                if let Some(basis) = basis {
                    let counted = self.answers.iter().filter(|it| basis.answers.contains(&it.id));
                    recorded.answers = counted.cloned().collect();
                    let reveal = |version| request.blinding().reveal_version(version, is_salted);
                    (recorded.facts, recorded.version) =
                        (basis.facts, basis.version.and_then(reveal));
                }
                self.decisions.push(recorded);
            }
            _ => {}
        }
    }
}

impl RecordedDecision {
    fn new(at: Timestamp, decision: Decision) -> Self {
        let is_by_policy = !decision.is_built_in();
        Self { at, decision, is_by_policy, facts: None, version: None, answers: Vec::new() }
    }
}

/// Returns the decisions of each of `entries`, oldest first. It reads no receipt of a request that
/// never waited and has its facts.
pub(super) fn read_decisions(
    snapshot: &Snapshot<'_>,
    entries: &[ReportEntry],
) -> Result<Vec<Vec<RecordedDecision>>, StoreError> {
    let (mut histories, mut sequences) = (Vec::new(), Vec::new());
    for (index, ReportEntry { request, .. }) in entries.iter().enumerate() {
        let mut history = History::default();
        match request.decision() {
            Some(decision)
                if decision.shows_facts
                    && !request.has_waited()
                    && request.answered_by().is_empty() =>
            {
                history.decisions.push(RecordedDecision::new(request.created_at, decision.clone()))
            }
            _ => sequences.extend(
                request.receipt_sequences.iter().map(|sequence| (*sequence, (index, request))),
            ),
        }
        histories.push(history);
    }
    sequences.sort_unstable_by_key(|(sequence, _)| *sequence);
    snapshot.visit_receipt_bodies(&sequences, |(index, request), body| {
        let receipt =
            codec::decode(body).map_err(|_| StoreError::CorruptRow { table: "receipts" })?;
        if let Some(history) = histories.get_mut(*index) {
            history.apply_receipt(request, receipt);
        }
        Ok(())
    })?;
    Ok(histories.into_iter().map(|history| history.decisions).collect())
}
