//! Advances the baselines of a caller's waiting writes across its own earlier write, so that only
//! someone else's change counts as a change since the proposal.

use super::batch::{Batch, Result};
use crate::connector::{compute_facts_key, fingerprint_arguments};
use crate::gateway::messages::{BaselineRead, ValidatedRequest};
use crate::kernel::Lookup;

/// The maximum number of waiting writes whose baseline one execution advances.
const MAX_LATER_WRITES: usize = 1000;

impl Batch<'_> {
    /// Plans the facts reads around the execution of `write`, which was decided on `lookup`.
    ///
    /// A later write is included only if `write` has every argument value that the later one's facts
    /// read uses. So a write to one file never accounts for a change of another.
    pub(super) fn plan_baseline_reads(
        &mut self,
        write: &ValidatedRequest,
        lookup: &Lookup,
    ) -> Result<Vec<BaselineRead>> {
        let ids = self.store.list_later_writes(&write.request, MAX_LATER_WRITES)?;
        let (mut reads, keys) = (Vec::<BaselineRead>::new(), &self.config.keys);
        if ids.is_empty() {
            return Ok(reads);
        }
        let own_read = compute_facts_key(&write.intent, keys).read;
        let arguments = fingerprint_arguments(&write.intent, keys);
        for id in ids {
            let later = self.store.require_request(id)?;
            if !later.has_baseline()
                || later.correlation <= write.request.correlation
                || later.tenant() != write.request.tenant()
            {
                continue;
            }
            let key = match &later.facts_key {
                Some(key) => key.clone(),
                None => self
                    .get_intent(&later)?
                    .map_or_default(|intent| compute_facts_key(&intent, keys)),
            };
            if let Some(read) = reads.iter_mut().find(|read| read.key == key.read) {
                read.requests.push(id);
            } else if key.inputs.iter().all(|input| arguments.contains(input))
                && let Some(intent) = self.get_intent(&later)?
            {
                let before = (key.read == own_read).then(|| lookup.clone());
                let (requests, is_own) = (vec![id], before.is_some());
                reads.push(BaselineRead {
                    key: key.read,
                    intent,
                    requests,
                    is_own,
                    before,
                    after: None,
                });
            }
        }
        Ok(reads)
    }

    /// Applies the results of [`Self::plan_baseline_reads`].
    pub(super) fn advance_baselines(&mut self, reads: Vec<BaselineRead>) -> Result<()> {
        for read in reads {
            let (Some(before), Some(after)) = (&read.before, &read.after) else { continue };
            for id in &read.requests {
                let mut request = self.store.require_request(*id)?;
                if request.advance_baseline(before, after, read.intent.declaration()) {
                    self.store.save(&mut request, &self.config.keys, self.now)?;
                }
            }
        }
        Ok(())
    }
}
