//! The replicated state in memory: rows, and indexes that follow from them.

mod access;
mod admission;
mod budgets;
mod codec;
mod edges;
mod forecast;
mod key;
mod lookup;
mod placement;

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use quoron_proto::internal::{AgentRecord, LiveRun, Meta, Outbox, Outcome, Receipt, Resources, TaskState, TokenRecord};
use quoron_proto::v1::Settings;

pub(crate) use budgets::{Amounts, CLUSTER, Claim};
pub use codec::{Corrupt, recovery_mark};
pub(crate) use forecast::Deadline;
pub(crate) use key::{Cold, Key, OutboxKey, RunKey, TaskId};
pub(crate) use lookup::Live;
pub(crate) use placement::{Needs, working};

use crate::definition::Definition;
use crate::time::{Micros, SECOND};

/// A task that is due within this time stays unfolded.
const REST: Micros = 10 * SECOND;

/// The maps share structure with their clones, which is what makes the leader's overlay and readers' snapshots cheap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub(crate) meta: Arc<Meta>,
    pub(crate) tasks: OrdMap<TaskId, Arc<Definition>>,
    pub(crate) task_states: OrdMap<TaskId, Arc<TaskState>>,
    pub(crate) revisions: OrdMap<(TaskId, u64), Arc<Definition>>,
    pub(crate) runs: OrdMap<RunKey, Arc<LiveRun>>,
    pub(crate) agents: OrdMap<String, Arc<AgentRecord>>,
    pub(crate) receipts: OrdMap<u64, Arc<Receipt>>,
    pub(crate) announcements: OrdMap<String, Settings>,
    pub(crate) contents: OrdSet<String>,
    pub(crate) resources: Arc<Resources>,
    /// Unused results, by child and parent.
    pub(crate) outcomes: OrdMap<(TaskId, TaskId), Outcome>,
    /// Runs that failed upstream, as they were before that.
    pub(crate) mendable: OrdMap<RunKey, Arc<LiveRun>>,
    pub(crate) tokens: OrdMap<String, Arc<TokenRecord>>,
    pub(crate) outboxes: OrdMap<OutboxKey, Arc<Outbox>>,
    pub(crate) is_recovering: bool,

    /// Not a row: the prefix to which the present caller is confined.
    pub(crate) scope: String,
    token_names: OrdMap<Vec<u8>, String>,
    pub(crate) names: OrdMap<Arc<str>, TaskId>,
    /// Each label of each task: its hash, and the task.
    labelled: OrdSet<(u64, Arc<str>, TaskId)>,
    /// Deleted tasks whose runs have not stopped yet.
    pub(crate) leaving: OrdMap<Arc<str>, TaskId>,
    pub(crate) due: OrdSet<(Micros, TaskId)>,
    /// When each deadline is next looked at.
    pub(crate) watches: OrdSet<(Micros, TaskId)>,
    pub(crate) failing: OrdSet<TaskId>,
    /// Runs that have had an attempt.
    pub(crate) started: OrdSet<RunKey>,
    /// Runs that an agent has now, by fence.
    pub(crate) attempts: OrdMap<u64, RunKey>,
    /// How many attempts each agent has.
    pub(crate) loads: OrdMap<String, u32>,
    /// How many of the attempts are exempt.
    pub(crate) exempt: u64,
    /// What attempts have claimed, by agent.
    pub(crate) used: OrdMap<String, Amounts>,
    /// By a parent's name: its children, and its place in the `after` of each.
    pub(crate) followers: OrdMap<String, OrdMap<TaskId, usize>>,
    pub(crate) journal_bytes: u64,
    /// How many tasks are held on failure.
    pub(crate) held_tasks: u64,
}

pub(crate) fn replace<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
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

    pub(crate) fn set_task_state(&mut self, id: TaskId, new: Option<Arc<TaskState>>) {
        let old = replace(&mut self.task_states, id, new.clone());
        let due = |state: Option<&TaskState>| Some((state.filter(|state| !state.paused)?.due_micros?, id));
        let bytes = |state: Option<&TaskState>| state.map_or(0, |state| state.journal_bytes);
        move_entry(&mut self.due, due(old.as_deref()), due(new.as_deref()));
        let look = |state: Option<&TaskState>| Some((state?.watch.as_ref()?.look_micros, id));
        move_entry(&mut self.watches, look(old.as_deref()), look(new.as_deref()));
        let failing = |state: Option<&TaskState>| state.filter(|state| state.is_failing).map(|_| id);
        move_entry(&mut self.failing, failing(old.as_deref()), failing(new.as_deref()));
        let held = |state: Option<&TaskState>| u64::from(state.is_some_and(|state| state.held_by_run != 0));
        self.held_tasks = self.held_tasks + held(new.as_deref()) - held(old.as_deref());
        self.journal_bytes = self.journal_bytes + bytes(new.as_deref()) - bytes(old.as_deref());
    }

    pub(crate) fn set_run(&mut self, key: RunKey, new: Option<Arc<LiveRun>>) {
        let old = replace(&mut self.runs, key, new.clone());
        let (old, new) = (old.as_deref(), new.as_deref());
        let started = |run: Option<&LiveRun>| run.filter(|run| run.started).map(|_| key);
        move_entry(&mut self.started, started(old), started(new));

        let (old, new) = (old.and_then(|run| run.attempt.as_ref()), new.and_then(|run| run.attempt.as_ref()));
        if old.map(|attempt| attempt.fence) == new.map(|attempt| attempt.fence) {
            return;
        }
        if let Some(attempt) = old {
            self.attempts.remove(&attempt.fence);
            self.book(attempt, false);
        }
        if let Some(attempt) = new {
            self.attempts.insert(attempt.fence, key);
            self.book(attempt, true);
        }
    }
}

fn label_entries(id: TaskId, task: &Definition) -> impl Iterator<Item = (u64, Arc<str>, TaskId)> {
    task.label_hashes.iter().map(move |hash| (*hash, task.name.clone(), id))
}
