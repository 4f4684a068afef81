//! Writing the journal and its counters.

use quoron_proto::internal::{LiveRun, OpenDrop, TaskState};
use quoron_proto::v1::{DroppedFires, EventKind, LastRun, Run, RunCause, RunState, StepResult};

use super::{Draft, LEAP};
use crate::state::{Cold, Live, RunKey, TaskId};
use crate::time::{micros, stamp};

impl Draft {
    /// Records fires that did not run. `number` is that of the queued run which stood for them, if there was one.
    pub(super) fn record_drop(&mut self, id: TaskId, number: Option<u64>, fires: DroppedFires) {
        let mut state = self.state.task_state(id).clone();
        self.count(
            id,
            &mut state,
            &LiveRun { record: Some(Run { dropped: Some(fires), ..Run::default() }), ..LiveRun::default() },
        );

        // Folding hands the queued run's number back, which is only possible for the newest one.
        let previous = state.last_number - u64::from(number.is_some());
        let is_newest = number.is_none_or(|number| number == state.last_number && number > state.truncated_number);
        let open = state.open_drop.as_ref().filter(|open| is_newest && open.number == previous);
        let earlier = open.and_then(|open| open.fires).filter(|earlier| earlier.reason == fires.reason);
        let added = fires;
        let (number, fires) = match earlier {
            Some(earlier) => {
                state.last_number = previous;
                // A repeat stands for an older time than the fire that was queued before it.
                let first_time = Some(stamp(micros(earlier.first_time).min(micros(fires.first_time))));
                let last_time = Some(stamp(micros(earlier.last_time).max(micros(fires.last_time))));
                (previous, DroppedFires { count: earlier.count + fires.count, first_time, last_time, ..earlier })
            }
            None => {
                state.last_number += u64::from(number.is_none());
                (number.unwrap_or(state.last_number), fires)
            }
        };
        let record = Run {
            number,
            state: RunState::Dropped.into(),
            cause: RunCause::Schedule.into(),
            scheduled_time: fires.first_time,
            end_time: Some(stamp(self.now)),
            dropped: Some(fires),
            ..Run::default()
        };
        self.note_task_event(EventKind::FiresDropped, id, Some(&Run { dropped: Some(added), ..record.clone() }));
        let bytes =
            self.put_cold(Cold::Runs.key(&[id, number]), &LiveRun { record: Some(record), ..LiveRun::default() });
        state.journal_bytes += if earlier.is_some() { 0 } else { bytes };
        state.open_drop = Some(Box::new(OpenDrop { number, fires: Some(fires) }));
        self.put_task_state(id, Some(state));
        self.notify_of_drop(id, number, &added);
    }

    /// Makes a result the run's newest, and moves the one before it to the journal.
    pub(super) fn record_step(&mut self, key: RunKey, result: StepResult) {
        let older = self.edit_run(key, |run| {
            let older = run.run_mut().steps.pop();
            run.run_mut().steps = vec![result];
            run.older_results += u32::from(older.is_some());
            older.map(|older| (u64::from(run.older_results), older))
        });
        if let Some((place, older)) = older
            && !self.state.tasks[&key.0].deleted
        {
            let bytes = self.put_cold(Cold::StepResults.key(&[key.0, key.1, place]), &older);
            self.edit_task_state(key.0, |state| state.journal_bytes += bytes);
        }
    }

    /// In the journal, `omitted_steps` counts the results that have keys of their own.
    pub(super) fn record_run(&mut self, id: TaskId, ended: &LiveRun) {
        let (run, mut state) = (ended.run(), self.state.task_state(id).clone());
        state.journal_bytes += self.put_cold(Cold::Runs.key(&[id, run.number]), ended);
        self.count(id, &mut state, ended);
        self.note_task_event(EventKind::RunEnded, id, Some(run));
        if run.attempts > 0 {
            let Run { number, state: outcome, start_time, end_time, duration, .. } = *run;
            state.last_run = Some(Box::new(LastRun { number, state: outcome, start_time, end_time, duration }));
        }
        // A run that began under a clock that has since been corrected may be dated years ahead.
        if run.state() == RunState::Succeeded && micros(run.scheduled_time) < self.now + LEAP {
            let leap_start = self.state.meta.leaps.last().map(|leap| leap.from_micros);
            note_success(&mut state, micros(run.scheduled_time), leap_start);
        }
        self.put_task_state(id, Some(state));
    }
}

fn note_success(state: &mut TaskState, scheduled: i64, leap_start: Option<i64>) {
    if leap_start.is_some() && state.last_success_micros <= leap_start {
        state.success_before_leap_micros = state.last_success_micros;
    }
    state.last_success_micros = state.last_success_micros.max(Some(scheduled));
}
