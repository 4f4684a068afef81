//! Requests and reads, as a test wants to write them.

use chrono::DateTime;
use prost::Message;
use quoron_engine::time::{Micros, micros};
use quoron_engine::{Draft, Envelope, Refusal, validate};
use quoron_proto::v1::{
    ApplyTasksRequest, ApplyTasksResponse, BackfillTaskRequest, CancelRunRequest, LinkTasksRequest, ListRunsRequest,
    RetryRunRequest, Run, RunTasksRequest, Settings, Task, TaskStatus, UnlinkTasksRequest, UpdateSettingsRequest,
};
use quoron_taskfile::Source;

use super::{Start, World};

/// Reads a YAML list of tasks, however it is indented.
pub fn file(tasks: &str) -> ApplyTasksRequest {
    let text = if tasks.trim_start().starts_with('{') { tasks.to_owned() } else { format!("tasks:\n  {tasks}") };
    quoron_taskfile::parse(&[Source { name: "test".into(), text }]).unwrap().request
}

fn clock(time: Micros) -> String {
    let text = DateTime::from_timestamp_micros(time).unwrap().format("%H:%M:%S").to_string();
    text.trim_suffix(":00").to_owned()
}

fn word(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix).to_lowercase()
}

impl Start {
    pub fn task(&self) -> &str {
        &self.assignment.task.as_ref().unwrap().name
    }
}

impl World {
    pub fn ask<R: Message + Default>(
        &mut self,
        ask: impl FnOnce(&mut Draft) -> Result<R, Refusal>,
    ) -> Result<R, Refusal> {
        self.ask_with(Envelope::default(), ask)
    }

    pub fn ask_with<R: Message + Default>(
        &mut self,
        envelope: Envelope,
        ask: impl FnOnce(&mut Draft) -> Result<R, Refusal>,
    ) -> Result<R, Refusal> {
        self.settle();
        let before = self.engine.state().clone();
        let outcome = self.engine.request(envelope, ask);
        assert!(outcome.is_ok() || before == *self.engine.state(), "a refused request changed the state");
        self.settle();
        outcome
    }

    pub fn try_apply(&mut self, request: ApplyTasksRequest) -> Result<ApplyTasksResponse, Refusal> {
        let checked = validate::apply(request)?;
        self.ask(|draft| draft.apply_tasks(checked))
    }

    pub fn apply(&mut self, tasks: &str) -> ApplyTasksResponse {
        self.try_apply(file(tasks)).unwrap()
    }

    pub fn run(&mut self, task: &str) -> u64 {
        let request = RunTasksRequest { names: vec![task.into()], ..RunTasksRequest::default() };
        self.ask(|draft| draft.run_tasks(&request)).unwrap().runs[0].number
    }

    pub fn cancel(&mut self, task: &str, number: u64, force: bool) -> Result<Run, Refusal> {
        let request = CancelRunRequest { task: task.into(), number, force, ..CancelRunRequest::default() };
        self.ask(|draft| draft.cancel_run(&request))
    }

    pub fn retry(&mut self, task: &str, number: u64, restart: bool) -> Result<Run, Refusal> {
        let request = RetryRunRequest { task: task.into(), number, restart, ..RetryRunRequest::default() };
        let ended = self.follower.ended_run(&self.disk, task, number)?;
        self.ask(|draft| draft.retry_run(&request, ended))
    }

    pub fn backfill(&mut self, task: &str, from: &str, to: &str) -> Result<Vec<Run>, Refusal> {
        let request = BackfillTaskRequest { task: task.into(), from: from.into(), to: to.into(), ..Default::default() };
        self.ask(|draft| draft.backfill_task(&request)).map(|response| response.runs)
    }

    pub fn link(&mut self, parent: &str, child: &str) -> Result<Task, Refusal> {
        let request = LinkTasksRequest { parent: parent.into(), child: child.into(), ..Default::default() };
        self.ask(|draft| draft.link_tasks(&request))
    }

    pub fn unlink(&mut self, parent: &str, child: &str) -> Result<Task, Refusal> {
        let request = UnlinkTasksRequest { parent: parent.into(), child: child.into(), ..Default::default() };
        self.ask(|draft| draft.unlink_tasks(&request))
    }

    /// When each run of a task began, as in `Tue 02:10`.
    pub fn times(&self, task: &str) -> Vec<String> {
        let starts = self.starts.iter().filter(|start| start.task() == task);
        starts
            .map(|start| DateTime::from_timestamp_micros(start.wall).unwrap().format("%a %H:%M").to_string())
            .collect()
    }

    /// The tasks in the order in which their steps began.
    pub fn order(&self) -> String {
        self.starts.iter().map(Start::task).collect::<Vec<_>>().join(" ")
    }

    pub fn set_active(&mut self, task: &str, active: bool) {
        self.ask(|draft| draft.set_task_active(task, "", active)).unwrap();
    }

    pub fn set_paused(&mut self, task: &str, paused: bool) {
        self.ask(|draft| draft.set_paused(task, paused)).unwrap();
    }

    pub fn configure(&mut self, settings: Settings) {
        let request = UpdateSettingsRequest { settings: Some(settings), ..UpdateSettingsRequest::default() };
        self.ask(|draft| draft.update_settings(&request)).unwrap();
    }

    pub fn status(&self, task: &str) -> TaskStatus {
        *self.follower.get_task(task).unwrap().status.unwrap()
    }

    pub fn get_run(&self, task: &str, number: u64) -> Run {
        self.follower.get_run(&self.disk, &self.follower.find_run(task, number).unwrap()).unwrap()
    }

    /// Oldest first, read in small pages.
    pub fn runs(&self, task: &str) -> Vec<Run> {
        let mut request = ListRunsRequest { task: task.into(), page_size: 7, page_token: String::new() };
        let mut runs = Vec::new();
        loop {
            let page = self.follower.list_runs(&self.disk, &request).unwrap();
            runs.extend(page.runs);
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                runs.reverse();
                return runs;
            }
        }
    }

    /// A line for each record, as in `00:05 succeeded` or `00:10..00:20 coalesced x3`.
    pub fn journal(&self, task: &str) -> Vec<String> {
        let line = |run: Run| match run.dropped {
            Some(fires) => {
                let (first, last) = (clock(micros(fires.first_time)), clock(micros(fires.last_time)));
                let reason = word(fires.reason().as_str_name(), "DROP_REASON_");
                if fires.count == 1 {
                    format!("{first} {reason}")
                } else {
                    format!("{first}..{last} {reason} x{}", fires.count)
                }
            }
            None => format!("{} {}", clock(micros(run.scheduled_time)), word(run.state().as_str_name(), "RUN_STATE_")),
        };
        self.runs(task).into_iter().map(line).collect()
    }

    /// A line for each step begun, as in `00:05 a.1.2 on one`.
    pub fn started(&self) -> Vec<String> {
        let line = |start: &Start| {
            let (number, cleanup) = (start.assignment.number, if start.assignment.cleanup { " cleanup" } else { "" });
            format!("{} {}.{number}.{}{cleanup} on {}", clock(start.wall), start.task(), start.step, start.agent)
        };
        self.starts.iter().map(line).collect()
    }
}
