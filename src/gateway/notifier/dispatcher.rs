//! One pass over the outbox: it reads a snapshot, starts attempts, and then commits what is done.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Environment;
use super::queue::WebhookQueue;
use crate::gateway::config::ConfigSnapshot;
use crate::gateway::context::Context;
use crate::kernel::notification::{EventType, Notification, NotificationData, Phase};
use crate::kernel::{RequestId, Timestamp};
use crate::store::outbox::{OutboxHead, OutboxLease, Reminder};
use crate::store::{MaintenanceTransaction, Snapshot, Store, StoreError, StoredRequest};

type Result<T> = std::result::Result<T, StoreError>;

const LEASE_SECONDS: i64 = 3;
/// The lease is renewed when this much of it remains.
const RENEWAL_SECONDS: i64 = 1;
/// An undelivered notification is dropped at this age: three days.
const MAX_AGE_SECONDS: i64 = 3 * 86_400;
/// The minimum time between two commits that only delete delivered rows.
const DELETION_INTERVAL_MILLISECONDS: i64 = 50;
/// The maximum number of reminders that one pass moves to the outbox.
const REMINDER_PAGE_SIZE: usize = 64;

pub(super) struct Dispatcher {
    context: Arc<Context>,
    environment: Environment,
    /// Identifies this server in the lease.
    holder: i64,
    /// Whether the stored lease named this server in the last pass.
    is_holder: bool,
    /// The configuration that `queues` were built for.
    loaded: Option<ConfigSnapshot>,
    /// By webhook name. It is empty while this host's files are not those in force.
    queues: BTreeMap<String, WebhookQueue>,
    /// The earliest time of the next commit that only deletes delivered rows.
    next_deletion_time: Timestamp,
}

/// A due reminder, with its notification unless it is obsolete.
type DueReminder = (Reminder, Option<Notification>);

impl Dispatcher {
    pub fn new(context: Arc<Context>, environment: Environment) -> Self {
        Self {
            context,
            environment,
            holder: fastrand::i64(..),
            is_holder: false,
            loaded: None,
            queues: BTreeMap::new(),
            next_deletion_time: Timestamp::default(),
        }
    }

    /// Whether there is a webhook that this host may deliver to.
    pub fn is_enabled(&self) -> bool {
        !self.queues.is_empty()
    }

    pub fn has_outdated_config(&self) -> bool {
        self.loaded.as_ref().is_none_or(|loaded| !loaded.is_same(&self.context.config.get_last()))
    }

    /// Keeps the queue of each unchanged webhook. A changed one starts again without backoff.
    fn apply_config(&mut self) {
        let (loaded, mut previous) =
            (self.context.config.get_last(), std::mem::take(&mut self.queues));
        for webhook in loaded.config.webhooks.iter().filter(|_| loaded.mismatch.is_none()) {
            let queue =
                previous.remove(webhook.name()).filter(|queue| *queue.webhook() == **webhook);
            let queue = queue.unwrap_or_else(|| WebhookQueue::new(webhook, &self.environment));
            self.queues.insert(webhook.name().to_owned(), queue);
        }
        previous.values_mut().for_each(WebhookQueue::reset);
        self.loaded = Some(loaded);
    }

    /// Applies the results of the attempts that have ended. Returns whether others are in flight.
    pub fn collect_results(&mut self) -> bool {
        let now = self.context.now();
        self.queues.values_mut().for_each(|queue| queue.collect_results(now));
        self.queues.values().any(WebhookQueue::has_attempts_in_flight)
    }

    /// Returns the time of the next timer-driven pass.
    pub fn run_pass(&mut self, store: &mut Store) -> Result<Option<Timestamp>> {
        if self.has_outdated_config() {
            self.apply_config();
        }
        if !self.is_enabled() {
            return Ok(None);
        }
        self.collect_results();
        let (snapshot, now) = (store.read()?, self.context.now());
        let ((lease, reminder_time), heads) =
            (snapshot.read_outbox_schedule()?, snapshot.list_outbox_heads()?);
        self.is_holder = lease.is_some_and(|lease| lease.holder == self.holder);
        if !self.is_holder {
            self.queues.values_mut().for_each(WebhookQueue::reset);
        }
        let has_due_reminder = reminder_time.is_some_and(|time| time <= now);
        if !has_due_reminder && !heads.iter().any(|head| self.has_work(head, now)) {
            return Ok(reminder_time);
        }
        let lease_end = match lease.filter(|lease| now < lease.until) {
            Some(lease) if self.is_holder => lease.until,
            // A clock that was ahead must not block deliveries until that time.
            Some(lease) if lease.until <= now.plus_seconds(2 * LEASE_SECONDS) => {
                return Ok(Some(lease.until));
            }
            _ => {
                drop(snapshot);
                self.acquire_lease(store, lease)?;
                return Ok(Some(now));
            }
        };

        let renewal_time = lease_end.plus_seconds(-RENEWAL_SECONDS);
        let mut next_times = vec![reminder_time, Some(renewal_time)];
        for head in &heads {
            if let Some(queue) = self.queues.get_mut(&head.webhook) {
                queue.load(&snapshot, head, compute_cutoff(now))?;
                next_times.push(queue.start_attempts(&snapshot, now)?);
            }
        }
        let reminders =
            if has_due_reminder { self.list_due_reminders(&snapshot, now)? } else { Vec::new() };
        drop(snapshot);

        let has_finished_rows =
            self.queues.values().any(|queue| !queue.finished_numbers.is_empty());
        next_times.push(has_finished_rows.then_some(self.next_deletion_time));
        let needs_commit = has_due_reminder
            || now >= renewal_time
            || has_finished_rows && now >= self.next_deletion_time
            || heads
                .iter()
                .any(|head| has_expired_rows(head, now) || self.is_drop_report_due(head));
        if needs_commit {
            self.commit(store, &reminders)?;
            return Ok(Some(now));
        }
        Ok(next_times.into_iter().flatten().min())
    }

    /// The rows of a webhook that is not configured stay until they are too old, in case it returns.
    fn has_work(&self, head: &OutboxHead, now: Timestamp) -> bool {
        let has_rows = head.oldest_time.is_some() || head.unreported.is_some();
        has_rows && self.queues.contains_key(&head.webhook) || has_expired_rows(head, now)
    }

    fn is_drop_report_due(&self, head: &OutboxHead) -> bool {
        head.unreported.is_some()
            && self.queues.get(&head.webhook).is_some_and(WebhookQueue::accepts_drop_report)
    }

    fn list_due_reminders(
        &self,
        snapshot: &Snapshot<'_>,
        now: Timestamp,
    ) -> Result<Vec<DueReminder>> {
        let config = self.context.config.get_last().config;
        let add_notification = |reminder: Reminder| {
            let request = load_pending_request(snapshot, reminder.request, now)?;
            let Some(request) = request.filter(|_| self.queues.contains_key(&reminder.webhook))
            else {
                return Ok((reminder, None));
            };
            let reviewers = snapshot.list_reviewer_ids(&request)?;
            let notification = Notification::for_request(
                reminder.event,
                &request,
                reviewers,
                &config.directory,
                now,
            );
            Ok((reminder, Some(notification)))
        };
        snapshot
            .list_due_reminders(now, REMINDER_PAGE_SIZE)?
            .into_iter()
            .map(add_notification)
            .collect()
    }

    /// Takes the lease, unless it has changed since it was read as `expected`.
    fn acquire_lease(&self, store: &mut Store, expected: Option<OutboxLease>) -> Result<()> {
        let transaction = store.begin_maintenance()?;
        if transaction.read_outbox_lease()? != expected {
            return Ok(());
        }
        self.extend_lease(&transaction)?;
        transaction.commit()
    }

    fn extend_lease(&self, transaction: &MaintenanceTransaction<'_>) -> Result<()> {
        let until = self.context.now().plus_seconds(LEASE_SECONDS);
        transaction.set_outbox_lease(Some(OutboxLease { holder: self.holder, until }))
    }

    /// Takes the write lock and deletes the finished rows. Returns `None` if the lease is no longer
    /// this server's.
    fn begin_as_holder<'a>(
        &self,
        store: &'a mut Store,
    ) -> Result<Option<MaintenanceTransaction<'a>>> {
        let transaction = store.begin_maintenance()?;
        if transaction.read_outbox_lease()?.is_none_or(|lease| lease.holder != self.holder) {
            return Ok(None);
        }
        for (webhook, queue) in &self.queues {
            for number in &queue.finished_numbers {
                transaction.delete_notification(webhook, *number)?;
            }
        }
        Ok(Some(transaction))
    }

    /// Deletes the finished rows, drops and reports old ones, moves `reminders` to the outbox, and
    /// renews the lease.
    fn commit(&mut self, store: &mut Store, reminders: &[DueReminder]) -> Result<()> {
        let Some(transaction) = self.begin_as_holder(store)? else { return Ok(()) };
        let now = self.context.now();
        for head in transaction.list_outbox_heads()? {
            if has_expired_rows(&head, now) {
                transaction.drop_notifications(&head, compute_cutoff(now))?;
            } else if let Some(range) = head.unreported.filter(|_| self.is_drop_report_due(&head)) {
                let data = NotificationData::Dropped(range);
                let notification = Notification { event: EventType::Dropped, timestamp: now, data };
                transaction.mark_drops_reported(&head.webhook)?;
                transaction.apply(|unit| unit.add_notification(&head.webhook, &notification))?;
            }
        }
        reminders.iter().try_for_each(|(reminder, _)| transaction.delete_reminder(reminder))?;
        transaction.apply(|unit| {
            for (reminder, notification) in reminders {
                notification
                    .iter()
                    .try_for_each(|it| unit.add_notification(&reminder.webhook, it))?;
            }
            Ok(())
        })?;
        self.extend_lease(&transaction)?;
        transaction.commit()?;
        self.queues.values_mut().for_each(|queue| queue.finished_numbers.clear());
        self.next_deletion_time = Timestamp(now.0.saturating_add(DELETION_INTERVAL_MILLISECONDS));
        Ok(())
    }

    /// Deletes the finished rows, and lets another server take over at once.
    pub fn release_lease(&self, store: &mut Store) -> Result<()> {
        if self.is_holder
            && let Some(transaction) = self.begin_as_holder(store)?
        {
            transaction.set_outbox_lease(None)?;
            transaction.commit()?;
        }
        Ok(())
    }
}

/// The time by which a notification must have been created to be too old at `now`.
fn compute_cutoff(now: Timestamp) -> Timestamp {
    now.plus_seconds(-MAX_AGE_SECONDS)
}

fn has_expired_rows(head: &OutboxHead, now: Timestamp) -> bool {
    head.oldest_time.is_some_and(|time| time <= compute_cutoff(now))
}

/// Returns request `id` if it is pending and not overdue. The sweeper reports a corrupt one.
pub(super) fn load_pending_request(
    snapshot: &Snapshot<'_>,
    id: RequestId,
    now: Timestamp,
) -> Result<Option<StoredRequest>> {
    let request = match snapshot.rows().get_request(id) {
        Err(StoreError::CorruptRequest { .. }) => None,
        result => result?,
    };
    Ok(request
        .filter(|request| Phase::from_request(request).is_pending() && now < request.deadline))
}
