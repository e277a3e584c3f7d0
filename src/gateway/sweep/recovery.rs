//! Finds overdue requests, and requests whose owner has stopped.

use super::pass::Pass;
use crate::gateway::messages::Maintenance;
use crate::store::StoreError;

impl Pass<'_> {
    pub fn plan_expiries(&mut self) -> Result<(), StoreError> {
        let ids = self.snapshot.list_overdue(self.now, self.query_limit())?;
        self.plan.has_more |= ids.len() == self.query_limit();
        for id in ids {
            if let Some(request) =
                self.load_request(id)?.filter(|request| request.is_overdue(self.now))
            {
                self.push(Maintenance::Expire(request));
            }
        }
        Ok(())
    }

    /// Plans the takeover of each request whose owner is dead or has no valid lease.
    pub fn plan_takeovers(&mut self) -> Result<(), StoreError> {
        let mut leases = self.snapshot.list_leases()?;
        let context = self.context;
        for (worker, _) in
            leases.extract_if(.., |worker, _| context.is_dead(*worker)).collect::<Vec<_>>()
        {
            self.push(Maintenance::ReleaseLease(worker));
        }
        let mut count = 0;
        for (resource, id, owner) in self.snapshot.list_owned()? {
            let has_lease = leases.get(&owner).is_some_and(|end| *end > self.now);
            if has_lease || owner == context.worker() || !self.covers_resource(resource) {
                continue;
            }
            if count == self.limit() {
                self.plan.has_more = true;
                break;
            }
            if let Some(request) =
                self.load_request(id)?.filter(|request| self.may_call_connector(request))
            {
                let prefetched = self.validate(request)?;
                self.push(Maintenance::TakeOver(prefetched));
                count += 1;
            }
        }
        Ok(())
    }
}
