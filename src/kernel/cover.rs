//! Cover: the period for which one person may answer another's requests.

use jiff::civil;
use jiff::tz::TimeZone;
use serde::{Deserialize, Deserializer, de};

use super::Timestamp;

/// An entry of a person's `covered_by`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cover {
    /// The id of the covering person.
    pub person: String,
    /// The inclusive start. Without one, the cover has already begun.
    from: Option<CoverTime>,
    /// The exclusive end. A date includes that whole day.
    until: CoverTime,
}

/// A bound of a [`Cover`], as a TOML date or datetime, or as a string of the same form.
#[derive(Clone, Copy, Debug)]
enum CoverTime {
    Instant(Timestamp),
    LocalDateTime(civil::DateTime),
    LocalDate(civil::Date),
}

impl Cover {
    /// Returns the period in which the cover is in force. Bounds without an offset are in
    /// `time_zone`.
    pub fn resolve_period(&self, time_zone: &TimeZone) -> std::ops::Range<Timestamp> {
        let until = match self.until {
            CoverTime::LocalDate(date) => CoverTime::LocalDate(date.tomorrow().unwrap_or(date)),
            until => until,
        };
        let start = self.from.map_or(Timestamp(i64::MIN), |from| from.resolve(time_zone));
        start..until.resolve(time_zone)
    }
}

impl CoverTime {
    fn parse(text: &str) -> Option<Self> {
        if let Ok(instant) = text.parse() {
            Some(Self::Instant(instant))
        } else if text.contains('[') {
            // The civil parsers would ignore a time zone annotation.
            None
        } else if text.contains(['T', 't', ' ']) {
            text.parse().ok().map(Self::LocalDateTime)
        } else {
            text.parse().ok().map(Self::LocalDate)
        }
    }

    /// A time outside the supported range, such as `9999-12-31`, is clamped to it.
    fn resolve(self, time_zone: &TimeZone) -> Timestamp {
        let local = match self {
            Self::Instant(instant) => return instant,
            Self::LocalDateTime(local) => local,
            Self::LocalDate(date) => date.into(),
        };
        let bound = if local.year() < 0 { jiff::Timestamp::MIN } else { jiff::Timestamp::MAX };
        time_zone.to_timestamp(local).unwrap_or(bound).into()
    }
}

impl<'de> Deserialize<'de> for CoverTime {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = match toml::Value::deserialize(deserializer)? {
            toml::Value::Datetime(datetime) => Self::parse(&datetime.to_string()),
            toml::Value::String(text) => Self::parse(text.trim()),
            _ => None,
        };
        time.ok_or_else(|| {
            de::Error::custom(
                "`from` and `until` must each be a date or a datetime, such as 2030-01-18, \
                 2030-01-18 17:00 or 2030-01-18T17:00:00Z",
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_period(bounds: &str) -> Result<[String; 2], toml::de::Error> {
        let cover: Cover = toml::from_str(&format!("person = 'cover'\n{bounds}"))?;
        let period = cover.resolve_period(&TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());
        Ok([period.start, period.end].map(|bound| bound.to_string()))
    }

    #[test]
    fn until_accepts_every_toml_form_with_or_without_quotes() {
        for (until, expected) in [
            ("2030-01-18", "2030-01-18T23:00:00.000Z"),
            ("2030-03-31", "2030-03-31T22:00:00.000Z"),
            ("2030-01-18 17:00", "2030-01-18T16:00:00.000Z"),
            ("2030-07-18T17:00:30", "2030-07-18T15:00:30.000Z"),
            ("2030-01-18T17:00:00Z", "2030-01-18T17:00:00.000Z"),
            ("2030-01-18 17:00:00.5-05:00", "2030-01-18T22:00:00.500Z"),
        ] {
            for text in [until.to_owned(), format!("'{until}'")] {
                assert_eq!(parse_period(&format!("until = {text}")).unwrap()[1], expected);
            }
        }
        assert!(parse_period("until = 9999-12-31").unwrap()[1].starts_with("9999-12-"));
    }

    #[test]
    fn equal_dates_cover_one_whole_day() {
        let period = parse_period("from = 2030-01-18\nuntil = 2030-01-18").unwrap();
        assert_eq!(period, ["2030-01-17T23:00:00.000Z", "2030-01-18T23:00:00.000Z"]);
    }

    #[test]
    fn a_missing_or_invalid_until_is_an_error() {
        for until in ["17:00:00", "1894708800", "'Friday'", "'2030-01-18T17:00[Asia/Tokyo]'"] {
            let error = parse_period(&format!("until = {until}")).unwrap_err();
            assert!(error.message().contains("a date or a datetime"), "{until}: {error}");
        }
        assert!(parse_period("").unwrap_err().message().contains("until"));
    }
}
