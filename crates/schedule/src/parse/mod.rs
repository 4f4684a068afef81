//! From the text of an expression to a pattern.

mod day_fields;
mod field;
mod fields;
mod interval;
mod span;

pub(crate) use field::{MONTH_NAMES, WEEKDAY_NAMES};

use crate::pattern::Pattern;
use crate::{Error, MAX_EXPRESSION_BYTES, Spec, Zone, time};

const MACROS: [(&str, &str); 7] = [
    ("@hourly", "0 * * * *"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@weekly", "0 0 * * 0"),
    ("@monthly", "0 0 1 * *"),
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
];

/// The spec's zone, and its expression without the zone prefix.
pub(crate) fn split_zone<'a>(spec: &Spec<'a>) -> Result<(Zone, &'a str), Error> {
    if spec.expression.len() > MAX_EXPRESSION_BYTES {
        return Err(Error::schedule(format!(
            "the expression is over the limit of {MAX_EXPRESSION_BYTES} bytes: shorten its lists \
             with ranges and steps"
        )));
    }
    let expression = spec.expression.trim_start_matches('\u{feff}').trim();
    if let Some(character) = expression.chars().find(|character| !character.is_ascii()) {
        return Err(Error::schedule(format!(
            "only ASCII is allowed, and `{character}` (U+{:04X}) is not: type it again with a plain \
             dash, digit or space",
            u32::from(character)
        )));
    }
    let zone = Zone::named(spec.timezone)?;
    let (word, rest) = split_word(expression);
    let is_zone_key = |key: &str| ["CRON_TZ", "TZ"].iter().any(|known| key.eq_ignore_ascii_case(known));
    let Some((key, name)) = word.split_once('=').filter(|(key, _)| is_zone_key(key)) else {
        return Ok((zone, expression));
    };
    let name = name.trim_matches(['"', '\'']);
    if name.is_empty() {
        return Err(Error::schedule(format!("`{key}=` names no zone: write {key}=Europe/Berlin")));
    }
    let prefix = Zone::named(name).map_err(|error| Error::schedule(error.to_string()))?;
    if !spec.timezone.trim().is_empty() && prefix.name() != zone.name() {
        let message = format!("two zones are given, {prefix:?} by `{key}=` and {zone:?} by `timezone`: remove one");
        return Err(Error::new("timezone", message));
    }
    Ok((prefix, rest))
}

/// `origin` is the Unix millisecond from which an interval counts.
pub(crate) fn pattern(expression: &str, name: &str, zone: &Zone, origin: i64) -> Result<Pattern, String> {
    let (word, rest) = split_word(expression);
    let every = |text| Ok(Pattern::Every { origin, interval: interval::parse_millis(text)? });
    let is = |text: &str, known| text.eq_ignore_ascii_case(known);
    if word.is_empty() {
        Err("there is nothing to parse: write a schedule such as `0 9 * * MON-FRI`".to_owned())
    } else if is(word, "@every") {
        every(rest)
    } else if is(rest, "seconds") || is(rest, "second") {
        every(expression)
    } else if is(word, "@at") {
        time::parse_millis(rest, zone).map(Pattern::Once)
    } else if is(word, "@reboot") {
        Err("@reboot is an event on one machine, not a time: use `@at TIME` to run once".to_owned())
    } else if word.starts_with('@') || expression.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        let known = MACROS.iter().find(|(known, _)| is(expression, known));
        let (_, fields) = known.ok_or_else(|| {
            let names = MACROS.map(|(name, _)| name).join(", ");
            format!("no such macro `{expression}`: use one of {names} by itself, `@every 90s` or `@at TIME`")
        })?;
        fields::parse(fields, name).map(Pattern::Cron)
    } else {
        fields::parse(expression, name).map(Pattern::Cron)
    }
}

fn split_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}
