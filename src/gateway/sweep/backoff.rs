//! Schedules the probes of deferred and unknown requests, so that they do not overload a system.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use crate::gateway::messages::ProbeGuard;
use crate::kernel::{RequestId, Timestamp};

/// The maximum interval between two routine probes of one request at an external system.
const MAX_INTERVAL_SECONDS: i64 = 30;
/// The maximum number of probes that are queued or in flight for one connector.
const MAX_PROBES_PER_CONNECTOR: usize = 1024;

#[derive(Default)]
pub(super) struct ProbeSchedule {
    requests: HashMap<RequestId, RequestSchedule>,
    /// Each probe in flight holds a clone of its connector's value.
    connectors: BTreeMap<String, Arc<()>>,
    visit_count: u64,
}

#[derive(Default)]
struct RequestSchedule {
    /// When its external system was last probed, and the current interval in seconds.
    backoff: Option<(Timestamp, i64)>,
    /// Whether its policy reads the time. If so, it is also due when a minute starts.
    depends_on_time: bool,
    /// The value of `visit_count` when it was last examined.
    last_visit: u64,
    in_flight: Weak<()>,
}

impl RequestSchedule {
    /// When a probe is due that follows the one at `last` by `interval_seconds`.
    fn compute_due_time(&self, last: Timestamp, interval_seconds: i64) -> Timestamp {
        let due_time = last.plus_seconds(interval_seconds);
        if self.depends_on_time { due_time.min(last.next_minute()) } else { due_time }
    }
}

impl ProbeSchedule {
    pub fn set_depends_on_time(&mut self, id: RequestId, depends_on_time: bool) {
        self.requests.entry(id).or_default().depends_on_time = depends_on_time;
    }

    /// Removes every request for which `is_open` returns false.
    pub fn retain(&mut self, is_open: impl Fn(&RequestId) -> bool) {
        self.requests.retain(|id, _| is_open(id));
    }

    /// Makes every request due.
    pub fn reset_backoff(&mut self) {
        self.requests.values_mut().for_each(|schedule| schedule.backoff = None);
    }

    /// Whether request `id` has no probe in flight, and was last probed at least its interval ago.
    /// The interval is capped at `max_interval_seconds`, if that is given.
    pub fn is_due(&self, id: RequestId, now: Timestamp, max_interval_seconds: Option<i64>) -> bool {
        let Some(schedule) = self.requests.get(&id) else { return true };
        let has_elapsed = |(last, interval): (Timestamp, i64)| {
            let interval = interval.min(max_interval_seconds.unwrap_or(interval));
            // If `now` is before the last probe, the clock has been set back.
            now < last || now >= schedule.compute_due_time(last, interval)
        };
        schedule.in_flight.strong_count() == 0 && schedule.backoff.is_none_or(has_elapsed)
    }

    /// Returns when the next request is due. One that has not been probed is examined every second.
    pub fn find_next_due_time(&self, now: Timestamp) -> Option<Timestamp> {
        let due_times = self.requests.values().map(|schedule| {
            let due_time =
                schedule.backoff.map(|(last, interval)| schedule.compute_due_time(last, interval));
            due_time.filter(|time| *time > now).unwrap_or(now.plus_seconds(1))
        });
        due_times.min()
    }

    /// Returns a key that sorts the least recently examined request first.
    pub fn get_last_visit(&self, id: RequestId) -> u64 {
        self.requests.get(&id).map_or(0, |schedule| schedule.last_visit)
    }

    pub fn record_visit(&mut self, id: RequestId) {
        self.visit_count += 1;
        self.requests.entry(id).or_default().last_visit = self.visit_count;
    }

    /// Doubles the interval of request `id`, counted from `now`.
    pub fn back_off(&mut self, id: RequestId, now: Timestamp) {
        let backoff = &mut self.requests.entry(id).or_default().backoff;
        *backoff = Some((
            now,
            backoff.map_or(1, |(_, interval)| (interval * 2).min(MAX_INTERVAL_SECONDS)),
        ));
    }

    /// Restarts the current interval of request `id` at `now`.
    pub fn restart_interval(&mut self, id: RequestId, now: Timestamp) {
        let backoff = &mut self.requests.entry(id).or_default().backoff;
        *backoff = Some((now, backoff.map_or(1, |(_, interval)| interval)));
    }

    /// Whether `connector` has as many probes in flight as routine sweeps may start.
    pub fn is_saturated(&self, connector: &str) -> bool {
        self.connectors
            .get(connector)
            .is_some_and(|count| Arc::strong_count(count) > MAX_PROBES_PER_CONNECTOR)
    }

    /// Marks a probe of request `id` as in flight until the result is dropped.
    pub fn start_probe(&mut self, id: RequestId, connector: &str) -> ProbeGuard {
        let in_flight = Arc::new(());
        self.requests.entry(id).or_default().in_flight = Arc::downgrade(&in_flight);
        ProbeGuard {
            _request: in_flight,
            _connector: self.connectors.entry(connector.to_owned()).or_default().clone(),
        }
    }
}
