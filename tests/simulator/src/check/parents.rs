//! Parents come before their children.

use quoron_engine::time::Micros;
use quoron_proto::v1::{Run, RunCause};

use super::{Attempt, Life, Record, RunKey, ensure};
use crate::tally::Count;
use crate::tasks;
use crate::world::{Verdict, World};

impl World {
    /// A run is given out for the first time.
    pub(super) fn check_parents(&mut self, attempt: &Attempt, cause: RunCause) -> Verdict {
        let (record, index) = (&mut self.record, attempt.run.0);
        let run = &record.runs[&attempt.run];
        for parent in run.awaits.iter().filter(|parent| !record.lives[parent.0].had_if_changed) {
            let has_succeeded = record.runs.get(parent).is_some_and(|parent| parent.has_succeeded);
            ensure!(
                has_succeeded,
                "parents: {} starts before the parent's run that it was asked with",
                attempt.title()
            );
        }
        let is_released = matches!(cause, RunCause::Parents | RunCause::Schedule) && !run.is_retried;
        if !is_released || !record.lives[index].had_parents || !record.is_steady(&record.lives[index]) {
            return Ok(());
        }
        self.tally.note(Count::RunsAfterParents);
        record.lives[index].runs_after_parents += 1;
        let child = &record.lives[index];
        // Each run uses up a result of each parent.
        for parent in record.needed_parents(child).map(|parent| &record.lives[parent]) {
            let is_enough = parent.had_if_changed || parent.successes >= child.runs_after_parents;
            ensure!(is_enough, "parents: {} starts without a new success of {}", attempt.title(), parent.task.name);
        }
        Ok(())
    }
}

impl Record {
    fn parents<'a>(&'a self, life: &'a Life) -> impl Iterator<Item = &'a Life> {
        life.task.after.iter().map(|edge| &self.lives[self.names[&edge.task]])
    }

    fn needed_parents<'a>(&'a self, life: &'a Life) -> impl Iterator<Item = usize> {
        life.task.after.iter().filter(|edge| !edge.ignore_failure).map(|edge| self.names[&edge.task])
    }

    /// Whether it has always waited for the same parents.
    fn is_steady(&self, life: &Life) -> bool {
        !life.is_rewired && self.parents(life).all(|parent| self.is_steady(parent))
    }

    /// These runs were started by one request.
    pub(super) fn note_branch(&mut self, runs: &[Run]) {
        let keys: Vec<RunKey> = runs.iter().map(|run| (self.names[&run.task], run.number)).collect();
        for key in &keys {
            let parents: Vec<_> = self.needed_parents(&self.lives[key.0]).collect();
            self.runs.entry(*key).or_default().awaits =
                keys.iter().copied().filter(|it| parents.contains(&it.0)).collect();
            self.lives[key.0].requested.insert(key.1);
        }
    }

    /// Whether it has to run again and again by itself. Waiting for parents may always cost a `start_deadline`.
    fn keeps_running(&self, life: &Life) -> bool {
        match life.task.after.is_empty() {
            true => tasks::period(&life.task).is_some(),
            false => life.task.start_deadline.is_none() && self.parents(life).all(|parent| self.keeps_running(parent)),
        }
    }

    /// A task that should have succeeded since that time, and has not.
    pub fn idle_task(&self, since: Micros) -> Option<String> {
        let mut lives = self.names.values().map(|life| &self.lives[*life]);
        lives.find(|life| life.succeeded_at < since && self.keeps_running(life)).map(|life| life.task.name.clone())
    }
}
