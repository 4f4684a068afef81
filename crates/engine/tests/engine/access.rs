use prost::Message;
use quoron_engine::limits::MAX_SELECTOR_BYTES;
use quoron_engine::{Caller, Draft, Envelope, Reason, Refusal, validate};
use quoron_proto::v1::{
    ChangeTasksRequest, CreateTokenRequest, ListAuditEntriesRequest, ListTasksRequest, Role, RunTasksRequest,
    TaskAction, TruncateJournalsRequest,
};

use crate::world::{World, file};

const TEAMS: &str = "- {name: data/a, labels: {x: y}, steps: [shell: ok]}
  - {name: data/b, after: [data/a], steps: [shell: ok]}
  - {name: web/a, labels: {x: y}, after: [data/a], steps: [shell: ok]}";

fn as_data<R: Message + Default>(
    world: &mut World,
    ask: impl FnOnce(&mut Draft) -> Result<R, Refusal>,
) -> Result<R, Refusal> {
    let caller = Caller { name: "team".into(), prefix: "data/".into() };
    world.ask_with(Envelope::new(&RunTasksRequest::default(), "", false).from(caller, "something".into()), ask)
}

#[test]
fn a_prefix_hides_other_tasks_from_reads() {
    let state = World::new(TEAMS).follower.scoped("data/");
    let listed = state.list_tasks(&ListTasksRequest { page_token: "from:a".into(), ..Default::default() }).unwrap();
    assert_eq!(listed.tasks.iter().map(|task| &task.name).collect::<Vec<_>>(), ["data/a", "data/b"]);
    assert_eq!(["web/a", "web/none"].map(|name| state.get_task(name).unwrap_err().reason), [Reason::OutsidePrefix; 2]);
}

#[test]
fn a_prefix_confines_names_selectors_and_branches() {
    let mut world = World::new(TEAMS);
    world.run("web/a");
    let run = RunTasksRequest { selector: "x=y".into(), ..Default::default() };
    assert_eq!(as_data(&mut world, |draft| draft.run_tasks(&run)).unwrap().runs.len(), 2);
    assert_eq!(world.get_run("data/b", 1).requested_by, "team");
    as_data(&mut world, |draft| draft.set_paused("data/a", true)).unwrap();
    let truncate = TruncateJournalsRequest { keep: Some(0), ..Default::default() };
    as_data(&mut world, |draft| draft.truncate_journals(&truncate)).unwrap();
    let off =
        ChangeTasksRequest { action: TaskAction::Deactivate.into(), selector: "x=y".into(), ..Default::default() };
    assert_eq!(as_data(&mut world, |draft| draft.change_tasks(&off)).unwrap().affected, ["data/b"]);
    assert_eq!((world.runs("web/a").len(), world.status("web/a").paused), (1, false));

    assert_eq!(as_data(&mut world, |draft| draft.set_paused("", true)).unwrap_err().reason, Reason::OutsidePrefix);
    for tasks in [
        "- {name: web/new, steps: [shell: ok]}",
        "- {name: data/new, after: [web/a], steps: [shell: ok]}",
        "- {name: data/new, steps: [shell: ok]}\npools: {dwh: 1}",
    ] {
        let checked = validate::apply(file(tasks)).unwrap();
        assert_eq!(as_data(&mut world, |draft| draft.apply_tasks(checked)).unwrap_err().reason, Reason::OutsidePrefix);
    }
}

#[test]
fn tokens_are_found_by_their_hash_until_they_are_revoked() {
    let mut world = World::without_agents();
    let request = CreateTokenRequest { name: "ci".into(), role: Role::Viewer.into(), ..Default::default() };
    world.ask(|draft| draft.create_token(&request, "hash".into())).unwrap();
    assert_eq!(world.follower.token_by_hash(b"hash").unwrap().role(), Role::Viewer);
    assert_eq!(
        world.ask(|draft| draft.create_token(&request, "other".into())).unwrap_err().reason,
        Reason::TokenExists
    );
    world.ask(|draft| draft.revoke_token("ci")).unwrap();
    assert!(world.follower.token_by_hash(b"hash").is_none());
}

#[test]
fn the_audit_record_pages_through_what_was_carried_out() {
    let mut world = World::new(TEAMS);
    (0..5).for_each(|_| as_data(&mut world, |draft| draft.set_paused("data/b", true)).unwrap());
    as_data(&mut world, |draft| draft.set_paused("web/a", true)).unwrap_err();
    let mut request = ListAuditEntriesRequest { page_size: 2, page_token: String::new() };
    let mut entries = Vec::new();
    for _ in 0..3 {
        let page = world.follower.list_audit_entries(&world.disk, &request).unwrap();
        entries.extend(
            page.entries.into_iter().map(|entry| format!("{} {} {}", entry.sequence, entry.caller, entry.action)),
        );
        request.page_token = page.next_page_token;
    }
    assert_eq!(entries, [5, 4, 3, 2, 1].map(|sequence| format!("{sequence} team RunTasks")));
    assert_eq!(request.page_token, "");
}

#[test]
fn a_prefix_hides_other_names_from_refusals_and_alarms() {
    let mut world = World::new(&format!(
        "{TEAMS}\n  - {{name: web/hog, resources: {{dwh: 1}}, steps: [shell: sleep 9h]}}\npools: {{dwh: 1}}"
    ));
    let refusal = as_data(&mut world, |draft| draft.delete_task("data/a", "")).unwrap_err();
    assert!(refusal.message.contains("followed by data/b, another task;"), "{refusal}");

    world.run("web/hog");
    let late = "- {name: data/late, schedule: '0 1 * * *', resources: {dwh: 1}, deadline: 1h, notify: [command: ok], steps: [shell: ok]}";
    as_data(&mut world, |draft| draft.apply_tasks(validate::apply(file(late))?)).unwrap();
    world.pass("3h");
    let alarm = &world.starts.last().unwrap().assignment.params["message"];
    assert!(alarm.contains("held by another task's run"), "{alarm}");
}

#[test]
fn a_selector_has_a_limit() {
    let state = World::new(TEAMS).follower;
    let list =
        |length| state.list_tasks(&ListTasksRequest { selector: format!("{:length$}", "x=y"), ..Default::default() });
    assert_eq!(list(MAX_SELECTOR_BYTES).unwrap().tasks.len(), 2);
    assert!(list(MAX_SELECTOR_BYTES + 1).unwrap_err().to_string().contains("2048 bytes"));
}
