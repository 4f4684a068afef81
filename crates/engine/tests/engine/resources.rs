use quoron_proto::agent::Profile;
use quoron_proto::quantity;
use quoron_proto::v1::{RunTasksRequest, Settings, WaitReason};

use crate::world::{World, profile};

pub fn sized(name: &str, capacity: &[(&str, &str)]) -> Profile {
    let capacity = capacity.iter().map(|(name, text)| ((*name).to_owned(), quantity::parse(text).unwrap())).collect();
    Profile { capacity, ..profile(name) }
}

fn with_cores(cores: &str, tasks: &str) -> World {
    let mut world = World::without_agents();
    world.add_agent(sized("one", &[("cpu", cores), ("memory", "1GiB")]));
    world.apply(tasks);
    world
}

fn run_together(world: &mut World, names: &str) {
    let request = RunTasksRequest { names: names.split(' ').map(String::from).collect(), ..Default::default() };
    world.ask(|draft| draft.run_tasks(&request)).unwrap();
}

#[test]
fn a_claim_is_taken_all_together_or_not_at_all() {
    let mut world = with_cores(
        "2",
        "- {name: holder, resources: {dwh: 1}, steps: [shell: sleep 10m]}
  - {name: both, resources: {dwh: 1, cpu: 2}, steps: [shell: sleep 1m]}
  - {name: other, resources: {cpu: 2}, steps: [shell: sleep 1m]}
pools: {dwh: 1}",
    );
    run_together(&mut world, "holder both other");
    assert_eq!(world.get_run("both", 1).message, "waits for 1 of pool dwh, which has 0 free");
    assert_eq!(world.follower.list_pools().pools[0].used, "1");
    assert!(world.ask(|draft| draft.delete_pool("dwh")).unwrap_err().message.contains("claimed by holder, both"));
    world.pass("1h");
    assert_eq!(world.started(), ["00:00 holder.1.1 on one", "00:00 other.1.1 on one", "00:10 both.1.1 on one"]);
}

#[test]
fn a_claim_that_no_agent_could_meet_is_shown_and_blocks_nobody() {
    let mut world = with_cores(
        "2",
        "- {name: huge, priority: 9, resources: {cpu: 64}, steps: [shell: ok]}
  - {name: small, resources: {cpu: 2}, steps: [shell: ok]}",
    );
    run_together(&mut world, "huge small");
    let run = world.get_run("huge", 1);
    assert_eq!((run.wait_reason(), world.order()), (WaitReason::ClaimTooLarge, "small".to_owned()));
    assert!(run.message.contains("cpu=64"), "{}", run.message);
    world.add_agent(sized("large", &[("cpu", "64")]));
    assert_eq!(world.order(), "small huge");
}

#[test]
fn an_exempt_task_starts_whatever_the_load_and_takes_no_place() {
    let mut world = with_cores(
        "1",
        "- {name: alarm, exempt: true, steps: [shell: sleep 1h]}
  - {name: a, steps: [shell: sleep 1m]}
  - {name: b, steps: [shell: sleep 1m]}",
    );
    world.configure(Settings { concurrent: Some(1), ..Settings::default() });
    run_together(&mut world, "a b");
    world.run("alarm");
    world.pass("2m");
    assert_eq!(world.started(), ["00:00 a.1.1 on one", "00:00 alarm.1.1 on one", "00:01 b.1.1 on one"]);
}

#[test]
fn waiting_runs_go_by_priority_and_then_by_the_learned_remaining_path() {
    let mut world = with_cores(
        "1",
        "- {name: short, schedule: '@hourly', resources: {cpu: 1}, steps: [shell: sleep 5m]}
  - {name: head, schedule: '@hourly', resources: {cpu: 1}, steps: [shell: sleep 1m]}
  - {name: tail, after: [head], steps: [shell: sleep 2m]}
  - {name: urgent, schedule: '@hourly', priority: 1, resources: {cpu: 1}, steps: [shell: sleep 1s]}",
    );
    world.plan("tail", ["sleep 2m", "sleep 20m"]);
    world.pass("3h 30m");
    // At first only the depth is known. Then the tail proves short, and then long.
    assert_eq!(world.order(), "urgent head short tail urgent short head tail urgent head tail short");
}

#[test]
fn small_runs_fill_gaps_that_they_fit() {
    let mut world = with_cores(
        "3",
        "- {name: long, priority: 2, resources: {cpu: 2}, steps: [shell: sleep 10m]}
  - {name: large, priority: 1, resources: {cpu: 3}, steps: [shell: sleep 1m]}
  - {name: slow, resources: {cpu: 1}, steps: [shell: sleep 30m]}
  - {name: quick, resources: {cpu: 1}, steps: [shell: sleep 5m]}",
    );
    run_together(&mut world, "long large slow quick");
    world.pass("2h");
    world.starts.clear();
    run_together(&mut world, "long large slow quick");
    world.pass("1h");
    let expected =
        ["02:00 long.2.1 on one", "02:00 quick.2.1 on one", "02:10 large.2.1 on one", "02:11 slow.2.1 on one"];
    assert_eq!(world.started(), expected);
}

#[test]
fn a_stream_of_small_runs_starves_no_large_one() {
    let small = |name, minutes| {
        format!(
            "- {{name: {name}, schedule: '* * * * *', resources: {{cpu: 1}}, steps: [shell: sleep {minutes}m]}}\n  "
        )
    };
    let tasks =
        small("a", 7) + &small("b", 11) + &small("c", 13) + "- {name: large, resources: {cpu: 3}, steps: [shell: ok]}";
    for warm_up in ["2m", "3h"] {
        let mut world = with_cores("3", &tasks);
        world.pass(warm_up);
        world.run("large");
        world.pass("45m");
        assert_eq!(world.times("large").len(), 1, "after {warm_up}");
    }
}

#[test]
fn auto_claims_what_earlier_runs_used() {
    let task = |name| {
        format!(
            "- {{name: {name}, resources: {{cpu: auto, memory: auto}}, steps: [shell: sleep 1m cpu 15s mebibytes 600]}}\n  "
        )
    };
    let mut world = with_cores("2", &(task("a") + &task("b")));
    run_together(&mut world, "a b");
    world.pass("5m");
    let run = world.get_run("a", 1);
    assert_eq!((run.cpu_time.unwrap().seconds, run.peak_memory_bytes), (15, 600 << 20));
    run_together(&mut world, "a b");
    assert_eq!(world.get_run("b", 2).message, "waits for an agent with cpu=0.3, memory=608MiB free");
}
