//! Keeps the search index of each history up to date, mostly while no requests arrive.

use super::pass::Pass;
use super::scope::SweepScope;
use crate::gateway::messages::Maintenance;
use crate::gateway::search::index_block;
use crate::kernel::{RequestId, Timestamp};
use crate::store::{BlockWrite, ListOwner, StoreError};

const REQUESTS_PER_BLOCK: usize = 1024;
/// The store is idle once no request has arrived for this long. Until then, one block is indexed in
/// each such interval, which costs about a hundredth of a core.
const IDLE_MILLIS: u64 = 1000;
/// The maximum number of blocks that one pass indexes while the store is idle.
const IDLE_BLOCK_COUNT: usize = 4;
/// The maximum number of histories that one pass checks for new blocks.
const MAX_HISTORY_COUNT: usize = 64;

#[derive(Default)]
pub(super) struct Indexer {
    /// The greatest request id, and when it was first observed.
    last_arrival: Option<(RequestId, Timestamp)>,
    last_step_at: Option<Timestamp>,
    /// The greatest request id when the latest iteration over all histories began.
    checked_id: Option<RequestId>,
    /// The last history that the current iteration has checked.
    cursor: Option<ListOwner>,
}

impl Indexer {
    pub fn plan_block_writes(&mut self, pass: &mut Pass<'_>) -> Result<(), StoreError> {
        let Some(last_id) = pass.snapshot.find_last_request_id()? else { return Ok(()) };
        let now = pass.now;
        let has_elapsed = |since: Timestamp| now.0.abs_diff(since.0) >= IDLE_MILLIS;
        self.last_arrival.take_if(|(id, _)| *id != last_id);
        let is_idle = has_elapsed(self.last_arrival.get_or_insert((last_id, now)).1)
            || pass.scope == SweepScope::Full;
        if !is_idle {
            pass.repeat_by(now.plus_seconds(1));
        }
        if !is_idle && !has_elapsed(*self.last_step_at.get_or_insert(now)) {
            return Ok(());
        }
        self.last_step_at = Some(now);
        let block_limit = if is_idle { IDLE_BLOCK_COUNT } else { 1 };
        let mut writes = self.find_new_blocks(pass, last_id, block_limit)?;
        for block in pass.snapshot.list_due_blocks(now, block_limit)? {
            writes.push(index_block(pass.snapshot, block, now)?);
        }
        pass.plan.has_more |= is_idle && !(writes.is_empty() && self.cursor.is_none());
        writes.into_iter().for_each(|write| pass.push(Maintenance::WriteHistoryBlock(write)));
        Ok(())
    }

    /// Advances the iteration over all histories until one has new blocks, and returns up to
    /// `block_limit` of them.
    fn find_new_blocks(
        &mut self,
        pass: &Pass<'_>,
        last_id: RequestId,
        block_limit: usize,
    ) -> Result<Vec<BlockWrite>, StoreError> {
        if self.cursor.is_none() && self.checked_id.replace(last_id) == Some(last_id) {
            return Ok(Vec::new());
        }
        for _ in 0..MAX_HISTORY_COUNT {
            let Some(person) = pass.snapshot.find_next_history_owner(self.cursor.as_ref())? else {
                self.cursor = None;
                break;
            };
            let blocks = pass.snapshot.list_new_blocks(&person, REQUESTS_PER_BLOCK, block_limit)?;
            if !blocks.is_empty() {
                // The next pass checks this history again: it may have more, or the commit may fail.
                self.checked_id = None;
                return Ok(blocks.into_iter().map(BlockWrite::Create).collect());
            }
            self.cursor = Some(person);
        }
        Ok(Vec::new())
    }
}
