//! Taking fires, and deciding which of them become runs.

use std::collections::BTreeMap;

use quoron_proto::internal::LiveRun;
use quoron_proto::v1::{DropReason, DroppedFires, Overlap, Run, RunCause, RunState};

use super::Draft;
use crate::definition::Definition;
use crate::policy::Policy;
use crate::state::{Live, RunKey, TaskId};
use crate::time::{Micros, date_time, span, stamp};

/// Consecutive fires of one schedule, by their nominal times.
#[derive(Clone, Copy)]
pub(super) struct Fires {
    count: u64,
    first: Micros,
    pub last: Micros,
}

impl Fires {
    pub fn one(time: Micros) -> Self {
        Self { count: 1, first: time, last: time }
    }

    /// `first`, which is stored and so a fact, and those that the schedule puts after it up to `until`.
    fn from(first: Micros, until: Micros, definition: &Definition) -> Self {
        let later = definition.schedule().and_then(|fires| fires.fires_between(date_time(first), date_time(until)));
        later.map_or(Self::one(first), |later| Self {
            count: later.count + 1,
            first,
            last: later.last.timestamp_micros(),
        })
    }

    /// Those up to `time`, and those after it.
    fn split(self, time: Micros, definition: &Definition) -> (Option<Self>, Option<Self>) {
        if time < self.first {
            return (None, Some(self));
        }
        if time >= self.last {
            return (Some(self), None);
        }
        let early = Self::from(self.first, time, definition);
        let first = definition.fire_after(time).unwrap_or(self.last);
        (Some(early), Some(Self { count: self.count - early.count, first, last: self.last }))
    }

    pub fn dropped(self, reason: DropReason) -> DroppedFires {
        let (first_time, last_time) = (Some(stamp(self.first)), Some(stamp(self.last)));
        DroppedFires { reason: reason.into(), count: self.count, first_time, last_time }
    }
}

impl Draft {
    /// Stores a task's next fire, and returns those that have come due, which the caller must account for.
    fn pass_due_fires(&mut self, id: TaskId) -> Option<Fires> {
        let due = self.state.task_state(id).due_micros.filter(|due| *due <= self.now)?;
        let definition = &self.state.tasks[&id];
        let mut fires = Fires::one(due - definition.offset());
        let mut next = definition.due_after(fires.first);
        if next.is_some_and(|next| next <= self.now) {
            fires = Fires::from(fires.first, self.now - definition.offset(), definition);
            next = definition.due_after(fires.last);
        }
        self.edit_task_state(id, |state| (state.taken_micros, state.due_micros) = (fires.last, next));
        Some(fires)
    }

    pub(super) fn drop_due_fires(&mut self, id: TaskId, reason: DropReason) {
        if let Some(fires) = self.pass_due_fires(id) {
            self.record_drop(id, None, fires.dropped(reason));
        }
    }

    pub(crate) fn take_due_fires(&mut self, id: TaskId) {
        let Some(fires) = self.pass_due_fires(id) else { return };
        let definition = self.state.tasks[&id].clone();
        if !definition.parents().is_empty() {
            self.drop_own_fire(id, DropReason::Unpaired);
            self.drop_all_but_last(id, &definition, fires);
            self.hold_own_fire(id, fires.last);
        } else if self.state.task_state(id).held_by_run != 0 {
            self.drop_while_held(id, fires, 0);
        } else {
            self.admit(id, &definition, fires, RunCause::Schedule);
        }
    }

    /// The one check that every start passes, unless a person asked for it. Returns the last run that it queued.
    pub(super) fn admit(
        &mut self,
        id: TaskId,
        definition: &Definition,
        fires: Fires,
        cause: RunCause,
    ) -> Option<RunKey> {
        self.drop_late_fires(id);
        let (late, fires) = match self.latest_too_late(definition) {
            Some(time) => fires.split(time, definition),
            None => (None, Some(fires)),
        };
        late.into_iter().for_each(|late| self.record_drop(id, None, late.dropped(DropReason::Late)));
        let (fires, overlap) = (fires?, definition.task().overlap());
        if fires.count > 1 && definition.task().catches_up_all() {
            return self.enqueue_fires(id, definition, fires, RunCause::CatchUp);
        }
        let merges = matches!(overlap, Overlap::Unspecified | Overlap::Coalesce | Overlap::Replace);
        if merges {
            self.drop_waiting_fires(id, DropReason::Coalesced, Live::is_on_time);
        }
        self.drop_all_but_last(id, definition, fires);
        let fire = Fires::one(fires.last);
        if overlap == Overlap::Replace {
            self.replace_running(id);
        }
        if merges {
            Some(self.enqueue_fire(id, definition, cause, fire.last))
        } else if overlap == Overlap::Skip && self.state.is_busy(id) {
            self.record_drop(id, None, fire.dropped(DropReason::Overlap));
            None
        } else {
            self.enqueue_fires(id, definition, fire, cause)
        }
    }

    fn drop_all_but_last(&mut self, id: TaskId, definition: &Definition, fires: Fires) {
        if let (Some(missed), _) = fires.split(fires.last - 1, definition) {
            self.record_drop(id, None, missed.dropped(DropReason::Missed));
        }
    }

    /// Queues the fires in order while there is room, and drops the rest.
    fn enqueue_fires(&mut self, id: TaskId, definition: &Definition, fires: Fires, cause: RunCause) -> Option<RunKey> {
        let task = definition.task();
        let places = task.queue_limit().saturating_add(task.parallel_limit().min(self.state.concurrent()));
        let mut taken = self.state.task_state(id).live_runs as usize;
        if taken as u64 + fires.count > places as u64 {
            // What people asked for takes no place in the queue from the schedule.
            taken = self.state.live_runs(id).filter(|(_, run)| run.started || !run.requested).count();
        }
        let (mut rest, mut last) = (Some(fires), None);
        for _ in taken..places {
            let Some(fires) = rest else { break };
            last = Some(self.enqueue_fire(id, definition, cause, fires.first));
            rest = fires.split(fires.first, definition).1;
        }
        rest.into_iter().for_each(|rest| self.record_drop(id, None, rest.dropped(DropReason::QueueFull)));
        last
    }

    fn enqueue_fire(&mut self, id: TaskId, definition: &Definition, cause: RunCause, time: Micros) -> RunKey {
        let key = self.enqueue(id, cause, time, BTreeMap::new());
        if definition.task().repeat > 0 {
            self.edit_run(key, |run| run.repeats_left = definition.task().repeat);
        }
        key
    }

    fn replace_running(&mut self, id: TaskId) {
        let replaceable = |run: &LiveRun| !run.requested && run.run().cause() != RunCause::CatchUp;
        let running: Vec<RunKey> =
            self.state.started_runs(id).filter(|(_, run)| replaceable(run)).map(|(key, _)| key).collect();
        running.into_iter().for_each(|key| self.stop_run(key, RunState::Replaced, "replaced by a later fire"));
    }

    /// The latest scheduled time that has missed its `start_deadline` by now.
    fn latest_too_late(&self, definition: &Definition) -> Option<Micros> {
        let deadline = definition.task().start_deadline;
        deadline.map(|_| self.now - definition.offset() - span(deadline) - 1)
    }

    /// Returns when the next of the task's waiting fires will be too late.
    pub(crate) fn drop_late_fires(&mut self, id: TaskId) -> Option<Micros> {
        self.state.task_states.get(&id).filter(|state| state.live_runs > 0)?;
        let too_late = self.latest_too_late(self.state.tasks.get(&id)?)?;
        loop {
            let (key, run) = self.state.live_runs(id).find(|(_, run)| run.is_waiting_fire() && !run.is_repeat())?;
            if run.scheduled() > too_late {
                return Some(self.now + (run.scheduled() - too_late));
            }
            self.drop_fire(key, DropReason::Late);
        }
    }

    /// Drops those of a task's waiting fires that are `chosen`.
    pub(super) fn drop_waiting_fires(&mut self, id: TaskId, reason: DropReason, chosen: impl Fn(&LiveRun) -> bool) {
        let waiting = self.state.live_runs(id).filter(|(_, run)| run.is_waiting_fire() && chosen(run));
        for key in waiting.map(|(key, _)| key).collect::<Vec<_>>() {
            self.drop_fire(key, reason);
        }
    }

    pub(super) fn drop_fire(&mut self, key: RunKey, reason: DropReason) {
        let scheduled = self.take_run(key).scheduled();
        self.record_drop(key.0, Some(key.1), Fires::one(scheduled).dropped(reason));
    }

    pub(super) fn enqueue(
        &mut self,
        id: TaskId,
        cause: RunCause,
        scheduled: Micros,
        params: BTreeMap<String, String>,
    ) -> RunKey {
        let number = self.edit_task_state(id, |state| {
            state.live_runs += 1;
            state.last_number += 1;
            state.last_number
        });
        let requested = matches!(cause, RunCause::Manual | RunCause::Backfill);
        let record = Run {
            number,
            requested_by: if requested { self.caller.clone() } else { String::new() },
            state: RunState::Queued.into(),
            cause: cause.into(),
            scheduled_time: Some(stamp(scheduled)),
            params,
            ..Run::default()
        };
        let run = LiveRun {
            record: Some(record),
            next_step: 1,
            requested,
            may_use_dedicated: !requested,
            ..LiveRun::default()
        };
        self.put_run((id, number), Some(run));
        (id, number)
    }
}
