//! A schedule in plain English. The words come from what was understood, not from what was
//! written, so they show what `H` picked and how the day fields combine.

use std::time::Duration;

use chrono::DateTime;

use crate::Zone;
use crate::calendar::Calendar;
use crate::days::{Days, bits};
use crate::limits::Limits;
use crate::parse::{MONTH_NAMES, WEEKDAY_NAMES};
use crate::pattern::Pattern;

const MOST_TIMES_LISTED: u32 = 6;
const MOST_EXCEPTIONS_LISTED: usize = 5;

pub(crate) fn schedule(pattern: &Pattern, zone: &Zone, limits: &Limits, offset: Duration) -> String {
    let local = |millis, format| {
        let time = DateTime::from_timestamp_millis(millis).unwrap_or_default();
        zone.local(time).format(format).to_string()
    };
    let time = |millis| local(millis, "%Y-%m-%d %H:%M:%S%.f");
    let date = |millis| local(millis, "%Y-%m-%d");
    let mut parts = vec![match pattern {
        Pattern::Cron(calendar) => cron(calendar),
        Pattern::Every { interval, .. } => format!("every {}", duration(*interval as u64)),
        Pattern::Once(at) => format!("once, at {}", time(*at)),
    }];
    parts.extend(limits.start.map(|start| format!("from {}", time(start))));
    parts.extend(limits.end.map(|end| match date(end - 1) {
        last_day if last_day != date(end) => format!("until the end of {last_day}"),
        _ => format!("until {}", time(end - 1)),
    }));
    let listed = limits.excepted.iter().take(MOST_EXCEPTIONS_LISTED);
    let mut excepted: Vec<String> = listed.map(|days| from_to(date(days.start), date(days.end - 1))).collect();
    if limits.excepted.len() > excepted.len() {
        excepted.push(format!("{} more", limits.excepted.len() - excepted.len()));
    }
    if !excepted.is_empty() {
        parts.push(format!("except on {}", join(excepted)));
    }
    if !offset.is_zero() {
        parts.push(format!("delayed by {}", duration(offset.as_millis() as u64)));
    }
    format!("{} ({})", parts.join(", "), zone.name())
}

fn cron(calendar: &Calendar) -> String {
    let mut parts = Vec::new();
    let clock_times = clock_times(calendar);
    let days = days(&calendar.days).or_else(|| clock_times.is_some().then(|| "every day".to_owned()));
    parts.push(clock_times.unwrap_or_else(|| recurring_times(calendar)));
    parts.extend(days);
    if calendar.months.count_ones() < 12 {
        parts.push(format!("in {}", list(bits(calendar.months), |month| MONTH_NAMES[month as usize - 1].to_owned())));
    }
    if let Some(years) = &calendar.years {
        parts.push(format!("in {}", numbers(years.iter().copied().map(u32::from))));
    }
    parts.join(", ")
}

/// Each time of day, if there are few.
fn clock_times(calendar: &Calendar) -> Option<String> {
    let Calendar { hours, minutes, seconds, .. } = *calendar;
    if hours.count_ones() * minutes.count_ones() * seconds.count_ones() > MOST_TIMES_LISTED {
        return None;
    }
    let mut times = Vec::new();
    for hour in bits(hours) {
        for minute in bits(minutes) {
            times.extend(bits(seconds).map(|second| match second {
                0 => format!("{hour:02}:{minute:02}"),
                _ => format!("{hour:02}:{minute:02}:{second:02}"),
            }));
        }
    }
    Some(format!("at {}", join(times)))
}

fn recurring_times(calendar: &Calendar) -> String {
    let places =
        [(calendar.seconds, 60, "second"), (calendar.minutes, 60, "minute"), (calendar.hours.into(), 24, "hour")];
    let mut text = String::new();
    let mut repeats = false;
    for (mask, size, unit) in places.into_iter().skip(usize::from(calendar.seconds == 1)) {
        let step = size / mask.count_ones();
        let is_regular = size % step == 0 && step < size && bits(mask).eq((0..size).step_by(step as usize));
        let (of, at) = if text.is_empty() { ("", "at ") } else { (" of ", " of ") };
        text += &match (is_regular, step) {
            (true, 1) if repeats => continue,
            (true, 1) => format!("{of}every {unit}"),
            (true, _) if of.is_empty() => format!("every {step} {unit}s"),
            (true, _) => format!("{of}every {} {unit}", ordinal(step)),
            (false, _) => format!("{at}{} {}", plural(unit, mask.count_ones().into()), numbers(bits(mask))),
        };
        repeats = is_regular;
    }
    text
}

/// `None` for every day.
fn days(days: &Days) -> Option<String> {
    let dates = (days.of_month.count_ones() < 31).then(|| dates(days));
    let weekdays = (days.weekdays.count_ones() < 7).then(|| weekdays(days));
    match (dates, weekdays) {
        (Some(dates), Some(weekdays)) if days.either => Some(format!("on {dates} and also on {weekdays}")),
        (Some(dates), Some(weekdays)) => Some(format!("on {dates} but only on {weekdays}")),
        _ if days.either => None,
        (dates, weekdays) => dates.or(weekdays).map(|days| format!("on {days}")),
    }
}

fn dates(days: &Days) -> String {
    let mut parts = Vec::new();
    if days.of_month != 0 {
        parts.push(format!("the {}", list(bits(days.of_month), ordinal)));
    }
    parts.extend(bits(days.nearest_workday).map(|day| format!("the weekday nearest the {}", ordinal(day))));
    parts.extend(bits(days.before_last).rev().map(|back| match back {
        0 => "the last day".to_owned(),
        _ => format!("the day {back} {} before the last", plural("day", back.into())),
    }));
    parts.extend(days.last_workday.then(|| "the last weekday".to_owned()));
    format!("{} of the month", join(parts))
}

fn weekdays(days: &Days) -> String {
    let name = |weekday: u32| WEEKDAY_NAMES[weekday as usize].to_owned();
    let mut parts = Vec::new();
    if days.weekdays != 0 {
        parts.push(list(bits(days.weekdays), name));
    }
    let masks = days.nth_weekdays.into_iter().chain([days.last_weekdays]);
    for (mask, which) in masks.zip(["first", "second", "third", "fourth", "fifth", "last"]) {
        parts.extend(bits(mask).map(|weekday| format!("the {which} {} of the month", name(weekday))));
    }
    join(parts)
}

fn duration(mut millis: u64) -> String {
    let units = [(86_400_000, "day"), (3_600_000, "hour"), (60_000, "minute"), (1000, "second"), (1, "millisecond")];
    let mut parts = Vec::new();
    for (length, unit) in units {
        let count = millis / length;
        millis %= length;
        parts.extend((count > 0).then(|| format!("{count} {}", plural(unit, count))));
    }
    join(parts)
}

fn numbers(values: impl Iterator<Item = u32>) -> String {
    list(values, |value| value.to_string())
}

/// Ascending values in words, with three or more in a row given as a range.
fn list(values: impl Iterator<Item = u32>, word: impl Fn(u32) -> String) -> String {
    let values: Vec<u32> = values.collect();
    let mut parts = Vec::new();
    for run in values.chunk_by(|value, next| value + 1 == *next) {
        match *run {
            [first, _, .., last] => parts.push(from_to(word(first), word(last))),
            _ => parts.extend(run.iter().copied().map(&word)),
        }
    }
    join(parts)
}

fn from_to(first: String, last: String) -> String {
    if first == last { first } else { format!("{first} to {last}") }
}

fn join(parts: Vec<String>) -> String {
    match parts.as_slice() {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => parts.concat(),
    }
}

fn plural(unit: &str, count: u64) -> String {
    format!("{unit}{}", if count == 1 { "" } else { "s" })
}

fn ordinal(number: u32) -> String {
    let suffix = match (number / 10, number % 10) {
        (1, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    };
    format!("{number}{suffix}")
}
