//! Renews the worker's lease at the end of a batch.

use super::batch::Batch;

impl Batch<'_> {
    /// Renews this worker's lease, if it owns unfinished requests and the lease is due.
    pub(super) fn renew_lease(&mut self) {
        let output = &self.post_commit.output;
        let is_busy =
            self.state.is_busy() || !output.calls.is_empty() || !output.retries.is_empty();
        if is_busy && self.state.lease.needs_renewal(self.now) {
            let (end, is_first_period) = self.state.lease.renew(self.now);
            if is_first_period {
                self.context.register_worker();
            }
            self.store.set_lease(self.worker, Some(end));
        }
    }
}
