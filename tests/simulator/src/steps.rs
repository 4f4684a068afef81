//! What really executes: processes under a watchdog, statements in a database, and work that a step began elsewhere.

use std::collections::{BTreeMap, BTreeSet};

use quoron_agent::simulation::Interruption;
use quoron_engine::time::Micros;
use tokio::sync::oneshot;

use crate::machine::End;
use crate::tally::Count;
use crate::world::{Verdict, World, trace};

/// Names an execution: its fence and its step.
pub type StepKey = (u64, u32);

pub struct Execution {
    pub agent: usize,
    /// False once only a statement, or work elsewhere, goes on without its agent.
    pub is_attended: bool,
    deadline: Micros,
    /// The session lock that a statement holds.
    lock: Option<String>,
    /// It has an `on_stop`, because killing its process does not end its work.
    works_elsewhere: bool,
    reply: Option<oneshot::Sender<End>>,
}

#[derive(Default)]
pub struct Work {
    pub executing: BTreeMap<StepKey, Execution>,
    /// The database's `once` markers: the run's id and the step.
    markers: BTreeSet<(String, u32)>,
}

impl World {
    pub fn launch(
        &mut self,
        agent: usize,
        fence: u64,
        step: u32,
        deadline: Micros,
        reply: oneshot::Sender<End>,
    ) -> Verdict {
        let (key, attempt) = ((fence, step), self.check_launch(agent, fence, step)?);
        trace!(self, "agent-{agent} begins step {step} of fence {fence}");
        let (assignment, definition) = (&attempt.assignment, &attempt.task().steps[step as usize - 1]);
        let lock = (!definition.sql.is_empty()).then(|| assignment.lock_name.clone());
        let is_holder = |other: &Execution| lock.is_some() && other.lock == lock;
        if self.work.executing.range((fence + 1, 0)..).any(|(_, other)| is_holder(other)) {
            self.note_end(key, End::Failed);
            let _ = reply.send(End::Failed);
            self.after(0, move |world| world.poll_agent(agent));
            return Ok(());
        }
        let is_cleaned_up = |fence: u64, other: &Execution| {
            assignment.cleanup
                && other.works_elsewhere
                && !other.is_attended
                && self.record.run_of(fence) == attempt.run
        };
        let leftovers =
            self.work.executing.iter().filter(|(key, other)| is_holder(other) || is_cleaned_up(key.0, other));
        for leftover in leftovers.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.tally.note(Count::LeftoversEnded);
            self.check_eviction(leftover)?;
            self.end_step(leftover, End::Failed)?;
        }

        self.check_room(key)?;
        let works_elsewhere = !definition.on_stop.is_empty() && !assignment.cleanup;
        let execution = Execution { agent, is_attended: true, deadline, lock, works_elsewhere, reply: Some(reply) };
        self.work.executing.insert(key, execution);
        self.watch(key, deadline);
        let marker = (definition.once && !assignment.cleanup).then(|| (assignment.run_id.clone(), step));
        if marker.as_ref().is_some_and(|marker| self.work.markers.contains(marker)) {
            self.tally.note(Count::OnceStepsSkipped);
            return self.end_step(key, End::Succeeded { changes: None });
        }
        let (length, end) = self.draw_fate();
        self.after(length, move |world| {
            let commits = end != End::Failed && world.work.executing.contains_key(&key);
            // The marker is a primary key, so of two transactions that insert it only one has an effect.
            if marker.is_some_and(|marker| commits && world.work.markers.insert(marker)) {
                world.check_effect(key)?;
            }
            world.end_step(key, end)
        });
        Ok(())
    }

    fn draw_fate(&mut self) -> (Micros, End) {
        let longest = match self.unlucky(self.climate.long_step_odds) {
            true => 12_000,
            false if self.climate.healed => 50,
            false => 600,
        };
        let changes = self.unlucky(2).then(|| self.random.u64(..2));
        let end = if self.unlucky(self.climate.failure_odds) { End::Failed } else { End::Succeeded { changes } };
        (self.milliseconds(0..longest), end)
    }

    /// The step of an attempt that its agent waits for.
    fn awaited_step(&mut self, fence: u64) -> Option<(StepKey, &mut Execution)> {
        let mut steps = self.work.executing.range_mut((fence, 0)..(fence + 1, 0));
        steps.find(|(_, execution)| execution.reply.is_some()).map(|(key, execution)| (*key, execution))
    }

    pub fn set_deadline(&mut self, fence: u64, deadline: Micros) {
        if let Some((key, execution)) = self.awaited_step(fence)
            && std::mem::replace(&mut execution.deadline, deadline) > deadline
        {
            self.watch(key, deadline);
        }
    }

    /// The watchdog acts even if the agent is frozen.
    fn watch(&mut self, key: StepKey, time: Micros) {
        self.at(time, move |world| {
            let Some(execution) = world.work.executing.get(&key).filter(|it| it.is_attended) else { return Ok(()) };
            if execution.deadline > world.now {
                world.watch(key, execution.deadline);
                return Ok(());
            }
            world.tally.add(Count::StepsKilledByTheWatchdog, execution.lock.is_none());
            world.check_interruption(key.0, Interruption::LeaseRanOut)?;
            world.kill(key, End::Killed)
        });
    }

    pub fn stop_step(&mut self, fence: u64, reason: Interruption) -> Verdict {
        let Some((key, execution)) = self.awaited_step(fence) else { return Ok(()) };
        let is_statement = execution.lock.is_some();
        let grace = self.milliseconds(0..if is_statement { 50 } else { 1200 });
        self.after(grace, move |world| match is_statement {
            true => world.end_step(key, End::Stopped),
            false => world.kill(key, End::Stopped),
        });
        self.check_interruption(fence, reason)
    }

    pub fn abandon_steps(&mut self, agent: usize) -> Verdict {
        let own = self.work.executing.iter().filter(|(_, execution)| execution.agent == agent);
        own.map(|(key, _)| *key).collect::<Vec<_>>().into_iter().try_for_each(|key| self.kill(key, End::Killed))
    }

    /// Ends all that a signal can reach.
    fn kill(&mut self, key: StepKey, end: End) -> Verdict {
        let Some(execution) = self.work.executing.get_mut(&key).filter(|it| it.is_attended) else { return Ok(()) };
        execution.is_attended = false;
        match (&execution.lock, execution.works_elsewhere) {
            (Some(_), _) => Ok(()),
            (None, true) => {
                self.answer(key, end);
                Ok(())
            }
            (None, false) => self.end_step(key, end),
        }
    }

    fn end_step(&mut self, key: StepKey, end: End) -> Verdict {
        self.answer(key, end);
        if self.work.executing.remove(&key).is_some() {
            trace!(self, "nothing is left of step {} of fence {}", key.1, key.0);
        }
        Ok(())
    }

    fn answer(&mut self, key: StepKey, end: End) {
        let Some(execution) = self.work.executing.get_mut(&key) else { return };
        let (agent, Some(reply)) = (execution.agent, execution.reply.take()) else { return };
        trace!(self, "step {} of fence {} ends: {end:?}", key.1, key.0);
        let _ = reply.send(end);
        self.after(0, move |world| world.poll_agent(agent));
        self.note_end(key, end);
    }
}
