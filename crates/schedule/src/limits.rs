//! `start`, `end` and `except`, as ranges of Unix milliseconds.

use std::ops::Range;

use crate::time::{ALL_TIME, parse_day, parse_millis};
use crate::{Error, MAX_EXCEPT_ENTRIES, Spec, Zone};

#[derive(Clone, Debug)]
pub(crate) struct Limits {
    pub start: Option<i64>,
    /// Exclusive.
    pub end: Option<i64>,
    /// Sorted, and no two touch.
    pub excepted: Vec<Range<i64>>,
}

pub(crate) static UNLIMITED: Limits = Limits { start: None, end: None, excepted: Vec::new() };

impl Limits {
    /// `None` if the spec sets no limit.
    pub fn parse(spec: &Spec, zone: &Zone) -> Result<Option<Limits>, Error> {
        let given = |text: &&str| !text.trim().is_empty();
        let start = Some(spec.start).filter(given).map(|text| parse_millis(text, zone));
        let start = start.transpose().map_err(|cause| Error::new("start", cause))?;
        let end = Some(spec.end).filter(given).map(|text| parse_end(text, zone));
        let end = end.transpose().map_err(|cause| Error::new("end", cause))?;
        if start.zip(end).is_some_and(|(start, end)| end <= start) {
            return Err(Error::new("end", "never fires: `end` is before `start`; swap them or move one"));
        }
        let excepted = parse_except(spec.except, zone).map_err(|cause| Error::new("except", cause))?;
        let is_limited = start.is_some() || end.is_some() || !excepted.is_empty();
        Ok(is_limited.then_some(Limits { start, end, excepted }))
    }

    /// The part of `range` between the start and the end.
    pub fn clip(&self, range: Range<i64>) -> Range<i64> {
        let start = range.start.max(ALL_TIME.start).max(self.start.unwrap_or(i64::MIN));
        start..range.end.min(ALL_TIME.end).min(self.end.unwrap_or(i64::MAX))
    }

    /// The parts of `range` in which fires are allowed, in order.
    pub fn windows(&self, range: Range<i64>) -> impl DoubleEndedIterator<Item = Range<i64>> {
        let Range { start, end } = self.clip(range);
        let excepted = &self.excepted[self.excepted.partition_point(|days| days.end <= start)..];
        let excepted = &excepted[..excepted.partition_point(|days| days.start < end)];
        (0..=excepted.len())
            .map(move |index| {
                let opens = index.checked_sub(1).map_or(start, |previous| excepted[previous].end);
                opens..excepted.get(index).map_or(end, |days| days.start)
            })
            .filter(|window| !window.is_empty())
    }
}

fn parse_end(text: &str, zone: &Zone) -> Result<i64, String> {
    match parse_day(text, zone) {
        Ok(day) => Ok(day.end),
        Err(_) => Ok(parse_millis(text, zone)? + 1),
    }
}

fn parse_except(entries: &[String], zone: &Zone) -> Result<Vec<Range<i64>>, String> {
    if entries.len() > MAX_EXCEPT_ENTRIES {
        return Err(format!(
            "`except` has {} entries and the limit is {MAX_EXCEPT_ENTRIES}: drop past dates, or \
             join neighbours into ranges",
            entries.len()
        ));
    }
    let mut ranges = entries.iter().map(|entry| parse_days(entry, zone)).collect::<Result<Vec<_>, _>>()?;
    ranges.retain(|days| !days.is_empty());
    ranges.sort_by_key(|days| days.start);
    ranges.dedup_by(|later, earlier| {
        let touches = later.start <= earlier.end;
        if touches {
            earlier.end = earlier.end.max(later.end);
        }
        touches
    });
    ranges.shrink_to_fit();
    Ok(ranges)
}

fn parse_days(entry: &str, zone: &Zone) -> Result<Range<i64>, String> {
    let Some((first, last)) = entry.split_once("..") else {
        return parse_day(entry, zone);
    };
    let (first_day, last_day) = (parse_day(first, zone)?, parse_day(last, zone)?);
    if last_day.start < first_day.start {
        let (first, last) = (first.trim(), last.trim());
        return Err(format!("the range {first}..{last} runs backwards: write {last}..{first}"));
    }
    Ok(first_day.start..last_day.end)
}
