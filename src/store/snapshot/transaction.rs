//! A read transaction, and reads by request id.

use std::cell::RefCell;
use std::rc::Rc;

use crate::kernel::{Digest, RequestId};
use crate::store::backend::{Head, ReadSet, RowSource, Rows, UncommittedReceipts};
use crate::store::connection::{Connection, to_limit};
use crate::store::error::Result;
use crate::store::unit_of_work::UnitOfWork;
use crate::store::value::params;

/// How many requests, with their contents, are prefetched at a time.
pub(super) const PREFETCH_COUNT: usize = 64;

/// A consistent view of the store. It neither blocks writers nor waits for them.
pub struct Snapshot<'a> {
    pub(in crate::store) connection: &'a Connection,
    /// Receipts that [`Self::visit_receipt`] finds even if this snapshot predates their commit.
    pub uncommitted_receipts: UncommittedReceipts,
    /// The requests and contents that [`Self::prefetch_each`] loaded last.
    pub(super) prefetched: RefCell<Rc<Rows>>,
}

impl RowSource for Snapshot<'_> {
    fn load(&self, keys: &ReadSet, rows: &mut Rows) -> Result<()> {
        let prefetched = self.prefetched.borrow().clone();
        for id in keys.requests.iter().chain(&keys.contents) {
            if let (Some(request), Some(content)) =
                (prefetched.requests.get(id), prefetched.contents.get(id))
            {
                rows.requests.insert(*id, request.clone());
                rows.contents.insert(*id, content.clone());
            }
        }
        self.connection.load(keys, rows)
    }
}

impl<'a> Snapshot<'a> {
    pub(in crate::store) fn begin(connection: &'a Connection) -> Result<Self> {
        connection.begin_read()?;
        let (uncommitted_receipts, prefetched) = Default::default();
        Ok(Self { connection, uncommitted_receipts, prefetched })
    }

    /// Returns a unit of work for reading rows of this snapshot. Its writes are never committed.
    pub fn rows(&self) -> UnitOfWork<'_> {
        UnitOfWork::new(self, Head::default(), Rows::default())
    }

    /// Iterates over `ids`. On a remote database it loads their requests and contents in chunks, so
    /// that reading the current one costs no round trip.
    pub fn prefetch_each(&self, ids: &[RequestId]) -> impl Iterator<Item = RequestId> {
        ids.chunks(PREFETCH_COUNT).flat_map(|chunk| {
            if self.connection.is_remote() {
                let (mut keys, mut rows) = (ReadSet::default(), Rows::default());
                keys.requests.extend(chunk);
                keys.contents.extend(chunk);
                // After an error, the next read fails too.
                if self.connection.load(&keys, &mut rows).is_ok() {
                    self.prefetched.replace(rows.into());
                }
            }
            chunk.iter().copied()
        })
    }

    /// Returns the resource text whose SHA-256 is `digest`. A corrupt row counts as missing.
    pub fn get_text(&self, digest: Digest) -> Result<Option<String>> {
        let sql = "SELECT body FROM texts WHERE digest = ?";
        let text = self
            .connection
            .query_optional(sql, params![digest.0], |row| Ok(row.get_string(0).ok()))?;
        Ok(text.flatten().filter(|text| Digest::from_parts(&[text.as_bytes()]) == digest))
    }

    /// Whether request `id` has content that is not erased.
    pub fn has_content(&self, id: RequestId) -> Result<bool> {
        crate::store::load::has_content(self.connection, id)
    }

    /// Lists the first `limit` request ids that are greater than `after`.
    pub fn list_request_ids(&self, after: RequestId, limit: usize) -> Result<Vec<RequestId>> {
        let sql = "SELECT id FROM requests WHERE id > ? ORDER BY id LIMIT ?";
        self.connection.query_ids(sql, params![after.0, to_limit(limit)])
    }
}

impl Drop for Snapshot<'_> {
    fn drop(&mut self) {
        self.connection.roll_back();
    }
}
