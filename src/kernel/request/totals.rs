//! A request's part in its running totals. A transition queues [`TotalChange`]s, which the store
//! applies in the transaction that saves the request.

use serde::{Deserialize, Serialize};

use super::Request;
use crate::kernel::{
    Decimal, Evaluation, Fingerprint, Intent, Keyring, Timestamp, TotalChange, TotalUsage,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct RequestTotals {
    /// The totals at the latest decision.
    usages: Vec<TotalUsage>,
    /// What the latest execution added to the totals, unless it was refunded.
    claim: Option<TotalsClaim>,
    #[serde(skip)]
    changes: Vec<(Fingerprint, TotalChange)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct TotalsClaim {
    at: Timestamp,
    amounts: Vec<(Fingerprint, Decimal)>,
}

impl Request {
    /// The totals at the latest decision. Before the first one, they have no `value`.
    pub fn totals(&self) -> &[TotalUsage] {
        self.attempts.totals.as_ref().map_or(&[], |totals| &totals.usages)
    }

    /// Lists the totals that the operation of `intent` declares for this request, with no `value`.
    pub fn list_totals(&self, intent: &Intent, keys: &Keyring) -> Vec<TotalUsage> {
        TotalUsage::list(intent, (self.tenant().unwrap_or_default(), &self.actor.person), keys)
    }

    /// Records the totals that `evaluation` used, without applying its decision.
    pub fn record_totals(&mut self, evaluation: &Evaluation) {
        self.set_totals(evaluation.totals.clone());
    }

    /// Removes and returns the changes that have not been applied to the store yet.
    pub fn take_total_changes(&mut self) -> Vec<(Fingerprint, TotalChange)> {
        self.attempts.totals.as_mut().map_or_default(|totals| std::mem::take(&mut totals.changes))
    }

    pub(super) fn set_totals(&mut self, usages: Vec<TotalUsage>) {
        if !usages.is_empty() || self.attempts.totals.is_some() {
            self.attempts.totals.get_or_insert_default().usages = usages;
        }
    }

    /// Adds the request's amounts to its totals. An earlier claim stays counted.
    pub(super) fn claim_totals(&mut self, at: Timestamp) {
        let Some(totals) = &mut self.attempts.totals else { return };
        let mut amounts = Vec::new();
        for &TotalUsage { key, amount, window_seconds, .. } in &totals.usages {
            if let Some(amount) = amount.filter(|amount| *amount > Decimal::ZERO) {
                amounts.push((key, amount));
                totals.changes.push((key, TotalChange::Claim { amount, at, window_seconds }));
            }
        }
        totals.claim = Some(TotalsClaim { at, amounts });
    }

    /// Adds the amounts of an execution that is later found to have run: one that was refunded, or
    /// one that a restored backup has no record of.
    pub(super) fn claim_totals_if_uncounted(&mut self, now: Timestamp) {
        if self.attempts.totals.as_ref().is_some_and(|totals| totals.claim.is_none()) {
            self.claim_totals(now);
        }
    }

    /// Undoes the latest claim. Call this only after a connector has confirmed that nothing was
    /// written.
    pub(super) fn refund_totals(&mut self) {
        if let Some(totals) = &mut self.attempts.totals
            && let Some(TotalsClaim { at, amounts }) = totals.claim.take()
        {
            let to_refund = |(key, amount)| (key, TotalChange::Refund { amount, at });
            totals.changes.extend(amounts.into_iter().map(to_refund));
        }
    }

    /// Takes the claim of `newer`, the same request in the store whose totals a restore carries over.
    pub(super) fn adopt_totals_claim(&mut self, newer: &Self) {
        if let Some(newer_totals) = &newer.attempts.totals {
            self.attempts.totals.get_or_insert_default().claim.clone_from(&newer_totals.claim);
        }
    }
}
