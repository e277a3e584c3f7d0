//! The interface between the engine and a database. A backend only reads and writes rows; every
//! rule is in [`UnitOfWork`](super::UnitOfWork).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::error::{Result, StoreError};
use super::index::{CallQuery, IndexQuery, IndexWindow};
use super::release_log::ReleaseLog;
use super::rows::{
    CallKey, ContentRow, KeyBinding, KeyHash, KeylessCall, ListOwner, ListWrite, ReceiptRow,
    RequestRow, RequestWrite,
};
use crate::kernel::{
    Chain, Digest, Fingerprint, Request, RequestId, Timestamp, TotalHistory, TotalUsage, WorkerId,
};

/// How many results of an index query are loaded at first.
pub(super) const INDEX_WINDOW_SIZE: usize = 4;

/// Reads rows within an open transaction.
pub trait RowSource {
    /// Loads the rows named by `keys` into `rows`. On a [`Backend`], each call is a prefetch miss.
    fn load(&self, keys: &ReadSet, rows: &mut Rows) -> Result<()>;
}

/// A connection that writes. A batch normally makes two calls: `begin`, and then `commit`.
pub trait Backend: RowSource + Send {
    /// Waits for the write lock, and prefetches the rows named by `keys`.
    fn begin(&mut self, keys: &ReadSet) -> Result<(Head, Rows)>;

    /// Makes `writes` durable, and releases the write lock even if that fails.
    fn commit(&mut self, writes: WriteSet) -> std::result::Result<(), CommitError>;

    /// Releases the write lock, and writes nothing.
    fn rollback(&mut self);

    /// Reads [`Head::data_version`] without taking the write lock.
    fn read_data_version(&self) -> Result<i64>;
}

/// Why a commit failed.
#[derive(Debug, thiserror::Error)]
pub enum CommitError {
    /// Nothing was written.
    #[error(transparent)]
    NotCommitted(StoreError),
    /// The writes may or may not be durable.
    #[error(transparent)]
    Unknown(StoreError),
}

/// The state of the whole store when a transaction began.
#[derive(Clone, Copy, Debug, Default)]
pub struct Head {
    /// Changes whenever another connection commits.
    pub data_version: i64,
    /// The end of the receipt chain.
    pub chain: Chain,
    /// The greatest request id.
    pub last_request: Option<RequestId>,
    /// The database server's time, if there is a server.
    pub time: Option<Timestamp>,
    /// Changes when a shared store's published configuration or tokens do.
    pub documents_version: i64,
    /// Changes when a shared store is restored.
    pub epoch: i64,
}

impl Head {
    /// Returns this head with the receipts and the requests of `writes` added.
    pub(super) fn advance(self, writes: &WriteSet) -> Self {
        let last_receipt = writes.receipts.last();
        Self {
            chain: last_receipt
                .map_or(self.chain, |row| Chain { length: row.sequence, head: row.seal.mac }),
            last_request: self.last_request.max(writes.requests.keys().last().copied()),
            ..self
        }
    }
}

/// The keys of the rows to load. The methods add the keys that one step of a flow will read.
#[derive(Debug, Default)]
pub struct ReadSet {
    pub(super) requests: BTreeSet<RequestId>,
    pub(super) contents: BTreeSet<RequestId>,
    pub(super) idempotency_keys: BTreeSet<KeyHash>,
    pub(super) usage_counters: BTreeSet<String>,
    pub(super) goals: BTreeSet<Fingerprint>,
    pub(super) totals: BTreeSet<Fingerprint>,
    /// Each query with the greatest number of results to load.
    pub(super) indexes: BTreeMap<IndexQuery, usize>,
    pub(super) calls: BTreeSet<CallQuery>,
    pub(super) history: BTreeSet<(ListOwner, RequestId)>,
    pub(super) has_leases: bool,
    pub(super) has_release_log: bool,
}

impl ReadSet {
    /// Adds a request's row.
    pub fn add_request(&mut self, id: RequestId) {
        self.requests.insert(id);
    }

    /// Adds the row of `request`, and every row that deciding it again reads if it goes on waiting.
    pub fn add_review(&mut self, request: &Request) {
        self.add_request(request.id);
        self.add_usage_counters(&request.actor.person);
        self.add_totals(request.totals());
    }

    /// Adds the row of `request`, and every row that deciding it, or ending it without an execution,
    /// reads.
    pub fn add_transition(&mut self, request: &Request) {
        self.add_review(request);
        let write = request.action().filter(|action| action.writes);
        if let Some(write) = write {
            self.add_resource(write.resource, request.order_key().unwrap_or(write.resource));
        }
        if let Some(agent) = &request.actor.agent {
            self.add_usage_counters(agent);
            self.calls.extend(write.map(|_| CallQuery::Request(request.id)));
        }
        if request.replaces.is_some() {
            self.contents.insert(request.id);
        }
    }

    /// Adds every row that recording a completed execution of `request` reads.
    pub fn add_completion(&mut self, request: &Request) {
        self.add_request(request.id);
        self.add_totals(request.totals());
        let write = request.action().filter(|action| action.writes);
        self.has_release_log |= write.is_some();
        if let Some((agent, write)) = request.actor.agent.as_ref().zip(write) {
            self.add_calls_of_request(request.id);
            self.add_repeat_windows(agent, write.resource);
        }
        if request.replaces.is_some() {
            self.contents.insert(request.id);
        }
    }

    /// Adds the head of a resource's queue, the release log, and the start of the backlog of `order_key`.
    pub fn add_resource(&mut self, resource: Fingerprint, order_key: Fingerprint) {
        self.has_release_log = true;
        self.add_resource_queue(resource);
        self.add_index(IndexQuery::Backlog(order_key));
    }

    /// Adds the head of a resource's queue.
    pub fn add_resource_queue(&mut self, resource: Fingerprint) {
        self.add_index(IndexQuery::ResourceQueue(resource));
    }

    /// Adds the binding of one of `caller`'s idempotency keys, with the request that it names.
    pub fn add_idempotency_key(&mut self, caller: &str, key: &str) {
        self.idempotency_keys.insert(KeyHash::new(caller.as_bytes(), key.as_bytes()));
    }

    /// Adds the newest requests with a dedup key.
    pub fn add_duplicates(&mut self, dedup_key: Fingerprint) {
        self.add_index(IndexQuery::Duplicates(dedup_key));
    }

    /// Adds a principal's usage counters.
    pub fn add_usage_counters(&mut self, principal: &str) {
        if !self.usage_counters.contains(principal) {
            self.usage_counters.insert(principal.to_owned());
        }
    }

    /// Adds the history of each of `totals`.
    pub fn add_totals(&mut self, totals: &[TotalUsage]) {
        self.totals.extend(totals.iter().map(|total| total.key));
    }

    /// Adds a goal's refusal count.
    pub fn add_goal(&mut self, goal: Fingerprint) {
        self.goals.insert(goal);
    }

    /// Adds `caller`'s keyless call with this payload.
    pub fn add_keyless_call(&mut self, caller: &str, payload: Fingerprint) {
        self.calls.insert(CallQuery::Key((caller.to_owned(), payload)));
    }

    /// Adds the keyless calls that created or joined request `id`.
    pub fn add_calls_of_request(&mut self, id: RequestId) {
        self.calls.insert(CallQuery::Request(id));
    }

    /// Adds the keyless calls that a write of `agent` to `resource` stops from being replayed.
    pub fn add_repeat_windows(&mut self, agent: &str, resource: Fingerprint) {
        self.calls.insert(CallQuery::Undelivered(agent.to_owned()));
        self.calls.insert(CallQuery::InRepeatWindow(agent.to_owned(), resource));
    }

    /// Adds every worker's lease.
    pub fn add_leases(&mut self) {
        self.has_leases = true;
    }

    fn add_index(&mut self, query: IndexQuery) {
        self.indexes.insert(query, INDEX_WINDOW_SIZE);
    }
}

/// Loaded rows. A value of `None` records that the database has no row with that key.
#[derive(Debug, Default)]
pub struct Rows {
    pub(super) requests: BTreeMap<RequestId, Option<RequestRow>>,
    pub(super) contents: BTreeMap<RequestId, Option<ContentRow>>,
    pub(super) idempotency_keys: BTreeMap<KeyHash, Option<KeyBinding>>,
    /// JSON.
    pub(super) usage_counters: BTreeMap<String, Option<String>>,
    pub(super) goal_refusals: BTreeMap<Fingerprint, i64>,
    /// Each value is an encoded `TotalHistory`.
    pub(super) totals: BTreeMap<Fingerprint, Option<Vec<u8>>>,
    pub(super) indexes: BTreeMap<IndexQuery, IndexWindow>,
    /// The results of every query in `call_queries`.
    pub(super) calls: BTreeMap<CallKey, KeylessCall>,
    pub(super) call_queries: BTreeSet<CallQuery>,
    pub(super) history: BTreeMap<(ListOwner, RequestId), bool>,
    pub(super) leases: Option<BTreeMap<WorkerId, Timestamp>>,
    pub(super) release_log: Option<ReleaseLog>,
}

/// The rows to write in one commit. A value of `None` deletes its row.
#[derive(Debug, Default)]
pub struct WriteSet {
    pub(super) requests: BTreeMap<RequestId, RequestWrite>,
    pub(super) contents: BTreeMap<RequestId, Option<ContentRow>>,
    /// Rows of `texts` to insert, unless they exist or nothing refers to them.
    pub(super) texts: BTreeMap<Digest, Arc<str>>,
    /// Rows of `text_references`: true to insert one, and false to delete it. A text is deleted with
    /// its last reference. Like `texts`, they change only together with a row in `requests`.
    pub(super) text_references: BTreeMap<(Digest, RequestId), bool>,
    pub(super) receipts: Vec<ReceiptRow>,
    pub(super) idempotency_keys: BTreeMap<KeyHash, KeyBinding>,
    /// JSON.
    pub(super) usage_counters: BTreeMap<String, String>,
    pub(super) goal_refusals: BTreeMap<Fingerprint, i64>,
    pub(super) totals: BTreeMap<Fingerprint, TotalHistory>,
    pub(super) calls: BTreeMap<CallKey, Option<KeylessCall>>,
    /// Applied in order.
    pub(super) lists: Vec<ListWrite>,
    pub(super) history_blocks: Vec<super::BlockWrite>,
    /// In a batch, they change only together with a row in `requests`.
    pub(super) outbox: super::outbox::OutboxWrites,
    pub(super) leases: BTreeMap<WorkerId, Option<Timestamp>>,
    /// It changes only together with a row in `requests`.
    pub(super) release_log: Option<ReleaseLog>,
    /// Rows of `read_outputs`: true to insert one, and false to delete it.
    pub(super) read_outputs: BTreeMap<(Timestamp, RequestId), bool>,
    /// The hash of the configuration under which every reviewer has been assigned.
    pub(super) reviewers_as_of: Option<Digest>,
    /// The hash under which reviewers were assigned. A stored `reviewers_as_of` that differs is deleted.
    pub(super) assigned_under: Option<Digest>,
    /// Whether to write and delete a scratch row, to test that the database accepts writes.
    pub(super) has_write_probe: bool,
}

/// The receipts of a transaction that may not have been committed yet.
#[derive(Clone, Debug, Default)]
pub struct UncommittedReceipts(pub(super) Arc<[ReceiptRow]>);

impl WriteSet {
    /// Copies its receipts, if they are all that an earlier snapshot lacks to show the detail of a
    /// request that is already in memory. It is `None` if it also writes a content or a text.
    pub fn copy_receipts(&self) -> Option<UncommittedReceipts> {
        (self.contents.is_empty() && self.texts.is_empty())
            .then(|| UncommittedReceipts(self.receipts.as_slice().into()))
    }

    /// Whether it changes a request, a receipt or a person's list.
    pub fn has_visible_changes(&self) -> bool {
        !(self.requests.is_empty() && self.receipts.is_empty() && self.lists.is_empty())
    }

    /// Whether it writes nothing.
    pub fn is_empty(&self) -> bool {
        !self.has_write_probe && self.is_unchanged()
    }

    /// Whether every row stays as it is.
    pub(super) fn is_unchanged(&self) -> bool {
        !self.has_visible_changes()
            && self.contents.is_empty()
            && self.idempotency_keys.is_empty()
            && self.usage_counters.is_empty()
            && self.goal_refusals.is_empty()
            && self.totals.is_empty()
            && self.calls.is_empty()
            && self.history_blocks.is_empty()
            && self.leases.is_empty()
            && self.read_outputs.is_empty()
            && self.reviewers_as_of.is_none()
    }
}
