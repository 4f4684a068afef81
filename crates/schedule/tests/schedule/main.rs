mod forms;
mod limits;
mod model;
mod refusals;
mod vectors;
mod zones;

use chrono::{DateTime, SecondsFormat, Utc};
use proptest::test_runner::{Config, RngSeed};
use quoron_schedule::{Schedule, Spec};

fn spec<'a>(expression: &'a str, timezone: &'a str) -> Spec<'a> {
    Spec { expression, timezone, name: "nightly-report", ..Spec::default() }
}

fn schedule(expression: &str, timezone: &str) -> Schedule {
    Schedule::new(&spec(expression, timezone)).unwrap_or_else(|error| panic!("{expression}: {error}"))
}

fn time(text: &str) -> DateTime<Utc> {
    text.parse().unwrap()
}

/// Up to `count` fires, as RFC 3339 times with spaces between.
fn fires(schedule: &Schedule, after: &str, count: usize) -> String {
    let fires = std::iter::successors(schedule.next_after(time(after)), |fire| schedule.next_after(*fire));
    let texts: Vec<_> = fires.take(count).map(|fire| fire.to_rfc3339_opts(SecondsFormat::AutoSi, true)).collect();
    texts.join(" ")
}

#[track_caller]
fn assert_refused(spec: &Spec, field: &str, cause: &str) {
    let error = Schedule::new(spec).expect_err(spec.expression);
    assert!(error.to_string().contains(cause), "{spec:?}: wanted `{cause}` in `{error}`");
    assert_eq!(error.field(), field, "{spec:?}: {error}");
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(2027), failure_persistence: None, ..Config::default() }
}
