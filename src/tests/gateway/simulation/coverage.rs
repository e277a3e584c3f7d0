//! The situations that a run must reach for the checkers to be meaningful.

use std::collections::BTreeMap;

use countersign::kernel::{Decision, Event, ExecutionResult, Receipt};

use super::Simulation;
use super::checkers::TracedEffect;
use super::host::LEASE_SECONDS;
use super::seeds::Coverage;

pub const COVERAGE_POINTS: [&str; 22] = [
    "effect",
    "effect after an acknowledgment",
    "effect after a second person",
    "fee reversed",
    "delayed write fenced out",
    "budget exhausted",
    "ambiguous",
    "answer-refused",
    "copied",
    "declined",
    "failed-no-write",
    "replaced",
    "resumed",
    "stale",
    "effect while clocks differ by more than the lease",
    "effect while another host has another policy",
    "effect while another host has other principals",
    "effect while another host has a broken file",
    "receipt after a backward step of its host's clock",
    "takeover within the lease by the owner's clock",
    "request decided under a newer and then an older policy",
    "deferred by a host with a broken file",
];

impl Simulation {
    pub fn record_coverage(
        &self,
        effects: &[TracedEffect],
        receipts: &[Receipt],
        coverage: &Coverage,
    ) {
        for command in &self.fixture.spy.log().applied {
            let is_fenced = command.execution_result == ExecutionResult::NotWritten;
            coverage.record_point_if(is_fenced, "delayed write fenced out");
        }
        effects.iter().for_each(|effect| self.record_effect_coverage(effect, coverage));
        self.record_host_coverage(receipts, coverage);
        for receipt in receipts {
            coverage.record_point(match &receipt.event {
                Event::Decided { decision, .. } if decision.reason == Decision::NO_BUDGET => {
                    "budget exhausted"
                }
                Event::Ambiguous { .. } => "ambiguous",
                Event::AnswerRefused { .. } => "answer-refused",
                Event::Copied { .. } => "copied",
                Event::Declined { .. } => "declined",
                Event::FailedNoWrite { .. } => "failed-no-write",
                Event::Replaced { .. } => "replaced",
                Event::Resumed => "resumed",
                Event::Stale { .. } => "stale",
                _ => continue,
            });
        }
    }

    fn record_effect_coverage(&self, effect: &TracedEffect, coverage: &Coverage) {
        coverage.record_point(if effect.is_note() { "effect" } else { "fee reversed" });
        for id in &effect.basis.answers {
            coverage.record_point(match self.displayed_reviews[id].person == effect.actor.person {
                true => "effect after an acknowledgment",
                false => "effect after a second person",
            });
        }
        let origin = &self.origins[effect.decision_index];
        let settings = origin.settings();
        for (other_time, other) in &origin.host_states {
            coverage.record_point_if(
                other_time.seconds_since(origin.time()).abs() > LEASE_SECONDS,
                "effect while clocks differ by more than the lease",
            );
            coverage.record_point_if(
                other.policy_revision != settings.policy_revision,
                "effect while another host has another policy",
            );
            coverage.record_point_if(
                other.is_supervisor_role_revoked != settings.is_supervisor_role_revoked,
                "effect while another host has other principals",
            );
            coverage.record_point_if(
                other.broken_file.is_some() && settings.broken_file.is_none(),
                "effect while another host has a broken file",
            );
        }
    }

    /// Records the points that compare a receipt's host with that of an earlier receipt.
    fn record_host_coverage(&self, receipts: &[Receipt], coverage: &Coverage) {
        let (mut last_times, mut claims, mut revisions) =
            (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for (receipt, origin) in receipts.iter().zip(&self.origins) {
            coverage.record_point_if(
                last_times.insert(origin.host_index, receipt.at) > Some(receipt.at),
                "receipt after a backward step of its host's clock",
            );
            let settings = origin.settings();
            match &receipt.event {
                Event::Claimed { execution_id, .. } => _ = claims.insert(execution_id, origin),
                Event::Ambiguous { execution_id, .. } => {
                    let claim = claims[execution_id];
                    let lease_end = claim.time().plus_seconds(LEASE_SECONDS);
                    let (owner_time, _) = origin.host_states[claim.host_index];
                    coverage.record_point_if(
                        owner_time < lease_end && lease_end <= receipt.at,
                        "takeover within the lease by the owner's clock",
                    );
                }
                Event::Decided { basis: Some(_), .. } => coverage.record_point_if(
                    revisions.insert(receipt.request_id, settings.policy_revision)
                        > Some(settings.policy_revision),
                    "request decided under a newer and then an older policy",
                ),
                Event::Decided { .. } => coverage.record_point_if(
                    settings.broken_file.is_some(),
                    "deferred by a host with a broken file",
                ),
                _ => {}
            }
        }
    }
}
