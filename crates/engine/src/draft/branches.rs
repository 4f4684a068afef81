//! A request for a task reaches the tasks below it.

use std::collections::{HashMap, HashSet};

use quoron_proto::internal::{Follower, RunReference};

use super::Draft;
use crate::state::{RunKey, TaskId};

/// What each run of one task of a branch is told about the others.
pub(super) struct Ties {
    /// Places in the branch, and whether each ignores this task's failure.
    followers: Vec<(usize, bool)>,
    awaited: u32,
    blamed: Vec<RunReference>,
    follows: bool,
}

impl Draft {
    /// The named tasks, and the active descendants that have no schedule of their own; parents first.
    pub(super) fn branch(&self, named: &[TaskId], only: bool) -> Vec<TaskId> {
        let follows = |id| !only && self.state.tasks[&id].schedule().is_none() && !self.state.task_state(id).inactive;
        self.state.in_order(&self.state.with_descendants(named, follows))
    }

    /// For each task of a branch that has edges, by its place.
    pub(super) fn ties(&self, branch: &[TaskId], named: &[TaskId]) -> Vec<(usize, Ties)> {
        let places: HashMap<TaskId, usize> = branch.iter().copied().zip(0..).collect();
        let named: HashSet<&TaskId> = named.iter().collect();
        let last_failure = |task| {
            let last = self.state.task_state(task).last_outcome.as_deref().filter(|last| last.failed)?;
            Some(RunReference { task, number: last.number })
        };
        let ties = |id: TaskId| {
            let follows = !named.contains(&id);
            let outside = self.state.parents(id).filter(|(parent, edge)| {
                follows
                    && !edge.ignore_failure
                    && !places.contains_key(parent)
                    && !self.state.graph_state(*parent).dormant
            });
            let children = self.state.children(id);
            Ties {
                followers: children
                    .filter_map(|(task, edge)| Some((*places.get(&task)?, edge.ignore_failure)))
                    .collect(),
                awaited: self.state.parents(id).filter(|(parent, _)| places.contains_key(parent)).count() as u32,
                blamed: outside.filter_map(|(parent, _)| last_failure(parent)).collect(),
                follows,
            }
        };
        let linked = branch.iter().enumerate().filter(|(_, id)| self.state.has_edges(**id));
        linked.map(|(place, id)| (place, ties(*id))).collect()
    }

    /// Makes one run of each task of a branch wait for its parents' runs. The runs themselves record
    /// who follows whom, so that no later edit of the graph can leave one waiting for ever.
    pub(super) fn chain_runs(&mut self, runs: &[RunKey], ties: &[(usize, Ties)]) {
        let follower = |&(place, ignores_failure): &(usize, bool)| {
            let (task, number) = runs[place];
            Follower { run: Some(RunReference { task, number }), ignores_failure }
        };
        for (place, ties) in ties {
            self.edit_run(runs[*place], |run| {
                run.followers = ties.followers.iter().map(follower).collect();
                (run.awaited, run.blamed, run.may_skip) = (ties.awaited, ties.blamed.clone(), ties.follows);
            });
        }
    }
}
