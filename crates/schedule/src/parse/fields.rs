//! From five, six or seven fields to a calendar. The `cron` crate expands the lists, ranges and
//! steps, and its sets are then packed into masks.

use cron::TimeUnitSpec;

use super::day_fields;
use super::field::Field;
use super::span::Span;
use crate::calendar::Calendar;
use crate::days::Days;

const ORDER: [Field; 7] =
    [Field::Second, Field::Minute, Field::Hour, Field::Day, Field::Month, Field::Weekday, Field::Year];

#[derive(Clone, Copy)]
enum Selection {
    All,
    Listed,
    OnlySpecials,
}

pub(super) fn parse(expression: &str, name: &str) -> Result<Calendar, String> {
    let uppercase = expression.to_ascii_uppercase();
    let (texts, has_seconds) = split(&uppercase, expression)?;
    let [_, minute, hour, day, _, weekday, year] = texts;

    let mut days = Days { either: day_fields::either_is_enough(day, weekday), ..Days::default() };
    let mut respelled = String::with_capacity(64);
    let mut selections = [Selection::All; 7];
    for (field, text) in ORDER.into_iter().zip(texts) {
        selections[field as usize] = respell(text, field, name, &mut days, &mut respelled).map_err(|cause| {
            let note = if has_seconds { " (with more than five fields, the first is seconds)" } else { "" };
            format!("`{text}` in the field for {}{note}: {cause}", field.plural())
        })?;
    }
    day_fields::refuse_ambiguity(day, weekday, has_seconds)?;

    let sets = cron::Schedule::try_from(respelled).map_err(|cause| cause.to_string())?;
    let mask = |field: Field, values: &dyn Fn() -> u64| match selections[field as usize] {
        Selection::All => ((1 << field.size()) - 1) << field.bounds().0,
        Selection::Listed => values(),
        Selection::OnlySpecials => 0,
    };
    days.of_month = mask(Field::Day, &|| bits(sets.days_of_month())) as u32;
    days.weekdays = mask(Field::Weekday, &|| bits(sets.days_of_week()) >> 1) as u8;
    let calendar = Calendar {
        seconds: mask(Field::Second, &|| bits(sets.seconds())),
        minutes: mask(Field::Minute, &|| bits(sets.minutes())),
        hours: mask(Field::Hour, &|| bits(sets.hours())) as u32,
        days,
        months: mask(Field::Month, &|| bits(sets.months())) as u16,
        years: (year != "*").then(|| sets.years().iter().map(|year| year as u16).collect()),
        follows_wall_clock: minute.starts_with('*') || hour.starts_with('*'),
    };
    if !calendar.has_a_day() {
        return Err("never fires: none of these months has that day; write L for a month's last day".to_owned());
    }
    Ok(calendar)
}

/// All seven fields, and whether the seconds were written.
fn split<'a>(uppercase: &'a str, original: &str) -> Result<([&'a str; 7], bool), String> {
    let words: Vec<&str> = uppercase.split_whitespace().collect();
    let mut extra = words.iter().zip(original.split_whitespace()).skip(5);
    if let Some((_, word)) = extra.find(|(word, _)| looks_like_a_command(word)) {
        return Err(format!(
            "no such name as `{word}` for a weekday or a year: if a command was pasted after the \
             schedule, move it to the task"
        ));
    }
    let mut texts = ["0", "*", "*", "*", "*", "*", "*"];
    match words.len() {
        5 => texts[1..6].copy_from_slice(&words),
        count @ (6 | 7) => texts[..count].copy_from_slice(&words),
        count @ ..5 => {
            return Err(format!(
                "too few fields: five or six are needed (minute, hour, day, month and weekday, with \
                 spaces between), not {count}; for an interval, write one like `@every 5m`"
            ));
        }
        count => {
            return Err(format!(
                "too many fields: seven is the most (second, minute, hour, day, month, weekday and \
                 year), not {count}; a list has no spaces"
            ));
        }
    }
    Ok((texts, words.len() > 5))
}

fn looks_like_a_command(word: &str) -> bool {
    let letters = word.split(|character: char| !character.is_ascii_alphabetic()).next().unwrap_or_default();
    let is_name = Field::Weekday.named(letters.trim_end_matches('L')).or(Field::Month.named(letters)).is_some();
    word.starts_with(['/', '.', '~']) || (letters.len() > 1 && !is_name)
}

/// Appends the field in the `cron` crate's spelling, after moving its specials into `days`.
fn respell(text: &str, field: Field, name: &str, days: &mut Days, output: &mut String) -> Result<Selection, String> {
    if text == "*" || (text == "?" && matches!(field, Field::Day | Field::Weekday)) {
        output.push_str("* ");
        return Ok(Selection::All);
    }
    for item in text.split(',') {
        if item.is_empty() {
            return Err("a list has an empty item: remove the spare comma, or the space beside it".to_owned());
        }
        if !day_fields::take_special(item, field, days)? {
            Span::parse(item, field, name)?.respell(field, output);
        }
    }
    let selection = if output.ends_with(',') { Selection::Listed } else { Selection::OnlySpecials };
    match selection {
        Selection::Listed => drop(output.pop()),
        _ => output.push('*'),
    }
    output.push(' ');
    Ok(selection)
}

fn bits(values: &impl TimeUnitSpec) -> u64 {
    values.iter().fold(0, |mask, value| mask | 1 << value)
}
