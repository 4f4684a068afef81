use quoron_proto::v1::{ApplyTasksRequest, RunState};

use crate::world::{World, file};

const CHAIN: &str = "- {name: fetch, labels: {set: x}, schedule: '@hourly', steps: [shell: sleep 1m]}
  - {name: parse, after: [fetch], steps: [shell: sleep 1m]}
  - {name: cache, after: [parse], steps: [shell: sleep 1m]}";

#[test]
fn cycles_and_unknown_names_are_refused_by_name() {
    let mut world = World::new(CHAIN);
    let cycle = world.link("cache", "fetch").unwrap_err().to_string();
    assert_eq!(cycle, "task.after: this would make a cycle: fetch after cache after parse after fetch");
    for (tasks, cause) in [
        ("- {name: a, after: [a], steps: [shell: ok]}", "cycle: a after a"),
        (
            "- {name: a, after: [b], steps: [shell: ok]}\n  - {name: b, after: [a], steps: [shell: ok]}",
            "a after b after a",
        ),
        ("- {name: a, after: [prase], steps: [shell: ok]}", "no parent task \"prase\"; did you mean \"parse\"?"),
        ("- {name: a, after: [parse, parse], steps: [shell: ok]}", "listed twice"),
        ("- {name: a, resources: {dwh: 1}, steps: [shell: ok]}", "there is no pool \"dwh\""),
        ("- {name: a, resources: {memory: 512m}, steps: [shell: ok]}", "needs a unit"),
    ] {
        let refusal = world.try_apply(file(tasks)).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_parent_is_not_deleted_from_under_its_followers() {
    let mut world = World::new(CHAIN);
    assert!(world.ask(|draft| draft.delete_task("fetch", "")).unwrap_err().message.contains("followed by parse"));
    let pruning = |tasks| ApplyTasksRequest { prune_selector: "set=x".into(), ..file(tasks) };
    assert!(
        world
            .try_apply(pruning("- {name: other, steps: [shell: ok]}"))
            .unwrap_err()
            .message
            .contains("followed by parse")
    );
    assert!(world.try_apply(pruning("- {name: parse, after: [fetch], steps: [shell: ok]}")).is_err());
    assert_eq!(world.try_apply(pruning("- {name: parse, steps: [shell: ok]}")).unwrap().deleted, 1);
}

#[test]
fn edges_and_tasks_can_change_while_the_graph_runs() {
    let mut world = World::new(CHAIN);
    world.pass("60m 30s");
    world.apply("- {name: extra, after: [fetch], steps: [shell: sleep 5m]}");
    world.link("extra", "cache").unwrap();
    world.pass("2m");
    assert_eq!(world.status("cache").waiting, "waits for extra");
    world.unlink("extra", "cache").unwrap();
    assert_eq!(world.times("cache"), ["Mon 01:02"]);
}

#[test]
fn a_new_child_does_not_start_on_results_from_before_it() {
    let mut world = World::new(CHAIN);
    world.pass("70m");
    world.apply("- {name: late, after: [fetch, cache], steps: [shell: ok]}");
    world.pass("1h");
    assert_eq!(world.times("late"), ["Mon 02:03"]);
}

#[test]
fn no_edit_leaves_a_requested_run_waiting_for_ever() {
    let mut world = World::new(CHAIN);
    world.run("fetch");
    world.unlink("parse", "cache").unwrap();
    world.ask(|draft| draft.delete_task("parse", "")).unwrap();
    assert_eq!(world.get_run("cache", 1).state(), RunState::UpstreamFailed);
}

#[test]
fn a_fire_that_waits_for_parents_is_accounted_for() {
    let mut world = World::new(
        "- {name: manual, steps: [shell: ok]}
  - {name: timed, schedule: '@hourly', after: [manual], steps: [shell: ok]}",
    );
    world.pass("190m");
    assert_eq!(world.status("timed").waiting, "waits for manual");
    world.unlink("manual", "timed").unwrap();
    assert_eq!(world.journal("timed"), ["01:00..02:00 unpaired x2", "03:00 succeeded"]);
}

#[test]
fn a_waiting_child_is_released_by_an_edit_after_a_failover() {
    let mut world = World::new(
        "- {name: a, schedule: '0 1 * * *', steps: [shell: ok]}
  - {name: b, schedule: '0 5 * * *', steps: [shell: ok]}
  - {name: c, after: [a, b], steps: [shell: ok]}",
    );
    world.pass("2h");
    world.fail_over("1s");
    world.set_active("b", false);
    world.pass("1m");
    assert_eq!(world.runs("c").len(), 1);
}
