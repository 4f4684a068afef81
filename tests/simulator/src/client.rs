//! People who change things meanwhile. They repeat a request under its id until it is answered, and sometimes after.

use prost::{Message, Name};
use quoron_engine::time::SECOND;
use quoron_engine::view::EndedRun;
use quoron_engine::{Draft, Engine, Envelope, Refusal, validate};
use quoron_proto::v1::{
    ApplyTasksRequest, CancelRunRequest, DeleteTaskRequest, DrainAgentRequest, LinkTasksRequest, RetryRunRequest, Run,
    RunTasksRequest, RunTasksResponse, Settings, Task, UnlinkTasksRequest, UpdateSettingsRequest,
};

use crate::leader::Input;
use crate::world::{Verdict, World, trace};
use crate::{host, tasks};

#[derive(Clone, Debug)]
pub enum Edit {
    Limit(u32),
    Apply(ApplyTasksRequest),
    Delete(String),
    Switch {
        task: String,
        active: bool,
    },
    /// Without a name, the cluster.
    Pause {
        task: String,
        paused: bool,
    },
    Run(RunTasksRequest),
    Cancel(CancelRunRequest),
    Retry(RetryRunRequest),
    Link(LinkTasksRequest),
    Unlink(UnlinkTasksRequest),
    Drain(DrainAgentRequest),
}

pub struct Request {
    pub edit: Edit,
    pub is_answered: bool,
    /// An id is kept for an hour by the leader's clock, so it is not used again once a clock has leapt.
    pub is_outdated: bool,
}

/// One sending of a request.
pub struct Call {
    request: usize,
    /// For a retry, what the server has read from the journal.
    ended: Option<Result<EndedRun, Refusal>>,
}

pub struct Answer {
    pub request: usize,
    pub outcome: Result<Reply, Refusal>,
}

#[derive(Clone, PartialEq)]
pub struct Reply {
    encoded: Vec<u8>,
    /// Those that the request started or stopped.
    pub runs: Vec<Run>,
}

struct Desk<'a> {
    engine: &'a mut Engine,
    id: String,
}

impl Desk<'_> {
    fn ask_for_runs<R: Message + Default>(
        self,
        request: &impl Name,
        carry_out: impl FnOnce(&mut Draft) -> Result<R, Refusal>,
        runs: fn(R) -> Vec<Run>,
    ) -> Result<Reply, Refusal> {
        let reply = self.engine.request(Envelope::new(request, &self.id, false), carry_out)?;
        Ok(Reply { encoded: reply.encode_to_vec(), runs: runs(reply) })
    }

    fn ask<R: Message + Default>(self, ask: impl FnOnce(&mut Draft) -> Result<R, Refusal>) -> Result<Reply, Refusal> {
        // An id is never used for two requests, so any one of them may stand for its text.
        self.ask_for_runs(&DeleteTaskRequest::default(), ask, |_| Vec::new())
    }
}

impl Call {
    pub fn carry_out(self, engine: &mut Engine, requests: &[Request]) -> Option<Answer> {
        let Request { edit, is_outdated: false, .. } = &requests[self.request] else { return None };
        let (desk, one) = (Desk { engine, id: self.request.to_string() }, |run| vec![run]);
        let outcome = match edit {
            Edit::Limit(concurrent) => {
                let settings = Some(Settings { concurrent: Some(*concurrent), ..Settings::default() });
                desk.ask(|draft| draft.update_settings(&UpdateSettingsRequest { settings, ..Default::default() }))
            }
            Edit::Apply(file) => {
                let checked = validate::apply(file.clone()).expect("only valid tasks are drawn");
                desk.ask(|draft| draft.apply_tasks(checked))
            }
            Edit::Delete(task) => desk.ask(|draft| draft.delete_task(task, "")),
            Edit::Switch { task, active } => desk.ask(|draft| draft.set_task_active(task, "", *active)),
            Edit::Pause { task, paused } => desk.ask(|draft| draft.set_paused(task, *paused)),
            Edit::Run(run) => desk.ask_for_runs(run, |draft| draft.run_tasks(run), |RunTasksResponse { runs }| runs),
            Edit::Cancel(cancel) => desk.ask_for_runs(cancel, |draft| draft.cancel_run(cancel), one),
            Edit::Retry(retry) => {
                let ended = self.ended?;
                desk.ask_for_runs(retry, |draft| draft.retry_run(retry, ended?), one)
            }
            Edit::Link(link) => desk.ask(|draft| draft.link_tasks(link)),
            Edit::Unlink(unlink) => desk.ask(|draft| draft.unlink_tasks(unlink)),
            Edit::Drain(drain) => desk.ask(|draft| draft.drain_agent(drain)),
        };
        Some(Answer { request: self.request, outcome })
    }
}

impl World {
    pub fn set_up(&mut self) -> Verdict {
        self.request(Edit::Limit(self.climate.concurrent));
        self.await_answers()?;
        let all = self.draw_file(0..self.climate.tasks);
        self.request(all);
        Ok(())
    }

    fn draw_file(&mut self, indexes: impl IntoIterator<Item = usize>) -> Edit {
        let draw = |index| tasks::draw(index, self.requests.len(), &self.climate, &mut self.random);
        let tasks: Vec<Task> = indexes.into_iter().map(draw).collect();
        let pools = [(tasks::POOL.to_owned(), self.climate.pool.to_string())].into();
        Edit::Apply(ApplyTasksRequest { tasks, pools, ..ApplyTasksRequest::default() })
    }

    pub fn keep_editing(&mut self) -> Verdict {
        if self.climate.healed {
            return Ok(());
        }
        let (index, other) = (self.random.usize(..self.climate.tasks), self.random.usize(..self.climate.tasks));
        let (task, parent, child) = (tasks::name(index), tasks::name(index.min(other)), tasks::name(index.max(other)));
        let seldom = self.one_in(3);
        let edit = match self.random.u8(..16) {
            0..2 => self.draw_file([index]),
            2 => {
                let pause = self.milliseconds(0..1500);
                self.after(pause, move |world| {
                    if !world.climate.healed {
                        let again = world.draw_file([index]);
                        world.request(again);
                    }
                    Ok(())
                });
                Edit::Delete(task)
            }
            3..5 => Edit::Switch { task, active: !seldom },
            5..7 => Edit::Pause { task: if self.random.bool() { task } else { String::new() }, paused: seldom },
            7..9 => Edit::Run(RunTasksRequest { names: vec![task], only: seldom, ..Default::default() }),
            9..11 => Edit::Cancel(CancelRunRequest { task, force: seldom, ..Default::default() }),
            11..13 => Edit::Retry(RetryRunRequest { task, restart: seldom, ..Default::default() }),
            13 => Edit::Link(LinkTasksRequest { parent, child, ignore_failure: seldom, ..Default::default() }),
            14 => Edit::Unlink(UnlinkTasksRequest { parent, child, ..Default::default() }),
            _ => {
                let name = host::name(self.random.usize(..self.hosts.len()));
                Edit::Drain(DrainAgentRequest { name, undo: !seldom, ..Default::default() })
            }
        };
        self.request(edit);
        let pause = self.milliseconds(0..self.climate.edit_milliseconds);
        self.after(pause, Self::keep_editing);
        Ok(())
    }

    pub fn request(&mut self, edit: Edit) {
        let request = self.requests.len();
        trace!(self, "request {request}: {edit:?}");
        self.requests.push(Request { edit, is_answered: false, is_outdated: false });
        self.after(0, move |world| world.call(request));
    }

    fn call(&mut self, request: usize) -> Verdict {
        if self.requests[request].is_outdated || self.requests[request].is_answered && !self.unlucky(3) {
            return Ok(());
        }
        let pause = self.milliseconds(200..1500);
        self.after(pause, move |world| world.call(request));
        let log = &self.cluster.log;
        let ended = match &self.requests[request].edit {
            Edit::Retry(retry) => Some(log.state.ended_run(log, &retry.task, retry.number)),
            _ => None,
        };
        let Some(term) = self.find_leader() else { return Ok(()) };
        let delay = if self.unlucky(10) { self.random.i64(0..3 * SECOND) } else { 0 };
        self.after(delay, move |world| world.tell_leader(term, Input::Call(Box::new(Call { request, ended }))));
        Ok(())
    }

    pub fn reply(&mut self, answer: &Answer) {
        self.requests[answer.request].is_answered |= !self.unlucky(8);
    }
}
