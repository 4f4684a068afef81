use quoron_engine::Reason;
use quoron_proto::v1::{EventKind, RunState};

use crate::world::World;

#[test]
fn events_come_in_order_and_resume_across_a_failover() {
    let mut world = World::new("- {name: a, schedule: '@hourly', overlap: skip, steps: [shell: sleep 90m]}");
    let mut position = 0;
    let first = world.follower.events_after(&world.disk, &mut position, "").unwrap();
    assert_eq!(
        first.events.iter().map(|event| event.kind()).collect::<Vec<_>>(),
        [EventKind::AgentJoined, EventKind::TaskCreated]
    );

    world.fail_over("1s");
    world.pass("170m");
    let mut position = world.follower.event_position(&first.resume_token).unwrap();
    let events = world.follower.events_after(&world.disk, &mut position, "a").unwrap().events;
    let found: Vec<_> =
        events.iter().map(|event| (event.sequence, event.kind(), event.run.as_ref().unwrap().state())).collect();
    let expected = [
        (3, EventKind::RunStarted, RunState::Running),
        (4, EventKind::FiresDropped, RunState::Dropped),
        (5, EventKind::RunEnded, RunState::Succeeded),
    ];
    assert_eq!(found, expected);
}

#[test]
fn a_watcher_is_told_when_it_has_missed_events() {
    let mut world = World::without_agents();
    world.add_agent(crate::world::profile("one"));
    world.apply("- {name: a, steps: [shell: ok]}");
    let oldest = world.disk.0.keys().find(|key| key[0] == 0x83).unwrap().clone();
    world.disk.0.remove(&oldest);
    assert_eq!(world.follower.events_after(&world.disk, &mut 0, "").unwrap_err().reason, Reason::EventsGone);
    assert_eq!(world.follower.event_position("other.0-1").unwrap_err().reason, Reason::EventsGone);
}
