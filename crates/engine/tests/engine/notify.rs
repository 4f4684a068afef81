use crate::world::World;

/// When each delivery began, and its event.
fn sent(world: &World) -> Vec<String> {
    let deliveries =
        world.starts.iter().zip(world.started()).filter(|(start, _)| start.assignment.params.contains_key("event"));
    deliveries
        .map(|(start, line)| format!("{} {}", line.split(' ').next().unwrap(), start.assignment.params["event"]))
        .collect()
}

fn last_message(world: &World) -> &str {
    world.starts.iter().rev().find_map(|start| start.assignment.params.get("message")).unwrap()
}

#[test]
fn a_final_failure_a_timeout_and_the_recovery_are_told() {
    let mut world =
        World::new("- {name: a, schedule: '@hourly', retries: 1, notify: [command: ok], steps: [shell: ok]}");
    world.plan("a", ["fail", "fail"]);
    world.pass("90m");
    assert_eq!(last_message(&world), "a.1 failed: step 1: it did not succeed");
    world.plan("a", ["timeout", "timeout"]);
    world.pass("3h");
    assert_eq!(sent(&world), ["01:00:10 failure", "02:00:10 timeout", "03:00 recovery"]);
    assert!(!world.disk.0.keys().any(|key| key[0] == 15), "an empty outbox is kept");
}

#[test]
fn a_target_is_told_only_what_it_asks_for() {
    let mut world = World::new(
        "- {name: a, schedule: '@hourly', overlap: skip, notify: [{command: ok, on: [dropped]}], steps: [shell: sleep 90m fail]}",
    );
    world.pass("170m");
    assert_eq!(
        (sent(&world), last_message(&world)),
        (vec!["02:00 dropped".to_owned()], "a: 1 fire skipped, as the task was still busy")
    );
}

#[test]
fn a_task_that_fails_every_second_does_not_flood_its_target() {
    let mut world = World::new("- {name: a, schedule: '@every 1s', notify: [command: ok], steps: [shell: fail]}");
    world.pass("8m");
    assert_eq!(sent(&world), ["00:00:01 failure", "00:01:01 failure", "00:03:01 failure", "00:07:01 failure"]);
    assert!(last_message(&world).ends_with("events since the last notification)"));

    world.apply("- {name: a, schedule: '@every 1s', notify: [command: ok], steps: [shell: ok]}");
    world.pass("10m");
    assert_eq!(sent(&world)[4..], ["00:08:01 recovery"]);
}

#[test]
fn a_target_that_is_down_is_retried_across_a_failover_and_delays_nothing() {
    let mut world =
        World::new("- {name: a, schedule: '*/1 * * * *', notify: [command: sleep 20s], steps: [shell: ok]}");
    world.configure(quoron_proto::v1::Settings { concurrent: Some(1), ..Default::default() });
    world.plan("a", ["fail", "sleep 20s fail", "sleep 20s fail"]);
    world.pass("110s");
    world.fail_over("1s");
    world.pass("2m");
    assert_eq!(
        sent(&world),
        ["00:01 failure", "00:01:21 failure", "00:01:43 failure", "00:01:51 failure", "00:02:11 recovery"]
    );
    assert!(world.started().contains(&"00:02 a.2.1 on one".to_owned()));
}

const NIGHT: &str = "- {name: early, schedule: '30 1 * * *', timezone: Europe/Paris, steps: [shell: sleep 10m]}
  - {name: late, schedule: '0 2 * * *', timezone: Europe/Paris, steps: [shell: sleep 1h]}
  - {name: report, after: [early, late], deadline: '06:00', notify: [{command: ok, on: [deadline]}], steps: [shell: sleep 2h]}";

#[test]
fn a_deadline_that_is_met_raises_nothing() {
    let mut world = World::new(NIGHT);
    world.pass("5days");
    assert!(sent(&world).is_empty());
}

#[test]
fn a_late_ancestor_brings_a_warning_and_then_the_alarm_with_its_cause() {
    let mut world = World::new(NIGHT);
    world.pass("47h");
    world.plan("late", ["sleep 5h"]);
    world.pass("6h 1m");
    assert_eq!(sent(&world), ["03:24 deadline_at_risk", "05:00 deadline"]);
    assert!(
        last_message(&world)
            .contains("06:00:00 Europe/Paris. report waits for a new result of late. late.3 has been running")
    );
}

#[test]
fn a_deadline_passes_also_when_no_run_ever_came() {
    let mut world =
        World::new("- {name: a, schedule: '0 1 * * *', deadline: 2h, notify: [command: ok], steps: [shell: ok]}");
    world.set_paused("", true);
    world.pass("4h");
    assert_eq!(sent(&world), ["03:00 deadline"]);
    assert!(last_message(&world).contains("the cluster is paused"));
}

#[test]
fn targets_that_fail_slowly_do_not_keep_a_sound_one_out() {
    let task = |name: String, command| format!("{{name: {name}, notify: [command: {command}], steps: [shell: fail]}}");
    let mut tasks: Vec<String> = (0..70).map(|number| task(format!("a{number}"), "sleep 30s fail")).collect();
    tasks.push(task("z".into(), "ok"));
    let mut world = World::new(&format!("[{}]", tasks.join(", ")));
    for number in 0..70 {
        world.run(&format!("a{number}"));
    }
    world.run("z");
    world.pass("2m");
    assert!(
        world.starts.iter().any(|start| start.assignment.params.get("message").is_some_and(|it| it.starts_with("z.1")))
    );
}

#[test]
fn a_waiting_notice_follows_a_mended_target_and_ends_with_its_task() {
    let task = |command| format!("- {{name: a, notify: [command: {command}], steps: [shell: fail]}}");
    for mended in [Some("ok"), None] {
        let mut world = World::new(&task("fail"));
        world.run("a");
        world.pass("5m");
        let tries = sent(&world).len();
        match mended {
            Some(command) => drop(world.apply(&task(command))),
            None => world.ask(|draft| draft.delete_task("a", "")).unwrap(),
        }
        world.pass("1h");
        assert_eq!(sent(&world).len() - tries, usize::from(mended.is_some()));
    }
}

#[test]
fn every_deadline_of_a_chain_is_watched_though_that_takes_many_rounds() {
    let link = |n: u32| {
        format!("{{name: t{n}, after: [t{}], deadline: 1h, notify: [command: ok], steps: [shell: ok]}}", n - 1)
    };
    let chain: Vec<String> = (1..=100).map(link).collect();
    let mut world =
        World::new(&format!("[{{name: t0, schedule: '0 1 * * *', steps: [shell: sleep 5h]}}, {}]", chain.join(", ")));
    world.pass("3h");
    assert_eq!(sent(&world), vec!["02:00 deadline"; 100]);
}

#[test]
fn a_waiting_notice_stays_with_its_target_when_another_is_put_before_it() {
    let task = |targets| format!("- {{name: a, notify: [{targets}], steps: [shell: fail]}}");
    let mut world = World::new(&task("command: fail"));
    world.run("a");
    world.pass("5m");
    world.apply(&task("command: ok, command: fail"));
    world.run("a");
    world.pass("5m");
    let counts = |command: &str| -> Vec<&str> {
        let is_to_target = |task: &quoron_proto::v1::Task| task.steps[0].shell == command;
        let starts = world.starts.iter().filter(|start| start.assignment.task.as_ref().is_some_and(is_to_target));
        starts.filter_map(|start| Some(start.assignment.params.get("count")?.as_str())).collect()
    };
    assert_eq!((counts("ok"), counts("fail").pop()), (vec!["1"], Some("2")));
}
