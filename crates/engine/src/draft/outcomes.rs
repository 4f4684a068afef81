//! A run from its first attempt to its end.

use quoron_proto::agent::Profile;
use quoron_proto::internal::{Attempt, LiveRun};
use quoron_proto::v1::{Run, RunState, StepResult, StepState};

use super::Draft;
use crate::limits::MAX_RESUMES;
use crate::state::{Live, RunKey};
use crate::time::stamp;

impl Draft {
    /// Gives a run to an agent under a new fence.
    pub(crate) fn begin_attempt(&mut self, key: RunKey, agent: &Profile, bound: bool, random_id: String) {
        let meta = self.edit_meta();
        meta.last_fence += 1;
        let attempt = Attempt {
            fence: meta.last_fence,
            instance: agent.instance.clone(),
            session: agent.session.clone(),
            bound,
            step_start_micros: self.now,
        };
        let (revision, now) = (self.state.tasks[&key.0].record.revision, self.now);
        self.edit_run(key, |run| {
            if !run.has_started() {
                (run.revision, run.run_id) = (revision, random_id);
                run.run_mut().start_time = Some(stamp(now));
            }
            run.attempt = Some(attempt);
            let record = run.run_mut();
            record.set_state(RunState::Running);
            record.agent.clone_from(&agent.name);
            record.attempts += 1;
        });
        self.edit_task_state(key.0, |state| state.last_started_number = key.1);
    }

    /// Takes the result of the step that a run is at. A planned stop of the agent is not `blamed` on the run.
    pub(crate) fn end_step(&mut self, key: RunKey, mut result: StepResult, blamed: bool) {
        let run = self.state.runs[&key].clone();
        let is_last = run.next_step as usize >= self.state.definition_of(key).task().steps.len();
        (result.step, result.attempt) = (run.next_step, run.run().attempts);
        result.agent.clone_from(&run.run().agent);
        let (state, message) = (result.state(), format!("step {}: {}", result.step, result.error));
        self.record_step(key, result);
        match state {
            StepState::Succeeded if is_last => drop(self.finish(key, RunState::Succeeded, String::new())),
            StepState::Succeeded => {
                let now = self.now;
                self.edit_run(key, |run| {
                    run.next_step += 1;
                    run.attempt.get_or_insert_default().step_start_micros = now;
                });
            }
            _ if !run.stop_message.is_empty() => drop(self.finish(key, RunState::Cancelled, run.stop_message.clone())),
            StepState::Lost => self.resume_later(key, blamed),
            _ => drop(self.finish(key, RunState::Failed, message)),
        }
    }

    /// Ends an attempt whose agent will not report it, once its step is certain to have stopped.
    pub(crate) fn lose_attempt(&mut self, key: RunKey, why: &str, blamed: bool) {
        let started = self.state.runs[&key].attempt.as_ref().map(|attempt| stamp(attempt.step_start_micros));
        let result = StepResult {
            state: StepState::Lost.into(),
            start_time: started,
            end_time: Some(stamp(self.now)),
            error: why.to_owned(),
            ..StepResult::default()
        };
        self.end_step(key, result, blamed);
    }

    fn resume_later(&mut self, key: RunKey, blamed: bool) {
        let losses = self.edit_run(key, |run| {
            run.attempt = None;
            run.losses += u32::from(blamed);
            run.run_mut().set_state(RunState::Queued);
            run.losses
        });
        if losses > MAX_RESUMES {
            self.finish(key, RunState::Failed, format!("it lost its agent {losses} times"));
        }
    }

    /// Ends a run that no agent has, or has its agent told to stop it.
    pub(super) fn stop_run(&mut self, key: RunKey, why: &str) {
        if self.state.runs[&key].attempt.is_none() {
            self.finish(key, RunState::Cancelled, why.to_owned());
        } else if self.state.runs[&key].stop_message.is_empty() {
            self.edit_run(key, |run| run.stop_message = why.to_owned());
            self.order_stop(key);
        }
    }

    pub(super) fn order_stop(&mut self, key: RunKey) {
        let run = &self.state.runs[&key];
        self.stops.extend(run.attempt.as_ref().map(|attempt| (run.run().agent.clone(), attempt.fence)));
    }

    /// Moves a run to the journal, and returns its record.
    pub(crate) fn finish(&mut self, key: RunKey, state: RunState, message: String) -> Run {
        let live = self.take_run(key);
        let record = Run {
            state: state.into(),
            end_time: Some(stamp(self.now)),
            message,
            omitted_steps: live.older_results,
            ..live.record.unwrap_or_default()
        };
        if !self.state.tasks[&key.0].record.deleted {
            self.record_run(key.0, &record);
        } else if self.state.task_state(key.0).live_runs == 0 {
            self.forget_task(key.0);
        }
        record
    }

    /// Removes a live run, and the old revision of its task if no other run needs that.
    pub(super) fn take_run(&mut self, key: RunKey) -> LiveRun {
        let run = LiveRun::clone(&self.state.runs[&key]);
        self.put_run(key, None);
        self.edit_task_state(key.0, |state| state.live_runs -= 1);
        if self.state.revisions.contains_key(&(key.0, run.revision))
            && !self.state.started_runs(key.0).any(|(_, other)| other.revision == run.revision)
        {
            self.put_revision(key.0, run.revision, None);
        }
        run
    }
}
