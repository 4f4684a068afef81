//! How a run leaves the live state.

use std::sync::Arc;

use prost::Message;
use quoron_proto::internal::{Ending, LiveRun};
use quoron_proto::v1::{Run, RunState, Task};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Draft;
use super::attempts::clock_step;
use crate::state::{Live, RunKey};
use crate::time::stamp;

/// Tells whether the steps before `next_step` are still the same.
pub(super) fn finished_steps_hash(task: &Task, next_step: u32) -> u64 {
    let finished = task.steps.iter().take(next_step as usize - 1);
    finished.fold(0, |hash, step| xxh3_64_with_seed(&step.encode_to_vec(), hash))
}

impl Draft {
    /// Ends a run in this state: at once if nothing of it can be running, or else when that has stopped.
    pub(super) fn stop_run(&mut self, key: RunKey, state: RunState, why: &str) {
        let run = &self.state.runs[&key];
        if !run.may_be_running() {
            self.finish(key, state, why.to_owned());
        } else if run.stop.is_none() {
            self.edit_run(key, |run| run.stop = Some(Ending { state: state.into(), message: why.to_owned() }));
            if self.state.runs[&key].wants_stop() {
                self.order_stop(key);
            }
        }
    }

    pub(super) fn order_stop(&mut self, key: RunKey) {
        self.stops.extend(self.state.runs[&key].attempt.as_ref().map(|attempt| (attempt.agent.clone(), attempt.fence)));
    }

    /// Moves a run to the journal, and returns its record.
    pub(crate) fn finish(&mut self, key: RunKey, state: RunState, message: String) -> Run {
        let definition = self.state.definition_of(key).clone();
        let mut live = self.take_run(key);
        clock_step(&mut live, self.now);
        if state == RunState::Uncertain {
            live.unsent.get_or_insert_default().uncounted = 1;
        }
        let (end_time, omitted_steps) = (Some(stamp(self.now)), live.older_results);
        let record = Run { state: state.into(), end_time, message, omitted_steps, ..live.run().clone() };
        let mut ended = LiveRun { record: Some(record), run_id: live.run_id.clone(), ..LiveRun::default() };
        if state != RunState::Succeeded {
            // What `retry` needs.
            ended = LiveRun {
                next_step: live.next_step,
                timed_out: live.timed_out,
                may_use_dedicated: live.may_use_dedicated,
                files_step: live.files_step,
                files_host: live.files_host.clone(),
                finished_steps_hash: finished_steps_hash(definition.task(), live.next_step),
                seen: live.seen,
                ..ended
            };
        }
        let is_deleted = self.state.tasks[&key.0].deleted;
        if !is_deleted {
            self.record_run(key.0, &ended);
            self.notify_of_run(key.0, ended.run(), live.timed_out);
            if state == RunState::Failed && self.state.tasks[&key.0].task().hold_on_failure {
                self.edit_task_state(key.0, |state| state.held_by_run = key.1);
            }
            if let Some(usage) = live.usage.filter(|_| state == RunState::Succeeded && !live.reopened) {
                self.learn(key.0, usage);
            }
        }
        self.pass_on(key, &live, ended.run());
        if is_deleted && self.state.task_state(key.0).live_runs == 0 {
            self.forget_task(key.0);
        }
        ended.record.unwrap_or_default()
    }

    /// Removes a live run, and the old revision of its task if no other run needs that.
    pub(super) fn take_run(&mut self, key: RunKey) -> LiveRun {
        let run = Arc::unwrap_or_clone(self.put_run(key, None).expect("only a live run is taken"));
        self.edit_task_state(key.0, |state| state.live_runs -= 1);
        if self.state.revisions.contains_key(&(key.0, run.revision)) && !self.state.keeps_to(key.0, run.revision) {
            self.put_revision(key.0, run.revision, None);
        }
        run
    }
}
