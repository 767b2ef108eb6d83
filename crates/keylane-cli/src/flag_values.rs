//! Parsers for the values of flags that several tools share.

use std::time::Duration;

use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp, Zoned};

use crate::error::{Error, Result};

/// One `NAME=VALUE`, as `--property` and `--config` take.
#[derive(Clone)]
pub(crate) struct Property {
    pub(crate) name: String,
    pub(crate) value: String,
}

impl std::str::FromStr for Property {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
        Ok(Self { name: name.trim().to_owned(), value: value.to_owned() })
    }
}

impl Property {
    pub(crate) fn parse_boolean(&self) -> Result<bool> {
        let invalid = || Error::usage(format_args!("{} must be true or false, not {:?}", self.name, self.value));
        self.value.trim().to_ascii_lowercase().parse().map_err(|_| invalid())
    }

    /// Returns the error for a name that is not among `known_names`.
    pub(crate) fn make_unknown_error(&self, known_names: &str) -> Error {
        Error::usage(format_args!(
            "unknown property {:?}; try one of {known_names}; a Kafka setting goes after -X",
            self.name
        ))
    }
}

/// Parses a duration such as `90s`, `2h 30m`, `7d` or ISO 8601's `P1DT2H`.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let span = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    span.and_then(Duration::try_from).map_err(|_| "expected a duration such as 90s, 2h, 7d or PT1H30M")
}

/// Parses a date and time to milliseconds since the Unix epoch. As in Kafka's tools, the default zone is UTC.
pub(crate) fn parse_datetime_ms(text: &str) -> Result<i64, String> {
    let make_format_error =
        |_| "expected a time such as 2026-05-01T12:00:00.000, with an optional zone: Z, +02:00 or [Europe/Berlin]";
    let pieces = Pieces::parse(text).map_err(make_format_error)?;
    let timestamp = if pieces.time_zone_annotation().is_some() {
        text.parse::<Zoned>().map(|zoned| zoned.timestamp())
    } else if pieces.offset().is_some() {
        text.parse::<Timestamp>()
    } else {
        TimeZone::UTC.to_timestamp(pieces.date().to_datetime(pieces.time().unwrap_or_default()))
    };
    timestamp.map(Timestamp::as_millisecond).map_err(|error| error.to_string())
}

/// Parses a duration, and returns the time that long ago in milliseconds since the Unix epoch.
pub(crate) fn parse_age_ms(text: &str) -> Result<i64, &'static str> {
    let age_ms = i64::try_from(parse_duration(text)?.as_millis()).unwrap_or(i64::MAX);
    Ok(Timestamp::now().as_millisecond().saturating_sub(age_ms))
}

/// Accepts the format of [`parse_datetime_ms`] or of [`parse_age_ms`].
pub(crate) fn parse_time_ms(text: &str) -> Result<i64, String> {
    parse_age_ms(text)
        .or_else(|_| parse_datetime_ms(text))
        .map_err(|error| format!("{error}; or give an age such as 2h"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_zone_is_applied_or_rejected() {
        for text in
            ["1970-01-02T01:00[Europe/Berlin]", "1970-01-02T01:00+01:00[Europe/Berlin]", "1970-01-02 01:00+0100"]
        {
            assert_eq!(parse_time_ms(text), Ok(86_400_000), "{text}");
        }
        for text in [
            "1970-01-02T00:00[Mars/Olympus]",
            "1970-01-02[Mars/Olympus]",
            "1970-01-02T00:00+01:00[Mars/Olympus]",
            "1970-01-02T00:00+05:00[Europe/Berlin]",
            "1970-01-02T00:00 CET",
        ] {
            assert!(parse_datetime_ms(text).is_err() && parse_time_ms(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_and_durations_parse_in_kafka_and_short_formats() {
        for text in ["1970-01-02T00:00:00.000", "1970-01-02", "1970-01-02T00:00:00Z", "1970-01-02T02:00:00.000+02:00"] {
            assert_eq!(parse_datetime_ms(text), Ok(86_400_000), "{text}");
        }
        for text in ["P1DT0H30M0S", "1d 30m", "1470m"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(88_200)), "{text}");
        }
        assert!(parse_duration("-1h").is_err() && parse_time_ms("yesterday").is_err());
    }
}
