use quoron_proto::v1::{CheckTasksRequest, Finding, FindingKind};

use crate::world::World;

fn findings(world: &World) -> Vec<Finding> {
    world.follower.check_tasks(&world.disk, &CheckTasksRequest::default(), world.now.wall).unwrap().findings
}

fn kinds(world: &World) -> Vec<(String, FindingKind)> {
    findings(world).into_iter().map(|finding| (finding.task.clone(), finding.kind())).collect()
}

#[test]
fn overlap_is_judged_by_the_longest_run_and_each_policy_is_priced() {
    let mut world =
        World::new("- {name: a, schedule: '*/5 * * * *', overlap: skip, timeout: 1h, steps: [shell: sleep 1m]}");
    world.plan("a", ["sleep 1m", "sleep 17m"]);
    world.pass("2h 2m");
    let found = findings(&world);
    assert_eq!(found.iter().map(Finding::kind).collect::<Vec<_>>(), [FindingKind::Overlap, FindingKind::DroppedFires]);
    assert!(found[0].message.starts_with(
        "its longest run took 17m, and it fires every 5m: 1 of the last 21 runs took longer than that, and 3 fires"
    ));
    let costs: Vec<_> = found[0]
        .costs
        .iter()
        .map(|cost| (&*cost.policy, cost.dropped, cost.longest_delay.unwrap().seconds / 60))
        .collect();
    assert_eq!(costs, [("coalesce", 2, 2), ("skip", 3, 0), ("queue", 0, 12), ("replace", 0, 0), ("allow", 0, 0)]);

    let durations = world.follower.durations(&world.disk, "a").unwrap();
    assert_eq!(
        [durations.median, durations.p95, durations.longest].map(|length| length.unwrap().seconds),
        [60, 60, 1020]
    );
}

#[test]
fn each_other_kind_of_trouble_is_found_and_a_sound_task_has_none() {
    let mut world = World::new(
        "- {name: hangs, steps: [shell: ok]}
  - {name: held, timeout: 1h, hold_on_failure: true, steps: [shell: fail]}
  - {name: homeless, timeout: 1h, steps: [{sql: SELECT 1, datasource: dwh}]}
  - {name: mute, timeout: 1h, notify: [command: fail], steps: [shell: fail]}
  - {name: sound, schedule: '0 1 * * *', deadline: 2h, steps: [{shell: sleep 30m, timeout: 1h}]}
  - {name: tight, after: [sound], timeout: 1h, deadline: '02:00', steps: [shell: sleep 28m]}",
    );
    world.pass("3h");
    world.run("held");
    world.run("mute");
    let expected = [
        ("hangs", FindingKind::NoTimeout),
        ("held", FindingKind::Held),
        ("homeless", FindingKind::NoAgent),
        ("mute", FindingKind::Undelivered),
        ("tight", FindingKind::DeadlineAtRisk),
    ];
    assert_eq!(kinds(&world), expected.map(|(task, kind)| (task.to_owned(), kind)));
}

#[test]
fn a_secret_that_a_target_lacks_is_named_before_any_failure() {
    let world = World::new("- {name: a, timeout: 1h, notify: [{command: ok, secrets: [zz]}], steps: [shell: ok]}");
    let [finding] = &findings(&world)[..] else { panic!() };
    assert_eq!(finding.kind(), FindingKind::Undelivered);
    assert!(finding.message.contains("secret zz"), "{}", finding.message);
}
