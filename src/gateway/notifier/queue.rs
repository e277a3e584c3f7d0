//! One webhook's undelivered notifications in memory, and the schedule of their attempts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::Environment;
use super::dispatcher::load_pending_request;
use super::metrics::{Labels, build_labels};
use crate::connector::webhook::{DeliveryError, Message, Webhook, WebhookSender};
use crate::kernel::{RequestId, Timestamp};
use crate::store::outbox::{OUTBOX_CAPACITY, OutboxHead};
use crate::store::{Snapshot, StoreError};

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_RETRY_DELAY: Duration = Duration::from_mins(5);
/// How long a failed attempt still counts as in flight. This bounds the rate of attempts on a
/// receiver that refuses connections.
const FAILURE_COOLDOWN: Duration = Duration::from_millis(250);

/// The number of a notification, and the result of an attempt to deliver it.
type AttemptResult = (i64, Result<(), DeliveryError>);

struct Entry {
    message: Arc<Message>,
    failure_count: u32,
    /// Its key in `schedule`, unless it is in flight.
    due: Timestamp,
}

pub(super) struct WebhookQueue {
    environment: Environment,
    sender: Arc<WebhookSender>,
    labels: Labels,
    /// By number.
    entries: BTreeMap<i64, Entry>,
    /// The due time and the number of each entry that is not in flight. First attempts come first.
    schedule: BTreeSet<(Timestamp, i64)>,
    /// The request of each attempt in flight, by number.
    in_flight: BTreeMap<i64, Option<RequestId>>,
    results: (mpsc::Sender<AttemptResult>, mpsc::Receiver<AttemptResult>),
    /// The greatest number that has been loaded.
    loaded_number: i64,
    /// The rows that are delivered or obsolete, and not yet deleted.
    pub finished_numbers: Vec<i64>,
    paused_until: Timestamp,
    /// The cause of the latest attempt's failure, so that a persistent failure is logged once.
    last_error: Option<String>,
    /// The [`OutboxHead::dropped_count`] that has been logged.
    logged_drop_count: Option<i64>,
}

impl WebhookQueue {
    pub fn new(webhook: &Arc<Webhook>, environment: &Environment) -> Self {
        let sender = WebhookSender::new(webhook.clone(), environment.workspace.clone());
        let (early_sender, labels) = (sender.clone(), build_labels(webhook.name()));
        // The error is ignored here, because the first delivery attempt reports it again.
        environment.runtime.spawn_blocking(move || drop(early_sender.prepare_transport()));
        let metrics = &environment.metrics;
        for counters in [&metrics.deliveries, &metrics.failures, &metrics.dropped] {
            drop(counters.get_or_create(&labels));
        }
        metrics.backlog.get_or_create(&labels).set(0);
        Self {
            environment: environment.clone(),
            sender,
            labels,
            entries: BTreeMap::new(),
            schedule: BTreeSet::new(),
            in_flight: BTreeMap::new(),
            results: mpsc::channel(),
            loaded_number: 0,
            finished_numbers: Vec::new(),
            paused_until: Timestamp::default(),
            last_error: None,
            logged_drop_count: None,
        }
    }

    pub fn webhook(&self) -> &Webhook {
        &self.sender.webhook
    }

    pub fn has_attempts_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// Whether to send `outbox.dropped` now. While the receiver is unavailable or has a large
    /// backlog, that notification would only evict another.
    pub fn accepts_drop_report(&self) -> bool {
        let is_short =
            i64::try_from(self.entries.len()).is_ok_and(|count| count < OUTBOX_CAPACITY / 2);
        self.entries.is_empty() || self.last_error.is_none() && is_short
    }

    /// Discards every row and every attempt in flight, since another server may now deliver them.
    pub fn reset(&mut self) {
        if std::mem::take(&mut self.loaded_number) > 0 {
            self.entries.clear();
            self.schedule.clear();
            self.in_flight.clear();
            self.finished_numbers.clear();
            self.results = mpsc::channel();
            self.update_backlog_gauge();
        }
        self.logged_drop_count = None;
    }

    /// Loads the new rows of `head`, and discards those that were dropped or that were created by
    /// `cutoff`.
    pub fn load(
        &mut self,
        snapshot: &Snapshot<'_>,
        head: &OutboxHead,
        cutoff: Timestamp,
    ) -> Result<(), StoreError> {
        if head.last_number > self.loaded_number {
            for (number, body) in
                snapshot.list_notifications(&head.webhook, self.loaded_number, cutoff)?
            {
                let message = Message::parse(&head.webhook, number, body);
                if message.is_none() {
                    tracing::error!(event = "notification-corrupt", webhook = head.webhook, number);
                }
                match message.filter(|message| self.webhook().includes(&message.notification)) {
                    Some(message) => {
                        let due = Timestamp(i64::MIN);
                        self.entries.insert(
                            number,
                            Entry { message: message.into(), failure_count: 0, due },
                        );
                        self.schedule.insert((due, number));
                    }
                    None => self.finished_numbers.push(number),
                }
            }
            self.loaded_number = head.last_number;
        }
        while let Some(first) = self.entries.first_entry()
            && (*first.key() <= head.last_number - OUTBOX_CAPACITY
                || first.get().message.notification.timestamp <= cutoff)
        {
            let (number, entry) = first.remove_entry();
            self.schedule.remove(&(entry.due, number));
        }
        self.log_drops(head);
        self.update_backlog_gauge();
        Ok(())
    }

    fn log_drops(&mut self, head: &OutboxHead) {
        let reported_count = head.dropped_count - head.unreported.map_or(0, |range| range.count);
        let logged_count = self.logged_drop_count.replace(head.dropped_count);
        let count = head.dropped_count - logged_count.unwrap_or(reported_count);
        if count > 0 {
            let until = head.unreported.map(|range| tracing::field::display(range.until));
            tracing::error!(event = "notifications-dropped", webhook = head.webhook, count, until);
            self.environment
                .metrics
                .dropped
                .get_or_create(&self.labels)
                .inc_by(count.cast_unsigned());
        }
    }

    fn update_backlog_gauge(&self) {
        let count = self.entries.len().try_into().unwrap_or(i64::MAX);
        self.environment.metrics.backlog.get_or_create(&self.labels).set(count);
    }

    /// Applies the results of the attempts that have ended.
    pub fn collect_results(&mut self, now: Timestamp) {
        while let Ok((number, result)) = self.results.1.try_recv() {
            let request_id = self.in_flight.remove(&number).flatten();
            let metrics = &self.environment.metrics;
            let Err(DeliveryError { cause, pause }) = result else {
                metrics.deliveries.get_or_create(&self.labels).inc();
                if self.last_error.take().is_some() {
                    tracing::info!(event = "webhook-recovered", webhook = self.webhook().name());
                }
                self.finish(number);
                continue;
            };
            metrics.failures.get_or_create(&self.labels).inc();
            if self.last_error.as_ref() != Some(&cause) {
                let (webhook, request_id) =
                    (self.webhook().name(), request_id.map(tracing::field::display));
                tracing::warn!(event = "webhook-failed", webhook, request_id, error = cause);
            }
            self.last_error = Some(cause);
            self.paused_until = self.paused_until.max(add_duration(now, pause.unwrap_or_default()));
            if let Some(entry) = self.entries.get_mut(&number) {
                entry.due = add_duration(now, compute_retry_delay(entry.failure_count));
                entry.failure_count = entry.failure_count.saturating_add(1);
                self.schedule.insert((entry.due, number));
            }
        }
    }

    fn finish(&mut self, number: i64) {
        self.entries.remove(&number);
        self.finished_numbers.push(number);
        self.update_backlog_gauge();
    }

    /// Starts the attempts that are due. Returns the time of the next one, unless that must wait for
    /// an attempt in flight.
    pub fn start_attempts(
        &mut self,
        snapshot: &Snapshot<'_>,
        now: Timestamp,
    ) -> Result<Option<Timestamp>, StoreError> {
        if now < self.paused_until {
            return Ok(Some(self.paused_until));
        }
        let mut start = (Timestamp(i64::MIN), i64::MIN);
        while self.in_flight.len() < self.webhook().max_concurrency()
            && let Some(&(due, number)) = self.schedule.range(start..).next()
        {
            if due > now {
                return Ok(Some(due));
            }
            start = (due, number + 1);
            let Some(message) = self.entries.get(&number).map(|entry| entry.message.clone()) else {
                continue;
            };
            let request_id = message.notification.request().map(|request| request.request_id);
            // One request's notifications are sent one at a time, so that they arrive in order.
            if self.in_flight.values().any(|other| *other == request_id) {
                continue;
            }
            let is_obsolete = match request_id.filter(|_| message.notification.event.is_reminder())
            {
                Some(id) => load_pending_request(snapshot, id, now)?.is_none(),
                None => false,
            };
            self.schedule.remove(&(due, number));
            if is_obsolete {
                self.finish(number);
            } else {
                self.in_flight.insert(number, request_id);
                self.spawn_attempt(number, message);
            }
        }
        Ok(None)
    }

    fn spawn_attempt(&self, number: i64, message: Arc<Message>) {
        let (sender, results) = (self.sender.clone(), self.results.0.clone());
        let completions = self.environment.completions.clone();
        self.environment.runtime.spawn(async move {
            let result = sender.send(message).await;
            if result.as_ref().is_err_and(|error| error.pause.is_none()) {
                tokio::time::sleep(FAILURE_COOLDOWN).await;
            }
            drop(results.send((number, result)));
            completions.notify_one();
        });
    }
}

fn add_duration(time: Timestamp, duration: Duration) -> Timestamp {
    Timestamp(time.0.saturating_add(duration.as_millis().try_into().unwrap_or(i64::MAX)))
}

/// Doubles with each of the `failure_count` earlier failures, and has a jitter of up to a half.
fn compute_retry_delay(failure_count: u32) -> Duration {
    let delay = FIRST_RETRY_DELAY.saturating_mul(2_u32.saturating_pow(failure_count));
    delay.min(MAX_RETRY_DELAY).mul_f64(1.0 - fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_retry_is_within_five_seconds_and_later_ones_are_bounded() {
        assert!(compute_retry_delay(0) + FAILURE_COOLDOWN < Duration::from_secs(5));
        for failure_count in [8, 31, 32, u32::MAX] {
            assert!(
                (MAX_RETRY_DELAY / 2..=MAX_RETRY_DELAY)
                    .contains(&compute_retry_delay(failure_count))
            );
        }
    }
}
