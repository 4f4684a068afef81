//! What the topics share.

use std::collections::BTreeSet;
use std::path::Path;

use quoron_proto::v1::{
    CreateTaskRequest, DeleteTaskRequest, Run, RunState, RunTasksRequest, Step, StepState, Task, WaitReason,
};
use quoron_tests::{Builder, Cluster, wait_for, wait_for_some};
use serde_json::{Value, json};

/// A script that notes its process in `<step id>.pid`, and ends once the file `open` exists.
pub const HELD: &str = r#"echo $$ > "$QUORON_STEP_ID.pid"; until [ -e open ]; do sleep 0.1; done"#;

/// List the sessions that are executing a sleep.
pub const POSTGRES_SLEEPERS: &str =
    "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
pub const MARIADB_SLEEPERS: &str =
    "SELECT id FROM information_schema.processlist WHERE db = database() AND state = 'User sleep'";

/// Timings under which debug builds on a loaded machine seldom hold an election by accident.
pub fn servers(size: usize) -> Builder {
    Cluster::builder(size).env("QUORON_RAFT_HEARTBEAT", "100ms").env("QUORON_RAFT_ELECTION_TIMEOUT", "500ms")
}

/// Servers that leave all steps to `quoron agent`.
pub fn servers_without_agents(size: usize) -> Builder {
    servers(size).flags(["--no-agent"])
}

pub fn in_repository(path: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path).display().to_string()
}

pub fn shell_task(name: &str, script: &str) -> Value {
    json!({"name": name, "steps": [{"shell": script}]})
}

pub fn scheduled_task(name: &str, schedule: &str, script: &str) -> Value {
    json!({"name": name, "schedule": schedule, "steps": [{"shell": script}]})
}

/// A task with further fields.
pub fn with(mut task: Value, fields: Value) -> Value {
    task.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    task
}

#[track_caller]
pub fn define(cluster: &Cluster, tasks: impl IntoIterator<Item = Value>) {
    cluster.apply(&json!({"tasks": Vec::from_iter(tasks)}).to_string());
}

pub fn creation(name: &str) -> CreateTaskRequest {
    let steps = vec![Step { shell: "true".to_owned(), ..Step::default() }];
    CreateTaskRequest { task: Some(Task { name: name.to_owned(), steps, ..Task::default() }), ..Default::default() }
}

/// Creates a task that does nothing, in a log entry of its own.
#[track_caller]
pub fn create(cluster: &Cluster, name: &str) {
    cluster.call(|client| client.create_task(creation(name))).unwrap();
}

#[track_caller]
fn delete(cluster: &Cluster, name: &str) {
    let request = DeleteTaskRequest { name: name.to_owned(), ..Default::default() };
    cluster.call(|client| client.delete_task(request)).unwrap();
}

pub fn task_names(cluster: &Cluster) -> Vec<String> {
    cluster.tasks().into_iter().map(|task| task.name).collect()
}

/// Newest first.
pub fn run_numbers(cluster: &Cluster, task: &str) -> Vec<u64> {
    cluster.runs(task).iter().map(|run| run.number).collect()
}

/// Each execution of a step, by the step's place.
pub fn step_states(run: &Run) -> Vec<(u32, StepState)> {
    run.steps.iter().map(|step| (step.step, step.state())).collect()
}

/// Waits until a step that runs [`HELD`] has begun, and returns its process id.
#[track_caller]
pub fn wait_until_held(cluster: &Cluster, step_id: &str) -> u32 {
    let file = format!("{step_id}.pid");
    wait_for_some(&file, || cluster.sandbox.read(&file).strip_suffix('\n')?.parse().ok())
}

pub fn release(cluster: &Cluster) {
    cluster.sandbox.write("open", "");
}

/// Asks for a run, and waits for its failure.
#[track_caller]
pub fn fail_run(cluster: &Cluster, task: &str) -> Run {
    cluster.wait_for_state(task, cluster.start_run(task), RunState::Failed)
}

#[track_caller]
pub fn assert_waits(cluster: &Cluster, task: &str, number: u64, reason: WaitReason) {
    let run = cluster.run(task, number);
    assert_eq!((run.state(), run.wait_reason()), (RunState::Queued, reason), "{run:#?}");
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from:\n{text}");
    }
}

/// Waits until a task has succeeded at least this often, and returns those runs, newest first.
#[track_caller]
pub fn wait_for_successes(cluster: &Cluster, task: &str, count: usize) -> Vec<Run> {
    wait_for_some(&format!("{count} successful runs of {task}"), || {
        let mut runs = cluster.runs(task);
        assert!(runs.iter().all(|run| run.state() != RunState::Failed), "{runs:#?}");
        runs.retain(|run| run.state() == RunState::Succeeded);
        (runs.len() >= count).then_some(runs)
    })
}

/// Waits until every server's agent takes work. Runs asked for together go to the least busy agents.
pub fn wait_for_agents(cluster: &Cluster) {
    let names: Vec<String> = cluster.servers.iter().map(|server| format!("probe-{}", server.name())).collect();
    names.iter().for_each(|name| create(cluster, name));
    wait_for("every agent to take a run", || {
        let request = RunTasksRequest { names: names.clone(), ..Default::default() };
        let runs = cluster.call(|client| client.run_tasks(request)).unwrap().runs;
        let agent = |run: &Run| cluster.wait_for_state(&run.task, run.number, RunState::Succeeded).agent;
        runs.iter().map(agent).collect::<BTreeSet<_>>().len() == names.len()
    });
    names.iter().for_each(|name| delete(cluster, name));
}

/// Makes one of three servers lead, by leaving it with only a server that has missed a write.
pub fn force_leader(cluster: &mut Cluster, name: &str) {
    let others: Vec<usize> = (0..3).filter(|index| cluster.servers[*index].name() != name).collect();
    cluster.servers[others[0]].kill();
    create(cluster, "missed");
    delete(cluster, "missed");
    cluster.servers[others[1]].kill();
    cluster.servers[others[0]].start();
    assert_eq!(cluster.leader(), name);
}

/// Makes a call with grpcurl. As grpcurl does not try again after an election, this does: give changes a `request_id`.
#[track_caller]
pub fn call_follower(cluster: &Cluster, method: &str, request: &Value) -> Value {
    let outcome = wait_for_some(method, || {
        let outcome = cluster.server(&cluster.follower()).grpcurl().call(method, request);
        (!outcome.stderr.contains("Code: Unavailable")).then_some(outcome)
    });
    outcome.json()
}
