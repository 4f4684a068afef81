//! From what has happened to tasks, to the runs that are ready for an agent.

use std::cmp::Reverse;
use std::mem::take;

use super::Engine;
use super::queue::{Rank, Stage};
use crate::state::{Live, Needs, RunKey, TaskId};
use crate::time::Micros;

impl Engine {
    /// Goes on until nothing more follows, as one skipped run can release the next.
    pub(super) fn refresh_queue(&mut self) {
        if take(&mut self.draft.capacity_changed) {
            self.touch_live_tasks();
        }
        while !self.draft.touched.is_empty() {
            let mut tasks = take(&mut self.draft.touched);
            for id in tasks.iter().copied() {
                let wakeup = [self.draft.drop_late_fires(id), self.end_retry_waits(id)].into_iter().flatten().min();
                self.wakeups.set(id, wakeup);
            }
            let affected = self.graph.update(&mut self.draft, &tasks);
            tasks.extend(affected);
            for id in tasks {
                let place = self.next_for_an_agent(id).and_then(|key| self.place(key));
                self.queue.set(id, place);
            }
        }
    }

    pub(super) fn touch_live_tasks(&mut self) {
        self.draft.touched.extend(self.draft.state.live_tasks());
    }

    /// Returns when the next of the task's retries is due.
    fn end_retry_waits(&mut self, id: TaskId) -> Option<Micros> {
        let waits = self.state().started_runs(id).filter_map(|(key, run)| Some((run.retry_micros?, key)));
        let (due, later): (Vec<_>, Vec<_>) = waits.partition(|(time, _)| *time <= self.now.wall);
        due.into_iter().for_each(|(_, key)| self.draft.edit_run(key, |run| run.retry_micros = None));
        later.into_iter().map(|(time, _)| time).min()
    }

    fn next_for_an_agent(&mut self, id: TaskId) -> Option<RunKey> {
        let live_runs = self.state().task_states.get(&id)?.live_runs;
        // The hold is stored so that any reader can tell why a run waits, but only while there is a run.
        let hold = self.graph.hold(self.state(), id).filter(|_| live_runs > 0);
        if hold != self.state().graph_state(id).hold {
            self.draft.edit_graph_state(id, |graph| graph.hold = hold);
        }
        if hold.is_some() {
            self.draft.skip_held_fires(id);
        }
        let key = self.state().next_to_start(id)?;
        let is_settled = self.state().resolved_settings().enabled && self.draft.settle_without_agent(key);
        (!is_settled).then_some(key)
    }

    /// A run that nothing could take stays out of the queue, so that nothing is kept free for it.
    fn place(&mut self, key: RunKey) -> Option<(Needs, Rank)> {
        let state = &self.draft.state;
        let (run, task, needs) = (&state.runs[&key], state.tasks[&key.0].task(), state.needs(key));
        let stage = match (&run.cleanup, state.definition_of(key).task().exempt) {
            (Some(_), _) => Stage::Cleanup,
            (None, true) => Stage::Exempt,
            (None, false) => Stage::Ordinary,
        };
        let rank = Rank {
            stage,
            priority: Reverse(task.priority),
            penalty: 0,
            is_fresh: !run.started,
            remaining_path: Reverse(self.graph.remaining_path(state, key.0, self.now.wall)),
            scheduled: run.scheduled(),
            run: key,
        };
        state.hopeless(&needs).is_none().then_some((needs, rank))
    }
}
