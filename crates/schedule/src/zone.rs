use std::fmt;

use chrono::{DateTime, FixedOffset, Offset, Utc};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::error::excerpt;
use crate::time::{self, DAY_SECONDS};
use crate::{Error, zone_data};

/// Further off than any schedule reaches, yet safe to add an offset to.
const FOREVER_SECONDS: i64 = i64::MAX / 2;

/// An IANA time zone. The default is UTC.
#[derive(Clone, Default)]
pub struct Zone(Option<&'static TimeZone>);

/// The time between two changes of a zone's clocks, in Unix seconds.
pub(crate) struct Stretch {
    pub start: i64,
    /// Exclusive.
    pub end: i64,
    pub offset: i64,
}

impl Zone {
    /// The zone of this name, in any letter case. The empty name is UTC.
    pub fn named(name: &str) -> Result<Zone, Error> {
        let name = name.trim();
        if name.is_empty() || name.eq_ignore_ascii_case("UTC") {
            return Ok(Zone::default());
        }
        zone_data::find(name).map(|rules| Zone(Some(rules))).ok_or_else(|| {
            let name = excerpt(name);
            // The zone that looks most like `GMT+2` is `Etc/GMT+2`, which has the opposite sign.
            let is_offset = name.contains(|character: char| character.is_ascii_digit());
            let advice = match zone_data::nearest_name(name).filter(|_| !is_offset) {
                Some(nearest) => format!("did you mean {nearest}?"),
                None => "use an IANA name such as Europe/Berlin".to_owned(),
            };
            Error::new("timezone", format!("no such time zone `{name}`: {advice}"))
        })
    }

    /// The name as IANA spells it.
    pub fn name(&self) -> &str {
        self.0.and_then(TimeZone::iana_name).unwrap_or("UTC")
    }

    /// What this zone's clocks show at `time`.
    pub fn local(&self, time: DateTime<Utc>) -> DateTime<FixedOffset> {
        let offset = FixedOffset::east_opt(self.offset_at(time.timestamp()) as i32);
        time.with_timezone(&offset.unwrap_or(Utc.fix()))
    }

    /// Reads an RFC 3339 time, or a date or local time in this zone, to the millisecond.
    ///
    /// A skipped local time means the end of the gap, and a repeated one its first occurrence.
    pub fn parse_time(&self, text: &str) -> Result<DateTime<Utc>, Error> {
        let millis = time::parse_millis(text, self).map_err(Error::schedule)?;
        DateTime::from_timestamp_millis(millis).ok_or_else(|| Error::schedule("time out of range"))
    }

    pub(crate) fn offset_at(&self, instant: i64) -> i64 {
        self.0.map_or(0, |rules| rules.to_offset(timestamp(instant)).seconds().into())
    }

    pub(crate) fn stretch_at(&self, instant: i64) -> Stretch {
        let start = self.0.and_then(|rules| rules.preceding(timestamp(instant + 1)).next());
        let end = self.0.and_then(|rules| rules.following(timestamp(instant)).next());
        Stretch {
            start: start.map_or(-FOREVER_SECONDS, |change| change.timestamp().as_second()),
            end: end.map_or(FOREVER_SECONDS, |change| change.timestamp().as_second()),
            offset: self.offset_at(instant),
        }
    }

    /// The first instant at which the clocks show `wall` or later.
    pub(crate) fn first_instant_reaching(&self, wall: i64) -> i64 {
        let mut stretch = self.stretch_at(wall - DAY_SECONDS);
        while wall - stretch.offset >= stretch.end {
            stretch = self.stretch_at(stretch.end);
        }
        (wall - stretch.offset).max(stretch.start)
    }
}

impl fmt::Debug for Zone {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

fn timestamp(instant: i64) -> Timestamp {
    let nearest = if instant < 0 { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::from_second(instant).unwrap_or(nearest)
}
