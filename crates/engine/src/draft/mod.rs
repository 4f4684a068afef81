//! The leader's overlay on committed state. Each module adds the rules of one concern.

mod access;
mod agents;
mod apply;
mod attempts;
mod branches;
mod clock;
mod counters;
mod deadlines;
mod endings;
mod fires;
mod history;
mod journal;
mod links;
mod notices;
mod pairing;
mod recovery;
mod requests;
mod reruns;
mod resources;
mod results;
mod sessions;
mod settings;
mod tasks;
mod truncation;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use quoron_proto::internal::change::Action;
use quoron_proto::internal::{AgentRecord, Change, GraphState, LiveRun, Meta, Outcome, Receipt, TaskState};
use quoron_proto::v1::{AuditEntry, Event, EventKind};

pub(crate) use clock::LEAP;
pub(crate) use notices::next_notice;

use crate::definition::Definition;
use crate::state::{Key, OutboxKey, RunKey, State, TaskId, replace};
use crate::time::Micros;

/// A state being changed. Every request checks first and changes afterwards, so a refusal leaves no trace.
#[derive(Default)]
pub struct Draft {
    pub(crate) state: State,
    pub(crate) now: Micros,
    /// Rows are encoded once per batch, however often they changed.
    dirty: BTreeSet<Key>,
    cold: Vec<Change>,
    /// Tasks that may now be able to start a run, or no longer.
    pub(crate) touched: BTreeSet<TaskId>,
    /// Attempts to be told to stop: the agent's name and the fence.
    pub(crate) stops: Vec<(String, u64)>,
    /// Agents or pools have changed, so any waiting run may have become possible or impossible.
    pub(crate) capacity_changed: bool,
    /// Tasks with edges that the present request has edited, and the names of their former parents.
    edited: BTreeMap<TaskId, HashSet<String>>,
    /// For the leader's graph: tasks whose part of it is outdated, results that came or went (by child and
    /// parent), and tasks with a new expected duration.
    pub(crate) reshaped: BTreeSet<TaskId>,
    pub(crate) changed_edges: Vec<(TaskId, TaskId)>,
    pub(crate) learned: Vec<TaskId>,
    pub(crate) changed_outboxes: BTreeSet<OutboxKey>,
    /// Tasks whose deadlines the present request may have moved.
    retimed: BTreeSet<TaskId>,
    /// A simulation takes the tasks of a cluster as they are, also those whose schedules have run out.
    pub(crate) takes_spent_schedules: bool,
    /// Who made the present request.
    pub(crate) caller: String,
    events: Vec<Event>,
    audit: Vec<AuditEntry>,
}

impl Draft {
    pub(crate) fn new(state: State, now: Micros) -> Self {
        Self { state, now, ..Self::default() }
    }

    pub(crate) fn changed_rows(&self) -> usize {
        self.dirty.len() + self.cold.len()
    }

    pub(crate) fn take_changes(&mut self) -> Vec<Change> {
        let mut changes = take(&mut self.cold);
        for key in take(&mut self.dirty) {
            changes.push(self.state.change(&key));
            if let Key::Task(id) | Key::TaskState(id) = key {
                self.state.fold_if_resting(id, self.now);
            }
        }
        changes
    }

    pub(crate) fn edit_meta(&mut self) -> &mut Meta {
        self.dirty.insert(Key::Meta);
        Arc::make_mut(&mut self.state.meta)
    }

    fn put_task(&mut self, id: TaskId, definition: Option<Definition>) {
        self.dirty.insert(Key::Task(id));
        self.touched.insert(id);
        self.state.set_task(id, definition.map(Arc::new));
    }

    fn put_task_state(&mut self, id: TaskId, state: Option<TaskState>) {
        self.dirty.insert(Key::TaskState(id));
        self.touched.insert(id);
        self.state.set_task_state(id, state.map(Arc::new));
    }

    fn edit_task_state<T>(&mut self, id: TaskId, edit: impl FnOnce(&mut TaskState) -> T) -> T {
        self.dirty.insert(Key::TaskState(id));
        self.touched.insert(id);
        self.state.edit_task_state(id, edit)
    }

    pub(crate) fn edit_graph_state(&mut self, id: TaskId, edit: impl FnOnce(&mut GraphState)) {
        self.edit_task_state(id, |state| edit(state.graph.get_or_insert_default()));
    }

    fn put_outcome(&mut self, child: TaskId, parent: TaskId, outcome: Option<Outcome>) {
        self.dirty.insert(Key::Outcome(child, parent));
        self.touched.insert(child);
        self.changed_edges.push((child, parent));
        replace(&mut self.state.outcomes, (child, parent), outcome);
    }

    fn put_mendable(&mut self, key: RunKey, run: Option<LiveRun>) {
        self.dirty.insert(Key::Mendable(key));
        replace(&mut self.state.mendable, key, run.map(Arc::new));
    }

    fn put_revision(&mut self, id: TaskId, revision: u64, definition: Option<Arc<Definition>>) {
        self.dirty.insert(Key::Revision(id, revision));
        replace(&mut self.state.revisions, (id, revision), definition);
    }

    /// Returns the run that it replaces.
    fn put_run(&mut self, key: RunKey, run: Option<LiveRun>) -> Option<Arc<LiveRun>> {
        self.dirty.insert(Key::Run(key));
        self.touched.insert(key.0);
        self.state.set_run(key, run.map(Arc::new))
    }

    pub(crate) fn edit_run<T>(&mut self, key: RunKey, edit: impl FnOnce(&mut LiveRun) -> T) -> T {
        self.dirty.insert(Key::Run(key));
        self.touched.insert(key.0);
        self.state.edit_run(key, edit)
    }

    pub(crate) fn put_agent(&mut self, name: &str, agent: Option<AgentRecord>) {
        if self.state.agents.get(name).map(|old| &**old) != agent.as_ref() {
            self.dirty.insert(Key::Agent(name.to_owned()));
            self.capacity_changed = true;
            let is_there = |agent: Option<&AgentRecord>| agent.is_some_and(|agent| !agent.silent);
            match (is_there(self.state.agents.get(name).map(|old| &**old)), is_there(agent.as_ref())) {
                (false, true) => self.note_agent_event(EventKind::AgentJoined, name),
                (true, false) => self.note_agent_event(EventKind::AgentLeft, name),
                _ => {}
            }
            replace(&mut self.state.agents, name.to_owned(), agent.map(Arc::new));
        }
    }

    pub(crate) fn put_receipt(&mut self, sequence: u64, receipt: Option<Receipt>) {
        self.dirty.insert(Key::Receipt(sequence));
        replace(&mut self.state.receipts, sequence, receipt.map(Arc::new));
    }

    /// Returns the bytes that the row takes.
    fn put_cold(&mut self, key: Bytes, value: &impl Message) -> u64 {
        let value = Bytes::from(value.encode_to_vec());
        let size = key.len() + value.len();
        self.cold.push(Change { key, action: Some(Action::Put(value)) });
        size as u64
    }

    fn delete_cold(&mut self, keys: Range<Bytes>) {
        self.cold.push(Change { key: keys.start, action: Some(Action::DeleteUntil(keys.end)) });
    }
}
