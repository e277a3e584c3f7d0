//! Lists a tenant's requests. They are the union of the histories in the tenant, which are adjacent
//! in the index of `history`. So this needs no index of its own, and reads no row of another tenant.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use rusqlite::types::ValueRef;

use super::lists::Direction;
use super::transaction::Snapshot;
use crate::kernel::RequestId;
use crate::store::connection::to_limit;
use crate::store::error::Result;
use crate::store::rows::ListOwner;
use crate::store::value::params;

/// The least number of ids that one query reads from a history.
const MIN_CHUNK_SIZE: usize = 4;

/// The position of a merge in one history.
struct HistoryCursor {
    owner: ListOwner,
    /// A lower bound on the ids that have not been read. `None` at the end of the history.
    next_id: Option<i64>,
    chunk_size: usize,
}

impl Snapshot<'_> {
    /// Lists the owner of each history in `tenant` that has a request in `ids`, with the first such
    /// request in `direction`. The result is in that order. It costs two index lookups for each history.
    pub fn list_tenant_histories(
        &self,
        tenant: &str,
        ids: &RangeInclusive<RequestId>,
        direction: Direction,
    ) -> Result<Vec<(ListOwner, RequestId)>> {
        let order = if direction == Direction::Newer { "ASC" } else { "DESC" };
        let sql = format!(
            "WITH RECURSIVE owners (name) AS (
               SELECT (SELECT person FROM history WHERE person >= ?1 AND person < ?2 ORDER BY person LIMIT 1)
               UNION ALL
               SELECT (SELECT person FROM history WHERE person > name AND person < ?2 ORDER BY person LIMIT 1)
               FROM owners WHERE name IS NOT NULL
             )
             SELECT name, (SELECT request FROM history WHERE person = name AND request BETWEEN ?3 AND ?4
                           ORDER BY request {order} LIMIT 1)
             FROM owners WHERE name IS NOT NULL"
        );
        // The prefix ends with `/`, and `0` is the next character.
        let ListOwner(prefix) = ListOwner::new(Some(tenant), "");
        let prefix_end = format!("{}0", prefix.strip_suffix('/').unwrap_or(&prefix));
        let parameters = params![prefix, prefix_end, ids.start().0, ids.end().0];
        let rows = self.connection.query_all(&sql, parameters, |row| {
            let owner = ListOwner(row.get_string(0)?);
            Ok(row.get::<Option<i64>>(1)?.map(|id| (owner, RequestId(id))))
        })?;
        let mut histories: Vec<_> = rows.into_iter().flatten().collect();
        histories.sort_by_key(|(_, first_id)| *first_id);
        if direction == Direction::Older {
            histories.reverse();
        }
        Ok(histories)
    }

    /// Lists the first `limit` requests of `tenant` that are in `ids`, in ascending order.
    pub fn list_tenant_requests(
        &self,
        tenant: &str,
        ids: &RangeInclusive<RequestId>,
        limit: usize,
    ) -> Result<Vec<RequestId>> {
        let histories = self.list_tenant_histories(tenant, ids, Direction::Newer)?;
        let chunk_size = (limit / histories.len().max(1)).max(MIN_CHUNK_SIZE);
        let mut merged: BTreeSet<i64> = histories.iter().map(|(_, first_id)| first_id.0).collect();
        let mut cursors: Vec<HistoryCursor> = (histories.into_iter())
            .map(|(owner, id)| HistoryCursor { owner, next_id: id.0.checked_add(1), chunk_size })
            .collect();
        loop {
            while merged.len() > limit {
                merged.pop_last();
            }
            // Once `merged` is full, only a smaller id than its last can be in the result.
            let end_id = merged.last().filter(|_| merged.len() == limit).unwrap_or(&ids.end().0);
            cursors.retain(|cursor| cursor.next_id.is_some_and(|id| id <= *end_id));
            if cursors.is_empty() {
                return Ok(merged.into_iter().map(RequestId).collect());
            }
            let new_ids = self.advance_history_cursors(&mut cursors, *end_id)?;
            merged.extend(new_ids);
        }
    }

    /// Reads one chunk of ids up to `end_id` from each of `cursors`, and doubles its chunk size.
    fn advance_history_cursors(
        &self,
        cursors: &mut [HistoryCursor],
        end_id: i64,
    ) -> Result<Vec<i64>> {
        let sql = "SELECT request FROM history WHERE person = ? AND request BETWEEN ? AND ?
                   ORDER BY request LIMIT ?";
        let executions: Vec<_> = (cursors.iter())
            .map(|cursor| {
                let numbers =
                    [cursor.next_id.unwrap_or(end_id), end_id, to_limit(cursor.chunk_size)];
                let [start, end, limit] = numbers.map(ValueRef::Integer);
                [ValueRef::Text(cursor.owner.0.as_bytes()), start, end, limit]
            })
            .collect();
        let mut chunks = vec![Vec::<i64>::new(); cursors.len()];
        self.connection.visit_rows_of_each(sql, &executions, |index, row| {
            let id = row.get(0)?;
            chunks.get_mut(index).into_iter().for_each(|chunk| chunk.push(id));
            Ok(())
        })?;
        for (cursor, chunk) in cursors.iter_mut().zip(&chunks) {
            let last_id = chunk.iter().max().filter(|_| chunk.len() == cursor.chunk_size);
            cursor.next_id = last_id.and_then(|id| id.checked_add(1));
            cursor.chunk_size = cursor.chunk_size.saturating_mul(2);
        }
        Ok(chunks.concat())
    }
}
