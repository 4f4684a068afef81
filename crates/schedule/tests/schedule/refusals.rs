use proptest::prelude::*;
use quoron_schedule::{MAX_EXPRESSION_BYTES, Schedule};

use crate::{assert_refused, seeded, spec, time};

#[test]
fn a_refusal_names_its_cause_and_each_reading() {
    let long = format!("{}0 * * * *", "0,".repeat(MAX_EXPRESSION_BYTES));
    for (expression, causes) in [
        ("0 0 9 ? * 2-6", &["Quartz", "`MON-FRI`", "`TUE-SAT`"][..]),
        ("0 9 ? * 6#3", &["`FRI#3`", "`SAT#3`"]),
        ("0 9 ? * 0", &["no weekday 0", "`SUN`"]),
        ("0 0 9 13 * FRI", &["either matches", "both do"]),
        ("0 0 9 */2 * FRI 2030", &["both day fields"]),
        ("*/90 * * * *", &["larger than its field", "first value", "`@every 90m`"]),
        ("0 0 * * MON/2", &["1-7/2"]),
        ("0 0 * * L", &["FRIL", "SAT"]),
        ("0 0 L-31 * *", &["0 to 30"]),
        ("0 0 L-29 2 *", &["never fires"]),
        ("0 0 0 29 2 * 2027", &["never fires"]),
        ("0 0 0 1 1 * 2101", &["1970 to 2100"]),
        ("0 0 0 1 1 * 2030-2028", &["2028-2030"]),
        ("0 0 0 1 1 * H", &["cannot pick a year"]),
        ("0 12 * * ? *", &["the first is seconds"]),
        ("TZ=America/New_York 0 * 2 14 3 * 2027", &["never fires"]),
        ("TZ= 0 0 * * *", &["names no zone"]),
        ("TZ=Europe/Berln @daily", &["Europe/Berlin"]),
        ("@every 99ms", &["shortest is 100ms"]),
        ("@every 100500us", &["whole milliseconds"]),
        ("@every 5", &["not an interval"]),
        ("@every", &["not an interval"]),
        ("@every 5M", &["minutes or months"]),
        ("@every 1 month", &["no fixed length"]),
        ("@every 999999999w", &["too long"]),
        ("@every 18446744073709551615s 1000ms", &["digits"]),
        ("@at noon", &["not a valid time"]),
        (&long, &["limit of 1024 bytes"]),
    ] {
        for cause in causes {
            assert_refused(&spec(expression, ""), "schedule", cause);
        }
    }
}

const ITEM: &str = r"(\*|\?|H|L|LW|\$|[0-7]|[0-9]{1,2}|FRI|H\([0-9]-[0-9]\))([-/#][0-9]{1,2}|[LW]){0,2}";

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn any_text_is_refused_or_fires(
        mut fields in prop::collection::vec(Just("*".to_owned()), 5..8),
        items in prop::collection::vec((0..7usize, prop_oneof![9 => ITEM, 1 => "\\PC{0,6}"]), 1..3),
    ) {
        for (index, item) in items {
            let count = fields.len();
            fields[index % count] = item;
        }
        match Schedule::new(&spec(&fields.join(" "), "Europe/Berlin")) {
            Ok(schedule) => {
                prop_assert!(schedule.next_after(time("1969-01-01T00:00:00Z")).is_some());
                prop_assert!(schedule.describe().ends_with("(Europe/Berlin)"));
            }
            Err(error) => prop_assert_eq!(error.field(), "schedule"),
        }
    }
}
