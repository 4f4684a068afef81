//! Each limit of docs/limits.md that the engine keeps: the last amount that is taken, and the first that is not.

use std::collections::BTreeMap;

use quoron_engine::limits::*;
use quoron_engine::{Envelope, Reason, Refusal, validate};
use quoron_proto::agent::Hello;
use quoron_proto::agent::attach_request::Message as Said;
use quoron_proto::agent::attach_response::Message as Ordered;
use quoron_proto::v1::{
    ApplyTasksRequest, BackfillTaskRequest, CreateTokenRequest, HttpRequest, ListTasksRequest, Parent, Role,
    RunTasksRequest, Settings, Step, Task,
};

use crate::world::{World, file, profile};

fn task() -> Task {
    Task { name: "a".into(), steps: vec![Step { shell: "ok".into(), ..Step::default() }], ..Task::default() }
}

fn text(bytes: usize) -> String {
    "x".repeat(bytes)
}

fn pairs(count: usize, value: &str) -> BTreeMap<String, String> {
    (0..count).map(|n| (format!("k{n}"), value.to_owned())).collect()
}

#[track_caller]
fn assert_boundary<T>(limit: usize, mut attempt: impl FnMut(usize) -> Result<T, Refusal>) {
    let refusal = attempt(limit + 1).err().unwrap_or_else(|| panic!("one more than {limit} is taken")).to_string();
    assert!(refusal.contains(&limit.to_string()), "the refusal does not name {limit}: {refusal}");
    attempt(limit).unwrap_or_else(|refusal| panic!("{limit} is refused: {refusal}"));
}

#[test]
fn the_limits_on_a_task() {
    type Edit = fn(&mut Task, usize);
    let edits: [(usize, Edit); 14] = [
        (MAX_NAME_CHARS, |task, n| task.name = "é".repeat(n)),
        (MAX_DESCRIPTION_BYTES, |task, n| task.description = text(n)),
        (MAX_LABELS, |task, n| task.labels = pairs(n, "v")),
        (MAX_LABEL_BYTES, |task, n| task.labels = pairs(1, &text(n))),
        (MAX_PARAMS, |task, n| task.params = pairs(n, "v")),
        (MAX_VALUE_BYTES, |task, n| task.params = pairs(1, &text(n))),
        (MAX_PARAMS_BYTES, |task, n| {
            task.params = pairs(8, &text(n / 8));
            task.params.insert("rest".into(), text(n % 8));
        }),
        (MAX_STEPS, |task, n| task.steps = vec![task.steps[0].clone(); n]),
        (MAX_STEP_BYTES, |task, n| task.steps[0].shell = text(n)),
        (MAX_SECRETS, |task, n| task.steps[0].secrets = pairs(n, "").into_keys().collect()),
        (MAX_PARENTS, |task, n| {
            task.after = pairs(n, "").into_keys().map(|task| Parent { task, ..Parent::default() }).collect()
        }),
        (MAX_CLAIMS, |task, n| task.resources = pairs(n, "1")),
        (MAX_RETRIES as usize, |task, n| task.retries = n as u32),
        (MAX_QUEUED as usize, |task, n| task.max_queued = Some(n as u32)),
    ];
    let of_size = |edit: Edit, size| {
        let mut task = task();
        edit(&mut task, size);
        validate::task(Some(task))
    };
    edits.into_iter().for_each(|(limit, edit)| assert_boundary(limit, |size| of_size(edit, size)));
    let headers: Edit = |task, n| {
        let http = HttpRequest { url: "http://127.0.0.1/".into(), headers: pairs(n, "v"), ..HttpRequest::default() };
        task.steps = vec![Step { http: Some(Box::new(http)), ..Step::default() }];
    };
    assert_boundary(100, |size| of_size(headers, size));
    let schedule: Edit = |task, n| task.schedule = format!("0{}* * * *", " ".repeat(n - 8));
    assert_boundary(quoron_schedule::MAX_EXPRESSION_BYTES, |size| of_size(schedule, size));
    let except: Edit = |task, n| (task.schedule, task.except) = ("@daily".into(), vec!["2027-12-24".into(); n]);
    assert_boundary(quoron_schedule::MAX_EXCEPT_ENTRIES, |size| of_size(except, size));
    assert_boundary(MAX_REPEATS as usize, |size| of_size(|task, n| task.repeat = n as u32, size));
    assert_boundary(MAX_TASK_BYTES, |size| {
        let fill: Edit = |task, n| {
            task.steps = vec![Step { shell: text(800_000), ..Step::default() }; 4];
            let surplus = prost::Message::encoded_len(task) - n;
            task.steps[0].shell.truncate(800_000 - surplus);
        };
        of_size(fill, size)
    });
    let timeout: Edit =
        |task, seconds| task.timeout = Some(prost_types::Duration { seconds: seconds as i64, nanos: 0 });
    let year = MAX_DURATION as usize / 1_000_000;
    assert!(of_size(timeout, year).is_ok() && of_size(timeout, year + 1).is_err());
}

#[test]
fn the_limits_on_a_request() {
    assert_boundary(MAX_TASKS_PER_APPLY, |n| {
        validate::apply(ApplyTasksRequest { tasks: vec![Task::default(); n], ..Default::default() })
    });
    assert_boundary(MAX_CONCURRENT as usize, |n| {
        validate::settings("", &Settings { concurrent: Some(n as u32), ..Default::default() })
    });
    let mut world = World::new("- {name: a, params: {k0: ''}, steps: [shell: ok]}");
    assert_boundary(MAX_REQUEST_ID_BYTES, |n| {
        world.ask_with(Envelope::new(&RunTasksRequest::default(), &text(n), false), |_| Ok(()))
    });
    assert_boundary(MAX_POOLS, |n| world.try_apply(ApplyTasksRequest { pools: pairs(n, "1"), ..Default::default() }));

    let tasks = (0..=MAX_PAGE_SIZE).map(|n| Task { name: format!("t{n}"), ..task() }).collect();
    world.try_apply(ApplyTasksRequest { tasks, ..Default::default() }).unwrap();
    let page = world.follower.list_tasks(&ListTasksRequest { page_size: i32::MAX, ..Default::default() }).unwrap();
    assert_eq!(page.tasks.len(), MAX_PAGE_SIZE);
}

/// Straight on the engine: comparing whole states after each round would take most of the time.
#[test]
fn the_limits_on_runs() {
    let mut world = World::without_agents();
    world.try_apply(file("- {name: a, schedule: '@every 1s', params: {k0: ''}, steps: [shell: ok]}")).unwrap();
    let mut backfill = |runs: usize, params| {
        let from =
            chrono::DateTime::from_timestamp(world.now.wall / 1_000_000 + 1 - runs as i64, 0).unwrap().to_rfc3339();
        let request = BackfillTaskRequest { task: "a".into(), from, params, ..Default::default() };
        world.engine.request(Envelope::default(), |draft| draft.backfill_task(&request))
    };
    let (runs, share) = (1024, MAX_REQUEST_PARAMS_BYTES / 1024);
    assert_eq!(backfill(runs, pairs(1, &text(share + 1))).unwrap_err().reason, Reason::LimitReached);
    backfill(runs, pairs(1, &text(share))).unwrap();
    assert_boundary(MAX_RUNS_PER_REQUEST, |runs| backfill(runs, BTreeMap::new()));
    backfill(MAX_LIVE_RUNS as usize - MAX_RUNS_PER_REQUEST - runs, BTreeMap::new()).unwrap();
    assert!(backfill(1, BTreeMap::new()).unwrap_err().message.contains(&MAX_LIVE_RUNS.to_string()));
}

#[test]
fn the_limits_on_tokens_and_agents() {
    let mut world = World::without_agents();
    let mut create = |n: usize| {
        let request = CreateTokenRequest { name: format!("t{n}"), role: Role::Viewer.into(), ..Default::default() };
        world.engine.request(Envelope::default(), |draft| draft.create_token(&request, n.to_string().into()))
    };
    assert!((0..MAX_TOKENS).all(|n| create(n).is_ok()));
    assert!(create(MAX_TOKENS).unwrap_err().message.contains(&MAX_TOKENS.to_string()));

    for n in 0..=MAX_AGENTS {
        let hello = Hello { profile: Some(profile(&format!("a{n}"))), ..Hello::default() };
        world.engine.hear(n as u64, Said::Hello(Box::new(hello)));
    }
    let orders = world.engine.settle().orders;
    let refused = orders
        .iter()
        .filter(|order| matches!(&order.message, Ordered::Rejection(why) if why.message.contains("limit")));
    assert_eq!(refused.map(|order| order.link).collect::<Vec<_>>(), [MAX_AGENTS as u64]);
}

#[test]
fn the_oldest_receipt_goes_at_the_limit() {
    let mut world = World::without_agents();
    let mut ask = |id: usize| {
        let mut was_new = false;
        let envelope = Envelope::new(&RunTasksRequest::default(), &id.to_string(), false);
        world.engine.request(envelope, |_| Ok(std::mem::replace(&mut was_new, true))).unwrap();
        if id.is_multiple_of(MAX_RECEIPTS) {
            world.engine.settle();
        }
        was_new
    };
    assert!((0..=MAX_RECEIPTS).all(&mut ask));
    assert_eq!([ask(1), ask(0)], [false, true]);
}
