//! The seven fields, and the single values that each accepts.

pub(crate) const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(crate) const WEEKDAY_NAMES: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Field {
    Second,
    Minute,
    Hour,
    Day,
    Month,
    Weekday,
    Year,
}

impl Field {
    /// For messages. It also seeds `H`, so it must never change.
    pub fn plural(self) -> &'static str {
        match self {
            Field::Second => "seconds",
            Field::Minute => "minutes",
            Field::Hour => "hours",
            Field::Day => "days of the month",
            Field::Month => "months",
            Field::Weekday => "weekdays",
            Field::Year => "years",
        }
    }

    /// The lowest and highest distinct value. Weekday 7 is only another way to write 0.
    pub fn bounds(self) -> (u32, u32) {
        match self {
            Field::Second | Field::Minute => (0, 59),
            Field::Hour => (0, 23),
            Field::Day => (1, 31),
            Field::Month => (1, 12),
            Field::Weekday => (0, 6),
            Field::Year => (1970, 2100),
        }
    }

    pub fn size(self) -> u32 {
        let (lowest, highest) = self.bounds();
        highest - lowest + 1
    }

    /// The value of a name, cut to no fewer than three letters.
    pub fn named(self, text: &str) -> Option<u32> {
        let names: &[&str] = match self {
            Field::Month => &MONTH_NAMES,
            Field::Weekday => &WEEKDAY_NAMES,
            _ => &[],
        };
        let begins = |name: &&str| name.get(..text.len().max(3)).is_some_and(|head| head.eq_ignore_ascii_case(text));
        Some(names.iter().position(begins)? as u32 + self.bounds().0)
    }

    /// Reads one number or name, in upper case.
    pub fn value(self, text: &str) -> Result<u32, String> {
        let (lowest, highest) = self.bounds();
        let highest = highest + u32::from(self == Field::Weekday);
        match number(text).or_else(|| self.named(text)) {
            Some(value) if (lowest..=highest).contains(&value) => Ok(value),
            Some(_) => Err(format!("{} go from {lowest} to {highest}", self.plural())),
            None => Err(self.why_not_a_value(text)),
        }
    }

    fn why_not_a_value(self, text: &str) -> String {
        let stem = text.trim_end_matches(['L', 'W']);
        let is_day_special =
            text.contains(['#', '?', '$']) || (stem != text && (stem.is_empty() || number(stem).is_some()));
        let example = match self {
            Field::Month => "a number or JAN to DEC",
            Field::Weekday => "a number or SUN to SAT",
            _ => "a number",
        };
        if text.contains('*') && text.contains(|character: char| character.is_ascii_digit()) {
            format!("the slash of the step is missing: write */{}", text.trim_matches('*'))
        } else if is_day_special {
            "L, W, # and ? belong in the day fields: L, L-3, LW or 15W for a day of the month, 5L or \
             FRI#2 for a weekday, and ? alone in either"
                .to_owned()
        } else if Field::Month.named(text).or(Field::Weekday.named(text)).is_some() {
            "the name is in the wrong field: the order is minute, hour, day, month, weekday".to_owned()
        } else if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            format!("no such name: write {example}")
        } else {
            format!("`{text}` is not a value: write {example}")
        }
    }
}

/// Reads digits and nothing else. Too many of them give a number that no field accepts.
pub(super) fn number(text: &str) -> Option<u32> {
    let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| text.parse().unwrap_or(u32::MAX))
}
