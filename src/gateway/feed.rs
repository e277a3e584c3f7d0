//! Wakes the subscribers of a request or of a person when any process commits a change for them.
//!
//! Every transition appends a receipt, so the chain is the log of changes. After a commit, a reader
//! polls the new receipts once for all subscribers, and not at all if there are none.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use crate::kernel::RequestId;
use crate::store::{QueueOwners, Snapshot, Store, StoreError};

/// The maximum number of receipts that are read at a time.
pub(super) const RECEIPT_PAGE_SIZE: i64 = 1024;

#[derive(Default)]
pub(super) struct Feed {
    has_subscribers: AtomicBool,
    is_poll_scheduled: AtomicBool,
    subscribers: Mutex<Subscribers>,
}

#[derive(Default)]
pub(super) struct Subscribers {
    /// The sequence number of the last receipt that has been polled.
    pub polled_sequence: i64,
    pub requests: HashMap<RequestId, watch::Sender<()>>,
    pub people: Vec<Weak<Subscription>>,
}

/// One person's event stream. It buffers no events, so a slow reader costs no memory.
pub(super) struct Subscription {
    /// Returns the person's lists under the current configuration, unless they have been removed.
    pub list_owners: Box<dyn Fn() -> Option<QueueOwners> + Send + Sync>,
    pub cursor: watch::Sender<Cursor>,
}

#[derive(Clone, Copy)]
pub(super) struct Cursor {
    /// The sequence number of the last receipt that the stream has passed.
    pub after: i64,
    /// Whether a later receipt may concern the person.
    pub has_updates: bool,
}

impl Feed {
    /// Returns true if the caller must run [`Self::poll`]: there are subscribers, and no poll is due yet.
    pub fn try_schedule_poll(&self) -> bool {
        self.has_subscribers.load(SeqCst) && !self.is_poll_scheduled.swap(true, SeqCst)
    }

    /// Reads the new receipts and wakes their subscribers. After an error, or without a `store`, the
    /// poll that follows the next commit starts from the same receipt.
    pub fn poll(&self, store: Option<&mut Store>) {
        let mut subscribers = self.lock();
        self.is_poll_scheduled.store(false, SeqCst);
        drop(store.map(|store| subscribers.wake(&store.read()?)));
        subscribers.requests.retain(|_, sender| !sender.is_closed());
        subscribers.people.retain(|subscription| subscription.strong_count() > 0);
        let has_subscribers = !subscribers.requests.is_empty() || !subscribers.people.is_empty();
        self.has_subscribers.store(has_subscribers, SeqCst);
    }

    /// Locks the subscribers in order to add one, which then misses no later commit.
    pub fn begin_subscription(
        &self,
        store: &mut Store,
    ) -> Result<MutexGuard<'_, Subscribers>, StoreError> {
        let mut subscribers = self.lock();
        if !self.has_subscribers.swap(true, SeqCst) {
            subscribers.polled_sequence = store.read()?.get_chain_length()?;
        }
        Ok(subscribers)
    }

    pub fn lock(&self) -> MutexGuard<'_, Subscribers> {
        self.subscribers.lock()
    }
}

impl Subscribers {
    fn wake(&mut self, snapshot: &Snapshot<'_>) -> Result<(), StoreError> {
        let length = snapshot.get_chain_length()?;
        if length < self.polled_sequence {
            self.rewind();
        }
        while self.polled_sequence < length {
            let page_end = length.min(self.polled_sequence + RECEIPT_PAGE_SIZE);
            let changed = snapshot.list_changed_requests(self.polled_sequence + 1..=page_end)?;
            for sender in changed.keys().filter_map(|id| self.requests.get(id)) {
                sender.send_replace(());
            }
            let subscriptions: Vec<Arc<Subscription>> =
                self.people.iter().filter_map(Weak::upgrade).collect();
            for subscription in subscriptions {
                subscription.advance(snapshot, &changed, page_end)?;
            }
            self.polled_sequence = page_end;
        }
        self.polled_sequence = length;
        Ok(())
    }

    /// Makes every subscriber read again from the start, after a shared store was restored.
    fn rewind(&self) {
        self.requests.values().for_each(|sender| sender.send_replace(()));
        for subscription in self.people.iter().filter_map(Weak::upgrade) {
            subscription.cursor.send_replace(Cursor { after: 0, has_updates: true });
        }
    }
}

impl Subscription {
    /// Wakes the stream if a request in `changed` is in the history of the person or of anyone whom
    /// they represent. Otherwise it moves the cursor to `page_end` without waking the stream.
    fn advance(
        &self,
        snapshot: &Snapshot<'_>,
        changed: &BTreeMap<RequestId, i64>,
        page_end: i64,
    ) -> Result<(), StoreError> {
        let Cursor { after, has_updates } = *self.cursor.borrow();
        if has_updates {
            return Ok(());
        }
        let new_ids = changed.iter().filter(|(_, sequence)| **sequence > after).map(|(id, _)| *id);
        if let Some(owners) = (self.list_owners)()
            && !snapshot.rows().filter_by_history(&owners, new_ids)?.is_empty()
        {
            self.cursor.send_replace(Cursor { after, has_updates: true });
            return Ok(());
        }
        self.cursor.send_if_modified(|cursor| {
            cursor.after = after.max(page_end);
            false
        });
        Ok(())
    }
}
