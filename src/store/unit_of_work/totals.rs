//! Running totals. They change only under the write lock, so they hold across processes and hosts.

use super::state::UnitOfWork;
use crate::kernel::{Fingerprint, Request, Timestamp, TotalHistory, TotalUsage, codec};
use crate::store::error::Result;

impl UnitOfWork<'_> {
    /// Sets the `value` of each of `totals` from its history at `now`.
    pub fn read_totals(&mut self, totals: &mut [TotalUsage], now: Timestamp) -> Result<()> {
        for total in totals {
            let mut history = self.get_total_history(total.key, now)?;
            total.set_prior(history.compute_sum(total.window_seconds, now));
            if history.observe_clock(now) {
                self.writes.totals.insert(total.key, history);
            }
        }
        Ok(())
    }

    /// Applies the claims and refunds that `request` has queued.
    pub(super) fn apply_total_changes(
        &mut self,
        request: &mut Request,
        now: Timestamp,
    ) -> Result<()> {
        for (key, change) in request.take_total_changes() {
            let mut history = self.get_total_history(key, now)?;
            history.apply_change(change);
            self.writes.totals.insert(key, history);
        }
        Ok(())
    }

    /// Replaces the history of `key` with the encoded `body` from another store, unless its own is
    /// newer. A corrupt `body` exhausts the total.
    pub(in crate::store) fn carry_over_total(
        &mut self,
        key: Fingerprint,
        body: &[u8],
        now: Timestamp,
    ) -> Result<()> {
        let own = self.get_total_history(key, now)?;
        match codec::decode(body) {
            Ok(other) if own.is_newer_than(&other) => {}
            Ok(other) => _ = self.writes.totals.insert(key, other),
            Err(_) => _ = self.exhaust_total(key, now),
        }
        Ok(())
    }

    fn get_total_history(&mut self, key: Fingerprint, now: Timestamp) -> Result<TotalHistory> {
        if let Some(history) = self.writes.totals.get(&key) {
            return Ok(history.clone());
        }
        if !self.rows.totals.contains_key(&key) {
            self.load(|keys| _ = keys.totals.insert(key))?;
        }
        Ok(match self.rows.totals.get(&key).and_then(Option::as_deref).map(codec::decode) {
            Some(Ok(history)) => history,
            Some(Err(_)) => self.exhaust_total(key, now),
            None => TotalHistory::default(),
        })
    }

    /// Replaces the corrupt history of `key`. That fails closed for one window, for this total only.
    fn exhaust_total(&mut self, key: Fingerprint, now: Timestamp) -> TotalHistory {
        tracing::error!(event = "total-corrupt", fingerprint = %key);
        let history = TotalHistory::create_exhausted(now);
        self.writes.totals.insert(key, history.clone());
        history
    }
}
