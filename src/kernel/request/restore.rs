//! Transitions for a request in a restored workspace.

use super::attempts::{ExecutionProbe, MAX_ATTEMPTS, ProbeCoverage, RestoreProbeState};
use super::{Request, State};
use crate::kernel::baseline::ReviewCause;
use crate::kernel::{Decision, Event, ExecutionId, Keyring, WorkerId};

impl Request {
    /// Makes an open write `unknown`, since it may have run after the backup was made.
    ///
    /// `newer` is the same request in the workspace that the backup replaces. `has_derived_ids` is
    /// false if an older release, which used random execution ids, may have run the request.
    /// Returns whether the request is an open write.
    pub fn mark_restored(
        &mut self,
        newer: Option<&Self>,
        has_derived_ids: bool,
        keys: &Keyring,
    ) -> bool {
        if self.order_key().is_none() || !self.status().is_open() {
            return false;
        }
        let is_claimed =
            matches!(self.state, State::Claimed | State::CallerClaimed { .. } | State::Ambiguous);
        let mut probe = match is_claimed {
            true => self.execution_probe(),
            false => ExecutionProbe { executions: Vec::new(), coverage: ProbeCoverage::Complete },
        };
        probe.coverage = probe.coverage.min(match (has_derived_ids, newer) {
            (false, _) => ProbeCoverage::Partial,
            (true, None) => ProbeCoverage::ExceptNextAttempt,
            (true, Some(_)) => ProbeCoverage::Complete,
        });
        let first = self.attempts.next_number;
        let newest = newer.map_or(first, |newer| newer.attempts.next_number.max(first));
        let end = newest.saturating_add(MAX_ATTEMPTS);
        let recorded = newer.into_iter().flat_map(|newer| newer.executions.last().copied());
        let derived = (first..end).map(|number| self.derive_execution_id(number, keys));
        for execution in recorded.chain(derived) {
            if !probe.executions.contains(&execution) {
                probe.executions.push(execution);
            }
        }
        let Some(&execution_id) = probe.executions.first() else { return false };
        // Reuse the most likely execution id for the next attempt. If a person wrongly resolves the
        // request as not written, a system that deduplicates then still applies it only once.
        let is_first_probed =
            |number: &u32| self.derive_execution_id(*number, keys) == execution_id;
        let first_probed_number = (first.saturating_sub(1)..end).find(is_first_probed);
        self.attempts.next_number = first_probed_number.unwrap_or(first);
        self.attempts.restored = Some(RestoreProbeState { probe, next_number_if_fenced: end });
        newer.into_iter().for_each(|newer| self.adopt_totals_claim(newer));
        self.attempts.count_before_restore = self.executions.len();
        (self.review_cause, self.origin_worker) = (Some(ReviewCause::Restored), None);
        (self.subject, self.stale, self.order.has_waited) = (None, None, true);
        self.challenges.clear();
        self.invalidated_reviewers
            .extend(self.answers.drain(..).map(|answer| answer.challenge.reviewer));
        let event = Event::Ambiguous { execution_id, reason_code: Decision::RESTORED.into() };
        self.release_with_state(State::Ambiguous, event);
        true
    }

    /// Whether the request was open in a restored backup, and its outcome is not yet known.
    pub fn is_restored(&self) -> bool {
        self.attempts.restored.is_some()
    }

    /// Converts a request that only the replaced workspace has, for insertion into the restored one.
    /// The restored chain has none of its receipts.
    pub fn into_carried_over(mut self) -> Self {
        let event = Event::CarriedOver {
            actor: self.actor.clone(),
            digest: self.digest(),
            status: self.status(),
        };
        self.events = vec![event];
        self.receipt_sequences.clear();
        self.overflow_receipts.clear();
        self
    }

    /// Whether `newer`, the same request in the replaced workspace, has a final state that
    /// supersedes this request's state.
    pub fn is_superseded_by(&self, newer: &Self) -> bool {
        match (self.status(), newer.status()) {
            (_, newer_status) if newer_status.is_open() => false,
            // A late confirmation, or an execution after an earlier restore, overrides a final state
            // in which nothing ran. It must not undo an erasure.
            (status, newer_status) if !status.is_open() => {
                !status.has_run()
                    && newer_status.has_run()
                    && (newer.is_erased() || !self.is_erased())
            }
            (_, newer_status) if newer_status.has_run() => true,
            // After an earlier restore, `newer` may lack an execution that this request has claimed.
            _ => self.executions.iter().all(|execution| newer.executions.contains(execution)),
        }
    }

    /// Replaces the request with `newer`, for which [`Self::is_superseded_by`] is true. It keeps its
    /// own receipts, because the restored chain lacks the later ones.
    pub fn adopt_final_state(&mut self, newer: Self) {
        let earlier = std::mem::replace(self, newer.into_carried_over());
        self.receipt_sequences = earlier.receipt_sequences;
        self.overflow_receipts = earlier.overflow_receipts;
    }

    /// Records that the external system has fenced the ids in a restored request's probe, so that
    /// later attempts use new ones. Returns whether the request changed.
    pub fn skip_fenced_attempts(&mut self) -> bool {
        let Some(restored) = &self.attempts.restored else { return false };
        let next_number = restored.next_number_if_fenced;
        std::mem::replace(&mut self.attempts.next_number, next_number) != next_number
    }

    /// Sends a restored request that did not run back to `worker` for a decision.
    pub(super) fn release_restored(&mut self, execution_id: ExecutionId, worker: WorkerId) {
        self.attempts.restored = None;
        let reason_code = "NOT_WRITTEN".into();
        self.events.push(Event::FailedNoWrite { execution_id, reason_code, retried: true });
        (self.state, self.owner) = (State::Accepted, Some(worker));
    }
}
