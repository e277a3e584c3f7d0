//! Loading and saving requests. Saving one seals its receipts and updates every row that derives
//! from its state, so that none of them can disagree with it.

use std::collections::btree_map::Entry;
use std::ops::{Deref, DerefMut};

use super::state::UnitOfWork;
use crate::kernel::notification::Phase;
use crate::kernel::{
    ApprovalKind, Digest, Fingerprint, Keyring, Request, RequestId, State, Status, Timestamp, codec,
};
use crate::store::error::{Result, StoreError};
use crate::store::index::{CallQuery, IndexQuery};
use crate::store::rows::{
    Columns, ContentRow, ListOwner, ListWrite, QueueState, RequestWrite, ReviewQueueRow,
};

/// A request, with the revision and the derived values that it had when it was loaded or last saved.
#[derive(Clone, Debug)]
pub struct StoredRequest {
    request: Box<Request>,
    /// Zero until it is first saved.
    revision: i64,
    list_state: ListState,
    phase: Phase,
    /// `None` until it is first saved.
    columns: Option<Columns>,
    /// The digests in its rows of `text_references`.
    text_digests: Vec<Digest>,
}

/// The part of a request's state that people's lists and agents' counters depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct ListState {
    status: Status,
    approval_kind: Option<ApprovalKind>,
}

impl ListState {
    fn from_request(request: &Request) -> Self {
        let approval_kind =
            if let State::Pending(kind) = request.state() { Some(*kind) } else { None };
        Self { status: request.status(), approval_kind }
    }

    fn is_waiting(self) -> bool {
        matches!(self.status, Status::Pending | Status::Deferred)
    }

    fn is_in_review_queue(self) -> bool {
        self.is_waiting() || self.status == Status::Unknown
    }
}

impl StoredRequest {
    /// Its phase when it was loaded or last saved.
    pub fn saved_phase(&self) -> Phase {
        self.phase
    }

    /// Whether its status, or the kind of approval that it waits for, differs from the saved one.
    pub fn has_unsaved_status(&self) -> bool {
        self.list_state != ListState::from_request(self)
    }
}

impl Deref for StoredRequest {
    type Target = Request;

    fn deref(&self) -> &Request {
        &self.request
    }
}

impl DerefMut for StoredRequest {
    fn deref_mut(&mut self) -> &mut Request {
        &mut self.request
    }
}

impl UnitOfWork<'_> {
    /// Returns the request with this id, if there is one.
    pub fn get_request(&mut self, id: RequestId) -> Result<Option<StoredRequest>> {
        let Some((revision, queue_sequence, body)) = self.get_request_row(id)? else {
            return Ok(None);
        };
        let request: Box<Request> =
            codec::decode(body).map_err(|_| StoreError::CorruptRequest { id, column: "body" })?;
        self.is_decodable.insert(id, true);
        let columns = Some(Columns::from_request(&request, queue_sequence));
        let list_state = ListState::from_request(&request);
        let text_digests = request.list_text_digests();
        let phase = Phase::from_request(&request);
        Ok(Some(StoredRequest { request, revision, list_state, phase, columns, text_digests }))
    }

    /// Returns a request that another row refers to, and that must therefore exist.
    pub fn require_request(&mut self, id: RequestId) -> Result<StoredRequest> {
        self.get_request(id)?.ok_or(StoreError::CorruptRequest { id, column: "id" })
    }

    /// Whether `request` has not been saved by anyone else since it was loaded.
    pub fn is_current(&mut self, request: &StoredRequest) -> Result<bool> {
        let revision = self.get_request_row(request.id)?.map(|(revision, ..)| revision);
        if revision == Some(request.revision) {
            self.is_decodable.insert(request.id, true);
        }
        Ok(revision == Some(request.revision))
    }

    /// Whether request `id` exists and has no owner. It does not decode the request.
    pub fn is_unowned(&mut self, id: RequestId) -> Result<bool> {
        self.get_request_row(id)?;
        Ok(match (self.writes.requests.get(&id), self.rows.requests.get(&id)) {
            (Some(write), _) => write.columns.owner.is_none(),
            (None, Some(Some(row))) => row.owner.is_none(),
            _ => false,
        })
    }

    /// Returns the latest request with `dedup_key` that is open or was declined.
    pub fn find_duplicate(&mut self, dedup_key: Fingerprint) -> Result<Option<StoredRequest>> {
        let hit = self.query_index(IndexQuery::Duplicates(dedup_key), 1)?.pop();
        hit.map(|hit| self.require_request(hit.id)).transpose()
    }

    /// Stores a new request's content. The request itself is stored by its first [`Self::save`].
    pub fn insert_request(
        &mut self,
        request: Request,
        content: Option<ContentRow>,
    ) -> StoredRequest {
        self.rows.requests.insert(request.id, None);
        self.rows.call_queries.insert(CallQuery::Request(request.id));
        self.writes.contents.extend(content.map(|content| (request.id, Some(content))));
        let person = ListOwner::from_request(&request);
        self.writes.lists.push(ListWrite::InsertHistory(person, request.id));
        let list_state = ListState { status: Status::Running, approval_kind: None };
        StoredRequest {
            request: request.into(),
            revision: 0,
            list_state,
            phase: Phase::Unattended,
            columns: None,
            text_digests: Vec::new(),
        }
    }

    /// Saves a request, and seals a receipt for each of its new events. It fails with
    /// [`StoreError::Conflict`] if the request has been saved since `request` was loaded.
    pub fn save(
        &mut self,
        request: &mut StoredRequest,
        keys: &Keyring,
        now: Timestamp,
    ) -> Result<()> {
        for event in request.take_events() {
            let is_repeatable = event.is_repeatable();
            let sequence = self.append_receipt(&request.create_receipt(event, now), keys)?;
            request.record_receipt(sequence, is_repeatable);
        }
        // Receipts are numbered under the write lock, so their order is the order of arrival. A
        // deferred request returns to the position that it had when it was proposed.
        let arrival = match request.list_state.status {
            Status::Deferred => request.receipt_sequences.first(),
            _ => request.receipt_sequences.last(),
        };
        let queue_sequence = request.columns.and_then(|columns| columns.queue_sequence);
        let columns = Columns::from_request(request, queue_sequence.or(arrival.copied()));
        self.write_request_row(request, columns)?;
        let previous_state = request.columns.and_then(|columns| columns.queue_state);
        if matches!(previous_state, Some(QueueState::Holding | QueueState::Unsettled))
            && previous_state != columns.queue_state
            && let Some(action) = request.action()
        {
            self.record_release(action.resource)?;
        }
        self.write_texts(request);
        self.apply_total_changes(request, now)?;
        let list_state = ListState::from_request(request);
        if list_state != request.list_state {
            self.update_lists(request, list_state, now)?;
            self.end_keyless_calls(request)?;
            if request.has_read_output() {
                let ended = request.ended_at().unwrap_or(request.created_at);
                self.writes.read_outputs.insert((ended, request.id), true);
            }
        }
        (request.revision, request.list_state) = (request.revision + 1, list_state);
        (request.columns, request.phase) = (Some(columns), Phase::from_request(request));
        Ok(())
    }

    fn write_request_row(&mut self, request: &StoredRequest, columns: Columns) -> Result<()> {
        let id = request.id;
        let write = match self.writes.requests.entry(id) {
            Entry::Occupied(entry) if entry.get().revision != request.revision => {
                return Err(StoreError::Conflict(id));
            }
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(RequestWrite {
                previous: request.columns.map(|columns| (request.revision, columns)),
                revision: request.revision,
                columns,
                body: Vec::with_capacity(1024),
                caller: request.actor.caller().to_owned(),
                tenant: request.tenant().map(str::to_owned),
                resource: request.action().map(|action| action.resource),
                order_key: request.order_key(),
            }),
        };
        (write.revision, write.columns) = (request.revision + 1, columns);
        write.body.clear();
        codec::encode(&request.request, &mut write.body)
            .map_err(|_| StoreError::CorruptRequest { id, column: "body" })?;
        for key in [write.resource, write.order_key, columns.dedup_key].into_iter().flatten() {
            self.written_by_partition.entry(key).or_default().insert(id);
        }
        self.is_decodable.insert(id, true);
        Ok(())
    }

    /// Stores the texts that `request` has begun to need, and releases those that it no longer does.
    fn write_texts(&mut self, request: &mut StoredRequest) {
        let (id, digests) = (request.id, request.list_text_digests());
        for text in request.take_unsaved_texts() {
            if let Some(body) = text.body().filter(|_| digests.contains(&text.digest())) {
                self.writes.texts.insert(text.digest(), body.clone());
            }
        }
        for digest in digests.iter().chain(&request.text_digests) {
            let is_needed = digests.contains(digest);
            if is_needed != request.text_digests.contains(digest) {
                self.writes.text_references.insert((*digest, id), is_needed);
            }
        }
        request.text_digests = digests;
    }

    /// Updates people's lists and the agent's count of waiting requests for a new `list_state`.
    fn update_lists(
        &mut self,
        request: &StoredRequest,
        list_state: ListState,
        now: Timestamp,
    ) -> Result<()> {
        let lists = &mut self.writes.lists;
        if request.list_state.is_in_review_queue() {
            lists.push(ListWrite::Dequeue(request.id));
        }
        if list_state.is_in_review_queue() {
            lists.push(ListWrite::Enqueue {
                person: ListOwner::from_request(request),
                row: ReviewQueueRow::from_request(request),
                is_answerable: list_state.approval_kind == Some(ApprovalKind::Acknowledgment),
            });
        }
        if let State::Joined(_) = request.state() {
            lists.push(ListWrite::DeleteHistory(ListOwner::from_request(request), request.id));
        }
        if let Some(agent) = &request.actor.agent
            && list_state.is_waiting() != request.list_state.is_waiting()
        {
            self.get_usage_counters(agent, now)?.waiting_count +=
                if list_state.is_waiting() { 1 } else { -1 };
        }
        Ok(())
    }

    /// Puts an escalated request in the review queues of exactly `reviewers` and its own person.
    /// `config_hash` names the configuration that they were computed under.
    pub fn set_reviewers<'a>(
        &mut self,
        request: &Request,
        reviewers: impl Iterator<Item = &'a String>,
        config_hash: Digest,
    ) {
        self.writes.assigned_under = Some(config_hash);
        let reviewers = reviewers.map(|person| ListOwner::new(request.tenant(), person)).collect();
        let row = ReviewQueueRow::from_request(request);
        self.writes.lists.push(ListWrite::SetReviewers(row, reviewers));
    }

    /// Changes the search index of a history.
    pub fn write_history_block(&mut self, write: crate::store::BlockWrite) {
        self.writes.history_blocks.push(write);
    }

    /// Loads what [`Self::is_in_history`] reads for `person` and each of `ids`, in one call.
    pub fn prefetch_history(
        &mut self,
        person: &ListOwner,
        ids: impl Iterator<Item = RequestId>,
    ) -> Result<()> {
        self.load(|keys| keys.history.extend(ids.map(|id| (person.clone(), id))))
    }

    /// Whether request `id` was made by or for `person`, or was ever assigned to them for review.
    pub fn is_in_history(&mut self, person: &ListOwner, id: RequestId) -> Result<bool> {
        let written = self.writes.lists.iter().rev().find_map(|write| match write {
            ListWrite::InsertHistory(owner, request) => {
                (*request == id && owner == person).then_some(true)
            }
            ListWrite::DeleteHistory(owner, request) => {
                (*request == id && owner == person).then_some(false)
            }
            ListWrite::SetReviewers(row, people) => {
                (row.request == id && people.contains(person)).then_some(true)
            }
            ListWrite::Enqueue { .. } | ListWrite::Dequeue(_) => None,
        });
        let key = (person.clone(), id);
        if written.is_none() && !self.rows.history.contains_key(&key) {
            self.load(|keys| _ = keys.history.insert(key.clone()))?;
        }
        Ok(written.or(self.rows.history.get(&key).copied()).unwrap_or_default())
    }
}
