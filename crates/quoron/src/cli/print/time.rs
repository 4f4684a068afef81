//! Times and durations for people. An unset time gives empty text.

use std::sync::LazyLock;

use chrono::{DateTime, TimeDelta, Utc};
use prost_types::Timestamp;
use quoron_proto::time::{date_time, duration};
use quoron_proto::v1::Run;
use quoron_schedule::Zone;

/// The user's zone, with the scheduler's rules for it, which may be newer than the system's.
static LOCAL: LazyLock<Zone> = LazyLock::new(|| {
    jiff::tz::TimeZone::system().iana_name().and_then(|name| Zone::named(name).ok()).unwrap_or_default()
});

pub fn in_zone(time: DateTime<Utc>, zone: &Zone, format: &str) -> String {
    let local = zone.local(time);
    let offset = if zone.name().ends_with("UTC") { "UTC".to_owned() } else { local.offset().to_string() };
    format!("{} {offset}", local.format(format))
}

pub fn from_now(time: DateTime<Utc>) -> String {
    match time - Utc::now() {
        ahead if ahead.num_seconds() == 0 => "now".to_owned(),
        ahead if ahead > TimeDelta::zero() => format!("in {}", rough(ahead)),
        behind => format!("{} ago", rough(-behind)),
    }
}

/// `5m ago`.
pub fn relative(time: Option<Timestamp>) -> String {
    time.and_then(date_time).map_or_default(from_now)
}

/// `2027-03-01 09:00:00 +01:00 (in 5m)`.
pub fn full(time: Option<Timestamp>) -> String {
    let describe = |time| format!("{} ({})", in_zone(time, &LOCAL, "%F %T"), from_now(time));
    time.and_then(date_time).map_or_default(describe)
}

/// How long something took, or has taken so far.
pub fn took(start: Option<Timestamp>, end: Option<Timestamp>) -> String {
    let end = end.and_then(date_time).unwrap_or_else(Utc::now);
    start.and_then(date_time).map_or_default(|start| precise(end - start))
}

/// How long agents had a run that has ended, or else how long ago it started.
pub fn of_run(run: &Run) -> String {
    if run.end_time.is_some() { span(run.duration) } else { took(run.start_time, None) }
}

/// A duration of the API.
pub fn span(span: Option<prost_types::Duration>) -> String {
    span.and_then(|_| TimeDelta::from_std(duration(span)).ok()).map_or_default(precise)
}

fn precise(span: TimeDelta) -> String {
    match span.num_milliseconds().max(0) {
        millis @ ..1000 => format!("{millis}ms"),
        millis @ ..60_000 => format!("{}.{}s", millis / 1000, millis % 1000 / 100),
        _ => rough(span),
    }
}

/// The largest unit, and the next one while it matters.
fn rough(span: TimeDelta) -> String {
    let (major, unit, minor, minor_unit) = match span.num_seconds() {
        seconds @ ..60 => (seconds, 's', 0, 's'),
        seconds @ ..3600 => (seconds / 60, 'm', seconds % 60, 's'),
        ..86_400 => (span.num_hours(), 'h', span.num_minutes() % 60, 'm'),
        _ => (span.num_days(), 'd', span.num_hours() % 24, 'h'),
    };
    if minor == 0 || major >= 10 { format!("{major}{unit}") } else { format!("{major}{unit}{minor}{minor_unit}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_are_short() {
        let spans = [-5, 12, 1250, 90_000, 3_600_000, 9_000_000, 4_000_000_000];
        let texts = spans.map(|millis| precise(TimeDelta::milliseconds(millis)));
        assert_eq!(texts, ["0ms", "12ms", "1.2s", "1m30s", "1h", "2h30m", "46d"]);
    }
}
