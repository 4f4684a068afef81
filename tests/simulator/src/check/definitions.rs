//! Promise 1: a committed request has its effect, once, under every later leader.

use quoron_engine::time::Micros;
use quoron_proto::v1::{ListAgentsRequest, Overlap, Parent, Run, Task};

use super::{Life, Record, ensure};
use crate::client::{Answer, Edit};
use crate::tally::Count;
use crate::tasks;
use crate::world::{Verdict, World, trace};

impl World {
    pub(super) fn note_answer(&mut self, Answer { request, outcome }: &Answer, wall: Micros) -> Verdict {
        if let Some(first) = self.record.replies.get(request) {
            self.tally.note(Count::RepeatedRequests);
            ensure!(
                outcome.as_ref().ok() == Some(first),
                "promise 1: request {request} got another answer when repeated"
            );
            return Ok(());
        }
        trace!(self, "request {request} is committed: {:?}", outcome.as_ref().map(|reply| reply.runs.len()));
        let Ok(reply) = outcome else { return Ok(()) };
        self.tally.note(Count::Edits);
        self.record.replies.insert(*request, reply.clone());
        let lives = self.record.lives.len();
        self.record.edit(&self.requests[*request].edit, &reply.runs, wall);
        self.tally.add(Count::TasksRecreated, lives > 0 && self.record.lives.len() > lives);
        Ok(())
    }

    pub fn check_definitions(&self) -> Verdict {
        let (state, record) = (&self.cluster.log.state, &self.record);
        for name in (0..self.climate.tasks).map(tasks::name) {
            let asked = record.names.get(&name).map(|life| &record.lives[*life]);
            let asked = asked.map(|life| (Task { active: Some(life.is_active), ..life.task.clone() }, life.is_paused));
            let stored = state.get_task(&name).ok().map(|mut task| {
                let is_paused = task.status.take().is_some_and(|status| status.paused);
                (Task { etag: String::new(), ..task }, is_paused)
            });
            ensure!(stored == asked, "promise 1: {name} should be {asked:?}, and is {stored:?}");
        }
        ensure!(state.settings().enabled != Some(record.is_paused), "promise 1: a pause or its end is lost");
        let agents = state.list_agents(&ListAgentsRequest::default()).map_err(|refusal| refusal.to_string())?.agents;
        let drained = agents.iter().filter(|agent| agent.drained).map(|agent| &agent.name);
        ensure!(drained.eq(&record.drained), "promise 1: the drained agents should be {:?}", record.drained);
        Ok(())
    }
}

impl Record {
    fn edit(&mut self, edit: &Edit, runs: &[Run], wall: Micros) {
        match edit {
            Edit::Limit(_) => {}
            Edit::Apply(file) => file.tasks.iter().for_each(|task| self.define(task.clone(), wall)),
            Edit::Delete(task) => self.names.remove(task).into_iter().for_each(|it| self.lives[it].is_deleted = true),
            Edit::Switch { task, active } => {
                let life = self.names[task];
                if std::mem::replace(&mut self.lives[life].is_active, *active) != *active {
                    self.lives[life].is_rewired = true;
                    self.retime(life, wall);
                }
            }
            Edit::Pause { task, paused } if task.is_empty() => self.is_paused = *paused,
            Edit::Pause { task, paused } => self.pause(task, *paused),
            Edit::Run(_) => self.note_branch(runs),
            Edit::Cancel(cancel) => {
                // A forced cancel may be meant for a deleted task of that name.
                let is_meant = |life: &Life| life.task.name == cancel.task && (cancel.force || !life.is_deleted);
                for life in (0..self.lives.len()).filter(|life| is_meant(&self.lives[*life])) {
                    let run = self.runs.entry((life, runs[0].number)).or_default();
                    run.cancelled_through = run.last_fence.unwrap_or(0);
                    run.forced_through = if cancel.force { run.cancelled_through } else { run.forced_through };
                }
            }
            Edit::Retry(retry) => {
                let run = self.runs.entry((self.names[&retry.task], runs[0].number)).or_default();
                (run.is_retried, run.awaits) = (true, Vec::new());
                if retry.restart {
                    (run.recorded_step, run.files) = (0, None);
                }
            }
            Edit::Link(link) => {
                let edge = Parent { task: link.parent.clone(), ignore_failure: link.ignore_failure, data: link.data };
                let mut task = self.lives[self.names[&link.child]].task.clone();
                match task.after.iter_mut().find(|known| known.task == edge.task) {
                    Some(known) => *known = edge,
                    None => task.after.push(edge),
                }
                self.define(task, wall);
            }
            Edit::Unlink(unlink) => {
                let mut task = self.lives[self.names[&unlink.child]].task.clone();
                task.after.retain(|edge| edge.task != unlink.parent);
                self.define(task, wall);
            }
            Edit::Drain(drain) if drain.undo => drop(self.drained.remove(&drain.name)),
            Edit::Drain(drain) => drop(self.drained.insert(drain.name.clone())),
        }
    }

    fn define(&mut self, task: Task, wall: Micros) {
        let index = *self.names.entry(task.name.clone()).or_insert(self.lives.len());
        let is_new = index == self.lives.len();
        self.lives.extend(is_new.then(|| Life { is_active: true, ..Life::default() }));
        self.versions.insert((task.name.clone(), task.description.clone()), index);
        let life = &mut self.lives[index];
        let is_retimed = life.task.schedule != task.schedule;
        life.is_rewired |= !is_new && (is_retimed || life.task.after != task.after);
        life.had_parents |= !task.after.is_empty();
        life.had_repeats |= task.repeat > 0;
        life.had_replace |= task.overlap() == Overlap::Replace;
        life.had_if_changed |= task.if_changed;
        life.task = task;
        if is_retimed {
            self.retime(index, wall);
        }
    }

    fn pause(&mut self, name: &str, paused: bool) {
        self.lives[self.names[name]].is_paused = paused;
        let children =
            self.names.iter().filter(|(_, life)| self.lives[**life].task.after.iter().any(|it| it.task == name));
        for child in children.map(|(child, _)| child.clone()).collect::<Vec<_>>() {
            self.pause(&child, paused);
        }
    }
}
