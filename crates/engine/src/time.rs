//! Time as the engine counts it.

use std::time::Duration;

use chrono::{DateTime, Utc};
use prost_types::Timestamp;

/// Microseconds: since the Unix epoch on the wall clock, or since any fixed moment on the monotonic one.
pub type Micros = i64;

pub const MILLISECOND: Micros = 1000;
pub const SECOND: Micros = 1000 * MILLISECOND;
pub const MINUTE: Micros = 60 * SECOND;
pub const HOUR: Micros = 60 * MINUTE;
pub const DAY: Micros = 24 * HOUR;

/// One reading of both clocks. Schedules follow the wall clock and leases the monotonic one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    pub wall: Micros,
    pub monotonic: Micros,
}

pub fn stamp(time: Micros) -> Timestamp {
    Timestamp { seconds: time.div_euclid(SECOND), nanos: (time.rem_euclid(SECOND) * 1000) as i32 }
}

/// An unset time is the epoch.
pub fn micros(time: Option<Timestamp>) -> Micros {
    time.map_or(0, |time| time.seconds.saturating_mul(SECOND).saturating_add(Micros::from(time.nanos) / 1000))
}

/// An unset or negative duration is zero.
pub fn span(duration: Option<prost_types::Duration>) -> Micros {
    length(quoron_proto::time::duration(duration))
}

/// Saturates far below overflow, so that the result can be added to any time.
pub(crate) fn length(duration: Duration) -> Micros {
    duration.as_micros().min((Micros::MAX / 4) as u128) as Micros
}

pub(crate) fn proto_length(length: Micros) -> Option<prost_types::Duration> {
    Some(quoron_proto::time::proto_duration(Duration::from_micros(length.max(0) as u64)))
}

pub(crate) fn date_time(time: Micros) -> DateTime<Utc> {
    DateTime::from_timestamp_micros(time).unwrap_or_default()
}

/// A length of time for a message, as in `1h 30m`.
pub(crate) fn words(length: Micros) -> String {
    humantime::format_duration(Duration::from_millis(length.max(0) as u64 / 1000)).to_string()
}

/// A time for a message, as in `2027-03-01 02:00:00 Europe/Lisbon`.
pub(crate) fn local_words(time: Micros, zone: &quoron_schedule::Zone) -> String {
    format!("{} {}", zone.local(date_time(time)).format("%Y-%m-%d %H:%M:%S"), zone.name())
}
