//! Usage counters, goal refusals and leases. They change only under the write lock, so they hold
//! across processes.

use super::state::UnitOfWork;
use crate::kernel::{Fingerprint, Timestamp, UsageCounters, WorkerId};
use crate::store::backend::ReadSet;
use crate::store::error::{Result, StoreError};

impl UnitOfWork<'_> {
    /// Returns a principal's usage counters. Changes to them are written with the commit.
    ///
    /// A corrupt row is replaced by counters whose budget is exhausted at `now`. That fails closed for
    /// this principal, for one hour, and affects nobody else.
    pub fn get_usage_counters(
        &mut self,
        principal: &str,
        now: Timestamp,
    ) -> Result<&mut UsageCounters> {
        if !self.usage_counters.contains_key(principal) {
            if !self.rows.usage_counters.contains_key(principal) {
                self.load(|keys| keys.add_usage_counters(principal))?;
            }
            let body = self.rows.usage_counters.get(principal).and_then(Option::as_deref);
            let counters = match body.map(serde_json::from_str::<UsageCounters>) {
                Some(Ok(loaded)) => (loaded.clone(), loaded),
                Some(Err(_)) => {
                    tracing::error!(event = "usage-counters-corrupt", principal);
                    (UsageCounters::default(), UsageCounters::with_exhausted_budget(now))
                }
                None => Default::default(),
            };
            self.usage_counters.insert(principal.to_owned(), counters);
        }
        let counters = self.usage_counters.get_mut(principal).map(|(_, current)| current);
        counters.ok_or(StoreError::CorruptRow { table: "meters" })
    }

    /// Returns how many proposals for `goal` have been refused.
    pub fn get_goal_refusals(&mut self, goal: Fingerprint) -> Result<i64> {
        if !self.rows.goal_refusals.contains_key(&goal) {
            self.load(|keys| keys.add_goal(goal))?;
        }
        let count = self.writes.goal_refusals.get(&goal).or(self.rows.goal_refusals.get(&goal));
        Ok(count.copied().unwrap_or_default())
    }

    /// Counts one more refusal for `goal`.
    pub fn increment_goal_refusals(&mut self, goal: Fingerprint) -> Result<()> {
        let count = self.get_goal_refusals(goal)?;
        self.writes.goal_refusals.insert(goal, count.saturating_add(1));
        Ok(())
    }

    /// Returns the end of `worker`'s lease, if it has one.
    pub fn get_lease(&mut self, worker: WorkerId) -> Result<Option<Timestamp>> {
        if let Some(end) = self.writes.leases.get(&worker) {
            return Ok(*end);
        }
        if self.rows.leases.is_none() {
            self.load(ReadSet::add_leases)?;
        }
        Ok(self.rows.leases.as_ref().and_then(|leases| leases.get(&worker).copied()))
    }

    /// Sets the end of `worker`'s lease, or deletes the lease if `end` is `None`.
    pub fn set_lease(&mut self, worker: WorkerId, end: Option<Timestamp>) {
        self.writes.leases.insert(worker, end);
    }
}
