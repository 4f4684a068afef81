//! The graph as it is stored: each task names its parents, and an index gives the children.

use std::collections::HashSet;

use quoron_proto::internal::{GraphState, Outcome};
use quoron_proto::v1::Parent;

use super::{State, TaskId};

static NO_GRAPH: GraphState = GraphState {
    dormant: false,
    zone: String::new(),
    own_fire_micros: None,
    newest_micros: None,
    cycle_micros: 0,
    paired_micros: None,
    received: None,
    processed: None,
    hold: None,
};

impl State {
    pub(crate) fn graph_state(&self, id: TaskId) -> &GraphState {
        self.task_state(id).graph.as_deref().unwrap_or(&NO_GRAPH)
    }

    pub(crate) fn parents(&self, id: TaskId) -> impl Iterator<Item = (TaskId, &Parent)> {
        self.tasks[&id].parents().iter().filter_map(|edge| Some((*self.names.get(edge.task.as_str())?, edge)))
    }

    pub(crate) fn children(&self, id: TaskId) -> impl Iterator<Item = (TaskId, &Parent)> {
        let definition = &self.tasks[&id];
        let edges = self.followers.get(definition.name()).filter(|_| !definition.deleted).into_iter().flatten();
        edges.map(|(child, place)| (*child, &self.tasks[child].parents()[*place]))
    }

    pub(crate) fn has_edges(&self, id: TaskId) -> bool {
        self.tasks.get(&id).is_some_and(|task| !task.parents().is_empty() || self.children(id).next().is_some())
    }

    /// The parent's result that the child has not used.
    pub(crate) fn unused(&self, child: TaskId, parent: TaskId) -> Option<&Outcome> {
        self.outcomes.get(&(child, parent))
    }

    pub(crate) fn unused_results(&self, child: TaskId) -> impl Iterator<Item = (TaskId, &Outcome)> {
        self.outcomes.range((child, 0)..=(child, TaskId::MAX)).map(|((_, parent), outcome)| (*parent, outcome))
    }

    /// Whether the child cannot start for want of this parent's result.
    pub(crate) fn lacks(&self, child: TaskId, parent: TaskId) -> bool {
        self.unused(child, parent).is_none() && !self.graph_state(parent).dormant
    }

    /// The roots and what lies below them, each once, going only through tasks that are in scope and `wanted`.
    pub(crate) fn with_descendants(&self, roots: &[TaskId], wanted: impl Fn(TaskId) -> bool) -> Vec<TaskId> {
        let is_wanted = |id: TaskId| self.in_scope(self.tasks[&id].name()) && wanted(id);
        reach(roots, |id| self.children(id).map(|(child, _)| child), is_wanted)
    }

    /// What lies above a task, nearest first, going only through tasks that are `wanted`.
    pub(crate) fn ancestors(&self, id: TaskId, wanted: impl Fn(TaskId) -> bool) -> Vec<TaskId> {
        reach(&[id], |id| self.parents(id).map(|(parent, _)| parent), wanted).split_off(1)
    }

    /// The task, what lies above it, and what lies below it.
    pub(crate) fn lineage(&self, id: TaskId) -> Vec<TaskId> {
        [vec![id], self.ancestors(id, |_| true), self.with_descendants(&[id], |_| true).split_off(1)].concat()
    }

    /// These tasks with parents before children.
    pub(crate) fn in_order(&self, ids: &[TaskId]) -> Vec<TaskId> {
        let mut waiting: std::collections::HashMap<TaskId, usize> = ids.iter().map(|id| (*id, 0)).collect();
        for (child, _) in ids.iter().flat_map(|id| self.children(*id)) {
            waiting.entry(child).and_modify(|parents| *parents += 1);
        }
        let mut order: Vec<TaskId> = ids.iter().copied().filter(|id| waiting[id] == 0).collect();
        let mut next = 0;
        while let Some(id) = order.get(next).copied() {
            for (child, _) in self.children(id) {
                if let Some(parents) = waiting.get_mut(&child) {
                    *parents -= 1;
                    order.extend((*parents == 0).then_some(child));
                }
            }
            next += 1;
        }
        order
    }
}

fn reach<I: Iterator<Item = TaskId>>(
    roots: &[TaskId],
    neighbours: impl Fn(TaskId) -> I,
    wanted: impl Fn(TaskId) -> bool,
) -> Vec<TaskId> {
    let (mut found, mut seen) = (roots.to_vec(), roots.iter().copied().collect::<HashSet<_>>());
    let mut next = 0;
    while let Some(id) = found.get(next).copied() {
        found.extend(neighbours(id).filter(|other| seen.insert(*other) && wanted(*other)));
        next += 1;
    }
    found
}
