//! The lines of the text: an expression, a zone, a time to search from, `start`, `end`, and entries of `except`.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use quoron_schedule::{Fires, Schedule, Spec};

/// Zones, each with a moment just before its clocks jump: by an hour both ways, by half an hour, and by a whole day.
const JUMPS: &[(&str, &str)] = &[
    ("America/New_York", "2027-03-14T06:59:58Z"),
    ("America/Havana", "2027-11-07T04:59:58Z"),
    ("Australia/Lord_Howe", "2027-04-03T14:59:58Z"),
    ("Pacific/Apia", "2011-12-30T09:59:58Z"),
];
const FIRES_FOLLOWED: u64 = 3;
const JITTER: Duration = Duration::from_secs(90);

pub fn check(text: &str) {
    let mut lines = text.split('\n');
    let [expression, timezone, from, start, end] = std::array::from_fn(|_| lines.next().unwrap_or_default());
    let except: Vec<String> = lines.map(str::to_owned).collect();
    let spec = Spec { expression, timezone, name: "fuzz", start, end, except: &except, jitter: JITTER };
    let schedule = match Schedule::new(&spec) {
        Ok(schedule) => schedule,
        Err(error) => return assert!(!error.to_string().is_empty()),
    };
    assert!(!schedule.describe().is_empty());
    assert!(schedule.offset() < JITTER);
    assert!(follow(&schedule, DateTime::<Utc>::MIN_UTC) > 0, "what is accepted fires at some time");
    if let Ok(from) = schedule.zone().parse_time(from) {
        follow(&schedule, from);
    }
    for (timezone, from) in JUMPS {
        if let Ok(schedule) = Schedule::new(&Spec { timezone, ..spec.clone() }) {
            follow(&schedule, from.parse().unwrap());
        }
    }
}

/// Searching forwards, searching backwards and counting must agree. Gives the number of fires seen.
fn follow(schedule: &Schedule, from: DateTime<Utc>) -> u64 {
    let mut seen: Option<Fires> = None;
    let mut after = from;
    for count in 1..=FIRES_FOLLOWED {
        let Some(fire) = schedule.next_after(after) else {
            assert_eq!(schedule.last_at_or_before(DateTime::<Utc>::MAX_UTC), schedule.last_at_or_before(after));
            break;
        };
        let just_before = fire - TimeDelta::milliseconds(1);
        assert!(fire > after, "{fire} is not after {after}");
        assert_eq!(schedule.next_after(just_before), Some(fire));
        assert_eq!(schedule.last_at_or_before(fire), Some(fire));
        assert_eq!(schedule.last_at_or_before(just_before), schedule.last_at_or_before(after), "a fire is skipped");
        seen = Some(Fires { count, first: seen.map_or(fire, |seen| seen.first), last: fire });
        after = fire;
    }
    assert_eq!(schedule.fires_between(from, after), seen);
    seen.map_or(0, |seen| seen.count)
}
