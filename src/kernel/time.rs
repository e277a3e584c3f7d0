//! The timestamp type. The kernel never reads a clock, so callers pass the time in.

use std::fmt;

use jiff::fmt::temporal::DateTimePrinter;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Milliseconds since the Unix epoch. In JSON it is RFC 3339 text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// The instant `seconds` later, or earlier if negative.
    #[must_use]
    pub(crate) fn plus_seconds(self, seconds: i64) -> Self {
        Self(self.0.saturating_add(seconds.saturating_mul(1000)))
    }

    /// The start of the next minute. Policy's `context.local_time` changes only at such an instant.
    #[must_use]
    pub(crate) fn next_minute(self) -> Self {
        Self(self.0.saturating_sub(self.0.rem_euclid(60_000))).plus_seconds(60)
    }

    /// Converts it to `time_zone`. An instant outside the calendar's range is clamped to it.
    pub(crate) fn to_zoned(self, time_zone: &jiff::tz::TimeZone) -> jiff::ZonedDateTime {
        let bound = if self.0 < 0 { jiff::Timestamp::MIN } else { jiff::Timestamp::MAX };
        jiff::Timestamp::from_millisecond(self.0)
            .unwrap_or(bound)
            .to_zoned_datetime(time_zone.clone())
    }

    /// Whole seconds from `earlier` to this instant.
    pub(crate) fn seconds_since(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0).div_euclid(1000)
    }
}

impl From<jiff::Timestamp> for Timestamp {
    fn from(time: jiff::Timestamp) -> Self {
        Self(time.as_millisecond())
    }
}

impl Timestamp {
    /// Formats the timestamp as RFC 3339 in UTC, with milliseconds.
    fn to_rfc3339(self) -> String {
        const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(3));
        match jiff::Timestamp::from_millisecond(self.0) {
            Ok(time) => PRINTER.timestamp_to_string(&time),
            Err(_) => format!("{} ms", self.0),
        }
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_rfc3339())
    }
}

impl std::str::FromStr for Timestamp {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, jiff::Error> {
        text.parse::<jiff::Timestamp>().map(Self::from)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match serializer.is_human_readable() {
            true => serializer.serialize_str(&self.to_rfc3339()),
            false => serializer.serialize_bytes(&self.0.to_be_bytes()),
        }
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        super::codec::deserialize_text_or_bytes(deserializer, |bytes| {
            Self(i64::from_be_bytes(bytes))
        })
    }
}
