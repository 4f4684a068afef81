//! Runs that people start and stop.

use std::collections::BTreeMap;

use prost::Message;
use quoron_proto::v1::{CancelRunRequest, Run, RunCause, RunState, RunTasksRequest, RunTasksResponse};

use super::Draft;
use crate::limits::{MAX_LIVE_RUNS, MAX_REPLY_BYTES, MAX_REQUEST_PARAMS_BYTES, MAX_RUNS_PER_REQUEST};
use crate::refusal::{Reason, Refusal, quoted, suggestion};
use crate::state::{Live, Needs, RunKey, TaskId};
use crate::time::Micros;
use crate::validate;

/// What a run takes in a reply beside its name, at least.
const BARE_RUN_BYTES: usize = 20;

impl Draft {
    pub fn run_tasks(&mut self, request: &RunTasksRequest) -> Result<RunTasksResponse, Refusal> {
        let ids = self.state.select(&request.names, &request.selector)?;
        if ids.is_empty() {
            return Err(Refusal::new(Reason::TaskNotFound, format!("no task matches {}", quoted(&request.selector))));
        }
        self.request_runs(&ids, &[self.now], RunCause::Manual, &request.params, request.force, request.only)
    }

    /// Queues a run of each task of the branch for each time.
    pub(super) fn request_runs(
        &mut self,
        named: &[TaskId],
        times: &[Micros],
        cause: RunCause,
        params: &BTreeMap<String, String>,
        force: bool,
        only: bool,
    ) -> Result<RunTasksResponse, Refusal> {
        let ids = &self.branch(named, only);
        let count = ids.len() * times.len();
        let name_bytes: usize = ids.iter().map(|id| self.state.tasks[id].name().len() + BARE_RUN_BYTES).sum();
        if count > MAX_RUNS_PER_REQUEST || name_bytes * times.len() > MAX_REPLY_BYTES {
            let message = format!(
                "{count} runs are too many: one request starts at most {MAX_RUNS_PER_REQUEST}, and fewer if the names are long"
            );
            return Err(Refusal::new(Reason::LimitReached, message));
        }
        self.check_params(ids, params, count)?;
        for id in ids {
            self.check_queue_room(*id, times.len() as u64)?;
            if !force {
                self.check_not_dedicated(*id)?;
            }
        }
        let mut response = RunTasksResponse::default();
        let ties = self.ties(ids, named);
        for time in times {
            let runs: Vec<RunKey> =
                ids.iter().map(|id| self.enqueue(*id, cause, *time, self.declared(*id, params))).collect();
            self.chain_runs(&runs, &ties);
            for key in runs {
                if force {
                    self.edit_run(key, |run| run.may_use_dedicated = true);
                }
                response.runs.push(self.state.brief_run(key));
            }
        }
        if response.encoded_len() > MAX_REPLY_BYTES {
            let bare = |run: Run| Run { task: run.task, number: run.number, state: run.state, ..Run::default() };
            response.runs = response.runs.into_iter().map(bare).collect();
        }
        Ok(response)
    }

    /// Refuses a run that would wait for ever beside the very agent that its task is meant for.
    fn check_not_dedicated(&self, id: TaskId) -> Result<(), Refusal> {
        let task = self.state.tasks[&id].task();
        let first_able = |may_use_dedicated| {
            let needs = Needs::of(task, may_use_dedicated);
            self.state.agents.values().filter_map(|agent| agent.profile.as_ref()).find(|agent| needs.met_by(agent))
        };
        let Some(agent) = first_able(true).filter(|agent| agent.dedicated && first_able(false).is_none()) else {
            return Ok(());
        };
        let (task, agent) = (quoted(&task.name), quoted(&agent.name));
        let message =
            format!("task {task} runs on the dedicated agent {agent}, which takes only scheduled work; add `--force`");
        Err(Refusal::new(Reason::NotPossibleNow, message))
    }

    pub fn cancel_run(&mut self, request: &CancelRunRequest) -> Result<Run, Refusal> {
        let key = self.run_to_cancel(request)?;
        let held = self.state.runs[&key].may_be_running();
        if held && !request.force {
            self.stop_run(key, RunState::Cancelled, "cancelled on request");
            return Ok(self.state.brief_run(key));
        }
        let message = if held { "cancelled by force, without a word from its agent" } else { "cancelled on request" };
        self.order_stop(key);
        let mut run = self.finish(key, RunState::Cancelled, message.to_owned());
        crate::view::fill_in(&mut run, &request.task);
        Ok(run)
    }

    fn run_to_cancel(&self, request: &CancelRunRequest) -> Result<RunKey, Refusal> {
        self.state.check_scope(&request.task)?;
        // A deleted task's run may hang on a silent agent, and must be within reach of `force`.
        let leaving = self.state.leaving.get(request.task.as_str()).filter(|_| request.force);
        let id = leaving.map_or_else(|| self.state.find(&request.task), |id| Ok(*id))?;
        let task = quoted(&request.task);
        match request.number {
            0 => (self.state.started_runs(id).next().or_else(|| self.state.live_runs(id).next()))
                .map(|(key, _)| key)
                .ok_or_else(|| Refusal::new(Reason::NotPossibleNow, format!("task {task} has no run to cancel"))),
            number if self.state.runs.contains_key(&(id, number)) => Ok((id, number)),
            number if number <= self.state.task_state(id).last_number => {
                Err(Refusal::new(Reason::NotPossibleNow, format!("run {number} of task {task} has already ended")))
            }
            number => Err(Refusal::new(Reason::RunNotFound, format!("task {task} has no run {number}"))),
        }
    }

    fn check_params(&self, ids: &[TaskId], params: &BTreeMap<String, String>, runs: usize) -> Result<(), Refusal> {
        validate::run_params(params)?;
        if runs * params.values().map(String::len).sum::<usize>() > MAX_REQUEST_PARAMS_BYTES {
            let message =
                format!("the parameters of all {runs} runs are past the limit of {MAX_REQUEST_PARAMS_BYTES} bytes");
            return Err(Refusal::new(Reason::LimitReached, message));
        }
        let declared = || ids.iter().map(|id| &self.state.tasks[id].task().params);
        match params.keys().find(|name| !declared().any(|params| params.contains_key(*name))) {
            None => Ok(()),
            Some(name) => {
                let hint = suggestion(name, declared().flat_map(|params| params.keys().map(String::as_str)));
                Err(Refusal::invalid("params", format!("{} is not among the task's `params`{hint}", quoted(name))))
            }
        }
    }

    /// Those of the values that a task has parameters for.
    fn declared(&self, id: TaskId, values: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let params = &self.state.tasks[&id].task().params;
        let known = values.iter().filter(|(name, _)| params.contains_key(*name));
        known.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    pub(super) fn check_queue_room(&self, id: TaskId, added: u64) -> Result<(), Refusal> {
        if u64::from(self.state.task_state(id).live_runs) + added > u64::from(MAX_LIVE_RUNS) {
            let task = quoted(self.state.tasks[&id].name());
            let message = format!("task {task} would have more than {MAX_LIVE_RUNS} runs waiting");
            return Err(Refusal::new(Reason::LimitReached, message));
        }
        Ok(())
    }
}
