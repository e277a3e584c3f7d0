//! The database server's time, continued between two queries with this host's uptime.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use crate::kernel::Timestamp;

/// Reads a clock that cannot be set, and that keeps running while the machine is suspended.
pub(super) fn read_uptime() -> Duration {
    #[cfg(target_os = "linux")]
    let clock = ClockId::CLOCK_BOOTTIME;
    #[cfg(not(target_os = "linux"))]
    let clock = ClockId::CLOCK_MONOTONIC;
    clock_gettime(clock).map_or_default(Duration::from)
}

#[derive(Default)]
pub(super) struct ServerClock {
    /// The server's time minus the uptime, in milliseconds.
    offset: Option<i64>,
}

impl ServerClock {
    /// Records that the server read `time` between the uptimes `sent` and `received`. The estimate
    /// is an upper bound, so that a lease ends here no later than for the other hosts.
    pub fn add_sample(&mut self, time: Timestamp, sent: Duration, received: Duration) {
        let [min, max] =
            [received, sent].map(|uptime| time.0.saturating_sub(to_milliseconds(uptime)));
        self.offset =
            Some(self.offset.filter(|offset| (min..=max).contains(offset)).unwrap_or(max));
    }

    /// Returns `None` before the first sample.
    pub fn estimate_time(&self, uptime: Duration) -> Option<Timestamp> {
        Some(Timestamp(self.offset?.saturating_add(to_milliseconds(uptime))))
    }
}

fn to_milliseconds(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_sample_keeps_the_estimate_and_a_step_replaces_it() {
        let (mut clock, at) = (ServerClock::default(), Duration::from_millis);
        clock.add_sample(Timestamp(5001), at(0), at(2));
        assert_eq!(clock.estimate_time(at(100)), Some(Timestamp(5101)));
        clock.add_sample(Timestamp(8000), at(1000), at(3001));
        assert_eq!(clock.estimate_time(at(4000)), Some(Timestamp(9001)));
        clock.add_sample(Timestamp(100), at(5000), at(5002));
        assert_eq!(clock.estimate_time(at(5002)), Some(Timestamp(102)));
    }
}
