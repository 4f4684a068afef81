use quoron_proto::v1::{Settings, WaitReason};

use crate::world::{World, span};

#[test]
fn a_fire_starts_on_time_and_never_early() {
    let mut world = World::new("- {name: a, schedule: '*/5 * * * *', steps: [shell: sleep 1m]}");
    world.pass_micros(span("5m") - 1);
    assert!(world.starts.is_empty());
    world.pass("7m");
    assert_eq!(world.started(), ["00:05 a.1.1 on one", "00:10 a.2.1 on one"]);
}

#[test]
fn steps_run_in_order_and_the_first_failure_ends_the_run() {
    let mut world = World::new("- {name: a, steps: [shell: sleep 1m, shell: sleep 1m fail, shell: never]}");
    world.run("a");
    world.pass("1h");
    assert_eq!(world.started(), ["00:00 a.1.1 on one", "00:01 a.1.2 on one"]);
    let run = world.get_run("a", 1);
    assert_eq!(run.message, "step 2: it did not succeed");
    assert_eq!(run.steps.iter().map(|step| step.id.as_str()).collect::<Vec<_>>(), ["a.1.1", "a.1.2"]);
}

#[test]
fn fires_that_find_the_task_busy_become_one_run() {
    let mut world = World::new("- {name: a, schedule: '*/5 * * * *', steps: [shell: sleep 1m]}");
    world.plan("a", ["sleep 22m"]);
    world.pass("29m");
    assert_eq!(world.journal("a"), ["00:05 succeeded", "00:10..00:20 coalesced x3", "00:25 succeeded"]);
    assert_eq!(world.started(), ["00:05 a.1.1 on one", "00:27 a.3.1 on one"]);
    assert_eq!(world.status("a").counts.unwrap().dropped_coalesced, 3);
}

#[test]
fn a_requested_run_waits_its_turn_and_is_not_coalesced() {
    let mut world = World::new("- {name: a, schedule: '*/5 * * * *', steps: [shell: sleep 1m]}");
    world.plan("a", ["sleep 12m"]);
    world.pass("6m");
    world.run("a");
    assert_eq!(world.get_run("a", 2).message, "waits for run 1 to end");
    world.pass("13m");
    assert_eq!(world.journal("a"), ["00:05 succeeded", "00:06 succeeded", "00:10 coalesced", "00:15 succeeded"]);
}

#[test]
fn after_an_outage_the_last_fire_runs_and_the_rest_are_recorded() {
    let mut world = World::new("- {name: a, schedule: '* * * * * *', steps: [shell: ok]}");
    world.fail_over("365days");
    assert_eq!(world.journal("a"), ["00:00:01..23:59:59 missed x31535999", "00:00 succeeded"]);
}

#[test]
fn deactivating_lets_the_current_run_finish_and_activating_makes_nothing_up() {
    let mut world = World::new("- {name: a, schedule: '*/5 * * * *', steps: [shell: sleep 7m]}");
    world.pass("11m");
    world.set_active("a", false);
    world.pass("1h");
    world.set_active("a", true);
    world.pass("5m");
    assert_eq!(world.journal("a"), ["00:05 succeeded", "00:10 inactive", "01:15 running"]);
}

#[test]
fn a_pause_stops_starts_and_resuming_is_like_the_end_of_an_outage() {
    for paused in ["", "a"] {
        let mut world = World::new("- {name: a, schedule: '*/5 * * * *', steps: [shell: sleep 2m]}");
        world.pass("6m");
        world.set_paused(paused, true);
        world.run("a");
        world.pass("15m");
        assert_eq!(world.get_run("a", 2).wait_reason(), WaitReason::Paused);
        world.set_paused(paused, false);
        world.pass("3m");
        assert_eq!(
            world.journal("a"),
            ["00:05 succeeded", "00:06 succeeded", "00:10..00:15 missed x2", "00:20 running"]
        );
    }
}

#[test]
fn the_concurrency_limit_queues_the_rest_and_can_be_raised_live() {
    let tasks =
        ["a", "b", "c", "d"].map(|name| format!("- {{name: {name}, schedule: '@hourly', steps: [shell: sleep 10m]}}"));
    let mut world = World::new(&tasks.join("\n  "));
    world.configure(Settings { concurrent: Some(1), ..Settings::default() });
    world.pass("75m");
    assert_eq!(world.get_run("c", 1).wait_reason(), WaitReason::Concurrency);
    world.configure(Settings { concurrent: Some(3), ..Settings::default() });
    assert_eq!(
        world.started(),
        ["01:00 a.1.1 on one", "01:10 b.1.1 on one", "01:15 c.1.1 on one", "01:15 d.1.1 on one"]
    );
}

#[test]
fn jitter_delays_the_start_but_not_the_scheduled_time() {
    let mut world =
        World::new("- {name: a, schedule: '59 23 * * *', timezone: Asia/Tokyo, jitter: 2h, steps: [shell: ok]}");
    world.pass("1day");
    let [start] = &world.starts[..] else { panic!("{:?}", world.started()) };
    assert_eq!(world.journal("a"), ["14:59 succeeded"]);
    assert!(start.wall > crate::world::time("2027-01-04T15:00:00Z"));
    assert_eq!(start.assignment.scheduled_date, "2027-01-04");
}

#[test]
fn an_idle_cluster_writes_nothing() {
    let mut world = World::new("- {name: a, schedule: '@yearly', steps: [shell: ok]}");
    let writes = world.writes;
    world.pass("30days");
    assert_eq!(world.writes, writes);
}

#[test]
fn removing_jitter_keeps_the_fire_that_it_held_back() {
    let mut world = World::new("- {name: a, schedule: '0 1 * * *', jitter: 12h, steps: [shell: ok]}");
    world.pass("3601s");
    let before = world.runs("a").len();
    world.apply("- {name: a, schedule: '0 1 * * *', steps: [shell: ok]}");
    world.pass("1m");
    assert_eq!((before, world.started()), (0, vec!["01:00:01 a.1.1 on one".to_owned()]));
}
