//! Changing the rows that have indexes.

use std::sync::Arc;

use imbl::OrdSet;
use quoron_proto::internal::{Attempt, LiveRun, TaskState};

use super::{RunKey, State, TaskId, replace};
use crate::definition::Definition;
use crate::time::{Micros, SECOND};

/// A task that is due within this time stays unfolded.
const REST: Micros = 10 * SECOND;

/// What the indexes hold of a task's state.
#[derive(Default)]
struct TaskEntries {
    due: Option<Micros>,
    look: Option<Micros>,
    is_failing: bool,
    is_inactive: bool,
    is_stopped: bool,
    is_held: bool,
    journal_bytes: u64,
}

impl TaskEntries {
    fn of(state: &TaskState) -> Self {
        Self {
            due: state.due_micros.filter(|_| !state.paused),
            look: state.watch.as_ref().map(|watch| watch.look_micros),
            is_failing: state.is_failing,
            is_inactive: state.inactive,
            is_stopped: state.paused || state.held_by_run != 0,
            is_held: state.held_by_run != 0,
            journal_bytes: state.journal_bytes,
        }
    }
}

/// What they hold of a run.
#[derive(Default)]
struct RunEntries {
    is_started: bool,
    /// The attempt, as far as it is booked.
    booking: Option<Attempt>,
}

impl RunEntries {
    fn of(run: &LiveRun) -> Self {
        let booking = run.attempt.as_ref().map(|attempt| Attempt {
            fence: attempt.fence,
            agent: attempt.agent.clone(),
            agent_claim: attempt.agent_claim.clone(),
            pool_claim: attempt.pool_claim.clone(),
            exempt: attempt.exempt,
            ..Attempt::default()
        });
        Self { is_started: run.started, booking }
    }
}

fn move_entry<T: Ord + Clone>(set: &mut OrdSet<T>, old: Option<T>, new: Option<T>) {
    if old != new {
        old.and_then(|old| set.remove(&old));
        new.and_then(|new| set.insert(new));
    }
}

/// The setters keep the indexes true. Leader and followers both go through them, and their
/// results do not depend on the order in which a batch's rows arrive.
impl State {
    pub(crate) fn set_task(&mut self, id: TaskId, new: Option<Arc<Definition>>) {
        if let Some(old) = replace(&mut self.tasks, id, new.clone()) {
            let index = if old.deleted { &mut self.leaving } else { &mut self.names };
            if index.get(old.name()) == Some(&id) {
                index.remove(old.name());
            }
            label_entries(id, &old).for_each(|entry| drop(self.labelled.remove(&entry)));
            for edge in old.parents() {
                if self
                    .followers
                    .get_mut(&edge.task)
                    .is_some_and(|children| children.remove(&id).is_some() && children.is_empty())
                {
                    self.followers.remove(&edge.task);
                }
            }
        }
        if let Some(new) = new {
            let index = if new.deleted { &mut self.leaving } else { &mut self.names };
            index.insert(new.name.clone(), id);
            self.labelled.extend(label_entries(id, &new));
            for (place, edge) in new.parents().iter().enumerate() {
                self.followers.entry(edge.task.clone()).or_default().insert(id, place);
            }
        }
    }

    /// Lets a task that has nothing to do for a while take little memory.
    pub(crate) fn fold_if_resting(&mut self, id: TaskId, now: Micros) {
        let rests =
            |state: &Arc<TaskState>| state.live_runs == 0 && state.due_micros.is_none_or(|due| due > now + REST);
        if self.task_states.get(&id).is_some_and(rests)
            && self.tasks[&id].is_unfolded()
            && let Some(task) = self.tasks.get_mut(&id)
        {
            task.fold();
        }
    }

    pub(crate) fn set_task_state(&mut self, id: TaskId, state: Option<Arc<TaskState>>) {
        let new = state.as_deref().map_or_default(TaskEntries::of);
        let old = replace(&mut self.task_states, id, state);
        self.index_task(id, old.as_deref().map_or_default(TaskEntries::of), new);
    }

    /// Copies the row only if a snapshot shares it.
    pub(crate) fn edit_task_state<T>(&mut self, id: TaskId, edit: impl FnOnce(&mut TaskState) -> T) -> T {
        let state = Arc::make_mut(self.task_states.get_mut(&id).expect("each task has a state"));
        let (old, value, new) = (TaskEntries::of(state), edit(state), TaskEntries::of(state));
        self.index_task(id, old, new);
        value
    }

    fn index_task(&mut self, id: TaskId, old: TaskEntries, new: TaskEntries) {
        move_entry(&mut self.due, old.due.zip(Some(id)), new.due.zip(Some(id)));
        move_entry(&mut self.watches, old.look.zip(Some(id)), new.look.zip(Some(id)));
        move_entry(&mut self.failing, old.is_failing.then_some(id), new.is_failing.then_some(id));
        move_entry(&mut self.inactive, old.is_inactive.then_some(id), new.is_inactive.then_some(id));
        move_entry(&mut self.stopped, old.is_stopped.then_some(id), new.is_stopped.then_some(id));
        self.held_tasks = self.held_tasks + u64::from(new.is_held) - u64::from(old.is_held);
        self.journal_bytes = self.journal_bytes + new.journal_bytes - old.journal_bytes;
    }

    /// Returns the row that it replaces.
    pub(crate) fn set_run(&mut self, key: RunKey, run: Option<Arc<LiveRun>>) -> Option<Arc<LiveRun>> {
        let old = replace(&mut self.runs, key, run.clone());
        self.index_run(key, old.as_deref().map_or_default(RunEntries::of), run.as_deref());
        old
    }

    pub(crate) fn edit_run<T>(&mut self, key: RunKey, edit: impl FnOnce(&mut LiveRun) -> T) -> T {
        let row = self.runs.get_mut(&key).expect("only a live run is edited");
        let (old, value, new) = (RunEntries::of(row), edit(Arc::make_mut(row)), row.clone());
        self.index_run(key, old, Some(&new));
        value
    }

    fn index_run(&mut self, key: RunKey, old: RunEntries, new: Option<&LiveRun>) {
        move_entry(&mut self.started, old.is_started.then_some(key), new.filter(|run| run.started).map(|_| key));
        let attempt = new.and_then(|run| run.attempt.as_ref());
        if old.booking.as_ref().map(|booking| booking.fence) == attempt.map(|attempt| attempt.fence) {
            return;
        }
        if let Some(attempt) = &old.booking {
            self.attempts.remove(&attempt.fence);
            self.book(attempt, false);
        }
        if let Some(attempt) = attempt {
            self.attempts.insert(attempt.fence, key);
            self.book(attempt, true);
        }
    }
}

fn label_entries(id: TaskId, task: &Definition) -> impl Iterator<Item = (u64, Arc<str>, TaskId)> {
    task.label_hashes.iter().map(move |hash| (*hash, task.name.clone(), id))
}
