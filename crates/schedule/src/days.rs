//! Which days of a month the two day fields select.

use chrono::{Datelike, NaiveDate};

const SUNDAY: u32 = 0;
const SATURDAY: u32 = 6;

/// Every mask has bit `n` set for the value `n`. Sunday is 0.
#[derive(Clone, Debug, Default)]
pub(crate) struct Days {
    pub of_month: u32,
    /// `L` is 0, and `L-3` is 3.
    pub before_last: u32,
    /// `15W`.
    pub nearest_workday: u32,
    /// `LW`.
    pub last_workday: bool,
    pub weekdays: u8,
    /// `FRI#2` is in the second mask.
    pub nth_weekdays: [u8; 5],
    /// `5L`.
    pub last_weekdays: u8,
    /// Whether one field's match is enough. Otherwise both must match.
    pub either: bool,
}

impl Days {
    /// The selected days of the month that begins on `first`.
    pub fn in_month(&self, first: NaiveDate) -> u64 {
        let month =
            Month { length: first.num_days_in_month().into(), first_weekday: first.weekday().num_days_from_sunday() };
        let (by_date, by_weekday) = (self.by_date(&month), self.by_weekday(&month));
        let days = if self.either { by_date | by_weekday } else { by_date & by_weekday };
        days & below(month.length + 1) & !1
    }

    fn by_date(&self, month: &Month) -> u64 {
        let from_end = bits(self.before_last).filter_map(|back| month.length.checked_sub(back));
        let workdays = bits(self.nearest_workday)
            .filter(|day| *day <= month.length)
            .chain(self.last_workday.then_some(month.length))
            .map(|day| month.nearest_workday(day));
        from_end.chain(workdays).fold(self.of_month.into(), |days, day| days | 1 << day)
    }

    fn by_weekday(&self, month: &Month) -> u64 {
        let weeks = self.nth_weekdays.iter().zip((1..).step_by(7));
        weeks.fold(month.week_from(month.length - 6, self.last_weekdays), |days, (nth, day)| {
            days | month.week_from(day, self.weekdays | nth)
        })
    }
}

struct Month {
    length: u32,
    first_weekday: u32,
}

impl Month {
    fn weekday(&self, day: u32) -> u32 {
        (self.first_weekday + day - 1) % 7
    }

    /// Those of the seven days from `day` on that fall on one of `weekdays`.
    fn week_from(&self, day: u32, weekdays: u8) -> u64 {
        let fortnight = u64::from(weekdays) | u64::from(weekdays) << 7;
        ((fortnight >> self.weekday(day)) & below(7)) << day
    }

    /// Never leaves the month.
    fn nearest_workday(&self, day: u32) -> u32 {
        match self.weekday(day) {
            SATURDAY if day == 1 => 3,
            SATURDAY => day - 1,
            SUNDAY if day == self.length => day - 2,
            SUNDAY => day + 1,
            _ => day,
        }
    }
}

/// The mask of all values less than `limit`, which is at most 63.
pub(crate) fn below(limit: u32) -> u64 {
    (1 << limit) - 1
}

/// The values in a mask, in order.
pub(crate) fn bits(mask: impl Into<u64>) -> Bits {
    Bits(mask.into())
}

pub(crate) struct Bits(u64);

impl Iterator for Bits {
    type Item = u32;

    fn next(&mut self) -> Option<u32> {
        let value = (self.0 != 0).then(|| self.0.trailing_zeros())?;
        self.0 ^= 1 << value;
        Some(value)
    }
}

impl DoubleEndedIterator for Bits {
    fn next_back(&mut self) -> Option<u32> {
        let value = self.0.checked_ilog2()?;
        self.0 ^= 1 << value;
        Some(value)
    }
}
