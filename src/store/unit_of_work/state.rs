//! The unit of work itself: loading rows on demand, and index queries that see pending writes.

use std::collections::{BTreeMap, BTreeSet};

use crate::kernel::{
    Chain, Digest, Fingerprint, Keyring, Receipt, Request, RequestId, UsageCounters, codec,
};
use crate::store::backend::{Head, INDEX_WINDOW_SIZE, ReadSet, RowSource, Rows, WriteSet};
use crate::store::error::{Result, StoreError};
use crate::store::index::{IndexHit, IndexQuery};
use crate::store::rows::ReceiptRow;

/// The revision, the queue sequence and the body of a request.
type RequestRowView<'a> = (i64, Option<i64>, &'a [u8]);

/// Reads and writes in memory, on top of one database transaction. Every read sees the earlier
/// writes. Nothing reaches the database until the result of [`Self::into_writes`] is committed.
pub struct UnitOfWork<'a> {
    source: &'a dyn RowSource,
    pub(super) rows: Rows,
    pub(super) writes: WriteSet,
    chain: Chain,
    pub(super) epoch: i64,
    /// The ids in `writes.requests`, by each of their [`IndexQuery::partition`] keys.
    pub(super) written_by_partition: BTreeMap<Fingerprint, BTreeSet<RequestId>>,
    /// Whether each stored request that has been looked at can be decoded.
    pub(super) is_decodable: BTreeMap<RequestId, bool>,
    /// Each principal's counters as they were loaded, and as they are now.
    pub(super) usage_counters: BTreeMap<String, (UsageCounters, UsageCounters)>,
    miss_count: u64,
}

impl<'a> UnitOfWork<'a> {
    /// Starts from the result of [`Backend::begin`](crate::store::Backend::begin). Rows that are not
    /// in `rows` are loaded from `source` when they are needed.
    pub fn new(source: &'a dyn RowSource, head: Head, rows: Rows) -> Self {
        Self {
            source,
            rows,
            writes: WriteSet::default(),
            chain: head.chain,
            epoch: head.epoch,
            written_by_partition: BTreeMap::new(),
            is_decodable: BTreeMap::new(),
            usage_counters: BTreeMap::new(),
            miss_count: 0,
        }
    }

    /// Returns the rows to commit.
    pub fn into_writes(mut self) -> Result<WriteSet> {
        for (principal, (loaded, current)) in self.usage_counters {
            if loaded != current {
                let body = serde_json::to_string(&current)
                    .map_err(|_| StoreError::CorruptRow { table: "meters" })?;
                self.writes.usage_counters.insert(principal, body);
            }
        }
        Ok(self.writes)
    }

    /// How many calls it has made to load rows that were not prefetched.
    pub fn miss_count(&self) -> u64 {
        self.miss_count
    }

    /// Loads the rows whose keys `add_keys` adds, in one call to the backend.
    pub fn load(&mut self, add_keys: impl FnOnce(&mut ReadSet)) -> Result<()> {
        let mut keys = ReadSet::default();
        add_keys(&mut keys);
        self.miss_count += 1;
        self.source.load(&keys, &mut self.rows)
    }

    /// Loads those of the requests in `ids` that are not loaded yet, in at most one call.
    pub fn prefetch_requests(&mut self, ids: impl Iterator<Item = RequestId>) -> Result<()> {
        let is_loaded =
            |id: &_| self.rows.requests.contains_key(id) || self.writes.requests.contains_key(id);
        let missing: BTreeSet<RequestId> = ids.filter(|id| !is_loaded(id)).collect();
        if missing.is_empty() { Ok(()) } else { self.load(|keys| keys.requests = missing) }
    }

    /// Seals `receipt` at the end of the chain, and returns its sequence number.
    pub fn append_receipt(&mut self, receipt: &Receipt, keys: &Keyring) -> Result<i64> {
        let (mut body, reason) = (Vec::with_capacity(256), receipt.event.reason().to_owned());
        codec::encode(receipt, &mut body)
            .map_err(|_| StoreError::CorruptRow { table: "receipts" })?;
        let seal = self.chain.append(reason.as_bytes(), &body, keys);
        self.writes.receipts.push(ReceiptRow { sequence: self.chain.length, seal, reason, body });
        Ok(self.chain.length)
    }

    /// Records that every escalated request has its reviewers under the configuration with `hash`.
    pub fn set_reviewers_as_of(&mut self, hash: Digest) {
        self.writes.reviewers_as_of = Some(hash);
    }

    /// Makes the commit write to the disk, even if nothing has changed.
    pub fn add_write_probe(&mut self) {
        self.writes.has_write_probe = true;
    }

    /// Returns the row of request `id`, as last saved.
    pub(super) fn get_request_row(&mut self, id: RequestId) -> Result<Option<RequestRowView<'_>>> {
        if !self.writes.requests.contains_key(&id) && !self.rows.requests.contains_key(&id) {
            self.load(|keys| keys.add_request(id))?;
        }
        Ok(match self.writes.requests.get(&id) {
            Some(write) => Some((write.revision, write.columns.queue_sequence, &write.body)),
            None => (self.rows.requests.get(&id).and_then(Option::as_ref))
                .map(|row| (row.revision, row.queue_sequence, &*row.body)),
        })
    }

    /// Returns the first `limit` results of `query`, with the pending writes applied. If
    /// [`IndexQuery::needs_requests`], corrupt requests are skipped, so that they block no others.
    pub(super) fn query_index(&mut self, query: IndexQuery, limit: usize) -> Result<Vec<IndexHit>> {
        let written_hits = self.list_written_hits(&query);
        let mut window_size = limit.saturating_add(INDEX_WINDOW_SIZE);
        loop {
            let Some(window) = self.rows.indexes.get(&query) else {
                self.load(|keys| _ = keys.indexes.insert(query.clone(), window_size))?;
                continue;
            };
            // Beyond the last loaded hit, a stored row that is not loaded could come first.
            let last_rank = window.hits.last().filter(|_| !window.is_complete).map(|hit| hit.rank);
            let mut candidates: Vec<IndexHit> = (window.hits.iter())
                .filter(|hit| !self.writes.requests.contains_key(&hit.id))
                .chain(
                    written_hits.iter().filter(|hit| last_rank.is_none_or(|last| hit.rank <= last)),
                )
                .copied()
                .collect();
            window_size = window_size.max(window.hits.len().saturating_mul(4));
            candidates.sort_unstable();
            if query.needs_requests() {
                self.prefetch_requests(candidates.iter().take(limit).map(|hit| hit.id))?;
            }
            let mut hits = Vec::new();
            for hit in candidates {
                if hits.len() < limit && (!query.needs_requests() || self.can_decode(hit.id)?) {
                    hits.push(hit);
                }
            }
            if hits.len() == limit || last_rank.is_none() {
                return Ok(hits);
            }
            self.rows.indexes.remove(&query);
        }
    }

    fn list_written_hits(&self, query: &IndexQuery) -> Vec<IndexHit> {
        let to_hit = |id: &RequestId| {
            Some(IndexHit {
                rank: query.compute_rank(*id, self.writes.requests.get(id)?)?,
                id: *id,
            })
        };
        match query.partition() {
            Some(key) => self
                .written_by_partition
                .get(&key)
                .into_iter()
                .flatten()
                .filter_map(to_hit)
                .collect(),
            None => self.writes.requests.keys().filter_map(to_hit).collect(),
        }
    }

    fn can_decode(&mut self, id: RequestId) -> Result<bool> {
        if let Some(is_decodable) = self.is_decodable.get(&id) {
            return Ok(*is_decodable);
        }
        let row = self.get_request_row(id)?;
        let is_decodable = row.is_some_and(|(.., body)| codec::decode::<Request>(body).is_ok());
        self.is_decodable.insert(id, is_decodable);
        Ok(is_decodable)
    }
}
