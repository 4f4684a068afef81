use quoron_engine::simulation::{Scenario, compare_policies, simulate};
use quoron_engine::time::{MINUTE, micros};
use serde_json::{Value, json};

use crate::resources::sized;
use crate::world::{START, World, file, span, time};

fn scenario(tasks: &str, length: &str) -> Scenario {
    let (start, agents) = (time(START), vec![sized("one", &[("cpu", "2")])]);
    Scenario {
        tasks: file(tasks),
        agents,
        start,
        end: start + span(length),
        default_length: MINUTE,
        ..Scenario::default()
    }
}

#[test]
fn the_policies_give_the_known_totals() {
    let data: Value = serde_json::from_str(include_str!("overlap-48.json")).unwrap();
    let lengths =
        data["duration_minutes_by_fire"].as_array().unwrap().iter().map(|length| length.as_i64().unwrap() * MINUTE);
    let lengths = [("a".to_owned(), lengths.collect())].into();
    let scenario = Scenario { lengths, ..scenario("- {name: a, schedule: '*/5 * * * *', steps: [shell: x]}", "4h") };
    let mut shares = Vec::new();
    let costs = compare_policies(&scenario, None, &mut |share| shares.push(share)).unwrap();
    assert!(shares.is_sorted() && shares.len() > 100);
    assert_eq!((shares.first(), shares.last()), (Some(&0.0), Some(&1.0)));
    for (policy, expected) in data["expected"].as_object().unwrap() {
        let (cost, _) = costs.iter().find(|(cost, _)| cost.policy == *policy).unwrap();
        let found = json!({
            "ran": cost.ran,
            "ran_beside_another": cost.ran_beside_another,
            "dropped": cost.dropped,
            "longest_delay_minutes": cost.longest_delay.unwrap().seconds / 60,
        });
        for (name, total) in expected.as_object().unwrap() {
            assert_eq!(&found[name], total, "{name} under {policy}");
        }
    }
}

#[test]
fn a_graph_under_a_budget_runs_as_it_does_with_agents() {
    let tasks = "- {name: a, schedule: '0 1 * * *', resources: {cpu: 1}, steps: [shell: sleep 10m]}
  - {name: b, schedule: '0 1 * * *', resources: {cpu: 2}, steps: [shell: sleep 3m]}
  - {name: c, after: [a], resources: {cpu: 2}, steps: [shell: sleep 4m]}
  - {name: d, after: [b, c], resources: {cpu: 1}, steps: [shell: sleep 1m]}";
    let lengths =
        [("a", 10), ("b", 3), ("c", 4)].map(|(name, minutes)| (name.to_owned(), vec![minutes * MINUTE])).into();
    let trace = simulate(&Scenario { lengths, ..scenario(tasks, "2days") }, &mut drop).unwrap();

    let mut world = World::without_agents();
    world.add_agent(sized("one", &[("cpu", "2")]));
    world.apply(tasks);
    world.pass("2days");
    let mut simulated: Vec<_> = trace.0.iter().map(|run| (micros(run.start_time), &*run.task)).collect();
    simulated.sort_unstable();
    assert_eq!(simulated, world.starts.iter().map(|start| (start.wall, start.task())).collect::<Vec<_>>());
    assert_eq!(micros(trace.cost(None).last_end_time), time("2027-01-05T01:18:00Z"));
}

#[test]
fn a_simulation_ends_even_if_a_task_can_never_start() {
    let trace = simulate(&scenario("- {name: a, schedule: '@hourly', agent: far, steps: [shell: x]}", "3h"), &mut drop)
        .unwrap();
    assert_eq!((trace.cost(None).ran, trace.cost(None).dropped), (0, 2));
}

#[test]
fn a_requested_graph_is_told_from_the_fires_around_it() {
    let tasks = crate::world::file(
        "- {name: a, schedule: '@hourly', steps: [shell: ok]}
  - {name: p, schedule: '@hourly', steps: [shell: ok]}
  - {name: c, after: [p], steps: [shell: ok]}",
    );
    let (start, hour) = (1_800_000_000_000_000, 3_600_000_000);
    let agents = vec![quoron_proto::agent::Profile { name: "any".to_owned(), ..Default::default() }];
    let (end, run) = (start + 3 * hour, vec!["p".to_owned()]);
    let scenario = Scenario { tasks, agents, start, end, run, default_length: hour / 60, ..Scenario::default() };
    let requested = quoron_engine::simulation::simulate(&scenario, &mut drop).unwrap().requested(&scenario);
    let ends: Vec<_> = requested.0.iter().map(|run| (&*run.task, run.end_time.unwrap().seconds)).collect();
    assert_eq!(ends, [("p", 1_800_000_060), ("c", 1_800_000_120)]);
}
