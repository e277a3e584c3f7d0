//! The table `history_blocks`: an index that lets a search skip ranges of a person's history.
//!
//! A block is created empty, and indexed from a later snapshot. That write is conditional on the
//! block's revision, so it cannot restore content that was erased after the snapshot.

use std::ops::RangeInclusive;

use super::connection::{Connection, Row, to_limit};
use super::error::Result;
use super::load::read_last_request_id;
use super::maintenance::MaintenanceTransaction;
use super::rows::ListOwner;
use super::snapshot::Snapshot;
use super::value::params;
use crate::kernel::{RequestId, Timestamp};

const INVALIDATE: &str =
    "UPDATE history_blocks SET revision = revision + 1, rebuild_at = 0, has_content = 1,
     unindexed_ids = NULL, write_bloom = NULL, read_bloom = NULL";

/// A range of ids in one person's history.
#[derive(Clone, Debug)]
pub struct HistoryBlock {
    pub person: ListOwner,
    pub ids: RangeInclusive<RequestId>,
    revision: i64,
}

/// What a search needs to know in order to skip a block.
#[derive(Debug)]
pub struct BlockIndex {
    /// Contains the arrival time of each indexed request.
    pub created: RangeInclusive<Timestamp>,
    /// The requests that the Bloom filters omit, in ascending order.
    pub unindexed_ids: Vec<RequestId>,
    /// The Bloom filter of the requests that are not reads. Empty if there are none.
    pub write_bloom: Vec<u8>,
    /// The Bloom filter of the reads. Empty if there are none.
    pub read_bloom: Vec<u8>,
}

/// A change to `history_blocks`. It is ignored if another commit has made it obsolete.
#[derive(Debug)]
pub enum BlockWrite {
    /// Appends a block that has no index yet.
    Create(HistoryBlock),
    /// Stores the index of a block.
    Index {
        block: HistoryBlock,
        index: BlockIndex,
        /// Whether any request in the block has content that is not erased.
        has_content: bool,
        /// When to index the block again. `None` if its requests have all ended.
        rebuild_at: Option<Timestamp>,
    },
}

impl Snapshot<'_> {
    /// Returns the id range of the block that contains `id`, and its index if it has one. The range
    /// after a person's last block has none. `read_bloom` is empty unless `includes_reads` is true.
    pub fn find_history_block(
        &self,
        person: &ListOwner,
        id: RequestId,
        includes_reads: bool,
    ) -> Result<(RangeInclusive<RequestId>, Option<BlockIndex>)> {
        let sql = "SELECT first_request, last_request, min_created, max_created, unindexed_ids, write_bloom,
                          CASE WHEN ? THEN read_bloom ELSE '' END
                   FROM history_blocks WHERE person = ? AND last_request >= ? ORDER BY last_request LIMIT 1";
        let block = self.connection.query_optional(
            sql,
            params![includes_reads, person.0, id.0],
            |row| Ok((read_id_range(row)?, read_index(row))),
        )?;
        match block {
            Some(block) => Ok(block),
            None => Ok((find_next_start(self.connection, person)?..=RequestId(i64::MAX), None)),
        }
    }

    /// Lists up to `limit` blocks that must be indexed by `now`.
    pub fn list_due_blocks(&self, now: Timestamp, limit: usize) -> Result<Vec<HistoryBlock>> {
        let sql = "SELECT first_request, last_request, person, revision FROM history_blocks
                   WHERE rebuild_at <= ? ORDER BY rebuild_at LIMIT ?";
        self.connection.query_all(sql, params![now.0, to_limit(limit)], |row| {
            let person = ListOwner(row.get_string(2)?);
            Ok(HistoryBlock { person, ids: read_id_range(row)?, revision: row.get(3)? })
        })
    }

    /// Returns the first person after `previous` who has a history.
    pub fn find_next_history_owner(
        &self,
        previous: Option<&ListOwner>,
    ) -> Result<Option<ListOwner>> {
        let sql = "SELECT person FROM history WHERE person > ? ORDER BY person LIMIT 1";
        let previous = previous.map_or("", |person| &person.0);
        self.connection
            .query_optional(sql, params![previous], |row| row.get_string(0).map(ListOwner))
    }

    /// Divides the history after a person's last block into up to `limit` new blocks of exactly
    /// `request_count` requests.
    pub fn list_new_blocks(
        &self,
        person: &ListOwner,
        request_count: usize,
        limit: usize,
    ) -> Result<Vec<HistoryBlock>> {
        let sql = "SELECT request FROM history WHERE person = ? AND request >= ? ORDER BY request LIMIT 1 OFFSET ?";
        let (mut start, mut blocks) = (find_next_start(self.connection, person)?, Vec::new());
        let offset = to_limit(request_count.saturating_sub(1));
        while blocks.len() < limit
            && let Some(end) =
                self.connection.query_scalar::<i64>(sql, params![person.0, start.0, offset])?
        {
            let ids = start..=RequestId(end);
            blocks.push(HistoryBlock { person: person.clone(), ids, revision: 0 });
            start = RequestId(end.saturating_add(1));
        }
        Ok(blocks)
    }

    /// Returns the greatest request id.
    pub fn find_last_request_id(&self) -> Result<Option<RequestId>> {
        read_last_request_id(self.connection)
    }
}

impl MaintenanceTransaction<'_> {
    /// Deletes every block. A restore can insert or change any request, so none stays valid.
    pub fn delete_history_blocks(&self) -> Result<()> {
        self.connection.execute("DELETE FROM history_blocks", &[])
    }
}

fn read_id_range(row: &dyn Row) -> Result<RangeInclusive<RequestId>> {
    Ok(RequestId(row.get(0)?)..=RequestId(row.get(1)?))
}

/// Returns `None` if a column is NULL or corrupt.
fn read_index(row: &dyn Row) -> Option<BlockIndex> {
    let (ids, _) = row.get_bytes(4)?.as_chunks();
    Some(BlockIndex {
        created: Timestamp(row.get(2).ok()?)..=Timestamp(row.get(3).ok()?),
        unindexed_ids: ids.iter().map(|bytes| RequestId(i64::from_be_bytes(*bytes))).collect(),
        write_bloom: row.get(5).ok()?,
        read_bloom: row.get_bytes(6)?.to_vec(),
    })
}

/// Returns the first id that none of a person's blocks covers.
fn find_next_start(connection: &Connection, person: &ListOwner) -> Result<RequestId> {
    let sql = "SELECT last_request FROM history_blocks WHERE person = ? ORDER BY last_request DESC LIMIT 1";
    let last_id = connection.query_scalar::<i64>(sql, params![&person.0])?;
    Ok(RequestId(last_id.map_or(0, |id| id.saturating_add(1))))
}

pub(super) fn write_block(connection: &Connection, write: &BlockWrite) -> Result<()> {
    match write {
        BlockWrite::Create(HistoryBlock { person, ids, .. }) => {
            if find_next_start(connection, person)? == *ids.start() {
                connection.execute(
                    "INSERT INTO history_blocks (person, first_request, last_request) VALUES (?, ?, ?)",
                    params![person.0, ids.start().0, ids.end().0],
                )?;
            }
        }
        BlockWrite::Index { block, index, has_content, rebuild_at } => {
            let unindexed_ids: Vec<u8> =
                index.unindexed_ids.iter().flat_map(|id| id.0.to_be_bytes()).collect();
            connection.execute(
                "UPDATE history_blocks SET rebuild_at = ?, has_content = ?, min_created = ?, max_created = ?,
                 unindexed_ids = ?, write_bloom = ?, read_bloom = ? WHERE person = ? AND last_request = ? AND revision = ?",
                params![
                    rebuild_at.map(|time| time.0),
                    has_content,
                    index.created.start().0,
                    index.created.end().0,
                    unindexed_ids,
                    index.write_bloom,
                    index.read_bloom,
                    block.person.0,
                    block.ids.end().0,
                    block.revision,
                ],
            )?;
        }
    }
    Ok(())
}

/// Clears the index of the block that has request `id`, in each history that has it.
pub(super) fn invalidate_for_erasure(connection: &Connection, id: RequestId) -> Result<()> {
    let sql = format!(
        "{INVALIDATE} WHERE has_content = 1 AND first_request <= ?1 AND last_request >= ?1
         AND EXISTS (SELECT 1 FROM history WHERE person = history_blocks.person AND request = ?1)"
    );
    connection.execute(&sql, params![id.0])
}

/// Clears the index of the block of `person` that gains or loses request `id`.
pub(super) fn invalidate_for_person(
    connection: &Connection,
    person: &ListOwner,
    id: RequestId,
) -> Result<()> {
    let sql = format!(
        "{INVALIDATE} WHERE person = ?1 AND last_request =
         (SELECT min(last_request) FROM history_blocks WHERE person = ?1 AND last_request >= ?2)"
    );
    connection.execute(&sql, params![person.0, id.0])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::testing::create_test_location;

    fn create_block(first_id: i64, last_id: i64, revision: i64) -> HistoryBlock {
        let ids = RequestId(first_id)..=RequestId(last_id);
        HistoryBlock { person: ListOwner::new(Some("tenant"), "person"), ids, revision }
    }

    fn write_index(connection: &Connection, block: HistoryBlock) {
        let index = BlockIndex {
            created: Timestamp(0)..=Timestamp(0),
            unindexed_ids: Vec::new(),
            write_bloom: vec![1],
            read_bloom: vec![1],
        };
        let write = BlockWrite::Index { block, index, has_content: true, rebuild_at: None };
        write_block(connection, &write).unwrap();
    }

    #[test]
    fn an_obsolete_write_is_ignored_and_an_invalidation_clears_one_block() {
        let connection = crate::store::Store::open(&create_test_location()).unwrap().connection;
        let person = create_block(0, 0, 0).person;
        let sql = "INSERT INTO history (person, request) VALUES (?, 10), ('other', 11)";
        connection.execute(sql, params![person.0]).unwrap();
        let list_last_ids = |condition: &str| {
            let sql =
                format!("SELECT last_request FROM history_blocks WHERE {condition} ORDER BY 1");
            connection.query_all(&sql, &[], |row| row.get::<i64>(0)).unwrap()
        };
        let list_indexed = || list_last_ids("coalesce(write_bloom, read_bloom) IS NOT NULL");
        for (first_id, last_id) in [(0, 9), (0, 8), (9, 18), (10, 19), (21, 29)] {
            let write = BlockWrite::Create(create_block(first_id, last_id, 0));
            write_block(&connection, &write).unwrap();
        }
        assert_eq!(list_last_ids("TRUE"), [9, 19]);

        write_index(&connection, create_block(0, 9, 0));
        write_index(&connection, create_block(10, 19, 0));
        invalidate_for_erasure(&connection, RequestId(11)).unwrap();
        assert_eq!(list_indexed(), [9, 19], "request 11 is in another person's history");
        invalidate_for_erasure(&connection, RequestId(10)).unwrap();
        write_index(&connection, create_block(10, 19, 0));
        assert_eq!(list_indexed(), [9]);

        write_index(&connection, create_block(10, 19, 1));
        invalidate_for_person(&connection, &person, RequestId(9)).unwrap();
        assert_eq!(list_indexed(), [19]);
    }
}
