use quoron_engine::Reason;
use quoron_proto::v1::{RunCause, RunState, WaitReason};

use crate::world::World;

#[test]
fn retries_back_off_resume_at_the_failed_step_and_survive_a_failover() {
    let mut world =
        World::new("- {name: a, retries: 3, retry_delay: 1m, max_retry_delay: 3m, steps: [shell: ok, shell: timeout]}");
    world.run("a");
    world.pass("90s");
    assert_eq!(world.get_run("a", 1).wait_reason(), WaitReason::Retry);
    world.fail_over("10s");
    world.pass("1h");
    let times: Vec<_> = world.started().iter().map(|line| line.replace(" on one", "")).collect();
    assert_eq!(times, ["00:00 a.1.1", "00:00 a.1.2", "00:01 a.1.2", "00:03 a.1.2", "00:06 a.1.2"]);
    let counts = world.status("a").counts.unwrap();
    assert_eq!((world.get_run("a", 1).attempts, counts.failed, counts.timed_out), (4, 1, 1));
}

#[test]
fn a_hold_drops_fires_until_retry_or_activate() {
    let task = "- {name: a, schedule: '*/5 * * * *', active: true, hold_on_failure: true, steps: [shell: ok]}";
    for by_retry in [true, false] {
        let mut world = World::new(task);
        world.plan("a", ["fail"]);
        world.pass("16m");
        world.apply(task);
        assert_eq!(world.status("a").held_by_run, 1);
        world.fail_over("1s");
        assert_eq!(world.follower.gauges().held_tasks, 1);
        if by_retry {
            world.retry("a", 0, false).unwrap();
        } else {
            world.set_active("a", true);
        }
        world.pass("5m");
        assert_eq!(world.follower.gauges().held_tasks, 0);
        let first = if by_retry { "00:05 succeeded" } else { "00:05 failed" };
        assert_eq!(world.journal("a"), [first, "00:10..00:15 held x2", "00:20 succeeded"]);
    }
}

#[test]
fn retry_takes_the_mended_definition_and_keeps_the_runs_identity() {
    let mut world = World::new("- {name: a, steps: [shell: first, shell: fail]}");
    world.run("a");
    world.apply("- {name: a, steps: [shell: first, shell: mended]}");
    world.retry("a", 1, false).unwrap();
    assert_eq!(world.started(), ["00:00 a.1.1 on one", "00:00 a.1.2 on one", "00:00 a.1.2 on one"]);
    assert_eq!(world.starts[0].assignment.run_id, world.starts[2].assignment.run_id);
    let run = world.get_run("a", 1);
    assert_eq!((run.state(), run.attempts, run.steps.len()), (RunState::Succeeded, 2, 3));
    assert_eq!(world.retry("a", 1, false).unwrap_err().reason, Reason::NotPossibleNow);
}

#[test]
fn retry_does_not_guess_where_to_resume_after_finished_steps_were_edited() {
    let mut world = World::new("- {name: a, steps: [shell: first, shell: fail]}");
    world.run("a");
    world.apply("- {name: a, steps: [shell: inserted, shell: first, shell: mended]}");
    assert!(world.retry("a", 1, false).unwrap_err().message.contains("--restart"));
    world.retry("a", 1, true).unwrap();
    assert_eq!(world.starts.iter().map(|start| start.step).collect::<Vec<_>>(), [1, 2, 1, 2, 3]);
}

#[test]
fn a_retry_waits_for_the_run_in_progress() {
    let mut world = World::new("- {name: a, steps: [shell: sleep 5m]}");
    world.plan("a", ["fail"]);
    world.run("a");
    world.run("a");
    assert_eq!(world.retry("a", 1, false).unwrap().wait_reason(), WaitReason::Overlap);
    world.pass("10m");
    assert_eq!(world.started()[2..], ["00:05 a.1.1 on one"]);
}

#[test]
fn a_record_that_was_read_before_another_retry_is_not_used() {
    let mut world = World::new("- {name: a, steps: [shell: ok]}");
    world.plan("a", ["fail"]);
    world.run("a");
    let stale = world.follower.ended_run(&world.disk, "a", 1).unwrap();
    world.retry("a", 1, false).unwrap();
    let request = quoron_proto::v1::RetryRunRequest { task: "a".into(), ..Default::default() };
    assert!(world.ask(|draft| draft.retry_run(&request, stale)).is_err());
}

#[test]
fn backfill_runs_each_past_fire_in_order_by_the_tasks_zone() {
    let mut world = World::new("- {name: a, schedule: '30 0 * * *', timezone: Asia/Tokyo, steps: [shell: sleep 1m]}");
    let runs = world.backfill("a", "2027-01-01", "2027-01-03").unwrap();
    assert!(runs.iter().all(|run| run.cause() == RunCause::Backfill));
    world.pass("1h");
    let dates: Vec<_> = world.starts.iter().map(|start| &start.assignment.scheduled_date).collect();
    assert_eq!(dates, ["2027-01-01", "2027-01-02", "2027-01-03"]);

    assert_eq!(world.backfill("a", "2027-01-04", "2030-01-01").unwrap().len(), 1);
    assert!(world.backfill("a", "2026-12-30", "2026-12-28").unwrap_err().to_string().contains("swap"));
    assert!(world.backfill("a", "2027-02-01", "").unwrap_err().to_string().contains("no past fire"));
    world.apply("- {name: a, schedule: '@hourly', steps: [shell: ok]}");
    assert_eq!(world.backfill("a", "1990-01-01", "").unwrap_err().reason, Reason::LimitReached);
}

#[test]
fn on_stop_must_succeed_before_anything_else_of_the_task_starts() {
    let mut world = World::new("- {name: a, steps: [{shell: sleep 1h, on_stop: ok}]}");
    world.plan("a", ["sleep 1h", "fail", "fail", "sleep 1m"]);
    world.run("a");
    world.run("a");
    world.set_paused("", true);
    world.cancel("a", 1, false).unwrap();
    assert!(world.get_run("a", 1).message.contains("clean-up after step 1 failed"));
    world.pass("10s");
    world.set_paused("", false);
    world.pass("2m");
    let expected = [
        "00:00 a.1.1 cleanup on one",
        "00:00:01 a.1.1 cleanup on one",
        "00:00:03 a.1.1 cleanup on one",
        "00:01:03 a.2.1 on one",
    ];
    assert_eq!(world.started()[1..], expected);
    let run = world.get_run("a", 1);
    assert_eq!((run.state(), run.attempts, run.steps.len()), (RunState::Cancelled, 1, 2));
}

#[test]
fn markers_are_kept_for_every_run_that_is_still_in_the_journal() {
    let mut world = World::new("- {name: a, steps: [shell: ok]}");
    assert_eq!([world.run("a"), world.run("a"), world.run("a")], [1, 2, 3]);
    crate::journal::truncate(&mut world, Some(2));
    world.run("a");
    let oldest: Vec<_> = world.starts.iter().map(|start| start.assignment.oldest_retryable_number).collect();
    assert_eq!(oldest, [1, 1, 1, 2]);
}

#[test]
fn the_time_that_a_run_lay_failed_is_no_part_of_its_duration() {
    let minutes = |count: i64| Some(prost_types::Duration { seconds: 60 * count, nanos: 0 });
    for is_cancelled in [false, true] {
        let mut world = World::new("- {name: a, steps: [shell: sleep 2m, shell: sleep 3m fail]}");
        world.run("a");
        world.pass("3days");
        world.apply("- {name: a, steps: [shell: sleep 2m, shell: sleep 4m]}");
        if is_cancelled {
            world.set_paused("a", true);
        }
        world.retry("a", 1, false).unwrap();
        world.pass("1h");
        if is_cancelled {
            world.cancel("a", 1, false).unwrap();
        }
        let (status, expected) = (world.status("a"), minutes(if is_cancelled { 5 } else { 9 }));
        assert_eq!([world.get_run("a", 1).duration, status.last_run.unwrap().duration], [expected; 2]);
        assert_eq!(status.longest_duration, minutes(5));
    }
}
