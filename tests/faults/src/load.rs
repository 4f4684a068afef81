//! The tasks, whose jobs write down what they do.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use quoron_proto::time::proto_duration;
use quoron_proto::v1::{ApplyTasksRequest, Task};
use quoron_taskfile::{Source, parse, scalar};
use quoron_tests::{Cluster, PostgresServer, run};

use crate::history::{Fires, micros};

/// The parameter that tells apart the tasks that have had one name.
pub const LIFE: &str = "life";
const PATTERN: &str = "called";
/// Enough to outlast most restarts of the database.
const RETRIES: u32 = 3;

fn tasks() -> impl Iterator<Item = Task> {
    let source = Source { name: "tasks.yaml".to_owned(), text: include_str!("../load/tasks.yaml").to_owned() };
    parse(&[source]).expect("a valid task file").request.tasks.into_iter().map(|task| Task {
        params: [(LIFE.to_owned(), "0".to_owned())].into(),
        retries: RETRIES,
        retry_delay: Some(proto_duration(Duration::from_millis(200))),
        ..task
    })
}

/// What callers make their tasks from.
pub fn pattern() -> Task {
    tasks().find(|task| task.name == PATTERN).expect("the task file has the pattern")
}

/// Returns the names of the tasks, and the fires of those with a schedule.
pub fn apply(cluster: &Cluster, database: &PostgresServer) -> Result<BTreeMap<String, Option<Fires>>> {
    database.query(include_str!("../load/schema.sql"));
    cluster.sandbox.write("job.sh", include_str!("../load/job.sh"));
    run(Command::new("mkfifo").arg(cluster.sandbox.path("pause"))).success();

    let tasks: Vec<_> = tasks().filter(|task| task.name != PATTERN).collect();
    let request = ApplyTasksRequest { tasks: tasks.clone(), ..Default::default() };
    let changes = cluster.call(|client| client.apply_tasks(request)).context("applying the tasks")?.changes;
    let fires = |task: &Task| {
        let period =
            scalar::parse_duration(task.schedule.strip_prefix("@every ")?).ok()?.as_micros().try_into().ok()?;
        let first = micros(changes.iter().find(|change| change.name == task.name)?.next_fire_time);
        Some(Fires { first: first.expect("a new schedule has a next fire"), period })
    };
    Ok(tasks.iter().map(|task| (task.name.clone(), fires(task))).collect())
}
