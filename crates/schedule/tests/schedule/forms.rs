use std::collections::HashSet;
use std::time::Duration;

use chrono::{DateTime, Utc};
use quoron_schedule::{Schedule, Spec};

use crate::{fires, schedule, spec, time};

const NEW_YEAR: &str = "2027-01-01T00:00:00Z";

#[test]
fn spellings_of_one_schedule_agree() {
    for (spelling, plain) in [
        ("0 0 $ * *", "0 0 L * *"),
        ("0 0 L-3 1 *", "0 0 28 1 *"),
        ("0 0 * * FRI-MON", "0 0 * * 0,1,5,6"),
        ("0 0 * * friday-Monday/2", "0 0 * * 0,5"),
        ("0 0 * * 7-2", "0 0 * * 0,1,2"),
        ("0 0 * * MON-7", "0 0 * * *"),
        ("0 22-2 * * *", "0 0,1,2,22,23 * * *"),
        ("0 21-4/4 * * *", "0 1,21 * * *"),
        ("0 0 1 NOV-FEB *", "0 0 1 1,2,11,12 *"),
        ("0 0 1 JUL/2 *", "0 0 1 7,9,11 *"),
        ("0 0 0 ? * FRI#2 *", "0 0 * * 5#2"),
        ("0 0 0 ? * */2", "0 0 * * 0,2,4,6"),
        ("\u{feff} 0 9 * * *\r\n", "0 9 * * *"),
        ("30 Seconds", "*/30 * * * * *"),
        ("@EVERY 1H", "@hourly"),
        ("CRON_TZ=asia/tokyo 0 9 * * *", "0 0 * * *"),
        ("TZ=\"Asia/Tokyo\"\t@daily", "0 15 * * *"),
    ] {
        let listed = |expression| fires(&schedule(expression, ""), NEW_YEAR, 40);
        assert_eq!(listed(spelling), listed(plain), "{spelling}");
    }
}

#[test]
fn rarer_forms_fire_when_they_say() {
    for (expression, expected) in [
        ("0 0 0 1 1 * 2030,2100", "2030-01-01T00:00:00Z 2100-01-01T00:00:00Z"),
        ("@at 2027-03-01T09:00:00+01:00", "2027-03-01T08:00:00Z"),
        ("TZ=Asia/Tokyo @at 2027-03-01 09:00", "2027-03-01T00:00:00Z"),
        ("0 0 1W 5 *", "2027-05-03T00:00:00Z 2028-05-01T00:00:00Z 2029-05-01T00:00:00Z"),
        ("0 0 31W * *", "2027-01-29T00:00:00Z 2027-03-31T00:00:00Z 2027-05-31T00:00:00Z"),
        ("0 0 * 2 MON#5", "2044-02-29T00:00:00Z 2072-02-29T00:00:00Z 2112-02-29T00:00:00Z"),
        ("@every 100ms", "2027-01-01T00:00:00.100Z 2027-01-01T00:00:00.200Z 2027-01-01T00:00:00.300Z"),
        ("@every 7d", "2027-01-07T00:00:00Z 2027-01-14T00:00:00Z 2027-01-21T00:00:00Z"),
    ] {
        assert_eq!(fires(&schedule(expression, ""), NEW_YEAR, 3), expected, "{expression}");
    }
}

#[test]
fn a_century_of_seconds_is_counted_exactly() {
    let (after, until) = (time(NEW_YEAR), time("2127-01-01T00:00:00Z"));
    for expression in ["* * * * * *", "1 second"] {
        let fires = schedule(expression, "America/New_York").fires_between(after, until).unwrap();
        assert_eq!((fires.count as i64, fires.last), ((until - after).num_seconds(), until));
    }
}

#[test]
fn time_ends_with_the_year_9999() {
    for zone in ["", "Europe/London"] {
        let yearly = schedule("0 12 31 12 *", zone);
        let (earliest, latest) = (DateTime::<Utc>::MIN_UTC, DateTime::<Utc>::MAX_UTC);
        let all = yearly.fires_between(earliest, latest).unwrap();
        assert_eq!((all.count, all.last), (8030, time("9999-12-31T12:00:00Z")));
        assert_eq!(yearly.next_after(all.last), None);
        assert_eq!(yearly.next_after(latest), None);
        assert_eq!(yearly.last_at_or_before(earliest), None);
        assert_eq!(yearly.fires_between(latest, earliest), None);
    }
}

/// A change to these values would move the fires of existing tasks.
#[test]
fn the_hash_is_pinned() {
    let spec = Spec { jitter: Duration::from_secs(3600), ..spec("H H H H H *", "") };
    let hashed = Schedule::new(&spec).unwrap();
    assert_eq!(fires(&hashed, NEW_YEAR, 1), "2027-07-13T15:09:14Z");
    assert_eq!(hashed.offset(), Duration::from_millis(2_466_935));
    assert_eq!(schedule("0 0 * * H", "").describe(), "at 00:00, on Wednesday (UTC)");
}

#[test]
fn hashed_values_cover_their_range_and_no_more() {
    for (expression, choices) in [
        ("H/15 * * * *", 15),
        ("H(0-5) * * * *", 6),
        ("H(10-29)/5 * * * *", 5),
        ("0 H(22-1) * * *", 4),
        ("0 0 H * *", 28),
        ("H H(0-1) * * *", 120),
    ] {
        let describe = |number: u32| {
            let name = &format!("task-{number}");
            Schedule::new(&Spec { name, ..spec(expression, "") }).unwrap().describe()
        };
        assert_eq!((0..1500).map(describe).collect::<HashSet<_>>().len(), choices, "{expression}");
    }
}

#[test]
fn descriptions_read_as_english() {
    for (expression, expected) in [
        ("* * * * *", "every minute"),
        ("*/10 * * * * *", "every 10 seconds"),
        ("@hourly", "at minute 0 of every hour"),
        ("0 */2 * * *", "at minute 0 of every 2nd hour"),
        ("*/45 * * * *", "at minutes 0 and 45 of every hour"),
        ("*/15 9-17 * * 1-5", "every 15 minutes of hours 9 to 17, on Monday to Friday"),
        ("30 6,18 * * *", "at 06:30 and 18:30, every day"),
        ("0 0 13 * FRI", "at 00:00, on the 13th of the month and also on Friday"),
        ("0 0 1-7 * */7", "at 00:00, on the 1st to 7th of the month but only on Sunday"),
        ("0 0 1-31 * 1", "at 00:00, every day"),
        ("0 0 0 LW 3 ? 2030", "at 00:00, on the last weekday of the month, in March, in 2030"),
        ("0 9 * * FRI#2", "at 09:00, on the second Friday of the month"),
        ("@every 90s", "every 1 minute and 30 seconds"),
        ("@at 2027-03-01T09:00:00Z", "once, at 2027-03-01 09:00:00"),
    ] {
        assert_eq!(schedule(expression, "").describe(), format!("{expected} (UTC)"));
    }
}

#[test]
fn a_schedule_is_small_and_can_be_shared() {
    fn size<T: Send + Sync + Clone>() -> usize {
        size_of::<T>()
    }
    assert!(size::<Schedule>() <= 88, "{}", size::<Schedule>());
}

#[test]
fn a_year_is_covered_to_its_ends_in_the_zones_farthest_from_utc() {
    for (zone, expected) in [
        ("Pacific/Kiritimati", "2029-12-31T10:00:00Z 2030-12-31T09:00:00Z"),
        ("Pacific/Pago_Pago", "2030-01-01T11:00:00Z 2031-01-01T10:00:00Z"),
    ] {
        let hourly = schedule("0 0 * * * * 2030", zone);
        let all = hourly.fires_between(time("1970-01-01T00:00:00Z"), time("9999-01-01T00:00:00Z")).unwrap();
        assert_eq!(format!("{:?} {:?}", all.first, all.last), expected);
        assert_eq!(all.count, 365 * 24);
    }
}
