//! The wall-clock times that a cron expression matches, with no zone in sight.
//!
//! A wall time is counted in seconds from midnight on 1 January 1970, as if the zone were UTC.

use std::ops::Range;

use chrono::{Datelike, NaiveDate};

use crate::days::{Days, below, bits};
use crate::time::DAY_SECONDS;

/// Every mask has bit `n` set for the value `n`, and none is empty.
#[derive(Clone, Debug)]
pub(crate) struct Calendar {
    pub seconds: u64,
    pub minutes: u64,
    pub hours: u32,
    pub days: Days,
    pub months: u16,
    /// Sorted. `None` is every year.
    pub years: Option<Box<[u16]>>,
    /// Whether skipped times are dropped and repeated ones fire twice.
    pub follows_wall_clock: bool,
}

impl Calendar {
    pub fn first(&self, walls: &Range<i64>) -> Option<i64> {
        self.matches(walls).find_map(|(day, mut ranks)| self.wall(day, ranks.next()?))
    }

    pub fn last(&self, walls: &Range<i64>) -> Option<i64> {
        self.matches(walls).rev().find_map(|(day, mut ranks)| self.wall(day, ranks.next_back()?))
    }

    pub fn count(&self, walls: &Range<i64>) -> u64 {
        self.matches(walls).map(|(_, ranks)| ranks.len() as u64).sum()
    }

    /// The part of `instants` that lies in the calendar's years, in any zone. Beyond them a search would visit each
    /// change of the clocks up to the year 9999.
    pub fn near_its_years(&self, instants: Range<i64>) -> Range<i64> {
        let Some([first, .., last] | [first @ last]) = self.years.as_deref() else { return instants };
        let start_of = |year: i32, month, day| {
            i64::from(NaiveDate::from_ymd_opt(year, month, day).unwrap_or_default().to_epoch_days()) * DAY_SECONDS
        };
        let (start, end) = (start_of(i32::from(*first) - 1, 12, 29), start_of(i32::from(*last) + 1, 1, 4));
        instants.start.max(start)..instants.end.min(end)
    }

    /// Whether the day and month fields agree on any date, in any kind of year.
    pub fn has_a_day(&self) -> bool {
        // In 28 years, common and leap years each begin on every weekday.
        (2000..2028).any(|year| {
            bits(self.months)
                .filter_map(|month| NaiveDate::from_ymd_opt(year, month, 1))
                .any(|first| self.days.in_month(first) != 0)
        })
    }

    /// Each matching day that `walls` touches, with the ranks of its times that lie inside.
    fn matches(&self, walls: &Range<i64>) -> impl DoubleEndedIterator<Item = (i64, Range<u32>)> {
        let Range { start, end } = *walls;
        let (first_day, last_day) = (start.div_euclid(DAY_SECONDS), end.div_euclid(DAY_SECONDS));
        (month_number(first_day)..month_number(last_day) + 1)
            .filter_map(|number| self.first_of_month(number))
            .flat_map(move |first| {
                let day_zero = i64::from(first.to_epoch_days()) - 1;
                let before = |day: i64| below((day - day_zero).clamp(0, 32) as u32);
                let days = self.days.in_month(first) & before(last_day + 1) & !before(first_day);
                bits(days).map(move |day| day_zero + i64::from(day))
            })
            .map(move |day| {
                let midnight = day * DAY_SECONDS;
                (day, self.rank(start - midnight)..self.rank(end - midnight))
            })
    }

    /// The first day of a month, if the month and its year match.
    fn first_of_month(&self, month_number: i32) -> Option<NaiveDate> {
        let (year, month) = (month_number / 12, month_number as u32 % 12 + 1);
        let has_year = |years: &[u16]| years.binary_search(&(year as u16)).is_ok();
        if self.months >> month & 1 == 0 || !self.years.as_deref().is_none_or(has_year) {
            return None;
        }
        NaiveDate::from_ymd_opt(year, month, 1)
    }

    /// How many of a day's matching times come before this second of it.
    fn rank(&self, second_of_day: i64) -> u32 {
        let second = second_of_day.clamp(0, DAY_SECONDS) as u32;
        let places =
            [(self.hours.into(), second / 3600), (self.minutes, second / 60 % 60), (self.seconds, second % 60)];
        let (mut rank, mut matches_so_far) = (0, true);
        for (mask, value) in places {
            rank *= mask.count_ones();
            if matches_so_far {
                rank += (mask & below(value)).count_ones();
                matches_so_far = mask >> value & 1 == 1;
            }
        }
        rank
    }

    /// The inverse of `rank`.
    fn wall(&self, day: i64, rank: u32) -> Option<i64> {
        let (rank, per_minute) = (rank as usize, self.seconds.count_ones() as usize);
        let per_hour = per_minute * self.minutes.count_ones() as usize;
        let hour = bits(self.hours).nth(rank / per_hour)?;
        let minute = bits(self.minutes).nth(rank % per_hour / per_minute)?;
        let second = bits(self.seconds).nth(rank % per_minute)?;
        Some(day * DAY_SECONDS + i64::from(hour * 3600 + minute * 60 + second))
    }
}

/// Months since the year 0, for a day counted from 1970.
fn month_number(day: i64) -> i32 {
    let date = NaiveDate::from_epoch_days(day as i32).unwrap_or_default();
    date.year() * 12 + date.month0() as i32
}
