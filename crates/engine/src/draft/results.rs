//! What the end of a run means for its task's children, and for its own repeats.

use std::collections::BTreeMap;

use quoron_proto::internal::{LiveRun, Outcome, RunReference, Tally};
use quoron_proto::v1::{DropReason, Overlap, Run, RunCause, RunState};

use super::Draft;
use super::fires::Fires;
use crate::limits::MAX_MENDABLE_RUNS;
use crate::refusal::listed;
use crate::state::{Live, RunKey, TaskId};
use crate::time::Micros;

fn is_failure(state: RunState) -> bool {
    matches!(state, RunState::Failed | RunState::Cancelled | RunState::UpstreamFailed)
}

impl Draft {
    /// `run` has ended as `record` says.
    pub(super) fn pass_on(&mut self, key: RunKey, run: &LiveRun, record: &Run) {
        let (id, state) = (key.0, record.state());
        self.release_followers(key, run, is_failure(state));
        if self.state.tasks[&id].deleted {
            return;
        }
        let cycle = run.cycle_micros.max(self.cycle_for_children(id, run.scheduled()));
        let scheduled_micros = (!run.requested).then_some(run.scheduled());
        let outcome = Outcome {
            number: key.1,
            failed: is_failure(state),
            scheduled_micros,
            cycle_micros: cycle,
            inherited: false,
        };
        let is_result = !matches!(state, RunState::Replaced | RunState::Uncertain);
        if is_result {
            self.note_outcome(id, outcome, state);
        }
        if let Some(seen) = run.seen.filter(|_| state == RunState::Succeeded) {
            self.edit_graph_state(id, |graph| {
                let before = graph.processed.unwrap_or_default();
                graph.processed = Some(Tally {
                    changes: before.changes.max(seen.changes),
                    uncounted: before.uncounted.max(seen.uncounted),
                });
            });
        }
        if state == RunState::UpstreamFailed {
            self.keep_mendable(key, run);
        }
        let children: Vec<_> = self.state.children(id).map(|(child, edge)| (child, edge.data != Some(false))).collect();
        for (child, has_data) in children {
            if let Some(unsent) = run.unsent.filter(|_| has_data) {
                self.edit_graph_state(child, |graph| {
                    let received = graph.received.get_or_insert_default();
                    // What no longer fits the count is still a change.
                    let overflows = received.changes.checked_add(unsent.changes).is_none();
                    received.changes = received.changes.saturating_add(unsent.changes);
                    received.uncounted += unsent.uncounted + u64::from(overflows);
                });
            }
            if run.reopened && is_result && !outcome.failed {
                self.mend(child, RunReference { task: id, number: key.1 });
            } else if is_result && !run.requested {
                self.deliver(child, id, outcome);
            }
        }
        if run.repeats_left > 0 && matches!(state, RunState::Succeeded | RunState::Failed) {
            self.repeat(id, run);
        }
    }

    /// Only a task with children needs it, and it takes several look-ups in the schedule.
    fn cycle_for_children(&self, id: TaskId, time: Micros) -> Micros {
        if self.state.children(id).next().is_some() { self.state.tasks[&id].interval_after(time) } else { 0 }
    }

    fn note_outcome(&mut self, id: TaskId, outcome: Outcome, run_state: RunState) {
        self.edit_task_state(id, |state| {
            let last = state.last_outcome.as_deref().copied().unwrap_or_default();
            // The retry of an old run is not the task's newest word, and a run by hand belongs to no cycle.
            if outcome.number >= last.number {
                let timed = if outcome.scheduled_micros.is_some() { outcome } else { last };
                state.last_outcome =
                    Some(Box::new(Outcome { number: outcome.number, failed: outcome.failed, ..timed }));
                state.set_last_state(run_state);
            }
        });
    }

    fn deliver(&mut self, child: TaskId, parent: TaskId, outcome: Outcome) {
        let is_older =
            self.state.unused(child, parent).is_some_and(|held| held.scheduled_micros > outcome.scheduled_micros);
        if !is_older && !self.state.task_state(child).inactive {
            self.put_outcome(child, parent, Some(outcome));
            self.note_arrival(child, outcome.scheduled_micros.unwrap_or_default(), outcome.cycle_micros);
        }
    }

    /// To its children, each fire of a task that is held on failure is that failure again.
    pub(super) fn drop_while_held(&mut self, id: TaskId, fires: Fires, cycle: Micros) {
        self.record_drop(id, None, fires.dropped(DropReason::Held));
        let outcome = Outcome {
            number: self.state.task_state(id).held_by_run,
            failed: true,
            scheduled_micros: Some(fires.last),
            cycle_micros: cycle.max(self.cycle_for_children(id, fires.last)),
            inherited: false,
        };
        let children: Vec<TaskId> = self.state.children(id).map(|(child, _)| child).collect();
        children.into_iter().for_each(|child| self.deliver(child, id, outcome));
    }

    pub(super) fn release_followers(&mut self, key: RunKey, run: &LiveRun, failed: bool) {
        for follower in &run.followers {
            let RunReference { task, number } = follower.run.unwrap_or_default();
            if self.state.runs.get(&(task, number)).is_some_and(|run| run.awaited > 0) {
                self.edit_run((task, number), |run| {
                    run.awaited -= 1;
                    run.blamed.extend(
                        (failed && !follower.ignores_failure).then_some(RunReference { task: key.0, number: key.1 }),
                    );
                });
            }
            // Someone has made up for a failure that the child has yet to use.
            if let Some(unused) = self.state.unused(task, key.0).filter(|unused| unused.failed && !failed) {
                self.put_outcome(task, key.0, Some(Outcome { failed: false, ..*unused }));
            }
        }
    }

    /// Remembers a run that failed upstream, so that it can run after all.
    fn keep_mendable(&mut self, key: RunKey, run: &LiveRun) {
        let kept: Vec<(RunKey, bool)> =
            self.state.mendable(key.0).map(|(other, old)| (other, old.blamed == run.blamed)).collect();
        let surplus = (kept.len() + 1).saturating_sub(MAX_MENDABLE_RUNS);
        // While a parent is held, one failure is to blame for many cycles, and only the last is made up.
        for (place, (other, same_blame)) in kept.into_iter().enumerate() {
            if place < surplus || same_blame {
                self.put_mendable(other, None);
            }
        }
        self.put_mendable(key, Some(LiveRun { followers: Vec::new(), ..run.clone() }));
    }

    /// A parent's run that had failed has succeeded after all.
    fn mend(&mut self, child: TaskId, mended: RunReference) {
        if let Some(unused) = self.state.unused(child, mended.task).filter(|unused| unused.number == mended.number) {
            self.put_outcome(child, mended.task, Some(Outcome { failed: false, ..*unused }));
        }
        let waiting = self.state.live_runs(child).filter(|(_, run)| run.blamed.contains(&mended));
        for key in waiting.map(|(key, _)| key).collect::<Vec<_>>() {
            self.edit_run(key, |run| run.blamed.retain(|blamed| *blamed != mended));
        }
        let failed = self.state.mendable(child).filter(|(_, run)| run.blamed.contains(&mended));
        for (key, mut run) in failed.map(|(key, run)| (key, run.clone())).collect::<Vec<_>>() {
            run.blamed.retain(|blamed| *blamed != mended);
            if !run.blamed.is_empty() {
                self.put_mendable(key, Some(run));
            } else if self.state.task_state(child).inactive {
                self.put_mendable(key, None);
            } else {
                self.reopen(key, run);
            }
        }
    }

    fn repeat(&mut self, id: TaskId, run: &LiveRun) {
        let state = self.state.task_state(id);
        let left = run.repeats_left.min(self.state.tasks[&id].task().repeat);
        if left > 0 && !state.inactive && state.held_by_run == 0 {
            let key = self.enqueue(id, RunCause::Repeat, run.scheduled(), BTreeMap::new());
            self.edit_run(key, |repeat| (repeat.repeats_left, repeat.cycle_micros) = (left - 1, run.cycle_micros));
        }
    }

    /// Ends a run whose turn has come if it needs no agent to be settled. Returns whether it did.
    pub(crate) fn settle_without_agent(&mut self, key: RunKey) -> bool {
        let run = self.state.runs[&key].clone();
        if run.started {
            return false;
        }
        let task = self.state.tasks[&key.0].task();
        if !run.blamed.is_empty() {
            let name =
                |blamed: &RunReference| self.state.tasks.get(&blamed.task).map_or("a deleted task", |task| task.name());
            let runs: Vec<String> =
                run.blamed.iter().map(|blamed| format!("{}.{}", name(blamed), blamed.number)).collect();
            let message = format!("{} did not succeed", listed(runs.iter().map(String::as_str), ", "));
            self.finish(key, RunState::UpstreamFailed, message);
        } else if run.may_skip && task.if_changed && self.state.unprocessed(key.0) == Tally::default() {
            self.finish(key, RunState::Skipped, "no parent changed any data".to_owned());
        } else {
            return false;
        }
        true
    }

    /// Under `skip`, a task whose descendants hold it is as busy as one that runs.
    pub(crate) fn skip_held_fires(&mut self, id: TaskId) {
        if self.state.tasks[&id].task().overlap() == Overlap::Skip {
            let is_held =
                |run: &LiveRun| run.is_waiting_fire() && run.is_on_time() && self.state.is_held_by_descendants(id, run);
            let held: Vec<RunKey> =
                self.state.live_runs(id).filter(|(_, run)| is_held(run)).map(|(key, _)| key).collect();
            held.into_iter().for_each(|key| self.drop_fire(key, DropReason::Overlap));
        }
    }
}
