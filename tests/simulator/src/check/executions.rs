//! Promise 4, budgets and `once`: what may execute beside what, and how often.

use std::collections::BTreeSet;
use std::rc::Rc;

use quoron_proto::quantity::{CPU, ONE};

use super::{Attempt, ensure};
use crate::machine::End;
use crate::steps::StepKey;
use crate::tally::Count;
use crate::tasks::POOL;
use crate::world::{Verdict, World};

impl World {
    pub fn check_launch(&mut self, agent: usize, fence: u64, step: u32) -> Verdict<Rc<Attempt>> {
        let Some(attempt) = self.record.attempts.get(&fence).filter(|attempt| attempt.agent == agent).cloned() else {
            return Err(format!("promise 1: agent-{agent} executes fence {fence}, which no committed entry gave it"));
        };
        let (title, is_first) = (attempt.title(), step == attempt.assignment.first_step);
        ensure!(self.record.steps.insert((fence, step), None).is_none(), "promise 5: {title} repeats step {step}");
        ensure!(is_first || self.record.has_succeeded((fence, step - 1)), "promise 6: {title} skips to step {step}");
        let is_in_turn =
            is_first || attempt.assignment.bound || self.record.runs[&attempt.run].recorded_step + 1 >= step;
        ensure!(is_in_turn || self.record.is_forced(fence), "promise 6: {title} begins step {step} before its turn");
        self.tally.note(Count::Steps);
        Ok(attempt)
    }

    /// A step is about to end this statement, or this work elsewhere, as a leftover.
    pub fn check_eviction(&self, leftover: StepKey) -> Verdict {
        let is_left = !self.work.executing[&leftover].is_attended || self.record.is_forced(leftover.0);
        ensure!(is_left, "promise 4: a successor finds {} still at work", self.record.attempts[&leftover.0].title());
        Ok(())
    }

    /// A step begins beside those that are executing.
    pub fn check_room(&mut self, (fence, _): StepKey) -> Verdict {
        if self.record.is_forced(fence) {
            return Ok(());
        }
        let (record, new) = (&self.record, &*self.record.attempts[&fence]);
        let executing = self.work.executing.iter().filter(|(key, _)| !record.is_forced(key.0));
        let others: Vec<_> = executing.map(|(key, it)| (&*record.attempts[&key.0], it.is_attended)).collect();

        let mut runs = BTreeSet::from([new.run]);
        for (other, _) in others.iter().filter(|(other, _)| other.task().name == new.task().name) {
            let is_other_run = other.run.0 == new.run.0 && runs.insert(other.run);
            let is_allowed = is_other_run && runs.iter().any(|run| record.runs[run].parallel_limit > 1);
            ensure!(is_allowed, "promise 4: {} begins while {} executes", new.title(), other.title());
        }
        let is_allowed = runs.iter().any(|run| record.runs[run].parallel_limit >= runs.len());
        ensure!(is_allowed, "promise 4: {} makes {} runs at once", new.title(), runs.len());
        self.tally.add(Count::StepsSideBySide, runs.len() > 1);

        // A claim ends with its attempt, so it does not cover what that has left behind.
        let attended = others.iter().filter(|(_, is_attended)| *is_attended).map(|(attempt, _)| *attempt).chain([new]);
        let claimants: Vec<_> = attended.filter(|it| !it.assignment.cleanup && !it.task().exempt).collect();
        let claim =
            |attempt: &&Attempt, name| attempt.task().resources.get(name).map_or(Ok(0), |text| text.parse::<u64>());
        let total = |name, agent: Option<usize>| -> u64 {
            let here = claimants.iter().filter(|attempt| agent.is_none_or(|agent| attempt.agent == agent));
            here.map(|attempt| claim(attempt, name).expect("claims are whole numbers")).sum()
        };
        let budgets = [
            ("places", claimants.len() as u64, self.climate.concurrent.into()),
            (POOL, total(POOL, None), self.climate.pool.into()),
            (CPU, total(CPU, Some(new.agent)), self.hosts[new.agent].profile.capacity[CPU] / ONE),
        ];
        for (name, used, capacity) in budgets {
            ensure!(used <= capacity, "budgets: with {}, {used} of {capacity} {name} are in use", new.title());
        }
        self.tally.add(Count::StepsThatFilledABudget, budgets.iter().any(|(_, used, capacity)| used == capacity));
        Ok(())
    }

    /// A `once` step has committed in its database.
    pub fn check_effect(&mut self, (fence, step): StepKey) -> Verdict {
        let attempt = &self.record.attempts[&fence];
        let is_first = self.record.runs.entry(attempt.run).or_default().effects.insert(step);
        ensure!(is_first, "promise 6: the `once` step {step} of {} takes effect twice", attempt.title());
        Ok(())
    }

    pub fn note_end(&mut self, (fence, step): StepKey, end: End) {
        self.record.steps.insert((fence, step), Some(end));
        let attempt = self.record.attempts[&fence].clone();
        if !self.record.has_succeeded((fence, step)) || attempt.assignment.cleanup {
            return;
        }
        self.tally.add(Count::StepsThatOutlivedALeader, attempt.term < self.cluster.term);
        if step as usize == attempt.task().steps.len() {
            let (life, run) = (&mut self.record.lives[attempt.run.0], self.record.runs.entry(attempt.run).or_default());
            life.successes += u64::from(!std::mem::replace(&mut run.has_succeeded, true));
            life.succeeded_at = self.now;
        }
    }
}
