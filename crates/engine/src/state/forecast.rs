//! When a task's next cycle is, when that must be done, and when it is expected to be.

use std::collections::HashMap;

use chrono::NaiveTime;
use quoron_schedule::Zone;

use super::{Live, State, TaskId};
use crate::limits::MAX_DURATION;
use crate::time::{MILLISECOND, Micros, date_time, length, micros};

/// A task's `deadline`.
#[derive(Clone, Copy)]
pub(crate) enum Deadline {
    After(Micros),
    At(NaiveTime),
}

impl Deadline {
    pub fn parse(text: &str) -> Option<Self> {
        let after =
            || humantime::parse_duration(text).ok().map(length).filter(|it| (MILLISECOND..=MAX_DURATION).contains(it));
        text.parse().ok().map(Self::At).or_else(|| after().map(Self::After))
    }

    pub fn of_cycle(self, cycle: Micros, zone: &Zone) -> Option<Micros> {
        match self {
            Self::After(length) => Some(cycle + length),
            Self::At(time) => (zone.local(date_time(cycle)).date_naive().iter_days().take(3))
                .filter_map(|date| zone.parse_time(&format!("{date}T{time}")).ok())
                .map(|time| time.timestamp_micros())
                .find(|time| *time > cycle),
        }
    }
}

impl State {
    /// The zone of a task's dates: its own, or a parent's.
    pub(crate) fn zone(&self, id: TaskId) -> Zone {
        self.tasks[&id].own_zone().or_else(|| Zone::named(&self.graph_state(id).zone).ok()).unwrap_or_default()
    }

    /// The task and the ancestors that it waits for, parents first.
    pub(crate) fn with_ancestors(&self, id: TaskId) -> Vec<TaskId> {
        let found = [vec![id], self.ancestors(id, |id| !self.graph_state(id).dormant)].concat();
        if found.len() == 1 { found } else { self.in_order(&found) }
    }

    /// The scheduled time of the task's first run after `time`, and the length of its cycle.
    pub(crate) fn next_cycle(&self, id: TaskId, time: Micros) -> Option<(Micros, Micros)> {
        let sources = self.with_ancestors(id).into_iter().map(|id| &self.tasks[&id]);
        let fires: Vec<(Micros, Micros)> =
            sources.filter_map(|task| Some((task.fire_after(time)?, task.interval_after(time)))).collect();
        let cycle = fires.iter().map(|(_, interval)| *interval).max()?;
        let mut slowest: Vec<Micros> =
            fires.iter().filter(|(_, interval)| *interval == cycle).map(|(fire, _)| *fire).collect();
        slowest.sort_unstable();
        // Of sources that fire one after another, the cycle's last is the one before the longest pause.
        let following = slowest.iter().skip(1).copied().chain([slowest[0] + cycle]);
        let (_, last) = slowest.iter().zip(following).map(|(fire, next)| (next - fire, *fire)).max()?;
        Some((last, cycle))
    }

    /// The end of the longest path to the task by the learned durations, if nothing has to wait for room.
    pub(crate) fn expected_finish(&self, id: TaskId, (cycle, length): (Micros, Micros), now: Micros) -> Micros {
        let mut finishes: HashMap<TaskId, Micros> = HashMap::new();
        for id in self.with_ancestors(id) {
            let (task, state) = (&self.tasks[&id], self.task_state(id));
            let expected = state.learned.map_or(0, |usage| usage.length_micros);
            let parents_done =
                self.parents(id).filter_map(|(parent, _)| finishes.get(&parent).copied()).fold(now, Micros::max);
            let own_fire = task.schedule().and_then(|schedule| schedule.last_at_or_before(date_time(cycle)));
            let own_fire = own_fire.map(|fire| fire.timestamp_micros());
            // An ancestor's part in the cycle is its last fire, or for one that only follows, a run not long before.
            let belongs = |time: Micros| time >= own_fire.unwrap_or(cycle - length / 2);
            let finish = match self.next_result(id).filter(|run| belongs(run.scheduled())) {
                Some(run) if run.attempt.is_some() => now.max(micros(run.run().start_time) + expected),
                Some(run) => now.max(run.retry_micros.unwrap_or(now)) + expected,
                None if parents_done == now
                    && state.last_outcome.as_deref().and_then(|last| last.scheduled_micros).is_some_and(belongs) =>
                {
                    now
                }
                None => parents_done.max(own_fire.map_or(now, |fire| fire + task.offset())) + expected,
            };
            finishes.insert(id, finish);
        }
        finishes[&id]
    }
}
