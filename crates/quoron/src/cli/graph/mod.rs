//! `graph`, `link` and `unlink`.

mod draw;

use std::collections::HashMap;

use anyhow::Result;
use clap::{Args, ValueEnum};
use quoron_proto::v1::{LinkTasksRequest, ListTasksRequest, Task, UnlinkTasksRequest};

use super::print;
use super::session::Session;
use super::targets::not_blank;
use super::tasks::all_tasks;

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Tree,
    Dot,
    Mermaid,
}

#[derive(Args)]
pub struct Graph {
    /// Only this task, with what lies above and below it
    #[arg(value_parser = not_blank)]
    task: Option<String>,
    /// Only tasks with these labels, as in team=data
    #[arg(short = 'l', long)]
    selector: Option<String>,
    #[arg(long, value_enum, default_value = "tree")]
    format: Format,
}

/// Tasks, and the edges between them by their places in that list.
struct Edges<'a> {
    tasks: &'a [Task],
    parents: Vec<Vec<usize>>,
    children: Vec<Vec<usize>>,
}

impl<'a> Edges<'a> {
    fn new(tasks: &'a [Task]) -> Self {
        let places: HashMap<&str, usize> = tasks.iter().enumerate().map(|(place, task)| (&*task.name, place)).collect();
        let known = |task: &Task| task.after.iter().filter_map(|edge| places.get(&*edge.task).copied()).collect();
        let parents: Vec<Vec<usize>> = tasks.iter().map(known).collect();
        let mut children = vec![Vec::new(); tasks.len()];
        for (child, parents) in parents.iter().enumerate() {
            parents.iter().for_each(|parent| children[*parent].push(child));
        }
        Self { tasks, parents, children }
    }
}

impl Graph {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let (selector, focus) = (self.selector.unwrap_or_default(), self.task.unwrap_or_default());
        let request = ListTasksRequest { selector, focus, omit_steps: true, ..Default::default() };
        let tasks = all_tasks(&session.client()?, request).await?;
        let edges = Edges::new(&tasks);
        match self.format {
            _ if session.json() => print::list("tasks", &tasks),
            Format::Tree if tasks.is_empty() => print::text("No tasks."),
            Format::Tree => print::text(&draw::tree(&edges)),
            Format::Dot => print::text(&draw::dot(&edges)),
            Format::Mermaid => print::text(&draw::mermaid(&edges)),
        }
    }
}

#[derive(Args)]
pub struct Edge {
    /// The task that goes first
    #[arg(value_parser = not_blank)]
    parent: String,
    /// The task that follows it
    #[arg(value_parser = not_blank)]
    child: String,
}

#[derive(Args)]
pub struct Link {
    #[command(flatten)]
    edge: Edge,
    /// Start the child also when the parent has failed
    #[arg(long)]
    ignore_failure: bool,
    /// Only order them: the parent's changes do not count for if_changed
    #[arg(long)]
    no_data: bool,
}

fn report(session: &Session, child: &Task) -> Result<()> {
    let parents: Vec<&str> = child.after.iter().map(|edge| &*edge.task).collect();
    match parents.len() {
        _ if session.json() => print::message(child),
        0 => print::text(&format!("{} now follows no task.", child.name)),
        1..=10 => print::text(&format!("{} now runs after {}.", child.name, parents.join(", "))),
        count => print::text(&format!("{} now runs after {count} tasks.", child.name)),
    }
}

impl Link {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let (Edge { parent, child }, ignore_failure, data) =
            (self.edge, self.ignore_failure, self.no_data.then_some(false));
        let request = LinkTasksRequest { parent, child, ignore_failure, data, ..Default::default() };
        report(session, &session.client()?.link_tasks(request).await?)
    }
}

impl Edge {
    pub async fn unlink(self, session: &Session) -> Result<()> {
        let request = UnlinkTasksRequest { parent: self.parent, child: self.child, ..Default::default() };
        report(session, &session.client()?.unlink_tasks(request).await?)
    }
}
