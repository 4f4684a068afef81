use quoron_proto::v1::Settings;

use crate::world::World;

fn every_five_minutes(fields: &str) -> World {
    World::new(&format!("- {{name: a, schedule: '*/5 * * * *', {fields}, steps: [shell: sleep 1m]}}"))
}

#[test]
fn skip_folds_consecutive_drops_into_one_record() {
    let mut world = every_five_minutes("overlap: skip");
    world.plan("a", ["sleep 15m"]);
    world.pass("22m");
    assert_eq!(world.journal("a"), ["00:05 succeeded", "00:10..00:15 overlap x2", "00:20 succeeded"]);
}

#[test]
fn a_full_queue_drops_further_fires() {
    let mut world = every_five_minutes("overlap: queue, max_queued: 2");
    world.plan("a", ["sleep 21m"]);
    world.pass("29m");
    assert_eq!(
        world.journal("a"),
        ["00:05 succeeded", "00:10 succeeded", "00:15 succeeded", "00:20..00:25 queue_full x2"]
    );
}

#[test]
fn replace_waits_until_the_old_run_has_stopped_and_does_not_retry_it() {
    let mut world = World::new(
        "- {name: a, schedule: '*/5 * * * *', overlap: replace, retries: 3, steps: [{shell: sleep 7m, on_stop: sleep 1m}]}",
    );
    world.pass("12m");
    assert_eq!(world.started(), ["00:05 a.1.1 on one", "00:10 a.1.1 cleanup on one", "00:11 a.2.1 on one"]);
    assert_eq!(world.journal("a"), ["00:05 replaced", "00:10 running"]);
}

#[test]
fn what_a_person_asked_for_is_neither_replaced_nor_late() {
    let mut world = every_five_minutes("overlap: replace, start_deadline: 1m");
    world.plan("a", ["sleep 7m"]);
    world.run("a");
    world.run("a");
    world.pass("9m");
    assert_eq!(world.journal("a"), ["00:00 succeeded", "00:00 succeeded", "00:05 late"]);
}

#[test]
fn allow_stops_at_max_parallel_and_gives_each_run_its_own_lock() {
    let mut world = every_five_minutes("overlap: allow, max_parallel: 2");
    world.plan("a", ["sleep 12m", "sleep 12m"]);
    world.pass("18m");
    assert_eq!(world.started(), ["00:05 a.1.1 on one", "00:10 a.2.1 on one", "00:17 a.3.1 on one"]);
    assert_ne!(world.starts[0].assignment.lock_name, world.starts[1].assignment.lock_name);
}

#[test]
fn catching_up_on_all_runs_the_missed_fires_in_order_under_any_policy() {
    for fields in ["overlap: queue", "catch_up: all", "overlap: skip, catch_up: all", "overlap: replace, catch_up: all"]
    {
        let mut world = every_five_minutes(fields);
        world.fail_over("16m");
        world.pass("3m");
        assert_eq!(world.journal("a"), ["00:05 succeeded", "00:10 succeeded", "00:15 succeeded"], "{fields}");
    }
}

#[test]
fn a_years_outage_queues_only_what_fits() {
    let mut world = World::new("- {name: a, schedule: '* * * * * *', overlap: queue, steps: [shell: sleep 1m]}");
    world.fail_over("365days");
    let status = world.status("a");
    assert_eq!(
        (status.running, status.queued, status.counts.unwrap().dropped_queue_full),
        (1, 1000, 365 * 86_400 - 1001)
    );
}

#[test]
fn a_fire_that_cannot_start_within_its_deadline_is_dropped() {
    let mut world = every_five_minutes("overlap: queue, start_deadline: 7m");
    world.fail_over("21m");
    world.pass("3m");
    assert_eq!(world.journal("a"), ["00:05..00:10 late x2", "00:15 succeeded", "00:20 succeeded"]);

    world.configure(Settings { concurrent: Some(1), ..Settings::default() });
    world.apply("- {name: hog, steps: [shell: sleep 1h]}");
    world.run("hog");
    world.pass("9m");
    assert_eq!(world.journal("a")[3..], ["00:25 late", "00:30 queued"]);
}

#[test]
fn two_runs_that_keep_to_a_definition_without_allow_do_not_overlap_after_an_edit() {
    let mut world = World::new("- {name: a, steps: [shell: sleep 1m]}");
    world.plan("a", ["fail"]);
    world.run("a");
    world.run("a");
    world.retry("a", 1, false).unwrap();
    world.apply("- {name: a, overlap: allow, steps: [shell: sleep 1m]}");
    world.pass("5m");
    assert_eq!(world.started()[1..], ["00:00 a.2.1 on one", "00:01 a.1.1 on one"]);
}
