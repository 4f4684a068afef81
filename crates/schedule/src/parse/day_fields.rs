//! What only the two day fields have: `L`, `W`, `#`, `?`, and the rule that joins them.

use super::field::{Field, WEEKDAY_NAMES, number};
use crate::days::Days;

/// Records `item` in `days` if it is a special of this field, and says whether it was.
pub(super) fn take_special(item: &str, field: Field, days: &mut Days) -> Result<bool, String> {
    match field {
        Field::Day => take_date_special(item, days),
        Field::Weekday => take_weekday_special(item, days),
        _ => Ok(false),
    }
}

fn take_date_special(item: &str, days: &mut Days) -> Result<bool, String> {
    if item == "L" || item == "$" {
        days.before_last |= 1;
    } else if item == "LW" {
        days.last_workday = true;
    } else if let Some(back) = item.strip_prefix("L-") {
        let back = number(back).filter(|back| *back <= 30);
        days.before_last |= 1 << back.ok_or("L- takes a number of days from 0 to 30, as in L-3")?;
    } else if let Some(day) = item.strip_suffix('W') {
        number(day).ok_or("W needs one day before it, as in 15W")?;
        days.nearest_workday |= 1 << Field::Day.value(day)?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

fn take_weekday_special(item: &str, days: &mut Days) -> Result<bool, String> {
    let mask = |weekday| Field::Weekday.value(weekday).map(|weekday| 1 << (weekday % 7));
    if let Some((weekday, nth)) = item.split_once('#') {
        let nth = number(nth).filter(|nth| (1..=5).contains(nth) && !weekday.is_empty());
        let nth = nth.ok_or("# takes a number from 1 to 5 after it and a weekday before it, as in FRI#2")?;
        days.nth_weekdays[nth as usize - 1] |= mask(weekday)?;
    } else if item == "L" {
        return Err("L needs a weekday before it: write FRIL for the last Friday, or SAT for the last day of the week"
            .to_owned());
    } else if let Some(weekday) = item.strip_suffix('L').filter(|_| Field::Month.named(item).is_none()) {
        days.last_weekdays |= mask(weekday)?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

/// Whether a match in either field is enough. As in Debian, only a field's first character counts.
pub(super) fn either_is_enough(day: &str, weekday: &str) -> bool {
    !day.starts_with(['*', '?']) && !weekday.starts_with(['*', '?'])
}

/// Refuses well-formed day fields that mean different days to different schedulers.
pub(super) fn refuse_ambiguity(day: &str, weekday: &str, has_seconds: bool) -> Result<(), String> {
    if day == "?"
        && let Some(as_cron) = with_names(weekday, 0)
    {
        let quartz = match with_names(weekday, 1) {
            Some(as_quartz) if !weekday.contains('0') => format!("for that, write `{as_quartz}`"),
            _ => "it has no weekday 0".to_owned(),
        };
        return Err(format!(
            "`?` beside the numeric weekday `{weekday}` is ambiguous: Quartz counts from Sunday = 1 \
             ({quartz}), and cron from Sunday = 0 (for that, write `{as_cron}`)"
        ));
    }
    let is_restricted = |text| text != "*" && text != "?";
    if has_seconds && is_restricted(day) && is_restricted(weekday) {
        return Err(format!(
            "with seconds, restricting both day fields (`{day}` and `{weekday}`) is ambiguous: some \
             schedulers fire when either matches (for that, use five fields or two tasks), others only \
             when both do (for that, write a weekday like MON#1, or use five fields and begin one \
             day field with `*`)"
        ));
    }
    Ok(())
}

/// The weekday field with names for its numbers, or `None` if it has no weekday number.
fn with_names(weekdays: &str, sunday: u32) -> Option<String> {
    let mut named = String::new();
    for character in weekdays.chars() {
        let is_count = named.trim_end_matches('0').ends_with(['#', '/']);
        match character.to_digit(10).filter(|_| !is_count) {
            Some(digit) => named += &WEEKDAY_NAMES[((digit + 7 - sunday) % 7) as usize][..3].to_ascii_uppercase(),
            None => named.push(character),
        }
    }
    (named != weekdays).then_some(named)
}
