//! Taking fires, and deciding which of them become runs.

use std::collections::BTreeMap;

use quoron_proto::internal::LiveRun;
use quoron_proto::v1::{DropReason, DroppedFires, Run, RunCause, RunState};

use super::Draft;
use crate::state::{Live, RunKey, TaskId};
use crate::time::{Micros, date_time, stamp};

pub(super) fn dropped(reason: DropReason, count: u64, first: Micros, last: Micros) -> DroppedFires {
    DroppedFires { reason: reason.into(), count, first_time: Some(stamp(first)), last_time: Some(stamp(last)) }
}

impl Draft {
    /// Accounts for every fire of a task that has come due, and stores the next one.
    pub(crate) fn take_due_fires(&mut self, id: TaskId) {
        let Some(due) = self.state.task_state(id).due_micros.filter(|due| *due <= self.now) else { return };
        let definition = self.state.tasks[&id].clone();
        // The stored fire is a fact; only those after it are computed.
        let first = due - definition.offset();
        let mut last = first;
        let mut next = definition.due_after(first);
        if let Some(schedule) = definition.schedule()
            && next.is_some_and(|next| next <= self.now)
            && let Some(later) = schedule.fires_between(date_time(first), date_time(self.now - definition.offset()))
        {
            last = later.last.timestamp_micros();
            next = definition.due_after(last);
            let last_missed = schedule.last_at_or_before(date_time(last - 1));
            let last_missed = last_missed.map_or(first, |time| time.timestamp_micros().max(first));
            // A fire that still waits is older than these, so its record comes first.
            self.drop_waiting_fires(id, DropReason::Coalesced, |_| true);
            self.record_drop(id, None, dropped(DropReason::Missed, later.count, first, last_missed));
        }
        self.edit_task_state(id, |state| (state.taken_micros, state.due_micros) = (last, next));
        self.admit(id, last);
    }

    /// Applies the overlap policy to one fire.
    fn admit(&mut self, id: TaskId, scheduled: Micros) {
        self.drop_waiting_fires(id, DropReason::Coalesced, |_| true);
        self.enqueue(id, RunCause::Schedule, scheduled, BTreeMap::new());
    }

    /// Drops those of a task's fires that have not started and are `chosen`.
    pub(super) fn drop_waiting_fires(&mut self, id: TaskId, reason: DropReason, chosen: impl Fn(&LiveRun) -> bool) {
        let waiting: Vec<(RunKey, Micros)> = (self.state.live_runs(id))
            .filter(|(_, run)| !run.has_started() && !run.is_requested() && chosen(run))
            .map(|(key, run)| (key, run.scheduled()))
            .collect();
        for (key, scheduled) in waiting {
            self.take_run(key);
            self.record_drop(id, Some(key.1), dropped(reason, 1, scheduled, scheduled));
        }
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
        let record = Run {
            number,
            state: RunState::Queued.into(),
            cause: cause.into(),
            scheduled_time: Some(stamp(scheduled)),
            params,
            ..Run::default()
        };
        self.put_run((id, number), Some(LiveRun { record: Some(record), next_step: 1, ..LiveRun::default() }));
        (id, number)
    }
}
