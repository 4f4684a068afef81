use quoron_engine::time::micros;
use quoron_proto::internal::TaskState;

use crate::world::{World, profile, span, time};

const HOURLY: &str = "- {name: a, schedule: '@hourly', steps: [shell: ok]}";

#[test]
fn a_clock_that_steps_back_repeats_nothing() {
    for back in ["2027-01-04T02:59:00Z", "2027-01-04T00:10:00Z", "1999-01-01T00:00:00Z"] {
        let mut world = World::new(HOURLY);
        world.pass("3h 10m");
        world.set_clock(back);
        world.pass("50m");
        world.apply("- {name: a, schedule: '0 */1 * * *', steps: [shell: ok]}");
        world.pass("10m");
        world.set_clock("2027-01-04T03:59:30Z");
        world.pass("1m");
        assert_eq!(world.journal("a"), ["01:00 succeeded", "02:00 succeeded", "03:00 succeeded", "04:00 succeeded"]);
    }
}

#[test]
fn a_leap_ahead_that_is_corrected_silences_nothing() {
    for by_failover in [false, true] {
        let mut world = World::new(HOURLY);
        world.pass("70m");
        if by_failover {
            world.fail_over("10years");
        } else {
            world.set_clock("2037-01-04T07:10:00Z");
        }
        world.apply("- {name: made-meanwhile, schedule: '@hourly', steps: [shell: ok]}");
        world.pass("2h");
        assert!(micros(world.status("a").last_success_time) > time("2036-01-01T00:00:00Z"));

        world.set_clock("2027-01-04T03:10:00Z");
        assert_eq!(micros(world.status("a").last_success_time), time("2027-01-04T01:00:00Z"));
        for task in ["a", "made-meanwhile"] {
            assert_eq!(micros(world.status(task).next_fire_time), time("2027-01-04T04:00:00Z"));
        }
    }
}

#[test]
fn a_fire_from_the_false_future_does_not_run_after_the_correction() {
    let mut world = World::new("- {name: a, schedule: '@hourly', steps: [shell: sleep 30m]}");
    world.pass("70m");
    world.set_clock("2037-01-04T07:10:00Z");
    world.set_clock("2027-01-04T01:11:00Z");
    world.pass("40m");
    assert_eq!(world.journal("a").last().unwrap(), "07:00 clock");
    assert_eq!(world.starts.len(), 1);
}

#[test]
fn stored_fires_follow_new_zone_data() {
    use prost::Message;

    // More tasks come before it than one round looks at.
    let others: String = (0..4500).map(|number| format!("- {{name: b{number}, steps: [shell: ok]}}\n  ")).collect();
    let mut world = World::new(&others);
    world.apply("- {name: a, schedule: '0 9 * * *', timezone: America/Vancouver, steps: [shell: ok]}");
    let right = world.status("a").next_fire_time;
    // As if older data had put the fire an hour off.
    let (key, value) = world.disk.0.iter().rfind(|(key, _)| key[0] == 3).unwrap();
    let mut state = TaskState::decode(value.clone()).unwrap();
    state.due_micros = state.due_micros.map(|due| due + span("1h"));
    world.follower.load_row(key, Some(&state.encode_to_vec())).unwrap();
    world.fail_over("1s");
    assert_ne!(world.status("a").next_fire_time, right);

    world.term.zone_data_version = "2099a".into();
    world.fail_over("1s");
    assert_eq!(world.status("a").next_fire_time, right);
}

#[test]
fn a_waiting_fire_does_not_start_early_by_a_clock_that_has_stepped_back() {
    let mut world = World::without_agents();
    world.apply(HOURLY);
    world.pass("61m");
    world.set_clock("2027-01-04T00:57:00Z");
    world.add_agent(profile("one"));
    world.pass("10m");
    assert_eq!(world.started(), ["01:00 a.1.1 on one"]);
}

#[test]
fn a_new_leaders_false_leap_is_undone_though_no_fire_was_stored() {
    let mut world = World::new(HOURLY);
    world.set_active("a", false);
    world.fail_over("10years");
    world.set_active("a", true);
    world.set_clock("2027-01-04T00:10:00Z");
    assert_eq!(micros(world.status("a").next_fire_time), time("2027-01-04T01:00:00Z"));
}

#[test]
fn undoing_a_leap_repeats_no_fire_that_a_faster_clock_had_taken() {
    let mut world = World::new("- {name: a, schedule: '*/10 * * * * *', steps: [shell: ok]}");
    world.pass("31s");
    world.fail_over("10years");
    world.set_clock("2027-01-04T00:00:29Z");
    world.pass("15s");
    let runs_of = |fire| world.journal("a").iter().filter(|line| **line == format!("{fire} succeeded")).count();
    assert_eq!((runs_of("00:00:30"), runs_of("00:00:40")), (1, 1));
}

#[test]
fn a_deleted_tasks_cleanup_does_not_wait_for_the_false_future() {
    let task = "- {name: a, steps: [{shell: sleep 1h, on_stop: ok}]}";
    let mut world = World::new(task);
    world.run("a");
    world.set_clock("2037-01-04T00:00:00Z");
    world.plan("a", ["fail"]);
    world.ask(|draft| draft.delete_task("a", "")).unwrap();
    world.set_clock("2027-01-04T00:01:00Z");
    world.apply(task);
    world.run("a");
    assert_eq!(world.journal("a"), ["00:01 running"]);
}
