//! Finds the content, the read outputs and the keyless calls whose retention period has ended.

use std::ops::Range;

use super::pass::Pass;
use crate::gateway::messages::Maintenance;
use crate::kernel::{Declaration, RequestId, Timestamp};
use crate::store::StoreError;

/// How long a keyless call is remembered after its request ends. It exceeds any repeat window.
pub(in crate::gateway) const CALL_RETENTION_SECONDS: i64 =
    2 * Declaration::MAX_REPEAT_WINDOW_SECONDS as i64;
/// A stored time that is further ahead than this was recorded by a wrong clock.
const MAX_CLOCK_SKEW_SECONDS: i64 = 86_400;
/// How many requests are scanned for each one that a pass may erase.
const SCAN_FACTOR: usize = 8;

#[derive(Default)]
pub(super) struct Eraser {
    /// Where the scan of old ids continues, and where the scan of ids from the future does.
    cursors: [Option<RequestId>; 2],
    /// Whether the write-ahead log may still hold erased content.
    pub is_wal_dirty: bool,
}

impl Eraser {
    pub fn plan_erasures(&mut self, pass: &mut Pass<'_>) -> Result<(), StoreError> {
        let calls = pass
            .snapshot
            .list_expired_calls(pass.now.plus_seconds(-CALL_RETENTION_SECONDS), pass.limit())?;
        pass.plan.has_more |= calls.len() == pass.limit();
        calls.into_iter().for_each(|key| pass.push(Maintenance::DeleteKeylessCall(key)));
        self.plan_output_erasures(pass)?;
        let Some(seconds) = pass.loaded.config.retention_seconds else { return Ok(()) };
        let cutoff = pass.now.plus_seconds(-seconds);
        // An id encodes its arrival time, so only old ids can be due. The exception: after the clock
        // has been ahead, every new id is from the future, since ids never decrease.
        let old_ids = RequestId(0)..RequestId::floor_at(cutoff.plus_seconds(1));
        let future_ids = RequestId::floor_at(pass.now.plus_seconds(1))..RequestId(i64::MAX);
        for (cursor, ids) in self.cursors.iter_mut().zip([old_ids, future_ids]) {
            self.is_wal_dirty |= plan_content_erasures(pass, ids, cutoff, cursor)?;
        }
        Ok(())
    }

    fn plan_output_erasures(&mut self, pass: &mut Pass<'_>) -> Result<(), StoreError> {
        let cutoff = pass.now.plus_seconds(-pass.loaded.config.read_output_seconds);
        let latest_time = pass.now.plus_seconds(MAX_CLOCK_SKEW_SECONDS);
        let limit = pass.limit() / 4;
        let outputs = pass.snapshot.list_expired_outputs((cutoff, latest_time), limit)?;
        pass.plan.has_more |= outputs.len() == limit;
        for (ended, id) in outputs {
            let erased = pass
                .load_request(id)?
                .and_then(|mut request| request.erase_output().then_some(request));
            self.is_wal_dirty |= erased.is_some();
            pass.push(Maintenance::EraseOutput(ended, id, erased));
        }
        Ok(())
    }
}

/// Plans the erasure of the requests in `ids` that ended by `cutoff`, starting at `cursor` and
/// advancing it. Returns whether there are any.
fn plan_content_erasures(
    pass: &mut Pass<'_>,
    ids: Range<RequestId>,
    cutoff: Timestamp,
    cursor: &mut Option<RequestId>,
) -> Result<bool, StoreError> {
    let (limit, scan_limit) = (pass.limit(), pass.limit().saturating_mul(SCAN_FACTOR));
    let start =
        cursor.take().filter(|_| limit < usize::MAX).map_or(ids.start, |id| id.max(ids.start));
    let candidates = pass.snapshot.list_erasure_candidates(start..ids.end, scan_limit)?;
    if candidates.len() == scan_limit {
        *cursor = candidates.last().map(|candidate| candidate.id);
    }
    let (mut due_ids, mut misdated_ids) = (Vec::new(), Vec::new());
    for candidate in &candidates {
        match candidate.ended {
            _ if due_ids.len() >= limit => {
                (*cursor, pass.plan.has_more) = (Some(candidate.id), true);
                break;
            }
            // A request that ended under a wrong clock is erased with the next one that is due.
            Some(ended) if ended > pass.now.plus_seconds(MAX_CLOCK_SKEW_SECONDS) => {
                misdated_ids.push(candidate.id)
            }
            Some(ended) if ended <= cutoff => {
                due_ids.extend(misdated_ids.drain(..).chain([candidate.id]))
            }
            _ => {}
        }
    }
    let mut has_erasures = false;
    for id in pass.snapshot.prefetch_each(&due_ids) {
        if let Some(request) = pass.load_request(id)? {
            pass.push(Maintenance::EraseContent(request));
            has_erasures = true;
        }
    }
    Ok(has_erasures)
}
