//! Builds the index of one block of a history.

use std::ops::ControlFlow;

use super::bloom::{BloomBuilder, Namespace};
use super::fields::SearchFields;
use super::normalize::fold_case;
use crate::kernel::Timestamp;
use crate::store::{BlockIndex, BlockWrite, Direction, HistoryBlock, Snapshot, StoreError};

/// Bounds the time that one block takes. Requests that exceed it are not indexed.
const MAX_BLOCK_BYTES: usize = 8 << 20;
/// A larger request is not indexed, since it would fill the Bloom filter by itself.
const MAX_REQUEST_BYTES: usize = 256 << 10;
/// How long after it is indexed a block with open requests is indexed again.
const REBUILD_SECONDS: i64 = 3600;

/// Indexes the ended requests of `block`. An open one can still change, so it is only listed.
pub fn index_block(
    snapshot: &Snapshot<'_>,
    block: HistoryBlock,
    now: Timestamp,
) -> Result<BlockWrite, StoreError> {
    let (mut writes, mut reads) = (BloomBuilder::default(), BloomBuilder::default());
    let (mut min_created, mut max_created) = (Timestamp(i64::MAX), Timestamp(i64::MIN));
    let (mut unindexed_ids, mut remaining_bytes) = (Vec::new(), MAX_BLOCK_BYTES);
    let (mut has_content, mut has_open_request) = (false, false);
    _ = snapshot.scan_history(&block.person, block.ids.clone(), Direction::Newer, |entry| {
        let request = entry.decode_request();
        let is_open = request.as_ref().is_some_and(|request| request.status().is_open());
        has_open_request |= is_open;
        has_content |= entry.content.is_some();
        let is_within_limit = entry.byte_count() <= remaining_bytes.min(MAX_REQUEST_BYTES);
        let Some(request) = request.filter(|_| !is_open && is_within_limit) else {
            unindexed_ids.push(entry.id);
            return Ok::<_, StoreError>(ControlFlow::Continue(()));
        };
        remaining_bytes -= entry.byte_count();
        min_created = min_created.min(request.created_at);
        max_created = max_created.max(request.created_at);
        let fields =
            SearchFields { request: &request, content: entry.content, is_answerable: false };
        let bloom = if fields.is_read() { &mut reads } else { &mut writes };
        bloom.insert_text(Namespace::Text, &fields.build_text(None));
        bloom.insert_text(Namespace::Operation, &fold_case(fields.tool()));
        bloom.insert_text(Namespace::Principal, &fold_case(&fields.principals().join(" ")));
        bloom.insert_text(Namespace::Status, request.status().name());
        Ok(ControlFlow::Continue(()))
    })?;
    let index = BlockIndex {
        created: min_created..=max_created,
        unindexed_ids,
        write_bloom: writes.into_bytes(),
        read_bloom: reads.into_bytes(),
    };
    let rebuild_at = has_open_request.then(|| now.plus_seconds(REBUILD_SECONDS));
    Ok(BlockWrite::Index { block, index, has_content, rebuild_at })
}
