//! Watching for cycles that are not done in time. The watch has its own timer, so it also notices a run that never came.

use quoron_proto::internal::Watch;
use quoron_proto::v1::Trigger;

use super::Draft;
use crate::state::{Deadline, TaskId};
use crate::time::{Micros, SECOND, local_words};

/// How often the finish is predicted between a cycle's fire and its deadline.
const LOOKS: Micros = 10;

impl Draft {
    pub(super) fn note_deadline_edit(&mut self, id: TaskId) {
        if !self.state.watches.is_empty()
            || !self.state.tasks[&id].task().deadline.is_empty()
            || self.state.has_edges(id)
        {
            self.retimed.insert(id);
        }
    }

    /// Once a request's tasks are all stored, for them and those below. A cycle that is under way stays watched.
    pub(super) fn rearm_deadlines(&mut self) {
        let mut edited: Vec<TaskId> = std::mem::take(&mut self.retimed).into_iter().collect();
        edited.retain(|id| self.state.tasks.get(id).is_some_and(|task| !task.deleted));
        for id in self.state.with_descendants(&edited, |_| true) {
            let old = self.state.task_state(id).watch.as_deref().copied();
            if old.is_some() || !self.state.tasks[&id].peek().deadline.is_empty() {
                self.watch_anew(id, old.map_or(self.now, |old| self.now.min(old.cycle_micros - 1)), old);
            }
        }
    }

    /// Finding the cycle walks all ancestors, so it is left to the looks, which are spread over rounds.
    pub(super) fn watch_anew(&mut self, id: TaskId, after: Micros, old: Option<Watch>) {
        let watch = Watch { cycle_micros: after + 1, look_micros: self.now, is_stale: true, ..old.unwrap_or_default() };
        self.edit_task_state(id, |state| state.watch = Some(Box::new(watch)));
    }

    fn watch_after(&mut self, id: TaskId, time: Micros, old: Option<Watch>) {
        let deadline =
            Deadline::parse(&self.state.tasks[&id].task().deadline).filter(|_| !self.state.task_state(id).inactive);
        let watch = deadline.and_then(|deadline| {
            let (cycle_micros, length_micros) = self.state.next_cycle(id, time)?;
            let deadline_micros = deadline.of_cycle(cycle_micros, &self.state.zone(id))?;
            let warned = old.is_some_and(|old| old.warned && old.deadline_micros == deadline_micros);
            Some(Box::new(Watch {
                cycle_micros,
                length_micros,
                deadline_micros,
                look_micros: cycle_micros,
                warned,
                is_stale: false,
            }))
        });
        self.edit_task_state(id, |state| state.watch = watch);
    }

    pub(crate) fn look_at_deadline(&mut self, id: TaskId) {
        let state = self.state.task_state(id);
        let Some(watch) = state.watch.as_deref().copied() else { return };
        if watch.is_stale {
            return self.watch_after(id, watch.cycle_micros - 1, Some(watch));
        }
        let window = watch.deadline_micros - watch.cycle_micros;
        let last = state.last_outcome.as_deref().filter(|last| !last.failed).and_then(|last| last.scheduled_micros);
        let is_done = last.max(state.last_success_micros) >= Some(watch.cycle_micros);
        let (name, zone) = (self.state.tasks[&id].name().to_owned(), self.state.zone(id));
        let due = local_words(watch.deadline_micros, &zone);
        if is_done || self.now >= watch.deadline_micros {
            if !is_done {
                let why =
                    self.state.clone().scoped(&self.state.tasks[&id].record().author_prefix).explain_now(id).join(" ");
                self.raise(id, Trigger::Deadline, 0, format!("{name} is not done by its deadline, {due}. {why}"));
            }
            // After an outage, one alarm stands for all the cycles that it covered.
            return self.watch_after(id, watch.cycle_micros.max(self.now - window), None);
        }
        let finish = self.state.expected_finish(id, (watch.cycle_micros, watch.length_micros), self.now);
        let warns = !watch.warned && finish > watch.deadline_micros;
        if warns {
            let message =
                format!("{name} is expected to end at {}, after its deadline, {due}.", local_words(finish, &zone));
            self.raise(id, Trigger::DeadlineAtRisk, 0, message);
        }
        let look_micros = watch.deadline_micros.min(self.now + (window / LOOKS).max(SECOND));
        self.edit_task_state(id, |state| {
            state.watch = Some(Box::new(Watch { look_micros, warned: watch.warned || warns, ..watch }))
        });
    }
}
