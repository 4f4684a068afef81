//! The fires of an expression within a half-open range of Unix milliseconds.

use std::ops::Range;

use crate::Zone;
use crate::calendar::Calendar;
use crate::zoned::Zoned;

#[derive(Clone, Debug)]
pub(crate) enum Pattern {
    Cron(Calendar),
    Every { origin: i64, interval: i64 },
    Once(i64),
}

impl Pattern {
    pub fn first(&self, zone: &Zone, range: Range<i64>) -> Option<i64> {
        match *self {
            Pattern::Cron(ref calendar) => Some(Zoned { calendar, zone }.first(seconds(range))? * 1000),
            Pattern::Every { origin, interval } => Some(origin + ticks(range, origin, interval).next()? * interval),
            Pattern::Once(time) => range.contains(&time).then_some(time),
        }
    }

    pub fn last(&self, zone: &Zone, range: Range<i64>) -> Option<i64> {
        match *self {
            Pattern::Cron(ref calendar) => Some(Zoned { calendar, zone }.last(seconds(range))? * 1000),
            Pattern::Every { origin, interval } => {
                Some(origin + ticks(range, origin, interval).next_back()? * interval)
            }
            Pattern::Once(_) => self.first(zone, range),
        }
    }

    pub fn count(&self, zone: &Zone, range: Range<i64>) -> u64 {
        match *self {
            Pattern::Cron(ref calendar) => Zoned { calendar, zone }.count(seconds(range)),
            Pattern::Every { origin, interval } => {
                let ticks = ticks(range, origin, interval);
                (ticks.end - ticks.start).max(0) as u64
            }
            Pattern::Once(time) => range.contains(&time).into(),
        }
    }
}

/// Every `n` for which `origin + n * interval` lies in `range`.
fn ticks(range: Range<i64>, origin: i64, interval: i64) -> Range<i64> {
    let round_up = |time: i64| (time - origin - 1).div_euclid(interval) + 1;
    round_up(range.start)..round_up(range.end)
}

fn seconds(range: Range<i64>) -> Range<i64> {
    ticks(range, 0, 1000)
}
