//! A graph on Quoron, which a fire of its roots sets off.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use chrono::{TimeDelta, Utc};
use quoron_proto::v1::{ApplyTasksRequest, Counts, ListRunsRequest, Parent, Task, TaskStatus};
use quoron_tests::{Cluster, PATIENCE};

use super::Replicated;
use super::quoron::{Fires, apply};
use crate::clock::{Time, milliseconds, sleep_until};
use crate::graph::Graph;
use crate::workloads::Scale;

/// Beside [`PATIENCE`], how long a pass may take for each task.
const PATIENCE_PER_TASK: Duration = Duration::from_millis(50);

pub struct AppliedGraph<'a> {
    cluster: &'a Cluster,
    scale: Scale,
    tasks: Vec<Task>,
    leaves: Vec<usize>,
    passes: u64,
    pub apply_milliseconds: f64,
}

/// How to wait for the end of a pass.
#[derive(Clone, Copy)]
pub enum Watch {
    /// Ask seldom, because the jobs record their own times.
    Quietly,
    /// Ask often enough to see the end within 2% of the time taken, or about a millisecond.
    Closely,
}

pub struct Pass {
    pub due: Time,
    /// From the fire until a client saw that all had ended.
    pub milliseconds: f64,
}

impl<'a> AppliedGraph<'a> {
    /// `define` gives each job's task, without its name and its parents.
    pub fn new(cluster: &'a Cluster, scale: Scale, graph: &Graph, define: impl Fn(usize) -> Task) -> Result<Self> {
        let edge = |&parent: &usize| Parent { task: Fires::task_name(parent), ..Parent::default() };
        let task = |(job, parents): (usize, &Vec<usize>)| Task {
            name: Fires::task_name(job),
            after: parents.iter().map(edge).collect(),
            ..define(job)
        };
        let tasks: Vec<_> = graph.parents.iter().enumerate().map(task).collect();
        let apply_milliseconds = cluster.without_election(|| {
            let (tasks, start) = (tasks.clone(), Utc::now());
            apply(cluster, tasks).map(|()| milliseconds(Utc::now() - start))
        })?;
        Ok(Self { cluster, scale, tasks, leaves: graph.leaves(), passes: 0, apply_milliseconds })
    }

    /// Changes the tasks that `edit` returns true for.
    pub fn edit(&mut self, edit: impl Fn(&mut Task) -> bool) -> Result<()> {
        let tasks = self.tasks.iter_mut().filter_map(|task| edit(task).then(|| task.clone())).collect();
        self.cluster.call(|client| client.apply_tasks(ApplyTasksRequest { tasks, ..Default::default() }))?;
        Ok(())
    }

    /// Fires the roots once, and waits until that has gone through.
    pub fn pass(&mut self, watch: Watch) -> Result<Pass> {
        let fire = Fires::plan(self.scale, 0..1, TimeDelta::zero());
        let due = fire.due(0);
        self.passes += 1;
        self.cluster.without_election(|| {
            self.edit(|task| task.after.is_empty().then(|| task.schedule = fire.expression(0)).is_some())?;
            fire.check_ahead()?;
            sleep_until(due);
            self.wait_for_leaves(watch)?;
            Ok(Pass { due, milliseconds: milliseconds(Utc::now() - due) })
        })
    }

    fn wait_for_leaves(&self, watch: Watch) -> Result<()> {
        let start = Instant::now();
        let patience = PATIENCE + PATIENCE_PER_TASK * u32::try_from(self.tasks.len())?;
        for task in self.leaves.iter().map(|&leaf| &self.tasks[leaf].name) {
            while !self.has_ended(task)? {
                ensure!(start.elapsed() < patience, "gave up waiting for {task}: {:?}", self.cluster.task(task).status);
                thread::sleep(match watch {
                    Watch::Quietly => Duration::from_millis(250),
                    Watch::Closely => (start.elapsed() / 50).max(Duration::from_millis(1)),
                });
            }
        }
        Ok(())
    }

    /// It reads the journal, as the task itself comes with all of its edges.
    fn has_ended(&self, task: &str) -> Result<bool> {
        let request = ListRunsRequest { task: task.to_owned(), page_size: 1, ..Default::default() };
        let newest = self.cluster.call(|client| client.list_runs(request))?.runs;
        Ok(newest.iter().any(|run| run.number >= self.passes && run.end_time.is_some()))
    }

    /// Each job's status, provided that its journal counts one outcome for each pass: `skipped` skips, and successes.
    pub fn check_journals(&self, skipped: impl Fn(usize) -> u64) -> Result<Vec<TaskStatus>> {
        let mut statuses: HashMap<_, _> = self.cluster.tasks().into_iter().map(|it| (it.name, it.status)).collect();
        let check = |(job, Task { name, .. }): (usize, &Task)| {
            let status = statuses.remove(name).flatten().with_context(|| format!("{name} was lost"))?;
            let counts = Counts { succeeded: self.passes - skipped(job), skipped: skipped(job), ..Counts::default() };
            let settled = status.counts == Some(counts) && status.running + status.queued == 0;
            ensure!(settled, "{name} is wrong after {} passes: {:?}", self.passes, self.cluster.runs(name));
            Ok(*status)
        };
        self.tasks.iter().enumerate().map(check).collect()
    }
}
