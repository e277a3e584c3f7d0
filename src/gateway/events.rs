//! Lets a client wait for status changes: of one request, or of all the requests that a person sees.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use tokio::sync::watch;

use super::access::Viewer;
use super::client::Client;
use super::cursor::{decode_cursor, encode_cursor};
use super::error::{Error, JobError};
use super::feed::{Cursor, RECEIPT_PAGE_SIZE, Subscription};
use super::local::Local;
use super::pending::Pending;
use super::readers::ReadKind;
use crate::kernel::{Outcome, RequestId, Status};

/// A stream of the status changes of one person's requests.
pub struct Events {
    client: Local,
    subscription: Arc<Subscription>,
    /// The cursor that resumes from where this stream began.
    pub start: String,
}

/// A request that has changed, with its current status.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusEvent {
    /// The cursor that resumes after this event.
    #[serde(skip)]
    pub cursor: String,
    /// The request.
    pub request_id: RequestId,
    /// Its current status.
    pub status: Status,
    /// Whether it waits for this person's answer.
    pub answerable: bool,
}

impl Events {
    /// Waits until there may be something to [`read`](Self::read). It is cancel-safe.
    pub async fn wait_until_ready(&self) {
        drop(self.subscription.cursor.subscribe().wait_for(|cursor| cursor.has_updates).await);
    }

    /// Returns the next requests that have changed, each once, in the order of their last changes.
    pub fn read(&self) -> Pending<Vec<StatusEvent>> {
        let (subscription, client) = (self.subscription.clone(), self.client.clone());
        self.client.run_query(move |queries, _| {
            let (snapshot, viewer, after) =
                (queries.snapshot, &queries.viewer, subscription.cursor.borrow().after);
            let length = snapshot.get_chain_length()?;
            let page_end = length.min(after + RECEIPT_PAGE_SIZE).max(after);
            let mut events = BTreeMap::new();
            let changed = snapshot.list_changed_requests(after + 1..=page_end)?;
            let owners = viewer.list_queue_owners();
            let ids = snapshot.rows().filter_by_history(&owners, changed.keys().copied())?;
            for id in snapshot.prefetch_each(&ids) {
                let sequence = changed.get(&id).copied().unwrap_or(page_end);
                let authorized =
                    match queries.load_authorized(id, |request| viewer.needs_intent(request)) {
                        Err(JobError::Refused(_)) => continue,
                        result => result?,
                    };
                // Skip a change that a later page supersedes, and an arrival that is about to be decided.
                let request = &authorized.request;
                let is_undecided =
                    request.status() == Status::Running && request.decision().is_none();
                if is_undecided
                    || request.receipt_sequences.last().is_some_and(|last| *last > page_end)
                {
                    continue;
                }
                let event = StatusEvent {
                    cursor: encode_cursor(&viewer.config.keys, &client.caller.id, sequence, 0),
                    request_id: id,
                    status: authorized.request.status(),
                    answerable: authorized.permissions.acknowledge,
                };
                events.insert(sequence, event);
            }
            // A concurrent poll may have passed receipts that are newer than this snapshot.
            let subscribers = client.handle.feed.lock();
            let has_updates = page_end < length.max(subscribers.polled_sequence);
            subscription.cursor.send_replace(Cursor { after: page_end, has_updates });
            Ok(events.into_values().collect())
        })
    }
}

impl Local {
    /// Subscribes to this person's events, from now or after `cursor`. A cursor that is not theirs,
    /// or that a restored workspace has not reached, starts from the beginning, so nothing is missed.
    pub(crate) fn subscribe_to_events(&self, cursor: Option<String>) -> Pending<Events> {
        let client = self.clone();
        self.handle.query(ReadKind::Lookup, move |handle, store| {
            let config = handle.context.config.load().config;
            Viewer::new(&config, &client.caller, handle.context.now())?;
            let (context, caller) = (handle.context.clone(), client.caller.clone());
            let list_owners = Box::new(move || {
                let config = context.config.get_last().config;
                Some(Viewer::new(&config, &caller, context.now()).ok()?.list_queue_owners())
            });
            let mut subscribers = handle.feed.begin_subscription(store)?;
            let (length, person) = (store.read()?.get_chain_length()?, &*client.caller.id);
            let after = cursor.map_or(length, |cursor| {
                decode_cursor(&config.keys, person, &cursor)
                    .filter(|after| *after <= length)
                    .unwrap_or(0)
            });
            let cursor = watch::Sender::new(Cursor { after, has_updates: after < length });
            let subscription = Arc::new(Subscription { list_owners, cursor });
            subscribers.people.push(Arc::downgrade(&subscription));
            // The random salt hides whether anything was committed between two subscriptions.
            let start = encode_cursor(&config.keys, person, after, fastrand::u64(..));
            Ok(Events { client, subscription, start })
        })
    }

    /// Returns the result of one of the caller's requests once its status differs from that of
    /// `previous`. An edit is followed to its replacement. It is cancel-safe.
    pub(crate) async fn wait_for_status_change(
        &self,
        previous: &Outcome,
    ) -> Result<Outcome, Error> {
        let mut watched_id = previous.latest().request_id;
        loop {
            let subscribed = self.handle.query(ReadKind::Lookup, move |handle, store| {
                Ok(handle
                    .feed
                    .begin_subscription(store)?
                    .requests
                    .entry(watched_id)
                    .or_default()
                    .subscribe())
            });
            let mut changes = subscribed.await?;
            let outcome = self.status(previous.request_id).await?;
            let latest = outcome.latest();
            if latest.status != previous.latest().status {
                return Ok(outcome);
            }
            if std::mem::replace(&mut watched_id, latest.request_id) == watched_id {
                changes.changed().await.map_err(|_| Error::Stopped)?;
            }
        }
    }
}
