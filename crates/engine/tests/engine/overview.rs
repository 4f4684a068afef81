use quoron_engine::limits::MAX_GRAPH_TASKS;
use quoron_proto::v1::{GetDayRequest, GetGraphRequest, ListTasksRequest, RunState, Task, TaskCondition};

use crate::world::World;

const TASKS: &str = "- {name: data/fetch, steps: [shell: ok]}
  - {name: data/parse, after: [data/fetch], steps: [shell: ok]}
  - {name: web/cache, after: [data/fetch], steps: [shell: ok]}
  - {name: web/broken, steps: [shell: fail]}
  - {name: web/far, agent: far, schedule: '@yearly', steps: [shell: ok]}";

fn names(tasks: &[Task]) -> Vec<&str> {
    tasks.iter().map(|task| &*task.name).collect()
}

#[test]
fn the_overview_and_the_filters_sort_tasks_by_their_condition() {
    let mut world = World::new(TASKS);
    world.run("web/broken");
    world.run("web/far");
    world.pass("1m");
    let overview = world.follower.overview();
    assert_eq!((names(&overview.failing), names(&overview.due)), (vec!["web/broken"], vec!["web/far"]));
    assert_eq!((&*overview.waiting[0].task, overview.running.len()), ("web/far", 0));
    assert_eq!(world.follower.clone().scoped("data/").overview(), Default::default());

    let listed = |name_part: &str, condition: TaskCondition| {
        let request =
            ListTasksRequest { name_part: name_part.into(), condition: condition.into(), ..Default::default() };
        names(&world.follower.list_tasks(&request).unwrap().tasks).join(" ")
    };
    assert_eq!(listed("A/F", TaskCondition::Unspecified), "data/fetch");
    assert_eq!(listed("", TaskCondition::Failing), "web/broken");
    assert_eq!(listed("web", TaskCondition::Waiting), "web/far");
}

#[test]
fn a_list_keeps_to_its_focus_over_pages_and_within_a_prefix() {
    let world = World::new(TASKS);
    let focus = |name: &str| ListTasksRequest { focus: name.into(), page_size: 2, ..Default::default() };
    let first = world.follower.list_tasks(&focus("data/fetch")).unwrap();
    assert_eq!(names(&first.tasks), ["data/fetch", "data/parse"]);
    let rest = ListTasksRequest { page_token: first.next_page_token, ..focus("data/fetch") };
    assert_eq!(names(&world.follower.list_tasks(&rest).unwrap().tasks), ["web/cache"]);
    assert_eq!(names(&world.follower.list_tasks(&focus("web/cache")).unwrap().tasks), ["data/fetch", "web/cache"]);

    let confined = world.follower.clone().scoped("web/");
    assert_eq!(names(&confined.list_tasks(&focus("web/cache")).unwrap().tasks), ["web/cache"]);
    assert!(confined.list_tasks(&focus("data/fetch")).is_err());
    assert!(world.follower.list_tasks(&focus("data/fetc")).unwrap_err().to_string().contains("there is no task"));
}

#[test]
fn a_graph_keeps_to_its_focus_its_prefix_and_its_limit() {
    let mut world = World::new(TASKS);
    let focus = |name: &str| GetGraphRequest { focus: name.into(), ..Default::default() };
    assert_eq!(names(&world.follower.graph(&focus("")).unwrap().tasks), ["data/fetch", "data/parse", "web/cache"]);
    assert_eq!(names(&world.follower.graph(&focus("data/parse")).unwrap().tasks), ["data/fetch", "data/parse"]);
    let confined = world.follower.clone().scoped("web/").graph(&focus("")).unwrap();
    assert_eq!((names(&confined.tasks), confined.tasks[0].after.len()), (vec!["web/cache"], 0));

    let child = |number| format!("{{name: n{number}, after: [data/fetch], steps: [shell: ok]}}");
    for (children, is_cut) in [(MAX_GRAPH_TASKS - 3, false), (MAX_GRAPH_TASKS - 2, true)] {
        world.apply(&format!("[{}]", (0..children).map(child).collect::<Vec<_>>().join(", ")));
        let graph = world.follower.graph(&focus("")).unwrap();
        assert_eq!((graph.tasks.len(), graph.is_cut), (MAX_GRAPH_TASKS, is_cut));
    }
}

#[test]
fn a_day_shows_only_its_own_runs() {
    let mut world = World::new(TASKS);
    for (day, runs) in [("2030-05-01", 2), ("2030-05-02", 1)] {
        world.set_clock(&format!("{day}T12:00:00Z"));
        for _ in 0..runs {
            world.run("web/broken");
            world.pass("1m");
        }
    }
    for (date, expected) in [("2030-04-30", vec![]), ("2030-05-01", vec![1, 2]), ("2030-05-02", vec![3])] {
        let request = GetDayRequest { date: date.into(), focus: "web/broken".into(), ..Default::default() };
        let day = world.follower.day(&world.disk, &request).unwrap().tasks.remove(0);
        assert_eq!(day.runs.iter().map(|run| run.number).collect::<Vec<_>>(), expected);
        assert!(day.runs.iter().all(|run| run.state() == RunState::Failed));
        assert_eq!(day.summary.map_or(0, |summary| summary.counts.unwrap().failed), expected.len() as u64);
    }
}

#[test]
fn a_list_by_label_follows_edits_pages_and_prefixes() {
    let task = |name: &str, team: &str| format!("{{name: {name}, labels: {{team: {team}}}, steps: [shell: sleep 1h]}}");
    let mut world =
        World::new(&format!("[{}]", ["b/1", "a/3", "a/2", "a/1", "a/0"].map(|name| task(name, "x")).join(", ")));
    world.apply(&format!("[{}]", task("a/2", "y")));
    world.run("a/0");
    world.ask(|draft| draft.delete_task("a/0", "")).unwrap();
    let listed = |prefix: &str, selector: &str| {
        let mut request = ListTasksRequest { selector: selector.into(), page_size: 1, ..Default::default() };
        let mut found = Vec::new();
        loop {
            let page = world.follower.clone().scoped(prefix).list_tasks(&request).unwrap();
            found.extend(page.tasks.into_iter().map(|task| task.name));
            if page.next_page_token.is_empty() {
                return found.join(" ");
            }
            request.page_token = page.next_page_token;
        }
    };
    assert_eq!(
        [listed("", "team=x"), listed("a/", "team=x"), listed("b/", "team=x")],
        ["a/1 a/3 b/1", "a/1 a/3", "b/1"]
    );
    assert_eq!([listed("", "team=y"), listed("", "team!=x"), listed("", "team=x,tier=1")], ["a/2", "a/2", ""]);
}
