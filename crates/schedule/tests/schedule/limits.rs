use std::time::Duration;

use quoron_schedule::{MAX_EXCEPT_ENTRIES, MAX_JITTER, Schedule, Spec};

use crate::{assert_refused, fires, spec};

fn all_fires(spec: &Spec) -> String {
    fires(&Schedule::new(spec).unwrap(), "2000-01-01T00:00:00Z", 10)
}

#[test]
fn start_and_end_are_inclusive() {
    let daily = Spec { start: "2027-03-01T23:00", ..spec("0 23 * * *", "Asia/Tokyo") };
    for end in ["2027-03-02", "2027-03-02 23:00:00", "2027-03-02T14:00:00Z", "2027-03-03 22:59"] {
        assert_eq!(all_fires(&Spec { end, ..daily }), "2027-03-01T14:00:00Z 2027-03-02T14:00:00Z");
    }
}

#[test]
fn an_interval_counts_from_start_and_keeps_its_beat_across_exceptions() {
    let except = &["2027-03-03".to_owned(), "2027-03-02..2027-03-04".to_owned()];
    let spec = Spec { start: "2027-03-01 01:00", end: "2027-03-05", except, ..spec("@every 19h", "") };
    assert_eq!(all_fires(&spec), "2027-03-01T01:00:00Z 2027-03-01T20:00:00Z 2027-03-05T00:00:00Z 2027-03-05T19:00:00Z");
    assert_eq!(
        Schedule::new(&spec).unwrap().describe(),
        "every 19 hours, from 2027-03-01 01:00:00, until the end of 2027-03-05, except on 2027-03-02 to 2027-03-04 (UTC)"
    );
}

#[test]
fn limits_that_leave_no_fire_are_refused() {
    let monthly = |start, end| Spec { start, end, ..spec("@monthly", "") };
    assert_refused(&monthly("2027-03-02", "2027-03-01"), "end", "`end` is before `start`");
    assert_refused(&monthly("2027-03-02", "2027-03-31"), "end", "no fire lies between");
    let except = &["2027-04-01".to_owned()];
    assert_refused(&Spec { except, ..monthly("2027-03-02", "2027-04-30") }, "except", "every fire");
    let once = spec("@at 2027-03-01", "");
    assert_refused(&Spec { start: "2027-03-02", ..once }, "start", "before `start`");
    assert_refused(&Spec { end: "2027-02-28", ..once }, "end", "after `end`");
}

#[test]
fn malformed_limits_are_refused() {
    let daily = spec("@daily", "");
    assert_refused(&Spec { start: "tomorrow", ..daily }, "start", "not a valid time");
    assert_refused(&Spec { start: "27-03-01", ..daily }, "start", "1970 to 9999");
    assert_refused(&Spec { end: "2027-02-30", ..daily }, "end", "not a valid time");
    for (entry, count, cause) in [
        ("12/24/2027", 1, "not a valid date"),
        ("2027-12-26..2027-12-24", 1, "write 2027-12-24..2027-12-26"),
        ("2027-12-24", MAX_EXCEPT_ENTRIES + 1, "the limit is 1000"),
    ] {
        let except = &vec![entry.to_owned(); count];
        assert_refused(&Spec { except, ..daily }, "except", cause);
    }
    assert_refused(&Spec { jitter: MAX_JITTER * 2, ..daily }, "jitter", "365 days");
}

#[test]
fn jitter_is_an_offset_and_leaves_nominal_fires_alone() {
    let plain = spec("@daily", "");
    for jitter in [Duration::ZERO, Duration::from_micros(10), Duration::from_secs(5), MAX_JITTER] {
        let spec = Spec { jitter, ..plain };
        assert!(Schedule::new(&spec).unwrap().offset() < jitter.max(Duration::from_nanos(1)));
        assert_eq!(all_fires(&spec), all_fires(&plain));
    }
}
