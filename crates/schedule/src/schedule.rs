use std::ops::Range;
use std::time::Duration;

use chrono::{DateTime, Utc};

use crate::hash::stable_hash;
use crate::limits::{Limits, UNLIMITED};
use crate::pattern::Pattern;
use crate::time::ALL_TIME;
use crate::{Error, MAX_JITTER, Zone, describe, parse};

/// A schedule as its user wrote it. Empty text leaves a setting unset.
#[derive(Clone, Debug, Default)]
pub struct Spec<'a> {
    pub expression: &'a str,
    /// Must agree with the expression's `CRON_TZ=` prefix. With neither, the zone is UTC.
    pub timezone: &'a str,
    /// The task's name, from which `H` and the jitter offset are derived.
    pub name: &'a str,
    /// An RFC 3339 time, or a date or local time in the zone. Inclusive.
    pub start: &'a str,
    /// Like `start`. A date covers its whole day.
    pub end: &'a str,
    /// Dates in the zone: `2027-01-01` or `2027-12-24..2027-12-26`.
    pub except: &'a [String],
    pub jitter: Duration,
}

/// The times at which a task fires. All are nominal: whole milliseconds, without jitter.
#[derive(Clone, Debug)]
pub struct Schedule {
    pattern: Pattern,
    zone: Zone,
    limits: Option<Box<Limits>>,
    offset_millis: u64,
}

/// One or more fires in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fires {
    pub count: u64,
    pub first: DateTime<Utc>,
    pub last: DateTime<Utc>,
}

impl Schedule {
    /// Refuses a spec that is malformed or ambiguous, or has no fire at any time.
    pub fn new(spec: &Spec) -> Result<Schedule, Error> {
        let (zone, expression) = parse::split_zone(spec)?;
        let limits = Limits::parse(spec, &zone)?.map(Box::new);
        let origin = limits.as_ref().and_then(|limits| limits.start).unwrap_or(0);
        let pattern = parse::pattern(expression, spec.name, &zone, origin).map_err(Error::schedule)?;
        let schedule = Schedule { pattern, zone, limits, offset_millis: offset_millis(spec)? };
        match schedule.first(ALL_TIME) {
            Some(_) => Ok(schedule),
            None => Err(schedule.why_never()),
        }
    }

    /// The first fire strictly later than `after`.
    pub fn next_after(&self, after: DateTime<Utc>) -> Option<DateTime<Utc>> {
        DateTime::from_timestamp_millis(self.first(just_after(after)..ALL_TIME.end)?)
    }

    /// The latest fire that is not later than `time`.
    pub fn last_at_or_before(&self, time: DateTime<Utc>) -> Option<DateTime<Utc>> {
        DateTime::from_timestamp_millis(self.last(ALL_TIME.start..just_after(time))?)
    }

    /// The fires later than `after` and not later than `until`. The work grows with the days
    /// between the two, not with the fires.
    pub fn fires_between(&self, after: DateTime<Utc>, until: DateTime<Utc>) -> Option<Fires> {
        let first = self.first(just_after(after)..just_after(until))?;
        let rest = first + 1..just_after(until);
        let windows = self.limits().windows(rest.clone());
        let more: u64 = windows.map(|window| self.pattern.count(&self.zone, window)).sum();
        let last = if more == 0 { first } else { self.last(rest)? };
        Some(Fires {
            count: 1 + more,
            first: DateTime::from_timestamp_millis(first)?,
            last: DateTime::from_timestamp_millis(last)?,
        })
    }

    /// How long after its nominal time each fire starts: whole milliseconds, less than `jitter`.
    pub fn offset(&self) -> Duration {
        Duration::from_millis(self.offset_millis)
    }

    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    /// The schedule in plain English.
    pub fn describe(&self) -> String {
        describe::schedule(&self.pattern, &self.zone, self.limits(), self.offset())
    }

    fn limits(&self) -> &Limits {
        self.limits.as_deref().unwrap_or(&UNLIMITED)
    }

    fn first(&self, range: Range<i64>) -> Option<i64> {
        self.limits().windows(range).find_map(|window| self.pattern.first(&self.zone, window))
    }

    fn last(&self, range: Range<i64>) -> Option<i64> {
        self.limits().windows(range).rev().find_map(|window| self.pattern.last(&self.zone, window))
    }

    fn why_never(&self) -> Error {
        let limits = self.limits();
        let fires_in = |range| self.pattern.first(&self.zone, range).is_some();
        let (field, cause) = if !fires_in(ALL_TIME) {
            ("schedule", "no such time exists in this zone in these years; check the date and year")
        } else if fires_in(limits.clip(ALL_TIME)) {
            ("except", "`except` rules out every fire; remove some of its dates")
        } else if !fires_in(limits.start.unwrap_or(0)..ALL_TIME.end) {
            ("start", "the last fire is before `start`; move `start` earlier")
        } else if limits.start.is_some() {
            ("end", "no fire lies between `start` and `end`; move them apart")
        } else {
            ("end", "the first fire is after `end`; move `end` later")
        };
        Error::new(field, format!("never fires: {cause}"))
    }
}

/// The first whole millisecond later than `time`.
fn just_after(time: DateTime<Utc>) -> i64 {
    time.timestamp_millis() + 1
}

fn offset_millis(spec: &Spec) -> Result<u64, Error> {
    if spec.jitter > MAX_JITTER {
        let days = MAX_JITTER.as_secs() / crate::time::DAY_SECONDS as u64;
        return Err(Error::new("jitter", format!("`jitter` is over the limit of {days} days: shorten it")));
    }
    Ok(stable_hash(spec.name, "jitter").checked_rem(spec.jitter.as_millis() as u64).unwrap_or(0))
}
