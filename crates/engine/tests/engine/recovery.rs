use crate::world::{World, profile};

#[test]
fn a_restored_cluster_is_paused_and_runs_nothing_that_may_have_run() {
    let mut world = World::new(
        "- {name: a, schedule: '@hourly', overlap: queue, steps: [shell: sleep 90m]}
  - {name: b, after: [a], steps: [shell: ok]}",
    );
    world.pass("130m");
    let old_fence = world.starts[0].assignment.fence;
    world.kill("one");
    let (key, value) = quoron_engine::recovery_mark();
    world.follower.load_row(&key, Some(&value)).unwrap();
    world.fail_over("3h");
    world.add_agent(profile("one"));
    assert_eq!(world.journal("a"), ["01:00 uncertain", "02:00 uncertain", "03:00..05:00 uncertain x3"]);
    assert!(world.follower.cluster().paused);

    world.fail_over("1s");
    world.set_paused("", false);
    world.pass("55m");
    assert_eq!(world.started(), ["01:00 a.1.1 on one", "06:00 a.4.1 on one"]);
    assert!(world.starts[1].assignment.fence > old_fence + 1_000_000);
    assert!(world.retry("a", 1, false).is_ok());
}
