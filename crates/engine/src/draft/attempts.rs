//! One attempt at a run: its start, its steps, and what follows when a step does not succeed.

use quoron_proto::agent::Profile;
use quoron_proto::internal::{Attempt, Cleanup, LiveRun};
use quoron_proto::v1::{Changes, DropReason, EventKind, OnLost, RunState, StepResult, StepState};

use super::Draft;
use super::resources::add_usage;
use crate::limits::MAX_RESUMES;
use crate::policy::{Policy, is_process};
use crate::state::{Claim, Live, RunKey};
use crate::time::{MINUTE, Micros, SECOND, proto_length, span, stamp};

const LONGEST_CLEANUP_WAIT: i64 = MINUTE;

impl Draft {
    /// Gives a run, or the clean-up after its step, to an agent under a new fence.
    pub(crate) fn begin_attempt(
        &mut self,
        key: RunKey,
        agent: &Profile,
        claim: &Claim,
        bound: bool,
        random_id: String,
    ) {
        let run = &self.state.runs[&key];
        if !run.started && !run.requested && !run.is_repeat() && self.state.tasks[&key.0].task().repeat > 0 {
            // A descendant needed this run first, and a repeat of the cycle before would now be out of order.
            self.drop_waiting_fires(key.0, DropReason::Coalesced, Live::is_repeat);
        }
        self.edit_meta().last_fence += 1;
        let length = self.state.task_state(key.0).learned.map(|usage| usage.length_micros);
        let attempt = Attempt {
            fence: self.state.meta.last_fence,
            agent: agent.name.clone(),
            host: agent.host.clone(),
            instance: agent.instance.clone(),
            session: agent.session.clone(),
            bound,
            step_start_micros: self.now,
            agent_claim: claim.agent.clone(),
            pool_claim: claim.pools.clone(),
            exempt: self.state.definition_of(key).task().exempt,
            expected_end_micros: length.map(|length| self.now + length),
        };
        let (revision, now) = (self.state.definition_of(key).revision, self.now);
        let (received, unprocessed) = (self.state.graph_state(key.0).received, self.state.unprocessed(key.0));
        self.edit_run(key, |run| {
            // A retry by hand may go on from a late step, which has not seen what came in since.
            if !run.started && run.next_step == 1 {
                (run.seen, run.run_mut().parent_changes) = (received, unprocessed.changes);
            }
            (run.attempt, run.retry_micros, run.revision, run.started) = (Some(attempt), None, revision, true);
            run.run_mut().set_state(RunState::Running);
            if run.cleanup.is_some() {
                return;
            }
            if run.run_id.is_empty() {
                run.run_id = random_id;
            }
            if run.files_step != 0 && run.files_host != agent.host {
                go_back_to(run, run.files_step);
            }
            let record = run.run_mut();
            record.start_time.get_or_insert(stamp(now));
            record.agent.clone_from(&agent.name);
            record.attempts += 1;
        });
        self.edit_task_state(key.0, |state| state.last_started_number = key.1);
        let run = self.state.runs[&key].clone();
        if run.cleanup.is_none() {
            self.note_task_event(EventKind::RunStarted, key.0, Some(run.run()));
        }
    }

    /// Takes the result of the step that a run is at. A planned stop of the agent is not `blamed` on the run.
    pub(crate) fn end_step(&mut self, key: RunKey, mut result: StepResult, blamed: bool) {
        let (run, definition) = (self.state.runs[&key].clone(), self.state.definition_of(key).clone());
        let (Some(attempt), task) = (&run.attempt, definition.task()) else { return };
        let step = &task.steps[run.next_step as usize - 1];
        (result.step, result.attempt, result.fence) = (run.next_step, run.run().attempts, attempt.fence);
        (result.agent, result.cleanup) = (attempt.agent.clone(), run.cleanup.is_some());
        if let Some(cleanup) = &run.cleanup {
            return self.end_cleanup(key, cleanup.clone(), result, !step.on_stop.is_empty());
        }

        let (state, began) = (result.state(), result.start_time.is_some());
        let message = format!("step {}: {}", result.step, result.error);
        if began {
            self.edit_run(key, |run| {
                add_changes(run, &result, task.changes());
                add_usage(run, &result, state == StepState::Succeeded);
            });
        }
        self.record_step(key, result);
        if state == StepState::Succeeded {
            let now = self.now;
            self.edit_run(key, |run| {
                if run.files_step == 0 && is_process(step) && !task.portable {
                    (run.files_step, run.files_host) = (run.next_step, attempt.host.clone());
                }
                run.next_step += 1;
                clock_step(run, now);
            });
            if run.next_step as usize == task.steps.len() {
                self.finish(key, RunState::Succeeded, String::new());
            }
            return;
        }
        let cleanup = Cleanup { step_state: state.into(), message, blamed, host: attempt.host.clone(), failures: 0 };
        // An agent that reports a timeout or a cancel has stopped the statement itself.
        let left_something = match state {
            StepState::Lost => !step.on_stop.is_empty() || !step.sql.is_empty(),
            StepState::Cancelled | StepState::TimedOut => !step.on_stop.is_empty(),
            _ => false,
        };
        let now = self.now;
        self.edit_run(key, |run| {
            take_back(run, now);
            run.timed_out = state == StepState::TimedOut;
        });
        if began && left_something {
            self.edit_run(key, |run| run.cleanup = Some(cleanup));
        } else {
            self.go_on_after(key, cleanup);
        }
    }

    /// Ends an attempt whose agent will not report it, once its processes are certain to have stopped.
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

    /// Takes back an attempt that its agent has not begun. Nothing was interrupted, so `on_lost` has no say.
    pub(crate) fn withdraw_attempt(&mut self, key: RunKey) {
        let now = self.now;
        self.edit_run(key, |run| {
            take_back(run, now);
            run.run_mut().attempts -= u32::from(run.cleanup.is_none());
        });
    }

    fn end_cleanup(&mut self, key: RunKey, mut cleanup: Cleanup, result: StepResult, has_script: bool) {
        let succeeded = result.state() == StepState::Succeeded;
        if cleanup.failures > 0 {
            // It may fail for days, and the record must not grow meanwhile.
            self.edit_run(key, |run| run.run_mut().steps = vec![result]);
        } else if has_script || !succeeded {
            self.record_step(key, result);
        }
        let now = self.now;
        self.edit_run(key, |run| {
            take_back(run, now);
            run.cleanup = None;
            if !succeeded {
                run.retry_micros = Some(now + (SECOND << cleanup.failures.min(16)).min(LONGEST_CLEANUP_WAIT));
                cleanup.failures += 1;
                run.cleanup = Some(cleanup.clone());
            }
        });
        if succeeded {
            self.go_on_after(key, cleanup);
        }
    }

    /// Decides what becomes of a run whose step did not succeed, and has left nothing running.
    fn go_on_after(&mut self, key: RunKey, step: Cleanup) {
        let (run, definition) = (self.state.runs[&key].clone(), self.state.definition_of(key).clone());
        let task = definition.task();
        if let Some(stop) = &run.stop {
            self.finish(key, stop.state(), stop.message.clone());
        } else if step.step_state() == StepState::Lost {
            let losses = run.losses + u32::from(step.blamed);
            self.edit_run(key, |run| run.losses = losses);
            if task.on_lost() == OnLost::Fail {
                self.finish(key, RunState::Failed, step.message);
            } else if losses > MAX_RESUMES {
                self.finish(key, RunState::Failed, format!("it lost its agent {losses} times"));
            } else if task.on_lost() == OnLost::Restart {
                self.edit_run(key, |run| go_back_to(run, 1));
            }
        } else if run.failures < task.retries {
            let due = self.now + task.retry_wait(run.failures + 1);
            self.edit_run(key, |run| (run.failures, run.retry_micros) = (run.failures + 1, Some(due)));
        } else {
            self.finish(key, RunState::Failed, step.message);
        }
    }
}

fn add_changes(run: &mut LiveRun, result: &StepResult, reading: Changes) {
    // A step that did not succeed may have changed more than it counted.
    let is_unknown =
        reading != Changes::Reported && (result.changes.is_none() || result.state() != StepState::Succeeded);
    let (count, record) = (result.changes.unwrap_or(0), run.run_mut());
    record.changes = record.changes.saturating_add(count);
    record.changes_unknown |= is_unknown;
    if count > 0 || is_unknown {
        let unsent = run.unsent.get_or_insert_default();
        (unsent.changes, unsent.uncounted) =
            (unsent.changes.saturating_add(count), unsent.uncounted | u64::from(is_unknown));
    }
}

/// Adds the time of the step that an agent has to the run's duration. The next step begins now.
pub(super) fn clock_step(run: &mut LiveRun, now: Micros) {
    let Some(attempt) = &mut run.attempt else { return };
    let length = (now - std::mem::replace(&mut attempt.step_start_micros, now)).max(0);
    let record = run.run_mut();
    record.duration = proto_length(span(record.duration).saturating_add(length));
}

fn take_back(run: &mut LiveRun, now: Micros) {
    clock_step(run, now);
    run.attempt = None;
    run.run_mut().set_state(RunState::Queued);
}

pub(super) fn go_back_to(run: &mut LiveRun, step: u32) {
    (run.next_step, run.files_step) = (step, 0);
    run.usage.take_if(|_| step == 1);
    run.files_host.clear();
}
