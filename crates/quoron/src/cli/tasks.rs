//! `list`, `show`, `export`, `delete`, `activate` and `deactivate`.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::Args;
use quoron_client::Client;
use quoron_proto::reflect::dynamic;
use quoron_proto::v1::{
    ApplyTasksRequest, Budget, ChangeTasksRequest, Counts, GetDurationsRequest, GetTaskRequest, ListPoolsRequest,
    ListTasksRequest, Task, TaskAction, TaskStatus,
};

use super::print::{self, Table, time};
use super::session::Session;
use super::targets::{self, Targets, not_blank};

const PAGE_SIZE: i32 = 1000;

fn matching(selector: Option<String>) -> ListTasksRequest {
    ListTasksRequest { selector: selector.unwrap_or_default(), ..Default::default() }
}

pub async fn all_tasks(client: &Client, mut request: ListTasksRequest) -> Result<Vec<Task>> {
    request.page_size = PAGE_SIZE;
    let (mut tasks, mut progress) = (Vec::new(), print::Progress::new());
    loop {
        progress.show(format_args!("Read {} tasks", tasks.len()));
        let page = client.list_tasks(request.clone()).await?;
        tasks.extend(page.tasks);
        if page.next_page_token.is_empty() {
            return Ok(tasks);
        }
        request.page_token = page.next_page_token;
    }
}

fn state(task: &Task, status: &TaskStatus) -> String {
    activity(task, status).unwrap_or_else(|| "active".to_owned())
}

/// `None` for an active task that has nothing to do.
pub fn activity(task: &Task, status: &TaskStatus) -> Option<String> {
    let parts = [
        (task.active == Some(false)).then(|| "inactive".to_owned()),
        status.paused.then(|| "paused".to_owned()),
        (status.held_by_run > 0).then(|| format!("held by run {}", status.held_by_run)),
        (status.running == 1).then(|| "running".to_owned()),
        (status.running > 1).then(|| format!("{} running", status.running)),
        (status.queued > 0).then(|| format!("{} queued", status.queued)),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// Fires dropped for any reason.
fn dropped(counts: &Counts) -> u64 {
    let counts = dynamic(counts);
    let dropped = counts.fields().filter(|(field, _)| field.name().starts_with("dropped_"));
    dropped.filter_map(|(_, count)| count.as_u64()).fold(0, u64::saturating_add)
}

#[derive(Args)]
pub struct List {
    /// Only tasks with these labels, as in team=data,tier!=test
    #[arg(short = 'l', long)]
    selector: Option<String>,
}

impl List {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let none = if self.selector.is_some() {
            "No task matches."
        } else {
            "No tasks yet: add some with `quoron apply -f FILE`."
        };
        let tasks =
            all_tasks(&session.client()?, ListTasksRequest { omit_steps: !session.json(), ..matching(self.selector) })
                .await?;
        if session.json() {
            return print::list("tasks", &tasks);
        }
        if tasks.is_empty() {
            print::note(none);
            return Ok(());
        }
        let mut table =
            Table::new(&["NAME", "SCHEDULE", "STATE", "LAST RUN", "LONGEST", "FAILED", "DROPPED", "NEXT FIRE"]);
        for mut task in tasks {
            let status = task.status.take().unwrap_or_default();
            let schedule = match (task.schedule.as_str(), task.timezone.as_str()) {
                ("", _) if task.after.len() == 1 => format!("after {}", task.after[0].task),
                ("", _) if !task.after.is_empty() => format!("after {} tasks", task.after.len()),
                ("", _) | (_, "") => task.schedule.clone(),
                (schedule, zone) => format!("{schedule} ({zone})"),
            };
            let last = status
                .last_run
                .as_ref()
                .map(|run| format!("{} {}", print::words(run.state()), time::relative(run.end_time)));
            let counts = status.counts.unwrap_or_default();
            table.dashed_row(&[
                &task.name,
                &schedule,
                &state(&task, &status),
                &last.unwrap_or_default(),
                &time::span(status.longest_duration),
                &counts.failed.to_string(),
                &dropped(&counts).to_string(),
                &time::full(status.next_fire_time),
            ]);
        }
        print::text(&table.to_string())
    }
}

#[derive(Args)]
pub struct Show {
    #[arg(value_parser = not_blank)]
    task: String,
}

impl Show {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let client = session.client()?;
        let mut task = client.get_task(GetTaskRequest { name: self.task }).await?;
        if session.json() {
            return print::message(&task);
        }
        let status = task.status.take().unwrap_or_default();
        let mut facts = Table::default();
        facts.fact("State", state(&task, &status));
        if status.held_by_run > 0 {
            let release = format!("fires are dropped until `quoron retry {0}` or `quoron activate {0}`", task.name);
            facts.fact("Hold", release);
        }
        if !status.waiting.is_empty() {
            facts.fact("Waiting", &status.waiting);
        }
        facts.fact("Next fire", time::full(status.next_fire_time));
        if let Some(run) = &status.last_run {
            let (state, took) = (print::words(run.state()), time::span(run.duration));
            facts.fact(
                "Last run",
                format!("{}.{} {state} after {took}, {}", task.name, run.number, time::full(run.end_time)),
            );
        }
        facts.fact("Last success", time::full(status.last_success_time));
        facts.fact("Outcomes", print::outcomes(status.counts.unwrap_or_default()));
        let recent = client.get_durations(GetDurationsRequest { task: task.name.clone() }).await?;
        if !recent.samples.is_empty() {
            let [median, p95] = [recent.median, recent.p95].map(time::span);
            facts.fact(
                "Durations",
                format!("median {median}, p95 {p95}, of the last {}", print::count(recent.samples.len() as u64, "run")),
            );
        }
        facts.fact("Longest run", time::span(status.longest_duration));
        facts.fact("Created", time::full(status.create_time));
        facts.fact("Updated", time::full(status.update_time));
        print::text(&format!("{}\n{facts}", quoron_taskfile::write_message(&definition(task))))
    }
}

/// The task as a file would give it. `active: true` would make applying that file undo a later `deactivate`.
fn definition(task: Task) -> Task {
    Task { active: task.active.filter(|active| !active), etag: String::new(), status: None, ..task }
}

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    targets: Targets,
}

impl Export {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let (client, Targets { names, selector }) = (session.client()?, self.targets);
        let is_whole = names.is_empty() && selector.is_none();
        let mut tasks = if names.is_empty() || selector.is_some() {
            all_tasks(&client, matching(selector)).await?
        } else {
            Vec::new()
        };
        for name in names {
            tasks.push(client.get_task(GetTaskRequest { name }).await?);
        }
        tasks.sort_by(|a, b| a.name.cmp(&b.name));
        tasks.dedup_by(|a, b| a.name == b.name);
        let tasks: Vec<Task> = tasks.into_iter().map(definition).collect();
        let is_wanted = |pool: &Budget| is_whole || tasks.iter().any(|task| task.resources.contains_key(&pool.name));
        let pools = client.list_pools(ListPoolsRequest {}).await?.pools.into_iter().filter(is_wanted);
        let pools: BTreeMap<String, String> = pools.map(|pool| (pool.name, pool.capacity)).collect();
        if session.json() && pools.is_empty() {
            return print::list("tasks", &tasks);
        } else if session.json() && tasks.is_empty() {
            // A message would leave the empty list out, and `apply` needs it.
            return print::json(&serde_json::json!({"tasks": [], "pools": pools}));
        }
        let file = ApplyTasksRequest { tasks, pools, ..Default::default() };
        if session.json() { print::message(&file) } else { print::bytes(quoron_taskfile::write(&file).as_bytes()) }
    }
}

#[derive(Args)]
#[command(group(targets::required()))]
pub struct Change {
    #[command(flatten)]
    targets: Targets,
    /// List the tasks, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Change {
    pub async fn execute(self, session: &Session, action: TaskAction, done: &str) -> Result<()> {
        let request = ChangeTasksRequest {
            action: action.into(),
            names: self.targets.names,
            selector: self.targets.selector.unwrap_or_default(),
            validate_only: self.dry_run,
            ..Default::default()
        };
        let response = session.client()?.change_tasks(request).await?;
        if session.json() {
            return print::message(&response);
        }
        let verb = if self.dry_run { format!("Would {}", print::words(action)) } else { done.to_owned() };
        let count = print::count(response.count, "task");
        print::text(&match response.names.as_slice() {
            [] => format!("{verb} {count}."),
            [name] => format!("{verb} {name}."),
            names => format!("{}{verb} {count}.", print::indented(&names.join("\n"))),
        })?;
        if response.affected.is_empty() {
            return Ok(());
        }
        let names = response.affected.join(", ");
        print::text(&format!("Descendants no longer wait, or no longer run if they follow nothing else: {names}"))
    }
}
