use quoron_proto::agent::attach_request::Message as Said;
use quoron_proto::agent::{Goodbye, Hello, Profile, Retire};
use quoron_proto::v1::{RunState, StepState};

use crate::world::{World, profile};

const THREE_STEPS: &str = "- {name: a, steps: [shell: sleep 1m, shell: sleep 1m, shell: sleep 1m]}";

/// With a lease of ten seconds, on a host that all share.
pub fn brief(name: &str) -> Profile {
    Profile { lease: Some(prost_types::Duration { seconds: 10, nanos: 0 }), host: "shared".into(), ..profile(name) }
}

/// Thirty seconds into the second step, on the first of these agents.
fn in_second_step(agents: &[&str]) -> World {
    let mut world = World::without_agents();
    agents.iter().for_each(|name| world.add_agent(brief(name)));
    world.apply(THREE_STEPS);
    world.run("a");
    world.pass("90s");
    world
}

#[test]
fn a_change_of_leader_neither_stops_nor_repeats_a_step() {
    let mut world = in_second_step(&["one", "two"]);
    world.fail_over("2s");
    world.pass("5m");
    assert_eq!(world.started(), ["00:00 a.1.1 on one", "00:01 a.1.2 on one", "00:02 a.1.3 on one"]);
    assert_eq!(world.get_run("a", 1).attempts, 1);
}

#[test]
fn a_lost_run_resumes_at_its_step_only_after_the_lease() {
    let mut world = in_second_step(&["one", "two"]);
    world.kill("one");
    world.pass("5m");
    assert_eq!(world.started()[2..], ["00:01:40 a.1.2 on two", "00:02:40 a.1.3 on two"]);
    let run = world.get_run("a", 1);
    let states: Vec<_> = run.steps.iter().map(|step| (step.step, step.attempt, step.state())).collect();
    let ok = StepState::Succeeded;
    assert_eq!(states, [(1, 1, ok), (2, 1, StepState::Lost), (2, 2, ok), (3, 2, ok)]);
    assert_eq!(world.starts[1].assignment.run_id, world.starts[2].assignment.run_id);
}

#[test]
fn a_new_leader_waits_out_a_whole_lease() {
    let mut world = in_second_step(&["one", "two"]);
    world.kill("one");
    world.fail_over("8s");
    world.pass("20s");
    assert_eq!(world.started()[2..], ["00:01:48 a.1.2 on two"]);
}

#[test]
fn a_report_under_an_old_fence_is_powerless() {
    let mut world = in_second_step(&["one", "two"]);
    world.disconnect("one");
    world.pass("45s");
    world.connect("one");
    assert!(world.agents["one"].held.is_empty());
    assert_eq!(world.get_run("a", 1).steps.last().map(|step| (step.step, step.state())), Some((2, StepState::Running)));
}

#[test]
fn a_restarted_agent_makes_nobody_wait_and_three_resumes_are_the_limit() {
    let mut world = in_second_step(&["one"]);
    world.restart("one");
    assert_eq!(world.started()[2..], ["00:01:30 a.1.2 on one"]);
    (0..3).for_each(|_| world.restart("one"));
    let run = world.get_run("a", 1);
    assert_eq!((run.state(), run.attempts), (RunState::Failed, 4));
}

#[test]
fn a_planned_stop_hands_work_on_at_once_and_is_no_loss() {
    let mut world = in_second_step(&["one"]);
    for _ in 0..5 {
        world.say("one", Said::Retire(Retire {}));
        world.say("one", Said::Goodbye(Goodbye::default()));
        assert_eq!(world.get_run("a", 1).state(), RunState::Queued);
        world.restart("one");
    }
    world.pass("2m");
    assert_eq!(world.journal("a"), ["00:00 succeeded"]);
}

#[test]
fn a_run_that_a_stopping_agent_declines_is_not_lost() {
    for (declined_fences, outcome) in [(vec![1], RunState::Succeeded), (vec![], RunState::Failed)] {
        let mut world = World::without_agents();
        world.add_agent(brief("one"));
        world.apply("- {name: a, on_lost: fail, steps: [shell: sleep 1m]}");
        world.run("a");
        world.say("one", Said::Retire(Retire {}));
        world.say("one", Said::Goodbye(Goodbye { declined_fences }));
        world.restart("one");
        world.pass("2m");
        let run = world.get_run("a", 1);
        assert_eq!((run.state(), run.attempts), (outcome, 1));
    }
}

#[test]
fn a_bound_run_is_unknown_while_its_agent_is_silent() {
    let mut world = in_second_step(&["one"]);
    world.disconnect("one");
    world.add_agent(brief("two"));
    world.run("a");
    world.pass("10m");
    assert_eq!(world.journal("a"), ["00:00 unknown", "00:01:30 queued"]);
    world.connect("one");
    world.pass("1m");
    assert_eq!(world.journal("a"), ["00:00 succeeded", "00:01:30 running"]);
}

#[test]
fn only_force_frees_a_task_from_a_silent_agent() {
    let mut world = in_second_step(&["one"]);
    world.kill("one");
    world.pass("1m");
    // The same name, with another data folder, proves nothing about the old steps.
    world.add_agent(Profile { instance: "new".into(), ..brief("one") });
    assert_eq!(world.cancel("a", 0, false).unwrap().state(), RunState::Unknown);
    assert_eq!(world.cancel("a", 0, true).unwrap().state(), RunState::Cancelled);
}

#[test]
fn a_name_with_a_live_lease_is_not_given_to_another_agent() {
    let mut world = in_second_step(&["one"]);
    world.add_agent(Profile { instance: "other".into(), ..brief("one") });
    assert!(world.rejections[0].contains("another agent named \"one\""), "{:?}", world.rejections);
}

#[test]
fn an_assignment_lost_with_the_link_is_sent_again() {
    let mut world = in_second_step(&["one", "two"]);
    world.agents.get_mut("one").unwrap().held.clear();
    world.fail_over("1s");
    assert_eq!(world.started()[2..], ["00:01:31 a.1.2 on one"]);
    assert_eq!(world.get_run("a", 1).attempts, 1);
}

#[test]
fn a_run_waits_for_an_agent_with_its_datasource_and_holds_up_nobody() {
    let mut world = World::new(
        "- {name: a, steps: [{sql: SELECT 1, datasource: dwh}]}
  - {name: b, steps: [shell: ok]}",
    );
    world.run("a");
    world.run("b");
    assert_eq!(world.get_run("a", 1).message, "waits for an agent with datasource dwh");
    world.add_agent(Profile { datasources: vec!["dwh".into()], ..profile("two") });
    assert_eq!(world.started(), ["00:00 b.1.1 on one", "00:00 a.1.1 on two"]);
}

#[test]
fn a_new_cluster_does_not_bind_runs_to_the_first_agent_that_attaches() {
    let mut world = World::without_agents();
    world.term.servers = ["one", "two", "three"].map(String::from).into();
    world.fail_over("0s");
    world.add_agent(brief("one"));
    world.apply(THREE_STEPS);
    world.run("a");
    world.add_agent(brief("two"));
    assert!(!world.starts[0].assignment.bound);
}

/// It was sent on the first link of all, before the agent had any work.
fn hear_overtaken_hello(world: &mut World, profile: Profile) {
    world.engine.hear(0, Said::Hello(Box::new(Hello { profile: Some(profile), ..Hello::default() })));
    world.settle();
}

#[test]
fn a_late_hello_of_an_earlier_process_takes_no_run_from_its_successor() {
    let mut world = in_second_step(&["one", "two"]);
    hear_overtaken_hello(&mut world, Profile { session: "one-0".into(), ..brief("one") });
    world.pass("5m");
    assert_eq!(world.started(), ["00:00 a.1.1 on one", "00:01 a.1.2 on one", "00:02 a.1.3 on one"]);
}

#[test]
fn a_late_hello_does_not_prove_that_a_cancelled_run_never_began() {
    let mut world = in_second_step(&["one", "two"]);
    world.disconnect("one");
    world.cancel("a", 1, false).unwrap();
    hear_overtaken_hello(&mut world, brief("one"));
    assert_eq!(world.get_run("a", 1).state(), RunState::Running);
    world.connect("one");
    assert_eq!(world.get_run("a", 1).state(), RunState::Cancelled);
}
