//! The stories that settle what the rules of the graph mean. Time starts on a Monday at midnight.

use crate::world::World;

const NIGHTLY: &str = "- {name: A, schedule: '0 1 * * *', steps: [shell: sleep 10m]}
  - {name: B, schedule: '0 2 * * *', steps: [shell: sleep 10m]}";

fn with_c(fields: &str) -> World {
    World::new(&format!("{NIGHTLY}\n  - {{name: C, {fields}, steps: [shell: sleep 10m]}}"))
}

#[test]
fn a_chain_is_skipped_when_its_source_changed_nothing() {
    let mut world = World::new(
        "- {name: A, schedule: '0 1 * * *', if_changed: true, steps: [shell: changes 0]}
  - {name: B, after: [A], if_changed: true, steps: [shell: ok]}
  - {name: C, after: [B], if_changed: true, steps: [shell: ok]}",
    );
    world.pass("2h");
    assert_eq!(world.journal("A"), ["01:00 succeeded"]);
    assert_eq!([world.journal("B"), world.journal("C")], [["01:00 skipped"], ["01:00 skipped"]]);
}

#[test]
fn a_repeat_waits_for_the_descendants_and_its_failure_is_replaced_at_the_next_fire() {
    for (a_takes, b_takes) in [("5m", "1m"), ("1m", "5m")] {
        let mut world = World::new(
            "- {name: A, schedule: '0 1 * * *', if_changed: true, steps: [shell: ok]}
  - {name: B, schedule: '0 1 * * *', if_changed: true, repeat: 1, steps: [shell: ok]}
  - {name: C, after: [A, B], if_changed: true, steps: [shell: sleep 1m changes 1]}
  - {name: D, after: [B], if_changed: true, steps: [shell: sleep 1m]}
  - {name: E, after: [C], if_changed: true, steps: [shell: sleep 1m]}",
        );
        world.plan("A", vec![format!("sleep {a_takes} changes 5"); 2]);
        let unchanged = format!("sleep {b_takes} changes 0");
        world.plan("B", [&unchanged, "fail", &unchanged, &unchanged]);
        world.pass("2h");
        assert_eq!(world.order(), "A B C E B");
        assert_eq!(world.journal("B"), ["01:00 succeeded", "01:00 failed"]);
        assert_eq!(world.journal("D"), ["01:00 skipped", "01:00 upstream_failed"]);
        assert_eq!([world.journal("C"), world.journal("E")], [["01:00 succeeded"], ["01:00 succeeded"]]);

        world.pass("1day");
        assert_eq!(world.journal("C"), ["01:00 succeeded", "01:00 succeeded"]);
        assert_eq!(world.times("C"), ["Mon 01:05", "Tue 01:05"]);
    }
}

#[test]
fn a_join_runs_once_a_night_after_its_later_parent() {
    let mut world = with_c("after: [A, B]");
    world.pass("3days");
    assert_eq!(world.times("C"), ["Mon 02:10", "Tue 02:10", "Wed 02:10"]);
}

#[test]
fn an_edge_added_between_the_parents_fires_keeps_the_nights_together() {
    for (known, added) in [("A", "B"), ("B", "A")] {
        let mut world = with_c(&format!("after: [{known}]"));
        world.pass("1day 90m");
        world.starts.clear();
        world.link(added, "C").unwrap();
        world.pass("2days 1h");
        let first = (known == "B").then_some("Tue 02:10");
        assert_eq!(world.times("C"), first.into_iter().chain(["Wed 02:10", "Thu 02:10"]).collect::<Vec<_>>());
    }
}

#[test]
fn a_days_pause_keeps_the_nights_together() {
    for (paused, from, length) in [("", "30m", "25h"), ("", "90m", "24h"), ("A", "30m", "25h"), ("B", "90m", "24h")] {
        let mut world = with_c("after: [A, B]");
        world.pass(from);
        world.set_paused(paused, true);
        world.pass(length);
        world.set_paused(paused, false);
        world.pass("2days 1h");
        // Monday's pair may still be made up on Tuesday, before that night's.
        let times = world.times("C");
        assert!(
            times.ends_with(&["Tue 02:10", "Wed 02:10", "Thu 02:10"].map(String::from)),
            "{paused} {from}: {times:?}"
        );
        assert!(world.journal("C").iter().all(|line| line == "02:00 succeeded"), "{:?}", world.journal("C"));
    }
}

#[test]
fn a_run_by_hand_keeps_the_nights_together() {
    for (task, at) in [("A", "15h"), ("B", "15h"), ("A", "25h 30m"), ("B", "25h 30m"), ("C", "25h 30m")] {
        let mut world = with_c("after: [A, B]");
        world.pass(at);
        world.run(task);
        world.pass("2days");
        let mut times = world.times("C");
        times.remove(1);
        assert_eq!(times[..3], ["Mon 02:10", "Tue 02:10", "Wed 02:10"], "{task} at {at}");
    }
}

#[test]
fn a_schedule_of_its_own_is_one_more_parent() {
    for (schedule, runs_at) in [("30 0 * * *", "02:10"), ("0 3 * * *", "03:00")] {
        // Wherever in the day the task is created, it falls into step.
        for created in ["0s", "45m", "90m", "150m", "12h"] {
            let mut world = World::new(NIGHTLY);
            world.pass(created);
            world.apply(&format!("- {{name: C, after: [A, B], schedule: '{schedule}', steps: [shell: ok]}}"));
            world.pass("3days");
            let times = world.times("C");
            assert!(times.len() >= 2 && times.iter().all(|time| time.ends_with(runs_at)), "{created}: {times:?}");
        }
    }
}

#[test]
fn changes_that_a_failed_child_never_processed_still_count() {
    let mut world = World::new(
        "- {name: A, schedule: '0 1 * * *', steps: [shell: changes 0]}
  - {name: C, after: [A], if_changed: true, steps: [shell: ok]}",
    );
    world.plan("A", ["changes 5"]);
    world.plan("C", ["fail"]);
    world.pass("3days");
    assert_eq!(world.journal("C"), ["01:00 failed", "01:00 succeeded", "01:00 skipped"]);
    assert_eq!(world.get_run("C", 2).parent_changes, 5);
}
