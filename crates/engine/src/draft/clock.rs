//! What happens when the wall clock or the zone data cannot be taken at its word.
//!
//! A clock that steps back needs nothing: stored fires lie ahead of it, and repeat nothing. One that
//! leaps ahead looks like an outage, and is treated as one. Only if it then returns into the very
//! stretch that it skipped is the leap taken for false, and undone.

use quoron_proto::internal::Leap;
use quoron_proto::v1::DropReason;

use super::Draft;
use crate::state::{Live, TaskId};
use crate::time::{HOUR, MINUTE, Micros};

/// A smaller jump ahead is not undone: its tasks are quiet for less than this.
pub(crate) const LEAP: Micros = HOUR;
const MAX_LEAPS: usize = 16;
/// No change of a zone's rules moves a fire by more.
const ZONE_SHIFT: Micros = 3 * HOUR;

impl Draft {
    pub(crate) fn note_leap(&mut self, from: Micros) {
        // Fires have really been taken after `from` if that is not exact, or if an earlier leader's clock was ahead.
        let taken = self.state.task_states.values().map(|state| state.taken_micros);
        let from = taken.filter(|taken| *taken < from + LEAP).fold(from, Micros::max);
        let leap = Leap { from_micros: from, to_micros: self.now };
        let leaps = &mut self.edit_meta().leaps;
        leaps.push(leap);
        if leaps.len() > MAX_LEAPS {
            leaps.remove(0);
        }
    }

    /// Lets the next leader tell where an outage began.
    pub(crate) fn note_time(&mut self) {
        if (self.now - self.state.meta.clock_micros).abs() >= MINUTE {
            self.edit_meta().clock_micros = self.now;
        }
    }

    pub(crate) fn undo_false_leap(&mut self) {
        let now = self.now;
        let returned_into = |leap: &Leap| (leap.from_micros - LEAP..leap.to_micros - LEAP).contains(&now);
        let Some(place) = self.state.meta.leaps.iter().position(returned_into) else { return };
        // Fires up to the leap's start really happened, even if the clock came back a little short of it.
        let trusted = now.max(self.state.meta.leaps[place].from_micros);
        self.edit_meta().leaps.truncate(place);
        self.hasten_notices();
        // Those of deleted tasks too, whose successors wait for them.
        for key in self.state.started.clone() {
            if self.state.runs[&key].retry_micros.is_some() {
                self.edit_run(key, |run| run.retry_micros = None);
            }
        }
        for id in self.all_tasks() {
            if self.state.task_state(id).watch.is_some() {
                self.watch_anew(id, trusted, None);
            }
            self.drop_waiting_fires(id, DropReason::Clock, |run| run.scheduled() > trusted);
            self.void_future_results(id, trusted);
            let state = self.state.task_state(id);
            if state.taken_micros > trusted {
                self.reschedule(id, |state| state.taken_micros = trusted);
            }
            if self.state.task_state(id).last_success_micros > Some(trusted) {
                self.edit_task_state(id, |state| {
                    state.last_success_micros = state.success_before_leap_micros.filter(|time| *time <= trusted);
                });
            }
        }
    }

    fn void_future_results(&mut self, id: TaskId, trusted: Micros) {
        let future = self.state.unused_results(id).filter(|(_, outcome)| outcome.scheduled_micros > Some(trusted));
        for parent in future.map(|(parent, _)| parent).collect::<Vec<_>>() {
            self.put_outcome(id, parent, None);
        }
        if self.state.graph_state(id).own_fire_micros > Some(trusted) {
            self.drop_own_fire(id, DropReason::Clock);
        }
        if self.state.graph_state(id).newest_micros > Some(trusted) {
            let times = self.state.unused_results(id).map(|(_, outcome)| outcome.scheduled_micros);
            let newest = times.chain([self.state.graph_state(id).own_fire_micros]).max().flatten();
            self.edit_graph_state(id, |graph| (graph.newest_micros, graph.paired_micros) = (newest, None));
        }
        if self.state.task_state(id).last_outcome.as_deref().is_some_and(|last| last.scheduled_micros > Some(trusted)) {
            self.edit_task_state(id, |state| state.last_outcome.get_or_insert_default().scheduled_micros = None);
        }
        // A run that is under way goes on, but as if by hand: its children get its changes and no result.
        let running = self.state.started_runs(id).filter(|(_, run)| run.scheduled() > trusted);
        for key in running.map(|(key, _)| key).collect::<Vec<_>>() {
            self.edit_run(key, |run| (run.requested, run.repeats_left) = (true, 0));
        }
    }

    /// Computes a stored fire again, as it came from other zone data than this leader has.
    pub(crate) fn adopt_zone_data(&mut self, id: TaskId) {
        let (definition, state) = (&self.state.tasks[&id], self.state.task_state(id));
        let Some(due) = state.due_micros else { return };
        // Starting at the last fire could find that same fire again, an hour later.
        let fresh = definition.due_after(state.taken_micros.max(due - definition.offset() - ZONE_SHIFT));
        if fresh != Some(due) {
            self.edit_task_state(id, |state| state.due_micros = fresh);
        }
        self.state.fold_if_resting(id, self.now);
    }

    fn all_tasks(&self) -> Vec<TaskId> {
        self.state.names.values().copied().collect()
    }
}
