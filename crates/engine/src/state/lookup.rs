//! Finding things in the state.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use quoron_proto::internal::{LiveRun, TaskState};
use quoron_proto::v1::{Run, RunCause};

use super::{RunKey, State, TaskId};
use crate::definition::Definition;
use crate::refusal::{Reason, Refusal, quoted, suggestion};
use crate::selector::Selector;
use crate::settings::Resolved;
use crate::time::{Micros, micros};

/// How many neighbours in the order of names are tried as the meaning of an unknown one.
const NEARBY_NAMES: usize = 50;

/// What a [`LiveRun`] tells.
pub(crate) trait Live {
    fn run(&self) -> &Run;
    fn run_mut(&mut self) -> &mut Run;

    fn has_started(&self) -> bool {
        self.run().attempts > 0
    }

    fn scheduled(&self) -> Micros {
        micros(self.run().scheduled_time)
    }

    /// What a person asked for is never coalesced or dropped.
    fn is_requested(&self) -> bool {
        self.run().cause() == RunCause::Manual
    }
}

impl Live for LiveRun {
    fn run(&self) -> &Run {
        self.record.as_ref().expect("set when a live run is made or loaded")
    }

    fn run_mut(&mut self) -> &mut Run {
        self.record.get_or_insert_default()
    }
}

impl State {
    pub(crate) fn resolved_settings(&self) -> Resolved {
        self.meta.settings.unwrap_or_default().into()
    }

    pub(crate) fn find(&self, name: &str) -> Result<TaskId, Refusal> {
        self.names.get(name).copied().ok_or_else(|| {
            Refusal::new(Reason::TaskNotFound, format!("there is no task {}{}", quoted(name), self.nearest_name(name)))
        })
    }

    pub(crate) fn nearest_name(&self, name: &str) -> String {
        let before = self.names.range::<_, str>((Bound::Unbounded, Bound::Excluded(name))).rev().take(NEARBY_NAMES);
        let after = self.names.range::<_, str>((Bound::Included(name), Bound::Unbounded)).take(NEARBY_NAMES);
        suggestion(name, before.chain(after).map(|(name, _)| &**name))
    }

    /// The named tasks, then those that the selector matches, each once.
    pub(crate) fn select(&self, names: &[String], selector: &str) -> Result<Vec<TaskId>, Refusal> {
        if names.is_empty() && selector.is_empty() {
            return Err(Refusal::invalid("names", "give the names of tasks, or a selector"));
        }
        let mut ids = names.iter().map(|name| self.find(name)).collect::<Result<Vec<_>, _>>()?;
        if !selector.is_empty() {
            ids.extend(self.matching(&Selector::parse("selector", selector)?));
        }
        let mut seen = BTreeSet::new();
        ids.retain(|id| seen.insert(*id));
        Ok(ids)
    }

    pub(crate) fn matching(&self, selector: &Selector) -> impl Iterator<Item = TaskId> {
        self.names.values().copied().filter(|id| selector.matches(&self.tasks[id].task().labels))
    }

    pub(crate) fn task_state(&self, id: TaskId) -> &TaskState {
        &self.task_states[&id]
    }

    /// Oldest first.
    pub(crate) fn live_runs(&self, id: TaskId) -> impl DoubleEndedIterator<Item = (RunKey, &LiveRun)> {
        self.runs.range((id, 0)..(id, u64::MAX)).map(|(key, run)| (*key, &**run))
    }

    pub(crate) fn started_runs(&self, id: TaskId) -> impl Iterator<Item = (RunKey, &LiveRun)> {
        self.started.range((id, 0)..(id, u64::MAX)).map(|key| (*key, &*self.runs[key]))
    }

    pub(crate) fn attempts_of(&self, agent: &str) -> Vec<RunKey> {
        self.attempts.values().copied().filter(|key| self.runs[key].run().agent == agent).collect()
    }

    pub(crate) fn load(&self, agent: &str) -> u32 {
        self.loads.get(agent).copied().unwrap_or(0)
    }

    /// The definition that a run started with, or would start with now.
    pub(crate) fn definition_of(&self, key: RunKey) -> &Arc<Definition> {
        self.revisions.get(&(key.0, self.runs[&key].revision)).unwrap_or_else(|| &self.tasks[&key.0])
    }

    pub(crate) fn etag(&self, id: TaskId) -> String {
        format!("{id}-{}-{}", self.tasks[&id].record.revision, u8::from(!self.task_state(id).inactive))
    }
}
