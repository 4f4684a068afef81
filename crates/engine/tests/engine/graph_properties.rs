//! Random graphs with random durations, failures, edits and failovers.

use std::collections::BTreeMap;

use proptest::prelude::*;
use quoron_engine::time::{SECOND, micros};
use quoron_proto::quantity;
use quoron_proto::v1::{ListTasksRequest, Run, RunCause, RunState, Task};

use crate::properties::seeded;
use crate::resources::sized;
use crate::world::World;

const SIZE: usize = 7;

#[derive(Clone, Debug)]
enum Event {
    Pass(i64),
    Outage(u32),
    RestartAgent,
    Link(usize, usize),
    Unlink(usize, usize),
    Run(usize),
    Retry(usize),
    Cancel(usize),
    Switch(usize, bool),
    Pause(usize, bool),
}

fn event(with_edits: bool) -> impl Strategy<Value = Event> {
    let (task, edits) = (|| 0..SIZE, u32::from(with_edits));
    prop_oneof![
        12 => (1..1500_i64).prop_map(Event::Pass),
        2 => (0..2000_u32).prop_map(Event::Outage),
        1 => Just(Event::RestartAgent),
        2 * edits => (task(), task()).prop_map(|(parent, child)| Event::Link(parent, child)),
        2 * edits => (task(), task()).prop_map(|(parent, child)| Event::Unlink(parent, child)),
        edits => task().prop_map(Event::Run),
        edits => task().prop_map(Event::Retry),
        1 => task().prop_map(Event::Cancel),
        edits => (task(), any::<bool>()).prop_map(|(task, on)| Event::Switch(task, on)),
        1 => (task(), any::<bool>()).prop_map(|(task, on)| Event::Pause(task, on)),
    ]
}

fn name(task: usize) -> String {
    format!("t{task}")
}

/// A task's parents among those before it, its further fields, and what its first steps do.
type Sketch = (Vec<bool>, String, Vec<String>);

fn sketch() -> impl Strategy<Value = Sketch> {
    let fields = vec![
        "if_changed: true, ",
        "repeat: 1, ",
        "retries: 1, ",
        "priority: 1, ",
        "overlap: queue, max_queued: 3, ",
        "schedule: '5-59/20 * * * *', ",
    ];
    let claim = prop::sample::select(vec!["{}", "{cpu: 1}", "{cpu: 2}", "{cpu: 1, dwh: 1}", "{dwh: 2}"]);
    let fields = (prop::sample::subsequence(fields, 0..=3), claim)
        .prop_map(|(all, claim)| format!("{}resources: {claim}", all.concat()));
    let act = (0..400_u32, 0..3_u32, prop::bool::weighted(0.15)).prop_map(|(seconds, changes, fails)| {
        format!("sleep {seconds}s changes {changes} {}", if fails { "fail" } else { "" })
    });
    (prop::collection::vec(prop::bool::weighted(0.35), SIZE), fields, prop::collection::vec(act, 0..8))
}

fn build(sketches: &[Sketch]) -> World {
    let mut world = World::without_agents();
    world.add_agent(sized("one", &[("cpu", "2")]));
    world.add_agent(sized("two", &[("cpu", "1")]));
    let mut text = String::new();
    for (task, (parents, fields, acts)) in sketches.iter().enumerate() {
        let after: Vec<String> = (0..task).filter(|parent| parents[*parent]).map(name).collect();
        let schedule = if after.is_empty() && !fields.contains("schedule") { "schedule: '*/20 * * * *', " } else { "" };
        text += &format!(
            "- {{name: t{task}, after: [{}], {schedule}{fields}, steps: [shell: sleep 20s changes 1]}}\n  ",
            after.join(", ")
        );
        world.plan(&name(task), acts);
    }
    world.apply(&(text + "\npools: {dwh: 2}"));
    world.invariant = Some(within_budgets);
    world
}

/// Judged by what the agents hold, not by the engine's own books.
fn within_budgets(world: &World) {
    let mut used: BTreeMap<(&str, &str), u64> = BTreeMap::new();
    for (agent, held) in world.agents.iter().flat_map(|(name, agent)| agent.held.values().map(move |held| (name, held)))
    {
        for (resource, amount) in &held.assignment.task.as_ref().unwrap().resources {
            *used.entry((if resource == "dwh" { "" } else { agent }, resource)).or_default() +=
                quantity::parse(amount).unwrap();
        }
    }
    assert!(used.iter().all(|((owner, _), used)| *used <= if *owner == "two" { 1000 } else { 2000 }), "{used:?}");
}

fn play(world: &mut World, events: &[Event]) {
    for event in events {
        match *event {
            Event::Pass(seconds) => world.pass_micros(seconds * SECOND),
            Event::Outage(seconds) => world.fail_over(&format!("{seconds}s")),
            Event::RestartAgent => world.restart("one"),
            Event::Link(parent, child) => drop(world.link(&name(parent), &name(child))),
            Event::Unlink(parent, child) => drop(world.unlink(&name(parent), &name(child))),
            Event::Run(task) => assert!(world.run(&name(task)) > 0),
            Event::Retry(task) => drop(world.retry(&name(task), 0, false)),
            Event::Cancel(task) => drop(world.cancel(&name(task), 0, false)),
            Event::Switch(task, active) => world.set_active(&name(task), active),
            Event::Pause(task, paused) => world.set_paused(&name(task), paused),
        }
    }
    for task in (0..SIZE).map(name) {
        world.set_paused(&task, false);
        world.set_active(&task, true);
    }
    world.pass("6h");
}

fn tasks(world: &World) -> Vec<Task> {
    world.follower.list_tasks(&ListTasksRequest::default()).unwrap().tasks
}

fn is_result(run: &Run) -> bool {
    run.end_time.is_some() && run.dropped.is_none()
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn no_child_starts_before_its_parents_and_no_change_is_lost(
        sketches in prop::collection::vec(sketch(), SIZE),
        events in prop::collection::vec(event(false), 0..25),
    ) {
        let mut world = build(&sketches);
        play(&mut world, &events);
        for task in tasks(&world) {
            let parents: Vec<Vec<Run>> = task.after.iter().map(|edge| world.runs(&edge.task)).collect();
            let own = world.runs(&task.name);
            let firsts = own.iter().filter(|run| run.start_time.is_some() && run.cause() != RunCause::Repeat);
            for (count, run) in (1..).zip(firsts) {
                for parent in &parents {
                    let ended = parent.iter().filter(|other| is_result(other) && micros(other.end_time) <= micros(run.start_time));
                    prop_assert!(ended.count() >= count, "{} ran more often than a parent", task.name);
                    let is_behind = |other: &Run| {
                        other.start_time.is_some()
                            && other.cause() != RunCause::Repeat
                            && micros(other.scheduled_time) < micros(run.scheduled_time)
                            && micros(other.start_time) < micros(run.start_time)
                            && other.end_time.is_none_or(|end| micros(Some(end)) > micros(run.start_time))
                    };
                    prop_assert!(!parent.iter().any(is_behind), "{}.{} started beside a parent", task.name, run.number);
                }
            }
            let successes: Vec<&Run> = own.iter().filter(|run| run.state() == RunState::Succeeded).collect();
            let last_start = successes.iter().map(|run| micros(run.start_time)).max().unwrap_or(0);
            let sent = |by: i64| parents.iter().flatten().filter(|run| is_result(run) && micros(run.end_time) <= by).map(|run| run.changes).sum::<u64>();
            let processed: u64 = successes.iter().map(|run| run.parent_changes).sum();
            prop_assert!((sent(last_start - 1)..=sent(last_start)).contains(&processed), "{} processed {processed}", task.name);
        }
    }

    #[test]
    fn after_any_edits_nothing_is_stuck_or_starved(
        sketches in prop::collection::vec(sketch(), SIZE),
        events in prop::collection::vec(event(true), 0..40),
    ) {
        let mut world = build(&sketches);
        play(&mut world, &events);
        let (all, recently) = (tasks(&world), world.now.wall - crate::world::span("1h"));
        // A task that lost its last parent has nothing to start it, and nor have those below it.
        let mut driven: Vec<&str> = Vec::new();
        for _ in 0..SIZE {
            let is_driven = |task: &&Task| {
                (!task.schedule.is_empty() || !task.after.is_empty()) && task.after.iter().all(|edge| driven.contains(&&*edge.task))
            };
            driven = all.iter().filter(is_driven).map(|task| &*task.name).collect();
        }
        for task in &all {
            let runs = world.runs(&task.name);
            prop_assert!(runs.iter().all(|run| run.end_time.is_some() || micros(run.scheduled_time) > recently), "{} is stuck", task.name);
            let has_run = runs.iter().any(|run| run.state() == RunState::Succeeded && micros(run.end_time) > recently);
            prop_assert!(has_run || !driven.contains(&&*task.name), "{} starves: {}", task.name, world.status(&task.name).waiting);
        }
    }
}
