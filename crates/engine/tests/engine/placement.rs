use quoron_proto::agent::Profile;
use quoron_proto::v1::{DrainAgentRequest, ListAgentsRequest, RunState, RunTasksRequest};

use crate::agents::brief;
use crate::world::{World, profile};

/// Agents `one` and `two` on hosts of their own. `one` is killed half a minute into the third step.
fn lose_agent(fields: &str, steps: &str) -> World {
    let mut world = World::without_agents();
    for name in ["one", "two"] {
        world.add_agent(Profile { host: name.into(), datasources: vec!["default".into()], ..brief(name) });
    }
    world.apply(&format!("- {{name: a, {fields} steps: [{steps}]}}"));
    world.plan("a", ["ok", "ok", "sleep 1h"]);
    world.run("a");
    world.pass("30s");
    world.kill("one");
    world.pass("1m");
    world
}

fn steps_on_two(world: &World) -> Vec<String> {
    let on_two = world.started().into_iter().filter(|line| line.ends_with("two"));
    on_two.map(|line| line.split_once("a.1.").unwrap().1.replace(" on two", "")).collect()
}

#[test]
fn a_run_that_must_move_goes_back_to_the_step_that_may_have_made_files() {
    let steps = "sql: SELECT 1, shell: fetch, shell: parse";
    assert_eq!(steps_on_two(&lose_agent("", steps)), ["2", "3"]);
    assert_eq!(steps_on_two(&lose_agent("portable: true,", steps)), ["3"]);
    assert_eq!(steps_on_two(&lose_agent("on_lost: restart,", steps)), ["1", "2", "3"]);
}

#[test]
fn a_lost_statement_is_ended_first_even_if_the_run_then_fails() {
    let steps = "shell: fetch, shell: parse, sql: SELECT 1";
    assert_eq!(steps_on_two(&lose_agent("", steps)), ["3 cleanup", "1", "2", "3"]);
    let world = lose_agent("on_lost: fail, retries: 2,", steps);
    assert_eq!((steps_on_two(&world), world.get_run("a", 1).state()), (vec!["3 cleanup".to_owned()], RunState::Failed));
}

#[test]
fn a_retry_stays_on_the_host_that_has_the_files() {
    let mut world = World::new(
        "- {name: a, retries: 1, steps: [shell: fetch, shell: parse]}
  - {name: load, agent: one, steps: [shell: sleep 1h]}",
    );
    world.add_agent(profile("two"));
    world.plan("a", ["ok", "fail"]);
    world.run("a");
    world.run("load");
    world.pass("1m");
    assert_eq!(world.started().last().unwrap(), "00:00:10 a.1.2 on one");
}

#[test]
fn failover_after_lengthens_the_wait_also_for_a_new_leader() {
    let mut world = lose_agent("failover_after: 5m,", "shell: a, shell: b, shell: c");
    assert_eq!(world.get_run("a", 1).state(), RunState::Unknown);
    world.fail_over("30s");
    world.pass("10m");
    assert_eq!(world.started()[3], "00:07 a.1.1 on two");
}

#[test]
fn a_run_goes_to_an_agent_that_has_all_it_needs_or_says_what_is_missing() {
    let mut world = World::new("- {name: a, agent_labels: {zone: b}, steps: [{exec: [x], secrets: [TOKEN]}]}");
    let labels = [("zone".to_owned(), "b".to_owned())];
    let able = Profile { labels: labels.into(), secrets: vec!["token".into()], ..profile("able") };
    world.add_agent(Profile { name: "no-exec".into(), step_kinds: vec!["sql".into()], ..able.clone() });
    world.add_agent(Profile { name: "no-secret".into(), secrets: Vec::new(), ..able.clone() });
    world.run("a");
    assert_eq!(world.get_run("a", 1).message, "waits for an agent with label zone=b, secret token, exec steps");
    world.add_agent(able);
    assert_eq!(world.started(), ["00:00 a.1.1 on able"]);
    assert!(world.starts[0].assignment.bound);
}

#[test]
fn a_dedicated_agent_takes_only_scheduled_work_addressed_to_it() {
    let mut world = World::without_agents();
    world.add_agent(Profile { dedicated: true, ..profile("vault") });
    world.apply(
        "- {name: own, agent: vault, schedule: '@hourly', steps: [shell: fail]}
  - {name: stray, schedule: '@hourly', steps: [shell: ok]}",
    );
    world.pass("61m");
    assert!(world.get_run("stray", 1).message.contains("vault is dedicated"));
    world.retry("own", 1, false).unwrap();
    let mut request = RunTasksRequest { names: vec!["own".into()], ..RunTasksRequest::default() };
    assert!(world.ask(|draft| draft.run_tasks(&request)).unwrap_err().message.contains("--force"));
    assert!(world.backfill("own", "2027-01-04", "").unwrap_err().message.contains("--force"));
    request.force = true;
    world.ask(|draft| draft.run_tasks(&request)).unwrap();
    assert_eq!(world.started(), ["01:00 own.1.1 on vault", "01:01 own.1.1 on vault", "01:01 own.2.1 on vault"]);
}

#[test]
fn a_drained_agent_finishes_its_work_and_gets_no_more_even_after_a_restart() {
    let mut world = World::new("- {name: a, steps: [shell: sleep 1m, shell: ok]}");
    let drain = |world: &mut World, undo| {
        world
            .ask(|draft| draft.drain_agent(&DrainAgentRequest { name: "one".into(), undo, ..Default::default() }))
            .unwrap()
    };
    world.run("a");
    world.run("a");
    assert_eq!(drain(&mut world, false).running, 1);
    world.pass("5m");
    world.restart("one");
    assert_eq!(world.get_run("a", 2).message, "waits for an agent; one is drained");
    drain(&mut world, true);
    assert_eq!(world.journal("a"), ["00:00 succeeded", "00:00 running"]);
}

#[test]
fn two_hundred_idle_agents_cost_no_writes_and_the_silent_are_forgotten() {
    let mut world = World::without_agents();
    (0..200).for_each(|number| world.add_agent(brief(&format!("agent-{number}"))));
    let writes = world.writes;
    world.pass("1m");
    assert_eq!(world.writes, writes);

    (0..200).for_each(|number| drop(world.kill(&format!("agent-{number}"))));
    world.pass("25h");
    world.add_agent(brief("new"));
    assert_eq!(world.follower.list_agents(&ListAgentsRequest::default()).unwrap().agents.len(), 1);
}

#[test]
fn a_handler_step_waits_until_an_application_serves_it() {
    let mut world = World::new("- {name: a, steps: [handler: rebuild]}");
    world.run("a");
    assert_eq!(world.get_run("a", 1).message, "waits for an agent with handler rebuild");
    let offer = quoron_proto::agent::Offer { handlers: vec!["rebuild".into()] };
    world.say("one", quoron_proto::agent::attach_request::Message::Offer(offer));
    assert_eq!(world.journal("a"), ["00:00 succeeded"]);
}

#[test]
fn a_run_that_a_dedicated_agent_will_not_take_does_not_block_its_fires() {
    for overlap in ["coalesce", "skip", "queue", "replace", "allow"] {
        let mut world = World::without_agents();
        let task = format!("name: own, agent: vault, schedule: '@hourly', overlap: {overlap}, steps: [shell: ok]");
        world.apply(&format!("- {{{task}}}"));
        world.run("own");
        world.add_agent(Profile { dedicated: true, ..profile("vault") });
        world.pass("121m");
        assert_eq!(world.started(), ["01:00 own.2.1 on vault", "02:00 own.3.1 on vault"], "{overlap}");
    }
}

#[test]
fn a_drained_agent_is_still_drained_after_days_away() {
    let mut world = World::without_agents();
    world.add_agent(brief("one"));
    world.apply("- {name: a, agent: one, steps: [shell: ok]}");
    world.ask(|draft| draft.drain_agent(&DrainAgentRequest { name: "one".into(), ..Default::default() })).unwrap();
    world.kill("one");
    world.pass("3d");
    world.add_agent(brief("newcomer"));
    world.add_agent(brief("one"));
    world.run("a");
    assert_eq!(world.get_run("a", 1).message, "waits for an agent named one; one is drained");
}
