use crate::MIN_INTERVAL;

/// Keeps every sum far from the size at which a `Duration` overflows.
const MAX_DIGITS: usize = 9;

/// The length of an interval such as `1h 30m`.
pub(super) fn parse_millis(text: &str) -> Result<i64, String> {
    let lowercase = text.to_ascii_lowercase();
    if text.split(|character: char| !character.is_ascii_alphabetic()).any(|unit| unit == "M") {
        return Err(format!("`M` in `{text}` may mean minutes or months: write `m` for minutes, or use @monthly"));
    }
    if lowercase.contains("mo")
        || lowercase.split(|character: char| !character.is_ascii_alphabetic()).any(|unit| unit.starts_with('y'))
    {
        return Err("months and years have no fixed length: give days, or use a cron expression such as `0 0 1 */3 *`"
            .to_owned());
    }
    if text
        .split('.')
        .flat_map(|part| part.split(char::is_alphabetic))
        .any(|number| number.bytes().filter(u8::is_ascii_digit).count() > MAX_DIGITS)
    {
        return Err(format!("a number in an interval has at most {MAX_DIGITS} digits: use a larger unit"));
    }
    let interval = humantime::parse_duration(&lowercase).map_err(|cause| {
        format!("`{text}` is not an interval ({cause}): write one like `@every 90s` or `@every 1h30m`")
    })?;
    if interval < MIN_INTERVAL {
        return Err(format!("the interval `{text}` is too short: the shortest is {MIN_INTERVAL:?}"));
    }
    if interval.subsec_nanos() % 1_000_000 != 0 {
        return Err(format!("the interval `{text}` is too fine: round it to whole milliseconds"));
    }
    i64::try_from(interval.as_millis())
        .ok()
        .filter(|millis| crate::time::ALL_TIME.contains(millis))
        .ok_or_else(|| format!("the interval `{text}` is too long: it reaches past the year 9999"))
}
