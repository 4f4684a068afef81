//! Clients that create, edit, run and delete tasks of their own, and write down each answer.

use std::thread;
use std::time::Duration;

use fastrand::Rng;
use prost_types::FieldMask;
use quoron_client::{Client, Error};
use quoron_proto::v1::{self, Task};
use quoron_tests::SECRET;
use tonic::Code;

use crate::history::{Action, Answer, Call};
use crate::load::{self, LIFE};
use crate::outside::{Outside, within};

const TASKS_OF_A_CALLER: usize = 3;
const PAUSE: Duration = Duration::from_millis(120);
/// Short, so that tries are abandoned in mid-flight. It grows with each, as the machine may just be slow.
const FIRST_PATIENCE: Duration = Duration::from_millis(100);
const LONGEST_PATIENCE: Duration = Duration::from_secs(5);
/// How many of the latest changes may be sent anew.
const REPEATABLE: usize = 100;
const IDS_OF_A_CALLER: u64 = 1_000_000_000;

#[derive(Clone)]
struct Request {
    id: u64,
    task: String,
    action: Action,
    etag: String,
}

pub struct Caller<'a> {
    outside: &'a Outside,
    servers: Vec<Client>,
    random: Rng,
    pattern: Task,
    last_id: u64,
    /// Each name, and the task's etag while it exists.
    tasks: Vec<(String, Option<String>)>,
    changes: Vec<Request>,
}

impl<'a> Caller<'a> {
    pub fn new(outside: &'a Outside, number: u64, seed: u64) -> Self {
        Self {
            outside,
            servers: outside.clients(Some(SECRET)),
            random: Rng::with_seed(seed.wrapping_add(number)),
            pattern: load::pattern(),
            last_id: number * IDS_OF_A_CALLER,
            tasks: (1..=TASKS_OF_A_CALLER).map(|task| (format!("called-{number}-{task}"), None)).collect(),
            changes: Vec::new(),
        }
    }

    /// Goes on until the calls are to end, and then reads what it has left.
    pub fn work(mut self) -> Option<()> {
        while self.outside.goes_on_after(PAUSE) {
            let task = self.random.usize(..self.tasks.len());
            let actions: &[Action] = match (self.random.u8(..20), self.tasks[task].1.is_some()) {
                (0..3, _) => &[Action::Read],
                (3..5, _) => {
                    self.repeat_a_change()?;
                    continue;
                }
                (_, false) => &[Action::Create],
                // The last chance to see that a change was lost.
                (5, true) => &[Action::CountRuns, Action::Delete],
                (6..10, true) => &[Action::Run],
                (_, true) => &[Action::Edit],
            };
            actions.iter().try_for_each(|action| self.act(task, *action))?;
        }
        (0..self.tasks.len()).try_for_each(|task| self.act(task, Action::Read).and(self.act(task, Action::CountRuns)))
    }

    fn repeat_a_change(&mut self) -> Option<()> {
        let latest = &self.changes[self.changes.len().saturating_sub(REPEATABLE)..];
        self.random.choice(latest).cloned().map_or(Some(()), |request| self.call(&request).map(drop))
    }

    fn act(&mut self, task: usize, action: Action) -> Option<()> {
        self.last_id += 1;
        let (name, etag) = self.tasks[task].clone();
        let request = Request { id: self.last_id, task: name, action, etag: etag.unwrap_or_default() };
        let etag = self.call(&request)?;
        match action {
            Action::Read | Action::CountRuns => return Some(()),
            Action::Create | Action::Edit | Action::Delete => self.tasks[task].1 = etag,
            Action::Run => {}
        }
        self.changes.push(request);
        Some(())
    }

    /// Asks any server, until one answers or the trial is given up. Returns the etag in the answer, if it has one.
    fn call(&mut self, request: &Request) -> Option<Option<String>> {
        let mut patience = FIRST_PATIENCE;
        let (answer, etag) = loop {
            let server = &self.servers[self.random.usize(..self.servers.len())];
            match within(patience, self.send(server, request)) {
                Some(Ok(answer)) => break answer,
                Some(Err(error)) => match error.code() {
                    // Either leaves it open whether the call took effect.
                    Code::Unavailable | Code::Internal => {}
                    Code::NotFound => break (Answer::NotFound, None),
                    code => break (Answer::Refused(format!("{code:?}: {error}")), None),
                },
                None => patience = LONGEST_PATIENCE.min(patience * 3 / 2),
            }
            thread::sleep(PAUSE / 4);
            if self.outside.is_abandoned() {
                return None;
            }
        };
        let Request { id, task, action, .. } = request.clone();
        self.outside.calls.lock().push(Call { id, task, action, answer });
        Some(etag)
    }

    async fn send(&self, server: &Client, request: &Request) -> Result<(Answer, Option<String>), Error> {
        let Request { id, task: name, action, etag } = request.clone();
        let (request_id, description) = (format!("call-{id}"), id.to_string());
        let task = match action {
            Action::Create => {
                let params = [(LIFE.to_owned(), id.to_string())].into();
                let task = Some(Task { name, description, params, ..self.pattern.clone() });
                server.create_task(v1::CreateTaskRequest { task, request_id, validate_only: false }).await?
            }
            Action::Edit => {
                let task = Some(Task { name, description, etag, ..Task::default() });
                let update_mask = Some(FieldMask { paths: vec!["description".to_owned()] });
                server
                    .update_task(v1::UpdateTaskRequest { task, update_mask, request_id, validate_only: false })
                    .await?
            }
            Action::Read => server.get_task(v1::GetTaskRequest { name }).await?,
            Action::Delete => {
                server.delete_task(v1::DeleteTaskRequest { name, etag, request_id, validate_only: false }).await?;
                return Ok((Answer::Deleted, None));
            }
            Action::Run => {
                let request = v1::RunTasksRequest { names: vec![name], request_id, ..Default::default() };
                return Ok(first_number(&server.run_tasks(request).await?.runs));
            }
            Action::CountRuns => {
                let request = v1::ListRunsRequest { task: name, page_size: 1, ..Default::default() };
                return Ok(first_number(&server.list_runs(request).await?.runs));
            }
        };
        Ok((Answer::Version(task.description.parse().unwrap_or_default()), Some(task.etag)))
    }
}

fn first_number(runs: &[v1::Run]) -> (Answer, Option<String>) {
    (Answer::Number(runs.first().map_or(0, |run| run.number)), None)
}
