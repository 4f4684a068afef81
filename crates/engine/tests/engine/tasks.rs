use prost_types::FieldMask;
use quoron_engine::Reason;
use quoron_proto::v1::{ApplyTasksRequest, ChangeKind, ListTasksRequest, Task, UpdateTaskRequest, WaitReason};

use crate::world::{World, file};

const TWO: &str = "- {name: a, schedule: '@hourly', labels: {team: x}, steps: [shell: sleep 10m]}
  - {name: b, labels: {team: y}, steps: [shell: ok]}";

fn names(world: &World, selector: &str) -> Vec<String> {
    let request = ListTasksRequest { selector: selector.into(), ..ListTasksRequest::default() };
    world.follower.list_tasks(&request).unwrap().tasks.into_iter().map(|task| task.name).collect()
}

#[test]
fn applying_again_changes_nothing_and_undoes_no_deactivation() {
    let mut world = World::new(TWO);
    world.set_active("a", false);
    let writes = world.writes;
    assert_eq!(world.apply(TWO).unchanged, 2);
    assert_eq!((world.writes, world.follower.get_task("a").unwrap().active), (writes, Some(false)));

    let changed = world.apply("- {name: a, active: true, schedule: '@hourly', labels: {team: x}, steps: [shell: new]}");
    let fields: Vec<_> = changed.changes[0].fields.iter().map(|change| (&*change.field, &*change.after)).collect();
    assert_eq!(fields, [("active", "true"), ("steps[0].shell", "\"new\"")]);
    assert!(changed.changes[0].next_fire_time.is_some());
}

#[test]
fn pruning_stays_within_its_selector() {
    let mut world = World::new(TWO);
    let request = file("- {name: c, labels: {team: x}, steps: [shell: ok]}");
    let response = world.try_apply(ApplyTasksRequest { prune_selector: "team=x".into(), ..request }).unwrap();
    let changes: Vec<_> = response.changes.iter().map(|change| (&*change.name, change.kind())).collect();
    assert_eq!(changes, [("a", ChangeKind::Deleted), ("c", ChangeKind::Created)]);
    assert_eq!(names(&world, ""), ["b", "c"]);
}

#[test]
fn selectors_match_values_and_presence() {
    let mut world = World::new(TWO);
    world.apply("- {name: c, steps: [shell: ok]}");
    for (selector, expected) in
        [("team=x", "a"), ("team != x", "bc"), ("team", "ab"), ("!team", "c"), ("team,team!=y", "a")]
    {
        assert_eq!(names(&world, selector).concat(), expected, "{selector}");
    }
    for selector in [" ", "a=b,", "team in (x)", "=x"] {
        let request = ListTasksRequest { selector: selector.into(), ..ListTasksRequest::default() };
        assert!(world.follower.list_tasks(&request).is_err(), "{selector}");
    }
}

#[test]
fn a_content_id_is_applied_once() {
    let mut world = World::without_agents();
    let request = ApplyTasksRequest { content_id: "hash".into(), ..file(TWO) };
    world.try_apply(request.clone()).unwrap();
    world.ask(|draft| draft.delete_task("a", "")).unwrap();
    world.fail_over("1s");
    assert!(world.try_apply(request).unwrap().already_applied);
    assert_eq!(names(&world, ""), ["b"]);
}

#[test]
fn a_run_keeps_the_definition_that_it_started_with() {
    let mut world = World::new("- {name: a, steps: [shell: sleep 10m, shell: old]}");
    world.run("a");
    world.run("a");
    world.apply("- {name: a, steps: [shell: new]}");
    world.restart("one");
    world.pass("1h");
    let scripts =
        world.starts.iter().map(|start| &start.assignment.task.as_ref().unwrap().steps[start.step as usize - 1].shell);
    assert_eq!(scripts.collect::<Vec<_>>(), ["sleep 10m", "sleep 10m", "old", "new"]);
    assert!(!world.disk.0.keys().any(|key| key[0] == 4), "the old revision is still stored");
}

#[test]
fn a_new_task_waits_for_the_run_of_a_deleted_one_and_inherits_nothing() {
    let mut world = World::new(TWO);
    world.run("a");
    world.disconnect("one");
    world.add_agent(crate::world::profile("two"));
    world.ask(|draft| draft.delete_task("a", "")).unwrap();
    world.apply("- {name: a, steps: [shell: ok]}");
    world.pass("1m");
    assert_eq!(world.run("a"), 1);
    assert_eq!(world.get_run("a", 1).wait_reason(), WaitReason::Predecessor);
    world.connect("one");
    assert_eq!(world.journal("a"), ["00:01 succeeded"]);

    world.ask(|draft| draft.delete_task("a", "")).unwrap();
    assert!(!world.disk.0.keys().any(|key| (0x80..=0x82).contains(&key[0])), "a journal outlived its task");
}

#[test]
fn an_update_follows_its_mask_and_its_etag() {
    let mut world = World::new(TWO);
    let etag = world.follower.get_task("a").unwrap().etag;
    let mut update = |paths: &[&str], etag: &str| {
        let task = Task { name: "a".into(), description: "text".into(), etag: etag.into(), ..Task::default() };
        let update_mask = Some(FieldMask { paths: paths.iter().map(|path| (*path).to_owned()).collect() });
        world.ask(|draft| draft.update_task(UpdateTaskRequest { task: Some(task), update_mask, ..Default::default() }))
    };
    let task = update(&[], &etag).unwrap();
    assert_eq!((&*task.description, &*task.schedule), ("text", "@hourly"));
    assert_eq!(update(&[], &etag).unwrap_err().reason, Reason::EtagMismatch);
    assert!(update(&["schedul"], "").unwrap_err().to_string().contains("did you mean \"schedule\""));
    assert!(update(&["*"], "").unwrap_err().to_string().contains("at least one step"));
    assert_eq!(update(&["schedule"], "").unwrap().status.unwrap().next_fire_time, None);
}

#[test]
fn pages_of_large_tasks_stay_under_the_reply_limit() {
    let mut request = file("- {name: a, steps: [shell: x]}");
    request.tasks[0].steps[0].shell = "x".repeat(1 << 20);
    request.tasks = (0..5).map(|n| Task { name: format!("t{n}"), ..request.tasks[0].clone() }).collect();
    let mut world = World::without_agents();
    world.try_apply(request).unwrap();
    let first = world.follower.list_tasks(&ListTasksRequest::default()).unwrap();
    let second = ListTasksRequest { page_token: first.next_page_token, ..ListTasksRequest::default() };
    assert_eq!((first.tasks.len(), world.follower.list_tasks(&second).unwrap().tasks.len()), (3, 2));
}
