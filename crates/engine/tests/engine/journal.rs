use quoron_proto::v1::{Settings, TruncateJournalsRequest};

use crate::world::{World, file};

fn numbers(world: &World, task: &str) -> Vec<u64> {
    world.runs(task).iter().map(|run| run.number).collect()
}

pub fn truncate(world: &mut World, keep: Option<u32>) -> u64 {
    let request = TruncateJournalsRequest { keep, ..TruncateJournalsRequest::default() };
    world.ask(|draft| draft.truncate_journals(&request)).unwrap().removed_records
}

#[test]
fn journals_are_cut_each_period_to_the_setting_or_the_tasks_keep() {
    let mut world = World::new(
        "- {name: a, schedule: '*/5 * * * *', steps: [shell: ok]}
  - {name: own, keep: 3, schedule: '*/5 * * * *', steps: [shell: ok]}
  - {name: all, keep: 0, schedule: '*/5 * * * *', steps: [shell: ok]}",
    );
    world.pass("11h 59m");
    world.set_active("own", false);
    assert_eq!(numbers(&world, "a").len(), 143);
    world.pass("2m");
    // The run that started at noon had not ended when the sweep came.
    assert_eq!(numbers(&world, "a"), (44..=144).collect::<Vec<_>>());
    assert_eq!(numbers(&world, "own"), [141, 142, 143]);
    assert_eq!(numbers(&world, "all").len(), 144);
    assert_eq!(world.status("a").counts.unwrap().succeeded, 144);
}

#[test]
fn zero_for_either_setting_turns_truncation_off() {
    let never = Settings { log_truncate_period: Some(Default::default()), ..Settings::default() };
    for settings in [never, Settings { log_max_size: Some(0), ..Settings::default() }] {
        let mut world = World::new("- {name: a, schedule: '*/5 * * * *', steps: [shell: ok]}");
        world.configure(settings);
        world.pass("13h");
        assert_eq!(numbers(&world, "a").len(), 156);
    }
}

#[test]
fn truncation_runs_sooner_near_the_budget() {
    let mut world = World::new("- {name: a, keep: 2, params: {big: ''}, steps: [shell: ok]}");
    world.configure(Settings { log_budget_bytes: Some(1 << 20), ..Settings::default() });
    let request = quoron_proto::v1::RunTasksRequest {
        names: vec!["a".into()],
        params: [("big".into(), "x".repeat(100_000))].into(),
        ..Default::default()
    };
    for _ in 0..50 {
        world.ask(|draft| draft.run_tasks(&request)).unwrap();
        assert!(world.disk.0.values().map(|value| value.len()).sum::<usize>() < 1 << 20);
    }
}

#[test]
fn the_last_run_that_executed_is_kept() {
    let mut world = World::new("- {name: a, keep: 1, steps: [shell: ok]}");
    world.run("a");
    world.set_paused("", true);
    for number in 2..5 {
        world.run("a");
        world.cancel("a", number, false).unwrap();
    }
    assert_eq!(truncate(&mut world, None), 2);
    assert_eq!(numbers(&world, "a"), [1, 4]);
}

#[test]
fn emptying_spares_a_running_run_and_reuses_no_number() {
    let mut world = World::new("- {name: a, steps: [shell: ok, shell: ok, shell: sleep 1m]}");
    world.run("a");
    world.run("a");
    world.pass("90s");
    assert_eq!(truncate(&mut world, Some(0)), 1);
    assert_eq!(world.get_run("a", 2).steps.len(), 3);
    world.pass("1m");
    assert_eq!(truncate(&mut world, Some(0)), 1);
    assert!(!world.disk.0.keys().any(|key| [0x80, 0x81].contains(&key[0])));
    assert_eq!(world.run("a"), 3);
}

#[test]
fn a_thousand_steps_are_all_recorded() {
    let mut request = file("- {name: a, steps: [shell: ok]}");
    request.tasks[0].steps = vec![request.tasks[0].steps[0].clone(); 1000];
    let mut world = World::new("- {name: b, steps: [shell: ok]}");
    world.try_apply(request).unwrap();
    world.run("a");
    assert!(world.get_run("a", 1).steps.iter().map(|result| result.step).eq(1..=1000));
}

#[test]
fn daily_summaries_outlive_the_records_for_400_days() {
    let mut world = World::new("- {name: a, schedule: '0 3,4 * * *', overlap: skip, steps: [shell: sleep 1m]}");
    world.plan("a", ["sleep 90m fail"]);
    world.pass("2days");
    truncate(&mut world, Some(0));
    let days = |world: &World| world.follower.list_day_summaries(&world.disk, "a").unwrap().days;
    let summary = |day: quoron_proto::v1::DaySummary| {
        let counts = day.counts.unwrap();
        (day.date, counts.succeeded, counts.failed, counts.dropped_overlap, day.longest_duration.unwrap().seconds)
    };
    let found: Vec<_> = days(&world).into_iter().map(summary).collect();
    assert_eq!(found, [("2027-01-05".to_owned(), 2, 0, 0, 60), ("2027-01-04".to_owned(), 0, 1, 1, 5400)]);

    world.pass("420days");
    assert_eq!(days(&world).len(), 400);
    assert!(world.disk.0.keys().filter(|key| key[0] == 0x82).count() <= 401);
}
