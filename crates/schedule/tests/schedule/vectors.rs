use quoron_schedule::Fires;
use serde_json::Value;

use crate::{assert_refused, schedule, spec, time};

fn vectors(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn every_vector_fires_as_listed_forwards_backwards_and_counted() {
    let mut all = vectors(include_str!("../vectors/next.jsonl"));
    all.extend(vectors(include_str!("../vectors/recent-zones.jsonl")));
    assert_eq!(all.len(), 410);
    for vector in all {
        let schedule = schedule(text(&vector["expr"]), text(&vector["tz"]));
        let after = time(text(&vector["after"]));
        let fires: Vec<_> = vector["next"].as_array().unwrap().iter().map(text).map(time).collect();
        let mut previous = after;
        for (count, &fire) in (1..).zip(&fires) {
            assert_eq!(schedule.next_after(previous), Some(fire), "{vector}");
            assert_eq!(schedule.last_at_or_before(fire), Some(fire), "{vector}");
            let expected = Fires { count, first: fires[0], last: fire };
            assert_eq!(schedule.fires_between(after, fire), Some(expected), "{vector}");
            previous = fire;
        }
    }
}

#[test]
fn every_invalid_expression_is_refused_for_its_cause() {
    let all = vectors(include_str!("../vectors/invalid.jsonl"));
    assert_eq!(all.len(), 82);
    for vector in all {
        let cause = text(&vector["why"]).split(" (").next().unwrap();
        assert_refused(&spec(text(&vector["expr"]), ""), "schedule", cause);
    }
}
