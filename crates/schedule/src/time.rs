//! Times as people write them, and the span of time that schedules cover.

use std::ops::Range;

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime};

use crate::Zone;
use crate::error::excerpt;

pub(crate) const DAY_SECONDS: i64 = 24 * 60 * 60;

/// The years 1970 to 9999, in Unix milliseconds.
pub(crate) const ALL_TIME: Range<i64> = 0..253_402_300_800_000;

const LOCAL_FORMATS: [&str; 2] = ["%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M"];

/// The instant that `text` names, in Unix milliseconds. A date names its first instant.
pub(crate) fn parse_millis(text: &str, zone: &Zone) -> Result<i64, String> {
    let text = text.trim();
    let (wall, offset_seconds) = if let Ok(time) = DateTime::parse_from_rfc3339(text) {
        (time.naive_local(), Some(time.offset().local_minus_utc()))
    } else {
        (parse_wall(text)?, None)
    };
    check_year(wall.date())?;
    let wall = wall.and_utc();
    let millis = i64::from(wall.timestamp_subsec_millis());
    Ok(match offset_seconds {
        Some(offset) => (wall.timestamp() - i64::from(offset)) * 1000 + millis,
        None => zone.first_instant_reaching(wall.timestamp()) * 1000 + millis,
    })
}

fn parse_wall(text: &str) -> Result<NaiveDateTime, String> {
    if let Ok(date) = text.parse::<NaiveDate>() {
        return Ok(date.and_time(NaiveTime::MIN));
    }
    let spaced = text.replacen(['T', 't'], " ", 1);
    LOCAL_FORMATS.iter().find_map(|format| NaiveDateTime::parse_from_str(&spaced, format).ok()).ok_or_else(|| {
        format!(
            "`{}` is not a valid time: write a date (2027-03-01), a local time \
                 (2027-03-01 09:00) or an RFC 3339 time (2027-03-01T09:00:00Z)",
            excerpt(text)
        )
    })
}

/// The Unix milliseconds that the date in `text` covers in `zone`.
pub(crate) fn parse_day(text: &str, zone: &Zone) -> Result<Range<i64>, String> {
    let date: NaiveDate = text.trim().parse().map_err(|_| {
        format!("`{}` is not a valid date: write 2027-01-01, or 2027-12-24..2027-12-26 for a range", excerpt(text))
    })?;
    check_year(date)?;
    let midnight = date.and_time(NaiveTime::MIN).and_utc().timestamp();
    let instant = |wall| zone.first_instant_reaching(wall) * 1000;
    Ok(instant(midnight)..instant(midnight + DAY_SECONDS))
}

fn check_year(date: NaiveDate) -> Result<(), String> {
    match date.year() {
        1970..=9999 => Ok(()),
        year => Err(format!("the year {year} is out of range: years go from 1970 to 9999")),
    }
}
