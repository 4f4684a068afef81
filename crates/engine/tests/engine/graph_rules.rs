use quoron_proto::v1::{RunState, RunTasksRequest, WaitReason};

use crate::world::{World, file};

const DIAMOND: &str = "- {name: top, schedule: '0 1 * * *', timezone: Asia/Dubai, steps: [shell: sleep 1m]}
  - {name: left, after: [top], steps: [shell: sleep 1m]}
  - {name: right, after: [top], steps: [shell: sleep 5m]}
  - {name: end, after: [left, right], steps: [shell: sleep 1m]}";

fn states(world: &World, task: &str) -> Vec<RunState> {
    world.runs(task).iter().map(|run| run.state()).collect()
}

#[test]
fn a_child_takes_the_scheduled_time_and_the_zone_of_its_parents() {
    let mut world = World::new(DIAMOND);
    world.pass("21h 3m");
    assert_eq!(world.status("end").waiting, "waits for right");
    world.pass("1h");
    assert_eq!(world.order(), "top left right end");
    assert_eq!(
        (world.journal("end"), &*world.starts[3].assignment.scheduled_date),
        (vec!["21:00 succeeded".into()], "2027-01-05")
    );
}

#[test]
fn a_child_waits_for_a_distant_ancestors_run_of_its_cycle() {
    let mut world = World::new(
        "- {name: often, schedule: '0 * * * *', steps: [shell: sleep 20m]}
  - {name: middle, after: [often], steps: [shell: sleep 1m]}
  - {name: daily, schedule: '0 3 * * *', steps: [shell: sleep 1m]}
  - {name: join, after: [middle, daily], steps: [shell: ok]}",
    );
    world.pass("5h");
    assert_eq!(world.times("join"), ["Mon 03:21"]);
    assert_eq!(world.times("often").len(), 5);
}

#[test]
fn a_fire_that_jitter_delays_is_waited_for() {
    let mut world = World::new(
        "- {name: often, schedule: '0 * * * *', jitter: 50m, steps: [shell: ok]}
  - {name: daily, schedule: '0 3 * * *', steps: [shell: ok]}
  - {name: join, after: [often, daily], steps: [shell: ok]}",
    );
    world.pass("4h");
    assert!(world.order().ends_with("daily often join"), "{}", world.order());
}

#[test]
fn a_weekend_does_not_put_a_weekday_parent_out_of_phase() {
    let mut world = World::new(
        "- {name: A, schedule: '0 1 * * MON-FRI', steps: [shell: ok]}
  - {name: B, schedule: '0 2 * * *', steps: [shell: ok]}
  - {name: C, after: [A, B], steps: [shell: ok]}",
    );
    world.pass("9days");
    assert_eq!(world.times("C")[4..], ["Fri 02:00", "Mon 02:00", "Tue 02:00"]);
}

#[test]
fn a_task_is_held_while_its_result_works_its_way_down_and_its_fires_follow_overlap() {
    for (overlap, expected) in [
        ("coalesce", &["00:05 succeeded", "00:10 coalesced", "00:15 succeeded"][..]),
        ("replace", &["00:05 succeeded", "00:10 coalesced", "00:15 succeeded"]),
        ("skip", &["00:05 succeeded", "00:10..00:15 overlap x2"]),
        ("queue", &["00:05 succeeded", "00:10 succeeded", "00:15 succeeded"]),
    ] {
        let mut world = World::new(&format!(
            "- {{name: A, schedule: '*/5 * * * *', overlap: {overlap}, steps: [shell: ok]}}
  - {{name: B, after: [A], steps: [shell: ok]}}
  - {{name: C, after: [B], steps: [shell: ok]}}"
        ));
        world.plan("C", ["sleep 12m"]);
        world.pass("16m");
        assert_eq!(world.times("A"), ["Mon 00:05"]);
        assert!(overlap == "skip" || world.runs("A").last().unwrap().wait_reason() != WaitReason::Unspecified);
        world.pass("2m");
        assert_eq!(world.journal("A"), expected);
    }
}

#[test]
fn allow_lifts_the_hold_and_changes_that_arrive_during_a_run_are_kept() {
    let mut world = World::new(
        "- {name: A, schedule: '*/5 * * * *', overlap: allow, steps: [shell: changes 0]}
  - {name: B, after: [A], if_changed: true, steps: [shell: sleep 7m]}",
    );
    world.plan("A", ["changes 2", "changes 3"]);
    world.pass("21m");
    assert_eq!(world.times("A").len(), 4);
    assert_eq!(world.journal("B"), ["00:05 succeeded", "00:10 succeeded", "00:15 skipped", "00:20 skipped"]);
    assert_eq!([1, 2].map(|run| world.get_run("B", run).parent_changes), [2, 3]);
}

#[test]
fn a_task_that_cannot_move_holds_nobody_nor_do_those_waiting_for_it() {
    for stuck in ["agent: absent", "resources: {cpu: 9999}", "paused"] {
        let field = if stuck == "paused" { "priority: 0" } else { stuck };
        let mut world = World::new(&format!(
            "- {{name: A, schedule: '@hourly', steps: [shell: ok]}}
  - {{name: stuck, after: [A], {field}, steps: [shell: ok]}}
  - {{name: join, after: [A, stuck], steps: [shell: ok]}}"
        ));
        if stuck == "paused" {
            world.set_paused("stuck", true);
        }
        world.pass("3h");
        assert_eq!(world.order(), "A A A", "{stuck}");
    }
}

#[test]
fn a_failure_goes_down_unless_ignored_and_a_retry_mends_all_that_it_caused() {
    let mut world = World::new(&format!(
        "{DIAMOND}\n  - {{name: tidy, after: [{{task: left, ignore_failure: true}}], steps: [shell: ok]}}"
    ));
    world.plan("top", ["fail"]);
    world.pass("22h");
    assert_eq!(world.order(), "top tidy");
    assert_eq!(world.get_run("end", 1).message, "left.1, right.1 did not succeed");

    world.plan("right", ["fail"]);
    world.retry("top", 1, false).unwrap();
    world.pass("10m");
    assert_eq!(states(&world, "end"), [RunState::UpstreamFailed]);
    world.retry("right", 1, false).unwrap();
    world.pass("10m");
    assert_eq!(world.order(), "top tidy top left right right end");
    assert_eq!(world.journal("end"), ["21:00 succeeded"]);
}

#[test]
fn switching_off_a_source_stalls_nothing() {
    let mut world = World::new(
        "- {name: off, schedule: '@hourly', steps: [shell: ok]}
  - {name: parse, after: [off], steps: [shell: ok]}
  - {name: on, schedule: '@hourly', steps: [shell: ok]}
  - {name: join, after: [parse, on], steps: [shell: ok]}",
    );
    let request = quoron_proto::v1::ChangeTasksRequest {
        action: quoron_proto::v1::TaskAction::Deactivate.into(),
        names: vec!["off".into()],
        ..Default::default()
    };
    assert_eq!(world.ask(|draft| draft.change_tasks(&request)).unwrap().affected, ["parse", "join"]);
    world.pass("90m");
    world.set_active("off", true);
    world.pass("1h");
    assert_eq!(world.order(), "on join off on parse join");
}

#[test]
fn a_parent_that_is_held_on_failure_counts_as_failed_until_it_is_retried() {
    let mut world = World::new(
        "- {name: A, schedule: '@hourly', hold_on_failure: true, steps: [shell: ok]}
  - {name: B, schedule: '@hourly', steps: [shell: ok]}
  - {name: C, after: [A, B], steps: [shell: ok]}",
    );
    world.plan("A", ["fail"]);
    world.pass("150m");
    world.retry("A", 0, false).unwrap();
    assert_eq!(world.journal("C"), ["01:00 upstream_failed", "02:00 succeeded"]);
}

#[test]
fn what_counts_as_a_change() {
    for (parent, edge, runs) in [
        ("steps: [shell: silent]", "A", true),
        ("steps: [shell: changes 0, shell: silent]", "A", true),
        ("steps: [shell: changes 0, shell: changes 0]", "A", false),
        ("changes: reported, steps: [shell: silent]", "A", false),
        ("changes: reported, steps: [shell: changes 1, shell: silent]", "A", true),
        ("steps: [shell: changes 9]", "{task: A, data: false}", false),
        ("steps: [shell: changes 0 fail]", "{task: A, ignore_failure: true}", true),
    ] {
        let mut world = World::new(&format!(
            "- {{name: A, schedule: '@hourly', {parent}}}\n  - {{name: B, after: [{edge}], if_changed: true, steps: [shell: ok]}}"
        ));
        world.pass("1h");
        assert_eq!(
            states(&world, "B"),
            [if runs { RunState::Succeeded } else { RunState::Skipped }],
            "{parent} {edge}"
        );
    }
}

#[test]
fn run_reaches_the_unscheduled_descendants_and_the_others_get_only_the_changes() {
    let mut world = World::new(&format!(
        "{DIAMOND}
  - {{name: clock, schedule: '0 12 * * *', steps: [shell: changes 0]}}
  - {{name: timed, schedule: '0 12 * * *', if_changed: true, after: [clock, {{task: left}}], steps: [shell: ok]}}"
    ));
    world.run("left");
    world.pass("1h");
    assert_eq!(world.order(), "left end");
    assert!(world.runs("timed").is_empty());

    world.starts.clear();
    let request = RunTasksRequest { names: vec!["top".into()], only: true, ..Default::default() };
    world.ask(|draft| draft.run_tasks(&request)).unwrap();
    world.pass("1h");
    world.run("top");
    assert_eq!(world.get_run("end", 2).message, "waits for left, right");
    world.pass("1h");
    assert_eq!(world.order(), "top top left right end");
    assert_eq!(world.journal("end")[1], "02:00 succeeded");
}

#[test]
fn a_branch_uses_the_last_results_of_the_parents_outside_it() {
    let mut world = World::new(DIAMOND);
    world.plan("right", ["fail"]);
    world.run("right");
    world.run("left");
    world.pass("10m");
    world.run("end");
    world.pass("10m");
    assert_eq!(states(&world, "end"), [RunState::UpstreamFailed, RunState::UpstreamFailed, RunState::Succeeded]);
}

#[test]
fn backfill_goes_through_the_branch_cycle_by_cycle() {
    let mut world = World::new(DIAMOND);
    assert_eq!(world.backfill("top", "2027-01-01", "2027-01-03").unwrap().len(), 12);
    world.pass("1h");
    let days: Vec<&str> = world.starts.iter().map(|start| &start.assignment.scheduled_date[9..]).collect();
    assert_eq!(days.concat(), "111122223333");
}

#[test]
fn pausing_a_task_pauses_all_below_it_and_resuming_goes_on_from_there() {
    let mut world = World::new(DIAMOND);
    world.pass("21h 30s");
    world.set_paused("top", true);
    world.pass("1h");
    assert_eq!((world.order(), world.status("end").paused), ("top".to_owned(), true));
    world.set_paused("top", false);
    world.pass("10m");
    assert_eq!(world.order(), "top left right end");
}

#[test]
fn results_from_a_false_future_are_void_once_the_clock_is_corrected() {
    let mut world = World::new(
        "- {name: A, schedule: '0 1 * * *', steps: [shell: ok]}
  - {name: B, schedule: '0 2 * * *', steps: [shell: ok]}
  - {name: C, after: [A, B], steps: [shell: ok]}",
    );
    world.set_clock("2037-01-04T01:30:00Z");
    world.set_clock("2027-01-04T00:05:00Z");
    world.pass("3h");
    assert_eq!(world.times("C"), ["Mon 02:00"]);
}

#[test]
fn a_deep_chain_and_a_wide_fan_need_no_deep_stack() {
    const SIZE: usize = 3000;
    let mut request = file("- {name: t0, schedule: '@hourly', steps: [shell: changes 0]}");
    let child = file("- {name: x, after: [t0], if_changed: true, steps: [shell: ok]}").tasks.remove(0);
    let after = |name: String, parents: Vec<String>| {
        let after = parents.into_iter().map(|task| quoron_proto::v1::Parent { task, ..Default::default() }).collect();
        quoron_proto::v1::Task { name, after, ..child.clone() }
    };
    request.tasks.extend((1..=SIZE).rev().map(|n| after(format!("t{n}"), vec![format!("t{}", n - 1)])));
    request.tasks.extend((0..SIZE).map(|n| after(format!("f{n}"), vec![format!("t{SIZE}")])));
    request.tasks.push(after("sink".into(), (0..SIZE).map(|n| format!("f{n}")).collect()));
    let small_stack = std::thread::Builder::new().stack_size(512 << 10);
    let story = move || {
        let mut world = World::new("- {name: t0, steps: [shell: ok]}");
        world.try_apply(request).unwrap();
        world.pass("1h");
        world.run("t0");
        assert_eq!(states(&world, "sink"), [RunState::Skipped, RunState::Skipped]);
        assert!(world.link("sink", "t0").unwrap_err().to_string().contains("cycle"));
    };
    small_stack.spawn(story).unwrap().join().unwrap();
}

#[test]
fn parents_under_skip_do_not_take_turns_while_their_child_starves() {
    // Only `a` has a result of the first cycle.
    let mut world = World::new(
        "- {name: a, schedule: '*/4 * * * *', overlap: skip, steps: [shell: sleep 1s]}
  - {name: b, schedule: '*/4 * * * *', start: '2027-01-04T00:05:00Z', overlap: skip, steps: [shell: sleep 1s]}
  - {name: c, schedule: '* * * * *', after: [a, b], steps: [shell: ok]}",
    );
    world.pass("1h");
    assert!(world.times("c").len() >= 13, "{}", world.order());
}
