//! A request for a task reaches the tasks below it.

use std::collections::{HashMap, HashSet};

use quoron_proto::internal::{Follower, RunReference};

use super::Draft;
use crate::state::{RunKey, TaskId};

impl Draft {
    /// The named tasks, and the active descendants that have no schedule of their own; parents first.
    pub(super) fn branch(&self, named: &[TaskId], only: bool) -> Vec<TaskId> {
        let follows = |id| !only && self.state.tasks[&id].schedule().is_none() && !self.state.task_state(id).inactive;
        self.state.in_order(&self.state.with_descendants(named, follows))
    }

    /// Makes one run of each task of a branch wait for its parents' runs. The runs themselves record
    /// who follows whom, so that no later edit of the graph can leave one waiting for ever.
    pub(super) fn chain_runs(&mut self, runs: &[RunKey], named: &HashSet<TaskId>) {
        let numbers: HashMap<TaskId, u64> = runs.iter().copied().collect();
        for key in runs.iter().copied() {
            if !self.state.has_edges(key.0) {
                continue;
            }
            let followers = (self.state.children(key.0))
                .filter_map(|(task, edge)| {
                    Some((RunReference { task, number: *numbers.get(&task)? }, edge.ignore_failure))
                })
                .map(|(run, ignores_failure)| Follower { run: Some(run), ignores_failure })
                .collect();
            let awaited = self.state.parents(key.0).filter(|(parent, _)| numbers.contains_key(parent)).count() as u32;
            let follows = !named.contains(&key.0);
            let outside = self.state.parents(key.0).filter(|(parent, edge)| {
                follows
                    && !edge.ignore_failure
                    && !numbers.contains_key(parent)
                    && !self.state.graph_state(*parent).dormant
            });
            let last_failure = |task| {
                let last = self.state.task_state(task).last_outcome.as_deref().filter(|last| last.failed)?;
                Some(RunReference { task, number: last.number })
            };
            let blamed = outside.filter_map(|(parent, _)| last_failure(parent)).collect();
            self.edit_run(key, |run| {
                (run.followers, run.awaited, run.blamed, run.may_skip) = (followers, awaited, blamed, follows)
            });
        }
    }
}
