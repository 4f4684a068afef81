//! Rewrites other schedulers' cron expressions where Quoron would read them differently, or refuse them.

use quoron_schedule::{Schedule, Spec};

use crate::Job;

const MONTHS: &[&str] = &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: &[&str] = &["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

struct Field {
    least: u32,
    most: u32,
    names: &'static [&'static str],
}

const SIXTY: Field = Field { least: 0, most: 59, names: &[] };
/// From the second to the weekday.
const FIELDS: [Field; 6] = [
    SIXTY,
    SIXTY,
    Field { least: 0, most: 23, names: &[] },
    Field { least: 1, most: 31, names: &[] },
    Field { least: 1, most: 12, names: MONTHS },
    Field { least: 0, most: 7, names: WEEKDAYS },
];
const DAY: usize = 3;
const WEEKDAY: usize = 5;

impl Field {
    fn value(&self, text: &str) -> Option<u32> {
        let named = (self.least..).zip(self.names).find(|(_, name)| name.eq_ignore_ascii_case(text));
        named.map(|(value, _)| value).or_else(|| text.parse().ok())
    }

    fn is_backwards(&self, item: &str) -> bool {
        let range = item.split('/').next().and_then(|range| range.split_once('-'));
        range.and_then(|(from, to)| self.value(from).zip(self.value(to))).is_some_and(|(from, to)| from > to)
    }

    /// A step past the field's end selects only the first value. A star stays, as it decides how days combine.
    fn without_long_step(&self, item: &str) -> String {
        // Sunday has two numbers, and counts once.
        let size = if self.names == WEEKDAYS { 7 } else { self.most - self.least + 1 };
        match item.split_once('/') {
            Some((range, step)) if step.parse().is_ok_and(|step: u32| step > size) => format!("{range}/{size}"),
            _ => item.to_owned(),
        }
    }
}

/// Sets the schedule from a macro or the five fields of Vixie's cron, which pg_cron shares.
pub(crate) fn vixie(fields: &[&str], job: &mut Job) {
    if let [name] = fields {
        job.task.schedule = (*name).to_owned();
        return;
    }
    let mut rewritten = Vec::new();
    for (text, field) in fields.iter().zip(&FIELDS[1..]) {
        let (backwards, mut items): (Vec<_>, Vec<_>) = text.split(',').partition(|item| field.is_backwards(item));
        if items.is_empty() {
            job.deactivate(&format!("`{text}` runs backwards: it selected nothing in cron, and wraps around here"));
            items = backwards;
        } else if !backwards.is_empty() {
            job.note(format!("`{}` is left out: it runs backwards, and selected nothing", backwards.join(",")));
        }
        rewritten.push(items.iter().map(|item| field.without_long_step(item)).collect::<Vec<_>>().join(","));
    }
    job.task.schedule = rewritten.join(" ");
}

/// Sets the schedule from an expression of the Go library robfig/cron, which Kubernetes and Dkron use.
pub(crate) fn robfig(expression: &str, job: &mut Job) {
    let mut fields: Vec<&str> = expression.split_whitespace().collect();
    if let Some(zone) = fields.first().and_then(|first| first.strip_prefix("CRON_TZ=").or(first.strip_prefix("TZ="))) {
        job.task.timezone = zone.to_owned();
        fields.remove(0);
    }
    job.task.schedule = match fields[..] {
        ["@every", interval] => {
            job.note("`@every` now counts from 1970, not from when the scheduler took the job up");
            let whole = humantime::parse_duration(interval).map(|interval| format!("{}s", interval.as_secs().max(1)));
            format!("@every {}", whole.as_deref().unwrap_or(interval))
        }
        [_, _, _, _, _] => robfig_fields(&[&["0"], &fields[..]].concat()),
        [_, _, _, _, _, _] => robfig_fields(&fields),
        _ => fields.join(" "),
    };
    let is_fixed_time = fields.len() >= 5 && !fields.iter().rev().skip(3).take(2).any(|field| field.starts_with('*'));
    if is_fixed_time && !job.task.timezone.ends_with("UTC") {
        job.note("if a change of clocks skips or repeats its time, it now fires once, not never or twice");
    }
}

fn robfig_fields(fields: &[&str]) -> String {
    let fields: Vec<String> = fields.iter().map(|text| text.replace('?', "*")).collect();
    let is_star = |index: usize| fields[index].split(',').any(|item| matches!(item, "*" | "*/1"));
    // There a star with a step restricts the day like any list, so that a match of either day field is enough.
    let either_day = !is_star(DAY) && !is_star(WEEKDAY);
    let rewrite = |(index, (text, field)): (usize, (&String, &Field))| {
        if is_star(index) {
            return "*".to_owned();
        }
        let item = |item: &str| match (index, item.split_once('/')) {
            (DAY, Some(("*", step))) if either_day => format!("1-31/{step}"),
            (WEEKDAY, Some(("*", step))) if either_day => format!("0-6/{step}"),
            (WEEKDAY, Some((from, step))) if field.value(from).is_some() => format!("{from}-6/{step}"),
            _ => item.to_owned(),
        };
        text.split(',').map(|text| field.without_long_step(&item(text))).collect::<Vec<_>>().join(",")
    };
    let rewritten: Vec<String> = fields.iter().zip(&FIELDS).enumerate().map(rewrite).collect();
    rewritten[usize::from(rewritten[0] == "0")..].join(" ")
}

/// Why Quoron refuses the expression, if it does.
pub(crate) fn problem(expression: &str) -> Option<String> {
    Schedule::new(&Spec { expression, ..Spec::default() }).err().map(|error| error.to_string())
}
