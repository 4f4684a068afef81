//! Random stories, the same ones at every run.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use quoron_engine::time::{MINUTE, SECOND, micros};
use quoron_proto::v1::RunCause;

use crate::journal::truncate;
use crate::world::{START, World, profile, time};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// An overlap policy, and the task's other fields in YAML.
type Rules = (&'static str, String);

fn rules() -> impl Strategy<Value = Rules> {
    let overlap = prop::sample::select(vec!["coalesce", "skip", "queue", "replace", "allow", "allow, max_parallel: 2"]);
    let others = vec![
        "catch_up: all, ",
        "max_queued: 2, ",
        "start_deadline: 100s, ",
        "retries: 2, ",
        "hold_on_failure: true, ",
        "on_lost: restart, ",
    ];
    (overlap, prop::sample::subsequence(others, 0..=4).prop_map(|fields| fields.concat()))
}

#[derive(Clone, Debug)]
enum Event {
    Pass(i64),
    Outage(u32),
    Edit(Rules),
    Retry,
    Activate,
    Run,
    Cancel,
    RestartAgent,
    Pause(bool),
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        6 => (1..400_i64).prop_map(Event::Pass),
        2 => (0..900_u32).prop_map(Event::Outage),
        1 => rules().prop_map(Event::Edit),
        1 => Just(Event::Retry),
        1 => Just(Event::Activate),
        1 => Just(Event::Run),
        1 => Just(Event::Cancel),
        1 => Just(Event::RestartAgent),
        1 => any::<bool>().prop_map(Event::Pause),
    ]
}

fn task((overlap, others): &Rules, edit: usize) -> String {
    let schedule = ["* * * * *", "@every 1m"][edit % 2];
    format!(
        "- {{name: a, schedule: '{schedule}', overlap: {overlap}, {others}steps: [{{shell: ok, on_stop: ok}}, shell: edit {edit}]}}"
    )
}

fn happen(world: &mut World, event: &Event, place: usize) {
    match event {
        Event::Pass(seconds) => world.pass_micros(seconds * SECOND),
        Event::Outage(seconds) => world.fail_over(&format!("{seconds}s")),
        Event::Edit(rules) => drop(world.apply(&task(rules, place))),
        Event::Retry => drop(world.retry("a", 0, false)),
        Event::Activate => world.set_active("a", true),
        Event::Run => assert!(world.run("a") > 0),
        Event::Cancel => drop(world.cancel("a", 0, false)),
        Event::RestartAgent => world.restart("one"),
        Event::Pause(paused) => world.set_paused("", *paused),
    }
}

fn world(rules: &Rules, durations: &[(u32, bool)]) -> World {
    let mut world = World::new(&task(rules, 0));
    world.add_agent(profile("two"));
    world.plan(
        "a",
        durations.iter().map(|(seconds, fails)| format!("sleep {seconds}s {}", if *fails { "fail" } else { "" })),
    );
    world
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn each_fire_is_accounted_for_exactly_once(
        rules in rules(),
        durations in prop::collection::vec((0..300_u32, prop::bool::weighted(0.1)), 40),
        events in prop::collection::vec(event(), 1..40),
    ) {
        let mut world = world(&rules, &durations);
        let mut was_allowed = rules.0.starts_with("allow");
        for (place, event) in events.iter().enumerate() {
            happen(&mut world, event, place);
            was_allowed |= matches!(event, Event::Edit((overlap, _)) if overlap.starts_with("allow"));
            prop_assert!(was_allowed || world.agents.values().map(|agent| agent.held.len()).sum::<usize>() <= 1);
        }
        world.set_paused("", false);

        let mut fires = Vec::new();
        for run in world.runs("a").into_iter().filter(|run| run.cause() != RunCause::Manual) {
            let Some(dropped) = run.dropped else {
                prop_assert!(run.start_time.is_none() || micros(run.start_time) >= micros(run.scheduled_time));
                fires.push(micros(run.scheduled_time));
                continue;
            };
            let covered = (micros(dropped.first_time)..=micros(dropped.last_time)).step_by(MINUTE as usize);
            prop_assert_eq!(covered.clone().count() as u64, dropped.count);
            fires.extend(covered);
        }
        fires.sort_unstable();
        let expected: Vec<i64> = (time(START) + MINUTE..=world.now.wall).step_by(MINUTE as usize).collect();
        prop_assert_eq!(fires, expected);
    }

    #[test]
    fn truncation_leaves_exactly_the_newest_records(
        rules in rules(),
        durations in prop::collection::vec((0..300_u32, prop::bool::weighted(0.1)), 40),
        events in prop::collection::vec((event(), prop::option::weighted(0.3, 0..5_u32)), 1..40),
    ) {
        let mut world = world(&rules, &durations);
        for (place, (event, keep)) in events.iter().enumerate() {
            happen(&mut world, event, place);
            let Some(keep) = *keep else { continue };
            let before = world.runs("a");
            let status = world.status("a");
            let is_spared = |number| keep > 0 && [status.last_run.unwrap_or_default().number, status.held_by_run].contains(&number);
            let ended = before.iter().rev().filter(|run| run.end_time.is_some()).take(keep as usize);
            let spared = before.iter().filter(|run| run.end_time.is_none() || is_spared(run.number));
            let expected: BTreeSet<u64> = ended.chain(spared).map(|run| run.number).collect();

            prop_assert_eq!(truncate(&mut world, Some(keep)) as usize, before.len() - expected.len());
            prop_assert_eq!(world.runs("a").iter().map(|run| run.number).collect::<BTreeSet<_>>(), expected);
        }
    }
}
