//! Finding things in the state.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use quoron_proto::internal::{LiveRun, Tally, TaskState};
use quoron_proto::v1::{Run, RunCause};

use super::{RunKey, State, TaskId};
use crate::definition::Definition;
use crate::limits::MAX_TASKS_PER_CHANGE;
use crate::refusal::{Reason, Refusal, quoted, suggestion};
use crate::selector::Selector;
use crate::settings::Resolved;
use crate::time::{Micros, micros};

/// How many neighbours in the order of names are tried as the meaning of an unknown one.
const NEARBY_NAMES: usize = 50;

/// The tasks that a request changes, unless they are too many.
pub(crate) fn changed_at_once(ids: impl Iterator<Item = TaskId>) -> Result<Vec<TaskId>, Refusal> {
    let ids: Vec<TaskId> = ids.take(MAX_TASKS_PER_CHANGE + 1).collect();
    if ids.len() > MAX_TASKS_PER_CHANGE {
        let advice = "do it in parts";
        let message = format!("one request changes at most {MAX_TASKS_PER_CHANGE} tasks; {advice}");
        return Err(Refusal::new(Reason::LimitReached, message));
    }
    Ok(ids)
}

/// What a [`LiveRun`] tells.
pub(crate) trait Live {
    fn run(&self) -> &Run;
    fn run_mut(&mut self) -> &mut Run;

    /// What a person asked for is never coalesced, replaced or dropped.
    fn is_waiting_fire(&self) -> bool;
    /// Whether a step, or work that it left behind, may be going on.
    fn may_be_running(&self) -> bool;
    /// Whether its agent should stop it. A clean-up is left to finish.
    fn wants_stop(&self) -> bool;

    fn is_repeat(&self) -> bool {
        self.run().cause() == RunCause::Repeat
    }

    /// Whether a fire, or the parents' results, led to it in the ordinary way.
    fn is_on_time(&self) -> bool {
        matches!(self.run().cause(), RunCause::Schedule | RunCause::Parents)
    }

    fn scheduled(&self) -> Micros {
        micros(self.run().scheduled_time)
    }
}

impl Live for LiveRun {
    fn run(&self) -> &Run {
        self.record.as_ref().expect("set when a live run is made or loaded")
    }

    fn run_mut(&mut self) -> &mut Run {
        self.record.get_or_insert_default()
    }

    fn is_waiting_fire(&self) -> bool {
        !self.started && !self.requested
    }

    fn may_be_running(&self) -> bool {
        self.attempt.is_some() || self.cleanup.is_some()
    }

    fn wants_stop(&self) -> bool {
        self.stop.is_some() && self.cleanup.is_none()
    }
}

impl State {
    pub(crate) fn resolved_settings(&self) -> Resolved {
        self.meta.settings.unwrap_or_default().into()
    }

    pub(crate) fn find(&self, name: &str) -> Result<TaskId, Refusal> {
        self.check_scope(name)?;
        self.names.get(name).copied().ok_or_else(|| {
            Refusal::new(
                Reason::TaskNotFound,
                format!("there is no task {}{}", quoted(name), self.nearest_name(name, [].into_iter())),
            )
        })
    }

    pub(crate) fn nearest_name<'a>(&'a self, name: &str, others: impl Iterator<Item = &'a str>) -> String {
        let before = self.names.range::<_, str>((Bound::Unbounded, Bound::Excluded(name))).rev().take(NEARBY_NAMES);
        let after = self.names.range::<_, str>((Bound::Included(name), Bound::Unbounded)).take(NEARBY_NAMES);
        suggestion(name, before.chain(after).map(|(name, _)| &**name).chain(others).filter(|name| self.in_scope(name)))
    }

    /// The named tasks, then those that the selector matches, each once.
    pub(crate) fn select(&self, names: &[String], selector: &str) -> Result<Vec<TaskId>, Refusal> {
        if names.is_empty() && selector.is_empty() {
            return Err(Refusal::invalid("names", "give the names of tasks, or a selector"));
        }
        let named = names.iter().map(|name| self.find(name)).collect::<Result<Vec<_>, _>>()?;
        let selector = Some(Selector::parse("selector", selector)?).filter(|selector| !selector.is_empty());
        let mut seen = BTreeSet::new();
        let matched = selector.iter().flat_map(|selector| self.matching(selector));
        changed_at_once(named.into_iter().chain(matched).filter(|id| seen.insert(*id)))
    }

    /// The tasks in scope, in the order of their names.
    pub(crate) fn names_from<'a>(&'a self, first: &str) -> impl Iterator<Item = (&'a str, TaskId)> + use<'a> {
        let rest = self.names.range::<_, str>((Bound::Included(first.max(&self.scope)), Bound::Unbounded));
        rest.map(|(name, id)| (&**name, *id)).take_while(|(name, _)| self.in_scope(name))
    }

    /// Those of them that match.
    pub(crate) fn matching_from<'a>(
        &'a self,
        first: &str,
        selector: &'a Selector,
    ) -> impl Iterator<Item = (&'a str, TaskId)> + use<'a> {
        let candidates: Box<dyn Iterator<Item = (&'a str, TaskId)> + 'a> = match selector.required_label() {
            None => Box::new(self.names_from(first)),
            Some(label) => {
                let rest = self.labelled.range((label, std::sync::Arc::from(first.max(&self.scope)), 0)..);
                let with_label = rest.take_while(move |(hash, name, _)| *hash == label && self.in_scope(name));
                Box::new(with_label.map(|(_, name, id)| (&**name, *id)))
            }
        };
        candidates.filter(|(_, id)| selector.is_empty() || self.tasks[id].matches(selector))
    }

    pub(crate) fn matching<'a>(&'a self, selector: &'a Selector) -> impl Iterator<Item = TaskId> {
        self.matching_from("", selector).map(|(_, id)| id)
    }

    pub(crate) fn task_state(&self, id: TaskId) -> &TaskState {
        &self.task_states[&id]
    }

    /// Oldest first.
    pub(crate) fn live_runs(&self, id: TaskId) -> impl DoubleEndedIterator<Item = (RunKey, &LiveRun)> {
        self.runs.range((id, 0)..(id, u64::MAX)).map(|(key, run)| (*key, &**run))
    }

    /// The tasks that have live runs, at the cost of a look-up each.
    pub(crate) fn live_tasks(&self) -> impl Iterator<Item = TaskId> {
        let first_from = |id: TaskId| self.runs.range((id, 0)..).next().map(|((id, _), _)| *id);
        std::iter::successors(first_from(0), move |id| first_from(id + 1))
    }

    pub(crate) fn started_runs(&self, id: TaskId) -> impl Iterator<Item = (RunKey, &LiveRun)> {
        self.started.range((id, 0)..(id, u64::MAX)).map(|key| (*key, &*self.runs[key]))
    }

    /// The oldest live run whose result the children will take as that of a cycle.
    pub(crate) fn next_result(&self, id: TaskId) -> Option<&LiveRun> {
        self.live_runs(id).map(|(_, run)| run).find(|run| !run.requested && !run.is_repeat())
    }

    pub(crate) fn mendable(&self, id: TaskId) -> impl Iterator<Item = (RunKey, &LiveRun)> {
        self.mendable.range((id, 0)..(id, u64::MAX)).map(|(key, run)| (*key, &**run))
    }

    /// What the parents have changed that no success of the task has processed.
    pub(crate) fn unprocessed(&self, id: TaskId) -> Tally {
        let graph = self.graph_state(id);
        let (received, processed) = (graph.received.unwrap_or_default(), graph.processed.unwrap_or_default());
        Tally { changes: received.changes - processed.changes, uncounted: received.uncounted - processed.uncounted }
    }

    /// Whether a live run of the task keeps to this revision of it.
    pub(crate) fn keeps_to(&self, id: TaskId, revision: u64) -> bool {
        self.live_runs(id).any(|(_, run)| run.revision == revision)
    }

    /// Whether truncation has left a number.
    pub(crate) fn has_record(&self, (id, number): RunKey) -> bool {
        number > self.task_state(id).truncated_number || self.task_state(id).survivors.contains(&number)
    }

    /// The definition that a run started with, or would start with now.
    pub(crate) fn definition_of(&self, key: RunKey) -> &Arc<Definition> {
        self.revisions.get(&(key.0, self.runs[&key].revision)).unwrap_or_else(|| &self.tasks[&key.0])
    }

    pub(crate) fn etag(&self, id: TaskId) -> String {
        format!("{id}-{}-{}", self.tasks[&id].revision, u8::from(!self.task_state(id).inactive))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_changes_exactly_the_limit_and_is_refused_without_a_look_at_the_rest() {
        assert_eq!(changed_at_once(0..MAX_TASKS_PER_CHANGE as u64).unwrap().len(), MAX_TASKS_PER_CHANGE);
        assert_eq!(changed_at_once(0..).unwrap_err().reason, Reason::LimitReached);
    }
}
