//! Checks one item of a list and respells it for the `cron` crate, which has no `H` and no
//! wrap-around, counts weekdays from 1, and lets mistakes such as `*5` through.

use std::fmt::Write;

use super::field::{Field, number};
use crate::hash::stable_hash;

/// `H` picks a day that every month has.
const SHORTEST_MONTH_DAYS: u32 = 28;

/// Every `step`th value from `first` to `last`. Past the field's end, values wrap around.
pub(super) struct Span {
    first: u32,
    last: u32,
    step: u32,
}

impl Span {
    pub fn parse(item: &str, field: Field, name: &str) -> Result<Span, String> {
        let (base, step) = match item.split_once('/') {
            Some((base, step)) => (base, Some(parse_step(step, field)?)),
            None => (item, None),
        };
        let hashed_range = base.strip_circumfix("H(", ')');
        let (first, last) = match (hashed_range, step) {
            (Some(range), _) => parse_range(range, field)?,
            _ if base == "*" || base == "H" => field.bounds(),
            _ if base.contains('-') => parse_range(base, field)?,
            (_, Some(step)) => open_range(field.value(base)?, step, field)?,
            (_, None) => field.value(base).map(|value| (value, value))?,
        };
        if base != "H" && hashed_range.is_none() {
            return Ok(Span { first, last, step: step.unwrap_or(1) });
        }
        if field == Field::Year {
            return Err("H cannot pick a year: write the year".to_owned());
        }
        let mut choices = (last - first + 1).min(step.unwrap_or(u32::MAX));
        if base == "H" && field == Field::Day {
            choices = choices.min(SHORTEST_MONTH_DAYS);
        }
        let first = first + (stable_hash(name, field.plural()) % u64::from(choices)) as u32;
        Ok(match step {
            Some(step) => Span { first, last, step },
            None => Span { first, last: first, step: 1 },
        })
    }

    /// Appends one list item, or two if the span wraps around, each followed by a comma.
    pub fn respell(&self, field: Field, output: &mut String) {
        let Span { first, last, step } = *self;
        let shift = u32::from(field == Field::Weekday);
        let mut write = |first: u32, last: u32| {
            // Writing to a string cannot fail.
            let _ = match last.checked_sub(first) {
                None => Ok(()),
                Some(length) if length < step => write!(output, "{},", first + shift),
                Some(_) => write!(output, "{}-{}/{step},", first + shift, last + shift),
            };
        };
        let (_, highest) = field.bounds();
        write(first, last.min(highest));
        if last > highest {
            let resumes = first + (highest + 1).saturating_sub(first).next_multiple_of(step);
            write(resumes - field.size(), last - field.size());
        }
    }
}

fn parse_range(text: &str, field: Field) -> Result<(u32, u32), String> {
    let (first, last) = text
        .split_once('-')
        .filter(|(first, last)| !first.is_empty() && !last.is_empty() && !last.contains('-'))
        .ok_or("a range needs exactly two ends, with no space: write one like 1-5")?;
    let (first, last) = (field.value(first)?, field.value(last)?);
    if first <= last {
        Ok((first, last))
    } else if field == Field::Year {
        Err(format!("years do not wrap around: write {last}-{first}"))
    } else {
        Ok((first, last + field.size()))
    }
}

/// `5/20` runs from 5 to the end of the field.
fn open_range(first: u32, step: u32, field: Field) -> Result<(u32, u32), String> {
    if field == Field::Weekday && first > 0 && (7 - first).is_multiple_of(step) {
        return Err(format!(
            "schedulers disagree on whether this reaches Sunday: write {first}-7/{step} if it \
             should, or end the range at 6"
        ));
    }
    Ok((first, field.bounds().1))
}

fn parse_step(text: &str, field: Field) -> Result<u32, String> {
    match number(text) {
        None => Err("a step must be one positive whole number, as in */5".to_owned()),
        Some(0) => Err("a step of 0 never advances: use 1 or more".to_owned()),
        Some(step) if step > field.size() => Err(oversized_step(text, step, field)),
        Some(step) => Ok(step),
    }
}

fn oversized_step(text: &str, step: u32, field: Field) -> String {
    let interval = match field {
        Field::Second => format!("`@every {text}s`"),
        Field::Minute => format!("`@every {text}m`"),
        Field::Hour => format!("`@every {text}h`"),
        Field::Day | Field::Weekday => format!("`@every {text}d`"),
        Field::Month | Field::Year => format!("a year field, as no cycle of {step} fits this one"),
    };
    format!(
        "the step is larger than its field, which has {} values. Cron would use only the first value \
         (for that, write it alone, such as {}), but it reads as every {text} {} (for that, use {interval})",
        field.size(),
        field.bounds().0,
        field.plural(),
    )
}
