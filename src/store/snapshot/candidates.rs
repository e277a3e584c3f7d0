//! Finds the rows that a sweep may have to act on. The engine checks each again under the write lock.

use std::collections::{BTreeMap, BTreeSet};

use super::transaction::Snapshot;
use crate::kernel::{Digest, Fingerprint, RequestId, Timestamp, WorkerId};
use crate::store::backend::{ReadSet, RowSource, Rows};
use crate::store::connection::{Row, to_limit};
use crate::store::error::Result;
use crate::store::load::list_reviewers;
use crate::store::rows::{CallKey, ListOwner};
use crate::store::value::params;

/// A request that still has its content.
#[derive(Clone, Copy, Debug)]
pub struct ErasureCandidate {
    /// The request.
    pub id: RequestId,
    /// When it ended, if it has.
    pub ended: Option<Timestamp>,
}

/// Reads a resource fingerprint and a request id. A fingerprint of the wrong type reads as zeros.
fn read_resource_and_id(row: &dyn Row) -> Result<(Fingerprint, RequestId)> {
    Ok((row.get::<[u8; 16]>(0).unwrap_or_default().into(), RequestId(row.get(1)?)))
}

impl Snapshot<'_> {
    /// Lists up to `limit` pending or deferred requests whose deadline is `now` or earlier.
    pub fn list_overdue(&self, now: Timestamp, limit: usize) -> Result<Vec<RequestId>> {
        let sql = "SELECT id FROM requests WHERE waits_until <= ? LIMIT ?";
        self.connection.query_ids(sql, params![now.0, to_limit(limit)])
    }

    /// Returns the earliest deadline of a pending or deferred request.
    pub fn find_next_deadline(&self) -> Result<Option<Timestamp>> {
        let sql =
            "SELECT waits_until FROM requests WHERE waits_until IS NOT NULL ORDER BY 1 LIMIT 1";
        Ok(self.connection.query_scalar(sql, &[])?.map(Timestamp))
    }

    /// Lists every pending or deferred request.
    pub fn list_waiting(&self) -> Result<Vec<RequestId>> {
        self.list_overdue(Timestamp(i64::MAX), usize::MAX)
    }

    /// Returns the end of each worker's lease.
    pub fn list_leases(&self) -> Result<BTreeMap<WorkerId, Timestamp>> {
        let (mut keys, mut rows) = (ReadSet::default(), Rows::default());
        keys.add_leases();
        self.connection.load(&keys, &mut rows)?;
        Ok(rows.leases.unwrap_or_default())
    }

    /// Lists each request that has an owner, with its resource and that owner, in arrival order.
    pub fn list_owned(&self) -> Result<Vec<(Fingerprint, RequestId, WorkerId)>> {
        let sql = "SELECT resource, id, owner FROM requests INDEXED BY requests_in_line
                   WHERE place IS NOT NULL AND owner IS NOT NULL ORDER BY turn";
        self.connection.query_all(sql, &[], |row| {
            let (resource, id) = read_resource_and_id(row)?;
            Ok((resource, id, WorkerId(row.get(2).unwrap_or_default())))
        })
    }

    /// Lists each request whose outcome is unknown and that no worker is settling, with its resource.
    pub fn list_unsettled(&self) -> Result<Vec<(Fingerprint, RequestId)>> {
        let sql = "SELECT resource, id FROM requests INDEXED BY requests_in_line
                   WHERE place IS NOT NULL AND place = 0";
        self.connection.query_all(sql, &[], read_resource_and_id)
    }

    /// Lists every deferred request with its resource, by resource and then oldest first.
    pub fn list_deferred(&self) -> Result<Vec<(Fingerprint, RequestId)>> {
        let sql = "SELECT resource, id FROM requests INDEXED BY requests_deferred
                   WHERE status = 'deferred' ORDER BY resource, id";
        self.connection.query_all(sql, &[], read_resource_and_id)
    }

    /// Returns the hash of the configuration under which every reviewer was last assigned.
    pub fn get_reviewers_as_of(&self) -> Result<Option<Digest>> {
        let sql = "SELECT configuration FROM reviewers_as_of";
        Ok(self.connection.query_scalar::<[u8; 32]>(sql, &[])?.map(Digest::from))
    }

    /// Lists the people who have request `id` in their review queue as answerable.
    pub fn list_reviewers(&self, id: RequestId) -> Result<BTreeSet<ListOwner>> {
        list_reviewers(self.connection, id)
    }

    /// Lists up to `limit` requests that still have their content and whose id is in `ids`, by id.
    pub fn list_erasure_candidates(
        &self,
        ids: std::ops::Range<RequestId>,
        limit: usize,
    ) -> Result<Vec<ErasureCandidate>> {
        let sql = "SELECT id, (SELECT ended FROM requests WHERE requests.id = contents.id)
                   FROM contents WHERE id >= ? AND id < ? ORDER BY id LIMIT ?";
        self.connection.query_all(sql, params![ids.start.0, ids.end.0, to_limit(limit)], |row| {
            let ended = row.get::<Option<i64>>(1).unwrap_or_default().map(Timestamp);
            Ok(ErasureCandidate { id: RequestId(row.get(0)?), ended })
        })
    }

    /// Lists up to `limit` reads that still have their output and that ended by `cutoff` or after
    /// `horizon`, each with the time at which it ended.
    pub fn list_expired_outputs(
        &self,
        (cutoff, horizon): (Timestamp, Timestamp),
        limit: usize,
    ) -> Result<Vec<(Timestamp, RequestId)>> {
        let sql = "SELECT ended, request FROM read_outputs WHERE ended <= ?
                   UNION ALL SELECT ended, request FROM read_outputs WHERE ended > ? LIMIT ?";
        self.connection.query_all(sql, params![cutoff.0, horizon.0, to_limit(limit)], |row| {
            Ok((Timestamp(row.get(0)?), RequestId(row.get(1)?)))
        })
    }

    /// Lists up to `limit` keyless calls whose request ended by `cutoff`.
    pub fn list_expired_calls(&self, cutoff: Timestamp, limit: usize) -> Result<Vec<CallKey>> {
        let sql = "SELECT caller, payload FROM keyless_calls WHERE ended <= ? LIMIT ?";
        self.connection.query_all(sql, params![cutoff.0, to_limit(limit)], |row| {
            Ok((row.get_string(0)?, row.get::<[u8; 16]>(1)?.into()))
        })
    }
}
