use quoron_engine::{Envelope, Reason, Refusal};
use quoron_proto::internal::AnnounceRequest;
use quoron_proto::v1::{RunTasksRequest, RunTasksResponse, Settings};

use crate::world::World;

const TASK: &str = "- {name: a, params: {day: today, mode: full}, steps: [shell: sleep 10m, shell: ok]}";

fn run(world: &mut World, id: &str, validate_only: bool, param: &str) -> Result<RunTasksResponse, Refusal> {
    let request =
        RunTasksRequest { names: vec!["a".into()], params: [(param.into(), "x".into())].into(), ..Default::default() };
    world.ask_with(Envelope::new(&request, id, validate_only), |draft| draft.run_tasks(&request))
}

#[test]
fn a_request_id_starts_one_run_across_a_failover() {
    let mut world = World::new(TASK);
    let first = run(&mut world, "id", false, "day");
    world.fail_over("1s");
    assert_eq!(run(&mut world, "id", false, "day"), first);
    assert_eq!(world.runs("a").len(), 1);
    assert!(run(&mut world, "id", false, "mode").unwrap_err().to_string().contains("a different request"));
}

#[test]
fn receipts_expire() {
    let mut world = World::new(TASK);
    run(&mut world, "id", false, "day").unwrap();
    world.pass("61m");
    world.run("a");
    assert!(!world.disk.0.keys().any(|key| key[0] == 7));
}

#[test]
fn validate_only_changes_nothing() {
    let mut world = World::new(TASK);
    let writes = world.writes;
    assert_eq!(run(&mut world, "id", true, "day").unwrap().runs[0].number, 1);
    assert_eq!(world.writes, writes);
}

#[test]
fn a_run_sets_declared_parameters_only() {
    let mut world = World::new(TASK);
    assert!(run(&mut world, "", false, "dya").unwrap_err().to_string().contains("did you mean \"day\""));
    run(&mut world, "", false, "day").unwrap();
    assert_eq!(world.starts[0].assignment.params.values().collect::<Vec<_>>(), ["x", "full"]);
}

#[test]
fn cancel_stops_a_running_run_and_withdraws_a_queued_one() {
    let mut world = World::new(TASK);
    assert_eq!([world.run("a"), world.run("a"), world.run("a")], [1, 2, 3]);
    world.cancel("a", 2, false).unwrap();
    world.cancel("a", 0, false).unwrap();
    assert_eq!(world.journal("a"), ["00:00 cancelled", "00:00 cancelled", "00:00 running"]);
    assert_eq!(world.cancel("a", 1, false).unwrap_err().reason, Reason::NotPossibleNow);
    assert_eq!(world.cancel("a", 9, false).unwrap_err().reason, Reason::RunNotFound);
}

#[test]
fn configuration_gives_first_values_and_an_edit_applies_once() {
    let mut world = World::without_agents();
    let start = |world: &mut World, server: &str, concurrent| {
        let settings = Some(Settings { concurrent, ..Settings::default() });
        world
            .ask(|draft| draft.announce(&AnnounceRequest { server: server.into(), settings, ..Default::default() }))
            .unwrap();
        world.follower.settings().concurrent.unwrap()
    };
    assert_eq!(start(&mut world, "a", None), 20);
    assert_eq!(start(&mut world, "b", Some(5)), 5);
    assert_eq!(start(&mut world, "c", Some(6)), 5);
    world.configure(Settings { concurrent: Some(7), ..Settings::default() });
    assert_eq!(start(&mut world, "b", Some(5)), 7);
    assert_eq!(start(&mut world, "b", Some(8)), 8);
    assert_eq!(start(&mut world, "b", None), 20);
}
